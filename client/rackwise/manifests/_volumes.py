"""Which nodes can reach a pod's persistent volumes, or can have them provisioned."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rackwise.manifests import _selectors
from rackwise.manifests._fields import Fields, as_label, as_text
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import NodeSelectorTerm, PodSet, Requirement

CLAIM = Type("", "PersistentVolumeClaim")
VOLUME = Type("", "PersistentVolume")
STORAGE_CLASS = Type("storage.k8s.io", "StorageClass")

# A volume may give its zones or regions as labels, in place of a node affinity.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}

Terms = list[NodeSelectorTerm]
"""A node must match one of them."""


class _Claim(NamedTuple):
    volume: str
    storage_class: str | None
    """None for the default."""
    selected_node: str
    single_pod: bool


class _Class(NamedTuple):
    name: str
    terms: Terms
    provisions: bool
    is_default: bool
    created: str


def add_volumes(pods: PodSet, pod: Manifest) -> None:
    """Adds those of its volumes that only some nodes can use."""
    _add(pods, pod, _claims(pod))


def use_claims_of(pods: PodSet, template: Manifest, names: Collection[str]) -> None:
    """For these pods of a StatefulSet, whose claims may have outlived earlier ones."""
    alike: dict[object, PodSet] = {}
    for name in names:
        _add(own := PodSet(count=pods.count), template, _claims(template, name))
        terms = (term.SerializeToString() for each in own.volumes for term in each.node_affinity)
        alike.setdefault((*terms, bool(own.unsupported)), own)
    if len(alike) > 1:
        pods.unsupported.append("volumes that lie in different places for each pod of a gang")
    elif alike:
        add_volumes(assumed := PodSet(count=pods.count), template)
        pods.unsupported[:] = [rule for rule in pods.unsupported if rule not in assumed.unsupported]
        pods.ClearField("volumes")
        pods.MergeFrom(alike.popitem()[1])


def _add(pods: PodSet, pod: Manifest, claims: Iterable[tuple[str, _Claim | None]]) -> None:
    for name, claim in claims:
        if claim is None:
            continue
        if claim.single_pod and pods.count > 1:
            pods.unsupported.append(f"a ReadWriteOncePod claim for several pods ({name})"[:250])
        if claim.volume:
            title = f"volume {claim.volume} (claim {name})"
            needs = pod.context.get(VOLUME, claim.volume, _reach) or []
        elif claim.selected_node:
            title, needs = (
                f"the node chosen for claim {name}",
                [_selectors.named_nodes([claim.selected_node])],
            )
        elif found := _class_of(claim, pod):
            title, needs = f"StorageClass {found.name} (claim {name})", [found.terms]
            if not found.provisions:
                pods.unsupported.append(f"a claim that waits for a local volume ({name})"[:250])
        else:
            continue
        for terms in filter(None, needs):
            pods.volumes.add(name=title[:250], node_affinity=terms)


def has_unknown_volume(pod: Manifest) -> bool:
    """Whether a claim of its, or that claim's volume or class, is missing from the context."""
    return not all(
        claim
        and (pod.context.find(VOLUME, claim.volume) if claim.volume else _class_of(claim, pod))
        for _, claim in _claims(pod)
    )


def _claims(pod: Manifest, stateful_pod: str = "") -> Iterator[tuple[str, _Claim | None]]:
    context, namespace = pod.context, pod.namespace
    for volume in pod.spec.children("volumes"):
        if volume.has("persistentVolumeClaim"):
            name = volume.child("persistentVolumeClaim").text("claimName")
            yield f"{namespace}/{name}", context.get(CLAIM, name, _claim, namespace)
        elif volume.has("ephemeral"):
            # Each pod gets its own, so it goes by the volume's name until that exists.
            name = f"{pod.metadata.text('name')}-{volume.text('name')}"
            name = f"{volume.text('name')}-{stateful_pod}" if stateful_pod else name
            if made := context.get(CLAIM, name, _claim, namespace):
                yield f"{namespace}/{name}", made._replace(single_pod=False)
            else:
                template = Manifest(volume.child("ephemeral").child("volumeClaimTemplate"))
                yield volume.text("name"), _claim(template)._replace(single_pod=False)


def _claim(manifest: Manifest) -> _Claim:
    spec = manifest.spec
    return _Claim(
        spec.text("volumeName"),
        spec.read("storageClassName", as_text),
        manifest.annotations.label("volume.kubernetes.io/selected-node"),
        "ReadWriteOncePod" in spec.sequence("accessModes"),
    )


def _reach(volume: Manifest) -> list[Terms]:
    """All that a node must match."""
    affinity = volume.spec.child("nodeAffinity")
    needs = [_selectors.node_terms(affinity.child("required"))] if affinity.has("required") else []
    for label, current in _ZONE_LABELS.items():
        if zones := volume.labels.label(label):
            keys = sorted({label, current})
            in_zone = [[Requirement(key=k, operator="In", values=zones.split("__"))] for k in keys]
            # As for kube-scheduler, a node that is in no zone at all will do.
            zoneless = [Requirement(key=key, operator="DoesNotExist") for key in _ZONE_LABELS]
            needs.append([NodeSelectorTerm(match_expressions=r) for r in (*in_zone, zoneless)])
    return needs


def _class_of(claim: _Claim, pod: Manifest) -> _Class | None:
    if claim.storage_class is not None:
        return pod.context.get(STORAGE_CLASS, claim.storage_class, _class)
    defaults = (c for c in pod.context.read(STORAGE_CLASS, _class).values() if c.is_default)
    return max(defaults, key=lambda found: found.created, default=None)


def _class(manifest: Manifest) -> _Class:
    fields = manifest.fields
    return _Class(
        manifest.name,
        list(map(_topology_term, fields.children("allowedTopologies"))),
        fields.text("provisioner") != "kubernetes.io/no-provisioner",
        manifest.annotations.label("storageclass.kubernetes.io/is-default-class") == "true",
        str(manifest.metadata.raw.get("creationTimestamp") or ""),
    )


def _topology_term(term: Fields) -> NodeSelectorTerm:
    return NodeSelectorTerm(
        match_expressions=[
            Requirement(key=r.required("key"), operator="In", values=r.each("values", as_label))
            for r in term.children("matchLabelExpressions")
        ]
    )
