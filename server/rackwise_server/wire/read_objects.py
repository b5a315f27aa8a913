"""Objects and events, from the API's messages."""

from collections.abc import Callable
from math import inf
from typing import Any, TypedDict

from rackwise.v1 import objects_pb2 as pb

from ..model.changes import Delete
from ..model.objects import (
    HYPERNODES,
    LEAD_TIME,
    POLICY_NAME,
    Device,
    Flavor,
    HyperNode,
    Kind,
    LocalQueue,
    Namespace,
    Node,
    Object,
    Policy,
    PriorityClass,
    Queue,
    Quota,
    Reservation,
    ResourceGroup,
    Strategy,
    Topology,
    VictimRule,
)
from ..model.values import HOSTNAME, FlavorResource, FrozenMap, Resources, add_into
from ..topology.members import pattern_error
from . import fields as f
from . import limits
from .read_workloads import pod, selector, taint, toleration, workload

NAMESPACED = (Kind.LOCAL_QUEUE, Kind.WORKLOAD, Kind.POD)
QUOTA_FIELDS = ("share", "guarantee", "ceiling", "lending_limit", "borrowing_limit")


class _Identity(TypedDict):
    uid: str
    generation: int
    source: str


def _identity(m: Any, source: str) -> _Identity:
    return {"uid": f.text("uid", m.uid), "generation": m.generation, "source": source}


def _device(m: pb.Device) -> Device:
    capacity = f.resources("capacity", m.capacity)
    for resource, amount in capacity.items():
        f.between(f"capacity[{resource}]", amount, 0, limits.DEVICE_AMOUNT)
    return Device(f.name("name", m.name), capacity, f.reference("resource", m.resource))


def _with_devices(allocatable: Resources, devices: tuple[Device, ...]) -> Resources:
    """With what the devices have in all, of each resource that it does not list."""
    if len({device.name for device in devices}) < len(devices):
        raise f.invalid("devices", "two have the same name; rename one")
    if len({device.resource for device in devices}) > 1:
        raise f.invalid("devices", "they are units of several resources; list those of one")
    totals: dict[str, int] = {}
    for device in devices:
        add_into(totals, {**device.capacity, **({device.resource: 1} if device.resource else {})})
    return f.shared(FrozenMap(sorted((totals | allocatable).items())))


def _node(m: pb.Node, source: str) -> Node:
    allocatable = f.resources("allocatable", m.allocatable)
    if devices := f.each("devices", _device, m.devices, limits.DEVICES):
        allocatable, devices = _with_devices(allocatable, devices), f.shared(devices, len(devices))
    return Node(
        f.name("name", m.name),
        f.labels("labels", m.labels),
        allocatable,
        f.shared(f.each("taints", taint, m.taints), len(m.taints)),
        not m.not_ready,
        m.cordoned,
        devices,
        **_identity(m, source),
    )


def _topology(m: pb.Topology, source: str) -> Topology:
    if m.name == HYPERNODES:
        raise f.invalid("name", f"{HYPERNODES!r} names the tree of the HyperNodes; use another")
    levels = f.names("levels", m.levels, limits.TOPOLOGY_LEVELS)
    if not levels:
        raise f.invalid("levels", "there are none; list the label keys from the top down")
    if len(set(levels)) < len(levels) or HOSTNAME in levels[:-1]:
        raise f.invalid("levels", f"list each label once, and {HOSTNAME} only last")
    return Topology(f.name("name", m.name), levels, **_identity(m, source))


def _pattern(pattern: str) -> str:
    f.at_most("", pattern, limits.PATTERN_LENGTH, "characters in a pattern")
    if error := pattern_error(pattern):
        raise f.invalid("", f"it is no RE2 pattern ({error[:120]}); correct it")
    return pattern


def _hyper_node(m: pb.HyperNode, source: str) -> HyperNode:
    return HyperNode(
        f.name("name", m.name),
        f.between("tier", m.tier, 0, limits.HIGHEST_TIER),
        f.reference("tier_name", m.tier_name),
        f.names("nodes", m.nodes, limits.MEMBERS),
        f.each("node_patterns", _pattern, m.node_patterns),
        f.each("node_selectors", selector, m.node_selectors),
        f.names("children", m.children, limits.MEMBERS),
        m.isolated,
        **_identity(m, source),
    )


def _flavor(m: pb.Flavor, source: str) -> Flavor:
    return Flavor(
        f.name("name", m.name),
        f.labels("node_labels", m.node_labels),
        f.each("taints", taint, m.taints),
        f.each("tolerations", toleration, m.tolerations),
        f.reference("topology", m.topology),
        **_identity(m, source),
    )


def _quota(m: Any) -> tuple[FlavorResource, Quota]:
    amounts = [f.not_negative(n, getattr(m, n)) if m.HasField(n) else None for n in QUOTA_FIELDS]
    return (f.reference("flavor", m.flavor), f.name("resource", m.resource)), Quota(*amounts)


def _resource_group(m: pb.ResourceGroup) -> ResourceGroup:
    flavors = f.each("flavors", lambda flavor: f.reference("", flavor), m.flavors)
    if not flavors or not m.resources:
        raise f.invalid("", "a resource group needs resources and flavors; list both")
    return ResourceGroup(f.names("resources", m.resources), tuple(dict.fromkeys(flavors)))


def _queue(m: pb.Queue, source: str) -> Queue:
    quotas = f.each("quotas", _quota, m.quotas, limits.QUOTAS_IN_A_QUEUE)
    if len(dict(quotas)) < len(quotas):
        raise f.invalid("quotas", "a flavor and resource are listed twice; merge the two")
    groups = f.each("resource_groups", _resource_group, m.resource_groups, limits.RESOURCE_GROUPS)
    covered = [resource for group in groups for resource in group.resources]
    if len(set(covered)) < len(covered):
        raise f.invalid("resource_groups", "a resource is listed twice; keep it in one group")
    rules, search = m.preemption, m.flavor_search
    within = f.member("preemption.within_queue", rules.within_queue or 1, VictimRule)
    reclaim = f.member("preemption.reclaim", rules.reclaim or 1, VictimRule)
    if within is VictimRule.ANY:
        raise f.invalid("preemption.within_queue", "ANY would never settle; use LOWER_PRIORITY")
    limited = rules.HasField("while_borrowing_max_priority")
    return Queue(
        f.name("name", m.name),
        parent=f.reference("parent", m.parent),
        divided=f.between("model", m.model, 0, 2) == pb.QUOTA_MODEL_DIVIDED,
        quotas=FrozenMap(quotas),
        resource_groups=groups,
        within_queue=within,
        reclaim=reclaim,
        while_borrowing=rules.while_borrowing,
        while_borrowing_max_priority=rules.while_borrowing_max_priority if limited else None,
        avoid_borrowing=search.avoid_borrowing,
        stop_at_preemption=search.stop_at_preemption,
        preempt_before_borrowing=search.preempt_before_borrowing,
        closed=m.closed,
        namespace_selector=f.within("namespace_selector", selector, m.namespace_selector),
        strict_fifo=m.strict_fifo,
        weight=round(f.between("weight", m.weight, 0, 1e12), 12) if m.HasField("weight") else 1.0,
        priority=m.priority,
        unreclaimable=m.unreclaimable,
        closed_reason=m.closed_reason[: limits.MESSAGE_LENGTH],
        needs_every_flavor=m.needs_every_flavor,
        unsupported=f.labels("unsupported", m.unsupported),
        unlimited_prefixes=f.each(
            "unlimited_prefixes", lambda prefix: f.text("", prefix), m.unlimited_prefixes
        ),
        node_selector=f.within("node_selector", selector, m.node_selector),
        shares_by_weight=m.shares_by_weight,
        keeps_share_for_first=m.keeps_share_for_first,
        default_time_limit=f.period("default_time_limit", m.default_time_limit)
        if m.HasField("default_time_limit")
        else inf,
        **_identity(m, source),
    )


def _local_queue(m: pb.LocalQueue, source: str) -> LocalQueue:
    name = f.namespaced(m.namespace, "name", m.name)
    return LocalQueue(name, f.name("queue", m.queue), m.closed, **_identity(m, source))


def _namespace(m: pb.Namespace, source: str) -> Namespace:
    return Namespace(f.name("name", m.name), f.labels("labels", m.labels), **_identity(m, source))


def _priority_class(m: pb.PriorityClass, source: str) -> PriorityClass:
    return PriorityClass(f.name("name", m.name), m.value, m.never_preempts, **_identity(m, source))


def _policy(m: pb.Policy, source: str) -> Policy:
    usual = Policy()

    def seconds(field: Any) -> float:
        given = m.HasField(field)
        return f.seconds(field, getattr(m, field)) if given else float(getattr(usual, field))

    return Policy(
        fair_sharing=m.fair_sharing,
        ancestor_reclaim_level=f.not_negative("ancestor_reclaim_level", m.ancestor_reclaim_level),
        strategy=f.member("strategy", m.strategy, Strategy),
        sample_percent=f.between("sample_percent", m.sample_percent, 0, 100),
        zone_label=f.reference("zone_label", m.zone_label) or usual.zone_label,
        hold_timeout=f.between("hold_timeout", seconds("hold_timeout"), 0.1, 1e10),
        gather_after=seconds("gather_after"),
        refusal_backoff=f.between("refusal_backoff", seconds("refusal_backoff"), 0.1, 1e10),
        search_steps=f.between("search_steps", m.search_steps, 0, limits.SEARCH_STEPS)
        or usual.search_steps,
        moves_per_hour=f.not_negative("moves_per_hour", m.moves_per_hour),
        max_bookings=f.between("max_bookings", m.max_bookings, 0, limits.BOOKINGS)
        if m.HasField("max_bookings")
        else usual.max_bookings,
        end_grace=seconds("end_grace"),
        eviction_patience=seconds("eviction_patience"),
        usage_half_life=seconds("usage_half_life"),
        **_identity(m, source),
    )


def reservation(m: pb.Reservation, source: str) -> Reservation:
    if not m.HasField("start_time"):
        raise f.invalid("start_time", "it is not set; say when the reservation starts")
    start = f.moment("start_time", m.start_time)
    end = f.moment("end_time", m.end_time) if m.HasField("end_time") else inf
    if end <= start:
        raise f.invalid("end_time", "it is not after start_time; give a later time")
    if not (m.nodes or m.node_selectors):
        raise f.invalid("nodes", "it reserves no node; give nodes or node_selectors")
    lead = f.seconds("lead_time", m.lead_time) if m.HasField("lead_time") else LEAD_TIME
    return Reservation(
        f.name("name", m.name),
        start,
        end,
        f.names("nodes", m.nodes, limits.MEMBERS),
        f.each("node_selectors", selector, m.node_selectors),
        f.names("queues", m.queues),
        lead,
        **_identity(m, source),
    )


_READERS: dict[str, Callable[[Any, str], Object]] = {
    "node": _node,
    "topology": _topology,
    "hyper_node": _hyper_node,
    "flavor": _flavor,
    "queue": _queue,
    "local_queue": _local_queue,
    "namespace": _namespace,
    "priority_class": _priority_class,
    "policy": _policy,
    "workload": workload,
    "pod": pod,
    "reservation": reservation,
}


def read_object(m: pb.Object, source: str) -> Object:
    if (which := m.WhichOneof("kind")) is None:
        raise f.invalid("", "the object is empty, or of a kind that this server does not know")
    return _READERS[which](getattr(m, which), source)


def read_delete(m: pb.ObjectRef) -> Delete:
    kind = f.member("kind", m.kind, Kind)
    if kind is Kind.POLICY:
        return Delete(kind, POLICY_NAME, m.uid)
    return Delete(kind, (f.full_name if kind in NAMESPACED else f.name)("name", m.name), m.uid)


def ref_of(m: pb.Object) -> pb.ObjectRef:
    """What an object is called, even one that is refused."""
    if (which := m.WhichOneof("kind")) is None:
        return pb.ObjectRef()
    inner, kind = getattr(m, which), Kind[which.upper()]
    name = POLICY_NAME if kind is Kind.POLICY else inner.name[: limits.TEXT_LENGTH]
    if kind in NAMESPACED:
        name = f"{inner.namespace[: limits.TEXT_LENGTH] or 'default'}/{name}"
    return pb.ObjectRef(
        kind=pb.Kind.ValueType(kind), name=name, uid=inner.uid[: limits.TEXT_LENGTH]
    )
