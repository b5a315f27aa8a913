"""Keeps a request from an older server, which would drop its later fields in silence. No I/O.

A server lists the later fields that it knows as its features. It is asked only once a request has
one. To find that out at little cost, the request is read as the first release would read it.
"""

from collections.abc import Collection, Iterator
from functools import cache

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import Message

from rackwise._errors import InvalidRequest
from rackwise.v1 import scheduler_pb2 as api

_FIRST_RELEASE = {
    "Assignment": 7,
    "HyperNode": 9,
    "Node": 8,
    "Object": 11,
    "Plan": 12,
    "Pod": 17,
    "PodSet": 11,
    "Policy": 12,
    "Queue": 15,
    "ReleaseRequest": 7,
    "Victim": 7,
    "Workload": 25,
}
"""For each message in a request that has grown, its highest field number before it did."""
_DISPENSABLE = {
    "PodSet.labels",  # Only pod rules read them.
    "PodSet.node_affinity_note",
    "Queue.closed_reason",
    "Workload.end_time",  # Only bookings and reservations read these three.
    "Workload.expected_duration",
    "Workload.time_limit",
    "Workload.movable",  # Only with Policy.moves_per_hour, or PlanMoves.
    "Workload.pause_reason",
}
"""Later fields that change no decision of a server that lacks them."""

FEATURES = frozenset(
    f"{name}.{field.name}"
    for name, highest in _FIRST_RELEASE.items()
    for field in api.DESCRIPTOR.pool.FindMessageTypeByName(f"rackwise.v1.{name}").fields
    if field.number > highest
)
_VITAL = FEATURES - _DISPENSABLE


def unconfirmed(request: Message, known: Collection[str]) -> set[str]:
    """The features that the request needs, apart from those that its server is known to have."""
    if known and _VITAL.issubset(known):
        return set()
    data = request.SerializeToString()
    older = _older_class(request.DESCRIPTOR.full_name).FromString(data)
    older.DiscardUnknownFields()
    return set() if older.ByteSize() == len(data) else set(_used(request)).difference(known)


def confirm(needed: set[str], status: api.GetStatusResponse, address: str) -> frozenset[str]:
    """Returns the server's features, or raises if it lacks one of those needed."""
    if missing := sorted(needed.difference(status.features)):
        raise InvalidRequest(
            f"the server at {address} (version {status.version}) would ignore "
            f"{', '.join(missing)}, so the request was not sent; upgrade the server, or do without",
            grpc.StatusCode.FAILED_PRECONDITION,
            "SERVER_TOO_OLD",
            missing[0],
        )
    return frozenset(status.features)


def _used(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        if (name := f"{message.DESCRIPTOR.name}.{field.name}") in _VITAL:
            yield name
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _used(inner)


@cache
def _older_class(name: str) -> type[Message]:
    return message_factory.GetMessageClass(_older_pool().FindMessageTypeByName(name))


@cache
def _older_pool() -> descriptor_pool.DescriptorPool:
    """The protos without their vital later fields."""
    pool, added = descriptor_pool.DescriptorPool(), set[str]()

    def add(file: FileDescriptor) -> None:
        added.add(file.name)
        for dependency in file.dependencies:
            if dependency.name not in added:
                add(dependency)
        proto = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
        for message in proto.message_type:
            for field in message.field:
                # Under a number that is never sent, the field is as good as unknown.
                field.number += 2**20 if f"{message.name}.{field.name}" in _VITAL else 0
        pool.Add(proto)

    add(api.DESCRIPTOR)
    return pool
