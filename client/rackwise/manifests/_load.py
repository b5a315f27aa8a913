"""Whole files: finding them, reading each manifest in them, and putting the results together."""

import gc
import os
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.manifests import (
    _budgets,
    _documents,
    _kueue_config,
    _kueue_relations,
    _native,
    _paths,
    _relations,
    _slurm,
    _victims,
)
from rackwise.manifests._claimed_devices import count_claims
from rackwise.manifests._context import Context, Origin, blaming
from rackwise.manifests._convert import READERS, SETTINGS, ref_of, title, type_of
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._fields import Fields
from rackwise.manifests._gpu_parts import count_parts
from rackwise.manifests._held_back import hold_back
from rackwise.manifests._kinds import _custom
from rackwise.manifests._kinds._claims import Table
from rackwise.manifests._kinds._describe import Description, describe, pause_if_suspended
from rackwise.manifests._kinds._kind import WorkloadKind
from rackwise.manifests._kinds._pod_groups import group_of
from rackwise.manifests._kinds._settle import settle
from rackwise.manifests._manifest import POD, Manifest, Type
from rackwise.manifests._refusals import CANNOT_HONOUR
from rackwise.manifests._relations import Entry, Gang
from rackwise.manifests._remarks import Remarks
from rackwise.v1.decisions_pb2 import Standing
from rackwise.v1.objects_pb2 import KIND_POLICY, HyperNode, Object
from rackwise.v1.scheduler_pb2 import DumpResponse, Problem

_NAMED_REPEATS = 10
_WORK = ("workload", "pod")


@dataclass
class Manifests:
    """What some files hold."""

    objects: list[Object] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    """Where each of `objects` came from, in the same order."""
    notes: list[str] = field(default_factory=list)
    """What was skipped, ignored or replaced, for a person to read."""
    standings: list[Standing] = field(default_factory=list)
    """From a dump: the service's decisions."""
    cursor: int = 0
    """From a dump: its place in the order of nodes."""
    time: Timestamp | None = None
    """From a dump: when it was taken."""
    problems: list[Problem] = field(default_factory=list)
    """What can change an answer and is not honoured. `rackwise check` fails on any."""
    stand_ins: set[tuple[str, str]] = field(default_factory=set, repr=False)
    """The namespace and name of each workload that only lets a controller's pods be victims."""
    needs_defaults: list[str] = field(default_factory=list)
    """For each new job that lacks something that a cluster may fill in, a line that says what."""
    workload_kinds: list[WorkloadKind] = field(default_factory=list, repr=False)
    """The kinds that WorkloadKind manifests describe, for the bridge. Their form is private."""
    recent_use: list[DumpResponse.RecentUse] = field(default_factory=list)
    """From a dump: the queues' past, which orders those that borrow."""


def load(*paths: str | os.PathLike[str]) -> Manifests:
    """Read files, the manifests in folders and their subfolders, and "-" for standard input."""
    reading = _Reading()
    with _collector_paused():
        for path in paths:
            for name, data in _paths.contents(os.fspath(path)):
                reading.add_file(name, data, _paths.Includes())
        return reading.finish()


def parse(data: bytes | str, name: str = "<input>") -> Manifests:
    """Read the contents of one file. Errors and origins call it `name`."""
    reading = _Reading()
    with _collector_paused():
        reading.add_file(name, data)
        return reading.finish()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Parsing makes millions of containers and no cycles: collecting would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _manifests(documents: list[Any]) -> Iterator[tuple[str, Any]]:
    """Each manifest with its place, out of documents, arrays and Lists however they nest."""
    waiting = [(f"document {number}", found) for number, found in enumerate(documents, 1)][::-1]
    while waiting:
        place, found = waiting.pop()
        if isinstance(found, dict) and _is_list(found):
            items = found["items"] or []
            # The items of a NodeList, as an API server sends it, do not say that they are Nodes.
            if kind := found["kind"].removesuffix("List"):
                implied = {"apiVersion": found.get("apiVersion"), "kind": kind}
                items = [implied | item if isinstance(item, dict) else item for item in items]
            found = items
        if isinstance(found, list):
            waiting += [(f"item {index}", item) for index, item in enumerate(found, 1)][::-1]
        elif found is not None:
            yield place, found


def _is_list(found: dict[str, Any]) -> bool:
    kind = found.get("kind")
    if not isinstance(kind, str) or not kind.endswith("List") or "items" not in found:
        return False
    try:
        Fields(found).sequence("items")
    except ManifestError as error:
        error.object = kind
        raise
    return True


@dataclass(slots=True)
class _Source:
    """A manifest that has yet to be converted."""

    type: Type
    manifest: Manifest
    origin: Origin
    blamed: Origin
    """What an error calls it. One with no name is known by its place in the file."""


class _Reading:
    """Gathers every file first, since what one manifest means may depend on any other."""

    def __init__(self) -> None:
        self._context = Context()
        self._table = Table()
        self._sources: list[_Source | Entry] = []
        self._result = Manifests()
        self._entries: dict[Hashable, Entry] = {}
        self._standings: dict[str, Standing] = {}
        self._repeats: list[str] = []
        self._remarks = Remarks()

    def add_file(self, name: str, data: bytes | str, opener: _slurm.Opener | None = None) -> None:
        try:
            text = _documents.decode(data)
            if _slurm.is_topology_conf(text):
                self._add_domains(name, _slurm.read_conf(text, name, opener))
                return
            repeats: list[str] = []
            documents = _documents.documents(text, repeats)
            if repeats:
                more = f", as do {len(repeats) - 1} more" if len(repeats) > 1 else ""
                self._result.notes.append(f"{name}: {repeats[0]}{more}; the last one counts")
            if _slurm.is_topology_yaml(documents):
                self._add_domains(name, _slurm.read_yaml(documents, name, self._result.notes))
                return
            place = ""
            for place, manifest in _manifests(documents):
                origin = Origin(name, title(manifest))
                is_named = " " in origin.object
                blamed = origin if is_named else Origin(name, f"{origin.object} {place}".strip())
                with blaming(blamed):
                    self._add(_kueue_config.unwrapped(Fields(manifest)), origin, blamed)
            if not place:
                self._result.notes.append(f"{name} holds no objects")
        except ManifestError as error:
            error.file = error.file or name
            raise

    def _add_domains(self, file: str, domains: list[HyperNode]) -> None:
        for domain in domains:
            origin = Origin(file, f"HyperNode {domain.name}")
            self._sources.append(Entry(Object(hyper_node=domain), origin))

    def _add(self, fields: Fields, origin: Origin, blamed: Origin) -> None:
        found = type_of(fields)
        if found.group == _native.GROUP and found != _custom.WORKLOAD_KIND:
            native = _native.read(fields)
            if isinstance(native, Object):
                self._sources.append(Entry(native, origin))
            elif isinstance(native, Standing):
                self._standings[native.workload] = native
            else:
                self._result.cursor, self._result.time = native.cursor, native.time
                self._result.recent_use = native.recent_use
            return
        # A kind that is not read may hold anything, even where others have their metadata.
        if found not in READERS and found not in SETTINGS:
            try:
                manifest = Manifest(fields, self._context)
                self._context.add(found, manifest.name, manifest, blamed)
            except ManifestError:
                self._remarks.skip(found, fields, origin)
                return
        else:
            manifest = Manifest(fields, self._context)
            if found != POD:
                self._context.add(found, manifest.metadata.text("name"), manifest, blamed)
        self._sources.append(_Source(found, manifest, origin, blamed))

    def _convert(self, found: Type, manifest: Manifest, origin: Origin) -> None:
        kind = self._table.kinds.get(found)
        if kind or found in READERS:
            described = describe(kind, manifest, self._table) if kind else None
            if described:
                pause_if_suspended(described, manifest)
            converted = Object(workload=described.workload) if described else None
            converted = converted if kind else READERS[found].convert(manifest)
            if converted is not None:
                entry = _relations.entry_for(converted, origin, found, manifest)
                if described:
                    entry.description, entry.pod_group = described, described.pod_group
                    self._remark_on(described, manifest, origin)
                elif found == POD:
                    entry.claims = self._table.claims(manifest.labels.raw, manifest.controller())
                self._keep(entry)
            elif kind and kind.only_makes_jobs and not manifest.uid:
                self._result.notes.append(f"{origin.object} counts only through the Jobs it makes")
            else:
                self._forget((found, manifest.namespace, manifest.name), origin)
        elif found not in SETTINGS:
            self._remarks.skip(found, manifest.fields, origin)

    def _remark_on(self, described: Description, manifest: Manifest, origin: Origin) -> None:
        if manifest.is_stored:
            return
        if not described.pod_group and any(map(group_of, described.templates)):
            self._remarks.ignore("a PodGroup that only some of its templates name", origin)
        if unstated := " or ".join(described.unstated()):
            self._result.needs_defaults.append(f"{origin.object} states no {unstated}")

    def _keep(self, entry: Entry) -> None:
        # Until owners are settled, a Job and its PodGroup are two objects with one API name.
        key = entry.key or _api_key(entry)
        self._forget(key, entry.origin)
        self._entries[key] = entry

    def _forget(self, key: Hashable, later: Origin) -> None:
        if earlier := self._entries.pop(key, None):
            self._repeats.append(
                f"{later.object} in {later.file} replaces "
                f"{earlier.origin.object} in {earlier.origin.file}"
            )

    def finish(self) -> Manifests:
        result = self._result
        result.workload_kinds = [*self._context.read(_custom.WORKLOAD_KIND, _custom.read).values()]
        self._table = Table(result.workload_kinds)
        _name_generated([source for source in self._sources if isinstance(source, _Source)])
        for source in self._sources:
            if isinstance(source, Entry):
                self._keep(source)
            else:
                with blaming(source.blamed):
                    self._convert(source.type, source.manifest, source.origin)
        entries = self._settle(list(self._entries.values()))
        result.objects = [entry.converted for entry in entries]
        result.origins = [entry.origin for entry in entries]
        result.standings = list(self._standings.values())
        result.notes += self._remarks.notes()
        result.problems = self._remarks.problems()
        result.notes += self._repeats[:_NAMED_REPEATS]
        if len(self._repeats) > _NAMED_REPEATS:
            more = len(self._repeats) - _NAMED_REPEATS
            result.notes.append(f"{more} more objects replace earlier ones of the same name")
        return result

    def _settle(self, entries: list[Entry]) -> list[Entry]:
        """Works out what the objects say of each other."""
        context, notes = self._context, self._result.notes
        # 1. Which object stands for each workload.
        _kueue_relations.adopt_prebuilt(entries)
        entries = _relations.drop_stand_ins(settle(entries, self._table))
        entries = _relations.join_pod_groups(_kueue_relations.settle_slices(entries), notes)
        self._entries = {}
        for entry in entries:
            key = _api_key(entry)
            self._forget(key, entry.origin)
            self._entries[key] = entry
        entries = list(self._entries.values())
        entries += _relations.implied_workloads(entries, notes)
        stand_ins = _victims.stand_ins(entries)
        self._result.stand_ins = {entry.key[1:] for entry in stand_ins if entry.key}
        entries += stand_ins
        # 2. What the cluster's controllers would fill in.
        _relations.fill_in_priorities(entries)
        _relations.rank_job_set_pods(entries, context)
        entries += _relations.settle_kai(entries, context)
        entries += _relations.qualify_queues(entries, context)
        entries += _kueue_relations.configured_policy(entries, context)
        # 3. Who may be evicted, and who may start.
        gangs = _relations.gangs_of(entries)
        _relations.share_exclusive_rules(gangs)
        _relations.find_stateful_volumes(gangs)
        count_claims(entries, gangs, context, self._remarks)
        _victims.add_cooldowns(gangs)
        _budgets.add_budgets(entries, gangs, context)
        entries = hold_back(entries, gangs, context, self._remarks)
        count_parts(entries, gangs, context, self._remarks)
        self._check_fields([gang for gang in gangs if gang.waits()])
        return entries

    def _check_fields(self, waiting: list[Gang]) -> None:
        """Remarks on what is not honoured, where that bears on work that is still to be placed."""
        waits = {each.manifest for gang in waiting for each in (gang.entry, *gang.unbound())}
        waits |= {template for gang in waiting for template in gang.entry.templates}
        for source in self._sources:
            if isinstance(source, Entry):
                continue
            manifest, reader = source.manifest, READERS.get(source.type)
            is_work = source.type in self._table.kinds or (reader and reader.field in _WORK)
            if not (is_work or reader or source.type in SETTINGS):
                continue
            matters = not is_work or any(each in waits for each in (manifest, *manifest.templates))
            # These come by the hundred thousand, and an API server has checked their fields.
            if matters or not manifest.metadata.has("resourceVersion"):
                self._remarks.check(source.type, manifest, source.origin, waits=matters)
        for gang in waiting:
            workload, pods = gang.workload, [each.converted.pod.template for each in gang.unbound()]
            rules = {rule: None for s in workload.pod_sets or pods for rule in s.unsupported}
            reason = CANNOT_HONOUR + ", ".join(rules) if rules else workload.pause_reason
            if reason.startswith(CANNOT_HONOUR):
                self._remarks.refuse(ref_of(gang.entry.converted), f"it stays pending: {reason}")


def _name_generated(sources: list[_Source]) -> None:
    """Each manifest with a `generateName` makes an object, so each gets a name of its own."""
    sources = [source for source in sources if source.type in READERS]
    if not (unnamed := [s for s in sources if not s.manifest.metadata.raw.get("name")]):
        return
    taken = {s.origin.object.partition(" ")[2] for s in sources if s.manifest.metadata.has("name")}
    copies: Counter[str] = Counter()
    for source in unnamed:
        stem, suffix = source.origin.object.partition(" ")[2], ""
        while stem + suffix in taken:
            copies[stem] += 1
            suffix = f"-{copies[stem] + 1}"
        taken.add(stem + suffix)
        with blaming(source.blamed):
            source.manifest.name += suffix
        source.origin = Origin(source.origin.file, source.origin.object + suffix)


def _api_key(entry: Entry) -> tuple[int, str]:
    reference = ref_of(entry.converted)
    return reference.kind, "" if reference.kind == KIND_POLICY else reference.name
