"""Tells each waiting pod why it waits, at a pace that leaves the API server free for binds."""

import asyncio
import time
from dataclasses import dataclass, field

import structlog

from rackwise import AsyncClient, Kind, RackwiseError, Reason
from rackwise_kube import _notices
from rackwise_kube._api import Api, ApiError
from rackwise_kube._catalog import Key
from rackwise_kube._cluster import Cluster
from rackwise_kube._gangs import Gang
from rackwise_kube._members import Member
from rackwise_kube._mirror import Mirror

log = structlog.get_logger()

_TICK_SECONDS = 0.25
_QUIET_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 8.0
_PODS_PER_SECOND = 50
_PODS_PER_TURN = 100
# The figures in a message move all the time. The condition follows them, but Events would pile up.
_REWORD_SECONDS = 60
# Events are kept for an hour.
_REPEAT_SECONDS = 1800
_PLACED = Reason(
    code="FITS", message="it has a node, and is bound once the rest of its gang can be"
)


@dataclass
class _Told:
    reason: Reason
    at: float

    def is_stale(self, reason: Reason) -> bool:
        lasts = _REPEAT_SECONDS if reason == self.reason else _REWORD_SECONDS
        return reason.code != self.reason.code or time.monotonic() - self.at > lasts


@dataclass
class _Wait:
    due: float
    pause: float = _QUIET_SECONDS
    told: dict[str, _Told] = field(default_factory=dict)
    """By pod uid, its last Event."""


class Reporter:
    def __init__(self, api: Api, client: AsyncClient, cluster: Cluster, mirror: Mirror) -> None:
        self.obstacles: dict[str, Reason] = {}
        """By gang, what stops the bridge from binding pods that Rackwise has admitted."""
        self._api = api
        self._client = client
        self._cluster = cluster
        self._mirror = mirror
        self._waits: dict[str, _Wait] = {}

    def review(self, name: str) -> None:
        """Something has happened to this gang, so its reason may be new."""
        soon = time.monotonic() + _QUIET_SECONDS
        wait = self._waits.setdefault(name, _Wait(soon))
        wait.due, wait.pause = min(wait.due, soon), _QUIET_SECONDS

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now = time.monotonic()
            for name in [name for name, wait in self._waits.items() if wait.due <= now]:
                if self._mirror.ready:
                    await self._visit(name, self._waits[name])

    async def _visit(self, name: str, wait: _Wait) -> None:
        gang, now = self._cluster.gangs.get(name), time.monotonic()
        if gang is None or not gang.waiting:
            del self._waits[name]
            self.obstacles.pop(name, None)
            return
        # A gang whose pods are still being made is about to be admitted, more likely than not.
        if now - gang.changed_at < _QUIET_SECONDS and now - wait.due < _LONGEST_PAUSE_SECONDS:
            return
        wait.due, wait.pause = now + wait.pause, min(2 * wait.pause, _LONGEST_PAUSE_SECONDS)
        try:
            await self._tell(gang, wait)
        except (ApiError, RackwiseError) as error:
            log.warning("cannot say why a gang waits", gang=name, cause=str(error))

    async def _tell(self, gang: Gang, wait: _Wait) -> None:
        shared, placed = await self._reason(gang)
        waiting = gang.waiting
        wait.told = {m.pod.uid: wait.told[m.pod.uid] for m in waiting if m.pod.uid in wait.told}
        written = 0
        for member in waiting:
            reason = self._own_reason(gang, member, shared) or (
                _PLACED if member.name in placed else shared
            )
            # One that is about to be bound is told only if it would be left with an old reason.
            if not reason.code or (reason is _PLACED and not member.scheduled.get("message")):
                continue
            if written == _PODS_PER_TURN:
                wait.due = time.monotonic()
                return
            if await self._write(member.name, gang.name, reason, wait):
                written += 1
                await asyncio.sleep(1 / _PODS_PER_SECOND)

    def _own_reason(self, gang: Gang, member: Member, shared: Reason) -> Reason | None:
        if refusal := self._mirror.refusals.get(Key(Kind.KIND_POD, member.name)):
            return Reason(code="INVALID", message=refusal)
        if member.name in gang.shape.withheld:
            return gang.shape.withheld[member.name]
        is_unstaged = member.controller.kind == "StatefulSet" and not member.described
        if shared.code == "TOO_FEW_PODS" and is_unstaged:
            advice = "a StatefulSet makes them all at once only with podManagementPolicy: Parallel"
            return Reason(code=shared.code, message=f"{shared.message}; {advice}")
        return None

    async def _reason(self, gang: Gang) -> tuple[Reason, set[str]]:
        """Why the gang's pods wait, and those that have been placed."""
        if refusal := self._mirror.refusals.get(Key(Kind.KIND_WORKLOAD, gang.name)):
            return Reason(code="INVALID", message=refusal), set()
        if obstacle := self.obstacles.get(gang.name):
            return obstacle, set()
        if not (offered := {member.name for member in gang.waiting} - gang.shape.withheld.keys()):
            return Reason(), set()
        status = (await self._client.workload(gang.name)).workload
        placed = {pod for each in status.standing.admission.assignments for pod in each.pods}
        if status.reason.code or offered <= placed:
            return status.reason, placed
        return (await self._client.explain(gang.name)).reason, placed

    async def _write(self, name: str, gang: str, reason: Reason, wait: _Wait) -> bool:
        """Whether there was anything new to write."""
        member = self._cluster.pods.get(name)
        if member is None or not member.waits:
            return False
        message = f"{reason.code}: {reason.message} (workload {gang})"[
            : _notices.MESSAGE_CHARACTERS
        ]
        is_new = message != member.scheduled.get("message")
        if is_new:
            try:
                await _notices.mark_waiting(self._api, member, reason.code, message)
            except ApiError as error:
                if not error.outdated:
                    raise
                return True
        told = wait.told.get(member.pod.uid)
        if reason is _PLACED or (told and not told.is_stale(reason)):
            return is_new
        await _notices.record(self._api, member, "FailedScheduling", message)
        wait.told[member.pod.uid] = _Told(reason, time.monotonic())
        return True
