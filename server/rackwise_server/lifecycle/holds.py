"""What becomes of a hold: it starts, waits on, is planned again, or ends."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ..cycle.node_health import is_outage
from ..cycle.order import queue_position
from ..model.decisions import Hold, Outcome
from ..model.objects import Mode
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import EMPTY, PODS
from ..planner.plan import plan_gang, without_hold
from ..preemption.preempt import (
    awaited,
    claim_of,
    crowded_slots,
    gatherers,
    less_holds,
    plus_seats,
)
from ..quota.usage import metered
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .check_placement import CheckedPlacement, check_seats
from .check_room import require_room
from .commit import admit, apply_plan, end_hold
from .preemption_history import plan_with_history
from .transaction import Transaction


def still_leaving(snapshot: Snapshot, hold: Hold) -> list[str]:
    def is_there(name: str) -> bool:
        if gang := snapshot.gangs.get(name):
            return gang.is_leaving
        # Its workload was deleted first, and its pods are yet to follow.
        return any(pod.node for pod in snapshot.pods_by_workload.get(name, EMPTY).values())

    return [name for name in hold.victims if is_there(name)]


def review_hold(txn: Transaction, gang: Gang, *, recheck: bool) -> None:
    """`recheck`: something that its seats depend on may have changed."""
    snapshot, hold = txn.snapshot, gang.standing.hold
    assert hold
    if hold.gathering:
        return  # The cycle looks after it.
    waiting = still_leaving(snapshot, hold)
    if txn.now >= hold.expires and txn.trusted and waiting:
        _time_out(txn, gang, hold, waiting)
        return
    if waiting:
        # A victim that runs again has left. Should it be evicted anew, that is not for this gang.
        back = {v.name for name in hold.victims if (v := snapshot.gangs.get(name)) and v.seats}
        if back := back - set(waiting):
            victims = tuple(name for name in hold.victims if name not in back)
            txn.amend(gang.name, hold=replace(hold, victims=victims))
        if not recheck:
            return
    if txn.now < hold.expires and _waits_for_node(txn, gang):
        return
    try:
        seats = check_seats(snapshot, gang, hold.assignments)
        if not waiting:
            _start(txn, gang, hold, seats)
    except ConflictError as conflict:
        replan(txn, gang.name, Reason(conflict.code, conflict.message))


def _waits_for_node(txn: Transaction, gang: Gang) -> bool:
    """Whether a held node is not ready but may soon be again. To plan anew could evict more."""
    snapshot = txn.snapshot
    nodes = [snapshot.node(seat.node) for seat in gang.held]
    unready = all(nodes) and any(node and not node.ready for node in nodes)
    return unready and bool(gang.spec.repair_after or is_outage(snapshot))


def _time_out(txn: Transaction, gang: Gang, hold: Hold, waiting: list[str]) -> None:
    reason = Reason(Code.HOLD_EXPIRED, "its victims did not leave in time")
    if gang.spec.mode is not Mode.QUEUED:
        end_hold(txn, gang.name, reason)
        return
    # The pods of a deleted victim count as staying, so a new plan would evict for their room again.
    if any(name not in txn.snapshot.gangs for name in waiting):
        plan = plan_gang(txn.snapshot, gang, now=txn.now, victims=False)
        if plan.outcome is Outcome.PENDING:
            expires = txn.now + txn.snapshot.policy.hold_timeout
            txn.amend(gang.name, hold=replace(hold, expires=expires))
            return
    replan(txn, gang.name, reason)


def _start(txn: Transaction, gang: Gang, hold: Hold, seats: CheckedPlacement) -> None:
    """Or waits on, if those still in its way are leaving too."""
    snapshot = txn.snapshot
    try:
        # What it takes was promised to it, so the other holds need not be asked.
        require_room(snapshot, seats, snapshot.room.now, snapshot.ledger_now())
    except ConflictError:
        unheld, _ = without_hold(snapshot, gang)
        claim = claim_of(unheld, gang, seats.charges, ())
        others = {other.name for other in awaited(unheld, claim, seats.load, ())}
        if not (others := others or _orphans_in_the_way(snapshot, seats)):
            raise
        txn.amend(gang.name, hold=replace(hold, victims=tuple(sorted(others))))
        return
    reason = Reason(Code.FITS, "the room that it waited for is free")
    # The room can still be stolen before its pods are bound.
    txn.amend(gang.name, preemption_attempts=gang.standing.preemption_attempts + 1)
    admit(txn, gang.name, seats.assignments, reason, hold.bind_within)


def _orphans_in_the_way(snapshot: Snapshot, seats: CheckedPlacement) -> set[str]:
    """A deleted victim's pods may know it by an alias, which went with it."""
    crowded = crowded_slots(snapshot.room.now, seats.load)
    return {
        claim
        for claim, pods in snapshot.pods_by_workload.items()
        if not snapshot.claimants(claim)
        and any(p.terminating and snapshot.slots.get(p.node) in crowded for p in pods.values())
    }


def replan(txn: Transaction, name: str, reason: Reason) -> None:
    """At once, so that nobody else gets the room that its victims have already given up."""
    hold = txn.snapshot.gangs[name].standing.hold
    assert hold
    end_hold(txn, name, reason)
    gang = txn.snapshot.gangs[name]

    def plan_and_take() -> None:
        plan, _ = plan_with_history(txn.snapshot, gang, txn.now)
        if plan.outcome is not Outcome.PENDING:
            with suppress(ConflictError):  # A source is out of touch, so it may not evict.
                apply_plan(txn, gang, plan, hold.bind_within)

    txn.attempt(name, plan_and_take)


def replan_holders_of(txn: Transaction, victim: str, reason: Reason) -> None:
    """Those that wait for it, and then any other that counted on its room or its quota."""
    holders = sorted(txn.snapshot.among(txn.snapshot.holders), key=queue_position)
    for name in [holder.name for holder in holders]:
        hold = txn.snapshot.gangs[name].standing.hold
        if hold and victim in hold.victims:
            replan(txn, name, reason)
    for name in [holder.name for holder in reversed(holders)]:
        if _is_overpromised(txn.snapshot, txn.snapshot.gangs[name], txn.snapshot.gangs[victim]):
            replan(txn, name, reason)


def _is_overpromised(snapshot: Snapshot, holder: Gang, stayer: Gang) -> bool:
    if not (hold := holder.standing.hold) or hold.gathering:
        return False
    dropped = [holder, *gatherers(snapshot)]
    free = plus_seats(snapshot, snapshot.room.later, [s for g in dropped[1:] for s in g.held])
    shared = {seat.node for seat in snapshot.seats(stayer)}
    account, ledger = (
        snapshot.account(holder),
        less_holds(snapshot, snapshot.ledger_later(), dropped),
    )
    return bool(
        account and ledger.shortages(account, metered(account, holder.held_charges))
    ) or any(
        resource in free and free[resource][snapshot.slots[seat.node]] < 0
        for seat in holder.held
        if seat.node in shared
        for resource in (*seat.requests, PODS)
    )
