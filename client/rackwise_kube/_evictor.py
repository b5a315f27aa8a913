"""Carries out evictions and rollbacks, one gang at a time.

Nothing is begun that is known to be in vain: not a gang that would be stopped halfway, not one
victim of a plan whose other victims cannot go, and none before its nodes are kept from other
schedulers. What is begun is finished if it can be. A victim that cannot go stops no other.
An eviction ends in Rackwise by itself, once the mirror shows its pods absent.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from rackwise import AsyncClient, Hold, NotFound, RackwiseError, Standing
from rackwise_kube import _metrics, _notices
from rackwise_kube._api import Api, ApiError
from rackwise_kube._cluster import Cluster
from rackwise_kube._members import Member
from rackwise_kube._mirror import Mirror
from rackwise_kube._refusal import SHORTEST_RETRY_SECONDS, RefusedError, UnsettledError
from rackwise_kube._rivals import rivals
from rackwise_kube._settings import Settings
from rackwise_kube._stopper import Attempt, Order, Stopper
from rackwise_kube._taints import Taints

log = structlog.get_logger()

_GATHER_SECONDS = 0.1
_RETRY_SECONDS = 0.4
_LONGEST_RETRY_SECONDS = 10.0
_FRESH_SECONDS = 2.0
# How long a victim waits for a new plan to want it, once the plan that chose it has fallen.
_REPLAN_SECONDS = 5.0


class Rollback(NamedTuple):
    why: str
    only: frozenset[str]
    """The uids of the pods to stop. Empty: the whole gang."""


class Evictor:
    def __init__(
        self,
        api: Api,
        client: AsyncClient,
        cluster: Cluster,
        mirror: Mirror,
        stopper: Stopper,
        taints: Taints,
        settings: Settings,
    ) -> None:
        self.rolling_back: dict[str, Rollback] = {}
        """Gangs that must not be bound further."""
        self._api = api
        self._client = client
        self._cluster = cluster
        self._mirror = mirror
        self._stopper = stopper
        self._taints = taints
        self._timeout = settings.gang_timeout
        self._wanted = asyncio.Event()
        self._attempts: dict[tuple[str, str], Attempt] = {}
        self._cleared: set[str] = set()
        """Holds whose victims were all found able to go."""
        self._is_first_pass = True
        self._fresh_until = 0.0
        """When the standings that a pass began with are no longer to be trusted."""

    def wake(self) -> None:
        self._wanted.set()

    def roll_back(self, gang: str, why: str, only: Iterable[Member] = ()) -> None:
        self.rolling_back[gang] = Rollback(why, frozenset(member.pod.uid for member in only))
        self.wake()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            finished = False
            try:
                finished = self._mirror.ready and await self._pass()
            except RackwiseError as error:
                log.warning("cannot evict for now", cause=str(error))
            if not finished:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wanted.wait(), _RETRY_SECONDS)
                self.wake()
            await asyncio.sleep(_GATHER_SECONDS)

    async def _pass(self) -> bool:
        """Whether nothing is left that needs another."""
        await self._stopper.wait_for_turn()
        standings = {s.workload: s for s in (await self._client.standings()).standings}
        self._fresh_until = time.monotonic() + _FRESH_SECONDS
        evicting = {name: s for name, s in standings.items() if s.eviction.id}
        holds = {name: s.hold for name, s in standings.items() if s.hold.victims}
        orders = {(name, s.eviction.id) for name, s in evicting.items()}
        orders |= {(name, "") for name in self.rolling_back}
        self._attempts = {key: each for key, each in self._attempts.items() if key in orders}
        self._cleared &= {hold.id for hold in holds.values()}
        if self._is_first_pass:
            self._adopt(evicting.values())
        finished = True
        for name, rollback in list(self.rolling_back.items()):
            finished &= await self._roll_back(name, rollback, standings.get(name, Standing()))
        # Those that were put off go last, so that a slow webhook cannot use up every pass.
        for standing in sorted(evicting.values(), key=lambda s: self._attempt(s).not_before):
            finished &= await self._see_to(standing, holds, evicting)
            if time.monotonic() > self._fresh_until:
                self.wake()
                return False
        return finished

    def _adopt(self, standings: Iterable[Standing]) -> None:
        """Only their pods can tell which evictions an earlier bridge had begun."""
        self._is_first_pass = False
        for standing in standings:
            if order := self._order(standing):
                untold = {member.name for member in order.pods}
                order.attempt.begun = bool(standing.eviction.pods.keys() - untold)

    def _attempt(self, standing: Standing) -> Attempt:
        return self._attempts.setdefault((standing.workload, standing.eviction.id), Attempt())

    def _order(self, standing: Standing) -> Order | None:
        """None for a workload that is not this cluster's: another control plane sees to it."""
        gang, eviction = self._cluster.gangs.get(standing.workload), standing.eviction
        if gang is None or gang.shape.workload is None or gang.shape.workload.uid != standing.uid:
            return None
        # A bind that was on its way when the whole gang was ordered out is not in the list.
        pods = [
            member
            for member in gang.members.values()
            if self._stopper.is_untold(member)
            and (eviction.whole or eviction.pods.get(member.name) == member.pod.uid)
        ]
        cause = f"{eviction.reason.code}: {eviction.reason.message}"
        reason = "Preempted" if eviction.preemptor else "Evicted"
        return Order(gang.name, eviction.id, pods, reason, cause, self._attempt(standing))

    async def _see_to(
        self, standing: Standing, holds: dict[str, Hold], evicting: dict[str, Standing]
    ) -> bool:
        if (order := self._order(standing)) is None:
            return True
        if not order.pods:
            # Placements with no pod have nothing whose absence would end their eviction.
            if not standing.eviction.pods:
                await self._mirror.settled()
                await self._client.release(standing.workload, standing.eviction.id)
            return True
        if order.attempt.begun:
            return await self._try(order, partial(self._stop, order))
        if order.is_preemption and not await self._is_worthwhile(order, holds, evicting):
            return False
        if standing.eviction.reason.code == "NODE_LOST" and self._is_healthy(standing):
            why = "no pod that it needs is on a failed node"
            await self._refuse(order, RefusedError(why, SHORTEST_RETRY_SECONDS))
            return True
        return await self._try(order, partial(self._stop, order))

    def _is_healthy(self, standing: Standing) -> bool:
        """Whether its nodes have come back, or only room that it no longer uses was lost."""
        gang = self._cluster.gangs[standing.workload]
        nodes = {member.pod.node for member in gang.staying}
        if len(gang.staying) < gang.shape.whole_at:
            nodes |= {node for each in standing.admission.assignments for node in each.nodes}
        return not any(map(self._cluster.is_lost, nodes))

    async def _is_worthwhile(
        self, order: Order, holds: dict[str, Hold], evicting: dict[str, Standing]
    ) -> bool:
        """Whether some plan waits for this victim, and that plan can work."""
        holder = next((name for name, hold in holds.items() if order.gang in hold.victims), None)
        if holder is None:
            if time.monotonic() - order.attempt.since > _REPLAN_SECONDS:
                why = "the workload that it was to make room for cannot use it"
                await self._refuse(order, RefusedError(why, SHORTEST_RETRY_SECONDS))
            return False
        hold, gang = holds[holder], self._cluster.gangs.get(holder)
        if hold.id not in self._cleared and not await self._can_all_go(hold, evicting):
            return False
        self._cleared.add(hold.id)
        if gang is None or not gang.ours:
            return True
        nodes = {node for assignment in hold.assignments for node in assignment.nodes}
        if not self._taints.are_settled(nodes):
            return False
        untainted = [node for node in nodes if self._taints.refusal(node)]
        if contested := rivals(self._cluster, hold.assignments, untainted):
            node, rival = min(contested.items())
            why = f"pod {rival} of another scheduler would take the room on node {node}, which "
            why += f"cannot be tainted: {self._taints.refusal(node)}"
            await self._refuse(order, RefusedError(why))
        return not contested

    async def _can_all_go(self, hold: Hold, evicting: dict[str, Standing]) -> bool:
        allowance = self._stopper.allowance()
        victims = (evicting[name] for name in hold.victims if name in evicting)
        orders = [order for victim in victims if (order := self._order(victim))]
        for order in sorted(orders, key=lambda order: not order.attempt.begun):
            passed = await self._try(order, partial(self._stopper.prepare, order, allowance))
            if not (passed or order.attempt.begun):
                return False
        return True

    async def _roll_back(self, name: str, rollback: Rollback, standing: Standing) -> bool:
        gang = self._cluster.gangs.get(name)
        ours = [member for member in gang.members.values() if member.ours] if gang else []
        if rollback.only:
            ours = [m for m in ours if m.pod.uid in rollback.only and m.awaits_bind]
        attempt = self._attempts.setdefault((name, ""), Attempt())
        pods = list(filter(self._stopper.is_untold, ours))
        if pods:
            order = Order(name, "", pods, "RolledBack", rollback.why, attempt, bool(rollback.only))
            await self._try(order, partial(self._stop, order))
            return False
        # Until they are seen to go, its other pods would be placed beside them again.
        if any(member.stays for member in ours):
            return False
        if standing.admission.id and not rollback.only:
            await self._mirror.settled()
            await self._client.release(name, standing.admission.id, requeue=True)
        del self.rolling_back[name]
        return True

    async def _stop(self, order: Order) -> None:
        await self._stopper.wait_for_turn()
        plan = await self._stopper.prepare(order, self._stopper.allowance())
        if order.id:
            await self._confirm(order)
        await self._stopper.stop(order, plan)
        log.info("evicted", gang=order.gang, pods=len(plan.pods), cause=order.message)

    async def _confirm(self, order: Order) -> None:
        """The checks take time, in which the order may have ended or its preemptor gone."""
        try:
            eviction = (await self._client.workload(order.gang)).workload.standing.eviction
        except NotFound:
            raise UnsettledError("its workload is gone") from None
        if eviction.id != order.id or not self._mirror.ready:
            raise UnsettledError("its eviction may have ended")
        if order.is_preemption and not order.attempt.begun and time.monotonic() > self._fresh_until:
            standings = (await self._client.standings()).standings
            if not any(
                order.gang in s.hold.victims and s.hold.id in self._cleared for s in standings
            ):
                raise UnsettledError("the plan that chose it has fallen")

    async def _try(self, order: Order, step: Callable[[], Awaitable[object]]) -> bool:
        """Whether the step was taken. If not, the order is put off or refused."""
        attempt = order.attempt
        if time.monotonic() < attempt.not_before:
            return False
        try:
            await step()
        except (RefusedError, UnsettledError, ApiError) as error:
            retry_after = None if isinstance(error, UnsettledError) else error.retry_after
            now = time.monotonic()
            backoff = min(_RETRY_SECONDS + (now - attempt.since) / 4, _LONGEST_RETRY_SECONDS)
            attempt.not_before = now + (retry_after or backoff)
            # Half a gang is of no use to anyone, so a budget is given time to allow the rest.
            may_wait = attempt.begun or not isinstance(error, RefusedError)
            if may_wait and now - attempt.since < max(self._timeout, _REPLAN_SECONDS):
                if str(error) != attempt.last_error:
                    log.warning("cannot evict for now", gang=order.gang, cause=str(error))
                attempt.last_error = str(error)
            else:
                await self._refuse(order, RefusedError(str(error), retry_after))
            return False
        return True

    async def _refuse(self, order: Order, refusal: RefusedError) -> None:
        # Rackwise plans again at once, and may not want the other victims any more.
        self._fresh_until = 0.0
        why, pause = str(refusal), refusal.retry_after
        pause = None if pause is None else max(pause, SHORTEST_RETRY_SECONDS)
        if not order.id:
            del self.rolling_back[order.gang]
        elif not await self._client.refuse_eviction(
            order.gang, order.id, message=why, retry_after=pause
        ):
            return
        _metrics.REFUSED_EVICTIONS.inc()
        log.warning("did not evict", gang=order.gang, cause=why)
        for member in sorted(order.pods, key=lambda member: member.name)[:1]:
            message = f"{why} (workload {order.gang})"
            await _notices.record(self._api, member, "EvictionRefused", message)
