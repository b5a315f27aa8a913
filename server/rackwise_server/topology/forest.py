"""All the trees. A tree is rebuilt only when its own structure changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..model.decisions import Problem
from ..model.objects import HYPERNODES, HyperNode, Kind, Node, Topology
from ..model.reasons import Code, Reason
from ..model.values import HOSTNAME, counted
from .fleet import Column, Fleet
from .hypernodes import Network
from .tree import TOP, Domain, Tree


class Forest(Struct, frozen=True):
    """A tree for each Topology, and one for the HyperNodes."""

    trees: Mapping[str, Tree]
    """The default tree first. That of the HyperNodes is always there, if only as a bare top."""
    network: Network
    rebuilds: int = 0

    @classmethod
    def empty(cls) -> Forest:
        network = Network.empty()
        return cls({HYPERNODES: network.tree(Fleet(), 0)}, network)

    def default(self) -> Tree:
        return next(iter(self.trees.values()))

    def shown(self) -> list[Tree]:
        """The trees worth a person's look: the bare top only if there is no other."""
        return [t for t in self.trees.values() if t.labels or t.tiers] or [self.default()]

    def updated(
        self,
        topologies: Mapping[str, Topology],
        hypernodes: Mapping[str, HyperNode],
        fleet: Fleet,
        node_ids: Mapping[str, int],
        moves: Sequence[tuple[int, Node | None, Node | None]],
    ) -> Forest:
        """`moves` has the id, old node and new node of each add, delete or change of labels."""
        generation = self.rebuilds
        resized = any(not old or not new or old.name != new.name for _, old, new in moves)
        moved = [node_id for node_id, _, _ in moves]
        network = self.network.updated(hypernodes, fleet, node_ids, moved)
        trees = {HYPERNODES: self.trees[HYPERNODES]}
        reshaped = network.outline.domains != self.network.outline.domains
        homes = network.homes[: len(self.network.homes)]
        if resized or reshaped or not np.array_equal(homes, self.network.homes):
            generation += 1
            trees[HYPERNODES] = network.tree(fleet, generation)
        for name in sorted(topologies):
            levels, tree = topologies[name].levels, self.trees.get(name)
            if (
                tree is None
                or resized
                or tree.labels != levels
                or any(_path(old, levels) != _path(new, levels) for _, old, new in moves)
            ):
                generation += 1
                tree = _label_tree(name, levels, fleet, generation)
            trees[name] = tree
        if not hypernodes:
            trees[HYPERNODES] = trees.pop(HYPERNODES)
        return Forest(trees, network, generation)

    def problems(self, fleet: Fleet) -> Iterator[Problem]:
        yield from self.network.problems(fleet)
        for tree in self.trees.values():
            yield from _partly_labelled(tree, fleet)


def _path(node: Node | None, levels: tuple[str, ...]) -> tuple[str, ...] | None:
    """The domains above the node, or None if it lacks a level's label."""
    if node is None:
        return None
    try:
        path = tuple([node.labels[level] for level in levels])
    except KeyError:
        return None
    return path[:-1] if levels[-1] == HOSTNAME else path


def _paths(fleet: Fleet, levels: tuple[str, ...]) -> Column:
    return fleet.column(("path", levels), lambda node: _path(node, levels))


def tree_of_labels(fleet: Fleet, levels: tuple[str, ...]) -> Tree:
    """A tree that no Topology describes. It is named after its labels, and is in no Forest."""
    return fleet.derived(("tree", levels), lambda: _label_tree(", ".join(levels), levels, fleet, 0))


def _label_tree(name: str, levels: tuple[str, ...], fleet: Fleet, generation: int) -> Tree:
    column = _paths(fleet, levels)
    values = list(column.values)
    depth = len(levels) - (levels[-1] == HOSTNAME)
    domains = [Domain((), depth + 1, "", TOP)]
    index: dict[tuple[str, ...], int] = {(): TOP}
    home_of_code = np.zeros(len(values), np.int64)
    in_use = np.flatnonzero(np.bincount(column.codes, minlength=1)[1:]) + 1
    for code in sorted(in_use.tolist(), key=values.__getitem__):
        path = values[code]
        for length in range(1, depth + 1):
            if (prefix := path[:length]) not in index:
                index[prefix] = len(domains)
                tier = depth - length + 1
                domains.append(Domain(prefix, tier, levels[length - 1], index[prefix[:-1]]))
        home_of_code[code] = index[path]
    homes = home_of_code[column.codes]
    return Tree(name, generation, domains, homes, fleet.by_name, levels, column.codes != 0)


def _partly_labelled(tree: Tree, fleet: Fleet) -> Iterator[Problem]:
    if tree.inside is None:
        return
    lacking: dict[str, list[str]] = {}
    for node_id in tree.order[~tree.inside].tolist():
        if node := fleet.nodes[node_id]:
            label = next(label for label in tree.labels if label not in node.labels)
            lacking.setdefault(label, []).append(node.name)
    for label, names in lacking.items():
        examples = ", ".join(names[:3]) + (", …" if len(names) > 3 else "")
        message = (
            f"the label {label} is missing from {counted(len(names), 'node')} ({examples}), which "
            f"no gang that requires a level of {tree.name} can use. Add the label if one should"
        )
        yield Problem(Kind.TOPOLOGY, tree.name, Reason(Code.MISSING_LABEL, message))
