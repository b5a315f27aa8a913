"""The entry to placement: finds nodes for a request's pods in a given capacity.

`place` tries the nodes that the gang prefers and then all that it may use. Each try goes to
`multi_tree`, which hands each tree to `multi_shape`, which hands each shape to `single_shape`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import has_soft_taints, tolerates_soft_taints
from ..model.decisions import Assignment, DomainRef
from ..model.objects import Strategy
from ..model.values import EMPTY, Charges, Ints, Mask
from ..state.capacity import Capacity, Load, joined_loads
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from .budget import Budget
from .demand import Counts, Demand
from .headroom import Headroom
from .layout import BEST_FIT, FlavorAssignment, Layout, PlacementOptions, Shape, lay_out
from .multi_tree import TreePlacements, load_in, place_layout
from .tree_view import ShapePlacement
from .with_rules import DevicesByBatch, place_with_rules

_FEWEST_SAMPLED = 100


class Request(Struct, frozen=True, eq=False):
    """One way to place a demand: so many pods of each batch, in these flavors and trees."""

    snapshot: Snapshot
    demand: Demand
    counts: Counts
    assigned: Sequence[FlavorAssignment]
    trees: Sequence[Tree]
    charges: Charges = EMPTY
    options: PlacementOptions = BEST_FIT

    def layout(self, *, any_health: bool = False, loose: bool = False) -> Layout:
        pods = self.demand, self.counts, self.assigned, self.trees
        return lay_out(self.snapshot, *pods, self.options, any_health, loose)


class Placement(Struct, frozen=True):
    """Where a request's pods go."""

    request: Request
    by_tree: TreePlacements
    devices: DevicesByBatch = EMPTY
    load_of_rules: Load = EMPTY
    next_cursor: int | None = None

    def load(self) -> Load:
        return joined_loads(load_in(self.by_tree), self.load_of_rules)

    def assignments(self) -> tuple[Assignment, ...]:
        request, nodes = self.request, self.request.snapshot.fleet.nodes
        found = {}
        for tree, placed in self.by_tree:
            for each in placed:
                node_id = tree.order.item
                names = [node.name for at in each.positions if (node := nodes[node_id(at)])]
                for index, total, on, counts in _by_batch(each, names):
                    batch, flavors = request.demand.batches[index], request.assigned[index].charged
                    pod_set, ranks, pods = batch.pod_set, batch.ranks[:total], batch.pods[:total]
                    devices = self.devices.get(index, ())
                    found[index] = Assignment(
                        pod_set.name, pod_set.requests, flavors, on, counts, ranks, pods, devices
                    )
        return tuple(map(found.__getitem__, sorted(found)))

    def span(self) -> DomainRef | None:
        """The lowest domain that holds the gang, its running pods included."""
        if len(self.by_tree) != 1:
            return None
        [(tree, placed)], request = self.by_tree, self.request
        if tree is not request.snapshot.forest.trees.get(tree.name):  # It was made for a pod rule.
            tree, made = request.snapshot.forest.default(), tree
            at = (made.order[each.positions] for each in placed)
            placed = [
                replace(e, positions=sorted(tree.positions(n).tolist())) for e, n in zip(placed, at)
            ]
        ends = [each.positions[end] for each in placed for end in (0, -1)]
        if anchors := request.demand.root.anchors:
            running = tree.positions([request.snapshot.node_ids[node] for node in anchors])
            ends += running[running >= 0].tolist()
        return DomainRef(tree.name, tree.domains[tree.common_ancestor(ends)].path)


def _by_batch(
    placed: ShapePlacement, names: list[str]
) -> Iterator[tuple[int, int, tuple[str, ...], tuple[int, ...]]]:
    """Deals a shape's nodes out to its batches, in order: each index, total, nodes and counts."""
    *others, (last, last_total) = placed.shape.batches
    counts, at = list(placed.counts), 0
    for index, total in others:
        first, left, taken = at, total, []
        while left:
            taken.append(min(left, counts[at]))
            left, counts[at] = left - taken[-1], counts[at] - taken[-1]
            at += not counts[at]
        yield index, total, tuple(names[first : first + len(taken)]), tuple(taken)
    yield last, last_total, tuple(names[at:]), tuple(counts[at:])


def placement_options(snapshot: Snapshot, strategy: Strategy) -> PlacementOptions:
    if strategy is Strategy.HEADROOM:
        return PlacementOptions(strategy, headroom=Headroom(snapshot))
    if strategy is not Strategy.SPREAD:
        return PlacementOptions(strategy or Strategy.BEST_FIT)
    order, turns = _rotated(snapshot), np.zeros(len(snapshot.fleet.nodes), np.int64)
    turns[order] = np.arange(len(order))
    return PlacementOptions(strategy, turns)


def _rotated(snapshot: Snapshot) -> Ints:
    order = snapshot.fleet.interleaved(snapshot.policy.zone_label)
    return np.roll(order, -(snapshot.cursor % max(1, len(order))))


def place(request: Request, capacity: Capacity, budget: Budget) -> Placement | None:
    """Finds nodes for the pods. It does not look at quota."""
    snapshot, soft = request.snapshot, has_soft_taints(request.snapshot.fleet)
    sampled = 0 < snapshot.policy.sample_percent < 100
    sampled = sampled and not any(batch.levels for batch in request.demand.batches)
    found, advance = None, None
    if sampled or soft:
        preferred = request.layout()
        shapes = [shape for _, group in preferred for shape in group.shapes]
        for shape in shapes if soft else ():
            index = shape.batches[0][0]
            filters, assigned = (
                request.demand.batches[index].pod_set.filters,
                request.assigned[index],
            )
            shape.mask = shape.mask & tolerates_soft_taints(
                snapshot.fleet, filters, assigned.flavors
            )
        if sampled and shapes:
            window, advance = _sample(snapshot, shapes[0], capacity)
            for shape in shapes:
                shape.mask = shape.mask & window
        found = place_in(request, preferred, capacity, budget)
    found = found or place_in(request, request.layout(), capacity, budget)
    if not found and (rules := request.demand.rules) and any(tie.optional for tie in rules.ties):
        found = place_in(request, request.layout(loose=True), capacity, budget)
    if not found:
        return None
    if (turns := request.options.turns) is not None:
        # Just past the last node taken, so that the zones really do take turns.
        taken = (turns[tree.order[s.positions]] for tree, placed in found.by_tree for s in placed)
        advance = 1 + max(int(turn.max()) for turn in taken)
    if advance is None:
        return found
    return replace(found, next_cursor=(snapshot.cursor + advance) % len(snapshot.fleet.names))


def place_in(
    request: Request, layout: Layout, capacity: Capacity, budget: Budget
) -> Placement | None:
    """Finds nodes for the pods as they are laid out."""
    if request.demand.rules:
        found = place_with_rules(request.demand, layout, capacity, budget)
        return found and Placement(request, *found)
    by_tree = place_layout(layout, capacity, budget)
    return None if by_tree is None else Placement(request, by_tree)


def _sample(snapshot: Snapshot, shape: Shape, capacity: Capacity) -> tuple[Mask, int]:
    """The first nodes with room from the cursor on, and how far it is to the last of them."""
    order = _rotated(snapshot)
    size = max(_FEWEST_SAMPLED, len(order) * snapshot.policy.sample_percent // 100)
    roomy = np.flatnonzero(capacity.slots(shape.needs, shape.mask)[order])[:size]
    window = np.zeros(len(snapshot.fleet.nodes), np.bool_)
    window[order[roomy]] = True
    return window, int(roomy.max(initial=0)) + 1
