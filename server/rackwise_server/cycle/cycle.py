"""The scheduling loop. The service, the replay, `plan` and `what-if` all run this one.

Each step repairs one gang that has lost a node, or tries the one waiting gang that comes first.
The cycle stores nothing: all that it knows comes from the transactions that it is shown, and it can
be made anew from any snapshot. A new one considers every waiting gang once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf

from immutables import Map
from sortedcontainers import SortedSet

from ..lifecycle.bookings import claim_booking
from ..lifecycle.commit import apply_plan, end_hold
from ..lifecycle.preemption_history import plan_with_history
from ..lifecycle.reconcile import next_deadline, reconcile
from ..lifecycle.repair import repair_or_evict
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Plan
from ..model.objects import Kind, Mode, Node
from ..model.reasons import TRANSIENT, Code, ConflictError, Reason
from ..placement.demand import pod_sets_of
from ..planner.diagnose import never_starts
from ..planner.movers import settled_at
from ..planner.unschedulable import Unschedulable
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import known_times
from .backlog import Event
from .booked_gangs import BookedGangs
from .booking import keep_booking, wait_patiently
from .gathering import keep_gathering
from .moving import MoveAllowance, may_move
from .node_health import NodeFailures
from .pending import PendingQueue, behind, is_queued, is_strict
from .sieve import capacity_event

_FIRST_BACKOFF, _LONGEST_BACKOFF = 1.0, 300.0
_MOST_FAILED_TRIES, _MOST_RESTARTS = 64, 2
_ANY = ""
"""A timer for no one gang: some running work has become fit to evict."""


class Cycle:
    """Admits queued workloads, in order, and repairs them."""

    def __init__(self, snapshot: Snapshot, *, sifts: bool = True) -> None:
        self.pending = PendingQueue(sifts=sifts)
        self._failed_tries = self._restarts = 0
        """Since it last had nothing to try; and how often an event has restarted the pass."""
        self._deferred: Event | None = None
        self.attempts = 0
        self.failures: Map[str, Reason] = Map()
        """The workloads whose planning raised an error."""
        self._backoffs: dict[str, tuple[float, float]] = {}
        """For each of those, how long it waits, and until when."""
        self._seen, self._trusted = snapshot, True
        self._timers: SortedSet[tuple[float, str]] = SortedSet()
        self._renewals: SortedSet[tuple[float, str]] = SortedSet()
        self._restrained: set[str] = set()
        """Gangs that sleep only because of their preemption history."""
        self._nodes, self._moves = NodeFailures(snapshot), MoveAllowance(snapshot)
        self._booked = BookedGangs()
        self._check_for_repair = dict.fromkeys(sorted(snapshot.standings))
        for gang in snapshot.gangs.values():
            self._observe_gang(gang, None, -1.0)
        self.pending.mark_all_tried()
        self._watch_reservations(snapshot, -1.0)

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
        first = min(self.next_news(snapshot), self._renewals[0][0] if self._renewals else inf)
        return first if first < inf else None

    def next_news(self, snapshot: Snapshot) -> float:
        """As `next_wake`, but for the renewals of gathering holds, which go on for ever."""
        overdue = self.pending.next_overdue(snapshot.policy.gather_after or inf)
        deadline = next_deadline(snapshot) if self._trusted else inf
        return min(overdue, deadline, self._timers[0][0] if self._timers else inf)

    def _observe(self, txn: Transaction) -> None:
        """Reconciles what has happened, and wakes the gangs that it may help."""
        reconcile(txn)
        old, new, pending = self._seen, txn.snapshot, self.pending
        facts, names = txn.news()
        self._booked.observe(old, names, facts, txn.now)
        for name in names:
            before, gang = old.gangs.get(name), new.gangs.get(name)
            if name in self._backoffs and not (before and gang and _is_same(before, gang)):
                self._forget_failure(name)
            if gang:
                self._observe_gang(gang, before, txn.now)
            else:
                pending.remove(name)
            if len(pending):
                used = (
                    g
                    for g in (before, gang)
                    if g and (g.allocations or g.report or g.standing.hold)
                )
                pending.usage_changed(filter(None, map(new.queue_of, used)))
        while self._restrained and any(getattr(f, "kind", None) is not Kind.POD for f in facts):
            pending.wake_gang(self._restrained.pop())
        nodes = sorted(
            {f.name for f in facts if isinstance(f, Node | Delete) and f.kind is Kind.NODE}
        )
        for name in self._nodes.observe(new, nodes, txn.now):
            self._check_for_repair |= dict.fromkeys(new.gangs_on.get(name, ()))
        event = self._event(old, new, nodes) if len(pending) else None
        if new.objects[Kind.RESERVATION] is not old.objects[Kind.RESERVATION]:
            self._watch_reservations(new, txn.now)
        if event is not Event.CONFIG_CHANGED and any(_may_let_book(old, new, n) for n in names):
            event = min(event or Event.CAPACITY_FREED, Event.CAPACITY_FREED)
        if txn.trusted != self._trusted:
            event = Event.CONFIG_CHANGED
        while self._timers and self._timers[0][0] <= txn.now:
            if (name := self._timers.pop(0)[1]) == _ANY:
                event = min(event or Event.CAPACITY_FREED, Event.CAPACITY_FREED)
            else:
                pending.wake_gang(name)
                self._check_for_repair[name] = None
        while self._renewals and self._renewals[0][0] <= txn.now:
            pending.wake_gang(self._renewals.pop(0)[1])
        if event:
            self._wake(event)
        pending.wake_overdue(txn.now, new.policy.gather_after or inf)
        self._seen, self._trusted = new, txn.trusted

    def _event(self, old: Snapshot, new: Snapshot, nodes: list[str]) -> Event | None:
        """The most far-reaching thing that happened between the two."""
        if new.epochs.config_changed != old.epochs.config_changed:
            return Event.CONFIG_CHANGED
        if any(self._could_help(old.node(name), new.node(name), new) for name in nodes):
            return Event.NODES_CHANGED
        lost = [
            name for name in nodes if not ((n := new.node(name)) and n.ready and not n.cordoned)
        ]
        on_them = {name for node in nodes for name in new.gangs_on.get(node, ())}
        for name, gatherer in new.gathering.items() if nodes else ():
            if name in on_them if gatherer.booked else lost:
                self.pending.wake_gang(name)
        if new.epochs.capacity_freed != old.epochs.capacity_freed:
            return Event.CAPACITY_FREED
        grew = new.epochs.usage_grew != old.epochs.usage_grew
        # With less hardware, what each queue uses is a larger share of it.
        grew |= bool(lost) and (new.policy.fair_sharing or new.has_unbooked_gatherers())
        # Pods that are only known by their domain are packed anew when a node is lost.
        if lost and new.unlocated:
            return Event.CAPACITY_FREED
        # A node's label says which domain its pods keep others out of.
        if (relabelled := new.fleet.version != old.fleet.version) and new.neighbours.shards:
            edited = ((old.node(name), new.node(name)) for name in nodes)
            if any(was and (not now or was.labels != now.labels) for was, now in edited):
                return Event.CAPACITY_FREED
        if grew:
            return Event.USAGE_GREW
        return Event.PODS_CHANGED if relabelled or new.neighbours is not old.neighbours else None

    def _wake(self, event: Event) -> None:
        """Wakes the sleepers now; or, if events keep a long pass from its end, after that end."""
        self._restarts += self._failed_tries > 0
        if self._failed_tries > _MOST_FAILED_TRIES and self._restarts > _MOST_RESTARTS:
            self._deferred = min(event, self._deferred or event)
        else:
            self.pending.wake(event)

    def _observe_gang(self, gang: Gang, before: Gang | None, now: float) -> None:
        self.enqueue(gang)
        if not gang.charges:
            return
        moved = not before or gang.nodes is not before.nodes or gang.standing is not before.standing
        if moved and gang.standing.admission and gang.spec.mode is Mode.QUEUED:
            self._check_for_repair[gang.name] = None
        if gang.spec.min_runtime:
            self._set_timer(gang.started + gang.spec.min_runtime, _ANY, now)
        if gang.spec.movable:
            self._set_timer(settled_at(self._seen, gang), _ANY, now)
        for name in (_ANY, gang.name) if gang.standing.spared_until else ():
            self._set_timer(gang.standing.spared_until, name, now)

    def _watch_reservations(self, snapshot: Snapshot, now: float) -> None:
        for reservation in snapshot.objects[Kind.RESERVATION].values():
            for time in reservation.start_time, reservation.end_time:
                self._set_timer(time, _ANY, now)

    def enqueue(self, gang: Gang) -> None:
        if is_queued(gang):
            self.pending.add(gang)
        else:
            self.pending.remove(gang.name)

    def _set_timer(self, time: float, name: str, now: float) -> None:
        if now < time < inf:
            self._timers.add((time, name))

    def _could_help(self, old: Node | None, new: Node | None, snapshot: Snapshot) -> bool:
        """Whether the change to a node could let a waiting gang start. Its loss cannot."""
        if old is None or new is None:
            return new is not None
        healed = (new.ready and not old.ready) or (old.cordoned and not new.cordoned)
        if healed or (old.allocatable, old.taints, old.devices) != (
            new.allocatable,
            new.taints,
            new.devices,
        ):
            return True
        changed = {key for key, _ in old.labels.items() ^ new.labels.items()}
        of_flavors = (flavor.node_labels for flavor in snapshot.objects[Kind.FLAVOR].values())
        moved = changed and (
            snapshot.forest.rebuilds != self._seen.forest.rebuilds
            or any(r.key in changed for q in snapshot.queues.values() for r in q.node_selector)
        )
        return bool(moved) or not all(map(changed.isdisjoint, (self.pending.labels, *of_flavors)))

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
        if (gang := self.pending.next(txn.snapshot, txn.now, txn.plan_options.cache)) is None:
            deferred, self._deferred, self._failed_tries, self._restarts = (
                self._deferred,
                None,
                0,
                0,
            )
            if deferred:
                self.pending.wake(deferred)
            return bool(deferred)
        step = self.try_gang
        if rival := self.pending.unchecked_rival(gang):
            gang, step = rival, self._check_rival
        if not self._guarded(txn, gang, partial(step, txn, gang)):
            self.pending.add(gang, apart=True)
            self.pending.put_to_sleep(txn.snapshot, gang.name, Event.CONFIG_CHANGED)
        return True

    def _check_rival(self, txn: Transaction, gang: Gang) -> None:
        """Puts a head that can never start to sleep, so that it does not lose its queue's turn."""
        if never_starts(txn.snapshot, gang):
            self.try_gang(txn, gang)
        else:
            self.pending.note_viable(gang)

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
        """Starts the gang, or else puts it to sleep, perhaps with room booked or gathering."""
        if gang.is_preempting:
            # It keeps its place, so that a strict queue stays behind it.
            self.sleep(txn, gang, Code.WAITING_FOR_VICTIMS)
        elif gang.lacks_pods() and not gang.standing.hold:
            self.sleep(txn, gang, Code.TOO_FEW_PODS)
        elif gang.booked and self._booked.is_settled(
            gang, self.pending.headroom(txn.snapshot, txn.now, txn.plan_options.cache)
        ):
            self.sleep(txn, gang, Code.BOOKED)
        elif isinstance(failure := self.start(txn, gang), Unschedulable):
            self._booked.note_try(txn.snapshot, gang)
            self.sleep(txn, gang, failure.code)
            self._keep_hold(txn, txn.snapshot.gangs[gang.name], failure)

    def _keep_hold(self, txn: Transaction, gang: Gang, failure: Unschedulable) -> None:
        """Gathers room for a gang that has no booking, and sets the timers of its hold."""
        hold, lacks_room = gang.standing.hold, failure.transient and not gang.is_growing()
        if not lacks_room and failure.code is not Code.SOURCE_STALE:
            end_hold(txn, gang, failure.reason())
        elif hold and (gang.booked or failure.code is Code.BOOKED):
            patient_until = gang.waiting_since + txn.snapshot.policy.eviction_patience
            for time in gang.start_by, hold.expires, patient_until:
                self._set_timer(time, gang.name, txn.now)
        elif lacks_room and (due := keep_gathering(txn, gang, failure)):
            (self._renewals if txn.standing(gang).hold else self._timers).add((due, gang.name))

    def start(self, txn: Transaction, gang: Gang) -> Plan | Unschedulable:
        """Plans the gang, and admits it or gives it a hold. With no plan it may get a booking."""
        self.attempts += 1
        result, barred_until = plan_with_history(txn.snapshot, gang, txn.plan_options)
        if barred_until:
            self.pending.add(gang, apart=True)
            self._restrained.add(gang.name)
        for time in barred_until:
            self._set_timer(time, gang.name, txn.now)
        try:
            is_harmless = isinstance(result, Plan) and not result.victims
            if gang.booked and not is_harmless and (claimed := claim_booking(txn, gang)):
                return claimed
            if may_move(txn.snapshot):
                if moved := self._moves.try_moves(txn, gang, result):
                    return moved
                self._set_timer(self._moves.next_rise() or inf, _ANY, txn.now)
            if isinstance(result, Unschedulable):
                if result.transient and not gang.is_growing():
                    return keep_booking(txn, gang, result) or result
            elif waits := wait_patiently(txn, gang, result):
                return waits
            else:
                apply_plan(txn, txn.snapshot.gangs[gang.name], result)
        except ConflictError as conflict:
            return Unschedulable.of(Reason(conflict.code, conflict.message))
        return result

    def sleep(self, txn: Transaction, gang: Gang, code: Code) -> None:
        self._failed_tries += 1
        self.pending.put_to_sleep(txn.snapshot, gang.name, _wakes_on(txn.snapshot, gang, code))
        for other in txn.snapshot.gatherers() if is_strict(txn.snapshot, gang.queue) else ():
            if other.queue == gang.queue and other.name != gang.name:
                end_hold(txn, other, behind(gang.name, gang.queue))


def _is_same(a: Gang, b: Gang) -> bool:
    return (a.spec.uid, a.spec.scheduling_key()) == (b.spec.uid, b.spec.scheduling_key())


def _may_let_book(old: Snapshot, new: Snapshot, name: str) -> bool:
    """Whether the gang has given up a booking, or got another end while it runs."""
    before, gang = old.gangs.get(name), new.gangs.get(name)
    if not before or not gang:
        return False
    if before.booked:
        return before.standing.hold is not gang.standing.hold
    if not (gang.charges and before.allocations and new.has_times()):
        return False
    return known_times(old.queues, before) != known_times(new.queues, gang)


def _wakes_on(snapshot: Snapshot, gang: Gang, code: Code) -> Event:
    by_room = code in (*TRANSIENT, Code.NEVER_FITS, Code.ROOM_TAKEN)
    if by_room and any(pod_set.rules for pod_set in pod_sets_of(gang)):
        return Event.PODS_CHANGED
    if code in (*TRANSIENT, Code.SOURCE_STALE, Code.VICTIM_CHANGED, Code.ROOM_TAKEN):
        return capacity_event(snapshot, gang.queue_key, gang.priority, gang.is_growing())
    by_nodes = code in (Code.NEVER_FITS, Code.EXCEEDS_QUOTA, Code.UNKNOWN_LEVEL, Code.NO_FLAVOR)
    return Event.NODES_CHANGED if by_nodes else Event.CONFIG_CHANGED
