"""A scratch view of part of a tree, with its free room. To undo a step, drop the view."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.values import Ints, Mask
from ..state.capacity import Capacity, pods_that_fit
from ..topology.tree import Layer, Tree
from .layout import Shape, Slicing


class ShapePlacement(Struct, frozen=True):
    """Where the pods of one shape go: `counts[i]` of them at `positions[i]`."""

    shape: Shape
    positions: list[int]
    """In the whole tree, ascending."""
    counts: list[int]


GroupPlacement = list[ShapePlacement]


class TreeView(Struct, frozen=True, eq=False):
    """One cell of a tree and all below it. Its arrays are by position, from its first node."""

    layers: Sequence[Layer]
    """The last has one cell."""
    node_ids: Ints
    start: int
    """The position of its first node in the whole tree."""
    capacity: Capacity
    rows: dict[str, Ints]
    """What is free in the view, for the resources that have been read or taken so far."""
    opened: Mask | None = None
    """If set, the only nodes that may be used."""

    @classmethod
    def of(cls, tree: Tree, capacity: Capacity) -> TreeView:
        return cls(tree.layers, tree.order, 0, capacity, {})

    @property
    def top(self) -> int:
        return len(self.layers) - 1

    def free(self, resource: str) -> Ints:
        if (row := self.rows.get(resource)) is None:
            row = self.rows[resource] = self.capacity.row(resource)[self.node_ids]
        return row

    def allows(self, shape: Shape) -> Mask:
        mask = shape.mask[self.node_ids]
        return mask if self.opened is None else mask & self.opened

    def slots(self, shape: Shape) -> Ints:
        """How many pods of the shape each node could take."""
        if self.rows or self.opened is not None or 2 * len(self.node_ids) < len(shape.mask):
            free = map(self.free, shape.needs)
            return pods_that_fit(free, shape.needs.values(), self.allows(shape))
        # Over most of the fleet it is quicker to divide first, and put one row in order.
        return self.capacity.slots(shape.needs, shape.mask).take(self.node_ids)

    def room_by_layer(self, slots: Ints, slices: Slicing, top: int | None = None) -> list[Ints]:
        """For each layer up to `top`, how many pods each cell could take in whole slices."""
        room = []
        for index, layer in enumerate(self.layers[: None if top is None else top + 1]):
            if index:
                slots = np.add.reduceat(slots, layer.children[:-1])
            for at, size in slices:
                if at == index:
                    slots = slots - slots % size
            room.append(slots)
        return room

    def below(self, layer: int, cell: int, lower: int) -> tuple[int, int]:
        """The range of the lower layer's cells that lie in this one."""
        first, last = cell, cell + 1
        for index in range(layer, lower, -1):
            children = self.layers[index].children
            first, last = children.item(first), children.item(last)
        return first, last

    def inside(self, layer: int, cell: int) -> TreeView:
        """The view of one of its cells."""
        if layer == self.top:
            return self
        low, high = self.below(layer, cell, 0)
        layers = []
        for index, whole in enumerate(self.layers[: layer + 1]):
            first, last = self.below(layer, cell, index)
            children = whole.children[first : last + 1]
            real = None if whole.real is None else whole.real[first:last]
            layers.append(Layer(whole.edges[first : last + 1] - low, children - children[0], real))
        rows = {resource: row[low:high] for resource, row in self.rows.items()}
        opened = None if self.opened is None else self.opened[low:high]
        nodes = self.node_ids[low:high]
        return TreeView(layers, nodes, self.start + low, self.capacity, rows, opened)

    def only(self, layer: int, cells: Sequence[int]) -> TreeView:
        """The view with the nodes outside these cells closed."""
        chosen = np.zeros(len(self.layers[layer]), np.bool_)
        chosen[list(cells)] = True
        opened = chosen.repeat(np.diff(self.layers[layer].edges))
        if self.opened is not None:
            opened &= self.opened
        return replace(self, rows=dict(self.rows), opened=opened)

    def reserving(self, placed: GroupPlacement) -> TreeView:
        """The view with these pods in it."""
        after = replace(self, rows=dict(self.rows))
        for each in placed:
            where, counts = np.array(each.positions) - self.start, np.array(each.counts)
            for resource, amount in each.shape.needs.items():
                row = after.rows[resource] = after.free(resource).copy()
                row[where] -= counts * amount
        return after

    def cells_of(self, layer: int, positions: Sequence[int]) -> set[int]:
        """The cells that hold those of the tree's positions that are in the view."""
        local = np.array(positions, np.int64) - self.start
        local = local[(local >= 0) & (local < len(self.node_ids))]
        return set(self.layers[layer].cells_at(local).tolist())
