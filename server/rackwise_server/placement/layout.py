"""A Demand laid over a tree: levels become layers, and filters become masks.

Whatever can be said of single nodes is folded into the masks: that a node is in a real domain of
each required level, and in the one where the running pods are. The searches need not know of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import eligible
from ..constraints.pod_rules import PodKind
from ..model.objects import HYPERNODES, Flavor, Level, PodSet, Slice, Strategy
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, Ints, Labels, Mask
from ..state.capacity import needs_of
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from .demand import Counts, Demand, PodBatch, TopologyGroup
from .headroom import Headroom
from .implied_levels import with_implied_levels

Slicing = tuple[tuple[int, int], ...]
"""The layer and size of each layer of slices."""


class FlavorAssignment(Struct, frozen=True):
    """The flavors that one batch is charged to, and whose nodes it must use."""

    charged: Labels = EMPTY
    """Resource to flavor."""
    flavors: tuple[Flavor, ...] = ()


ANY_NODE = FlavorAssignment()


class PlacementOptions(Struct, frozen=True, eq=False):
    """How to choose among the placements that fit."""

    strategy: Strategy = Strategy.BEST_FIT
    turns: Ints | None = None
    """For `spread`: by node id, how soon each node's turn comes."""
    headroom: Headroom | None = None


BEST_FIT = PlacementOptions()


class Shape(Struct, eq=False):
    """Pods that are interchangeable."""

    needs: dict[str, int]
    """What each takes of a node."""
    mask: Mask
    """The nodes that they may use, by id."""
    count: int
    batches: list[tuple[int, int]]
    """The batches that they belong to, each with its count."""
    slices: Slicing = ()
    closer: Sequence[Slicing] = ()
    """Tighter slicings that it would rather have, the best first."""
    kind: PodKind | None = None


class Group(Struct, eq=False):
    """A TopologyGroup with its levels as layers. It has either one shape, or several members."""

    shapes: list[Shape]
    members: Sequence[Group] = ()
    required: int | None = None
    preferred: int | None = None
    anchors: Sequence[int] = ()
    """The positions of the running pods that it also binds."""
    options: PlacementOptions = BEST_FIT

    def walk(self) -> Iterator[Group]:
        yield self
        for member in self.members:
            yield from member.walk()


Layout = list[tuple[Tree, Group]]
"""Usually one tree. Pod sets of different flavors may each have their own."""


def trees_for(
    snapshot: Snapshot, demand: Demand, assigned: Sequence[FlavorAssignment]
) -> list[list[Tree]] | Reason:
    """Each way to give every batch a tree that has its levels, or why there is none."""
    ways = _trees_for(snapshot, demand, assigned)
    if demand.rules and not isinstance(ways, Reason):
        ways = with_implied_levels(snapshot, demand, ways)
    for batch, tree in () if isinstance(ways, Reason) else zip(demand.batches, ways[0]):
        if batch.slices and (reason := _inverted(batch.pod_set, tree)):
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
    snapshot: Snapshot, demand: Demand, assigned: Sequence[FlavorAssignment]
) -> list[list[Tree]] | Reason:
    trees = snapshot.forest.trees
    own: list[Tree | None] = []
    levels: list[Level] = []
    for batch, flavors in zip(demand.batches, assigned):
        own.append(_flavor_tree(snapshot, batch, flavors) if flavors.flavors else None)
        levels += batch.levels
    if any(own):
        first = next(filter(None, own))
        # Pods that one group binds must lie in one tree.
        shared = demand.root.topology.required or demand.root.topology.preferred
        for bound in [demand.root] if shared else demand.root.members:
            batches = list(bound.batches()) if isinstance(bound, TopologyGroup) else ()
            common = next((own[batch] for batch in batches if own[batch]), None)
            for index in batches:
                own[index] = common
        return [[tree or first for tree in own]]
    if not levels:
        return [[snapshot.forest.default()] * len(own)]
    network = trees[HYPERNODES]
    by_tier = network.tiers and any(not level.label for level in levels)
    candidates = [network] if by_tier else snapshot.forest.shown()
    ways: list[list[Tree]] = []
    for tree in candidates:
        if (tree.labels or not ways) and unknown_level(tree, demand.root, demand) is None:
            ways.append([tree] * len(own))
    if ways := ways or _tree_for_each_member(candidates, demand):
        return ways
    known = dict.fromkeys(name for tree in trees.values() for name in tree.level_names())
    mend = f"use one of {', '.join(known)}, or add it" if known else "add a Topology or HyperNodes"
    level = unknown_level(candidates[0], demand.root, demand)
    return Reason(Code.UNKNOWN_LEVEL, f"no tree has the level {level} that it asks for; {mend}")


def _tree_for_each_member(candidates: Sequence[Tree], demand: Demand) -> list[list[Tree]]:
    """If no tree has every level, parts that no request binds together may each take their own."""
    if demand.root.topology.required or demand.root.topology.preferred:
        return []
    trees = [candidates[0]] * len(demand.batches)
    for member in demand.root.members:
        bound = TopologyGroup(demand.root.topology, (), [member])
        if not (suited := [t for t in candidates if unknown_level(t, bound, demand) is None]):
            return []
        for index in bound.batches():
            trees[index] = suited[0]
    return [trees]


def _flavor_tree(snapshot: Snapshot, batch: PodBatch, flavors: FlavorAssignment) -> Tree | None:
    for flavor in flavors.flavors:
        if (tree := snapshot.forest.trees.get(flavor.topology)) and has_levels(tree, batch.levels):
            return tree
    return None


def has_levels(tree: Tree, levels: Sequence[Level]) -> bool:
    return all(tree.layer_of(level, preferred=True) is not None for level in levels)


def unknown_level(tree: Tree, bound: TopologyGroup, demand: Demand) -> Level | None:
    requests = [bound.topology]
    for member in bound.members:
        if not isinstance(member, TopologyGroup):
            for layer in demand.batches[member].slices:
                requests.append(layer.topology)
        elif level := unknown_level(tree, member, demand):
            return level
    for request in requests:
        if (level := request.required) and not level.implied and tree.layer_of(level) is None:
            return level
        if request.preferred and tree.layer_of(request.preferred, preferred=True) is None:
            return request.preferred
    return None


def lay_out(
    snapshot: Snapshot,
    demand: Demand,
    counts: Counts,
    assigned: Sequence[FlavorAssignment],
    trees: Sequence[Tree],
    options: PlacementOptions = BEST_FIT,
    any_health: bool = False,
    loose: bool = False,
) -> Layout:
    """Lays so many pods of each batch over its tree.

    `any_health` opens the nodes that are closed only for now. `loose` drops the optional groups.
    """
    layout = []
    for tree in dict.fromkeys(trees):
        settings = options, any_health, loose or any_health
        resolver = _Resolver(snapshot, demand, counts, assigned, trees, tree, *settings)
        if group := resolver.group(demand.root, None):
            layout.append((tree, group))
    return layout


class _Resolver(Struct):
    """Turns topology groups into Groups, for one tree."""

    snapshot: Snapshot
    demand: Demand
    counts: Counts
    assigned: Sequence[FlavorAssignment]
    trees: Sequence[Tree]
    tree: Tree
    """Only the batches that lie in this one are taken."""
    options: PlacementOptions
    any_health: bool
    loose: bool

    def group(self, bound: TopologyGroup, within: Mask | None) -> Group | None:
        tree, request, node_ids = self.tree, bound.topology, self.snapshot.node_ids
        anchors: list[int] = []
        if bound.anchors:
            known = tree.positions([node_ids[node] for node in set(bound.anchors)])
            anchors = sorted(known[known >= 0].tolist())
        required = preferred = None
        if request.required and not (bound.optional and self.loose):
            required = tree.layer_of(request.required)
            within = _both(within, self._domain_mask(required, anchors))
        fabric = self._fabric_layer() if bound is self.demand.root else None
        if fabric is not None and (required is None or required > fabric):
            required = fabric
            within = _both(within, self._domain_mask(fabric, anchors)) if anchors else within
        if request.preferred:
            preferred = tree.layer_of(request.preferred, preferred=True)
        members: list[Group] = []
        plain: list[Shape] = []
        for member in bound.members:
            if isinstance(member, TopologyGroup):
                members += filter(None, [self.group(member, within)])
            elif not self.counts[member] or self.trees[member] is not tree:
                continue
            elif not _merged(shape := self._shape(member, within), plain):
                plain.append(shape)
                members.append(Group([shape], options=self.options))
        if not members:
            return None
        if len(members) == 1:
            only = members[0]
            if required is None and preferred is None:
                only.anchors = only.anchors or (anchors if only.required is None else ())
                return only
            if self.demand.rules and only.required is not None and required is not None:
                # Pods in one domain of the finer level are in one of the coarser.
                finer = min(required, only.required)
                if preferred is None and not (anchors or only.anchors):
                    return replace(only, required=finer)
            if only.required is None and only.preferred is None:
                return Group(only.shapes, only.members, required, preferred, anchors, self.options)
        shapes = [shape for member in members for shape in member.shapes]
        return Group(shapes, members, required, preferred, anchors, self.options)

    def _fabric_layer(self) -> int | None:
        """The layer of the roots, if no gang may span two of them."""
        forest = self.snapshot.forest
        is_split = forest.network.outline.is_split and self.tree is forest.trees[HYPERNODES]
        return len(self.tree.layers) - 2 if is_split else None

    def _shape(self, index: int, within: Mask | None) -> Shape:
        batch, flavors, tree = self.demand.batches[index], self.assigned[index], self.tree
        pod_set, fleet = batch.pod_set, self.snapshot.fleet
        mask = eligible(fleet, pod_set.filters, flavors.flavors, any_health=self.any_health)
        for flavor in flavors.flavors:
            if (own := self.snapshot.forest.trees.get(flavor.topology)) and own.inside is not None:
                within = _both(within, self._by_id(own, own.inside))
        if (queue := self.snapshot.queue_of(self.demand.gang)) and queue.node_selector:
            within = _both(within, fleet.selected(queue.node_selector))
        count = self.counts[index]
        shape = Shape(needs_of(pod_set.requests), mask, count, [(index, count)])
        if rules := self.demand.rules:
            shape.kind = kind = rules.of_batch[index]
            shape.needs |= kind.needs
            for test in rules.labelled(kind):
                within = _both(within, test.passing)
            if not self.any_health:
                within = _both(within, rules.drawn_to(kind, self.snapshot.projected))
        if batch.slices:
            shape.slices, shape.closer = _slicings(tree, batch.slices)
            for layer in batch.slices:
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
        return None if allowed is None else self._by_id(tree, allowed.repeat(np.diff(cells.edges)))

    def _by_id(self, tree: Tree, by_position: Mask) -> Mask:
        mask = np.zeros(len(self.snapshot.fleet.nodes), np.bool_)
        mask[tree.order] = by_position
        return mask


def _both(a: Mask | None, b: Mask | None) -> Mask | None:
    return b if a is None else a if b is None else a & b


def _merged(shape: Shape, others: Sequence[Shape]) -> bool:
    """Joins the shape to a twin. A leader that is like its workers is then no special case."""
    for other in others:
        if (
            other.needs == shape.needs
            and other.kind is shape.kind
            and (other.slices, other.closer) == (shape.slices, shape.closer)
            and (other.mask is shape.mask or np.array_equal(other.mask, shape.mask))
        ):
            other.count += shape.count
            other.batches += shape.batches
            return True
    return False


def _slicings(tree: Tree, slices: Sequence[Slice]) -> tuple[Slicing, list[Slicing]]:
    """The slicing that is required, and the tighter ones that are preferred."""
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
