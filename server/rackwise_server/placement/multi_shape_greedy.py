"""Packs several shapes that are too numerous for the exact search, where no order of them fits.

Node by node, it takes the mix of pods that is worth the most. A shape is worth more the further it
lags, so that all run out together. If some are left over, their price goes up and it starts again.
It knows no rule below the cell that it fills, but for slices that are bound to one node.
"""

from collections.abc import Sequence

import numpy as np

from ..model.values import Floats, Ints
from ..state.capacity import pods_that_fit
from .budget import Budget
from .distribute import step_at
from .layout import Group, Shape
from .tree_view import GroupPlacement, ShapePlacement, TreeView

_BATCHES = 128
"""Like nodes are filled in batches, so that a round takes about this many choices."""

_Kind = tuple[Ints, Ints]
"""Like nodes, and the mixes that each could take."""


def as_matrices(shapes: Sequence[Shape], view: TreeView) -> tuple[Ints, Ints, Ints]:
    """Needs by shape and resource, free room by node and resource, and slots by node and shape."""
    resources = sorted({resource for shape in shapes for resource in shape.needs})
    needs = np.array([[shape.needs.get(r, 0) for r in resources] for shape in shapes])
    free = np.maximum([view.free(resource) for resource in resources], 0).T
    return needs, free, np.array([np.minimum(view.slots(s), s.count) for s in shapes]).T


def place_greedily(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    shapes = group.shapes
    layers = [inner.required for inner in group.walk()]
    layers += [at for shape in shapes for at, _ in shape.slices if at]
    if any(layer is not None and layer < view.top for layer in layers):
        return None
    needs, free, most = as_matrices(shapes, view)
    steps = [step_at(shape.slices, 0) for shape in shapes]
    alike: dict[bytes, list[int]] = {}
    for node in np.flatnonzero(most.any(axis=1)).tolist():
        alike.setdefault(free[node].tobytes() + most[node].tobytes(), []).append(node)
    kinds: list[_Kind] = []
    for nodes in alike.values():
        mixes = _mixes(needs, free[nodes[0]], most[nodes[0]], steps)
        if mixes is None or not budget.spend(10 + len(mixes) // 50):
            return None
        kinds.append((np.array(nodes), mixes))
    kinds.sort(key=lambda kind: len(kind[1]))  # Those with the least choice choose first.

    counts = np.array([shape.count for shape in shapes])
    scarcity = (counts @ needs.astype(float)) / np.maximum(free.sum(axis=0, dtype=float), 1) ** 2
    prices = needs @ scarcity
    for done in range(budget.GREEDY_ROUNDS):
        if not budget.spend(2 * (_BATCHES + len(kinds))):
            break
        pods = _fill(kinds, counts, prices, len(free), urgency=done % 3 + 1)
        if not (left := counts - pods.sum(axis=0)).any():
            used = [np.flatnonzero(column) for column in pods.T]
            return [
                ShapePlacement(shape, (nodes + view.start).tolist(), column[nodes].tolist())
                for shape, nodes, column in zip(shapes, used, pods.T)
            ]
        prices = prices * (1 + 0.1 * (left > 0) + left / counts)
    return None


def _mixes(needs: Ints, free: Ints, most: Ints, steps: Sequence[int]) -> Ints | None:
    """Each vector of counts that fits the node and has no room for more of the last shape."""
    mixes, left = np.zeros((1, 0), np.int64), free[None, :]
    for index, (need, step) in enumerate(zip(needs, steps)):
        fits = np.minimum(pods_that_fit(left.T, need), most[index]) // step
        rows = np.arange(len(fits))
        if index < len(steps) - 1:
            if (fits + 1).sum() > Budget.MIXES:
                return None
            rows = rows.repeat(fits + 1)
            fits = np.arange(len(rows)) - rows.searchsorted(rows)
        mixes = np.column_stack([mixes[rows], fits * step])
        left = left[rows] - mixes[:, -1:] * need
    return mixes


def _fill(kinds: Sequence[_Kind], counts: Ints, prices: Floats, size: int, urgency: int) -> Ints:
    """For each node, its pods of each shape."""
    pods, left = np.zeros((size, len(counts)), np.int64), counts.copy()
    unfilled = sum(len(nodes) for nodes, _ in kinds)
    for nodes, mixes in kinds:
        at = 0
        while at < len(nodes) and left.any():
            lag = left / counts
            useful = np.minimum(mixes, left)
            mix = useful[(useful * (prices * (1 + urgency * lag / lag.max()))).sum(axis=1).argmax()]
            times = (left[mix > 0] // mix[mix > 0]).min(initial=1 + 4 * unfilled // _BATCHES)
            batch = nodes[at : at + times]
            pods[batch] = mix
            left, at, unfilled = left - mix * len(batch), at + len(batch), unfilled - len(batch)
    return pods
