"""What one pod rule adds to a placement, on 10,000 nodes that run labelled pods."""

from collections.abc import Callable
from itertools import chain

from msgspec.structs import replace

import rackwise as rw
from rackwise_server.model.decisions import Outcome, Plan
from rackwise_server.model.objects import Kind, Object
from rackwise_server.state.snapshot import Snapshot

from . import shapes
from .in_process import model_of, snapshot_of, timed_plans
from .measure import Pair, expect

_NODES = 10_000


def _rule(kind: str, key: str, app: str, **fields: int) -> rw.PodSet:
    selector = rw.LabelSelector(match_labels={"app": app})
    return rw.PodSet(
        pod_rules=[rw.PodRule(kind=kind, topology_key=key, selector=selector, **fields)]
    )


def _has_no_cache(node: str) -> bool:
    return shapes.rack_of(node) % 10 != 0


_Holds = Callable[[list[str]], bool]
_RULES: dict[str, tuple[rw.PodSet, _Holds]] = {
    "host port": (rw.PodSet(host_ports=["TCP/29500"]), lambda nodes: len(set(nodes)) == len(nodes)),
    "affinity": (
        _rule("KIND_AFFINITY", "rack", "cache"),
        lambda nodes: not _has_no_cache(nodes[0]),
    ),
    "anti-affinity": (_rule("KIND_ANTI_AFFINITY", "rack", "cache"), lambda n: _has_no_cache(n[0])),
    "own affinity": (_rule("KIND_AFFINITY", "block", "train"), lambda nodes: len(nodes) == 16),
    "spread": (
        _rule("KIND_SPREAD", shapes.HOST, "train", max_skew=1),
        lambda nodes: len(set(nodes)) == len(nodes),
    ),
}


def _pod(index: int) -> rw.Pod:
    pod = shapes.small_pod(index)
    pod.labels["app"] = "web" if _has_no_cache(pod.node) else "cache"
    return pod


def _relabelled(snapshot: Snapshot, number: int) -> Object:
    pod = snapshot.objects[Kind.POD][f"default/{shapes.small_pod(number).name}"]
    return replace(pod, labels=type(pod.labels)(pod.labels, revision="2"))  # type: ignore[no-any-return]


def rule_costs() -> list[Pair]:
    """Sixteen pods go in one rack, each time just after some pod's labels have changed."""
    snapshot = snapshot_of(chain(shapes.cluster(_NODES), map(_pod, range(_NODES))))

    def cost(extra: rw.PodSet, holds: _Holds) -> float:
        def check(_: Snapshot, plan: Plan) -> None:
            expect(plan.outcome is Outcome.PLACED, f"no placement: {plan.reason.message}")
            expect(holds(list(plan.assignments[0].node_of_each())), "the rule was not kept")

        gang = shapes.rack_gang()
        gang.pod_sets[0].MergeFrom(rw.PodSet(count=16, labels={"app": "train"}))
        gang.pod_sets[0].MergeFrom(extra)
        return timed_plans(snapshot, model_of(gang), check, 300, _relabelled)

    return [
        Pair(f"a placement: {name} over no rule", cost(rw.PodSet(), bool), cost(*rule))
        for name, rule in _RULES.items()
    ]
