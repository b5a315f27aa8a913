"""A batch Job as its controller sees it: which pods it will still make."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from rackwise import Pod
from rackwise.manifests._manifest import JOB_SET
from rackwise_kube._api import Json
from rackwise_kube._failure_policy import FailurePolicy
from rackwise_kube._kinds import owner_of
from rackwise_kube._members import Member, read_member, seconds, template_pod
from rackwise_kube._settings import Settings

_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_JOB_SET_PREFIX = "jobset.sigs.k8s.io/"


@dataclass(slots=True)
class Job:
    name: str
    uid: str
    template: Member
    """Its template, read as a pod."""
    parallelism: int
    completions: int | None
    indexed: bool
    succeeded: int
    completed_indexes: list[range]
    failed_indexes: list[range]
    suspended: bool
    deleting: bool
    ended_at: float | None
    """When its outcome was settled."""
    failure_policy: FailurePolicy

    @property
    def size(self) -> int:
        """How many pods it runs at once when it starts."""
        return min(
            self.parallelism, self.parallelism if self.completions is None else self.completions
        )

    def ended(self, seen_succeeded: int) -> int:
        """How many of its pods are over for good. Its status lags behind the pods."""
        return max(self.succeeded, seen_succeeded) + sum(map(len, self.failed_indexes))

    def is_draining(self, seen_succeeded: int) -> bool:
        """Whether it is a work queue that makes no more pods, because one has succeeded."""
        return self.completions is None and self.ended(seen_succeeded) > 0

    def remaining(self, seen_succeeded: int, live: int) -> int:
        """How many pods it wants now, given that it has `live` of them."""
        if self.ended_at is not None:
            return 0
        if self.completions is None:
            return live if self.is_draining(seen_succeeded) else self.parallelism
        return max(0, min(self.parallelism, self.completions - self.ended(seen_succeeded)))

    def placeholders(self, how_many: int, shape: Pod | None = None) -> Iterator[Member]:
        """Stand for the pods that it will make once it is resumed. Its last ones had `shape`."""
        over = (*self.completed_indexes, *self.failed_indexes)
        indexes = _skipping(sorted(over, key=lambda run: run.start))
        for _, index in zip(range(how_many), indexes):
            pod = Pod()
            pod.CopyFrom(self.template.pod)
            if shape is not None:
                pod.ClearField("requests")
                pod.requests.update(shape.requests)
                pod.template.CopyFrom(shape.template)
            pod.name = f"{self.name.partition('/')[2]}:{index}"
            if self.indexed:
                pod.rank = index
            yield replace(
                self.template,
                name=f"{pod.namespace}/{pod.name}",
                pod=pod,
                ours=True,
                completion_index=index if self.indexed else None,
            )


def is_placeholder(name: str) -> bool:
    """No pod's name has a colon."""
    return ":" in name


def _skipping(runs: list[range]) -> Iterator[int]:
    start = 0
    for run in runs:
        yield from range(start, run.start)
        start = max(start, run.stop)
    yield from count(start)


def read_job(name: str, manifest: Json, settings: Settings) -> Job:
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status") or {}
    template = read_member(name, _first_pod(manifest), settings)
    assert template is not None
    endings = [
        seconds(condition.get("lastTransitionTime"))
        for condition in status.get("conditions") or ()
        if condition["type"] in _ENDINGS and condition["status"] == "True"
    ]
    return Job(
        name,
        metadata["uid"],
        template,
        parallelism=spec.get("parallelism", 1),
        completions=spec.get("completions"),
        indexed=spec.get("completionMode") == "Indexed",
        succeeded=status.get("succeeded", 0),
        completed_indexes=_runs(status.get("completedIndexes")),
        failed_indexes=_runs(status.get("failedIndexes")),
        suspended=bool(spec.get("suspend")),
        deleting="deletionTimestamp" in metadata,
        ended_at=min(endings, default=None),
        failure_policy=FailurePolicy.of(manifest),
    )


def _first_pod(job: Json) -> Json:
    """A JobSet labels its Jobs, and their templates may not say so."""
    metadata = job["metadata"]
    pod = template_pod(job, job["spec"]["template"])
    if (parent := owner_of(metadata)) and parent.type == JOB_SET:
        own = (metadata.get("labels") or {}).items()
        inherited = {key: value for key, value in own if key.startswith(_JOB_SET_PREFIX)}
        named = {f"{_JOB_SET_PREFIX}jobset-name": parent.name}
        pod["metadata"]["labels"] = inherited | named | pod["metadata"]["labels"]
    return pod


def _runs(indexes: str | None) -> list[range]:
    """From a list such as "1,3-5"."""
    runs = (run.split("-") for run in (indexes or "").split(",") if run)
    return [range(int(ends[0]), int(ends[-1]) + 1) for ends in runs]
