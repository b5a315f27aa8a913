"""The queue tree, with a share, a floor and a ceiling for each flavor and resource of each queue.

Both quota models come down to those three. A share is what a queue may use without borrowing, a
floor is what stays reserved for it while it is idle, and a ceiling is the most that it may use.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from ..model.objects import Queue, ResourceGroup, VictimRule
from ..model.reasons import Code, Reason
from ..model.selectors import Selector
from ..model.values import PODS, FlavorResource, FrozenMap, Labels, add_into

MAX_DEPTH = 64

_BUILT_IN = [
    Queue(name, parent, True, within_queue=VictimRule.LOWER_PRIORITY, reclaim=VictimRule.ANY)
    for name, parent in (("root", ""), ("default", "root"))
]


class QueueNode(Struct, eq=False):
    """A queue in its place in the tree. Only `build_queue_tree` writes to it."""

    name: str
    spec: Queue
    listed: bool = True
    """False for a built-in queue, and for a parent that exists only by being named."""
    path: tuple[QueueNode, ...] = ()
    """Itself, then each ancestor up to the root."""
    children: list[QueueNode] = []
    share: dict[FlavorResource, int] = {}
    """An absent key differs from a share of 0."""
    floor: dict[FlavorResource, int] = {}
    guarantee: dict[FlavorResource, int] = {}
    ceiling: dict[FlavorResource, int] = {}
    reserving: dict[FlavorResource, list[QueueNode]] = {}
    """The children with a floor in their subtree."""
    groups: tuple[ResourceGroup, ...] = ()
    sole_flavors: Labels | None = None
    """Each resource's flavor, if there is no choice."""
    fault: Reason | None = None
    """Why nothing can start under it."""
    node_selector: Selector = ()
    """Its own, or its nearest ancestor's."""
    by_weight: bool = False
    """Its tree has no shares but those that `planner.passing_limits` works out from the weights."""
    reclaims: bool = False
    reclaims_while_borrowing: bool = False
    """These two say whether it, or a queue below it, may evict from others."""
    lasting: QueueNode | None = None
    """In a copy whose limits hold only for one plan, the queue as it is otherwise."""
    limited_because: str = ""

    def limited(
        self, share: dict[FlavorResource, int], ceiling: Mapping[FlavorResource, int], why: str = ""
    ) -> QueueNode:
        """A copy of a leaf, with another share and lower ceilings."""
        lower = {key: n for key, n in ceiling.items() if n < self.ceiling.get(key, n + 1)}
        copy = replace(self, share=share, ceiling=self.ceiling | lower, lasting=self)
        copy.path, copy.limited_because = (copy, *self.path[1:]), why if lower else ""
        return copy

    def is_metered(self, key: FlavorResource) -> bool:
        """Whether its use counts: not that of pods, or of an unlimited resource, without quota."""
        is_free = key[1] == PODS or key[1].startswith(self.spec.unlimited_prefixes)
        return not is_free or any(key in above.spec.quotas for above in self.path)

    @property
    def default_time_limit(self) -> float:
        """Its own, or its nearest ancestor's."""
        for above in self.path:
            if above.spec.default_time_limit < inf:
                return above.spec.default_time_limit
        return inf

    @property
    def root(self) -> QueueNode:
        return self.path[-1]

    def branch(self, other: QueueNode) -> tuple[QueueNode, ...]:
        """Its path, short of the first queue that is on the other's path too."""
        return tuple(queue for queue in self.path if queue not in other.path)

    def leaves(self) -> Iterator[QueueNode]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


QueueTree = Mapping[str, QueueNode]


def build_queue_tree(specs: Mapping[str, Queue]) -> QueueTree:
    queues = {name: QueueNode(name, spec) for name, spec in specs.items()}
    for spec in specs.values():
        if spec.parent and not spec.divided and spec.parent not in queues:
            queues[spec.parent] = QueueNode(spec.parent, Queue(spec.parent), listed=False)
    if "root" not in queues or queues["root"].spec.divided:
        for spec in _BUILT_IN:
            queues.setdefault(spec.name, QueueNode(spec.name, spec, listed=False))
    queues = dict(sorted(queues.items()))
    for queue in queues.values():
        _set_path(queue, queues)
        if len(queue.path) > 1:
            queue.path[1].children.append(queue)
    for queue in sorted(queues.values(), key=lambda queue: -len(queue.path)):
        _set_limits(queue)
        _set_rights(queue)
    weighed = {q.root for q in queues.values() if q.spec.shares_by_weight and q.spec.divided}
    for queue in queues.values() if weighed else ():
        if any(quota.share is not None for quota in queue.spec.quotas.values()):
            weighed.discard(queue.root)
    for queue in queues.values():
        queue.by_weight = queue.root in weighed
        queue.node_selector = next(filter(None, (q.spec.node_selector for q in queue.path)), ())
    return queues


def _set_path(queue: QueueNode, queues: QueueTree) -> None:
    path = [queue]
    while (name := path[-1].spec.parent) and not queue.fault:
        parent = queues.get(name)
        if parent is None:
            queue.fault = Reason(Code.DANGLING, f"its ancestor {name} does not exist; add it")
        elif parent in path:
            queue.fault = Reason(Code.CYCLE, f"{name} is its own ancestor; change a parent")
        elif parent.spec.divided != queue.spec.divided:
            message = f"its ancestor {name} has another quota model; use one throughout a tree"
            queue.fault = Reason(Code.MIXED_QUOTA_MODELS, message)
        elif len(path) >= MAX_DEPTH:
            message = f"it is more than {MAX_DEPTH} queues deep; flatten the tree"
            queue.fault = Reason(Code.LIMIT_EXCEEDED, message)
        else:
            path.append(parent)
    queue.path = (queue,) if queue.fault else tuple(path)


def _set_rights(queue: QueueNode) -> None:
    """Those of its children must be set already."""
    if below := queue.children:
        queue.reclaims = any(child.reclaims for child in below)
        queue.reclaims_while_borrowing = any(child.reclaims_while_borrowing for child in below)
    elif queue.spec.reclaim is not VictimRule.NEVER:
        queue.reclaims, queue.reclaims_while_borrowing = True, queue.spec.while_borrowing


def _set_limits(queue: QueueNode) -> None:
    """Works out its shares, floors and ceilings. Those of its children must be set already."""
    spec = queue.spec
    for key, quota in spec.quotas.items():
        if quota.share is not None or quota.guarantee is not None or not spec.divided:
            queue.share[key] = max(quota.share or 0, quota.guarantee or 0)
    for child in queue.children:
        for key in child.floor.keys() | child.reserving.keys():
            queue.reserving.setdefault(key, []).append(child)
        if not spec.divided:
            add_into(queue.share, child.share)
    for key, quota in spec.quotas.items():
        share = queue.share.get(key, 0)
        kept = 0 if quota.lending_limit is None else share - quota.lending_limit
        if floor := max(kept, quota.guarantee or 0):
            queue.floor[key] = floor
        if quota.guarantee:
            queue.guarantee[key] = quota.guarantee
        borrowing = None if quota.borrowing_limit is None else share + quota.borrowing_limit
        if ceilings := [limit for limit in (quota.ceiling, borrowing) if limit is not None]:
            queue.ceiling[key] = min(ceilings)
    if queue is queue.root and not spec.divided:
        for key, share in queue.share.items():
            queue.ceiling[key] = min(share, queue.ceiling.get(key, share))
    flavors = tuple(dict.fromkeys(flavor for flavor, _ in spec.quotas))
    resources = tuple(dict.fromkeys(resource for _, resource in spec.quotas))
    implied = (ResourceGroup(resources, flavors),) if resources else ()
    queue.groups = spec.resource_groups or implied
    if all(len(group.flavors) == 1 for group in queue.groups):
        sole = {
            resource: group.flavors[0] for group in queue.groups for resource in group.resources
        }
        queue.sole_flavors = FrozenMap(sole if any(sole.values()) else ())
