"""Kueue's queues, flavors and classes, in v1beta1 and v1beta2, and how a job enters a queue."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from rackwise.manifests import _kai, _pod_spec, _selectors, _volcano
from rackwise.manifests._fields import Fields, as_short_text, as_text
from rackwise.manifests._kueue_config import configuration
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._quantities import exact, quota
from rackwise.manifests._refusals import CANNOT_HONOUR, rules_of
from rackwise.v1 import objects_pb2 as api

# Kueue keeps these apart from ClusterQueues and PriorityClasses; no Kubernetes name has a slash.
COHORT_PREFIX = "cohort/"
CLASS_PREFIX = "workload/"

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
ADMISSION_CHECK = Type("kueue.x-k8s.io", "AdmissionCheck")

_LOCAL_QUEUE = Type("kueue.x-k8s.io", "LocalQueue")
_PRIORITY_CLASS = Type("kueue.x-k8s.io", "WorkloadPriorityClass")
_DEFAULT = "default"
# Rackwise works these out itself, so that the files can supply what the cluster lacked.
_WORKED_OUT = ("Stopped", "FlavorNotFound", "TopologyNotFound")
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
        taints=_selectors.taints(spec, "nodeTaints"),
        tolerations=_selectors.tolerations(spec),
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
    return manifest.queue(COHORT_PREFIX, **_pool(manifest, parent))


def cluster_queue(manifest: Manifest) -> api.Queue:
    spec = manifest.spec
    preemption = spec.child("preemption")
    borrowing = preemption.child("borrowWithinCohort")
    fungibility = spec.child("flavorFungibility")
    settings, inactive = configuration(manifest.context), _why_inactive(manifest)
    reclaim = preemption.choice("reclaimWithinCohort", _RECLAIM, api.VICTIM_RULE_NEVER)
    is_strict = spec.choice("queueingStrategy", _STRICT_FIFO, False)
    return manifest.queue(
        **_pool(manifest, spec.text("cohortName") or spec.text("cohort")),
        preemption=api.Preemption(
            within_queue=preemption.choice(
                "withinClusterQueue", _WITHIN_QUEUE, api.VICTIM_RULE_NEVER
            ),
            reclaim=reclaim,
            while_borrowing=borrowing.choice("policy", _WHILE_BORROWING, False),
            while_borrowing_max_priority=borrowing.integer("maxPriorityThreshold"),
        ),
        flavor_search=api.FlavorSearch(
            avoid_borrowing=fungibility.choice("whenCanBorrow", _AVOID_BORROWING, False),
            stop_at_preemption=fungibility.choice("whenCanPreempt", _STOP_AT_PREEMPTION, False),
            preempt_before_borrowing=fungibility.choice("preference", _PREEMPT_FIRST, False),
        ),
        closed=spec.choice("stopPolicy", _STOPPED, False) or bool(inactive),
        closed_reason=inactive,
        needs_every_flavor=True,
        unsupported={flavor: f"the admission check {name}" for name, flavor in _checks(spec)},
        unlimited_prefixes=[""] if settings.ignores_undeclared else settings.unlimited_prefixes,
        # It could not take its quota back from whoever borrowed it next.
        keeps_share_for_first=is_strict and reclaim != api.VICTIM_RULE_ANY,
        namespace_selector=_selectors.label_selector(spec.child("namespaceSelector"))
        if spec.has("namespaceSelector")
        else _NO_NAMESPACE,
        strict_fifo=is_strict,
    )


def _checks(spec: Fields) -> Iterator[tuple[str, str]]:
    """Each admission check, with each flavor that needs it."""
    groups = spec.children("resourceGroups")
    every = [entry.text("name") for group in groups for entry in group.children("flavors")]
    for rule in spec.child("admissionChecksStrategy").children("admissionChecks"):
        name = rule.read("name", as_short_text) or rule.required("name")
        yield from ((name, flavor) for flavor in rule.each("onFlavors", as_text) or every)
    for name in spec.each("admissionChecks", as_short_text):
        yield from ((name, flavor) for flavor in every)


def _why_inactive(manifest: Manifest) -> str:
    if manifest.metadata.has("deletionTimestamp"):
        return "it is being deleted"
    if rules := rules_of(manifest):
        return CANNOT_HONOUR + rules[0]
    why = _inactivity(manifest)
    if why is not None and why not in _WORKED_OUT:
        return f"Kueue calls it inactive ({why or 'for no stated reason'})"
    # With no AdmissionCheck in the files, nothing says that one is missing from the cluster.
    checks = manifest.context.read(ADMISSION_CHECK, _inactivity)
    for name, _ in _checks(manifest.spec) if checks else ():
        if checks.get(("default", name), "") is not None:
            return f"its admission check {name} is missing or inactive"
    return ""


def _inactivity(manifest: Manifest) -> str | None:
    """The reason of its `Active` condition, if that is false."""
    for condition in manifest.status.children("conditions"):
        if condition.text("type") == "Active" and condition.label("status").lower() == "false":
            return condition.text("reason")
    return None


def _pool(manifest: Manifest, parent: str) -> dict[str, Any]:
    """The fields that ClusterQueues and Cohorts share."""
    spec, excluded = manifest.spec, configuration(manifest.context).unlimited_prefixes
    quotas, groups = [], []
    for group in spec.children("resourceGroups"):
        flavors = group.children("flavors")
        names = [entry.read("name", as_short_text) or entry.required("name") for entry in flavors]
        listed = group.each("coveredResources", as_text)
        if (covered := [r for r in listed if not r.startswith(excluded)]) or not listed:
            groups.append(api.ResourceGroup(resources=covered, flavors=names))
        for name, entry in zip(names, flavors):
            quotas += [_quota(name, limits) for limits in entry.children("resources")]
    return {
        "parent": parent and COHORT_PREFIX + parent,
        "model": api.QUOTA_MODEL_POOLED,
        "quotas": [each for each in quotas if not each.resource.startswith(excluded)],
        "resource_groups": groups,
        "weight": spec.child("fairSharing").read("weight", lambda given: float(exact(given))),
    }


def _quota(flavor_name: str, limits: Fields) -> api.Quota:
    resource = limits.required("name")
    amount = partial(quota, resource)
    return api.Quota(
        flavor=flavor_name,
        resource=resource,
        share=limits.read("nominalQuota", amount) or 0,
        borrowing_limit=limits.read("borrowingLimit", amount),
        lending_limit=limits.read("lendingLimit", amount),
    )


def queueing(manifest: Manifest, templates: list[Manifest]) -> dict[str, Any]:
    """The fields of a Workload that say how a job or a group of pods is queued, and by whom."""
    fields: dict[str, Any] = {"local_queue": manifest.mark(QUEUE_NAME)}
    if not fields["local_queue"]:
        fields |= _volcano.queueing(manifest, templates) or _default_queue(manifest, templates)
    if reason := gate_of(manifest):
        fields |= {"paused": True, "pause_reason": reason}
    fields.setdefault("preempts_above_minimum", True)
    name = manifest.labels.label("kueue.x-k8s.io/priority-class")
    if fields["local_queue"] and not (name or manifest.is_stored):
        name = _DEFAULT if manifest.context.find(_PRIORITY_CLASS, _DEFAULT) else ""
    if not fields["local_queue"]:
        # Kueue itself evicts for a workload whatever its pods may do.
        fields["never_preempts"] = any(_pod_spec.never_preempts(each.spec) for each in templates)
    if name:
        return fields | {"priority_class": CLASS_PREFIX + name}
    for spec in (template.spec for template in templates):
        name, priority = spec.text("priorityClassName"), spec.integer("priority")
        if name or priority is not None:
            return fields | priority_of(name, priority)
    return fields


def priority_of(name: str, priority: int | None) -> dict[str, Any]:
    """Every cluster has the system classes, so they need not be in the files."""
    value = _pod_spec.BUILT_IN_CLASSES.get(name) if priority is None else priority
    return {"priority_class": name, "priority": value}


def _default_queue(manifest: Manifest, templates: list[Manifest]) -> dict[str, Any]:
    """What Kueue makes of a new job that names no queue."""
    context = manifest.context
    settings, has_default = (
        configuration(context),
        context.find(_LOCAL_QUEUE, _DEFAULT, manifest.namespace),
    )
    if not (has_default or settings.manages_all_jobs) or not settings.manages(manifest):
        return {}
    if any(template.mark(QUEUE_NAME) for template in templates) or _kai.schedules(templates):
        return {}
    if has_default and not manifest.is_stored:
        return {"local_queue": _DEFAULT}
    if settings.manages_all_jobs and (not manifest.is_stored or manifest.spec.flag("suspend")):
        reason = f"Kueue's manageJobsWithoutQueueName holds it; give it the label {QUEUE_NAME}"
        return {"paused": True, "pause_reason": reason}
    return {}


def gate_of(manifest: Manifest) -> str:
    """Why Kueue may not admit it yet, if some controller has said so."""
    gates = manifest.annotations.label("kueue.x-k8s.io/admission-gated-by")
    return gates and f"its admission is gated by {gates}"
