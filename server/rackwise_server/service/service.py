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
from ..placement.budget import CallBudget
from ..store.journal import Journal
from ..wire import limits
from . import quick, writes
from .batch import Batch
from .executors import BoundedExecutor, Lane, Limiter
from .metrics import Metrics
from .plans import PlanCall
from .reader import Reader
from .view import View
from .writer import Writer, not_writer

T = TypeVar("T")

log = structlog.get_logger()


class Service:
    def __init__(self, journal: Journal, *, grace: float = 60.0) -> None:
        """Loads the journal. After a restart, the sources have `grace` seconds to come back."""
        self.writer = Writer(journal, grace=grace)
        self.metrics = Metrics()
        self.writer.observers += [self.metrics.observe_batch, _log_decisions]
        self.closing = False
        self._lanes = {lane: BoundedExecutor(lane) for lane in Lane}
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
        for executor in self._lanes.values():
            executor.close()

    @property
    def view(self) -> View:
        return self.writer.view

    @property
    def is_working(self) -> bool:
        return any(executor.running for executor in self._lanes.values())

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

    async def work(self, job: Callable[[CallBudget], T], lane: Lane = Lane.READS) -> T:
        """Runs it off the event loop. If the caller gives up, it is dropped or stops searching."""
        budget = self._budget()
        try:
            return await self._lanes[lane].run(partial(job, budget))
        finally:
            budget.abandoned = True

    def _budget(self) -> CallBudget:
        return CallBudget(self.view.snapshot.policy.search_steps)

    async def read(self, ask: Callable[[Reader], T], lane: Lane = Lane.READS) -> T:
        clock = self.writer.clock
        return await self.work(lambda budget: ask(Reader(self.view, clock(), budget)), lane)

    async def write(self, act: Callable[[Batch], T], size: int = 0) -> T:
        return await asyncio.wrap_future(self.writer.submit(act, size))

    async def plan(self, request: pb.PlanRequest, lane: Lane, *, victims: bool) -> pb.PlanResponse:
        if (size := request.ByteSize()) <= quick.REQUEST_BYTES:
            call = PlanCall(request, victims=victims)
        else:
            call = await self.work(lambda _: PlanCall(request, victims=victims), lane)
        view, clock = self.view, self.writer.clock
        if request.commit:
            return await self._plan_and_commit(call, lane, size)
        if call.is_quick(view.snapshot):
            return call.respond(view, clock(), self._budget())
        return await self.work(lambda budget: call.respond(self.view, clock(), budget), lane)

    async def _plan_and_commit(self, call: PlanCall, lane: Lane, size: int) -> pb.PlanResponse:
        view, plans = self.view, None
        if not view.is_writer:
            raise not_writer()
        # A refusal here may be of a retry that has a receipt, so the writer has the last word.
        try:
            if not call.is_quick(view.snapshot):
                _, plans = await self.work(partial(call.plan, view, self.writer.clock()), lane)
        except RefusedError as error:
            if error.code is Code.OVERLOADED:
                raise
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
