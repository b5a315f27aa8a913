"""The scheduling loop. The service, the replay, `plan` and `what-if` all run this one.

Each step repairs one gang that has lost a node, or tries the one waiting gang that comes first.
The cycle stores nothing: all that it knows comes from the transactions that it is shown, and it can
be made anew from any snapshot. A new one tries every waiting gang once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf

from immutables import Map
from msgspec.structs import replace
from sortedcontainers import SortedSet

from ..lifecycle.commit import apply_plan, end_hold
from ..lifecycle.preemption_history import plan_with_history
from ..lifecycle.reconcile import next_deadline, reconcile
from ..lifecycle.repair import repair_or_evict
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Plan
from ..model.objects import Kind, Mode, Node, VictimRule
from ..model.reasons import TRANSIENT, Code, ConflictError, Reason
from ..planner.unschedulable import Unschedulable
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .gathering import keep_gathering
from .node_health import NodeFailures
from .order import first_of
from .pending import Event, PendingQueue, behind, is_queued, is_strict

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 300.0
_ANY = ""
"""A timer for no one gang: some running work has become fit to evict."""


class Cycle:
    """Admits queued workloads, in order, and repairs them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.pending = PendingQueue()
        self.attempts = 0
        self.failures: Map[str, Reason] = Map()
        """The workloads whose planning raised an error."""
        self._backoffs: dict[str, tuple[float, float]] = {}
        """For each of those, how long it waits, and until when."""
        self._seen, self._trusted = snapshot, True
        self._timers: SortedSet[tuple[float, str]] = SortedSet()
        self._restrained: set[str] = set()
        """Gangs that sleep only because of their preemption history."""
        self._nodes = NodeFailures(snapshot)
        self._check_for_repair = dict.fromkeys(sorted(snapshot.standings))
        for gang in snapshot.gangs.values():
            self._observe_gang(gang, -1.0)

    def run(self, txn: Transaction, most: int) -> bool:
        """Takes in the transaction, and makes up to `most` steps. Returns whether more are due."""
        self._observe(txn)
        for _ in range(most):
            if not (self.repair_next(txn) or self._try_next(txn)):
                return False
            self._observe(txn)
        return True

    def next_wake(self, snapshot: Snapshot) -> float | None:
        """When it must run again, if nothing changes before."""
        times = [time for time, _ in self._timers[:1]]
        if self._trusted and (deadline := next_deadline(snapshot)) is not None:
            times.append(deadline)
        return min(times, default=None)

    def _observe(self, txn: Transaction) -> None:
        """Reconciles what has happened, and wakes the gangs that it may help."""
        reconcile(txn)
        old, new, pending = self._seen, txn.snapshot, self.pending
        facts, names = txn.news()
        for name in names:
            before, gang = old.gangs.get(name), new.gangs.get(name)
            if name in self._backoffs and not (before and gang and _is_same(before, gang)):
                self._forget_failure(name)
            if gang:
                self._observe_gang(gang, txn.now)
            else:
                pending.remove(name)
        while self._restrained and any(getattr(f, "kind", None) is not Kind.POD for f in facts):
            pending.wake_gang(self._restrained.pop())
        nodes = {f.name for f in facts if isinstance(f, Node | Delete) and f.kind is Kind.NODE}
        for name in self._nodes.observe(new, sorted(nodes), txn.now):
            self._check_for_repair |= dict.fromkeys(new.gangs_on.get(name, ()))
        if (
            new.epochs.config_changed != old.epochs.config_changed
            or new.forest.rebuilds != old.forest.rebuilds
            or txn.trusted != self._trusted
            or (len(pending) and any(self._matters(old.node(n), new.node(n), new) for n in nodes))
        ):
            pending.wake(Event.CONFIG_CHANGED)
        elif new.epochs.capacity_freed != old.epochs.capacity_freed:
            pending.wake(Event.CAPACITY_FREED)
        elif new.epochs.usage_grew != old.epochs.usage_grew:
            pending.wake(Event.USAGE_GREW)
        while self._timers and self._timers[0][0] <= txn.now:
            if (name := self._timers.pop(0)[1]) == _ANY:
                pending.wake(Event.CAPACITY_FREED)
            else:
                pending.wake_gang(name)
                self._check_for_repair[name] = None
        self._seen, self._trusted = new, txn.trusted

    def _observe_gang(self, gang: Gang, now: float) -> None:
        self.enqueue(gang)
        if gang.standing.admission and gang.spec.mode is Mode.QUEUED:
            self._check_for_repair[gang.name] = None
        if gang.charges and gang.spec.min_runtime:
            self._set_timer(gang.started + gang.spec.min_runtime, _ANY, now)
        for name in (_ANY, gang.name) if gang.charges and gang.standing.spared_until else ():
            self._set_timer(gang.standing.spared_until, name, now)

    def enqueue(self, gang: Gang) -> None:
        if is_queued(gang):
            self.pending.add(gang)
        else:
            self.pending.remove(gang.name)

    def _set_timer(self, time: float, name: str, now: float) -> None:
        if now < time < inf:
            self._timers.add((time, name))

    def _matters(self, old: Node | None, new: Node | None, snapshot: Snapshot) -> bool:
        """Whether the change to a node could help a waiting gang."""
        if old is None or new is None:
            return old is not new
        if replace(old, labels=new.labels, generation=new.generation, source=new.source) != new:
            return True
        changed = {key for key, _ in old.labels.items() ^ new.labels.items()}
        of_flavors = (flavor.node_labels for flavor in snapshot.objects[Kind.FLAVOR].values())
        return not all(map(changed.isdisjoint, (self.pending.labels, *of_flavors)))

    def repair_next(self, txn: Transaction) -> bool:
        """Repairs one gang that has a failed node. Sets timers for the nodes that may yet fail."""
        while self._check_for_repair and txn.trusted:
            gang = txn.snapshot.gangs.get(self._check_for_repair.popitem()[0])
            ours = gang and gang.spec.mode is Mode.QUEUED and gang.standing.admission
            if not (gang and ours and gang.standing.spared_until <= txn.now):
                continue
            times = self._nodes.failure_times(txn.snapshot, gang)
            for time in times.values():
                self._set_timer(time, gang.name, txn.now)
            if failed := {node for node, time in times.items() if time <= txn.now}:
                self._guarded(txn, gang, partial(repair_or_evict, txn, gang, failed))
                return True
        return False

    def _try_next(self, txn: Transaction) -> bool:
        if not (heads := self.pending.heads(txn.snapshot)):
            return False
        gang = first_of(txn.snapshot, heads)
        if not self._guarded(txn, gang, partial(self.try_gang, txn, gang)):
            self.pending.add(gang, apart=True)
            self.pending.put_to_sleep(gang.name, Event.CONFIG_CHANGED)
        return True

    def _guarded(self, txn: Transaction, gang: Gang, step: Callable[[], object]) -> bool:
        """Runs the step, unless the gang is backing off from an error. Returns whether it ran."""
        delay, retry_at = self._backoffs.get(gang.name, (0.0, -inf))
        if txn.now < retry_at:
            return False
        if (error := txn.attempt(gang.name, step)) is None:
            self._forget_failure(gang.name)
            return True
        delay = min(2 * delay or _FIRST_BACKOFF, _LONGEST_BACKOFF)
        message = (
            f"planning it raised {type(error).__name__}, which is a bug in Rackwise; it is tried "
            f"again after {delay:.0f} s, and the server's log has the traceback to report"
        )
        self._backoffs[gang.name] = delay, txn.now + delay
        self.failures = self.failures.set(gang.name, Reason(Code.PLANNING_FAILED, message))
        self._set_timer(txn.now + delay, gang.name, txn.now)
        return False

    def _forget_failure(self, name: str) -> None:
        if self._backoffs.pop(name, None):
            self.failures = self.failures.delete(name)

    def try_gang(self, txn: Transaction, gang: Gang) -> None:
        """Starts the gang, or else puts it to sleep, perhaps with room gathering for it."""
        if gang.is_preempting:
            # It keeps its place, so that a strict queue stays behind it.
            self.sleep(txn, gang, Code.WAITING_FOR_VICTIMS)
        elif isinstance(failure := self.start(txn, gang), Unschedulable):
            self.sleep(txn, gang, failure.code)
            if failure.transient and not gang.is_growing():
                self._set_timer(keep_gathering(txn, gang, failure) or inf, gang.name, txn.now)
            elif gang.standing.hold and failure.code is not Code.SOURCE_STALE:
                end_hold(txn, gang, failure.reason())

    def start(self, txn: Transaction, gang: Gang) -> Plan | Unschedulable:
        """Plans the gang, and admits it or gives it a hold if it has a plan."""
        self.attempts += 1
        result, barred_until = plan_with_history(txn.snapshot, gang, txn.plan_options)
        if barred_until:
            self.pending.add(gang, apart=True)
            self._restrained.add(gang.name)
        for time in barred_until:
            self._set_timer(time, gang.name, txn.now)
        try:
            if isinstance(result, Plan):
                apply_plan(txn, gang, result)
        except ConflictError as conflict:
            return Unschedulable.of(Reason(conflict.code, conflict.message))
        return result

    def sleep(self, txn: Transaction, gang: Gang, code: Code) -> None:
        self.pending.put_to_sleep(gang.name, _wakes_on(txn.snapshot, gang, code))
        for other in txn.snapshot.gatherers() if is_strict(txn.snapshot, gang.queue) else ():
            if other.queue == gang.queue and other.name != gang.name:
                end_hold(txn, other, behind(gang.name, gang.queue))


def _is_same(a: Gang, b: Gang) -> bool:
    return (a.spec.uid, a.spec.scheduling_key()) == (b.spec.uid, b.spec.scheduling_key())


def _wakes_on(snapshot: Snapshot, gang: Gang, code: Code) -> Event:
    if code is Code.WAITING_FOR_VICTIMS:
        return Event.CAPACITY_FREED
    if code not in (*TRANSIENT, Code.SOURCE_STALE, Code.VICTIM_CHANGED, Code.ROOM_TAKEN):
        return Event.CONFIG_CHANGED
    # Once another queue borrows, all its work is open to a reclaim: the old as well as the new.
    queue = snapshot.queue_of(gang)
    reclaims = queue and len(queue.path) > 1 and queue.spec.reclaim is not VictimRule.NEVER
    # Nobody evicts while gathered room would do, so it may begin to when that is no longer so.
    if (reclaims and not gang.is_growing()) or snapshot.gatherers():
        return Event.USAGE_GREW
    return Event.CAPACITY_FREED
