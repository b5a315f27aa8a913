"""The limits of the objects above a gang's pods, which need not be the one that defines the gang.

A Job may join a PodGroup, a RayJob makes a RayCluster, and only a Volcano Job has the estimate.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import structlog

from rackwise import Workload
from rackwise.manifests import ManifestError
from rackwise.manifests._convert import title
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._describe import describe
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._time_limits import (
    Deadline,
    add_deadline,
    add_kueue_label,
    of_last_to_end,
    tighten,
)
from rackwise_kube._api import Json
from rackwise_kube._kinds import Kinds
from rackwise_kube._members import Member
from rackwise_kube._resources import JOBS, VOLCANO_JOBS, Resource

log = structlog.get_logger()

# Their deadlines begin before their pods are made, but their status does not say when.
_BEGUN_BY_THEIR_PODS = ("JobSet", "TrainJob")


class _Entry(NamedTuple):
    uid: str
    kind: str
    parent: str
    stated: Workload
    """Only its times, as its labels and annotations give them."""
    deadline: Deadline | None
    problem: str = ""


class TimeLimits:
    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._by_name: dict[tuple[Resource, str], _Entry] = {}
        self._by_uid: dict[str, _Entry] = {}

    def put(self, resource: Resource, name: str, manifest: Json | None) -> str:
        """Stores or removes an object. Returns its uid if that changes anything."""
        new = self._read(resource, manifest) if manifest else None
        if old := self._by_name.pop((resource, name), None):
            del self._by_uid[old.uid]
        if new:
            self._by_name[resource, name] = self._by_uid[new.uid] = new
            if new.problem and new != old:
                log.warning("cannot read an object's limits", cause=new.problem)
        return entry.uid if (entry := new or old) and new != old else ""

    def _read(self, resource: Resource, manifest: Json) -> _Entry | None:
        kind = self._kinds.table.kinds.get(Type(resource.group, resource.kind))
        if kind is None:
            return None
        parent = self._kinds.controller_of(manifest["metadata"])
        entry = _Entry(manifest["metadata"]["uid"], resource.kind, parent.uid, Workload(), None)
        # What is above a Job may make it again, or later.
        if resource == JOBS and parent.resource:
            return entry
        try:
            source = Manifest(Fields(manifest))
            found = describe(kind, source, self._kinds.table) if resource == VOLCANO_JOBS else None
            tighten(entry.stated, found.workload if found else source.workload())
            add_kueue_label(entry.stated, source)
            return entry._replace(deadline=kind.ends_by(source) if kind.ends_by else None)
        except ManifestError as error:
            error.object = title(manifest)
            return entry._replace(problem=str(error))

    def apply(self, workload: Workload, members: Collection[Member], *, queued: bool) -> None:
        """`members` are the gang's pods, or else its templates."""
        first_made: dict[str, float] = {}
        for member in members:
            # A template has no uid, and says nothing of when its object was started.
            made = member.created if member.pod.uid else 0.0
            uid = member.controller.uid
            first_made[uid] = min(made, first_made.get(uid, made))
        if not first_made:
            return
        since = int(workload.create_time.seconds) if queued else None
        times = of_last_to_end([self._times(uid, made, since) for uid, made in first_made.items()])
        deadlines = [
            e.deadline.seconds for uid in first_made for e in self._above(uid) if e.deadline
        ]
        if queued and times.HasField("time_limit") and workload.time_limit.seconds in deadlines:
            workload.ClearField("time_limit")
        tighten(workload, times)

    def _times(self, uid: str, first_made: float, queued_since: int | None) -> Workload:
        times = Workload()
        for entry in self._above(uid):
            tighten(times, entry.stated)
            if entry.deadline is None:
                continue
            add_deadline(own := Workload(), entry.deadline)
            if own.HasField("time_limit") and first_made and entry.kind in _BEGUN_BY_THEIR_PODS:
                own.end_time.seconds = int(first_made) + entry.deadline.seconds
            if own.HasField("end_time") and queued_since:
                # A repair suspends it, which starts its deadline again within one admission. So
                # only its end may bind. With no limit at all, its queue's default would apply.
                whole_life = own.end_time.seconds - queued_since
                own.time_limit.seconds = max(own.time_limit.seconds, whole_life)
            tighten(times, own)
        return times

    def _above(self, uid: str) -> Iterator[_Entry]:
        seen = set()
        while uid not in seen and (entry := self._by_uid.get(uid)):
            seen.add(uid)
            yield entry
            uid = entry.parent
