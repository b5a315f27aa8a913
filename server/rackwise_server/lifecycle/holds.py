"""What becomes of a preemptor's hold: it starts, waits on, is planned again, or ends."""

from contextlib import suppress

from msgspec.structs import replace

from ..model.decisions import Hold, Plan
from ..model.objects import Mode
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import EMPTY, listed
from ..planner.backfill import reservations_against
from ..planner.plan import find_plan
from ..preemption.holds import awaited
from ..quota.usage import metered
from ..state.capacity import needs_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .check_placement import CheckedPlacement, check_placement
from .check_room import require_room, require_unreserved
from .commit import admit, apply_plan, end_hold
from .moves import with_new_pods
from .preemption_history import plan_with_history
from .transaction import Transaction


def still_leaving(snapshot: Snapshot, hold: Hold) -> list[str]:
    def is_there(name: str) -> bool:
        if gang := snapshot.gangs.get(name):
            return bool(gang.leaving_charges)
        # Its workload was deleted first, and its pods are yet to follow.
        return any(pod.node for pod in snapshot.pods_by_workload.get(name, EMPTY).values())

    return [name for name in hold.victims if is_there(name)]


def waiting_for_victims(snapshot: Snapshot, hold: Hold) -> Reason:
    message = f"it waits for {listed(still_leaving(snapshot, hold))} to leave"
    if hold.moving:
        message = "it is being moved, and waits for its old pods to go and its new ones to come"
    return Reason(Code.WAITING_FOR_VICTIMS, message)


def reconcile_hold(txn: Transaction, gang: Gang, hold: Hold, *, recheck: bool) -> None:
    """Starts the gang if its victims are gone. `recheck` says that its nodes may have changed."""
    snapshot, waiting = txn.snapshot, still_leaving(txn.snapshot, hold)
    if hold.moving:
        if waiting or not (assignments := with_new_pods(gang, hold)):
            if txn.now >= hold.expires and txn.trusted:
                end_hold(txn, gang, Reason(Code.HOLD_EXPIRED, "it did not come back in time"))
            return
        hold = replace(hold, assignments=assignments)
    if txn.now >= hold.expires and txn.trusted and waiting:
        _time_out(txn, gang, hold, waiting)
        return
    if waiting:
        # A victim that runs again has left. Should it be evicted anew, that is not for this gang.
        back = {name for name in hold.victims if (v := snapshot.gangs.get(name)) and v.allocations}
        if back := back - set(waiting):
            victims = tuple(name for name in hold.victims if name not in back)
            txn.amend(gang, hold=replace(hold, victims=victims))
        if not recheck:
            return
    if txn.now < hold.expires and _waits_for_node(snapshot, gang):
        return
    try:
        checked = check_placement(snapshot, gang, hold.assignments)
        end, queue = latest_end(snapshot.queues, gang, txn.now), snapshot.queue_of(gang)
        require_unreserved(snapshot, reservations_against(snapshot, queue, txn.now, end), checked)
        if not waiting:
            _start(txn, gang, hold, checked)
    except ConflictError as conflict:
        replan(txn, gang, hold, Reason(conflict.code, conflict.message))


def _waits_for_node(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether a held node is not ready but may soon be again. To plan anew could evict more."""
    nodes = [snapshot.node(allocation.node) for allocation in gang.held.allocations]
    unready = all(nodes) and any(node and not node.ready for node in nodes)
    return unready and bool(gang.spec.repair_after or snapshot.fleet.is_in_outage())


def _time_out(txn: Transaction, gang: Gang, hold: Hold, waiting: list[str]) -> None:
    reason = Reason(Code.HOLD_EXPIRED, "its victims did not leave in time")
    if gang.spec.mode is not Mode.QUEUED:
        end_hold(txn, gang, reason)
    # The pods of a deleted victim count as staying, so a new plan would evict for their room again.
    elif any(name not in txn.snapshot.gangs for name in waiting) and not isinstance(
        find_plan(txn.snapshot, gang, replace(txn.plan_options, victims=False)), Plan
    ):
        txn.amend(gang, hold=replace(hold, expires=txn.now + txn.snapshot.policy.hold_timeout))
    else:
        replan(txn, gang, hold, reason)


def _start(txn: Transaction, gang: Gang, hold: Hold, checked: CheckedPlacement) -> None:
    """Admits the gang; or has it wait on, if those who are still in its way are leaving too."""
    snapshot = checked.request.snapshot
    try:
        # What it takes was promised to it, so the other holds need not be asked.
        require_room(checked, snapshot.current)
    except ConflictError:
        load = checked.load_in(snapshot.projected)
        leaving = awaited(snapshot, gang, checked.request.charges, load, ())
        if not (others := [other.name for other in leaving] or _orphans_in_the_way(checked)):
            raise
        txn.amend(gang, hold=replace(hold, victims=tuple(sorted(others)), moving=False))
        return
    with txn.one_update():
        # The room can still be stolen before its pods are bound.
        txn.amend(gang, preemption_attempts=gang.standing.preemption_attempts + 1)
        reason = Reason(Code.FITS, "the room that it waited for is free")
        admit(txn, gang, checked.assignments, reason, hold.bind_within)


def _orphans_in_the_way(checked: CheckedPlacement) -> list[str]:
    """The workload names, now unknown, of terminating pods on its nodes: a victim's old aliases."""
    snapshot = checked.request.snapshot
    overfull = snapshot.current.overfull(checked.load)
    return [
        name
        for name, pods in snapshot.pods_by_workload.items()
        if not snapshot.workloads_named(name)
        and any(p.terminating and snapshot.node_ids.get(p.node) in overfull for p in pods.values())
    ]


def replan(txn: Transaction, gang: Gang, hold: Hold, reason: Reason) -> None:
    """Ends the hold and plans again at once, before others get the room that was freed for it."""
    end_hold(txn, gang, reason)
    gang = txn.snapshot.gangs[gang.name]

    def plan_and_apply() -> None:
        if isinstance(plan := plan_with_history(txn.snapshot, gang, txn.plan_options)[0], Plan):
            with suppress(ConflictError):  # A source is out of touch, so it may not evict.
                apply_plan(txn, gang, plan, hold.bind_within)

    txn.attempt(gang.name, plan_and_apply)


def replan_holders_of(txn: Transaction, victim: str, reason: Reason) -> None:
    """Plans again those that wait for a victim that stays, then any that counted on its room."""
    names = [g.name for g in sorted(txn.snapshot.among(txn.snapshot.holders), key=Gang.position)]
    for name in names:
        if (hold := txn.snapshot.gangs[name].standing.hold) and victim in hold.victims:
            replan(txn, txn.snapshot.gangs[name], hold, reason)
    for name in reversed(names):
        holder, stayer = txn.snapshot.gangs[name], txn.snapshot.gangs[victim]
        if (hold := holder.standing.hold) and _is_overpromised(txn.snapshot, holder, stayer):
            replan(txn, holder, hold, reason)


def _is_overpromised(snapshot: Snapshot, holder: Gang, stayer: Gang) -> bool:
    if not holder.is_preempting:
        return False
    capacity = snapshot.projected.without([g.held for g in (holder, *snapshot.gatherers())])
    queue, after = snapshot.queue_of(holder), capacity.reserving([holder.held])
    shared = {allocation.node for allocation in snapshot.located(stayer)}
    return bool(queue and capacity.shortages(queue, metered(queue, holder.held.charges))) or any(
        after.row(resource)[snapshot.node_ids[allocation.node]] < 0
        for allocation in holder.held.allocations
        if allocation.node in shared
        for resource in needs_of(allocation.requests)
    )
