"""What lies between a client and a real server: a slow link, or a proxy."""

import contextlib
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import rackwise
from rackwise._channels import proxy_options
from rackwise_server.store import open_journal
from tests.etcd_cluster import EtcdCluster
from tests.servers import Server

LABELS = {f"example.com/label-{index}": "v" * 40 for index in range(12)}
NODES = [rackwise.Node(name=f"n{index}", labels=LABELS) for index in range(5000)]


class Link(socketserver.ThreadingTCPServer):
    """Carries each connection to the server at 0.5 MB/s. As a proxy, it answers CONNECT first."""

    daemon_threads = True

    def __init__(self, server, proxy=False):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.connections = []
        self.moving = threading.Event()
        self.moving.set()
        self._port, self._proxy = int(server.address.split(":")[1]), proxy
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.moving.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        self.connections.append(near.recv(4096).split(b"\r")[0] if self._proxy else None)
        if self._proxy:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(("127.0.0.1", self._port)) as far:
            threading.Thread(target=self._carry, args=[far, near], daemon=True).start()
            self._carry(near, far)

    def _carry(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(16384):
                time.sleep(len(data) / 500_000)
                self.moving.wait()
                sink.sendall(data)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("links")) as running:
        yield running


def test_a_slow_link_carries_a_cluster_and_one_that_stops_is_left(server):
    def sync(client):
        with client.sync("inventory") as stream:
            stream.replace([rackwise.Node], NODES)

    def cross(work):
        """Returns how many connections the work took."""
        with Link(server) as link, rackwise.Client(link.address, timeout=60) as client:
            work(client)
            return len(link.connections)

    def dump_and_fail_over():
        with Link(server) as link, rackwise.Client([link.address, server.address]) as client:
            assert len(client.dump(timeout=60).objects) == len(NODES)
            link.moving.clear()
            assert client.apply(timeout=15).revision
            return len(link.connections)

    with server.client(timeout=60) as direct:
        sync(direct)
    with ThreadPoolExecutor(4) as pool:
        transfers = [
            pool.submit(cross, sync),
            pool.submit(cross, lambda client: client.apply(*NODES)),
            pool.submit(cross, lambda client: list(client.nodes())),
        ]
        assert dump_and_fail_over() <= 2
        assert [transfer.result() for transfer in transfers] == [1, 1, 1]


@pytest.fixture
def proxy(server, monkeypatch):
    with Link(server, proxy=True) as link:
        for name in ("grpc_proxy", "no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://{link.address}")
        yield link


def test_only_other_hosts_go_through_the_proxy(server, proxy, connect):
    port = server.address.split(":")[1]

    def call(host):
        client = connect(SimpleNamespace(address=f"{host}:{port}"))
        with client.sync(host):
            assert client.status().is_writer

    call("127.0.0.1")
    call("localhost")
    assert proxy.connections == []
    call("rackwise.invalid")
    assert [line.split()[1].decode() for line in proxy.connections] == [
        f"rackwise.invalid:{port}"
    ] * 2


def test_etcd_on_loopback_is_dialled_directly(proxy, tmp_path):
    with EtcdCluster(tmp_path) as etcd:
        open_journal(etcd.url()).close()
    assert proxy.connections == []


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        *((host, True) for host in ("127.8.9.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0")),
        *((host, True) for host in ("LocalHost.", "rackwise.localhost")),
        *((host, False) for host in ("10.0.0.1", "[2001:db8::1]", "localhost.example", "127.a")),
    ],
)
def test_which_hosts_are_this_machine(host, direct):
    assert bool(proxy_options(f"{host}:7070")) == direct
