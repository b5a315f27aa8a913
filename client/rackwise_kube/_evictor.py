"""Carries out evictions and rollbacks through the Eviction API, one gang at a time.

Nothing is begun that is known to be in vain: not a gang that a budget would stop halfway, and not
one victim of a plan whose other victims cannot go. What is begun is finished if it can be.
An eviction ends in Rackwise by itself, once the mirror shows its pods absent.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import structlog

from rackwise import AsyncClient, Hold, RackwiseError, Standing
from rackwise_kube import _notices
from rackwise_kube._api import Api, ApiError, pod_path
from rackwise_kube._budgets import Allowance
from rackwise_kube._cluster import Cluster
from rackwise_kube._members import Member
from rackwise_kube._mirror import Mirror
from rackwise_kube._settings import Settings

log = structlog.get_logger()

_RETRY_SECONDS = 1.0
_FRESH_SECONDS = 2.0
# How long a victim waits for a new plan to want it, once the plan that chose it has fallen.
_REPLAN_SECONDS = 5.0


@dataclass
class _Order:
    gang: str
    id: str
    """Empty for a rollback."""
    pods: list[Member]
    """Those that have not been told to go yet."""
    begun: bool
    reason: str
    message: str


class Evictor:
    def __init__(
        self, api: Api, client: AsyncClient, cluster: Cluster, mirror: Mirror, settings: Settings
    ) -> None:
        self.rolling_back: dict[str, str] = {}
        """Gangs that must not be bound further, and why."""
        self._api = api
        self._client = client
        self._cluster = cluster
        self._mirror = mirror
        self._settings = settings
        self._wanted = asyncio.Event()
        self._next_turn = 0.0
        self._evicted: dict[str, str] = {}
        """Name to uid, of pods that the watch does not yet show as terminating."""
        self._stuck_since: dict[tuple[str, str], float] = {}
        self._cleared: set[str] = set()
        """Holds whose victims were all found able to go."""
        self._fresh_until = 0.0
        """When the standings that a pass began with are no longer to be trusted."""

    def wake(self) -> None:
        self._wanted.set()

    def roll_back(self, gang: str, why: str) -> None:
        self.rolling_back[gang] = why
        self.wake()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            finished = False
            try:
                finished = self._mirror.ready and await self._pass()
            except (ApiError, RackwiseError) as error:
                log.warning("cannot evict for now", cause=str(error))
            if not finished:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), _RETRY_SECONDS)
                self.wake()
            await asyncio.sleep(_RETRY_SECONDS / 10)

    async def _pass(self) -> bool:
        """Whether nothing is left that needs another."""
        standings = {s.workload: s for s in (await self._client.standings()).standings}
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        evicting = {name: s for name, s in standings.items() if s.eviction.id}
        holds = [s.hold for s in standings.values() if s.hold.victims]
        self._forget_all_but(evicting, holds)
        finished = True
        for name, why in list(self.rolling_back.items()):
            finished &= await self._roll_back(name, why, standings.get(name, Standing()))
        for standing in evicting.values():
            order = self._order(standing)
            if order is None:
                continue
            if not order.pods:
                await self._release_if_empty(standing)
                continue
            optional = standing.eviction.preemptor and not order.begun
            if optional and not await self._is_worthwhile(order, holds, evicting):
                finished = False
            else:
                finished &= await self._carry_out(order)
            if time.monotonic() > self._fresh_until:
                self.wake()
                return False
        return finished

    def _forget_all_but(self, evicting: dict[str, Standing], holds: Sequence[Hold]) -> None:
        orders = {(name, s.eviction.id) for name, s in evicting.items()}
        orders |= {(name, "") for name in self.rolling_back}
        self._stuck_since = {k: since for k, since in self._stuck_since.items() if k in orders}
        self._cleared &= {hold.id for hold in holds}
        members = self._cluster.members
        self._evicted = {
            name: uid
            for name, uid in self._evicted.items()
            if name in members and members[name].stays
        }

    def _untold(self, member: Member) -> bool:
        return member.stays and self._evicted.get(member.name) != member.pod.uid

    def _order(self, standing: Standing) -> _Order | None:
        """None for a workload that is not this cluster's: another control plane sees to it."""
        gang, eviction = self._cluster.gangs.get(standing.workload), standing.eviction
        if gang is None or gang.shape.workload is None or gang.shape.workload.uid != standing.uid:
            return None
        # A bind that was on its way when the whole gang was ordered out is not in the list.
        pods = [
            member
            for member in gang.members.values()
            if self._untold(member)
            and (eviction.whole or eviction.pods.get(member.name) == member.pod.uid)
        ]
        begun = bool(eviction.pods.keys() - {member.name for member in pods})
        cause = f"{eviction.reason.code}: {eviction.reason.message}"
        reason = "Preempted" if eviction.preemptor else "Evicted"
        return _Order(gang.name, eviction.id, pods, begun, reason, cause)

    async def _release_if_empty(self, standing: Standing) -> None:
        """Seats with no pod have nothing whose absence would end their eviction."""
        if not standing.eviction.pods:
            await self._mirror.settled()
            await self._client.release(standing.workload, standing.eviction.id)

    async def _is_worthwhile(
        self, order: _Order, holds: Sequence[Hold], evicting: dict[str, Standing]
    ) -> bool:
        """Whether some plan waits for this victim, and all of that plan's victims can go."""
        if hold := next((hold for hold in holds if order.gang in hold.victims), None):
            return hold.id in self._cleared or await self._weigh(hold, evicting)
        if self._stuck_for(order) > _REPLAN_SECONDS:
            await self._refuse(order, "the workload that it was to make room for cannot use it")
        return False

    async def _weigh(self, hold: Hold, evicting: dict[str, Standing]) -> bool:
        allowance = Allowance(self._api, self._cluster)
        orders = [o for name in hold.victims if (o := self._order(evicting.get(name, Standing())))]
        for order in sorted(orders, key=lambda order: not order.begun):
            if (obstacle := await self._obstacle(order, allowance)) and not order.begun:
                await self._refuse(order, obstacle)
                return False
        self._cleared.add(hold.id)
        return True

    async def _obstacle(self, order: _Order, allowance: Allowance) -> str:
        if order.pods and not self._settings.evictions:
            return "the bridge runs with --no-evictions"
        if others := [member.name for member in order.pods if not member.ours]:
            return f"pod {others[0]} belongs to another scheduler"
        return await allowance.set_aside(order.pods)

    async def _roll_back(self, name: str, why: str, standing: Standing) -> bool:
        gang = self._cluster.gangs.get(name)
        ours = [member for member in gang.members.values() if member.ours] if gang else []
        begun = (name, "") in self._stuck_since
        order = _Order(name, "", list(filter(self._untold, ours)), begun, "RolledBack", why)
        if not await self._carry_out(order):
            return False
        if standing.admission.id and not any(map(self._untold, ours)):
            await self._mirror.settled()
            await self._client.release(name, standing.admission.id, requeue=True)
        del self.rolling_back[name]
        return True

    async def _carry_out(self, order: _Order) -> bool:
        """Whether it is done with: every pod was told to go, or the order was refused."""
        obstacle = await self._obstacle(order, Allowance(self._api, self._cluster))
        for member in () if obstacle else order.pods:
            if obstacle := await self._evict(member, order):
                break
            order.begun = True
        if not obstacle:
            log.info("evicted", gang=order.gang, pods=len(order.pods), cause=order.message)
            return True
        # Half a gang is of no use to anyone, so a budget is given time to allow the rest.
        if order.begun and self._stuck_for(order) < self._settings.gang_timeout:
            return False
        await self._refuse(order, obstacle)
        return True

    async def _evict(self, member: Member, order: _Order) -> str:
        """Empty if the pod is now leaving or gone; otherwise the API server's refusal."""
        await asyncio.sleep(self._next_turn - time.monotonic())
        self._next_turn = time.monotonic() + 60 / self._settings.evictions_per_minute
        pod = member.pod
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._api.post(pod_path(member.name, "eviction"), eviction)
        except ApiError as error:
            if error.passing or error.status == 409:
                # After a 409 the watch shows that the pod was replaced, or else a retry will do.
                raise
            if error.status != 404:
                return str(error)
        self._evicted[member.name] = pod.uid
        await self._record(member, order.reason, order.message)
        return ""

    async def _refuse(self, order: _Order, why: str) -> None:
        # Rackwise plans again at once, and may not want the other victims any more.
        self._fresh_until = 0.0
        if order.id and not await self._client.refuse_eviction(order.gang, order.id):
            return
        log.warning("did not evict", gang=order.gang, cause=why)
        for member in sorted(order.pods, key=lambda member: member.name)[:1]:
            await self._record(member, "EvictionRefused", f"{why} (workload {order.gang})")

    async def _record(self, member: Member, reason: str, message: str) -> None:
        try:
            await _notices.record(self._api, member, reason, message)
        except ApiError as error:
            log.warning("cannot write an event", pod=member.name, cause=str(error))

    def _stuck_for(self, order: _Order) -> float:
        now = time.monotonic()
        return now - self._stuck_since.setdefault((order.gang, order.id), now)
