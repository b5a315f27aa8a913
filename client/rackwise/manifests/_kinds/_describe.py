"""Turns an object of any kind in the table into a Workload."""

from rackwise.manifests import _kubernetes, _kueue, _kueue_topology, _pod_spec
from rackwise.manifests._kinds._kind import Part, WorkloadKind
from rackwise.manifests._manifest import JOB, Manifest
from rackwise.v1.objects_pb2 import PodSet, Workload

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"


def read(kind: WorkloadKind, manifest: Manifest) -> Workload | None:
    """None once it has finished."""
    if kind.read:
        return kind.read(manifest)
    if kind.finished(manifest) or kind.parts is None:
        return None
    return _workload(kind, manifest, list(kind.parts(manifest)))


def named_pod_group(kind: WorkloadKind, manifest: Manifest) -> str:
    """The PodGroup that its pods will join, if all join one."""
    parts = kind.parts(manifest) if kind.parts else ()
    names = {_kubernetes.pod_group_of(part.template) for part in parts}
    return names.pop() if len(names) == 1 else ""


def _workload(kind: WorkloadKind, manifest: Manifest, parts: list[Part]) -> Workload:
    parts = [part._replace(template=manifest.template(part.template.fields)) for part in parts]
    pod_sets = list(map(_pod_set, parts))
    if kind.type == JOB and (minimum := manifest.annotations.integer(_MIN_PARALLELISM, 1)):
        pod_sets[0].min_count = min(minimum, pod_sets[0].count)
    templates = [part.template for part in parts]
    return manifest.workload(pod_sets=pod_sets, **_kueue.queueing(manifest, templates))


def _pod_set(part: Part) -> PodSet:
    pods = _pod_spec.pod_set(part.name, part.size, part.template)
    _kueue_topology.add_annotated_request(pods, part.template.annotations)
    pods.unsupported.extend(part.unsupported)
    return pods
