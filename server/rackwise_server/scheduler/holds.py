"""What becomes of a hold: it starts, waits on, is planned again, or ends."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..model.decisions import Hold, Outcome
from ..model.objects import Mode
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import EMPTY
from ..preemption.preempt import awaited, claim_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .check_room import require_room
from .check_seats import check_seats
from .commit import admit, end_hold, take
from .planner import plan_gang, without_hold
from .transaction import Transaction


def still_leaving(snapshot: Snapshot, hold: Hold) -> list[str]:
    def is_there(name: str) -> bool:
        if gang := snapshot.gangs.get(name):
            return gang.is_leaving
        # Its workload was deleted first, and its pods are yet to follow.
        return any(pod.node for pod in snapshot.pods_by_claim.get(name, EMPTY).values())

    return [name for name in hold.victims if is_there(name)]


def review_hold(txn: Transaction, gang: Gang, *, recheck: bool) -> None:
    """`recheck`: something that its seats depend on may have changed."""
    hold = gang.standing.hold
    assert hold
    if hold.gathering:
        return  # The cycle looks after it.
    if txn.now >= hold.expires and txn.trusted:
        reason = Reason(Code.HOLD_EXPIRED, "its victims did not leave in time")
        (replan if gang.spec.mode is Mode.QUEUED else end_hold)(txn, gang.name, reason)
        return
    waiting = still_leaving(txn.snapshot, hold)
    if waiting and not recheck:
        return
    try:
        seats = check_seats(txn.snapshot, gang, hold.assignments)
    except ConflictError as conflict:
        replan(txn, gang.name, Reason(conflict.code, conflict.message))
        return
    if waiting:
        return
    snapshot = txn.snapshot
    try:
        # What it takes was promised to it, so the other holds need not be asked.
        require_room(snapshot, seats, snapshot.room.now, snapshot.ledger_now())
    except ConflictError as conflict:
        unheld, _ = without_hold(snapshot, gang)
        others = awaited(unheld, claim_of(unheld, gang, seats.charges, ()), seats.load, ())
        if others:
            txn.amend(gang.name, hold=replace(hold, victims=tuple(sorted(g.name for g in others))))
        else:
            replan(txn, gang.name, Reason(conflict.code, conflict.message))
        return
    reason = Reason(Code.FITS, "the room that it waited for is free")
    admit(txn, gang.name, seats.assignments, reason, hold.bind_within)


def replan(txn: Transaction, name: str, reason: Reason) -> None:
    """At once, so that nobody else gets the room that its victims have already given up."""
    hold = txn.snapshot.gangs[name].standing.hold
    assert hold
    end_hold(txn, name, reason)
    gang = txn.snapshot.gangs[name]
    plan = plan_gang(txn.snapshot, gang, now=txn.now, victims=True)
    if plan.outcome is not Outcome.PENDING:
        with suppress(ConflictError):  # A source is out of touch, so it may not evict.
            take(txn, gang, plan, hold.bind_within)


def replan_holders_of(txn: Transaction, victim: str, reason: Reason) -> None:
    for name in sorted(txn.snapshot.holders):
        hold = txn.snapshot.gangs[name].standing.hold
        if hold and victim in hold.victims:
            replan(txn, name, reason)
