"""Finds fields that were meant to be read, but are misspelt or in the wrong place.

They get a note and no error, since a later Kubernetes may have a field that only looks like one.
"""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from rackwise.manifests._errors import show
from rackwise.manifests._manifest import (
    JOB,
    JOB_SET,
    KUEUE_WORKLOAD,
    POD,
    POD_GROUP,
    VOLCANO_JOB,
    Type,
)

Shape = dict[str, Any]
"""Fields and the shapes of their values: those that are read, and real ones that look like them."""

_MOST_COMPARED = 1000


def _shape(plain: str = "", /, **nested: Shape) -> Shape:
    return dict.fromkeys(plain.split()) | nested


_KUEUE = "kueue.x-k8s.io/"
_TOPOLOGY_MARKS = [
    f"{_KUEUE}podset-{name}"
    for name in (
        "required-topology",
        "preferred-topology",
        "unconstrained-topology",
        "group-name",
        "slice-required-topology",
        "slice-size",
        "slice-required-topology-constraints",
    )
]
_MARKS = _shape(
    f"{_KUEUE}queue-name {_KUEUE}priority-class {_KUEUE}job-min-parallelism {_KUEUE}pod-group-name "
    f"{_KUEUE}pod-group-total-count scheduling.k8s.io/group-name scheduling.volcano.sh/group-name "
    "scheduling.volcano.sh/queue-name volcano.sh/preemptable volcano.sh/group-eviction-policy "
    "rackwise/strategy rackwise/eviction-cost rackwise/min-runtime"
)
_NAMES = "name namespace generateName generation ownerReferences"
_METADATA = _shape(_NAMES, labels=_MARKS, annotations=_MARKS)
_POD_METADATA = _shape(_NAMES, labels=_MARKS, annotations=_MARKS | dict.fromkeys(_TOPOLOGY_MARKS))

_REQUIREMENT = _shape("key operator values")
_SELECTOR = _shape("matchLabels", matchExpressions=_REQUIREMENT)
_TAINT = _shape("key value effect")
_TOLERATION = _shape("key operator value effect")
_RESOURCES = _shape("requests limits")
_CONTAINER = _shape("restartPolicy restartPolicyRules", resources=_RESOURCES)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_AFFINITY = _shape(f"{_REQUIRED} preferredDuringSchedulingIgnoredDuringExecution")
_TERMS = _shape(nodeSelectorTerms=_shape(matchExpressions=_REQUIREMENT, matchFields=_REQUIREMENT))
_POD_SPEC = _shape(
    "nodeName nodeSelector priority priorityClassName preemptionPolicy overhead hostNetwork "
    "topologySpreadConstraints resourceClaims",
    containers=_CONTAINER,
    initContainers=_CONTAINER,
    resources=_RESOURCES,
    tolerations=_TOLERATION,
    affinity=_shape(
        nodeAffinity=_AFFINITY | {_REQUIRED: _TERMS},
        podAffinity=_AFFINITY,
        podAntiAffinity=_AFFINITY,
    ),
)
_POD = _shape(metadata=_POD_METADATA, spec=_POD_SPEC)
_JOB_SPEC = _shape("parallelism completions completionMode", template=_POD)
_POOL = _shape(
    fairSharing=_shape("weight"),
    resourceGroups=_shape(
        "coveredResources",
        flavors=_shape("name", resources=_shape("name nominalQuota borrowingLimit lendingLimit")),
    ),
)
_NETWORK = _shape("mode highestTierAllowed highestTierName")


def _object(spec: Shape, **others: Shape) -> Shape:
    return _shape(metadata=_METADATA, spec=spec, **others)


_KUEUE_GROUP = KUEUE_WORKLOAD.group
_SHAPES = {
    Type("", "Node"): _object(
        _shape("unschedulable", taints=_TAINT), status=_shape("allocatable capacity conditions")
    ),
    Type("scheduling.k8s.io", "PriorityClass"): _shape("value globalDefault preemptionPolicy"),
    POD: _POD,
    JOB: _object(_JOB_SPEC),
    JOB_SET: _object(_shape(replicatedJobs=_shape("name replicas", template=_object(_JOB_SPEC)))),
    Type(_KUEUE_GROUP, "Topology"): _object(_shape(levels=_shape("nodeLabel"))),
    Type(_KUEUE_GROUP, "ResourceFlavor"): _object(
        _shape("nodeLabels topologyName", nodeTaints=_TAINT, tolerations=_TOLERATION)
    ),
    Type(_KUEUE_GROUP, "ClusterQueue"): _object(
        _POOL
        | _shape(
            "cohort cohortName stopPolicy queueingStrategy",
            namespaceSelector=_SELECTOR,
            flavorFungibility=_shape("whenCanBorrow whenCanPreempt preference"),
            preemption=_shape(
                "withinClusterQueue reclaimWithinCohort",
                borrowWithinCohort=_shape("policy maxPriorityThreshold"),
            ),
        )
    ),
    Type(_KUEUE_GROUP, "Cohort"): _object(_POOL | _shape("parent parentName")),
    Type(_KUEUE_GROUP, "LocalQueue"): _object(_shape("clusterQueue stopPolicy")),
    Type(_KUEUE_GROUP, "WorkloadPriorityClass"): _shape("value"),
    KUEUE_WORKLOAD: _object(
        _shape(
            "queueName active priority priorityClassName priorityClassRef priorityClassSource",
            podSets=_shape(
                "name count minCount",
                template=_POD,
                topologyRequest=_shape(
                    "required preferred unconstrained podSetGroupName podSetSliceSize "
                    "podSetSliceRequiredTopology podsetSliceRequiredTopologyConstraints"
                ),
            ),
        )
    ),
    Type("topology.volcano.sh", "HyperNode"): _object(
        _shape("tier tierName", members=_shape("type", selector=_shape(labelMatch=_SELECTOR)))
    ),
    Type(POD_GROUP.group, "Queue"): _object(
        _shape(
            "parent weight priority reclaimable deserved capability affinity",
            guarantee=_shape("resource"),
        )
    ),
    POD_GROUP: _object(
        _shape(
            "queue priorityClassName minMember minTaskMember minResources",
            networkTopology=_NETWORK,
            subGroupPolicy=_shape(
                "name subGroupSize minSubGroups matchLabelKeys",
                labelSelector=_SELECTOR,
                networkTopology=_NETWORK,
            ),
        )
    ),
    VOLCANO_JOB: _object(
        _shape(
            "queue priorityClassName minAvailable",
            networkTopology=_NETWORK,
            tasks=_shape(
                "name replicas minAvailable",
                template=_POD,
                partitionPolicy=_shape(
                    "totalPartitions partitionSize minPartitions", networkTopology=_NETWORK
                ),
            ),
        )
    ),
}
_HOMES = {
    **dict.fromkeys(_TOPOLOGY_MARKS, "the pod template's annotations"),
    **dict.fromkeys(("nodeSelector", "tolerations", "affinity"), "the pod's spec"),
    **dict.fromkeys(("requests", "limits"), "a container's resources"),
    **dict.fromkeys(("labels", "annotations"), "metadata"),
    **dict.fromkeys(("parallelism", "completions"), "the Job's spec"),
}


class Slips:
    def __init__(self) -> None:
        self._mends: dict[tuple[int, str], str] = {}

    def find(self, kind: Type, manifest: Mapping[str, Any]) -> Iterator[str]:
        """A line for each, which starts with the place of the field."""
        # These come by the hundred thousand, and an API server has checked their fields.
        if kind.group or not (manifest.get("metadata") or {}).get("resourceVersion"):
            yield from self._within(manifest, _SHAPES.get(kind, {}), "")

    def _within(self, value: object, shape: Shape, path: str) -> Iterator[str]:
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self._within(item, shape, f"{path}[{index}]")
        elif isinstance(value, dict):
            for key, inner in value.items():
                if nested := shape.get(key):
                    yield from self._within(inner, nested, f"{path}.{key}" if path else key)
                elif key not in shape and (mend := self._mend(str(key), shape)):
                    yield f"{path}{path and ': '}{show(key)} is ignored; {mend}"

    def _mend(self, key: str, shape: Shape) -> str:
        if (key in _HOMES and shape is not _MARKS) or key in _TOPOLOGY_MARKS:
            return f"move it to {_HOMES[key]}"
        if (id(shape), key) not in self._mends and len(self._mends) < _MOST_COMPARED:
            self._mends[id(shape), key] = _meant(key[:100], shape)
        return self._mends.get((id(shape), key), "")


def _meant(key: str, shape: Shape) -> str:
    known = {name.lower(): name for name in shape}
    # The keys of labels and annotations are alike for most of their length.
    cutoff = 0.94 if any("/" in name for name in known) else 0.8
    close = get_close_matches(key.lower(), known, 1, cutoff)
    return f"did you mean {known[close[0]]}?" if close else ""
