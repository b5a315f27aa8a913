"""How long a workload may run, from the limits and deadlines that its objects state.

A limit that is too short gets work evicted for overrunning, so a field is read as one only if it
is sure to end all of the pods. Of several limits, the shortest counts.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.manifests._fields import Fields, as_time
from rackwise.manifests._limits import DURATION_SECONDS, INT64
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import Workload

_FIELD = "activeDeadlineSeconds"
_KUEUE_LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
# Kueue's v1beta1 misspells it.
_ALREADY_RUN = ("accumulatedPastExecutionTimeSeconds", "accumulatedPastExexcutionTimeSeconds")
_TIMES: Final = ("time_limit", "end_time", "expected_duration")


class Deadline(NamedTuple):
    """A controller stops all of an object's pods this long after it starts the object."""

    seconds: int
    since: Timestamp | None = None
    """When it did start it, if that is known."""


def add_deadline(workload: Workload, deadline: Deadline | None) -> None:
    """Waiting uses a deadline up, so it is both a limit and, once it has begun, an end."""
    if deadline is None or deadline.seconds > DURATION_SECONDS:
        return
    stated = Workload(time_limit=Duration(seconds=max(1, deadline.seconds)))
    if deadline.since:
        stated.end_time.seconds = deadline.since.seconds + deadline.seconds
    tighten(workload, stated)


def add_kueue_label(workload: Workload, manifest: Manifest) -> None:
    if seconds := manifest.labels.integer(_KUEUE_LABEL, 1):
        add_deadline(workload, Deadline(seconds))


def tighten(workload: Workload, other: Workload) -> None:
    """Gives it the other's times, where those are shorter than its own."""
    for name in (name for name in _TIMES if other.HasField(name)):
        own, stated = getattr(workload, name), getattr(other, name)
        # Kueue's record of running work has allowed for the wait before its limits began.
        is_settled = name == "time_limit" and workload.HasField("running")
        is_shorter = stated.ToNanoseconds() < own.ToNanoseconds() and not is_settled
        if is_shorter or not workload.HasField(name):
            own.CopyFrom(stated)


def of_last_to_end(jobs: Sequence[Workload]) -> Workload:
    """The times of a group that lasts as long as any of these jobs does."""
    longest = Workload()
    for name in _TIMES:
        if all(job.HasField(name) for job in jobs):
            last = max((getattr(job, name) for job in jobs), key=lambda t: t.ToNanoseconds())
            getattr(longest, name).CopyFrom(last)
    return longest


def _stated(holder: Fields, key: str = _FIELD) -> int | None:
    return holder.integer(key, 0, INT64)


def _since_start(manifest: Manifest, holder: Fields, more: int = 0) -> Deadline | None:
    """`holder` has the deadline and `suspend`. A suspension resets it, some time after it ends."""
    if (seconds := _stated(holder)) is None:
        return None
    is_reset = (
        holder.flag("suspend")
        or "Suspended" in manifest.conditions()
        or manifest.status.text("jobDeploymentStatus") in ("Suspending", "Suspended", "Retrying")
    )
    return Deadline(
        seconds + more, None if is_reset else manifest.status.read("startTime", as_time)
    )


def of_job(job: Manifest) -> Deadline | None:
    """Not that of its template, which ends one pod that the Job then replaces."""
    return _since_start(job, job.spec)


def of_pod(pod: Manifest) -> Deadline | None:
    """For a pod that is a workload by itself. It counts from when the pod starts on its node."""
    return in_field(pod.spec)


def in_field(holder: Fields, key: str = _FIELD) -> Deadline | None:
    return None if (seconds := _stated(holder, key)) is None else Deadline(seconds)


def of_job_set(job_set: Manifest) -> Deadline | None:
    """That of its longest Job, if all have one, all start together and none is restarted."""
    spec, policy = job_set.spec, job_set.spec.child("failurePolicy")
    jobs = spec.children("replicatedJobs")
    each = [_stated(job.child("template").child("spec")) for job in jobs]
    if None in each or policy.count("maxRestarts", 0) or policy.sequence("rules"):
        return None
    in_order = spec.child("startupPolicy").text("startupPolicyOrder") == "InOrder"
    if in_order or any(job.sequence("dependsOn") for job in jobs):
        return None
    return Deadline(max(seconds or 0 for seconds in each))


def of_kubeflow_job(job: Manifest) -> Deadline | None:
    return _since_start(job, job.spec.child("runPolicy"))


def of_mpi_job(job: Manifest) -> Deadline | None:
    """The deadline is its launcher's, so it is no limit on workers that the launcher waits for."""
    waits = job.spec.text("launcherCreationPolicy") == "WaitForWorkersReady"
    return None if waits else of_kubeflow_job(job)


def of_ray_job(job: Manifest) -> Deadline | None:
    """Its cluster outlives it, by a time to live or else for good."""
    if not job.spec.flag("shutdownAfterJobFinishes"):
        return None
    return _since_start(job, job.spec, job.spec.count("ttlSecondsAfterFinished", 0))


def of_kueue_workload(record: Manifest) -> Deadline | None:
    """What earlier admissions have left of its maximum, counted from when it got its quota."""
    if not (most := record.spec.integer("maximumExecutionTimeSeconds", 1)):
        return None
    left = most - max(record.status.count(key, 0) for key in _ALREADY_RUN)
    conditions = record.conditions()
    reserved, admitted = (
        conditions[kind].read("lastTransitionTime", as_time) if kind in conditions else None
        for kind in ("QuotaReserved", "Admitted")
    )
    # Kueue's clock starts only once the admission checks have passed.
    checking = max(0, admitted.seconds - reserved.seconds) if reserved and admitted else 0
    return Deadline(left + checking)
