"""The running service, as the fronts see it from the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import structlog

from rackwise.v1 import scheduler_pb2 as pb

from ..model.decisions import DecisionKind
from ..model.reasons import Code, RefusedError
from ..store.journal import Journal
from ..wire import limits
from . import writes
from .batch import Batch
from .executors import BoundedExecutor, Limiter
from .metrics import Metrics
from .plans import PlanCall
from .reader import Reader
from .view import View
from .writer import Writer, not_writer

T = TypeVar("T")

log = structlog.get_logger()

_SEARCH_THREADS = 2
_READ_THREADS = 4


class Service:
    def __init__(self, journal: Journal, *, grace: float = 60.0) -> None:
        """Loads the journal. After a restart, the sources have `grace` seconds to come back."""
        self.writer = Writer(journal, grace=grace)
        self.metrics = Metrics()
        self.writer.observers += [self.metrics.observe_batch, _log_decisions]
        self.closing = False
        # Apart, so that long searches can queue up and the reads still be answered.
        self._searches = BoundedExecutor(_SEARCH_THREADS, "searches")
        self._reads = BoundedExecutor(_READ_THREADS, "plans and reads")
        self._waiting = Limiter(limits.WAITING_CALLS, "calls that wait for a revision")
        self._waiting_bytes = Limiter(
            limits.WAITING_BYTES, "bytes of calls that wait for a revision"
        )
        self._waiters: dict[asyncio.Future[None], Callable[[View], object]] = {}

    def start(self) -> None:
        loop = asyncio.get_running_loop()

        def published() -> None:
            if self._waiters:
                loop.call_soon_threadsafe(self._wake_waiters)

        self.writer.on_publish(published)
        self.writer.start()

    def begin_closing(self) -> None:
        """Ends the streams, which would otherwise outlast any drain."""
        self.closing = True
        self._wake_waiters()

    def close(self) -> None:
        self.writer.stop()
        self._searches.close()
        self._reads.close()

    @property
    def view(self) -> View:
        return self.writer.view

    @property
    def is_working(self) -> bool:
        return bool(self._searches.running or self._reads.running)

    def _wake_waiters(self) -> None:
        # Testing a condition here costs a small part of what waking its task would.
        view, stopping = self.view, self.closing or self.writer.failure
        for waiter, ready in self._waiters.items():
            if (stopping or ready(view)) and not waiter.done():
                waiter.set_result(None)

    async def until(self, ready: Callable[[View], object]) -> View:
        """The first view, from the present one on, that is ready."""
        while True:
            self._waiters[waiter := asyncio.get_running_loop().create_future()] = ready
            try:
                if self.closing or self.writer.failure:
                    raise RefusedError(Code.SHUTTING_DOWN, "the server is stopping; try again")
                if ready(view := self.view):
                    return view
                await waiter
            finally:
                del self._waiters[waiter]

    async def at_least(self, revision: int, size: int = 0) -> View:
        """`size` is that of the request that waits, in bytes."""
        if (view := self.view).snapshot.revision >= revision:
            return view
        with self._waiting.taking(), self._waiting_bytes.taking(size):
            return await self.until(lambda view: view.snapshot.revision >= revision)

    async def work(self, job: Callable[[], T], *, search: bool = False) -> T:
        """Runs it off the event loop. If the caller gives up before it begins, it is dropped."""
        return await (self._searches if search else self._reads).run(job)

    async def read(
        self, ask: Callable[[Reader], T], min_revision: int = 0, *, search: bool = False
    ) -> T:
        await self.at_least(min_revision)
        return await self.work(lambda: ask(Reader(self.view, self.writer.clock())), search=search)

    async def write(self, act: Callable[[Batch], T], size: int = 0) -> T:
        return await asyncio.wrap_future(self.writer.submit(act, size))

    async def plan(self, request: pb.PlanRequest, *, victims: bool) -> pb.PlanResponse:
        call, clock = PlanCall(request, victims=victims), self.writer.clock
        if request.commit and not self.view.is_writer:
            raise not_writer()
        view = self.view
        if request.commit:
            return await self._plan_and_commit(call, view)
        if call.is_quick(view.snapshot):
            return call.respond(view, clock())
        return await self.work(lambda: call.respond(self.view, clock()), search=victims)

    async def _plan_and_commit(self, call: PlanCall, view: View) -> pb.PlanResponse:
        plans = None
        # A refusal here may be of a retry that has a receipt, so the writer has the last word.
        try:
            if not call.is_quick(view.snapshot):
                job = partial(call.plan, view, self.writer.clock())
                _, plans = await self.work(job, search=call.victims)
        except RefusedError as error:
            if error.code is Code.OVERLOADED:
                raise
        size = call.request.ByteSize()
        return await self.write(lambda batch: writes.plan_and_commit(batch, call, plans), size)


def _log_decisions(batch: Batch) -> None:
    for decision in batch.txn.decisions:
        routine = decision.kind in (DecisionKind.ADMITTED, DecisionKind.RELEASED)
        (log.debug if routine else log.info)(
            decision.kind.name.lower(),
            workload=decision.workload,
            revision=decision.revision,
            code=str(decision.reason.code),
            why=decision.reason.message,
        )
