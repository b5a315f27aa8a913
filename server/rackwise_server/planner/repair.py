"""Finds new nodes for a running gang's pods on failed ones. No other pod moves."""

from collections.abc import Collection

from msgspec.structs import replace

from ..constraints.node_filters import FAILED
from ..model.decisions import Plan
from ..model.reasons import Code, Reason
from ..model.values import FrozenMap, counted, listed
from ..placement.budget import Budget, CallBudget
from ..placement.demand import PodBatch, placed_ranks
from ..placement.layout import FlavorAssignment, trees_for
from ..placement.place import Request, place
from ..placement.with_rules import demand_in
from ..preemption.preempt import Preemption
from ..state.advance import supposing
from ..state.gang import Gang, with_allocations
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .admission import unsupported
from .backfill import with_backfill
from .diagnose_room import diagnose_room
from .flavors import resources_used
from .plan import plan_of
from .unschedulable import Unschedulable


def failed_nodes(snapshot: Snapshot, gang: Gang, named: Collection[str] = ()) -> set[str]:
    """Of its nodes: those named, and those deleted or not ready. A cordon is no failure."""
    own = {allocation.node for allocation in gang.staying() if allocation.node}
    unwell = {name for name in own if not ((node := snapshot.node(name)) and node.ready)}
    return unwell | own.intersection(named)


def plan_repair(
    snapshot: Snapshot,
    gang: Gang,
    failed: Collection[str],
    now: float,
    call: CallBudget | None = None,
) -> Plan | Unschedulable:
    """Places the lost pods. They keep their flavors and their quota, so that is not asked again.

    They take booked room if there is no other, since a later start costs less than an eviction.
    """
    if not failed:
        reason = Reason(Code.NOTHING_TO_PLACE, "none of its pods is on a failed node")
        return Unschedulable.of(reason)
    nodes = (node for name in sorted(failed) if (node := snapshot.node(name)) and node.ready)
    marked = [replace(node, ready=False, taints=(*node.taints, FAILED)) for node in nodes]
    snapshot = supposing(snapshot, marked)
    queue, end = snapshot.queue_of(gang), latest_end(snapshot.queues, gang, now)
    found = place_again(with_backfill(snapshot, queue, now, end), gang, failed, call)
    if isinstance(found, Plan) or not snapshot.bookings:
        return found
    unbooked = supposing(
        snapshot, [replace(b.standing, hold=None) for b in snapshot.bookings.values()]
    )
    return place_again(with_backfill(unbooked, queue, now, end), gang, failed, call)


def place_again(
    snapshot: Snapshot, gang: Gang, failed: Collection[str], call: CallBudget | None
) -> Plan | Unschedulable:
    """Finds room that is free now for the pods that the gang has on these nodes."""
    gang = with_allocations(gang, snapshot.located(gang))
    snapshot, demand = demand_in(snapshot, gang, failed)
    if demand.unsupported:
        return Unschedulable.of(unsupported(demand))
    lost = sum(node in failed for on in placed_ranks(gang).values() for node in on.values())
    if unknown := lost - sum(demand.full()):
        message = (
            f"{unknown} of its {lost} lost pods cannot be replaced: there is no pod set or Pod to "
            "tell what binds them, or their sub-group is short. Send the Pods that replace them"
        )
        return Unschedulable.of(Reason(Code.TOO_FEW_PODS, message))
    assigned = [_running_flavors(snapshot, gang, batch) for batch in demand.batches]
    if isinstance(ways := trees_for(snapshot, demand, assigned), Reason):
        return Unschedulable.of(ways)
    budget = Budget(snapshot.policy.search_steps, call)
    requests = [Request(snapshot, demand, demand.full(), assigned, trees) for trees in ways]
    for request in requests:
        if placement := place(request, snapshot.available, budget):
            message = f"{counted(lost, 'pod')} can move off {listed(sorted(failed))}"
            plan = plan_of(Preemption(placement), budget)
            return replace(plan, reason=Reason(Code.REPAIRED, message))
    failure = diagnose_room(requests[0], call)
    return replace(failure, incomplete=budget.incomplete and failure.transient)


def _running_flavors(snapshot: Snapshot, gang: Gang, batch: PodBatch) -> FlavorAssignment:
    # The flavors of work that was not admitted here are read off its nodes, so ask one that exists.
    own = (a for a in gang.allocations if a.pod_set == batch.pod_set.name)
    known = min(own, key=lambda a: snapshot.node(a.node) is None).flavors or gang.charged_flavors()
    charged = FrozenMap({resource: known[resource] for resource in resources_used(batch, [*known])})
    names = dict.fromkeys((charged or known).values())
    return FlavorAssignment(charged, tuple(filter(None, map(snapshot.flavor, names))))
