"""The PodGroups of each scheduler: how a pod names one, and what it says of its gang."""

from collections.abc import Callable
from typing import NamedTuple

from rackwise.manifests import _kai, _volcano
from rackwise.manifests._manifest import POD_GROUP, Manifest, Type
from rackwise.manifests._refusals import refuse, rules_of
from rackwise.v1.objects_pb2 import Workload


class GroupKind(NamedTuple):
    read: Callable[[Manifest], Workload | None]
    marks: tuple[str, ...] = ()
    """The labels or annotations with which a pod names its group."""


def _coscheduling(manifest: Manifest) -> Workload | None:
    if manifest.status.text("phase") == "Finished":
        return None
    return manifest.workload(min_count=max(1, manifest.spec.count("minMember", 1)), elastic=True)


def _upstream(manifest: Manifest) -> Workload:
    spec = manifest.spec
    mode = spec.raw.get("disruptionMode")
    workload = manifest.workload(
        min_count=max(1, spec.child("schedulingPolicy").child("gang").count("minCount", 1)),
        priority=spec.integer("priority"),
        priority_class=spec.text("priorityClassName"),
        elastic=not ("all" in mode if isinstance(mode, dict) else mode in ("PodGroup", "all")),
    )
    levels = spec.child("schedulingConstraints").children("topology")
    if levels:
        workload.topology.required.label = levels[0].required("key")
    refuse(workload, rules_of(manifest))
    return workload


_UPSTREAM = Type("scheduling.k8s.io", "PodGroup")
GROUP_KINDS = {
    POD_GROUP: GroupKind(
        _volcano.pod_group,
        (
            "volcano.sh/job-name",
            "scheduling.k8s.io/group-name",
            "scheduling.volcano.sh/group-name",
        ),
    ),
    Type("scheduling.x-k8s.io", "PodGroup"): GroupKind(
        _coscheduling, ("scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io")
    ),
    Type(_kai.QUEUE.group, "PodGroup"): GroupKind(_kai.pod_group, ("pod-group-name",)),
    _UPSTREAM: GroupKind(_upstream),
}
_MARKS = [(mark, found) for found, kind in GROUP_KINDS.items() for mark in kind.marks]


def group_of(pod: Manifest) -> tuple[Type, str] | None:
    """The PodGroup that a pod, or a template of one, names."""
    for mark, found in _MARKS:
        if (mark in pod.annotations.raw or mark in pod.labels.raw) and (name := pod.mark(mark)):
            return found, name
    if pod.spec.has("schedulingGroup") and (
        name := pod.spec.child("schedulingGroup").text("podGroupName")
    ):
        return _UPSTREAM, name
    return None
