"""The four shapes of a call, each with its retries: a write, a read, pages and a stream."""

import math
import secrets
import time
from collections.abc import Callable
from typing import Any

import grpc

from rackwise import _features
from rackwise._errors import RackwiseError, Unavailable, WatchExpired, store_reset
from rackwise._io import Emit, Io, Iteration, Operation
from rackwise._routing import Attempts, Metadata, Router, stream_ended
from rackwise.v1 import scheduler_pb2 as api
from rackwise.v1.decisions_pb2 import Decision, Position

# Stands in a watch's position for "after every decision of the revision".
_WHOLE_REVISION = math.inf


def write(io: Io, method: str, request: Any, deadline: float) -> Operation[Any]:
    request.request_id = secrets.token_hex(16)
    seen = io.router.seen
    reply = yield from _unary(io, method, request, io.router.metadata, deadline, write=True)
    io.router.observe(reply.header, seen)
    return reply


def read(
    io: Io, method: str, request: Any, deadline: float, *, from_writer: bool = False
) -> Operation[Any]:
    metadata = _no_older_than_seen(io.router, request)
    reply = yield from _unary(io, method, request, metadata, deadline, write=from_writer)
    io.router.observe(reply.header)
    return reply


def _no_older_than_seen(router: Router, request: Any) -> Metadata:
    store_id, revision = router.seen
    if not store_id or not hasattr(request, "min_revision"):
        return router.metadata
    request.min_revision = revision
    return (*router.metadata, ("rackwise-store-id", store_id))


def _unary(
    io: Io, method: str, request: Any, metadata: Metadata, deadline: float, *, write: bool
) -> Operation[Any]:
    attempts = Attempts(io.router, deadline, write=write)
    while True:
        timeout = attempts.begin()
        address, features = attempts.address, io.router.features
        call = io.method(address, method)
        try:
            if needed := _features.unconfirmed(request, features.get(address, ())):
                ask = io.method(address, "GetStatus")
                status = yield ask(
                    api.GetStatusRequest(), timeout=timeout, metadata=io.router.metadata
                )
                features[address] = _features.confirm(needed, status, address)
                timeout = timeout and max(0.0, deadline - time.monotonic())
            return (yield call(request, timeout=timeout, metadata=metadata))
        except grpc.RpcError as failure:
            pause = attempts.failed(failure)
        yield io.sleep(pause)


def pages(
    io: Io, method: str, request: Any, items: Callable[[Any], Any], timeout: float | None
) -> Iteration[Any]:
    reply = None
    while reply is None or reply.next_page_token:
        reply = yield from next_page(io, method, request, reply, io.router.deadline(timeout))
        yield Emit(items(reply))


def next_page(io: Io, method: str, request: Any, last: Any, deadline: float) -> Operation[Any]:
    if last is not None:
        request.page.token = last.next_page_token
    reply = yield from read(io, method, request, deadline)
    if last is not None and reply.header.store_id != last.header.store_id:
        raise store_reset("the server's store changed between two pages", "list again")
    return reply


def dump(io: Io, deadline: float) -> Operation[api.DumpResponse]:
    request = api.DumpRequest()
    metadata = _no_older_than_seen(io.router, request)
    attempts = Attempts(io.router, deadline, write=False)
    while True:
        timeout = attempts.begin()
        whole = api.DumpResponse()  # Parts of two tries would not be one snapshot.
        stream = io.method(attempts.address, "Dump")(request, timeout=timeout, metadata=metadata)
        try:
            while (part := (yield io.read(stream))) is not None:
                if part.HasField("header"):
                    whole.ClearField("header")
                whole.MergeFrom(part)
        except grpc.RpcError as failure:
            pause = attempts.failed(failure)
        else:
            io.router.observe(whole.header)
            return whole
        finally:
            stream.cancel()
        yield io.sleep(pause)


class _WatchCursor:
    """How far a watch has come. It only moves on, even if the next replica is behind."""

    def __init__(self, after: api.Header | Position | int | None) -> None:
        self._store_id = ""
        self._place: tuple[int, float] | None = None
        if isinstance(after, api.Header):
            self._store_id, self._place = after.store_id, (after.revision, _WHOLE_REVISION)
        elif isinstance(after, Position):
            self._place = (after.revision, after.index)
        elif isinstance(after, int):
            self._place = (after, _WHOLE_REVISION)
        elif after is not None:
            raise TypeError(
                f"after is a {type(after).__name__}; give a Header, a Position or a revision"
            )

    def request(self) -> api.WatchDecisionsRequest:
        request = api.WatchDecisionsRequest(store_id=self._store_id)
        if self._place is not None:
            revision, index = self._place
            if index == _WHOLE_REVISION:
                request.after_revision = revision
            else:
                request.after.CopyFrom(Position(revision=revision, index=int(index)))
        return request

    def advance(self, reply: api.WatchDecisionsResponse) -> list[Decision]:
        """Move past `reply`, and return those of its decisions that are new."""
        self._store_id = reply.header.store_id
        place = self._place or (-1, 0)
        fresh = []
        for decision in reply.decisions:
            position = (decision.position.revision, decision.position.index)
            if position > place:
                fresh.append(decision)
                place = position
        self._place = max(place, (reply.header.revision, _WHOLE_REVISION))
        return fresh


def watch(
    io: Io, after: api.Header | Position | int | None, timeout: float | None
) -> Iteration[Decision]:
    router = io.router
    cursor = _WatchCursor(after)
    attempts = Attempts(router, router.deadline(timeout), write=False)
    while True:
        patience = attempts.begin()
        call = io.method(attempts.address, "WatchDecisions")
        stream = call(cursor.request(), metadata=router.metadata)
        answered = False
        failure: grpc.RpcError | RackwiseError = stream_ended()
        try:
            # The first reply comes at once. After it, silence only means that nothing was decided.
            while (reply := (yield io.read(stream, None if answered else patience))) is not None:
                answered = True
                fresh = cursor.advance(reply)
                router.observe(reply.header)
                yield Emit(fresh)
        except (grpc.RpcError, Unavailable) as error:
            failure = error
        finally:
            stream.cancel()
        if answered:
            attempts.renew(router.deadline(timeout))
        try:
            pause = attempts.failed(failure)
        except RackwiseError as error:
            if error.code is not grpc.StatusCode.OUT_OF_RANGE:
                raise
            message = f"{error}; call standings(), and watch from its header"
            raise WatchExpired(message, error.code, error.reason, error.field) from None
        yield io.sleep(pause)
