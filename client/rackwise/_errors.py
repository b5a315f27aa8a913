"""The client's exceptions, and how a gRPC failure becomes one."""

from collections.abc import Sequence
from typing import Any

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from rackwise.v1.scheduler_pb2 import EventError

_EVENTS_SHOWN = 10


class RackwiseError(Exception):
    """A call failed. Branch on the class or on `reason`, never on the wording.

    `code` is the gRPC status. `reason` is the server's stable reason, or else the name of the
    code. `field` is the field at fault, or empty.
    """

    def __init__(
        self,
        message: str,
        code: grpc.StatusCode = grpc.StatusCode.UNKNOWN,
        reason: str = "",
        field: str = "",
    ) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason or code.name
        self.field = field


class InvalidRequest(RackwiseError):
    """The request is wrong, and sending it again will not help."""


class EventsRefused(InvalidRequest):
    """Some events were refused and the rest were applied. `errors` lists the refused ones."""

    def __init__(self, errors: Sequence[EventError]) -> None:
        lines = [f"{len(errors)} refused, and the rest applied:"]
        for error in errors[:_EVENTS_SHOWN]:
            place = ": ".join(filter(None, (error.object.name, error.field, error.reason.message)))
            lines.append(f"  [{error.index}] {place}")
        if len(errors) > _EVENTS_SHOWN:
            lines.append(f"  and {len(errors) - _EVENTS_SHOWN} more")
        first = errors[0]
        super().__init__(
            "\n".join(lines), grpc.StatusCode.INVALID_ARGUMENT, first.reason.code, first.field
        )
        self.errors = list(errors)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.errors,)


class NotFound(RackwiseError):
    """The request names something that the server does not have."""


class Conflict(RackwiseError):
    """The plan no longer holds, and nothing was changed. Plan again."""


class Unavailable(RackwiseError):
    """Time ran out, retries included. A write may or may not have been made."""


class Fenced(RackwiseError):
    """Another stream took over the source's name. Opening it again would fence that one."""


class StoreReset(RackwiseError):
    """The server has lost what it acknowledged. Open a new stream and replace everything."""


class WatchExpired(RackwiseError):
    """The decisions after the position are gone. List the standings, and watch from there."""


_BY_CODE: dict[grpc.StatusCode, type[RackwiseError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: InvalidRequest,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.ABORTED: Conflict,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unavailable,
    # The client never reads a call that it has cancelled, so this is a server that is stopping.
    grpc.StatusCode.CANCELLED: Unavailable,
}
_BY_REASON: dict[str, type[RackwiseError]] = {
    "FENCED": Fenced,
    "OVERLOADED": Unavailable,
    "STORE_FULL": Unavailable,
}


def translate(failure: grpc.RpcError, token: str) -> tuple[RackwiseError, str]:
    """The exception for `failure`, and the writer's address if it names one."""
    info = error_details_pb2.ErrorInfo()
    try:
        status = rpc_status.from_call(failure)
    except ValueError:  # A proxy rewrote the status, so its details describe another error.
        status = None
    for detail in status.details if status else ():
        found = error_details_pb2.ErrorInfo()
        if detail.Unpack(found) and found.domain == "rackwise":
            info = found
    code = failure.code()
    message = failure.details() or code.name
    if token:
        message = message.replace(token, "<token>")
    kind = _BY_REASON.get(info.reason) or _BY_CODE.get(code, RackwiseError)
    error = kind(message, code, info.reason, info.metadata.get("field", ""))
    return error, info.metadata.get("writer", "")


def closed(what: str) -> RackwiseError:
    return RackwiseError(
        f"the {what} is closed; open a new one", grpc.StatusCode.CANCELLED, "CLOSED"
    )


def store_reset(what_happened: str, mend: str) -> StoreReset:
    return StoreReset(f"{what_happened}; {mend}", grpc.StatusCode.DATA_LOSS, "STORE_RESET")
