"""The figures of one replay. These fields are also its JSON, and docs/replay.md defines them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model.values import Floats
from .cluster import Cluster
from .engine import JobResult

_TIMELINE_STEPS = 200
NO_QUEUE = "(none)"

Span = tuple[float, float, int]
"""From, until, and GPUs."""


@dataclass(frozen=True, slots=True)
class Waits:
    """In seconds."""

    jobs: int
    mean: float
    p50: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True)
class Unfinished:
    code: str
    jobs: int
    first_line: int
    message: str


@dataclass(frozen=True, slots=True)
class Timeline:
    """Means over equal steps, from the first submission to the end."""

    step_seconds: float
    busy_gpus: list[float]
    waiting_gpus: list[float]


@dataclass(frozen=True, slots=True)
class Result:
    name: str
    nodes: int
    gpus: int
    finished: int
    unfinished: list[Unfinished]
    makespan_seconds: float
    utilisation: float
    evictions: int
    gpu_hours: float
    gpu_hours_lost: float
    racks_per_gang: float | None
    gangs_by_racks: dict[int, int]
    wait: Waits | None
    wait_by_gpus: dict[str, Waits]
    wait_by_queue: dict[str, Waits]
    timeline: Timeline


def measure(name: str, cluster: Cluster, fates: Sequence[JobResult]) -> Result:
    done = [fate for fate in fates if fate.finished]
    stints = [(stint, fate.job) for fate in fates for stint in fate.stints]
    busy = [(stint.start, stint.end, job.gpus) for stint, job in stints]
    end = max((until for _, until, _ in busy), default=0.0)
    # After the last submission the cluster only drains, which says little about a policy.
    window = fates[-1].job.submit or end or 1.0
    racks = Counter(
        len({cluster.rack_of[node] for node in stint.nodes})
        for stint, job in stints
        if cluster.rack_of and cluster.pods(job) > 1
    )
    by_size, by_queue = defaultdict(list), defaultdict(list)
    for fate in done:
        wait = sum(until - since for since, until, _ in _waiting(fate))
        by_size[(fate.job.gpus - 1).bit_length()].append(wait)
        by_queue[fate.job.queue or NO_QUEUE].append(wait)
    edges = np.linspace(0, end or 1.0, _TIMELINE_STEPS + 1, dtype=np.float64)
    waiting = [span for fate in done for span in _waiting(fate)]
    return Result(
        name=name,
        nodes=cluster.nodes,
        gpus=cluster.gpus,
        finished=len(done),
        unfinished=_unfinished(fates),
        makespan_seconds=round(end, 3),
        utilisation=round(float(_mean_gpus(busy, np.array([0, window]))[0]) / cluster.gpus, 4),
        evictions=sum(stint.lost is not None for stint, _ in stints),
        gpu_hours=round(sum((until - since) * gpus for since, until, gpus in busy) / 3600, 3),
        gpu_hours_lost=round(sum((stint.lost or 0) * job.gpus for stint, job in stints) / 3600, 3),
        racks_per_gang=round(float(np.mean(list(racks.elements()))), 3) if racks else None,
        gangs_by_racks=dict(sorted(racks.items())),
        wait=_waits([wait for waits in by_size.values() for wait in waits]) if done else None,
        wait_by_gpus={_size_name(power): _waits(by_size[power]) for power in sorted(by_size)},
        wait_by_queue={queue: _waits(by_queue[queue]) for queue in sorted(by_queue)},
        timeline=Timeline(
            round(float(edges[1]), 3),
            _mean_gpus(busy, edges).round(2).tolist(),
            _mean_gpus(waiting, edges).round(2).tolist(),
        ),
    )


def _waiting(fate: JobResult) -> list[Span]:
    sinces = [fate.job.submit, *(stint.end for stint in fate.stints)]
    return [(since, stint.start, fate.job.gpus) for since, stint in zip(sinces, fate.stints)]


def _size_name(power: int) -> str:
    return str(2**power) if power < 2 else f"{2 ** (power - 1) + 1}-{2**power}"


def _waits(seconds: Sequence[float]) -> Waits:
    ranked = np.percentile(seconds, [50, 95, 100], method="inverted_cdf")
    return Waits(len(seconds), *(round(float(x), 3) for x in (np.mean(seconds), *ranked)))


def _mean_gpus(spans: Sequence[Span], edges: Floats) -> Floats:
    """Between each edge and the next."""
    if not spans:
        return np.zeros(len(edges) - 1)
    since, until, gpus = np.array(spans, np.float64).T
    order = np.argsort(times := np.concatenate([since, until]), kind="stable")
    times, level = times[order], np.concatenate([gpus, -gpus])[order].cumsum()
    area = np.concatenate([[0], (level[:-1] * np.diff(times)).cumsum()])
    means: Floats = np.diff(np.interp(edges, times, area)) / np.diff(edges)
    return means


def _unfinished(fates: Sequence[JobResult]) -> list[Unfinished]:
    groups = defaultdict(list)
    for fate in fates:
        if not fate.finished:
            assert fate.reason, "the cycle has tried every job that still waits"
            groups[str(fate.reason.code)].append((fate.job.line, fate.reason.message))
    return [Unfinished(code, len(jobs), *min(jobs)) for code, jobs in sorted(groups.items())]
