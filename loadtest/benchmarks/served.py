"""The figures that need a real server: gRPC, latency under load, and growth with size."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from itertools import chain
from multiprocessing.synchronize import Event
from statistics import mean, median, quantiles
from typing import Any

import rackwise as rw

from . import shapes
from .in_process import check_in_one_rack
from .measure import Pair, expect, median_ms, once_ms
from .server import running_server


def _check_placed(plan: rw.Plan) -> None:
    expect(plan.outcome == rw.Outcome.OUTCOME_PLACED, f"no placement: {plan.reason.message}")
    check_in_one_rack(plan.assignments[0].nodes, plan.assignments[0].counts)


def over_grpc() -> tuple[float, list[Pair]]:
    """An empty call and a placement in turn, each just after a node has changed.

    Returns the placement's time at the client, and its ratios to the empty call.
    """
    gang, empty, placing = shapes.rack_gang(), [], []
    with running_server() as server:
        client = server.client
        server.replace(shapes.cluster(10_000))

        def timed(number: int, call: Callable[[], Any], times: list[tuple[float, float]]) -> Any:
            client.apply(shapes.node(number % 1000, cpu=96_001 + number))
            time.sleep(0.002)  # The server is still tidying up when a reply arrives.
            cpu, began = server.cpu_ms(), time.perf_counter()
            result = call()
            took = (time.perf_counter() - began) * 1000
            time.sleep(0.002)
            times.append((took, server.cpu_ms() - cpu))
            return result

        for number in range(0, 2000, 2):
            timed(number, client.status, empty)
            _check_placed(timed(number + 1, lambda: client.plan(gang), placing))
    (empty_ms, empty_cpu), (ms, cpu) = (map(mean, zip(*times)) for times in (empty, placing))
    return ms, [
        Pair("a placement over an empty call", empty_cpu, cpu, "CPU ms"),
        Pair("the same, as the client waits", empty_ms, ms),
    ]


def _stream_events(address: str, stop: Event, sent: Any) -> None:
    """10,000 a second, in batches of 100: pods come to the nodes, and go."""
    pods = [rw.Event(upsert=rw.Object(pod=shapes.small_pod(index))) for index in range(5000)]
    gone = [rw.deletion(rw.Kind.KIND_POD, event.upsert.pod.name) for event in pods]
    events, began = pods + gone, time.perf_counter()
    with rw.Client(address) as client, client.sync("events") as stream:
        while not stop.is_set():
            first = sent.value % len(events)
            stream.send(*events[first : first + 100])
            sent.value += 100
            time.sleep(max(0.0, began + sent.value / 10_000 - time.perf_counter()))


def _search(address: str, stop: Event, done: Any) -> None:
    gang = shapes.block_gang()
    gang.pod_sets[0].node_selector["busy"] = "yes"
    with rw.Client(address) as client:
        while not stop.wait(0.1):
            done.value += bool(client.plan(gang, preempt=True).victims)


def under_load(seconds: float = 10) -> list[Pair]:
    gang, spawn = shapes.rack_gang(), multiprocessing.get_context("spawn")
    objects = shapes.cluster(10_000)
    for node in objects[1:5001]:
        node.labels["busy"] = "yes"

    def latencies(client: rw.Client, seconds: float) -> list[float]:
        times, end = [], time.perf_counter() + seconds
        while (began := time.perf_counter()) < end:
            plan = client.plan(gang)
            times.append((time.perf_counter() - began) * 1000)
            _check_placed(plan)
            time.sleep(0.005)
        return times

    with running_server() as server:
        server.replace(chain(objects, shapes.tenants(5000)))
        idle = median(latencies(server.client, 3))
        stop, sent, searched = spawn.Event(), spawn.RawValue("q"), spawn.RawValue("q")
        helpers = [
            spawn.Process(target=job, args=(server.address, stop, tally), daemon=True)
            for job, tally in ((_stream_events, sent), (_search, searched))
        ]
        for helper in helpers:
            helper.start()
        try:
            while not (sent.value and searched.value):
                expect(all(helper.is_alive() for helper in helpers), "the load stopped")
                time.sleep(0.05)
            before, revision = (sent.value, searched.value), server.client.status().header.revision
            busy = latencies(server.client, seconds)
            events, searches = sent.value - before[0], searched.value - before[1]
            expect(searches and server.client.status().header.revision > revision, "no load ran")
        finally:
            stop.set()
            for helper in helpers:
                helper.join(30)
    return [
        Pair("p99 under load over the idle median", idle, quantiles(busy, n=100)[98]),
        Pair("events a second reached over 10,000", 10_000, events / seconds, "1/s"),
    ]


def _cluster_costs(nodes: int) -> dict[str, float]:
    costs, gang = {}, shapes.block_gang()
    with running_server() as server:
        objects = chain(shapes.cluster(nodes), shapes.tenants(nodes))
        costs["first sync"] = once_ms(lambda: server.replace(objects))

        def applied(make: Callable[[int], rw.Node]) -> float:
            return median_ms(make, server.client.apply, lambda h: expect(h.revision, "none"), 15)

        costs["add a node"] = applied(lambda number: shapes.node(nodes + number, home=0))
        costs["move a node"] = applied(lambda number: shapes.node(number, home=nodes - 1))

        def check(plan: rw.Plan) -> None:
            expect(len(plan.span.path) == 1 and 100 < len(plan.victims) <= 128, "no victims")

        def change(number: int) -> None:
            server.client.apply(rw.Workload(name=f"job-{number}", priority=50))

        search = lambda _: server.client.plan(gang, preempt=True)  # noqa: E731
        costs["block-wide preemption"] = median_ms(change, search, check, 7)
        costs["memory"], costs["peak memory"] = server.memory("VmRSS"), server.memory("VmHWM")
        revision = server.client.status().header.revision
        server.kill()
        costs["restart"] = once_ms(server.start)
        expect(server.client.status().header.revision == revision, "the restart lost a revision")
    return costs


def _pattern_costs(racks: int) -> dict[str, float]:
    with running_server() as server:
        client = server.client
        costs = {
            "patterns: first sync": once_ms(lambda: server.replace(shapes.pattern_tree(racks)))
        }

        def check(_: object) -> None:
            expect(client.common_ancestor(["r0-n0", "r0-n100"]).tier == 1, "it joined no leaf")

        late = lambda number: rw.Node(name=f"r0-n{100 + number}")  # noqa: E731
        costs["patterns: add a node"] = median_ms(late, client.apply, check, 15)
        server.kill()
        costs["patterns: restart"] = once_ms(server.start)
    return costs


def _waiting_costs(count: int) -> dict[str, float]:
    """Sixteen nodes run one gang, and the others wait in ten sizes and five priorities."""

    def queued(number: int) -> rw.Workload:
        pods = rw.PodSet(count=16, requests={"cpu": 96_000 - number % 10 * 1000})
        fields = {"priority": -(number % 5), "mode": "MODE_QUEUED", "never_preempts": True}
        return rw.Workload(name=f"wait-{number}", pod_sets=[pods], **fields)

    with running_server() as server:
        client = server.client
        server.replace(shapes.cluster(16))
        decisions = client.watch(client.status().header)
        admitted = (d for d in decisions if d.kind == rw.DecisionKind.DECISION_KIND_ADMITTED)
        costs = {"waiting: submit all": once_ms(lambda: client.apply(*map(queued, range(count))))}
        running = next(admitted)

        def turn_over(_: object) -> str:
            nonlocal running
            client.release(running.workload, running.admission.id)
            running = next(admitted)
            return running.workload

        def check(name: str) -> None:
            expect(int(name.rpartition("-")[2]) % 5 == 0, "a lower priority went first")

        costs["waiting: release to next start"] = median_ms(
            lambda _: time.sleep(0.2), turn_over, check, 15
        )
        costs["waiting: memory"] = server.memory("VmRSS")
    return costs


def growth(small: int = 10_000) -> list[Pair]:
    """Each cost at ten times the size, over that cost at the size."""
    pairs = []
    for costs, size in (
        (_cluster_costs, small),
        (_pattern_costs, small // 16),
        (_waiting_costs, small),
    ):
        # A long run averages over the machine's changes of speed. So should the short ones.
        before, grown, *after = map(costs, (size, 10 * size, size, size))
        for name, value in grown.items():
            base = mean(run[name] for run in (before, *after))
            pairs.append(Pair(f"10x: {name}", base, value, "MiB" if "memory" in name else "ms"))
    return pairs
