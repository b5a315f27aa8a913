"""Places a group of several members in one cell.

Members are seated one after another, in a few orders. That is quick and nearly always enough; when
it is not, the exact search decides, so "does not fit" never comes from the order alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, permutations, takewhile

import numpy as np

from ..model.objects import Strategy
from ..model.values import Ints
from .balanced import balance
from .layout import Group, Shape
from .locality import Locality, regions, spread_of, supply_and_demand
from .multi_shape_exact import seat_exactly
from .single_shape import balanced_span, seat_shape, spans, tightest_first, usable
from .tree_view import Budget, Seating, TreeView

_MOST_ORDERS = 6
_FREE_TRIES = 4
"""Cells tried in each layer even when the steps have run out."""
_MOST_COMPARED = 8
_MOST_REGIONS = 16


def seat_group(group: Group, floor: TreeView, effort: Budget) -> Seating | None:
    if not len(floor.slots):
        return None
    if not group.members:
        return seat_shape(group, floor, effort)
    layers = spans(group, floor, effort)
    last = layers[-1]
    capacities = {s: floor.capacities(floor.seats(s), s.slices, last) for s in group.shapes}
    main = max(group.shapes, key=lambda shape: shape.count)

    def candidates(layer: int) -> list[int]:
        fits = np.ones(len(floor.layers[layer]), np.bool_)
        for free, total in supply_and_demand(group, floor, layer):
            fits &= free >= total
        for shape, room in capacities.items():
            fits &= room[layer] >= shape.count
        cells = usable(group, floor, layer, last, fits)
        return tightest_first(cells, capacities[main][layer], effort)

    balancing = effort.strategy is Strategy.BALANCED and balanced_span(group, main.slices, last)
    if balancing and (cells := candidates(balancing)):
        preferred = min(group.preferred or 0, balancing)
        first, _ = balance(
            floor, capacities[main], main.slices, main.count, preferred, balancing, cells
        )
        for cell in list(dict.fromkeys([first, *cells]))[:_FREE_TRIES]:
            if seating := _pack(group, floor.inside(balancing, cell), effort):
                return seating
    for layer in layers:
        cells = candidates(layer)
        if group.preferred is not None and layer > group.preferred:
            if seating := _closest(group, main, floor, capacities, layer, cells, effort):
                return seating
            continue
        wish = group.preferred is None and layer < last
        for tries, cell in enumerate(cells):
            if tries >= _FREE_TRIES and (wish or not effort.spend(100)):
                break
            if seating := _pack(group, floor.inside(layer, cell), effort):
                return seating
    return None


def _orders(group: Group, floor: TreeView) -> Iterator[Sequence[Group]]:
    def scarcity(member: Group) -> float:
        return max(s.count / max(1, int(floor.seats(s).sum())) for s in member.shapes)

    members = sorted(group.members, key=scarcity, reverse=True)
    if len(members) <= 3:
        return permutations(members)
    turned = ([*members[i:], *members[:i]] for i in range(1, len(members)))
    return islice(
        (order for orders in ([members, members[::-1]], turned) for order in orders), _MOST_ORDERS
    )


def _in_order(
    group: Group, order: Sequence[Group], floor: TreeView, effort: Budget
) -> Seating | None:
    seating: Seating = []
    for member in order:
        if group.preferred is not None and member.preferred is None and member.required is None:
            near = [*group.anchors, *(p for seated in seating for p in seated.positions)]
            member = replace(member, preferred=group.preferred, anchors=near)
        effort.spend(20)
        if (seated := seat_group(member, floor, effort)) is None:
            return None
        seating += seated
        if len(seating) < len(group.shapes):
            floor = floor.minus(seated)
    return seating


def _pack(group: Group, floor: TreeView, effort: Budget) -> Seating | None:
    for order in _orders(group, floor):
        if seating := _in_order(group, order, floor, effort):
            return seating
        if len(group.members) == 1:
            return None
    return seat_exactly(group, floor, effort)


def _closest(
    group: Group,
    main: Shape,
    floor: TreeView,
    capacities: Mapping[Shape, Sequence[Ints]],
    layer: int,
    cells: list[int],
    effort: Budget,
) -> Seating | None:
    """The seating that uses the fewest domains, among those tried.

    The most numerous shape picks the region: first for itself alone, which no seating can beat,
    then with more and more room for the others. Last, the regions that would be better are tried.
    """
    preferred = group.preferred
    assert preferred is not None
    locality = Locality(floor, capacities[main], main.slices, preferred, group.anchors, effort)
    cells.sort(key=lambda cell: locality.cheapest(layer, cell, main.count)[0])
    step = main.slices[0][1] if main.slices else 1
    others = sum(
        shape.count * _in_pods_of(main, shape) for shape in group.shapes if shape is not main
    )
    extras = dict.fromkeys(-(-n // step) * step for n in (0, 1, others // 2, others, 2 * others))

    best: tuple[list[int], Seating] | None = None

    def is_better(region: tuple[list[int], list[int]]) -> bool:
        return bool(best and region[0] < best[0])

    def packed(cell: int, region: Sequence[int]) -> Seating | None:
        return _pack(group, floor.only(preferred, region).inside(layer, cell), effort)

    def seatings(cell: int) -> Iterator[Seating | None]:
        likely = (
            locality.cheapest(layer, cell, main.count + extra)[1]
            for extra in extras
            if main.count + extra <= capacities[main][layer][cell]
        )
        for region in dict.fromkeys(likely):
            yield packed(cell, region)
        inside = floor.inside(layer, cell)
        in_order = [_in_order(group, order, inside, effort) for order in _orders(group, inside)]
        yield from in_order if any(in_order) else [seat_exactly(group, inside, effort)]
        ranked = regions(floor, group, capacities, preferred, floor.below(layer, cell, preferred))
        for _, chosen in effort.capped(takewhile(is_better, ranked), _MOST_REGIONS):
            if not effort.spend(100):
                return
            yield packed(cell, chosen)

    for tries, cell in enumerate(cells):
        if tries >= _FREE_TRIES and not effort.spend(400):
            break
        _, region = locality.cheapest(layer, cell, main.count)
        firsts = (floor.layers[preferred].edges[list(region)] + floor.start).tolist()
        bound = spread_of(floor, [], preferred, [*group.anchors, *firsts])
        if best and best[0] <= bound:
            break
        if best and tries >= _MOST_COMPARED:
            effort.incomplete = True
            break
        for seating in filter(None, seatings(cell)):
            spread = spread_of(floor, seating, preferred, group.anchors)
            if best is None or spread < best[0]:
                best = spread, seating
            if best[0] <= bound:
                break
    return best[1] if best else None


def _in_pods_of(main: Shape, other: Shape) -> int:
    """About how many pods of the main shape one of the other displaces."""
    return max([1, *(-(-other.requests.get(r, 0) // n) for r, n in main.requests.items())])
