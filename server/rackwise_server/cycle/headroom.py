"""The most room and quota that a waiting gang could have, worked out without planning it.

That is what is free, the holds that it might take, and all the work that it might evict. The rules
of preemption are applied loosely and in its favour, so a gang that needs more has no plan.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import inf, nextafter
from operator import le
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import eligible
from ..model.values import LAST_SECOND, PODS, FlavorResource, Ints, Mask
from ..planner.backfill import closed_nodes, reservations_against, with_backfill
from ..planner.booking import Future
from ..preemption.candidates import CandidateCache
from ..preemption.holds import gatherers_in_the_way
from ..preemption.policy import priority_bar
from ..quota.tree import QueueNode
from ..state.capacity import Capacity, pods_that_fit
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.table import add_at
from ..state.timeline import Trust, latest_end
from .backlog import Minimum, Profile

T = TypeVar("T")


class Reach(Struct, frozen=True):
    """The running work and the holds that a gang might take."""

    queue: str = ""
    own: float = -inf
    """Priorities below this, in its own queue."""
    borrowers: float = -inf
    """Priorities below this, in the other queues of its tree that borrow."""
    holders: tuple[str, ...] = ()

    def evicts(self) -> bool:
        return self.own > -inf or self.borrowers > -inf


NOBODY = Reach()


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
    """The bounds in one snapshot. It keeps what it works out, since many queues ask the same.

    With a `capacity`, they are of that alone: nothing more may be taken.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        candidates: CandidateCache,
        now: float,
        capacity: Capacity | None = None,
    ) -> None:
        self.snapshot, self._candidates, self.now = snapshot, candidates, now
        self._given, self._capacity = capacity, capacity or snapshot.promised
        self._lowest = min(snapshot.running_priorities, default=inf)
        self._known: dict[Hashable, Any] = {}
        self._quotas: dict[tuple[QueueNode, str, bool], float] = {}

    def is_for(self, snapshot: Snapshot, now: float) -> bool:
        return self.snapshot is snapshot and self.now == now

    def ending_at(self, queue: QueueNode | None, end: float) -> "Headroom":
        """As a queue's gang that would end then sees it, among bookings and reservations."""
        if (view := with_backfill(self.snapshot, queue, self.now, end)) is self.snapshot:
            return self
        return self._once(view, lambda: Headroom(view, self._candidates, self.now))

    def to_book(self, queue: QueueNode | None, priority: int) -> "Headroom":
        """Once all that has a known end has ended, for a gang of at most this priority."""
        snapshot, now = self.snapshot, self.now
        lower = [holder for holder in snapshot.gathering.values() if holder.priority < priority]
        closed = reservations_against(snapshot, queue, now, now)
        lasting = [reservation for reservation in closed if reservation.end_time == inf]

        def work_out() -> Headroom:
            ends = snapshot.timeline.ends(Trust(now, snapshot.policy.end_grace, evicts=True))
            future = Future(snapshot, ends, queue, lower)
            capacity = future.nodes_at(LAST_SECOND, closed_nodes(snapshot, lasting))
            capacity = replace(capacity, quotas=(future.quota_at(LAST_SECOND, booked=False),))
            return Headroom(snapshot, self._candidates, now, capacity)

        return self._once(("book", queue and queue.root, len(lower), *lasting), work_out)

    def before_booking(self, booked: Gang) -> "Headroom":
        """Just before a gang's booked time, without its own hold and those that it could take."""
        snapshot, time = self.snapshot, nextafter(booked.start_by, -inf)
        ends = snapshot.timeline.ends(Trust(self.now, snapshot.policy.end_grace))
        lower = (other for other in snapshot.gathering.values() if other.priority < booked.priority)
        future = Future(snapshot, ends, snapshot.queue_of(booked), [booked, *lower])
        end = latest_end(snapshot.queues, booked, self.now)
        against = reservations_against(snapshot, snapshot.queue_of(booked), self.now, end)
        closed = closed_nodes(snapshot, [each for each in against if each.end_time > time])
        quota = future.quota_at(time, booked=False)
        capacity = replace(future.nodes_at(time, closed), quotas=(quota,))
        return Headroom(snapshot, self._candidates, self.now, capacity)

    def admits(self, profile: Profile, need: Minimum, reach: Reach) -> bool:
        """Whether the quota and the room in reach might be enough."""
        if not all(map(le, need.total, self.quota(profile, reach))):
            return False
        return self.room(profile, reach, need.pod).slots(need.pod) >= need.count

    def to_gather(self) -> "Headroom":
        """With no work at all, but without the nodes that this view's reservations close."""
        snapshot, backfill = self.snapshot, self.snapshot.backfill

        def work_out() -> Headroom:
            closed = closed_nodes(snapshot, backfill.reservations if backfill else ())
            free = {**snapshot.idle.free, PODS: snapshot.idle.row(PODS) * ~closed}
            return Headroom(snapshot, self._candidates, self.now, replace(snapshot.idle, free=free))

        return self._once("gather", work_out)

    def _once(self, key: Hashable, work_out: Callable[[], T]) -> T:
        value: T | None = self._known.get(key)
        return self._known.setdefault(key, work_out()) if value is None else value

    def reach(self, profile: Profile, priority: int, totals: Sequence[int]) -> Reach:
        """What a gang of at most this priority, that needs at least these totals, might take."""
        snapshot, queue = self.snapshot, self.snapshot.queues.get(profile.queue)
        if profile.growing or self._given:
            return NOBODY
        own = others = -inf
        if not profile.never_preempts:
            own = priority_bar(queue.spec.within_queue, priority) if queue else priority
        found = self._if_any(Reach(profile.queue, own)) if own > self._lowest else NOBODY
        if queue and len(queue.path) > 1 and not profile.never_preempts:
            others = priority_bar(queue.spec.reclaim, priority)
        near = self._once("holders", self._holders_by_tree).get(queue and queue.root, [])
        mine = {h for h in near if h.queue_key == profile.queue}
        if queue and (others > self._lowest or (others > -inf and near)):
            yielding = tuple(h.name for h in mine if h.priority < own or h.is_gathering)
            freed = self._freed_quota(profile.resources, replace(found, holders=yielding))
            asked = {r: total - n for r, total, n in zip(profile.resources, totals, freed)}
            if not self._may_reclaim(queue, asked):
                others = priority if queue.spec.while_borrowing else -inf
            if others > self._lowest:
                found = self._if_any(Reach(profile.queue, found.own, others))
        holders = {h.name for h in near if h.priority < (own if h in mine else others)}
        # Waiting for those that leave counts as evicting, to which all but a booking gives way.
        evicts = found.evicts() or snapshot.charged_leaving or holders
        for holder in self._once("gatherers", lambda: gatherers_in_the_way(snapshot)):
            if (
                (evicts and not holder.booked)
                or holder.priority < priority
                or (
                    queue
                    and holder not in mine
                    and self._once(("borrows", holder), partial(self._would_borrow, holder))
                    and self._is_within_share(queue, profile, totals)
                )
            ):
                holders.add(holder.name)
        return replace(found, holders=tuple(sorted(holders))) if holders else found

    def _would_borrow(self, holder: Gang) -> bool:
        """Whether the holder's queue might be above its share of anything, once it has started."""
        if not (queue := self.snapshot.queue_of(holder)) or queue.by_weight:
            return bool(queue)
        usage = self.snapshot.projected.quota.plus([(holder.queue, holder.booked, 1)])
        return usage.borrows(queue, usage.keys_used(queue) - {("", PODS)} | queue.share.keys())

    def _holders_by_tree(self) -> dict[QueueNode | None, list[Gang]]:
        by_root = defaultdict(list)
        for holder in self.snapshot.holders.values():
            by_root[(queue := self.snapshot.queue_of(holder)) and queue.root].append(holder)
        return by_root

    def _if_any(self, reach: Reach) -> Reach:
        return reach if self._evictable(reach).any() else NOBODY

    def _spare(self, queue: QueueNode, resource: str) -> float:
        """How much more the queue may take before it borrows; negative if it surely does."""
        keys, usage = _keys(queue, resource), self.snapshot.projected.quota
        is_open = queue.spec.divided and not all(key in queue.share for key in keys)
        if resource == PODS or is_open or queue.by_weight:
            return inf
        each = [queue.share.get(key, 0) - usage.used(queue, key) for key in keys]
        return sum(n for n in each if n > 0) or max(each)

    def _is_within_share(self, queue: QueueNode, profile: Profile, totals: Sequence[int]) -> bool:
        spare = (max(0, self._spare(queue, resource)) for resource in profile.resources)
        return all(map(le, totals, spare))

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
            if queue.by_weight
            or usage.borrows(queue, usage.keys_used(queue) - {("", PODS)} | queue.share.keys())
        ]

    def _freed_rows(self, resources: tuple[str, ...], reach: Reach) -> Sequence[Ints]:
        """What is free on each node, with all that is in reach gone."""

        def work_out() -> Sequence[Ints]:
            held = [self.snapshot.holders[name].held for name in reach.holders]
            capacity = self._capacity.without(held)
            rows: Any = [capacity.row(resource) for resource in resources]
            if held and self.snapshot.backfill:  # Part of a booking's room is not free yet.
                most = self.snapshot.unallocated.rows
                rows = [np.minimum(row, most.get(r, 0)) for r, row in zip(resources, rows)]
            if reach.evicts():
                table, gone = self._candidates.table_for(self.snapshot), self._evictable(reach)
                entries = gone[table.entries["candidate"]].nonzero()[0]
                amounts = table.amounts(table.requested(resources), entries)
                add_at(rows := np.array(rows), table.entries["node"][entries], amounts)
            return list(rows)

        return self._once(("rows", resources, reach), work_out)

    def _freed_quota(self, resources: tuple[str, ...], reach: Reach) -> list[float]:
        """The quota that all that is in reach would give up."""
        quota, holders = dict.fromkeys(resources, 0.0), self.snapshot.holders
        charges = [item for name in reach.holders for item in holders[name].held.charges.items()]
        if reach.evicts():
            table, gone = self._candidates.table_for(self.snapshot), self._evictable(reach)
            keys = (key for key in table.keys if key[1] in quota and key[1] != PODS)
            charges += [(key, table.charged(key)[gone].sum(dtype=float)) for key in keys]
        for (_, resource), amount in charges:
            quota[resource] = quota.get(resource, 0.0) + amount * (1 + 1e-9)
        return [quota[resource] for resource in resources]

    def quota(self, profile: Profile, reach: Reach) -> list[float]:
        """The most of each resource that it could be charged."""
        if (queue := self.snapshot.queues.get(profile.queue)) is None:
            return []
        if reach is NOBODY:
            return [self._quota(queue, resource, booked=True) for resource in profile.resources]
        freed = self._freed_quota(profile.resources, reach)
        return [self._quota(queue, r) + more for r, more in zip(profile.resources, freed)]

    def _quota(self, queue: QueueNode, resource: str, *, booked: bool = False) -> float:
        """What is left of it; if `booked`, also once each booking in the way has started."""
        if resource == PODS:
            return inf
        if (total := self._quotas.get((queue, resource, booked))) is None:
            usages, total = self._capacity.quotas[0 if booked else -1 :], 0
            for key in _keys(queue, resource):
                left = (usage.headroom(queue, key) for usage in usages)
                total += max(0, min(inf if amount is None else amount for amount in left))
            self._quotas[queue, resource, booked] = total
        return total

    def most_free(self, resources: tuple[str, ...]) -> list[int]:
        """The most of each resource that is free on any one node."""
        rows = map(self._capacity.row, resources)
        return self._once(resources, lambda: [int(row.max(initial=0)) for row in rows])

    def room(self, profile: Profile, reach: Reach, least: tuple[int, ...]) -> Room:
        """The room for pods that each take `least` or more."""
        snapshot, queue = self.snapshot, self.snapshot.queues.get(profile.queue)
        groups = queue.groups if queue else ()

        def work_out() -> Room:
            if reach is NOBODY and not all(map(le, least, self.most_free(profile.resources))):
                return Room([np.zeros(0, np.int64)], [])
            flavors = [[*filter(None, map(snapshot.flavor, group.flavors))] for group in groups]
            added = (t for some in flavors for flavor in some for t in flavor.tolerations)
            filters = replace(profile.filters, tolerations=(*profile.filters.tolerations, *added))
            mask = eligible(snapshot.fleet, filters, ())
            used = {resource for resource, amount in zip(profile.resources, least) if amount}
            for group, some in zip(groups, flavors):
                if "" not in group.flavors and some and not used.isdisjoint(group.resources):
                    each = [eligible(snapshot.fleet, filters, (flavor,)) for flavor in some]
                    mask = mask & np.logical_or.reduce(each)
            rows = self._freed_rows(profile.resources, reach)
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
