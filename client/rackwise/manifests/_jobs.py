"""The pods that batch Jobs and JobSets have still to run."""

from collections.abc import Iterator

from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._kind import Part, multiplied
from rackwise.manifests._manifest import Manifest


def job_parts(manifest: Manifest) -> Iterator[Part]:
    count = _pods_at_once(manifest.spec, succeeded=manifest.status.count("succeeded", 0))
    yield Part("main", count, Manifest(manifest.spec.child("template")))


def job_set_parts(manifest: Manifest) -> Iterator[Part]:
    if not manifest.spec.sequence("replicatedJobs"):
        raise manifest.spec.error("replicatedJobs", "is missing; add it")
    for replicated in manifest.spec.children("replicatedJobs"):
        job_spec = replicated.child("template").child("spec")
        replicas = replicated.count("replicas", 1)
        count = multiplied(replicated, "replicas", replicas, _pods_at_once(job_spec))
        yield Part(replicated.required("name"), count, Manifest(job_spec.child("template")))


def _pods_at_once(spec: Fields, succeeded: int = 0) -> int:
    parallelism = spec.count("parallelism", 1)
    if not spec.has("completions"):
        return parallelism
    return max(0, min(parallelism, spec.count("completions", 0) - succeeded))
