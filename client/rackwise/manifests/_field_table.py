"""The treatment of each field of each kind. docs/files.md shows what is refused and ignored.

A shape lists the fields that are honoured, then those that cannot change an answer, then the rest.
Pod templates are checked apart, as `POD_TEMPLATE`, so that those of every kind of workload are.
"""

from rackwise.manifests._gpu_dialects import REGISTERED
from rackwise.manifests._manifest import (
    JOB,
    JOB_SET,
    KUEUE_WORKLOAD,
    POD,
    POD_GROUP,
    VOLCANO_JOB,
    Type,
)
from rackwise.manifests._mark_table import MARKS, NODE_MARKS, POD_ANNOTATIONS, is_strict_numa
from rackwise.manifests._treatments import Ignored, Open, Refused, Shape

UNREAD_CLAIMS = "resource claims"
"""A pod's are refused until `_dra` has counted them, which takes the cluster's devices."""
UNREAD_PART = "part of a GPU"
"""Likewise, until `_gpu_parts` has counted it."""
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def _metadata(labels: Shape = MARKS, annotations: Shape = MARKS) -> Shape:
    return Shape(
        "name generateName namespace uid generation creationTimestamp deletionTimestamp "
        "ownerReferences resourceVersion",
        harmless="finalizers managedFields selfLink deletionGracePeriodSeconds",
        labels=labels,
        annotations=annotations,
    )


def _object(spec: Shape | None = None) -> Shape:
    top = Shape("apiVersion kind status", metadata=_metadata())
    return top | Shape(spec=spec) if spec else top


def _rules(required: Shape, preferred: str) -> Shape:
    return Shape("", "", **{_REQUIRED: required}) | Shape(
        "", "", **{_PREFERRED: Ignored(preferred)}
    )


_REQUIREMENT = Shape("key operator values")
_SELECTOR = Shape("matchLabels", matchExpressions=_REQUIREMENT)
_TAINT = Shape("key value effect", harmless="timeAdded")
_TOLERATION = Shape("key operator value effect", harmless="tolerationSeconds")
_AMOUNTS = Open(
    "",
    "",
    **{name: Refused(UNREAD_PART) for dialect in REGISTERED for name in sorted(dialect.requested)},
    **{"volcano.sh/gpu-memory": Refused("Volcano's older gpu-memory")},
)
_RESOURCES = Shape("claims", requests=_AMOUNTS, limits=_AMOUNTS)
_CONTAINER = Shape(
    "name restartPolicy",
    harmless="image command args workingDir envFrom env resizePolicy restartPolicyRules "
    "volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle stdin "
    "stdinOnce tty terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext",
    resources=_RESOURCES,
    ports=Shape("hostPort containerPort protocol", harmless="name hostIP"),
)
_TERM = Shape(matchExpressions=_REQUIREMENT, matchFields=_REQUIREMENT)
_POD_TERM = Shape(
    "topologyKey namespaces matchLabelKeys mismatchLabelKeys",
    labelSelector=_SELECTOR,
    namespaceSelector=_SELECTOR,
)
_POD_SPEC = Shape(
    "nodeName nodeSelector priority priorityClassName preemptionPolicy overhead runtimeClassName "
    "schedulerName schedulingGates schedulingGroup volumes hostNetwork activeDeadlineSeconds",
    harmless="ephemeralContainers restartPolicy terminationGracePeriodSeconds dnsPolicy dnsConfig "
    "serviceAccountName serviceAccount automountServiceAccountToken hostPID "
    "hostIPC hostUsers shareProcessNamespace securityContext imagePullSecrets hostname subdomain "
    "hostAliases hostnameOverride setHostnameAsFQDN readinessGates enableServiceLinks os "
    "evictionResponders",
    affinity=Shape(
        nodeAffinity=_rules(Shape(nodeSelectorTerms=_TERM), "preferred node affinity"),
        podAffinity=_rules(_POD_TERM, "preferred pod affinity"),
        podAntiAffinity=_rules(_POD_TERM, "preferred pod anti-affinity"),
    ),
    topologySpreadConstraints=Shape(
        "topologyKey maxSkew minDomains matchLabelKeys nodeAffinityPolicy nodeTaintsPolicy",
        labelSelector=_SELECTOR,
        whenUnsatisfiable=Ignored("a preferred spread", lambda then, _: then == "ScheduleAnyway"),
    ),
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resourceClaims=Refused(UNREAD_CLAIMS),
    workloadRef=Refused("a workloadRef"),
    resources=_RESOURCES,
    tolerations=_TOLERATION,
)
POD_TEMPLATE = Shape(
    "apiVersion kind status", metadata=_metadata(annotations=POD_ANNOTATIONS), spec=_POD_SPEC
)

_OWN_CONTROLLERS = ("kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller")
_MANAGED_BY = Refused("another controller (managedBy)", lambda by, _: by not in _OWN_CONTROLLERS)
_JOB_SPEC = Shape(
    "parallelism completions template activeDeadlineSeconds",
    harmless="suspend completionMode podFailurePolicy successPolicy selector "
    "backoffLimit backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished "
    "podReplacementPolicy",
    managedBy=_MANAGED_BY,
    scheduling=Shape(
        schedulingPolicy=Ignored("a Job's schedulingPolicy"),
        disruptionMode=Ignored("a Job's disruptionMode"),
        schedulingConstraints=Refused("a Job's schedulingConstraints"),
        resourceClaims=Refused("resource claims of a whole group"),
    ),
)
_JOB_SET_SPEC = Shape(
    "failurePolicy",
    harmless="suspend network successPolicy startupPolicy coordinator ttlSecondsAfterFinished",
    managedBy=_MANAGED_BY,
    volumeClaimPolicies=Ignored("the volumes that a JobSet makes"),
    replicatedJobs=Shape(
        "name replicas", harmless="groupName dependsOn", template=_object(_JOB_SPEC)
    ),
)

_KUEUE = KUEUE_WORKLOAD.group
_POOL = Shape(
    fairSharing=Shape("weight"),
    resourceGroups=Shape(
        "coveredResources",
        flavors=Shape("name", resources=Shape("name nominalQuota borrowingLimit lendingLimit")),
    ),
)
_DRAIN = Ignored("the draining of a stopped queue", lambda policy, _: policy == "HoldAndDrain")
_CLUSTER_QUEUE = _POOL | Shape(
    "cohort cohortName queueingStrategy admissionChecks",
    stopPolicy=_DRAIN,
    namespaceSelector=_SELECTOR,
    flavorFungibility=Shape("whenCanBorrow whenCanPreempt preference"),
    preemption=Shape(
        "withinClusterQueue reclaimWithinCohort",
        borrowWithinCohort=Shape("policy maxPriorityThreshold"),
    ),
    admissionChecksStrategy=Shape(admissionChecks=Shape("name onFlavors")),
    admissionScope=Shape(
        admissionMode=Ignored(
            "an order among LocalQueues by past usage",
            lambda mode, _: mode != "NoAdmissionFairSharing",
        )
    ),
    concurrentAdmissionPolicy=Ignored("concurrent admission"),
)
_WORKLOAD = Shape(
    "queueName active priority priorityClassName priorityClassRef priorityClassSource "
    "preemptionGates maximumExecutionTimeSeconds",
    podSets=Shape(
        "name count minCount template",
        topologyRequest=Shape(
            "required preferred unconstrained podSetGroupName podSetSliceSize "
            "podSetSliceRequiredTopology podsetSliceRequiredTopologyConstraints",
            harmless="podIndexLabel subGroupIndexLabel subGroupCount",
        ),
    ),
)
_BOTH_STRATEGIES = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
KUEUE_CONFIGURATION = Shape(
    "apiVersion kind manageJobsWithoutQueueName managedJobsNamespaceSelector",
    harmless="metadata namespace webhook leaderElection metrics health pprofBindAddress controller "
    "tls internalCertManagement clientConnection integrations multiKueue objectRetentionPolicies "
    "visibilityServer queueVisibility",
    waitForPodsReady=Shape(
        "requeuingStrategy",
        harmless="enable timeout recoveryTimeout",
        blockAdmission=Ignored("admitting one workload at a time"),
    ),
    fairSharing=Shape(
        "enable",
        preemptionStrategies=Ignored(
            "a choice of fair-sharing strategies", lambda chosen, _: chosen != _BOTH_STRATEGIES
        ),
    ),
    resources=Shape(
        "excludeResourcePrefixes quotaCheckStrategy deviceClassMappings",
        transformations=Ignored("resource transformations"),
    ),
    admissionFairSharing=Shape(
        "usageHalfLifeTime",
        harmless="usageSamplingInterval",
        resourceWeights=Ignored("weights on the past usage of resources"),
    ),
    featureGates=Ignored("feature gates"),
)

_NETWORK = Shape("mode highestTierAllowed highestTierName")
_GROUPS = Shape(_REQUIRED, "", **{_PREFERRED: Ignored("a preference among node groups")})
_VOLCANO_QUEUE = Shape(
    "parent weight priority reclaimable deserved capability dequeueStrategy",
    harmless="type",
    guarantee=Shape("resource"),
    affinity=Shape(nodeGroupAffinity=_GROUPS, nodeGroupAntiAffinity=_GROUPS),
    extendClusters=Ignored("other clusters"),
)
_POD_GROUP = Shape(
    "queue priorityClassName minMember minTaskMember minResources",
    networkTopology=_NETWORK,
    subGroupPolicy=Shape(
        "name subGroupSize minSubGroups matchLabelKeys",
        labelSelector=_SELECTOR,
        networkTopology=_NETWORK,
    ),
)
_VOLCANO_JOB = Shape(
    "queue priorityClassName minAvailable runningEstimate",
    harmless="schedulerName policies plugins maxRetry ttlSecondsAfterFinished minSuccess",
    volumes=Ignored("a Volcano Job's own volumes"),
    networkTopology=_NETWORK,
    tasks=Shape(
        "name replicas minAvailable template",
        harmless="policies maxRetry dependsOn",
        topologyPolicy=Refused("a NUMA policy", is_strict_numa),
        partitionPolicy=Shape(
            "totalPartitions partitionSize minPartitions", networkTopology=_NETWORK
        ),
    ),
)

_KAI_AMOUNTS = Shape("quota limit overQuotaWeight")
_KAI_QUEUE = Shape(
    "parentQueue priority preemptMinRuntime reclaimMinRuntime",
    harmless="displayName",
    resources=Shape(cpu=_KAI_AMOUNTS, gpu=_KAI_AMOUNTS, memory=_KAI_AMOUNTS),
)
_KAI_LEVELS = Shape("topology requiredTopologyLevel preferredTopologyLevel")
_KAI_POD_GROUP = Shape(
    "minMember minSubGroup queue priorityClassName preemptibility preemptionDelay",
    harmless="markUnschedulable schedulingBackoff stalenessGracePeriod parallelism completions "
    "backoffLimit",
    topologyConstraint=_KAI_LEVELS,
    subGroups=Shape("name parent minMember minSubGroup", topologyConstraint=_KAI_LEVELS),
)
_COSCHEDULING_GROUP = Shape(
    "minMember",
    harmless="scheduleTimeoutSeconds",
    minResources=Ignored("a PodGroup's minResources"),
)
_UPSTREAM_GROUP = Shape(
    "disruptionMode priority priorityClassName",
    harmless="podGroupTemplateRef workloadRef",
    schedulingPolicy=Shape("basic", gang=Shape("minCount")),
    schedulingConstraints=Shape(
        topology=Refused(
            "more than one topology constraint", lambda keys, _: isinstance(keys, list) and keys[1:]
        )
    ),
    resourceClaims=Refused("resource claims of a whole group"),
    parentCompositePodGroupName=Refused("a parent CompositePodGroup"),
)

_DRA = "resource.k8s.io"
_SELECTORS = Shape(cel=Shape("expression"))
_DEVICE_REQUEST = Shape(
    "deviceClassName allocationMode count adminAccess tolerations capacity", selectors=_SELECTORS
)
_DEVICE_CLAIM = Shape(
    devices=Shape(
        "constraints",
        harmless="config",
        requests=_DEVICE_REQUEST
        | Shape("firstAvailable", harmless="name", exactly=_DEVICE_REQUEST),
    )
)

OTHER_KIND = Open(metadata=_metadata())
"""For a kind with no entry."""
TABLE = {
    Type("", "Node"): Shape(
        "apiVersion kind",
        metadata=_metadata(NODE_MARKS, NODE_MARKS),
        spec=Shape(
            "unschedulable",
            harmless="podCIDR podCIDRs providerID configSource externalID",
            taints=_TAINT,
            podPreemptionPolicy=Ignored("a node's podPreemptionPolicy"),
        ),
        status=Shape(
            "allocatable capacity conditions",
            harmless="phase addresses daemonEndpoints nodeInfo images volumesInUse volumesAttached "
            "config runtimeHandlers features declaredFeatures",
        ),
    ),
    Type("scheduling.k8s.io", "PriorityClass"): _object()
    | Shape("value globalDefault preemptionPolicy", harmless="description"),
    Type("", "LimitRange"): _object(
        Shape(limits=Shape("type min max default defaultRequest maxLimitRequestRatio"))
    ),
    Type("", "ResourceQuota"): _object(
        Shape(
            "hard",
            scopes=Ignored("a ResourceQuota with scopes"),
            scopeSelector=Ignored("a ResourceQuota with scopes"),
        )
    ),
    Type("node.k8s.io", "RuntimeClass"): _object()
    | Shape(
        harmless="handler",
        overhead=Shape("podFixed"),
        scheduling=Shape("nodeSelector", tolerations=_TOLERATION),
    ),
    Type("policy", "PodDisruptionBudget"): _object(
        Shape("minAvailable maxUnavailable unhealthyPodEvictionPolicy", selector=_SELECTOR)
    ),
    Type(_DRA, "DeviceClass"): _object(
        Shape("extendedResourceName", harmless="config", selectors=_SELECTORS)
    ),
    Type(_DRA, "ResourceClaim"): _object(_DEVICE_CLAIM),
    Type(_DRA, "ResourceClaimTemplate"): _object(_object(_DEVICE_CLAIM)),
    POD: POD_TEMPLATE,
    JOB: _object(_JOB_SPEC),
    JOB_SET: _object(_JOB_SET_SPEC),
    Type(_KUEUE, "Topology"): _object(Shape(levels=Shape("nodeLabel"))),
    Type(_KUEUE, "ResourceFlavor"): _object(
        Shape("nodeLabels topologyName", nodeTaints=_TAINT, tolerations=_TOLERATION)
    ),
    Type(_KUEUE, "ClusterQueue"): _object(_CLUSTER_QUEUE),
    Type(_KUEUE, "Cohort"): _object(_POOL | Shape("parent parentName")),
    Type(_KUEUE, "LocalQueue"): _object(
        Shape("clusterQueue", harmless="fairSharing", stopPolicy=_DRAIN)
    ),
    Type(_KUEUE, "WorkloadPriorityClass"): _object() | Shape("value", harmless="description"),
    Type(f"config.{_KUEUE}", "Configuration"): KUEUE_CONFIGURATION,
    KUEUE_WORKLOAD: _object(_WORKLOAD),
    Type("topology.volcano.sh", "HyperNode"): _object(
        Shape(
            "tier tierName",
            members=Shape("type", selector=Shape("exactMatch regexMatch", labelMatch=_SELECTOR)),
        )
    ),
    Type(POD_GROUP.group, "Queue"): _object(_VOLCANO_QUEUE),
    POD_GROUP: _object(_POD_GROUP),
    VOLCANO_JOB: _object(_VOLCANO_JOB),
    Type("kai.scheduler", "Topology"): _object(Shape(levels=Shape("nodeLabel alias"))),
    Type("scheduling.run.ai", "Queue"): _object(_KAI_QUEUE),
    Type("scheduling.run.ai", "PodGroup"): _object(_KAI_POD_GROUP),
    Type("scheduling.x-k8s.io", "PodGroup"): _object(_COSCHEDULING_GROUP),
    Type("scheduling.k8s.io", "PodGroup"): _object(_UPSTREAM_GROUP),
}
