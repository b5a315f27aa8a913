"""Batch Jobs and JobSets, as Kueue would queue them."""

from rackwise.manifests import _kubernetes, _kueue, _kueue_topology, _pod_spec
from rackwise.manifests._fields import Fields
from rackwise.manifests._limits import INT32
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import PodSet, Workload

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"


def job(manifest: Manifest) -> Workload | None:
    if manifest.conditions().keys() & {"Complete", "Failed"}:
        return None
    template = Manifest(manifest.spec.child("template"))
    count = _pods_at_once(manifest.spec, succeeded=manifest.status.count("succeeded", 0))
    pods = _pod_set("main", count, template)
    if minimum := manifest.annotations.integer(_MIN_PARALLELISM, 1):
        pods.min_count = min(minimum, count)
    return manifest.workload(pod_sets=[pods], **_kueue.queueing(manifest, [template]))


def job_set(manifest: Manifest) -> Workload | None:
    if manifest.conditions().keys() & {"Completed", "Failed"}:
        return None
    pod_sets, templates = [], []
    for replicated in manifest.spec.children("replicatedJobs"):
        job_spec = replicated.child("template").child("spec")
        template = Manifest(job_spec.child("template"))
        count = replicated.count("replicas", 1) * _pods_at_once(job_spec)
        if count > INT32:
            raise replicated.error("replicas", f"makes {count:,} pods; ask for {INT32:,} at most")
        pod_sets.append(_pod_set(replicated.required("name"), count, template))
        templates.append(template)
    if not pod_sets:
        raise manifest.spec.error("replicatedJobs", "is missing; add it")
    return manifest.workload(pod_sets=pod_sets, **_kueue.queueing(manifest, templates))


def named_pod_group(manifest: Manifest) -> str:
    """The Volcano PodGroup that the pods of a Job or a JobSet will join, if all join one."""
    specs = [
        job.child("template").child("spec") for job in manifest.spec.children("replicatedJobs")
    ]
    names = {
        _kubernetes.pod_group_of(Manifest(spec.child("template")))
        for spec in specs or [manifest.spec]
    }
    return names.pop() if len(names) == 1 else ""


def _pods_at_once(spec: Fields, succeeded: int = 0) -> int:
    parallelism = spec.count("parallelism", 1)
    if not spec.has("completions"):
        return parallelism
    return max(0, min(parallelism, spec.count("completions", 0) - succeeded))


def _pod_set(name: str, count: int, template: Manifest) -> PodSet:
    pods = _pod_spec.pod_set(name, count, template)
    _kueue_topology.add_annotated_request(pods, template.annotations)
    return pods
