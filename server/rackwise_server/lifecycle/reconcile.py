"""Draws the consequences of what changed, and of the time, for the decisions that stand."""

from math import inf

from msgspec.structs import replace

from ..model.changes import Delete
from ..model.decisions import Eviction
from ..model.objects import Kind, Mode
from ..model.reasons import Code, Reason
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .commit import adopt, end_hold, evict
from .holds import reconcile_hold
from .preemption_history import start_expiry
from .release import end_admission, finish_eviction, forget
from .replacement import place_replacements
from .transaction import COMMITTED, Transaction


def reconcile(txn: Transaction) -> None:
    """Looks at each gang that changed, and each hold that may be affected, until none is left."""
    seen, snapshot = txn.reconciled or txn.base, txn.snapshot
    recheck = snapshot.fleet.version != seen.fleet.version
    recheck |= snapshot.epochs.config_changed != seen.epochs.config_changed
    # Time stands still in a transaction, so its deadlines need one look.
    due = txn.reconciled is None and txn.now >= next_deadline(snapshot)
    for name in sorted(
        snapshot.unbound if due else filter(snapshot.unbound.__contains__, txn.unreconciled)
    ):
        if txn.trusted:
            _check_bind_deadline(txn, txn.snapshot.gangs[name])
    holders = set(snapshot.holders) if recheck or due else set()
    while txn.unreconciled or txn.changed_owners or holders:
        gangs = txn.snapshot.gangs  # One that was just committed is as it was checked.
        changed = {name for name, was in txn.unreconciled.items() if was is not gangs.get(name)}
        if txn.snapshot.preempted:
            start_expiry(txn)
        while txn.unreconciled:
            batch, txn.unreconciled = txn.unreconciled, {}
            txn.changed_owners.update(batch)
            for name in sorted(batch):
                _reconcile_gang(txn, name, batch[name])
        snapshot, names, txn.changed_owners = txn.snapshot, txn.changed_owners, set()
        holders.update(names, *(snapshot.awaited_by.get(name, ()) for name in names))
        found, holders = filter(None, map(snapshot.holders.get, holders)), set()
        for holder in sorted(found, key=lambda holder: (-holder.priority, holder.name)):
            gang = txn.snapshot.gangs[holder.name]
            if (hold := gang.standing.hold) and not hold.gathering:
                reconcile_hold(txn, gang, hold, recheck=recheck or gang.name in changed)
        recheck = False
    txn.reconciled = txn.snapshot


def next_deadline(snapshot: Snapshot) -> float:
    """When `reconcile` will next have something to do, if nothing changes."""
    holds = (gang.standing.hold for gang in snapshot.holders.values())
    admissions = (gang.standing.admission for gang in snapshot.unbound.values())
    times = [hold.expires for hold in holds if hold and not hold.gathering]
    return min([inf, *times, *(a.bind_deadline or 0 for a in admissions if a)])


def _reconcile_gang(txn: Transaction, name: str, before: Gang | None) -> None:
    gang, standing = txn.snapshot.gangs.get(name), txn.snapshot.standings.get(name)
    if standing and (gang is None or gang.spec.uid != standing.uid):
        forget(txn, standing)
    elif gang and gang.spec.source == COMMITTED and not gang.standing.has_records():
        txn.apply([Delete(Kind.WORKLOAD, name)])
    elif gang and not standing and gang.spec.mode is Mode.QUEUED and gang.bound:
        # Its admission was lost with the store. Without one it would be neither kept nor repaired.
        if not gang.report and gang.is_growing():
            adopt(txn, gang)
    elif gang and standing:
        spec, was = gang.spec, (before or gang).spec
        changed = was is not spec and (was.scheduling_key(), was.mode) != (
            spec.scheduling_key(),
            spec.mode,
        )
        # A mover has no pods to place until it is back, and is checked then.
        if standing.hold and not standing.hold.moving and (changed or not gang.waiting):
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
    return changed or (gang.bound >= max(1, gang.minimum()) and not gang.leaving_charges)


def _has_left(gang: Gang, eviction: Eviction) -> bool:
    """Whether the evicted pods are gone. With no Pods, only a release or its report can tell."""
    if not eviction.pods:
        return not gang.leaving_charges
    if eviction.whole and gang.standing.admission:
        return not gang.bound
    pods = (a.pod for a in gang.allocations if a.pod and a.leaving)
    return not any(eviction.whole or pod.name in eviction.pods for pod in pods)


def _check_bind_deadline(txn: Transaction, gang: Gang) -> None:
    admission = gang.standing.admission
    assert admission and admission.bind_deadline is not None
    in_time = txn.now < admission.bind_deadline
    if in_time and gang.name not in txn.unreconciled:
        return
    bound = gang.bound + sum(map(len, admission.finished.values()))
    if not (enough := bound >= max(1, gang.minimum())) and in_time:
        return
    txn.amend(gang, admission=(admission := replace(admission, bind_deadline=None)))
    if not enough and not gang.standing.eviction:
        reason = Reason(Code.NOT_BOUND, f"only {bound} of its pods were bound in time")
        if bound:
            evict(txn, gang, None, reason)
        else:
            end_admission(txn, gang, admission, reason, done=False)
