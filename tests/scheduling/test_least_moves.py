"""Moves against brute force, on small clusters that are fragmented."""

import random
from collections import Counter
from functools import cache
from itertools import combinations

from rackwise_server.model.decisions import Plan
from rackwise_server.model.objects import ANYWHERE, Mode, ReportedSeats, Running
from rackwise_server.planner.movers import Movers
from rackwise_server.planner.moves import plan_moves
from rackwise_server.planner.plan import PlanOptions
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot
from tests.simulation.objects import GPU, ONE_RACK, RACKS, job, node

NODES, IN_A_RACK = 9, 3


def cluster(rng):
    """Jobs as (GPUs a pod, the node of each pod), what is free, and the gang's pods."""
    free, jobs = [8] * NODES, []
    for _ in range(rng.randint(12, 17)):
        gpus, nodes = rng.choice((1, 1, 2, 2, 3, 4, 4)), []
        for _ in range(rng.choice((1, 1, 1, 2))):
            roomy = [n for n in range(NODES) if free[n] >= gpus]
            nodes += rng.sample(roomy, min(1, len(roomy)))
            free[nodes[-1] if nodes else 0] -= gpus * bool(roomy)
        jobs += [(gpus, tuple(nodes))] * bool(nodes)
    return jobs, free, rng.choice(((8, 1), (8, 2), (8, 2), (8, 3), (6, 2), (7, 3)))


@cache
def packs(pods, room):
    return not pods or any(
        packs(pods[1:], tuple(sorted((*room[:i], left - pods[0], *room[i + 1 :]))))
        for i, left in enumerate(room)
        if left >= pods[0]
    )


def least_moved(jobs, free, gpus, pods, in_one_rack):
    """Movers go to room that is free now, off the nodes that they leave for the gang."""
    least = None
    for chosen in combinations(range(NODES), pods):
        if in_one_rack and len({n // IN_A_RACK for n in chosen}) > 1:
            continue
        there = [each for each in jobs if {*each[1]} & {*chosen}]
        for movers in (c for size in range(len(there) + 1) for c in combinations(there, size)):
            moved = tuple(sorted((size for size, nodes in movers for _ in nodes), reverse=True))
            if least is not None and sum(moved) >= least:
                continue
            left = [*free]
            for size, nodes in movers:
                for n in nodes:
                    left[n] += size
            room = [min(free[n], left[n] - gpus * (n in chosen)) for n in range(NODES)]
            if min(room) >= 0 and packs(moved, tuple(sorted(room))):
                least = sum(moved)
    return least


def planned(jobs, gpus, pods, in_one_rack):
    objects = [RACKS, *(node(f"n{n}", 8, f"r{n // IN_A_RACK}") for n in range(NODES))]
    for i, (size, nodes) in enumerate(jobs):
        report = Running(seats=tuple(ReportedSeats("main", 1, f"n{n}") for n in nodes))
        objects.append(job(f"j{i}", size, len(nodes), mode=Mode.OBSERVED, running=report))
    objects.append(job("gang", gpus, pods, topology=ONE_RACK if in_one_rack else ANYWHERE))
    snapshot = advance(Snapshot(), objects, 1).snapshot
    options = PlanOptions(0.0, victims=False)
    return plan_moves(snapshot, snapshot.gangs["gang"], options, Movers(0.0))


def load_of(assignments):
    load = Counter()
    for a in assignments:
        load.update({int(n[1:]): pods * a.requests[GPU] for n, pods in zip(a.nodes, a.counts)})
    return load


def compared(seeds):
    """For each fragmented cluster, the GPUs moved and the least that can be."""
    for seed in seeds:
        jobs, free, gang = cluster(rng := random.Random(seed))
        least = least_moved(jobs, free, *gang, in_one_rack := rng.random() < 0.7)
        plan = planned(jobs, *gang, in_one_rack)
        if not isinstance(plan, Plan):
            assert least is None or plan.incomplete, seed
            yield from [(None, least)] * bool(least)
            continue
        arriving = load_of(a for move in plan.victims for a in move.moves_to)
        assert all(arriving[n] <= free[n] for n in arriving), seed
        after = arriving + load_of(plan.assignments)
        for size, nodes in (jobs[int(move.workload[1:])] for move in plan.victims):
            after.subtract({n: size * nodes.count(n) for n in nodes})
        assert all(after[n] <= free[n] for n in after), seed
        assert arriving.total() <= least or plan.incomplete, seed
        yield from [(arriving.total(), least)] * bool(plan.victims)


def test_the_least_is_moved():
    results = list(compared(range(170)))
    assert len(results) >= 100
    found = [pair for pair in results if pair[0]]
    assert len(results) - len(found) <= 1
    moved, least = map(sum, zip(*found))
    assert least <= moved <= 1.02 * least
