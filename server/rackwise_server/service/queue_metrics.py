"""The metrics of each queue.

A queue has its series from the first scrape after it is made, so that its first event shows as an
increase. Only `MOST_QUEUES` have their own label. Those that have had work keep it for as long as
they exist, and idle ones have the places that are left.
"""

import threading
from collections import Counter as Tally
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily

from ..model.decisions import State
from ..model.values import PODS, FlavorResource
from ..state.snapshot import Snapshot
from .fragmentation import resources_by_interest
from .reader import Reader

MOST_QUEUES = 200
MOST_QUOTAS = 16
"""Pairs of a flavor and a resource, for each queue."""
OTHER_QUEUES = "(other)"

_WAITS = (0.1, 1, 10, 60, 300, 1800, 3600, 4 * 3600, 86400)
_COUNTS = {
    "waiting": "Workloads that are pending or holding",
    "running": "Workloads that run, or are being evicted",
    "bookings": "Waiting workloads that have booked a time to start by",
}
_AMOUNTS = {
    "used": "What the queue's workloads use",
    "share": "What the queue may use without borrowing",
    "borrowed": "Its use above its share",
}


@dataclass(slots=True)
class _Totals:
    """Of one queue, or of all that share a label."""

    counts: Tally[str] = field(default_factory=Tally)
    """By the names in `_COUNTS`."""
    waiting_since: float = inf
    amounts: dict[FlavorResource, Tally[str]] = field(default_factory=lambda: defaultdict(Tally))
    """By the names in `_AMOUNTS`. A resource with no share has only "used"."""

    def add(self, other: "_Totals") -> None:
        self.counts.update(other.counts)
        self.waiting_since = min(self.waiting_since, other.waiting_since)
        for key, amounts in other.amounts.items():
            self.amounts[key].update(amounts)


class QueueMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._waits = Histogram(
            "rackwise_wait_seconds",
            "The time from a workload's creation or requeueing to its admission",
            ["queue"],
            buckets=_WAITS,
            registry=registry,
        )
        self._evictions = Counter(
            "rackwise_queue_evictions",
            "Evictions issued, by the victim's queue",
            ["queue"],
            registry=registry,
        )
        self._lock = threading.Lock()
        self._busy: set[str] = set()
        self._labels: set[str] = set()
        """Those that have series."""

    def observe_wait(self, snapshot: Snapshot, queue: str, seconds: float) -> None:
        with self._lock:
            self._waits.labels(self._claim_label(snapshot, queue)).observe(seconds)

    def observe_eviction(self, snapshot: Snapshot, queue: str) -> None:
        with self._lock:
            self._evictions.labels(self._claim_label(snapshot, queue)).inc()

    def collect(self, reader: Reader) -> Iterator[Metric]:
        """The gauges. It also makes and drops the counters' series, so collect it before them."""
        census = reader.cached(_census)
        totals = {label: _Totals() for label in sorted(self._relabel(reader.snapshot, census))}
        for queue, own in census.items():
            totals[queue if queue in totals else OTHER_QUEUES].add(own)
        yield from _workload_gauges(totals, reader.now)
        yield from _quota_gauges(totals, resources_by_interest(reader.snapshot))

    def _claim_label(self, snapshot: Snapshot, queue: str) -> str:
        """The label of a queue that has work."""
        if queue in snapshot.queues and len(self._busy) < MOST_QUEUES:
            self._busy.add(queue)
        label = queue if not queue or queue in self._busy else OTHER_QUEUES
        self._add_series(label)
        return label

    def _relabel(self, snapshot: Snapshot, census: dict[str, _Totals]) -> set[str]:
        """Gives each label that is now in use its series, and drops those of the rest."""
        with self._lock:
            self._busy.intersection_update(snapshot.queues)
            for queue, own in census.items():
                if own.counts:
                    self._claim_label(snapshot, queue)
            idle = (q for q in census if q in snapshot.queues and q not in self._busy)
            labels = {"", OTHER_QUEUES, *self._busy, *islice(idle, MOST_QUEUES - len(self._busy))}
            for label in self._labels - labels:
                self._labels.remove(label)
                self._waits.remove(label)
                self._evictions.remove(label)
            for label in labels:
                self._add_series(label)
            return labels

    def _add_series(self, label: str) -> None:
        if label not in self._labels:
            self._labels.add(label)
            self._waits.labels(label)
            self._evictions.labels(label)


def _census(snapshot: Snapshot) -> dict[str, _Totals]:
    """Each leaf queue, and any other that a workload names. A parent's use would count twice."""
    census: dict[str, _Totals] = defaultdict(_Totals)
    usage = snapshot.current.quota
    for name, queue in snapshot.queues.items():
        used = usage.keys_used(queue)
        if queue.children or not (queue.listed or used):
            continue
        quotas = census[name].amounts
        for key in {*queue.share, *queue.spec.quotas, *(key for key in used if key[1] != PODS)}:
            quotas[key]["used"] = amount = usage.used(queue, key)
            if (share := queue.share.get(key)) is not None:
                quotas[key].update(share=share, borrowed=max(0, amount - share))
    for gang in snapshot.gangs.values():
        if (state := gang.state) in (State.RUNNING, State.EVICTING):
            census[gang.queue].counts["running"] += 1
        elif gang.waiting and state <= State.HOLDING:
            own = census[gang.queue]
            own.counts["waiting"] += 1
            own.waiting_since = min(own.waiting_since, gang.waiting_since)
    for gang in snapshot.bookings.values():
        census[gang.queue].counts["bookings"] += 1
    return census


def _workload_gauges(totals: dict[str, _Totals], now: float) -> Iterator[Metric]:
    for name, meaning in _COUNTS.items():
        family = GaugeMetricFamily(f"rackwise_queue_{name}", meaning, labels=["queue"])
        for label, total in totals.items():
            family.add_metric([label], total.counts[name])
        yield family
    meaning = "How long the oldest waiting workload has waited"
    family = GaugeMetricFamily("rackwise_queue_longest_wait_seconds", meaning, labels=["queue"])
    for label, total in totals.items():
        family.add_metric([label], max(0.0, now - total.waiting_since))
    yield family


def _quota_gauges(totals: dict[str, _Totals], resources: list[str]) -> Iterator[Metric]:
    """A queue with too many quotas keeps those of the `resources` that come first."""
    rank = {resource: index for index, resource in enumerate(resources)}
    labels = ["queue", "flavor", "resource"]
    families = {
        name: GaugeMetricFamily(f"rackwise_queue_{name}", meaning, labels=labels)
        for name, meaning in _AMOUNTS.items()
    }
    for label, total in totals.items():
        for key in sorted(total.amounts, key=lambda k: (rank.get(k[1], inf), k))[:MOST_QUOTAS]:
            for name, amount in total.amounts[key].items():
                families[name].add_metric([label, *key], amount)
    yield from families.values()
