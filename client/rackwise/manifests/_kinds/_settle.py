"""Settles which gangs the described objects in some files come to, and joins their pods to them.

Each gang is described once. An object gives way to the objects that it has made, unless their pods
say that they are its own; and to a Kueue Workload or a PodGroup that stands for it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

from rackwise.manifests._errors import ManifestError
from rackwise.manifests._kinds._claims import Claim, Table
from rackwise.manifests._kinds._describe import Description, Form
from rackwise.manifests._kinds._pod_groups import GROUP_KINDS
from rackwise.manifests._limits import WORKLOADS_OF_AN_OBJECT
from rackwise.manifests._manifest import JOB, JOB_SET, KUEUE_WORKLOAD, POD, Type
from rackwise.manifests._relations import Entry, inherit
from rackwise.v1.objects_pb2 import Object, Pod, Workload

Key = tuple[Type, str, str]
Members = list[tuple[Entry, Claim]]


def settle(entries: list[Entry], table: Table) -> list[Entry]:
    described = {e.key: e for e in entries if e.key and e.description}
    if all(found in (JOB, JOB_SET) for found, _, _ in described):
        return entries
    settling = _Settling(described, table)
    settling.drop_parts()
    settling.find_members(entries)
    settling.give_way(entries)
    return settling.expand(entries)


class _Settling:
    def __init__(self, described: dict[Key, Entry], table: Table) -> None:
        self._described = described
        self._table = table
        self._dropped: set[Entry] = set()
        self._members: dict[Entry, Members] = defaultdict(list)
        self._grouped: set[Entry] = set()
        """The members that a scheduler's marks put in a group that is in the files."""

    def _claimed(self, namespace: str, claims: tuple[Claim, ...]) -> tuple[Entry, Claim] | None:
        for claim in claims:
            found = self._described.get((claim.type, namespace, claim.name))
            if found and (not claim.uid or found.uid in ("", claim.uid)):
                return found, claim
        return None

    def _above(self, entry: Entry) -> Iterator[Key]:
        """Its owners, from the nearest. The last may be missing from the files."""
        seen, at = {entry.key}, entry
        while (
            at.key and at.owner and (key := (at.owner.type, at.key[1], at.owner.name)) not in seen
        ):
            owner = self._described.get(key)
            if owner and at.owner.uid and owner.uid not in ("", at.owner.uid):
                return
            yield key
            if owner is None:
                return
            seen.add(key)
            at = owner

    def drop_parts(self) -> None:
        """Drops the likes of a Deployment's ReplicaSets and an MPIJob's launcher."""
        for (_, namespace, _), entry in self._described.items():
            assert entry.description
            labels = (template.labels.raw for template in entry.description.templates)
            claimed = (self._claimed(namespace, self._table.claims(each, None)) for each in labels)
            owner = self._described.get(next(self._above(entry), (POD, "", "")))
            if any(found and found[0] is not entry for found in claimed) or (
                owner and owner.description and owner.description.kind.independent
            ):
                self._dropped.add(entry)

    def find_members(self, entries: list[Entry]) -> None:
        records = (entry.converted.workload for entry in entries if _is_record(entry))
        groups = {(each.namespace, name) for each in records for name in (each.name, *each.aliases)}
        for entry in entries:
            if entry.key and (found := self._claimed(entry.key[1], entry.claims)):
                self._members[found[0]].append((entry, found[1]))
                named = entry.converted.pod.workload
                if named and (entry.implied or (entry.key[1], named) in groups):
                    self._grouped.add(entry)

    def give_way(self, entries: list[Entry]) -> None:
        """To the objects that it has made, and then to a scheduler's own record of the gang."""
        records = {
            key: entry
            for entry in entries
            if _is_record(entry)
            for key in islice(self._above(entry), 1)
        }
        # A JobSet's Jobs are dropped later.
        tops = {
            key: entry
            for key, entry in self._described.items()
            if entry not in self._dropped
            and not (entry.type == JOB and entry.owner and entry.owner.type == JOB_SET)
        }
        for entry in tops.values():
            for owner in filter(None, map(self._described.get, self._above(entry))):
                _hand_down(owner.converted.workload, entry.converted.workload)
                self._dropped.add(owner)
        for key, entry in tops.items():
            assert entry.description
            # A Job or a JobSet meets its own record later.
            keys = (
                [*self._above(entry)]
                if entry.type in (JOB, JOB_SET)
                else [key, *self._above(entry)]
            )
            record = next(filter(None, map(records.get, keys)), None)
            if record is None or entry in self._dropped or entry.description.kind.read:
                continue
            if record.type == KUEUE_WORKLOAD:
                self._join_record(entry, record.converted.workload)
            elif entry.description.form == Form.GANG and record.key:
                entry.pod_group = record.key[0], record.key[2]

    def _join_record(self, entry: Entry, record: Workload) -> None:
        own = entry.converted.workload
        inherit(record, own)
        if entry.type in (JOB, JOB_SET) and own.name not in (record.name, *record.aliases):
            record.aliases.append(own.name)
        for member, _ in self._members[entry]:
            if member not in self._grouped:
                member.converted.pod.workload, member.implied = record.name, None
        self._dropped.add(entry)

    def expand(self, entries: list[Entry]) -> list[Entry]:
        """Puts each object's gangs in its place. Of two with one name, the older keeps it."""
        kept = [entry for entry in entries if entry not in self._dropped]
        own = [e for e in kept if e.description and _is_found_by_claims(e.description)]
        own.sort(key=lambda entry: (entry.converted.workload.create_time.seconds, entry.key))
        gangs: dict[Entry, list[Entry]] = {entry: [] for entry in own}
        taken = {
            (e.converted.workload.namespace or "default", name)
            for e in kept
            if e not in gangs and e.converted.HasField("workload")
            for name in (e.converted.workload.name, *e.converted.workload.aliases)
        }
        for entry in own:
            assert entry.description and entry.key
            found, namespace, _ = entry.key
            for workload, members in self._gangs(entry, entry.description):
                if (namespace, workload.name) in taken and not entry.pod_group:
                    workload.name = f"{entry.description.kind.qualifier}:{workload.name}"
                taken.add((namespace, workload.name))
                for member, claim in members:
                    join(member.converted.pod, entry.description, claim, workload.name)
                    member.implied = member.owner = None
                key = found, namespace, workload.name
                gangs[entry].append(replace(entry, converted=Object(workload=workload), key=key))
        return [gang for entry in kept for gang in gangs.get(entry, (entry,))]

    def _gangs(self, entry: Entry, found: Description) -> Iterator[tuple[Workload, Members]]:
        members, base = self._members[entry], entry.converted.workload
        if found.form == Form.PODS:
            yield from ((workload, []) for workload in _pods_to_come(entry, found, members))
            return
        by_gang: dict[str, Members] = defaultdict(list)
        for member, claim in members:
            by_gang[found.gang_name(claim)].append((member, claim))
        if found.form == Form.GROUPS:
            for index in range(_within_limit(entry, found.groups)):
                by_gang.setdefault(f"{base.name}-{index}", [])
        elif not by_gang and any(pods.count for pods in base.pod_sets):
            by_gang[base.name] = []
        for name, own in by_gang.items():
            # Pods that name a group have left this gang for that one.
            if any(member in self._grouped for member, _ in own) and not entry.pod_group:
                continue
            workload = _renamed(base, name)
            if found.form == Form.REVISIONS and len(by_gang) > 1:
                # In mid-rollout the template is not that of every pod, so the pods speak.
                workload.ClearField("pod_sets")
                workload.min_count = 1
            yield (
                workload,
                [(member, claim) for member, claim in own if member not in self._grouped],
            )


def _is_record(entry: Entry) -> bool:
    return entry.type == KUEUE_WORKLOAD or entry.type in GROUP_KINDS


def _is_found_by_claims(found: Description) -> bool:
    """False for the kinds whose pods name their workload outright."""
    return found.kind.type not in (JOB, JOB_SET) and not found.kind.read


def join(pod: Pod, found: Description, claim: Claim, workload: str) -> None:
    pod.workload = workload
    pod.pod_set, rank = found.place(claim)
    pod.ClearField("rank")
    if rank is not None:
        pod.rank = rank


def _pods_to_come(entry: Entry, found: Description, members: Members) -> Iterator[Workload]:
    """A workload for each independent pod that does not exist yet."""
    base = entry.converted.workload
    present = {member.converted.pod.name for member, _ in members}
    missing = _within_limit(entry, base.pod_sets[0].count - max(len(present), found.pods_made))
    names = (f"{base.name}-{index}" for index in count(0 if present else found.pods_made))
    for name in islice((name for name in names if name not in present), max(0, missing)):
        workload = _renamed(base, name)
        workload.pod_sets[0].count = 1
        workload.ClearField("min_count")
        yield workload


def _renamed(base: Workload, name: str) -> Workload:
    workload = Workload()
    workload.CopyFrom(base)
    workload.name = name
    return workload


def _within_limit(entry: Entry, workloads: int) -> int:
    if workloads > WORKLOADS_OF_AN_OBJECT:
        problem = f"makes {workloads:,} workloads; ask for {WORKLOADS_OF_AN_OBJECT:,} at most"
        raise ManifestError(problem, field="spec.replicas", **entry.origin._asdict())
    return workloads


def _hand_down(owner: Workload, made: Workload) -> None:
    """The object that was made may lack the marks that its owner was submitted with."""
    inherit(made, owner)
    if not (made.queue or made.local_queue):
        made.queue, made.local_queue = owner.queue, owner.local_queue
    if not (made.priority_class or made.HasField("priority")):
        made.priority_class = owner.priority_class
