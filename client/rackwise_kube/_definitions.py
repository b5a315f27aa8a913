"""What a job, a PodGroup or a Kueue Workload says of its gang."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rackwise import Pod, Workload, manifests
from rackwise.manifests._convert import READERS, title
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from rackwise_kube._api import Json
from rackwise_kube._described import Described
from rackwise_kube._kinds import Kinds, lookup
from rackwise_kube._members import GangKey, Member
from rackwise_kube._references import References, references_by_pod_set
from rackwise_kube._resources import JOB_SETS, JOBS, KUEUE_WORKLOADS, Resource


class ReplicatedJob(NamedTuple):
    """The like Jobs that make one pod set of a JobSet."""

    size: int
    """The pods of each Job."""
    replicas: int
    succeeded: int
    """Jobs, by the JobSet's status."""
    after: frozenset[str]
    """The replicated jobs that must be ready or complete before it starts."""

    def set_rank(self, pod: Pod, member: Member) -> None:
        """Each Job counts its pods from 0. Their ranks run on from one Job to the next."""
        if self.replicas > 1:
            pod.ClearField("rank")
            job, index = member.job_index, 0 if self.size == 1 else member.completion_index
            if job is not None and index is not None and job < self.replicas and index < self.size:
                pod.rank = job * self.size + index


@dataclass(slots=True)
class Definition:
    gang: GangKey
    workload: Workload | None
    problem: str = ""
    uid: str = ""
    replicated_jobs: dict[str, ReplicatedJob] = field(default_factory=dict)
    references: dict[str, References] = field(default_factory=dict)
    """By pod set."""
    described: Described | None = None
    templates: list[Member] = field(default_factory=list, compare=False)
    """Of a described object, read as pods."""


def read_definition(resource: Resource, manifest: Json, kinds: Kinds) -> Definition | None:
    """None once it has finished."""
    reference = manifests.ref(manifest)
    assert reference is not None
    metadata = manifest["metadata"]
    gang = GangKey.of(resource, *reference.name.split("/", 1))
    if resource == KUEUE_WORKLOADS:
        owners = (owner | {"controller": True} for owner in metadata.get("ownerReferences") or ())
        for owner in (kinds.controller_of({"ownerReferences": [owner]}) for owner in owners):
            if owner.resource in (JOBS, JOB_SETS):
                gang = GangKey.of(owner.resource, gang.namespace, owner.name)
            elif owner.kind == "TrainJob":
                # Its pods are those of a JobSet of the same name.
                gang = GangKey.of(JOB_SETS, gang.namespace, owner.name)
    try:
        source = Manifest(Fields(_whole(manifest) if resource in (JOBS, JOB_SETS) else manifest))
        if (found := READERS[Type(resource.group, resource.kind)].convert(source)) is None:
            return None
        references = references_by_pod_set(found.workload, source.templates)
    except manifests.ManifestError as error:
        error.object = title(manifest)
        return Definition(gang, None, str(error), metadata["uid"])
    parts = _replicated_jobs(manifest, found.workload) if resource == JOB_SETS else {}
    return Definition(
        gang, found.workload, uid=metadata["uid"], replicated_jobs=parts, references=references
    )


def _whole(job: Json) -> Json:
    """Without its progress. Ended pods are taken off in one place, for every kind of gang."""
    conditions = lookup(job, ("status", "conditions"))
    kinds = ("Complete", "Completed", "Failed", "Suspended")
    kept = [each for each in _dicts(conditions) if each.get("type") in kinds]
    return job | {"status": {"conditions": kept, "startTime": lookup(job, ("status", "startTime"))}}


def definition_of(templates: list[Member]) -> Definition | None:
    """Of the described object whose templates these are."""
    if not (templates and (found := templates[0].described) and (gang := templates[0].gang)):
        return None
    uid = found.controller.uid
    return Definition(gang, found.workload, uid=uid, described=found, templates=templates)


def _replicated_jobs(job_set: Json, workload: Workload) -> dict[str, ReplicatedJob]:
    in_order = lookup(job_set, ("spec", "startupPolicy", "startupPolicyOrder")) == "InOrder"
    statuses = _by_name(lookup(job_set, ("status", "replicatedJobsStatus")))
    parts: dict[str, ReplicatedJob] = {}
    for entry, pods in zip(job_set["spec"]["replicatedJobs"], workload.pod_sets):
        replicas = _number(entry.get("replicas"), 1)
        parts[pods.name] = ReplicatedJob(
            size=pods.count // max(1, replicas),
            replicas=replicas,
            succeeded=_number(statuses.get(pods.name, {}).get("succeeded"), 0),
            after=frozenset(parts if in_order else _by_name(entry.get("dependsOn"))),
        )
    return parts


def _by_name(entries: object) -> dict[str, Json]:
    return {str(entry.get("name")): entry for entry in _dicts(entries)}


def _dicts(entries: object) -> list[Json]:
    return [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []


def _number(value: object, default: int) -> int:
    return value if isinstance(value, int) else default
