"""Schedules the queued workloads, one step at a time.

It keeps no truth of its own: all that it knows comes from the transactions that it is shown, and
it can be made anew from any snapshot.
"""

from __future__ import annotations

import heapq
from collections.abc import Collection
from dataclasses import replace

from ..model.changes import Delete
from ..model.decisions import Hold, Outcome
from ..model.objects import Kind, Mode, Node, Strategy, VictimRule
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import Charges
from ..placement.ask import make_ask
from ..preemption.preempt import gather
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .commit import end_hold, hold, take
from .holds import still_leaving
from .order import first_of, is_growing
from .planner import Planner, plan_gang, without_hold
from .repair import failed_nodes, repair_or_requeue
from .review import next_deadline, review
from .transaction import Transaction
from .waitlist import Trigger, Waitlist
from .why import PASSING, most_hopeful

_ANY = ""
"""A timer for no one gang: some running work has become fit to evict."""


class Cycle:
    def __init__(self, snapshot: Snapshot, shunned: Collection[str] = ()) -> None:
        """The `shunned` gangs are left alone, since planning them has failed before."""
        self.shunned = shunned
        self.trying = ""
        self.waitlist = Waitlist()
        self.attempts = 0
        self._seen = snapshot
        self._trusted = True
        self._timers: list[tuple[float, str]] = []
        self._timed: set[tuple[float, str]] = set()
        self._since: dict[str, float] = {}
        """When each gang that ran before began to wait again."""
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
        review(txn)
        old, new, waitlist = self._seen, txn.snapshot, self.waitlist
        facts, names = txn.news()
        for name in names:
            if (before := old.gangs.get(name)) and before.seats:
                self._since[name] = txn.now
            self._note_gang(name, new.gangs.get(name), txn.now)
        nodes = {f.name for f in facts if isinstance(f, Node | Delete) and f.kind is Kind.NODE}
        for name in sorted(nodes):
            if not ((node := new.node(name)) and node.ready):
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
        self.waitlist.update(name, None if name in self.shunned else gang)
        if gang is None or name not in self.waitlist:
            self._since.pop(name, None)
        if gang and gang.charges:
            if gang.spec.min_runtime:
                self._set_timer(gang.started + gang.spec.min_runtime, _ANY, now)
            if gang.standing.spared_until:
                self._set_timer(gang.standing.spared_until, _ANY, now)
                self._set_timer(gang.standing.spared_until, name, now)

    def _set_timer(self, time: float, name: str, now: float) -> None:
        if time > now and (time, name) not in self._timed:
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
            if suspect and suspect.name not in self.shunned and _needs_repair(txn, suspect):
                self.trying = suspect.name
                repair_or_requeue(txn, suspect)
                return True
        if not (heads := self.waitlist.heads(txn.snapshot)):
            return False
        self._try(txn, first_of(txn.snapshot, heads, self._charges))
        return True

    def _try(self, txn: Transaction, gang: Gang) -> None:
        self.trying, record = gang.name, gang.standing.hold
        if record and not record.gathering:
            # It keeps its place, so that a strict queue stays behind it.
            message = f"it waits for {', '.join(still_leaving(txn.snapshot, record)[:3])} to leave"
            self.waitlist.put_to_sleep(
                gang.name, Trigger.FREED, Reason(Code.WAITING_FOR_VICTIMS, message)
            )
            return
        self.attempts += 1
        plan = plan_gang(txn.snapshot, gang, now=txn.now, victims=True)
        reason = plan.reason
        if plan.outcome is not Outcome.PENDING:
            try:
                take(txn, gang, plan)
                return
            except ConflictError as conflict:
                reason = Reason(conflict.code, conflict.message)
        self.waitlist.put_to_sleep(gang.name, _trigger(txn.snapshot, gang, reason), reason)
        if reason.code in PASSING and not is_growing(gang):
            self._gather(txn, gang, reason)
        elif reason.code is not Code.SOURCE_STALE:
            end_hold(txn, gang.name, reason)

    def _gather(self, txn: Transaction, gang: Gang, reason: Reason) -> None:
        """Holds a domain for a gang that has waited too long, so that room gathers there."""
        policy, record = txn.snapshot.policy, gang.standing.hold
        if not policy.gather_after:
            end_hold(txn, gang.name, reason)
            return
        due = (
            record.expires
            if record
            else self._since.get(gang.name, gang.created) + policy.gather_after
        )
        if txn.now < due and (not record or _is_sound(txn.snapshot, gang)):
            self._set_timer(due, gang.name, txn.now)
            return
        snapshot, unheld = without_hold(txn.snapshot, gang)
        # Two in one tree could each hold the quota that the other waits for.
        if any(
            _gathers_beside(snapshot, other, gang) for other in snapshot.among(snapshot.holders)
        ):
            return
        planner = Planner(snapshot, make_ask(unheld), Strategy.BEST_FIT, txn.now)
        counts = planner.least()
        _, request, _ = most_hopeful(planner.requests(counts), planner.menu, counts)
        if not request or not (placement := gather(request, planner.effort)):
            end_hold(txn, gang.name, reason)
            return
        seats, expires = placement.assignments(), txn.now + policy.hold_timeout
        if record and record.assignments == seats:
            txn.amend(gang.name, hold=replace(record, expires=expires))
            return
        message = (
            f"it has waited long, so room is kept for it as running work ends: {reason.message}"
        )
        record = Hold(txn.new_id(), gang.queue, seats, (), expires, gathering=True)
        hold(txn, gang.name, record, Reason(Code.GATHERING, message))


def _needs_repair(txn: Transaction, gang: Gang) -> bool:
    standing = gang.standing
    ours = gang.spec.mode is Mode.QUEUED and standing.admission and standing.spared_until <= txn.now
    return bool(ours and failed_nodes(txn.snapshot, gang))


def _is_sound(snapshot: Snapshot, gang: Gang) -> bool:
    nodes = (snapshot.node(seat.node) for seat in gang.held)
    return all(node and node.ready and not node.cordoned for node in nodes)


def _gathers_beside(snapshot: Snapshot, other: Gang, gang: Gang) -> bool:
    mine, theirs = snapshot.account(gang), snapshot.account(other)
    gathering = other.standing.hold and other.standing.hold.gathering
    return bool(gathering) and (mine and mine.root) is (theirs and theirs.root)


def _trigger(snapshot: Snapshot, gang: Gang, reason: Reason) -> Trigger:
    if reason.code not in (*PASSING, Code.SOURCE_STALE, Code.VICTIM_CHANGED, Code.ROOM_TAKEN):
        return Trigger.RESHAPED
    # Once another queue borrows, all its work is open to a reclaim: the old as well as the new.
    account = snapshot.account(gang)
    reclaims = (
        account and len(account.lineage) > 1 and account.queue.reclaim is not VictimRule.NEVER
    )
    return Trigger.CHARGED if reclaims and not is_growing(gang) else Trigger.FREED
