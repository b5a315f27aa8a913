"""What a pod spec asks for, and the selectors, taints and tolerations that go with it."""

from rackwise.manifests._fields import Fields, as_label, as_short_text
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import (
    LabelSelector,
    NodeSelectorTerm,
    PodSet,
    Requirement,
    Taint,
    Toleration,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


def requests(spec: Fields) -> dict[str, int]:
    """The most of each resource that the pod needs at any one time, without the zeros."""
    lasting: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.children("initContainers"):
        if container.text("restartPolicy") == "Always":
            _add(lasting, _asked(container))
        else:
            _raise_to(peak, _add(dict(lasting), _asked(container)))
    for container in spec.children("containers"):
        _add(lasting, _asked(container))
    _raise_to(peak, lasting)
    if spec.has("resources"):
        whole_pod = spec.child("resources")
        peak = whole_pod.amounts("limits") | peak | whole_pod.amounts("requests")
    _add(peak, spec.amounts("overhead"))
    for name, amount in peak.items():
        if amount > INT64:
            raise spec.error("containers", f"the total {name} does not fit in 64 bits; ask less")
    return {name: amount for name, amount in peak.items() if amount}


def _asked(container: Fields) -> dict[str, int]:
    stated = container.child("resources")
    return stated.amounts("limits") | stated.amounts("requests")


def _add(total: dict[str, int], more: dict[str, int]) -> dict[str, int]:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(peak: dict[str, int], amounts: dict[str, int]) -> None:
    for name, amount in amounts.items():
        peak[name] = max(peak.get(name, 0), amount)


def constraints(spec: Fields) -> PodSet:
    """A pod set that has only the pod's rules on which nodes it may use."""
    affinity = spec.child("affinity")
    return PodSet(
        node_selector=spec.labels("nodeSelector"),
        node_affinity=_node_affinity(affinity.child("nodeAffinity")),
        tolerations=tolerations(spec),
        unsupported=_unsupported(spec, affinity),
    )


def pod_set(name: str, count: int, template: Manifest) -> PodSet:
    """`count` pods made from a template."""
    spec = template.spec
    if not spec.sequence("containers"):
        raise spec.error("containers", "is missing; add it, or check the indentation above it")
    pods = constraints(spec)
    pods.name = name
    pods.count = count
    pods.requests.update(requests(spec))
    if node := spec.read("nodeName", as_short_text):
        for term in pods.node_affinity or [pods.node_affinity.add()]:
            term.match_fields.add(key="metadata.name", operator="In", values=[node])
    return pods


def _node_affinity(affinity: Fields) -> list[NodeSelectorTerm]:
    if not affinity.has(_REQUIRED):
        return []
    terms = [
        NodeSelectorTerm(
            match_expressions=_requirements(term, "matchExpressions"),
            match_fields=_requirements(term, "matchFields"),
        )
        for term in affinity.child(_REQUIRED).children("nodeSelectorTerms")
    ]
    # With no terms Kubernetes matches no node, whereas an empty list here would match all.
    return terms or [NodeSelectorTerm()]


def _unsupported(spec: Fields, affinity: Fields) -> list[str]:
    host_network = spec.flag("hostNetwork")
    found = {
        "pod affinity": affinity.raw and affinity.child("podAffinity").sequence(_REQUIRED),
        "pod anti-affinity": affinity.raw and affinity.child("podAntiAffinity").sequence(_REQUIRED),
        "topology spread constraints": any(
            constraint.text("whenUnsatisfiable") != "ScheduleAnyway"
            for constraint in spec.children("topologySpreadConstraints")
        ),
        "host ports": any(
            host_network or port.integer("hostPort")
            for key in ("containers", "initContainers")
            for container in spec.children(key)
            for port in container.children("ports")
        ),
        "resource claims": spec.sequence("resourceClaims"),
    }
    return [name for name, present in found.items() if present]


def _requirements(holder: Fields, key: str) -> list[Requirement]:
    return [
        Requirement(
            key=requirement.required("key"),
            operator=requirement.required("operator"),
            values=requirement.each("values", as_label),
        )
        for requirement in holder.children(key)
    ]


def label_selector(selector: Fields) -> LabelSelector:
    return LabelSelector(
        match_labels=selector.labels("matchLabels"),
        match_expressions=_requirements(selector, "matchExpressions"),
    )


def taints(holder: Fields, key: str) -> list[Taint]:
    return [
        Taint(key=taint.required("key"), value=taint.label("value"), effect=taint.text("effect"))
        for taint in holder.children(key)
    ]


def tolerations(holder: Fields) -> list[Toleration]:
    return [
        Toleration(
            key=toleration.text("key"),
            operator=toleration.text("operator"),
            value=toleration.label("value"),
            effect=toleration.text("effect"),
        )
        for toleration in holder.children("tolerations")
    ]


def is_protected(manifest: Manifest) -> bool:
    return (
        manifest.namespace == "kube-system"
        or manifest.spec.text("priorityClassName") in _CRITICAL_CLASSES
        or manifest.mark("volcano.sh/preemptable").lower() in ("false", "f", "0")
    )


def never_preempts(spec: Fields) -> bool:
    return spec.choice("preemptionPolicy", {"Never": True, "PreemptLowerPriority": False}, False)


def evicts_whole(manifest: Manifest) -> bool:
    return manifest.mark("volcano.sh/group-eviction-policy") == "minMember"
