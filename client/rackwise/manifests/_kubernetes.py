"""Nodes, Namespaces, PriorityClasses and Pods."""

from rackwise.manifests import _kai, _kueue_topology, _pod_rules, _pod_spec, _selectors
from rackwise.manifests._fields import as_time
from rackwise.manifests._kinds._pod_groups import group_of
from rackwise.manifests._limits import INT32
from rackwise.manifests._manifest import JOB, Manifest, Type
from rackwise.v1.objects_pb2 import Namespace, Node, Pod, PodSet, PriorityClass

PRIORITY_CLASS = Type("scheduling.k8s.io", "PriorityClass")
POD_GROUP_NAME = "kueue.x-k8s.io/pod-group-name"
_POD_SET_KEYS = (
    "volcano.sh/task-spec",
    _kai.SUB_GROUP,
    "kueue.x-k8s.io/podset",
    "jobset.sigs.k8s.io/replicatedjob-name",
)
_JOB_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
_JOB_SET_REPLICAS = "jobset.sigs.k8s.io/replicatedjob-replicas"
_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# The bridge sets it to keep other schedulers off nodes that Rackwise itself is going to use.
_HOLD_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/rackwise-hold"


def node(manifest: Manifest) -> Node:
    status = manifest.status
    # A Node's generation does not follow its labels or status, so it is left out.
    return Node(
        name=manifest.name,
        uid=manifest.uid,
        labels=manifest.metadata.labels("labels"),
        taints=[t for t in _selectors.taints(manifest.spec, "taints") if t.key != _HOLD_TAINT],
        allocatable=status.amounts("allocatable" if status.has("allocatable") else "capacity"),
        not_ready=bool(status.sequence("conditions")) and "Ready" not in manifest.conditions(),
        cordoned=manifest.spec.flag("unschedulable"),
    )


def namespace(manifest: Manifest) -> Namespace:
    return Namespace(
        name=manifest.name, uid=manifest.uid, labels=manifest.metadata.labels("labels")
    )


def priority_class(manifest: Manifest) -> PriorityClass:
    return PriorityClass(
        **manifest.identity(),
        value=manifest.fields.integer("value") or 0,
        never_preempts=_pod_spec.never_preempts(manifest.fields),
    )


def pod(manifest: Manifest) -> Pod | None:
    spec, status = manifest.spec, manifest.status
    if status.text("phase") in ("Succeeded", "Failed"):
        return None
    _, pod_group = group_of(manifest) or (None, "")
    converted = Pod(
        **manifest.identity(),
        namespace=manifest.namespace,
        requests=_pod_spec.requests(manifest),
        node=spec.text("nodeName"),
        terminating=manifest.metadata.read("deletionTimestamp", as_time) is not None,
        priority=_priority(manifest),
        start_time=status.read("startTime", as_time),
        workload=manifest.annotations.label("kueue.x-k8s.io/workload")
        or pod_group
        or _first(manifest, (POD_GROUP_NAME, _JOB_SET_NAME))
        or _owning_job(manifest),
        labels=manifest.metadata.labels("labels"),
        protected=_pod_spec.is_protected(manifest),
        never_preempts=_pod_spec.never_preempts(spec),
        evicts_whole=_pod_spec.evicts_whole(manifest),
    )
    if converted.workload:
        converted.pod_set = _first(manifest, _POD_SET_KEYS)
        if (rank := _rank(manifest)) is not None:
            converted.rank = rank
    if converted.workload or not converted.node:
        add_template(converted, manifest, _pod_spec.constraints(manifest))
    else:
        _pod_rules.add_repelling_rules(converted.template, manifest)
    return converted


def add_template(converted: Pod, manifest: Manifest, constraints: PodSet) -> None:
    """Gives the pod its constraints, which only one that may yet be placed needs."""
    converted.template.CopyFrom(constraints)
    _kueue_topology.add_annotated_request(converted.template, manifest.annotations)
    _kai.add_pod_marks(converted.template, manifest)


def _priority(pod: Manifest) -> int:
    """As the API server has written it, or would from its class."""
    if (priority := pod.spec.integer("priority")) is not None:
        return priority
    if not (name := pod.spec.text("priorityClassName")):
        return 0
    found = pod.context.read(PRIORITY_CLASS, priority_class).get(("default", name))
    return found.value if found else _pod_spec.BUILT_IN_CLASSES.get(name, 0)


def _first(manifest: Manifest, keys: tuple[str, ...]) -> str:
    return next(filter(None, map(manifest.mark, keys)), "")


def _owning_job(manifest: Manifest) -> str:
    owner = manifest.controller()
    return owner.name if owner and owner.type == JOB else ""


def _rank(manifest: Manifest) -> int | None:
    keys = ["volcano.sh/task-index", "kueue.x-k8s.io/pod-group-pod-index"]
    # Each Job of a JobSet counts from 0, and a pod does not say how large its Job is.
    if not manifest.mark(_JOB_SET_NAME) or manifest.mark(_JOB_SET_REPLICAS) == "1":
        keys.insert(1, _COMPLETION_INDEX)
    return _index(_first(manifest, tuple(keys)))


def place_in_job_set(manifest: Manifest) -> tuple[int, int, int] | None:
    """For a JobSet's pod: how many Jobs are like its own, its Job's index, and its own in that."""
    replicas, job = (_index(manifest.mark(key)) for key in (_JOB_SET_REPLICAS, _JOB_INDEX))
    own = _index(manifest.mark(_COMPLETION_INDEX))
    return None if not replicas or job is None or own is None else (replicas, job, own)


def _index(index: str) -> int | None:
    # A rank only orders pods, so a bad one must not keep its pod from being counted.
    if index.isascii() and index.isdigit() and len(index) <= 10 and int(index) <= INT32:
        return int(index)
    return None
