"""The packing experiment of the FGD paper (Weng et al., USENIX ATC 2023).

A trace's jobs arrive in random order and none ends. One that does not fit stays waiting. What is
measured is the share of the GPUs that is allocated, as the GPUs that have been asked for grow.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean

from msgspec.structs import replace

from ..lifecycle.commit import apply_plan
from ..lifecycle.transaction import Transaction
from ..model.decisions import Plan
from ..model.objects import Mode
from ..planner.plan import PlanOptions, find_plan
from .cluster import Cluster
from .trace import WHOLE, Job


@dataclass(frozen=True, slots=True)
class Allocated:
    """The percentage of the GPUs that is allocated, once so many percent have been asked for."""

    asked: int
    mean: float
    by_seed: list[float]


@dataclass(frozen=True, slots=True)
class FillResult:
    name: str
    gpus: int
    allocated: list[Allocated]


def arrivals(jobs: Sequence[Job], milligpus: int, seed: int) -> Iterator[Job]:
    """The jobs shuffled, and then more drawn from them, until they ask for this much."""
    rng, asked = Random(seed), 0
    shuffled = iter(rng.sample(jobs, len(jobs)))
    while asked < milligpus:
        yield (job := next(shuffled, None) or rng.choice(jobs))
        asked += job.milligpus


def fill(
    name: str,
    cluster: Cluster,
    jobs: Sequence[Job],
    percents: Sequence[int],
    seeds: int,
    on_job: Callable[[], None] = lambda: None,
) -> FillResult:
    """`percents` ascend."""
    runs = [_allocated(cluster, jobs, percents, seed, on_job) for seed in range(seeds)]
    points = [
        Allocated(percent, round(fmean(shares), 2), [round(share, 2) for share in shares])
        for percent, *shares in zip(percents, *runs)
    ]
    return FillResult(name, cluster.gpus, points)


def _allocated(
    cluster: Cluster,
    jobs: Sequence[Job],
    percents: Sequence[int],
    seed: int,
    on_job: Callable[[], None],
) -> list[float]:
    snapshot, total, options = cluster.snapshot, cluster.gpus * WHOLE, PlanOptions(0.0)
    asked, allocated, shares = 0, 0, list[float]()
    for number, job in enumerate(arrivals(jobs, -(-total * percents[-1] // 100), seed)):
        workload = replace(cluster.workload(f"default/job-{number:09}", job), mode=Mode.CALLER)
        txn = Transaction(snapshot, 0.0)
        txn.apply([workload])
        gang = txn.snapshot.gangs[workload.name]
        if isinstance(plan := find_plan(txn.snapshot, gang, options), Plan):
            apply_plan(txn, gang, plan)
            allocated += job.milligpus
        snapshot, asked = txn.snapshot, asked + job.milligpus
        reached = sum(100 * asked >= total * percent for percent in percents)
        shares += [100 * allocated / total] * (reached - len(shares))
        on_job()
    return shares
