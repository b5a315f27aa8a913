"""The victim search against trying every set of victims, on small clusters."""

import random
from fractions import Fraction
from itertools import combinations

import pytest

from rackwise_server.lifecycle.commit import apply_plan
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import (
    ANYWHERE,
    Level,
    Node,
    Pod,
    PodSet,
    Slice,
    Topology,
    TopologyRequest,
    Workload,
)
from rackwise_server.model.values import EMPTY, FrozenMap
from rackwise_server.placement.budget import Budget
from rackwise_server.placement.demand import make_demand
from rackwise_server.placement.layout import ANY_NODE
from rackwise_server.placement.place import Request, place
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.state.advance import advance
from rackwise_server.state.allocation import Footprint
from rackwise_server.state.snapshot import Snapshot

SEEDS = 120


def within(label):
    return TopologyRequest(required=Level(label=label))


def requests(rng, gpus):
    return FrozenMap(cpu=gpus * rng.choice([1, 2, 3]), gpu=gpus)


def full_cluster(rng, *, elastic):
    names = [f"n{index}" for index in range(6)]
    left = {name: {"cpu": 12, "gpu": 4} for name in names}
    objects = [Topology("t", ("block", "rack"))]
    for index, name in enumerate(names):
        labels = FrozenMap(block=f"b{index // 4}", rack=f"r{index // 2}")
        objects.append(Node(name, labels, FrozenMap(left[name])))
    for number in range(5 if elastic else 8):
        name, each, pods = f"ns/w{number}", requests(rng, rng.choice([1, 2, 2, 4])), []
        for rank in range(rng.choice([1, 2, 3])):
            if roomy := [n for n in names if all(left[n][r] >= v for r, v in each.items())]:
                pods.append(Pod(f"{name}-{rank}", each, node := rng.choice(roomy), name))
                left[node] = {r: v - each[r] for r, v in left[node].items()}
        objects += pods
        objects.append(
            Workload(
                name,
                priority=rng.choice([0, 0, 1, 2, 9]),
                eviction_cost=rng.choice([1, 1, 1, 2.5]),
                elastic=elastic,
                min_count=rng.randint(1, max(1, len(pods))),
            )
        )
    return advance(Snapshot(), objects).snapshot


def one_shape(rng):
    pods = PodSet(count=rng.randint(1, 4), requests=requests(rng, rng.choice([2, 3, 4])))
    return (pods,), rng.choice([ANYWHERE, within("rack"), within("block")])


def sliced(rng):
    pods = PodSet(
        count=4, requests=requests(rng, rng.choice([2, 4])), slices=(Slice(2, within("rack")),)
    )
    return (pods,), rng.choice([ANYWHERE, within("block")])


def two_shapes(rng):
    leader = PodSet("leader", 1, requests(rng, 1))
    workers = PodSet("workers", rng.randint(1, 3), requests(rng, rng.choice([2, 4])))
    return (leader, workers), rng.choice([ANYWHERE, within("rack"), within("block")])


def harm(spec, seats_by_gang):
    asked = {r: sum(s.count * s.requests[r] for s in spec.pod_sets) for r in ("cpu", "gpu")}
    size = sum(
        Fraction(seat.requests[r], n) * Fraction(gang.spec.eviction_cost)
        for gang, seats in seats_by_gang
        for seat in seats
        for r, n in asked.items()
    )
    return max(gang.priority for gang, _ in seats_by_gang), size


def every_choice(gangs):
    """Each gang stays, sheds some of its surplus, or goes whole."""
    if not gangs:
        yield []
        return
    gang, *others = gangs
    surplus = len(gang.allocations) - gang.minimum() if gang.spec.elastic else 0
    parts = [c for size in range(1, surplus + 1) for c in combinations(gang.allocations, size)]
    for rest in every_choice(others):
        yield rest
        yield from ([(gang, seats), *rest] for seats in (*parts, gang.allocations))


def least_harm(snapshot, gang):
    demand = make_demand(gang)
    flavors, trees = (
        [each] * len(demand.batches) for each in (ANY_NODE, snapshot.forest.trees["t"])
    )
    request = Request(snapshot, demand, demand.full(), flavors, trees)

    def fits(choice):
        gone = [Footprint("", allocations, EMPTY) for _, allocations in choice]
        return place(request, snapshot.available.without(gone), Budget(200_000))

    lesser = [g for g in snapshot.gangs.values() if g.allocations and g.priority < gang.priority]
    if not fits([(g, g.allocations) for g in lesser]):
        return None
    choices = sorted(filter(None, every_choice(lesser)), key=lambda c: harm(gang.spec, c))
    return harm(gang.spec, next(filter(fits, choices)))


@pytest.mark.parametrize(
    ("make", "elastic", "share_at_optimum"),
    [
        pytest.param(one_shape, False, 1, id="one shape"),
        pytest.param(one_shape, True, 1, id="one shape, elastic victims"),
        pytest.param(sliced, False, 1, id="slices"),
        pytest.param(two_shapes, False, 0.9, id="two shapes, which are searched in turn"),
    ],
)
def test_the_least_harm_is_found(make, elastic, share_at_optimum):
    preempted, above = 0, []
    for seed in range(SEEDS):
        rng = random.Random(seed)
        snapshot, (pod_sets, topology) = full_cluster(rng, elastic=elastic), make(rng)
        gang = snapshot.gang_for(Workload("ns/new", pod_sets, priority=5, topology=topology))
        plan = plan_gang(snapshot, gang, PlanOptions(0, victims=True))
        if plan.outcome is Outcome.PLACED:
            continue
        best = least_harm(snapshot, gang)
        assert (plan.outcome is Outcome.PENDING) == (best is None), seed
        if best:
            apply_plan(Transaction(snapshot, 0), gang, plan)
            gone = [
                (
                    victim := snapshot.gangs[v.workload],
                    [s for s in victim.allocations if s.pod.name in v.pods],
                )
                for v in plan.victims
            ]
            ours = harm(gang.spec, gone)
            assert ours[0] == best[0], seed
            preempted += 1
            above += [seed] * (ours != best)
    assert preempted >= SEEDS // 5
    assert len(above) <= (1 - share_at_optimum) * preempted, (above, preempted)
