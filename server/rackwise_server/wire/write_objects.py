"""The model's objects as the API's messages. Reading one back gives an equal object."""

from collections.abc import Callable
from math import inf
from typing import Any

from msgspec.structs import asdict

from rackwise.v1 import objects_pb2 as pb

from ..model import objects as model
from ..model.objects import ANYWHERE, Kind
from ..model.selectors import NodeTerm, Selector
from .fields import duration, timestamp
from .read_objects import NAMESPACED

_Fields = dict[str, Any]


def _own_name(name: str) -> str:
    return name.partition("/")[2]


def _requirements(selector: Selector) -> list[_Fields]:
    return [asdict(requirement) for requirement in selector]


def _selector(selector: Selector) -> _Fields:
    return {"match_expressions": _requirements(selector)}


def _level(level: model.Level | None) -> _Fields | None:
    if level is None:
        return None
    return {
        name: v for name, v in _same(level, "label tier tier_name").items() if v not in ("", None)
    }


def _topology(request: model.TopologyRequest) -> _Fields | None:
    if request == ANYWHERE:
        return None
    levels = {"required": _level(request.required), "preferred": _level(request.preferred)}
    return {**levels, "unconstrained": request.unconstrained}


def _terms(terms: tuple[NodeTerm, ...]) -> list[_Fields]:
    return [
        {"match_expressions": _requirements(t.labels), "match_fields": _requirements(t.names)}
        for t in terms
    ]


def _pod_set(s: model.PodSet) -> _Fields:
    return {
        "name": s.name,
        "count": s.count,
        "min_count": s.min_count,
        "requests": s.requests,
        "node_selector": s.filters.node_selector,
        "node_affinity": _terms(s.filters.affinity),
        "node_affinity_note": s.filters.affinity_note,
        "tolerations": [asdict(toleration) for toleration in s.filters.tolerations],
        "topology": _topology(s.topology),
        "slices": [
            {"size": layer.size, "topology": _topology(layer.topology)} for layer in s.slices
        ],
        "group": {"name": s.group, "topology": _topology(s.group_topology)} if s.group else None,
        **_same(s, "unsupported labels host_ports"),
        "pod_rules": [asdict(rule) | {"selector": _selector(rule.selector)} for rule in s.rules],
        "volumes": [
            {"name": volume.name, "node_affinity": _terms(volume.affinity)}
            for volume in s.filters.volumes
        ],
        "devices": s.devices and asdict(s.devices),
    }


def _running(r: model.Running) -> _Fields:
    return {
        "queue": r.queue,
        "charges": [{"flavor": f, "resource": r, "amount": n} for (f, r), n in r.charges.items()],
        "seats": [_same(seats, "pod_set count node labels") for seats in r.seats],
        "start_time": timestamp(r.started) if r.started else None,
        "leaving": r.leaving,
    }


def _same(value: object, names: str) -> _Fields:
    """The fields that the model and the API have alike."""
    return {name: getattr(value, name) for name in names.split()}


def _if_finite(write: Callable[[float], object], value: float) -> object:
    return write(value) if value < inf else None


def _workload(w: model.Workload) -> _Fields:
    return {
        **_same(w, "mode priority priority_class queue paused min_count pod_set_minimums strategy"),
        **_same(w, "elastic protected movable never_preempts preempts_above_minimum"),
        "aliases": [_own_name(alias) for alias in w.aliases],
        "create_time": None if w.created is None else timestamp(w.created),
        "local_queue": _own_name(w.local_queue),
        "pod_sets": [_pod_set(pod_set) for pod_set in w.pod_sets],
        "topology": _topology(w.topology),
        "sub_groups": [
            {
                **_same(policy, "name label_keys size min_count"),
                "selector": _selector(policy.selector),
                "topology": _topology(policy.topology),
            }
            for policy in w.sub_groups
        ],
        "eviction_cost": None if w.eviction_cost == 1 else w.eviction_cost,
        "min_runtime": duration(w.min_runtime) if w.min_runtime else None,
        "repair_after": duration(w.repair_after) if w.repair_after else None,
        "time_limit": _if_finite(duration, w.time_limit),
        "end_time": _if_finite(timestamp, w.end_time),
        "expected_duration": _if_finite(duration, w.expected_duration),
        **_same(w, "pause_reason flavors min_resources"),
        "budgets": [
            {
                "name": _own_name(budget.name),
                "allowed": budget.allowed,
                "pods": sorted(map(_own_name, budget.pods)),
            }
            for budget in w.budgets
        ],
        "running": w.running and _running(w.running),
    }


def _pod(p: model.Pod) -> _Fields:
    return {
        **_same(p, "requests node terminating priority pod_set rank labels"),
        **_same(p, "protected never_preempts evicts_whole devices"),
        "workload": _own_name(p.workload),
        "start_time": timestamp(p.started) if p.started else None,
        "template": p.template and _pod_set(p.template),
    }


def _node(n: model.Node) -> _Fields:
    taints = [asdict(taint) for taint in n.taints]
    lists = {"taints": taints, "devices": [asdict(device) for device in n.devices]}
    return {**_same(n, "labels allocatable cordoned"), **lists, "not_ready": not n.ready}


def _hyper_node(h: model.HyperNode) -> _Fields:
    return {
        **_same(h, "tier tier_name nodes children isolated"),
        "node_patterns": h.patterns,
        "node_selectors": [_selector(selector) for selector in h.selectors],
    }


def _flavor(f: model.Flavor) -> _Fields:
    return {
        **_same(f, "node_labels topology"),
        "taints": [asdict(taint) for taint in f.taints],
        "tolerations": [asdict(toleration) for toleration in f.tolerations],
    }


def _queue(q: model.Queue) -> _Fields:
    return {
        **_same(q, "parent closed strict_fifo weight priority unreclaimable"),
        **_same(q, "closed_reason needs_every_flavor unsupported unlimited_prefixes"),
        **_same(q, "shares_by_weight keeps_share_for_first"),
        "default_time_limit": _if_finite(duration, q.default_time_limit),
        "node_selector": _selector(q.node_selector) if q.node_selector else None,
        "model": pb.QUOTA_MODEL_DIVIDED if q.divided else pb.QUOTA_MODEL_POOLED,
        "quotas": [{"flavor": f, "resource": r, **asdict(n)} for (f, r), n in q.quotas.items()],
        "resource_groups": [asdict(group) for group in q.resource_groups],
        "preemption": _same(q, "within_queue reclaim while_borrowing while_borrowing_max_priority"),
        "flavor_search": _same(q, "avoid_borrowing stop_at_preemption preempt_before_borrowing"),
        "namespace_selector": _selector(q.namespace_selector) if q.namespace_selector else None,
    }


def _policy(p: model.Policy) -> _Fields:
    times, usual = _same(p, "hold_timeout gather_after refusal_backoff"), model.Policy()
    # A server of the first release is not sent these, so they are left out unless they matter.
    later = _same(p, "end_grace eviction_patience usage_half_life")
    times |= {name: value for name, value in later.items() if value != getattr(usual, name)}
    return {
        **_same(p, "fair_sharing ancestor_reclaim_level strategy sample_percent"),
        **_same(p, "zone_label search_steps moves_per_hour"),
        "max_bookings": None if p.max_bookings == usual.max_bookings else p.max_bookings,
        **{name: duration(seconds) for name, seconds in times.items()},
    }


def _reservation(r: model.Reservation) -> _Fields:
    return {
        **_same(r, "nodes queues"),
        "start_time": timestamp(r.start_time),
        "end_time": _if_finite(timestamp, r.end_time),
        "node_selectors": [_selector(selector) for selector in r.selectors],
        "lead_time": duration(r.lead_time),
    }


_WRITERS: dict[Kind, Callable[[Any], _Fields]] = {
    Kind.NODE: _node,
    Kind.TOPOLOGY: lambda topology: _same(topology, "levels"),
    Kind.HYPER_NODE: _hyper_node,
    Kind.FLAVOR: _flavor,
    Kind.QUEUE: _queue,
    Kind.LOCAL_QUEUE: lambda local: _same(local, "queue closed"),
    Kind.NAMESPACE: lambda namespace: _same(namespace, "labels"),
    Kind.PRIORITY_CLASS: lambda kind: _same(kind, "value never_preempts"),
    Kind.POLICY: _policy,
    Kind.WORKLOAD: _workload,
    Kind.POD: _pod,
    Kind.RESERVATION: _reservation,
}


def write_object(value: model.Object) -> pb.Object:
    fields = _WRITERS[value.kind](value) | _same(value, "name uid generation")
    if value.kind in NAMESPACED:
        fields["namespace"], _, fields["name"] = value.name.partition("/")
    arguments: _Fields = {value.kind.name.lower(): fields}
    return pb.Object(**arguments)
