import threading
import time

import pytest

import rackwise
from rackwise import Kind, Node
from rackwise.v1 import scheduler_pb2 as api
from tests.client.scripted import DOWN, Failure, eventually, header, not_writer

case = pytest.param


class Source:
    """The server's side of one source. It refuses cordoned nodes, and fails where it is told."""

    def __init__(self, durable=0):
        self.durable = durable
        self.store_id = "store"
        self.names = []
        self.chunks = []
        self.heartbeats = 0
        self.fail_before = {}
        self.fail_after = {}
        self.on_heartbeat = []
        self.flowing = threading.Event()
        self.flowing.set()

    def __call__(self, requests):
        assert next(requests).open.source == "source"
        yield self._acknowledgement()
        nodes = []
        for request in requests:
            self.flowing.wait(20)
            if request.HasField("heartbeat"):
                self.heartbeats += 1
                if self.on_heartbeat:
                    yield self.on_heartbeat.pop()()
                continue
            replacing = request.HasField("replace")
            sequence = request.replace.sequence or request.batch.sequence
            if sequence <= self.durable:
                assert not (request.batch.events or replacing)
                yield api.SyncResponse(header=header(self.durable), sequence=sequence)
                continue
            assert sequence == self.durable + 1
            nodes += [event.upsert.node for event in request.batch.events]
            nodes += [item.node for item in request.replace.objects]
            if replacing:
                self.chunks.append(request.replace)
                if not request.replace.last:
                    continue
            if sequence in self.fail_before:
                yield self.fail_before.pop(sequence)
            self.durable = sequence
            self.names += [node.name for node in nodes]
            if sequence in self.fail_after:
                yield self.fail_after.pop(sequence)
            errors = [{"index": i} for i, node in enumerate(nodes) if node.cordoned]
            yield self._acknowledgement(errors=errors, kept=["a/w"] if replacing else [])
            nodes = []

    def _acknowledgement(self, **rest):
        state = header(self.durable, self.store_id)
        return api.SyncResponse(header=state, sequence=self.durable, **rest)


@pytest.fixture
def source():
    return Source(durable=10)


@pytest.fixture
def client(serve, connect, source):
    writer = serve(Sync=[source])
    return connect(serve(Sync=[not_writer(writer.address)]), writer)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        case({}, {}, id="no break"),
        case({13: DOWN}, {}, id="batch lost"),
        case({}, {13: DOWN}, id="acknowledgement lost"),
        case({11: DOWN, 12: DOWN, 300: not_writer()}, {12: DOWN, 310: DOWN}, id="many breaks"),
        case({12: Failure("RESOURCE_EXHAUSTED", "STORE_FULL")}, {}, id="store full"),
    ],
)
def test_each_event_arrives_once_and_in_order(client, source, before, after):
    source.fail_before, source.fail_after = dict(before), dict(after)
    names = [f"n{i}" for i in range(300)]
    with client.sync("source") as stream:
        for name in names:
            stream.send(Node(name=name))
    assert source.names == names
    assert stream.header.revision == 310


def test_replace_is_chunked_and_resent_whole(client, source):
    source.fail_before = {11: DOWN}
    nodes = [Node(name=f"n{i}", cordoned=i == 4100) for i in range(4500)]
    with client.sync("source") as stream:
        stream.replace([Node, Kind.KIND_POD], iter(nodes), acted_through=6)
        result = stream.flush()
    assert source.names == [node.name for node in nodes]
    assert [chunk.last for chunk in source.chunks] == [False, False, True] * 2
    first = source.chunks[3]
    assert (first.kinds, first.acted_through) == ([Kind.KIND_NODE, Kind.KIND_POD], 6)
    assert ([error.index for error in result.refused], result.kept) == ([4100], ["a/w"])


def test_empty_replace_is_still_sent(client, source):
    with client.sync("source") as stream:
        stream.replace([Node], [])
    assert [(chunk.last, len(chunk.objects)) for chunk in source.chunks] == [(True, 0)]


def test_refusal_that_no_flush_returned_is_raised_on_leaving(client):
    with pytest.raises(rackwise.EventsRefused) as caught, client.sync("source") as stream:
        stream.send(*(Node(name=f"n{i}", cordoned=i == 2400) for i in range(2500)))
    assert [error.index for error in caught.value.errors] == [2400]


def test_full_window_holds_the_sender_back_and_queues_nothing(client, source):
    source.flowing.clear()
    with client.sync("source") as stream:
        for _ in range(256):
            stream.send(Node(name="fits"))
        with pytest.raises(rackwise.Unavailable):
            stream.send(Node(name="too many"), timeout=0.05)
        source.flowing.set()
    assert source.names == ["fits"] * 256


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (Failure("ABORTED", "FENCED"), rackwise.Fenced),
        (Failure("FAILED_PRECONDITION", "SEQUENCE_GAP"), rackwise.RackwiseError),
        (Failure("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED"), rackwise.RackwiseError),
    ],
    ids=["fenced", "gap", "limit"],
)
def test_final_failure_ends_the_stream(client, source, failure, expected):
    source.fail_before = {11: failure}
    with pytest.raises(expected) as caught, client.sync("source") as stream:
        stream.send(Node(name="n"))
    assert caught.value.reason == failure.reason
    assert source.names == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        case({"store_id": "other"}, rackwise.StoreReset, id="another store"),
        case({"durable": 9}, rackwise.StoreReset, id="an older backup"),
        case({"durable": 11}, rackwise.Fenced, id="another sender"),
    ],
)
def test_idle_stream_notices_what_changed_in_a_break(client, source, change, expected):
    source.on_heartbeat = [lambda: vars(source).update(change) or DOWN]
    with pytest.raises(expected), client.sync("source", max_silence=0.3) as stream:
        stream.wait(timeout=20)


def test_heartbeats_pause_and_resume(client, source):
    with client.sync("source", max_silence=0.03) as stream:
        eventually(lambda: source.heartbeats >= 2)
        stream.pause_heartbeats()
        stream.send(Node(name="behind any heartbeat in flight"))
        stream.flush()
        heard = source.heartbeats
        time.sleep(0.1)
        assert source.heartbeats == heard
        stream.resume_heartbeats()
        eventually(lambda: source.heartbeats > heard)


def test_stream_that_cannot_open_leaves_no_thread(serve, connect):
    client = connect(serve(Sync=[not_writer()]))
    with pytest.raises(rackwise.Unavailable), client.sync("source", timeout=0.2):
        pass
    eventually(lambda: all(thread.name != "rackwise-sync" for thread in threading.enumerate()))
