"""The shape of Kueue's scalability baseline: with no delays, and at its own pace."""

from collections import defaultdict
from itertools import count

import rackwise as rw

from . import shapes
from .measure import Pair, expect
from .server import Server, Watch, named, running_server

# For each queue: how many, the ticks between two, the ticks that one runs, priority, CPUs.
_CLASSES = {
    "small": (350, 1, 2, 50, 1),
    "medium": (100, 5, 5, 100, 5),
    "large": (50, 12, 10, 200, 20),
}
_QUEUES = [f"cohort{cohort}-q{number}" for cohort in range(5) for number in range(6)]
_MOST_TICKS = 5000


def _queue(name: str) -> rw.Queue:
    quota = rw.Quota(resource="cpu", share=20_000, borrowing_limit=100_000)
    rules = rw.Preemption(within_queue="VICTIM_RULE_LOWER_PRIORITY", reclaim="VICTIM_RULE_ANY")
    return rw.Queue(name=name, parent=name.partition("-")[0], quotas=[quota], preemption=rules)


def _arrivals() -> dict[int, list[rw.Workload]]:
    arrivals = defaultdict(list)
    for kind, (jobs, interval, _, priority, cpus) in _CLASSES.items():
        for number in range(jobs):
            for queue in _QUEUES:
                name, requests = f"{kind}-{number}-{queue}", {"cpu": cpus * 1000}
                job = shapes.queued(name, 1, requests, queue=queue, priority=priority)
                arrivals[number * interval].append(job)
    return arrivals


def _play(server: Server, arrivals: dict[int, list[rw.Workload]], total: int) -> None:
    """A tick passes when the server is idle. Its arrivals and ends are one batch."""
    client, watch, finished = server.client, Watch(server.client), 0
    ends: dict[str, int] = {}
    with client.sync("jobs") as stream:
        for tick in count():
            expect(tick < _MOST_TICKS, f"only {finished} of {total} workloads finished")
            for decision in watch.take():
                name = decision.workload
                if decision.kind == rw.DecisionKind.DECISION_KIND_ADMITTED:
                    ends[name] = tick + _CLASSES[name.partition("/")[2].partition("-")[0]][2] - 1
                elif decision.kind == rw.DecisionKind.DECISION_KIND_EVICTING and ends.pop(name, 0):
                    client.release(name, decision.eviction.id, requeue=True)
            done = [name for name, end in ends.items() if end <= tick]
            for name in done:
                del ends[name]
            stream.send(*(rw.deletion(rw.Workload, name) for name in done), *arrivals.get(tick, ()))
            expect(not stream.flush().refused, "an event was refused")
            if (finished := finished + len(done)) == total:
                return
            server.settle(0.003)


def _drain(server: Server, arrivals: dict[int, list[rw.Workload]], total: int) -> None:
    """Sends all of them, and deletes each once it is seen to be admitted."""
    client, watch, finished = server.client, Watch(server.client), set[str]()
    with client.sync("jobs") as stream:
        stream.send(*(job for jobs in arrivals.values() for job in jobs))
        for tick in count():
            expect(tick < _MOST_TICKS, f"only {len(finished)} of {total} workloads finished")
            finished.update(done := named(watch.take(0.01), "ADMITTED"))
            stream.send(*(rw.deletion(rw.Workload, name) for name in done))
            expect(not stream.flush().refused, "an event was refused")
            if len(finished) == total:
                return


def baseline(*, paced: bool) -> list[Pair]:
    arrivals = _arrivals()
    total = sum(map(len, arrivals.values()))
    with running_server() as server:
        server.load([*shapes.cluster(16), *map(_queue, _QUEUES)])
        empty = server.empty_call_ms()
        cost = server.cost_ms(lambda: (_play if paced else _drain)(server, arrivals, total))
        expect(not list(server.client.workloads()), "a workload was left behind")
        empty = (empty + server.empty_call_ms()) / 2
    name = f"{'paced ' if paced else ''}baseline: a workload over an empty call"
    return [Pair(name, empty, cost / total, "CPU ms")]
