"""Stops pods, at a set pace: first checks that all of them can go, and only then tells any."""

import asyncio
import time
from dataclasses import dataclass, field

from rackwise_kube import _metrics, _notices
from rackwise_kube._api import Api, ApiError, in_parallel, pod_path
from rackwise_kube._budgets import Allowance
from rackwise_kube._cluster import Cluster
from rackwise_kube._members import Member
from rackwise_kube._refusal import RefusedError, refusal_of
from rackwise_kube._settings import Settings
from rackwise_kube._stop_plan import StopPlan, StopPlanner
from rackwise_kube._suspender import Suspender

_DRY_RUN_LASTS_SECONDS = 5.0
# How long the disruption controller is given to see the pods of a suspended owner go.
_BUDGET_LAG_SECONDS = 3.0


@dataclass
class Attempt:
    """What has been tried for one order."""

    since: float = field(default_factory=time.monotonic)
    not_before: float = 0.0
    dry_run_until: float = 0.0
    begun: bool = False
    last_error: str = ""
    suspended: set[str] = field(default_factory=set)
    """The uids of the owners that were suspended for it."""


@dataclass
class Order:
    gang: str
    id: str
    """Empty for a rollback."""
    pods: list[Member]
    """Those that have not been told to go yet."""
    reason: str
    message: str
    attempt: Attempt
    spares_the_rest: bool = False
    """Whether the gang's other pods must run on, even if these then cannot be stopped."""

    @property
    def is_preemption(self) -> bool:
        return self.reason == "Preempted"


class Stopper:
    def __init__(
        self, api: Api, cluster: Cluster, suspender: Suspender, settings: Settings
    ) -> None:
        self._api = api
        self._cluster = cluster
        self._suspender = suspender
        self._settings = settings
        self._next_turn = 0.0
        self._evicted: dict[str, str] = {}
        """Name to uid, of pods that the watch does not yet show as terminating."""
        self._suspended: list[tuple[float, Member]] = []
        """Pods whose owners were suspended lately, and when."""

    def is_untold(self, member: Member) -> bool:
        """Whether it runs, and nothing has been done to stop it."""
        if not member.stays or self._evicted.get(member.name) == member.pod.uid:
            return False
        top = self._cluster.owners.top(member.controller.uid)
        return not (top and self._suspender.is_suspended(top))

    def allowance(self) -> Allowance:
        cluster, now = self._cluster, time.monotonic()
        self._evicted = {
            name: uid
            for name, uid in self._evicted.items()
            if (member := cluster.pods.get(name)) and member.stays
        }
        self._suspended = [(t, m) for t, m in self._suspended if now - t < _BUDGET_LAG_SECONDS]
        stopped = {member.name: member for _, member in self._suspended}
        for owner in cluster.owners.annotated.values():
            if owner.suspended:
                stopped |= {m.name: m for m in cluster.pods_under(owner) if m.stays}
        return Allowance(self._api, stopped.values())

    async def wait_for_turn(self) -> None:
        await asyncio.sleep(self._next_turn - time.monotonic())

    async def prepare(self, order: Order, allowance: Allowance) -> StopPlan:
        """How to carry it out. It stops nothing, and raises if any of the pods cannot go."""
        if order.pods and not self._settings.evictions:
            raise RefusedError("the bridge runs with --no-evictions")
        if others := [member.name for member in order.pods if not member.ours]:
            raise RefusedError(f"pod {others[0]} belongs to another scheduler")
        planner = StopPlanner(self._api, self._cluster, self._suspender)
        may_widen = not (order.is_preemption or order.spares_the_rest)
        plan = await planner.plan(order.pods, may_widen=may_widen)
        for member in plan.pods:
            if obstacle := self._cluster.obstacle(member):
                raise RefusedError(f"pod {member.name} could not be started again: {obstacle}")
        for owner, _, _ in plan.suspensions:
            if owner.uid in order.attempt.suspended:
                raise RefusedError(f"{owner} was suspended, but it was resumed or did not stop")
        await allowance.set_aside(plan.pods)
        # A suspension passes no budget or webhook, and a gang must not be refused halfway.
        if time.monotonic() > order.attempt.dry_run_until:
            await in_parallel(self._evict(member, dry_run=True) for member in plan.pods)
            order.attempt.dry_run_until = time.monotonic() + _DRY_RUN_LASTS_SECONDS
        return plan

    async def stop(self, order: Order, plan: StopPlan) -> None:
        for owner, pods, to_mark in plan.suspensions:
            await self._take_turn(len(pods))
            try:
                await in_parallel(
                    _notices.mark_disrupted(self._api, m, order.message) for m in to_mark
                )
                await self._suspender.suspend(owner, order.message)
            except ApiError as error:
                self._next_turn = 0.0
                raise refusal_of(error, f"patch {owner.kind.resource}") from None
            order.attempt.begun = True
            order.attempt.suspended.add(owner.uid)
            _metrics.STOPPED_PODS.labels(order.reason).inc(len(pods))
            self._suspended += [(time.monotonic(), member) for member in pods]
            await in_parallel(
                _notices.record(self._api, m, order.reason, order.message) for m in pods
            )
        for member in plan.evictions:
            await self._take_turn(1)
            await self._evict(member, dry_run=False)
            order.attempt.begun, self._evicted[member.name] = True, member.pod.uid
            _metrics.STOPPED_PODS.labels(order.reason).inc()
            await _notices.record(self._api, member, order.reason, order.message)

    async def _take_turn(self, pods: int) -> None:
        await self.wait_for_turn()
        self._next_turn = time.monotonic() + pods * 60 / self._settings.evictions_per_minute

    async def _evict(self, member: Member, *, dry_run: bool) -> None:
        pod = member.pod
        options = {"preconditions": {"uid": pod.uid}, **({"dryRun": ["All"]} if dry_run else {})}
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": options,
        }
        try:
            await self._api.post(pod_path(member.name, "eviction"), eviction, dry_run=dry_run)
        except ApiError as error:
            # After a 409 the watch shows that the pod was replaced, or else a retry will do.
            if not (error.outdated and error.status == 404):
                raise refusal_of(error, "create pods/eviction") from None
