"""The gRPC server: checks the caller, translates, and measures."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from time import perf_counter
from typing import Any

import grpc
import structlog
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from rackwise.v1 import scheduler_pb2 as pb

from ..model.reasons import Code, RefusedError
from ..service import writes
from ..service.access import Access, Role
from ..service.batch import Batch
from ..service.decisions import list_decisions
from ..service.executors import Lane, Limiter
from ..service.forecasts import forecast
from ..service.reader import Reader
from ..service.reservations import list_reservations, plan_reservation
from ..service.service import Service
from ..service.usage import get_usage
from ..service.writer import detach
from ..wire import limits
from .errors import Context, refuse
from .gate import Gate, Route, metadata_value
from .health import health_handler
from .streams import Streams
from .watchers import Watchers

log = structlog.get_logger()

SERVICE = pb.DESCRIPTOR.services_by_name["Scheduler"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]

_OPTIONS = (
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_send_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_concurrent_streams", 2048),
    # A fixed window, so that a slow upload draws a steady trickle of updates. They tell the client
    # that we are alive, when the answer to a ping would wait behind all that it has queued.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 256 << 10),
    ("grpc.so_reuseport", 0),  # Or a second server on the port would take half the calls.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
)

_LAG_SECONDS = 2.0
"""How long a follower may take to reach a revision before the caller is sent elsewhere."""

_Unary = Callable[[Any, Context], Awaitable[Any]]
_Stream = Callable[[Any, Context], AsyncGenerator[Any, None]]


class GrpcServer:
    def __init__(self, service: Service, access: Access) -> None:
        self._service, self._access = service, access
        self._dumps = Limiter(limits.DUMPS, "dumps")
        self._health = health.aio.HealthServicer()
        self.server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=limits.CALLS)
        gate = Gate(access, self._routes(), self._turn_away)
        self.server.add_generic_rpc_handlers([gate, health_handler(self._health, access)])

    async def start(self) -> None:
        await self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        await self.server.start()

    async def stop(self, drain: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(drain)

    def _routes(self) -> dict[str, Route]:
        streams, watchers = Streams(self._service), Watchers(self._service)
        calls: dict[str, tuple[Role, Any]] = {
            "Sync": (Role.WRITE, lambda requests, _: streams.sync(aiter(requests))),
            "Apply": (Role.WRITE, partial(self._write, writes.apply)),
            "RecordPreemption": (Role.WRITE, partial(self._write, writes.record_preemption)),
            "PlanPlacement": (Role.READ, partial(self._plan, False)),
            "PlanPreemption": (Role.READ, partial(self._plan, True)),
            "Commit": (Role.WRITE, partial(self._write, writes.commit_plan)),
            "Release": (Role.WRITE, partial(self._write, writes.release_pods)),
            "Repair": (Role.READ, self._repair),
            "PlanMoves": (Role.READ, self._moves),
            "WatchDecisions": (Role.READ, lambda request, _: watchers.watch(request)),
            "Explain": (Role.READ, partial(self._read, Reader.explain, lane=Lane.EXPLANATIONS)),
            "WhatIf": (Role.READ, partial(self._read, Reader.what_if, lane=Lane.WHAT_IFS)),
            "Forecast": (Role.READ, self._forecast),
            "PlanReservation": (Role.READ, partial(self._read, plan_reservation)),
            "GetUsage": (Role.READ, partial(self._read, get_usage)),
            "GetStatus": (Role.READ, self._status),
            "GetWorkload": (Role.READ, partial(self._read, Reader.get_workload)),
            "GetCommonAncestor": (Role.READ, partial(self._read, Reader.get_common_ancestor)),
            "ListDomains": (Role.READ, partial(self._read, Reader.list_domains)),
            "ListNodes": (Role.READ, partial(self._read, Reader.list_nodes)),
            "ListQueues": (Role.READ, partial(self._read, Reader.list_queues)),
            "ListWorkloads": (Role.READ, partial(self._read, Reader.list_workloads)),
            "ListStandings": (Role.READ, partial(self._read, Reader.list_standings)),
            "ListReservations": (Role.READ, partial(self._read, list_reservations)),
            "ListDecisions": (Role.READ, partial(self._read, list_decisions)),
            "ListPreemptions": (Role.READ, partial(self._read, Reader.list_preemptions)),
            "ListProblems": (Role.READ, partial(self._read, Reader.list_problems)),
            "Dump": (Role.READ, self._dump),
        }
        names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        mirror = reflection.aio.ReflectionServicer(names)
        calls["ServerReflectionInfo"] = Role.READ, mirror.ServerReflectionInfo
        routes = {}
        for method in (*SERVICE.methods, *_REFLECTION.methods):
            role, call = calls[method.name]
            guard: Any = self._stream if method.server_streaming else self._unary
            kinds = (
                "stream" if s else "unary"
                for s in (method.client_streaming, method.server_streaming)
            )
            handler = getattr(grpc, f"{'_'.join(kinds)}_rpc_method_handler")(
                guard(method.name, call),
                GetMessageClass(method.input_type).FromString,
                GetMessageClass(method.output_type).SerializeToString,
            )
            path = f"/{method.containing_service.full_name}/{method.name}"
            routes[path] = Route(method.name, role, handler)
        return routes

    async def _turn_away(self, name: str, error: RefusedError, _: Any, context: Context) -> None:
        self._service.metrics.observe_call(name, error.code, 0)
        await refuse(context, error)

    def _require(self, context: Context, role: Role) -> None:
        if not self._access.is_open:
            self._access.require(_token(context), role)

    def _unary(self, name: str, call: _Unary) -> _Unary:
        observe = self._service.metrics.observe_call
        self._service.metrics.expect_calls(name)

        async def guarded(request: Any, context: Context) -> Any:
            began, outcome = perf_counter(), "CANCELLED"
            try:
                response = await call(request, context)
                outcome = "OK"
                return response
            except Exception as error:
                outcome = error.code if isinstance(error, RefusedError) else "INTERNAL"
                await self._fail(name, context, error)
            finally:
                del request  # gRPC keeps the exception that ends a call, and so this frame.
                observe(name, outcome, perf_counter() - began)

        return guarded

    def _stream(self, name: str, call: _Stream) -> _Unary:
        # Not a generator: gRPC leaves one that is cancelled to the collector, with all it holds.
        async def guarded(request: Any, context: Context) -> None:
            try:
                async with aclosing(call(request, context)) as responses:
                    async for response in responses:
                        await context.write(response)
            except Exception as error:
                await self._fail(name, context, error)

        return guarded

    async def _fail(self, name: str, context: Context, error: Exception) -> None:
        if isinstance(error, RefusedError):
            detach(error)
            if error.code is Code.NOT_WRITER and not self._service.view.writer:
                # There may be no writer to send the caller to, and the store knows why.
                for fault in await asyncio.to_thread(self._service.view.store_faults):
                    if fault.code is not Code.COMPACTION_REFUSED:
                        error.message = fault.message
            await refuse(context, error, self._service.view.writer)
        if context.done():  # The caller left in the middle of a write.
            return
        log.error("a call failed", method=name, exc_info=error)
        await context.abort(grpc.StatusCode.INTERNAL, "the server failed; its log has the cause")

    async def _reach_min_revision(self, request: Any, context: Context) -> None:
        """A revision of another store, or of this one before it was restored, may never come."""
        service, revision = self._service, request.min_revision
        if revision <= service.view.snapshot.revision:
            return
        if (store := _metadata(context, "rackwise-store-id")) is None:
            await service.at_least(revision, request.ByteSize())
        elif store == service.view.store_id and not service.writer.leads:
            try:
                async with asyncio.timeout(_LAG_SECONDS):
                    await service.at_least(revision, request.ByteSize())
            except TimeoutError:
                message = f"this replica has not reached revision {revision}; ask the writer"
                raise RefusedError(Code.NOT_WRITER, message, "min_revision") from None

    async def _status(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        status = Reader(self._service.view, 0).get_status(request)
        status.is_writer = self._service.writer.leads
        return status

    async def _read(
        self,
        ask: Callable[[Reader, Any], Any],
        request: Any,
        context: Context,
        lane: Lane = Lane.READS,
    ) -> Any:
        await self._reach_min_revision(request, context)
        return await self._service.read(lambda reader: ask(reader, request), lane)

    async def _forecast(self, request: pb.ForecastRequest, context: Context) -> Any:
        left = context.time_remaining()
        ask = partial(forecast, deadline=None if left is None else time.monotonic() + left)
        return await self._read(ask, request, context, Lane.FORECASTS)

    async def _write(self, act: Callable[[Batch, Any], Any], request: Any, context: Context) -> Any:
        return await self._service.write(lambda batch: act(batch, request), request.ByteSize())

    async def _plan(
        self, victims: bool, request: pb.PlanRequest, context: Context
    ) -> pb.PlanResponse:
        if request.commit:
            self._require(context, Role.WRITE)
        await self._reach_min_revision(request, context)
        lane = Lane.PREEMPTIONS if victims else Lane.PLACEMENTS
        if not self._access.is_open and self._access.role(_token(context)) is Role.READ:
            lane = Lane.READERS_PLANS
        return await self._service.plan(request, lane, victims=victims)

    async def _repair(self, request: pb.RepairRequest, context: Context) -> Any:
        if not request.commit:
            return await self._read(Reader.repair, request, context)
        self._require(context, Role.WRITE)
        return await self._write(writes.repair_gang, request, context)

    async def _moves(self, request: pb.PlanMovesRequest, context: Context) -> Any:
        if not request.commit:
            return await self._read(Reader.moves, request, context, Lane.WHAT_IFS)
        self._require(context, Role.WRITE)
        return await self._write(writes.commit_moves, request, context)

    async def _dump(
        self, request: pb.DumpRequest, context: Context
    ) -> AsyncIterator[pb.DumpResponse]:
        with self._dumps.taking():  # Each keeps its snapshot for as long as its reader likes.
            replies = await self._read(Reader.dump, request, context)
            while reply := await self._service.work(lambda _: next(replies, None)):
                yield reply


def _token(context: Context) -> str | None:
    return _metadata(context, "authorization")


def _metadata(context: Context, key: str) -> str | None:
    return metadata_value(context.invocation_metadata(), key)
