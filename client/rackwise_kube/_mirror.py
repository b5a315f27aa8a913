"""Keeps Rackwise's objects equal to the cluster's: all of them on a new stream, then changes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import structlog

from rackwise import (
    AsyncClient,
    AsyncSyncStream,
    Kind,
    StoreReset,
    SyncResult,
    Unavailable,
    Workload,
    deletion,
)
from rackwise_kube import _metrics
from rackwise_kube._catalog import Key
from rackwise_kube._cluster import Cluster
from rackwise_kube._settings import Settings

log = structlog.get_logger()

_KINDS = [kind for kind in Kind.values() if kind != Kind.KIND_UNSPECIFIED]
# Lets a burst, such as a gang's pods being made, share batches.
_GATHER_SECONDS = 0.05
_TICK_SECONDS = 0.5
_ACKNOWLEDGE_SECONDS = 120


class Mirror:
    def __init__(
        self, client: AsyncClient, cluster: Cluster, settings: Settings, current: Callable[[], bool]
    ) -> None:
        """`current` says whether `cluster` has the API server's present state."""
        self.refusals: dict[Key, str] = {}
        self._client = client
        self._cluster = cluster
        self._settings = settings
        self._current = current
        self._open = False
        self._changed = asyncio.Event()
        self._sending = asyncio.Lock()
        self._waiters: list[asyncio.Future[None]] = []
        cluster.on_change = self._changed.set

    @property
    def ready(self) -> bool:
        """Whether both sides are there, and Rackwise has been sent the cluster."""
        return self._open and self._current()

    async def settled(self) -> None:
        """Returns once Rackwise has all that the cluster holds now."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self._changed.set()
        await waiter

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """Has Rackwise get all that the cluster holds now, and then nothing more."""
        await self.settled()
        async with self._sending:
            yield

    async def stand_by(self, has_all: Callable[[], bool], until: asyncio.Task[None]) -> None:
        """Converts the cluster's changes and sends none. `has_all` says if it has been read."""
        while not until.done():
            await self._cluster.prepare()
            if has_all():
                self._cluster.changes()
            await asyncio.wait([until], timeout=_TICK_SECONDS)

    async def run(self) -> None:
        while True:
            # A replace with half the cluster would delete the other half.
            while not self._current():
                await asyncio.sleep(_GATHER_SECONDS)
            try:
                await self._stream()
            except (Unavailable, StoreReset) as error:
                log.warning("sending the whole cluster again", cause=str(error))
                await asyncio.sleep(_TICK_SECONDS)
            finally:
                self._open = False

    async def _stream(self) -> None:
        source, silence = self._settings.source, self._settings.max_silence
        async with self._client.sync(source, max_silence=silence) as stream:
            await self._cluster.prepare()
            objects = self._cluster.everything()
            self.refusals.clear()
            await stream.replace(_KINDS, objects, acted_through=stream.header.revision)
            kept = (await self._flush(stream)).kept
            # Whatever was decided about them, their pods are gone.
            gone = [name for name in kept if self._cluster.get(Kind.KIND_WORKLOAD, name) is None]
            await stream.send(*(deletion(Workload, name) for name in gone))
            log.info("mirrored the cluster", objects=len(objects))
            _metrics.RESYNCS.inc()
            self._open = True
            while True:
                async with self._sending:
                    await self._send_changes(stream)
                if self._current():
                    stream.resume_heartbeats()
                else:
                    stream.pause_heartbeats()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _TICK_SECONDS)
                    await asyncio.sleep(_GATHER_SECONDS)

    async def _send_changes(self, stream: AsyncSyncStream) -> None:
        waiting = len(self._waiters)
        await self._cluster.prepare()
        # Part of a list that is being read again would mislead, and would pass for a sign of life.
        sending = self._current()
        events = self._cluster.changes() if sending else []
        self._changed.clear()
        for event in events if self.refusals else ():
            gone = Key(event.delete.kind, event.delete.name)
            self.refusals.pop(Key.of(event.upsert) if event.HasField("upsert") else gone, None)
        await stream.send(*events)
        # Also with nothing sent, since this is what raises once the stream has failed.
        await self._flush(stream)
        for _ in range(waiting if sending else 0):
            if not (waiter := self._waiters.pop(0)).done():
                waiter.set_result(None)

    async def _flush(self, stream: AsyncSyncStream) -> SyncResult:
        was_open = self._open
        while True:
            try:
                result = await stream.flush(timeout=_ACKNOWLEDGE_SECONDS)
                break
            except Unavailable as outage:
                # The stream keeps trying. A new one would fence a bridge that has since taken over.
                log.warning("Rackwise does not answer", cause=str(outage))
                self._open = False
        self._open = was_open
        for error in result.refused:
            cause = ": ".join(filter(None, (error.object.name, error.field, error.reason.message)))
            self.refusals[Key(error.object.kind, error.object.name)] = cause
            log.warning("Rackwise refused an object", cause=cause)
        return result
