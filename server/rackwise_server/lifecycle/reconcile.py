"""Draws the consequences of what changed, and of the time, for the decisions that stand."""

from __future__ import annotations

from dataclasses import replace

from ..model.changes import Delete
from ..model.objects import Kind, Mode
from ..model.reasons import Code, Reason
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .commit import end_hold, evict
from .holds import review_hold
from .preemption_history import start_expiry
from .release import end_admission, finish_eviction, forget, is_spent
from .replacement import seat_replacements
from .transaction import Transaction


def reconcile(txn: Transaction) -> None:
    base, snapshot = txn.base, txn.snapshot
    reshaped = not snapshot.fleet.same_traits(base.fleet)
    reshaped |= snapshot.epochs.reshaped != base.epochs.reshaped
    if txn.trusted:
        for gang in list(snapshot.among(snapshot.unbound)):
            _review_deadline(txn, gang.name)
    while True:
        changed = set(txn.unreviewed)
        if txn.snapshot.preempted:
            start_expiry(txn, dict(txn.unreviewed))
        while txn.unreviewed:
            batch, txn.unreviewed = txn.unreviewed, {}
            for name in sorted(batch):
                _review_gang(txn, name, batch[name])
        holders = sorted(txn.snapshot.among(txn.snapshot.holders), key=lambda g: -g.priority)
        for name in [holder.name for holder in holders]:
            if (gang := txn.snapshot.gangs[name]).standing.hold:
                review_hold(txn, gang, recheck=reshaped or name in changed)
        if not txn.unreviewed:
            return
        reshaped = False


def next_deadline(snapshot: Snapshot) -> float | None:
    """When a review will next have something to do, if nothing changes."""
    standings = [snapshot.gangs[name].standing for name in (*snapshot.holders, *snapshot.unbound)]
    times = [s.hold.expires for s in standings if s.hold and not s.hold.gathering]
    times += [t for s in standings if s.admission and (t := s.admission.bind_deadline) is not None]
    return min(times, default=None)


def _review_gang(txn: Transaction, name: str, before: Gang | None) -> None:
    gang, standing = txn.snapshot.gangs.get(name), txn.snapshot.standings.get(name)
    if standing and (gang is None or gang.spec.uid != standing.uid):
        forget(txn, standing)
    elif gang and is_spent(gang):
        txn.apply([Delete(Kind.WORKLOAD, name)])
    elif gang and standing:
        spec = gang.spec
        changed = before and (before.spec.scheduling_key(), before.spec.mode) != (
            spec.scheduling_key(),
            spec.mode,
        )
        if standing.hold and (changed or not gang.waiting):
            end_hold(txn, name, Reason(Code.SPEC_CHANGED, "the workload changed"))
        if standing.eviction and _has_left(gang):
            finish_eviction(txn, name)
        elif standing.admission and gang.unseated:
            seat_replacements(txn, gang)
        if standing.void_report is not None and (not spec.running or gang.report):
            txn.amend(name, void_report=None)
        if standing.finished and spec.mode is not Mode.QUEUED:
            txn.amend(name, finished=False)
        if standing.preemption_attempts and before and _has_fresh_start(before, gang):
            txn.amend(name, preemption_attempts=0)


def _has_fresh_start(before: Gang, gang: Gang) -> bool:
    """Whether its past attempts at preemption no longer count: it runs, or has other rights."""
    bound = sum(1 for seat in gang.seats if seat.pod and not seat.leaving)
    changed = (before.priority, before.queue) != (gang.priority, gang.queue)
    return changed or bound >= max(1, gang.minimum())


def _has_left(gang: Gang) -> bool:
    """With no Pods to watch, only a release, or the end of its report, can tell."""
    eviction = gang.standing.eviction
    assert eviction
    if not eviction.pods:
        return not gang.is_leaving
    pods = [seat.pod for seat in gang.seats if seat.pod and seat.leaving]
    return not any(eviction.whole or pod.name in eviction.pods for pod in pods)


def _review_deadline(txn: Transaction, name: str) -> None:
    gang = txn.snapshot.gangs[name]
    admission = gang.standing.admission
    assert admission and admission.bind_deadline is not None
    if txn.now < admission.bind_deadline and name not in txn.unreviewed:
        return
    bound = sum(1 for seat in gang.seats if seat.pod) + sum(map(len, admission.finished.values()))
    enough = bound >= max(1, gang.minimum())
    if not enough and txn.now < admission.bind_deadline:
        return
    txn.amend(name, admission=replace(admission, bind_deadline=None))
    if not enough and not gang.standing.eviction:
        reason = Reason(Code.NOT_BOUND, f"only {bound} of its pods were bound in time")
        if bound:
            evict(txn, name, None, reason)
        else:
            end_admission(txn, name, reason, done=False)
