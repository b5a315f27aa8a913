"""Placement for a gang on which pod rules or shared devices bear.

Most rules reach the ordinary search as masks, meters and levels, so it goes first. If it finds
nothing, nothing fits. If its answer breaks a rule among the gang's own pods, `PodByPod` searches.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from ..constraints.meters import METER
from ..constraints.pod_rules import GangRules, PodKind, has_rules
from ..model.objects import DeviceRequest, Pod
from ..model.pod_rules import PodRule, RuleKind
from ..model.values import EMPTY, FrozenMap, Ints, Labels
from ..state.capacity import Capacity, Load
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.traits import rules_of, traits_of_pod
from ..topology.tree import Tree
from .budget import Budget
from .demand import Demand, make_demand
from .implied_levels import add_tie
from .layout import Group, Layout, Shape
from .multi_tree import TreePlacements, load_in, place_layout
from .pod_by_pod import PodByPod, Pods, Span
from .tree_view import ShapePlacement

NodesByBatch = Mapping[int, Mapping[int, int]]
"""For each batch, the node id of each pod that is placed, by its index in the batch."""
DevicesByBatch = Mapping[int, tuple[tuple[str, ...], ...]]
"""For each batch that takes parts of devices, those of each pod in order."""


def demand_in(
    snapshot: Snapshot, gang: Gang, failed: Collection[str] = ()
) -> tuple[Snapshot, Demand]:
    """The gang's demand with its rules compiled, and the snapshot with the rows that they need."""
    plain, others = make_demand(gang, failed), snapshot.neighbours
    if not (others.repelling or others.shares or any(has_rules(b.pod_set) for b in plain.batches)):
        return snapshot, plain
    demand = plain if gang.spec.pod_sets else make_demand(gang, failed, _sorter(snapshot, plain))
    rules = GangRules(snapshot, gang, [batch.pod_set for batch in demand.batches], failed)
    if rules.is_empty():
        return snapshot, plain
    demand.rules = rules
    demand.unsupported += rules.unsupported
    for tie in rules.ties:
        add_tie(demand, tie)
    return rules.snapshot, demand


def _sorter(snapshot: Snapshot, demand: Demand) -> Callable[[Pod], Labels]:
    """Gives pods that the same rules match the same labels: those of the first of them."""
    name, firsts = demand.gang.name, dict[object, Labels]()
    rules = {rule for batch in demand.batches for rule in rules_of(batch.pod_set, name)}
    rules.update(snapshot.neighbours.rules_against(name.partition("/")[0]))
    keys, known = {r.key for rule in rules for r in rule.selector}, dict[object, Labels]()

    def labels_of(pod: Pod) -> Labels:
        labels = FrozenMap(pod.template.labels | pod.labels) if pod.template else pod.labels
        if (read := frozenset(item for item in labels.items() if item[0] in keys)) not in known:
            traits = traits_of_pod(pod)
            verdicts = tuple(bool(traits and traits.is_matched_by(rule)) for rule in rules)
            known[read] = firsts.setdefault(verdicts, labels)
        return known[read]

    return labels_of


def place_with_rules(
    demand: Demand, layout: Layout, capacity: Capacity, budget: Budget
) -> tuple[TreePlacements, DevicesByBatch, Load] | None:
    """Finds nodes and devices, with `load_of_rules`. It changes the layout's shapes."""
    rules = _rules(demand)
    shapes = [shape for _, group in layout for shape in group.shapes]
    for shape in shapes:
        if shape.kind and (mask := rules.drawn_to(shape.kind, capacity)) is not None:
            shape.mask = shape.mask & mask
    room, parts = _with_device_slots(rules, shapes, capacity)
    found = place_layout(layout, room, budget)
    if found and rules.coupling() and _clash(demand, _by_batch(found), capacity):
        found = _search(demand, layout, room, budget)
    for shape in shapes:
        shape.needs = {r: n for r, n in shape.needs.items() if r not in parts}
    if not found or not (rules.devices or any(kind.affinity for kind in rules.kinds)):
        return (found, EMPTY, EMPTY) if found else None
    placed = _by_batch(found)
    if rules.unmet_affinity(_by_kind(rules, placed), capacity):
        return None
    if (devices := _choose_devices(demand, found, placed, capacity)) is None:
        budget.incomplete = True  # Shapes that fit the devices alone did not in this mix.
        return None
    return found, devices, load_of_rules(demand, placed, devices, capacity)


def broken_rule(
    demand: Demand, placed: NodesByBatch, capacity: Capacity, budget: Budget | None = None
) -> PodRule | None:
    """A rule, other than by a meter or a mask, that the pods would break in every order."""
    rules = _rules(demand)
    unmet = rules.unmet_affinity(_by_kind(rules, placed), capacity)
    return unmet or (_clash(demand, placed, capacity, budget) if rules.coupling() else None)


def _rules(demand: Demand) -> GangRules:
    assert demand.rules
    return demand.rules


def _by_batch(found: TreePlacements) -> NodesByBatch:
    placed = {}
    for tree, group in found:
        for each in group:
            nodes = iter(tree.order[each.positions].repeat(each.counts).tolist())
            for batch, count in each.shape.batches:
                placed[batch] = dict(zip(range(count), nodes))
    return placed


def _by_kind(rules: GangRules, placed: NodesByBatch) -> dict[PodKind, Ints]:
    nodes: dict[PodKind, list[int]] = defaultdict(list)
    for batch, on in sorted(placed.items()):
        nodes[rules.of_batch[batch]] += on.values()
    return {kind: np.array(some) for kind, some in nodes.items() if some}


def _clash(
    demand: Demand, placed: NodesByBatch, capacity: Capacity, budget: Budget | None = None
) -> PodRule | None:
    """Binds the pods to their nodes in some order, and returns the rule that stops that.

    With no budget it tries one order only.
    """
    rules = _rules(demand)
    sizes = [
        c.rule.size for c in rules.clashes if c.rule.kind is RuleKind.EXCLUSIVE and c.rule.size
    ]
    alike: dict[object, tuple[PodKind, list[tuple[str, int]], Counter[int]]] = {}
    for index, on in sorted(placed.items()):
        batch, kind = demand.batches[index], rules.of_batch[index]
        for number, node in sorted(on.items()):
            pod = batch.pod_set.name, batch.ranks[number]
            key = kind, *((pod[0], pod[1] // size) for size in sizes)
            _, pods, nodes = alike.setdefault(key, (kind, [], Counter()))
            pods.append(pod)
            nodes[node] += 1
    used = {node for _, _, nodes in alike.values() for node in nodes}
    node_ids = np.array(sorted(used, key=rules.snapshot.fleet.name_of))
    rows, shapes = dict[str, Ints](), []
    for kind, pods, nodes in alike.values():  # Each has a resource of its own, just where it goes.
        row = rows[name := f"{METER}pods {len(rows)}"] = np.zeros(capacity.size, np.int64)
        row[list(nodes)] = list(nodes.values())
        shapes.append(Pods(kind, pods, {name: 1}, row[node_ids] > 0))
    search = PodByPod(rules, replace(capacity, free={**capacity.free, **rows}), node_ids, shapes)
    order_matters = len(rules.spreads) > 1 or (rules.spreads and len(shapes) > 1)
    goes_back = sum(map(len, placed.values())) if budget and order_matters else 0
    if search.run(budget or Budget(0), goes_back=goes_back):
        return None
    assert search.blocked_by
    return search.blocked_by


def _search(
    demand: Demand, layout: Layout, capacity: Capacity, budget: Budget
) -> TreePlacements | None:
    rules = _rules(demand)
    by_name = rules.snapshot.fleet.by_name
    every = [shape for _, group in layout for shape in group.shapes]
    roomy = np.logical_or.reduce([capacity.slots(s.needs, s.mask) > 0 for s in every])
    nodes = by_name[roomy[by_name]]
    shapes: dict[Pods, tuple[Tree, Shape]] = {}
    for tree, root in layout:
        for shape, spans in _spans(tree, root, tree.positions(nodes), ()):
            batches = ((demand.batches[index], count) for index, count in shape.batches)
            ranks = [(b.pod_set.name, rank) for b, count in batches for rank in b.ranks[:count]]
            assert shape.kind
            shapes[Pods(shape.kind, ranks, shape.needs, shape.mask[nodes], spans)] = tree, shape
    coupled = rules.coupling()
    whole_teams = coupled[0].kind is RuleKind.EXCLUSIVE
    simple = len(every) == len(coupled) == 1 and (whole_teams or not every[0].slices)
    pinned = any(not span.size for pods in shapes for span in pods.spans)
    goes_back = int(pinned) if simple else sum(shape.count for shape in every)
    found = PodByPod(rules, capacity, nodes, list(shapes)).run(budget, goes_back=goes_back)
    placed: dict[Tree, list[ShapePlacement]] = defaultdict(list)
    for pods, chosen in (found or {}).items():
        tree, shape = shapes[pods]
        positions, counts = np.unique(tree.positions(nodes[chosen]), return_counts=True)
        placed[tree].append(ShapePlacement(shape, positions.tolist(), counts.tolist()))
    # The commit check must find an order too, and other orders of the shapes were not tried.
    by_tree, check = list(placed.items()), Budget(rules.snapshot.policy.search_steps, budget.call)
    if by_tree and (simple or not _clash(demand, _by_batch(by_tree), capacity, check)):
        return by_tree
    budget.incomplete |= bool(by_tree) or (len(every) > 1 and bool(rules.spreads))
    return None


def _spans(
    tree: Tree, group: Group, positions: Ints, outer: tuple[Span, ...]
) -> Iterator[tuple[Shape, Sequence[Span]]]:
    """Each shape, with the cells that its groups and its slices must keep to."""
    if group.required is not None:
        outer += (Span(tree.layers[group.required].cells_at(positions)),)
    for member in group.members:
        yield from _spans(tree, member, positions, outer)
    for shape in () if group.members else group.shapes:
        slices = (Span(tree.layers[at].cells_at(positions), size) for at, size in shape.slices)
        yield shape, (*outer, *slices)


def _with_device_slots(
    rules: GangRules, shapes: Sequence[Shape], capacity: Capacity
) -> tuple[Capacity, Collection[str]]:
    """The capacity less the shared units, with a row of slots that each kind of part then needs."""
    if not (devices := rules.devices):
        return capacity, ()
    names: dict[DeviceRequest, str] = {}
    for shape in shapes:
        if shape.kind and (asked := shape.kind.pod_set.devices):
            shape.needs = {**shape.needs, names.setdefault(asked, f"{METER}part {len(names)}"): 1}
    rows = {name: devices.slots(capacity, asked) for asked, name in names.items()}
    return replace(capacity, free={**devices.less_shared(capacity).free, **rows}), rows


def _choose_devices(
    demand: Demand, found: TreePlacements, placed: NodesByBatch, capacity: Capacity
) -> DevicesByBatch | None:
    parts = {
        batch: (asked, list(on.values()))
        for batch, on in placed.items()
        if (asked := demand.batches[batch].pod_set.devices)
    }
    devices = _rules(demand).devices
    return devices.choose(capacity.taking(load_in(found)), parts) if devices and parts else EMPTY


def load_of_rules(
    demand: Demand, placed: NodesByBatch, names: DevicesByBatch, capacity: Capacity
) -> Load:
    """What the pods need of this capacity besides their shapes' needs, so that it is not spared."""
    rules = _rules(demand)
    if not (devices := rules.devices):
        return rules.kept_away(capacity)
    parts, nodes = [], set[int]()
    for batch, on in placed.items():
        pods = demand.batches[batch].pod_set
        if asked := pods.devices:
            parts += [(asked, on[at], own) for at, own in zip(sorted(on), names[batch])]
        if asked or devices.affects(pods.requests):
            nodes.update(on.values())
    shared = devices.load(capacity, np.array(sorted(nodes), np.int64), parts)
    return {**rules.kept_away(capacity), **shared}
