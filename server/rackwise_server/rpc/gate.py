"""Finds a call's handler, and checks the caller's token before any of its request is read.

Checked in the handler, a token would let a stranger hold one of the server's open calls for ever,
just by not sending the request.
"""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import grpc

from ..model.reasons import RefusedError
from ..service.access import Access, Role
from ..service.writer import detach
from .errors import Context


class Route(NamedTuple):
    name: str
    role: Role
    handler: Any


class Gate(grpc.GenericRpcHandler):
    def __init__(
        self,
        access: Access,
        routes: Mapping[str, Route],
        turn_away: Callable[[str, RefusedError, Any, Context], Awaitable[None]],
    ) -> None:
        self._access, self._routes, self._turn_away = access, routes, turn_away

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> Any:
        if (route := self._routes.get(handler_call_details.method)) is None:
            return None
        if not self._access.is_open:
            metadata = handler_call_details.invocation_metadata
            try:
                self._access.require(metadata_value(metadata, "authorization"), route.role)
            except RefusedError as error:
                detach(error)
                # gRPC starts a streaming handler without waiting for a message.
                refusal: Any = partial(self._turn_away, route.name, error)
                return grpc.stream_stream_rpc_method_handler(refusal)
        return route.handler


def metadata_value(metadata: Any, key: str) -> str | None:
    return next((value for name, value in metadata or () if name == key), None)
