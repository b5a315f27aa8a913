"""Calls to the Kubernetes API server, in raw JSON: the typed models are five times slower."""

import asyncio
import copy
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

import aiohttp

from rackwise import __version__
from rackwise_kube import _metrics
from rackwise_kube._login import Login
from rackwise_kube._settings import Access

Json = dict[str, Any]

FIELD_MANAGER = "rackwise"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
WATCH_SECONDS = 60
_LONGEST_RETRY_SECONDS = 86_400
# Only its message tells an admission denial from the API server's own answers.
_DENIAL = re.compile(r'admission webhook ".*" denied|ValidatingAdmissionPolicy .* denied')
_CALL = aiohttp.ClientTimeout(total=60, sock_connect=5)
_WATCH = aiohttp.ClientTimeout(sock_connect=5, sock_read=WATCH_SECONDS + 15)


class ApiError(Exception):
    """A call failed. With `status` 0 there was no answer, and a write may have been made."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.causes: frozenset[str] = frozenset()
        self.retry_after: float | None = None
        self.denied = False
        """A budget, a webhook or an admission policy said no, and chose the status itself."""

    @classmethod
    def of(cls, status: int, body: Json, retry_after: str = "") -> Self:
        error = cls(status, body.get("message") or f"HTTP {status}")
        causes = (body.get("details") or {}).get("causes") or ()
        error.causes = frozenset(cause.get("reason", "") for cause in causes)
        if retry_after.isascii() and retry_after.isdigit():
            error.retry_after = min(float(retry_after), _LONGEST_RETRY_SECONDS)
        error.denied = "DisruptionBudget" in error.causes or bool(_DENIAL.search(str(error)))
        # The API server's own throttling answers in plain text.
        error.denied |= status == 429 and body.get("kind") == "Status"
        return error

    @property
    def passing(self) -> bool:
        """Whether it tells of the server's state, and not of the request."""
        return not self.denied and self.status in (0, 401, 429, 502, 503, 504)

    @property
    def outdated(self) -> bool:
        """Whether the object has gone or changed since it was read."""
        return not self.denied and self.status in (404, 409)

    @property
    def forbidden(self) -> bool:
        """Whether the bridge's account lacks the right."""
        return not self.denied and self.status == 403 and " cannot " in str(self)

    @property
    def outcome(self) -> str:
        """Its label in the metrics."""
        kinds = {
            "denied": self.denied,
            "forbidden": self.forbidden,
            "unavailable": self.passing,
            "outdated": self.outdated or self.status == 410,
        }
        return next((kind for kind, holds in kinds.items() if holds), "error")


class Api:
    def __init__(self, access: Access) -> None:
        self.may_act: Callable[[], bool] = lambda: True
        """Asked before each write, since another bridge may have taken over."""
        self._may_write = access.enforce
        self._login = Login(access)

    async def __aenter__(self) -> Self:
        await self._login.start()
        self._session = aiohttp.ClientSession(read_bufsize=2**21)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    @asynccontextmanager
    async def side_channel(self) -> AsyncIterator[Self]:
        """One that may always write. It has its own connections, so it waits behind no binds."""
        side = copy.copy(self)
        side._may_write, side.may_act = True, lambda: True
        async with aiohttp.ClientSession() as side._session:
            yield side

    async def get(self, path: str, **query: str | int) -> Json:
        async with self._open("GET", path, query=query) as response:
            body: Json = json.loads(await response.read())
            return body

    async def post(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return await self._write("POST", path, body, "application/json", dry_run)

    async def patch(self, path: str, body: Json, form: str, *, dry_run: bool = False) -> Json:
        return await self._write("PATCH", path, body, form, dry_run)

    async def _write(self, method: str, path: str, body: Json, form: str, dry_run: bool) -> Json:
        query = {"fieldManager": FIELD_MANAGER} | ({"dryRun": "All"} if dry_run else {})
        async with self._open(method, path, query=query, body=body, form=form) as response:
            written: Json = json.loads(await response.read())
            return written

    async def check_ready(self) -> None:
        timeout = aiohttp.ClientTimeout(total=10)
        async with self._open("GET", "/readyz", timeout=timeout) as response:
            await response.read()

    @asynccontextmanager
    async def watch(self, path: str, version: str) -> AsyncIterator[AsyncIterator[Json]]:
        """The events after `version`, until the server ends the watch."""
        query: dict[str, str | int] = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": WATCH_SECONDS,
        }
        async with self._open("GET", path, query=query, timeout=_WATCH) as response:
            yield _events(response)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str | int] | None = None,
        body: Json | None = None,
        form: str = "application/json",
        timeout: aiohttp.ClientTimeout = _CALL,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if method != "GET" and not self._may_write:
            raise RuntimeError(f"{method} {path} was attempted in shadow mode")
        credentials = await self._login.current()
        headers = [
            ("Accept", "application/json"),
            ("Content-Type", form),
            ("User-Agent", f"rackwise-bridge/{__version__}"),
            *credentials.headers,
        ]
        if method != "GET" and not self.may_act():
            raise ApiError(
                0, "the bridge could not renew its Lease, and writes nothing until it can"
            )
        verb = "read" if method == "GET" else "write"
        with _as_api_error(credentials.url, verb):
            async with self._session.request(
                method,
                credentials.url + path,
                params=query,
                data=None if body is None else json.dumps(body),
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                proxy=credentials.proxy,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
            ) as response:
                if response.status < 300:
                    _metrics.API_REQUESTS.labels(verb, "ok").inc()
                    yield response
                    return
                status, delay = _status(await response.read()), response.headers.get("Retry-After")
                failure = ApiError.of(response.status, status, delay or "")
        _metrics.API_REQUESTS.labels(verb, failure.outcome).inc()
        if failure.status == 401:
            await self._login.renew()
        raise failure


async def in_parallel(calls: Iterable[Awaitable[None]]) -> None:
    """Awaits them 16 at a time. After a failure it starts no more, and raises that failure."""
    remaining, failures = iter(calls), list[Exception]()

    async def take_turns() -> None:
        while not failures and (call := next(remaining, None)):
            try:
                await call
            except Exception as error:
                failures.append(error)

    await asyncio.gather(*(take_turns() for _ in range(16)))
    if failures:
        raise failures[0]


def pod_path(name: str, subresource: str = "") -> str:
    namespace, _, own_name = name.partition("/")
    return f"/api/v1/namespaces/{namespace}/pods/{own_name}/{subresource}".rstrip("/")


@contextmanager
def _as_api_error(host: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
        _metrics.API_REQUESTS.labels(verb, "unavailable").inc()
        raise ApiError(0, f"no answer from {host}: {str(error) or type(error).__name__}") from None


def _status(body: bytes) -> Json:
    try:
        status = json.loads(body)
    except ValueError:
        status = None
    return status if isinstance(status, dict) else {"message": body[:200].decode(errors="replace")}


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[Json]:
    unfinished = b""
    async for chunk in response.content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in filter(None, lines):
            event = json.loads(line)
            if event["type"] == "ERROR":
                raise ApiError.of(event["object"].get("code", 500), event["object"])
            yield event
        # While data keeps coming, reading never yields to the binds that wait their turn.
        await asyncio.sleep(0)
