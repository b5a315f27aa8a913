"""Places pods of one shape: count slots upward, choose a cell, and distribute the pods downward.

A slot is room for one pod. Like pods can use any slots, so a cell holds the gang exactly when the
sum of its nodes' slots, rounded down to whole slices on the way up, is enough. No fit is missed.
"""

from collections.abc import Sequence

import numpy as np

from ..model.objects import Strategy
from ..model.values import Ints, Mask
from .balanced import balance, share_layer
from .budget import Budget
from .distribute import PACKING, Shares, distribute
from .headroom import Headroom
from .layout import Group, Shape, Slicing
from .locality import Locality
from .tree_view import GroupPlacement, ShapePlacement, TreeView

_ROUNDING = 1e-9
"""Costs that differ by a smaller part are equal."""


def spans(group: Group, view: TreeView) -> range:
    """The layers in which to look for one cell that holds the whole group, in order."""
    last = view.top if group.required is None else min(group.required, view.top)
    if group.preferred is not None:
        return range(min(group.preferred, last), last + 1)
    free = group.required is None and group.options.strategy in PACKING
    free = free and all(g.required is None and g.preferred is None for g in group.walk())
    return range(0 if free else last, last + 1)


def usable(group: Group, view: TreeView, layer: int, last: int, fits: Mask) -> Ints:
    """Of the cells that fit, those that are real domains and hold the group's running pods.

    In the `last` layer the masks have already closed every other cell.
    """
    if layer < last:
        if (real := view.layers[layer].real) is not None and (layer or group.preferred == 0):
            fits = fits & real
        if anchored := group.anchors and view.cells_of(layer, group.anchors):
            cell = min(anchored)
            return np.array([cell] if len(anchored) == 1 and fits[cell] else [], np.int64)
    return fits.nonzero()[0]


def tightest_first(cells: Ints, room: Ints, group: Group) -> list[int]:
    sign = -1 if group.options.strategy is Strategy.SPREAD else 1
    ordered: list[int] = cells[np.argsort(sign * room[cells], kind="stable")].tolist()
    return ordered


def place_shape(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    [shape] = group.shapes
    layers, slots = spans(group, view), view.slots(shape)
    last = layers[-1]
    rooms = view.room_by_layer(slots, shape.slices, last)
    shares = None
    if group.options.strategy is Strategy.BALANCED:
        shares = _balanced(group, view, rooms, last)
    for layer in layers if shares is None else ():
        cells = usable(group, view, layer, last, rooms[layer] >= shape.count)
        if not len(cells):
            continue
        slices = shape.slices
        for closer in shape.closer:
            tighter = view.room_by_layer(slots, closer, layer)
            if len(able := cells[tighter[layer][cells] >= shape.count]):
                slices, rooms, cells = closer, tighter, able
                break
        shares = _fill(group, view, rooms, slices, layer, cells, budget)
        break
    if shares is None:
        return None
    return [ShapePlacement(shape, [view.start + at for at, _ in shares], [n for _, n in shares])]


def _fill(
    group: Group,
    view: TreeView,
    rooms: Sequence[Ints],
    slices: Slicing,
    layer: int,
    cells: Ints,
    budget: Budget,
) -> Shares:
    """Chooses among these cells, which can each hold the pods, and shares them out in that one."""
    [shape], preferred, strategy = group.shapes, group.preferred, group.options.strategy
    room = rooms[layer].take(cells)
    cell = cells.item(room.argmax() if strategy is Strategy.SPREAD else room.argmin())
    if preferred is not None and layer > preferred:
        locality = Locality(view, rooms, slices, preferred, group.anchors, budget)
        bound = -(-shape.count // int(rooms[preferred].max()))
        best = None
        for candidate in tightest_first(cells, rooms[layer], group):
            cost, region = locality.cheapest(layer, candidate, shape.count)
            if best is None or cost < best[0]:
                best = cost, candidate, region
            if (cost <= bound and not group.anchors) or not budget.spend(8):
                break
        assert best
        _, cell, region = best
        # One layer up, roomiest first already uses the fewest cells, and leaves better gaps.
        if layer > preferred + 1 or group.anchors or strategy not in PACKING:
            view = view.only(preferred, region)
            rooms = view.room_by_layer(view.slots(shape), slices, layer)
    elif headroom := group.options.headroom:
        cell, slots = _cheapest(headroom, shape, view, rooms, layer, cells)
        if (cheap := view.room_by_layer(slots, slices, layer))[layer][cell] >= shape.count:
            rooms = cheap
    return distribute(view, rooms, slices, layer, [(cell, shape.count)], group.options)


def _cheapest(
    headroom: Headroom, shape: Shape, view: TreeView, rooms: Sequence[Ints], layer: int, cells: Ints
) -> tuple[int, Ints]:
    """The cell whose cheapest slots cost least, and the nodes' slots without its dearer ones.

    Of equal cells it takes the tightest, so where all nodes are alike it does as best fit does.
    """
    sizes = np.diff(view.layers[layer].edges)
    able = np.zeros(len(sizes), np.bool_)
    able[cells] = True
    at = np.flatnonzero(able.repeat(sizes) & (rooms[0] > 0)) if layer else cells
    pods = np.minimum(rooms[0][at], shape.count)
    devices = shape.kind.pod_set.devices if shape.kind else None
    costs = headroom.costs(shape.needs, devices, view.node_ids[at], pods)
    if not layer:
        least = cells[costs <= costs.min() * (1 + _ROUNDING)]
        return least.item(rooms[0][least].argmin()), rooms[0]
    rates, homes = costs / pods, view.layers[layer].cells_at(at)
    order = np.lexsort((rates, homes))
    at, pods, rates, homes = at[order], pods[order], rates[order], homes[order]
    earlier = pods.cumsum() - pods
    taken = np.clip(shape.count - (earlier - earlier[homes.searchsorted(homes)]), 0, pods)
    totals = np.bincount(homes, taken * rates)[cells]
    least = cells[totals <= totals.min() * (1 + _ROUNDING)]
    cell = least.item(rooms[layer][least].argmin())
    slots = rooms[0].copy()
    slots[at[rates > rates[(homes == cell) & (taken > 0)].max() * (1 + _ROUNDING)]] = 0
    return cell, slots


def balanced_span(group: Group, slices: Slicing, last: int) -> int | None:
    """The layer in one cell of which the group is balanced, if it can be."""
    if group.preferred is None:
        return None
    layer = min(group.preferred + 1, last)
    return layer if share_layer(slices, min(group.preferred, layer)) <= layer else None


def _balanced(group: Group, view: TreeView, rooms: Sequence[Ints], last: int) -> Shares | None:
    [shape] = group.shapes
    if (layer := balanced_span(group, shape.slices, last)) is None:
        return None
    cells = usable(group, view, layer, last, rooms[layer] >= shape.count)
    if not len(cells):
        return None
    preferred = min(group.preferred or 0, layer)
    order = tightest_first(cells, rooms[layer], group)
    _, shares = balance(view, rooms, shape.slices, shape.count, preferred, layer, order)
    lower = share_layer(shape.slices, preferred)
    return distribute(view, rooms, shape.slices, lower, shares, group.options)
