"""A real service is killed, and what was talking to it goes on."""

from rackwise import Node
from tests.cli.support import Rackwise, gang, listed, node, started
from tests.servers import Server


def test_a_sync_resumes(tmp_path):
    nodes = [Node(name=f"n{number:03}") for number in range(300)]
    with (
        Server(tmp_path, store=f"sqlite:{tmp_path}/store.db") as server,
        server.client(timeout=90) as client,
        client.sync("inventory") as stream,
    ):
        stream.send(*nodes[:100])
        store_id = stream.flush().header.store_id
        for unacknowledged in nodes[100:200]:
            stream.send(unacknowledged)
        server.kill()
        stream.send(*nodes[200:])
        server.start()
        result = stream.flush()
        assert (result.header.store_id, list(result.refused)) == (store_id, [])
        assert [status.node for status in client.nodes()] == nodes


def test_a_watch_resumes(tmp_path):
    with (
        Server(tmp_path, store=f"sqlite:{tmp_path}/store.db") as server,
        started("watch", "--server", server.address, "--timeout", 90) as watch,
    ):
        served = Rackwise("--server", server.address)
        assert "Watching" in watch.stderr.readline()
        served("submit", "-f", "-", input=listed(node("a"), node("b"), gang("before")))
        assert "default/before" in watch.stdout.readline()
        server.kill()
        server.start()
        served("submit", "-f", "-", input=listed(gang("after")))
        assert "default/after" in watch.stdout.readline()


def test_a_copy_of_a_live_store_serves_the_same(rackwise, tmp_path):
    source, target = (f"sqlite:{tmp_path}/{name}.db" for name in ("source", "target"))
    with Server(tmp_path, store=source) as server:
        served = Rackwise("--server", server.address)
        served("plan", "-f", "-", "--commit", input=listed(node("a"), gang("w")))
        workloads = served.workloads()
        rackwise("copy-store", source, target)
    rackwise("copy-store", source, target, status=1)
    with Server(tmp_path, store=target) as server:
        assert Rackwise("--server", server.address).workloads() == workloads != {}
