"""`python -m tests.replicas.measure`: the service's figures in docs/storage.md."""

import os
import tempfile
import time
from pathlib import Path

import rackwise
from tests.etcd_cluster import EtcdCluster
from tests.servers import Server, eventually

ROUNDS = 3


def pod(name):
    return rackwise.Pod(name=name, node="n", requests={"cpu": 100})


def rates(client, run):
    """Events a second: streamed in batches of 100, and then awaited one at a time."""
    client.apply(rackwise.Node(name="n", allocatable={"cpu": 10**12}))
    batches = [[pod(f"{run}-{batch}-{index}") for index in range(100)] for batch in range(200)]
    with client.sync("measure") as stream:
        began = time.monotonic()
        for batch in batches:
            stream.send(*batch)
        stream.flush()
        streamed = time.monotonic()
        for index in range(200):
            stream.send(pod(f"{run}-{index}"))
            stream.flush()
        return round(20_000 / (streamed - began)), round(200 / (time.monotonic() - streamed))


def failover(client, replicas):
    """Seconds from the writer's death until a client's write is acknowledged."""

    def writers():
        for replica in replicas:
            with replica.client() as one:
                yield from [replica] if one.status().is_writer else []

    writer = eventually(lambda: next(writers(), None))
    began = time.monotonic()
    writer.kill()
    client.apply(pod(f"after-{began}"))
    seconds = time.monotonic() - began
    writer.start()
    return round(seconds, 1)


def main(folder):
    with (
        Server(folder, store=f"sqlite:{folder}/db") as alone,
        EtcdCluster(folder / "etcd", size=3) as etcd,
        Server(folder, store=(url := etcd.url())) as one,
        Server(folder, store=url) as other,
        alone.client(timeout=120) as on_sqlite,
        rackwise.Client([one.address, other.address], timeout=120) as on_etcd,
    ):
        for run in range(ROUNDS):
            print("SQLite", rates(on_sqlite, run), "etcd", rates(on_etcd, run))
        print("Failover", [failover(on_etcd, [one, other]) for _ in range(ROUNDS)])
        print("Load average", os.getloadavg())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
