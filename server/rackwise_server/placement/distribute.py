"""Hands pods down from a cell that can hold them to its nodes, as the strategy says."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from ..model.objects import Strategy
from ..model.values import Ints
from .layout import PlacementOptions, Slicing
from .tree_view import TreeView

Shares = list[tuple[int, int]]
"""Cells, ascending, each with its number of pods."""

PACKING = (Strategy.BEST_FIT, Strategy.BALANCED, Strategy.HEADROOM)


def distribute(
    view: TreeView,
    rooms: Sequence[Ints],
    slices: Slicing,
    layer: int,
    shares: Shares,
    options: PlacementOptions,
) -> Shares:
    """Turns shares of the layer's cells into shares of the nodes."""
    by_layer = options.strategy in PACKING
    while layer:
        # The other strategies care for no domain but those that hold slices.
        lower = layer - 1 if by_layer else max([0, *(at for at, _ in slices if at < layer)])
        handed: Shares = []
        for cell, count in shares:
            first, last = view.below(layer, cell, lower)
            room = rooms[lower][first:last]
            if by_layer:
                split = fewest(room.tolist(), count)
            elif options.strategy is Strategy.LEAST_FREE:
                split = _fullest_first(room, count)
            else:
                assert options.turns is not None
                turns = options.turns[view.node_ids[view.layers[lower].edges[first:last]]]
                split = _in_turn(room, count, step_at(slices, lower), turns)
            for child, pods in split:
                handed.append((first + child, pods))
        layer, shares = lower, handed
    return shares


def step_at(slices: Slicing, layer: int) -> int:
    """A cell of the layer takes pods in multiples of this."""
    return max([1, *(size for at, size in slices if at <= layer)])


def fewest(room: list[int], count: int) -> Shares:
    """Fills the roomiest cells first, and the tightest that holds the rest, to keep gaps large."""
    shares, rest = [], iter(sorted(range(len(room)), key=room.__getitem__, reverse=True))
    for child in rest:
        if room[child] >= count:
            for other in rest:
                if count <= room[other] < room[child]:
                    child = other
            shares.append((child, count))
            break
        shares.append((child, room[child]))
        count -= room[child]
    return sorted(shares)


def _fullest_first(room: Ints, count: int) -> Shares:
    order = np.argsort(room, kind="stable")
    pods = np.zeros(len(room), np.int64)
    pods[order] = np.diff(np.minimum(room[order].cumsum(), count), prepend=0)
    return _shares(pods)


def _in_turn(room: Ints, count: int, step: int, turns: Ints) -> Shares:
    """Shares evenly. What is over goes to the emptiest, then to those whose turn is next."""
    if count == step:
        emptiest = np.flatnonzero(room == room.max())
        return [(int(emptiest[turns[emptiest].argmin()]), count)]
    return _shares(level_out(room // step, count // step, np.lexsort((turns, -room))) * step)


def level_out(room: Ints, count: int, order: Ints) -> Ints:
    """Shares as equal as the room allows; the odd ones go to the first in `order`."""
    levels = range(min(count, int(room.max())) + 1)
    level = bisect_left(levels, count, key=lambda level: int(np.minimum(room, level).sum())) - 1
    pods = np.minimum(room, level)
    pods[order[room[order] > level][: count - int(pods.sum())]] += 1
    return pods


def _shares(pods: Ints) -> Shares:
    used = np.flatnonzero(pods)
    return list(zip(used.tolist(), pods[used].tolist()))
