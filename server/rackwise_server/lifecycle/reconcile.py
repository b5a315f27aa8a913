"""Draws the consequences of what changed, and of the time, for the decisions that stand."""

from msgspec.structs import replace

from ..model.changes import Delete
from ..model.decisions import Eviction
from ..model.objects import Kind, Mode
from ..model.reasons import Code, Reason
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .commit import end_hold, evict
from .holds import reconcile_hold
from .preemption_history import start_expiry
from .release import end_admission, finish_eviction, forget
from .replacement import place_replacements
from .transaction import COMMITTED, Transaction


def reconcile(txn: Transaction) -> None:
    """Looks at each changed gang and each hold, until that changes nothing more."""
    base, snapshot = txn.base, txn.snapshot
    recheck = snapshot.fleet.version != base.fleet.version
    recheck |= snapshot.epochs.config_changed != base.epochs.config_changed
    for gang in list(snapshot.among(snapshot.unbound)) if txn.trusted else ():
        _check_bind_deadline(txn, gang)
    while True:
        changed = set(txn.unreconciled)
        if txn.snapshot.preempted:
            start_expiry(txn)
        while txn.unreconciled:
            batch, txn.unreconciled = txn.unreconciled, {}
            for name in sorted(batch):
                _reconcile_gang(txn, name, batch[name])
        for holder in sorted(txn.snapshot.among(txn.snapshot.holders), key=lambda g: -g.priority):
            gang = txn.snapshot.gangs[holder.name]
            if (hold := gang.standing.hold) and not hold.gathering:
                reconcile_hold(txn, gang, hold, recheck=recheck or gang.name in changed)
        if not txn.unreconciled:
            return
        recheck = False


def next_deadline(snapshot: Snapshot) -> float | None:
    """When `reconcile` will next have something to do, if nothing changes."""
    standings = [snapshot.gangs[name].standing for name in (*snapshot.holders, *snapshot.unbound)]
    times = [s.hold.expires for s in standings if s.hold and not s.hold.gathering]
    times += [t for s in standings if s.admission and (t := s.admission.bind_deadline) is not None]
    return min(times, default=None)


def _reconcile_gang(txn: Transaction, name: str, before: Gang | None) -> None:
    gang, standing = txn.snapshot.gangs.get(name), txn.snapshot.standings.get(name)
    if standing and (gang is None or gang.spec.uid != standing.uid):
        forget(txn, standing)
    elif gang and gang.spec.source == COMMITTED and not gang.standing.has_records():
        txn.apply([Delete(Kind.WORKLOAD, name)])
    elif gang and standing:
        spec, was = gang.spec, (before or gang).spec
        changed = (was.scheduling_key(), was.mode) != (spec.scheduling_key(), spec.mode)
        if standing.hold and (changed or not gang.waiting):
            end_hold(txn, gang, Reason(Code.SPEC_CHANGED, "the workload changed"))
        if standing.eviction and _has_left(gang, standing.eviction):
            finish_eviction(txn, gang, standing.eviction)
        elif standing.admission and gang.unplaced:
            place_replacements(txn, gang, standing.admission)
        if standing.void_report is not None and (not spec.running or gang.report):
            txn.amend(gang, void_report=None)
        if standing.finished and spec.mode is not Mode.QUEUED:
            txn.amend(gang, finished=False)
        if standing.preemption_attempts and before and _has_fresh_start(before, gang):
            txn.amend(gang, preemption_attempts=0)


def _has_fresh_start(before: Gang, gang: Gang) -> bool:
    """Whether its past attempts at preemption no longer count: it runs, or has other rights."""
    changed = (before.priority, before.queue) != (gang.priority, gang.queue)
    return changed or sum(1 for a in gang.staying() if a.pod) >= max(1, gang.minimum())


def _has_left(gang: Gang, eviction: Eviction) -> bool:
    """Whether the evicted pods are gone. With no Pods, only a release or its report can tell."""
    if not eviction.pods:
        return not gang.leaving_charges
    pods = [a.pod for a in gang.allocations if a.pod and a.leaving]
    return not any(eviction.whole or pod.name in eviction.pods for pod in pods)


def _check_bind_deadline(txn: Transaction, gang: Gang) -> None:
    admission = gang.standing.admission
    assert admission and admission.bind_deadline is not None
    in_time = txn.now < admission.bind_deadline
    if in_time and gang.name not in txn.unreconciled:
        return
    bound = sum(1 for a in gang.allocations if a.pod) + sum(map(len, admission.finished.values()))
    if not (enough := bound >= max(1, gang.minimum())) and in_time:
        return
    txn.amend(gang, admission=(admission := replace(admission, bind_deadline=None)))
    if not enough and not gang.standing.eviction:
        reason = Reason(Code.NOT_BOUND, f"only {bound} of its pods were bound in time")
        if bound:
            evict(txn, gang, None, reason)
        else:
            end_admission(txn, gang, admission, reason, done=False)
