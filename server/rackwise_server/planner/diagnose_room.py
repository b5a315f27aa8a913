"""Says why a gang does not fit, and how near it came."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..constraints.node_filters import NOT_READY, filters_in_turn
from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..model.selectors import Taint
from ..model.values import PODS, Floats, Ints, Mask, add_into, counted, show_amount
from ..placement.layout import Group, Shape
from ..placement.locality import supply_and_demand
from ..placement.place import Request, seat
from ..placement.tree_view import Budget, TreeView
from ..state.snapshot import Snapshot
from ..topology.tree import Tree

DRAINED = Taint("node.kubernetes.io/rackwise-drained")
FAILED = Taint("node.kubernetes.io/rackwise-failed")
"""Marks for a node that is only supposed to be out of use, so that a reason can say which."""


@dataclass(frozen=True, slots=True)
class _Spot:
    """The cell that comes nearest to seating a group."""

    tree: Tree
    group: Group
    layer: int
    cell: int
    pinned: bool = False
    """Running pods leave no other."""

    def is_top(self) -> bool:
        return self.layer == len(self.tree.layers) - 1


@dataclass(frozen=True, slots=True)
class _Miss:
    """How one shape fares in the spot of the innermost rule that binds it."""

    spot: _Spot
    shape: Shape
    seats: int
    loose: int
    """Its seats if slices did not matter."""
    most: int
    """Likewise, in the roomiest cell of the layer."""
    anywhere: int


def why_not(request: Request) -> Reason:
    if not request.snapshot.fleet.names:
        return Reason(Code.NEVER_FITS, "the cluster has no nodes")
    if message := _torn(request):
        return Reason(Code.NEVER_FITS, message)
    misses, spots = _misses(request)
    miss = _worst(misses)
    alone = miss.seats < miss.shape.count
    message = _describe(request, miss) if alone else _describe_together(request, spots)
    if not might_ever_fit(request):
        # The work that is in the way now is beside the point.
        if miss.seats < (best := _worst(_misses(request, idle=True)[0])).seats < best.shape.count:
            message = f"at best, {_seats(request, best)}"
        message += "; it would not fit even if every node were empty and well"
        return Reason(Code.NEVER_FITS, message)
    if all(m.anywhere >= m.shape.count for m in misses) and _enough_in_all(request, misses):
        return Reason(Code.FRAGMENTED, f"{message}; {_scattered(miss)}" if alone else message)
    return Reason(Code.NO_ROOM, message)


def might_ever_fit(request: Request) -> bool:
    """False only if it surely would not fit with every node empty and well."""
    snapshot = request.snapshot
    effort = Budget(snapshot.policy.search_steps // 4, Strategy.BEST_FIT)
    seated = seat(request.layout(any_health=True), snapshot.allocatable.rows, effort)
    return seated is not None or effort.incomplete


def hardest_shape(request: Request) -> Shape:
    return _worst(_misses(request)[0]).shape


def _worst(misses: list[_Miss]) -> _Miss:
    return min(misses, key=lambda miss: miss.seats / miss.shape.count)


def _torn(request: Request) -> str | None:
    """Labels can change under running pods, and others can bind them anywhere."""
    for tree, root in request.layout():
        for group in root.walk():
            if group.required is not None and group.anchors:
                cells = tree.layers[group.required]
                if cells.cell_at(group.anchors[0]) != cells.cell_at(group.anchors[-1]):
                    return (
                        f"its running pods are not in one {_level_name(tree, group.required)} as "
                        "it requires, so no new pod can join them; restart it"
                    )
    return None


def _misses(request: Request, *, idle: bool = False) -> tuple[list[_Miss], list[_Spot]]:
    """For each shape, and for each group of several."""
    misses: list[_Miss] = []
    spots: list[_Spot] = []

    def visit(floor: TreeView, group: Group, spot: _Spot) -> None:
        spot = _nearest(floor, group, spot)
        for member in group.members:
            visit(floor, member, spot)
        if len(group.shapes) > 1:
            spots.append(spot)
        elif not group.members:
            [shape], layer, cell = group.shapes, spot.layer, spot.cell
            seats = floor.seats(shape)
            room, loose = (floor.capacities(seats, s, layer)[layer] for s in (shape.slices, ()))
            numbers = room[cell], loose[cell], loose.max(), seats.sum()
            misses.append(_Miss(spot, shape, *map(int, numbers)))

    free = request.snapshot.allocatable.rows if idle else request.snapshot.room.free
    for tree, root in request.layout(any_health=idle):
        floor = TreeView.of(tree, free)
        visit(floor, root, _Spot(tree, root, floor.top, 0))
    return misses, spots


def _nearest(floor: TreeView, group: Group, outer: _Spot) -> _Spot:
    if group.required is None or group.required >= outer.layer:
        return replace(outer, group=group)
    tree, layer = outer.tree, group.required
    if group.anchors:
        return _Spot(tree, group, layer, floor.layers[layer].cell_at(group.anchors[0]), True)

    def shares(counts: Callable[[Shape], Ints], *, sliced: bool = False) -> list[Floats]:
        return [
            floor.capacities(counts(s), s.slices if sliced else (), layer)[layer] / s.count
            for s in group.shapes
        ]

    supplied = [free / total for free, total in supply_and_demand(group, floor, layer)]
    seated = np.min([*shares(floor.seats, sliced=True), *supplied], axis=0)
    loose = np.minimum(shares(floor.seats), 1).sum(axis=0)
    allowed = np.min(shares(lambda shape: floor.allows(shape).astype(np.int64)), axis=0) > 0
    first, last = floor.below(outer.layer, outer.cell, layer)
    order = np.lexsort([-key[first:last] for key in (allowed.astype(np.int64), loose, seated)])
    return _Spot(tree, group, layer, first + int(order[0]))


def _enough_in_all(request: Request, misses: list[_Miss]) -> bool:
    free, totals = request.snapshot.room.free, _totals(miss.shape for miss in misses)
    allowed = np.logical_or.reduce([miss.shape.mask for miss in misses])
    return all(np.maximum(free[r][allowed], 0.0).sum() >= n for r, n in totals.items())


def _seats(request: Request, miss: _Miss) -> str:
    shape, ask = miss.shape, request.ask
    text = f"{_name(request.snapshot, miss.spot)} seats {miss.seats} of {shape.count}"
    own = dict.fromkeys(ask.parts[index].pod_set.name for index, _ in shape.parts)
    if any(part.pod_set.name not in own for part in ask.parts):
        text += f" for pod set {' and '.join(own)}"
    return text


def _describe(request: Request, miss: _Miss) -> str:
    text, causes = _seats(request, miss), _causes(request, miss)
    if miss.loose > miss.seats:
        causes.insert(0, f"{counted(miss.loose - miss.seats, 'more seat')} would split a slice")
    return f"{text}: {', '.join(causes[:3])}" if causes else text


def _describe_together(request: Request, spots: list[_Spot]) -> str:
    """`spots` come innermost first."""
    snapshot, text = request.snapshot, "each pod set fits alone, but not beside the others"
    for spot in spots:
        shapes, slots = spot.group.shapes, _slots(spot)
        slots = slots[np.logical_or.reduce([shape.mask[slots] for shape in shapes])]
        for resource, total in _totals(shapes).items():
            if (free := sum(np.maximum(snapshot.room.free[resource][slots], 0).tolist())) < total:
                has, needs = show_amount(resource, free), show_amount(resource, total)
                return f"{text}: they need {needs}, and {_name(snapshot, spot)} has room for {has}"
    if not spots:
        return text
    return f"{text}: {_name(snapshot, spots[-1])} has enough in all, but not on the right nodes"


def _totals(shapes: Iterable[Shape]) -> dict[str, int]:
    """Devices first: they are what a person expects to hear of."""
    totals: dict[str, int] = {}
    for shape in shapes:
        add_into(totals, dict(shape.needs()), shape.count)
    return dict(sorted(totals.items(), key=lambda total: "/" not in total[0]))


def _slots(spot: _Spot) -> Ints:
    edges = spot.tree.layers[spot.layer].edges
    return spot.tree.order[edges[spot.cell] : edges[spot.cell + 1]]


def _name(snapshot: Snapshot, spot: _Spot) -> str:
    tree, slots, real = spot.tree, _slots(spot), spot.tree.layers[spot.layer].real
    if spot.is_top():
        return "the cluster"
    if not spot.layer or (real is not None and not real[spot.cell]):
        node = snapshot.fleet.nodes[slots[0]]
        name = f"node {node.name}" if node else "a node"
    else:
        domain = tree.domains[tree.common_ancestor(tree.positions(slots[[0, -1]]).tolist())]
        while tree.domains[domain.parent].tier <= tree.tiers[spot.layer - 1]:
            domain = tree.domains[domain.parent]
        namesakes = sum(other.path[-1:] == domain.path[-1:] for other in tree.domains)
        name = "/".join(domain.path) if namesakes > 1 else domain.path[-1]
    return f"{name}, where its running pods are," if spot.pinned else name


def _level_name(tree: Tree, layer: int) -> str:
    if not layer:
        return "node"
    tier = tree.tiers[layer - 1]
    level = next(domain.level for domain in tree.domains if domain.tier == tier)
    return level.rpartition("/")[2] or f"tier {tier} domain"


def removed_by_filters(request: Request, shape: Shape, slots: Ints) -> list[tuple[str, int]]:
    """Each filter, room among them, with how many of these nodes it is the first to remove."""
    snapshot, index = request.snapshot, shape.parts[0][0]
    filters, flavors = request.ask.parts[index].pod_set.filters, request.sources[index].flavors
    tests = []
    for name, mask in filters_in_turn(snapshot.fleet, filters, flavors):
        if name == NOT_READY:
            tests.append(("drained", _unmarked(snapshot, DRAINED)[slots]))
            tests.append(("named as failed", _unmarked(snapshot, FAILED)[slots]))
        tests.append((name, mask[slots]))
    if (tree := request.trees[index]).inside is not None:
        labelled = tree.inside[tree.positions(slots)]
        tests.append((f"missing a label of Topology {tree.name}", labelled | shape.mask[slots]))
    tests.append(("outside the domains that it may use", shape.mask[slots]))
    needs = _totals([replace(shape, count=1)]).items()
    for table, text in (
        (snapshot.allocatable.rows, "too small in {}"),
        (snapshot.room.now, "short of {}"),
        (snapshot.room.free, "held for other gangs"),
    ):
        for resource, amount in needs:
            row = table.get(resource)
            enough = np.zeros(len(slots), np.bool_) if row is None else row[slots] >= amount
            tests.append((text.format("pod slots" if resource == PODS else resource), enough))
    left, removed = np.ones(len(slots), np.bool_), Counter[str]()
    for name, passing in tests:
        removed[name] += int(np.count_nonzero(left & ~passing))
        left &= passing
    return [(name, count) for name, count in removed.items() if count]


def _unmarked(snapshot: Snapshot, mark: Taint) -> Mask:
    return snapshot.fleet.taints().where(lambda taints: mark not in (taints or ()))


def _causes(request: Request, miss: _Miss) -> list[str]:
    removed = removed_by_filters(request, miss.shape, _slots(miss.spot))
    return [
        f"{counted(count, 'node')} {'is' if count == 1 else 'are'} {name}"
        for name, count in sorted(removed, key=lambda entry: -entry[1])
    ]


def _scattered(miss: _Miss) -> str:
    shape, spot = miss.shape, miss.spot
    if spot.is_top() or miss.most >= shape.count or not shape.requests:
        return f"there is room for {miss.anywhere} in all"
    resource = max(shape.requests, key=lambda name: ("/" in name, name == "cpu"))
    free, most = (
        show_amount(resource, n * shape.requests[resource]) for n in (miss.anywhere, miss.most)
    )
    level = _level_name(spot.tree, spot.layer)
    return f"{free} are free for it, but no {level} has more than {most.split()[0]}"
