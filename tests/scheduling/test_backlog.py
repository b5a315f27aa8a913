"""An event costs plans for what it can help, however much waits."""

import pytest
from msgspec.structs import replace

from rackwise_server.cycle.cycle import Cycle
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, Level, Policy, TopologyRequest
from rackwise_server.state.snapshot import Snapshot
from tests.simulation.objects import GPU, RACKS, job, node, queue


class Service:
    """Rounds as the writer makes them: some events, then a few steps of the cycle."""

    def __init__(self, *objects):
        self.snapshot = Snapshot()
        self.cycle = Cycle(self.snapshot)
        self.round(*objects)

    def round(self, *changes, steps=10**6):
        txn, before = Transaction(self.snapshot, 1000.0), self.cycle.attempts
        txn.apply(changes)
        self.cycle.run(txn, steps)
        self.snapshot = txn.snapshot
        return self.cycle.attempts - before

    def runs(self, name):
        return bool(self.snapshot.gangs[name].charges)


NODES = [node(f"n{i}", {GPU: 8, "cpu": 10**6}, f"r{i // 2}") for i in range(8)]
FULL = [RACKS, *NODES, *(job(f"run-{i}", priority=100) for i in range(8))]


def varied(count, **fields):
    return [job(f"w{i}", {GPU: 8, "cpu": 1 + i}, priority=i % 50, **fields) for i in range(count)]


def test_an_end_plans_only_what_starts_and_a_cordon_nothing():
    service = Service(*FULL)
    assert service.round(*varied(2000)) == 0
    assert service.round(Delete(Kind.WORKLOAD, "run-0")) == 1
    assert service.runs("w1049")
    assert service.round(replace(NODES[7], cordoned=True)) == 0


@pytest.mark.parametrize("fair", [False, True])
def test_an_end_plans_one_job_of_many_queues(fair):
    queues = [queue(f"q{i}", 1, "all") for i in range(64)]
    jobs = [job(f"j{i}", queue=f"q{i % 64}", protected=True) for i in range(200)]
    service = Service(Policy(fair_sharing=fair), *NODES, *queues, *jobs)
    first = next(each.name for each in jobs if service.runs(each.name))
    assert service.round(Delete(Kind.WORKLOAD, first)) == 1


def test_a_queue_whose_share_is_promised_to_its_own_hold_plans_no_reclaim():
    queues = [queue(name, 8, "all") for name in "ab"]
    service = Service(*NODES[:2], *queues, *(job(f"b{i}", queue="b") for i in range(2)))
    assert service.round(*(job(f"a{i}", queue="a") for i in range(9))) == 1


def test_no_stream_of_events_starves_the_end_of_the_queue():
    """Each pod set alone would fit, so no bound rules these out, and every end wakes them all."""
    one_node = TopologyRequest(required=Level("host"))
    hosts = replace(RACKS, levels=("rack", "host"))
    sets = [replace(job("", gpus).pod_sets[0], name=str(gpus)) for gpus in (1, 3, 4)]
    stuck = [
        job(f"w{i}", pod_sets=tuple(sets), priority=10 + i, topology=one_node) for i in range(200)
    ]
    ending = [job(f"cpu-{i}", {"cpu": 1}, priority=1000) for i in range(100)]
    service = Service(hosts, *NODES, *(job(n.name, 1, on=n.name) for n in NODES), *ending)
    service.round(*(replace(each, never_preempts=True) for each in stuck))
    service.round(job("small", {"cpu": 1}), Delete(Kind.WORKLOAD, ending.pop().name), steps=10)
    while not service.runs("small"):
        assert service.round(Delete(Kind.WORKLOAD, ending.pop().name), steps=10) > 0
    assert len(ending) < 90
