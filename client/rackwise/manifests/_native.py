"""Rackwise's own manifests: an API message, in protobuf's JSON form, under `spec`.

protobuf's json_format is not used: it wants typed scalars, where YAML's arrive as text, and its
errors carry no field path that a program can use.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.manifests import _fields
from rackwise.manifests._errors import suggest
from rackwise.manifests._fields import Fields
from rackwise.manifests._limits import INT32, INT64
from rackwise.v1.decisions_pb2 import Standing
from rackwise.v1.objects_pb2 import Object
from rackwise.v1.scheduler_pb2 import DumpResponse

GROUP = "rackwise"
_VERSION = "rackwise/v1"
_OBJECT_FIELDS = {
    field.message_type.name: field.name for field in Object.DESCRIPTOR.fields if field.message_type
}
KINDS = (*_OBJECT_FIELDS, "Standing", "Snapshot")

_Reader = Callable[[Any], Any]
_SCALARS: dict[int, _Reader] = {
    FieldDescriptor.TYPE_STRING: _fields.as_label,
    FieldDescriptor.TYPE_BOOL: _fields.as_flag,
    FieldDescriptor.TYPE_DOUBLE: _fields.as_real,
    FieldDescriptor.TYPE_INT32: partial(_fields.as_integer, low=-INT32 - 1, high=INT32),
    FieldDescriptor.TYPE_INT64: partial(_fields.as_integer, low=-INT64 - 1, high=INT64),
}
_WELL_KNOWN: dict[str, _Reader] = {
    "google.protobuf.Timestamp": _fields.as_time,
    "google.protobuf.Duration": _fields.as_duration,
}


@dataclass(frozen=True)
class Snapshot:
    cursor: int
    time: Timestamp | None
    recent_use: list[DumpResponse.RecentUse]


def read(manifest: Fields) -> Object | Standing | Snapshot:
    if manifest.text("apiVersion") != _VERSION:
        raise manifest.error("apiVersion", f"is not a version that is known; use {_VERSION}")
    kind = manifest.choice("kind", {kind: kind for kind in KINDS}, "")
    metadata, spec = manifest.child("metadata"), manifest.child("spec")
    manifest.refuse_unknown("apiVersion", "kind", "metadata", "spec")
    metadata.refuse_unknown("name", "namespace")
    if kind == "Snapshot":
        spec.refuse_unknown("cursor", "time", "recentUse")
        recent_use = []
        for entry in spec.children("recentUse"):
            recent_use.append(DumpResponse.RecentUse())
            _fill(recent_use[-1], entry)
        cursor, time = spec.integer("cursor", 0, INT64) or 0, spec.read("time", _fields.as_time)
        return Snapshot(cursor, time, recent_use)
    if kind == "Standing":
        standing = Standing()
        _fill(standing, spec)
        return standing

    wrapper = Object()
    message = getattr(wrapper, _OBJECT_FIELDS[kind])
    _fill(message, spec)
    for key in ("name", "namespace"):
        if (value := metadata.text(key)) and hasattr(message, key):
            if getattr(message, key) not in ("", value):
                raise spec.error(key, f"differs from metadata.{key}; remove one")
            setattr(message, key, value)
    if not message.name and kind != "Policy":
        metadata.required("name")
    return wrapper


def _fill(message: Message, given: Fields) -> None:
    message.SetInParent()
    by_key = _fields_by_key(message.DESCRIPTOR)
    taken: dict[str, str] = {}
    for key in given.raw:
        field = by_key.get(key)
        if field is None:
            mend = suggest(key, (field.json_name for field in message.DESCRIPTOR.fields))
            raise given.error(str(key), f"is not a field of {message.DESCRIPTOR.name}; {mend}")
        if given.has(key):
            slot = (field.containing_oneof or field).name
            if taken.setdefault(slot, key) != key:
                raise given.error(key, f"is given with {taken[slot]}; remove one")
            _set(message, field, given, key)


def _set(message: Message, field: Any, given: Fields, key: str) -> None:
    target = getattr(message, field.name)
    reader = _reader(field)
    if field.message_type and field.message_type.GetOptions().map_entry:
        values = _SCALARS[field.message_type.fields_by_name["value"].type]
        target.update(given.entries(key, values))
    elif reader is None and field.is_repeated:
        for child in given.children(key):
            _fill(target.add(), child)
    elif reader is None:
        _fill(target, given.child(key))
    elif field.is_repeated:
        target.extend(given.each(key, reader))
    elif field.message_type:
        target.CopyFrom(given.read(key, reader))
    else:
        setattr(message, field.name, given.read(key, reader))


@cache
def _fields_by_key(descriptor: Any) -> dict[str, Any]:
    return {key: field for field in descriptor.fields for key in (field.json_name, field.name)}


@cache
def _reader(field: Any) -> _Reader | None:
    """How to read one value of a field; None for a message that is written as a mapping."""
    if field.message_type:
        return _WELL_KNOWN.get(field.message_type.full_name)
    if field.enum_type:
        numbers = {value.name: value.number for value in field.enum_type.values}
        return partial(_fields.as_enum, numbers=numbers)
    return _SCALARS[field.type]
