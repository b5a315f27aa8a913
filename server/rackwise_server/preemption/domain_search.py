"""The victim search within one cell. It shrinks the problem, and gives the rest to the knapsack.

First it takes the candidates without which the cell cannot hold the pods. In a large cell it then
solves for just the nodes that make up the lower bound (`bounds.py`). An answer that meets the bound
has the least size. Otherwise its excess over the bound is the gap. A slot on any other node at best
replaces the bound's dearest slot, so a node whose rate is higher than that slot's by more than the
gap is in no better answer, and is dropped.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from ..model.values import Ints, Mask
from ..placement.budget import Budget
from .bounds import DomainBounds, NodeCandidates
from .cost import ROUNDING, VictimCost
from .knapsack import Knapsack, PolicyCheck, Stage

_FEW_NODES = 32


class DomainSearch:
    """Finds the cheapest victims that make room for one shape in one cell."""

    def __init__(
        self,
        bounds: DomainBounds,
        nodes: NodeCandidates,
        cell: int,
        cost: VictimCost,
        budget: Budget,
    ) -> None:
        self._bounds, self._cell, self._cost, self._budget = bounds, cell, cost, budget
        self._low, high = bounds.view.below(bounds.layer, cell, 0)
        first, last = nodes.node.searchsorted(nodes.positions.searchsorted([self._low, high]))
        self._slots = bounds.slots[self._low : high].copy()
        self._forced, self._nodes = self._take_forced(nodes.where(slice(first, last)))
        self._lacking = max(0, bounds.count - int(self._slots.sum()))
        budget.spend(60 + int(last - first) // 8)

    def _take_forced(self, nodes: NodeCandidates) -> tuple[list[int], NodeCandidates]:
        """The candidates that must go, and what is left to choose from once they have.

        One must go if sparing it loses more slots than the cell has to spare with everyone gone.
        """
        most = nodes.slots_cleared
        spare = int(self._slots.sum() + (most - nodes.slots_now).sum()) - self._bounds.count
        lost = np.bincount(nodes.candidate, most[nodes.node] - nodes.slots_if_spared)
        forced = (lost[nodes.candidate] > spare) & ~self._overlaps(nodes)
        if not (numbers := sorted(set(nodes.candidate[forced].tolist()))):
            return numbers, nodes
        nodes = replace(nodes, free=nodes.free_without(forced))
        self._slots[nodes.positions - self._low] = nodes.slots_now
        return numbers, nodes.where(~forced & (most > nodes.slots_now)[nodes.node])

    def _overlaps(self, nodes: NodeCandidates) -> Mask:
        return self._bounds.table.rows["overlaps"].take(nodes.candidate)

    def solutions(self, at_most: int | None, check: PolicyCheck | None) -> Iterator[list[int]]:
        """Sets of victims that make room here, of size `at_most` or less, the best first."""
        forced = self._forced
        if at_most is not None and (at_most := at_most - sum(map(self._cost.size, forced))) < 0:
            return
        if (given := check) and forced:
            if not given.allows(forced):
                return
            check = PolicyCheck(
                lambda more: given.allows(forced + more), lambda more: given.owed(forced + more)
            )
        for more in self._search(at_most, check):
            yield forced + more

    def _search(self, at_most: int | None, check: PolicyCheck | None) -> list[list[int]]:
        nodes, cost, lacking = self._nodes, self._cost, self._lacking
        if not lacking and not self._bounds.slices:
            return [[]]
        if len(nodes.positions) <= _FEW_NODES:
            return self._solve(nodes, at_most, check)
        cells = np.zeros(len(nodes.positions), np.int64)
        rates, ties, gains = self._bounds.rates(nodes, cost, cells, np.array([lacking]))
        order = np.lexsort((ties, rates))
        taken = np.diff(np.minimum(gains[order].cumsum(), lacking), prepend=0)
        bound, needed = float(taken @ rates[order]), max(1, int(np.count_nonzero(taken)))
        found = []
        if not check and not self._bounds.slices and 2 * needed < len(order):
            found = self._solve(self._only(order[:needed]), at_most, None)
        if found:
            at_most = sum(map(cost.size, found[0]))
            all_whole = self._bounds.table.rows["whole"].take(nodes.candidate).all()
            if at_most / cost.unit <= bound * (1 + ROUNDING) and all_whole:
                return found
        if at_most is not None:
            # A slot on a dearer node adds at least the difference in rates to the bound.
            gap = at_most / cost.unit * (1 + ROUNDING) - bound
            order = order[rates[order] - rates[order[needed - 1]] <= gap]
        most = max(Budget.KNAPSACK_NODES, 2 * needed) if self._budget.steps > 0 else needed
        self._budget.incomplete |= len(order) > most
        if len(order) <= needed and found:
            return found
        return self._solve(self._only(order[:most]), at_most, check) or found

    def _only(self, indexes: Ints) -> NodeCandidates:
        chosen: Mask = np.zeros(len(self._nodes.positions), np.bool_)
        chosen[indexes] = True
        return self._nodes.where(chosen[self._nodes.node])

    def _solve(
        self, nodes: NodeCandidates, at_most: int | None, check: PolicyCheck | None
    ) -> list[list[int]]:
        knapsack = Knapsack(nodes, self._bounds.count, self._bounds.table, self._cost, self._budget)
        return knapsack.solve(self._stages(nodes), at_most, check)

    def _stages(self, nodes: NodeCandidates) -> list[Stage]:
        """The nodes in tree order, with a rounding wherever a cell that holds slices ends."""
        bounds = self._bounds
        if not bounds.slices:
            return [(int(self._slots.sum()), range(len(nodes.positions)), 1)]
        view = bounds.view.inside(bounds.layer, self._cell)
        edges = view.layers[min(at for at, _ in bounds.slices)].edges
        multiples = np.ones(len(edges) - 1, np.int64)
        for at, size in bounds.slices:
            ends = np.isin(edges[1:], view.layers[at].edges)
            multiples[ends] = np.maximum(multiples[ends], size)
        firsts = (nodes.positions - self._low).searchsorted(edges).tolist()
        runs = (range(first, last) for first, last in pairwise(firsts))
        return list(
            zip(np.add.reduceat(self._slots, edges[:-1]).tolist(), runs, multiples.tolist())
        )
