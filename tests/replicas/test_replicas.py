"""Two replicas on three etcd members, all real processes."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import grpc
import pytest

import rackwise
from rackwise import Outcome
from rackwise.v1 import scheduler_pb2 as pb
from tests.client.scripted import Relay
from tests.etcd_cluster import EtcdCluster
from tests.servers import Server, eventually
from tests.service.load import Load
from tests.service.support import (
    PATIENCE,
    connect,
    deletions,
    gang,
    info_of,
    node,
    refusal,
    upserts,
)


class Replica(Server):
    def __enter__(self):
        self._connection = ExitStack()
        quick_to_reconnect = ("grpc.max_reconnect_backoff_ms", 100)
        self.stub = self._connection.enter_context(connect(self.address, quick_to_reconnect))
        return super().__enter__()

    def __exit__(self, *_):
        self._connection.close()
        self.kill()

    def status(self):
        try:
            return self.stub.GetStatus(pb.GetStatusRequest(), timeout=1)
        except grpc.RpcError:
            return pb.GetStatusResponse()

    def state_at(self, revision):
        replies = list(self.stub.Dump(pb.DumpRequest(min_revision=revision), timeout=PATIENCE))
        for reply in replies:
            reply.ClearField("time")
        return replies


class Pair:
    def __init__(self, replicas):
        self.replicas = replicas
        self.addresses = [replica.address for replica in replicas]

    def roles(self):
        """The writer and the follower."""
        one, other = self.replicas
        orders = [(one, other), (other, one)]
        return eventually(lambda: [o for o in orders if o[0].status().is_writer], PATIENCE)[0]

    def check_they_agree(self):
        revision = self.roles()[0].status().header.revision
        one, other = self.replicas
        assert one.state_at(revision) == other.state_at(revision)

    @contextmanager
    def never_two_writers(self):
        """Asks one, the other and the first again, so a handover in between is no false alarm."""
        (one, other), done = self.replicas, threading.Event()

        def keep_asking():
            while not done.wait(0.02):
                assert not all(replica.status().is_writer for replica in (one, other, one))

        with ThreadPoolExecutor(1) as pool:
            asking = pool.submit(keep_asking)
            try:
                yield
            finally:
                done.set()
            asking.result()


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd"), size=3) as etcd:
        yield etcd


@pytest.fixture(scope="module")
def replicas(etcd, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("replicas"), etcd.url()
    with Replica(folder, store=url) as one, Replica(folder, store=url) as other:
        yield [one, other]


@pytest.fixture
def pair(etcd, replicas):
    """With every process up, and nothing stored."""
    etcd.heal()
    for replica in replicas:
        replica.process.send_signal(signal.SIGCONT)
        if replica.process.poll() is not None:
            replica.start()
    pair = Pair(replicas)
    with rackwise.Client(pair.addresses, timeout=PATIENCE) as client:
        client.apply(node("any"))  # So that the dump is no older than this.
        client.apply(*deletions(client.dump().objects))
    eventually(lambda: all(replica.status().version for replica in replicas), PATIENCE)
    return pair


def write_to(replica, name):
    return replica.stub.Apply(pb.ApplyRequest(events=upserts(node(name))), timeout=PATIENCE)


def kill_the_writer(pair, etcd, load):
    writer, _ = pair.roles()
    writer.kill()
    load.advance()
    writer.start()


def kill_the_leading_member(pair, etcd, load):
    etcd.leader().kill()
    load.advance()


def lose_the_quorum(pair, etcd, load):
    for member in etcd.members[:2]:
        member.kill()
    eventually(lambda: not any(replica.status().is_writer for replica in pair.replicas), PATIENCE)
    for replica in pair.replicas:
        assert refusal(write_to, replica, "never")[:2] == ("UNAVAILABLE", "NOT_WRITER")
        assert replica.stub.PlanPlacement(pb.PlanRequest(workloads=[gang("w")])).plans
    etcd.heal()


def pause_the_writer(pair, etcd, load):
    writer, follower = pair.roles()
    writer.process.send_signal(signal.SIGSTOP)
    eventually(lambda: follower.status().is_writer, PATIENCE)
    load.advance()
    # These wait in its socket, and are the first that it sees on waking.
    seen = follower.status().header
    with connect(writer.address) as stub:
        write = stub.Apply.future(pb.ApplyRequest(events=upserts(node("never"))))
        watch = stub.WatchDecisions(pb.WatchDecisionsRequest(after_revision=seen.revision))
        read = stub.ListNodes.future(
            pb.ListNodesRequest(min_revision=seen.revision),
            metadata=[("rackwise-store-id", seen.store_id)],
        )
        writer.process.send_signal(signal.SIGCONT)
        assert refusal(write.result)[:2] == ("UNAVAILABLE", "NOT_WRITER")
        assert next(watch).header.store_id == seen.store_id
        if read.exception():
            assert info_of(read).reason == "NOT_WRITER"
        else:
            assert read.result().header.revision >= seen.revision


@pytest.mark.parametrize(
    "fault", [kill_the_writer, kill_the_leading_member, lose_the_quorum, pause_the_writer]
)
def test_a_fault_under_load_loses_nothing(pair, etcd, fault):
    with pair.never_two_writers(), Load(pair.addresses) as load:
        load.advance()
        with load.preemption_in_flight():
            fault(pair, etcd, load)
    pair.check_they_agree()


def test_a_follower_that_slept_past_a_checkpoint_catches_up(pair, etcd):
    def entries_kept():
        keys = etcd.etcdctl("get", "--prefix", "/", "--keys-only").split()
        return [int(key.split("/")[-2], 16) for key in keys if "@log/" in key]

    def write_until_the_log_is_cut():
        for index in range(10):
            labels = {f"k{key}": noise.randbytes(250).hex() for key in range(500)}
            client.apply(rackwise.Namespace(name=f"n{index}", labels=labels))
        return min(entries_kept(), default=0) > known + 2

    (writer, follower), noise = pair.roles(), random.Random(8)
    with writer.client(timeout=PATIENCE) as client:
        start, known = client.apply(node("a"), node("gone")), max(entries_kept())
        watch = follower.stub.WatchDecisions(
            pb.WatchDecisionsRequest(after_revision=start.revision)
        )
        next(watch)
        follower.process.send_signal(signal.SIGSTOP)
        client.delete(rackwise.Node, "gone")
        eventually(write_until_the_log_is_cut, PATIENCE)
        client.commit(client.plan(gang("w")))
    follower.process.send_signal(signal.SIGCONT)
    assert [decision.workload for decision in next(watch).decisions] == ["default/w"]
    pair.check_they_agree()


def test_a_watcher_leaves_a_follower_that_is_cut_off_from_etcd(etcd, tmp_path):
    etcd.heal()
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        relay = Relay(int(etcd.members[0].endpoint.rpartition(":")[2]))
        stack.callback(relay.stop)
        writer = stack.enter_context(Replica(tmp_path, store=etcd.url("cut")))
        direct = stack.enter_context(writer.client(timeout=PATIENCE))
        start = direct.apply(node("a"), node("b"))
        follower = stack.enter_context(Replica(tmp_path, store=f"etcd://{relay.address}/cut"))
        both = stack.enter_context(rackwise.Client([follower.address, writer.address]))
        decisions = both.watch(start)
        direct.plan(gang("before"), commit=True)
        assert next(decisions).workload == "default/before"

        relay.frozen = True
        direct.plan(gang("after"), commit=True)
        assert pool.submit(next, decisions).result(PATIENCE).workload == "default/after"
        assert follower.status().header.revision < writer.status().header.revision


def test_a_follower_plans_at_a_revision_and_sends_writes_to_the_writer(pair):
    writer, follower = pair.roles()
    request = pb.PlanRequest(workloads=[gang("w")])
    request.min_revision = writer.status().header.revision + 1
    waiting = follower.stub.PlanPlacement.future(request, timeout=PATIENCE)
    with rackwise.Client([follower.address, writer.address], timeout=PATIENCE) as client:
        store_id = client.apply(node("a", generation=5)).store_id
        [plan] = waiting.result().plans
        assert plan.outcome == Outcome.OUTCOME_PLACED
        refused = follower.stub.Commit.future(pb.CommitRequest(plan=plan)).exception()
        assert info_of(refused).metadata["writer"] == writer.address
        client.commit(plan)

        # One entry that deletes a node and makes it anew shows only the lower generation.
        client.apply(rackwise.deletion(rackwise.Node, "a"), node("a", gpus=16, generation=1))
        pair.check_they_agree()

        beyond = pb.ListNodesRequest(min_revision=10**12)
        metadata = [("rackwise-store-id", store_id)]
        assert refusal(follower.stub.ListNodes, beyond, metadata=metadata)[1] == "NOT_WRITER"

        assert writer.stop() == 0
        assert client.release("w")


def test_usage_goes_on_across_a_failover(pair):
    def seen_by(replica):
        request = pb.GetUsageRequest(min_revision=revision)
        reply = replica.stub.GetUsage(request, timeout=PATIENCE)
        (queue,) = replica.stub.ListQueues(pb.ListQueuesRequest(), timeout=PATIENCE).queues
        (row,) = (row for row in reply.usage if row.queue == "q")
        return reply.until.ToNanoseconds() / 1e9, row.used_hours * 3600, queue.quotas[0].recent_use

    writer, follower = pair.roles()
    queue = rackwise.Queue(name="q", quotas=[{"resource": "gpu", "share": 8}])
    policy = rackwise.Policy(usage_half_life={"seconds": 3600})
    with writer.client(timeout=PATIENCE) as client:
        client.apply(node("n"), queue, policy, gang("w", queue="q", mode="MODE_QUEUED"))
        eventually(lambda: client.workload("w").workload.nodes)
        found = client.workload("w")
    revision = found.header.revision
    started = found.workload.standing.admission.start_time.ToNanoseconds() / 1e9
    before = seen_by(follower)
    writer.kill()
    eventually(lambda: follower.status().is_writer, PATIENCE)
    for now, used, recent in before, seen_by(follower):
        assert used == pytest.approx(8 * (now - started), abs=1e-3)
        assert recent >= 8 * (1 - 0.5 ** ((now - started) / 3600)) > 0
