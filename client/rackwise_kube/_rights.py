"""Finds which of the rights that enforce mode can do without it lacks, and says so."""

import asyncio
from collections.abc import Callable

import structlog

from rackwise_kube._api import Api, ApiError
from rackwise_kube._resources import CLAIMS, JOB_SETS, JOBS, KUEUE_WORKLOADS, NODES, PODS, Resource

log = structlog.get_logger()

_RETRY_SECONDS = 0.5
_RECHECK_SECONDS = 10
_ONLY_EVICTED = "one is preempted or repaired only if evicting its pods cannot fail it"
_CONSEQUENCES = {
    ("patch", NODES): "nobody is preempted while another scheduler's pod waits for the same room",
    ("patch", PODS): "no pod is steered, and one that needs a flavor's toleration is not bound",
    ("patch", JOBS): _ONLY_EVICTED,
    ("patch", JOB_SETS): _ONLY_EVICTED,
    ("patch", KUEUE_WORKLOADS): _ONLY_EVICTED,
    ("list", CLAIMS): "a pod with a claim is neither bound nor stopped",
}


class Rights:
    def __init__(self, api: Api, on_steering: Callable[[bool], None]) -> None:
        """`on_steering` is told whether the bridge may patch pods."""
        self.current = False
        """Whether it has been told. Nobody must be preempted for a gang that cannot be steered."""
        self._api = api
        self._on_steering = on_steering

    async def run(self) -> None:
        may_steer = await self._has("patch", PODS)
        self._on_steering(may_steer)
        self.current = True
        for (verb, resource), consequence in _CONSEQUENCES.items():
            if not await self._has(verb, resource):
                log.warning("the bridge lacks a right", right=f"{verb} {resource}", so=consequence)
        while not may_steer:
            await asyncio.sleep(_RECHECK_SECONDS)
            self._on_steering(may_steer := await self._has("patch", PODS))

    async def _has(self, verb: str, resource: Resource) -> bool:
        """A right that cannot be checked is taken to be there, and a refused call then names it."""
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural}
        while True:
            try:
                review = await self._api.post(
                    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
                    {"spec": {"resourceAttributes": attributes}},
                )
                return bool(review["status"]["allowed"])
            except ApiError as error:
                if not error.passing:
                    log.warning("cannot check the bridge's rights", cause=str(error))
                    return True
            await asyncio.sleep(_RETRY_SECONDS)
