"""Small clusters, raw calls, and servers with a cap on memory or lowered limits."""

import queue
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from rackwise import Kind, Mode, Node, PodSet, Workload
from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.scheduler_pb2_grpc import SchedulerStub
from tests.servers import Server

PATIENCE = 120
"""Seconds after which a call is taken to hang."""
_UNBOUNDED = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]


def node(name, gpus=8, **fields):
    return Node(name=name, allocatable={"gpu": gpus}, **fields)


def gang(name, pods=1, gpus=8, selector=None, **fields):
    pod_set = PodSet(count=pods, requests={"gpu": gpus}, node_selector=selector)
    return Workload(name=name, pod_sets=[pod_set], **{"mode": Mode.MODE_CALLER, **fields})


_FIELDS = {field.message_type.name: field.name for field in objects_pb2.Object.DESCRIPTOR.fields}


def wrapped(value):
    return objects_pb2.Object(**{_FIELDS[type(value).__name__]: value})


def upserts(*values):
    return [objects_pb2.Event(upsert=wrapped(value)) for value in values]


def unwrapped(message):
    return getattr(message, message.WhichOneof("kind"))


def names(client, kind=Node):
    values = map(unwrapped, client.dump().objects)
    return {value.name for value in values if isinstance(value, kind)}


def deletions(objects):
    for message in objects:
        value, kind = unwrapped(message), Kind.Value(f"KIND_{message.WhichOneof('kind').upper()}")
        name = f"{value.namespace}/{value.name}" if hasattr(value, "namespace") else value.name
        yield objects_pb2.Event(delete={"kind": kind, "name": name})


@contextmanager
def connect(address, *options):
    """A stub with no retries, and no limits of its own."""
    own = [*_UNBOUNDED, ("grpc.use_local_subchannel_pool", 1), *options]
    with grpc.insecure_channel(address, own) as channel:
        yield SchedulerStub(channel)


def info_of(error):
    info = ErrorInfo()
    for detail in status.details if (status := rpc_status.from_call(error)) else ():
        detail.Unpack(info)
    return info


def refusal(call, *arguments, **options):
    """The gRPC code, the reason and the field with which a call fails."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    info = info_of(caught.value)
    return caught.value.code().name, info.reason, info.metadata.get("field", "")


class RawSync:
    """A Sync stream that sends just what it is told to."""

    def __init__(self, stub, source, **opening):
        self._requests = queue.SimpleQueue()
        self.replies = stub.Sync(iter(self._requests.get, None), timeout=PATIENCE)
        self.opened = self.ask(open={"source": source, **opening})

    def tell(self, **message):
        self._requests.put(pb.SyncRequest(**message))

    def ask(self, **message):
        self.tell(**message)
        try:
            return next(self.replies)
        except grpc.RpcError:
            self._requests.put(None)
            raise

    def send(self, sequence, *values):
        return self.ask(batch={"sequence": sequence, "events": upserts(*values)})

    def chunk(self, sequence, *values, kinds=(Kind.KIND_NODE,), last=False, **fields):
        objects = [wrapped(value) for value in values]
        replace = {"sequence": sequence, "kinds": kinds, "objects": objects, "last": last, **fields}
        return (self.ask if last else self.tell)(replace=replace)

    def close(self):
        """Returns the replies that were still to come."""
        self._requests.put(None)
        return list(self.replies)


def capped(folder, *flags, store="memory", **constants):
    """A server that cannot take more than 2 GiB, with these constants in place of its own."""
    server = Server(folder, *flags, store=store)
    server.command[:1] = [sys.executable, Path(__file__).with_name("tuned.py"), repr(constants)]
    return server


def resident_bytes(server):
    statm = Path(f"/proc/{server.process.pid}/statm")
    if not statm.exists():
        pytest.skip("this system has no /proc to read a process's memory from")
    return int(statm.read_text().split()[1]) * resource.getpagesize()
