"""Leaves out of a manifest what may be secret, none of which bears on where its pods go.

In an object that holds containers or credentials, text is kept only under the keys listed here. So
a field that nobody foresaw, such as an entry point or a password, is left out too.
"""

import re
from collections.abc import Collection
from typing import Any

from rackwise.manifests._gpu_dialects import REGISTERED
from rackwise.manifests._mark_table import POD_ANNOTATIONS
from rackwise.manifests._treatments import SCHEDULER_GROUPS
from rackwise_kube._api import Json


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WHOLE = _words(
    "accessModes admission affinity allocatable allocatedResources capacity labels minResources "
    "networkTopology nodeAffinity nodeSelector overhead ownerReferences resources "
    "resourcesPerNode schedulingPolicy selector clusterSelector strategy taints tolerations "
    "topologyRequest topologySpreadConstraints dependsOn failurePolicy scheduling "
    "schedulingConstraints"
)
_TEXT = _words(
    "apiGroup apiVersion kind name namespace generateName uid resourceVersion creationTimestamp "
    "deletionTimestamp status type reason lastTransitionTime phase state startTime resize "
    "requeueAt nodeName schedulerName priorityClassName priorityClass priorityClassSource "
    "preemptionPolicy restartPolicy runtimeClassName protocol claimName volumeName "
    "storageClassName podGroupName resourceClaimName resourceClaimTemplateName queue queueName "
    "completionMode completedIndexes failedIndexes podReplacementPolicy managedBy terminalState "
    "startupPolicy startupPolicyOrder podManagementPolicy launcherCreationPolicy groupName "
    "submissionMode jobDeploymentStatus path cores coreRequest memory memoryOverhead "
    "memoryOverheadFactor updateRevision runningEstimate"
)
_NEVER = re.compile(
    r"env(From|Vars)?|.*[sS]ecret.*|(binary|string)?[dD]ata|.*Probe|lifecycle|rayStartParams"
    r"|hadoopConf|csi|flexVolume|managedFields|images|volumeMounts|volumeDevices"
)
_SPARK_SIZES = re.compile(
    r"spark\.((driver|executor)\.(cores|instances|(pyspark\.)?memory\w*)|memory\.offHeap\.\w+"
    r"|dynamicAllocation\.\w+"
    r"|kubernetes\.(memoryOverheadFactor|\w+\.request\.cores|node\.selector\..+))"
)
_ANNOTATION_GROUPS = (
    *SCHEDULER_GROUPS,
    ".batch.kubernetes.io",
    ".leaderworkerset.sigs.k8s.io",
    ".scheduler.alpha.kubernetes.io",
)
_ANNOTATIONS = _words(
    "pod-group-name gpu-fraction gpu-fraction-num-devices gpu-memory kubernetes.io/config.mirror "
    "volume.kubernetes.io/selected-node storageclass.kubernetes.io/is-default-class"
).union(POD_ANNOTATIONS.fields, *((each.register, each.assigned) for each in REGISTERED))
_DRIVER_SETTINGS = _words("config parameters mountOptions data")


def without_clutter(manifest: Json) -> Json:
    """For a kind that holds only a scheduler's settings. An annotation may still hold anything."""
    return manifest | {"metadata": redacted(manifest["metadata"])}


def without_driver_settings(value: Any) -> Any:
    """For the kinds of devices and storage, where a driver's own settings may hold anything."""
    if isinstance(value, list):
        return list(map(without_driver_settings, value))
    if not isinstance(value, dict):
        return value
    return {
        key: inner
        if key in ("attributes", "capacity", "labels")
        else without_driver_settings(inner)
        for key, inner in value.items()
        if key not in _DRIVER_SETTINGS
    }


def redacted(value: Any, more_text: Collection[str] = ()) -> Any:
    """`more_text` are further keys whose text is kept."""
    if isinstance(value, list):
        return [redacted(item, more_text) for item in value if isinstance(item, dict | list)]
    kept: Json = {}
    for key, inner in value.items():
        if _NEVER.fullmatch(key):
            continue
        if key in ("annotations", "sparkConf") and isinstance(inner, dict):
            wanted = _is_schedulers if key == "annotations" else _SPARK_SIZES.fullmatch
            kept[key] = {name: text for name, text in inner.items() if wanted(name)}
        elif isinstance(inner, dict | list):
            kept[key] = inner if key in _WHOLE else redacted(inner, more_text)
        elif not isinstance(inner, str) or key in _TEXT or key in more_text:
            kept[key] = inner
    return {key: inner for key, inner in kept.items() if inner != [] or value[key] == []}


def _is_schedulers(annotation: str) -> bool:
    group = "." + annotation.partition("/")[0]
    return annotation in _ANNOTATIONS or ("/" in annotation and group.endswith(_ANNOTATION_GROUPS))
