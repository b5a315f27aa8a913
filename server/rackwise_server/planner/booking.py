"""Finds the earliest time at which known ends let a waiting gang start, and its place then.

Free room only grows as work ends, so the sorted ends are bisected, with the gang placed at each
trial. That keeps every topology rule with no new search. Room does shrink where the gang would
first run into a reservation or another booking, so the times are first cut into spans there.

Bookings take different nodes, and each counts the quota of those that run while it does.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from math import inf

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.objects import Kind, Reservation
from ..model.values import PODS, Floats, Mask
from ..placement.budget import Budget
from ..placement.demand import Counts, Demand
from ..placement.place import Placement, Request, place, placement_options
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage
from ..state.capacity import Capacity
from ..state.endings import root_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import Ends, latest_end, time_limit
from .backfill import change_by, closed_nodes, nodes_of, reservations_against
from .flavors import FlavorAssigner


class Booking(Struct, frozen=True):
    time: float
    placement: Placement


class Future:
    """The room and quota that a tree of queues has at later times, were some holds to end."""

    def __init__(
        self, snapshot: Snapshot, ends: Ends, queue: QueueNode | None, ignored: Collection[Gang]
    ) -> None:
        self.snapshot, self.ends, self._queue = snapshot, ends, queue
        names, root = {holder.name for holder in ignored}, queue.root.name if queue else ""
        standing = [h for h in snapshot.gathering.values() if h.name not in names]
        self.bookings = [h for h in standing if queue and h.booked and root_of(snapshot, h) == root]
        """Those whose quota counts."""
        self._taken = nodes_of(snapshot, standing)
        self._base = snapshot.projected.without([holder.held for holder in ignored])
        self._quotas: dict[float, QuotaUsage] = {}
        self._preemptors = [
            (latest_end(snapshot.queues, holder, hold.expires), holder.held)
            for holder in snapshot.holders.values()
            if (hold := holder.standing.hold) and not hold.gathering
        ]

    def _without_preemptors(self, time: float) -> Capacity:
        """The base, less the holds of those that will have started and ended by then."""
        return self._base.without([held for end, held in self._preemptors if end <= time])

    def nodes_at(self, time: float, closed: Mask | None = None) -> Capacity:
        capacity = self.ends.nodes_by(
            self._without_preemptors(time), time, self.snapshot.all_running()
        )
        taken = self._taken if closed is None else self._taken | closed
        return replace(capacity, free={**capacity.free, PODS: capacity.row(PODS) * ~taken})

    def quota_at(self, time: float, *, booked: bool = True) -> QuotaUsage:
        if booked and (known := self._quotas.get(time)):
            return known
        quota = self._without_preemptors(time).quota
        if not self._queue:
            return quota
        bookings = self.bookings if booked else ()
        change = change_by(self.snapshot, self.ends, self._queue.root, time, bookings)
        quota = replace(quota, terms=(*quota.terms, change))
        return self._quotas.setdefault(time, quota) if booked else quota

    def during(self, gang: Gang, start: float) -> Capacity:
        """What the gang would have throughout, if it started then."""
        snapshot, end = self.snapshot, latest_end(self.snapshot.queues, gang, start)
        reserved = reservations_against(snapshot, self._queue, start, end)
        reserved += self.under_way_for_others()
        times = {start, *(b.start_by for b in self.bookings if start < b.start_by < end)}
        capacity = self.nodes_at(start, closed_nodes(snapshot, reserved) if reserved else None)
        return replace(capacity, quotas=tuple(map(self.quota_at, sorted(times))))

    def under_way_for_others(self) -> list[Reservation]:
        """The reservations that other queues are using. Their work may outlast them."""
        now = self.ends.trust.now
        return [
            r
            for r in reservations_against(self.snapshot, self._queue, now, now)
            if r.queues and r.start_time <= now
        ]

    def times(self) -> Floats:
        """When more may come free: sorted, and none in the past."""
        queues, now = self.snapshot.queues, self.ends.trust.now
        others = [r.end_time for r in self.snapshot.objects[Kind.RESERVATION].values()]
        others += (latest_end(queues, b, b.start_by) for b in self.bookings)
        others += (end for end, _ in self._preemptors)
        return np.union1d(self.ends.times(), [time for time in others if now < time < inf])


def earliest_start(
    future: Future, demand: Demand, counts: Counts, *, before: float = inf
) -> Booking | None:
    """`demand` must have been made in the future's snapshot. It looks only at earlier times."""
    times = future.times()
    times = times[: times.searchsorted(min(before, demand.gang.spec.end_time))]
    if not len(times):
        return None
    requests = requests_for(future.snapshot, demand, counts)
    found: dict[float, Placement | None] = {}

    def fits(time: float) -> bool:
        if time not in found:
            found[time] = place_at(future, requests, time)
        return found[time] is not None

    if not requests:
        return None
    for span in _spans(future, demand.gang, times):
        if fits(span[-1]):
            time = span[bisect_left(span, True, hi=len(span) - 1, key=fits)]
            placement = found[time]
            assert placement
            return Booking(time, placement)
    return None


def requests_for(snapshot: Snapshot, demand: Demand, counts: Counts) -> list[Request]:
    options = placement_options(snapshot, demand.gang.spec.strategy or snapshot.policy.strategy)
    flavors, budget = FlavorAssigner(snapshot, demand, options), Budget(0)
    choices = flavors.requests(
        counts,
        Budget(snapshot.policy.search_steps),
        lambda charges: not snapshot.idle.shortages(flavors.queue, charges),
    )
    tried = budget.capped(choices, budget.FREE_FLAVOR_SEARCHES)
    return [choice for choice in tried if isinstance(choice, Request)]


def place_at(future: Future, requests: Sequence[Request], time: float) -> Placement | None:
    snapshot, gang = future.snapshot, requests[0].demand.gang
    capacity, budget = future.during(gang, time), Budget(snapshot.policy.search_steps)
    for request in requests:
        is_short = capacity.shortages(snapshot.queue_of(gang), request.charges)
        if not is_short and (placement := place(request, capacity, budget)):
            return placement
    return None


def _spans(future: Future, gang: Gang, times: Floats) -> Iterator[list[float]]:
    """The times, cut wherever a later start would run into something that an earlier would not."""
    snapshot, limit = future.snapshot, time_limit(future.snapshot.queues, gang)
    is_open = min(limit, gang.spec.end_time) == inf
    cuts = [booking.start_by - limit for booking in future.bookings]
    for r in snapshot.objects[Kind.RESERVATION].values():
        cuts.append(r.start_time - (r.lead_time if is_open else limit + snapshot.policy.end_grace))
    places = np.unique(times.searchsorted(cuts, "right"))
    return (span.tolist() for span in np.split(times, places) if len(span))
