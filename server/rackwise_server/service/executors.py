"""Bounds on the work in flight. Only the event loop touches these."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import Enum
from typing import TypeVar

from ..wire import limits
from .writer import overloaded

T = TypeVar("T")


class Limiter:
    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what, self._taken = limit, what, 0

    @contextmanager
    def taking(self, amount: int = 1) -> Iterator[None]:
        if self._taken + amount > self._limit:
            raise overloaded(f"{self._limit} {self._what}")
        self._taken += amount
        try:
            yield
        finally:
            self._taken -= amount


class Lane(Enum):
    """A kind of work with threads of its own, so that no kind can keep another waiting."""

    PLACEMENTS = "placements", 2
    PREEMPTIONS = "preemption plans", 2
    READERS_PLANS = "plans for read tokens", 1
    WHAT_IFS = "what-ifs", 1
    FORECASTS = "forecasts", 1
    EXPLANATIONS = "explanations", 1
    READS = "reads", 4


class BoundedExecutor:
    """Threads, and a line of jobs that wait for them.

    The line is not the pool's own, which keeps a cancelled job until a thread comes to it.
    """

    def __init__(self, lane: Lane) -> None:
        what, threads = lane.value
        self._pool = ThreadPoolExecutor(threads, what)
        self._idle = asyncio.Semaphore(threads)
        self._in_flight = Limiter(limits.PLANS_IN_FLIGHT, what)
        self.running = 0

    async def run(self, job: Callable[[], T]) -> T:
        with self._in_flight.taking():
            await self._idle.acquire()
            running = asyncio.wrap_future(self._pool.submit(job))
            self.running += 1
            running.add_done_callback(self._finished)
            return await asyncio.shield(running)

    def _finished(self, job: asyncio.Future[T]) -> None:
        self.running -= 1
        self._idle.release()
        if not job.cancelled():
            job.exception()  # Its caller may have left.

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)
