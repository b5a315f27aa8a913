"""What a pod asks for, and which nodes it may use."""

from collections.abc import Callable, Iterator
from itertools import product

from rackwise.manifests import _admission, _selectors
from rackwise.manifests._admission import Amounts
from rackwise.manifests._field_table import POD_TEMPLATE
from rackwise.manifests._fields import Fields, as_short_text
from rackwise.manifests._limits import AFFINITY_TERMS, INT64
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import NodeSelectorTerm, PodSet

CLAIM = Type("", "PersistentVolumeClaim")
VOLUME = Type("", "PersistentVolume")
BUILT_IN_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def requests(pod: Manifest) -> Amounts:
    """The most of each resource that the pod needs at any one time, without the zeros."""
    spec, ranges, resized = pod.spec, _admission.limits_for(pod), _resized(pod)

    def of_container(container: Fields) -> Amounts:
        stated = _admission.asked(container, ranges).requests
        status = resized.get(container.text("name")) if resized else None
        return _while_resizing(pod, stated, status) if status else stated

    total = peak(spec, of_container)
    if spec.has("resources"):
        whole_pod = spec.child("resources")
        limits = whole_pod.amounts("limits")
        # Huge pages cannot be overcommitted, so the pod's limit is its request.
        pages = {name: amount for name, amount in limits.items() if name.startswith("hugepages-")}
        total = limits | total | pages | whole_pod.amounts("requests")
        if pod.status.has("resources"):
            total |= _while_resizing(pod, whole_pod.amounts("requests"), pod.status)
    runtime = _admission.runtime_of(pod)
    _add(total, spec.amounts("overhead") or (runtime.overhead if runtime else {}))
    for name, amount in total.items():
        if amount > INT64:
            raise spec.error("containers", f"the total {name} does not fit in 64 bits; ask less")
    return {name: amount for name, amount in total.items() if amount}


def peak(spec: Fields, amounts_of: Callable[[Fields], Amounts]) -> Amounts:
    """The containers and sidecars, or an init container and the sidecars before it."""
    lasting: Amounts = {}
    most: Amounts = {}
    for container in spec.children("initContainers"):
        if container.text("restartPolicy") == "Always":
            _add(lasting, amounts_of(container))
        else:
            _raise_to(most, _add(dict(lasting), amounts_of(container)))
    for container in spec.children("containers"):
        _add(lasting, amounts_of(container))
    return _raise_to(most, lasting)


def _resized(pod: Manifest) -> dict[str, Fields]:
    """The status of each container that reports its resources, by name."""
    if not pod.spec.has("nodeName"):
        return {}
    status = pod.status
    listed = (*status.children("containerStatuses"), *status.children("initContainerStatuses"))
    return {
        each.text("name"): each
        for each in listed
        if each.has("resources") or each.has("allocatedResources")
    }


def _while_resizing(pod: Manifest, stated: Amounts, status: Fields) -> Amounts:
    """The larger of what it wants and what it has; but a resize that cannot be done is no claim."""
    held = status.child("resources").amounts("requests")
    _raise_to(held, status.amounts("allocatedResources"))
    if held == stated:
        return stated
    pending = pod.conditions().get("PodResizePending")
    if "Infeasible" in (pod.status.text("resize"), pending and pending.text("reason")):
        return stated | held
    return _raise_to(held, stated)


def _add(total: Amounts, more: Amounts) -> Amounts:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(most: Amounts, amounts: Amounts) -> Amounts:
    for name, amount in amounts.items():
        most[name] = max(most.get(name, 0), amount)
    return most


def constraints(pod: Manifest) -> PodSet:
    """A pod set that has only the pod's rules on which nodes it may use."""
    spec = pod.spec
    affinity = spec.child("affinity").child("nodeAffinity")
    pods = PodSet(
        node_selector=spec.labels("nodeSelector"),
        node_affinity=_selectors.node_terms(affinity.child(_REQUIRED))
        if affinity.has(_REQUIRED)
        else None,
        tolerations=_selectors.tolerations(spec),
        unsupported=POD_TEMPLATE.refusals(pod.fields.raw),
    )
    if runtime := _admission.runtime_of(pod):
        pods.tolerations.extend(runtime.tolerations)
        for key, value in runtime.node_selector.items():
            if pods.node_selector.setdefault(key, value) != value:
                pods.unsupported.append(f"a node selector on {key} that its RuntimeClass overrules")
    if volumes := pod.context.read(VOLUME, _volume_terms):
        for name, claim in claims_of(pod):
            if claim and (terms := volumes.get(("default", claim.spec.text("volumeName")))):
                _narrow(pods, terms, f"the volume of the claim {name}")
    return pods


def claims_of(pod: Manifest) -> Iterator[tuple[str, Manifest | None]]:
    """Each PersistentVolumeClaim that it names, and its manifest if that is in the files."""
    for volume in pod.spec.children("volumes"):
        if name := volume.child("persistentVolumeClaim").text("claimName"):
            yield name, pod.context.find(CLAIM, name, pod.namespace)


def _volume_terms(volume: Manifest) -> list[NodeSelectorTerm]:
    affinity = volume.spec.child("nodeAffinity")
    return _selectors.node_terms(affinity.child("required")) if affinity.has("required") else []


def _narrow(pods: PodSet, terms: list[NodeSelectorTerm], title: str) -> None:
    """Makes a node match one of these terms as well as one of its own."""
    if len(pods.node_affinity) * len(terms) > AFFINITY_TERMS:
        pods.unsupported.append(f"{title}, with so many terms of affinity")
        return
    if pods.node_affinity:
        title = f"{pods.node_affinity_note or 'the node affinity'} or {title}"
        # An empty term matches no node, and so must not give way to the other.
        pairs = (pair for pair in product(pods.node_affinity, terms) if all(map(_asks, pair)))
        terms = [
            NodeSelectorTerm(
                match_expressions=[*own.match_expressions, *other.match_expressions],
                match_fields=[*own.match_fields, *other.match_fields],
            )
            for own, other in pairs
        ]
    pods.ClearField("node_affinity")
    pods.node_affinity.extend(terms or [NodeSelectorTerm()])
    pods.node_affinity_note = title


def _asks(term: NodeSelectorTerm) -> bool:
    return bool(term.match_expressions or term.match_fields)


def pod_set(name: str, count: int, template: Manifest) -> PodSet:
    """`count` pods made from a template."""
    spec = template.spec
    if not spec.sequence("containers"):
        raise spec.error("containers", "is missing; add it, or check the indentation above it")
    pods = constraints(template)
    pods.name = name
    pods.count = count
    pods.requests.update(requests(template))
    if node := spec.read("nodeName", as_short_text):
        for term in pods.node_affinity or [pods.node_affinity.add()]:
            term.match_fields.add(key="metadata.name", operator="In", values=[node])
    return pods


def is_protected(manifest: Manifest) -> bool:
    return (
        manifest.namespace == "kube-system"
        or manifest.spec.text("priorityClassName") in BUILT_IN_CLASSES
        or manifest.mark("volcano.sh/preemptable").lower() in ("false", "f", "0")
    )


def never_preempts(spec: Fields) -> bool:
    return spec.choice("preemptionPolicy", {"Never": True, "PreemptLowerPriority": False}, False)


def evicts_whole(manifest: Manifest) -> bool:
    return manifest.mark("volcano.sh/group-eviction-policy") == "minMember"
