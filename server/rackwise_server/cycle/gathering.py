"""Holds a domain for a gang that has waited too long, so that room gathers there as work ends."""

from msgspec.structs import replace

from ..lifecycle.commit import end_hold, hold_taken_by
from ..lifecycle.transaction import Transaction
from ..lifecycle.transitions import HOLD
from ..model.decisions import Hold
from ..model.reasons import Code, Reason
from ..placement.budget import Budget
from ..placement.place import Placement
from ..placement.with_rules import demand_in
from ..planner.diagnose import diagnose
from ..planner.unschedulable import Unschedulable
from ..preemption.preempt import place_after_completions
from ..state.advance import without_hold
from ..state.gang import Gang
from ..state.snapshot import Snapshot


def keep_gathering(txn: Transaction, gang: Gang, failure: Unschedulable) -> float | None:
    """Makes, renews or ends the hold of a gang that cannot start. Returns when to look again."""
    snapshot, policy, hold = txn.snapshot, txn.snapshot.policy, gang.standing.hold
    due = hold.expires if hold else gang.waiting_since + policy.gather_after
    nodes = (snapshot.node(allocation.node) for allocation in gang.held.allocations)
    if (
        policy.gather_after
        and txn.now < due
        and all(n and n.ready and not n.cordoned for n in nodes)
    ):
        return due
    # Two in one tree could each hold the quota that the other waits for.
    rivals = [
        other
        for other in snapshot.gatherers()
        if other.name != gang.name and _root(snapshot, other) is _root(snapshot, gang)
    ]
    may_gather = policy.gather_after and all(rival.priority < gang.priority for rival in rivals)
    if not (may_gather and (placement := _where_to_gather(snapshot, gang, rivals))):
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


def _where_to_gather(snapshot: Snapshot, gang: Gang, rivals: list[Gang]) -> Placement | None:
    for holder in (*rivals, gang):
        snapshot, unheld = without_hold(snapshot, holder)
    request = diagnose(*demand_in(snapshot, unheld)).request
    budget = Budget(snapshot.policy.search_steps)
    return place_after_completions(request, budget) if request else None


def _root(snapshot: Snapshot, gang: Gang) -> object:
    return (queue := snapshot.queue_of(gang)) and queue.root
