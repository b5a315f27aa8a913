"""What a pod asks for, and which nodes it may use."""

from collections.abc import Callable, Mapping

from rackwise.manifests import _admission, _pod_rules, _selectors, _volumes
from rackwise.manifests._admission import Amounts
from rackwise.manifests._field_table import POD_TEMPLATE
from rackwise.manifests._fields import Fields, as_short_text
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Manifest
from rackwise.manifests._mark_table import POD_ANNOTATIONS
from rackwise.v1.objects_pb2 import PodSet

BUILT_IN_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

_CONSTRAINING = ("resources", "ports", "restartPolicy")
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


def constraints(pod: Manifest, pods: PodSet | None = None) -> PodSet:
    """The pod's rules on which nodes it may use, added to `pods` or else to an empty pod set."""
    spec, pods = pod.spec, PodSet() if pods is None else pods
    pods.node_selector.update(spec.labels("nodeSelector"))
    if (affinity := spec.child("affinity").child("nodeAffinity")).has(_REQUIRED):
        pods.node_affinity.extend(_selectors.node_terms(affinity.child(_REQUIRED)))
    pods.tolerations.extend(_selectors.tolerations(spec))
    pods.unsupported.extend(POD_TEMPLATE.refusals(pod.fields.raw))
    if runtime := _admission.runtime_of(pod):
        pods.tolerations.extend(runtime.tolerations)
        for key, value in runtime.node_selector.items():
            if pods.node_selector.setdefault(key, value) != value:
                pods.unsupported.append(f"a node selector on {key} that its RuntimeClass overrules")
    _pod_rules.add_rules(pods, pod)
    _volumes.add_volumes(pods, pod)
    return pods


def constraining_fields(pod: Manifest) -> object:
    """All that `constraints` reads. It is much quicker to compare two pods' than to read one's."""
    spec, notes = dict(pod.spec.raw), pod.annotations.raw
    spec["nodeName"] = spec["hostname"] = None
    for key in ("containers", "initContainers"):
        spec[key] = [[*map(each.raw.get, _CONSTRAINING)] for each in pod.spec.children(key)]
    volumes = [each.raw for each in pod.spec.children("volumes")]
    spec["volumes"] = [
        (v.get("persistentVolumeClaim"), "ephemeral" in v and pod.name) for v in volumes
    ]
    marks = {key: notes[key] for key in notes if key in POD_ANNOTATIONS.fields}
    return spec, marks, pod.labels.raw, pod.namespace, pod.is_stored


def pod_set(name: str, count: int, template: Manifest, added_labels: Mapping[str, str]) -> PodSet:
    """`count` pods made from a template, to whose labels their controller adds some."""
    spec = template.spec
    if not spec.sequence("containers"):
        raise spec.error("containers", "is missing; add it, or check the indentation above it")
    labels = {**added_labels, **template.metadata.labels("labels")}
    pods = constraints(template, PodSet(name=name, count=count, labels=labels))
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
