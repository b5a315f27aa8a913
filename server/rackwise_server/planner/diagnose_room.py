"""Says why a request does not fit on the nodes, and how near it came."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..constraints.meters import METER
from ..constraints.node_filters import TOLERATION_HINT, eligible, node_filters
from ..constraints.pod_rules import GangRules
from ..model.objects import HYPERNODES
from ..model.reasons import Code
from ..model.selectors import Toleration
from ..model.values import PODS, Floats, Ints, add_into, counted, show_amount
from ..placement.budget import Budget, CallBudget
from ..placement.layout import Group, Shape
from ..placement.locality import supply_and_demand
from ..placement.multi_tree import place_layout
from ..placement.place import Request, place_in
from ..placement.tree_view import TreeView
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from .unschedulable import Unschedulable


class _Closest(Struct, frozen=True):
    """The cell that comes closest to holding a group."""

    tree: Tree
    group: Group
    layer: int
    cell: int
    pinned: bool = False
    """Running pods leave no other."""

    def is_top(self) -> bool:
        return self.layer == len(self.tree.layers) - 1

    def nodes(self) -> Ints:
        edges = self.tree.layers[self.layer].edges
        return self.tree.order[edges[self.cell] : edges[self.cell + 1]]


class _Fit(Struct, frozen=True):
    """How many pods of one shape fit in the closest cell of the innermost group that binds it."""

    where: _Closest
    shape: Shape
    pods: int
    unsliced: int
    """How many would, if slices did not matter."""
    roomiest: int
    """Likewise, in the roomiest cell of the layer."""
    anywhere: int


def diagnose_room(request: Request, call: CallBudget | None = None) -> Unschedulable:
    """It never fits; or there is no room now; or there is, but not where it must be."""
    if not request.snapshot.fleet.names:
        return Unschedulable(Code.NEVER_FITS, lambda: "the cluster has no nodes", request)
    if split := _split_across_domains(request):
        return Unschedulable(Code.NEVER_FITS, lambda: split, request)
    fits, groups = _fits(request)
    worst, code = _worst(fits), Code.NO_ROOM
    if not might_fit(request, call, idle=True):
        code = Code.NEVER_FITS
    elif all(fit.anywhere >= fit.shape.count for fit in fits) and _enough_in_all(request, fits):
        code = Code.FRAGMENTED

    def describe() -> str:
        alone = worst.pods < worst.shape.count
        message = _describe(request, worst) if alone else _describe_together(request, groups)
        if rules := request.demand.rules:
            message = _with_rules(request, rules, message)
        if code is Code.NEVER_FITS:
            # The work that is in the way now is beside the point.
            if worst.pods < (best := _worst(_fits(request, idle=True)[0])).pods < best.shape.count:
                message = f"at best, {_pods_fit(request, best)}"
            message += "; it would not fit even if every node were empty and healthy"
            return message + _taint_hint(request, worst.shape)
        return f"{message}; {_scattered(worst)}" if alone and code is Code.FRAGMENTED else message

    return Unschedulable(code, describe, request)


def _with_rules(request: Request, rules: GangRules, message: str) -> str:
    """Adds what the gang's own pods ask of each other, or says that only that is in the way."""
    causes, budget = rules.among_its_own(), Budget(request.snapshot.policy.search_steps // 4)
    if not place_layout(request.layout(loose=True), request.snapshot.available, budget):
        return f"{message}; its pods must keep their {' and '.join(causes)}" if causes else message
    why = [f"break their {' or '.join(causes)}"] if causes else []
    why += (
        ["need devices that are shared, too small, or have too little left"]
        if rules.devices
        else []
    )
    return f"there is room, but only where its pods would {', or '.join(why)}" if why else message


def _taint_hint(request: Request, shape: Shape) -> str:
    """Says so if it would have nodes enough, but for a taint that is named after what it asks."""
    snapshot, index = request.snapshot, shape.batches[0][0]
    filters, flavors = (
        request.demand.batches[index].pod_set.filters,
        request.assigned[index].flavors,
    )

    def slots(*added: Toleration) -> int:
        widened = replace(filters, tolerations=(*filters.tolerations, *added))
        mask = eligible(snapshot.fleet, widened, flavors, any_health=True)
        return int(snapshot.idle.slots(shape.needs, mask).sum())

    for device in (resource for resource in shape.needs if "/" in resource):
        if slots() < shape.count <= slots(Toleration(device, "Exists", effect="NoSchedule")):
            return f"; it does not tolerate the taint {device}{TOLERATION_HINT}"
    return ""


def might_fit(request: Request, call: CallBudget | None, *, idle: bool = False) -> bool:
    """False only if it surely does not fit now; or, if `idle`, on empty and healthy nodes."""
    snapshot = request.snapshot
    capacity = snapshot.idle if idle else snapshot.available
    budget = Budget(snapshot.policy.search_steps // 4, call)
    layout, rules = request.layout(any_health=idle, loose=True), request.demand.rules
    # Other pods can meet an affinity or even out a spread, so an empty cluster proves nothing.
    if idle and rules and (rules.spreads or any(kind.affinity for kind in rules.kinds)):
        return place_layout(layout, capacity, budget) is not None or budget.incomplete
    return place_in(request, layout, capacity, budget) is not None or budget.incomplete


def hardest_shape(request: Request) -> Shape:
    return _worst(_fits(request)[0]).shape


def _worst(fits: list[_Fit]) -> _Fit:
    return min(fits, key=lambda fit: fit.pods / fit.shape.count)


def _split_across_domains(request: Request) -> str | None:
    """Running pods may break a required level: labels change, and others can bind them anywhere."""
    for tree, root in request.layout() if request.demand.root.anchors else ():
        for group in root.walk():
            if group.required is not None and group.anchors:
                cells = tree.layers[group.required]
                if cells.cell_at(group.anchors[0]) != cells.cell_at(group.anchors[-1]):
                    return (
                        f"its running pods are not in one {_level_name(tree, group.required)} as "
                        "it requires, so no new pod can join them; restart it"
                    )
    return None


def _fits(request: Request, *, idle: bool = False) -> tuple[list[_Fit], list[_Closest]]:
    """The fit of each shape, and the closest cell of each group of several, innermost first."""
    fits: list[_Fit] = []
    groups: list[_Closest] = []

    def visit(view: TreeView, group: Group, outer: _Closest) -> None:
        where = _closest(view, group, outer)
        for member in group.members:
            visit(view, member, where)
        if len(group.shapes) > 1:
            groups.append(where)
        elif not group.members:
            [shape], layer, cell = group.shapes, where.layer, where.cell
            slots = view.slots(shape)
            room, loose = (view.room_by_layer(slots, s, layer)[layer] for s in (shape.slices, ()))
            numbers = room[cell], loose[cell], loose.max(), slots.sum()
            fits.append(_Fit(where, shape, *map(int, numbers)))

    for tree, root in request.layout(any_health=idle):
        view = TreeView.of(tree, request.snapshot.idle if idle else request.snapshot.available)
        visit(view, root, _Closest(tree, root, view.top, 0))
    return fits, groups


def _closest(view: TreeView, group: Group, outer: _Closest) -> _Closest:
    if group.required is None or group.required >= outer.layer:
        return replace(outer, group=group)
    tree, layer = outer.tree, group.required
    if group.anchors:
        return _Closest(tree, group, layer, view.layers[layer].cell_at(group.anchors[0]), True)

    def shares(counts: Callable[[Shape], Ints], *, sliced: bool = False) -> list[Floats]:
        return [
            view.room_by_layer(counts(s), s.slices if sliced else (), layer)[layer] / s.count
            for s in group.shapes
        ]

    supplied = [free / total for free, total in supply_and_demand(group, view, layer)]
    fitting = np.min([*shares(view.slots, sliced=True), *supplied], axis=0)
    loose = np.minimum(shares(view.slots), 1).sum(axis=0)
    allowed = np.min(shares(lambda shape: view.allows(shape).astype(np.int64)), axis=0) > 0
    first, last = view.below(outer.layer, outer.cell, layer)
    order = np.lexsort([-key[first:last] for key in (allowed.astype(np.int64), loose, fitting)])
    return _Closest(tree, group, layer, first + int(order[0]))


def _enough_in_all(request: Request, fits: list[_Fit]) -> bool:
    capacity, totals = request.snapshot.available, _totals(fit.shape for fit in fits)
    allowed = np.logical_or.reduce([fit.shape.mask for fit in fits])
    return all(np.maximum(capacity.row(r)[allowed], 0.0).sum() >= n for r, n in totals.items())


def _pods_fit(request: Request, fit: _Fit) -> str:
    shape, batches = fit.shape, request.demand.batches
    own = dict.fromkeys(batches[index].pod_set.name for index, _ in shape.batches)
    others = any(batch.pod_set.name not in own for batch in batches)
    pods = f"pods of pod set {' and '.join(own)}" if others else "pods"
    return f"{fit.pods} of {shape.count} {pods} fit in {_name(request.snapshot, fit.where)}"


def _describe(request: Request, fit: _Fit) -> str:
    removed = removed_by_filters(request, fit.shape, fit.where.nodes())
    causes = [
        f"{counted(count, 'node')} {'is' if count == 1 else 'are'} {description}"
        for description, count in sorted(removed, key=lambda entry: -entry[1])
    ]
    if fit.unsliced > fit.pods:
        causes.insert(0, f"{counted(fit.unsliced - fit.pods, 'more pod')} would split a slice")
    outline = request.snapshot.forest.network.outline
    is_fabric = outline.is_split and fit.where.tree.name == HYPERNODES
    if is_fabric and fit.where.layer == len(fit.where.tree.layers) - 2:
        causes.insert(0, "no switch joins it to another fabric")
    return _pods_fit(request, fit) + (f": {', '.join(causes[:3])}" if causes else "")


def _describe_together(request: Request, groups: list[_Closest]) -> str:
    snapshot, text = request.snapshot, "each pod set fits alone, but not beside the others"
    for where in groups:
        shapes, nodes = where.group.shapes, where.nodes()
        nodes = nodes[np.logical_or.reduce([shape.mask[nodes] for shape in shapes])]
        for resource, total in _totals(shapes).items():
            if (
                free := sum(np.maximum(snapshot.available.row(resource)[nodes], 0).tolist())
            ) < total:
                has, needs = show_amount(resource, free), show_amount(resource, total)
                return f"{text}: they need {needs}, and {has} is free in {_name(snapshot, where)}"
    if not groups:
        return text
    return f"{text}: enough is free, but on the wrong nodes, in {_name(snapshot, groups[-1])}"


def _totals(shapes: Iterable[Shape]) -> dict[str, int]:
    """What the shapes take in all. Devices come first, as a person expects to hear of them."""
    totals: dict[str, int] = {}
    for shape in shapes:
        add_into(totals, shape.needs, shape.count)
    totals = {name: amount for name, amount in totals.items() if not name.startswith(METER)}
    return dict(sorted(totals.items(), key=lambda total: "/" not in total[0]))


def _name(snapshot: Snapshot, where: _Closest) -> str:
    tree, nodes, real = where.tree, where.nodes(), where.tree.layers[where.layer].real
    if where.is_top():
        return "the cluster"
    if not where.layer or (real is not None and not real[where.cell]):
        name = f"node {snapshot.fleet.name_of(nodes[0])}"
    else:
        domain = tree.domains[tree.common_ancestor(tree.positions(nodes[[0, -1]]).tolist())]
        while tree.domains[domain.parent].tier <= tree.tiers[where.layer - 1]:
            domain = tree.domains[domain.parent]
        namesakes = sum(other.path[-1:] == domain.path[-1:] for other in tree.domains)
        name = "/".join(domain.path) if namesakes > 1 else domain.path[-1]
    return f"{name}, where its running pods are" if where.pinned else name


def _level_name(tree: Tree, layer: int) -> str:
    if not layer:
        return "node"
    tier = tree.tiers[layer - 1]
    level = next(domain.level for domain in tree.domains if domain.tier == tier)
    return level.rpartition("/")[2] or f"tier {tier} domain"


def removed_by_filters(request: Request, shape: Shape, nodes: Ints) -> list[tuple[str, int]]:
    """Each filter, room among them, with how many of these nodes it is the first to remove."""
    snapshot, index = request.snapshot, shape.batches[0][0]
    pod = request.demand.batches[index].pod_set.filters, request.assigned[index].flavors
    tests = [(test.description, test.passing[nodes]) for test in node_filters(snapshot.fleet, *pod)]
    if (tree := request.trees[index]).inside is not None and tree.name in snapshot.forest.trees:
        labelled = tree.inside[tree.positions(nodes)]
        tests.append((f"missing a label of Topology {tree.name}", labelled | shape.mask[nodes]))
    if (queue := snapshot.queue_of(request.demand.gang)) and queue.node_selector:
        selected = snapshot.fleet.selected(queue.node_selector)
        tests.append((f"not open to queue {queue.name}", selected[nodes]))
    if (rules := request.demand.rules) and shape.kind:
        by_pods = *rules.filters(shape.kind), *rules.attraction(shape.kind)
        tests += [(test.description, test.passing[nodes]) for test in by_pods]
    tests.append(("outside the domains that it may use", shape.mask[nodes]))
    for capacity, text in (
        (snapshot.idle, "too small in {}"),
        (snapshot.current, "short of {}"),
        (
            snapshot.available,
            "held for other gangs"
            + (" or reserved" if snapshot.backfill and snapshot.backfill.reservations else ""),
        ),
    ):
        for resource, amount in _totals([replace(shape, count=1)]).items():
            enough = capacity.row(resource)[nodes] >= amount
            tests.append((text.format("pod slots" if resource == PODS else resource), enough))
    left, removed = np.ones(len(nodes), np.bool_), Counter[str]()
    for description, passing in tests:
        removed[description] += int(np.count_nonzero(left & ~passing))
        left &= passing
    return [(description, count) for description, count in removed.items() if count]


def _scattered(fit: _Fit) -> str:
    needs, where = _totals([replace(fit.shape, count=1)]), fit.where
    if where.is_top() or fit.roomiest >= fit.shape.count or len(needs) == 1:
        return f"there is room for {fit.anywhere} in all"
    resource = max(needs, key=lambda name: ("/" in name, name == "cpu"))
    free, most = (show_amount(resource, n * needs[resource]) for n in (fit.anywhere, fit.roomiest))
    level = _level_name(where.tree, where.layer)
    return f"{free} are free for it, but no {level} has more than {most.split()[0]}"
