"""Places a group of several members in one cell.

Members are placed one after another, in a few orders. That is quick and nearly always enough. When
it is not, `_place_together` decides, so "does not fit" never comes from the order alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, permutations, takewhile

import numpy as np
from msgspec.structs import replace

from ..model.objects import Strategy
from ..model.values import Ints
from .balanced import balance
from .budget import Budget
from .layout import Group, Shape
from .locality import Locality, domain_counts, regions, supply_and_demand
from .multi_shape_exact import bits_needed, place_exactly
from .multi_shape_greedy import place_greedily
from .single_shape import balanced_span, place_shape, spans, tightest_first, usable
from .tree_view import GroupPlacement, TreeView

_FEW_BITS = 1 << 14
"""Up to this size the exact search is quicker than the greedy one."""


def place_group(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    if not len(view.node_ids):
        return None
    if not group.members:
        return place_shape(group, view, budget)
    layers = spans(group, view)
    last = layers[-1]
    rooms = {s: view.room_by_layer(view.slots(s), s.slices, last) for s in group.shapes}
    main = max(group.shapes, key=lambda shape: shape.count)

    def candidates(layer: int) -> list[int]:
        fits = np.ones(len(view.layers[layer]), np.bool_)
        for free, total in supply_and_demand(group, view, layer):
            fits &= free >= total
        for shape, room in rooms.items():
            fits &= room[layer] >= shape.count
        cells = usable(group, view, layer, last, fits)
        return tightest_first(cells, rooms[main][layer], group)

    balancing = group.options.strategy is Strategy.BALANCED and balanced_span(
        group, main.slices, last
    )
    if balancing and (cells := candidates(balancing)):
        preferred = min(group.preferred or 0, balancing)
        first, _ = balance(view, rooms[main], main.slices, main.count, preferred, balancing, cells)
        for cell in list(dict.fromkeys([first, *cells]))[: budget.FREE_CELLS]:
            if placed := _pack(group, view.inside(balancing, cell), budget):
                return placed
    for layer in layers:
        cells = candidates(layer)
        if group.preferred is not None and layer > group.preferred:
            if placed := _closest(group, main, view, rooms, layer, cells, budget):
                return placed
            continue
        optional = group.preferred is None and layer < last
        for tries, cell in enumerate(cells):
            if tries >= budget.FREE_CELLS and (optional or not budget.spend(100)):
                break
            if placed := _pack(group, view.inside(layer, cell), budget):
                return placed
    return None


def _orders(group: Group, view: TreeView) -> Iterator[Sequence[Group]]:
    """Orders of the members to try, beginning with the scarcest room first."""

    def scarcity(member: Group) -> float:
        return max(s.count / max(1, int(view.slots(s).sum())) for s in member.shapes)

    members = sorted(group.members, key=scarcity, reverse=True)
    if len(members) <= 3:
        return permutations(members)
    turned = ([*members[i:], *members[:i]] for i in range(1, len(members)))
    return islice(
        (order for orders in ([members, members[::-1]], turned) for order in orders), Budget.ORDERS
    )


def _in_order(
    group: Group, order: Sequence[Group], view: TreeView, budget: Budget
) -> GroupPlacement | None:
    placed: GroupPlacement = []
    for member in order:
        if group.preferred is not None and member.preferred is None and member.required is None:
            near = [*group.anchors, *(p for each in placed for p in each.positions)]
            member = replace(member, preferred=group.preferred, anchors=near)
        budget.spend(20)
        if (each := place_group(member, view, budget)) is None:
            return None
        placed += each
        if len(placed) < len(group.shapes):
            view = view.reserving(each)
    return placed


def _pack(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    for order in _orders(group, view):
        if placed := _in_order(group, order, view, budget):
            return placed
        if len(group.members) == 1:
            return None
    return _place_together(group, view, budget)


def _place_together(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    """Places all the shapes at once: greedily if they are many pods, and failing that exactly."""
    greedy = place_greedily(group, view, budget) if bits_needed(group) > _FEW_BITS else None
    return greedy or place_exactly(group, view, budget)


def _closest(
    group: Group,
    main: Shape,
    view: TreeView,
    rooms: Mapping[Shape, Sequence[Ints]],
    layer: int,
    cells: list[int],
    budget: Budget,
) -> GroupPlacement | None:
    """The placement that uses the fewest domains, among those tried.

    The most numerous shape picks the region: first for itself alone, which gives a lower bound,
    then with more and more room for the others. Last, the regions that would be better are tried.
    """
    preferred = group.preferred
    assert preferred is not None
    locality = Locality(view, rooms[main], main.slices, preferred, group.anchors, budget)
    cells.sort(key=lambda cell: locality.cheapest(layer, cell, main.count)[0])
    step = main.slices[0][1] if main.slices else 1
    others = sum(
        shape.count * _in_pods_of(main, shape) for shape in group.shapes if shape is not main
    )
    extras = dict.fromkeys(-(-n // step) * step for n in (0, 1, others // 2, others, 2 * others))

    best: tuple[list[int], GroupPlacement] | None = None

    def is_better(region: tuple[list[int], list[int]]) -> bool:
        return bool(best and region[0] < best[0])

    def packed(cell: int, region: Sequence[int]) -> GroupPlacement | None:
        return _pack(group, view.only(preferred, region).inside(layer, cell), budget)

    def placements(cell: int) -> Iterator[GroupPlacement | None]:
        likely = (
            locality.cheapest(layer, cell, main.count + extra)[1]
            for extra in extras
            if main.count + extra <= rooms[main][layer][cell]
        )
        for region in dict.fromkeys(likely):
            yield packed(cell, region)
        inside = view.inside(layer, cell)
        in_order = [_in_order(group, order, inside, budget) for order in _orders(group, inside)]
        yield from in_order if any(in_order) else [_place_together(group, inside, budget)]
        ranked = regions(view, group, rooms, preferred, view.below(layer, cell, preferred))
        for _, chosen in budget.capped(takewhile(is_better, ranked), budget.REGIONS):
            if not budget.spend(100):
                return
            yield packed(cell, chosen)

    for tries, cell in enumerate(budget.ration(cells, budget.FREE_CELLS, 400)):
        _, region = locality.cheapest(layer, cell, main.count)
        firsts = (view.layers[preferred].edges[list(region)] + view.start).tolist()
        bound = domain_counts(view, [], preferred, [*group.anchors, *firsts])
        if best and best[0] <= bound:
            break
        if best and tries >= budget.CELLS_COMPARED:
            budget.incomplete = True
            break
        for placed in filter(None, placements(cell)):
            used = domain_counts(view, placed, preferred, group.anchors)
            if best is None or used < best[0]:
                best = used, placed
            if best[0] <= bound:
                break
    return best[1] if best else None


def _in_pods_of(main: Shape, other: Shape) -> int:
    """About how many pods of the main shape one of the other displaces."""
    return max(-(-other.needs.get(r, 0) // n) for r, n in main.needs.items())
