"""Kueue's Workload."""

import time
from collections import Counter

from rackwise.manifests import _kueue, _kueue_topology, _pod_spec, _time_limits
from rackwise.manifests._controller_labels import added_by
from rackwise.manifests._fields import Fields, as_short_text, as_time
from rackwise.manifests._kueue_config import configuration
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Manifest
from rackwise.manifests._refusals import pause, refuse, rules_of
from rackwise.v1 import objects_pb2 as api

_ALLOWED_FLAVORS = "kueue.x-k8s.io/workload-allowed-resource-flavors"


def workload(manifest: Manifest) -> api.Workload | None:
    conditions = manifest.conditions()
    if "Finished" in conditions:
        return None
    spec, status = manifest.spec, manifest.status
    owner = manifest.controller()
    pod_sets = [_pod_set(manifest, entry) for entry in spec.children("podSets")]
    done = {
        entry.text("name") or "main": entry.count("count", 0)
        for entry in status.children("reclaimablePods")
    }
    running = None
    if status.has("admission"):
        running = _running(status.child("admission"), pod_sets, done, conditions)
    else:
        for pods in pod_sets:
            pods.count = max(0, pods.count - done.get(pods.name, 0))
            if pods.min_count > pods.count:
                pods.min_count = pods.count
    # The pods of an elastic job go on naming its first slice.
    names = owner and owner.name, manifest.annotations.label("kueue.x-k8s.io/workload-slice-name")
    allowed = manifest.annotations.label(_ALLOWED_FLAVORS).split(",")
    converted = manifest.workload(
        aliases=[name for name in dict.fromkeys(names) if name and name != manifest.name],
        **_kueue.priority_of(_class_name(spec), spec.integer("priority")),
        local_queue=spec.text("queueName"),
        paused=not spec.flag("active", True),
        pod_sets=pod_sets,
        preempts_above_minimum=True,
        never_preempts=_has_closed_gate(manifest),
        flavors=[name.strip() for name in allowed if name.strip()],
        running=running,
    )
    _time_limits.add_deadline(converted, _time_limits.of_kueue_workload(manifest))
    if running is None:
        pause(converted, _kueue.gate_of(manifest) or _held_back(manifest))
        refuse(converted, rules_of(manifest))
        _date_by_eviction(converted, manifest, conditions.get("Evicted"))
    return converted


def _held_back(manifest: Manifest) -> str:
    """Why Kueue keeps it out of its queue for now, if it does."""
    status = manifest.status
    for check in status.children("admissionChecks"):
        if check.text("state") in ("Retry", "Rejected"):
            return f"its admission check {check.text('name')} says {check.text('state')}"
    if due := status.child("requeueState").read("requeueAt", as_time):
        return f"it backs off until {due.ToJsonString()}" if due.seconds > time.time() else ""
    for condition in status.children("conditions"):
        kind, why = condition.text("type"), condition.text("reason")
        is_true = condition.label("status").lower() == "true"
        if (kind == "Requeued" or why == "OnHold") and not is_true:
            return f"Kueue has yet to requeue it ({why})"
        if kind == "WaitingForReplacementPods" and is_true:
            return "Kueue waits for its pods to be made again"
    return ""


def _has_closed_gate(manifest: Manifest) -> bool:
    states = manifest.status.children("preemptionGates")
    opened = {gate.text("name") for gate in states if gate.text("position") == "Open"}
    return any(g.text("name") not in opened for g in manifest.spec.children("preemptionGates"))


def _date_by_eviction(converted: api.Workload, manifest: Manifest, evicted: Fields | None) -> None:
    """Work that failed to start goes to the back of its queue. Work that was preempted does not."""
    reason = evicted.text("reason") if evicted else ""
    timed_out = (
        reason == "PodsReadyTimeout" and configuration(manifest.context).requeues_by_eviction
    )
    is_late = timed_out or reason == "AdmissionCheck"
    if evicted and is_late and (since := evicted.read("lastTransitionTime", as_time)):
        converted.create_time.CopyFrom(since)


def _class_name(spec: Fields) -> str:
    reference = spec.child("priorityClassRef")
    name = reference.text("name") or spec.text("priorityClassName")
    source = reference.text("kind") or spec.text("priorityClassSource")
    is_kueues = source.lower().endswith("workloadpriorityclass")
    return _kueue.CLASS_PREFIX + name if name and is_kueues else name


def _pod_set(manifest: Manifest, entry: Fields) -> api.PodSet:
    template = manifest.template(entry.child("template"))
    name, owner = entry.text("name") or "main", manifest.controller()
    labels = added_by(owner, name) if owner else {}
    pods = _pod_spec.pod_set(name, entry.count("count", 1), template, labels)
    if entry.has("minCount"):
        pods.min_count = entry.count("minCount", 0)
    if entry.has("topologyRequest"):
        _kueue_topology.add_request(pods, entry.child("topologyRequest"))
    else:
        _kueue_topology.add_annotated_request(pods, template.annotations)
    return pods


def _running(
    admission: Fields,
    pod_sets: list[api.PodSet],
    done: dict[str, int],
    conditions: dict[str, Fields],
) -> api.Running:
    asked = {pods.name: pods.count for pods in pod_sets}
    charged: Counter[tuple[str, str]] = Counter()
    seats = []
    for assignment in admission.children("podSetAssignments"):
        name = assignment.read("name", as_short_text) or "main"
        admitted = assignment.count("count", 0) or asked.get(name) or 1
        live = admitted
        if name in done:
            live = max(0, min(admitted, asked.get(name, admitted) - done[name]))
        usage = assignment.amounts("resourceUsage")
        for resource, flavor_name in assignment.labels("flavors").items():
            charged[flavor_name, resource] += usage.get(resource, 0) * live // admitted
            if charged[flavor_name, resource] > INT64:
                raise assignment.error(
                    "resourceUsage", f"the total {resource} does not fit in 64 bits; charge less"
                )
        if assignment.has("topologyAssignment"):
            seats += _kueue_topology.seats(name, assignment.child("topologyAssignment"))
    since = conditions.get("QuotaReserved") or conditions.get("Admitted")
    return api.Running(
        queue=admission.text("clusterQueue"),
        charges=[
            api.Charge(flavor=flavor_name, resource=resource, amount=amount)
            for (flavor_name, resource), amount in sorted(charged.items())
        ],
        seats=seats,
        start_time=since.read("lastTransitionTime", as_time) if since else None,
        leaving="Evicted" in conditions,
    )
