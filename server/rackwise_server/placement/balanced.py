"""Balanced placement, within one cell a layer above the preferred one.

The smallest share one layer below the preferred is as large as it can be. Then the preferred
layer's cells are as few as they can be. So 12 pods on two hosts with room for 10 each go 6 and 6.
"""

from collections.abc import Sequence

import numpy as np

from ..model.values import Ints, Mask
from .distribute import Shares, level_out, step_at
from .layout import Slicing
from .tree_view import TreeView


def share_layer(slices: Slicing, preferred: int) -> int:
    """The layer whose cells get equal shares. A slice cannot be shared out below its own."""
    return max([0, preferred - 1, *(at for at, _ in slices)])


def balance(
    view: TreeView,
    rooms: Sequence[Ints],
    slices: Slicing,
    count: int,
    preferred: int,
    layer: int,
    cells: Sequence[int],
) -> tuple[int, Shares]:
    """The best of these cells, which can each hold the pods, and the shares in it."""
    lower = share_layer(slices, preferred)
    step = step_at(slices, lower)
    units = count // step

    def room_in(cell: int) -> Ints:
        first, last = view.below(layer, cell, lower)
        return rooms[lower][first:last] // step

    smallest = {cell: _largest_smallest_share(room_in(cell), units) for cell in cells}
    share = max(smallest.values())
    best: tuple[int, int, Ints, Ints] | None = None
    for cell in (cell for cell in cells if smallest[cell] == share):
        room = room_in(cell)
        room[room < share] = 0
        first, last = view.below(layer, cell, lower)
        starts = view.layers[lower].edges[first:last]
        parents = view.layers[max(lower, preferred)].cells_at(starts)
        used, chosen = _fewest_parents(room, parents - parents[0], units, units // share)
        if best is None or used < best[0]:
            best = used, cell, chosen, room[chosen]
        if used == 1:
            break
    assert best
    _, cell, chosen, room = best
    pods = level_out(room, units, np.argsort(-room, kind="stable")) * step
    first, _ = view.below(layer, cell, lower)
    return cell, list(zip((chosen + first).tolist(), pods.tolist()))


def _largest_smallest_share(room: Ints, units: int) -> int:
    ordered = np.sort(room)[::-1]
    needed = int(ordered.cumsum().searchsorted(units)) + 1
    return min(units // needed, int(ordered[needed - 1]))


def _fewest_parents(room: Ints, parents: Ints, units: int, most: int) -> tuple[int, Ints]:
    """At most `most` cells that hold the units, under as few parents as can be."""
    totals = np.bincount(parents, room).astype(np.int64)
    ranked = np.argsort(-totals, kind="stable")
    least = int(totals[ranked].cumsum().searchsorted(units)) + 1
    wanted = np.zeros(len(totals), np.bool_)
    wanted[ranked[:least]] = True
    chosen = _roomiest(room * wanted[parents], units)
    if len(chosen) > most:  # The roomiest parents hold their room in too many small cells.
        wanted = _parents_by_table(room, parents, units, most)
        chosen = _roomiest(room * wanted[parents], units)
    return int(wanted.sum()), np.sort(chosen)


def _roomiest(room: Ints, units: int) -> Ints:
    order = np.argsort(-room, kind="stable")
    return order[: int(room[order].cumsum().searchsorted(units)) + 1]


def _parents_by_table(room: Ints, parents: Ints, units: int, most: int) -> Mask:
    # tables[p][k, m]: the most room in m cells under k of the first p parents.
    count = int(parents[-1]) + 1
    rows = len(np.unique(parents[_roomiest(room, units)])) + 1
    offers = [
        np.sort(room[(parents == p) & (room > 0)])[::-1].cumsum()[:most] for p in range(count)
    ]
    tables = [np.zeros((rows, most + 1), np.int64)]
    for offer in offers:
        before, table = tables[-1], tables[-1].copy()
        for cells, slots in enumerate(offer.tolist(), 1):
            np.maximum(table[1:, cells:], before[:-1, :-cells] + slots, out=table[1:, cells:])
        tables.append(table)
    k, m = int(np.argmax(tables[-1][:, most] >= units)), most
    wanted = np.zeros(count, np.bool_)
    for parent in range(count - 1, -1, -1):
        goal, before = tables[parent + 1][k, m], tables[parent]
        if goal != before[k, m]:
            sizes = enumerate(offers[parent][:m].tolist(), 1)
            m -= next(cells for cells, slots in sizes if before[k - 1, m - cells] + slots == goal)
            k, wanted[parent] = k - 1, True
    return wanted
