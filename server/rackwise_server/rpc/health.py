"""gRPC's health service. It needs no token, so callers without one share a small allowance."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2

from ..model.reasons import Code, RefusedError
from ..service.access import Access, Role
from ..service.executors import Limiter
from ..wire import limits
from .errors import Context, refuse
from .gate import metadata_value

_REQUEST_SECONDS = 5.0


def health_handler(servicer: Any, access: Access) -> grpc.GenericRpcHandler:
    # Apart, so that watches cannot crowd out a kubelet's probe.
    checks = Limiter(limits.ANONYMOUS_CHECKS, "health checks without a token")
    watches = Limiter(limits.ANONYMOUS_WATCHES, "health watches without a token")
    check: Any = partial(_serve, servicer.Check, checks, access)
    watch: Any = partial(_serve, servicer.Watch, watches, access)
    # Declared as taking a stream, so that a call counts before its request has come.
    codec = (
        health_pb2.HealthCheckRequest.FromString,
        health_pb2.HealthCheckResponse.SerializeToString,
    )
    handlers = {
        "Check": grpc.stream_unary_rpc_method_handler(check, *codec),
        "Watch": grpc.stream_stream_rpc_method_handler(watch, *codec),
    }
    return grpc.method_handlers_generic_handler(health.SERVICE_NAME, handlers)


async def _serve(
    method: Callable[[Any, Context], Awaitable[Any]],
    allowance: Limiter,
    access: Access,
    requests: Any,
    context: Context,
) -> Any:
    try:
        with nullcontext() if _has_token(access, context) else allowance.taking():
            return await method(await _only(requests), context)
    except RefusedError as error:
        await refuse(context, error)


def _has_token(access: Access, context: Context) -> bool:
    try:
        access.require(metadata_value(context.invocation_metadata(), "authorization"), Role.READ)
    except RefusedError:
        return False
    return not access.is_open


async def _only(requests: Any) -> Any:
    with suppress(TimeoutError, StopAsyncIteration):
        return await asyncio.wait_for(anext(aiter(requests)), _REQUEST_SECONDS)
    raise RefusedError(Code.INVALID, f"no request came within {_REQUEST_SECONDS:.0f} s; send one")
