"""Places pod sets that lie in different trees, whose flavors may share nodes.

Each tree is placed in turn and sees what the ones before it took. If the later ones then have no
room, any answer gives the first fewer pods of some shape on some shared node. So each of those
counts is capped in turn, and the first tree is placed again.
"""

from itertools import islice, permutations

import numpy as np
from msgspec.structs import replace

from ..model.values import FrozenMap
from ..state.capacity import Capacity, Load, load_of
from ..topology.tree import Tree
from .budget import Budget
from .layout import Group, Layout, Shape
from .multi_shape import place_group
from .tree_view import GroupPlacement, TreeView

TreePlacements = list[tuple[Tree, GroupPlacement]]


def place_layout(layout: Layout, capacity: Capacity, budget: Budget) -> TreePlacements | None:
    for order in islice(permutations(layout), budget.ORDERS):
        found: TreePlacements = []
        for tree, group in order:
            view = TreeView.of(tree, capacity.taking(load_in(found)) if found else capacity)
            if (placed := place_group(group, view, budget)) is None:
                break
            found.append((tree, placed))
        else:
            return found
        if not found:  # One tree does not fit even alone.
            return None
    return _backtrack(layout, capacity, budget)


def load_in(by_tree: TreePlacements) -> Load:
    runs = ((tree, each) for tree, placed in by_tree for each in placed)
    return load_of((tree.order[s.positions], s.counts, s.shape.needs) for tree, s in runs)


def _backtrack(layout: Layout, capacity: Capacity, budget: Budget) -> TreePlacements | None:
    if not layout:
        return []
    (tree, group), rest = layout[0], layout[1:]
    shared = np.zeros(capacity.size, np.bool_)
    for shape in (shape for _, later in rest for shape in later.shapes):
        shared |= shape.mask
    stack: list[FrozenMap[tuple[Shape, int], int]] = [FrozenMap()]
    seen = set(stack)
    for _ in budget.capped(iter(stack.__len__, 0), budget.TREE_RETRIES):
        if not budget.spend(100):
            break
        if (placed := _place_capped(tree, group, capacity, caps := stack.pop(), budget)) is None:
            continue
        left = capacity.taking(load_in([(tree, placed)]))
        if (others := _backtrack(rest, left, budget)) is not None:
            return [(tree, placed), *others]
        for each in placed:
            for node_id, count in zip(tree.order[each.positions].tolist(), each.counts):
                tighter = FrozenMap({**caps, (each.shape, node_id): count - 1})
                if shared[node_id] and tighter not in seen:
                    seen.add(tighter)
                    stack.append(tighter)
    return None


def _place_capped(
    tree: Tree, group: Group, capacity: Capacity, caps: dict[tuple[Shape, int], int], budget: Budget
) -> GroupPlacement | None:
    """Places with at most so many pods of a shape on a node, as a resource that only it needs."""
    names = {shape: f"\0{index}" for index, shape in enumerate(group.shapes)}
    rows = {name: np.full(capacity.size, s.count, np.int64) for s, name in names.items()}
    for (shape, node_id), cap in caps.items():
        rows[names[shape]][node_id] = cap
    twins = {shape: replace(shape, needs={**shape.needs, n: 1}) for shape, n in names.items()}
    originals = {twin: shape for shape, twin in twins.items()}

    def twin_of(group: Group) -> Group:
        shapes = [twins[shape] for shape in group.shapes]
        return replace(group, shapes=shapes, members=[twin_of(m) for m in group.members])

    view = TreeView.of(tree, replace(capacity, free={**capacity.free, **rows}))
    placed = place_group(twin_of(group), view, budget)
    return placed and [replace(each, shape=originals[each.shape]) for each in placed]
