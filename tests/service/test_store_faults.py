"""A store in trouble shows in the probes, the problems and the metrics, and loses no write."""

import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import httpx
import pytest

import rackwise
from rackwise import Namespace
from rackwise.v1 import scheduler_pb2 as pb
from tests.etcd_cluster import EtcdCluster
from tests.servers import RACKWISE, Server, eventually
from tests.service.support import PATIENCE, connect, names, node, refusal, upserts
from tests.store.support import noise


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rackwise.db"


@pytest.fixture
def server(tmp_path, path):
    with Server(tmp_path, store=f"sqlite:{path}") as server:
        yield server


def get(server, route):
    return httpx.get(server.url + route, trust_env=False, timeout=PATIENCE)


def readiness(server):
    reply = get(server, "/readyz")
    return reply.status_code, reply.json()["status"]


def faults(server):
    """The message of each fault, which the problems and the metrics must agree on."""
    found = {p["reason"]["code"]: p["reason"]["message"] for p in problems(server)}
    lines = get(server, "/metrics").text.splitlines()
    raised = {
        s.split('"')[1] for s in lines if s.startswith("rackwise_store_fault{") and "} 1" in s
    }
    assert raised == found.keys()
    return found


def problems(server):
    return get(server, "/v1/problems").json()["problems"]


def replace_with_a_copy(path):
    shutil.copy(path, path.with_name("copy")).replace(path)


@pytest.mark.parametrize(
    "harm",
    [
        pytest.param(lambda p: [file.unlink() for file in p.parent.glob("*.db*")], id="deleted"),
        pytest.param(lambda p: p.rename(p.with_name("moved")), id="moved"),
        pytest.param(replace_with_a_copy, id="replaced"),
    ],
)
def test_a_write_to_files_that_are_gone_is_refused(server, path, harm):
    with server.client() as client:
        client.apply(node("before"))
        harm(path)
        with pytest.raises(rackwise.Unavailable, match="was deleted, moved or replaced"):
            client.apply(node("after"), timeout=1)
        assert names(client) == {"before"}
    assert readiness(server) == (503, "store_lost")
    assert "rackwise dump" in faults(server)["STORE_LOST"]


def test_a_deleted_log_is_noticed_with_no_write_and_its_entries_are_saved(server, path):
    with server.client(timeout=PATIENCE) as client:
        client.apply(node("before"))
        Path(f"{path}-wal").unlink()
        assert readiness(server) == (503, "store_lost")
        eventually(
            lambda: (
                not client.status().is_writer and not get(server, "/v1/status").json()["is_writer"]
            )
        )
        server.kill()
        server.start()
        assert (names(client), readiness(server)) == ({"before"}, (200, "ok"))


def test_a_full_disk_shows_until_there_is_space_with_no_write_to_tell(server):
    with server.client() as client:
        client.apply(node("a"))
    assert (readiness(server), faults(server)) == ((200, "ok"), {})
    usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (50_000, usual[1]))
    eventually(lambda: readiness(server) == (503, "store_full"))
    assert "Free some space" in faults(server)["STORE_FULL"]
    assert get(server, "/healthz").is_success
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
    eventually(lambda: readiness(server) == (200, "ok"))


def test_a_full_etcd_shows_until_its_alarm_is_disarmed(tmp_path):
    def fill():
        for step in range(400):
            labels = {f"k{i}": noise(250, step * 400 + i).hex() for i in range(400)}
            stub.Apply(pb.ApplyRequest(events=upserts(Namespace(name="n", labels=labels))))

    with (
        EtcdCluster(tmp_path, flags=[f"--quota-backend-bytes={1 << 20}"]) as etcd,
        Server(tmp_path, store=etcd.url(lease=30)) as server,
        connect(server.address) as stub,
    ):
        eventually(lambda: readiness(server) == (200, "ok"))
        assert refusal(fill)[1] == "STORE_FULL"
        assert readiness(server) == (503, "store_full")
        assert "alarm disarm" in faults(server)["STORE_FULL"]

        (member,) = etcd.members
        member.kill()
        member.command.append(f"--quota-backend-bytes={1 << 30}")
        member.start()
        eventually(lambda: "NOSPACE" in etcd._run("alarm", "disarm").stdout)
        eventually(lambda: readiness(server) == (200, "ok"), 60)


class RootOnlyCompaction(grpc.GenericRpcHandler):
    """Passes calls to a real etcd, but answers Compact as a recent one does to a user."""

    def __init__(self, channel):
        self.is_root = False
        self._channel = channel

    def service(self, details):
        def relay(requests, context):
            if details.method.endswith("/Compact") and not self.is_root:
                context.abort(grpc.StatusCode.PERMISSION_DENIED, "etcdserver: permission denied")
            call = self._channel.stream_stream(details.method)(requests)
            context.add_callback(call.cancel)
            try:
                yield from call
            except grpc.RpcError as error:
                context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(relay)


@contextmanager
def before(etcd):
    with grpc.insecure_channel(etcd.members[0].endpoint) as channel:
        handler = RootOnlyCompaction(channel)
        proxy = grpc.server(ThreadPoolExecutor(16), [handler])
        handler.url = f"etcd://127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}/rackwise"
        proxy.start()
        try:
            yield handler
        finally:
            proxy.stop(0).wait()


def test_refused_compaction_is_a_problem_until_it_is_allowed(tmp_path):
    with (
        EtcdCluster(tmp_path) as etcd,
        before(etcd) as proxy,
        Server(tmp_path, store=proxy.url) as server,
        server.client(timeout=PATIENCE) as client,
    ):
        client.apply(node("a"))
        eventually(lambda: problems(server))
        advice = faults(server)["COMPACTION_REFUSED"]
        assert all(mend in advice for mend in ("--auto-compaction", "compact=false", "root role"))
        assert readiness(server) == (200, "ok")
        command = [RACKWISE, "check", f"--server={server.address}"]
        checked = subprocess.run(command, capture_output=True, text=True)
        assert (checked.returncode, checked.stdout.startswith("Store ")) == (1, True)

        proxy.is_root = True
        eventually(lambda: not problems(server))
        assert faults(server) == {}
