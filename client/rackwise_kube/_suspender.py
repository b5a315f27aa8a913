"""Suspends the owners of pods that must go, and resumes them once those pods are gone.

An annotation is set and removed together with the suspension, so a bridge that starts afresh knows
what to resume. A resumed Job's new pods wait like any others. One with a deadline stays suspended
until it is admitted, or its wait would count against that deadline.
"""

import asyncio
import time

import structlog

from rackwise_kube import _notices
from rackwise_kube._api import MERGE_PATCH, Api, ApiError
from rackwise_kube._cluster import Cluster
from rackwise_kube._owners import SUSPENDED, SUSPENDED_PODS, Owner
from rackwise_kube._pod_shapes import write_shapes
from rackwise_kube._settings import Settings

log = structlog.get_logger()

_TICK_SECONDS = 0.1
_RETRY_SECONDS = 5.0
# The least time that a controller is given to act on a suspension.
_CONTROLLER_SECONDS = 30.0


async def resume(api: Api, owner: Owner) -> None:
    """Takes our annotations off, and ends the suspension if that is ours."""
    patch = owner.kind.suspend_patch(False) if owner.suspended_by_us else {}
    annotations = dict.fromkeys((SUSPENDED, SUSPENDED_PODS))
    metadata = {"resourceVersion": owner.version, "annotations": annotations}
    await api.patch(owner.path, patch | {"metadata": metadata}, MERGE_PATCH)


class Suspender:
    def __init__(self, api: Api, cluster: Cluster, settings: Settings) -> None:
        self.may_resume: set[str] = set()
        """The gangs whose placeholders have been admitted, or need nodes that do not exist."""
        self._api = api
        self._cluster = cluster
        self._timeout = max(settings.gang_timeout, _CONTROLLER_SECONDS)
        self._suspended_from: dict[str, str] = {}
        self._resumed_from: dict[str, str] = {}
        """By uid, the version that was patched, which the watch may still show."""
        self._since: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}

    def is_suspended(self, owner: Owner) -> bool:
        return owner.suspended or self._suspended_from.get(owner.uid) == owner.version

    async def suspend(self, owner: Owner, cause: str, *, dry_run: bool = False) -> None:
        # With the version, this fails if someone else has just suspended it.
        version = {} if dry_run else {"resourceVersion": owner.version}
        shapes = write_shapes(m for m in self._cluster.pods_under(owner) if m.stays)
        metadata = {"annotations": {SUSPENDED: cause, SUSPENDED_PODS: shapes}, **version}
        patch = owner.kind.suspend_patch(True) | {"metadata": metadata}
        await self._api.patch(owner.path, patch, MERGE_PATCH, dry_run=dry_run)
        if not dry_run:
            self._suspended_from[owner.uid] = owner.version
            log.info("suspended", owner=str(owner), cause=cause)
            await _notices.record_on_owner(self._api, owner, "Suspended", cause)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._forget_old()
            for owner in list(self._cluster.owners.annotated.values()):
                if self._is_due(owner):
                    await self._resume(owner)

    def _forget_old(self) -> None:
        owners = self._cluster.owners
        for patched in (self._suspended_from, self._resumed_from):
            for uid, version in list(patched.items()):
                if (owner := owners.get(uid)) is None or owner.version != version:
                    del patched[uid]
        for times in (self._since, self._retry_at):
            for uid in times.keys() - owners.annotated.keys():
                del times[uid]

    def _is_due(self, owner: Owner) -> bool:
        now = time.monotonic()
        since = self._since.setdefault(owner.uid, now)
        if self._resumed_from.get(owner.uid) == owner.version:
            return False
        if now < self._retry_at.get(owner.uid, now):
            return False
        if not owner.suspended_by_us:
            return True
        cluster = self._cluster
        left = [m for m in cluster.pods_under(owner) if not (m.succeeded or cluster.is_stranded(m))]
        if left:
            # If its controller takes no notice, the suspension is of no use.
            return now - since > self._timeout and not any(m.pod.terminating for m in left)
        return all(
            not gang.changed and (gang.name in self.may_resume or not gang.waits_suspended)
            for gang in cluster.gangs_under(owner)
        )

    async def _resume(self, owner: Owner) -> None:
        try:
            await resume(self._api, owner)
        except ApiError as error:
            if not error.outdated:
                log.warning("cannot resume", owner=str(owner), cause=str(error))
                self._retry_at[owner.uid] = time.monotonic() + _RETRY_SECONDS
            return
        self._resumed_from[owner.uid] = owner.version
        if owner.suspended_by_us:
            log.info("resumed", owner=str(owner))
            await _notices.record_on_owner(self._api, owner, "Resumed", "it is queued again")
