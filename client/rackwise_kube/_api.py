"""Calls to the Kubernetes API server, in raw JSON: the typed models are five times slower."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

import aiohttp

from rackwise import __version__
from rackwise_kube._login import Login
from rackwise_kube._settings import Settings

Json = dict[str, Any]

WATCH_SECONDS = 60
_CALL = aiohttp.ClientTimeout(total=60, sock_connect=5)
_WATCH = aiohttp.ClientTimeout(sock_connect=5, sock_read=WATCH_SECONDS + 15)


class ApiError(Exception):
    """A call failed. With `status` 0 there was no answer, and a write may have been made."""

    def __init__(self, status: int, message: str, causes: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.status = status
        self.causes = causes

    @classmethod
    def of(cls, status: int, body: Json) -> Self:
        causes = (body.get("details") or {}).get("causes") or ()
        reasons = frozenset(cause.get("reason", "") for cause in causes)
        return cls(status, body.get("message") or f"HTTP {status}", reasons)

    @property
    def passing(self) -> bool:
        """Whether it tells of the server's state, and not of the request."""
        if self.status == 429:
            return "DisruptionBudget" not in self.causes
        return self.status in (0, 401, 502, 503, 504)


class Api:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._login = Login(settings)

    async def __aenter__(self) -> Self:
        await self._login.start()
        self._session = aiohttp.ClientSession(read_bufsize=2**21)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def get(self, path: str, **query: str | int) -> Json:
        async with self._open("GET", path, query=query) as response:
            body: Json = json.loads(await response.read())
            return body

    async def post(self, path: str, body: Json) -> None:
        async with self._open("POST", path, body=body) as response:
            await response.read()

    async def patch(self, path: str, body: Json) -> None:
        form = "application/strategic-merge-patch+json"
        async with self._open("PATCH", path, body=body, form=form) as response:
            await response.read()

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
        if method != "GET" and not self._settings.enforce:
            raise RuntimeError(f"{method} {path} was attempted in shadow mode")
        credentials = await self._login.current()
        headers = [
            ("Accept", "application/json"),
            ("Content-Type", form),
            ("User-Agent", f"rackwise-bridge/{__version__}"),
            *credentials.headers,
        ]
        with _as_api_error(credentials.url):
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
                    yield response
                    return
                failure = ApiError.of(response.status, _status(await response.read()))
        if failure.status == 401:
            await self._login.renew()
        raise failure


def pod_path(name: str, subresource: str = "") -> str:
    namespace, _, own_name = name.partition("/")
    return f"/api/v1/namespaces/{namespace}/pods/{own_name}/{subresource}".rstrip("/")


@contextmanager
def _as_api_error(host: str) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError, json.JSONDecodeError) as error:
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
