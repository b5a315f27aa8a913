"""What Deployments, StatefulSets and LeaderWorkerSets need beyond paths."""

from collections.abc import Hashable, Iterator

from rackwise.manifests import _exclusive
from rackwise.manifests._fields import as_integer
from rackwise.manifests._kinds._kind import Part, PodSets
from rackwise.manifests._kinds._templates import template_of
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import PodSet

REPLICA_SET = Type("apps", "ReplicaSet")
REPLICAS = PodSets(template="spec.template", count="spec.replicas")


def leader_worker_parts(manifest: Manifest) -> Iterator[Part]:
    """Those of one group."""
    group = manifest.spec.child("leaderWorkerTemplate")
    size, workers = max(1, group.count("size", 1)), Manifest(group.child("workerTemplate"))
    rules = _exclusive.of_group(manifest)
    if group.has("leaderTemplate"):
        yield Part("leader", 1, Manifest(group.child("leaderTemplate")), None, rules)
        yield Part("worker", size - 1, workers, None, rules)
    else:
        yield Part("main", size, workers, None, rules)


def deployment_parts(manifest: Manifest) -> Iterator[Part]:
    """Its new pods are of the revision of its newest ReplicaSet that is in use."""
    revisions = manifest.context.grouped(
        REPLICA_SET, _revision, (manifest.namespace, manifest.name)
    )
    _, _, revision = max(revisions, default=(False, "", ""))
    labels = {"pod-template-hash": revision} if revision else {}
    for part in REPLICAS(manifest):
        yield part._replace(implied=PodSet(labels=labels))


def _revision(replicas: Manifest) -> tuple[Hashable, tuple[bool, str, str]]:
    owner, created = replicas.controller(), replicas.metadata.raw.get("creationTimestamp")
    is_used, revision = (
        replicas.spec.count("replicas", 1) > 0,
        replicas.labels.label("pod-template-hash"),
    )
    return (replicas.namespace, owner and owner.name), (is_used, str(created), revision)


def stateful_set_parts(manifest: Manifest) -> Iterator[Part]:
    """Each pod gets a claim from each of its `volumeClaimTemplates`, as for an ephemeral volume."""
    claims = [
        {
            "name": claim.child("metadata").text("name"),
            "ephemeral": {"volumeClaimTemplate": claim.raw},
        }
        for claim in manifest.spec.children("volumeClaimTemplates")
    ]
    revision = manifest.status.text("updateRevision")
    labels = {"controller-revision-hash": revision} if revision else {}
    for part in REPLICAS(manifest):
        own = part.template
        spec = {**own.spec.raw, "volumes": [*own.spec.sequence("volumes"), *claims]}
        template = template_of(own.metadata.raw, spec, own.fields, "") if claims else own
        yield part._replace(template=template, implied=PodSet(labels=labels))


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
