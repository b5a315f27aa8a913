"""Facts as the journal's keys and records. proto/rackwise_server/wire/records.proto is the format.

The journal holds facts, never requests, so a release with a better planner opens the same state.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from google.protobuf.message import DecodeError

from rackwise.v1 import decisions_pb2, objects_pb2

from ..model.changes import Change, Cursor, Delete
from ..model.decisions import Decision, Standing
from ..model.objects import Kind, Object
from ..model.reasons import RefusedError
from . import limits
from . import records_pb2 as pb
from .decisions import fill_decision, read_decision, read_standing, write_standing
from .fields import as_stored, timestamp
from .read_objects import read_object
from .sharing import intern
from .usage_records import PREFIX as _USAGE
from .usage_records import UsageContents, read_usage_record
from .write_objects import write_object

HEAD = "head"
SOURCE = "source/"
RECEIPT = "receipt/"
_OBJECT = "object/"
_OBJECT_PREFIXES = {kind: f"{_OBJECT}{kind.value}/" for kind in Kind}
_STANDING = "standing/"
_DECISIONS = "decisions/"
_OBSERVATION = _DECISIONS + "observed/"


class UnreadableRecordError(Exception):
    pass


def object_record(message: objects_pb2.Object, source: str) -> bytes:
    """A StoredObject. It drops the message's unknown fields, in place."""
    # No limit has measured them, and a later release would obey what this one ignored.
    message.DiscardUnknownFields()
    data = message.SerializeToString()
    return _record_prefix(source, len(data)) + data


@lru_cache(maxsize=1024)
def _record_prefix(source: str, size: int) -> bytes:
    """All of a StoredObject but its last field's `size` bytes. It saves copying each message."""
    # With an empty object it ends in a length of 0. The real one is a varint: 7 bits to a byte.
    empty = pb.StoredObject(source=source, object=objects_pb2.Object())
    prefix = bytearray(empty.SerializeToString()[:-1])
    while size > 0x7F:
        prefix.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*prefix, size])


def dated_record(ready: bytes, created: float) -> bytes:
    """The record of a workload that came with no creation time, given the one that it got."""
    return ready + _creation(created)  # Messages that follow each other are read as one.


@lru_cache(maxsize=1024)
def _creation(time: float) -> bytes:
    dated = objects_pb2.Object(workload=objects_pb2.Workload(create_time=timestamp(time)))
    return pb.StoredObject(object=dated).SerializeToString()


def fact_record(fact: Object | Delete | Standing, ready: bytes | None) -> tuple[str, bytes | None]:
    """`ready` is the record of an object that is just as it arrived, to save writing it anew."""
    if isinstance(fact, Standing):
        record = None if fact.is_blank() else write_standing(fact).SerializeToString()
        return _STANDING + fact.workload, record
    key = _OBJECT_PREFIXES[fact.kind] + fact.name
    if isinstance(fact, Delete):
        return key, None
    return key, ready or object_record(write_object(fact), fact.source)


def decisions_key(revision: int) -> str:
    return f"{_DECISIONS}{revision}"


def decisions_record(decisions: Sequence[Decision]) -> bytes:
    record = pb.Decisions()
    for decision in decisions:
        fill_decision(record.decisions.add(), decision)
    return record.SerializeToString()


def observation_record(observation: pb.Observation) -> tuple[str, bytes]:
    """It takes the slot of the oldest."""
    slot = observation.totals.count % limits.OBSERVED_PREEMPTIONS
    return f"{_OBSERVATION}{slot}", observation.SerializeToString()


@dataclass(slots=True)
class Contents:
    """What some records say. None stands for one that was deleted."""

    head: pb.Head | None = None
    changes: list[Change] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    observations: list[pb.Observation] = field(default_factory=list)
    sources: dict[str, pb.Source | None] = field(default_factory=dict)
    receipts: dict[str, pb.Receipt | None] = field(default_factory=dict)
    usage: UsageContents = field(default_factory=UsageContents)


def read_records(records: Iterable[tuple[str, bytes | None]]) -> Contents:
    contents = Contents()
    with as_stored():
        for key, record in records:
            try:
                _read_record(contents, key, record)
            except (DecodeError, RefusedError, ValueError) as error:
                message = f"the record {key!r} cannot be read: {error}"
                raise UnreadableRecordError(message) from error
    contents.decisions.sort(key=lambda decision: (decision.revision, decision.index))
    return contents


def _read_record(into: Contents, key: str, record: bytes | None) -> None:
    if record is not None and key.startswith(_OBJECT):
        stored = pb.StoredObject.FromString(record)
        into.changes.append(read_object(stored.object, intern(stored.source)))
        return
    name = key.partition("/")[2]
    if key.startswith(_OBJECT):
        kind, _, name = name.partition("/")
        into.changes.append(Delete(Kind(int(kind)), name))
    elif key.startswith(_STANDING):
        message = None if record is None else decisions_pb2.Standing.FromString(record)
        into.changes.append(Standing(name) if message is None else read_standing(message))
    elif key.startswith(_OBSERVATION):
        into.observations.append(pb.Observation.FromString(record or b""))
    elif key.startswith(_USAGE):
        read_usage_record(into.usage, key, record)
    elif key.startswith(_DECISIONS):
        into.decisions += map(read_decision, pb.Decisions.FromString(record or b"").decisions)
    elif key.startswith(RECEIPT):
        into.receipts[name] = None if record is None else pb.Receipt.FromString(record)
    elif key.startswith(SOURCE):
        into.sources[name] = None if record is None else pb.Source.FromString(record)
    elif key == HEAD:
        into.head = pb.Head.FromString(record or b"")
        into.changes.append(Cursor(into.head.cursor))
    else:
        raise ValueError("its key is of no known kind")
