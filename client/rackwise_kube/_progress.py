"""How many pods a gang needs now: only those that its controllers will still make count."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from rackwise import Workload
from rackwise_kube._definitions import ReplicatedJob
from rackwise_kube._jobs import Job
from rackwise_kube._members import Member, seconds
from rackwise_kube._resources import GROUPS


@dataclass
class Progress:
    absent: Counter[str] = field(default_factory=Counter)
    """By pod set, the pods of the spec that are over, or whose turn has not come."""
    ended: int = 0
    """How many pods are over for good."""
    wanted: dict[str, int] = field(default_factory=dict)
    """By uid, how many pods each Job whose turn has come wants now."""
    draining: bool = False
    """Some Job would not replace the pods that it lost."""


def measure(
    members: Collection[Member], jobs: Collection[Job], parts: Mapping[str, ReplicatedJob]
) -> Progress:
    """`parts` are a JobSet's, by pod set."""
    live = Counter(m.controller.uid for m in members if not (m.succeeded or m.pod.terminating))
    succeeded = Counter(member.controller.uid for member in members if member.succeeded)
    progress = Progress()
    for job in jobs if parts else _of_this_run(jobs):
        if not job.deleting:
            wanted = progress.wanted[job.uid] = job.remaining(succeeded[job.uid], live[job.uid])
            progress.absent[job.template.pod.pod_set] += max(0, job.size - wanted)
            progress.ended += job.ended(succeeded[job.uid])
            progress.draining |= job.is_draining(succeeded[job.uid]) and wanted > 0
    for member in members:
        maker = member.controller
        # Those that an earlier Job left behind do not count.
        is_current = maker.uid in live or (member.definer not in GROUPS.values() and not jobs)
        if member.succeeded and maker.uid not in progress.wanted and is_current:
            progress.absent[member.pod.pod_set] += 1
            progress.ended += 1
    for name, part in parts.items():
        progress.absent[name] = max(progress.absent[name], part.succeeded * part.size)

    started = {member.pod.pod_set for member in members}
    started |= {job.template.pod.pod_set for job in jobs if not job.suspended}
    over = {name for name, p in parts.items() if progress.absent[name] >= p.replicas * p.size}
    # Replicated jobs that wait for the same others start together.
    due = {p.after for name, p in parts.items() if name in started or p.after <= over}
    for name, part in parts.items():
        if part.after not in due:
            progress.absent[name] = part.replicas * part.size
            for job in jobs:
                if job.template.pod.pod_set == name:
                    progress.wanted.pop(job.uid, None)
    return progress


def _of_this_run(jobs: Collection[Job]) -> list[Job]:
    """A PodGroup may be used again, by Jobs that were made after the earlier ones had ended."""
    begun = min((job.template.created for job in jobs if job.ended_at is None), default=0.0)
    return [job for job in jobs if job.ended_at is None or job.ended_at > begun]


def declared_minimum(workload: Workload) -> int:
    return workload.min_count or sum(
        pods.min_count if pods.HasField("min_count") else pods.count for pods in workload.pod_sets
    )


def started_with(members: Collection[Member], progress: Progress, generation: int) -> int | None:
    """How many pods a running gang needs to stay whole, whatever it has grown to; else None.

    That is the minimum that its pods were bound under, less those that have ended since.
    """
    if not (staying := [member for member in members if member.stays]):
        return None
    if records := [member.bound_as for member in staying if member.bound_as]:
        size = max(1, max(record.size for record in records) - progress.ended)
        # After an edit it may have shrunk and grown again, so what runs is taken to be whole.
        is_edited = any(record.generation != generation for record in records)
        return min(size, len(staying)) if is_edited else size
    # Someone else bound them, so go by the pods that existed then.
    bound_at = max(max(m.created, seconds(m.scheduled.get("lastTransitionTime"))) for m in staying)
    return sum(m.created <= bound_at and not (m.succeeded or m.pod.terminating) for m in members)
