"""Counts evictions against disruption budgets."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..model.objects import DisruptionBudget, Workload
from ..state.allocation import Allocation
from ..state.gang import Gang
from ..state.snapshot import Snapshot

Evictions = Iterable[tuple[Gang, Sequence[Allocation]]]


def exceeded(evictions: Evictions) -> dict[str, int]:
    """The budgets that would not let all these pods go, each with how many it does allow."""
    counts: Counter[str] = Counter()
    allowed: dict[str, int] = {}
    for gang, allocations in evictions:
        for budget in gang.spec.budgets:
            counts[budget.name] += pods_under(budget, gang, allocations)
            allowed[budget.name] = min(budget.allowed, allowed.get(budget.name, budget.allowed))
    return {name: allowed[name] for name, count in counts.items() if count > allowed[name]}


def under_way(snapshot: Snapshot) -> list[tuple[Gang, Sequence[Allocation]]]:
    """The evictions under a budget that have been ordered."""
    guarded = (gang for gang in snapshot.leavers.values() if gang.spec.budgets)
    return [(gang, [a for a in gang.allocations if a.leaving]) for gang in guarded]


def after_leaving(snapshot: Snapshot, gang: Gang) -> dict[str, Workload]:
    """Each workload that shares a budget with the gang, once the gang's leaving pods have spent it.

    A cluster's own controller does this sum. It is for plays that stand in for the cluster.
    """
    leaving = [allocation for allocation in gang.allocations if allocation.leaving]
    spent = {budget.name: pods_under(budget, gang, leaving) for budget in gang.spec.budgets}

    def less(budget: DisruptionBudget) -> DisruptionBudget:
        return replace(budget, allowed=max(0, budget.allowed - spent.get(budget.name, 0)))

    sharers = (g.spec for g in (gang, *snapshot.guarded.values()) if spent)
    return {
        spec.name: replace(spec, budgets=tuple(map(less, spec.budgets)))
        for spec in sharers
        if any(budget.name in spent for budget in spec.budgets)
    }


def covers(budget: DisruptionBudget, allocation: Allocation) -> bool:
    """A pod that is already terminating has been taken off what the budget allows."""
    if pod := allocation.pod:
        return not pod.terminating and (not budget.pods or pod.name in budget.pods)
    return not budget.pods


def pods_under(budget: DisruptionBudget, gang: Gang, allocations: Sequence[Allocation]) -> int:
    if not gang.allocations and not budget.pods:  # It is reported to run, but not where.
        return sum(pod_set.count for pod_set in gang.spec.pod_sets)
    return sum(a.count for a in allocations if covers(budget, a))
