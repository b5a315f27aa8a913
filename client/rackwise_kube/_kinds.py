"""The kinds of workload that can be stopped without failing them, and the field that does it."""

from typing import NamedTuple

from rackwise_kube._api import Json
from rackwise_kube._resources import JOB_SETS, JOBS, KUEUE_WORKLOADS, Resource


class WorkloadKind(NamedTuple):
    resource: Resource
    suspend_path: tuple[str, ...] = ("spec", "suspend")
    suspend_value: bool = True
    """The value of that field while the workload is suspended."""

    def is_suspended(self, manifest: Json) -> bool:
        return lookup(manifest, self.suspend_path) is self.suspend_value

    def suspend_patch(self, suspended: bool) -> Json:
        patch: Json = {self.suspend_path[-1]: suspended == self.suspend_value}
        for key in reversed(self.suspend_path[:-1]):
            patch = {key: patch}
        return patch


def lookup(value: object, path: tuple[str, ...]) -> object:
    """None if it is absent. A custom resource may hold anything."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _optional(group: str, kind: str) -> Resource:
    return Resource(group, f"{kind.lower()}s", kind, custom=True, optional=True)


_KUBEFLOW_KINDS = ("JAXJob", "MPIJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob")

WORKLOAD_KINDS = {
    kind.resource: kind
    for kind in (
        WorkloadKind(JOBS),
        WorkloadKind(JOB_SETS),
        # Kueue suspends the job of an inactive Workload, and queues it again once it is active.
        WorkloadKind(KUEUE_WORKLOADS, ("spec", "active"), suspend_value=False),
        WorkloadKind(_optional("trainer.kubeflow.org", "TrainJob")),
        *(
            WorkloadKind(_optional("kubeflow.org", kind), ("spec", "runPolicy", "suspend"))
            for kind in _KUBEFLOW_KINDS
        ),
    )
}
