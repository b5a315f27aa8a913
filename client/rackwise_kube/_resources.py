"""The kinds that the bridge lists and watches. The shipped RBAC roles grant just these."""

from typing import NamedTuple


class Resource(NamedTuple):
    group: str
    plural: str
    kind: str
    custom: bool = False
    """Its CRD may be absent, or come and go, and its version is discovered."""
    optional: bool = False
    """Without the right to read it the bridge runs on, and holds back what depends on it."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


_KUEUE = "kueue.x-k8s.io"

NODES = Resource("", "nodes", "Node")
NAMESPACES = Resource("", "namespaces", "Namespace")
PODS = Resource("", "pods", "Pod")
JOBS = Resource("batch", "jobs", "Job")
JOB_SETS = Resource("jobset.x-k8s.io", "jobsets", "JobSet", custom=True)
KUEUE_WORKLOADS = Resource(_KUEUE, "workloads", "Workload", custom=True)
POD_GROUPS = Resource("scheduling.volcano.sh", "podgroups", "PodGroup", custom=True)
CLAIMS = Resource("", "persistentvolumeclaims", "PersistentVolumeClaim", optional=True)
VOLUMES = Resource("", "persistentvolumes", "PersistentVolume", optional=True)

DEFINE_GANGS = (JOBS, JOB_SETS, KUEUE_WORKLOADS, POD_GROUPS)

MIRRORED = (
    NODES,
    NAMESPACES,
    Resource("scheduling.k8s.io", "priorityclasses", "PriorityClass"),
    Resource(_KUEUE, "topologies", "Topology", custom=True),
    Resource(_KUEUE, "resourceflavors", "ResourceFlavor", custom=True),
    Resource(_KUEUE, "clusterqueues", "ClusterQueue", custom=True),
    Resource(_KUEUE, "cohorts", "Cohort", custom=True),
    Resource(_KUEUE, "localqueues", "LocalQueue", custom=True),
    Resource(_KUEUE, "workloadpriorityclasses", "WorkloadPriorityClass", custom=True),
    Resource("topology.volcano.sh", "hypernodes", "HyperNode", custom=True),
    Resource(POD_GROUPS.group, "queues", "Queue", custom=True),
    PODS,
    *DEFINE_GANGS,
)
