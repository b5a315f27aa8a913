"""The pods that batch Jobs and JobSets have still to run."""

import re
from collections.abc import Hashable, Iterator
from hashlib import sha1

from rackwise.manifests import _exclusive
from rackwise.manifests._controller_labels import JOB_KEY, added_by
from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._fields import Fields, as_label
from rackwise.manifests._kinds._kind import Part, multiplied
from rackwise.manifests._manifest import JOB, Manifest, Owner

_JOB_INDEX = "jobset.sigs.k8s.io/job-index"
_ENDING = {"SuccessCriteriaMet", "FailureTarget", "Complete", "Failed"}
_INDEXES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


def job_parts(manifest: Manifest) -> Iterator[Part]:
    template, size = Manifest(manifest.spec.child("template")), _pods_left(manifest)
    # A JobSet hands its annotation down, and its webhook minds no other Job's pods.
    rules = _exclusive.of_job(size, template) if template.labels.has(JOB_KEY) else None
    yield Part("main", size, template, None, rules)


def job_set_parts(manifest: Manifest) -> Iterator[Part]:
    if not manifest.spec.sequence("replicatedJobs"):
        raise manifest.spec.error("replicatedJobs", "is missing; add it")
    statuses = {s.text("name"): s for s in manifest.status.children("replicatedJobsStatus")}
    is_over = bool(manifest.status.text("terminalState"))
    if any(status.count("failed", 0) for status in statuses.values()):
        # One failed Job restarts them all, those that succeeded too; or else ends the JobSet.
        statuses, is_over = {}, is_over or not _may_restart(manifest)
    for replicated in manifest.spec.children("replicatedJobs"):
        name, job_spec = replicated.required("name"), replicated.child("template").child("spec")
        replicas, size = replicated.count("replicas", 1), _pods_at_once(job_spec)
        count = multiplied(replicated, "replicas", replicas, size)
        if status := statuses.get(name):
            jobs = manifest.context.grouped(JOB, _place, (manifest.namespace, manifest.name, name))
            done = sum(size - min(size, left) for left in jobs)
            count = max(0, count - max(done, size * status.count("succeeded", 0)))
        template = Manifest(job_spec.child("template"))
        implied = _exclusive.of_job(
            size, Manifest(replicated.child("template")), manifest, template
        )
        if replicas == 1:
            job = Owner(JOB, f"{manifest.name}-{name}-0", "")
            key = sha1(f"{manifest.namespace}/{job.name}".encode(), usedforsecurity=False)
            implied.labels.update(added_by(job, name) | {JOB_KEY: key.hexdigest(), _JOB_INDEX: "0"})
        yield Part(name, 0 if is_over else count, template, None, implied)


def job_sizes(job_set: Manifest) -> dict[str, int]:
    """The pods of one Job, for each replicated job."""
    return {
        replicated.text("name"): _pods_at_once(replicated.child("template").child("spec"))
        for replicated in job_set.spec.children("replicatedJobs")
    }


def _pods_at_once(spec: Fields, ended: int = 0) -> int:
    parallelism = spec.count("parallelism", 1)
    if not spec.has("completions"):
        return parallelism
    return max(0, min(parallelism, spec.count("completions", 0) - ended))


def _pods_left(job: Manifest) -> int:
    spec, status = job.spec, job.status
    if job.conditions().keys() & _ENDING:
        return 0
    succeeded = status.count("succeeded", 0)
    if succeeded and not spec.has("completions"):
        # One success says that the queue of work is empty, and no pod is made again.
        return min(_pods_at_once(spec), status.count("active", 0))
    succeeded = max(succeeded, status.read("completedIndexes", _count_indexes) or 0)
    return _pods_at_once(spec, succeeded + (status.read("failedIndexes", _count_indexes) or 0))


def _count_indexes(value: object) -> int:
    """How many a list such as `1,3-5` has."""
    spans = [_INDEXES.fullmatch(part.strip()) for part in as_label(value).split(",") if part]
    if not all(spans):
        raise ManifestError(f"expected indexes such as 1,3-5, found {show(value)}")
    return sum(max(0, int(s[2] or s[1]) - int(s[1]) + 1) for s in spans if s)


def _may_restart(job_set: Manifest) -> bool:
    policy = job_set.spec.child("failurePolicy")
    spent = job_set.status.count("restartsCountTowardsMax", job_set.status.count("restarts", 0))
    return bool(policy.sequence("rules")) or spent < policy.count("maxRestarts", 0)


def _place(job: Manifest) -> tuple[Hashable, int]:
    """The JobSet and the replicated job that a Job is part of, and the pods that it has left."""
    marks = (job.mark(f"jobset.sigs.k8s.io/{key}-name") for key in ("jobset", "replicatedjob"))
    return (job.namespace, *marks), _pods_left(job)
