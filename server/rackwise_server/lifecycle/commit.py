"""The one way that a plan becomes a decision: rechecked against the present, and taken whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..model.changes import Cursor
from ..model.decisions import (
    Admission,
    Assignment,
    DecisionKind,
    Eviction,
    Hold,
    Outcome,
    Plan,
    Proposal,
    Ranks,
    Standing,
)
from ..model.objects import Mode, Workload
from ..model.reasons import Code, ConflictError, Reason, RefusedError
from ..model.values import EMPTY, FrozenMap, digest_of
from ..planner.plan import without_hold
from ..state.gang import Allocation, Gang
from ..state.snapshot import Snapshot
from .check_placement import check_seats
from .check_room import check_room
from .preemption_history import with_preemptor
from .transaction import COMMITTED, Transaction, dated


def digest(spec: Workload) -> str:
    return digest_of(spec.scheduling_key())


def spec_as_stored(snapshot: Snapshot, spec: Workload, now: float) -> Workload:
    """A workload that came with a request, as it would be stored."""
    stored = snapshot.gangs.get(spec.name)
    if stored and spec.uid in ("", stored.spec.uid):
        was = stored.spec
        generation, running = max(spec.generation, was.generation), spec.running or was.running
        spec = replace(spec, uid=was.uid, generation=generation, source=was.source, running=running)
    return dated(snapshot, spec, now)


def commit(txn: Transaction, proposal: Proposal, bind_within: float | None = None) -> Standing:
    """Commits a caller's plan, or raises and changes nothing."""
    plan, stored = proposal.plan, txn.snapshot.gangs.get(proposal.plan.workload)
    if plan.outcome is Outcome.PENDING:
        raise RefusedError(Code.INVALID, "a pending plan has nothing to commit", "plan.outcome")
    if proposal.spec:
        spec = spec_as_stored(txn.snapshot, proposal.spec, txn.now)
        spec = replace(spec, source=spec.source or COMMITTED)
        if stored and stored.spec.uid != spec.uid and (stored.seats or stored.held):
            message = (
                f"another {spec.name}, with uid {stored.spec.uid!r}, is running; delete it first"
            )
            raise ConflictError(Code.ALREADY_DECIDED, message)
        gang = txn.snapshot.gang_for(spec)
    elif stored is None or stored.spec.uid != plan.uid:
        raise ConflictError(Code.DELETED, f"{plan.workload} has been deleted or replaced")
    elif proposal.spec_digest not in ("", digest(stored.spec)):
        raise ConflictError(Code.SPEC_CHANGED, f"{plan.workload} has changed; plan again")
    else:
        gang = stored
    if gang.spec.mode is Mode.OBSERVED:
        message = f"{gang.name} is only observed; set its mode to CALLER to admit it"
        raise RefusedError(Code.WRONG_MODE, message, "plan.workload")
    if gang.spec.mode is Mode.QUEUED:
        message = f"{gang.name} is queued, so the cycle admits it; set its mode to CALLER to commit"
        raise RefusedError(Code.WRONG_MODE, message, "plan.workload")
    return apply_plan(txn, gang, plan, bind_within).standing


def apply_plan(txn: Transaction, gang: Gang, plan: Plan, bind_within: float | None = None) -> Gang:
    """Rechecks the plan and carries it out. The gang need not be stored yet."""
    snapshot, unheld = without_hold(txn.snapshot, gang)
    seats = check_seats(snapshot, unheld, plan.assignments)
    way = check_room(snapshot, seats, plan, txn.now)
    if way.evictions and not txn.trusted:
        message = "it needs victims, and nobody is evicted while a source is out of touch"
        raise ConflictError(Code.SOURCE_STALE, message)

    txn.apply([gang.spec] if plan.next_cursor is None else [gang.spec, Cursor(plan.next_cursor)])
    made_way = [h for h in way.displaced if h.standing.hold and not h.standing.hold.gathering]
    for loser in (*made_way, *(units[0].gang for _, units in way.evictions)):
        if loser.name != gang.name and (past := with_preemptor(snapshot, loser, gang, txn.now)):
            txn.amend(loser.name, preempted_by=past)
    for holder in way.displaced:
        end_hold(txn, holder.name, Reason(Code.HOLD_TAKEN, f"{gang.name} has the better claim"))
    waits_for = {other.name for other in way.awaited}
    for victim, units in way.evictions:
        gone = [seat for unit in units for seat in unit.seats]
        evict(txn, victim.workload, None if units[0].whole else gone, victim.reason, gang.name)
        waits_for.add(victim.workload)
    if not waits_for:
        taken = admit(txn, gang.name, seats.assignments, plan.reason, bind_within)
    else:
        expires = txn.now + txn.snapshot.policy.hold_timeout
        victims = tuple(sorted(waits_for))
        record = Hold(
            txn.new_id(), gang.queue, seats.assignments, victims, expires, False, bind_within
        )
        taken = hold(txn, gang.name, record, plan.reason)
    txn.unreviewed[gang.name] = taken  # A spec that came with the plan is no change since the plan.
    return taken


def hold(txn: Transaction, name: str, record: Hold, reason: Reason) -> Gang:
    gang = txn.amend(name, hold=record)
    txn.announce(DecisionKind.HELD, gang, reason, record)
    return gang


def end_hold(txn: Transaction, name: str, reason: Reason) -> None:
    gang = txn.snapshot.gangs[name]
    if record := gang.standing.hold:
        stolen = reason.code in (Code.ROOM_TAKEN, Code.QUOTA_TAKEN) and not record.gathering
        txn.amend(name, hold=None, preemption_attempts=gang.standing.preemption_attempts + stolen)
        txn.announce(DecisionKind.HOLD_ENDED, gang, reason, record)


def admit(
    txn: Transaction,
    name: str,
    assignments: Sequence[Assignment],
    reason: Reason,
    bind_within: float | None = None,
) -> Gang:
    """Adds the seats to the workload's admission, or makes one of them."""
    gang = txn.snapshot.gangs[name]
    deadline = None if bind_within is None else txn.now + bind_within
    if admission := gang.standing.admission:
        admission = replace(admission, assignments=(*admission.assignments, *assignments))
    else:
        started = gang.started if gang.charges else txn.now
        admission = Admission(txn.new_id(), gang.queue, tuple(assignments), started, deadline)
    gang = txn.amend(name, admission=admission, hold=None)
    txn.announce(DecisionKind.ADMITTED, gang, reason, admission)
    return gang


def evict(
    txn: Transaction,
    name: str,
    seats: Sequence[Allocation] | None,
    reason: Reason,
    preemptor: str = "",
) -> None:
    """Orders these seats to go, or with None the whole gang. An open order is folded in."""
    gang = txn.snapshot.gangs[name]
    earlier = gang.standing.eviction
    pods = {s.pod.name: s.pod.uid for s in (gang.seats if seats is None else seats) if s.pod}
    ranks: Ranks = EMPTY if seats is None else ranks_of(seats)
    if earlier:
        pods |= earlier.pods
        ranks = EMPTY if seats is None else joined(ranks, earlier.ranks)
    whole = seats is None or bool(earlier and earlier.whole)
    sorted_pods = FrozenMap(sorted(pods.items()))
    record = Eviction(txn.new_id(), whole, sorted_pods, ranks, preemptor, reason, txn.now)
    txn.announce(DecisionKind.EVICTING, txn.amend(name, eviction=record), reason, record)
    if whole:
        end_hold(txn, name, reason)


def ranks_of(seats: Iterable[Allocation]) -> Ranks:
    ranks: dict[str, set[int]] = defaultdict(set)
    for seat in seats:
        ranks[seat.pod_set].update(seat.ranks)
    return FrozenMap({name: frozenset(some) for name, some in sorted(ranks.items()) if some})


def joined(a: Ranks, b: Ranks) -> Ranks:
    none = frozenset[int]()
    return FrozenMap({name: a.get(name, none) | b.get(name, none) for name in sorted(a | b)})
