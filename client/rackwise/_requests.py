"""Turns what callers pass into the messages of requests."""

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias, TypeVar

from google.protobuf.duration_pb2 import Duration

from rackwise._channels import MAX_MESSAGE_BYTES
from rackwise.v1 import objects_pb2 as objects
from rackwise.v1.objects_pb2 import Event, Kind, Object, ObjectRef
from rackwise.v1.scheduler_pb2 import SyncRequest

Stored = (
    objects.Node
    | objects.Topology
    | objects.HyperNode
    | objects.Flavor
    | objects.Queue
    | objects.LocalQueue
    | objects.Namespace
    | objects.PriorityClass
    | objects.Policy
    | objects.Workload
    | objects.Pod
    | objects.Reservation
    | Object
)
Change = Stored | Event
KindLike: TypeAlias = Kind.ValueType | type[Stored]
Seconds = float | timedelta

_Part = TypeVar("_Part", Event, Object)

# Small enough that one request does not hold up the server's only writer for long.
_CHUNK_BYTES = 1024 * 1024
_CHUNK_COUNT = 2000
# The server may be silent while one message arrives, and a slow link must carry it before a ping
# times out. A stream does not wait between its messages, so small ones cost it little.
STREAM_CHUNK_BYTES = 256 * 1024
# Leaves room for the rest of the request.
_LARGEST_PART = MAX_MESSAGE_BYTES - 4096

_FIELD_OF = {
    getattr(objects, field.message_type.name): field.name
    for field in Object.DESCRIPTOR.fields
    if field.message_type
}


def as_object(item: Stored) -> Object:
    if isinstance(item, Object):
        return item
    field = _FIELD_OF.get(type(item))
    if field is None:
        mend = "unpack it with *" if isinstance(item, list | tuple) else "give a Node, Pod or such"
        raise TypeError(f"a {type(item).__name__} is not an object that Rackwise stores; {mend}")
    return Object(**{field: item})  # type: ignore[arg-type]


def replace_chunks(items: Iterable[Stored]) -> list[SyncRequest]:
    """The chunks of a replace. Each item is copied once, straight into its chunk."""
    chunks, run_bytes = [SyncRequest()], 0
    run = chunks[0].replace.objects
    for index, item in enumerate(items):
        field = _FIELD_OF.get(type(item))
        size = _checked_size(index, item if field else as_object(item))
        if run and (run_bytes + size > STREAM_CHUNK_BYTES or len(run) == _CHUNK_COUNT):
            chunks.append(SyncRequest())
            run, run_bytes = chunks[-1].replace.objects, 0
        into: Any = getattr(run.add(), field) if field else run.add()
        into.CopyFrom(item)
        run_bytes += size
    return chunks


def _checked_size(index: int, message: Change) -> int:
    if (size := message.ByteSize()) > _LARGEST_PART:
        raise ValueError(
            f"item {index} takes {size:,} bytes and a request holds {MAX_MESSAGE_BYTES:,}, "
            "so nothing was sent; make it smaller"
        )
    return size


def as_event(item: Change) -> Event:
    return item if isinstance(item, Event) else Event(upsert=as_object(item))


def as_kind(kind: KindLike) -> Kind.ValueType:
    if kind in _FIELD_OF:
        return Kind.Value(f"KIND_{_FIELD_OF[kind].upper()}")
    if isinstance(kind, int) and kind and kind in Kind.values():
        return kind
    raise ValueError(f"{kind!r} is not a kind; give rackwise.Node, Kind.KIND_NODE or such")


def deletion(kind: KindLike, name: str, uid: str = "") -> Event:
    """The event that deletes an object; with `uid`, only if it still has that uid."""
    return Event(delete=ObjectRef(kind=as_kind(kind), name=name, uid=uid))


def as_duration(name: str, value: Seconds | None) -> Duration | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} is {value}; give seconds above 0, or None for no limit")
    duration = Duration()
    duration.FromNanoseconds(math.ceil(seconds * 1e9))
    return duration


def as_names(name: str, names: Iterable[str]) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{name} takes several names; write [{names!r}]")
    return list(names)


def split(parts: Sequence[_Part], most_bytes: int = _CHUNK_BYTES) -> list[Sequence[_Part]]:
    """Cut `parts` into runs that each suit one request. There is always at least one run."""
    runs = []
    start = run_bytes = 0
    for index, part in enumerate(parts):
        size = _checked_size(index, part)
        if index > start and (run_bytes + size > most_bytes or index - start == _CHUNK_COUNT):
            runs.append(parts[start:index])
            start, run_bytes = index, 0
        run_bytes += size
    runs.append(parts[start:])
    return runs
