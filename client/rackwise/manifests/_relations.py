"""Settles, across objects, which one stands for each workload."""

from collections import defaultdict
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

from rackwise.manifests import _exclusive, _jobs, _kai, _kueue, _time_limits, _volcano, _volumes
from rackwise.manifests._context import Context, Origin
from rackwise.manifests._kinds._claims import Claim
from rackwise.manifests._kinds._describe import Description, Form
from rackwise.manifests._kinds._pod_groups import GROUP_KINDS
from rackwise.manifests._kubernetes import POD_GROUP_NAME, place_in_job_set
from rackwise.manifests._limits import WORKLOADS_OF_AN_OBJECT
from rackwise.manifests._manifest import (
    JOB,
    JOB_SET,
    KUEUE_WORKLOAD,
    POD,
    POD_GROUP,
    STATEFUL_SET,
    VOLCANO_JOB,
    Manifest,
    Owner,
    Type,
)
from rackwise.manifests._refusals import refuse
from rackwise.v1.objects_pb2 import Object, Pod, PodSet, Workload

_TOTAL_COUNT = "kueue.x-k8s.io/pod-group-total-count"


@dataclass(slots=True, eq=False)
class Entry:
    """An API object, and what its manifest says of its ties to others."""

    converted: Object
    origin: Origin
    key: tuple[Type, str, str] | None = None
    """The type, namespace and name of a Kubernetes Pod or workload."""
    uid: str = ""
    owner: Owner | None = None
    implied: Workload | None = None
    """For a Pod, the workload that it needs if none is listed."""
    place_in_job_set: tuple[int, int, int] | None = None
    claims: tuple[Claim, ...] = ()
    """For a Pod, the objects that it may belong to."""
    description: Description | None = None
    """For an object of a kind in the table of workload kinds."""
    pod_group: tuple[Type, str] | None = None
    """For such an object, the PodGroup that its pods name."""
    is_default: bool = False
    """For a PriorityClass, whether it is the class of workloads that name none."""
    manifest: Manifest | None = None
    """For a Kubernetes Pod or workload. A workload that a Pod implies has that Pod's."""
    templates: tuple[Manifest, ...] = ()
    """For a workload, those of the pods that it will make."""

    @property
    def type(self) -> Type | None:
        return self.key[0] if self.key else None


def entry_for(converted: Object, origin: Origin, found: Type, manifest: Manifest) -> Entry:
    entry = Entry(converted, origin)
    if found == POD:
        entry.implied = _implied_workload(manifest, converted.pod)
        entry.place_in_job_set = place_in_job_set(manifest) if converted.pod.workload else None
        entry.owner = None if converted.pod.workload else manifest.controller()
    elif converted.HasField("workload"):
        entry.owner = manifest.controller()
        converted.workload.paused |= manifest.metadata.has("deletionTimestamp")
    else:
        entry.is_default = found.kind == "PriorityClass" and manifest.fields.flag("globalDefault")
        return entry
    entry.key, entry.uid = (found, manifest.namespace, manifest.name), manifest.uid
    entry.manifest, entry.templates = manifest, tuple(manifest.templates)
    return entry


class Gang(NamedTuple):
    """A workload that some manifest stands for, and its Pods."""

    entry: Entry
    pods: list[Entry]

    @property
    def workload(self) -> Workload:
        return self.entry.converted.workload

    def bound(self) -> list[Entry]:
        return [each for each in self.pods if each.converted.pod.node]

    def unbound(self) -> list[Entry]:
        pods = ((each, each.converted.pod) for each in self.pods)
        return [each for each, pod in pods if not (pod.node or pod.terminating)]

    def waits(self) -> bool:
        """Whether it has pods to place."""
        if self.workload.HasField("running"):
            return False
        wanted = sum(pods.count for pods in self.workload.pod_sets)
        return len(self.bound()) < wanted if self.workload.pod_sets else bool(self.unbound())


def gangs_of(entries: list[Entry]) -> list[Gang]:
    gangs = [Gang(e, []) for e in entries if e.key and e.converted.HasField("workload")]
    named = {(g.workload.namespace, alias): g for g in gangs[::-1] for alias in g.workload.aliases}
    named |= {(gang.workload.namespace, gang.workload.name): gang for gang in gangs}
    for entry in entries if gangs else ():
        pod = entry.converted.pod
        if entry.manifest and (gang := named.get((pod.namespace, pod.workload))):
            gang.pods.append(entry)
    return gangs


class Requester(NamedTuple):
    """A Pod or a pod set, for the stages that add to what it asks for."""

    entry: Entry
    manifest: Manifest
    """The Pod's, or the pod set's template."""
    requests: MutableMapping[str, int]
    constraints: PodSet
    pod: Pod | None
    waiting: int
    """How many pods it stands for that have no node. A pod set's do not exist yet."""

    @property
    def node(self) -> str:
        return self.pod.node if self.pod else ""


def requesters(
    entries: list[Entry], gangs: list[Gang], wanted: Callable[[Manifest], object]
) -> list[Requester]:
    """Those with a manifest that is `wanted`."""
    found = []
    for entry in entries:
        if entry.manifest and wanted(entry.manifest) and (pod := entry.converted.pod).name:
            found.append(
                Requester(entry, entry.manifest, pod.requests, pod.template, pod, int(not pod.node))
            )
    for entry, members in gangs:
        pod_sets = entry.converted.workload.pod_sets
        for pods, template in zip(pod_sets, entry.templates):
            if wanted(template):
                made = sum(
                    not pod_sets[1:] or e.converted.pod.pod_set == pods.name for e in members
                )
                found.append(
                    Requester(entry, template, pods.requests, pods, None, max(0, pods.count - made))
                )
    return found


def _implied_workload(manifest: Manifest, pod: Pod) -> Workload | None:
    is_lone = not pod.workload and not pod.node
    is_grouped = (
        pod.workload
        and manifest.annotations.has(_TOTAL_COUNT)
        and manifest.mark(POD_GROUP_NAME) == pod.workload
    )
    if pod.terminating or not (is_lone or is_grouped):
        return None
    workload = manifest.workload(**_kueue.queueing(manifest, [manifest]))
    _kai.add_marks(workload, POD, manifest, [manifest])
    _time_limits.add_kueue_label(workload, manifest)
    if is_lone:
        _time_limits.add_deadline(workload, _time_limits.of_pod(manifest))
    if is_grouped:
        # A group outlives any one of its pods, so it cannot take a pod's identity.
        workload.name, workload.uid, workload.generation = pod.workload, "", 0
        workload.min_count = manifest.annotations.count(_TOTAL_COUNT, 0)
    return workload


def drop_stand_ins(entries: list[Entry]) -> list[Entry]:
    """Where an object and its owner describe one workload, keeps the one that says more."""
    by_key = {entry.key: entry for entry in entries if entry.key}
    admitting = {
        (entry.key[1], entry.owner): entry.converted.workload
        for entry in entries
        if entry.key and entry.owner and entry.type == KUEUE_WORKLOAD
    }
    dropped = set()
    for entry in entries:
        if not (entry.key and entry.owner):
            continue
        if entry.type == POD:
            # Its owner may be of a kind that is not read, such as a PyTorchJob.
            if workload := admitting.get((entry.key[1], entry.owner)):
                entry.converted.pod.workload, entry.implied = workload.name, None
            continue
        owner = by_key.get((entry.owner.type, entry.key[1], entry.owner.name))
        if owner is None or (entry.owner.uid and owner.uid not in ("", entry.owner.uid)):
            continue
        if entry.type in (KUEUE_WORKLOAD, *GROUP_KINDS) and owner.type in (JOB, JOB_SET):
            inherit(entry.converted.workload, owner.converted.workload)
            dropped.add(owner)
        elif entry.type == KUEUE_WORKLOAD and owner.type == POD:
            owner.converted.pod.workload = entry.converted.workload.name
            owner.implied = None
        elif (entry.type, owner.type) == (POD_GROUP, VOLCANO_JOB):
            inherit(owner.converted.workload, entry.converted.workload)
            owner.converted.workload.elastic &= entry.converted.workload.elastic
            dropped.add(entry)
        elif (entry.type, owner.type) == (JOB, JOB_SET):
            dropped.add(entry)
    return [entry for entry in entries if entry not in dropped]


def join_pod_groups(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """A Job whose pods name a PodGroup is part of that group, and bound by its rules."""
    jobs = [(e, e.key, e.pod_group) for e in entries if e.key and e.pod_group]
    if not jobs:
        return entries
    by_key = {entry.key: entry for entry in entries if entry.key}
    with_pods = {
        (e.converted.pod.namespace, e.converted.pod.workload) for e in entries if e.type == POD
    }
    members: dict[Entry, list[Entry]] = defaultdict(list)
    absent = []
    for entry, (_, namespace, _), (found, name) in sorted(jobs, key=lambda job: job[1]):
        if group := by_key.get((found, namespace, name)):
            members[group].append(entry)
        else:
            entry.converted.workload.aliases.append(name)
            absent.append(f"{namespace}/{name}")
    for group, owners in members.items():
        workload = group.converted.workload
        for owner in owners:
            _inherit_rules(workload, owner.converted.workload)
            group.templates += owner.templates
        longest = _time_limits.of_last_to_end([owner.converted.workload for owner in owners])
        _time_limits.tighten(workload, longest)
        if (workload.namespace, workload.name) not in with_pods:
            _take_pod_sets(workload, [owner.converted.workload for owner in owners])
    if absent:
        notes.append(
            f"the PodGroup of {len(absent)} job(s) is not in the files, so its queue, minimum and "
            f"topology do not apply: {min(absent)}{' and others' if len(set(absent)) > 1 else ''}"
        )
    joined = {owner for owners in members.values() for owner in owners}
    return [entry for entry in entries if entry not in joined]


def _take_pod_sets(group: Workload, jobs: list[Workload]) -> None:
    for job in jobs:
        for pods in job.pod_sets:
            if not _kai.take_sub_group(group, pods):
                pods.unsupported.append("a subGroupPolicy over Pods that do not exist yet")
            is_new = all(pods.name != other.name for other in group.pod_sets)
            if len(jobs) > 1 and not (pods.name in group.pod_set_minimums and is_new):
                pods.name = job.name if len(job.pod_sets) == 1 else f"{job.name}/{pods.name}"
            if pods.name in group.pod_set_minimums:
                pods.min_count = min(pods.count, group.pod_set_minimums[pods.name])
            group.pod_sets.append(pods)
    group.ClearField("pod_set_minimums")
    group.ClearField("sub_groups")


def fill_in_priorities(entries: list[Entry]) -> None:
    """What the API server would: a job's priority is its pods', else that of the default class."""
    defaults = [entry.converted.priority_class for entry in entries if entry.is_default]
    default = min(defaults, key=lambda found: (found.value, found.name), default=None)
    of_pods: dict[tuple[str, str], int] = {}
    for pod in (entry.converted.pod for entry in entries if entry.type == POD):
        if pod.workload and pod.priority:
            claim = pod.namespace, pod.workload
            of_pods[claim] = max(pod.priority, of_pods.get(claim, pod.priority))
    classes = {entry.converted.priority_class.name for entry in entries if not entry.key} - {""}
    for entry in entries:
        workload = entry.converted.workload
        if not (entry.key and entry.converted.HasField("workload")) or workload.HasField(
            "priority"
        ):
            continue
        named, claim = workload.priority_class, (workload.namespace, workload.name)
        is_unknown = named not in classes and not named.startswith(_kueue.CLASS_PREFIX)
        if entry.description and entry.type != VOLCANO_JOB and is_unknown and claim in of_pods:
            workload.priority = of_pods[claim]
        elif default and not named:
            workload.priority_class = default.name


def settle_kai(entries: list[Entry], context: Context) -> list[Entry]:
    """Applies what KAI's queues imply, if there are any. Returns the objects to add."""
    if not context.read(_kai.QUEUE, _kai.queue):
        return []
    objects = [entry.converted for entry in entries]
    _kai.keep_within_quota(objects, context)
    return [
        Entry(found, Origin("KAI", f"PriorityClass {found.priority_class.name}"))
        for found in _kai.missing_classes(objects)
    ]


def qualify_queues(entries: list[Entry], context: Context) -> list[Entry]:
    """Points workloads at Volcano's queues where ClusterQueues have the same names.

    Returns the built-in queues that must then be listed.
    """
    is_used = bool(context.read(_volcano.QUEUE, _volcano.queue))
    for workload in (entry.converted.workload for entry in entries if entry.key):
        if workload.queue:
            is_used |= workload.queue == "default"
            workload.queue = _volcano.qualified(context, workload.queue)
    queues = _volcano.displaced_built_ins(context) if is_used else ()
    return [Entry(Object(queue=q), Origin("Volcano", f"Queue {q.name}")) for q in queues]


def rank_job_set_pods(entries: list[Entry], context: Context) -> None:
    """Each Job of a JobSet counts its pods from 0. Their ranks run on from one Job to the next."""
    if not (unranked := [e for e in entries if e.place_in_job_set]):
        return
    counts = {
        (workload.namespace, name, pods.name): pods.count
        for workload in (e.converted.workload for e in entries if e.converted.HasField("workload"))
        for name in (workload.name, *workload.aliases)
        for pods in workload.pod_sets
    }
    sizes = context.read(JOB_SET, _jobs.job_sizes)
    for entry in unranked:
        assert entry.place_in_job_set
        pod, (replicas, job, own) = entry.converted.pod, entry.place_in_job_set
        size = counts.get((pod.namespace, pod.workload, pod.pod_set), 0) // replicas
        # The pod set has shrunk by the Jobs that have ended, whose ranks are not used again.
        size = sizes.get((pod.namespace, pod.workload), {}).get(pod.pod_set, size)
        if job < replicas and own < size:
            pod.rank = job * size + own


def share_exclusive_rules(gangs: list[Gang]) -> None:
    """Gives each Pod the exclusive rules of its pod set."""
    for gang in gangs:
        pod_sets = gang.workload.pod_sets
        if ruled := {pods.name: pods for pods in pod_sets if pods.pod_rules}:
            for pod in (each.converted.pod for each in gang.pods):
                if own := ruled.get(pod.pod_set if pod_sets[1:] else pod_sets[0].name):
                    _exclusive.restate(pod.template, own)


def find_stateful_volumes(gangs: list[Gang]) -> None:
    """Gives the pods that StatefulSets have still to place the volumes that they had before."""
    for gang in gangs:
        entry, pod_sets = gang.entry, gang.workload.pod_sets
        if not (entry.type == STATEFUL_SET and entry.manifest and entry.description and pod_sets):
            continue
        first = entry.manifest.spec.child("ordinals").count("start", 0)
        ordinals = range(first, first + min(pod_sets[0].count, WORKLOADS_OF_AN_OBJECT))
        names = {f"{entry.manifest.name}-{ordinal}" for ordinal in ordinals}
        names = {gang.workload.name} if entry.description.form == Form.PODS else names
        names -= {each.converted.pod.name for each in gang.bound()}
        _volumes.use_claims_of(pod_sets[0], entry.templates[0], sorted(names))


def inherit(winner: Workload, loser: Workload) -> None:
    """Keeps what only the dropped object may say."""
    _inherit_rules(winner, loser)
    _time_limits.tighten(winner, loser)


def _inherit_rules(winner: Workload, loser: Workload) -> None:
    winner.aliases.extend(alias for alias in loser.aliases if alias not in winner.aliases)
    winner.protected |= loser.protected
    winner.movable |= loser.movable
    if winner.pod_sets and loser.pod_sets:
        # A rule of the object itself is in all its pod sets. A template's come with its copy.
        first, *others = (pods.unsupported for pods in loser.pod_sets)
        refuse(winner, [rule for rule in first if all(rule in other for other in others)])
    # Only the job knows its exclusive topology, and all that its controller adds to labels.
    made = {pods.name: pods for pods in loser.pod_sets}
    for pods in winner.pod_sets:
        if own := made.get(pods.name):
            pods.labels.update({**own.labels, **pods.labels})
            _exclusive.restate(pods, own)
    winner.strategy = winner.strategy or loser.strategy
    if loser.HasField("eviction_cost") and not winner.HasField("eviction_cost"):
        winner.eviction_cost = loser.eviction_cost
    if loser.HasField("min_runtime") and not winner.HasField("min_runtime"):
        winner.min_runtime.CopyFrom(loser.min_runtime)


def implied_workloads(entries: list[Entry], notes: list[str]) -> list[Entry]:
    """Workloads for the lone waiting pods and the Kueue pod groups that have none."""
    pods = [entry for entry in entries if entry.type == POD]
    if not pods:
        return []
    workloads = [e.converted.workload for e in entries if e.converted.HasField("workload")]
    known = {(w.namespace or "default", name) for w in workloads for name in (w.name, *w.aliases)}
    taken = known | {(e.converted.pod.namespace, e.converted.pod.workload) for e in pods}
    added = []
    implying = [(entry, entry.implied) for entry in pods if entry.implied is not None]
    # Oldest first, so that a group's age and settings do not depend on the order of its pods.
    implying.sort(key=lambda pair: (pair[1].create_time.seconds, pair[0].key))
    for entry, workload in implying:
        pod = entry.converted.pod
        if not pod.workload:
            while (pod.namespace, workload.name) in taken:
                workload.name += "-pod"
            pod.workload = workload.name
            taken.add((pod.namespace, pod.workload))
        if (pod.namespace, pod.workload) not in known:
            known.add((pod.namespace, pod.workload))
            added.append(
                Entry(Object(workload=workload), entry.origin, entry.key, manifest=entry.manifest)
            )

    orphans = [
        f"{pod.namespace}/{pod.workload}"
        for pod in (entry.converted.pod for entry in pods)
        if pod.workload and not pod.node and (pod.namespace, pod.workload) not in known
    ]
    if orphans:
        notes.append(
            f"the workload of {len(orphans)} waiting pod(s) is not in the files: "
            f"{min(orphans)}{' and others' if len(set(orphans)) > 1 else ''}"
        )
    return added
