"""Runs the real cycle forward in time on a scratch copy, with nothing arriving.

This module plays the control plane: work ends when it is known to, and victims leave at once.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from heapq import heappop, heappush
from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from ..cycle.cycle import Cycle
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Admission, DecisionKind, Hold
from ..model.objects import Kind
from ..model.reasons import Code
from ..state.gang import Gang
from ..state.timeline import known_times
from .control_plane import stop_leaving_pods

_NAMED = 5


class Start(Struct, frozen=True):
    """When and where a gang started, and what it last waited for."""

    time: float
    nodes: Collection[str]
    ended: tuple[str, ...]
    """Some of those that ended on its nodes, the last first; or else the last to end anywhere."""
    on_its_nodes: bool
    evicted: tuple[str, ...]


class Play:
    """One run forward. Work runs to its limit or, with `estimates`, as long as is expected."""

    def __init__(self, txn: Transaction, wanted: Collection[str], *, estimates: bool) -> None:
        self.txn, self.starts = txn, dict[str, Start]()
        self._cycle, self._left, self._estimates = Cycle(txn.snapshot), set(wanted), estimates
        self._noted, self._events = len(txn.decisions), 0
        self._ends: list[tuple[float, str]] = []
        self._ended_on: dict[str, list[tuple[float, str]]] = defaultdict(list)
        self._just_ended: list[str] = []
        self._last_change = txn.now
        holds = ((name, gang.standing.hold) for name, gang in txn.snapshot.holders.items())
        self._evicted = {name: hold.victims for name, hold in holds if hold}
        for gang in txn.snapshot.all_running() if txn.snapshot.has_times() else ():
            self._expect_end(gang)
        for gang in txn.snapshot.gangs.values():  # A deadline ends its wait too.
            if txn.now < gang.spec.end_time < inf:
                heappush(self._ends, (gang.spec.end_time, gang.name))

    def run(self, most_steps: int, is_late: Callable[[], bool]) -> bool:
        """Goes on until all that are wanted have started, or none can. False if it is cut short."""
        while self._left:
            if self._steps() >= most_steps or is_late():
                return False
            is_busy = self._cycle.run(self.txn, 1)
            self._note_starts()
            if not (is_busy or self._stop_a_victim() or self._advance()):
                break
        return True

    def _steps(self) -> int:
        """In plans. An event costs about half of one, and a look at a queue a tenth."""
        return self._cycle.attempts + self._events // 2 + self._cycle.pending.sifted // 10

    def _end_of(self, gang: Gang) -> float:
        end, expected, *_ = known_times(self.txn.snapshot.queues, gang)
        if self._estimates and expected > self.txn.now:
            return expected
        return end if end + self.txn.snapshot.policy.end_grace > self.txn.now else inf

    def _expect_end(self, gang: Gang) -> None:
        if (end := self._end_of(gang)) < inf:
            heappush(self._ends, (end, gang.name))

    def _note_starts(self) -> None:
        txn = self.txn
        for decision in txn.decisions[self._noted :]:
            name, record = decision.workload, decision.record
            if decision.kind is DecisionKind.HELD and isinstance(record, Hold):
                self._evicted[name] = record.victims
            elif decision.kind is DecisionKind.ADMITTED and isinstance(record, Admission):
                self._expect_end(txn.snapshot.gangs[name])
                if name in self._left and decision.reason.code is Code.FITS:
                    self._left.remove(name)
                    self.starts[name] = self._start(name, record)
        self._noted = len(txn.decisions)

    def _stop_a_victim(self) -> bool:
        if name := min(self.txn.snapshot.leavers, default=""):
            stop_leaving_pods(self.txn, name)
            self._events += 1
        return bool(name)

    def _start(self, name: str, admission: Admission) -> Start:
        nodes = {node for assignment in admission.assignments for node in assignment.nodes}
        there = {end for node in nodes for end in self._ended_on.get(node, ())[-_NAMED:]}
        ended = [other for _, other in sorted(there, reverse=True)]
        is_there = bool(there) and max(there)[0] == self.txn.now
        named = (ended if is_there else self._just_ended)[:_NAMED]
        return Start(self.txn.now, nodes, tuple(named), is_there, self._evicted.get(name, ()))

    def _skip_renewals(self, until: float) -> bool:
        """Extends each gathering hold that was renewed with no change, as renewals would."""
        txn, step = self.txn, self.txn.snapshot.policy.hold_timeout
        before = txn.snapshot
        for gang in before.gatherers():
            hold = gang.standing.hold
            if hold and not gang.booked and self._last_change + step < hold.expires < until:
                expires = hold.expires + step * ceil((until - hold.expires) / step)
                txn.amend(gang, hold=replace(hold, expires=max(expires, until)))
        return txn.snapshot is not before

    def _advance(self) -> bool:
        """Goes to the next time at which anything happens. Returns whether there is one."""
        old, end = self.txn, self._ends[0][0] if self._ends else inf
        if (news := min(end, self._cycle.next_news(old.snapshot))) == inf:
            return False
        if old.decisions or self._just_ended:
            self._last_change = old.now
        if self._skip_renewals(news):
            return True
        time = min(news, self._cycle.next_wake(old.snapshot) or inf)
        self.txn = txn = Transaction(old.snapshot, max(time, old.now))
        txn.plan_options = replace(old.plan_options, now=txn.now)
        self._noted, self._just_ended = 0, []
        self._events += 1
        while self._ends and self._ends[0][0] <= txn.now:
            time, name = heappop(self._ends)
            gang = txn.snapshot.gangs.get(name)
            # One that was evicted since has another end, or none.
            ends = known_times(txn.snapshot.queues, gang)[:2] if gang and gang.charges else ()
            if gang and time in (*ends, gang.spec.end_time):
                pods = (Delete(Kind.POD, pod.name) for pod in gang.pods)
                txn.apply([Delete(Kind.WORKLOAD, name), *pods])
                self._left.discard(name)
                self._just_ended += [name] if ends else []
                for node in gang.nodes:
                    self._ended_on[node].append((txn.now, name))
        return True
