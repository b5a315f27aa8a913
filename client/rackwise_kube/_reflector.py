"""Lists and watches one kind, for ever.

    discover ─► list, in pages ─► watch ─► watch, from the last event or bookmark ─► …
        ▲                                    │
        └──────── 410, or the CRD went ──────┘

A list is compared with what was known, so the deletes that a gap hid are still delivered.
"""

import asyncio
import random
from collections.abc import Callable

import structlog

from rackwise_kube._api import Api, ApiError, Json
from rackwise_kube._resources import Resource

log = structlog.get_logger()

Sink = Callable[[Resource, str, Json | None], None]
"""Takes an object's "namespace/name" or name, and its manifest, or None once it is gone."""

_PAGE_SIZE = 500
_DISCOVERY_SECONDS = 10
_FIRST_PAUSE_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 5.0
# A resumed watch is accepted before its backlog, or its 410, is sent.
_CATCH_UP_SECONDS = 1.0


class Reflector:
    def __init__(
        self, api: Api, resource: Resource, sink: Sink, on_access: Callable[[Resource, bool], None]
    ) -> None:
        """`on_access` is told whether the bridge may read the kind."""
        self.resource = resource
        self.current = False
        """Whether the sink has the present state, as far as can be known."""
        self._forbidden = False
        self._on_access = on_access
        self._api = api
        self._sink = sink
        self._api_version = ""
        self._position = ""
        self._known: dict[str, str] = {}
        self._complaint = ""
        self._pause = _FIRST_PAUSE_SECONDS

    def rewind(self) -> None:
        """Has the next `run` begin with a list."""
        self.current, self._position = False, ""

    async def run(self) -> None:
        while True:
            try:
                if not self._position:
                    await self.list()
                if self._position:
                    await self._watch()
                else:
                    await asyncio.sleep(_DISCOVERY_SECONDS)
            except ApiError as error:
                if error.forbidden and self.resource.optional:
                    await self._do_without()
                    continue
                self.current = False
                if error.status in (404, 410) or "ResourceVersionTooLarge" in error.causes:
                    self._position = ""
                    log.info("listing again", kind=str(self.resource), cause=str(error))
                elif str(error) != self._complaint:
                    self._complaint = str(error)
                    log.warning("cannot read", kind=str(self.resource), cause=str(error))
                await asyncio.sleep(self._pause * random.uniform(0.5, 1))
                self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    async def _do_without(self) -> None:
        if not self._forbidden:
            log.warning("the bridge lacks a right", right=f"list and watch {self.resource}")
        for name in tuple(self._known):
            self._forget(name)
        self._forbidden, self.current, self._position = True, True, ""
        self._on_access(self.resource, False)
        await asyncio.sleep(_DISCOVERY_SECONDS)

    @property
    def _path(self) -> str:
        root = "apis" if self.resource.group else "api"
        return f"/{root}/{self._api_version}/{self.resource.plural}"

    async def _discover(self) -> str:
        """The most preferred API version that has the kind; empty if none has."""
        group = self.resource.group
        if not self.resource.custom:
            return f"{group}/v1".lstrip("/")
        if self._known or not self.current:
            # A server that is still starting denies that CRDs exist.
            await self._api.check_ready()
        try:
            versions = (await self._api.get(f"/apis/{group}"))["versions"]
        except ApiError as error:
            if error.status != 404:
                raise
            return ""
        for version in versions:
            served = await self._api.get(f"/apis/{version['groupVersion']}")
            if any(entry["name"] == self.resource.plural for entry in served["resources"]):
                return str(version["groupVersion"])
        return ""

    async def list(self) -> None:
        self._api_version = await self._discover()
        missing, position, token = set(self._known), "", ""
        while self._api_version:
            page = await self._api.get(self._path, limit=_PAGE_SIZE, **{"continue": token})
            for manifest in page.get("items") or ():
                missing.discard(self._deliver(manifest))
            position, token = page["metadata"]["resourceVersion"], page["metadata"].get("continue")
            if not token:
                break
        for name in missing:
            self._forget(name)
        self._position, self._forbidden = position, False
        self._on_access(self.resource, True)
        self._recover()

    async def _watch(self) -> None:
        async with self._api.watch(self._path, self._position) as events:
            caught_up = asyncio.get_running_loop().call_later(_CATCH_UP_SECONDS, self._steady)
            try:
                async for event in events:
                    manifest = event["object"]
                    if event["type"] == "DELETED":
                        self._forget(_name_of(manifest))
                    elif event["type"] != "BOOKMARK":
                        self._deliver(manifest)
                    self._position = manifest["metadata"]["resourceVersion"]
            finally:
                caught_up.cancel()
        # A server that is stopping ends each watch at once.
        await asyncio.sleep(_FIRST_PAUSE_SECONDS / 4)

    def _recover(self) -> None:
        self.current, self._complaint = True, ""

    def _steady(self) -> None:
        self._recover()
        self._pause = _FIRST_PAUSE_SECONDS

    def _deliver(self, manifest: Json) -> str:
        name, version = _name_of(manifest), manifest["metadata"]["resourceVersion"]
        if self._known.get(name) != version:
            self._known[name] = version
            manifest |= {"apiVersion": self._api_version, "kind": self.resource.kind}
            self._sink(self.resource, name, manifest)
        return name

    def _forget(self, name: str) -> None:
        if self._known.pop(name, None) is not None:
            self._sink(self.resource, name, None)


async def list_once(api: Api, resource: Resource) -> list[Json]:
    """All the objects of a kind; none if its CRD is absent."""
    found: list[Json] = []
    reflector = Reflector(api, resource, lambda *seen: found.append(seen[2] or {}), lambda *_: None)
    await reflector.list()
    return found


def _name_of(manifest: Json) -> str:
    metadata = manifest["metadata"]
    return f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
