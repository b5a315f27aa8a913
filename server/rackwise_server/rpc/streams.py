"""The Sync streams of the sources."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from rackwise.v1 import scheduler_pb2 as pb

from ..model.objects import Kind
from ..model.reasons import RefusedError
from ..service.batch import Batch
from ..service.feed import Feed, fenced
from ..service.service import Service
from ..service.writer import not_writer, overloaded
from ..wire import fields as f
from ..wire import limits
from ..wire.events import Events

_WINDOW = 8
"""Batches of one stream that may wait for the disk. Beyond that, gRPC holds the sender back."""

_Acks = asyncio.Queue["asyncio.Future[pb.SyncResponse] | None"]


class Streams:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._fences: dict[str, asyncio.Event] = {}
        self._staged_bytes = 0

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
