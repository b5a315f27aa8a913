"""Prometheus metrics. Whatever a cluster holds, each label has a bounded set of values."""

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
from ..state.snapshot import Snapshot
from .batch import Batch
from .fragmentation import largest_gangs
from .queue_metrics import QueueMetrics
from .reader import Reader

_LATENCIES = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_STORE_FAULTS = (Code.STORE_FULL, Code.STORE_LOST, Code.COMPACTION_REFUSED)
_EVICTION_REASONS = (
    Code.PRIORITY,
    Code.RECLAIM,
    Code.RECLAIM_WHILE_BORROWING,
    Code.FAIR_SHARE,
    Code.OWN_POD,
    Code.MOVED,
    Code.NODE_LOST,
    Code.OVERRAN,
    Code.NOT_BOUND,
)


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
        self._queues = QueueMetrics(registry)
        # A counter that first appears above 0 would hide its first increase.
        for kind in DecisionKind:
            self._decisions.labels(kind.name.lower())
        for outcome in ("applied", "refused"):
            self._events.labels(outcome)
        for reason in _EVICTION_REASONS:
            self._evictions.labels(reason)
        self._children: dict[tuple[str, str], Histogram] = {}

    def expect_calls(self, method: str) -> None:
        """Makes the series of a method's successes. Those of every failure would be too many."""
        self._calls.labels(method, "OK")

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
        snapshot = batch.txn.snapshot
        for decision in batch.txn.decisions:
            if decision.kind is DecisionKind.EVICTING:
                self._evictions.labels(decision.reason.code).inc()
                self._queues.observe_eviction(snapshot, decision.queue)
            elif _starts(decision) and (gang := snapshot.gangs.get(decision.workload)):
                wait = max(0.0, decision.time - gang.waiting_since)
                self._queues.observe_wait(snapshot, gang.queue, wait)

    def scrape(self, reader: Reader) -> bytes:
        present = _Families([*_of_server(reader), *self._queues.collect(reader), *_of_room(reader)])
        return generate_latest(self.registry) + generate_latest(present)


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
    states = reader.cached(_count_states)
    counts = (([state.name.lower()], states[state]) for state in State)
    yield _gauge("workloads", "Workloads", ["state"], counts)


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


def _count_states(snapshot: Snapshot) -> Tally[State]:
    return Tally(gang.state for gang in snapshot.gangs.values())


def _starts(decision: Decision) -> bool:
    """Growth and repair are announced as admissions too, under the id of the first."""
    record = decision.record
    is_new = record.id == f"{decision.revision}.{decision.index}"
    return is_new and isinstance(record, Admission) and decision.kind is DecisionKind.ADMITTED
