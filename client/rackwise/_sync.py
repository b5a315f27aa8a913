"""A source's stream of changes, as the caller sees it."""

import math
import time
from collections.abc import Callable, Iterable
from typing import Self

from rackwise._errors import EventsRefused
from rackwise._io import Io, Operation, awaitable, blocking, run, run_async
from rackwise._outbox import Batch, Outbox, SyncResult
from rackwise._requests import (
    STREAM_CHUNK_BYTES,
    Change,
    KindLike,
    Stored,
    as_event,
    as_kind,
    replace_chunks,
    split,
)
from rackwise._routing import out_of_time
from rackwise.v1.scheduler_pb2 import Header, SyncRequest

_GOODBYE_SECONDS = 1.0


class _Stream:
    def __init__(self, io: Io, outbox: Outbox, timeout: float | None) -> None:
        self._io = io
        self._outbox = outbox
        self._timeout = timeout

    @property
    def header(self) -> Header:
        """The header of the latest acknowledgement."""
        return self._outbox.header or Header()

    def pause_heartbeats(self) -> None:
        """Stop vouching for the source, say while its own upstream is down, so it goes stale."""
        self._outbox.pause_heartbeats(True)

    def resume_heartbeats(self) -> None:
        """Vouch for the source again."""
        self._outbox.pause_heartbeats(False)

    def _deadline(self, timeout: float | None) -> float:
        if not self._outbox.started:
            raise RuntimeError("the stream is not open; enter it with `with` or `async with`")
        return self._io.router.deadline(self._timeout if timeout is None else timeout)

    def _until(self, condition: Callable[[], bool], deadline: float) -> Operation[bool]:
        """Wait for `condition`, and say if it came in time. Raises if the stream has ended."""
        future = self._outbox.when(condition)
        try:
            if not future.done():
                left = max(0.0, deadline - time.monotonic())
                yield self._io.wait(future, None if left == math.inf else left)
        finally:
            self._outbox.forget(future)
        if self._outbox.failure is not None:
            raise self._outbox.failure
        return future.done()

    def _require(self, condition: Callable[[], bool], deadline: float) -> Operation[None]:
        if not (yield from self._until(condition, deadline)):
            raise out_of_time(self._io.router, self._outbox.last_error)

    def _add(self, batches: list[Batch], deadline: float) -> Operation[None]:
        while not self._outbox.add(batches):
            yield from self._require(self._outbox.has_room, deadline)

    def _enter(self) -> Operation[None]:
        if self._outbox.started:
            raise RuntimeError("a stream opens only once; call sync() again for a new one")
        self._outbox.start()
        try:
            yield from self._require(lambda: self._outbox.header is not None, self._deadline(None))
        except BaseException:
            self._outbox.abort()
            raise

    def _exit(self, failed: bool) -> Operation[None]:
        try:
            if failed:
                return
            result = yield from _flush(self)
            self._outbox.finish()
            yield self._io.wait(self._outbox.stopped, _GOODBYE_SECONDS)
        finally:
            self._outbox.abort()
        if result.refused:
            raise EventsRefused(result.refused)


def _send(self: _Stream, *changes: Change, timeout: float | None = None) -> Operation[None]:
    """Queue objects or Events, in order. It waits only while the window is full.

    If it raises Unavailable, none of them was queued and the stream is still good.
    """
    deadline = self._deadline(timeout)
    batches = []
    first_index = 0
    runs = split([as_event(change) for change in changes], STREAM_CHUNK_BYTES)
    for events in runs if changes else ():
        batches.append(Batch([SyncRequest(batch=SyncRequest.Batch(events=events))], first_index))
        first_index += len(events)
    return self._add(batches, deadline)


def _replace(
    self: _Stream,
    kinds: Iterable[KindLike],
    objects: Iterable[Stored],
    *,
    acted_through: int = 0,
    timeout: float | None = None,
) -> Operation[None]:
    """Queue all of the source's objects of `kinds`; its others of those kinds are deleted.

    It takes effect whole or not at all. A workload with a decision later than the revision
    `acted_through` is kept, though omitted.
    """
    deadline = self._deadline(timeout)
    numbers = [as_kind(kind) for kind in kinds]
    if not numbers:
        raise ValueError("kinds is empty; name the kinds to replace, as in [rackwise.Node]")
    chunks = replace_chunks(objects)
    chunks[0].replace.kinds.extend(numbers)
    chunks[0].replace.acted_through = acted_through
    chunks[-1].replace.last = True
    return self._add([Batch(chunks)], deadline)


def _flush(self: _Stream, *, timeout: float | None = None) -> Operation[SyncResult]:
    """Wait until all that was queued is durable, and return what was refused or kept."""
    outbox = self._outbox
    last = outbox.last_added
    yield from self._require(lambda: outbox.last_durable >= last, self._deadline(timeout))
    return outbox.take_result()


def _wait(self: _Stream, *, timeout: float = math.inf) -> Operation[None]:
    """Raise as soon as the stream fails for good, or return after `timeout`.

    This is how a source with nothing to send learns of StoreReset or Fenced.
    """
    yield from self._until(lambda: False, self._deadline(timeout))


class SyncStream(_Stream):
    """From `Client.sync`. Leaving its block flushes, and raises EventsRefused for any refusal."""

    send = blocking(_send)
    replace = blocking(_replace)
    flush = blocking(_flush)
    wait = blocking(_wait)

    def __enter__(self) -> Self:
        run(self._enter())
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        run(self._exit(failed=kind is not None))


class AsyncSyncStream(_Stream):
    """From `AsyncClient.sync`. It is SyncStream for asyncio."""

    send = awaitable(_send)
    replace = awaitable(_replace)
    flush = awaitable(_flush)
    wait = awaitable(_wait)

    async def __aenter__(self) -> Self:
        await run_async(self._enter())
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await run_async(self._exit(failed=kind is not None))
