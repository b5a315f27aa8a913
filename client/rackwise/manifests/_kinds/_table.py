"""The kinds of workload that Rackwise knows: one entry each."""

from rackwise.manifests import _jobs, _volcano
from rackwise.manifests._kinds._kind import Finished, Suspend, WorkloadKind
from rackwise.manifests._manifest import JOB, JOB_SET, VOLCANO_JOB

KINDS = {
    kind.type: kind
    for kind in (
        WorkloadKind(
            type=JOB,
            plural="jobs",
            parts=_jobs.job_parts,
            finished=Finished(("Complete", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(
            type=JOB_SET,
            plural="jobsets",
            parts=_jobs.job_set_parts,
            finished=Finished(("Completed", "Failed")),
            suspend=Suspend(),
        ),
        WorkloadKind(type=VOLCANO_JOB, plural="jobs", read=_volcano.job),
    )
}
