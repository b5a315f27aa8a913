"""Spares a booked gang its plan, when bounds show that nothing has changed for it.

Each end of a job wakes every booked gang, and seldom lets one start or book an earlier time.
"""

from collections.abc import Collection
from math import inf

from msgspec.structs import replace

from ..model.changes import Change, Delete
from ..model.objects import Kind, Node
from ..planner.backfill import closed_nodes, nodes_of, reservations_against, with_backfill
from ..quota.usage import metered
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .backlog import Minimum, Profile, minimum_of
from .headroom import NOBODY, Headroom
from .moving import may_move


class BookedGangs:
    """The booked gangs that have been tried in full, and what those tries rested on."""

    def __init__(self) -> None:
        self._tried: dict[str, tuple[Gang, int, tuple[Profile, Minimum]]] = {}
        self._no_earlier: dict[str, float] = {}
        """Those known to have no earlier time, each with the time that it has."""

    def observe(
        self, old: Snapshot, names: Collection[str], facts: Collection[Change], now: float
    ) -> None:
        """Notes which bookings had a node change, and which might now move earlier.

        Work that ends before a booking was already counted as gone just before it.
        """
        horizon = -inf
        for fact in facts if self._tried else ():
            if isinstance(fact, Node | Delete) and fact.kind is Kind.NODE:
                for name in old.gangs_on.get(fact.name, ()):
                    self._tried.pop(name, None)
        for name in names if self._no_earlier else ():
            if (before := old.gangs.get(name)) and before.standing.hold:
                horizon = inf
            elif before and (before.allocations or before.charges):
                end = latest_end(old.queues, before, now)
                horizon = max(horizon, end if end + old.policy.end_grace > now else inf)
        for fact in facts if self._no_earlier else ():
            kind = getattr(fact, "kind", Kind.WORKLOAD)
            pod = old.objects[Kind.POD].get(getattr(fact, "name", "")) if kind is Kind.POD else None
            is_owned = kind is Kind.POD and (not pod or pod.workload in old.gangs)
            horizon = horizon if kind is Kind.WORKLOAD or is_owned else inf
        if horizon > -inf:
            self._no_earlier = {name: t for name, t in self._no_earlier.items() if t > horizon}

    def note_try(self, snapshot: Snapshot, gang: Gang) -> None:
        """`gang` is as it was before the try, so a new booking is tried once more."""
        self._tried = {name: t for name, t in self._tried.items() if name in snapshot.bookings}
        if gang.booked:
            self._tried[gang.name] = (
                gang,
                snapshot.epochs.config_changed,
                minimum_of(gang, with_hold=True),
            )

    def is_settled(self, gang: Gang, headroom: Headroom) -> bool:
        """Whether its booking surely holds, and it can neither start nor book an earlier time."""
        snapshot, now, tried = headroom.snapshot, headroom.now, self._tried.get(gang.name)
        if (
            not tried
            or tried[:2] != (gang, snapshot.epochs.config_changed)
            or not tried[2][0].resources
        ):
            return False
        if now >= gang.start_by or may_move(snapshot) or snapshot.has_unbooked_gatherers():
            return False
        (profile, need), queue = tried[2], snapshot.queue_of(gang)
        in_use = [r for r in reservations_against(snapshot, queue, now, now) if r.queues]
        if in_use and (closed_nodes(snapshot, in_use) & nodes_of(snapshot, [gang])).any():
            return False
        seen = headroom.ending_at(queue, latest_end(snapshot.queues, gang, now))
        reach = seen.reach(profile, gang.priority, need.total)
        reach = replace(reach, holders=tuple(sorted({*reach.holders, gang.name})))
        if seen.admits(profile, need, reach) or _may_lack_room(snapshot, gang, now):
            return False
        if gang.name not in self._no_earlier:
            if headroom.before_booking(gang).admits(profile, need, NOBODY):
                return False
            self._no_earlier[gang.name] = gang.start_by
        return True


def _may_lack_room(snapshot: Snapshot, gang: Gang, now: float) -> bool:
    """Whether work that outlasts its time has taken some of its room or its quota."""
    [ending] = (each for each in snapshot.endings(now).each if each.booking.name == gang.name)
    if snapshot.current.overfull(ending.lacks) or len(snapshot.holders) > len(snapshot.gathering):
        return True
    queue = snapshot.queue_of(gang)
    backfill = with_backfill(snapshot, queue, now, inf).backfill
    own = (b for b in (backfill.quotas if backfill else ()) if b.booking.name == gang.name)
    usages = (snapshot.usage(b.started, b.ended).plus([(gang.queue, gang.booked, -1)]) for b in own)
    return any(queue and usage.shortages(queue, metered(queue, gang.booked)) for usage in usages)
