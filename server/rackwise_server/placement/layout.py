"""An Ask laid over a tree: levels become layers, and filters become masks.

Whatever can be said of single nodes is folded into the masks: that a node is in a real domain of
each required level, and in the one where the running pods are. The searches need not know of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ..constraints.node_filters import eligible
from ..model.objects import HYPERNODES, Flavor, Level, PodSet, Slice
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, PODS, Labels, Mask, Resources
from ..state.snapshot import Snapshot
from ..state.table import BOUND
from ..topology.tree import Tree
from .demand import Counts, Demand, PodBatch, TopologyGroup

Slicing = tuple[tuple[int, int], ...]
"""The layer and size of each layer of slices."""


@dataclass(frozen=True, slots=True)
class FlavorAssignment:
    """Where one part draws from."""

    charged: Labels = EMPTY
    """Resource to flavor."""
    flavors: tuple[Flavor, ...] = ()


ANY_NODE = FlavorAssignment()


@dataclass(slots=True, eq=False)
class Shape:
    """Pods that are interchangeable."""

    requests: Resources
    mask: Mask
    """By slot."""
    count: int
    parts: list[tuple[int, int]]
    """The parts that they belong to, each with its count."""
    slices: Slicing = ()
    closer: Sequence[Slicing] = ()
    """Tighter slicings that it would rather have, the best first."""

    def needs(self) -> list[tuple[str, int]]:
        needs = [*self.requests.items(), (PODS, 1)]
        for index, (resource, amount) in enumerate(needs):
            if amount > BOUND:  # It fits nowhere either way.
                needs[index] = resource, BOUND + 1
        return needs


@dataclass(slots=True, eq=False)
class Group:
    """Either one shape, or several members."""

    shapes: list[Shape]
    members: Sequence[Group] = ()
    required: int | None = None
    preferred: int | None = None
    anchors: Sequence[int] = ()
    """Positions."""

    def walk(self) -> Iterator[Group]:
        yield self
        for member in self.members:
            yield from member.walk()


Layout = list[tuple[Tree, Group]]
"""Usually one tree. Pod sets of different flavors may each have their own."""


def trees_for(
    snapshot: Snapshot, ask: Demand, sources: Sequence[FlavorAssignment]
) -> list[list[Tree]] | Reason:
    """Each way to give every part a tree."""
    ways = _trees_for(snapshot, ask, sources)
    for part, tree in () if isinstance(ways, Reason) else zip(ask.parts, ways[0]):
        if part.slices and (reason := _inverted(part.pod_set, tree)):
            return reason
    return ways


def _inverted(pod_set: PodSet, tree: Tree) -> Reason | None:
    """A slice that may spread wider than its whole pod set is a mistake in the labels."""
    outer = pod_set.topology.required or pod_set.group_topology.required
    inner = pod_set.slices[0].topology.required if pod_set.slices else None
    if outer and inner and outer.label in tree.labels:
        above = tree.labels[: tree.labels.index(outer.label)]
        message = f"the slices of {pod_set.name} ask for {inner}, above its own {outer}; swap them"
        return Reason(Code.UNSUPPORTED_CONSTRAINT, message) if inner.label in above else None
    return None


def _trees_for(
    snapshot: Snapshot, ask: Demand, sources: Sequence[FlavorAssignment]
) -> list[list[Tree]] | Reason:
    trees = snapshot.forest.trees
    own: list[Tree | None] = []
    levels: list[Level] = []
    for part, source in zip(ask.parts, sources):
        own.append(_flavor_tree(snapshot, part, source) if source.flavors else None)
        levels += part.levels
    if any(own):
        first = next(filter(None, own))
        # Pods that one rule binds must lie in one tree.
        shared = ask.root.topology.required or ask.root.topology.preferred
        for rule in [ask.root] if shared else ask.root.members:
            parts = list(rule.parts()) if isinstance(rule, TopologyGroup) else ()
            common = next((own[part] for part in parts if own[part]), None)
            for index in parts:
                own[index] = common
        return [[tree or first for tree in own]]
    if not levels:
        return [[snapshot.forest.default()] * len(own)]
    network = trees[HYPERNODES]
    by_tier = network.tiers and any(not level.label for level in levels)
    candidates = [network] if by_tier else snapshot.forest.shown()
    ways: list[list[Tree]] = []
    for tree in candidates:
        if (tree.labels or not ways) and unknown_level(tree, ask.root, ask) is None:
            ways.append([tree] * len(own))
    if ways:
        return ways
    known = dict.fromkeys(name for tree in trees.values() for name in tree.level_names())
    mend = f"use one of {', '.join(known)}, or add it" if known else "add a Topology or HyperNodes"
    level = unknown_level(candidates[0], ask.root, ask)
    return Reason(Code.UNKNOWN_LEVEL, f"no tree has the level {level} that it asks for; {mend}")


def _flavor_tree(snapshot: Snapshot, part: PodBatch, source: FlavorAssignment) -> Tree | None:
    for flavor in source.flavors:
        if (tree := snapshot.forest.trees.get(flavor.topology)) and has_levels(tree, part.levels):
            return tree
    return None


def has_levels(tree: Tree, levels: Sequence[Level]) -> bool:
    return all(tree.layer_of(level, preferred=True) is not None for level in levels)


def unknown_level(tree: Tree, rule: TopologyGroup, ask: Demand) -> Level | None:
    requests = [rule.topology]
    for member in rule.members:
        if not isinstance(member, TopologyGroup):
            for layer in ask.parts[member].slices:
                requests.append(layer.topology)
        elif level := unknown_level(tree, member, ask):
            return level
    for request in requests:
        if request.required and tree.layer_of(request.required) is None:
            return request.required
        if request.preferred and tree.layer_of(request.preferred, preferred=True) is None:
            return request.preferred
    return None


def lay_out(
    snapshot: Snapshot,
    ask: Demand,
    counts: Counts,
    sources: Sequence[FlavorAssignment],
    trees: Sequence[Tree],
    *,
    any_health: bool = False,
) -> Layout:
    layout = []
    for tree in dict.fromkeys(trees):
        resolver = _Resolver(snapshot, ask, counts, sources, trees, tree, any_health)
        if group := resolver.group(ask.root, None):
            layout.append((tree, group))
    return layout


@dataclass(slots=True)
class _Resolver:
    snapshot: Snapshot
    ask: Demand
    counts: Counts
    sources: Sequence[FlavorAssignment]
    trees: Sequence[Tree]
    tree: Tree
    """Only the parts that lie in this one are taken."""
    any_health: bool

    def group(self, rule: TopologyGroup, within: Mask | None) -> Group | None:
        tree, request, slots = self.tree, rule.topology, self.snapshot.slots
        anchors: list[int] = []
        if rule.anchors:
            known = tree.positions([slots[node] for node in set(rule.anchors)])
            anchors = sorted(known[known >= 0].tolist())
        required = preferred = None
        if request.required:
            required = tree.layer_of(request.required)
            within = _both(within, self._domain_mask(required, anchors))
        if request.preferred:
            preferred = tree.layer_of(request.preferred, preferred=True)
        members: list[Group] = []
        plain: list[Shape] = []
        for member in rule.members:
            if isinstance(member, TopologyGroup):
                members += filter(None, [self.group(member, within)])
            elif not self.counts[member] or self.trees[member] is not tree:
                continue
            elif not _merged(shape := self._shape(member, within), plain):
                plain.append(shape)
                members.append(Group([shape]))
        if not members:
            return None
        if len(members) == 1:
            only = members[0]
            if required is None and preferred is None:
                only.anchors = only.anchors or (anchors if only.required is None else ())
                return only
            if only.required is None and only.preferred is None:
                return Group(only.shapes, only.members, required, preferred, anchors)
        shapes = [shape for member in members for shape in member.shapes]
        return Group(shapes, members, required, preferred, anchors)

    def _shape(self, index: int, within: Mask | None) -> Shape:
        part, source, tree = self.ask.parts[index], self.sources[index], self.tree
        pod_set, fleet = part.pod_set, self.snapshot.fleet
        mask = eligible(fleet, pod_set.filters, source.flavors, any_health=self.any_health)
        for flavor in source.flavors:
            if (own := self.snapshot.forest.trees.get(flavor.topology)) and own.inside is not None:
                within = _both(within, self._by_slot(own, own.inside))
        count = self.counts[index]
        shape = Shape(pod_set.requests, mask, count, [(index, count)])
        if part.slices:
            shape.slices, shape.closer = _slicings(tree, part.slices)
            for layer in part.slices:
                if level := layer.topology.required:
                    within = _both(within, self._domain_mask(tree.layer_of(level), []))
        if within is not None:
            shape.mask = mask & within
        return shape

    def _domain_mask(self, layer: int | None, anchors: Sequence[int]) -> Mask | None:
        """The nodes in a real cell of the layer that holds all the anchors; None if all are."""
        tree = self.tree
        if layer is None or not len(tree.order):
            return np.zeros(len(self.snapshot.fleet.nodes), np.bool_)
        cells = tree.layers[layer]
        allowed = cells.real
        if anchors:
            pinned = np.zeros(len(cells), np.bool_)
            cell = cells.cell_at(anchors[0])
            pinned[cell] = cell == cells.cell_at(anchors[-1])
            allowed = _both(allowed, pinned)
        return (
            None if allowed is None else self._by_slot(tree, allowed.repeat(np.diff(cells.edges)))
        )

    def _by_slot(self, tree: Tree, by_position: Mask) -> Mask:
        mask = np.zeros(len(self.snapshot.fleet.nodes), np.bool_)
        mask[tree.order] = by_position
        return mask


def _both(a: Mask | None, b: Mask | None) -> Mask | None:
    return b if a is None else a if b is None else a & b


def _merged(shape: Shape, others: Sequence[Shape]) -> bool:
    """Joins the shape to a twin. A leader that is like its workers is then no special case."""
    for other in others:
        if (
            other.requests == shape.requests
            and (other.slices, other.closer) == (shape.slices, shape.closer)
            and (other.mask is shape.mask or np.array_equal(other.mask, shape.mask))
        ):
            other.count += shape.count
            other.parts += shape.parts
            return True
    return False


def _slicings(tree: Tree, slices: Sequence[Slice]) -> tuple[Slicing, list[Slicing]]:
    top = len(tree.layers) - 1
    limits: list[int] = []
    wishes = []
    for layer in slices:
        required, preferred = layer.topology.required, layer.topology.preferred
        limit = (tree.layer_of(required) or 0) if required else top
        wish = tree.layer_of(preferred, preferred=True) if preferred else None
        # An inner slice lies within its outer one, whatever level it names.
        limits.append(min([limit, *limits]))
        wishes.append(limits[-1] if wish is None else wish)
    options = []
    for slack in range(top + 1):
        layers = list(accumulate((min(a, b + slack) for a, b in zip(limits, wishes)), min))
        options.append(tuple((at, s.size) for at, s in zip(layers, slices)))
    *closer, loosest = dict.fromkeys(options)
    return loosest, closer
