"""Seats pod sets that lie in different trees, whose flavors may share nodes.

Each tree is seated in turn and sees what the ones before it took. If the later ones then have no
room, any answer gives the first fewer pods of some shape on some shared node. So each of those is
capped in turn, and the first is seated again.
"""

from dataclasses import replace
from itertools import islice, permutations

import numpy as np

from ..model.values import FrozenMap
from ..state.table import Deltas, Rows, shifted
from ..topology.tree import Tree
from .layout import Group, Layout, Shape
from .multi_shape import seat_group
from .tree_view import Budget, Seating, TreeView

_MOST_ORDERS = 6
_MOST_RETRIES = 64

Seatings = list[tuple[Tree, Seating]]


def seat_across(layout: Layout, free: Rows, effort: Budget) -> Seatings | None:
    for order in islice(permutations(layout), _MOST_ORDERS):
        seatings, left = [], free
        for tree, group in order:
            if (seating := seat_group(group, TreeView.of(tree, left), effort)) is None:
                break
            seatings.append((tree, seating))
            left = less_seating(left, tree, seating)
        else:
            return seatings
        if not seatings:
            return None
    return _backtrack(layout, free, effort)


def less_seating(free: Rows, tree: Tree, seating: Seating) -> Rows:
    taken = Deltas()
    for seated in seating:
        for slot, count in zip(tree.order[seated.positions].tolist(), seated.counts):
            taken.add_pods(slot, seated.shape.requests, -count)
    return shifted(free, taken, len(seating[0].shape.mask))


def _backtrack(layout: Layout, free: Rows, effort: Budget) -> Seatings | None:
    if not layout:
        return []
    (tree, group), rest = layout[0], layout[1:]
    shared = np.zeros(len(group.shapes[0].mask), np.bool_)
    for shape in (shape for _, later in rest for shape in later.shapes):
        shared |= shape.mask
    stack: list[FrozenMap[tuple[Shape, int], int]] = [FrozenMap()]
    seen = set(stack)
    for _ in range(_MOST_RETRIES):
        if not stack or not effort.spend(100):
            return None
        if (seating := _seat_capped(tree, group, free, caps := stack.pop(), effort)) is None:
            continue
        if (others := _backtrack(rest, less_seating(free, tree, seating), effort)) is not None:
            return [(tree, seating), *others]
        for seated in seating:
            for slot, count in zip(tree.order[seated.positions].tolist(), seated.counts):
                tighter = FrozenMap({**caps, (seated.shape, slot): count - 1})
                if shared[slot] and tighter not in seen:
                    seen.add(tighter)
                    stack.append(tighter)
    effort.incomplete |= bool(stack)
    return None


def _seat_capped(
    tree: Tree, group: Group, free: Rows, caps: dict[tuple[Shape, int], int], effort: Budget
) -> Seating | None:
    """A cap is a resource that only one shape needs."""
    names = {shape: f"\0{index}" for index, shape in enumerate(group.shapes)}
    rows = {name: np.full(len(s.mask), s.count, np.int64) for s, name in names.items()}
    for (shape, slot), cap in caps.items():
        rows[names[shape]][slot] = cap
    twins = {s: replace(s, requests=FrozenMap({**s.requests, n: 1})) for s, n in names.items()}
    originals = {twin: shape for shape, twin in twins.items()}

    def twin_of(group: Group) -> Group:
        shapes = [twins[shape] for shape in group.shapes]
        return replace(group, shapes=shapes, members=[twin_of(m) for m in group.members])

    seating = seat_group(twin_of(group), TreeView.of(tree, {**free, **rows}), effort)
    return seating and [replace(seated, shape=originals[seated.shape]) for seated in seating]
