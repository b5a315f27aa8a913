"""Workloads and pods, from the API's messages."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

from rackwise.v1 import objects_pb2 as pb

from ..model.objects import (
    MAIN,
    DeviceRequest,
    DisruptionBudget,
    Filters,
    Level,
    Mode,
    Pod,
    PodSet,
    ReportedSeats,
    Running,
    Slice,
    Strategy,
    SubGroupPolicy,
    TopologyRequest,
    Volume,
    Workload,
)
from ..model.pod_rules import PodRule, RuleKind
from ..model.selectors import (
    EFFECTS,
    OPERATORS,
    TOLERATION_OPERATORS,
    NodeTerm,
    Requirement,
    Selector,
    Taint,
    Toleration,
)
from ..model.values import EMPTY, INT64_MAX, FlavorResource, FrozenMap, Resources, add_into
from . import fields as f
from . import limits
from .sharing import intern

_LARGEST_REMEMBERED = 4096


def _requirement(m: pb.Requirement) -> Requirement:
    operator = f.one_of("operator", m.operator, OPERATORS)
    values = f.each("values", lambda value: f.text("", value), m.values, limits.MEMBERS)
    if operator in ("Gt", "Lt") and not (len(values) == 1 and values[0].lstrip("+-").isdecimal()):
        raise f.invalid("values", f"{operator} compares with one whole number; give just that")
    return Requirement(f.name("key", m.key), operator, values)


def selector(m: pb.LabelSelector) -> Selector:
    exact = f.labels("match_labels", m.match_labels)
    return (
        *(Requirement(f.name("match_labels", key), "In", (value,)) for key, value in exact.items()),
        *f.each("match_expressions", _requirement, m.match_expressions),
    )


def taint(m: pb.Taint) -> Taint:
    effect = f.one_of("effect", m.effect, EFFECTS)
    return Taint(f.name("key", m.key), f.text("value", m.value), effect)


def toleration(m: pb.Toleration) -> Toleration:
    operator = f.one_of("operator", m.operator or "Equal", TOLERATION_OPERATORS)
    effect = m.effect and f.one_of("effect", m.effect, EFFECTS)
    return Toleration(f.text("key", m.key), operator, f.text("value", m.value), effect)


def _term(m: pb.NodeSelectorTerm) -> NodeTerm:
    by_name = f.each("match_fields", _requirement, m.match_fields)
    for index, requirement in enumerate(by_name):
        f.one_of(f"match_fields[{index}].key", requirement.key, ("metadata.name",))
    return NodeTerm(f.each("match_expressions", _requirement, m.match_expressions), by_name)


def level(m: pb.Level) -> Level:
    match m.WhichOneof("level"):
        case "label":
            return Level(label=f.name("label", m.label))
        case "tier":
            return Level(tier=f.not_negative("tier", m.tier))
        case "tier_name":
            return Level(tier_name=f.name("tier_name", m.tier_name))
    raise f.invalid("", "the level is empty; give a label, a tier or a tier name")


def _topology(m: pb.TopologyRequest) -> TopologyRequest:
    required = f.within("required", level, m.required) if m.HasField("required") else None
    preferred = f.within("preferred", level, m.preferred) if m.HasField("preferred") else None
    return f.shared(TopologyRequest(required, preferred, m.unconstrained))


def _slice(m: pb.Slice) -> Slice:
    size = f.between("size", m.size, 1, limits.PODS_IN_A_GANG)
    return Slice(size, f.within("topology", _topology, m.topology))


def _pod_count(field: str, count: int) -> int:
    f.limited(field, count, limits.PODS_IN_A_GANG, "pods in a gang")
    return f.not_negative(field, count)


def _volume(m: pb.Volume) -> Volume:
    return Volume(f.name("name", m.name), f.each("node_affinity", _term, m.node_affinity))


def _pod_rule(m: pb.PodRule) -> PodRule:
    if (kind := f.member("kind", m.kind, RuleKind)) is RuleKind.SPREAD:
        f.between("max_skew", m.max_skew, 1, limits.PODS_IN_A_GANG)
    return PodRule(
        kind,
        f.name("topology_key", m.topology_key),
        f.within("selector", selector, m.selector),
        f.names("namespaces", m.namespaces),
        m.all_namespaces,
        m.max_skew,
        f.not_negative("min_domains", m.min_domains),
        m.ignores_node_affinity,
        m.honors_taints,
        _pod_count("size", m.size),
    )


def _host_port(text: str) -> str:
    """As "TCP/80", however it is written, since ports are told apart by their text."""
    protocol, _, number = f.name("", text).upper().rpartition("/")
    if not (number.isascii() and number.isdigit() and 0 < int(number) < 2**16):
        raise f.invalid("", f"{text[:60]!r} is no port; write it like TCP/29500")
    return f"{f.one_of('', protocol or 'TCP', ('TCP', 'UDP', 'SCTP'))}/{int(number)}"


def _device_request(m: pb.DeviceRequest) -> DeviceRequest:
    if not any(amounts := f.resources("amounts", m.amounts)) or not all(amounts.values()):
        raise f.invalid("amounts", "give what it takes of each device, and leave out any 0")
    for resource, amount in amounts.items():
        f.between(f"amounts[{resource}]", amount, 1, limits.DEVICE_AMOUNT)
    return DeviceRequest(amounts, f.between("count", m.count, 0, limits.DEVICES) or 1)


def _with_parts(requests: Resources, devices: DeviceRequest | None) -> Resources:
    """The requests, with at least what the parts of devices come to."""
    if devices is None:
        return requests
    parts = {r: max(requests.get(r, 0), n * devices.count) for r, n in devices.amounts.items()}
    return f.shared(FrozenMap(sorted((requests | parts).items())))


def _read_pod_set(m: pb.PodSet) -> PodSet:
    count = _pod_count("count", m.count)
    slices = f.each("slices", _slice, m.slices, limits.SLICE_LAYERS)
    for index, (outer, inner) in enumerate(pairwise(slices), 1):
        if outer.size % inner.size:
            message = f"{inner.size} does not divide the size before it, {outer.size}; change one"
            raise f.invalid(f"slices[{index}].size", message)
    grouped = m.HasField("group")
    devices = f.within("devices", _device_request, m.devices) if m.HasField("devices") else None
    rules = f.each("pod_rules", _pod_rule, m.pod_rules, limits.POD_RULES)
    return PodSet(
        name=f.reference("name", m.name) or MAIN,
        count=count,
        requests=_with_parts(f.resources("requests", m.requests), devices),
        min_count=f.between("min_count", m.min_count, 0, count)
        if m.HasField("min_count")
        else None,
        filters=f.shared(
            Filters(
                f.labels("node_selector", m.node_selector),
                f.each("node_affinity", _term, m.node_affinity),
                f.each("tolerations", toleration, m.tolerations),
                m.node_affinity_note[: limits.MESSAGE_LENGTH],
                f.each("volumes", _volume, m.volumes),
            ),
            m.ByteSize() >> 10,
        ),
        topology=f.within("topology", _topology, m.topology),
        slices=slices,
        group=f.name("group.name", m.group.name) if grouped else "",
        group_topology=f.within("group.topology", _topology, m.group.topology),
        unsupported=f.names("unsupported", m.unsupported),
        labels=f.labels("labels", m.labels),
        rules=rules,
        host_ports=tuple(dict.fromkeys(f.each("host_ports", _host_port, m.host_ports))),
        devices=devices,
    )


@lru_cache(maxsize=4096)
def _remembered_pod_set(data: bytes) -> PodSet:
    return _read_pod_set(pb.PodSet.FromString(data))


def _pod_set(m: pb.PodSet) -> PodSet:
    """The pods of a gang all have the same template, which is read once and shared."""
    data = m.SerializeToString(deterministic=True)
    return _remembered_pod_set(data) if len(data) <= _LARGEST_REMEMBERED else _read_pod_set(m)


def _sub_groups(m: pb.SubGroupPolicy) -> SubGroupPolicy:
    return SubGroupPolicy(
        f.name("name", m.name),
        f.within("selector", selector, m.selector),
        f.names("label_keys", m.label_keys),
        _pod_count("size", m.size) or 1,
        _pod_count("min_count", m.min_count),
        f.within("topology", _topology, m.topology),
    )


def _seats(m: pb.ReportedSeats) -> ReportedSeats:
    if not m.node and not m.labels:
        raise f.invalid("node", "the seats are nowhere; give a node or labels")
    count = f.between("count", m.count, 1, limits.PODS_IN_A_GANG)
    pod_set, node = f.reference("pod_set", m.pod_set) or MAIN, f.reference("node", m.node)
    return ReportedSeats(pod_set, count, node, f.labels("labels", m.labels))


def _charge(m: pb.Charge) -> tuple[FlavorResource, int]:
    pool = f.reference("flavor", m.flavor), f.name("resource", m.resource)
    return pool, f.not_negative("amount", m.amount)


def _running(m: pb.Running) -> Running:
    charges: dict[FlavorResource, int] = {}
    for pool, amount in f.each("charges", _charge, m.charges, limits.QUOTAS_IN_A_QUEUE):
        charges[pool] = f.between("charges", charges.get(pool, 0) + amount, 0, INT64_MAX)
    seats = f.each("seats", _seats, m.seats, limits.MEMBERS)
    _pod_count("seats", sum(seat.count for seat in seats))
    kept = f.shared(FrozenMap(sorted(item for item in charges.items() if item[1])), len(charges))
    started = f.moment("start_time", m.start_time)
    return Running(f.reference("queue", m.queue), kept, seats, started, m.leaving)


def _budget(namespace: str, m: pb.DisruptionBudget) -> DisruptionBudget:
    pods = f.each("pods", lambda pod: f.namespaced(namespace, "", pod), m.pods, limits.MEMBERS)
    name = f.namespaced(namespace, "name", m.name)
    return DisruptionBudget(name, f.not_negative("allowed", m.allowed), frozenset(pods))


def _distinct(field: str, names: list[str]) -> None:
    if len(set(names)) < len(names):
        index = next(index for index, name in enumerate(names) if name in names[:index])
        raise f.invalid(f"{field}[{index}].name", f"{names[index]!r} is used twice; rename one")


def _may_overflow(pod_set: PodSet) -> bool:
    return max(pod_set.requests.values(), default=0) * pod_set.count > INT64_MAX


def _check_totals(pod_sets: tuple[PodSet, ...]) -> None:
    _distinct("pod_sets", [pod_set.name for pod_set in pod_sets])
    _pod_count("pod_sets", sum([pod_set.count for pod_set in pod_sets]))
    totals: dict[str, int] = {}
    for index, pod_set in enumerate(pod_sets):
        add_into(totals, pod_set.requests, pod_set.count)
        if totals and totals[resource := max(totals, key=totals.__getitem__)] > INT64_MAX:
            message = f"the gang's total of {resource} passes int64; ask for less"
            raise f.invalid(f"pod_sets[{index}].requests[{resource}]", message)


def _minimums(field: str, given: Mapping[str, int]) -> FrozenMap[str, int]:
    f.at_most(field, given, limits.POD_SETS)
    return FrozenMap(
        {f.name(field, name): _pod_count(field, given[name]) for name in sorted(given)}
    )


def _as_is(field: str, value: object) -> object:
    return value


_WORKLOAD_FIELDS: dict[str, Callable[[str, Any], object]] = {
    "name": _as_is,
    "namespace": _as_is,
    "aliases": _as_is,
    "local_queue": _as_is,
    "budgets": _as_is,
    "flavors": f.names,
    "min_resources": f.resources,
    "uid": f.text,
    "generation": _as_is,
    "create_time": f.moment,
    "mode": lambda field, value: f.member(field, value, Mode),
    "priority": _as_is,
    "priority_class": f.reference,
    "queue": f.reference,
    "paused": _as_is,
    "pause_reason": lambda _, value: value[: limits.MESSAGE_LENGTH],
    "pod_sets": lambda field, value: f.each(field, _pod_set, value, limits.POD_SETS),
    "min_count": _pod_count,
    "pod_set_minimums": _minimums,
    "topology": lambda field, value: f.within(field, _topology, value),
    "sub_groups": lambda field, value: f.each(field, _sub_groups, value),
    "strategy": lambda field, value: f.member(field, value, Strategy),
    "elastic": _as_is,
    "protected": _as_is,
    "movable": _as_is,
    "never_preempts": _as_is,
    "preempts_above_minimum": _as_is,
    "eviction_cost": lambda field, value: f.between(field, value, 0, limits.EVICTION_COST),
    "min_runtime": f.seconds,
    "repair_after": f.seconds,
    "time_limit": f.period,
    "end_time": f.moment,
    "expected_duration": f.period,
    "running": lambda field, value: f.within(field, _running, value),
}
"""Most workloads set few of these, and only those that are set are read."""


def workload(m: pb.Workload, source: str, default_mode: Mode = Mode.OBSERVED) -> Workload:
    given: dict[str, Any] = {"mode": default_mode}
    for field, value in m.ListFields():
        name = field.name
        given[name] = _WORKLOAD_FIELDS[name](name, value)
    namespace = given.pop("namespace", "")
    given["name"] = f.namespaced(namespace, "name", given.get("name", ""))
    if "aliases" in given:
        aliases = f.each("aliases", lambda alias: f.namespaced(namespace, "", alias), m.aliases)
        given["aliases"] = tuple(dict.fromkeys(aliases))
    if "local_queue" in given:
        given["local_queue"] = f.namespaced(namespace, "local_queue", m.local_queue)
    if "budgets" in given:
        given["budgets"] = f.each("budgets", partial(_budget, namespace), m.budgets)
    spec = Workload(source=source, created=given.pop("create_time", None), **given)
    _check_workload(spec)
    return spec


def _check_workload(spec: Workload) -> None:
    if len(spec.pod_sets) > 1 or any(map(_may_overflow, spec.pod_sets)):
        _check_totals(spec.pod_sets)
    if spec.sub_groups:
        _distinct("sub_groups", [policy.name for policy in spec.sub_groups])
        if spec.pod_sets:
            raise f.invalid("sub_groups", "they sort Pods; with pod sets, use slices instead")
    for index, seats in enumerate(spec.running.seats if spec.running else ()):
        if all(seats.pod_set != pod_set.name for pod_set in spec.pod_sets):
            message = f"it has no pod set named {seats.pod_set!r}; add one, or send the Pods"
            raise f.invalid(f"running.seats[{index}].pod_set", message)


def pod(m: pb.Pod, source: str) -> Pod:
    """A cluster is mostly pods, so their texts are checked all at once, and singly only if bad."""
    namespace, name, owner = m.namespace or "default", m.name, m.workload
    node, pod_set, uid, labels = m.node, m.pod_set, m.uid, m.labels
    names = f"{namespace}{name}{owner}"
    texts = f"{names}{node}{pod_set}{uid}"
    if not name or "/" in names or len(texts) > limits.TEXT_LENGTH or not texts.isprintable():
        _check_pod_texts(m)
    requests, template, devices = f.resources("requests", m.requests), None, tuple[str, ...]()
    if m.HasField("template") and (template := f.within("template", _pod_set, m.template)).devices:
        requests, devices = _with_parts(requests, template.devices), f.names("devices", m.devices)
    return Pod(
        intern(f"{namespace}/{name}"),
        requests,
        intern(node),
        owner and intern(f"{namespace}/{owner}"),
        intern(pod_set),
        m.terminating,
        m.priority,
        f.moment("start_time", m.start_time) if m.HasField("start_time") else 0.0,
        f.not_negative("rank", m.rank) if m.HasField("rank") else None,
        f.labels("labels", labels) if labels else EMPTY,
        template,
        m.protected,
        m.never_preempts,
        m.evicts_whole,
        devices,
        uid=uid,
        generation=m.generation,
        source=source,
    )


def _check_pod_texts(m: pb.Pod) -> None:
    f.namespaced(m.namespace, "name", m.name)
    f.reference("node", m.node)
    if m.workload:
        f.namespaced(m.namespace, "workload", m.workload)
    f.reference("pod_set", m.pod_set)
    f.text("uid", m.uid)
