"""Which holds of other gangs a preemptor may take, and which leaving gangs it must wait for."""

from collections import defaultdict
from collections.abc import Container, Sequence
from math import inf

from msgspec.structs import replace

from ..model.values import Charges
from ..quota.usage import QuotaUsage
from ..state.capacity import Load
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .candidates import Candidate, CandidateTable
from .policy import Preemptor, outranks_anyone, priority_bar
from .reclaim import policies_for, policies_that_justify


def holds_in_reach(
    snapshot: Snapshot, gang: Gang, charges: Charges, protected: Container[str]
) -> list[Gang]:
    """The holders whose hold the gang may take. Like holders share one verdict."""
    queue, alike = snapshot.queue_of(gang), defaultdict[object, list[Gang]](list)
    own = priority_bar(queue.spec.within_queue, gang.priority) if queue else gang.priority
    others = priority_bar(queue.spec.reclaim, gang.priority) if queue else -inf
    for holder in snapshot.holders.values():
        same, theirs = holder.queue == gang.queue, snapshot.queue_of(holder)
        if (
            holder.priority < (own if same else others)
            and (same or (queue and theirs and queue.root is theirs.root))
            and not (holder.is_gathering or holder.name in protected or _is_protected(holder))
        ):
            newer = holder.created > gang.created
            alike[holder.queue_key, holder.priority, newer, holder.held.charges].append(holder)
    open_to_it = _evictable(snapshot, gang, charges, [first for first, *_ in alike.values()])
    found = [holder for some in alike.values() if some[0] in open_to_it for holder in some]
    for holder in gatherers_in_the_way(snapshot):
        if may_take_hold(snapshot, gang, charges, holder, holder.name in protected):
            found.append(holder)
    return sorted(found, key=lambda holder: holder.name)


def gatherers_in_the_way(snapshot: Snapshot) -> list[Gang]:
    """All but the bookings that start after the gang, whose view this is, has ended."""
    passed = {booking.name for booking in snapshot.backfill.passed} if snapshot.backfill else ()
    return [holder for holder in snapshot.gatherers() if holder.name not in passed]


def may_take_hold(
    snapshot: Snapshot, gang: Gang, charges: Charges, holder: Gang, protected: bool = False
) -> bool:
    """Whether the gang outranks a gathering holder, or could evict the holder were it running."""
    if holder.is_gathering:
        own, theirs = snapshot.queue_of(gang), snapshot.queue_of(holder)
        usage = snapshot.projected.quota
        within_share = (
            own and theirs and own is not theirs and not usage.borrowing_level(own, charges)
        )
        reclaims = (
            within_share
            and theirs
            and usage.plus([(holder.queue, holder.booked, 1)]).borrows(theirs, charges)
        )
        if gang.priority > holder.priority or reclaims:
            return True
    spared = protected or _is_protected(holder)
    spared |= not outranks_anyone(snapshot.queue_of(gang), gang.priority, holder.priority)
    return not spared and bool(_evictable(snapshot, gang, charges, [holder]))


def _is_protected(holder: Gang) -> bool:
    return holder.protected or any(pod.protected for pod in holder.pods)


def _evictable(snapshot: Snapshot, gang: Gang, charges: Charges, holders: list[Gang]) -> set[Gang]:
    """Those of the holders that the gang could evict, each taken alone, were they running."""
    if not holders:
        return set()
    # What others only gather is not theirs yet, and makes nobody a borrower.
    others = [other for other in snapshot.gatherers() if other not in holders]
    preemptor = Preemptor.of(snapshot, gang, charges, others)
    preemptor = replace(preemptor, running_usage=preemptor.capacity.quota)
    if not (policies := [p for p in policies_for(preemptor) if not p.needs_own_victims]):
        return set()
    victims = [Candidate(holder.queue, (), holder.held.charges, holder) for holder in holders]
    table = CandidateTable(snapshot, victims)
    return {
        victim.gang
        for policy in policies
        for victim in table.candidates[policy.candidates(table, inf)]
        if policy.allows([victim])
    }


def displaced_holds(
    snapshot: Snapshot,
    preemptor: Preemptor,
    load: Load,
    victims: list[Candidate],
    ignored: list[Gang],
) -> tuple[str, ...]:
    """Of the holds that a plan ignored, those that cannot stand beside it."""
    after, displaced = preemptor.capacity.without(victims), []
    evicts = any(victim.gang.name != preemptor.gang.name for victim in victims)
    for holder in sorted(ignored, key=lambda holder: (-holder.priority, holder.created)):
        beside = after.reserving([holder.held])
        kept = replace(preemptor, capacity=preemptor.capacity.reserving([holder.held]))
        # A hold that stays counts as usage, and may take away the grounds for evicting.
        if (
            beside.overfull(load)
            or beside.shortages(preemptor.queue, preemptor.charges)
            or (
                evicts
                and not any(policies_that_justify(kept, CandidateTable(snapshot, victims), inf))
            )
        ):
            displaced.append(holder.name)
        else:
            after, preemptor = beside, kept
    return tuple(sorted(displaced))


def delayed_bookings(
    snapshot: Snapshot,
    gang: Gang,
    charges: Charges,
    victims: Sequence[Candidate],
    displaced: Sequence[Gang],
) -> list[Gang]:
    """The bookings that would lack their quota, were the gang to start in place of these."""
    queues, gone, found = snapshot.queues, list(displaced), []
    for booked in snapshot.backfill.quotas if snapshot.backfill else ():
        time = booked.booking.start_by
        entries = [
            (v.queue, v.charges, -1) for v in victims if latest_end(queues, v.gang, 0) > time
        ]
        for holder in gone:
            runs = holder.booked and holder.start_by <= time
            runs = runs and time < latest_end(queues, holder, holder.start_by)
            entries.append((holder.queue, holder.booked if runs else holder.held.charges, -1))
        usage = snapshot.usage(snapshot.charged_held, booked.started, booked.ended).plus(entries)
        is_gone = any(holder.name == booked.booking.name for holder in gone)
        if not is_gone and usage.shortages(snapshot.queue_of(gang), charges):
            gone.append(booked.booking)
            found.append(booked.booking)
    return found


def awaited(
    snapshot: Snapshot, gang: Gang, charges: Charges, load: Load, victims: Sequence[Candidate]
) -> list[Gang]:
    """The gangs that are leaving already, and must be gone before the gang has room and quota."""
    if not snapshot.leavers:
        return []
    capacity, queue = snapshot.current.without(victims), snapshot.queue_of(gang)
    overfull, usage = capacity.overfull(load), capacity.quota

    def elsewhere(other: Gang) -> bool:
        leaving = [a for a in snapshot.located(other) if a.leaving]
        nodes = [snapshot.node_ids[a.node] for a in leaving]
        if meters := snapshot.meters:  # A pod may be in the way from another node of the domain.
            nodes += (node for a in leaving for _, some in meters.taken_by(a) for node in some)
        return overfull.isdisjoint(nodes)

    def without(other: Gang) -> tuple[QuotaUsage, int]:
        after = usage.plus([(other.queue, other.leaving_charges, -1)])
        return after, sum(short.missing for short in after.shortages(queue, charges))

    on_them = (snapshot.gangs_on.get(snapshot.fleet.name_of(node), ()) for node in overfull)
    names = snapshot.leavers if snapshot.meters else set(snapshot.unlocated).union(*on_them)
    near = filter(None, map(snapshot.leavers.get, sorted(names)))
    found = [other for other in near if not elsewhere(other)]
    usage = usage.plus((other.queue, other.leaving_charges, -1) for other in found)
    missing = sum(short.missing for short in usage.shortages(queue, charges))
    for other in snapshot.among(snapshot.leavers) if missing else ():
        if missing and other not in found and (after := without(other))[1] < missing:
            found.append(other)
            usage, missing = after
    return found
