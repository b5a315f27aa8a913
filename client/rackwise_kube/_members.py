"""What the bridge keeps of a Pod, and which gang the Pod says it is in.

A pod's gang follows from that pod alone, so the order in which objects arrive never changes it.
"""

from dataclasses import dataclass, field

from rackwise import Pod, Workload, manifests
from rackwise_kube._api import Json
from rackwise_kube._resources import JOB_SETS, JOBS, KUEUE_WORKLOADS, POD_GROUPS, Resource
from rackwise_kube._settings import Settings

_KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
_GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
_GROUP_COUNT = "kueue.x-k8s.io/pod-group-total-count"
# In the order in which `manifests.convert` looks for a pod's workload.
_DEFINER_BY_MARK = {
    "volcano.sh/job-name": POD_GROUPS,
    "scheduling.k8s.io/group-name": POD_GROUPS,
    "scheduling.volcano.sh/group-name": POD_GROUPS,
    _GROUP_NAME: None,
    "jobset.sigs.k8s.io/jobset-name": JOB_SETS,
}
# No Kubernetes name has a colon, so a lone pod cannot be taken for a Job of the same name.
_LONE_PREFIX = "pod:"


@dataclass(slots=True)
class Member:
    name: str
    """As "namespace/name", like every name here."""
    pod: Pod
    ours: bool
    """This bridge binds it, and may evict it."""
    succeeded: bool
    gated: bool
    controller: str
    """The uid of the object that made it."""
    definer: Resource | None = None
    """The kind of object that defines its gang. None: the pods do, through `implied`."""
    implied: Workload | None = None
    problem: str = ""

    # The rest changes often, and bears on no decision.
    version: str = field(default="", compare=False)
    labels: dict[str, str] = field(default_factory=dict, compare=False)
    running: bool = field(default=False, compare=False)
    ready: bool = field(default=False, compare=False)
    assumed: bool = field(default=False, compare=False)
    """The bridge has bound it, and the watch has yet to say so."""

    @property
    def gang(self) -> str:
        return self.pod.workload and f"{self.pod.namespace}/{self.pod.workload}"

    @property
    def waits(self) -> bool:
        return self.ours and not (self.pod.node or self.gated or self.succeeded)

    @property
    def stays(self) -> bool:
        return bool(self.pod.node) and not (self.pod.terminating or self.succeeded)


def read_member(name: str, manifest: Json, settings: Settings) -> Member | None:
    """None for a pod that holds no room, wants none, and counts toward no gang of ours."""
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status") or {}
    ours = settings.enforce and spec.get("schedulerName") == settings.scheduler_name
    phase = status.get("phase")
    if phase == "Failed" or (phase == "Succeeded" and not ours):
        return None
    if metadata.get("deletionTimestamp") and not spec.get("nodeName"):
        return None

    # Kueue's Workload has a generated name. A gang goes by its Job's or group's where it has one.
    annotations = dict(metadata.get("annotations") or {})
    kueue_workload = annotations.pop(_KUEUE_WORKLOAD, "")
    metadata = metadata | {"annotations": annotations}
    pod, problem = _convert(metadata, spec, status.get("startTime"))
    pod.protected |= settings.enforce and not ours
    owners = metadata.get("ownerReferences") or ()
    member = Member(
        name,
        pod,
        ours,
        succeeded=phase == "Succeeded",
        gated=settings.enforce and bool(spec.get("schedulingGates")),
        controller=next((owner["uid"] for owner in owners if owner.get("controller")), ""),
        problem=problem,
        version=metadata["resourceVersion"],
        labels=(metadata.get("labels") or {}) if ours else {},
        running=phase not in (None, "Pending"),
        ready=any(
            (condition["type"], condition["status"]) == ("Ready", "True")
            for condition in status.get("conditions") or ()
        ),
    )
    try:
        _join_gang(member, metadata, spec, kueue_workload)
    except ValueError as error:
        member.problem = member.problem or str(error)
    return member


def _convert(metadata: Json, spec: Json, start_time: str | None) -> tuple[Pod, str]:
    """A pod that cannot be read in full is never placed, but if it is bound it must be counted."""
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    sizes = ("containers", "initContainers", "resources", "overhead", "nodeName")
    problem = ""
    for readable in (spec, {key: spec.get(key) for key in sizes}):
        try:
            found = manifests.convert(
                manifest | {"spec": readable, "status": {"startTime": start_time}}
            )
        except manifests.ManifestError as error:
            problem = problem or str(error)
        else:
            assert found is not None
            return found.pod, problem
    identity = {key: metadata[key] for key in ("name", "namespace", "uid")}
    return Pod(**identity, node=spec.get("nodeName", "")), problem


def _join_gang(member: Member, metadata: Json, spec: Json, kueue_workload: str) -> None:
    pod = member.pod
    marks = (metadata.get("labels") or {}) | metadata["annotations"]
    if pod.workload:
        member.definer = next((k for mark, k in _DEFINER_BY_MARK.items() if marks.get(mark)), JOBS)
        if member.definer is None:
            count = marks.get(_GROUP_COUNT, "")
            if not (count.isascii() and count.isdigit() and len(count) < 10 and int(count)):
                raise ValueError(
                    f"Pod {member.name} is in a group, but its {_GROUP_COUNT} annotation is "
                    f"{count!r}; give the number of pods in the group"
                )
            # A group outlives any one of its pods, so it cannot take a pod's uid.
            member.implied = _as_job(metadata | {"uid": ""}, spec, int(count))
    elif kueue_workload:
        pod.workload, member.definer = kueue_workload, KUEUE_WORKLOADS
    elif member.ours or not pod.node:
        pod.workload = _LONE_PREFIX + pod.name
        member.implied = _as_job(metadata, spec, 1)


def _as_job(metadata: Json, spec: Json, count: int) -> Workload:
    """A pod takes the same queue, priority and rackwise/ marks as a Job, so it is read as one."""
    priority = {key: spec.get(key) for key in ("priority", "priorityClassName")}
    job: Json = {"template": {"spec": {"containers": [{}], **priority}}}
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
