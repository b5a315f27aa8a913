"""The kinds that the bridge lists and watches. The shipped RBAC roles grant just these."""

from typing import NamedTuple

from rackwise.manifests import _kai
from rackwise.manifests._dra import _objects as dra
from rackwise.manifests._kinds._pod_groups import GROUP_KINDS
from rackwise.manifests._manifest import POD_GROUP, VOLCANO_JOB, Type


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
POD_GROUPS = Resource(POD_GROUP.group, "podgroups", "PodGroup", custom=True)
BUDGETS = Resource("policy", "poddisruptionbudgets", "PodDisruptionBudget", optional=True)
CLAIMS = Resource("", "persistentvolumeclaims", "PersistentVolumeClaim", optional=True)
VOLUMES = Resource("", "persistentvolumes", "PersistentVolume", optional=True)
STORAGE_CLASSES = Resource("storage.k8s.io", "storageclasses", "StorageClass", optional=True)
STORAGE = (CLAIMS, VOLUMES, STORAGE_CLASSES)


def resource_of(found: Type, plural: str) -> Resource:
    """Only the kinds that the bridge was first released with must be readable."""
    released = {Type(each.group, each.kind): each for each in (JOBS, JOB_SETS, POD_GROUPS)}
    is_custom = found.group not in ("apps", "batch")
    return released.get(found) or Resource(found.group, plural, found.kind, is_custom, True)


GROUPS = {found: resource_of(found, "podgroups") for found in GROUP_KINDS}
"""The PodGroups of every scheduler."""
VOLCANO_JOBS = resource_of(VOLCANO_JOB, "jobs")
"""Only for their limits and estimates. Their PodGroups define the gangs."""
RESOURCE_CLAIMS = resource_of(dra.CLAIM, "resourceclaims")
DEVICE_KINDS = {
    RESOURCE_CLAIMS: dra.CLAIM,
    resource_of(dra.TEMPLATE, "resourceclaimtemplates"): dra.TEMPLATE,
    resource_of(dra.SLICE, "resourceslices"): dra.SLICE,
    resource_of(dra.CLASS, "deviceclasses"): dra.CLASS,
    resource_of(dra.TAINT_RULE, "devicetaintrules"): dra.TAINT_RULE,
    resource_of(dra.COMPUTE_DOMAIN, "computedomains"): dra.COMPUTE_DOMAIN,
}
DEFINE_GANGS = (JOBS, JOB_SETS, KUEUE_WORKLOADS, *GROUPS.values())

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
    resource_of(_kai.TOPOLOGY, "topologies"),
    resource_of(_kai.QUEUE, "queues"),
    VOLCANO_JOBS,
    *STORAGE,
    *DEVICE_KINDS,
    PODS,
    *DEFINE_GANGS,
)
