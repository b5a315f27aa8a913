"""The long-lived calls: a source's Sync, and a watcher."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from rackwise.v1 import scheduler_pb2 as pb

from ..model.objects import Kind
from ..model.reasons import Code, RefusedError
from ..service.batch import Batch
from ..service.executors import Limiter
from ..service.feed import Feed, fenced
from ..service.history import END_OF_REVISION, Position, weight
from ..service.service import Service
from ..service.view import View
from ..service.writer import not_writer, overloaded
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_decision
from ..wire.events import Events

_WINDOW = 8
"""Batches of one stream that may wait for the disk. Beyond that, gRPC holds the sender back."""
_MOST_SENT = 500
_MOST_SENT_WEIGHT = 50_000
_ADRIFT_SECONDS = 5.0
"""How long a replica that knows of no writer keeps its watchers. An election takes less."""

_Acks = asyncio.Queue["asyncio.Future[pb.SyncResponse] | None"]


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._fences: dict[str, asyncio.Event] = {}
        self._staged_bytes = 0
        self._watchers = Limiter(limits.WATCHERS, "watchers")

    async def sync(self, requests: AsyncIterator[pb.SyncRequest]) -> AsyncIterator[pb.SyncResponse]:
        first = await anext(requests, None)
        if first is None or not first.HasField("open"):
            raise f.invalid("open", "the stream must begin with Open")
        feed = Feed(first.open)
        try:
            opened = await self._service.write(feed.open)
        except BaseException:
            feed.is_open = False
            raise
        if earlier := self._fences.get(feed.source):
            earlier.set()
        fence = self._fences[feed.source] = asyncio.Event()
        acks: _Acks = asyncio.Queue(_WINDOW)
        ended = asyncio.create_task(self._ended(feed, fence))
        receiver = asyncio.create_task(self._receive(feed, requests, acks))
        # At once: the loop below may be waiting for a caller that does not read.
        ended.add_done_callback(lambda _: receiver.cancel())
        try:
            yield opened
            while True:
                waiting = asyncio.create_task(acks.get())
                try:
                    await asyncio.wait([waiting, ended], return_when=asyncio.FIRST_COMPLETED)
                    if not waiting.done():
                        raise ended.result()
                finally:
                    waiting.cancel()
                if (ack := waiting.result()) is None:
                    return
                yield await ack
        finally:
            feed.is_open = False
            ended.cancel()
            receiver.cancel()
            while not acks.empty():
                if (left := acks.get_nowait()) and not left.cancel():
                    left.exception()
            if self._fences.get(feed.source) is fence:
                del self._fences[feed.source]

    async def _ended(self, feed: Feed, fence: asyncio.Event) -> RefusedError:
        """Why the stream must end, though it may be idle."""
        deposed = asyncio.create_task(self._deposed())
        replaced = asyncio.create_task(fence.wait())
        try:
            await asyncio.wait([deposed, replaced], return_when=asyncio.FIRST_COMPLETED)
            return deposed.result() if deposed.done() else fenced(feed.source)
        finally:
            deposed.cancel()
            replaced.cancel()

    async def _deposed(self) -> RefusedError:
        try:
            await self._service.until(lambda view: not view.is_writer)
        except RefusedError as stopping:
            return stopping
        return not_writer()

    async def _receive(
        self, feed: Feed, requests: AsyncIterator[pb.SyncRequest], acks: _Acks
    ) -> None:
        """Queues a future for each acknowledgement, or for the error that ends the stream."""
        writer = self._service.writer
        try:
            async for request in requests:
                writer.hear(feed.source)
                act: Callable[[Batch], pb.SyncResponse]
                if request.HasField("batch"):
                    f.at_most(
                        "batch.events",
                        request.batch.events,
                        limits.EVENTS_IN_A_BATCH,
                        "events in a batch",
                    )
                    act, size = partial(feed.send, given=request.batch), request.ByteSize()
                elif request.HasField("replace"):
                    act, size = await self._stage(feed, request.replace, requests)
                elif request.HasField("heartbeat"):
                    continue
                else:
                    raise f.invalid("message", "after Open, send a batch, a replace or a heartbeat")
                await acks.put(asyncio.wrap_future(writer.submit(act, size)))
                del act
        except Exception as error:
            failed = asyncio.get_running_loop().create_future()
            failed.set_exception(error)
            await acks.put(failed)
        else:
            await acks.put(None)

    async def _stage(
        self, feed: Feed, chunk: pb.SyncRequest.Replace, requests: AsyncIterator[pb.SyncRequest]
    ) -> tuple[Callable[[Batch], pb.SyncResponse], int]:
        """Reads a replace to its last chunk. Nothing of it is applied until then."""
        kinds = {f.member("replace.kinds", kind, Kind) for kind in chunk.kinds}
        if not kinds:
            raise f.invalid("replace.kinds", "there are none; list the kinds that it replaces")
        sequence, acted_through = chunk.sequence, chunk.acted_through
        events, size = Events(feed.source, keep_records=True), 0
        try:
            while True:
                size += (more := chunk.ByteSize())
                self._staged_bytes += more
                f.limited("replace", size, limits.REPLACE_BYTES, "bytes in a replace")
                if self._staged_bytes > limits.REPLACE_BYTES:
                    raise overloaded(f"{limits.REPLACE_BYTES} bytes of replaces")
                most = sum(limits.OBJECTS[kind] for kind in kinds)
                f.limited("replace.objects", events.count + len(chunk.objects), most, "objects")
                await asyncio.to_thread(events.add_objects, chunk.objects)
                if chunk.last:
                    break
                chunk = await self._next_chunk(feed, sequence, requests)
        finally:
            self._staged_bytes -= size
        act = partial(
            feed.replace, sequence=sequence, kinds=kinds, acted_through=acted_through, events=events
        )
        return act, size

    async def _next_chunk(
        self, feed: Feed, sequence: int, requests: AsyncIterator[pb.SyncRequest]
    ) -> pb.SyncRequest.Replace:
        while request := await anext(requests, None):
            self._service.writer.hear(feed.source)
            if request.HasField("replace") and request.replace.sequence == sequence:
                return request.replace
            if not request.HasField("heartbeat"):
                break
        raise f.invalid("replace.last", f"replace {sequence} has no last chunk, so nothing changed")

    async def watch(
        self, request: pb.WatchDecisionsRequest
    ) -> AsyncIterator[pb.WatchDecisionsResponse]:
        """Keeps no view between replies, or each slow watcher would keep an old snapshot."""
        service = self._service
        with self._watchers.taking():
            position, sent = _start(request, service.view, service.writer.leads), None
            while True:
                response, position = _news(service.view, position)
                stale = tuple(response.header.stale_sources)
                if response.decisions or stale != sent:
                    sent = stale
                    yield response
                await self._await_news(partial(_is_news, position, sent))

    async def _await_news(self, is_news: Callable[[View], bool]) -> None:
        """A replica that is cut off from etcd would stay quiet while the others decide."""
        service = self._service
        await service.until(lambda view: is_news(view) or _is_adrift(view))
        if is_news(service.view):
            return
        try:
            async with asyncio.timeout(_ADRIFT_SECONDS):
                await service.until(lambda view: is_news(view) or not _is_adrift(view))
        except TimeoutError:
            message = "this replica knows of no writer, so it may miss decisions; watch on another"
            raise RefusedError(Code.NOT_WRITER, message) from None


def _is_adrift(view: View) -> bool:
    return not (view.is_writer or view.writer)


def _is_news(position: Position, stale: tuple[str, ...] | None, view: View) -> bool:
    return (view.snapshot.revision, END_OF_REVISION) > position or view.stale_sources != stale


def _start(request: pb.WatchDecisionsRequest, view: View, leads: bool) -> Position:
    position = (view.snapshot.revision, END_OF_REVISION)
    if request.HasField("after"):
        position = request.after.revision, request.after.index
    elif request.HasField("after_revision"):
        position = request.after_revision, END_OF_REVISION
    # A writer that is behind the watcher was restored from a backup. A follower may just lag.
    if request.store_id not in ("", view.store_id) or (
        leads and position[0] > view.snapshot.revision
    ):
        message = (
            "the position is not of this store; list the standings, and watch from their revision"
        )
        raise RefusedError(Code.POSITION_LOST, message, "store_id")
    return position


def _news(view: View, position: Position) -> tuple[pb.WatchDecisionsResponse, Position]:
    revision = view.snapshot.revision
    decisions = view.history.after(position, revision, _MOST_SENT + 1)
    response, total = pb.WatchDecisionsResponse(header=view.header()), 0
    for index, decision in enumerate(decisions):
        if index == _MOST_SENT or total > _MOST_SENT_WEIGHT:
            response.header.revision = decision.revision - 1
            return response, position
        response.decisions.append(write_decision(decision))
        position, total = (decision.revision, decision.index), total + weight(decision)
    return response, max(position, (revision, END_OF_REVISION))
