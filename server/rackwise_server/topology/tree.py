"""A tree of domains over all the nodes. It holds structure alone, and never changes.

Nodes lie in depth-first order, so a domain is a range of positions. For the planners the tree is
also cut into layers of even depth: layer 0 is the nodes, then one layer for each tier, then the
top. A cell of a tier's layer is the largest domain at or below that tier. A node that is in no
such domain makes a cell of its own, which is not real and satisfies no request for that tier.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from ..model.objects import Level
from ..model.values import HOSTNAME, Ints, Mask

TOP = 0
"""The index of the domain that holds every node."""


class Domain(Struct, frozen=True):
    """A rack, a block or the like. `parent` is an index into its tree's domains."""

    path: tuple[str, ...]
    tier: int
    level: str
    """Its label key or tier name."""
    parent: int


class Layer(Struct, frozen=True):
    """All the nodes, cut into the cells of one tier."""

    edges: Ints
    """Cell i covers the positions from edges[i] up to edges[i + 1]."""
    children: Ints
    """Likewise, the cells of the layer below."""
    real: Mask | None
    """None: every cell is."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    def cell_at(self, position: int) -> int:
        return int(self.edges.searchsorted(position, "right")) - 1

    def cells_at(self, positions: Ints) -> Ints:
        return self.edges.searchsorted(positions, "right") - 1


class Tree:
    """The domains of one Topology, or of the HyperNodes, with the nodes in depth-first order."""

    def __init__(
        self,
        name: str,
        generation: int,
        domains: Sequence[Domain],
        homes: Ints,
        by_name: Ints,
        labels: tuple[str, ...] = (),
        inside: Mask | None = None,
    ) -> None:
        """`domains` come in depth-first order, the top first.

        `by_name` lists the nodes' ids. For each id, `homes` gives the domain that holds the node
        directly, and `inside` whether it has all of a Topology's `labels`.
        """
        self.name = name
        self.generation = generation
        self.domains = domains
        self.labels = labels
        self.order: Ints = by_name[np.argsort(homes[by_name], kind="stable")]
        """The node id at each position."""
        self._homes = homes[self.order]
        self._positions = np.full(len(homes) + 1, -1, np.int64)
        self._positions[self.order] = np.arange(len(self.order))
        self.inside = None if inside is None else _unless_all(inside[self.order])
        """By position. None: every node is."""

        self.after = list(range(1, len(domains) + 1))
        """For each domain, the index that follows its last descendant's."""
        for index in range(len(domains) - 1, TOP, -1):
            parent = domains[index].parent
            self.after[parent] = max(self.after[parent], self.after[index])
        firsts = self._homes.searchsorted(np.arange(len(domains) + 1))
        self.starts: Ints = firsts[:-1]
        self.ends: Ints = firsts[self.after]

        self.tiers = sorted({domain.tier for domain in domains[1:]})
        self._named: dict[str, int] = {}
        for domain in domains[1:]:
            self._named[domain.level] = min(domain.tier, self._named.get(domain.level, domain.tier))
        self.layers = self._cut_layers()

    def _cut_layers(self) -> list[Layer]:
        size = len(self.order)
        tiers = np.array([domain.tier for domain in self.domains])
        above = tiers[[domain.parent for domain in self.domains]]
        nodes = np.arange(size + 1)
        layers = [Layer(nodes, nodes, self.inside)]
        for tier in self.tiers:
            cells = (tiers <= tier) & (above > tier) & (self.ends > self.starts)
            begins = np.zeros(size + 1, np.bool_)
            begins[self.starts[cells]] = True
            loose = np.append(tiers[self._homes] > tier, True)
            edges = np.flatnonzero(begins | loose)
            children = layers[-1].edges.searchsorted(edges)
            layers.append(Layer(edges, children, _unless_all(begins[edges[:-1]])))
        whole = np.array([0, size] if size else [0])
        return [*layers, Layer(whole, layers[-1].edges.searchsorted(whole), None)]

    def positions(self, node_ids: Ints | Sequence[int]) -> Ints:
        """Where these node ids lie; -1 for one that holds no node."""
        return self._positions.take(node_ids, mode="clip")

    def layer_of(self, level: Level, *, preferred: bool = False) -> int | None:
        """The layer that a request for this level means, if the tree has one."""
        if level.label:
            by_host = level.implied or HOSTNAME in self.labels or not self.labels
            if level.label == HOSTNAME and by_host:
                return 0
            if level.label not in self.labels:
                return None
            # The level is known even while no node has its labels.
            return self._layer_of_tier(self._named[level.label]) if self.tiers else 0
        tier = level.tier if level.tier is not None else self._named.get(level.tier_name)
        if tier is None:
            return None
        if self.tiers and tier >= self.domains[TOP].tier:
            return len(self.layers) - 1
        return self._layer_of_tier(tier) or (1 if preferred else None)

    def _layer_of_tier(self, tier: int) -> int:
        return bisect_right(self.tiers, tier)

    def level_names(self) -> list[str]:
        tiers = [f"tier {tier}" for tier in self.tiers]
        return list(self.labels) or [*sorted(filter(None, self._named)), *tiers]

    @cached_property
    def _by_path(self) -> dict[tuple[str, ...], int]:
        return {domain.path: index for index, domain in enumerate(self.domains)}

    def find(self, path: tuple[str, ...]) -> int | None:
        return self._by_path.get(path)

    def domains_of_tier(self, tier: int) -> list[int]:
        return [i for i, domain in enumerate(self.domains) if domain.tier == tier]

    def nodes_under(self, domain: int) -> Ints:
        return self.order[self.starts[domain] : self.ends[domain]]

    def common_ancestor(self, positions: Iterable[int]) -> int:
        """The lowest domain that holds all these nodes, of which there is at least one."""
        known = list(positions)
        domain, last = self._homes.item(min(known)), self._homes.item(max(known))
        while self.after[domain] <= last:
            domain = self.domains[domain].parent
        return domain


def _unless_all(mask: Mask) -> Mask | None:
    return None if mask.all() else mask
