"""Elects the one bridge that acts, with a Lease, as Kubernetes' own controllers do.

No two clocks are compared. A standby takes the Lease once it has seen it stand still for its whole
duration. The holder stops acting two thirds of that time after it sent its last good renewal, which
leaves the last third for calls that are on their way. Each write names the version that was read.
"""

import asyncio
import math
import secrets
import socket
import time
from datetime import UTC, datetime

import structlog

from rackwise_kube._api import MERGE_PATCH, Api, ApiError, Json
from rackwise_kube._settings import SettingsError

log = structlog.get_logger()

_TRIES_PER_DURATION = 15
_RELEASE_SECONDS = 3


class LeaseLostError(Exception):
    """Another bridge has taken over."""


class Lease:
    def __init__(self, api: Api, name: str, duration: int) -> None:
        """`name` is "namespace/name"."""
        self._api = api
        self._name = name
        self._duration = duration
        namespace, _, self._own_name = name.partition("/")
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{self._own_name}"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = -math.inf
        self._holder = ""
        """As last seen. If the Lease is deleted under it, it may go on acting for a while."""
        self._seen: tuple[str, float] | None = None
        """The Lease's version, and since when it has been seen to stand."""
        self._complaint = ""

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._held_until

    async def try_to_take(self) -> bool:
        """Takes the Lease if it is free. Raises `SettingsError` if it never could."""
        try:
            found = await self._read()
            if self._is_free(found):
                await self._write(found)
                log.info("took the lease", lease=self._name, identity=self._identity)
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and (error.forbidden or error.status in (400, 404, 422)):
                raise SettingsError(
                    f"cannot use the Lease {self._name}: {error}. Its namespace must exist, and "
                    "the bridge needs the rights to create, get and patch it"
                ) from None
            # The holder could not renew either, so the time does not count against it.
            self._seen = None
            self._complain(error)
        return self.is_held

    async def take(self) -> None:
        while not await self.try_to_take():
            await asyncio.sleep(self._duration / _TRIES_PER_DURATION)

    async def keep(self) -> None:
        """Renews it through any outage, and raises once another has it."""
        while True:
            await asyncio.sleep(2 * self._duration / _TRIES_PER_DURATION)
            try:
                found = await self._read()
                if found and (holder := _holder_of(found)) != self._identity:
                    self._held_until = -math.inf
                    raise LeaseLostError(
                        f"{holder or 'another bridge'} has taken the Lease {self._name}; "
                        "start this bridge again to have it stand by"
                    )
                await self._write(found)
            except (ApiError, TimeoutError) as error:
                self._complain(error)

    async def release(self) -> None:
        """Lets a standby take over at once. Call it only when nothing acts any more."""
        if self._held_until == -math.inf:
            return
        self._held_until = -math.inf
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                if (found := await self._read()) and _holder_of(found) == self._identity:
                    await self._patch(found, {"holderIdentity": None})
        except (ApiError, TimeoutError) as error:
            self._complain(error)

    def _is_free(self, found: Json) -> bool:
        now, version = time.monotonic(), found["metadata"]["resourceVersion"] if found else ""
        if self._seen is None or self._seen[0] != version:
            self._seen = version, now
        holder = _holder_of(found) if found else self._holder
        if holder not in ("", self._holder, self._identity):
            log.info("standing by", lease=self._name, holder=holder)
        self._holder = holder
        duration = found.get("spec", {}).get("leaseDurationSeconds") or self._duration
        return holder in ("", self._identity) or now - self._seen[1] >= duration

    async def _read(self) -> Json:
        """Empty if there is none."""
        try:
            async with asyncio.timeout(self._duration / 3):
                return await self._api.get(self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            return {}

    async def _write(self, found: Json) -> None:
        began, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec: Json = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._duration,
            "renewTime": now,
        }
        if _holder_of(found) != self._identity:
            transitions = found.get("spec", {}).get("leaseTransitions", -1) + 1
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        async with asyncio.timeout(self._duration / 3):
            if found:
                await self._patch(found, spec)
            else:
                lease = {"metadata": {"name": self._own_name}, "spec": spec}
                await self._api.post(self._collection, lease)
        self._held_until, self._complaint = began + 2 * self._duration / 3, ""

    async def _patch(self, found: Json, spec: Json) -> None:
        version = {"resourceVersion": found["metadata"]["resourceVersion"]}
        await self._api.patch(self._path, {"metadata": version, "spec": spec}, MERGE_PATCH)

    def _complain(self, error: Exception) -> None:
        if (cause := str(error) or "no answer in time") != self._complaint:
            self._complaint = cause
            log.warning("cannot take or renew the lease", lease=self._name, cause=cause)


def _holder_of(lease: Json) -> str:
    return str(lease.get("spec", {}).get("holderIdentity") or "")
