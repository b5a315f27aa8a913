"""The pods that a drain hits."""

from collections.abc import Container

from msgspec import Struct

from ..model.objects import Kind
from ..preemption.budgets import covers, exceeded
from ..state.snapshot import Snapshot


class DrainedPod(Struct, frozen=True):
    name: str
    node: str
    workload: str
    blocked_by: str


def drained_pods(snapshot: Snapshot, lost: Container[str]) -> list[DrainedPod]:
    """Every pod on these nodes that is not already on its way out, by name."""
    hit = [(g, [a for a in g.allocations if a.node in lost]) for g in snapshot.guarded.values()]
    broken = exceeded(hit)
    blockers = {
        allocation.pod.name: budget.name
        for gang, allocations in hit
        for budget in gang.spec.budgets
        for allocation in allocations
        if allocation.pod and budget.name in broken and covers(budget, allocation)
    }
    pods = (p for p in snapshot.objects[Kind.POD].values() if p.node in lost and not p.terminating)
    return [
        DrainedPod(
            pod.name,
            pod.node,
            next(iter(snapshot.workloads_named(pod.workload)), ""),
            blockers.get(pod.name, ""),
        )
        for pod in sorted(pods, key=lambda pod: pod.name)
    ]
