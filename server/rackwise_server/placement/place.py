"""The way into placement: a gang's request and some free room in, its seats out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..constraints.node_filters import has_soft_taints, welcoming
from ..model.decisions import Assignment, DomainRef
from ..model.objects import Strategy
from ..model.values import PODS, Ints, Mask, Resources
from ..state.snapshot import Snapshot
from ..state.table import Rows
from ..topology.tree import Tree
from .demand import Counts, Demand
from .layout import FlavorAssignment, Layout, Shape, lay_out
from .multi_shape import seat_group
from .multi_tree import seat_across
from .tree_view import Budget, Seated, Seating, TreeView

_FEWEST_SAMPLED = 100


Load = Mapping[str, tuple[Ints, Ints]]
"""For each resource, the distinct slots that some pods use, and how much they take of each."""


def load_of(runs: Iterable[tuple[Ints, Ints, Resources]]) -> Load:
    """From slots, the pods on each, and what each pod takes. No node's total may pass int64."""
    parts: dict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
    for slots, counts, requests in runs:
        each = {**requests, PODS: 1}
        for resource, taken in zip(each, np.array(list(each.values()))[:, None] * counts):
            parts[resource].append((slots, taken))
    load = {resource: entries[0] for resource, entries in parts.items()}
    for resource, entries in parts.items():
        if len(entries) > 1:
            slots, which = np.unique(np.concatenate([s for s, _ in entries]), return_inverse=True)
            load[resource] = slots, np.zeros(len(slots), np.int64)
            np.add.at(load[resource][1], which, np.concatenate([taken for _, taken in entries]))
    return load


@dataclass(slots=True)
class Request:
    """So many pods of each part, from these flavors, in these trees."""

    snapshot: Snapshot
    ask: Demand
    counts: Counts
    sources: Sequence[FlavorAssignment]
    trees: Sequence[Tree]
    missed: Rows | None = None
    """The room in which it last found no place, so that it is not looked for there again."""

    def layout(self, *, any_health: bool = False) -> Layout:
        return lay_out(
            self.snapshot, self.ask, self.counts, self.sources, self.trees, any_health=any_health
        )


@dataclass(slots=True)
class Placement:
    request: Request
    seatings: list[tuple[Tree, Seating]]
    next_cursor: int | None = None

    def load(self) -> Load:
        return load_of(
            (tree.order[seated.positions], np.array(seated.counts), seated.shape.requests)
            for tree, seating in self.seatings
            for seated in seating
        )

    def slots(self) -> set[int]:
        runs = (
            tree.order[s.positions].tolist() for tree, seating in self.seatings for s in seating
        )
        return set[int]().union(*runs)

    def assignments(self) -> tuple[Assignment, ...]:
        request, nodes = self.request, self.request.snapshot.fleet.nodes
        found = {}
        for tree, seating in self.seatings:
            for seated in seating:
                slot = tree.order.item
                names = [node.name for at in seated.positions if (node := nodes[slot(at)])]
                for index, total, on, counts in _by_part(seated, names):
                    part = request.ask.parts[index]
                    found[index] = Assignment(
                        part.pod_set.name,
                        part.pod_set.requests,
                        request.sources[index].charged,
                        on,
                        counts,
                        part.ranks[:total],
                        part.pods[:total],
                    )
        return tuple(map(found.__getitem__, sorted(found)))

    def span(self) -> DomainRef | None:
        if len(self.seatings) != 1:
            return None
        [(tree, seating)], request = self.seatings, self.request
        ends: list[int] = []
        for seated in seating:
            ends += seated.positions[0], seated.positions[-1]
        if anchors := request.ask.root.anchors:
            running = tree.positions([request.snapshot.slots[node] for node in anchors])
            ends += running[running >= 0].tolist()
        return DomainRef(tree.name, tree.domains[tree.common_ancestor(ends)].path)


def _by_part(
    seated: Seated, names: list[str]
) -> Iterator[tuple[int, int, tuple[str, ...], tuple[int, ...]]]:
    """Deals a shape's seats out to its parts, in order."""
    *others, (last, last_total) = seated.shape.parts
    counts, at = list(seated.counts), 0
    for index, total in others:
        first, left, taken = at, total, []
        while left:
            taken.append(min(left, counts[at]))
            left, counts[at] = left - taken[-1], counts[at] - taken[-1]
            at += not counts[at]
        yield index, total, tuple(names[first : first + len(taken)]), tuple(taken)
    yield last, last_total, tuple(names[at:]), tuple(counts[at:])


def effort_for(snapshot: Snapshot, strategy: Strategy) -> Budget:
    effort = Budget(snapshot.policy.search_steps, strategy)
    if strategy is Strategy.SPREAD:
        order = _rotated(snapshot)
        effort.turns = np.zeros(len(snapshot.fleet.nodes), np.int64)
        effort.turns[order] = np.arange(len(order))
    return effort


def _rotated(snapshot: Snapshot) -> Ints:
    order = snapshot.fleet.interleaved(snapshot.policy.zone_label)
    return np.roll(order, -(snapshot.cursor % max(1, len(order))))


def place(request: Request, free: Rows, effort: Budget) -> Placement | None:
    """Tries the nodes that the gang would rather have, then all that it may have."""
    if request.missed is free:
        return None
    snapshot, layout = request.snapshot, request.layout()
    sampled = 0 < snapshot.policy.sample_percent < 100
    sampled = sampled and not any(part.levels for part in request.ask.parts)
    seatings, advance = None, None
    if sampled or has_soft_taints(snapshot.fleet):
        narrow = request.layout()
        shapes = [shape for _, group in narrow for shape in group.shapes]
        for shape in shapes:
            index = shape.parts[0][0]
            filters = request.ask.parts[index].pod_set.filters
            if has_soft_taints(snapshot.fleet):
                flavors = request.sources[index].flavors
                shape.mask = shape.mask & welcoming(snapshot.fleet, filters, flavors)
        if sampled and shapes:
            window, advance = _sample(snapshot, narrow[0][0], shapes[0], free)
            for shape in shapes:
                shape.mask = shape.mask & window
        seatings = seat(narrow, free, effort)
    if seatings is None and (seatings := seat(layout, free, effort)) is None:
        request.missed = free
        return None
    if effort.turns is not None:
        # Just past the last node taken, so that the zones really do take turns.
        turns = (effort.turns[t.order[s.positions]] for t, seating in seatings for s in seating)
        advance = 1 + max(int(turn.max()) for turn in turns)
    if advance is None:
        return Placement(request, seatings)
    return Placement(request, seatings, (snapshot.cursor + advance) % len(snapshot.fleet.names))


def _sample(snapshot: Snapshot, tree: Tree, shape: Shape, free: Rows) -> tuple[Mask, int]:
    """The first nodes with room from the cursor on, and how far it is to the last of them."""
    order = _rotated(snapshot)
    size = max(_FEWEST_SAMPLED, len(order) * snapshot.policy.sample_percent // 100)
    roomy = np.flatnonzero(TreeView.of(tree, free).seats(shape)[tree.positions(order)])[:size]
    window = np.zeros(len(snapshot.fleet.nodes), np.bool_)
    window[order[roomy]] = True
    return window, int(roomy.max(initial=0)) + 1


def seat(layout: Layout, free: Rows, effort: Budget) -> list[tuple[Tree, Seating]] | None:
    if len(layout) == 1:
        [(tree, group)] = layout
        seating = seat_group(group, TreeView.of(tree, free), effort)
        return None if seating is None else [(tree, seating)]
    return seat_across(layout, free, effort)
