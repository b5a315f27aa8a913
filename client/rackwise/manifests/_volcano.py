"""Volcano's HyperNodes, Queues, PodGroups and Jobs, and its annotations on other workloads."""

import math
from typing import Any

from rackwise.manifests import _pod_spec, _selectors
from rackwise.manifests._context import Context
from rackwise.manifests._controller_labels import added_by
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._fields import Fields, as_duration, as_integer, as_label, as_text
from rackwise.manifests._limits import DURATION_SECONDS, INT32
from rackwise.manifests._manifest import POD_GROUP, VOLCANO_JOB, Manifest, Owner, Type
from rackwise.manifests._refusals import CANNOT_HONOUR, refuse, rules_of
from rackwise.v1 import objects_pb2 as api

QUEUE = Type(POD_GROUP.group, "Queue")

_CLUSTER_QUEUE = Type("kueue.x-k8s.io", "ClusterQueue")
_BUILT_IN_QUEUES = ("root", "default")
_QUEUE_NAME = "scheduling.volcano.sh/queue-name"
_NODE_GROUP = "volcano.sh/nodegroup-name"
_NETWORK = "volcano.sh/network-topology-"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MATCHERS = ("exactMatch", "regexMatch", "labelMatch")
_FINISHED_PHASES = ("Completed", "Failed", "Terminated")
_STOPPING_PHASES = ("Aborting", "Aborted", "Completing", "Terminating")


def hyper_node(manifest: Manifest) -> api.HyperNode:
    spec = manifest.spec
    if not spec.has("tier"):
        raise spec.error("tier", "is missing; add it, with 1 for the closest nodes")
    domain = api.HyperNode(
        **manifest.identity(), tier=spec.count("tier", 0), tier_name=spec.text("tierName")
    )
    for member in spec.children("members"):
        selector = member.child("selector")
        if not any(map(selector.has, _MATCHERS)):
            raise selector.error("", f"selects nothing; add one of {', '.join(_MATCHERS)}")
        member.required("type")
        if member.choice("type", {"Node": False, "HyperNode": True}, False):
            if not selector.has("exactMatch"):
                raise selector.error("", "only Nodes match by pattern or label; use exactMatch")
            domain.children.append(selector.child("exactMatch").required("name"))
            continue
        if selector.has("exactMatch"):
            domain.nodes.append(selector.child("exactMatch").required("name"))
        if selector.has("regexMatch"):
            domain.node_patterns.append(selector.child("regexMatch").required("pattern"))
        if selector.has("labelMatch"):
            domain.node_selectors.append(_selectors.label_selector(selector.child("labelMatch")))
    return domain


def queue(manifest: Manifest) -> api.Queue:
    spec = manifest.spec
    deserved, capability = spec.quotas("deserved"), spec.quotas("capability")
    guarantee = spec.child("guarantee").amounts("resource")
    rules = rules_of(manifest)
    parent = spec.text("parent") or ("" if manifest.name == "root" else "root")
    return manifest.queue(
        _prefix(manifest.context, manifest.name),
        parent=qualified(manifest.context, parent),
        model=api.QUOTA_MODEL_DIVIDED,
        quotas=[
            api.Quota(
                resource=resource,
                share=deserved.get(resource),
                guarantee=guarantee.get(resource),
                ceiling=capability.get(resource),
            )
            for resource in sorted(deserved | guarantee | capability)
        ],
        preemption=api.Preemption(
            within_queue=api.VICTIM_RULE_LOWER_PRIORITY, reclaim=api.VICTIM_RULE_ANY
        ),
        closed=manifest.status.text("state") not in ("", "Open") or bool(rules),
        closed_reason=CANNOT_HONOUR + rules[0] if rules else "",
        shares_by_weight=not deserved,
        strict_fifo=spec.choice("dequeueStrategy", {"fifo": True, "traverse": False}, False),
        node_selector=_node_groups(spec.child("affinity")),
        weight=spec.integer("weight", 0),
        priority=spec.integer("priority") or 0,
        unreclaimable=not spec.flag("reclaimable", True),
    )


def _prefix(context: Context, name: str) -> str:
    is_volcanos = name in _BUILT_IN_QUEUES or context.find(QUEUE, name)
    return "volcano/" if is_volcanos and context.find(_CLUSTER_QUEUE, name) else ""


def qualified(context: Context, name: str) -> str:
    """The name of one of its queues, with a prefix only if a ClusterQueue has that name too."""
    return name and _prefix(context, name) + name


def displaced_built_ins(context: Context) -> list[api.Queue]:
    """The queues that usually exist unlisted, where a clash of names means that they cannot."""
    return [
        queue(Manifest(Fields({"metadata": {"name": name}}), context))
        for name in _BUILT_IN_QUEUES
        if not context.find(QUEUE, name) and (_prefix(context, name) or _prefix(context, "root"))
    ]


def _node_groups(affinity: Fields) -> api.LabelSelector | None:
    """A queue with affinities uses only the groups that they name, less those that it must shun."""
    wanted, shunned = (affinity.child(f"nodeGroup{word}Affinity") for word in ("", "Anti"))
    named = [*wanted.each(_REQUIRED, as_label), *wanted.each(_PREFERRED, as_label)]
    barred = shunned.each(_REQUIRED, as_label)
    if named:
        named += shunned.each(_PREFERRED, as_label)
    rules = [
        api.Requirement(key=_NODE_GROUP, operator=operator, values=sorted(set(groups)))
        for operator, groups in (("In", named), ("NotIn", barred))
        if groups
    ]
    return api.LabelSelector(match_expressions=rules) if rules else None


def queueing(manifest: Manifest, templates: list[Manifest]) -> dict[str, Any]:
    """What the PodGroup that Volcano makes for any other workload would say, as Workload fields."""
    fields: dict[str, Any] = {}
    named = (each.annotations.label(_QUEUE_NAME) for each in (*templates, manifest))
    is_volcanos = any(each.spec.text("schedulerName") == "volcano" for each in templates)
    if name := next(filter(None, named), "default" if is_volcanos else ""):
        fields["queue"] = name
    if request := next(filter(None, map(_annotated_topology, templates)), None):
        fields["topology"] = request
    return fields


def add_minimum(workload: api.Workload, manifest: Manifest) -> None:
    """Lets a job with a `group-min-member` start with so many pods, and shrink to them."""
    if minimum := manifest.annotations.integer("scheduling.volcano.sh/group-min-member", 0):
        left = minimum - manifest.status.count("succeeded", 0)
        workload.min_count = min(max(1, left), sum(pods.count for pods in workload.pod_sets))
        workload.elastic = not any(map(_pod_spec.evicts_whole, (manifest, *manifest.templates)))
        workload.preempts_above_minimum = False


def _annotated_topology(template: Manifest) -> api.TopologyRequest | None:
    mode, tier = (template.annotations.label(_NETWORK + key) for key in ("mode", "highest-tier"))
    if not (mode or tier):
        return None
    request = api.TopologyRequest(preferred=api.Level(tier=0))
    # The field table refuses a tier that is no number.
    if mode.lower() != "soft" and tier.isascii() and tier.isdigit() and len(tier) < 10:
        request.required.tier = int(tier)
    return request


def cooldown(manifest: Manifest) -> float:
    """For how many seconds after it is scheduled it is no victim. Volcano skips a bad value."""
    try:
        return as_duration(manifest.mark("volcano.sh/cooldown-time") or "0").ToNanoseconds() / 1e9
    except ManifestError:
        return 0


def add_cooldown(workload: api.Workload, seconds: float) -> None:
    if seconds > workload.min_runtime.ToSeconds():
        workload.min_runtime.FromSeconds(math.ceil(seconds))


def owning_job(pod_group: Manifest) -> Owner | None:
    owner = pod_group.controller()
    return owner if owner and owner.type == VOLCANO_JOB else None


def pod_group(manifest: Manifest) -> api.Workload | None:
    if manifest.status.text("phase") == "Completed":
        return None
    spec = manifest.spec
    minimum = spec.count("minMember", 1)
    task_minimums = spec.entries("minTaskMember", as_integer)
    workload = _gang(manifest, minimum, [])
    if sum(task_minimums.values()) <= minimum:
        workload.pod_set_minimums.update(task_minimums)
    for policy in spec.children("subGroupPolicy"):
        workload.sub_groups.add(
            name=policy.text("name"),
            selector=_selectors.label_selector(policy.child("labelSelector")),
            label_keys=policy.each("matchLabelKeys", as_text),
            size=policy.count("subGroupSize", 0),
            min_count=policy.count("minSubGroups", 0),
            topology=_topology(policy),
        )
    # Volcano's controller also writes the keys that a ResourceQuota would count.
    for name, amount in spec.amounts("minResources").items():
        if amount and name != "pods" and not name.startswith(("count/", "requests.", "limits.")):
            workload.min_resources[name] = amount
    refuse(workload, rules_of(manifest))
    add_cooldown(workload, cooldown(manifest))
    if owner := owning_job(manifest):
        if workload.name != owner.name:
            workload.aliases.append(workload.name)
        # The group's generation cannot be compared with the Job's.
        workload.name, workload.uid, workload.generation = owner.name, owner.uid, 0
    return workload


def job(manifest: Manifest) -> api.Workload | None:
    phase = manifest.status.child("state").text("phase")
    if phase in _FINISHED_PHASES:
        return None
    spec = manifest.spec
    tasks = spec.children("tasks")
    if not tasks:
        raise spec.error("tasks", "is missing; add it")
    templates = [manifest.template(task.child("template")) for task in tasks]
    pod_sets = [_task(manifest, index, *pair) for index, pair in enumerate(zip(tasks, templates))]
    total = sum(pods.count for pods in pod_sets)
    if total > INT32:
        raise spec.error("tasks", f"make {total:,} pods; ask for {INT32:,} at most")
    task_minimums = sum(pods.min_count for pods in pod_sets)
    minimum = spec.count("minAvailable", 0) or task_minimums
    if minimum > total:
        raise spec.error("minAvailable", f"is {minimum}, but the tasks have {total} pods; lower it")
    if task_minimums > minimum:
        for pods in pod_sets:
            pods.ClearField("min_count")
    minimum = _less_succeeded(pod_sets, minimum, manifest.status.child("taskStatusCount"))
    workload = _gang(manifest, minimum, templates)
    workload.pod_sets.extend(pod_sets)
    workload.paused = phase in _STOPPING_PHASES
    estimate = spec.read("runningEstimate", as_duration)
    if estimate and estimate.ToNanoseconds() and not workload.HasField("expected_duration"):
        workload.expected_duration.seconds = min(max(1, estimate.seconds), DURATION_SECONDS)
    return workload


def _less_succeeded(pod_sets: list[api.PodSet], minimum: int, counts: Fields) -> int:
    """Pods that have succeeded are not made again. Returns what is left of the minimum."""
    for pods in pod_sets:
        done = min(pods.count, counts.child(pods.name).child("phase").count("Succeeded", 0))
        if done:
            pods.count -= done
            minimum = max(1, minimum - done)
            if pods.HasField("min_count"):
                pods.min_count = max(0, pods.min_count - done)
    return minimum


def _gang(manifest: Manifest, minimum: int, templates: list[Manifest]) -> api.Workload:
    spec = manifest.spec
    marked = [manifest, *templates]
    return manifest.workload(
        queue=spec.text("queue") or "default",
        priority_class=(named := spec.text("priorityClassName")),
        priority=_pod_spec.BUILT_IN_CLASSES.get(named),
        min_count=minimum,
        topology=_topology(spec),
        elastic=not any(map(_pod_spec.evicts_whole, marked)),
        protected=any(map(_pod_spec.is_protected, marked)),
        never_preempts=any(_pod_spec.never_preempts(template.spec) for template in templates),
    )


def _task(job: Manifest, index: int, task: Fields, template: Manifest) -> api.PodSet:
    name, count = task.text("name") or f"default{index}", task.count("replicas", 0)
    pods = _pod_spec.pod_set(name, count, template, added_by(job.as_owner(), name))
    minimum = count
    if task.has("partitionPolicy"):
        policy = task.child("partitionPolicy")
        size = policy.count("partitionSize", 0)
        if size and count % size == 0 and policy.count("totalPartitions", 0) in (0, count // size):
            pods.slices.add(size=size, topology=_topology(policy))
            minimum = min(count, policy.count("minPartitions", 0) * size) or count
        else:
            pods.unsupported.append("partitions that do not add up to the task's replicas")
    pods.min_count = task.count("minAvailable", minimum)
    if pods.min_count > count:
        raise task.error("minAvailable", f"is above the task's {count} replicas; lower it")
    return pods


def _topology(holder: Fields) -> api.TopologyRequest | None:
    if not holder.has("networkTopology"):
        return None
    rule = holder.child("networkTopology")
    # Hard or soft, Volcano wants the lowest tier that holds the pods.
    request = api.TopologyRequest(preferred=api.Level(tier=0))
    if rule.choice("mode", {"hard": True, "soft": False}, True):
        tier, name = rule.integer("highestTierAllowed", 0), rule.text("highestTierName")
        if tier is not None and name:
            raise rule.error("highestTierName", "is given with highestTierAllowed; remove one")
        if name:
            request.required.tier_name = name
        elif tier is not None:
            request.required.tier = tier
    return request
