"""How admissions and evictions end."""

from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from ..model.changes import Delete
from ..model.decisions import Admission, Eviction, Ranks, Standing
from ..model.objects import Kind, Mode
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, FrozenMap
from ..planner.plan import refusal_of
from ..state.allocation import joined, ranks_of, without_ranks
from ..state.gang import Gang
from .commit import end_hold
from .holds import replan_holders_of
from .transaction import APPLIED, Transaction
from .transitions import END_EVICTION, END_HOLD, REASSIGN, REFUSE_EVICTION, RELEASE


class Action(IntEnum):
    """What a control plane says of the pods. See ReleaseRequest in the protos."""

    GONE = 1
    REQUEUE = 2
    REFUSE_EVICTION = 3


class Release(Struct, frozen=True):
    """A control plane's word on the admission, hold or eviction with this id."""

    workload: str
    id: str
    action: Action = Action.GONE
    ranks: Ranks = EMPTY
    pods: frozenset[str] = frozenset()
    """With neither ranks nor pods, it is all that the id covers."""
    message: str = ""
    retry_after: float | None = None


_RELEASED = Reason(Code.RELEASED, "the control plane released it")


def release(txn: Transaction, request: Release) -> bool:
    """Acts on a release, and returns whether anything changed. An outdated id changes nothing."""
    if (gang := txn.snapshot.gangs.get(request.workload)) is None:
        return False
    before, standing = len(txn.facts), gang.standing
    admission, eviction = standing.admission, standing.eviction
    of_eviction = eviction is not None and eviction.id == request.id
    of_admission = admission is not None and admission.id == request.id
    if request.action is Action.REFUSE_EVICTION:
        if eviction and (of_eviction or of_admission):
            _refuse(txn, gang, eviction, request)
    elif standing.hold and standing.hold.id == request.id:
        end_hold(txn, gang, _RELEASED)
    elif (of_eviction or of_admission) and (request.ranks or request.pods):
        if admission:
            _release_some(txn, gang, admission, request)
    elif eviction and (of_eviction or (of_admission and eviction.whole)):
        finish_eviction(txn, gang, eviction)
    elif admission and of_admission:
        end_admission(txn, gang, admission, _RELEASED, done=request.action is Action.GONE)
    return len(txn.facts) > before


def _refuse(txn: Transaction, gang: Gang, eviction: Eviction, request: Release) -> None:
    until = txn.now + (request.retry_after or txn.snapshot.policy.refusal_backoff)
    # It did not make way after all.
    past = tuple(r for r in gang.standing.preempted_by if r.preemptor != eviction.preemptor)
    reason = Reason(Code.EVICTION_REFUSED, refusal_of(gang.name, request.message))
    spared = {"spared_until": until, "refusal": request.message, "preempted_by": past}
    txn.decide(REFUSE_EVICTION, gang, reason, eviction, **spared)
    replan_holders_of(txn, gang.name, reason)


def _release_some(txn: Transaction, gang: Gang, admission: Admission, request: Release) -> None:
    named = [
        one
        for allocation in gang.allocations
        if allocation.leaving or request.id == admission.id
        for one in allocation.singly()
        if not request.ranks.get(one.pod_set, frozenset()).isdisjoint(one.ranks)
        or (one.pod.name if one.pod else one.meant_for) in request.pods
    ]
    if not (gone := ranks_of(named)):
        return
    done = ranks_of(a for a in named if not a.leaving) if request.action is Action.GONE else EMPTY
    left = without_ranks(admission.assignments, gone)
    # Where pods make up the pod sets, more may yet come and count on those that finished.
    if not left and gang.spec.pod_sets and not gang.standing.eviction:
        end_admission(txn, gang, admission, _RELEASED, done=bool(done))
    else:
        admission = replace(admission, assignments=left, finished=joined(admission.finished, done))
        txn.decide(REASSIGN, gang, _RELEASED, admission, requeued=txn.now)


def end_admission(
    txn: Transaction, gang: Gang, admission: Admission, reason: Reason, *, done: bool
) -> None:
    """Releases all its room. Unless it is `done`, it waits to be placed again."""
    finished = done and gang.spec.mode is Mode.QUEUED
    # No source will ever delete a workload that was submitted by hand.
    spent = [Delete(Kind.WORKLOAD, gang.name)] if finished and gang.spec.source == APPLIED else []
    with txn.one_update(*spent):
        end_hold(txn, gang, reason)
        if done or txn.now >= admission.started + txn.snapshot.policy.hold_timeout:
            txn.amend(gang, preemption_attempts=0)
        requeued = 0.0 if done else txn.now
        txn.decide(RELEASE, gang, reason, admission, finished=finished, requeued=requeued)


def finish_eviction(txn: Transaction, gang: Gang, eviction: Eviction) -> None:
    """Gives up the evicted room. A pod that is still bound keeps its own, and the eviction open."""
    admission, reason = gang.standing.admission, eviction.reason
    leaving = (a.pod for a in gang.allocations if a.pod and a.leaving)
    bound = {pod.name: pod.uid for pod in leaving if eviction.whole or pod.name in eviction.pods}
    emptied = replace(eviction, pods=EMPTY, ranks=EMPTY)
    with txn.one_update():
        txn.amend(gang, requeued=txn.now, last_eviction=emptied)
        if eviction.whole and reason.code is not Code.NOT_BOUND:
            txn.amend(gang, preemption_attempts=0)
        if eviction.whole and gang.report:
            txn.amend(gang, void_report=gang.report.started)
        if bound:
            txn.amend(gang, eviction=replace(emptied, pods=FrozenMap(sorted(bound.items()))))
        else:
            txn.decide(END_EVICTION, gang, reason, eviction)
        if admission and eviction.whole:
            txn.decide(RELEASE, gang, reason, admission)
        elif admission and eviction.ranks:
            left = without_ranks(admission.assignments, eviction.ranks)
            txn.decide(REASSIGN, gang, reason, replace(admission, assignments=left))


def forget(txn: Transaction, standing: Standing) -> None:
    """Ends the decisions about a workload that is gone."""
    reason = Reason(Code.DELETED, "the workload was deleted")
    # Many control planes evict a workload by deleting it.
    if standing.eviction and standing.eviction.whole:
        reason = Reason(Code.DELETED, f"it was evicted: {standing.eviction.reason.message}")
    for transition in (END_HOLD, END_EVICTION, RELEASE):
        if record := getattr(standing, transition.closes):
            txn.announce(transition.kind, standing, reason, record)
    txn.apply([Standing(standing.workload)])
