"""Timing, and what a row of results is."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, median
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Row:
    """Our time for a piece of work that Kueue also does."""

    name: str
    ours_ms: float
    peer_ms: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.peer_ms and self.peer_ms / self.ours_ms


@dataclass
class Pair:
    """Two of our own figures from one run."""

    name: str
    base: float
    value: float
    unit: str = "ms"

    @property
    def ratio(self) -> float:
        return self.value / self.base


class WrongAnswerError(Exception):
    pass


def expect(condition: object, what: str) -> None:
    if not condition:
        raise WrongAnswerError(what)


def mean_ms(
    prepare: Callable[[int], Any], work: Callable[[Any], T], check: Callable[[T], None], rounds: int
) -> float:
    """For a comparison with `go test -bench`, which gives means."""
    return mean(_times_ms(prepare, work, check, rounds))


def median_ms(
    prepare: Callable[[int], Any], work: Callable[[Any], T], check: Callable[[T], None], rounds: int
) -> float:
    return median(_times_ms(prepare, work, check, rounds))


def _times_ms(
    prepare: Callable[[int], Any], work: Callable[[Any], T], check: Callable[[T], None], rounds: int
) -> list[float]:
    """Only `work` is timed. Each round has its own input, and each answer is checked."""
    times = []
    for number in range(rounds):
        given = prepare(number)
        began = perf_counter()
        result = work(given)
        times.append((perf_counter() - began) * 1000)
        check(result)
    return times


def once_ms(work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return (perf_counter() - began) * 1000
