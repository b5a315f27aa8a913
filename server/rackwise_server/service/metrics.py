"""Prometheus metrics. Whatever a cluster holds, each label has a bounded set of values."""

import threading
from collections import Counter as Tally
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ..model.decisions import Admission, Decision, DecisionKind, State
from ..model.objects import Kind
from ..model.reasons import Code
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .batch import Batch
from .fragmentation import largest_gangs
from .reader import Reader

MOST_QUEUES = 200
OTHER_QUEUES = "(other)"

_LATENCIES = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_STORE_FAULTS = (Code.STORE_FULL, Code.STORE_LOST, Code.COMPACTION_REFUSED)
_WAITS = (0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 86400)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._calls = Histogram(
            "rackwise_call_seconds",
            "The time that calls take",
            ["method", "outcome"],
            buckets=_LATENCIES,
            registry=registry,
        )
        self._events = Counter("rackwise_events", "Events taken in", ["outcome"], registry=registry)
        self._decisions = Counter(
            "rackwise_decisions", "Decisions made", ["kind"], registry=registry
        )
        self._evictions = Counter(
            "rackwise_evictions", "Evictions issued", ["reason"], registry=registry
        )
        self._errors = Counter(
            "rackwise_planning_errors", "Errors raised while planning", registry=registry
        )
        self._waits = Histogram(
            "rackwise_wait_seconds",
            "The time from a workload's creation or requeueing to its admission",
            ["queue"],
            buckets=_WAITS,
            registry=registry,
        )
        # A counter that first appears above 0 would hide its first increase.
        for kind in DecisionKind:
            self._decisions.labels(kind.name.lower())
        for outcome in ("applied", "refused"):
            self._events.labels(outcome)
        self._children: dict[tuple[str, str], Histogram] = {}
        self._named_queues: set[str] = set()
        self._naming = threading.Lock()

    def observe_call(self, method: str, outcome: str, seconds: float) -> None:
        # Looking a child up by its labels costs several times what observing does.
        if (child := self._children.get((method, outcome))) is None:
            child = self._children[method, outcome] = self._calls.labels(method, outcome)
        child.observe(seconds)

    def observe_batch(self, batch: Batch) -> None:
        for events in batch.events:
            self._events.labels("applied").inc(events.count - events.refusals)
            self._events.labels("refused").inc(events.refusals)
        self._errors.inc(len(batch.txn.errors or ()))
        for kind, count in Tally(decision.kind for decision in batch.txn.decisions).items():
            self._decisions.labels(kind.name.lower()).inc(count)
        for decision in batch.txn.decisions:
            if decision.kind is DecisionKind.EVICTING:
                self._evictions.labels(decision.reason.code).inc()
            elif _starts(decision) and (gang := batch.txn.snapshot.gangs.get(decision.workload)):
                with self._naming:
                    label = self._label(batch.txn.snapshot, gang.queue)
                    self._waits.labels(label).observe(max(0.0, decision.time - gang.waiting_since))

    def _label(self, snapshot: Snapshot, queue: str) -> str:
        """The first queues to be busy keep their names for as long as they exist."""
        if queue in snapshot.queues and len(self._named_queues) < MOST_QUEUES:
            self._named_queues.add(queue)
        return queue if not queue or queue in self._named_queues else OTHER_QUEUES

    def scrape(self, reader: Reader) -> bytes:
        present = _Families([*_of_server(reader), *self._of_workloads(reader), *_of_room(reader)])
        return generate_latest(self.registry) + generate_latest(present)

    def _of_workloads(self, reader: Reader) -> Iterator[Metric]:
        snapshot = reader.snapshot
        states, lines = reader.cached(_census)
        with self._naming:
            for queue in [name for name in self._named_queues if name not in snapshot.queues]:
                self._named_queues.remove(queue)
                self._waits.remove(queue)
            labels = {queue: self._label(snapshot, queue) for queue in lines}
            depths = dict.fromkeys(("", *self._named_queues, *labels.values()), 0)
        oldest = dict.fromkeys(depths, reader.now)
        for queue, line in lines.items():
            depths[label := labels[queue]] += len(line)
            oldest[label] = min(oldest[label], *(gang.waiting_since for gang in line))
        counts = (([state.name.lower()], states[state]) for state in State)
        yield _gauge("workloads", "Workloads", ["state"], counts)
        yield _gauge(
            "queue_waiting",
            "Workloads that are pending or holding",
            ["queue"],
            (([queue], depth) for queue, depth in depths.items()),
        )
        yield _gauge(
            "queue_longest_wait_seconds",
            "How long the oldest of them has waited",
            ["queue"],
            (([queue], reader.now - since) for queue, since in oldest.items()),
        )


@dataclass(frozen=True, slots=True)
class _Families:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _gauge(
    name: str, meaning: str, labels: list[str], values: Iterable[tuple[list[str], float]]
) -> Metric:
    family = GaugeMetricFamily(f"rackwise_{name}", meaning, labels=labels)
    for label_values, value in values:
        family.add_metric(label_values, value)
    return family


def _of_server(reader: Reader) -> Iterator[Metric]:
    view, snapshot = reader.view, reader.snapshot
    for name, meaning, value in (
        ("revision", "The revision of the latest snapshot", snapshot.revision),
        ("writer", "1 on the replica that takes writes", view.is_writer),
        ("stale_sources", "Sources that are silent past their promise", len(view.stale_sources)),
        ("holds", "Workloads that room is kept for", len(snapshot.holders)),
        ("unplannable_workloads", "Workloads whose planning raised an error", len(view.failures)),
        (
            "repair_paused",
            "1 while too many nodes are not ready to repair",
            snapshot.fleet.is_in_outage(),
        ),
    ):
        yield GaugeMetricFamily(f"rackwise_{name}", meaning, value)
    faults = {fault.code for fault in view.store_faults()}
    present = (([str(code)], code in faults) for code in _STORE_FAULTS)
    yield _gauge("store_fault", "1 while the store has this fault", ["code"], present)
    yield CounterMetricFamily("rackwise_tree_rebuilds", "Trees built", snapshot.forest.rebuilds)
    counts = (([kind.name.lower()], len(snapshot.objects[kind])) for kind in Kind)
    yield _gauge("objects", "Stored objects", ["kind"], counts)


def _of_room(reader: Reader) -> Iterator[Metric]:
    labels = ["tree", "tier", "level", "resource"]
    found = [([g.tree, str(g.tier), g.level, g.resource], g) for g in reader.cached(largest_gangs)]
    yield _gauge(
        "largest_free_gang",
        "The most of a resource that is free in one domain of a level",
        labels,
        ((values, gang.amount) for values, gang in found),
    )
    yield _gauge(
        "largest_free_gang_nodes",
        "The most nodes in one domain of a level that have all of a resource free",
        labels,
        ((values, gang.nodes) for values, gang in found),
    )


def _census(snapshot: Snapshot) -> tuple[Tally[State], dict[str, list[Gang]]]:
    states: Tally[State] = Tally()
    lines: dict[str, list[Gang]] = {}
    for gang in snapshot.gangs.values():
        states[state := gang.state] += 1
        if gang.waiting and state <= State.HOLDING:
            lines.setdefault(gang.queue, []).append(gang)
    return states, lines


def _starts(decision: Decision) -> bool:
    """Growth and repair are announced as admissions too, under the id of the first."""
    record = decision.record
    is_new = record.id == f"{decision.revision}.{decision.index}"
    return is_new and isinstance(record, Admission) and decision.kind is DecisionKind.ADMITTED
