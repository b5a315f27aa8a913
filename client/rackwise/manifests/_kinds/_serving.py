"""What Deployments, StatefulSets and LeaderWorkerSets need beyond paths."""

from collections.abc import Iterator

from rackwise.manifests._fields import as_integer
from rackwise.manifests._kinds._kind import Part
from rackwise.manifests._manifest import Manifest

LWS = "leaderworkerset.sigs.k8s.io/"


def leader_worker_parts(manifest: Manifest) -> Iterator[Part]:
    """Those of one group."""
    group = manifest.spec.child("leaderWorkerTemplate")
    size, workers = max(1, group.count("size", 1)), Manifest(group.child("workerTemplate"))
    keys = (f"{LWS}exclusive-topology", f"{LWS}subgroup-exclusive-topology")
    unsupported = tuple(key for key in keys if manifest.annotations.label(key))
    if group.has("leaderTemplate"):
        yield Part("leader", 1, Manifest(group.child("leaderTemplate")), None, unsupported)
        yield Part("worker", size - 1, workers)
    else:
        yield Part("main", size, workers, None, unsupported)


def leader_starts_first(manifest: Manifest) -> bool:
    return manifest.spec.text("startupPolicy") == "LeaderReady"


def starts_in_order(stateful_set: Manifest) -> bool:
    return stateful_set.spec.text("podManagementPolicy") != "Parallel"


def surges_first(deployment: Manifest) -> bool:
    """Whether a rollout ends no old pod until a new one is ready."""
    strategy = deployment.spec.child("strategy")
    if strategy.text("type") == "Recreate":
        return False
    rolling = strategy.child("rollingUpdate")

    def is_none(key: str, pods_at_one_percent: int) -> bool:
        text = rolling.label(key) or "25%"
        number = as_integer(text.removesuffix("%"))
        return (number * pods_at_one_percent // 100 if text.endswith("%") else number) == 0

    # Percentages round down for the unavailable and up for the surge. If both are 0, one may go.
    replicas = deployment.spec.count("replicas", 1)
    return is_none("maxUnavailable", replicas) and not is_none("maxSurge", 100)
