"""Brings each gang of ours into line with its standing.

A decision or a change in the cluster only says which gang to look at. The gang's standing is then
read afresh and compared with its pods, so a restart, a missed decision and the ordinary course of
things all take the same path. At most one task works on a gang.
"""

import asyncio
import math
import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from rackwise import (
    AsyncClient,
    DecisionKind,
    NotFound,
    RackwiseError,
    Ranks,
    Reason,
    Standing,
    Unavailable,
    WatchExpired,
)
from rackwise_kube import _metrics
from rackwise_kube._api import Api
from rackwise_kube._binder import Binder, Placement, placements_of
from rackwise_kube._cluster import Cluster
from rackwise_kube._evictor import Evictor
from rackwise_kube._gangs import Gang
from rackwise_kube._jobs import is_placeholder
from rackwise_kube._members import Member
from rackwise_kube._mirror import Mirror
from rackwise_kube._reporter import Reporter
from rackwise_kube._rivals import rivals, shares_devices
from rackwise_kube._settings import Settings
from rackwise_kube._stopper import Stopper
from rackwise_kube._suspender import Suspender
from rackwise_kube._taints import Taints

log = structlog.get_logger()

_GATHER_SECONDS = 0.05
_TAINT_SECONDS = 0.1
_RETRY_SECONDS = 1.0
_SLOW_RETRY_SECONDS = 5.0
_READS_AT_ONCE = 8
# A scheduler may refuse a steered pod until the others that it depends on are bound.
_REFUSAL_SECONDS = 30.0
_SHORT = "short of its minimum"
_REFUSED = "refused by its scheduler"


@dataclass
class _Watch:
    """A gang that is being looked after."""

    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    outdated: bool = False
    """A decision has come since its standing was read."""
    since: dict[Hashable, float] = field(default_factory=dict)
    """When each vacant placement, or the gang's being short or refused, was first seen."""


class Enforcer:
    def __init__(
        self, api: Api, client: AsyncClient, cluster: Cluster, mirror: Mirror, settings: Settings
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._mirror = mirror
        self._settings = settings
        self._timeout = settings.gang_timeout
        self._binder = Binder(api, cluster)
        self.taints = Taints(api)
        cluster.on_node = self.taints.take_node
        self._suspender = Suspender(api, cluster, settings)
        stopper = Stopper(api, cluster, self._suspender, settings)
        self._evictor = Evictor(api, client, cluster, mirror, stopper, self.taints, settings)
        self._reporter = Reporter(api, client, cluster, mirror)
        self._reads = asyncio.Semaphore(_READS_AT_ONCE)
        self._watches: dict[str, _Watch] = {}
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        await self._adopt_taints()
        async with self._tasks:
            for part in (self.taints, self._suspender, self._evictor, self._reporter):
                self._tasks.create_task(part.run())
            self._cluster.on_gang_change = self._stir
            try:
                while True:
                    await self._follow_decisions()
            finally:
                self._cluster.on_gang_change = lambda _name: None

    async def _adopt_taints(self) -> None:
        """Keeps an earlier bridge's taints where they may still be needed. The rest are stale."""
        while True:
            if self._mirror.ready:
                with suppress(Unavailable):
                    standings = (await self._client.standings()).standings
                    break
            await asyncio.sleep(_GATHER_SECONDS)
        for standing in standings:
            if self._gang(standing.workload):
                assignments = (*standing.hold.assignments, *standing.admission.assignments)
                nodes = (node for assignment in assignments for node in assignment.nodes)
                self.taints.keep(standing.workload, filter(self.taints.is_tainted, nodes))

    async def _follow_decisions(self) -> None:
        try:
            header = (await self._client.status()).header
            self._evictor.wake()
            for name in self._cluster.gangs:
                self._stir(name, decided=True)
            async for decision in self._client.watch(header):
                self._stir(decision.workload, decided=True)
                if decision.kind == DecisionKind.DECISION_KIND_EVICTING:
                    self._evictor.wake()
        except (WatchExpired, Unavailable) as error:
            log.warning("looking at every gang again", cause=str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    def _stir(self, name: str, decided: bool = False) -> None:
        if name not in self._watches:
            gang = self._cluster.gangs.get(name)
            if gang is None or not gang.ours:
                self._let_go(name)
                return
            self._watches[name] = _Watch()
            self._tasks.create_task(self._look_after(name, self._watches[name]))
        self._watches[name].stirred.set()
        self._watches[name].outdated |= decided
        self._reporter.review(name)

    async def _look_after(self, name: str, watch: _Watch) -> None:
        while True:
            watch.stirred.clear()
            try:
                pause = await self._reconcile(name, watch) if self._mirror.ready else None
            except RackwiseError as error:
                # One gang's trouble must not stop the rest. An outage is logged by the mirror.
                if not isinstance(error, Unavailable):
                    log.warning("cannot look after a gang", gang=name, cause=str(error))
                pause = None
            if pause is None:
                # Time in which nothing could be done is not held against the gang.
                watch.since.clear()
                pause = _RETRY_SECONDS
            await asyncio.sleep(_GATHER_SECONDS)
            if pause == math.inf and not watch.stirred.is_set():
                del self._watches[name]
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(watch.stirred.wait(), min(pause, self._timeout))

    async def _reconcile(self, name: str, watch: _Watch) -> float | None:
        """Seconds until the gang needs another look, even if nothing happens; None if stalled."""
        if name in self._evictor.rolling_back:
            return None
        if self._gang(name) is None:
            return self._let_go(name)
        async with self._reads:
            watch.outdated = False
            try:
                status = (await self._client.workload(name)).workload
            except NotFound:
                # It has not been sent yet, or was refused. An admission would come as a decision.
                return self._let_go(name)
        gang, standing = self._gang(name), status.standing
        if (
            gang is None
            or gang.shape.workload is None
            or status.spec.uid != gang.shape.workload.uid
        ):
            return _RETRY_SECONDS
        if standing.eviction.id:
            self._evictor.wake()
            if standing.eviction.whole:
                return self._let_go(name)
        placements = list(placements_of(standing.admission))
        is_admitted = any(placement.pod in gang.shape.placeholders for placement in placements)
        # An autoscaler adds nodes only for pods that exist.
        if is_admitted or status.reason.code == "NEVER_FITS":
            self._suspender.may_resume.add(name)
        else:
            self._suspender.may_resume.discard(name)
        contested = self._keep_others_off(gang, standing, placements)
        work = [
            (placement, member)
            for placement in placements
            if (member := gang.members.get(placement.pod))
            and member.waits
            and member.name not in gang.shape.withheld
            and placement.rank not in _leaving_ranks(standing, placement)
        ]
        is_booked = standing.hold.HasField("start_by")
        pause = _SLOW_RETRY_SECONDS if gang.waits_suspended or is_booked else math.inf
        # The later pods of a staged gang are made only once the earlier ones run.
        later = (
            sum(p.pod in gang.shape.placeholders for p in placements) if gang.shape.staged else 0
        )
        if work and len(work) + len(gang.staying) + later >= gang.shape.workload.min_count:
            if not self.taints.are_settled(contested & {placement.node for placement, _ in work}):
                return _TAINT_SECONDS
            after_binding = await self._bind(gang, standing, work, watch)
            if after_binding is None:
                return None
            pause = after_binding
        await self._free_unused(gang, standing, placements)
        if (expiry := gang.expires_at - time.monotonic()) <= 0:
            self._cluster.touch(gang.key)
        pause = min(pause, max(expiry, _RETRY_SECONDS))
        return min(pause, await self._time_out(gang, standing, placements, watch))

    def _let_go(self, name: str) -> float:
        self.taints.keep(name, ())
        self._suspender.may_resume.discard(name)
        return math.inf

    def _keep_others_off(
        self, gang: Gang, standing: Standing, placements: list[Placement]
    ) -> set[str]:
        """Taints what the gang has been promised and does not fill yet.

        A node that it is about to be bound to is tainted only if another scheduler may bind a pod
        there at the same moment, in which case the kubelet would fail one. Returns those nodes.
        """
        hold, shape, runs = standing.hold, gang.shape, bool(gang.staying)
        kept, open_nodes = set(), set()
        if hold.gathering or self._settings.evictions:
            kept = {node for assignment in hold.assignments for node in assignment.nodes}
        # A booking may be days away, and the taint would keep even DaemonSets' pods off till then.
        if hold.HasField("start_by") and not shares_devices(self._cluster, hold.assignments):
            kept = set(rivals(self._cluster, hold.assignments, kept))
        for placement in placements:
            member = gang.members.get(placement.pod)
            if placement.pod in shape.placeholders or (
                member is None and runs and shape.expects_pods
            ):
                kept.add(placement.node)
            elif member and (
                member.waits
                or member.awaits_bind
                or (member.pod.terminating and shape.expects_pods)
            ):
                open_nodes.add(placement.node)
            elif member is None and self.taints.is_tainted(placement.node):
                kept.add(placement.node)
        assignments, contested = standing.admission.assignments, open_nodes
        if not shares_devices(self._cluster, assignments):
            contested = set(rivals(self._cluster, assignments, open_nodes))
        self.taints.keep(
            gang.name, {*kept, *contested, *filter(self.taints.is_tainted, open_nodes)}
        )
        return contested

    def _gang(self, name: str) -> Gang | None:
        gang = self._cluster.gangs.get(name)
        return gang if gang and gang.ours and gang.shape.workload is not None else None

    async def _bind(
        self, gang: Gang, standing: Standing, work: list[tuple[Placement, Member]], watch: _Watch
    ) -> float | None:
        with _metrics.BIND_SECONDS.time():
            outcome = await self._binder.bind(
                gang, work, lambda: self._mirror.ready and not watch.outdated
            )
        _metrics.BOUND_PODS.inc(outcome.bound)
        if outcome.bound:
            watch.since.pop(_SHORT, None)
            log.info("bound", gang=gang.name, pods=outcome.bound, of=len(work))
        if outcome.failure:
            _metrics.BIND_FAILURES.inc()
            log.warning("cannot bind", gang=gang.name, cause=str(outcome.failure))
            if outcome.failure.passing:
                return None
            if outcome.failure.outdated:
                return _RETRY_SECONDS
            obstacle = Reason(code="BIND_REFUSED", message=str(outcome.failure))
            self._reporter.obstacles[gang.name] = obstacle
            return _SLOW_RETRY_SECONDS
        self._reporter.obstacles.pop(gang.name, None)
        if outcome.spoiled:
            log.warning(
                "giving placements back", gang=gang.name, cause=min(outcome.spoiled.values())
            )
            # Until something is bound, the whole gang is free to go elsewhere.
            await self._give_back(standing, pods=list(outcome.spoiled) if gang.staying else None)
            # If Rackwise were to give the same placements again, this would otherwise spin.
            await asyncio.sleep(_RETRY_SECONDS)
        return math.inf if outcome.bound == len(work) else _RETRY_SECONDS

    async def _free_unused(
        self, gang: Gang, standing: Standing, placements: list[Placement]
    ) -> None:
        """Gives back the room that no pod is going to take."""
        shape = gang.shape
        if gang.changed or not placements:
            return
        if shape.is_empty:
            await self._give_back(standing)
            return
        # By name, so that nothing happens to a placement that a new pod has taken meanwhile.
        unused = [
            placement.pod
            for placement in placements
            if placement.pod
            and placement.pod not in shape.placeholders
            and (
                member.succeeded
                if (member := gang.members.get(placement.pod))
                else is_placeholder(placement.pod) or not shape.expects_pods
            )
        ]
        if unused:
            await self._give_back(standing, pods=unused)

    async def _time_out(
        self, gang: Gang, standing: Standing, placements: list[Placement], watch: _Watch
    ) -> float:
        """Ends the waits that have lasted too long, and says how soon more may be due."""
        shape = gang.shape
        troubles: list[Hashable] = [
            (placement.assignment.pod_set, placement.rank)
            for placement in placements
            if placement.pod not in gang.members and placement.pod not in shape.placeholders
        ]
        steered = [member for member in gang.staying if member.awaits_bind]
        bound, minimum = len(gang.staying) - len(steered), shape.whole_at
        waiting = sum(member.name not in shape.withheld for member in gang.waiting)
        # With too few pods it would be no better off elsewhere, so its bound pods are left alone.
        could_be_whole = minimum <= bound + len(steered) + waiting
        is_short = bound < minimum and could_be_whole if bound else waiting and placements
        if is_short and not (standing.hold.id and not standing.hold.gathering):
            troubles.append(_SHORT)
        # Nothing would replace a pod that has no controller.
        if refused := [member for member in steered if member.refusal and member.controller.uid]:
            troubles.append(_REFUSED)
        now = time.monotonic()
        watch.since = {trouble: watch.since.get(trouble, now) for trouble in troubles}
        overdue = [t for t, since in watch.since.items() if now - since >= self._patience(t)]
        if _REFUSED in overdue:
            self._replace(gang, refused)
        elif _SHORT in overdue:
            why = f"only {bound} of {minimum} pods could be bound in {self._timeout:g} s"
            log.warning("rolling back", gang=gang.name, cause=why)
            self._evictor.roll_back(gang.name, why)
        elif overdue:
            ranks = [Ranks(pod_set=t[0], ranks=[t[1]]) for t in overdue if isinstance(t, tuple)]
            await self._give_back(standing, ranks=ranks)
        for trouble in overdue:
            watch.since[trouble] = now
        due = (since + self._patience(trouble) for trouble, since in watch.since.items())
        return min(due, default=math.inf) - now

    def _patience(self, trouble: Hashable) -> float:
        return min(self._timeout, _REFUSAL_SECONDS) if trouble == _REFUSED else self._timeout

    def _replace(self, gang: Gang, refused: list[Member]) -> None:
        """Stops steered pods that cannot be bound, and their gang too if it needs them."""
        first = min(refused, key=lambda member: member.name)
        why = f"its scheduler refused pod {first.name} on node {first.pod.node}: {first.refusal}"
        log.warning("rolling back", gang=gang.name, cause=why)
        self._cluster.shun(refused)
        can_spare_them = len(gang.staying) - len(refused) >= gang.shape.whole_at
        self._evictor.roll_back(gang.name, why, only=refused if can_spare_them else ())

    async def _give_back(
        self, standing: Standing, pods: list[str] | None = None, ranks: list[Ranks] | None = None
    ) -> None:
        # Rackwise must first see what the bridge has seen, or it would decide the same again.
        await self._mirror.settled()
        name, admission = standing.workload, standing.admission.id
        await self._client.release(name, admission, pods=pods, ranks=ranks, requeue=True)


def _leaving_ranks(standing: Standing, placement: Placement) -> list[int]:
    groups = standing.eviction.ranks
    return [rank for g in groups if g.pod_set == placement.assignment.pod_set for rank in g.ranks]
