"""What the headroom strategy's prices add to a placement."""

from itertools import chain, product
from random import Random

from msgspec.structs import replace

import rackwise as rw
from rackwise_server.model.decisions import Outcome, Plan
from rackwise_server.model.objects import Kind, Object, Strategy
from rackwise_server.state.snapshot import Snapshot

from .in_process import model_of, snapshot_of, timed_plans
from .measure import Pair, expect

_NODES = 10_000
_GPU = "example.com/gpu"
_SIZES = [{_GPU: n, "cpu": n * cpu} for n, cpu in product((1, 2, 3, 4), range(1000, 13_500, 500))]


def _workload(index: int) -> rw.Workload:
    """Every third needs one of five models."""
    selector = {} if index % 3 else {"model": str(index % 5)}
    pods = rw.PodSet(count=1, requests=_SIZES[index], node_selector=selector)
    return rw.Workload(name=f"shape-{index}", mode=rw.Mode.MODE_CALLER, pod_sets=[pods])


def _moved(snapshot: Snapshot, number: int) -> Object:
    pod = snapshot.objects[Kind.POD][f"default/pod-{number}"]
    return replace(pod, node=f"node-{number + 1}", uid=f"again-{number}")  # type: ignore[no-any-return]


def headroom_cost() -> list[Pair]:
    """One pod among 100 shapes, each time just after another pod has moved."""
    rng, room = Random(0), {_GPU: 8, "cpu": 128_000}
    nodes = (
        rw.Node(name=f"node-{n}", labels={"model": str(n % 5)}, allocatable=room)
        for n in range(_NODES)
    )
    pods = (
        rw.Pod(name=f"pod-{n}", node=f"node-{n}", requests=rng.choice(_SIZES))
        for n in range(_NODES)
    )
    snapshot = snapshot_of(chain(nodes, pods, map(_workload, range(len(_SIZES)))))

    def check(_: Snapshot, plan: Plan) -> None:
        expect(plan.outcome is Outcome.PLACED, f"no placement: {plan.reason.message}")

    def cost(strategy: Strategy) -> float:
        gang = replace(model_of(_workload(1)), strategy=strategy)
        return timed_plans(snapshot, gang, check, 500, _moved)

    return [
        Pair("one pod: headroom over best fit", cost(Strategy.BEST_FIT), cost(Strategy.HEADROOM))
    ]
