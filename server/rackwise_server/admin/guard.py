"""What stands before every route: the Host check, the token, and the limits on a request."""

import asyncio
import ipaddress
import re
from collections.abc import Collection
from time import perf_counter

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ..model.reasons import Code, RefusedError
from ..service.access import Access, Role
from ..service.metrics import Metrics
from ..service.writer import overloaded
from .errors import refusal

BODY_BYTES = 8 << 20
BODY_SECONDS = 30
POSTS_IN_FLIGHT = 16

_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]+)(?::\d*)?")
_OPEN_PATHS = frozenset(("/", "/docs", "/openapi.json", "/healthz", "/readyz"))
"""These and the assets hold nothing of the cluster. A new route needs a token unless listed."""
_ASSETS = "/assets/"
_SAFETY = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Guard:
    def __init__(
        self, app: ASGIApp, access: Access, allowed_hosts: Collection[str], metrics: Metrics
    ) -> None:
        self._app, self._access, self._metrics = app, access, metrics
        self._hosts = {_host_name(host) for host in allowed_hosts} - {""}
        self._posts = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        began, outcome, is_asset = perf_counter(), "", scope["path"].startswith(_ASSETS)

        async def send_safely(message: Message) -> None:
            nonlocal outcome
            if message["type"] == "http.response.start":
                outcome, headers = str(message["status"]), MutableHeaders(scope=message)
                headers.update({**_SAFETY, "Cache-Control": "no-cache" if is_asset else "no-store"})
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_host(headers.get("host", ""))
            if is_asset or scope["path"] in _OPEN_PATHS:
                await self._app(scope, receive, send_safely)
            else:
                self._access.require(headers.get("authorization"), Role.READ)
                await self._serve(Request(scope, receive), send_safely)
        except RefusedError as error:
            await refusal(error)(scope, receive, send_safely)
        except ClientDisconnect:
            outcome = "CANCELLED"
        finally:
            # By the route and never the path, which the caller chooses.
            route = "other" if is_asset else getattr(scope.get("route"), "path", "other")
            self._metrics.observe_call(route, outcome or "500", perf_counter() - began)

    def _check_host(self, host: str) -> None:
        """Stops DNS rebinding. An address cannot be rebound, and nor can localhost."""
        name = _host_name(host)
        if name in self._hosts or name.rpartition(".")[2] == "localhost":
            return
        try:
            ipaddress.ip_address(name)
        except ValueError:
            message = (
                f"this server does not answer to the name {host[:100]!r}; use its address, or "
                "start it with --allowed-host and that name"
            )
            raise RefusedError(Code.FORBIDDEN, message, "Host") from None

    async def _serve(self, request: Request, send: Send) -> None:
        if request.method != "POST":
            return await self._while_connected(request, b"", send)
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise RefusedError(Code.FORBIDDEN, "another site's page may not post to this server")
        if self._posts >= POSTS_IN_FLIGHT:
            raise overloaded(f"{POSTS_IN_FLIGHT} plans and what-ifs")
        self._posts += 1
        try:
            return await self._while_connected(request, await _body(request), send)
        finally:
            self._posts -= 1

    async def _while_connected(self, request: Request, body: bytes, send: Send) -> None:
        """If the caller goes away, its work is dropped."""
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": body})

        async def disconnection() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass

        serving = asyncio.ensure_future(self._app(request.scope, inbox.get, send))
        leaving = asyncio.ensure_future(disconnection())
        try:
            await asyncio.wait((serving, leaving), return_when=asyncio.FIRST_COMPLETED)
            if not serving.done():
                raise ClientDisconnect
            serving.result()
        finally:
            serving.cancel()
            leaving.cancel()


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host)
    return match[1].strip("[]").removesuffix(".").lower() if match else ""


async def _body(request: Request) -> bytes:
    def check(size: int) -> None:
        if size > BODY_BYTES:
            message = (
                f"the body is past the limit of {BODY_BYTES} bytes; send only what differs from "
                "the cluster, or use gRPC"
            )
            raise RefusedError(Code.LIMIT_EXCEEDED, message)

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                check(len(body) + len(chunk))
                body += chunk
    except TimeoutError:
        message = f"the body took longer than the limit of {BODY_SECONDS} s; send it again"
        raise RefusedError(Code.LIMIT_EXCEEDED, message) from None
    return bytes(body)
