"""A gang's shapes, each with the domains that it must lie in."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from ..model.values import PODS, Mask
from ..placement.layout import Group, Layout, Shape
from ..state.capacity import Capacity
from ..topology.tree import Tree
from .bounds import DomainBounds
from .candidates import CandidateTable


class Target(Struct, frozen=True):
    """One shape, and the groups around it that require a layer, the outermost first."""

    tree: Tree
    shape: Shape
    within: list[tuple[Group, int]]

    def bounds(self, capacity: Capacity, table: CandidateTable, eligible: Mask) -> DomainBounds:
        return DomainBounds(self.tree, capacity, self.shape, self.layer, table, eligible)

    @property
    def layer(self) -> int:
        return min([len(self.tree.layers) - 1, *(layer for _, layer in self.within)])


def targets_of(layout: Layout, asked: Mapping[str, int]) -> list[Target]:
    """The layout's shapes, the one that asks for most first."""
    targets = (target for tree, root in layout for target in _targets(tree, root, []))
    return sorted(targets, key=lambda target: -_weight(target.shape, asked))


def _targets(tree: Tree, group: Group, within: list[tuple[Group, int]]) -> Iterator[Target]:
    if group.required is not None:
        within = [*within, (group, group.required)]
    if not group.members:
        yield Target(tree, group.shapes[0], within)
    for member in group.members:
        yield from _targets(tree, member, within)


def _weight(shape: Shape, asked: Mapping[str, int]) -> float:
    """How much of the gang the shape is."""
    return sum(
        shape.count * n / asked[r] for r, n in shape.needs.items() if r in asked and r != PODS
    )
