"""What bookings add to a placement, and what one costs, on 10,000 nodes that run timed work."""

import random
from datetime import timedelta
from statistics import mean
from time import process_time

import rackwise as rw
from rackwise_server.analysis.forecast import forecast_starts
from rackwise_server.cycle.booking import keep_booking
from rackwise_server.cycle.cycle import Cycle
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import Kind, Workload
from rackwise_server.planner.plan import PlanOptions, find_plan, plan_gang
from rackwise_server.planner.unschedulable import Unschedulable
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot

from . import shapes
from .in_process import model_of, snapshot_of
from .measure import Pair, expect
from .shapes import GPU

_NODES, _BOOKINGS, _HOUR = 10_000, 8, 3600


def _job(name: str, pods: int, gpus: int, limit: float, queue: str, **fields: object) -> Workload:
    requests, time_limit = {GPU: gpus, "cpu": 4000 * gpus}, timedelta(seconds=limit)
    job = shapes.queued(name, pods, requests, queue=queue, time_limit=time_limit, **fields)
    return model_of(job)  # type: ignore[no-any-return]


def _running(index: int, limit: float, queue: str) -> Workload:
    report = rw.Running(seats=[{"node": f"node-{index}", "count": 1}])
    return _job(f"run-{index}", 1, 8 if index % 4 else 4, limit, queue, running=report)


def _whole_rack(name: str, queue: str) -> Workload:
    return _job(name, shapes.NODES_IN_A_RACK, 8, _HOUR, queue, topology=shapes.within("rack"))


def _cluster(queue: str, nodes: int = _NODES) -> Snapshot:
    """Every node runs a job with a limit of 1 to 24 hours. Each fourth node is half free."""
    dice, share = random.Random(1), shapes.quotas({GPU: 8 * nodes, "cpu": 10**10})
    snapshot = snapshot_of([*shapes.gpu_cluster(nodes), rw.Queue(name="main", quotas=share)])
    jobs = [_running(index, dice.uniform(_HOUR, 24 * _HOUR), queue) for index in range(nodes)]
    return advance(snapshot, jobs).snapshot


def _settled(snapshot: Snapshot, waiting: list[Workload]) -> Snapshot:
    (txn := Transaction(snapshot, 0)).apply(waiting)
    cycle = Cycle(txn.snapshot)
    while cycle.run(txn, 100):
        pass
    return txn.snapshot


def _placement_ms(snapshots: list[Snapshot], queue: str) -> list[float]:
    """Jobs of all lengths, each just after some job has ended or started. The sides take turns."""
    dice, times = random.Random(2), [list[float]() for _ in snapshots]
    for number in range(2000):
        spec = _job("new", 4, 4, dice.uniform(0, 30 * _HOUR), queue, topology=shapes.within("rack"))
        if number % 2 == 0:
            other = _running(dice.randrange(_NODES), dice.uniform(_HOUR, 24 * _HOUR), queue)
        change = other if number % 2 else Delete(Kind.WORKLOAD, other.name)
        for side, snapshot in enumerate(snapshots):
            fresh = snapshots[side] = advance(snapshot, [change]).snapshot
            began = process_time()
            plan = plan_gang(fresh, fresh.gang_for(spec), PlanOptions(0))
            times[side].append((process_time() - began) * 1000)
            expect(plan.outcome is Outcome.PLACED, f"no placement: {plan.reason.message}")
    return list(map(mean, times))


def _booking_ms(snapshot: Snapshot, queue: str) -> float:
    """The search and the decision, for each of a tree's bookings in turn."""
    times = []
    for number in range(40):
        if number % _BOOKINGS == 0:
            txn = Transaction(snapshot, 0)
        txn.apply([spec := _whole_rack(f"big-{number}", queue)])
        gang = txn.snapshot.gangs[spec.name]
        failure = find_plan(txn.snapshot, gang, txn.plan_options)
        assert isinstance(failure, Unschedulable)
        began = process_time()
        keep_booking(txn, gang, failure)
        times.append((process_time() - began) * 1000)
        expect(spec.name in txn.snapshot.bookings, "it got no booking")
    return mean(times)


def booking_costs() -> list[Pair]:
    pairs = []
    for queue, where in ("", "no queue"), ("main", "a queue"):
        plain = _cluster(queue)
        expect(plain.timeline.first_end >= _HOUR, "a job ends too soon")  # As a service has it.
        booked = _settled(plain, [_whole_rack(f"big-{n}", queue) for n in range(_BOOKINGS)])
        expect(len(booked.bookings) == _BOOKINGS, "not every gang got a booking")
        without, among = _placement_ms([plain, booked], queue)
        pairs.append(Pair(f"a placement among bookings, in {where}", without, among))
        pairs.append(
            Pair(f"a booking over a placement, in {where}", without, _booking_ms(plain, queue))
        )
    return pairs


def forecast_cost() -> list[Pair]:
    """300 jobs of 1 to 16 whole nodes wait on 1,024 nodes. The base is the first pass over them."""
    dice, snapshot, rack = random.Random(3), _cluster("main", 1024), shapes.within("rack")
    sizes = dice.choices([1, 2, 4, 8, 16], [12, 4, 2, 1, 1], k=300)
    jobs = [
        _job(f"wait-{number}", pods, 8, dice.uniform(_HOUR, 8 * _HOUR), "main", topology=rack)
        for number, pods in enumerate(sizes)
    ]
    began, snapshot = process_time(), _settled(snapshot, jobs)
    first_pass, began = (process_time() - began) * 1000, process_time()
    found = forecast_starts(Transaction(snapshot, 0), [job.name for job in jobs])
    cost, known = (process_time() - began) * 1000, sum(f.start_by < float("inf") for f in found)
    expect(known, "no start was forecast")
    return [Pair(f"a forecast ({known} of 300 known) over a pass", first_pass, cost)]
