"""A refusal as a gRPC status, with a stable reason for programs and advice for people."""

from typing import Any, NoReturn

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from ..model.reasons import Code, ConflictError, RefusedError

Context = grpc.aio.ServicerContext[Any, Any]

_STATUS = {
    Code.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    Code.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Code.LIMIT_EXCEEDED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.STORE_FULL: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Code.FENCED: grpc.StatusCode.ABORTED,
    Code.POSITION_LOST: grpc.StatusCode.OUT_OF_RANGE,
    Code.NOT_WRITER: grpc.StatusCode.UNAVAILABLE,
    Code.SHUTTING_DOWN: grpc.StatusCode.UNAVAILABLE,
    Code.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Code.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
}
_LONGEST = 1000
"""The status travels in a header, and clients drop large ones."""


async def refuse(context: Context, error: RefusedError, writer: str = "") -> NoReturn:
    code = _STATUS.get(error.code, grpc.StatusCode.FAILED_PRECONDITION)
    if isinstance(error, ConflictError):
        code = grpc.StatusCode.ABORTED
    field = _cut(error.field, 200)
    metadata = {"field": field, "writer": writer if error.code is Code.NOT_WRITER else ""}
    info = error_details_pb2.ErrorInfo(
        reason=error.code, domain="rackwise", metadata={k: v for k, v in metadata.items() if v}
    )
    detail = AnyMessage()
    detail.Pack(info)
    message = _cut(f"{field}: {error.message}" if field else error.message, _LONGEST)
    status = rpc_status.to_status(
        status_pb2.Status(code=code.value[0], message=message, details=[detail])
    )
    await context.abort(code, message, status.trailing_metadata)


def _cut(text: str, most: int) -> str:
    return text.encode()[:most].decode(errors="ignore")
