"""Says why a gang does not fit, and how near it came."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..model.values import PODS, Ints, counted, show_amount
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from .eligibility import filters_in_turn
from .floor import Effort, Floor
from .layout import Group, Shape
from .place import Request, seat


@dataclass(slots=True)
class _Miss:
    """The cell that comes nearest to seating one shape."""

    tree: Tree
    shape: Shape
    layer: int
    cell: int
    seats: int
    loose: int
    """Its seats if slices did not matter."""
    anywhere: int
    pinned: bool


def why_not(request: Request) -> Reason:
    snapshot = request.snapshot
    if not snapshot.fleet.names:
        return Reason(Code.NEVER_FITS, "the cluster has no nodes")
    misses = _misses(request)
    miss = min(misses, key=lambda miss: miss.seats / miss.shape.count)
    if not might_ever_fit(request):
        code = Code.NEVER_FITS
    elif all(m.anywhere >= m.shape.count for m in misses) and _enough_in_all(request, misses):
        code = Code.FRAGMENTED
    else:
        code = Code.NO_ROOM
    message = _describe(request, miss, len(misses) > 1)
    if code is Code.NEVER_FITS:
        message += "; it would not fit even if every node were empty and well"
    elif code is Code.FRAGMENTED and miss.seats < miss.shape.count:
        message += f"; {_scattered(request, miss)}"
    return Reason(code, message)


def might_ever_fit(request: Request) -> bool:
    """False only if it surely would not fit with every node empty and well."""
    snapshot = request.snapshot
    effort = Effort(snapshot.policy.search_steps // 4, Strategy.BEST_FIT)
    seated = seat(request.layout(any_health=True), snapshot.allocatable.rows, effort)
    return seated is not None or effort.incomplete


def hardest_shape(request: Request) -> Shape:
    return min(_misses(request), key=lambda miss: miss.seats / miss.shape.count).shape


def _misses(request: Request) -> list[_Miss]:
    free = request.snapshot.room.free
    return [
        miss
        for tree, root in request.layout()
        for miss in _nearest(tree, Floor.of(tree, free), root, len(tree.layers) - 1, False)
    ]


def _nearest(tree: Tree, floor: Floor, group: Group, layer: int, pinned: bool) -> list[_Miss]:
    if group.required is not None:
        layer, pinned = min(layer, group.required), pinned or bool(group.anchors)
    if group.members:
        return [m for member in group.members for m in _nearest(tree, floor, member, layer, pinned)]
    [shape] = group.shapes
    seats = floor.seats(shape)
    room = floor.capacities(seats, shape.slices, layer)[layer]
    loose = floor.capacities(seats, (), layer)[layer]
    eligible = floor.capacities(floor.allows(shape).astype(np.int64), (), layer)[layer]
    cell = int(np.lexsort((-(eligible > 0).astype(np.int64), -loose, -room))[0])
    if pinned and group.anchors:
        cell = floor.layers[layer].cell_at(group.anchors[0])
    numbers = int(room[cell]), int(loose[cell]), int(seats.sum())
    return [_Miss(tree, shape, layer, cell, *numbers, pinned)]


def _enough_in_all(request: Request, misses: list[_Miss]) -> bool:
    free, totals = request.snapshot.room.free, Counter[str]()
    for miss in misses:
        totals.update({resource: n * miss.shape.count for resource, n in miss.shape.needs()})
    allowed = np.logical_or.reduce([miss.shape.mask for miss in misses])
    return all(np.maximum(free[r][allowed], 0.0).sum() >= n for r, n in totals.items())


def _describe(request: Request, miss: _Miss, several: bool) -> str:
    shape, place = miss.shape, _name(request.snapshot, miss)
    if miss.seats >= shape.count:
        where = "anywhere" if miss.layer == len(miss.tree.layers) - 1 else "in one domain"
        return f"each pod set fits alone, but they do not fit together {where}"
    of = f" for {request.ask.parts[shape.parts[0][0]].pod_set.name}" if several else ""
    beside = ", where its running pods are," if miss.pinned else ""
    text = f"{place}{beside} seats {miss.seats} of {shape.count}{of}"
    causes = _causes(request, miss)
    if miss.loose > miss.seats:
        causes.insert(0, f"{counted(miss.loose - miss.seats, 'more seat')} would split a slice")
    return f"{text}: {', '.join(causes[:3])}" if causes else text


def _slots(miss: _Miss) -> Ints:
    edges = miss.tree.layers[miss.layer].edges
    return miss.tree.order[edges[miss.cell] : edges[miss.cell + 1]]


def _name(snapshot: Snapshot, miss: _Miss) -> str:
    tree, slots = miss.tree, _slots(miss)
    real = tree.layers[miss.layer].real
    if miss.layer == len(tree.layers) - 1:
        return "the cluster"
    if not miss.layer or (real is not None and not real[miss.cell]):
        node = snapshot.fleet.nodes[slots[0]]
        return f"node {node.name}" if node else "a node"
    domain = tree.domains[tree.common_ancestor(tree.positions(slots[[0, -1]]).tolist())]
    while tree.domains[domain.parent].tier <= tree.tiers[miss.layer - 1]:
        domain = tree.domains[domain.parent]
    namesakes = sum(other.path[-1:] == domain.path[-1:] for other in tree.domains)
    return "/".join(domain.path) if namesakes > 1 else domain.path[-1]


def removed_by_filters(request: Request, shape: Shape, slots: Ints) -> list[tuple[str, int]]:
    """Each filter, room among them, with how many of these nodes it is the first to remove."""
    snapshot, index = request.snapshot, shape.parts[0][0]
    filters, flavors = request.ask.parts[index].pod_set.filters, request.sources[index].flavors
    tests = [
        (name, mask[slots]) for name, mask in filters_in_turn(snapshot.fleet, filters, flavors)
    ]
    tests.append(("outside the domains that it may use", shape.mask[slots]))
    # Devices first: they are what a person expects to hear of.
    needs = sorted(shape.needs(), key=lambda need: "/" not in need[0])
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


def _causes(request: Request, miss: _Miss) -> list[str]:
    removed = removed_by_filters(request, miss.shape, _slots(miss))
    return [
        f"{counted(count, 'node')} {'is' if count == 1 else 'are'} {name}"
        for name, count in sorted(removed, key=lambda entry: -entry[1])
    ]


def _scattered(request: Request, miss: _Miss) -> str:
    shape, tree = miss.shape, miss.tree
    if miss.layer == len(tree.layers) - 1 or miss.loose >= shape.count or not shape.requests:
        return f"there is room for {miss.anywhere} in all"
    resource = max(shape.requests, key=lambda name: ("/" in name, name == "cpu"))
    amount = shape.requests[resource]
    tier = tree.tiers[miss.layer - 1] if miss.layer else None
    level = next((d.level or f"tier {tier} domain" for d in tree.domains if d.tier == tier), "node")
    free, most = (show_amount(resource, n * amount) for n in (miss.anywhere, miss.loose))
    level = level.rpartition("/")[2]
    return f"{free} are free for it, but no {level} has more than {most.split()[0]}"
