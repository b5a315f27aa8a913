"""Schedules the queued workloads, one step at a time.

It stores nothing: all that it knows comes from the transactions that it is shown, and it can be
made anew from any snapshot. A new one tries every waiting gang once.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf

from immutables import Map

from ..lifecycle.commit import apply_plan, end_hold
from ..lifecycle.holds import still_leaving
from ..lifecycle.preemption_history import plan_with_history
from ..lifecycle.reconcile import next_deadline, reconcile
from ..lifecycle.repair import repair_or_requeue
from ..lifecycle.transaction import Transaction
from ..model.changes import Change, Delete
from ..model.decisions import DecisionKind, Outcome
from ..model.objects import Kind, Mode, Node, Object, VictimRule
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import Charges
from ..planner.diagnose import TRANSIENT
from ..preemption.preempt import gatherers
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .gathering import keep_gathering
from .node_health import NodeHealth
from .order import first_of, is_growing
from .pending import PendingQueue, Trigger, behind, is_strict

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 300.0
_ANY = ""
"""A timer for no one gang: some running work has become fit to evict."""


class Cycle:
    def __init__(self, snapshot: Snapshot) -> None:
        self.failures: Map[str, Reason] = Map()
        """The workloads whose planning raised an error."""
        self._backoffs: dict[str, tuple[float, float]] = {}
        """For each of those, how long it waits, and until when."""
        self._health = NodeHealth(snapshot)
        self.waitlist = PendingQueue()
        self.attempts = 0
        self._restrained: set[str] = set()
        """Gangs that sleep only because of a rivalry."""
        self._seen = snapshot
        self._trusted = True
        self._timers: list[tuple[float, str]] = []
        self._timed: set[tuple[float, str]] = set()
        self._suspects = dict.fromkeys(sorted(snapshot.standings))
        """Gangs that may have lost a node."""
        self._charges: dict[Gang, Charges] = {}
        for gang in snapshot.gangs.values():
            self._note_gang(gang.name, gang, -1.0)

    def run(self, txn: Transaction, most: int) -> bool:
        """Reviews the transaction and makes up to `most` attempts. Returns whether more are due."""
        self.note(txn)
        for _ in range(most):
            if not self._step(txn):
                return False
            self.note(txn)
        return True

    def next_wake(self, snapshot: Snapshot) -> float | None:
        times = [time for time, _ in self._timers[:1]]
        if self._trusted and (deadline := next_deadline(snapshot)) is not None:
            times.append(deadline)
        return min(times, default=None)

    def note(self, txn: Transaction) -> None:
        """Reviews what has happened, and wakes the gangs that it may help."""
        reconcile(txn)
        old, new, waitlist = self._seen, txn.snapshot, self.waitlist
        facts, names = txn.news()
        for name in names:
            before, gang = old.gangs.get(name), new.gangs.get(name)
            if before and (not gang or _identity(gang) != _identity(before)):
                self._forget_failure(name)
            if gang and gang.standing.admission and gang.spec.mode is Mode.QUEUED:
                self._suspects[name] = None
            self._note_gang(name, gang, txn.now)
        if facts and _brings_input(txn, facts):
            while self._restrained:
                waitlist.wake_gang(self._restrained.pop())
        nodes = {f.name for f in facts if isinstance(f, Node | Delete) and f.kind is Kind.NODE}
        for name in self._health.observe(new, sorted(nodes), txn.now):
            self._suspects |= dict.fromkeys(new.gangs_on.get(name, ()))
        if (
            new.epochs.reshaped != old.epochs.reshaped
            or new.forest.rebuilds != old.forest.rebuilds
            or txn.trusted != self._trusted
            or (len(waitlist) and any(self._matters(old.node(n), new.node(n), new) for n in nodes))
        ):
            waitlist.wake(Trigger.RESHAPED)
        elif new.epochs.freed != old.epochs.freed:
            waitlist.wake(Trigger.FREED)
        elif new.epochs.charged != old.epochs.charged:
            waitlist.wake(Trigger.CHARGED)
        while self._timers and self._timers[0][0] <= txn.now:
            time, name = heapq.heappop(self._timers)
            self._timed.discard((time, name))
            if name == _ANY:
                waitlist.wake(Trigger.FREED)
            else:
                waitlist.wake_gang(name)
                if name in new.standings:
                    self._suspects[name] = None
        if new is not old:
            self._charges.clear()
        self._seen, self._trusted = new, txn.trusted

    def _note_gang(self, name: str, gang: Gang | None, now: float) -> None:
        self.waitlist.update(name, gang)
        if gang and gang.charges:
            if gang.spec.min_runtime:
                self._set_timer(gang.started + gang.spec.min_runtime, _ANY, now)
            if gang.standing.spared_until:
                self._set_timer(gang.standing.spared_until, _ANY, now)
                self._set_timer(gang.standing.spared_until, name, now)

    def _set_timer(self, time: float, name: str, now: float) -> None:
        if now < time < inf and (time, name) not in self._timed:
            self._timed.add((time, name))
            heapq.heappush(self._timers, (time, name))

    def _matters(self, old: Node | None, new: Node | None, snapshot: Snapshot) -> bool:
        if old is None or new is None:
            return old is not new
        if replace(old, labels=new.labels, generation=new.generation, source=new.source) != new:
            return True
        changed = {key for key, _ in old.labels.items() ^ new.labels.items()}
        flavors = snapshot.objects[Kind.FLAVOR].values()
        return bool(changed & self.waitlist.labels) or any(
            changed & f.node_labels.keys() for f in flavors
        )

    def _step(self, txn: Transaction) -> bool:
        while self._suspects and txn.trusted:
            suspect = txn.snapshot.gangs.get(self._suspects.popitem()[0])
            if suspect and (failed := self._failed_nodes(txn, suspect)):
                self._guarded(txn, suspect, partial(repair_or_requeue, txn, suspect, failed))
                return True
        if not (heads := self.waitlist.heads(txn.snapshot)):
            return False
        gang = first_of(txn.snapshot, heads, self._charges)
        if failure := self._guarded(txn, gang, partial(self._try, txn, gang)):
            self.waitlist.update(gang.name, gang, apart=True)
            self.waitlist.put_to_sleep(gang.name, Trigger.RESHAPED, failure)
        return True

    def _failed_nodes(self, txn: Transaction, gang: Gang) -> set[str]:
        """The nodes to move the gang off now. Sets a timer for those that it still tolerates."""
        standing = gang.standing
        ours = gang.spec.mode is Mode.QUEUED and standing.admission
        if not ours or standing.spared_until > txn.now:
            return set()
        times = self._health.failure_times(txn.snapshot, gang)
        for time in times.values():
            self._set_timer(time, gang.name, txn.now)
        return {node for node, time in times.items() if time <= txn.now}

    def _guarded(self, txn: Transaction, gang: Gang, step: Callable[[], None]) -> Reason | None:
        """Runs the step, unless the gang is backing off from an error. Returns the error."""
        delay, retry_at = self._backoffs.get(gang.name, (0.0, -inf))
        if txn.now < retry_at:
            return self.failures[gang.name]
        if (error := txn.attempt(gang.name, step)) is None:
            self._forget_failure(gang.name)
            return None
        delay = min(2 * delay or _FIRST_BACKOFF, _LONGEST_BACKOFF)
        message = (
            f"planning it raised {type(error).__name__}, which is a bug in Rackwise; it is tried "
            f"again after {delay:.0f} s, and the server's log has the traceback to report"
        )
        self._backoffs[gang.name] = delay, txn.now + delay
        self.failures = self.failures.set(gang.name, Reason(Code.PLANNING_FAILED, message))
        self._set_timer(txn.now + delay, gang.name, txn.now)
        return self.failures[gang.name]

    def _forget_failure(self, name: str) -> None:
        if self._backoffs.pop(name, None):
            self.failures = self.failures.delete(name)

    def _try(self, txn: Transaction, gang: Gang) -> None:
        record = gang.standing.hold
        if record and not record.gathering:
            # It keeps its place, so that a strict queue stays behind it.
            message = f"it waits for {', '.join(still_leaving(txn.snapshot, record)[:3])} to leave"
            self._sleep(txn, gang, Trigger.FREED, Reason(Code.WAITING_FOR_VICTIMS, message))
            return
        if (reason := self._start(txn, gang)) is None:
            return
        self._sleep(txn, gang, _trigger(txn.snapshot, gang, reason), reason)
        if reason.code in TRANSIENT and not is_growing(gang):
            if (due := keep_gathering(txn, gang, gang.waiting_since, reason)) is not None:
                self._set_timer(due, gang.name, txn.now)
        elif reason.code is not Code.SOURCE_STALE:
            end_hold(txn, gang.name, reason)

    def _start(self, txn: Transaction, gang: Gang) -> Reason | None:
        """Admits the gang or gives it a hold, or else says why not."""
        self.attempts += 1
        plan, barred_until = plan_with_history(txn.snapshot, gang, txn.now)
        if barred_until:
            self.waitlist.update(gang.name, gang, apart=True)
            self._restrained.add(gang.name)
            for time in barred_until:
                self._set_timer(time, gang.name, txn.now)
        if plan.outcome is Outcome.PENDING:
            return plan.reason
        try:
            apply_plan(txn, gang, plan)
        except ConflictError as conflict:
            return Reason(conflict.code, conflict.message)
        return None

    def _sleep(self, txn: Transaction, gang: Gang, until: Trigger, reason: Reason) -> None:
        self.waitlist.put_to_sleep(gang.name, until, reason)
        if is_strict(txn.snapshot, gang.queue):
            for other in gatherers(txn.snapshot):
                if other.queue == gang.queue and other.name != gang.name:
                    end_hold(txn, other.name, behind(gang.name, gang.queue))


def _identity(gang: Gang) -> object:
    return gang.spec.uid, gang.spec.scheduling_key()


def _brings_input(txn: Transaction, facts: list[Change]) -> bool:
    """Pods are none: those of a victim go and come again by themselves."""
    return any(isinstance(f, Object | Delete) and f.kind is not Kind.POD for f in facts) or any(
        decision.kind is DecisionKind.RELEASED for decision in txn.decisions
    )


def _trigger(snapshot: Snapshot, gang: Gang, reason: Reason) -> Trigger:
    if reason.code not in (*TRANSIENT, Code.SOURCE_STALE, Code.VICTIM_CHANGED, Code.ROOM_TAKEN):
        return Trigger.RESHAPED
    # Once another queue borrows, all its work is open to a reclaim: the old as well as the new.
    account = snapshot.account(gang)
    reclaims = (
        account and len(account.lineage) > 1 and account.queue.reclaim is not VictimRule.NEVER
    )
    # Nobody evicts while gathered room would do, so it may begin to when that is no longer so.
    if (reclaims and not is_growing(gang)) or gatherers(snapshot):
        return Trigger.CHARGED
    return Trigger.FREED
