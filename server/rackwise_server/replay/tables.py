"""Results side by side, in words that the terminal and the page share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..model.values import counted
from .cells import show_duration
from .measures import NO_QUEUE, Result, Waits


@dataclass(frozen=True, slots=True)
class Table:
    heads: list[str]
    rows: list[list[str]]


def _wait(field: str) -> Callable[[Result], str]:
    return lambda result: show_duration(getattr(result.wait, field)) if result.wait else "-"


_OVERALL: dict[str, Callable[[Result], str]] = {
    "GPUs": lambda r: f"{r.gpus:,}",
    "Jobs finished": lambda r: f"{r.finished:,}",
    "Utilisation": lambda r: f"{r.utilisation:.1%}",
    "Last job ends after": lambda r: show_duration(r.makespan_seconds),
    "Mean wait": _wait("mean"),
    "95th percentile wait": _wait("p95"),
    "Longest wait": _wait("max"),
    "Evictions": lambda r: f"{r.evictions:,}",
    "Jobs moved": lambda r: f"{r.jobs_moved:,}",
    "Jobs ended at their limit": lambda r: f"{r.jobs_timed_out:,}",
    "GPU-hours used": lambda r: f"{r.gpu_hours:,.1f}",
    "GPU-hours lost to eviction": lambda r: f"{r.gpu_hours_lost:,.1f}",
    "Racks per gang": lambda r: f"{r.racks_per_gang:.2f}" if r.racks_per_gang else "-",
}


def overall(results: Sequence[Result]) -> Table:
    rows = [[title, *map(show, results)] for title, show in _OVERALL.items()]
    return Table(["Overall", *(result.name for result in results)], rows)


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Waits by one trait of the jobs."""

    trait: str
    groups: list[str]
    waits: list[Mapping[str, Waits]]
    """For each result."""

    def table(self, results: Sequence[Result]) -> Table:
        rows = []
        for group in self.groups:
            found = [waits.get(group) for waits in self.waits]
            cells = [
                f"{show_duration(w.mean)} / {show_duration(w.p95)}" if w else "-" for w in found
            ]
            rows.append([group, f"{max(w.jobs for w in found if w):,}", *cells])
        return Table(
            [f"Wait by {self.trait} (mean / p95)", "Jobs", *(r.name for r in results)], rows
        )


def breakdowns(results: Sequence[Result]) -> Iterator[Breakdown]:
    if sizes := {size for result in results for size in result.wait_by_gpus}:
        in_order = sorted(sizes, key=lambda size: int(size.partition("-")[0]))
        yield Breakdown("GPUs", in_order, [result.wait_by_gpus for result in results])
    if (queues := {queue for result in results for queue in result.wait_by_queue}) - {NO_QUEUE}:
        yield Breakdown("queue", sorted(queues), [result.wait_by_queue for result in results])


def warnings(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        for group in result.unfinished:
            yield (
                f"{result.name}: {counted(group.jobs, 'job')} could never run, and no wait counts "
                f"them. Line {group.first_line}: {group.message} [{group.code}]"
            )
