"""Places pods of one shape: count seats upward, choose a cell, hand pods downward. It is exact."""

from collections.abc import Sequence

import numpy as np

from ..model.objects import Strategy
from ..model.values import Ints, Mask
from .balanced import balance, share_layer
from .distribute import PACKING, Shares, descend
from .layout import Group, Slicing
from .locality import Locality
from .tree_view import Budget, Seated, Seating, TreeView


def spans(group: Group, floor: TreeView, effort: Budget) -> range:
    """The layers in which to look for one cell that holds the whole group, in order."""
    last = floor.top if group.required is None else min(group.required, floor.top)
    if group.preferred is not None:
        return range(min(group.preferred, last), last + 1)
    free = group.required is None and effort.strategy in PACKING
    free = free and all(g.required is None and g.preferred is None for g in group.walk())
    return range(0 if free else last, last + 1)


def usable(group: Group, floor: TreeView, layer: int, last: int, fits: Mask) -> Ints:
    """Of the cells that fit, those that make a span. In the last layer the masks saw to that."""
    if layer < last:
        if (real := floor.layers[layer].real) is not None and (layer or group.preferred == 0):
            fits = fits & real
        if anchored := group.anchors and floor.cells_of(layer, group.anchors):
            cell = min(anchored)
            return np.array([cell] if len(anchored) == 1 and fits[cell] else [], np.int64)
    return fits.nonzero()[0]


def tightest_first(cells: Ints, room: Ints, effort: Budget) -> list[int]:
    sign = -1 if effort.strategy is Strategy.SPREAD else 1
    ordered: list[int] = cells[np.argsort(sign * room[cells], kind="stable")].tolist()
    return ordered


def seat_shape(group: Group, floor: TreeView, effort: Budget) -> Seating | None:
    [shape] = group.shapes
    layers, seats = spans(group, floor, effort), floor.seats(shape)
    last = layers[-1]
    capacities = floor.capacities(seats, shape.slices, last)
    shares = None
    if effort.strategy is Strategy.BALANCED:
        shares = _balanced(group, floor, capacities, last, effort)
    for layer in layers if shares is None else ():
        cells = usable(group, floor, layer, last, capacities[layer] >= shape.count)
        if not len(cells):
            continue
        slices = shape.slices
        for closer in shape.closer:
            tighter = floor.capacities(seats, closer, layer)
            if len(able := cells[tighter[layer][cells] >= shape.count]):
                slices, capacities, cells = closer, tighter, able
                break
        shares = _fill(group, floor, capacities, slices, layer, cells, effort)
        break
    if shares is None:
        return None
    seated = Seated(shape, [], [])
    for node, count in shares:
        seated.positions.append(floor.start + node)
        seated.counts.append(count)
    return [seated]


def _fill(
    group: Group,
    floor: TreeView,
    capacities: Sequence[Ints],
    slices: Slicing,
    layer: int,
    cells: Ints,
    effort: Budget,
) -> Shares:
    [shape], preferred = group.shapes, group.preferred
    room = capacities[layer].take(cells)
    cell = cells.item(room.argmax() if effort.strategy is Strategy.SPREAD else room.argmin())
    if preferred is not None and layer > preferred:
        locality = Locality(floor, capacities, slices, preferred, group.anchors, effort)
        bound = -(-shape.count // int(capacities[preferred].max()))
        best = None
        for candidate in tightest_first(cells, capacities[layer], effort):
            cost, region = locality.cheapest(layer, candidate, shape.count)
            if best is None or cost < best[0]:
                best = cost, candidate, region
            if (cost <= bound and not group.anchors) or not effort.spend(8):
                break
        assert best
        _, cell, region = best
        # One layer up, the roomiest-first descent is as few already, and leaves better gaps.
        if layer > preferred + 1 or group.anchors or effort.strategy not in PACKING:
            floor = floor.only(preferred, region)
            capacities = floor.capacities(floor.seats(shape), slices, layer)
    return descend(floor, capacities, slices, layer, [(cell, shape.count)], effort)


def balanced_span(group: Group, slices: Slicing, last: int) -> int | None:
    """The layer in one cell of which the group is balanced, if it can be."""
    if group.preferred is None:
        return None
    layer = min(group.preferred + 1, last)
    return layer if share_layer(slices, min(group.preferred, layer)) <= layer else None


def _balanced(
    group: Group, floor: TreeView, capacities: Sequence[Ints], last: int, effort: Budget
) -> Shares | None:
    [shape] = group.shapes
    if (layer := balanced_span(group, shape.slices, last)) is None:
        return None
    cells = usable(group, floor, layer, last, capacities[layer] >= shape.count)
    if not len(cells):
        return None
    preferred, order = (
        min(group.preferred or 0, layer),
        tightest_first(cells, capacities[layer], effort),
    )
    _, shares = balance(floor, capacities, shape.slices, shape.count, preferred, layer, order)
    lower = share_layer(shape.slices, preferred)
    return descend(floor, capacities, shape.slices, lower, shares, effort)
