"""Carries out moves: each mover is evicted, and its new place is held until it is back."""

from collections import defaultdict

from msgspec.structs import replace

from ..model.decisions import Assignment, Hold, Plan
from ..model.objects import Pod
from ..model.reasons import Code, ConflictError
from ..planner.passing_limits import as_seen_by
from ..state.gang import Gang
from .check_placement import check_placement
from .check_room import require_room
from .commit import SOURCE_STALE, evict
from .transaction import Transaction
from .transitions import HOLD, HOLD_FOR_MOVE


def apply_moves(txn: Transaction, plan: Plan) -> None:
    """Commits a plan of moves that was made in this transaction, in one state update."""
    if not txn.trusted:
        raise ConflictError(SOURCE_STALE.code, SOURCE_STALE.message)
    snapshot, start = txn.snapshot, txn.savepoint()
    gang, expires = snapshot.gangs.get(plan.workload), txn.now + snapshot.policy.hold_timeout
    movers = [snapshot.gangs[move.workload] for move in plan.victims]
    with txn.one_update():
        for mover, move in zip(movers, plan.victims):
            evict(txn, mover, None, move.reason, plan.workload)
            own = Hold(
                txn.new_id(), mover.queue, move.moves_to, (mover.name,), expires, moving=True
            )
            txn.decide(HOLD_FOR_MOVE, mover, move.reason, own)
        if gang:
            names = tuple(mover.name for mover in movers)
            hold = Hold(txn.new_id(), gang.queue, plan.assignments, names, expires)
            txn.decide(HOLD, gang, plan.reason, hold)
    try:
        _check(txn, plan)
    except ConflictError:
        txn.roll_back(start)
        raise


def _check(txn: Transaction, plan: Plan) -> None:
    """Checks the gang as any plan's is, and that no mover's new nodes are promised twice."""
    snapshot = txn.snapshot
    if gang := snapshot.gangs.get(plan.workload):
        seen = as_seen_by(snapshot, gang, txn.now, waits=True, fills=False)
        checked = check_placement(*seen, plan.assignments)
        require_room(checked, checked.request.snapshot.projected)
    for a in (a for move in plan.victims for a in snapshot.gangs[move.workload].held.allocations):
        if any(snapshot.projected.row(r)[snapshot.node_ids[a.node]] < 0 for r in a.requests):
            raise ConflictError(Code.ROOM_TAKEN, f"node {a.node} does not have the room")


def with_new_pods(gang: Gang, hold: Hold) -> tuple[Assignment, ...] | None:
    """A mover's assignments, for the pods that replace its old ones; None until all have come."""
    if gang.spec.paused or not gang.waiting:
        return None
    if gang.spec.pod_sets:
        return hold.assignments
    waiting: dict[object, list[Pod]] = defaultdict(list)
    for pod in gang.unplaced:
        waiting[gang.set_of(pod), pod.requests].append(pod)
    renamed = []
    for a in hold.assignments:
        alike = waiting[a.pod_set, a.requests]
        own = {pod.rank: pod for pod in alike}
        others = (pod for pod in alike if pod.rank not in a.ranks or own[pod.rank] is not pod)
        pods = [own.get(rank) or next(others, None) for rank in a.ranks]
        if not all(pods):
            return None
        names = tuple(pod.name for pod in pods if pod)
        taken = set(names)
        alike[:] = [pod for pod in alike if pod.name not in taken]
        renamed.append(replace(a, pods=names))
    return tuple(renamed)
