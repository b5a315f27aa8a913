"""A scratch view of part of a tree, with its free room. To undo a step, drop the view."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..model.objects import Strategy
from ..model.values import Ints, Mask
from ..state.table import Rows
from ..topology.tree import Layer, Tree
from .layout import Shape, Slicing

T = TypeVar("T")


@dataclass(slots=True)
class Seated:
    shape: Shape
    positions: list[int]
    """In the whole tree, ascending."""
    counts: list[int]


Seating = list[Seated]


@dataclass(slots=True)
class Budget:
    """How to place, and how hard to try. Searches count steps: a clock would make plans vary."""

    steps: int
    strategy: Strategy = Strategy.BEST_FIT
    turns: Ints | None = None
    """For `spread`: by slot, how soon each node's turn comes."""
    incomplete: bool = False

    def spend(self, steps: int) -> bool:
        """Whether there were steps left. If not, the answer may not be the best."""
        if self.steps <= 0:
            self.incomplete = True
            return False
        self.steps -= steps
        return True

    def ration(self, items: Iterable[T], free: int, steps: int) -> Iterator[T]:
        """The first `free` items, and then more at so many steps each while the steps last."""
        for tries, item in enumerate(items):
            if tries >= free and not self.spend(steps):
                return
            yield item

    def capped(self, items: Iterable[T], cap: int) -> Iterator[T]:
        """The first `cap` items. If another is asked for and there is one, the search was cut."""
        for tries, item in enumerate(items):
            if tries == cap:
                self.incomplete = True
                return
            yield item


class TreeView:
    __slots__ = ("_allowed", "_local", "_rows", "layers", "slots", "start")

    def __init__(
        self,
        layers: Sequence[Layer],
        slots: Ints,
        start: int,
        rows: Rows,
        local: dict[str, Ints],
        allowed: Mask | None,
    ) -> None:
        self.layers = layers
        """Counted from the view's first node. The last has one cell."""
        self.slots = slots
        self.start = start
        self._rows = rows
        self._local = local
        self._allowed = allowed

    @classmethod
    def of(cls, tree: Tree, free: Rows) -> TreeView:
        return cls(tree.layers, tree.order, 0, free, {}, None)

    @property
    def top(self) -> int:
        return len(self.layers) - 1

    def free(self, resource: str) -> Ints:
        if (row := self._local.get(resource)) is None:
            row = self._local[resource] = self.free_at(resource, self.slots)
        return row

    def free_at(self, resource: str, slots: Ints) -> Ints:
        """As it was when the view was made."""
        row = self._rows.get(resource)
        return np.zeros(len(slots), np.int64) if row is None else row[slots]

    def allows(self, shape: Shape) -> Mask:
        mask = shape.mask[self.slots]
        return mask if self._allowed is None else mask & self._allowed

    def seats(self, shape: Shape) -> Ints:
        """How many pods of the shape each node could take."""
        needs = shape.needs()
        if self._local or self._allowed is not None or 2 * len(self.slots) < len(shape.mask):
            return seats_in([(self.free(r), n) for r, n in needs], self.allows(shape))
        try:
            rows = [(self._rows[resource], amount) for resource, amount in needs]
        except KeyError:
            return np.zeros(len(self.slots), np.int64)
        # Over most of the fleet it is quicker to divide first, and put one row in order.
        return seats_in(rows, shape.mask).take(self.slots)

    def capacities(self, seats: Ints, slices: Slicing, top: int | None = None) -> list[Ints]:
        """For each layer up to `top`, how many pods each cell could take in whole slices."""
        capacities = []
        for index, layer in enumerate(self.layers[: None if top is None else top + 1]):
            if index:
                seats = np.add.reduceat(seats, layer.children[:-1])
            for at, size in slices:
                if at == index:
                    seats = seats - seats % size
            capacities.append(seats)
        return capacities

    def below(self, layer: int, cell: int, lower: int) -> tuple[int, int]:
        """The range of the lower layer's cells that lie in this one."""
        first, last = cell, cell + 1
        for index in range(layer, lower, -1):
            children = self.layers[index].children
            first, last = children.item(first), children.item(last)
        return first, last

    def inside(self, layer: int, cell: int) -> TreeView:
        if layer == self.top:
            return self
        low, high = self.below(layer, cell, 0)
        layers = []
        for index, whole in enumerate(self.layers[: layer + 1]):
            first, last = self.below(layer, cell, index)
            children = whole.children[first : last + 1]
            real = None if whole.real is None else whole.real[first:last]
            layers.append(Layer(whole.edges[first : last + 1] - low, children - children[0], real))
        local = {resource: row[low:high] for resource, row in self._local.items()}
        allowed = None if self._allowed is None else self._allowed[low:high]
        return TreeView(layers, self.slots[low:high], self.start + low, self._rows, local, allowed)

    def only(self, layer: int, cells: Sequence[int]) -> TreeView:
        """With the nodes outside these cells closed."""
        chosen = np.zeros(len(self.layers[layer]), np.bool_)
        chosen[list(cells)] = True
        allowed = chosen.repeat(np.diff(self.layers[layer].edges))
        if self._allowed is not None:
            allowed &= self._allowed
        return TreeView(self.layers, self.slots, self.start, self._rows, dict(self._local), allowed)

    def minus(self, seating: Seating) -> TreeView:
        after = TreeView(
            self.layers, self.slots, self.start, self._rows, dict(self._local), self._allowed
        )
        for seated in seating:
            where, counts = np.array(seated.positions) - self.start, np.array(seated.counts)
            for resource, amount in seated.shape.needs():
                row = after._local[resource] = after.free(resource).copy()
                row[where] -= counts * amount
        return after

    def cells_of(self, layer: int, positions: Sequence[int]) -> set[int]:
        """The cells that hold those of the tree's positions that are in the view."""
        local = np.array(positions, np.int64) - self.start
        local = local[(local >= 0) & (local < len(self.slots))]
        return set(self.layers[layer].cells_at(local).tolist())


def seats_in(rows: Sequence[tuple[Ints, int]], mask: Mask) -> Ints:
    """`rows` pairs what is free of each resource with what a pod needs. Pod slots come last."""
    seats, quotients = rows[-1][0], None
    for index, (row, amount) in enumerate(rows[:-1]):
        if amount > 1:  # Exact division: multiplying by a reciprocal miscounts.
            row = quotients = np.floor_divide(row, amount, quotients)
        seats = np.minimum(seats, row, out=seats) if index else np.minimum(seats, row)
    if len(rows) == 1:
        seats = seats.copy()
    if len(mask) and not mask[mask.argmin()]:
        seats *= mask
    # An overfull node is rare, and looking for one is quicker than mending none.
    if len(seats) and seats[seats.argmin()] < 0:
        np.maximum(seats, 0, out=seats)
    return seats
