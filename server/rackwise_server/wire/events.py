"""A batch of events as changes. A bad event is set aside with its error, and the rest go on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rackwise.v1 import objects_pb2 as pb
from rackwise.v1.decisions_pb2 import Reason
from rackwise.v1.scheduler_pb2 import EventError

from ..model.changes import Delete
from ..model.objects import Kind, Node, Object, Pod, Workload
from ..model.reasons import Code, RefusedError
from ..model.values import PODS
from ..state.snapshot import Snapshot
from . import fields as f
from . import limits
from .read_objects import read_delete, read_object, ref_of
from .records import object_record


@dataclass(slots=True)
class Events:
    source: str
    keep_records: bool = False
    changes: list[Object | Delete] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)
    """The place of each change among the events."""
    records: dict[int, bytes] = field(default_factory=dict)
    """By the id() of each object, its record for the journal."""
    undated: dict[str, Workload] = field(default_factory=dict)
    """The workloads that came with no creation time, by name."""
    errors: list[EventError] = field(default_factory=list)
    refused: set[tuple[int, str]] = field(default_factory=set)
    count: int = 0
    refusals: int = 0
    _error_bytes: int = 0

    def add_events(self, events: Iterable[pb.Event]) -> "Events":
        for event in events:
            if not event.HasField("delete"):
                self._add_object(event.upsert)
                continue
            try:
                self.changes.append(read_delete(event.delete))
                self.indexes.append(self.count)
            except RefusedError as error:
                ref = pb.ObjectRef(kind=event.delete.kind, name=event.delete.name[:256])
                self._refuse(self.count, ref, error)
            self.count += 1
        return self

    def add_objects(self, objects: Iterable[pb.Object]) -> "Events":
        for message in objects:
            self._add_object(message)
        return self

    def _add_object(self, message: pb.Object) -> None:
        try:
            value = read_object(message, self.source)
        except RefusedError as error:
            self._refuse(self.count, ref_of(message), error)
        else:
            self.changes.append(value)
            self.indexes.append(self.count)
            if self.keep_records:
                self.records[id(value)] = object_record(message, self.source)
                if isinstance(value, Workload) and value.created is None:
                    self.undated[value.name] = value
        self.count += 1

    def _refuse(self, index: int, ref: pb.ObjectRef, error: RefusedError) -> None:
        self.refused.add((ref.kind, ref.name))
        self.refusals += 1
        has_room = self._error_bytes < limits.MESSAGE_BYTES // 4
        if has_room and len(self.errors) < limits.LISTED_IN_A_REPLY:
            reason = Reason(code=error.code, message=error.message)
            self.errors.append(
                EventError(index=index, object=ref, field=error.field, reason=reason)
            )
            self._error_bytes += self.errors[-1].ByteSize()

    def within_limits(
        self, snapshot: Snapshot, leaving: Iterable[Delete] = ()
    ) -> list[Object | Delete]:
        """The changes, but for those that would take the whole cluster past a limit."""
        kinds = {*snapshot.allocatable.rows, *snapshot.unallocated.rows, *snapshot.leaving.rows}
        census = _Census(snapshot, len(self.changes))
        for delete in leaving:
            census.take(delete)
        kept = []
        for index, change in zip(self.indexes, self.changes):
            try:
                more = kinds
                if not kinds.issuperset(named := _resources(change)):
                    more = kinds.union(named)
                    f.at_most("", more - {PODS}, limits.RESOURCE_KINDS, "kinds of resource")
                census.take(change)
            except RefusedError as error:
                ref = pb.ObjectRef(kind=pb.Kind.ValueType(change.kind), name=change.name)
                self._refuse(index, ref, error)
            else:
                kinds = more
                kept.append(change)
        self.errors.sort(key=lambda error: error.index)
        return kept

    def strictly(self, field: str, snapshot: Snapshot) -> list[Object | Delete]:
        """For a question: an answer that left out part of what was asked would mislead."""
        changes = self.within_limits(snapshot)
        for error in self.errors[:1]:
            path = ".".join(filter(None, (f"{field}[{error.index}]", error.field)))
            message = f"{error.object.name}: {error.reason.message}"
            raise RefusedError(Code(error.reason.code), message, path)
        return changes


class _Census:
    """Counts objects as they come and go, for the kinds that could reach their limit."""

    def __init__(self, snapshot: Snapshot, coming: int) -> None:
        self._stored = snapshot.objects
        self._counts = {
            kind: len(objects)
            for kind, objects in snapshot.objects.items()
            if len(objects) + coming > limits.OBJECTS[kind]
        }
        self._changed: dict[tuple[Kind, str], Object | None] = {}

    def take(self, change: Object | Delete) -> None:
        if (kind := change.kind) not in self._counts:
            return
        key = kind, change.name
        present = self._changed.get(key, self._stored[kind].get(change.name))
        if isinstance(change, Object):
            if present is None:
                self._counts[kind] = count_objects(kind, self._counts[kind] + 1)
            if not (present and present.uid == change.uid):
                self._changed[key] = change
        elif present and change.uid in ("", present.uid):
            self._counts[kind] -= 1
            self._changed[key] = None


def count_objects(kind: Kind, count: int) -> int:
    return f.limited("", count, limits.OBJECTS[kind], f"objects of kind {kind.name}")


def _resources(value: Object | Delete) -> Iterable[str]:
    if isinstance(value, Pod):
        return value.requests
    if isinstance(value, Workload):
        return [resource for pod_set in value.pod_sets for resource in pod_set.requests]
    return value.allocatable if isinstance(value, Node) else ()
