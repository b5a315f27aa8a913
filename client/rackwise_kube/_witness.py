"""In shadow mode, notices other schedulers' preemptions and has each judged and recorded.

It stands between the reflectors and the cluster. At a victim's mark it notes the position in a log
of changes, before the cluster takes the mark in. Once a preemptor's marks have stopped coming, the
service plans for it with every later change undone. So the mirror need not wait for the marks.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import structlog

from rackwise import AsyncClient, ObservedPreemption, RackwiseError, Unavailable
from rackwise.manifests._fields import Fields
from rackwise.manifests._gpu_dialects import is_kais_part
from rackwise.manifests._manifest import Manifest
from rackwise_kube import _metrics
from rackwise_kube._api import Json
from rackwise_kube._cluster import Cluster
from rackwise_kube._judge import CannotJudgeError, Case, Preemption
from rackwise_kube._members import GangKey
from rackwise_kube._mirror import Mirror
from rackwise_kube._past import ChangeLog
from rackwise_kube._resources import GROUPS, KUEUE_WORKLOADS, PODS, Resource
from rackwise_kube._signs import KUEUE, Sign, sign_on_pod, sign_on_workload

log = structlog.get_logger()

_TICK_SECONDS = 0.5
_QUIET_SECONDS = 3.0
_LONGEST_SECONDS = 30.0
_SERVICE_SECONDS = 10.0
_BACKLOG_SECONDS = 120.0
# How long a preemptor may be taken to wait for its victims' room.
_PROMISE_SECONDS = 600.0
_MOST_KEPT = 1000
_OUT_OF_TOUCH = "the bridge was out of touch with the cluster or the service"


@dataclass(frozen=True)
class _Mark:
    sign: Sign
    victim: str
    """A pod's name, or for Kueue a workload's."""
    node: str
    position: int
    at: float
    """Monotonic."""
    is_mirrored: bool
    """Whether the bridge had the cluster's state then."""


class _Nomination(NamedTuple):
    node: str
    gang: GangKey
    at: float
    ended: float | None = None


class Witness:
    def __init__(
        self, client: AsyncClient, cluster: Cluster, mirror: Mirror, is_active: Callable[[], bool]
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._mirror = mirror
        self._is_active = is_active
        self._log = ChangeLog(cluster.catalog.objects)
        self._marks: list[_Mark] = []
        self._marked: set[tuple[Resource, str]] = set()
        self._nominations: dict[str, _Nomination] = {}
        self._sharing: dict[str, str] = {}
        """By pod, the node on which it has a part of a GPU from KAI."""
        self._held_back: deque[tuple[Resource, str, Json | None]] = deque()
        self._earlier: deque[tuple[float, Preemption]] = deque(maxlen=_MOST_KEPT)
        self._unsent: deque[ObservedPreemption] = deque(maxlen=_MOST_KEPT)
        cluster.catalog.on_put = lambda key, old: self._log.add(key, old) if self._marks else None
        cluster.on_prepared = self._pass_on

    def take(self, resource: Resource, name: str, manifest: Json | None) -> None:
        """The reflectors' sink."""
        self._held_back.append((resource, name, manifest))
        self._pass_on()

    def _pass_on(self) -> None:
        while self._held_back:
            resource, name, manifest = self._held_back[0]
            read = {PODS: sign_on_pod, KUEUE_WORKLOADS: sign_on_workload}.get(resource)
            if not (sign := read(manifest) if read and manifest else None):
                self._marked.discard((resource, name))
            elif (resource, name) not in self._marked:
                # The state before the mark cannot be worked out while a thread has part of it.
                if self._cluster.is_preparing:
                    return
                self._marked.add((resource, name))
                self._note_mark(sign, name)
            self._held_back.popleft()
            self._cluster.take(resource, name, manifest)
            if resource == PODS:
                self._note_pod(name, manifest or {})

    def _note_mark(self, sign: Sign, name: str) -> None:
        """Only work that was seen to run is a victim. A list shows old marks too."""
        cluster, node = self._cluster, ""
        if sign.scheduler == KUEUE:
            gang = cluster.gang_defined_by(KUEUE_WORKLOADS, name)
            before = gang.definitions[KUEUE_WORKLOADS, name].workload if gang else None
            ran = before is not None and before.HasField("running") and not before.running.leaving
        else:
            gang, member = None, cluster.pods.get(name)
            ran, node = (member.stays, member.pod.node) if member else (False, "")
        if ran and self._is_active():
            cluster.refresh()
            victim, now = gang.name if gang else name, time.monotonic()
            is_mirrored = self._mirror.ready
            self._marks.append(_Mark(sign, victim, node, self._log.position, now, is_mirrored))

    def _note_pod(self, name: str, manifest: Json) -> None:
        member, old, now = (
            self._cluster.pods.get(name),
            self._nominations.get(name),
            time.monotonic(),
        )
        node = (manifest.get("status") or {}).get("nominatedNodeName")
        if node and member and member.gang and not member.pod.node:
            if not old or old.ended or old.node != node:
                self._nominations[name] = _Nomination(node, member.gang, now)
        elif old and not old.ended:
            # Only the marks that are open can need it.
            del self._nominations[name]
            if self._marks:
                self._nominations[name] = old._replace(ended=now)
        if member and member.pod.node and is_kais_part(Manifest(Fields(manifest))):
            self._sharing[name] = member.pod.node
        else:
            self._sharing.pop(name, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send())
            while True:
                await asyncio.sleep(_TICK_SECONDS)
                while found := self._next_due():
                    await self._close(*found)

    def _next_due(self) -> tuple[Preemption, list[_Mark]] | None:
        """The oldest preemption, once it is complete. A later one may depend on it."""
        if not self._marks:
            return None
        by_node: dict[str, list[_Nomination]] = {}
        for each in self._nominations.values():
            by_node.setdefault(each.node, []).append(each)
        causes = [
            (m.sign.scheduler, self._preemptor(m, by_node.get(m.node, []))) for m in self._marks
        ]
        marks = [mark for mark, cause in zip(self._marks, causes) if cause == causes[0]]
        now, (scheduler, key) = time.monotonic(), causes[0]
        if now - marks[-1].at < _QUIET_SECONDS and now - marks[0].at < _LONGEST_SECONDS:
            return None
        gang = self._cluster.find(key) if key else None
        # A lone pod's gang ends once it is bound.
        name = (gang and gang.name) or (f"{key.namespace}/{key.name}" if key else "")
        is_by_gang = bool(marks[0].sign.preemptor or (key and key.kind == "podgroup"))
        found = Preemption(scheduler, name, is_by_gang, nodes={m.node for m in marks if m.node})
        (found.workloads if scheduler == KUEUE else found.pods).update(m.victim for m in marks)
        return found, marks

    def _preemptor(self, mark: _Mark, nominations: list[_Nomination]) -> GangKey | None:
        cluster, named = self._cluster, mark.sign.preemptor
        if mark.sign.scheduler == KUEUE:
            return cluster.gang_key_of(named)
        if named:
            gangs = (cluster.gang_defined_by(resource, named) for resource in GROUPS.values())
            return next((gang.key for gang in gangs if gang), None)
        # The nomination and the mark are written at about the same time, in either order.
        standing = [
            n
            for n in nominations
            if n.at < mark.at + _QUIET_SECONDS and (n.ended or mark.at) >= mark.at
        ]
        fresh = [n for n in standing if n.at > mark.at - _QUIET_SECONDS]
        keys = {nomination.gang for nomination in fresh or standing}
        return keys.pop() if len(keys) == 1 else None

    async def _close(self, preemption: Preemption, marks: list[_Mark]) -> None:
        record = ObservedPreemption(scheduler=preemption.scheduler, preemptor=preemption.preemptor)
        record.time.FromMilliseconds(round(1000 * (time.time() - time.monotonic() + marks[0].at)))
        try:
            if not (self._mirror.ready and all(mark.is_mirrored for mark in marks)):
                raise CannotJudgeError(_OUT_OF_TOUCH)
            if time.monotonic() - marks[0].at > _BACKLOG_SECONDS:
                raise CannotJudgeError("more preemptions came at once than could be judged")
            async with asyncio.timeout(_SERVICE_SECONDS), self._mirror.paused():
                await self._judge(preemption, marks[0], record)
        except CannotJudgeError as doubt:
            record.reason = str(doubt)
        except TimeoutError:
            record.reason = f"the service did not answer in {_SERVICE_SECONDS:g} s"
        except RackwiseError as error:
            record.reason = f"the service could not plan: {error}"
        if not record.HasField("actual"):
            record.actual.CopyFrom(Case(preemption, self._log.at(marks[0].position)).actual)
        _count(record)
        self._unsent.append(record)
        self._earlier.append((marks[0].at, preemption))
        self._forget(set(marks))

    async def _judge(self, preemption: Preemption, first: _Mark, into: ObservedPreemption) -> None:
        case = Case(preemption, self._log.at(first.position))
        into.actual.CopyFrom(case.actual)
        earlier = (each for at, each in self._earlier if first.at - at < _PROMISE_SECONDS)
        promised = {name: n.node for name, n in self._nominations.items() if n.at < first.at}
        supposed = case.suppose(earlier, promised, self._nominations, self._cluster.budgets_over)
        plan = await self._client.plan(preemption.preemptor, preempt=True, supposed=supposed)
        into.planned.CopyFrom(case.weigh(plan, set(self._sharing.values())))

    def _forget(self, closed: set[_Mark]) -> None:
        self._marks = [mark for mark in self._marks if mark not in closed]
        self._log.drop_before(self._marks[0].position if self._marks else self._log.position)
        oldest = self._marks[0].at if self._marks else time.monotonic()
        kept = self._nominations.items()
        self._nominations = {name: n for name, n in kept if not n.ended or n.ended >= oldest}

    async def _send(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            while self._unsent:
                record = self._unsent.popleft()
                try:
                    await self._client.record_preemption(record)
                except Unavailable:
                    self._unsent.appendleft(record)
                    break
                except RackwiseError as error:
                    log.warning("the service did not record a preemption", cause=str(error))


def verdict_of(preemption: ObservedPreemption) -> str:
    """How the GPUs that Rackwise would have evicted compare: fewer, same, more or unjudged."""
    if not preemption.HasField("planned"):
        return "unjudged"
    gain = preemption.actual.gpus - preemption.planned.gpus
    return "fewer" if gain > 0 else "more" if gain < 0 else "same"


def _count(record: ObservedPreemption) -> None:
    _metrics.OBSERVED_PREEMPTIONS.labels(verdict := verdict_of(record)).inc()
    if record.HasField("planned"):
        _metrics.OBSERVED_GPUS.labels("other").inc(record.actual.gpus)
        _metrics.OBSERVED_GPUS.labels("rackwise").inc(record.planned.gpus)
    log.info("saw a preemption", by=record.scheduler, preemptor=record.preemptor, verdict=verdict)
