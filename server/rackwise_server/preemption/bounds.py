"""For pods of one shape: which domains evictions could open, and the least that each could cost.

A slot is room for one pod, a domain is a cell of the layer that the pods require, and cost is
`Harm.size`. The bound is a fractional knapsack. Each node gets a rate, such that any way to gain k
slots there costs at least k times the rate (see `rates`). A domain that lacks n slots must gain
them on its nodes, so it costs at least its n cheapest slots. The policy, quota, slices and other
shapes are ignored, since they can only add to the cost. All of it is vector work over the whole
tree, and it rules most domains out before any is searched.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..model.values import Floats, Ints, Mask, memoized
from ..placement.layout import Shape
from ..placement.tree_view import TreeView
from ..state.capacity import Capacity, pods_that_fit
from ..state.table import BOUND
from ..topology.tree import Tree
from .candidates import CandidateTable
from .cost import VictimCost


class NodeCandidates(Struct, frozen=True, eq=False, dict=True):
    """Some nodes, and an entry for each candidate on each. Amounts have a row for each resource."""

    need: Ints
    """What one pod takes, as a column."""
    positions: Ints
    """Of the nodes in the tree, ascending."""
    free: Ints
    node: Ints
    """For each entry, its node's index here. Entries are sorted by it."""
    candidate: Ints
    amounts: Ints
    counted: Mask
    """False for a pod whose room is counted already, with its whole gang."""

    def where(self, entries: Mask | slice) -> NodeCandidates:
        """With just these entries, and the nodes that have any."""
        node = self.node[entries]
        if len(node) == len(self.node):
            return self
        fresh = _firsts(node)
        return NodeCandidates(
            self.need,
            self.positions[node[fresh]],
            self.free.take(node[fresh], axis=1),
            fresh.cumsum() - 1,
            self.candidate[entries],
            self.amounts[:, entries],
            self.counted[entries],
        )

    def by_node(self, ufunc: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        """Reduces a value for each entry to one for each node."""
        return ufunc.reduceat(values, self._starts, axis=-1) if len(self.node) else values

    def free_without(self, entries: Mask) -> Ints:
        """What each node has free once these entries are evicted."""
        free: Ints = self.free + self.by_node(np.add, self.amounts * (entries & self.counted))
        return free

    def slots(self, free: Ints) -> Ints:
        return pods_that_fit(free, self.need[:, 0].tolist())

    @memoized
    def _starts(self) -> Ints:
        return _firsts(self.node).nonzero()[0]

    @memoized
    def _cleared(self) -> Ints:
        return self.free_without(self.counted)

    @memoized
    def slots_now(self) -> Ints:
        return self.slots(self.free)

    @memoized
    def slots_cleared(self) -> Ints:
        """Each node's slots with all its entries gone."""
        return self.slots(self._cleared)

    @memoized
    def slots_if_spared(self) -> Ints:
        """For each entry, its node's slots if all but that entry went."""
        return self.slots(self._cleared.take(self.node, axis=1) - self.amounts)


def _firsts(values: Ints) -> Mask:
    """Marks the first of each run of equal values."""
    fresh = np.empty(len(values), np.bool_)
    fresh[:1] = True
    np.not_equal(values[1:], values[:-1], out=fresh[1:])
    return fresh


class DomainBound(Struct, frozen=True):
    """A cell that evictions could open, and a lower bound on their harm."""

    cell: int
    size: float
    """No set of victims that makes room here is smaller. In units of `VictimCost.unit`."""
    tie: int
    """Any set of exactly that size has a victim at least this late in the tie order."""


class DomainBounds:
    """The candidates on the nodes that a shape may use. Its pods must share one cell of `layer`."""

    def __init__(
        self,
        tree: Tree,
        capacity: Capacity,
        shape: Shape,
        layer: int,
        table: CandidateTable,
        eligible: Mask,
    ) -> None:
        self.view, self.layer, self.table = TreeView.of(tree, capacity), layer, table
        # A slice that must be on one node is simply a larger pod.
        bundle = max([1, *(size for at, size in shape.slices if at == 0)])
        self.count = shape.count // bundle
        self.slices = tuple((at, n // bundle) for at, n in shape.slices if 0 < at < layer)
        self.slots = self.view.slots(shape) // bundle
        """By position, with nobody evicted."""

        owner, node = table.entries["candidate"], table.entries["node"]
        entries = np.flatnonzero(eligible[owner] & shape.mask[node])
        keys = tree.positions(node[entries]) * len(eligible) + owner[entries]
        order = np.argsort(keys, kind="stable")
        entries, fresh = entries[order], _firsts(keys[order])
        positions, owners = np.divmod(keys[order][fresh], max(1, len(eligible)))
        nodes, starts = _firsts(positions), np.flatnonzero(fresh)
        node_ids = tree.order[positions[nodes]]
        # Resources that go hand in hand, as devices and their links do, need only one row.
        rows: dict[object, tuple[int, Ints, Ints]] = {}
        takes = table.amounts(table.requested(shape.needs), entries)
        for (resource, amount), taken in zip(shape.needs.items(), takes):
            free = capacity.row(resource)[node_ids]
            key = amount, free.tobytes(), taken.tobytes()
            rows.setdefault(key, (min(amount * bundle, BOUND + 1), free, taken))
        need, free_rows, amounts = (np.array(column) for column in zip(*rows.values()))
        if not (counted := table.rows["whole"][owners]).all():
            counted |= ~table.of_gangs(eligible & table.rows["whole"])[owners]
        amounts = np.add.reduceat(amounts, starts, axis=1) if len(starts) else amounts
        self._nodes = NodeCandidates(
            need[:, None], positions[nodes], free_rows, nodes.cumsum() - 1, owners, amounts, counted
        )

    def could_open(self, evicted: Mask) -> bool:
        """Whether some cell would hold the pods with all these candidates gone."""
        return bool(self._opened(evicted)[0].any())

    def _opened(self, evicted: Mask) -> tuple[Mask, Ints]:
        """With these candidates gone: which cells hold the pods, and the slots of `_nodes`."""
        nodes, slots = self._nodes, self.slots.copy()
        slots[nodes.positions] = freed = nodes.slots(nodes.free_without(evicted[nodes.candidate]))
        return self.view.room_by_layer(slots, self.slices, self.layer)[-1] >= self.count, freed

    def ranked(self, eligible: Mask, cost: VictimCost) -> tuple[NodeCandidates, list[DomainBound]]:
        """The nodes worth searching, and the cells that could open, the lowest bound first."""
        opened, nodes = self._worth_searching(eligible)
        if len(able := opened.nonzero()[0]) < 2:  # With no rival, a bound is not worth working out.
            return nodes, [DomainBound(cell, 0.0, -1) for cell in able.tolist()]
        size, tie, _ = self._by_cell(nodes, cost)
        able = able[np.lexsort((tie[able], size[able].astype(np.float32)))]
        return nodes, list(map(DomainBound, *(c.tolist() for c in (able, size[able], tie[able]))))

    def by_position(self, eligible: Mask, cost: VictimCost) -> tuple[Floats, Floats]:
        """For each node, its cell's bound and its own rate. Infinite where no pod could go."""
        opened, nodes = self._worth_searching(eligible)
        size, _, own = self._by_cell(nodes, cost)
        rates = np.full(len(self.slots), np.inf)
        rates[nodes.positions] = own
        rates[self.slots > 0] = 0.0
        sizes = np.where(opened, size, np.inf).repeat(np.diff(self.view.layers[self.layer].edges))
        return np.where(rates < np.inf, sizes, np.inf), rates

    def _worth_searching(self, eligible: Mask) -> tuple[Mask, NodeCandidates]:
        """The cells that could open, and those of their nodes that could gain a slot."""
        (opened, slots), nodes = self._opened(eligible), self._nodes
        cells = self.view.layers[self.layer].cells_at(nodes.positions)
        helps = (slots > self.slots[nodes.positions]) & opened[cells]
        return opened, nodes.where(eligible[nodes.candidate] & helps[nodes.node])

    def _by_cell(self, nodes: NodeCandidates, cost: VictimCost) -> tuple[Floats, Ints, Floats]:
        """Each cell's `DomainBound.size` and `DomainBound.tie`, and each node's rate."""
        layer = self.view.layers[self.layer]
        lacking = np.maximum(
            self.count - self.view.room_by_layer(self.slots, (), self.layer)[-1], 0
        )
        cells = layer.cells_at(nodes.positions)
        rates, ties, gains = self.rates(nodes, cost, cells, lacking)
        # In each cell, take slots from the cheapest nodes until none is lacking.
        order = np.lexsort((ties, rates, cells))
        cells, gains = cells[order], gains[order]
        earlier = gains.cumsum() - gains
        earlier -= earlier[cells.searchsorted(cells)]
        taken = np.minimum(np.maximum(lacking[cells] - earlier, 0), gains)
        size = np.bincount(cells, taken * rates[order], len(layer)).astype(np.float64)
        tie = np.full(len(layer), -1)
        np.maximum.at(tie, cells[taken > 0], ties[order][taken > 0])
        return size, tie, rates

    def rates(
        self, nodes: NodeCandidates, cost: VictimCost, cells: Ints, lacking: Ints
    ) -> tuple[Floats, Ints, Ints]:
        """For each node: its rate, a bound on its latest victim's tie, and the slots it can gain.

        `cells` has each node's cell, and `lacking` the slots that each cell lacks. A candidate's
        size is split evenly over its nodes in the cell, so that no sum over nodes counts it twice.
        Without slices, n slots come from n nodes at most, so n shares are enough.

        The rate is the higher of two lower bounds on what one slot costs:

        - By resource. Each slot needs `per_slot` of it freed, and no candidate on the node frees
          it for less than the lowest share per unit.
        - By vital candidates, without which the node gains nothing. Their shares are paid however
          few slots are gained, and at best are spread over all that the node can gain.
        """
        now, gains = nodes.slots_now, nodes.slots_cleared - nodes.slots_now
        shares = cost.approximate[nodes.candidate]
        spanning = np.flatnonzero(np.bincount(nodes.candidate)[nodes.candidate] > 1)
        if len(spanning):
            in_cell = cells[nodes.node[spanning]]
            keys = nodes.candidate[spanning] * len(lacking) + in_cell
            _, which, parts = np.unique(keys, return_inverse=True, return_counts=True)
            usable = parts[which] if self.slices else np.minimum(parts[which], lacking[in_cell])
            shares[spanning] /= np.maximum(usable, 1)
        prices = np.where(nodes.amounts > 0, shares / np.maximum(nodes.amounts, 1), 1e30)
        # The first slot needs only what the node's leftover room lacks, and later ones a whole pod.
        # The lesser of the two holds for every slot, even on an overfull node.
        per_slot = np.minimum(np.maximum((now + 1) * nodes.need - nodes.free, 0), nodes.need)
        rates = (nodes.by_node(np.minimum, prices) * per_slot).max(axis=0, initial=0.0)
        overlaps = self.table.rows["overlaps"][nodes.candidate]
        vital = (nodes.slots_if_spared <= now[nodes.node]) & ~overlaps
        rates = np.maximum(rates, nodes.by_node(np.add, shares * vital) / np.maximum(gains, 1))
        # Gaining a slot evicts at least one of the node's candidates, and every vital one.
        ties = cost.ties[nodes.candidate]
        tie = np.maximum(nodes.by_node(np.minimum, ties), nodes.by_node(np.maximum, ties * vital))
        return rates, tie, gains
