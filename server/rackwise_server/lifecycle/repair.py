"""Moves an admitted gang's pods off failed nodes, or evicts what cannot be moved."""

from collections.abc import Collection

from msgspec.structs import replace

from ..model.decisions import Plan
from ..model.reasons import Code, Reason, RefusedError
from ..model.values import listed
from ..placement.demand import make_demand
from ..planner.repair import plan_repair
from ..planner.unschedulable import Unschedulable
from ..state.allocation import ranks_of, without_ranks
from ..state.gang import Gang
from .commit import evict
from .transaction import Transaction
from .transitions import REASSIGN


def repair(txn: Transaction, gang: Gang, failed: Collection[str]) -> Plan | Unschedulable:
    """Plans the repair and, if it can be done, reassigns the lost pods."""
    if (admission := gang.standing.admission) is None:
        message = f"{gang.name} was not admitted by Rackwise, so its repair can only be planned"
        raise RefusedError(Code.WRONG_MODE, message, "commit")
    if isinstance(plan := plan_repair(txn.snapshot, gang, failed, txn.now), Plan):
        lost = [allocation for allocation in gang.staying() if allocation.node in failed]
        moved = (*without_ranks(admission.assignments, ranks_of(lost)), *plan.assignments)
        with txn.one_update():
            if stranded := [replace(allocation, ranks=()) for allocation in lost if allocation.pod]:
                evict(txn, gang, stranded, Reason(Code.NODE_LOST, "its node has failed"))
            txn.decide(REASSIGN, gang, plan.reason, replace(admission, assignments=moved))
    return plan


def repair_or_evict(txn: Transaction, gang: Gang, failed: Collection[str]) -> Plan | Unschedulable:
    """Repairs the gang. Failing that, it sheds the lost pods if it can, and else goes whole."""
    if isinstance(result := repair(txn, gang, failed), Unschedulable):
        nodes = (
            f"node {min(failed)} has"
            if len(failed) == 1
            else f"nodes {listed(sorted(failed))} have"
        )
        message = f"{nodes} failed, and no repair is possible: {result.describe()}"
        lost = [allocation for allocation in gang.staying() if allocation.node in failed]
        evict(txn, gang, lost if _can_shed(gang, failed) else None, Reason(Code.NODE_LOST, message))
    return result


def _can_shed(gang: Gang, failed: Collection[str]) -> bool:
    demand = make_demand(gang, failed)
    loose = not any(batch.slices or batch.pod_set.slices for batch in demand.batches)
    sheds = gang.spec.elastic and not gang.spec.sub_groups and loose and demand.is_met()
    return sheds and not any(pod.evicts_whole for pod in gang.pods)
