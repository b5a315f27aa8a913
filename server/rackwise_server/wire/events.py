"""A batch of events as changes. A bad event is set aside with its error, and the rest go on."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rackwise.v1 import objects_pb2 as pb
from rackwise.v1.decisions_pb2 import Reason
from rackwise.v1.scheduler_pb2 import EventError

from ..model.changes import Delete
from ..model.objects import Node, Object, Pod, Workload
from ..model.reasons import Code, RefusedError
from ..state.snapshot import Snapshot
from . import fields as f
from . import limits
from .read_objects import read_delete, read_object, ref_of
from .records import object_record

_MOST_ERRORS = 10_000
"""More are not listed, so that the reply can still be sent."""


@dataclass(slots=True)
class Events:
    source: str
    keep_records: bool = False
    changes: list[Object | Delete] = field(default_factory=list)
    indexes: list[int] = field(default_factory=list)
    """The place of each change among the events."""
    records: dict[int, bytes] = field(default_factory=dict)
    """By the id() of each object, its record for the journal."""
    errors: list[EventError] = field(default_factory=list)
    refused: set[tuple[int, str]] = field(default_factory=set)
    count: int = 0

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
        self.count += 1

    def _refuse(self, index: int, ref: pb.ObjectRef, error: RefusedError) -> None:
        self.refused.add((ref.kind, ref.name))
        if len(self.errors) < _MOST_ERRORS:
            reason = Reason(code=error.code, message=error.message)
            self.errors.append(
                EventError(index=index, object=ref, field=error.field, reason=reason)
            )

    def within_limits(
        self, snapshot: Snapshot, leaving: Iterable[Delete] = ()
    ) -> list[Object | Delete]:
        """The changes, but for those that would take the whole cluster past a limit."""
        kinds = {*snapshot.allocatable.rows, *snapshot.spare.rows, *snapshot.leaving.rows}
        counts = {kind: len(objects) for kind, objects in snapshot.objects.items()}
        for delete in leaving:
            counts[delete.kind] -= 1
        kept = []
        for index, change in zip(self.indexes, self.changes):
            if isinstance(change, Object):
                kind = change.kind
                count = counts[kind] + (change.name not in snapshot.objects[kind])
                named = _resources(change)
                error = None
                if count > limits.OBJECTS[kind]:
                    error = f.over_limit(
                        "", count, limits.OBJECTS[kind], f"objects of kind {kind.name}"
                    )
                elif not kinds.issuperset(named):
                    if (size := len(kinds.union(named))) > limits.RESOURCE_KINDS:
                        error = f.over_limit("", size, limits.RESOURCE_KINDS, "kinds of resource")
                    else:
                        kinds.update(named)
                if error:
                    self._refuse(
                        index, pb.ObjectRef(kind=pb.Kind.ValueType(kind), name=change.name), error
                    )
                    continue
                counts[kind] = count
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


def _resources(value: Object) -> Iterable[str]:
    if isinstance(value, Pod):
        return value.requests
    if isinstance(value, Workload):
        return [resource for pod_set in value.pod_sets for resource in pod_set.requests]
    return value.allocatable if isinstance(value, Node) else ()
