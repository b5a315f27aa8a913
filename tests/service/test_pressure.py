"""Callers that are slow, many or gone must not stall the others, or make memory grow."""

import queue

import grpc
import pytest

from rackwise import Level, Namespace, Topology, TopologyRequest
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.model.reasons import RefusedError
from rackwise_server.service import writes
from rackwise_server.service.writer import Writer
from rackwise_server.store import open_journal
from rackwise_server.wire import limits
from tests.servers import eventually
from tests.service.support import (
    PATIENCE,
    RawSync,
    capped,
    connect,
    gang,
    info_of,
    node,
    refusal,
    resident_bytes,
    upserts,
)

OVERLOADED = ("RESOURCE_EXHAUSTED", "OVERLOADED")
NARROW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
"""A connection that takes in little more than its caller reads."""


def first_to_end(calls):
    ended = queue.SimpleQueue()
    for call in calls:
        call.add_done_callback(ended.put)
    return ended.get(timeout=PATIENCE)


def fill(method, request, limit, **options):
    """Makes one call too many, checks that it alone is refused, and returns the others."""
    calls = [method.future(request, **options) for _ in range(limit + 1)]
    calls.remove(refused := first_to_end(calls))
    assert refusal(refused.result)[:2] == OVERLOADED
    assert "limit of" in refused.details()
    assert not any(call.done() for call in calls)
    return calls


def cancel(calls):
    for call in calls:
        call.cancel()


def answers(call, *arguments, **options):
    """Whether the call is taken, rather than refused for the load."""
    try:
        call(*arguments, **options)
    except grpc.RpcError as error:
        return error.code() is not grpc.StatusCode.RESOURCE_EXHAUSTED
    return True


def test_long_searches_stall_nothing_and_those_past_their_deadline_are_dropped(tmp_path):
    with capped(tmp_path) as server, connect(server.address) as stub, server.client() as client:
        nodes = [node(f"n{i}", labels={"rack": f"r{i // 100}"}) for i in range(400)]
        client.apply(Topology(name="t", levels=["rack"]), *nodes, timeout=PATIENCE)
        low = [gang(f"low-{i}", gpus=4) for i in range(800)]
        client.plan_many(low, commit=True, timeout=PATIENCE)
        rack = TopologyRequest(required=Level(label="rack"))
        specs = [gang(f"w{i}", pods=50 + i % 50, priority=9, topology=rack) for i in range(1000)]
        long = pb.PlanRequest(workloads=specs, independent=True)
        searches = [stub.PlanPreemption.future(long) for _ in range(2)]
        short = pb.PlanRequest(workloads=specs[:1])
        eventually(lambda: not _ends_in(stub.PlanPreemption, short, 1), PATIENCE)

        for index in range(3):
            client.apply(node(f"new-{index}"), timeout=PATIENCE)
            client.commit(client.plan(gang(f"quick-{index}"), timeout=PATIENCE), timeout=PATIENCE)
            assert next(client.nodes(timeout=PATIENCE))

        room = limits.PLANS_IN_FLIGHT - len(searches)
        for call in fill(stub.PlanPreemption, short, room, timeout=2):
            assert refusal(call.result)[0] == "DEADLINE_EXCEEDED"
        eventually(lambda: answers(stub.PlanPreemption, short, timeout=0.2))
        assert not any(search.done() for search in searches)
        assert server.stop() == 0


def _ends_in(method, request, seconds):
    return method.future(request, timeout=seconds).code() is grpc.StatusCode.OK


@pytest.mark.parametrize(
    ("count", "size"),
    [(limits.WRITES_IN_FLIGHT, 0), (4, limits.WRITE_BYTES_IN_FLIGHT // 4)],
    ids=["writes", "bytes"],
)
def test_writes_queue_up_to_a_limit_and_an_abandoned_one_is_dropped(count, size):
    writer = Writer(open_journal("memory"), grace=0)

    def submit(name):
        request = pb.ApplyRequest(events=upserts(node(name)))
        return writer.submit(lambda batch: writes.apply(batch, request), size)

    abandoned, *waiting = [submit(f"n{index}") for index in range(count)]
    with pytest.raises(RefusedError, match="limit of"):
        submit("one too many")
    abandoned.cancel()
    writer.start()
    writer.stop()
    assert all(write.result().header.revision for write in waiting)
    assert set(writer.view.snapshot.fleet.names) == {f"n{index}" for index in range(1, count)}


@pytest.mark.parametrize(
    ("count", "size"),
    [(limits.WAITING_CALLS, 0), (8, limits.WAITING_BYTES // 8 - 100)],
    ids=["calls", "bytes"],
)
def test_only_so_much_may_wait_for_a_revision(client, stub, count, size):
    revision = client.status().header.revision + 1
    request = pb.ListNodesRequest(min_revision=revision, names=["x" * size])
    cancel(fill(stub.ListNodes, request, count))
    eventually(lambda: answers(stub.ListNodes, request, timeout=0.5))


def test_watchers_are_limited_and_one_that_leaves_frees_its_place(stub):
    def watch():
        next(replies := stub.WatchDecisions(pb.WatchDecisionsRequest()))
        return replies

    watchers = []
    eventually(
        lambda: answers(lambda: watchers.append(watch())) and len(watchers) == limits.WATCHERS
    )
    assert refusal(watch)[:2] == OVERLOADED
    watchers.pop().cancel()
    eventually(lambda: answers(watch))
    cancel(watchers)


def test_dumps_that_nobody_reads_are_limited(shared_server, client):
    labels = {f"label-{index}": "v" * 500 for index in range(500)}
    client.apply(*(Namespace(name=f"n{index}", labels=labels) for index in range(40)))
    with connect(shared_server.address, *NARROW) as stub:
        dumps = [stub.Dump(pb.DumpRequest()) for _ in range(limits.DUMPS)]
        assert all(next(dump).objects for dump in dumps)
        assert refusal(next, stub.Dump(pb.DumpRequest()))[:2] == OVERLOADED
        cancel(dumps)
        eventually(lambda: answers(lambda: list(stub.Dump(pb.DumpRequest()))))


def test_open_calls_and_unfinished_replaces_are_limited(tmp_path):
    server = capped(tmp_path, CALLS=20, REPLACE_BYTES=1000)
    with server, connect(server.address) as stub:
        large = node("a", labels={"k": "v" * 500})
        streams = [RawSync(stub, "first"), RawSync(stub, "second")]
        for stream in streams:
            stream.chunk(1, large)
        refused = first_to_end(stream.replies for stream in streams)
        assert info_of(refused).reason == "OVERLOADED"
        [other] = (stream for stream in streams if stream.replies is not refused)
        assert other.chunk(1, last=True).sequence == 1
        other.close()

        silence = queue.SimpleQueue()
        mute = [stub.Sync(iter(silence.get, None)) for _ in range(21)]
        assert first_to_end(mute).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        for _ in mute:
            silence.put(None)
        eventually(lambda: answers(stub.GetStatus, pb.GetStatusRequest()))


def test_a_watcher_that_does_not_read_is_left_behind(tmp_path):
    server = capped(tmp_path, MOST_WEIGHT=5000)
    with (
        server,
        server.client(timeout=PATIENCE) as client,
        connect(server.address, *NARROW) as stub,
    ):
        client.apply(*(node(f"{index:0500}") for index in range(500)))
        slow = stub.WatchDecisions(pb.WatchDecisionsRequest())
        next(slow)
        plan = client.plan(gang("w", pods=500))
        for _ in range(25):
            client.release(client.commit(plan))
        assert refusal(list, slow)[:2] == ("OUT_OF_RANGE", "POSITION_LOST")


def test_a_flood_of_events_is_held_back(shared_server, client, stub, source):
    """The source sends 150 MB as fast as it can, and waits for no acknowledgement."""
    labels = {f"label-{index}": "v" * 500 for index in range(500)}
    events = upserts(*[Namespace(name="same", labels=labels)] * 4)
    before, count = resident_bytes(shared_server), 150

    def flood():
        yield pb.SyncRequest(open={"source": source})
        for sequence in range(1, count + 1):
            yield pb.SyncRequest(batch={"sequence": sequence, "events": events})

    peak = max(resident_bytes(shared_server) for _ in stub.Sync(flood()))
    assert peak - before < count * 1_000_000 / 2
    assert RawSync(stub, source).opened.sequence == count


@pytest.mark.parametrize("fate", ["unread", "not found", "refused by the writer", "abandoned"])
def test_large_requests_that_fail_leave_nothing_behind(shared_server, stub, fate):
    text = "x" * (6 << 20)
    method, request, timeout = {
        "unread": (stub.PlanPlacement, pb.PlanRequest(names=[text]), None),
        "not found": (stub.WhatIf, pb.WhatIfRequest(drain_nodes=[text]), None),
        "refused by the writer": (stub.Commit, pb.CommitRequest(plan={"uid": text}), None),
        "abandoned": (stub.ListNodes, pb.ListNodesRequest(names=[text], min_revision=10**9), 0.08),
    }[fate]
    before = resident_bytes(shared_server)
    for _ in range(30):
        refusal(method, request, timeout=timeout)
    eventually(lambda: resident_bytes(shared_server) - before < 15 * len(text))
