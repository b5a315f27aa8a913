"""Plays the control plane and the clock for the real cycle.

A job is submitted, runs for its duration once admitted, and is then deleted. If it is evicted, it
leaves after a delay, keeps the work up to its last checkpoint, and waits again. One that outruns
its limit is ended for good, as under Slurm. The clock jumps to the next of these events, or to the
cycle's next timer. Deciding takes no virtual time.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from math import inf

from ..analysis.explain import waiting_reason
from ..cycle.cycle import Cycle
from ..cycle.order import waiting_by_queue
from ..lifecycle.release import Release, release
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Admission, Decision, DecisionKind
from ..model.objects import Kind
from ..model.reasons import Code, Reason
from ..planner.plan import PlanOptions
from ..preemption.candidates import CandidateCache
from ..state.snapshot import Snapshot
from ..state.timeline import time_limit
from .cluster import Cluster
from .trace import Job

_LEAST_STEP = 0.001
_ATTEMPTS = 64


@dataclass(slots=True)
class Run:
    """One stay on the nodes."""

    start: float
    nodes: frozenset[str]
    end: float = inf
    lost: float | None = None
    """If it ended in an eviction, the seconds of it that must be run again."""


@dataclass(slots=True)
class JobResult:
    """What became of a job."""

    job: Job
    remaining: float
    runs: list[Run] = field(default_factory=list)
    finished: bool = False
    timed_out: bool = False
    """It was finished by its limit, with work left to do."""
    moved: bool = False
    reason: Reason | None = None
    """Why it was still waiting when nothing else was left to happen."""


class _Event(IntEnum):
    FINISH = 0
    TIME_OUT = 1
    LEAVE = 2
    SUBMIT = 3


def replay(
    cluster: Cluster, jobs: Sequence[Job], on_finish: Callable[[], None] = lambda: None
) -> list[JobResult]:
    return _Replay(cluster, jobs, on_finish).run()


class _Replay:
    def __init__(self, cluster: Cluster, jobs: Sequence[Job], on_finish: Callable[[], None]):
        self._cluster, self._on_finish = cluster, on_finish
        # Padded, since jobs that were submitted together are served in order of name.
        self._results = {
            f"default/job-{i:09}": JobResult(job, job.duration) for i, job in enumerate(jobs)
        }
        self._events = [(f.job.submit, _Event.SUBMIT, name, 0) for name, f in self._results.items()]
        """A heap of the time, the event, the job, and how many runs it had had by then."""
        heapq.heapify(self._events)

    def run(self) -> list[JobResult]:
        snapshot, events, now = self._cluster.snapshot, self._events, -inf
        cycle, cache = Cycle(snapshot), CandidateCache()
        while events:
            wake = cycle.next_wake(snapshot)
            now = min(events[0][0], inf if wake is None else max(wake, now + _LEAST_STEP))
            txn = Transaction(snapshot, now, cache=cache)
            self._report(txn)
            while cycle.run(txn, _ATTEMPTS):
                pass
            for decision in txn.decisions:
                self._obey(decision, txn.snapshot)
            snapshot = txn.snapshot
        options = PlanOptions(now, (), cache, victims=True)
        for line in waiting_by_queue(snapshot).values():
            for index, gang in enumerate(line):
                reason = waiting_reason(snapshot, gang, islice(line, index), options, trusted=True)
                self._results[gang.name].reason = reason
        return list(self._results.values())

    def _report(self, txn: Transaction) -> None:
        """Tells the scheduler of all that is due."""
        submitted, finished = [], []
        while self._events and self._events[0][0] <= txn.now:
            _, event, name, runs = heapq.heappop(self._events)
            result = self._results[name]
            if event is _Event.SUBMIT:
                submitted.append(self._cluster.workload(name, result.job))
            elif runs != len(result.runs) or result.runs[-1].end < inf:
                continue  # That run has ended the other way.
            elif event is not _Event.LEAVE:
                result.runs[-1].end, result.finished = txn.now, True
                result.timed_out = event is _Event.TIME_OUT
                finished.append(Delete(Kind.WORKLOAD, name))
                self._on_finish()
            else:
                self._leave(txn, name, result)
        txn.apply([*finished, *submitted])

    def _leave(self, txn: Transaction, name: str, result: JobResult) -> None:
        run, interval = result.runs[-1], self._cluster.rules.checkpoint_every
        ran = txn.now - run.start
        run.end, run.lost = txn.now, ran % interval if interval else ran
        result.remaining -= ran - run.lost
        eviction = txn.snapshot.standings[name].eviction
        assert eviction
        result.moved |= eviction.reason.code is Code.MOVED
        release(txn, Release(name, eviction.id))

    def _obey(self, decision: Decision, snapshot: Snapshot) -> None:
        name, now, record = decision.workload, decision.time, decision.record
        result, rules = self._results[name], self._cluster.rules
        if decision.kind is DecisionKind.ADMITTED:
            assert isinstance(record, Admission)
            result.runs.append(Run(now, frozenset(n for a in record.assignments for n in a.nodes)))
            most = time_limit(snapshot.queues, snapshot.gangs[name]) + rules.over_time_limit
            length, event = min((result.remaining, _Event.FINISH), (most, _Event.TIME_OUT))
        elif decision.kind is DecisionKind.EVICTING:
            # Started again, it would overrun again, and two such jobs would never end.
            overran = decision.reason.code is Code.OVERRAN
            length, event = rules.eviction_delay, _Event.TIME_OUT if overran else _Event.LEAVE
        else:
            return
        heapq.heappush(self._events, (now + length, event, name, len(result.runs)))
