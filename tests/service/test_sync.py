import pytest

from rackwise import Kind, Namespace, Node, Outcome, Pod, Workload
from rackwise.v1 import scheduler_pb2 as pb
from tests.service.support import RawSync, gang, names, node, refusal


def test_a_repeated_batch_is_acknowledged_and_ignored(client, stub, source):
    stream = RawSync(stub, source)
    assert stream.opened.sequence == 0
    first = stream.send(1, node("a"))
    again = stream.send(1, node("b"))
    assert (again.sequence, again.header) == (1, first.header)
    assert stream.close() == []
    assert names(client) == {"a"}


@pytest.mark.parametrize("sequence", [3, 0, -1])
def test_a_gap_ends_the_stream_and_the_next_resumes(client, stub, source, sequence):
    stream = RawSync(stub, source)
    stream.send(1, node("a"))
    failure = refusal(stream.send, sequence, node("b"))
    assert failure == ("FAILED_PRECONDITION", "SEQUENCE_GAP", "sequence")
    assert RawSync(stub, source).opened.sequence == 1
    assert names(client) == {"a"}


def test_batches_sent_ahead_are_acknowledged_in_order(stub, source):
    stream = RawSync(stub, source)
    for sequence in range(1, 101):
        stream.tell(batch={"sequence": sequence})
        stream.tell(heartbeat={})
    assert [reply.sequence for reply in stream.close()] == list(range(1, 101))


def test_a_new_stream_fences_the_old_and_its_unfinished_replace(client, stub, source):
    old = RawSync(stub, source)
    old.send(1, node("a"))
    old.chunk(2, node("never"))
    new = RawSync(stub, source)
    assert refusal(next, old.replies)[:2] == ("ABORTED", "FENCED")
    new.send(2, node("b"))
    assert names(client) == {"a", "b"}


@pytest.mark.parametrize(
    ("messages", "field"),
    [
        pytest.param([], "open", id="nothing"),
        pytest.param([{"batch": {"sequence": 1}}], "open", id="no Open"),
        pytest.param([{"open": {}}], "open.source", id="no source"),
        pytest.param([{"open": {"source": "\0applied"}}], "open.source", id="a reserved source"),
        pytest.param([{"open": {"source": "s"}}] * 2, "message", id="two Opens"),
        pytest.param(
            [{"open": {"source": "s"}}, {"replace": {"sequence": 1, "last": True}}],
            "replace.kinds",
            id="a replace of no kinds is not one of all",
        ),
    ],
)
def test_a_malformed_stream_is_refused(stub, messages, field):
    replies = stub.Sync(pb.SyncRequest(**message) for message in messages)
    assert refusal(list, replies) == ("INVALID_ARGUMENT", "INVALID", field)


def test_a_bad_event_names_its_field_and_the_rest_go_on(client, stub, source):
    stream = RawSync(stub, source)
    reply = stream.send(1, node("a"), gang("w", pods=-1), node("b"), node("c", gpus=-8))
    assert [(e.index, e.object.name, e.field, e.reason.code) for e in reply.errors] == [
        (1, "default/w", "pod_sets[0].count", "INVALID"),
        (3, "c", "allocatable[gpu]", "INVALID"),
    ]
    stream.send(2, node("d"))
    assert names(client) == {"a", "b", "d"}


def test_an_event_that_changes_nothing_makes_no_revision(stub, source):
    stream = RawSync(stub, source)
    revision = stream.send(1, node("a", generation=2)).header.revision
    older = node("a", gpus=1, generation=1)
    assert stream.send(2, node("a", generation=2), older).header.revision == revision


def test_a_replace_takes_effect_at_its_end_in_one_revision(client, stub, source):
    stream = RawSync(stub, source)
    before = stream.send(1, node("old"), node("stays")).header.revision
    stream.chunk(2, node("new-1"))
    stream.tell(heartbeat={})
    stream.chunk(2, node("stays"))
    assert names(client) == {"old", "stays"}
    reply = stream.chunk(2, node("new-2"), last=True)
    assert (reply.sequence, reply.header.revision) == (2, before + 1)
    assert names(client) == {"stays", "new-1", "new-2"}
    stream.chunk(2, last=True)
    assert names(client) == {"stays", "new-1", "new-2"}, "a repeat is ignored"


@pytest.mark.parametrize("ending", ["closed", "interrupted"])
def test_a_replace_with_no_end_changes_nothing(client, stub, source, ending):
    stream = RawSync(stub, source)
    stream.send(1, node("old"))
    stream.chunk(2, node("new"))
    failure = refusal(stream.close) if ending == "closed" else refusal(stream.send, 3)
    assert failure == ("INVALID_ARGUMENT", "INVALID", "replace.last")
    assert RawSync(stub, source).opened.sequence == 1
    assert names(client) == {"old"}


def test_a_replace_deletes_only_its_own_objects_of_its_kinds(client, stub, source):
    client.apply(node("applied"))
    RawSync(stub, f"{source}-other").send(1, node("theirs"))
    stream = RawSync(stub, source)
    stream.send(1, node("mine"), Namespace(name="team"))
    stream.chunk(2, last=True)
    assert names(client, Node | Namespace) == {"applied", "theirs", "team"}


def test_a_replace_keeps_the_old_version_of_a_refused_object(client, stub, source):
    stream = RawSync(stub, source)
    stream.send(1, node("a"))
    stream.chunk(2, node("b"))
    [error] = stream.chunk(2, node("a", gpus=-1), last=True).errors
    assert (error.index, error.object.name) == (1, "a")
    assert {s.node.name: s.node.allocatable["gpu"] for s in client.nodes()} == {"a": 8, "b": 8}


def test_a_replace_keeps_a_decision_that_its_source_has_not_acted_on(client, stub, source):
    stream, kinds = RawSync(stub, source), [Kind.KIND_WORKLOAD]
    stream.send(1, node("a"), gang("admitted"), gang("waiting"))
    decided = client.commit(client.plan("admitted")).revision
    reply = stream.chunk(2, kinds=kinds, last=True, acted_through=decided - 1)
    assert reply.kept == ["default/admitted"]
    assert names(client, Workload) == {"admitted"}
    assert not stream.chunk(3, kinds=kinds, last=True, acted_through=decided).kept
    assert not client.standings().standings


def test_a_replace_mends_a_lost_delete_of_a_pod(client, source):
    with client.sync(source) as stream:
        stream.replace([Node, Pod], [node("a"), Pod(name="p", node="a", requests={"gpu": 8})])
        stream.flush()
        assert client.plan(gang("w")).reason.code == "NO_ROOM"
        stream.replace([Pod], [])
    assert client.plan(gang("w")).outcome == Outcome.OUTCOME_PLACED
