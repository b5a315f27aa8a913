"""Chooses how to stop some pods so that no job fails: suspend their owner, or evict them.

| The pods are | First choice | Else |
| All that their owner runs | Suspend it | Evict them, if their Job can bear that |
| Some of them | Evict them, if their Job will soon replace them | For a repair, suspend it |

Pods with no owner that can be suspended are evicted.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rackwise_kube._api import Api, ApiError
from rackwise_kube._cluster import Cluster
from rackwise_kube._failure_policy import FailurePolicy
from rackwise_kube._kinds import Controller
from rackwise_kube._members import Member
from rackwise_kube._owners import Owner
from rackwise_kube._refusal import RefusedError, UnsettledError, refusal_of
from rackwise_kube._resources import JOBS, KUEUE_WORKLOADS
from rackwise_kube._suspender import Suspender

_TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"


class Suspension(NamedTuple):
    owner: Owner
    pods: list[Member]
    to_mark: list[Member]
    """Those whose failure policy must see a DisruptionTarget condition on them."""


@dataclass
class StopPlan:
    suspensions: list[Suspension] = field(default_factory=list)
    evictions: list[Member] = field(default_factory=list)

    @property
    def pods(self) -> list[Member]:
        return [*(pod for each in self.suspensions for pod in each.pods), *self.evictions]


class StopPlanner:
    """Good for one decision: it reads each Job afresh, and then only once."""

    def __init__(self, api: Api, cluster: Cluster, suspender: Suspender) -> None:
        self._api = api
        self._cluster = cluster
        self._suspender = suspender
        self._policies: dict[str, FailurePolicy] = {}

    async def plan(self, pods: list[Member], *, may_widen: bool) -> StopPlan:
        """With `may_widen`, the rest of their gang may be stopped with them. It changes nothing."""
        by_owner: defaultdict[str, list[Member]] = defaultdict(list)
        for member in pods:
            top = self._cluster.owners.top(member.controller.uid)
            by_owner[top.uid if top else ""].append(member)
        plan = StopPlan()
        for uid, own in by_owner.items():
            owner = self._cluster.owners.get(uid)
            is_whole = owner is None or len(self._running(owner)) <= len(own)
            must_wait = is_whole or not may_widen
            harm, replaced_soon = await self._weigh_eviction(own, must_wait)
            if owner is None and harm:
                raise RefusedError(harm)
            if owner and (harm or not replaced_soon or is_whole):
                try:
                    plan.suspensions.append(await self._suspension(owner, own, may_widen))
                    continue
                except RefusedError as obstacle:
                    if harm:
                        message = f"{owner} cannot be suspended: {obstacle}; and {harm}"
                        raise RefusedError(message, obstacle.retry_after) from None
            plan.evictions += own
        return plan

    def _running(self, owner: Owner) -> list[Member]:
        return [member for member in self._cluster.pods_under(owner) if member.stays]

    async def _weigh_eviction(self, pods: list[Member], must_wait: bool) -> tuple[str, bool]:
        """How evicting them would fail a job, if it would, and whether new ones would come soon."""
        replaced_soon = True
        for controller, own in _by_controller(pods).items():
            title = f"{controller.kind} {own[0].pod.namespace}/{controller.name}"
            if controller.resource == JOBS:
                policy = await self._policy(own[0])
                index_failures = max(member.index_failures for member in own)
                if harm := policy.eviction_harm(len(own), index_failures, must_wait=must_wait):
                    return f"evicting the pods of {title} would {harm}", False
                replaced_soon &= policy.replaces_soon(len(own), index_failures)
            elif controller.replaces_pods or all(member.is_expendable for member in own):
                continue
            elif resource := controller.resource:
                harm = f"evicting the pods of {title} could fail it"
                if resource in self._cluster.forbidden:
                    harm += f", and the bridge lacks the right to list, watch and patch {resource}"
                return harm, False
        return "", replaced_soon

    async def _suspension(self, owner: Owner, pods: list[Member], may_widen: bool) -> Suspension:
        if owner.obstacle:
            raise RefusedError(owner.obstacle)
        names, running = {member.name for member in pods}, self._running(owner)
        for member in running:
            if member.name not in names and not (may_widen and member.gang == pods[0].gang):
                advice = "" if member.gang == pods[0].gang else " (make its pods one gang)"
                raise RefusedError(f"that would also stop pod {member.name}{advice}")
            if not member.ours:
                raise RefusedError(f"pod {member.name} belongs to another scheduler")
        if (above := owner.parent.resource) and owner.kind.resource != KUEUE_WORKLOADS:
            lack = f", and the bridge lacks the right to list, watch and patch {above}"
            raise RefusedError(
                f"{owner.parent.kind} {owner.parent.name} would resume it"
                + (lack if above in self._cluster.forbidden else "")
            )
        to_mark = []
        for controller, own in _by_controller(running).items():
            if controller.resource != JOBS:
                continue
            policy = await self._policy(own[0])
            if "FailJob" not in policy.actions(disrupted=True):
                to_mark += own if policy.rules else []
            elif "FailJob" in policy.actions(disrupted=False):
                raise RefusedError(
                    f"the podFailurePolicy of Job {controller.name} fails it when a pod is killed, "
                    "even while it is suspended (put a rule that ignores DisruptionTarget first)"
                )
        try:
            await self._suspender.suspend(owner, "", dry_run=True)
        except ApiError as error:
            raise refusal_of(error, f"patch {owner.kind.resource}") from None
        return Suspension(owner, running, to_mark)

    async def _policy(self, member: Member) -> FailurePolicy:
        """Raises if the Job would never replace its pods, however they were stopped."""
        uid, name = member.controller.uid, member.controller.name
        if uid in self._policies:
            return self._policies[uid]
        within = f"namespaces/{member.pod.namespace}"
        # Pods first, so that one that is counted in between is counted twice and not missed.
        selector = f"batch.kubernetes.io/controller-uid={uid}"
        pods = await self._api.get(f"/api/v1/{within}/pods", labelSelector=selector)
        jobs = await self._api.get(
            f"/apis/batch/v1/{within}/jobs", fieldSelector=f"metadata.name={name}"
        )
        job = next((j for j in jobs.get("items") or () if j["metadata"]["uid"] == uid), None)
        if job is None:
            raise UnsettledError(f"Job {name} has been deleted, and its pods should follow")
        phases = [
            (pod["status"].get("phase"), "deletionTimestamp" in pod["metadata"])
            for pod in pods.get("items") or ()
            if _TRACKING_FINALIZER in (pod["metadata"].get("finalizers") or ())
        ]
        succeeded = job["status"].get("succeeded") or any(p == "Succeeded" for p, _ in phases)
        if succeeded and job["spec"].get("completions") is None:
            raise RefusedError(
                f"Job {member.pod.namespace}/{name} has no completions and one of its pods has "
                "succeeded, so the others would never be made again"
            )
        policy = FailurePolicy.of(job)
        uncounted = sum(p == "Failed" or (deleted and p != "Succeeded") for p, deleted in phases)
        self._policies[uid] = replace(policy, failed=policy.failed + uncounted)
        return self._policies[uid]


def _by_controller(pods: list[Member]) -> dict[Controller, list[Member]]:
    groups: defaultdict[Controller, list[Member]] = defaultdict(list)
    for member in pods:
        groups[member.controller].append(member)
    return groups
