"""What an event costs the server while much work runs. Each figure is its processor time."""

from functools import partial
from statistics import mean

import rackwise as rw

from . import shapes
from .measure import Pair, expect
from .server import running_server
from .shapes import GPU, gpu_cluster

_EVENTS = 20


def _pod_event_cost(size: int) -> float:
    """The pods of an admitted gang are reported bound, one at a time."""

    def pod(name: str, node: str = "") -> rw.Pod:
        rank = int(name.rpartition("-")[2])
        return rw.Pod(name=name, workload="train", rank=rank, requests={GPU: 1}, node=node)

    gang = rw.Workload(name="train", mode="MODE_QUEUED", min_count=size)
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(2000), *(pod(f"train-{rank}") for rank in range(size)), gang])
        admission = client.workload("train").workload.standing.admission
        (placed,) = admission.assignments
        nodes = [node for node, pods in zip(placed.nodes, placed.counts) for _ in range(pods)]
        expect(len(nodes) == size, "the gang was not admitted")
        bound = [pod(name.rpartition("/")[2], node) for name, node in zip(placed.pods, nodes)]
        server.load(bound[: size // 2])
        costs = [server.cost_ms(partial(client.apply, p)) for p in bound[size // 2 :][:_EVENTS]]
        status = client.workload("train").workload
        expect(status.standing.admission.id == admission.id, "a bind ended the admission")
        expect(sum(status.nodes.values()) == size, "a pod is counted twice, or not at all")
        return mean(costs)


def large_gang() -> list[Pair]:
    costs = map(_pod_event_cost, (1000, 16_000))
    return [Pair("a Pod event: gang of 16,000 over 1,000", *costs, "CPU ms")]


def _reported(name: str, gpus: int, seats: rw.ReportedSeats, queue: str = "") -> rw.Workload:
    pods = rw.PodSet(count=1, requests={GPU: gpus})
    return rw.Workload(name=name, queue=queue, pod_sets=[pods], running=rw.Running(seats=[seats]))


def _new_queue_cost(running: int) -> float:
    def queue(name: str, share: int) -> rw.Queue:
        return rw.Queue(name=name, parent="all", quotas=shapes.quotas({GPU: share}))

    jobs = [
        _reported(f"job-{n}", 1, rw.ReportedSeats(node=f"node-{n // 8}", count=1), f"q{n % 10}")
        for n in range(running)
    ]
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(6250), *(queue(f"q{n}", 5000) for n in range(10)), *jobs])
        costs = [server.cost_ms(partial(client.apply, queue(f"new{n}", 8))) for n in range(_EVENTS)]
        counts = {status.queue.name: status.running for status in client.queues()}
        expect((counts["new0"], counts["q0"]) == (0, running // 10), "the queues' counts are wrong")
        return mean(costs)


def empty_queue() -> list[Pair]:
    costs = map(_new_queue_cost, (1000, 50_000))
    return [Pair("a new queue: 50,000 running over 1,000", *costs, "CPU ms")]


def _event_and_plan_cost(by_rack: bool) -> float:
    """2,000 workloads fill 125 of 160 racks."""

    def seats(index: int) -> rw.ReportedSeats:
        if not by_rack:
            return rw.ReportedSeats(node=f"node-{index}", count=1)
        labels = shapes.gpu_node(index).labels
        return rw.ReportedSeats(labels={key: labels[key] for key in ("block", "rack")}, count=1)

    gang = shapes.queued("train", 16, {GPU: 8}, topology=shapes.within("rack"))
    with running_server() as server:
        client = server.client
        server.load(
            [*gpu_cluster(2560), *(_reported(f"job-{n}", 8, seats(n)) for n in range(2000))]
        )

        def event_and_plan(number: int) -> None:
            client.apply(shapes.small_pod(number * 97))
            nodes = [node for part in client.plan(gang).assignments for node in part.nodes]
            racks = set(map(shapes.rack_of, nodes))
            expect(len(nodes) == 16 and len(racks) == 1 and min(racks) >= 125, "not a free rack")

        return mean(server.cost_ms(partial(event_and_plan, number)) for number in range(_EVENTS))


def reports_by_rack() -> list[Pair]:
    costs = map(_event_and_plan_cost, (False, True))
    return [Pair("an event and a plan: by rack over by node", *costs, "CPU ms")]
