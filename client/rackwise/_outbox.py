"""Delivers one source's batches, in order and each once, across breaks.

    add ─► waiting ─► sent ─► durable, and dropped
              ▲─ break ─┘

One thread opens the stream, reads acknowledgements and reopens; gRPC's own thread pulls requests
from `_requests`. Both clients use it, so heartbeats go on while an event loop is busy. Everything
is guarded by one lock. The first failure that a retry cannot mend ends the outbox for good.
"""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import grpc
from google.protobuf.duration_pb2 import Duration

from rackwise import _features
from rackwise._channels import open_channel
from rackwise._errors import Fenced, InvalidRequest, RackwiseError, closed, store_reset
from rackwise._routing import Attempts, Router, stream_ended
from rackwise.v1.scheduler_pb2 import (
    EventError,
    GetStatusRequest,
    Header,
    SyncRequest,
    SyncResponse,
)
from rackwise.v1.scheduler_pb2_grpc import SchedulerStub

_WINDOW_BATCHES = 256
_WINDOW_BYTES = 16 * 1024 * 1024
_HEARTBEATS_PER_PROMISE = 3
# A stream that lasted this long was healthy, so the next break starts from the shortest pause.
_HEALTHY_SECONDS = 5.0
_REPLACE_ALL = "open a new stream and replace every kind"


@dataclass(frozen=True)
class SyncResult:
    """What the server said of the batches that were acknowledged since the last flush.

    Each refused event has its index within the `send` or `replace` that gave it. `kept` names
    the workloads that a replace omitted, and that were kept for their later decisions.
    """

    header: Header
    refused: list[EventError]
    kept: list[str]


@dataclass
class Batch:
    """What takes one sequence number: one request, or all the chunks of a replace."""

    requests: list[SyncRequest]
    first_index: int = 0
    sequence: int = 0
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = sum(request.ByteSize() for request in self.requests)


class Outbox:
    def __init__(self, router: Router, source: str, max_silence: Duration | None) -> None:
        self._router = router
        self._source = source
        self._open = SyncRequest(open=SyncRequest.Open(source=source, max_silence=max_silence))
        promise = math.inf if max_silence is None else max_silence.ToNanoseconds() / 1e9
        self._heartbeat_every = promise / _HEARTBEATS_PER_PROMISE
        self._heartbeats_paused = False
        self._attempts = Attempts(router, math.inf, write=True)
        self._thread = threading.Thread(target=self._run, name="rackwise-sync", daemon=True)

        self._changed = threading.Condition()
        self._waiters: dict[Future[None], Callable[[], bool]] = {}
        self._unacknowledged: deque[Batch] = deque()
        self._unacknowledged_bytes = 0
        self._refused: list[EventError] = []
        self._kept: list[str] = []
        self._highest_sent = 0
        # Durable when this connection opened. Its acknowledgement may still be missing.
        self._landed = 0
        # Identifies the present connection, so that the requests of an earlier one stop.
        self._connection = 0
        self._resumed = False
        self._call: Any = None

        self.header: Header | None = None
        self.last_added = 0
        self.last_durable = 0
        self.failure: BaseException | None = None
        self.stopped: Future[None] = Future()
        self.stopped.set_running_or_notify_cancel()  # So that no waiter can cancel it.

    @property
    def started(self) -> bool:
        return self._thread.ident is not None

    @property
    def last_error(self) -> RackwiseError | None:
        return self._attempts.last_error

    def start(self) -> None:
        self._thread.start()

    def has_room(self) -> bool:
        return (
            len(self._unacknowledged) < _WINDOW_BATCHES
            and self._unacknowledged_bytes < _WINDOW_BYTES
        )

    def add(self, batches: list[Batch]) -> bool:
        """Take all of `batches`, or none if the window is full."""
        with self._changed:
            if self.failure is not None:
                raise self.failure
            if not self.has_room():
                return False
            for batch in batches:
                self.last_added = batch.sequence = self.last_added + 1
                for request in batch.requests:
                    body = request.batch if request.HasField("batch") else request.replace
                    body.sequence = batch.sequence
                self._unacknowledged.append(batch)
                self._unacknowledged_bytes += batch.size
            self._changed.notify_all()
            return True

    def take_result(self) -> SyncResult:
        with self._changed:
            result = SyncResult(self.header or Header(), self._refused, self._kept)
            self._refused, self._kept = [], []
            return result

    def pause_heartbeats(self, paused: bool) -> None:
        with self._changed:
            self._heartbeats_paused = paused
            self._changed.notify_all()

    def when(self, condition: Callable[[], bool]) -> Future[None]:
        """A future that is done once `condition` holds or the outbox ends. `forget` it after."""
        future: Future[None] = Future()
        future.set_running_or_notify_cancel()
        with self._changed:
            self._waiters[future] = condition
            self._wake()
        return future

    def forget(self, future: Future[None]) -> None:
        with self._changed:
            self._waiters.pop(future, None)

    def finish(self, failure: BaseException | None = None) -> None:
        """Send no more, which lets the server end the stream in good order."""
        with self._changed:
            self.failure = self.failure or failure or closed("stream")
            self._wake()

    def abort(self) -> None:
        with self._changed:
            self.finish()
            call = self._call
        if call is not None:
            call.cancel()

    def _wake(self) -> None:
        self._changed.notify_all()
        for future, condition in list(self._waiters.items()):
            if self.failure is not None or condition():
                del self._waiters[future]
                future.set_result(None)

    def _run(self) -> None:
        try:
            while self.failure is None:
                self._attempts.begin()
                failure = self._stream_until_break(self._attempts.address)
                if self.failure is None:
                    pause = self._attempts.failed(failure)
                    with self._changed:
                        self._changed.wait_for(lambda: self.failure is not None, pause)
        except Exception as error:  # Raised to the caller, by whichever method comes next.
            self.finish(error)
        finally:
            self.stopped.set_result(None)

    def _stream_until_break(self, address: str) -> grpc.RpcError | RackwiseError:
        opened_at = math.inf
        with open_channel(address, self._router.credentials) as channel:
            stub = SchedulerStub(channel)
            requests = self._understood(self._requests(self._connection), stub, address)
            call = stub.Sync(requests, metadata=self._router.metadata)
            with self._changed:
                self._call = call
            try:
                # An abort that came before the call was stored could not cancel it.
                for reply in call if self.failure is None else ():
                    with self._changed:
                        if self._resumed:
                            self._attempts.renew(math.inf)
                            self._acknowledge(reply)
                        else:
                            opened_at = time.monotonic()
                            self._resume(reply)
                        self._router.observe(reply.header)
                        self.header = reply.header
                        self._wake()
                return stream_ended()
            except grpc.RpcError as failure:
                return failure
            finally:
                with self._changed:
                    self._connection += 1
                    self._resumed, self._call = False, None
                    self._changed.notify_all()
                if time.monotonic() - opened_at > _HEALTHY_SECONDS:
                    self._attempts.renew(math.inf)

    def _understood(
        self, requests: Iterator[SyncRequest], stub: SchedulerStub, address: str
    ) -> Iterator[SyncRequest]:
        """The requests, up to one with a field that this server would drop."""
        known, router = frozenset[str](), self._router
        for request in requests:
            if needed := _features.unconfirmed(request, known):
                try:
                    status = stub.GetStatus(GetStatusRequest(), metadata=router.metadata)
                    known = _features.confirm(needed, status, address)
                except (grpc.RpcError, ValueError):
                    return  # The channel broke or was closed. The next one asks again.
                except InvalidRequest as error:
                    self.finish(error)
                    return
            yield request

    def _resume(self, reply: SyncResponse) -> None:
        """Check the answer to Open against what this outbox has sent and heard."""
        if self.header is None:
            self.last_added = self.last_durable = self._highest_sent = reply.sequence
        elif reply.header.store_id != self.header.store_id:
            raise store_reset(
                f"the server's store changed from {self.header.store_id} "
                f"to {reply.header.store_id}",
                _REPLACE_ALL,
            )
        elif reply.sequence < self.last_durable:
            raise store_reset(
                f"the server had acknowledged batch {self.last_durable} of source "
                f"{self._source!r}, and now has only {reply.sequence}",
                _REPLACE_ALL,
            )
        elif reply.sequence > self._highest_sent:
            raise Fenced(
                f"another stream wrote as source {self._source!r} during a break in this one; "
                "give each sender a name of its own",
                grpc.StatusCode.ABORTED,
                "FENCED",
            )
        self._open.open.epoch = reply.epoch
        self._resumed, self._landed = True, reply.sequence

    def _acknowledge(self, reply: SyncResponse) -> None:
        while self._unacknowledged and self._unacknowledged[0].sequence <= reply.sequence:
            batch = self._unacknowledged.popleft()
            self._unacknowledged_bytes -= batch.size
            if batch.sequence == reply.sequence:
                for error in reply.errors:
                    error.index += batch.first_index
                    self._refused.append(error)
                self._kept.extend(reply.kept)
        self.last_durable = max(self.last_durable, reply.sequence)

    def _requests(self, connection: int) -> Iterator[SyncRequest]:
        yield self._open
        sent = 0
        while True:
            with self._changed:
                quiet_until = time.monotonic() + self._heartbeat_every
                while True:
                    if connection != self._connection or self.failure is not None:
                        return
                    if batch := self._batch_after(sent):
                        sent = batch.sequence
                        self._highest_sent = max(self._highest_sent, sent)
                        requests = batch.requests
                        if sent <= self._landed:  # Only to hear again what it had refused.
                            requests = [SyncRequest(batch=SyncRequest.Batch(sequence=sent))]
                        break
                    left = quiet_until - time.monotonic()
                    if self._heartbeats_paused or not self._resumed or left == math.inf:
                        self._changed.wait()
                    elif left > 0:
                        self._changed.wait(left)
                    else:
                        requests = [SyncRequest(heartbeat=SyncRequest.Heartbeat())]
                        break
            yield from requests

    def _batch_after(self, sent: int) -> Batch | None:
        if not self._resumed:
            return None
        in_flight = max(0, sent - self.last_durable)
        window = itertools.islice(self._unacknowledged, in_flight, _WINDOW_BATCHES)
        return next(window, None)
