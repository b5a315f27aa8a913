"""Whether a booking still holds, and how its gang takes the room that it booked."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..model.decisions import Assignment, Hold, Outcome, Plan, Victim
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import EMPTY, listed, show_time
from ..planner.backfill import change_by, reservations_against
from ..planner.booking import Future
from ..preemption.candidates import Candidate, candidates_of
from ..preemption.holds import awaited
from ..state.advance import without_hold
from ..state.capacity import Capacity
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import Trust, counted_end, known_times, latest_end
from .check_placement import CheckedPlacement, check_placement
from .check_room import require_room, require_unreserved
from .commit import SOURCE_STALE, admit, evict
from .preemption_history import MOST_ATTEMPTS, record_preemption
from .transaction import Transaction
from .transitions import HOLD


def may_evict_overruns(gang: Gang) -> bool:
    """Whether the gang may evict work that overruns into its booking.

    Not if it overran itself, or two jobs that never end would evict each other for ever.
    """
    last = gang.standing.last_eviction
    is_robbed = gang.standing.preemption_attempts >= MOST_ATTEMPTS
    return not (gang.never_preempts or is_robbed or (last and last.reason.code is Code.OVERRAN))


def _trust(snapshot: Snapshot, booked: Gang, now: float) -> Trust:
    """Work that was past a default before the gang came may predate that default, and is spared."""
    return Trust(now, snapshot.policy.end_grace, may_evict_overruns(booked), booked.waiting_since)


def broken_booking(snapshot: Snapshot, gang: Gang, now: float) -> Reason | None:
    """Why the gang could not start in its booked room at its time, if anything says so."""
    hold, ends = gang.standing.hold, snapshot.timeline.ends(_trust(snapshot, gang, now))
    assert hold
    try:
        checked = _checked(snapshot, gang, hold.assignments, max(now, gang.start_by))
        seen = checked.request.snapshot
        # It could book over a lower priority at once, so such a booking is no fault of its own.
        lower = [other for other in seen.bookings.values() if other.priority < gang.priority]
        future = Future(seen, ends, seen.queue_of(gang), [*_unbooked_gatherers(seen), *lower])
        require_unreserved(snapshot, future.under_way_for_others(), checked)
        require_room(checked, future.during(checked.request.demand.gang, gang.start_by))
    except ConflictError as conflict:
        code, why = conflict.code, conflict.message.removesuffix("; plan again")
        late = [g.name for g in _overrunning(snapshot, gang, now) if ends.of(g) > now]
        if late and code in (Code.ROOM_TAKEN, Code.QUOTA_TAKEN):
            code, why = Code.OVERRAN, f"{listed(late)} overran, and may not be evicted"
        return Reason(code, f"its booking for {show_time(gang.start_by)} no longer holds: {why}")
    return None


def claim_booking(txn: Transaction, gang: Gang) -> Plan | None:
    """Starts the gang in its booked room. Once it is due, what has overrun there must leave."""
    hold, now, is_due = gang.standing.hold, txn.now, gang.start_by <= txn.now
    assert hold
    # Before it is due, only such a gatherer hides that room from an ordinary plan.
    if not (is_due or txn.snapshot.has_unbooked_gatherers()):
        return None
    try:
        checked = _checked(txn.snapshot, gang, hold.assignments, now)
        seen, unheld = checked.request.snapshot, checked.request.demand.gang
        capacity = seen.projected.without([other.held for other in _unbooked_gatherers(seen)])
        if not is_due:  # Early, it must also leave the other bookings their quota.
            ends = txn.snapshot.timeline.ends(Trust(now, seen.policy.end_grace))
            future = Future(seen, ends, seen.queue_of(gang), _unbooked_gatherers(seen))
            for room in (seen.current, future.during(unheld, now)):
                require_room(checked, room)
        victims = _fewest_overruns(checked, capacity, gang, now) if is_due else []
        load = require_room(checked, capacity.without(victims))
    except ConflictError:
        return None
    if victims and not txn.trusted:
        raise ConflictError(SOURCE_STALE.code, SOURCE_STALE.message)
    leaving = awaited(seen, unheld, checked.request.charges, load, victims)
    going = Reason(Code.ALREADY_LEAVING, "it is leaving anyway, and the room is needed")
    named = [_as_victim(seen, victim, gang) for victim in victims]
    named += (Victim(g.name, g.spec.uid, going, True, (), already_leaving=True) for g in leaving)
    reason = Reason(Code.FITS, "the room that it booked is free")
    with txn.one_update():
        record_preemption(txn, gang, [victim.gang for victim in victims])
        for victim, told in zip(victims, named):
            evict(txn, victim.gang, None, told.reason, gang.name)
        if waits_for := tuple(sorted({victim.workload for victim in named})):
            reason = Reason(
                Code.NEEDS_VICTIMS, f"its booking is due, so {listed(waits_for)} must go"
            )
            terms = checked.assignments, waits_for, now + seen.policy.hold_timeout
            txn.decide(HOLD, gang, reason, Hold(txn.new_id(), gang.queue, *terms))
        else:
            admit(txn, gang, checked.assignments, reason)
    outcome = Outcome.PREEMPT if named else Outcome.PLACED
    return Plan(gang.name, gang.spec.uid, outcome, reason, checked.assignments, tuple(named))


def _checked(
    snapshot: Snapshot, gang: Gang, assignments: Sequence[Assignment], start: float
) -> CheckedPlacement:
    checked = check_placement(*without_hold(snapshot, gang), assignments)
    end, queue = latest_end(snapshot.queues, gang, start), snapshot.queue_of(gang)
    require_unreserved(snapshot, reservations_against(snapshot, queue, start, end), checked)
    return checked


def _unbooked_gatherers(snapshot: Snapshot) -> list[Gang]:
    """The gangs that gather with no booking. They come after every booking that stands."""
    return [holder for holder in snapshot.gathering.values() if not holder.booked]


def _overrunning(snapshot: Snapshot, booked: Gang, now: float) -> list[Gang]:
    """What is past its limit and its grace, on the booked nodes or in the same tree of queues."""
    grace, queue = snapshot.policy.end_grace, snapshot.queue_of(booked)
    if snapshot.timeline.first_end + grace > now:
        return []
    nodes = {allocation.node for allocation in booked.held.allocations}

    def matters(gang: Gang) -> bool:
        shares_quota = queue and (theirs := snapshot.queue_of(gang)) and theirs.root is queue.root
        return bool(shares_quota) or not nodes.isdisjoint(gang.nodes)

    late = (g for g in snapshot.all_running() if latest_end(snapshot.queues, g, now) + grace <= now)
    return sorted(filter(matters, late), key=lambda gang: gang.name)


def _fewest_overruns(
    checked: CheckedPlacement, capacity: Capacity, gang: Gang, now: float
) -> list[Candidate]:
    """Overrunning work that must go, even once all that is within its grace has ended by itself."""
    snapshot, charges = checked.request.snapshot, checked.request.charges
    trust, queue = _trust(snapshot, gang, now), snapshot.queue_of(gang)
    late = _overrunning(snapshot, gang, now)
    late = [g for g in late if counted_end(known_times(snapshot.queues, g), trust) <= now]
    if not late:
        return []
    ends = snapshot.timeline.ends(Trust(now, trust.grace))
    ended = change_by(snapshot, ends, queue.root, now, ()) if queue else EMPTY
    quota = snapshot.usage(*capacity.quota.terms[1:], ended)
    capacity = replace(ends.nodes_by(capacity, now, snapshot.all_running()), quotas=(quota,))
    nodes = {allocation.node for allocation in gang.held.allocations}
    # The lowest priority and the newest go first; of those elsewhere, only while quota is short.
    late.sort(key=lambda g: (nodes.isdisjoint(g.nodes), g.priority, -g.started))
    victims: list[Candidate] = []
    for other in late:
        if nodes.isdisjoint(other.nodes) and not quota.shortages(queue, charges):
            break
        victims += (each for each in candidates_of(snapshot, other) if each.whole)
        quota = quota.plus([(other.queue, other.charges, -1)])
    require_room(checked, capacity := capacity.without(victims))
    needed = []
    for victim in reversed(victims):
        try:
            require_room(checked, spared := capacity.reserving([victim]))
            capacity = spared
        except ConflictError:
            needed.append(victim)
    return needed


def _as_victim(snapshot: Snapshot, victim: Candidate, booked: Gang) -> Victim:
    end = show_time(latest_end(snapshot.queues, victim.gang, 0.0))
    why = f"it should have ended by {end}, and is in the way of the booking of {booked.name}"
    pods = tuple(allocation.pod.name for allocation in victim.allocations if allocation.pod)
    return Victim(victim.gang.name, victim.gang.spec.uid, Reason(Code.OVERRAN, why), True, pods)
