"""Books room for a blocked gang, at the earliest time that known ends allow.

A booking that holds moves only to an earlier time. One that no longer does is ended with the
reason, and made anew. A gang may book over the holds of gangs of lower priority.
"""

from math import inf, nextafter

from ..lifecycle.bookings import broken_booking, claim_booking, may_evict_overruns
from ..lifecycle.commit import end_hold, hold_taken_by
from ..lifecycle.transaction import Transaction
from ..lifecycle.transitions import HOLD
from ..model.decisions import Hold, Plan
from ..model.reasons import Code, Reason
from ..model.values import show_time
from ..placement.demand import Counts
from ..placement.partial_admission import is_rigid
from ..placement.with_rules import demand_in
from ..planner.backfill import bookings_in
from ..planner.booking import Booking, Future, earliest_start, place_at
from ..planner.diagnose import diagnose
from ..planner.passing_limits import with_passing_limits
from ..planner.unschedulable import Unschedulable
from ..state.endings import root_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import Trust
from .backlog import minimum_of


def books(snapshot: Snapshot) -> bool:
    return snapshot.has_times() and snapshot.policy.max_bookings > 0


def priority_to_book(snapshot: Snapshot, root: str) -> float:
    """The priority that a gang must be above, for its tree to have a booking to spare for it."""
    taken = sorted((booking.priority for booking in bookings_in(snapshot, root)), reverse=True)
    most = snapshot.policy.max_bookings
    return taken[most - 1] if 0 < most <= len(taken) else -inf


def largest_node(snapshot: Snapshot, resource: str) -> int:
    row = snapshot.allocatable.rows.get(resource)
    return 0 if row is None else int(row.max(initial=0))


def keep_booking(txn: Transaction, gang: Gang, failure: Unschedulable) -> Plan | None:
    """Makes, improves or ends the booking of a gang that cannot start.

    Returns a plan if the booking is due at once, since only overrunning work is in its way.
    """
    if gang.booked:
        if not txn.trusted and gang.start_by <= txn.now:  # Its source may have ended the work.
            return None
        if not (fault := _fault(txn, gang)):
            if failure.request and txn.now < gang.start_by:
                search = _Search(txn, gang, failure.request.counts)
                search.book(search.earliest(before=gang.start_by))
            return None
        end_hold(txn, gang, fault)
    snapshot, gang = txn.snapshot, txn.snapshot.gangs[gang.name]
    if not (books(snapshot) and failure.request and _may_book(snapshot, gang, txn.now)):
        return None
    search, evicts = _Search(txn, gang, failure.request.counts), may_evict_overruns(gang)
    has_overrun = snapshot.timeline.first_end + snapshot.policy.end_grace <= txn.now
    if evicts and has_overrun and txn.trusted:
        start = txn.savepoint()
        if not (found := search.book(search.earliest(evicts=True))) or found.time > txn.now:
            return None
        if plan := claim_booking(txn, txn.snapshot.gangs[gang.name]):
            return plan
        if snapshot.policy.end_grace:  # It also waits for work that is within its grace.
            return None
        txn.roll_back(start)
    search.book(search.earliest())
    return None


def wait_patiently(txn: Transaction, gang: Gang, plan: Plan) -> Unschedulable | None:
    """Holds room for a gang that would evict, if work that ends by itself makes way in time."""
    snapshot, hold = txn.snapshot, gang.standing.hold
    deadline = gang.waiting_since + snapshot.policy.eviction_patience
    evicts = any(not victim.already_leaving for victim in plan.victims)
    if txn.now >= deadline or not evicts or gang.is_growing() or not snapshot.has_times():
        return None
    until = f"until {show_time(deadline)}, since running work should end by then"
    waits = Unschedulable.of(Reason(Code.BOOKED, f"it evicts nobody {until}"))
    if gang.booked and (fault := _fault(txn, gang)):
        end_hold(txn, gang, fault)
        gang, hold = txn.snapshot.gangs[gang.name], None
    search, last = _Search(txn, gang, None), nextafter(deadline, inf)
    if snapshot.policy.max_bookings:
        found = search.earliest(before=min(last, gang.start_by))
        if search.book(found, capped=False) or gang.start_by <= deadline:
            return waits
    if not (found := search.earliest(before=last, estimates=True)):
        return None
    assignments = found.placement.assignments()
    # An estimate is no promise, so the room is only gathered, and not lent out meanwhile.
    if not (hold and (hold.assignments, hold.expires) == (assignments, deadline)):
        with txn.one_update():
            if gang.booked:
                end_hold(txn, gang, Reason(Code.GATHERING, "it is expected to start sooner"))
            hold = Hold(txn.new_id(), gang.queue, assignments, (), deadline, gathering=True)
            txn.decide(HOLD, gang, Reason(Code.GATHERING, waits.describe()), hold)
    return waits


def _may_book(snapshot: Snapshot, gang: Gang, now: float) -> bool:
    """A gang of several nodes books at once, and any other when it has waited long."""
    if gang.priority <= priority_to_book(snapshot, root_of(snapshot, gang)):
        return False
    if gang.waiting_since + (snapshot.policy.gather_after or inf) <= now:
        return True
    profile, least = minimum_of(gang, with_hold=True)
    return any(n > largest_node(snapshot, r) for r, n in zip(profile.resources, least.total))


def _fault(txn: Transaction, gang: Gang) -> Reason | None:
    hold = gang.standing.hold
    assert hold
    if not txn.snapshot.policy.max_bookings:
        return Reason(Code.HOLD_EXPIRED, "the Policy allows no bookings any more")
    if (fault := broken_booking(txn.snapshot, gang, txn.now)) or txn.now < hold.expires:
        return fault
    return Reason(Code.HOLD_EXPIRED, f"its room was not free by {show_time(gang.start_by)}")


class _Search:
    """The search for one gang's booking."""

    def __init__(self, txn: Transaction, gang: Gang, counts: Counts | None) -> None:
        self._txn, self._gang, self._timeline = txn, gang, txn.snapshot.timeline
        self._snapshot, self._demand = demand_in(*with_passing_limits(txn.snapshot, gang))
        if counts is None and not (is_rigid(self._demand) or gang.spec.preempts_above_minimum):
            fewest = diagnose(self._snapshot, self._demand).request
            counts = fewest.counts if fewest else None
        self._counts = counts or self._demand.full()
        lower = (other for other in self._snapshot.gatherers() if other.priority < gang.priority)
        self._lower = sorted(lower, key=lambda other: (-other.priority, other.start_by))

    def _future(self, ignored: list[Gang]) -> Future:
        return Future(self._snapshot, self._ends, self._snapshot.queue_of(self._gang), ignored)

    def earliest(
        self, *, before: float = inf, evicts: bool = False, estimates: bool = False
    ) -> Booking | None:
        grace = self._snapshot.policy.end_grace
        self._ends = self._timeline.ends(Trust(self._txn.now, grace, evicts, inf, estimates))
        future = self._future([] if estimates else self._lower)
        return earliest_start(future, self._demand, self._counts, before=before)

    def book(self, found: Booking | None, *, capped: bool = True) -> Booking | None:
        """Makes the booking that `earliest` has just found, and ends the holds in its way."""
        if not found:
            return None
        txn, gang, time = self._txn, self._gang, found.time
        placement, displaced = found.placement, list(self._lower)
        for holder in self._lower:
            others = [other for other in displaced if other is not holder]
            if beside := place_at(self._future(others), [placement.request], time):
                placement, displaced = beside, others
        standing = bookings_in(self._snapshot, root_of(self._snapshot, gang))
        kept = [other for other in standing if other not in displaced]
        if capped and not gang.booked and len(kept) >= txn.snapshot.policy.max_bookings:
            displaced.append([other for other in self._lower if other in kept][-1])
        where = f" in {'/'.join(span.path)}" if (span := placement.span()) and span.path else ""
        why = f"room is booked for it{where} by {show_time(time)}, when enough work has ended"
        with txn.one_update():
            for holder in displaced:
                end_hold(txn, holder, hold_taken_by(gang))
            terms = placement.assignments(), (), time + txn.snapshot.policy.end_grace
            hold = Hold(txn.new_id(), gang.queue, *terms, gathering=True, start_by=time)
            txn.decide(HOLD, gang, Reason(Code.BOOKED, why), hold)
        return found
