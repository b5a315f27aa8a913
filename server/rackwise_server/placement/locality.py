"""Finds the fewest domains that hold a gang that no one preferred domain does.

Fewest is meant from the top down: first blocks, then racks. The largest blocks need not hold the
largest racks, so each cell lists its slots at each cost, and the lists are combined upward.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from ..model.values import Floats, Ints, add_into
from .budget import Budget
from .distribute import step_at
from .layout import Group, Shape, Slicing
from .tree_view import GroupPlacement, TreeView

_Option = tuple[int, int, tuple[int, ...]]
"""A cost, the slots that it buys, and the preferred layer's cells that they are in."""


class Locality:
    """Prices sets of preferred cells. One cell of a layer costs more than any number below it."""

    def __init__(
        self,
        view: TreeView,
        rooms: Sequence[Ints],
        slices: Slicing,
        preferred: int,
        anchors: Sequence[int],
        budget: Budget,
    ) -> None:
        self._view, self._rooms, self._slices = view, rooms, slices
        self._preferred, self._budget = preferred, budget
        self._base = len(view.node_ids) + 1
        # A cell that the running pods are in costs nothing more.
        self._open = [view.cells_of(at, anchors) if anchors else set() for at in range(view.top)]

    def cheapest(self, layer: int, cell: int, count: int) -> tuple[int, tuple[int, ...]]:
        """The least cost of so many pods in a cell that holds them, and the preferred cells."""
        cost, _, cells = self._options(layer, cell, count, enough_only=True)[-1]
        return cost, cells

    def _options(self, layer: int, cell: int, count: int, *, enough_only: bool) -> list[_Option]:
        """The cell's options by rising cost and slots, up to the first that has `count` slots."""
        first, last = self._view.below(layer, cell, layer - 1)
        room, opened = self._rooms[layer - 1][first:last], self._open[layer - 1]
        children = (first + np.argsort(-room, kind="stable")[: np.count_nonzero(room)]).tolist()
        if opened:
            children.sort(key=lambda child: child not in opened)
        sums = list(accumulate(self._rooms[layer - 1][children].tolist()))
        step = step_at(self._slices, layer)
        needed = next((i + 1 for i, slots in enumerate(sums) if slots >= count), len(sums))
        if layer - 1 == self._preferred:
            costs = list(accumulate(int(child not in opened) for child in children))
            lengths = [needed] if enough_only else range(1, needed + 1)
            return [
                (costs[n - 1], sums[n - 1] - sums[n - 1] % step, tuple(children[:n]))
                for n in lengths
            ]
        weight = self._base ** (layer - 1 - self._preferred)
        options: list[_Option] = [(0, 0, ())]
        for place, child in enumerate(children[: 2 * needed + Budget.SPARE_CELLS]):
            affordable = self._budget.spend(len(options))
            if place >= needed and not affordable:
                break
            theirs = self._options(layer - 1, child, count, enough_only=False)
            if not affordable:
                options, theirs = options[-1:], theirs[-1:]
            self._budget.spend(len(options) * len(theirs) // 8)
            entry = 0 if child in opened else weight
            joined = [
                (cost + entry + more_cost, min(count, slots + more), cells, more_cells)
                for cost, slots, cells in options
                for more_cost, more, more_cells in theirs
            ]
            options = _frontier([*((*option, ()) for option in options), *joined])
        return [(cost, slots - slots % step, cells) for cost, slots, cells in options if slots]


def _frontier(options: list[tuple[int, int, tuple[int, ...], tuple[int, ...]]]) -> list[_Option]:
    """Drops each option that another beats in both cost and slots."""
    options.sort(key=lambda option: (option[0], -option[1]))
    kept: list[_Option] = []
    for cost, slots, cells, more in options:
        if not kept or slots > kept[-1][1]:
            kept.append((cost, slots, cells + more))
    return kept


def domain_counts(
    view: TreeView, placed: GroupPlacement, preferred: int, anchors: Sequence[int]
) -> list[int]:
    """How many cells the pods use at each layer, from the top down to the preferred one."""
    positions = [*anchors, *(position for each in placed for position in each.positions)]
    return [len(view.cells_of(layer, positions)) for layer in range(view.top, preferred - 1, -1)]


def regions(
    view: TreeView,
    group: Group,
    rooms: Mapping[Shape, Sequence[Ints]],
    preferred: int,
    within: tuple[int, int],
) -> Iterator[tuple[list[int], list[int]]]:
    """The sets of preferred cells that might hold several shapes, each after its domain counts.

    The fewest domains come first. They are drawn from the roomiest few in the range `within`.
    """
    room = np.array([rooms[shape][preferred][slice(*within)] for shape in group.shapes])
    useful = np.flatnonzero(room.any(axis=0))
    standing = np.argsort(np.argsort(-room[:, useful], kind="stable"), kind="stable").min(axis=0)
    picked = useful[np.argsort(standing, kind="stable")[: Budget.CELLS_IN_A_REGION]]
    cells, edges = picked + within[0], view.layers[preferred].edges
    subsets = np.arange(1, 1 << len(cells))[:, None] >> np.arange(len(cells)) & 1
    possible = (subsets @ room[:, picked].T >= [shape.count for shape in group.shapes]).all(axis=1)
    for free, total in supply_and_demand(group, view, preferred):
        possible &= subsets @ free[cells] >= total
    subsets, domains = subsets[possible], []
    for layer in range(view.top, preferred - 1, -1):
        opened = view.cells_of(layer, group.anchors)
        above = view.layers[layer].cells_at(edges[cells])
        fresh = np.array(sorted(set(above.tolist()) - opened), np.int64)
        domains.append(len(opened) + np.count_nonzero(subsets @ (above[:, None] == fresh), axis=1))
    for index in np.lexsort([-subsets.sum(axis=1), *reversed(domains)]).tolist():
        yield [int(used[index]) for used in domains], cells[subsets[index] > 0].tolist()


def supply_and_demand(group: Group, view: TreeView, layer: int) -> Iterator[tuple[Floats, float]]:
    """For each resource, what is free in each cell and what the group takes, less any rounding."""
    totals: dict[str, int] = {}
    for shape in group.shapes:
        add_into(totals, shape.needs, shape.count)
    allowed = np.logical_or.reduce([view.allows(shape) for shape in group.shapes])
    for resource, total in totals.items():
        free = np.maximum(view.free(resource), 0.0) * allowed
        yield np.add.reduceat(free, view.layers[layer].edges[:-1]), total * (1 - 1e-9)
