"""The most room and quota that a waiting gang could have, worked out without planning it.

That is what is free, the holds that it might take, and all the work that it might evict. The rules
of preemption are applied loosely and in its favour, so a gang that needs more has no plan.
"""

from collections.abc import Callable, Hashable, Sequence
from math import inf
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import eligible
from ..model.values import PODS, FlavorResource, Ints, Mask
from ..preemption.candidates import CandidateCache
from ..preemption.policy import priority_bar
from ..quota.tree import QueueNode
from ..state.capacity import pods_that_fit
from ..state.snapshot import Snapshot
from ..state.table import add_at
from .backlog import Profile

T = TypeVar("T")


class Reach(Struct, frozen=True):
    """The running work and the holds that a gang might take."""

    queue: str = ""
    own: float = -inf
    """Priorities below this, in its own queue."""
    borrowers: float = -inf
    """Priorities below this, in the other queues of its tree that borrow."""
    holders: tuple[str, ...] = ()


class Room(Struct, frozen=True):
    """The nodes with room for the smallest of some pods, and what could be free on them."""

    rows: Sequence[Ints]
    cells: Sequence[Ints]
    """For each tree that has the required level, the cell of each node."""

    def slots(self, pod: Sequence[int]) -> int:
        """The most pods of this size that one domain could take."""
        if not len(self.rows[0]):
            return 0
        fit = pods_that_fit(self.rows, pod)
        return int(max((np.bincount(cells, fit).max() for cells in self.cells), default=fit.sum()))


class Headroom:
    """The bounds in one snapshot. It keeps what it works out, since many queues ask the same."""

    def __init__(self, snapshot: Snapshot, candidates: CandidateCache) -> None:
        self.snapshot, self._candidates = snapshot, candidates
        self._lowest = min(snapshot.running_priorities, default=inf)
        self._known: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        value: T | None = self._known.get(key)
        return self._known.setdefault(key, work_out()) if value is None else value

    def reach(self, profile: Profile, priority: int, totals: Sequence[int]) -> Reach:
        """What a gang of at most this priority, that needs at least these totals, might take."""
        snapshot, queue = self.snapshot, self.snapshot.queues.get(profile.queue)
        if profile.growing:
            return Reach()
        own = others = -inf
        if not profile.never_preempts:
            own = priority_bar(queue.spec.within_queue, priority) if queue else priority
        running = self._if_any(Reach(profile.queue, own)) if own > self._lowest else Reach()
        if queue and len(queue.path) > 1 and not profile.never_preempts:
            others = priority_bar(queue.spec.reclaim, priority)
        if queue and (others > self._lowest or (others > -inf and snapshot.holders)):
            freed = self._freed(profile.resources, running)[1]
            asked = {r: total - n for r, total, n in zip(profile.resources, totals, freed)}
            if not self._may_reclaim(queue, asked):
                others = priority if queue.spec.while_borrowing else -inf
            if others > self._lowest:
                running = self._if_any(Reach(profile.queue, running.own, others))
        holders = []
        for holder in snapshot.holders.values():
            same = holder.queue_key == profile.queue
            if holder.priority < (own if same else others) or (
                holder.is_gathering
                and (
                    running != Reach()
                    or holder.priority < priority
                    or (queue and not same and self._is_within_share(queue, profile, totals))
                )
            ):
                holders.append(holder.name)
        return replace(running, holders=tuple(holders)) if holders else running

    def _if_any(self, reach: Reach) -> Reach:
        return reach if self._evictable(reach).any() else Reach()

    def _spare(self, queue: QueueNode, resource: str) -> float:
        """How much more the queue may run before it borrows."""
        keys, usage = _keys(queue, resource), self.snapshot.usage()
        if resource == PODS or (queue.spec.divided and not all(k in queue.share for k in keys)):
            return inf
        return sum(max(0, queue.share.get(key, 0) - usage.used(queue, key)) for key in keys)

    def _is_within_share(self, queue: QueueNode, profile: Profile, totals: Sequence[int]) -> bool:
        return all(n <= self._spare(queue, r) for r, n in zip(profile.resources, totals))

    def _may_reclaim(self, queue: QueueNode, asked: dict[str, float]) -> bool:
        """Whether it might have grounds against another queue. In a deep tree, assume so."""
        spare = {resource: self._spare(queue, resource) for resource in asked}
        within = [resource for resource, amount in asked.items() if amount <= spare[resource]]
        if len(queue.path) > 2 or len(within) == len(asked):
            return True
        if not self.snapshot.policy.fair_sharing:
            return False
        # Only the quota that it lacks need be within its share.
        if queue.sole_flavors is None or any(self._quota(queue, r) < spare[r] for r in within):
            return True
        flavors, root = queue.sole_flavors, queue.root
        charges = {(flavors.get(r, ""), r): int(n) for r, n in asked.items() if r != PODS}
        share = self.snapshot.usage().plus([(queue.name, charges, 1)]).dominant_share(queue)
        shares = map(self.snapshot.projected.quota.dominant_share, root.children)
        return share <= self._once(("richest", root), lambda: max(shares))

    def _evictable(self, reach: Reach) -> Mask:
        def work_out() -> Mask:
            table = self._candidates.table_for(self.snapshot)
            bars = np.full(len(table.queues), -inf)
            if reach.borrowers > -inf:
                root = self.snapshot.queues[reach.queue].root
                bars[self._once(("borrowers", root), lambda: self._borrowers(root))] = (
                    reach.borrowers
                )
            if reach.queue in table.queues:
                bars[table.queues[reach.queue]] = reach.own
            mask: Mask = table.rows["priority"] < bars[table.rows["queue"]]
            return mask

        return self._once(replace(reach, holders=()), work_out)

    def _borrowers(self, root: QueueNode) -> list[int]:
        """The queues of a tree that use more than their share of anything, by number."""
        snapshot, usage = self.snapshot, self.snapshot.usage()
        return [
            number
            for name, number in self._candidates.table_for(snapshot).queues.items()
            if (queue := snapshot.queues.get(name)) and queue.root is root
            if usage.borrows(queue, usage.keys_used(queue) - {("", PODS)} | queue.share.keys())
        ]

    def _freed(
        self, resources: tuple[str, ...], reach: Reach
    ) -> tuple[Sequence[Ints], list[float]]:
        """With all that is in reach gone: what is free on each node, and the quota given up."""

        def work_out() -> tuple[Sequence[Ints], list[float]]:
            held = [self.snapshot.holders[name].held for name in reach.holders]
            capacity = self.snapshot.projected.without(held)
            rows: Any = [capacity.row(resource) for resource in resources]
            quota = dict.fromkeys(resources, 0.0)
            charges = [(key, float(n)) for hold in held for key, n in hold.charges.items()]
            if reach.own > -inf or reach.borrowers > -inf:
                table, gone = self._candidates.table_for(self.snapshot), self._evictable(reach)
                entries = gone[table.entries["candidate"]].nonzero()[0]
                amounts = table.amounts(table.requested(resources), entries)
                add_at(rows := np.array(rows), table.entries["node"][entries], amounts)
                keys = (key for key in table.keys if key[1] in quota)
                charges += [(key, table.charged(key)[gone].sum(dtype=float)) for key in keys]
            for (_, resource), amount in charges:
                quota[resource] = quota.get(resource, 0.0) + amount * (1 + 1e-9)
            return rows, [quota[resource] for resource in resources]

        return self._once((resources, reach), work_out)

    def quota(self, profile: Profile, reach: Reach) -> list[float]:
        """The most of each resource that it could be charged."""
        if (queue := self.snapshot.queues.get(profile.queue)) is None:
            return []
        freed = self._freed(profile.resources, reach)[1]
        return [self._quota(queue, r) + more for r, more in zip(profile.resources, freed)]

    def _quota(self, queue: QueueNode, resource: str) -> float:
        if resource == PODS:
            return inf
        left = (self.snapshot.projected.quota.headroom(queue, k) for k in _keys(queue, resource))
        return sum(inf if amount is None else max(0, amount) for amount in left)

    def room(self, profile: Profile, reach: Reach, least: tuple[int, ...]) -> Room:
        """The room for pods that each take `least` or more."""
        snapshot, queue = self.snapshot, self.snapshot.queues.get(profile.queue)
        groups = queue.groups if queue else ()

        def work_out() -> Room:
            flavors = [[*filter(None, map(snapshot.flavor, group.flavors))] for group in groups]
            added = (t for some in flavors for flavor in some for t in flavor.tolerations)
            filters = replace(profile.filters, tolerations=(*profile.filters.tolerations, *added))
            mask = eligible(snapshot.fleet, filters, ())
            used = {resource for resource, amount in zip(profile.resources, least) if amount}
            for group, some in zip(groups, flavors):
                if "" not in group.flavors and some and not used.isdisjoint(group.resources):
                    each = [eligible(snapshot.fleet, filters, (flavor,)) for flavor in some]
                    mask = mask & np.logical_or.reduce(each)
            rows = self._freed(profile.resources, reach)[0]
            for row, amount in zip(rows, least):
                mask = mask & (row >= amount) if amount else mask
            nodes, level, cells = mask.nonzero()[0], profile.required, []
            for tree in snapshot.forest.trees.values() if len(nodes) else ():
                if level and (layer := tree.layer_of(level)) is not None:
                    cells.append(tree.layers[layer].cells_at(tree.positions(nodes)))
            return Room([row[nodes] for row in rows], cells)

        where = profile.resources, profile.filters, profile.required, groups
        return self._once((where, reach, least), work_out)


def _keys(queue: QueueNode, resource: str) -> list[FlavorResource]:
    """The flavors that the queue may charge a resource to."""
    groups = (group for group in queue.groups if resource in group.resources)
    return [(flavor, resource) for group in groups for flavor in group.flavors] or [("", resource)]
