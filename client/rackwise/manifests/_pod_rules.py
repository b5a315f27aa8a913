"""A pod's hard rules on its neighbours: affinity, anti-affinity, spread and host ports."""

from collections.abc import Iterator, Mapping

from rackwise.manifests import _selectors
from rackwise.manifests._controller_labels import VARIES
from rackwise.manifests._fields import Fields, as_text
from rackwise.manifests._manifest import Manifest
from rackwise.v1.objects_pb2 import LabelSelector, PodRule, PodSet, Requirement

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_NOBODY = LabelSelector(
    match_expressions=[Requirement(key="none", operator=o) for o in ("Exists", "DoesNotExist")]
)
_IS_HARD = {"DoNotSchedule": True, "ScheduleAnyway": False}
_IS_HONOURED = {"Honor": True, "Ignore": False}
_PROTOCOLS = {name: name for name in ("TCP", "UDP", "SCTP")}


def add_rules(pods: PodSet, pod: Manifest) -> None:
    """Adds all its rules. A template's own labels must be in `pods` already."""
    spec = pod.spec
    add_repelling_rules(pods, pod)
    if spec.has("affinity"):
        for term in spec.child("affinity").child("podAffinity").children(_REQUIRED):
            _add_term(pods, PodRule.KIND_AFFINITY, term, pod)
    for spread in spec.children("topologySpreadConstraints"):
        if spread.choice("whenUnsatisfiable", _IS_HARD, True):
            _add_spread(pods, spread, pod)


def add_repelling_rules(pods: PodSet, pod: Manifest) -> None:
    """Adds the rules that still bind other pods once it is bound."""
    spec = pod.spec
    if spec.has("affinity"):
        for term in spec.child("affinity").child("podAntiAffinity").children(_REQUIRED):
            _add_term(pods, PodRule.KIND_ANTI_AFFINITY, term, pod)
    if ports := list(_host_ports(spec)):
        pods.host_ports.extend(dict.fromkeys(ports))


def _host_ports(spec: Fields) -> Iterator[str]:
    """Those of its containers and sidecars. On the host's network, every port is one."""
    sidecars = [c for c in spec.children("initContainers") if c.text("restartPolicy") == "Always"]
    is_on_host = spec.flag("hostNetwork")
    for container in sidecars + spec.children("containers"):
        for port in container.children("ports"):
            number = port.integer("hostPort", 0, 65535)
            if is_on_host and not number:
                number = port.integer("containerPort", 0, 65535)
            if number:
                yield f"{port.choice('protocol', _PROTOCOLS, 'TCP')}/{number}"


def _add_term(pods: PodSet, kind: PodRule.Kind.ValueType, term: Fields, pod: Manifest) -> None:
    if not term.text("topologyKey"):
        pods.unsupported.append("a pod affinity or anti-affinity with no topologyKey")
        return
    rule = PodRule(
        kind=kind,
        topology_key=term.text("topologyKey"),
        selector=_selector(pods, term, pod),
        namespaces=term.each("namespaces", as_text),
    )
    if term.has("namespaceSelector"):
        selector = _selectors.label_selector(term.child("namespaceSelector"))
        chosen = _selectors.selected_namespaces(pod.context, selector)
        if chosen is None:
            # Every namespace is also the safe guess for a pod that is bound already.
            rule.all_namespaces = True
            rule.ClearField("namespaces")
            if selector.ByteSize():
                pods.unsupported.append("a namespaceSelector, without the Namespaces")
        else:
            rule.namespaces[:] = sorted({*rule.namespaces, *chosen})
            if not rule.namespaces:
                rule.selector.CopyFrom(_NOBODY)
    if kind == PodRule.KIND_AFFINITY or rule.selector != _NOBODY:
        pods.pod_rules.append(rule)


def _add_spread(pods: PodSet, spread: Fields, pod: Manifest) -> None:
    if not spread.text("topologyKey"):
        pods.unsupported.append("a spread with no topologyKey")
        return
    selector = _selector(pods, spread, pod)
    pods.pod_rules.add(
        kind=PodRule.KIND_SPREAD,
        topology_key=spread.text("topologyKey"),
        # Here kube-scheduler counts no pod for an empty selector. A node still needs the label.
        selector=selector if selector.ByteSize() else _NOBODY,
        max_skew=spread.integer("maxSkew", 1) or 1,
        min_domains=spread.count("minDomains", 0),
        ignores_node_affinity=not spread.choice("nodeAffinityPolicy", _IS_HONOURED, True),
        honors_taints=spread.choice("nodeTaintsPolicy", _IS_HONOURED, False),
    )


def _selector(pods: PodSet, rule: Fields, pod: Manifest) -> LabelSelector:
    """With the pod's own values of its `matchLabelKeys` and `mismatchLabelKeys`."""
    if not rule.has("labelSelector"):
        return _NOBODY
    selector = _selectors.label_selector(rule.child("labelSelector"))
    labels: Mapping[str, str] = pods.labels or pod.metadata.labels("labels")
    # The API server has merged the keys into the selector of a pod that exists.
    merged = {each.key for each in selector.match_expressions} if pod.is_stored else ()
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        for key in rule.each(field, as_text):
            if key in labels and key not in merged:
                selector.match_expressions.add(key=key, operator=operator, values=[labels[key]])
    compared = [*selector.match_labels, *(r.key for r in selector.match_expressions if r.values)]
    for key in sorted({key for key in compared if labels.get(key) == VARIES}):
        pods.unsupported.append(f"a pod rule on {key}, which differs among its pods")
    return selector
