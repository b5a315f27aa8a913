"""A gang: some pods, the objects that define it, and the Workload that stands for them all."""

import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from rackwise import Mode, Workload, manifests
from rackwise_kube._api import Json
from rackwise_kube._members import Member
from rackwise_kube._resources import JOB_SETS, JOBS, KUEUE_WORKLOADS, POD_GROUPS, Resource


@dataclass(slots=True)
class Definition:
    """What a Job, JobSet, PodGroup or Kueue Workload says of its gang."""

    gang: str
    workload: Workload | None
    problem: str = ""
    succeeded: int = 0
    """A Job remembers these after their pods are deleted."""


def read_definition(resource: Resource, manifest: Json) -> Definition | None:
    """None once it has finished."""
    reference = manifests.ref(manifest)
    assert reference is not None
    gang, succeeded = reference.name, 0
    status = manifest.get("status") or {}
    if resource == KUEUE_WORKLOADS:
        for owner in manifest["metadata"].get("ownerReferences") or ():
            group = owner["apiVersion"].partition("/")[0]
            if any((group, owner["kind"]) == (job.group, job.kind) for job in (JOBS, JOB_SETS)):
                gang = f"{manifest['metadata']['namespace']}/{owner['name']}"
    elif resource == JOBS:
        # Taken off the minimum in one place, for every kind of gang.
        succeeded = status.pop("succeeded", 0)
    try:
        found = manifests.convert(manifest)
    except manifests.ManifestError as error:
        return Definition(gang, None, str(error))
    return None if found is None else Definition(gang, found.workload, succeeded=succeeded)


@dataclass(frozen=True, slots=True)
class Shape:
    workload: Workload | None = None
    problem: str = ""
    """Why pods that wait have no workload."""


class Gang:
    def __init__(self, name: str, enforce: bool) -> None:
        self.name = name
        self.members: dict[str, Member] = {}
        self.definitions: dict[tuple[Resource, str], Definition] = {}
        self.changed_at = time.monotonic()
        self._enforce = enforce

    def touch(self) -> None:
        self.changed_at = time.monotonic()
        self.__dict__.pop("shape", None)

    @property
    def ours(self) -> bool:
        return any(member.ours for member in self.members.values())

    @property
    def waiting(self) -> list[Member]:
        return [member for member in self.members.values() if member.waits]

    @property
    def staying(self) -> list[Member]:
        return [member for member in self.members.values() if member.stays]

    @cached_property
    def shape(self) -> Shape:
        live = [member for member in self.members.values() if not member.succeeded]
        ours = [member for member in live if member.ours and not member.gated]
        definition = self._definition(ours or live, queued=bool(ours))
        if definition.workload is None:
            return Shape(problem=definition.problem)
        workload = Workload()
        workload.CopyFrom(definition.workload)
        workload.namespace, _, workload.name = self.name.partition("/")
        # Changes are sent in order, and the defining object may be another next time.
        workload.generation = 0
        workload.ClearField("aliases")
        if live and not (workload.queue or workload.priority_class or workload.priority):
            # A template does not show the cluster's default class; its pods do.
            workload.priority = max(member.pod.priority for member in live)
        if ours:
            self._queue(workload, live, definition.succeeded)
        else:
            workload.mode = Mode.MODE_OBSERVED
            workload.protected |= self._enforce
        return Shape(workload)

    def _definition(self, pods: list[Member], queued: bool) -> Definition:
        by_kind = {resource: found for (resource, _), found in sorted(self.definitions.items())}
        # Kueue's Workload says what Kueue has admitted, which matters unless Rackwise admits.
        if not queued and KUEUE_WORKLOADS in by_kind:
            return by_kind[KUEUE_WORKLOADS]
        if not pods:
            return Definition(self.name, None)
        first = min(pods, key=_seniority)
        if first.definer is None:
            return Definition(self.name, first.implied, first.problem)
        missing = f"{first.definer.kind} {self.name} does not exist or has finished"
        if first.definer == POD_GROUPS:
            missing += "; create it, or take its name off the pod"
        return by_kind.get(first.definer) or Definition(self.name, None, missing)

    def _queue(self, workload: Workload, live: list[Member], succeeded: int) -> None:
        """Hands it to the cycle, with its Pods as its pod sets."""
        workload.mode = Mode.MODE_QUEUED
        # Under another uid, it keeps no decision when the bridge goes back to shadow mode.
        workload.uid += "+queued"
        minimum = workload.min_count or sum(
            pods.min_count if pods.HasField("min_count") else pods.count
            for pods in workload.pod_sets
        )
        workload.ClearField("pod_sets")
        workload.ClearField("running")
        # Pods that have succeeded are not made again. The minimum is lowered here, and not by
        # releasing them as done, so that it stays right when the admission ends or is lost.
        # Those that an earlier Job left in a PodGroup do not count.
        makers = {member.controller for member in live}
        done = Counter(
            member.pod.pod_set
            for member in self.members.values()
            if member.succeeded and (member.controller in makers or member.definer != POD_GROUPS)
        )
        workload.min_count = max(1, minimum - max(succeeded, done.total()))
        for pod_set, count in list(workload.pod_set_minimums.items()):
            workload.pod_set_minimums[pod_set] = max(0, count - done[pod_set])


def _seniority(member: Member) -> tuple[bool, int, str]:
    """The oldest pod that can be read speaks for the rest, whichever arrived first."""
    created = member.implied.create_time.seconds if member.implied else 0
    return bool(member.problem), created, member.name
