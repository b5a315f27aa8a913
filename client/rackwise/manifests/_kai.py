"""The KAI Scheduler's Queues and PodGroups, and its labels and annotations on any workload."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import floor

from rackwise.manifests._context import Context
from rackwise.manifests._field_table import UNREAD_PART
from rackwise.manifests._fields import Fields, as_duration
from rackwise.manifests._gpu_dialects import GPU, KAI, is_kais_part
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import JOB, Manifest, Type
from rackwise.manifests._quantities import exact
from rackwise.manifests._refusals import pause, refuse
from rackwise.v1 import objects_pb2 as api

QUEUE = Type("scheduling.run.ai", "Queue")
TOPOLOGY = Type("kai.scheduler", "Topology")
SUB_GROUP = "kai.scheduler/subgroup-name"

_KAI = "kai.scheduler/"
_SCHEDULER = "kai-scheduler"
_DEFAULT_QUEUE = "default-queue"
# KAI's name for each resource, Kubernetes' name, and the amount that one of KAI's units is.
_RESOURCES = (("cpu", "cpu", 1), ("gpu", GPU, 1), ("memory", "memory", 10**6))
_CLASSES = {"train": 50, "build-preemptible": 75, "build": 100, "inference": 125}
"""Those that KAI is installed with."""
_LEAST_PROTECTED_PRIORITY = 100
_PRIORITY_CLASS = Type("scheduling.k8s.io", "PriorityClass")
_ENDLESS = INT64 >> 8
_MOST_PARENTS = 200
_PREEMPTIBLE = {"preemptible": True, "non-preemptible": False}


def queue(manifest: Manifest) -> api.Queue:
    spec, quotas = manifest.spec, [_quota(manifest, *resource) for resource in _RESOURCES]
    weight = spec.child("resources").child("gpu").read("overQuotaWeight", _as_number)
    return manifest.queue(
        parent=spec.text("parentQueue") or ("" if manifest.name == "root" else "root"),
        model=api.QUOTA_MODEL_DIVIDED,
        quotas=quotas,
        preemption=api.Preemption(
            within_queue=api.VICTIM_RULE_LOWER_PRIORITY, reclaim=api.VICTIM_RULE_ANY
        ),
        weight=float(weight) if weight and weight > 0 else None,
        priority=100 if (priority := spec.integer("priority")) is None else priority,
    )


def _quota(manifest: Manifest, key: str, resource: str, unit: int) -> api.Quota:
    limits = manifest.spec.child("resources").child(key)
    share, ceiling = (_amount(limits, field, unit) for field in ("quota", "limit"))
    # A share that is left out would take no part in reclaiming; an endless one always wins.
    return api.Quota(resource=resource, share=_ENDLESS if share is None else share, ceiling=ceiling)


def quota_in_thousandths(manifest: Manifest) -> api.Quota:
    """A Queue's quota of GPUs, which need not be a whole number."""
    return _quota(manifest, "gpu", KAI.thousandths, 1000)


def is_unlimited(quota: api.Quota) -> bool:
    return quota.share >= _ENDLESS and not quota.HasField("ceiling")


def _as_number(value: object) -> Fraction:
    text = str(value).strip()
    return -exact(text[1:]) if text.startswith("-") else exact(value)


def _amount(limits: Fields, key: str, unit: int) -> int | None:
    """None for -1, which is no limit. An amount that is left out is 0."""
    number = limits.read(key, _as_number) or 0
    return None if number < 0 else min(floor(number * unit), _ENDLESS)


def _parent_and_min_runtime(manifest: Manifest) -> tuple[str, int]:
    """Of a Queue's two minimum runtimes the longer counts, since a workload has only one."""
    given = (manifest.spec.read(f"{k}MinRuntime", as_duration) for k in ("preempt", "reclaim"))
    return manifest.spec.text("parentQueue"), max(each.seconds if each else 0 for each in given)


def _protect(workload: api.Workload, preemptible: bool | None, context: Context) -> None:
    """By its own word or else its priority, and for its queue's minimum runtime."""
    if preemptible is None:
        found = context.find(_PRIORITY_CLASS, workload.priority_class)
        value = found.fields.integer("value") if found else _CLASSES.get(workload.priority_class)
        preemptible = (value or 0) < _LEAST_PROTECTED_PRIORITY
    workload.protected |= not preemptible
    queues, name = context.read(QUEUE, _parent_and_min_runtime), workload.queue
    for _ in queues:
        name, seconds = queues.get(("default", name), ("", 0))
        if seconds and not workload.HasField("min_runtime"):
            workload.min_runtime.seconds = seconds
        if seconds or not name:
            break


def pod_group(manifest: Manifest) -> api.Workload:
    spec = manifest.spec
    workload = manifest.workload(
        queue=spec.text("queue") or _DEFAULT_QUEUE,
        priority_class=spec.text("priorityClassName"),
        min_count=spec.count("minMember", 1),
        topology=_constraint(spec, manifest.context),
        elastic=True,
    )
    _protect(workload, spec.choice("preemptibility", _PREEMPTIBLE, None), manifest.context)
    if spec.sequence("subGroups"):
        _add_sub_groups(workload, spec, manifest.context)
    _honour_delay(workload, spec, "preemptionDelay")
    return workload


def _add_sub_groups(workload: api.Workload, spec: Fields, context: Context) -> None:
    """Each leaf is a pod set. A topology on it or on one of its parents binds its pods."""
    children: dict[str, list[Fields]] = defaultdict(list)
    for group in spec.children("subGroups"):
        children[group.text("parent")].append(group)
    unhonoured = []

    def leaves(holder: Fields, name: str, is_bound: bool) -> list[str]:
        below = children.pop(name, [])
        if holder.count("minSubGroup", len(below)) < len(below):
            unhonoured.append("a minSubGroup below the number of subgroups")
        found = []
        for group in below:
            own, topology = group.required("name"), _constraint(group, context)
            if topology and is_bound:
                unhonoured.append("topologies on both a subgroup and its parent")
            if own not in children:
                workload.pod_set_minimums[own] = group.count("minMember", 0)
            names = leaves(group, own, is_bound or bool(topology)) or [own]
            if topology:
                policy = workload.sub_groups.add(name=own, topology=topology)
                policy.selector.match_expressions.add(key=SUB_GROUP, operator="In", values=names)
            found += names
        return found

    if len(children) > _MOST_PARENTS:
        raise spec.error("subGroups", f"has over {_MOST_PARENTS} parents; use fewer")
    leaves(spec, "", False)
    if children:
        raise spec.error("subGroups", f"the parent {min(children)} leads to no top; correct it")
    workload.min_count = max(1, min(sum(workload.pod_set_minimums.values()), 2**31 - 1))
    refuse(workload, unhonoured)


def _constraint(holder: Fields, context: Context) -> api.TopologyRequest | None:
    given = holder.child("topologyConstraint")
    levels = (given.text(f"{kind}TopologyLevel") for kind in ("required", "preferred"))
    return _request(context, given.text("topology"), *levels)


def _aliases(topology: Manifest) -> dict[str, str]:
    levels = topology.spec.children("levels")
    return {each.text("alias"): each.text("nodeLabel") for each in levels if each.text("alias")}


def _request(
    context: Context, tree: str, required: str, preferred: str
) -> api.TopologyRequest | None:
    if not (required or preferred):
        return None
    trees = context.read(TOPOLOGY, _aliases)
    aliases = trees.get(("default", tree)) or ChainMap(*trees.values())
    required, preferred = aliases.get(required, required), aliases.get(preferred, preferred)
    return api.TopologyRequest(
        required=api.Level(label=required) if required else None,
        preferred=api.Level(label=preferred) if preferred else None,
    )


def _honour_delay(workload: api.Workload, holder: Fields, key: str) -> None:
    """It may evict only after a wait, which Rackwise does not time. So it evicts nobody."""
    delay = holder.read(key, as_duration)
    workload.never_preempts |= bool(delay and delay.seconds)


def schedules(templates: Sequence[Manifest]) -> bool:
    return any(template.spec.text("schedulerName") == _SCHEDULER for template in templates)


def add_marks(
    workload: api.Workload, found: Type, manifest: Manifest, templates: Sequence[Manifest]
) -> None:
    """Gives a workload what KAI's labels and annotations on it, or on its templates, ask for."""
    marked = (manifest, *templates)

    def label(key: str) -> str:
        return next(filter(None, (each.labels.label(key) for each in marked)), "")

    def annotation(key: str) -> str:
        return next(filter(None, (each.annotations.label(_KAI + key) for each in marked)), "")

    levels = (annotation(f"topology-{kind}-placement") for kind in ("required", "preferred"))
    if request := _request(manifest.context, annotation("topology"), *levels):
        workload.topology.CopyFrom(request)
    for pods, template in zip(workload.pod_sets, templates):
        add_pod_marks(pods, template)
        pods.name = template.labels.label(SUB_GROUP) or pods.name
    is_kais, named = schedules(templates), label(f"{_KAI}queue")
    minimum = manifest.annotations.integer(f"{_KAI}batch-min-member", 1)
    if found == JOB and (minimum or is_kais) and not workload.local_queue:
        workload.min_count = min(minimum or 1, sum(pods.count for pods in workload.pod_sets))
        workload.elastic = True
    if not (is_kais or named) or workload.local_queue:
        return
    workload.queue, workload.preempts_above_minimum = named or _DEFAULT_QUEUE, False
    if name := label("priorityClassName"):
        workload.priority_class = name
        workload.ClearField("priority")
    elif is_kais and not workload.priority_class:
        workload.priority_class = "inference" if found.kind == "Deployment" else "train"
        workload.ClearField("priority")
    _protect(workload, _PREEMPTIBLE.get(label(f"{_KAI}preemptibility")), manifest.context)
    for each in marked:
        _honour_delay(workload, each.annotations, f"{_KAI}preemption-delay")


def add_pod_marks(pods: api.PodSet, template: Manifest) -> None:
    """It raises nothing, since a bound pod must be counted whatever its annotations say."""
    notes = template.annotations
    if not notes.raw:
        return
    if is_kais_part(template) and UNREAD_PART not in pods.unsupported:
        pods.unsupported.append(UNREAD_PART)
    levels = (
        notes.label(f"{_KAI}segment-topology-{k}-placement") for k in ("required", "preferred")
    )
    if request := _request(template.context, notes.label(f"{_KAI}topology"), *levels):
        size = notes.label(f"{_KAI}segment-size")
        if size.isascii() and size.isdigit() and len(size) < 10 and int(size):
            pods.slices.add(size=int(size), topology=request)
        else:
            pods.unsupported.append(f"segments without a {_KAI}segment-size")


def take_sub_group(group: api.Workload, pods: api.PodSet) -> bool:
    """Gives pods that do not exist yet their subgroup's topology. False if that cannot be told."""
    for policy in group.sub_groups:
        rules = policy.selector.match_expressions
        if not (len(rules) == 1 and rules[0].key == SUB_GROUP):
            return False
        if pods.name in rules[0].values:
            pods.group.CopyFrom(api.PodSetGroup(name=policy.name, topology=policy.topology))
    return True


def missing_classes(objects: Sequence[api.Object]) -> Iterator[api.Object]:
    """The classes that KAI is installed with, where a dump of its queues has left them out."""
    present = {found.priority_class.name for found in objects}
    for name, value in _CLASSES.items():
        if name not in present:
            yield api.Object(priority_class=api.PriorityClass(name=name, value=value))


def keep_within_quota(objects: Sequence[api.Object], context: Context) -> None:
    """Pauses the work that could not be preempted, and would take its queue above its quota."""
    known = context.read(QUEUE, queue)
    queues = {q.name: q for q in (found.queue for found in objects) if ("default", q.name) in known}
    pods: dict[tuple[str, str], list[api.Pod]] = defaultdict(list)
    for pod in (found.pod for found in objects if found.pod.workload):
        pods[pod.namespace, pod.workload].append(pod)
    claims = []
    for workload in (found.workload for found in objects if found.workload.protected):
        own = pods[workload.namespace, workload.name]
        sizes = [(s.requests, s.count) for s in workload.pod_sets] or [(p.requests, 1) for p in own]
        asked = Counter[str]()
        for requests, count in sizes:
            asked.update({resource: amount * count for resource, amount in requests.items()})
        waits = not any(pod.node for pod in own)
        claims.append((waits, workload.create_time.seconds, workload, asked))
    used: dict[str, Counter[str]] = defaultdict(Counter)
    for waits, _, workload, asked in sorted(claims, key=lambda claim: claim[:2]):
        path: list[api.Queue] = []
        while (
            above := queues.get(path[-1].parent if path else workload.queue)
        ) and above not in path:
            path.append(above)
        over = (
            f"it is not preemptible, and would pass the {quota.resource} quota of {each.name}"
            for each in path
            for quota in each.quotas
            if asked[quota.resource]
            and used[each.name][quota.resource] + asked[quota.resource] > quota.share
        )
        if waits and (reason := next(over, "")):
            pause(workload, reason)
            continue
        for each in path:
            used[each.name] += asked
