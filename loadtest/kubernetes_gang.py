"""Times a gang from its creation to its last bind, through a real kube-apiserver and etcd.

    python -m loadtest.kubernetes_gang [--nodes 5000] [--pods 1000] [--runs 3]

Run it from the top of a checkout, with the programs that the bridge's tests need.
"""

import json
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from tests.bridge import objects
from tests.bridge.control_plane import ControlPlane, path_of
from tests.bridge.site import Site
from tests.servers import Server

NODES_PER_RACK = 25
RACKS_PER_BLOCK = 50


def watch_binds(site, count, position):
    """When the first and the last bind were seen, and each pod's node."""
    query = {"watch": "true", "resourceVersion": position, "fieldSelector": "spec.nodeName!="}
    times, nodes = [], {}
    with site.kube.http.stream("GET", path_of("v1", "Pod", site.namespace), params=query) as events:
        for line in events.iter_lines():
            pod = json.loads(line)["object"]
            times.append(time.monotonic())
            nodes[pod["metadata"]["name"]] = pod["spec"]["nodeName"]
            if len(nodes) == count:
                return times[0], times[-1], nodes
    raise click.ClickException(f"the watch ended after {len(nodes)} binds")


def time_gang(site, name, size):
    one_block = {"kueue.x-k8s.io/podset-required-topology": objects.BLOCK}
    pods_path = path_of("v1", "Pod", site.namespace)
    position = site.kube.call("GET", pods_path)["metadata"]["resourceVersion"]
    with ThreadPoolExecutor(1) as pool:
        binds = pool.submit(watch_binds, site, size, position)
        start = time.monotonic()
        (job,) = site.kube.create(objects.job(site.namespace, name, size, one_block))
        site.kube.create(*(objects.job_pod(job, rank) for rank in range(size)))
        created = time.monotonic()
        first, last, nodes = binds.result()
    by_rank = [nodes[f"{name}-{rank}"] for rank in range(size)]
    if by_rank != sorted(set(by_rank)) or len({node.split("-")[0] for node in by_rank}) != 1:
        raise click.ClickException("the gang is not in one block, in rank order, a pod to a node")
    click.echo(
        f"{name}: pods created in {created - start:.1f} s; first bind {first - created:.1f} s "
        f"later; binds took {last - first:.1f} s; {last - start:.1f} s in all "
        f"(load average {os.getloadavg()[0]:.1f})"
    )


def fleet(size):
    for index in range(size):
        rack = index // NODES_PER_RACK
        block = f"b{rack // RACKS_PER_BLOCK:02}"
        yield objects.node(f"{block}-n{index:06}", f"r{rack:04}", block)


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(1), default=5000)
@click.option("--pods", type=click.IntRange(1, NODES_PER_RACK * RACKS_PER_BLOCK), default=1000)
@click.option("--runs", type=click.IntRange(1), default=3, help="Each gang stays in the cluster.")
def main(nodes, pods, runs):
    with (
        tempfile.TemporaryDirectory() as name,
        ControlPlane(Path(name)) as kube,
        Server(name, store=f"sqlite:{name}/rackwise.db") as service,
    ):
        objects.install_basics(kube)
        kube.create(*fleet(nodes))
        site = Site(kube, service, Path(name))
        try:
            start = time.monotonic()
            site.bridge("enforce")
            click.echo(f"the bridge mirrored {nodes:,} nodes in {time.monotonic() - start:.1f} s")
            for run in range(runs):
                time_gang(site, f"gang{run}", pods)
        finally:
            site.stop()


if __name__ == "__main__":
    main()
