"""What the bridge keeps of a Pod, and which gang the Pod says it is in.

That follows from the pod alone. `_described` may then move it to the gang of an object above it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from rackwise import Pod, Workload, manifests
from rackwise.manifests._field_table import UNREAD_PART
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._claims import Claim
from rackwise.manifests._kinds._describe import names_a_level
from rackwise.manifests._kinds._pod_groups import group_of
from rackwise.manifests._manifest import Manifest
from rackwise_kube._api import Json
from rackwise_kube._bind_record import BindRecord
from rackwise_kube._kinds import Controller
from rackwise_kube._references import References
from rackwise_kube._resources import GROUPS, JOB_SETS, JOBS, KUEUE_WORKLOADS, Resource
from rackwise_kube._settings import Settings
from rackwise_kube._steering import GATE, Steering

if TYPE_CHECKING:
    from rackwise_kube._described import Described

USE_THE_GATE = f"remove its schedulerName, and give it the scheduling gate {GATE}"
_KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
_GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
_GROUP_COUNT = "kueue.x-k8s.io/pod-group-total-count"
_JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
# No Kubernetes name has a colon, so a lone pod cannot be taken for a Job of the same name.
LONE_PREFIX = "pod:"
_FAILURE_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_DEFAULT_TOLERATION_SECONDS = 300
_REFERRING = frozenset(("volumes", "affinity", "resourceClaims"))


class GangKey(NamedTuple):
    kind: str
    """In lower case, as it qualifies a name: such as job, podgroup or group."""
    namespace: str
    name: str

    @staticmethod
    def of(definer: Resource | None, namespace: str, name: str) -> GangKey:
        # Kueue names the Workload of a pod group after the group, so those two are one.
        kind = definer.kind.lower() if definer and definer != KUEUE_WORKLOADS else "group"
        return GangKey(kind, namespace, name)


@dataclass(slots=True)
class Member:
    name: str
    """As "namespace/name", like every name here."""
    pod: Pod
    ours: bool
    """This bridge binds or steers it, and may evict it."""
    succeeded: bool
    gates: tuple[str, ...]
    """Other than the one that this bridge lifts."""
    controller: Controller
    priority_class: str
    created: float
    claims: tuple[str, ...]
    """Its PersistentVolumeClaims. Kept only in enforce mode."""
    references: References | None
    toleration_seconds: float
    """How long it may stay on a node that is not ready."""
    index_failures: int
    """How often its index has failed before, under a `backoffLimitPerIndex`."""
    bound_as: BindRecord | None
    steered: bool = False
    """It is ours through the gate, and its own scheduler binds it."""
    awaits_bind: bool = False
    """It has been steered to `pod.node`, where that scheduler has yet to bind it."""
    refusal: str = ""
    """Why that scheduler says it cannot."""
    gang: GangKey | None = None
    definer: Resource | None = None
    """The kind of object that defines its gang. None: the pods do, through `implied`."""
    implied: Workload | None = None
    job_index: int | None = None
    """Which of a JobSet's like Jobs made it."""
    completion_index: int | None = None
    problem: str = ""
    unreadable: str = ""
    """The part of `problem` that no gang would mend."""
    strayed: bool = False
    """It was bound in a gang whose object has since gone without it, and so is no victim."""
    memberships: tuple[Claim, ...] = ()
    described: Described | None = None
    """The object of its `memberships` that it has been joined to."""
    outdated: bool = False
    """A rollout is going to replace it."""

    # The rest changes often, and bears on no decision.
    version: str = field(default="", compare=False)
    running: bool = field(default=False, compare=False)
    ready: bool = field(default=False, compare=False)
    scheduled: Json = field(default_factory=dict, compare=False)
    """Its PodScheduled condition."""
    assumed: bool = field(default=False, compare=False)
    """The bridge has bound or steered it, and the watch has yet to say so."""
    as_read: Member | None = field(default=None, compare=False)
    """What it was before its `memberships` were looked up, if they changed it."""

    @property
    def is_lone(self) -> bool:
        return self.gang is None or self.gang.name.startswith(LONE_PREFIX)

    @property
    def lineage(self) -> GangKey | str | None:
        """What it has in common with the pods that will replace it."""
        return (self.is_lone and self.controller.uid) or self.gang

    @property
    def is_expendable(self) -> bool:
        """Whether its object runs on without it, as Spark does without an executor."""
        found = self.described and self.described.description
        return bool(found and found.kind.vital not in ("", self.pod.pod_set))

    @property
    def waits(self) -> bool:
        return self.ours and not (self.pod.node or self.gates or self.succeeded)

    @property
    def stays(self) -> bool:
        return bool(self.pod.node) and not (self.pod.terminating or self.succeeded)

    def bound(self, node: str, record: BindRecord | None) -> Member:
        """As it will be once the watch shows the bind."""
        pod = Pod()
        pod.CopyFrom(self.pod)
        pod.node = node
        return replace(self, pod=pod, bound_as=record, assumed=True, awaits_bind=self.steered)


def read_member(name: str, manifest: Json, settings: Settings) -> Member | None:
    """None for a pod that holds no room, wants none, and counts toward no gang of ours."""
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status") or {}
    is_named = settings.enforce and spec.get("schedulerName") == settings.scheduler_name
    steering = Steering.of(manifest) if settings.enforce else None
    ours = is_named or steering is not None
    phase, deleted = status.get("phase"), metadata.get("deletionTimestamp")
    # A pod that exits with 0 when it is stopped has not done its work.
    if phase == "Failed" or (phase == "Succeeded" and (deleted or not ours)):
        return None
    if deleted and not spec.get("nodeName"):
        return None
    awaits_bind = bool(steering and steering.node and not spec.get("nodeName"))
    if steering:
        spec = steering.spec | ({"nodeName": steering.node} if awaits_bind else {})

    # Kueue's Workload has a generated name. A gang goes by its Job's or group's where it has one.
    annotations = dict(metadata.get("annotations") or {})
    kueue_workload = annotations.pop(_KUEUE_WORKLOAD, "")
    metadata = metadata | {"annotations": annotations}
    memberships = settings.kinds.claims(metadata)
    # Read as unbound, it keeps its constraints, which a gang that it joins would need.
    pod, references, problem = _convert(
        metadata, spec | {"nodeName": ""} if memberships else spec, status
    )
    pod.node = spec.get("nodeName", "")
    pod.protected |= settings.enforce and not ours
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    scheduled = conditions.get("PodScheduled", {}) if ours else {}
    if ours and not pod.node and UNREAD_PART in pod.template.unsupported:
        problem = (
            f"pod {name} asks for a part of a GPU, which only the scheduler that comes with its "
            "device plugin can hand out; leave the pod to that scheduler, or ask for whole GPUs"
        )
    elif is_named and not pod.node:
        problem = _needs_another_scheduler(name, spec, steering) or problem
    member = Member(
        name,
        pod,
        ours,
        succeeded=phase == "Succeeded",
        gates=tuple(gate["name"] for gate in spec.get("schedulingGates") or ()),
        controller=settings.kinds.controller_of(metadata),
        priority_class=spec.get("priorityClassName", ""),
        created=seconds(metadata.get("creationTimestamp")),
        claims=_claims(metadata, spec) if settings.enforce else (),
        references=references,
        toleration_seconds=_toleration_seconds(spec) if ours else 0,
        index_failures=whole_number(annotations.get(_INDEX_FAILURES)) or 0,
        bound_as=BindRecord.read(annotations),
        steered=steering is not None,
        awaits_bind=awaits_bind,
        refusal=_refusal(scheduled) if awaits_bind else "",
        problem=problem,
        unreadable=problem,
        memberships=memberships,
        version=metadata.get("resourceVersion", ""),
        running=phase not in (None, "Pending"),
        ready=conditions.get("Ready", {}).get("status") == "True",
        scheduled=scheduled,
    )
    try:
        _join_gang(member, metadata, spec, kueue_workload)
    except ValueError as error:
        member.problem = member.problem or str(error)
    return member


def template_pod(maker: Json, template: Json) -> Json:
    """A pod, much as the controller of `maker` would make it from a template."""
    metadata, given = maker["metadata"], template.get("metadata") or {}
    owner = {key: maker[key] for key in ("apiVersion", "kind")} | {"controller": True}
    pod_metadata = {key: metadata[key] for key in ("name", "namespace", "creationTimestamp")} | {
        "uid": "",
        "labels": given.get("labels") or {},
        "annotations": given.get("annotations"),
        "ownerReferences": [owner | {"name": metadata["name"], "uid": metadata["uid"]}],
    }
    return {"metadata": pod_metadata, "spec": template["spec"] | {"nodeName": ""}}


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) < 10 else None


def _needs_another_scheduler(name: str, spec: Json, steering: Steering | None) -> str:
    """Why a pod that names this bridge as its scheduler cannot be bound by it, if it cannot."""
    if steering:
        return (
            f"pod {name} has the scheduling gate {GATE}, which leaves the bind to kube-scheduler; "
            "remove its schedulerName"
        )
    if spec.get("resourceClaims"):
        return (
            f"pod {name} has a resource claim, which only kube-scheduler allocates; {USE_THE_GATE}"
        )
    return ""


def _refusal(scheduled: Json) -> str:
    # Until its scheduler has tried it, the reason is still SchedulingGated.
    is_refused = scheduled.get("reason") in ("Unschedulable", "SchedulerError")
    return str(scheduled.get("message") or scheduled["reason"]) if is_refused else ""


def _claims(metadata: Json, spec: Json) -> tuple[str, ...]:
    names = []
    for volume in spec.get("volumes") or ():
        if claim := volume.get("persistentVolumeClaim"):
            names.append(claim["claimName"])
        # A template has no uid, and its ephemeral claims are made only with each pod.
        elif volume.get("ephemeral") and metadata["uid"]:
            names.append(f"{metadata['name']}-{volume['name']}")
    return tuple(f"{metadata['namespace']}/{name}" for name in names)


def _toleration_seconds(spec: Json) -> float:
    """The longer of the two, since Rackwise does not tell an unready node from a silent one."""

    def for_taint(key: str) -> float:
        for toleration in spec.get("tolerations") or ():
            exists = toleration.get("operator") == "Exists"
            if (
                toleration.get("key", "") in ("", key)
                and toleration.get("effect", "") in ("", "NoExecute")
                and (exists or not toleration.get("value"))
            ):
                return float(max(0, toleration.get("tolerationSeconds", math.inf)))
        return _DEFAULT_TOLERATION_SECONDS

    return max(map(for_taint, _FAILURE_TAINTS))


def _convert(metadata: Json, spec: Json, status: Json) -> tuple[Pod, References | None, str]:
    """A pod that cannot be read in full is never placed, but if it is bound it must be counted."""
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    sizes = ("containers", "initContainers", "resources", "overhead")
    essentials = (*sizes, "nodeName", "priority", "priorityClassName")
    problem = ""
    for readable in (spec, {key: spec.get(key) for key in essentials}):
        manifest |= {"spec": readable, "status": status | {"phase": None}}
        try:
            found = manifests.convert(manifest)
            may_refer = not _REFERRING.isdisjoint(spec) or "extendedResourceClaimStatus" in status
            references = References.of(Manifest(Fields(manifest))) if may_refer else None
        except manifests.ManifestError as error:
            problem = problem or str(error)
        else:
            assert found is not None
            return found.pod, references, problem
    identity = {key: metadata[key] for key in ("name", "namespace", "uid")}
    return Pod(**identity, node=spec.get("nodeName", "")), None, problem


def _join_gang(member: Member, metadata: Json, spec: Json, kueue_workload: str) -> None:
    pod = member.pod
    marks = (metadata.get("labels") or {}) | metadata["annotations"]
    # In the order in which `manifests.convert` looks for a pod's workload.
    if pod.workload and (group := group_of(Manifest(Fields({"metadata": metadata, "spec": spec})))):
        member.definer = GROUPS[group[0]]
    elif pod.workload and not marks.get(_GROUP_NAME):
        member.definer = JOB_SETS if marks.get(_JOB_SET_NAME) else JOBS
    elif pod.workload:
        member.definer = None
    elif kueue_workload:
        pod.workload, member.definer = kueue_workload, KUEUE_WORKLOADS
    elif member.ours or not pod.node:
        pod.workload = LONE_PREFIX + pod.name
    else:
        return
    member.gang = GangKey.of(member.definer, pod.namespace, pod.workload)
    member.job_index = whole_number(marks.get(_JOB_INDEX))
    member.completion_index = whole_number(marks.get(_COMPLETION_INDEX))
    if pod.workload.startswith(LONE_PREFIX):
        if member.ours and member.controller.uid and names_a_level(pod.template) and not pod.node:
            raise ValueError(
                f"the pods of {member.controller.kind} {member.controller.name} ask for a topology "
                "but are in no gang, so they could be split. To make them one, give each the label "
                f"{_GROUP_NAME} and the annotation {_GROUP_COUNT}, or describe their kind in a "
                "WorkloadKind; or remove the topology request"
            )
        member.implied = _as_job(metadata, spec, 1)
        own_name = f"{pod.namespace}/{pod.workload}"
        member.strayed = bool(member.bound_as and member.bound_as.workload != own_name)
    elif member.definer is None:
        if not (count := whole_number(marks.get(_GROUP_COUNT))):
            raise ValueError(
                f"Pod {member.name} is in a group, but its {_GROUP_COUNT} annotation is "
                f"{marks.get(_GROUP_COUNT, '')!r}; give the number of pods in the group"
            )
        # A group outlives any one of its pods, so it cannot take a pod's uid.
        member.implied = _as_job(metadata | {"uid": "", "generation": 0}, spec, count)


def _as_job(metadata: Json, spec: Json, count: int) -> Workload:
    """A pod takes the same queue, priority and rackwise/ marks as a Job, so it is read as one."""
    priority = {key: spec.get(key) for key in ("priority", "priorityClassName")}
    job: Json = {"template": {"spec": {"containers": [{}], **priority}}}
    if count == 1:
        job["activeDeadlineSeconds"] = spec.get("activeDeadlineSeconds")
    try:
        found = manifests.convert(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}
        )
    except manifests.ManifestError as error:
        error.object = f"Pod {metadata['namespace']}/{metadata['name']}"
        raise
    assert found is not None
    found.workload.ClearField("pod_sets")
    found.workload.min_count = count
    return found.workload
