"""Kueue's objects, in v1beta1 and v1beta2."""

from collections import Counter
from functools import partial
from typing import Any

from rackwise.manifests import _kueue_topology, _pod_spec
from rackwise.manifests._fields import Fields, as_short_text, as_text, as_time
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Manifest
from rackwise.manifests._quantities import exact, quantity
from rackwise.v1 import objects_pb2 as api

# Kueue keeps these apart from ClusterQueues and PriorityClasses; no Kubernetes name has a slash.
COHORT_PREFIX = "cohort/"
CLASS_PREFIX = "workload/"

_VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_STOPPED = {"None": False, "Hold": True, "HoldAndDrain": True}
_WITHIN_QUEUE = {
    "Never": api.VICTIM_RULE_NEVER,
    "LowerPriority": api.VICTIM_RULE_LOWER_PRIORITY,
    "LowerOrNewerEqualPriority": api.VICTIM_RULE_LOWER_OR_NEWER_EQUAL_PRIORITY,
}
_RECLAIM = {
    "Never": api.VICTIM_RULE_NEVER,
    "LowerPriority": api.VICTIM_RULE_LOWER_PRIORITY,
    "Any": api.VICTIM_RULE_ANY,
}
_WHILE_BORROWING = {"Never": False, "LowerPriority": True}
_AVOID_BORROWING = {"MayStopSearch": False, "Borrow": False, "TryNextFlavor": True}
_STOP_AT_PREEMPTION = {"MayStopSearch": True, "Preempt": True, "TryNextFlavor": False}
_PREEMPT_FIRST = {"BorrowingOverPreemption": False, "PreemptionOverBorrowing": True}
_STRICT_FIFO = {"BestEffortFIFO": False, "StrictFIFO": True}
_NO_NAMESPACE = api.LabelSelector(
    match_expressions=[api.Requirement(key="kubernetes.io/metadata.name", operator="DoesNotExist")]
)


def topology(manifest: Manifest) -> api.Topology:
    levels = [level.required("nodeLabel") for level in manifest.spec.children("levels")]
    return api.Topology(**manifest.identity(), levels=levels)


def flavor(manifest: Manifest) -> api.Flavor:
    spec = manifest.spec
    return api.Flavor(
        **manifest.identity(),
        node_labels=spec.labels("nodeLabels"),
        taints=_pod_spec.taints(spec, "nodeTaints"),
        tolerations=_pod_spec.tolerations(spec),
        topology=spec.text("topologyName"),
    )


def priority_class(manifest: Manifest) -> api.PriorityClass:
    return api.PriorityClass(
        **manifest.identity(CLASS_PREFIX), value=manifest.fields.integer("value") or 0
    )


def local_queue(manifest: Manifest) -> api.LocalQueue:
    return api.LocalQueue(
        **manifest.identity(),
        namespace=manifest.namespace,
        queue=manifest.spec.text("clusterQueue"),
        closed=manifest.spec.choice("stopPolicy", _STOPPED, False),
    )


def cohort(manifest: Manifest) -> api.Queue:
    spec = manifest.spec
    parent = spec.text("parentName") or spec.text("parent")
    return api.Queue(**manifest.identity(COHORT_PREFIX), **_pool(spec, parent))


def cluster_queue(manifest: Manifest) -> api.Queue:
    spec = manifest.spec
    preemption = spec.child("preemption")
    borrowing = preemption.child("borrowWithinCohort")
    fungibility = spec.child("flavorFungibility")
    return api.Queue(
        **manifest.identity(),
        **_pool(spec, spec.text("cohortName") or spec.text("cohort")),
        preemption=api.Preemption(
            within_queue=preemption.choice(
                "withinClusterQueue", _WITHIN_QUEUE, api.VICTIM_RULE_NEVER
            ),
            reclaim=preemption.choice("reclaimWithinCohort", _RECLAIM, api.VICTIM_RULE_NEVER),
            while_borrowing=borrowing.choice("policy", _WHILE_BORROWING, False),
            while_borrowing_max_priority=borrowing.integer("maxPriorityThreshold"),
        ),
        flavor_search=api.FlavorSearch(
            avoid_borrowing=fungibility.choice("whenCanBorrow", _AVOID_BORROWING, False),
            stop_at_preemption=fungibility.choice("whenCanPreempt", _STOP_AT_PREEMPTION, False),
            preempt_before_borrowing=fungibility.choice("preference", _PREEMPT_FIRST, False),
        ),
        closed=spec.choice("stopPolicy", _STOPPED, False),
        namespace_selector=_pod_spec.label_selector(spec.child("namespaceSelector"))
        if spec.has("namespaceSelector")
        else _NO_NAMESPACE,
        strict_fifo=spec.choice("queueingStrategy", _STRICT_FIFO, False),
    )


def _pool(spec: Fields, parent: str) -> dict[str, Any]:
    """The fields that ClusterQueues and Cohorts share."""
    quotas, groups = [], []
    for group in spec.children("resourceGroups"):
        flavors = group.children("flavors")
        names = [entry.read("name", as_short_text) or entry.required("name") for entry in flavors]
        groups.append(
            api.ResourceGroup(resources=group.each("coveredResources", as_text), flavors=names)
        )
        for name, entry in zip(names, flavors):
            quotas += [_quota(name, limits) for limits in entry.children("resources")]
    return {
        "parent": parent and COHORT_PREFIX + parent,
        "model": api.QUOTA_MODEL_POOLED,
        "quotas": quotas,
        "resource_groups": groups,
        "weight": spec.child("fairSharing").read("weight", lambda given: float(exact(given))),
    }


def _quota(flavor_name: str, limits: Fields) -> api.Quota:
    resource = limits.required("name")
    amount = partial(quantity, resource)
    return api.Quota(
        flavor=flavor_name,
        resource=resource,
        share=limits.read("nominalQuota", amount) or 0,
        borrowing_limit=limits.read("borrowingLimit", amount),
        lending_limit=limits.read("lendingLimit", amount),
    )


def queueing(manifest: Manifest, templates: list[Manifest]) -> dict[str, Any]:
    """The queue and the priority of a job or a group of pods."""
    fields: dict[str, Any] = {
        "local_queue": manifest.mark("kueue.x-k8s.io/queue-name"),
        "preempts_above_minimum": True,
    }
    if not fields["local_queue"]:
        named = (each.annotations.label(_VOLCANO_QUEUE) for each in (*templates, manifest))
        fields["queue"] = next(filter(None, named), "")
    if name := manifest.labels.label("kueue.x-k8s.io/priority-class"):
        return fields | {"priority_class": CLASS_PREFIX + name}
    for spec in (template.spec for template in templates):
        name, priority = spec.text("priorityClassName"), spec.integer("priority")
        if name or priority is not None:
            return fields | {"priority_class": name, "priority": priority}
    return fields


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
    return manifest.workload(
        aliases=[owner.name] if owner and owner.name != manifest.name else [],
        priority=spec.integer("priority"),
        priority_class=_class_name(spec),
        local_queue=spec.text("queueName"),
        paused=not spec.flag("active", True),
        pod_sets=pod_sets,
        preempts_above_minimum=True,
        running=running,
    )


def _class_name(spec: Fields) -> str:
    reference = spec.child("priorityClassRef")
    name = reference.text("name") or spec.text("priorityClassName")
    source = reference.text("kind") or spec.text("priorityClassSource")
    is_kueues = source.lower().endswith("workloadpriorityclass")
    return CLASS_PREFIX + name if name and is_kueues else name


def _pod_set(manifest: Manifest, entry: Fields) -> api.PodSet:
    template = manifest.template(entry.child("template"))
    pods = _pod_spec.pod_set(entry.text("name") or "main", entry.count("count", 1), template)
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
