"""Decides exactly whether pods of several shapes fit together.

For each cell it finds every vector of pod counts, one count a shape, that the cell can hold. A set
of vectors is one big integer with a bit for each, spaced so that adding vectors is a shift. Every
rule then has the same form: at its layer, only some vectors are allowed. A slice allows multiples
of its size, and a required level all of a group or none of it.

The integers grow with the product of the counts. Past a size the search is not made, and the plan
says that it is incomplete.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from ..model.values import Ints, Mask
from ..state.capacity import pods_that_fit
from .budget import Budget
from .layout import Group
from .multi_shape_greedy import as_matrices
from .tree_view import GroupPlacement, ShapePlacement, TreeView

_BITS_PER_STEP = 1 << 14


class _OutOfStepsError(Exception):
    """Unwinds the search."""


def bits_needed(group: Group) -> int:
    return prod(2 * shape.count + 1 for shape in group.shapes)


def place_exactly(group: Group, view: TreeView, budget: Budget) -> GroupPlacement | None:
    if bits_needed(group) > budget.EXACT_BITS:
        budget.incomplete = True
        return None
    try:
        return _Search(group, view, budget).run()
    except _OutOfStepsError:
        return None


class _Search:
    """Sums the vectors upward, keeping a trail by which the goal is then split downward."""

    def __init__(self, group: Group, view: TreeView, budget: Budget) -> None:
        self.shapes, self.view, self.budget = group.shapes, view, budget
        # With room for twice each count, a sum of two vectors never carries into the next shape.
        self.sizes = [2 * shape.count + 1 for shape in self.shapes]
        self.strides = [prod(self.sizes[:index]) for index in range(len(self.sizes))]
        self.goal = sum(shape.count * stride for shape, stride in zip(self.shapes, self.strides))
        self.cost = 1 + self.goal // _BITS_PER_STEP
        self._spend(20 + 8 * self.cost + len(view.node_ids) // 4)
        self.box, self.allowed = self._rules(group)

        self.needs, self.free, self.most = as_matrices(self.shapes, view)
        self.usable = set(np.flatnonzero(self.most.any(axis=1)).tolist())
        self.of_node: dict[object, int] = {}
        self.trails: dict[tuple[int, int], list[tuple[int, int, int]]] = {}

    def _spend(self, steps: int) -> None:
        if not self.budget.spend(steps):
            raise _OutOfStepsError

    def _rules(self, group: Group) -> tuple[int, dict[int, int]]:
        """The vectors within the counts, and those allowed at each layer that has a rule."""
        index = np.arange(self.goal + 1)
        counts = {s: index // d % n for s, d, n in zip(self.shapes, self.strides, self.sizes)}
        box: Mask = np.logical_and.reduce([counts[shape] <= shape.count for shape in self.shapes])
        layers = {0: box, self.view.top: box}
        for shape in self.shapes:
            for layer, size in shape.slices:
                layers[layer] = layers.get(layer, box) & (counts[shape] % size == 0)
        for inner in group.walk():
            if inner.required is not None:
                total = np.sum([counts[shape] for shape in inner.shapes], axis=0)
                whole = (total == 0) | (total == sum(shape.count for shape in inner.shapes))
                layers[inner.required] = layers.get(inner.required, box) & whole

        def packed(mask: Mask) -> int:
            return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")

        return packed(box), {at: packed(m) for at, m in layers.items() if at <= self.view.top}

    def run(self) -> GroupPlacement | None:
        if not self._vectors(self.view.top, 0) >> self.goal & 1:
            return None
        placed = [ShapePlacement(shape, [], []) for shape in self.shapes]
        for node, vector in sorted(self._hand_down(self.view.top, 0, self.goal)):
            for each, stride, size in zip(placed, self.strides, self.sizes):
                if count := vector // stride % size:
                    each.positions.append(self.view.start + node)
                    each.counts.append(count)
        return placed

    def _lower(self, layer: int) -> int:
        return max(at for at in self.allowed if at < layer)

    def _vectors(self, layer: int, cell: int) -> int:
        """The vectors that a cell can hold: the allowed sums of one from each child."""
        if not layer:
            return self._node_vectors(cell)
        lower = self._lower(layer)
        trail = self.trails[layer, cell] = []
        reached, adds_nothing = 1, {1}
        for child in range(*self.view.below(layer, cell, lower)):
            if (theirs := self._vectors(lower, child)) in adds_nothing:
                continue
            small, large = sorted((reached, theirs), key=int.bit_count)
            self._spend(1 + small.bit_count() * self.cost // 4)
            total = 0
            for vector in _members(small):
                total |= large << vector
            total &= self.box
            if total == reached:
                adds_nothing.add(theirs)
                continue
            trail.append((child, reached, theirs))
            reached = total
            if reached >> self.goal & 1:
                break
        return reached & self.allowed[layer]

    def _node_vectors(self, node: int) -> int:
        if node not in self.usable:
            return 1
        most, free = self.most[node], self.free[node]
        if (key := most.tobytes() + free.tobytes()) not in self.of_node:
            vectors = self._enumerate(len(most) - 1, most, free, int(most[-1]))
            self.of_node[key] = vectors & self.allowed[0]
        return self.of_node[key]

    def _enumerate(self, index: int, most: Ints, free: Ints, fit: int) -> int:
        """The vectors of the shapes up to `index` that fit in `free`. Of that one, `fit` do."""
        if not index:
            return (2 << fit) - 1
        self._spend((fit + 1) * self.cost)
        left = free - np.arange(fit + 1)[:, None] * self.needs[index]
        fits = np.minimum(pods_that_fit(left.T, self.needs[index - 1]), most[index - 1]).tolist()
        vectors = 0
        for count, rest in enumerate(left):
            below = self._enumerate(index - 1, most, rest, fits[count])
            vectors |= below << count * self.strides[index]
        return vectors

    def _hand_down(self, layer: int, cell: int, vector: int) -> Iterator[tuple[int, int]]:
        if not layer:
            yield cell, vector
            return
        for child, before, theirs in reversed(self.trails[layer, cell]):
            # A share that is too large in some count leaves a vector outside the box.
            share = next(v for v in _members(theirs) if v <= vector and before >> vector - v & 1)
            if share:
                yield from self._hand_down(self._lower(layer), child, share)
                vector -= share


def _members(vectors: int) -> Iterator[int]:
    while vectors:
        lowest = vectors & -vectors
        yield lowest.bit_length() - 1
        vectors ^= lowest
