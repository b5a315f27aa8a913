"""How admissions and evictions end."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

from ..model.changes import Delete
from ..model.decisions import DecisionKind, Ranks, Standing
from ..model.objects import Kind, Mode
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, FrozenMap
from ..planner.diagnose import refusal_of
from ..state.gang import Gang, without_ranks
from .commit import end_hold, joined, ranks_of
from .holds import replan_holders_of
from .transaction import APPLIED, COMMITTED, Transaction


class Action(IntEnum):
    GONE = 1
    REQUEUE = 2
    REFUSE_EVICTION = 3


@dataclass(frozen=True, slots=True)
class Release:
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
    """Returns whether anything changed. An id that is not current changes nothing."""
    if (gang := txn.snapshot.gangs.get(request.workload)) is None:
        return False
    before, standing = len(txn.facts), gang.standing
    admission, eviction = standing.admission, standing.eviction
    of_eviction = eviction is not None and eviction.id == request.id
    of_admission = admission is not None and admission.id == request.id
    if request.action is Action.REFUSE_EVICTION:
        if of_eviction or (of_admission and eviction):
            _refuse(txn, gang, request)
    elif standing.hold and standing.hold.id == request.id:
        end_hold(txn, gang.name, _RELEASED)
    elif (of_eviction or of_admission) and (request.ranks or request.pods):
        _release_some(txn, gang, request, only_leaving=of_eviction)
    elif eviction and (of_eviction or (of_admission and eviction.whole)):
        finish_eviction(txn, gang.name)
    elif of_admission:
        end_admission(txn, gang.name, _RELEASED, done=request.action is Action.GONE)
    return len(txn.facts) > before


def _refuse(txn: Transaction, gang: Gang, request: Release) -> None:
    eviction = gang.standing.eviction
    assert eviction
    backoff = request.retry_after or txn.snapshot.policy.refusal_backoff
    # It did not make way after all.
    past = tuple(r for r in gang.standing.preempted_by if r.preemptor != eviction.preemptor)
    spared = txn.amend(
        gang.name,
        eviction=None,
        spared_until=txn.now + backoff,
        refusal=request.message,
        preempted_by=past,
    )
    reason = Reason(Code.EVICTION_REFUSED, refusal_of(spared))
    txn.announce(DecisionKind.EVICTION_REFUSED, gang, reason, eviction)
    replan_holders_of(txn, gang.name, reason)


def _release_some(txn: Transaction, gang: Gang, request: Release, *, only_leaving: bool) -> None:
    if (admission := gang.standing.admission) is None:
        return
    seats = [
        single
        for seat in gang.seats
        if seat.leaving or not only_leaving
        for single in seat.singly()
        if not request.ranks.get(seat.pod_set, frozenset()).isdisjoint(single.ranks)
        or (single.pod.name if single.pod else single.meant_for) in request.pods
    ]
    if not (gone := ranks_of(seats)):
        return
    done = ranks_of(s for s in seats if not s.leaving) if request.action is Action.GONE else EMPTY
    left = without_ranks(admission.assignments, gone)
    admission = replace(admission, assignments=left, finished=joined(admission.finished, done))
    # Where pods make up the pod sets, more may yet come and count on those that finished.
    if not left and gang.spec.pod_sets and not gang.standing.eviction:
        end_admission(txn, gang.name, _RELEASED, done=bool(done))
        return
    gang = txn.amend(gang.name, admission=admission, requeued=txn.now)
    txn.announce(DecisionKind.ADMITTED, gang, _RELEASED, admission)


def end_admission(txn: Transaction, name: str, reason: Reason, *, done: bool) -> None:
    gang = txn.snapshot.gangs[name]
    admission, spec = gang.standing.admission, gang.spec
    assert admission
    end_hold(txn, name, reason)
    ran = done or txn.now >= admission.started + txn.snapshot.policy.hold_timeout
    txn.amend(
        name,
        admission=None,
        finished=done and spec.mode is Mode.QUEUED,
        requeued=0.0 if done else txn.now,
        preemption_attempts=0 if ran else gang.standing.preemption_attempts,
    )
    txn.announce(DecisionKind.RELEASED, gang, reason, admission)
    # No source will ever delete a workload that was submitted by hand.
    if done and spec.mode is Mode.QUEUED and spec.source == APPLIED:
        txn.apply([Delete(Kind.WORKLOAD, name)])


def finish_eviction(txn: Transaction, name: str) -> None:
    """Gives up its seats. A pod that is still bound keeps its room, and the eviction open."""
    gang = txn.snapshot.gangs[name]
    admission, eviction = gang.standing.admission, gang.standing.eviction
    assert eviction
    bound = {seat.pod.name: seat.pod.uid for seat in gang.seats if seat.pod and seat.leaving}
    if not eviction.whole:
        bound = {pod: uid for pod, uid in bound.items() if pod in eviction.pods}
    rest = replace(eviction, pods=FrozenMap(sorted(bound.items())), ranks=EMPTY) if bound else None
    ran = eviction.whole and eviction.reason.code is not Code.NOT_BOUND
    txn.amend(
        name,
        requeued=txn.now,
        last_eviction=replace(eviction, pods=EMPTY, ranks=EMPTY),
        preemption_attempts=0 if ran else gang.standing.preemption_attempts,
    )
    if eviction.whole:
        void = gang.report.started if gang.report else gang.standing.void_report
        txn.amend(name, admission=None, eviction=rest, void_report=void)
    elif admission and eviction.ranks:
        admission = replace(
            admission, assignments=without_ranks(admission.assignments, eviction.ranks)
        )
        txn.amend(name, admission=admission, eviction=rest)
    else:
        txn.amend(name, eviction=rest)
    if not rest:
        txn.announce(DecisionKind.EVICTED, gang, eviction.reason, eviction)
    if admission and (eviction.whole or eviction.ranks):
        kind = DecisionKind.RELEASED if eviction.whole else DecisionKind.ADMITTED
        txn.announce(kind, gang, eviction.reason, admission)


def forget(txn: Transaction, standing: Standing) -> None:
    """Ends the decisions about a workload that is gone."""
    reason = Reason(Code.DELETED, "the workload was deleted")
    # Many control planes evict a workload by deleting it.
    if standing.eviction and standing.eviction.whole:
        reason = Reason(Code.DELETED, f"it was evicted: {standing.eviction.reason.message}")
    for kind, record in (
        (DecisionKind.HOLD_ENDED, standing.hold),
        (DecisionKind.EVICTED, standing.eviction),
        (DecisionKind.RELEASED, standing.admission),
    ):
        if record:
            txn.announce(kind, standing, reason, record)
    txn.apply([Standing(standing.workload)])


def is_spent(gang: Gang) -> bool:
    """Whether it came with a commit, and nothing is decided about it any more."""
    standing = gang.standing
    decided = standing.admission or standing.hold or standing.eviction
    return gang.spec.source == COMMITTED and not decided
