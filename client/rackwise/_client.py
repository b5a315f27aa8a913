"""The two clients. Their methods are defined and described in _operations."""

import weakref
from collections.abc import Sequence
from typing import ClassVar, Self

from rackwise import _operations, _shadow_operations, _time_operations
from rackwise._channels import Tls
from rackwise._io import (
    AsyncIo,
    BlockingIo,
    Io,
    Operation,
    async_iterator,
    awaitable,
    blocking,
    iterator,
)
from rackwise._outbox import Outbox
from rackwise._requests import Seconds, as_duration
from rackwise._routing import Router
from rackwise._sync import AsyncSyncStream, SyncStream


class _BaseClient:
    _io_class: ClassVar[type[Io]]

    def __init__(
        self,
        addresses: str | Sequence[str],
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float = 30.0,
    ) -> None:
        """`addresses` are replicas of one service, as "host:port,host:port" or a sequence.

        `timeout` is each call's default, in seconds, retries included. Nothing is dialled until
        the first call.
        """
        self._io = self._io_class(Router(addresses, token, tls, timeout))
        self._outboxes: weakref.WeakSet[Outbox] = weakref.WeakSet()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({','.join(self._io.router.addresses)!r})"

    def _outbox(self, source: str, max_silence: Seconds | None) -> Outbox:
        outbox = Outbox(self._io.router, source, as_duration("max_silence", max_silence))
        self._outboxes.add(outbox)
        return outbox


def _close(self: _BaseClient) -> Operation[None]:
    """End every call and stream of this client."""
    for outbox in list(self._outboxes):
        outbox.abort()
    return self._io.close()


class Client(_BaseClient):
    """A blocking client of one Rackwise service. Threads may share it."""

    _io_class = BlockingIo

    apply = blocking(_operations.apply)
    delete = blocking(_operations.delete)
    plan = blocking(_operations.plan)
    plan_many = blocking(_operations.plan_many)
    commit = blocking(_operations.commit)
    release = blocking(_operations.release)
    refuse_eviction = blocking(_operations.refuse_eviction)
    repair = blocking(_operations.repair)
    plan_moves = blocking(_operations.plan_moves)
    explain = blocking(_operations.explain)
    what_if = blocking(_operations.what_if)
    forecast = blocking(_time_operations.forecast)
    plan_reservation = blocking(_time_operations.plan_reservation)
    usage = blocking(_time_operations.usage)
    record_preemption = blocking(_shadow_operations.record_preemption)
    preemptions = blocking(_shadow_operations.preemptions)
    status = blocking(_operations.status)
    workload = blocking(_operations.workload)
    common_ancestor = blocking(_operations.common_ancestor)
    standings = blocking(_operations.standings)
    dump = blocking(_operations.dump)
    domains = iterator(_operations.domains)
    nodes = iterator(_operations.nodes)
    queues = iterator(_operations.queues)
    workloads = iterator(_operations.workloads)
    problems = iterator(_operations.problems)
    reservations = iterator(_time_operations.reservations)
    decisions = iterator(_time_operations.decisions)
    watch = iterator(_operations.watch)
    close = blocking(_close)

    def sync(
        self, source: str, *, max_silence: Seconds | None = None, timeout: float | None = None
    ) -> SyncStream:
        """A stream of changes from `source` that resumes after a break. Enter it to open it.

        With `max_silence`, the source promises to be heard that often, and heartbeats keep the
        promise. `timeout` is for opening, and the default for the stream's methods.
        """
        return SyncStream(self._io, self._outbox(source, max_silence), timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """Client for asyncio. The tasks of one event loop may share it."""

    _io_class = AsyncIo

    apply = awaitable(_operations.apply)
    delete = awaitable(_operations.delete)
    plan = awaitable(_operations.plan)
    plan_many = awaitable(_operations.plan_many)
    commit = awaitable(_operations.commit)
    release = awaitable(_operations.release)
    refuse_eviction = awaitable(_operations.refuse_eviction)
    repair = awaitable(_operations.repair)
    plan_moves = awaitable(_operations.plan_moves)
    explain = awaitable(_operations.explain)
    what_if = awaitable(_operations.what_if)
    forecast = awaitable(_time_operations.forecast)
    plan_reservation = awaitable(_time_operations.plan_reservation)
    usage = awaitable(_time_operations.usage)
    record_preemption = awaitable(_shadow_operations.record_preemption)
    preemptions = awaitable(_shadow_operations.preemptions)
    status = awaitable(_operations.status)
    workload = awaitable(_operations.workload)
    common_ancestor = awaitable(_operations.common_ancestor)
    standings = awaitable(_operations.standings)
    dump = awaitable(_operations.dump)
    domains = async_iterator(_operations.domains)
    nodes = async_iterator(_operations.nodes)
    queues = async_iterator(_operations.queues)
    workloads = async_iterator(_operations.workloads)
    problems = async_iterator(_operations.problems)
    reservations = async_iterator(_time_operations.reservations)
    decisions = async_iterator(_time_operations.decisions)
    watch = async_iterator(_operations.watch)
    close = awaitable(_close)

    def sync(
        self, source: str, *, max_silence: Seconds | None = None, timeout: float | None = None
    ) -> AsyncSyncStream:
        """A stream of changes from `source` that resumes after a break. Enter it to open it.

        With `max_silence`, the source promises to be heard that often, and heartbeats keep the
        promise. `timeout` is for opening, and the default for the stream's methods.
        """
        return AsyncSyncStream(self._io, self._outbox(source, max_silence), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
