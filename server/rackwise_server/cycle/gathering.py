"""Holds a domain for a gang that has waited too long, so that room gathers there as work ends."""

from __future__ import annotations

from dataclasses import replace

from ..lifecycle.commit import end_hold, hold
from ..lifecycle.transaction import Transaction
from ..model.decisions import Hold
from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..placement.demand import make_demand
from ..planner.diagnose import most_hopeful
from ..planner.plan import Planner, without_hold
from ..preemption.preempt import gather, gatherers
from ..state.gang import Gang
from ..state.snapshot import Snapshot


def keep_gathering(txn: Transaction, gang: Gang, since: float, reason: Reason) -> float | None:
    """Makes, renews or ends the hold of a gang that cannot start. Returns when to look again."""
    policy, record = txn.snapshot.policy, gang.standing.hold
    if not policy.gather_after:
        end_hold(txn, gang.name, reason)
        return None
    due = record.expires if record else since + policy.gather_after
    if txn.now < due and (not record or _is_sound(txn.snapshot, gang)):
        return due
    # Two in one tree could each hold the quota that the other waits for.
    rivals = _gatherers_beside(txn.snapshot, gang)
    if any(rival.priority >= gang.priority for rival in rivals):
        end_hold(txn, gang.name, reason)
        return None
    snapshot = txn.snapshot
    for holder in (*rivals, gang):
        snapshot, unheld = without_hold(snapshot, holder)
    planner = Planner(snapshot, make_demand(unheld), Strategy.BEST_FIT, txn.now)
    counts = planner.least()
    _, request, _ = most_hopeful(planner.requests(counts), planner.menu, counts, planner.effort)
    if not request or not (placement := gather(request, planner.effort)):
        end_hold(txn, gang.name, reason)
        return None
    for rival in rivals:
        end_hold(txn, rival.name, Reason(Code.HOLD_TAKEN, f"{gang.name} has the better claim"))
    seats, expires = placement.assignments(), txn.now + policy.hold_timeout
    if record and record.assignments == seats:
        txn.amend(gang.name, hold=replace(record, expires=expires))
    else:
        message = "it has waited long, so room is kept for it as running work ends"
        record = Hold(txn.new_id(), gang.queue, seats, (), expires, gathering=True)
        hold(txn, gang.name, record, Reason(Code.GATHERING, f"{message}: {reason.message}"))
    return expires


def _is_sound(snapshot: Snapshot, gang: Gang) -> bool:
    nodes = (snapshot.node(seat.node) for seat in gang.held)
    return all(node and node.ready and not node.cordoned for node in nodes)


def _gatherers_beside(snapshot: Snapshot, gang: Gang) -> list[Gang]:
    def tree_of(some: Gang) -> object:
        return (account := snapshot.account(some)) and account.root

    return [g for g in gatherers(snapshot) if g.name != gang.name and tree_of(g) is tree_of(gang)]
