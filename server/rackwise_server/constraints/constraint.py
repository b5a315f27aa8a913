"""What a rule about nodes provides, so that placement, diagnosis and the commit check obey it."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from ..model.objects import Filters, Flavor
from ..model.values import Mask
from ..topology.fleet import Fleet


class NodeFilter(Struct, frozen=True, eq=False):
    """One test that a node must pass."""

    description: str
    """What the nodes that fail are, as in "3 nodes are cordoned"."""
    passing: Mask
    """By node id."""
    transient: bool = False
    """Whether a node passes again by itself once it is healthy."""


class Constraint(Protocol):
    """One kind of rule that keeps a pod off some nodes."""

    def compile(
        self, fleet: Fleet, filters: Filters, flavors: tuple[Flavor, ...]
    ) -> Iterable[NodeFilter]:
        """The tests for a pod with these filters, in these flavors."""

    def wakes_on(self, filters: Filters) -> Iterable[str]:
        """The node labels whose change could let such a pod onto a node."""
        return ()
