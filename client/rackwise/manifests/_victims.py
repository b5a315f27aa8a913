"""What the files say of who may be evicted: the pods that have no workload, and cooldowns."""

import math
from collections import defaultdict

from rackwise.manifests import _kubernetes, _pod_spec, _volcano
from rackwise.manifests._context import Origin, blaming
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._fields import as_time
from rackwise.manifests._manifest import JOB, POD, STATEFUL_SET, Manifest, Owner, Type
from rackwise.manifests._refusals import pause
from rackwise.manifests._relations import Entry, Gang
from rackwise.v1.objects_pb2 import Object, PodSet, Workload

_REMAKES_PODS = (
    JOB,
    Type("apps", "ReplicaSet"),
    STATEFUL_SET,
    Type("", "ReplicationController"),
)
_QUEUE_MARKS = (
    *(f"kueue.x-k8s.io/{key}" for key in ("queue-name", "cluster-queue-name", "podset", "managed")),
    "scheduling.volcano.sh/queue-name",
    "kai.scheduler/queue",
)


def stand_ins(entries: list[Entry]) -> list[Entry]:
    """A workload for the bound pods of each controller that has none, and would make them again."""
    workloads = (e.converted.workload for e in entries if e.converted.HasField("workload"))
    taken = {(w.namespace or "default", name) for w in workloads for name in (w.name, *w.aliases)}
    owned: dict[tuple[str, Owner], list[tuple[Entry, Manifest]]] = defaultdict(list)
    for entry in entries:
        pod, manifest = entry.converted.pod, entry.manifest
        if not (manifest and pod.name) or (pod.namespace, pod.workload) in taken:
            continue
        owner = manifest.controller()
        if owner and owner.type in _REMAKES_PODS and pod.workload == _claimed(owner):
            owned[pod.namespace, owner._replace(uid="")].append((entry, manifest))
    added = []
    for (namespace, owner), pods in sorted(owned.items(), key=lambda item: item[0]):
        # Its queue may shield it, and without its workload nothing says which queue that is.
        is_queued = any(
            key in manifest.labels.raw or key in manifest.annotations.raw
            for _, manifest in pods
            for key in _QUEUE_MARKS
        )
        if is_queued or not any(entry.converted.pod.node for entry, _ in pods):
            continue
        name = f"{owner.name}-pods"
        while (namespace, name) in taken:
            name += "-pods"
        taken.add((namespace, name))
        origin = Origin(pods[0][0].origin.file, f"{owner.type.kind} {namespace}/{owner.name}")
        workload = _stand_in(Workload(name=name, namespace=namespace), owner, pods)
        added.append(Entry(Object(workload=workload), origin, (POD, namespace, name)))
    return added


def _claimed(owner: Owner) -> str:
    """The workload that a pod names, if it has only its controller to go by."""
    return owner.name if owner.type == JOB else ""


def _stand_in(workload: Workload, owner: Owner, pods: list[tuple[Entry, Manifest]]) -> Workload:
    workload.elastic, workload.min_count = True, 0
    first, manifest = max(pods, key=lambda pair: pair[0].converted.pod.priority)
    workload.priority_class = manifest.spec.text("priorityClassName")
    if manifest.spec.has("priority") or first.converted.pod.priority:
        workload.priority = first.converted.pod.priority
    if owner.type == JOB:
        # By an alias, so that on a service the Job's own workload keeps its pods.
        workload.aliases.append(owner.name)
        if not all(entry.converted.pod.node for entry, _ in pods):
            pause(workload, f"its Job {owner.name} is not in the files")
        return workload
    last, constraints = None, PodSet()
    for entry, manifest in pods:
        entry.converted.pod.workload = workload.name
        try:
            if (own := _pod_spec.constraining_fields(manifest)) != last:
                last, constraints = own, _pod_spec.constraints(manifest)
            _kubernetes.add_template(entry.converted.pod, manifest, constraints)
        except ManifestError as error:
            # A bound pod is counted whatever it says.
            entry.converted.pod.template.unsupported.append(f"an unreadable {error.field}"[:250])
    return workload


def add_cooldowns(gangs: list[Gang]) -> None:
    """A gang is no victim until each of its pods has cooled down."""
    for gang in gangs:
        bound = [(each.converted.pod, each.manifest) for each in gang.bound() if each.manifest]
        began = min(filter(None, (pod.start_time.seconds for pod, _ in bound)), default=math.inf)
        for pod, manifest in bound:
            if seconds := _volcano.cooldown(manifest):
                with blaming(gang.entry.origin):
                    late = (_scheduled(manifest) or pod.start_time.seconds) - began
                _volcano.add_cooldown(gang.workload, seconds + max(0, late))


def _scheduled(pod: Manifest) -> int:
    condition = pod.conditions().get("PodScheduled")
    time = condition.read("lastTransitionTime", as_time) if condition else None
    return time.seconds if time else 0
