"""The figures of one replay. These fields are also its JSON, and docs/replay.md defines them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model.values import Floats
from .cluster import Cluster
from .engine import JobResult
from .trace import WHOLE

_TIMELINE_STEPS = 200
NO_QUEUE = "(none)"

Span = tuple[float, float, float]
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
    jobs_moved: int
    jobs_timed_out: int
    gpu_hours: float
    gpu_hours_lost: float
    racks_per_gang: float | None
    gangs_by_racks: dict[int, int]
    wait: Waits | None
    wait_by_gpus: dict[str, Waits]
    wait_by_queue: dict[str, Waits]
    timeline: Timeline


def measure(name: str, cluster: Cluster, results: Sequence[JobResult]) -> Result:
    done = [result for result in results if result.finished]
    runs = [(run, result.job) for result in results for run in result.runs]
    busy = [(run.start, run.end, job.milligpus / WHOLE) for run, job in runs]
    end = max((until for _, until, _ in busy), default=0.0)
    # After the last submission the cluster only drains, which says little about a policy.
    window = results[-1].job.submit or end or 1.0
    racks = Counter(
        len({cluster.rack_of[node] for node in run.nodes})
        for run, job in runs
        if cluster.rack_of and cluster.pods(job) > 1
    )
    by_size, by_queue = defaultdict(list), defaultdict(list)
    for result in done:
        wait = sum(until - since for since, until, _ in _waiting(result))
        by_size[(result.job.gpus - 1).bit_length()].append(wait)
        by_queue[result.job.queue or NO_QUEUE].append(wait)
    edges = np.linspace(0, end or 1.0, _TIMELINE_STEPS + 1, dtype=np.float64)
    waiting = [span for result in done for span in _waiting(result)]
    return Result(
        name=name,
        nodes=cluster.nodes,
        gpus=cluster.gpus,
        finished=len(done),
        unfinished=_unfinished(results),
        makespan_seconds=round(end, 3),
        utilisation=round(float(_mean_gpus(busy, np.array([0, window]))[0]) / cluster.gpus, 4),
        evictions=sum(run.lost is not None for run, _ in runs),
        jobs_moved=sum(result.moved for result in results),
        jobs_timed_out=sum(result.timed_out for result in results),
        gpu_hours=round(sum((until - since) * gpus for since, until, gpus in busy) / 3600, 3),
        gpu_hours_lost=round(
            sum((run.lost or 0) * job.milligpus for run, job in runs) / WHOLE / 3600, 3
        ),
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


def _waiting(result: JobResult) -> list[Span]:
    sinces = [result.job.submit, *(run.end for run in result.runs)]
    return [
        (since, run.start, result.job.milligpus / WHOLE) for since, run in zip(sinces, result.runs)
    ]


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


def _unfinished(results: Sequence[JobResult]) -> list[Unfinished]:
    groups = defaultdict(list)
    for result in results:
        if not result.finished:
            assert result.reason, "the cycle has tried every job that still waits"
            groups[str(result.reason.code)].append((result.job.line, result.reason.message))
    return [Unfinished(code, len(jobs), *min(jobs)) for code, jobs in sorted(groups.items())]
