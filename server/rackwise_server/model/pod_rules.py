"""Rules on where a pod may be among other pods. See PodRule in objects.proto."""

from enum import IntEnum

from msgspec import Struct

from .selectors import Selector, selects
from .values import Labels


class RuleKind(IntEnum):
    AFFINITY = 1
    ANTI_AFFINITY = 2
    SPREAD = 3
    EXCLUSIVE = 4


class PodRule(Struct, frozen=True, cache_hash=True):
    kind: RuleKind
    topology_key: str
    selector: Selector
    namespaces: tuple[str, ...] = ()
    all_namespaces: bool = False
    max_skew: int = 0
    min_domains: int = 0
    ignores_node_affinity: bool = False
    honors_taints: bool = False
    size: int = 0

    @property
    def repels(self) -> bool:
        """Whether it keeps the pods that it matches out of its pod's domain."""
        return self.kind in (RuleKind.ANTI_AFFINITY, RuleKind.EXCLUSIVE)

    def matches(self, namespace: str, labels: Labels) -> bool:
        """Whether it is about this pod. Its own namespace must have been filled in."""
        in_scope = self.all_namespaces or namespace in self.namespaces
        return in_scope and selects(self.selector, labels)
