"""Settles, across objects, which one stands for each workload."""

from dataclasses import dataclass
from typing import NamedTuple

from rackwise.manifests import _kueue
from rackwise.manifests._kubernetes import POD_GROUP_NAME
from rackwise.manifests._manifest import (
    JOB,
    JOB_SET,
    KUEUE_WORKLOAD,
    POD,
    POD_GROUP,
    VOLCANO_JOB,
    Manifest,
    Owner,
    Type,
)
from rackwise.v1.objects_pb2 import Object, Pod, Workload

_TOTAL_COUNT = "kueue.x-k8s.io/pod-group-total-count"


class Origin(NamedTuple):
    """Where an API object came from."""

    file: str
    object: str
    """Its manifest, as "Kind namespace/name"."""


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

    @property
    def type(self) -> Type | None:
        return self.key[0] if self.key else None


def entry_for(converted: Object, origin: Origin, found: Type, manifest: Manifest) -> Entry:
    entry = Entry(converted, origin)
    if found == POD:
        entry.implied = _implied_workload(manifest, converted.pod)
    elif converted.HasField("workload"):
        entry.owner = manifest.controller()
    else:
        return entry
    entry.key, entry.uid = (found, manifest.namespace, manifest.name), manifest.uid
    return entry


def _implied_workload(manifest: Manifest, pod: Pod) -> Workload | None:
    is_lone = not pod.workload and not pod.node
    is_grouped = (
        pod.workload
        and manifest.annotations.has(_TOTAL_COUNT)
        and manifest.mark(POD_GROUP_NAME) == pod.workload
    )
    if pod.terminating or not (is_lone or is_grouped):
        return None
    workload = manifest.workload(**_kueue.queueing(manifest, [manifest.spec]))
    if is_grouped:
        # A group outlives any one of its pods, so it cannot take a pod's identity.
        workload.name, workload.uid, workload.generation = pod.workload, "", 0
        workload.min_count = manifest.annotations.count(_TOTAL_COUNT, 0)
    return workload


def drop_stand_ins(entries: list[Entry]) -> list[Entry]:
    """Where an object and its owner describe one workload, keeps the one that says more."""
    by_key = {entry.key: entry for entry in entries if entry.key}
    dropped = set()
    for entry in entries:
        if not (entry.key and entry.owner):
            continue
        owner = by_key.get((entry.owner.type, entry.key[1], entry.owner.name))
        if owner is None or (entry.owner.uid and owner.uid not in ("", entry.owner.uid)):
            continue
        if entry.type in (KUEUE_WORKLOAD, POD_GROUP) and owner.type in (JOB, JOB_SET):
            _inherit(entry.converted.workload, owner.converted.workload)
            dropped.add(owner)
        elif entry.type == KUEUE_WORKLOAD and owner.type == POD:
            owner.converted.pod.workload = entry.converted.workload.name
            owner.implied = None
        elif (entry.type, owner.type) == (POD_GROUP, VOLCANO_JOB):
            _inherit(owner.converted.workload, entry.converted.workload)
            owner.converted.workload.elastic &= entry.converted.workload.elastic
            dropped.add(entry)
        elif (entry.type, owner.type) == (JOB, JOB_SET):
            dropped.add(entry)
    return [entry for entry in entries if entry not in dropped]


def _inherit(winner: Workload, loser: Workload) -> None:
    """Keeps what only the dropped object may say."""
    winner.aliases.extend(alias for alias in loser.aliases if alias not in winner.aliases)
    winner.protected |= loser.protected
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
            added.append(Entry(Object(workload=workload), entry.origin))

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
