"""Volcano's HyperNodes, Queues, PodGroups and Jobs."""

from rackwise.manifests import _pod_spec
from rackwise.manifests._fields import Fields, as_integer, as_text
from rackwise.manifests._limits import INT32
from rackwise.manifests._manifest import VOLCANO_JOB, Manifest, Owner
from rackwise.v1 import objects_pb2 as api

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
            domain.node_selectors.append(_pod_spec.label_selector(selector.child("labelMatch")))
    return domain


def queue(manifest: Manifest) -> api.Queue:
    spec = manifest.spec
    deserved, capability = spec.amounts("deserved"), spec.amounts("capability")
    guarantee = spec.child("guarantee").amounts("resource")
    return api.Queue(
        **manifest.identity(),
        parent=spec.text("parent") or ("" if manifest.name == "root" else "root"),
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
        closed=manifest.status.text("state") not in ("", "Open"),
        weight=spec.integer("weight", 0),
        priority=spec.integer("priority") or 0,
        unreclaimable=not spec.flag("reclaimable", True),
    )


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
            selector=_pod_spec.label_selector(policy.child("labelSelector")),
            label_keys=policy.each("matchLabelKeys", as_text),
            size=policy.count("subGroupSize", 0),
            min_count=policy.count("minSubGroups", 0),
            topology=_topology(policy),
        )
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
    pod_sets = [_task(index, *pair) for index, pair in enumerate(zip(tasks, templates))]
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
        priority_class=spec.text("priorityClassName"),
        min_count=minimum,
        topology=_topology(spec),
        elastic=not any(map(_pod_spec.evicts_whole, marked)),
        protected=any(map(_pod_spec.is_protected, marked)),
        never_preempts=any(_pod_spec.never_preempts(template.spec) for template in templates),
    )


def _task(index: int, task: Fields, template: Manifest) -> api.PodSet:
    count = task.count("replicas", 0)
    pods = _pod_spec.pod_set(task.text("name") or f"default{index}", count, template)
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
