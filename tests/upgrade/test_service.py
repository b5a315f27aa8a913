"""From the first release to this one and back, with work running, waiting and being evicted."""

from contextlib import closing

import pytest

import rackwise
from rackwise import Reservation, State
from rackwise_server.store import open_journal
from tests.admin.clusters import gang, hardware, queue
from tests.etcd_cluster import EtcdCluster
from tests.servers import Server, eventually

GRACE = "--grace=0"


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd")) as etcd:
        yield etcd


def ask(server):
    return server.client(timeout=60)


def is_old(server):
    with ask(server) as client:
        return not client.status().features


def await_writer(server):
    with ask(server) as client:
        eventually(lambda: client.status().is_writer)


def await_state(client, name, state):
    eventually(lambda: client.workload(name).workload.state == state)


def start_work(server):
    """Two racks of two nodes, both full, and a gang that waits."""
    await_writer(server)
    with ask(server) as client:
        client.apply(*hardware(1, 2, 2), queue("team", 32))
        for name, priority in (("steady", 99), ("p0", 0)):
            client.apply(gang(name, 2, within="rack", queue="team", priority=priority))
            await_state(client, name, State.STATE_RUNNING)
        client.apply(gang("waiting", 2, within="rack", queue="team", priority=-1))


def begin_preemption(server, priority):
    with ask(server) as client:
        client.apply(gang(f"p{priority}", 2, within="rack", queue="team", priority=priority))
        await_state(client, f"p{priority - 1}", State.STATE_EVICTING)


def finish_preemption(server, priority):
    with ask(server) as client:
        freed = dict(client.workload(victim := f"p{priority - 1}").workload.nodes)
        assert client.release(victim)
        await_state(client, f"p{priority}", State.STATE_RUNNING)
        assert client.workload(f"p{priority}").workload.nodes == freed


def facts(server):
    """What both releases can say: where everything is, under which decision, and the history."""
    with ask(server) as client:
        found = {"store": client.status().header.store_id}
        found["nodes"] = {status.node.name: dict(status.used) for status in client.nodes()}
        for name in [status.name for status in client.workloads()]:
            reply = client.workload(name)
            status, standing = reply.workload, reply.workload.standing
            records = standing.admission.id, standing.hold.id, standing.eviction.id
            story = [(d.position.revision, d.kind, d.reason.code) for d in reply.story]
            found[name] = status.state, dict(status.nodes), records, story
    return found


@pytest.mark.parametrize("kind", ["sqlite", "etcd"])
def test_a_store_goes_forward_and_back_in_the_middle_of_a_preemption(old, tmp_path, kind, request):
    store = f"sqlite:{tmp_path / 'rackwise.db'}"
    if kind == "etcd":
        store = request.getfixturevalue("etcd").url()
    first = Server(tmp_path, GRACE, store=store, program=old.program)
    with first:
        assert is_old(first)
        start_work(first)
        begin_preemption(first, 1)
        before = facts(first)
        first.kill()
    with Server(tmp_path, GRACE, store=store) as new:
        await_writer(new)
        assert not is_old(new) and facts(new) == before
        finish_preemption(new, 1)
        begin_preemption(new, 2)
        upgraded = facts(new)
    with first:
        await_writer(first)
        assert facts(first) == upgraded
        finish_preemption(first, 2)
        assert facts(first)["default/steady"] == before["default/steady"]


def test_replicas_of_both_releases_follow_and_succeed_each_other(old, etcd, tmp_path):
    store = etcd.url()
    with Server(tmp_path, GRACE, store=store, program=old.program) as first:
        start_work(first)
        steady = facts(first)["default/steady"]
        with Server(tmp_path, GRACE, store=store) as new:
            for priority, (writer, follower) in enumerate([(first, new), (new, first)], 1):
                begin_preemption(writer, priority)
                eventually(lambda: facts(first) == facts(new))
                assert writer.stop() == 0
                await_writer(follower)
                writer.start()
                finish_preemption(follower, priority)
            eventually(lambda: facts(first) == facts(new))
            assert facts(new)["default/steady"] == steady


def test_a_reservation_stops_an_old_follower_until_it_is_deleted(old, etcd, tmp_path):
    """It could not honour one if it took over. Its message is quoted in docs/upgrading.md."""
    store = etcd.url()
    with Server(tmp_path, GRACE, store=store) as new, ask(new) as client:
        start_work(new)
        with Server(tmp_path, GRACE, store=store, program=old.program) as follower:
            times = {"start_time": {"seconds": 2**32}, "end_time": {"seconds": 2**32 + 60}}
            client.apply(Reservation(name="repairs", nodes=["a1-1"], **times))
            assert follower.process.wait(20) == 1
            assert "the store is damaged: the record 'object/12/repairs'" in follower.log()
            client.apply(rackwise.deletion(Reservation, "repairs"))
            follower.start()
            eventually(lambda: facts(follower) == facts(new))


def test_this_release_does_not_take_a_later_ones_record_for_damage(tmp_path):
    store = f"sqlite:{tmp_path / 'rackwise.db'}"
    with closing(open_journal(store)) as journal:
        journal.append({"later/thing": b"new"})
    with pytest.raises(AssertionError, match=r"'later/thing' cannot be read.* a newer release"):
        Server(tmp_path, store=store).start()
