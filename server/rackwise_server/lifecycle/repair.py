"""Finds new seats for a running gang's pods on failed nodes. No other pod moves."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..model.decisions import DecisionKind, Outcome, Plan
from ..model.objects import Strategy
from ..model.reasons import Code, Reason, RefusedError
from ..model.values import PODS, FrozenMap, counted
from ..placement.demand import PodBatch, make_demand, seated_ranks
from ..placement.layout import FlavorAssignment, trees_for
from ..placement.place import Request, effort_for, place
from ..planner.admission import unsupported
from ..planner.diagnose_room import FAILED, why_not
from ..planner.plan import pending, plan_of
from ..state.advance import advance
from ..state.gang import Gang, without_ranks
from ..state.snapshot import Snapshot
from .commit import evict, ranks_of
from .transaction import Transaction


def failed_nodes(snapshot: Snapshot, gang: Gang, named: Collection[str] = ()) -> set[str]:
    """Of its nodes: those named, and those deleted or not ready. A cordon is no failure."""
    named = set(named)
    return {
        name
        for name in {seat.node for seat in gang.seats if seat.node and not seat.leaving}
        if name in named or not ((node := snapshot.node(name)) and node.ready)
    }


def plan_repair(snapshot: Snapshot, gang: Gang, failed: Collection[str]) -> Plan:
    """The new seats take the place of the old in the quota, so that is not asked again."""
    if not failed:
        return pending(gang, Reason(Code.NOTHING_TO_PLACE, "none of its pods is on a failed node"))
    nodes = (node for name in sorted(failed) if (node := snapshot.node(name)) and node.ready)
    unwell = [replace(node, ready=False, taints=(*node.taints, FAILED)) for node in nodes]
    snapshot = advance(snapshot, unwell, snapshot.revision).snapshot
    gang = replace(gang, seats=snapshot.seats(gang))
    ask = make_demand(gang, failed)
    if reason := unsupported(ask):
        return pending(gang, reason)
    lost = sum(node in failed for on in seated_ranks(gang).values() for node in on.values())
    if unknown := lost - sum(ask.full()):
        message = (
            f"{unknown} of its {lost} lost pods cannot be replaced: there is no pod set or Pod to "
            "tell what binds them, or their sub-group is short. Send the Pods that replace them"
        )
        return pending(gang, Reason(Code.TOO_FEW_PODS, message))
    sources = [_source(snapshot, gang, part) for part in ask.parts]
    ways = trees_for(snapshot, ask, sources)
    if isinstance(ways, Reason):
        return pending(gang, ways)
    effort = effort_for(snapshot, Strategy.BEST_FIT)
    requests = [Request(snapshot, ask, ask.full(), sources, trees) for trees in ways]
    for request in requests:
        if placement := place(request, snapshot.room.free, effort):
            reason = Reason(Code.REPAIRED, f"{counted(lost, 'pod')} can move off {_listed(failed)}")
            return replace(plan_of(placement, incomplete=effort.incomplete), reason=reason)
    return pending(gang, why_not(requests[0]), effort.incomplete)


def _listed(nodes: Collection[str]) -> str:
    return ", ".join(sorted(nodes)[:3]) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")


def _source(snapshot: Snapshot, gang: Gang, part: PodBatch) -> FlavorAssignment:
    # The flavors of work that was not admitted here are read off its nodes, so ask one that exists.
    seats = (seat for seat in gang.seats if seat.pod_set == part.pod_set.name)
    seat = min(seats, key=lambda seat: snapshot.node(seat.node) is None)
    known = seat.flavors or {resource: flavor for flavor, resource in gang.charges if flavor}
    charged = {r: name for r, name in known.items() if r == PODS or r in part.pod_set.requests}
    names = dict.fromkeys((charged or known).values())
    return FlavorAssignment(FrozenMap(charged), tuple(filter(None, map(snapshot.flavor, names))))


def repair(txn: Transaction, gang: Gang, failed: Collection[str]) -> Plan:
    """Plans the repair and, if it can be done, moves the seats."""
    if (admission := gang.standing.admission) is None:
        message = f"{gang.name} was not admitted by Rackwise, so its repair can only be planned"
        raise RefusedError(Code.WRONG_MODE, message, "commit")
    plan = plan_repair(txn.snapshot, gang, failed)
    if plan.outcome is Outcome.PENDING:
        return plan
    lost = [seat for seat in gang.seats if seat.node in failed and not seat.leaving]
    if stranded := [replace(seat, ranks=()) for seat in lost if seat.pod]:
        evict(txn, gang.name, stranded, Reason(Code.NODE_LOST, "its node has failed"))
    kept = without_ranks(admission.assignments, ranks_of(lost))
    admission = replace(admission, assignments=(*kept, *plan.assignments))
    txn.announce(
        DecisionKind.ADMITTED, txn.amend(gang.name, admission=admission), plan.reason, admission
    )
    return plan


def can_shed(gang: Gang, failed: Collection[str]) -> bool:
    ask = make_demand(gang, failed)
    loose = not any(part.slices or part.pod_set.slices for part in ask.parts)
    sheds = gang.spec.elastic and not gang.spec.sub_groups and loose and ask.is_met()
    return sheds and not any(pod.evicts_whole for pod in gang.pods)


def repair_or_requeue(txn: Transaction, gang: Gang, failed: Collection[str]) -> None:
    """An elastic gang that can do without the lost pods sheds them, and grows back later."""
    plan = repair(txn, gang, failed)
    if plan.outcome is not Outcome.PENDING or plan.reason.code is Code.NOTHING_TO_PLACE:
        return
    lost = f"node {min(failed)} has" if len(failed) == 1 else f"nodes {_listed(failed)} have"
    message = f"{lost} failed, and no repair is possible: {plan.reason.message}"
    reason = Reason(Code.NODE_LOST, message)
    if can_shed(gang, failed):
        evict(txn, gang.name, [s for s in gang.seats if s.node in failed and not s.leaving], reason)
    else:
        evict(txn, gang.name, None, reason)
