"""A Sync stream across a break."""

import pytest

import rackwise
from rackwise import Kind
from tests.client.scripted import Relay
from tests.servers import Server, eventually
from tests.service.support import PATIENCE, RawSync, connect, gang, names, node, refusal


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path, store=f"sqlite:{tmp_path / 'db'}") as server:
        yield server


@pytest.fixture
def relay(shared_server):
    relay = Relay(int(shared_server.address.rpartition(":")[2]))
    yield relay
    relay.stop()


def test_epochs_and_refusals_survive_a_kill(server):
    with connect(server.address) as stub, server.client(timeout=PATIENCE) as client:
        older = RawSync(stub, "s").opened.epoch
        stream = RawSync(stub, "s")
        first = [stream.send(1, node("a"), node("bad", gpus=-1), gang("w"))]
        client.commit(client.plan("w"))
        first += [stream.chunk(2, kinds=[Kind.KIND_WORKLOAD], last=True), stream.send(3)]
        assert first[0].errors and first[1].kept
    server.kill()
    server.start()
    with connect(server.address) as stub:
        assert refusal(RawSync, stub, "s", epoch=older)[:2] == ("ABORTED", "FENCED")
        resumed = RawSync(stub, "s", epoch=stream.opened.epoch)
        for reply in first:
            again = resumed.send(reply.sequence)
            assert (again.errors, again.kept) == (reply.errors, reply.kept)


def test_a_stream_of_a_lost_store_does_not_fence_a_newer_one(stub, source, server):
    with connect(server.address) as lost:
        older = [RawSync(lost, source).opened.epoch for _ in range(3)][-1]
    newer = RawSync(stub, source)
    assert refusal(RawSync, stub, source, epoch=older)[1] == "FENCED"
    assert newer.send(1).sequence == 1


def test_no_epoch_keeps_a_new_stream_out(stub, source):
    RawSync(stub, source, epoch=2**63 - 1).close()
    assert RawSync(stub, source).send(1).sequence == 1


def test_a_stream_that_was_cut_off_yields_to_the_newer_one(client, source, relay):
    with (
        rackwise.Client(relay.address, timeout=PATIENCE) as far,
        pytest.raises(rackwise.Fenced),
        far.sync(source) as older,
    ):
        relay.frozen = True
        older.send(node("never"))
        newer = client.sync(source).__enter__()
        newer.send(node("a"))
        newer.flush()
        relay.cut()
    newer.send(node("b"))
    newer.__exit__(None)
    assert names(client) == {"a", "b"}


def test_refusals_are_reported_though_their_acknowledgement_was_lost(client, source, relay):
    with rackwise.Client(relay.address, timeout=PATIENCE) as far, far.sync(source) as stream:
        relay.one_way = True
        stream.send(node("a"), node("bad", gpus=-1))
        stream.send(node("worse", gpus=-1), node("b"))
        eventually(lambda: "b" in names(client))
        relay.cut()
        stream.send(node("c"))
        refused = stream.flush().refused
    assert [(error.index, error.object.name) for error in refused] == [(1, "bad"), (0, "worse")]
    assert names(client) == {"a", "b", "c"}
