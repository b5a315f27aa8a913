"""Prometheus metrics of what happens. Every label has a small, fixed set of values."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from .batch import Batch

_LATENCIES = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._calls = Histogram(
            "rackwise_call_seconds",
            "The time that calls take",
            ["method", "outcome"],
            buckets=_LATENCIES,
            registry=registry,
        )
        self._events = Counter("rackwise_events", "Events taken in", ["outcome"], registry=registry)
        self._children: dict[tuple[str, str], Histogram] = {}

    def observe_call(self, method: str, outcome: str, seconds: float) -> None:
        # Looking a child up by its labels costs several times what observing does.
        if (child := self._children.get((method, outcome))) is None:
            child = self._children[method, outcome] = self._calls.labels(method, outcome)
        child.observe(seconds)

    def observe_batch(self, batch: Batch) -> None:
        for events in batch.events:
            self._events.labels("applied").inc(events.count - len(events.errors))
            self._events.labels("refused").inc(len(events.errors))
