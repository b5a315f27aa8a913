"""The clusters and gangs that are timed. docs/performance.md describes each."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import rackwise as rw

GIB = 2**30
GPU = "nvidia.com/gpu"
HOST = "kubernetes.io/hostname"
NODES_IN_A_RACK = 16
NODES_IN_A_BLOCK = 256
NODE_SIZE = {"cpu": 96_000, "memory": 384 * GIB, "pods": 110}

TOPOLOGY = rw.Topology(name="network", levels=["block", "rack", HOST])


def node(index: int, *, cpu: int = 96_000, home: int | None = None) -> rw.Node:
    """`home`: the index of the node whose rack it is in, if not its own."""
    place = index if home is None else home
    name = f"node-{index}"
    labels = {
        "block": f"block-{place // NODES_IN_A_BLOCK}",
        "rack": f"rack-{place // NODES_IN_A_RACK}",
        HOST: name,
    }
    return rw.Node(name=name, labels=labels, allocatable={**NODE_SIZE, "cpu": cpu})


def rack_of(name: str) -> int:
    return int(name.partition("-")[2]) // NODES_IN_A_RACK


def cluster(nodes: int) -> list[Any]:
    return [TOPOLOGY, *map(node, range(nodes))]


def gpu_node(index: int, *, cordoned: bool = False) -> rw.Node:
    made = node(index)
    made.allocatable[GPU], made.cordoned = 8, cordoned
    return made


def gpu_cluster(nodes: int) -> list[Any]:
    return [TOPOLOGY, *map(gpu_node, range(nodes))]


def quotas(shares: dict[str, int]) -> list[rw.Quota]:
    return [rw.Quota(resource=resource, share=share) for resource, share in shares.items()]


def queued(name: str, pods: int, requests: dict[str, int], **fields: Any) -> rw.Workload:
    pod_sets = [rw.PodSet(count=pods, requests=requests)]
    return rw.Workload(name=name, mode="MODE_QUEUED", pod_sets=pod_sets, **fields)


def small_pod(index: int) -> rw.Pod:
    return rw.Pod(
        name=f"daemon-{index}", node=f"node-{index}", requests={"cpu": 1000, "memory": GIB}
    )


def within(level: str) -> rw.TopologyRequest:
    return rw.TopologyRequest(required=rw.Level(label=level))


def rack_gang(name: str = "train") -> rw.Workload:
    pods = rw.PodSet(count=64, requests={"cpu": 8000, "memory": 30 * GIB})
    return rw.Workload(name=name, pod_sets=[pods], topology=within("rack"))


def balanced_gang(*, leader: bool) -> rw.Workload:
    pod_sets = [rw.PodSet(name="workers", count=2304, requests={"cpu": 8000})]
    pod_sets += [rw.PodSet(name="leader", count=1, requests={"cpu": 72_000})] * leader
    near = rw.TopologyRequest(preferred=rw.Level(label="rack"))
    return rw.Workload(name="train", pod_sets=pod_sets, topology=near, strategy="STRATEGY_BALANCED")


def tenants(nodes: int) -> Iterator[rw.Workload | rw.Pod]:
    """Fills each node with a job of ten pods. The jobs differ in priority and size."""
    for index in range(nodes):
        name = f"job-{index}"
        yield rw.Workload(name=name, priority=index * 7 % 5)
        requests = {"cpu": 9000 - index * 13 % 11 * 100, "memory": 32 * GIB}
        for rank in range(10):
            yield rw.Pod(
                name=f"{name}-{rank}", workload=name, node=f"node-{index}", requests=requests
            )


def block_gang() -> rw.Workload:
    pods = rw.PodSet(count=128, requests={"cpu": 90_000, "memory": 360 * GIB})
    return rw.Workload(name="urgent", priority=100, pod_sets=[pods], topology=within("block"))


def pattern_tree(racks: int) -> Iterator[rw.HyperNode | rw.Node]:
    """Each rack finds its nodes by a pattern."""
    for rack in range(racks):
        yield rw.HyperNode(name=f"leaf-{rack}", tier=1, node_patterns=[f"^r{rack}-n[0-9]+$"])
        for index in range(NODES_IN_A_RACK):
            yield rw.Node(name=f"r{rack}-n{index}", allocatable=NODE_SIZE)
    for first in range(0, racks, 16):
        leaves = [f"leaf-{rack}" for rack in range(first, min(first + 16, racks))]
        yield rw.HyperNode(name=f"spine-{first // 16}", tier=2, children=leaves)


def thirty_resources(units: int, memory: int) -> dict[str, int]:
    devices = {f"example.com/res-{number}": units for number in range(2, 30)}
    return {"cpu": units * 1000, "memory": memory * GIB, **devices}


def full_cluster() -> tuple[list[Any], rw.Workload]:
    """1,000 nodes filled first-fit with jobs of rising priority, and a gang of half-node pods."""
    size, left = thirty_resources(10, 100), [[10, 100] for _ in range(1000)]
    quotas = [rw.Quota(flavor="all", resource=r, share=n * 10_000) for r, n in size.items()]
    rules = rw.Preemption(within_queue="VICTIM_RULE_LOWER_PRIORITY")
    objects: list[Any] = [
        rw.Topology(name="network", levels=["block", HOST]),
        rw.Flavor(name="all", node_labels={"managed": "yes"}, topology="network"),
        rw.Queue(name="main", quotas=quotas, preemption=rules),
    ]
    for index in range(1000):
        name, block = f"node-{index}", (index + 1) // 31
        labels = {"block": f"b-{block}", "group": f"{block % 8 + 1}", "managed": "yes", HOST: name}
        objects.append(rw.Node(name=name, labels=labels, allocatable={**size, "pods": 110}))
    for number in count(1):
        units, memory, pods = number % 10 + 1, number % 100 + 1, number * 10 % 31 + 1
        seats, wanted = [], pods
        for index, room in enumerate(left):
            if taken := min(wanted, room[0] // units, room[1] // memory):
                room[:] = room[0] - taken * units, room[1] - taken * memory
                seats.append(rw.ReportedSeats(node=f"node-{index}", count=taken))
                wanted -= taken
        if wanted:
            break
        pod_set = rw.PodSet(count=pods, requests=thirty_resources(units, memory))
        running = rw.Running(seats=seats)
        objects.append(
            rw.Workload(
                name=f"wl-{number}",
                queue="main",
                priority=number,
                pod_sets=[pod_set],
                running=running,
            )
        )
    pod_set = rw.PodSet(count=200, requests=thirty_resources(5, 50), node_selector={"group": "1"})
    return objects, rw.Workload(name="urgent", queue="main", priority=number, pod_sets=[pod_set])
