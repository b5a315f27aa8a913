"""For pods of one shape: what evicting could free on each node, and the least that it could cost.

All of this is vector work over the whole tree. It ranks the domains, and rules most of them out,
before any is searched.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.values import Floats, Ints, Mask
from ..placement.layout import Shape
from ..placement.tree_view import TreeView
from ..state.table import BOUND
from ..topology.tree import Tree
from .candidates import CandidateTable
from .cost import VictimCost


@dataclass
class NodeCandidates:
    """Nodes, and an entry for each unit on each of them. Amounts have a row a resource."""

    need: Ints
    positions: Ints
    free: Ints
    nodes: Ints
    """For each entry, its node's index here. Entries are sorted by it."""
    units: Ints
    amounts: Ints
    counted: Mask
    """False for a pod whose room is counted already, with its whole gang."""

    def where(self, entries: Mask | slice) -> NodeCandidates:
        """With just these entries, and the nodes that have any."""
        nodes = self.nodes[entries]
        if len(nodes) == len(self.nodes):
            return self
        fresh = _firsts(nodes)
        kept = nodes[fresh]
        return NodeCandidates(
            self.need,
            self.positions[kept],
            self.free.take(kept, axis=1),
            fresh.cumsum() - 1,
            self.units[entries],
            self.amounts[:, entries],
            self.counted[entries],
        )

    def by_node(self, ufunc: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        if not len(self.nodes):
            return values
        return ufunc.reduceat(values, self._starts, axis=-1)

    def after(self, entries: Mask) -> Ints:
        """What is free with these entries gone."""
        free: Ints = self.free + self.by_node(np.add, self.amounts * (entries & self.counted))
        return free

    def seats(self, free: Ints) -> Ints:
        seats: Ints = np.maximum((free // self.need).min(axis=0, initial=BOUND), 0)
        return seats

    @cached_property
    def _starts(self) -> Ints:
        return _firsts(self.nodes).nonzero()[0]

    @cached_property
    def _cleared(self) -> Ints:
        return self.after(self.counted)

    @cached_property
    def have(self) -> Ints:
        """Each node's seats as it is."""
        return self.seats(self.free)

    @cached_property
    def most(self) -> Ints:
        """With all its entries gone."""
        return self.seats(self._cleared)

    @cached_property
    def without_each(self) -> Ints:
        """For each entry, its node's seats if all but that entry went."""
        return self.seats(self._cleared.take(self.nodes, axis=1) - self.amounts)


def _firsts(values: Ints) -> Mask:
    fresh = np.empty(len(values), np.bool_)
    fresh[:1] = True
    np.not_equal(values[1:], values[:-1], out=fresh[1:])
    return fresh


@dataclass(slots=True)
class DomainBound:
    cell: int
    least: float
    """No set of victims that seats the pods here is smaller."""
    tie: int
    """Nor, if it is that small, does it come earlier in the tie order."""


class DomainBounds:
    def __init__(
        self,
        tree: Tree,
        floor: TreeView,
        shape: Shape,
        layer: int,
        table: CandidateTable,
        units: Mask,
    ) -> None:
        """The pods must share one cell of `layer`. `floor` covers the whole tree."""
        self.floor, self.layer, self.table = floor, layer, table
        # A slice that must be on one node is simply a larger pod.
        bundle = max([1, *(size for at, size in shape.slices if at == 0)])
        self.count = shape.count // bundle
        self.slices = tuple((at, n // bundle) for at, n in shape.slices if 0 < at < layer)
        self.base = floor.seats(shape) // bundle

        columns = table.entries
        entries = np.flatnonzero(units[columns["unit"]] & shape.mask[columns["slot"]])
        keys = tree.positions(columns["slot"][entries]) * len(units) + columns["unit"][entries]
        order = np.argsort(keys, kind="stable")
        entries, fresh = entries[order], _firsts(keys[order])
        positions, owners = np.divmod(keys[order][fresh], max(1, len(units)))
        nodes, starts = _firsts(positions), np.flatnonzero(fresh)
        slots = floor.slots[positions[nodes]]
        # Resources that go hand in hand, as devices and their links do, need only one row.
        rows: dict[object, tuple[int, Ints, Ints]] = {}
        needs = dict(shape.needs())
        takes = table.amounts(table.requested(needs), entries)
        for (resource, amount), taken in zip(needs.items(), takes):
            free = floor.free_at(resource, slots)
            key = amount, free.tobytes(), taken.tobytes()
            rows.setdefault(key, (min(amount * bundle, BOUND + 1), free, taken))
        need, free_rows, amounts = (np.array(column) for column in zip(*rows.values()))
        whole, gangs = table.rows["whole"], table.rows["gang"]
        if not (counted := whole[owners]).all():
            counted |= ~np.isin(gangs[owners], gangs[units & whole])
        self.seam = NodeCandidates(
            need[:, None],
            positions[nodes],
            free_rows,
            nodes.cumsum() - 1,
            owners,
            np.add.reduceat(amounts, starts, axis=1) if len(starts) else amounts,
            counted,
        )

    def reaches(self, units: Mask) -> Mask:
        """For each cell, whether it would seat the pods with all these units gone."""
        return self._fitting(self.seam.seats(self.seam.after(units[self.seam.units])))

    def _fitting(self, on_seam: Ints) -> Mask:
        seats = self.base.copy()
        seats[self.seam.positions] = on_seam
        return self.floor.capacities(seats, self.slices, self.layer)[self.layer] >= self.count

    def survey(self, units: Mask, scale: VictimCost) -> tuple[NodeCandidates, list[DomainBound]]:
        """These units where their going helps, and the cells that could do, the likeliest first."""
        seam, live = self.seam, units[self.seam.units]
        able = self._fitting(seats := seam.seats(seam.after(live)))
        gains = seats > self.base[seam.positions]
        gains &= able[self.floor.layers[self.layer].cells_at(seam.positions)]
        seam = seam.where(live & gains[seam.nodes])
        return seam, self._prospects(able.nonzero()[0], seam, scale)

    def _prospects(self, able: Ints, seam: NodeCandidates, scale: VictimCost) -> list[DomainBound]:
        if len(able) < 2:  # With no rival, a bound is not worth working out.
            return [DomainBound(cell, 0.0, -1) for cell in able.tolist()]
        layer = self.floor.layers[self.layer]
        wanted = np.maximum(self.count - self.floor.capacities(self.base, (), self.layer)[-1], 0)
        cells = layer.cells_at(seam.positions)
        rates, ties, gains = self.rates(seam, scale, cells, wanted)
        order = np.lexsort((ties, rates, cells))
        cells, gains = cells[order], gains[order]
        earlier = gains.cumsum() - gains
        earlier -= earlier[cells.searchsorted(cells)]
        taken = np.minimum(np.maximum(wanted[cells] - earlier, 0), gains)
        least = np.bincount(cells, taken * rates[order], len(layer))[able]
        tie = np.full(len(layer), -1)
        np.maximum.at(tie, cells[taken > 0], ties[order][taken > 0])
        ranked = np.lexsort((tie[able], least.astype(np.float32)))
        columns = able[ranked].tolist(), least[ranked].tolist(), tie[able][ranked].tolist()
        return [DomainBound(*row) for row in zip(*columns)]

    def rates(
        self, seam: NodeCandidates, scale: VictimCost, cells: Ints, wanted: Ints
    ) -> tuple[Floats, Ints, Ints]:
        """For each node: the least size a seat can cost, the least tie, and the seats to gain.

        A unit on several nodes is charged to each in equal parts, so that no sum overcounts it.
        """
        have, most = seam.have, seam.most
        shares = scale.roughly[seam.units]
        spanning = np.flatnonzero(np.bincount(seam.units)[seam.units] > 1)
        if len(spanning):
            in_cell = cells[seam.nodes[spanning]]
            keys = seam.units[spanning] * len(wanted) + in_cell
            _, which, parts = np.unique(keys, return_inverse=True, return_counts=True)
            usable = parts[which] if self.slices else np.minimum(parts[which], wanted[in_cell])
            shares[spanning] /= np.maximum(usable, 1)
        prices = np.where(seam.amounts > 0, shares / np.maximum(seam.amounts, 1), 1e30)
        lacking = np.maximum((have + 1) * seam.need - seam.free, 0)
        # A node that is overfull pays for that once, so its later seats are the cheaper.
        rates = (seam.by_node(np.minimum, prices) * np.minimum(lacking, seam.need)).max(
            axis=0, initial=0.0
        )
        overlapping = self.table.rows["alternative"][seam.units]
        vital = (seam.without_each <= have[seam.nodes]) & ~overlapping
        gains = most - have
        rates = np.maximum(rates, seam.by_node(np.add, shares * vital) / np.maximum(gains, 1))
        ties = scale.ties[seam.units]
        least = np.maximum(seam.by_node(np.minimum, ties), seam.by_node(np.maximum, ties * vital))
        return rates, least, gains
