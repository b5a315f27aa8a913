"""Finds the fewest domains that hold a gang that no one preferred domain does.

Fewest is meant from the top down: first blocks, then racks. The largest blocks need not hold the
largest racks, so each cell lists what it can seat at each cost, and the lists are combined upward.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from ..model.values import Floats, Ints, add_into
from .distribute import step_at
from .layout import Group, Shape, Slicing
from .tree_view import Budget, Seating, TreeView

_Option = tuple[int, int, tuple[int, ...]]
"""A cost, the seats that it buys, and the preferred layer's cells that they are in."""

_SPARE_CELLS = 8
_MOST_COMBINED = 12


class Locality:
    def __init__(
        self,
        floor: TreeView,
        capacities: Sequence[Ints],
        slices: Slicing,
        preferred: int,
        anchors: Sequence[int],
        effort: Budget,
    ) -> None:
        self._floor, self._capacities, self._slices = floor, capacities, slices
        self._preferred, self._effort = preferred, effort
        self._base = len(floor.slots) + 1
        # A cell that the running pods are in costs nothing more.
        self._open = [floor.cells_of(at, anchors) if anchors else set() for at in range(floor.top)]

    def cheapest(self, layer: int, cell: int, count: int) -> tuple[int, tuple[int, ...]]:
        """The least cost of seating them in a cell that can, and the preferred cells to use."""
        cost, _, cells = self._options(layer, cell, count, enough_only=True)[-1]
        return cost, cells

    def _options(self, layer: int, cell: int, count: int, *, enough_only: bool) -> list[_Option]:
        """By rising cost and seats. The last is the first that seats `count`, or the most."""
        first, last = self._floor.below(layer, cell, layer - 1)
        room, opened = self._capacities[layer - 1][first:last], self._open[layer - 1]
        children = (first + np.argsort(-room, kind="stable")[: np.count_nonzero(room)]).tolist()
        if opened:
            children.sort(key=lambda child: child not in opened)
        sums = list(accumulate(self._capacities[layer - 1][children].tolist()))
        step = step_at(self._slices, layer)
        needed = next((i + 1 for i, seats in enumerate(sums) if seats >= count), len(sums))
        if layer - 1 == self._preferred:
            costs = list(accumulate(int(child not in opened) for child in children))
            lengths = [needed] if enough_only else range(1, needed + 1)
            return [
                (costs[n - 1], sums[n - 1] - sums[n - 1] % step, tuple(children[:n]))
                for n in lengths
            ]
        weight = self._base ** (layer - 1 - self._preferred)
        options: list[_Option] = [(0, 0, ())]
        for rank, child in enumerate(children[: 2 * needed + _SPARE_CELLS]):
            affordable = self._effort.spend(len(options))
            if rank >= needed and not affordable:
                break
            theirs = self._options(layer - 1, child, count, enough_only=False)
            if not affordable:
                options, theirs = options[-1:], theirs[-1:]
            self._effort.spend(len(options) * len(theirs) // 8)
            entry = 0 if child in opened else weight
            joined = [
                (cost + entry + more_cost, min(count, seats + more), cells, more_cells)
                for cost, seats, cells in options
                for more_cost, more, more_cells in theirs
            ]
            options = _frontier([*((*option, ()) for option in options), *joined])
        return [(cost, seats - seats % step, cells) for cost, seats, cells in options if seats]


def _frontier(options: list[tuple[int, int, tuple[int, ...], tuple[int, ...]]]) -> list[_Option]:
    options.sort(key=lambda option: (option[0], -option[1]))
    kept: list[_Option] = []
    for cost, seats, cells, more in options:
        if not kept or seats > kept[-1][1]:
            kept.append((cost, seats, cells + more))
    return kept


def spread_of(
    floor: TreeView, seating: Seating, preferred: int, anchors: Sequence[int]
) -> list[int]:
    """How many cells the pods use at each layer, from the top down to the preferred one."""
    positions = [*anchors, *(position for seated in seating for position in seated.positions)]
    return [len(floor.cells_of(layer, positions)) for layer in range(floor.top, preferred - 1, -1)]


def regions(
    floor: TreeView,
    group: Group,
    capacities: Mapping[Shape, Sequence[Ints]],
    preferred: int,
    within: tuple[int, int],
) -> Iterator[tuple[list[int], list[int]]]:
    """The sets of preferred cells that might hold several shapes, each after its spread.

    The least spread comes first. They are drawn from the roomiest few in the range `within`.
    """
    rooms = np.array([capacities[shape][preferred][slice(*within)] for shape in group.shapes])
    useful = np.flatnonzero(rooms.any(axis=0))
    standing = np.argsort(np.argsort(-rooms[:, useful], kind="stable"), kind="stable").min(axis=0)
    picked = useful[np.argsort(standing, kind="stable")[:_MOST_COMBINED]]
    cells, edges = picked + within[0], floor.layers[preferred].edges
    subsets = np.arange(1, 1 << len(cells))[:, None] >> np.arange(len(cells)) & 1
    possible = (subsets @ rooms[:, picked].T >= [shape.count for shape in group.shapes]).all(axis=1)
    for free, total in supply_and_demand(group, floor, preferred):
        possible &= subsets @ free[cells] >= total
    subsets, spreads = subsets[possible], []
    for layer in range(floor.top, preferred - 1, -1):
        opened = floor.cells_of(layer, group.anchors)
        above = floor.layers[layer].cells_at(edges[cells])
        fresh = np.array(sorted(set(above.tolist()) - opened), np.int64)
        spreads.append(len(opened) + np.count_nonzero(subsets @ (above[:, None] == fresh), axis=1))
    for index in np.lexsort([-subsets.sum(axis=1), *reversed(spreads)]).tolist():
        yield [int(spread[index]) for spread in spreads], cells[subsets[index] > 0].tolist()


def supply_and_demand(group: Group, floor: TreeView, layer: int) -> Iterator[tuple[Floats, float]]:
    """For each resource, what is free in each cell and what the group takes, less any rounding."""
    totals: dict[str, int] = {}
    for shape in group.shapes:
        add_into(totals, dict(shape.needs()), shape.count)
    allowed = np.logical_or.reduce([floor.allows(shape) for shape in group.shapes])
    for resource, total in totals.items():
        free = np.maximum(floor.free(resource), 0.0) * allowed
        yield np.add.reduceat(free, floor.layers[layer].edges[:-1]), total * (1 - 1e-9)
