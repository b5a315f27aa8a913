"""Tells each waiting pod why and until when, at a pace that leaves the API server free to bind."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from rackwise import AsyncClient, Kind, RackwiseError, Reason
from rackwise_kube import _notices
from rackwise_kube._api import Api, ApiError
from rackwise_kube._catalog import Key
from rackwise_kube._cluster import Cluster
from rackwise_kube._forecasts import Forecasts, Outlook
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


class _News(NamedTuple):
    reason: Reason
    outlook: Outlook = Outlook()
    cause: str = ""
    """The code of what a booked gang lacks."""

    def message(self, gang: str) -> str:
        forecast = self.outlook.text and f". Forecast: {self.outlook.text}"
        ending = f" (workload {gang}){forecast}"[: _notices.MESSAGE_CHARACTERS]
        room = _notices.MESSAGE_CHARACTERS - len(ending)
        return f"{self.reason.code}: {self.reason.message}"[:room] + ending


@dataclass
class _Told:
    news: _News
    at: float

    def is_stale(self, news: _News) -> bool:
        old, lasts = self.news, _REPEAT_SECONDS if news == self.news else _REWORD_SECONDS
        is_other = (news.reason.code, news.outlook.is_known) != (
            old.reason.code,
            old.outlook.is_known,
        )
        return is_other or time.monotonic() - self.at > lasts


@dataclass
class _Wait:
    due: float
    reviewed_at: float = 0.0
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
        self._forecasts = Forecasts(client)
        self._waits: dict[str, _Wait] = {}

    def review(self, name: str) -> None:
        """Something has happened to this gang, so its reason may be new."""
        soon = time.monotonic() + _QUIET_SECONDS
        wait = self._waits.setdefault(name, _Wait(soon))
        wait.reviewed_at = time.monotonic()
        wait.due, wait.pause = min(wait.due, soon), _QUIET_SECONDS

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._forecasts.run())
            await self._visit_in_turn()

    async def _visit_in_turn(self) -> None:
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
        shared, placed = await self._news(gang, wait)
        waiting = gang.waiting
        wait.told = {m.pod.uid: wait.told[m.pod.uid] for m in waiting if m.pod.uid in wait.told}
        written = 0
        for member in waiting:
            own = self._own_reason(gang, member, shared.reason)
            news = _News(own) if own else _News(_PLACED) if member.name in placed else shared
            reason = news.reason
            # One that is about to be bound is told only if it would be left with an old reason.
            if not reason.code or (reason is _PLACED and not member.scheduled.get("message")):
                continue
            if written == _PODS_PER_TURN:
                wait.due = time.monotonic()
                return
            if await self._write(member.name, gang.name, news, wait):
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

    async def _news(self, gang: Gang, wait: _Wait) -> tuple[_News, set[str]]:
        """Why the gang's pods wait, and those that have been placed."""
        if refusal := self._mirror.refusals.get(Key(Kind.KIND_WORKLOAD, gang.name)):
            return _News(Reason(code="INVALID", message=refusal)), set()
        if obstacle := self.obstacles.get(gang.name):
            return _News(obstacle), set()
        if not (offered := {member.name for member in gang.waiting} - gang.shape.withheld.keys()):
            return _News(Reason()), set()
        status = (await self._client.workload(gang.name)).workload
        placed = {pod for each in status.standing.admission.assignments for pod in each.pods}
        if offered <= placed:
            return _News(status.reason), placed
        reason, cause = status.reason, ""
        if reason.code in ("", "BOOKED"):
            explained = await self._client.explain(gang.name)
            # A booking must not hide from an autoscaler that more nodes would start it sooner.
            cause = explained.plan.reason.code if reason.code else ""
            reason = reason if reason.code else explained.reason
        outlook = await self._forecasts.of(gang.name, wait.reviewed_at)
        if status.spec.HasField("end_time"):
            outlook = outlook.with_deadline(status.spec.end_time.seconds)
        return _News(reason, outlook, cause), placed

    async def _write(self, name: str, gang: str, news: _News, wait: _Wait) -> bool:
        """Whether there was anything new to write."""
        member = self._cluster.pods.get(name)
        if member is None or not member.waits:
            return False
        word = _notices.waiting_reason(member, news.cause or news.reason.code)
        message, scheduled = news.message(gang), member.scheduled
        is_new = (word, message) != (scheduled.get("reason"), scheduled.get("message"))
        if is_new:
            try:
                await _notices.mark_waiting(self._api, member, word, message)
            except ApiError as error:
                if not error.outdated:
                    raise
                return True
        told = wait.told.get(member.pod.uid)
        if news.reason is _PLACED or (told and not told.is_stale(news)):
            return is_new
        await _notices.record(self._api, member, "FailedScheduling", message)
        wait.told[member.pod.uid] = _Told(news, time.monotonic())
        return True
