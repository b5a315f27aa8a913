"""The search within one cell: narrows it to the nodes worth a look, and runs the knapsack there."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..model.values import Ints, Mask
from ..placement.tree_view import Budget
from .bounds import DomainBounds, NodeCandidates
from .cost import VictimCost
from .knapsack import Knapsack, PolicyCheck, Step

_FEW_NODES = 32
_MOST_NODES = 192
ROUNDING = 1e-9
"""Bounds are floats, and are trusted to this part of themselves."""


class DomainSearch:
    def __init__(
        self,
        quarry: DomainBounds,
        seam: NodeCandidates,
        cell: int,
        scale: VictimCost,
        effort: Budget,
    ) -> None:
        self._quarry, self._cell, self._scale, self._effort = quarry, cell, scale, effort
        self._low, high = quarry.floor.below(quarry.layer, cell, 0)
        first, last = seam.nodes.searchsorted(seam.positions.searchsorted([self._low, high]))
        self._seats = quarry.base[self._low : high].copy()
        self.forced: list[int] = []
        """The units without which the cell cannot do."""
        self._seam = self._less_forced(seam.where(slice(first, last)))
        self._forced_size = sum(map(scale.size, self.forced))
        self._wanted = max(0, quarry.count - int(self._seats.sum()))
        effort.spend(60 + int(last - first) // 8)

    def _less_forced(self, seam: NodeCandidates) -> NodeCandidates:
        most = seam.most
        spare = int(self._seats.sum() + (most - seam.have).sum()) - self._quarry.count
        lost = np.bincount(seam.units, most[seam.nodes] - seam.without_each)[seam.units]
        forced = (lost > spare) & ~self._quarry.table.rows["alternative"][seam.units]
        self.forced = sorted(set(seam.units[forced].tolist()))
        if not self.forced:
            return seam
        seam = replace(seam, free=seam.after(forced))
        seats = self._seats[seam.positions - self._low] = seam.have
        return seam.where(~forced & (most > seats)[seam.nodes])

    def solutions(self, at_most: int | None, binding: PolicyCheck | None) -> Iterator[list[int]]:
        """Sets of units no larger than `at_most` that seat the pods here."""
        if at_most is not None and (at_most := at_most - self._forced_size) < 0:
            return
        if binding and self.forced:
            given = binding
            if not given.permits(self.forced):
                return
            binding = PolicyCheck(
                lambda units: given.permits(self.forced + units),
                lambda units: given.owed(self.forced + units),
            )
        for units in self._search(at_most, binding):
            yield self.forced + units

    def _search(self, at_most: int | None, binding: PolicyCheck | None) -> list[list[int]]:
        seam, scale, wanted = self._seam, self._scale, self._wanted
        if not wanted and not self._quarry.slices:
            return [[]]
        if len(seam.positions) <= _FEW_NODES:
            return self._solve(seam, at_most, binding)
        cells = np.zeros(len(seam.positions), np.int64)
        rates, ties, gains = self._quarry.rates(seam, scale, cells, np.array([wanted]))
        order = np.lexsort((ties, rates))
        taken = np.diff(np.minimum(gains[order].cumsum(), wanted), prepend=0)
        least, needed = float(taken @ rates[order]), max(1, int(np.count_nonzero(taken)))
        found = []
        if not binding and not self._quarry.slices and 2 * needed < len(order):
            found = self._solve(self._only(order[:needed]), at_most, None)
        if found:
            # The cheapest nodes alone often meet the bound, which proves them the best.
            at_most = sum(map(scale.size, found[0]))
            plain = not self._quarry.table.rows["alternative"][seam.units].any()
            if plain and at_most / scale.one <= least * (1 + ROUNDING):
                return found
        if at_most is not None:
            # A seat on a dearer node adds at least the difference to the bound.
            gap = at_most / scale.one * (1 + ROUNDING) - least
            order = order[rates[order] - rates[order[needed - 1]] <= gap]
        most = max(_MOST_NODES, 2 * needed) if self._effort.steps > 0 else needed
        self._effort.incomplete |= len(order) > most
        if len(order) <= needed and found:
            return found
        return self._solve(self._only(order[:most]), at_most, binding) or found

    def _only(self, nodes: Ints) -> NodeCandidates:
        chosen: Mask = np.zeros(len(self._seam.positions), np.bool_)
        chosen[nodes] = True
        return self._seam.where(chosen[self._seam.nodes])

    def _solve(
        self, seam: NodeCandidates, at_most: int | None, binding: PolicyCheck | None
    ) -> list[list[int]]:
        quarry = self._quarry
        sack = Knapsack(seam, quarry.count, quarry.table, self._scale, self._effort)
        return sack.solve(self._steps(seam), at_most, binding)

    def _steps(self, seam: NodeCandidates) -> list[Step]:
        """The nodes in tree order, with a rounding wherever a cell that holds slices ends."""
        quarry = self._quarry
        if not quarry.slices:
            return [(int(self._seats.sum()), list(range(len(seam.positions))), 1)]
        floor = quarry.floor.inside(quarry.layer, self._cell)
        edges = floor.layers[min(at for at, _ in quarry.slices)].edges
        multiples = np.ones(len(edges) - 1, np.int64)
        for at, size in quarry.slices:
            ends = np.isin(edges[1:], floor.layers[at].edges)
            multiples[ends] = np.maximum(multiples[ends], size)
        firsts = (seam.positions - self._low).searchsorted(edges).tolist()
        nodes = (list(range(first, last)) for first, last in pairwise(firsts))
        seats = np.add.reduceat(self._seats, edges[:-1]).tolist()
        return list(zip(seats, nodes, multiples.tolist()))
