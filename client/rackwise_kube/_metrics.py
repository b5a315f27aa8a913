"""The bridge's counters. Each label has a fixed set of values, and each series starts at 0."""

from collections.abc import Sequence
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

PREFIX = "rackwise_bridge_"
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)


def _counter(name: str, meaning: str, **labels: Sequence[str]) -> Counter:
    counter = Counter(PREFIX + name, meaning, list(labels), registry=REGISTRY)
    for values in product(*labels.values()) if labels else ():
        counter.labels(*values)
    return counter


API_REQUESTS = _counter(
    "api_requests",
    "Calls to the API server",
    verb=("read", "write"),
    outcome=("ok", "outdated", "denied", "forbidden", "unavailable", "error"),
)
RESYNCS = _counter("resyncs", "Times that the whole cluster was sent to the service")
BOUND_PODS = _counter("bound_pods", "Pods bound or steered")
BIND_FAILURES = _counter("bind_failures", "Attempts to bind a gang that the API server failed")
BIND_SECONDS = Histogram(
    PREFIX + "bind_seconds",
    "The time that one attempt to bind a gang's pods takes",
    buckets=(0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30),
    registry=REGISTRY,
)
STOPPED_PODS = _counter(
    "stopped_pods", "Pods evicted or suspended", reason=("Preempted", "Evicted", "RolledBack")
)
REFUSED_EVICTIONS = _counter("refused_evictions", "Evictions that could not be carried out")
OBSERVED_PREEMPTIONS = _counter(
    "observed_preemptions",
    "Other schedulers' preemptions, by the GPUs that Rackwise would have evicted",
    verdict=("fewer", "same", "more", "unjudged"),
)
OBSERVED_GPUS = _counter(
    "observed_evicted_gpus",
    "GPUs that other schedulers evicted, and that Rackwise would have, where it could judge",
    by=("other", "rackwise"),
)
