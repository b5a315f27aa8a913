"""What an event costs the server while much work waits. Each figure is its processor time."""

import random
import time
from functools import partial
from itertools import count
from statistics import mean

import rackwise as rw

from . import shapes
from .measure import Pair, expect
from .server import Watch, named, running_server
from .shapes import GPU, gpu_cluster, queued

_EVENTS = 12
_ARRIVAL = 0.1
"""Seconds for a decision that has been made to reach the watch."""


def _varied(jobs: int) -> list[rw.Workload]:
    """No two ask for the same. Each looks for victims, and none can be one."""
    dice = random.Random(1)
    return [
        queued(
            f"wait-{number}",
            dice.choice([1, 1, 2, 3, 4, 8, 12, 16]),
            {GPU: dice.choice([1, 2, 4, 8]), "cpu": 100 + number % 10_000, "memory": 1 + number},
            priority=dice.randrange(50),
            topology=dice.choice([None, shapes.within("rack"), shapes.within("block")]),
            protected=True,
        )
        for number in range(jobs)
    ]


def _whole_nodes(nodes: int, priority: int) -> list[rw.Workload]:
    return [queued(f"run-{number}", 1, {GPU: 8}, priority=priority) for number in range(nodes)]


def _with_limits(jobs: list[rw.Workload], least_hours: float) -> None:
    dice = random.Random(2)
    for job in jobs:
        job.time_limit.FromSeconds(int(3600 * dice.uniform(least_hours, 24)))


def _event_costs(jobs: int, timed: bool) -> tuple[float, float, float, float]:
    """An end, a cordon, and an empty call: on an idle server like those, and as one of a run."""
    waiting, running = {job.name: job for job in _varied(jobs)}, _whole_nodes(1000, priority=100)
    if timed:
        _with_limits(running, 1)
        _with_limits(list(waiting.values()), 0.1)
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(1000), *running])
        server.load(waiting.values())
        watch, ends, cordons, calls = Watch(client), [], [], []
        free = 0  # A booking may keep some GPUs for a while.
        for number in range(_EVENTS):
            ends.append(server.cost_ms(partial(client.delete, rw.Workload, f"run-{number * 80}")))
            started = [
                waiting[name].pod_sets[0] for name in named(watch.take(_ARRIVAL), "ADMITTED")
            ]
            taken = sum(pods.count * pods.requests[GPU] for pods in started)
            free += 8 - taken
            expect(
                free >= 0 if timed else free == 0,
                f"an end freed 8 GPUs, and jobs with {taken} started",
            )
            node = shapes.gpu_node(999 - number * 80, cordoned=True)
            cordons.append(server.cost_ms(partial(client.apply, node)))
            expect(not watch.take(_ARRIVAL) or timed, "a cordon led to a decision")
            calls.append(server.cost_ms(client.status))
        booked = sum(s.hold.HasField("start_by") for s in client.standings().standings)
        expect(free < 8 * _EVENTS, "nothing started")
        expect(booked == (8 if timed else 0), f"there are {booked} bookings")
        return mean(ends), mean(cordons), mean(calls), server.empty_call_ms()


def varied_backlog(*, timed: bool = False) -> list[Pair]:
    """If `timed`, every job has a limit, so that eight have bookings and others fill the gaps."""
    few_end, few_cordon, *_ = _event_costs(1000, timed)
    end, cordon, empty, warm = _event_costs(50_000, timed)
    return [
        Pair("an end: 50,000 waiting over 1,000", few_end, end, "CPU ms"),
        Pair("a cordon: 50,000 waiting over 1,000", few_cordon, cordon, "CPU ms"),
        Pair("an end at 50,000 over an empty call", empty, end, "CPU ms"),
        Pair("a cordon at 50,000 over an empty call", empty, cordon, "CPU ms"),
        Pair("that end over one of a run of calls", warm, end, "CPU ms"),
    ]


def _small_job_cost(jobs: int) -> float:
    """From its arrival, just after an end, to its start. Two jobs end each second meanwhile."""
    ending = [queued(f"cpu-{number}", 1, {"cpu": 4000}, priority=100) for number in range(100)]
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(250), *_whole_nodes(250, priority=100), *ending])
        server.load(_varied(jobs))
        watch, costs = Watch(client), []
        for number in range(6):
            before, ended_at = server.cpu_ms(), -1.0
            small = queued(f"small-{number}", 1, {"cpu": 1000}, priority=-1)
            for step in count():
                if time.monotonic() - ended_at >= 0.5:
                    expect(ending, "the 1-CPU job never started")
                    client.delete(rw.Workload, ending.pop().name)
                    ended_at = time.monotonic()
                if step == 0:
                    client.apply(small)
                if small.name in named(watch.take(0.005), "ADMITTED"):
                    break
            costs.append(server.cpu_ms() - before)
            time.sleep(max(0, ended_at + 0.5 - time.monotonic()))
        return mean(costs)


def starvation() -> list[Pair]:
    return [Pair("a 1-CPU job: behind 3,000 over none", *map(_small_job_cost, (0, 3000)), "CPU ms")]


def _fair_end_cost(queues: int) -> float:
    """250 nodes run a job each, and four more wait in every queue."""
    share = shapes.quotas({GPU: 2000 // queues, "cpu": 10**8})
    leaves = [rw.Queue(name=f"q{n}", parent="all", quotas=share) for n in range(queues)]
    jobs = [
        queued(f"job-{number}", 1, {GPU: 8, "cpu": 1000 + number}, queue=f"q{number % queues}")
        for number in range(250 + 4 * queues)
    ]
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(250), rw.Policy(fair_sharing=True), *leaves, *jobs[:250]])
        server.load(jobs[250:])
        watch, costs = Watch(client), []
        for job in jobs[:_EVENTS]:
            costs.append(server.cost_ms(partial(client.delete, rw.Workload, job.name)))
            expect(len(named(watch.take(_ARRIVAL), "ADMITTED")) == 1, "not one start for one end")
        return mean(costs)


def many_queues() -> list[Pair]:
    base = _fair_end_cost(50)
    return [
        Pair(f"an end: {queues:,} queues over 50", base, _fair_end_cost(queues), "CPU ms")
        for queues in (500, 2000)
    ]


def _burst_cost(size: int) -> float:
    """From the preemptors' arrival, through their victims' end, until all have started."""
    burst = [queued(f"urgent-{n}", 1, {GPU: 8, "cpu": 1000 + n}, priority=10) for n in range(size)]
    with running_server() as server:
        client = server.client
        server.load([*gpu_cluster(1200), *_whole_nodes(1200, priority=0)])
        watch = Watch(client)
        cost = server.cost_ms(lambda: client.apply(*burst))
        victims = named(watch.take(_ARRIVAL * 3), "EVICTING")
        expect(len(set(victims)) == size, f"{size} preemptors had {len(victims)} victims")
        cost += server.cost_ms(
            lambda: client.apply(*(rw.deletion(rw.Workload, v) for v in victims))
        )
        started = named(watch.take(_ARRIVAL * 3), "ADMITTED")
        expect(set(started) == {job.name for job in burst}, "not every preemptor started")
        return cost


def preemptor_burst() -> list[Pair]:
    base = _burst_cost(15)
    return [
        Pair(f"a burst: {size:,} preemptors over 15", base, _burst_cost(size), "CPU ms")
        for size in (150, 1000)
    ]
