"""Decides exactly whether pods of several shapes fit together.

For each cell it finds every vector of pod counts, one count a shape, that the cell can seat. A set
of vectors is one big integer with a bit for each, spaced so that adding vectors is a shift. Every
rule then has the same form: at its layer, only some vectors are allowed. A slice allows multiples
of its size, and a required level all of a group or none of it.

The integers grow with the product of the counts. Where they are large, blending is tried first.
Past a size the search is not made, and the plan says that it is incomplete.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from ..model.values import Mask
from .layout import Group
from .multi_shape_greedy import seat_blended
from .tree_view import Budget, Seated, Seating, TreeView

_FEW_BITS = 1 << 14
_MOST_BITS = 1 << 21
_BITS_PER_STEP = 1 << 14


class _OutOfStepsError(Exception):
    pass


def seat_exactly(group: Group, floor: TreeView, effort: Budget) -> Seating | None:
    bits = prod(2 * shape.count + 1 for shape in group.shapes)
    if bits > _FEW_BITS and (seating := seat_blended(group, floor, effort)):
        return seating
    if bits > _MOST_BITS:
        effort.incomplete = True
        return None
    try:
        return _Search(group, floor, effort).run()
    except _OutOfStepsError:
        return None


class _Search:
    def __init__(self, group: Group, floor: TreeView, effort: Budget) -> None:
        self.shapes, self.floor, self.effort = group.shapes, floor, effort
        # With room for twice each count, a sum of two vectors never carries into the next shape.
        self.sizes = [2 * shape.count + 1 for shape in self.shapes]
        self.strides = [prod(self.sizes[:index]) for index in range(len(self.sizes))]
        self.goal = sum(shape.count * stride for shape, stride in zip(self.shapes, self.strides))
        self.cost = 1 + self.goal // _BITS_PER_STEP
        self._spend(20 + 8 * self.cost + len(floor.slots) // 4)
        self.box, self.allowed = self._rules(group)

        resources = sorted({resource for shape in self.shapes for resource, _ in shape.needs()})
        self.needs = [[dict(shape.needs()).get(r, 0) for r in resources] for shape in self.shapes]
        most = [np.minimum(floor.seats(shape), shape.count) for shape in self.shapes]
        self.most = list(zip(*(column.tolist() for column in most)))
        self.free = list(zip(*(floor.free(resource).tolist() for resource in resources)))
        self.of_node: dict[object, int] = {}
        self.trails: dict[tuple[int, int], list[tuple[int, int, int]]] = {}

    def _spend(self, steps: int) -> None:
        if not self.effort.spend(steps):
            raise _OutOfStepsError

    def _rules(self, group: Group) -> tuple[int, dict[int, int]]:
        """The vectors within the counts, and those allowed at each layer that has a rule."""
        index = np.arange(self.goal + 1)
        counts = {s: index // d % n for s, d, n in zip(self.shapes, self.strides, self.sizes)}
        box: Mask = np.logical_and.reduce([counts[shape] <= shape.count for shape in self.shapes])
        layers = {0: box, self.floor.top: box}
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

        return packed(box), {at: packed(m) for at, m in layers.items() if at <= self.floor.top}

    def run(self) -> Seating | None:
        if not self._vectors(self.floor.top, 0) >> self.goal & 1:
            return None
        seating = [Seated(shape, [], []) for shape in self.shapes]
        for node, vector in sorted(self._hand_down(self.floor.top, 0, self.goal)):
            for seated, stride, size in zip(seating, self.strides, self.sizes):
                if count := vector // stride % size:
                    seated.positions.append(self.floor.start + node)
                    seated.counts.append(count)
        return seating

    def _lower(self, layer: int) -> int:
        return max(at for at in self.allowed if at < layer)

    def _vectors(self, layer: int, cell: int) -> int:
        if not layer:
            return self._node_vectors(cell)
        lower = self._lower(layer)
        trail = self.trails[layer, cell] = []
        reached, adds_nothing = 1, {1}
        for child in range(*self.floor.below(layer, cell, lower)):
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
        if not any(most := self.most[node]):
            return 1
        if (key := (most, self.free[node])) not in self.of_node:
            self.of_node[key] = self._enumerate(len(most) - 1, most, key[1]) & self.allowed[0]
        return self.of_node[key]

    def _enumerate(self, index: int, most: Sequence[int], free: Sequence[int]) -> int:
        needs = self.needs[index]
        fits = min(most[index], *(max(0, left) // n for left, n in zip(free, needs) if n))
        if not index:
            return (2 << fits) - 1
        self._spend((fits + 1) * self.cost)
        vectors = 0
        for count in range(fits + 1):
            left = [amount - count * n for amount, n in zip(free, needs)]
            vectors |= self._enumerate(index - 1, most, left) << count * self.strides[index]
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
