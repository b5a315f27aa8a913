"""Holds a domain for a gang that has waited long and cannot book, as the ends are not known."""

from math import inf

from msgspec.structs import replace

from ..lifecycle.commit import end_hold, hold_taken_by
from ..lifecycle.transaction import Transaction
from ..lifecycle.transitions import HOLD
from ..model.decisions import Hold
from ..model.reasons import Code, Reason
from ..placement.budget import Budget
from ..placement.place import Placement
from ..placement.with_rules import demand_in
from ..planner.backfill import closed_nodes, nodes_of, reservations_against, with_backfill
from ..planner.diagnose import diagnose
from ..planner.unschedulable import Unschedulable
from ..preemption.preempt import place_after_completions
from ..state.advance import without_hold
from ..state.endings import root_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .booking import priority_to_book


def keep_gathering(txn: Transaction, gang: Gang, failure: Unschedulable) -> float | None:
    """Makes, renews or ends the hold of a gang that cannot start. Returns when to look again."""
    snapshot, policy, hold = txn.snapshot, txn.snapshot.policy, gang.standing.hold
    due = hold.expires if hold else gang.waiting_since + policy.gather_after
    if policy.gather_after and txn.now < due and _is_usable(snapshot, gang, txn.now):
        return due
    # Two in one tree could each hold the quota that the other waits for.
    root = root_of(snapshot, gang)
    others = (other for other in snapshot.gatherers() if not other.booked and other is not gang)
    rivals = [other for other in others if root_of(snapshot, other) == root]
    may_gather = gang.waiting_since + (policy.gather_after or inf) <= txn.now
    may_gather &= all(rival.priority < gang.priority for rival in rivals)
    # While the bookings are all taken, it is in line for one, which would leave less room idle.
    may_gather &= bool(hold) or gang.priority > priority_to_book(snapshot, root)
    if not (may_gather and (placement := _where_to_gather(snapshot, gang, rivals, txn.now))):
        if hold:
            end_hold(txn, gang, failure.reason())
        return None
    assignments, expires = placement.assignments(), txn.now + policy.hold_timeout
    with txn.one_update():
        for rival in rivals:
            end_hold(txn, rival, hold_taken_by(gang))
        if hold and hold.assignments == assignments:
            txn.amend(gang, hold=replace(hold, expires=expires))
        else:
            message = "it has waited long, so room is kept for it as running work ends"
            hold = Hold(txn.new_id(), gang.queue, assignments, (), expires, gathering=True)
            txn.decide(HOLD, gang, Reason(Code.GATHERING, f"{message}: {failure.describe()}"), hold)
    return expires


def _is_usable(snapshot: Snapshot, gang: Gang, now: float) -> bool:
    """Whether the nodes that it holds are all well, and not reserved against it."""
    nodes = [snapshot.node(allocation.node) for allocation in gang.held.allocations]
    end = latest_end(snapshot.queues, gang, now)
    reserved = nodes and reservations_against(snapshot, snapshot.queue_of(gang), now, end)
    if reserved and (closed_nodes(snapshot, reserved) & nodes_of(snapshot, [gang])).any():
        return False
    return all(node and node.ready and not node.cordoned for node in nodes)


def _where_to_gather(
    snapshot: Snapshot, gang: Gang, rivals: list[Gang], now: float
) -> Placement | None:
    """Beside the bookings; or else behind them, so that no new ones keep it waiting for ever."""
    end, budget = latest_end(snapshot.queues, gang, now), Budget(snapshot.policy.search_steps)
    for ignored in [*rivals, gang], snapshot.among(snapshot.bookings):
        if not ignored:
            break
        for holder in ignored:
            snapshot = without_hold(snapshot, holder)[0]
        seen = with_backfill(snapshot, snapshot.queue_of(gang), now, end, fills=False)
        request = diagnose(*demand_in(seen, snapshot.gangs[gang.name])).request
        if request and (placement := place_after_completions(request, budget)):
            return placement
    return None
