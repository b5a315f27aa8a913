"""The treatment of each label and annotation of a scheduler's own group."""

from rackwise.manifests._treatments import Ignored, Marks, Misplaced, Open, Refused, Treatment


def _group(prefix: str, honoured: str = "", harmless: str = "", **others: Treatment) -> Marks:
    """The marks under one prefix. A keyword's underscores stand for hyphens."""
    marks = Marks()
    marks.fields = {
        f"{prefix}/{name.replace('_', '-')}": treatment
        for name, treatment in Marks(honoured, harmless, **others).fields.items()
    }
    return marks


def _is_not_whole(value: object, _: object) -> bool:
    return not (str(value).isascii() and str(value).isdigit() and len(str(value)) < 10)


def is_strict_numa(value: object, _: object) -> bool:
    return value in ("restricted", "single-numa-node")


_TOPOLOGY = (
    "podset-required-topology podset-preferred-topology podset-unconstrained-topology "
    "podset-group-name podset-slice-required-topology podset-slice-size "
    "podset-slice-required-topology-constraints"
)
_KUEUE = _group(
    "kueue.x-k8s.io",
    "queue-name priority-class job-min-parallelism pod-group-name pod-group-total-count "
    "pod-group-pod-index podset workload prebuilt-workload-name admission-gated-by "
    "workload-slice-name workload-slice-replacement-for workload-allowed-resource-flavors "
    "max-exec-time-seconds",
    harmless="cluster-queue-name local-queue-name managed job-uid job-owner-gvk job-owner-name "
    "role-hash is-group-workload retriable-in-group pod-group-serving pod-suspending-parent "
    "pod-group-pod-index-label pod-index-offset component-workload-index elastic-job "
    "job-completions-equal-parallelism stopping tas "
    "safe-to-forcefully-delete raycluster-generation raycluster-podset-replica-sizes "
    "multikueue-origin multikueue-origin-uid multikueue-worker-workload-pod",
    priority_boost=Ignored("a priority boost"),
    pod_group_fast_admission=Ignored("admitting a pod group on its first pod"),
    concurrent_admission_parent=Refused("concurrent admission"),
)
_TASK_TOPOLOGY = Ignored("affinity between tasks")
_JOB_BUDGET = Ignored("a job's own disruption budget")
_DEVICE_CHOICE = Refused("a choice of GPU cards")
_VOLCANO = _group(
    "volcano.sh",
    "job-name task-spec task-index preemptable group-eviction-policy cooldown-time "
    "network-topology-mode",
    harmless="job-namespace job-version job-type job-retry-count queue-name template-uid "
    "partition-id job-allocated-hypernode createdByJobFlow createdByJobTemplate closed-by-parent "
    "cronjob-scheduled-timestamp controller-out-of-sync network-topology-source topology-decision "
    "bind-phase bind-time predicate-time devices-to-allocate gpu-index vgpu-ids-new vgpu-node "
    "vgpu-time qos-level enable-quota-burst quota-burst-time network-bandwidth-rate",
    network_topology_highest_tier=Refused("a highest tier that is no number", _is_not_whole),
    numa_topology_policy=Refused("a NUMA policy", is_strict_numa),
    nodegroup_resource_limits=Refused("limits for each node group"),
    vgpu_use_gpuuuid=_DEVICE_CHOICE,
    vgpu_nouse_gpuuuid=_DEVICE_CHOICE,
    vgpu_mode=_DEVICE_CHOICE,
    vgpu_podgroup_policy=_DEVICE_CHOICE,
    task_topology=_TASK_TOPOLOGY,
    task_topology_affinity=_TASK_TOPOLOGY,
    task_topology_anti_affinity=_TASK_TOPOLOGY,
    task_topology_task_order=_TASK_TOPOLOGY,
    task_priority=Ignored("a task's own priority"),
    jdb_min_available=_JOB_BUDGET,
    jdb_max_unavailable=_JOB_BUDGET,
    revocable_zone=Ignored("a revocable zone"),
    sla_waiting_time=Ignored("a limit on waiting"),
    hierarchy=Ignored("a hierarchy in annotations"),
    hierarchy_weights=Ignored("a hierarchy in annotations"),
    resource_strategy_scoring_type=Ignored("a pod's own scoring of nodes"),
    resource_strategy_weight=Ignored("a pod's own scoring of nodes"),
) | _group(
    "scheduling.volcano.sh",
    "group-name queue-name group-min-member",
    harmless="queue-allocation-gate",
    group_min_resources=Ignored("minimum resources in an annotation"),
)
_JOB_SET = _group(
    "jobset.sigs.k8s.io",
    "jobset-name replicatedjob-name replicatedjob-replicas job-index",
    harmless="jobset-uid global-replicas job-global-index job-key coordinator group-name "
    "group-replicas job-group-index restart-attempt job-restart-attempt in-place-restart-attempt "
    "disable-in-place-restart priority",
) | _group(
    "alpha.jobset.sigs.k8s.io",
    "exclusive-topology node-selector",
    harmless="namespaced-job no-schedule",
)
_KAI = _group(
    "kai.scheduler",
    "queue subgroup-name preemptibility preemption-delay batch-min-member segment-size "
    "topology-required-placement topology-preferred-placement "
    "segment-topology-required-placement segment-topology-preferred-placement",
    harmless="topology segment-topology top-owner-metadata last-start-timestamp skip-podgrouper "
    "last-eviction-timestamp stale-podgroup-timestamp staleness-grace-period",
    node_pool=Ignored("KAI's node pools"),
)
_HAMI = _group(
    "nvidia.com",
    use_gputype=_DEVICE_CHOICE,
    nouse_gputype=_DEVICE_CHOICE,
    use_gpuuuid=_DEVICE_CHOICE,
    nouse_gpuuuid=_DEVICE_CHOICE,
    numa_bind=_DEVICE_CHOICE,
    vgpu_mode=_DEVICE_CHOICE,
)
_OWN = _group(
    "rackwise",
    "strategy eviction-cost min-runtime movable time-limit end-time expected-duration "
    "default-time-limit",
    harmless="bound-as steered-to suspended suspended-pods",
)

_ANYWHERE = _KUEUE | _VOLCANO | _JOB_SET | _KAI | _OWN | _group("scheduling.k8s.io", "group-name")
_ON_THE_TEMPLATE = Misplaced("the pod template's annotations")
MARKS = _ANYWHERE | _group(
    "kueue.x-k8s.io", "", "", **dict.fromkeys(_TOPOLOGY.split(), _ON_THE_TEMPLATE)
)
POD_ANNOTATIONS = _ANYWHERE | _HAMI | _group("kueue.x-k8s.io", _TOPOLOGY)
# People name the levels of their network with labels in these groups, so a Node's are open.
NODE_MARKS = Open() | _group(
    "volcano.sh",
    revocable_zone=Ignored("a revocable zone"),
    oversubscription=Ignored("oversubscription"),
)
