import os
import random
import resource
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

import rackwise
from rackwise import Mode, Namespace, State
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.store import open_journal
from tests.servers import Server, eventually
from tests.service.load import Load
from tests.service.support import PATIENCE, RawSync, connect, gang, names, node, refusal, upserts

KILLS = int(os.environ.get("RACKWISE_TEST_KILLS", "3"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rackwise.db"


@pytest.fixture
def server(tmp_path, path):
    with Server(tmp_path, "--grace", 3600, store=f"sqlite:{path}") as server:
        yield server


def restart(server):
    server.kill()
    server.start()


@pytest.mark.timeout(100 * KILLS)
def test_kills_under_load_lose_nothing_and_evict_nobody_twice(server):
    moments = random.Random(5)
    with Load(server.address) as load:
        load.advance()
        for _ in range(KILLS):
            with load.preemption_in_flight():
                time.sleep(moments.uniform(0, 0.1))
                restart(server)


def test_receipts_and_the_order_of_a_queue_survive_a_kill(server):
    with connect(server.address) as stub, server.client(timeout=PATIENCE) as client:
        client.apply(node("a"))
        request = pb.CommitRequest(plan=client.plan(gang("running")), request_id="once")
        first = stub.Commit(request)
        for name in "cab":
            client.apply(gang(name, mode=Mode.MODE_QUEUED))
        restart(server)
        assert stub.Commit(request, wait_for_ready=True) == first
        for leaving, next_in_line in (("running", "c"), ("c", "a"), ("a", "b")):
            client.release(leaving)
            assert client.workload(next_in_line).workload.state == State.STATE_RUNNING


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it needs Linux's prlimit")
def test_a_full_disk_refuses_writes_clearly_and_loses_nothing(server):
    def apply(name):
        value = Namespace(name=name, labels={f"k{i}": "v" * 500 for i in range(100)})
        stub.Apply(pb.ApplyRequest(events=upserts(value)))
        acknowledged.add(name)

    acknowledged, pid = set(), server.process.pid
    with connect(server.address) as stub, server.client(timeout=PATIENCE) as client:
        usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (400_000, usual[1]))
        failure = refusal(lambda: [apply(f"n{index}") for index in range(100)])
        assert failure[:2] == ("RESOURCE_EXHAUSTED", "STORE_FULL")
        assert acknowledged and names(client, Namespace) == acknowledged
        resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)
        apply("after")
        restart(server)
        assert names(client, Namespace) == acknowledged


def refused_start(folder, path):
    before = path.read_bytes()
    command = Server(folder, store=f"sqlite:{path}").command
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, path.read_bytes()) == (1, before)
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_second_server_on_the_file_is_refused(server, tmp_path, path):
    assert "in use by another server" in refused_start(tmp_path, path)
    with server.client() as client:
        assert client.apply(node("a")).revision == 1


def flip_a_bit(path):
    path.write_bytes(path.read_bytes().replace(b"not a record", b"not a recorD"))


def raise_the_format(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        pytest.param(flip_a_bit, "is damaged", id="a damaged file"),
        pytest.param(raise_the_format, "format 2", id="a newer format"),
        pytest.param(lambda _: None, "'object/1/a' cannot be read", id="an unreadable record"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause_and_left_as_it_is(tmp_path, path, harm, cause):
    with closing(open_journal(f"sqlite:{path}")) as journal:
        journal.append({"object/1/a": b"not a record"})
    harm(path)
    assert cause in refused_start(tmp_path, path)


def crowd(client):
    """A queued gang that needs a victim, once evictions are allowed."""
    client.commit(client.plan(gang("low")))
    client.apply(gang("high", priority=9, mode=Mode.MODE_QUEUED))


def state_of(client, name):
    return client.workload(name).workload.state


def test_nobody_is_evicted_while_a_source_is_silent_even_after_a_restart(tmp_path, path):
    server = Server(tmp_path, "--grace", 0, store=f"sqlite:{path}")
    with server, connect(server.address) as stub, server.client(timeout=PATIENCE) as client:
        watch = stub.WatchDecisions(pb.WatchDecisionsRequest())
        next(watch)
        stream = RawSync(stub, "inventory", max_silence={"nanos": 200_000_000})
        stream.send(1, node("a"))
        assert next(watch).header.stale_sources == ["inventory"]
        eventually(lambda: client.status().header.stale_sources)
        crowd(client)
        with pytest.raises(rackwise.Conflict) as conflict:
            client.commit(client.plan(gang("other", priority=9), preempt=True))
        assert conflict.value.reason == "SOURCE_STALE"

        RawSync(stub, "inventory", max_silence={"seconds": 3600}).close()
        restart(server)
        assert client.apply(Namespace(name="any")).stale_sources == ["inventory"]
        stream = RawSync(connect_again(stub), "inventory", max_silence={"seconds": 3600})
        assert state_of(client, "low") == State.STATE_RUNNING
        stream.tell(heartbeat={})
        eventually(lambda: state_of(client, "low") == State.STATE_EVICTING)
        assert not client.status().header.stale_sources


def connect_again(stub):
    stub.GetStatus(pb.GetStatusRequest(), wait_for_ready=True, timeout=PATIENCE)
    return stub


@pytest.mark.parametrize("grace", [3600, 1], ids=["the source returns", "the period ends"])
def test_after_a_restart_evictions_and_deadlines_wait_for_the_sources(server, grace):
    with connect(server.address) as stub, server.client(timeout=PATIENCE) as client:
        RawSync(stub, "inventory").send(1, node("a"), node("b", gpus=1))
        RawSync(stub, "owns-nothing").close()
        server.command[-1] = str(grace)
        restart(server)
        client.commit(client.plan(gang("unbound", gpus=1)), bind_within=1e-6)
        crowd(client)
        if grace == 3600:
            assert client.explain("high").reason.code == "SOURCE_STALE"
            assert {state_of(client, name) for name in ("low", "unbound")} == {State.STATE_RUNNING}
            RawSync(connect_again(stub), "inventory").close()
        eventually(lambda: state_of(client, "low") == State.STATE_EVICTING)
        assert names(client, rackwise.Workload) == {"low", "high"}
