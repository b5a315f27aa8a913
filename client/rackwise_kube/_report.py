"""The gangs that others placed: the domains that they span, against what Rackwise would choose.

Each gang is planned alone, on the cluster as it is now but with that gang's pods unbound.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from rackwise import AsyncClient, DomainRef, Mode, NotFound, Outcome, Pod, Workload

_Place = tuple[str, ...]
"""A domain's tree, and then its path."""


@dataclass(frozen=True)
class Comparison:
    workload: str
    pods: int
    actual: dict[str, int]
    """How many domains it spans at each level, from the top down to "node"."""
    planned: dict[str, int]
    """Empty if Rackwise would not place all its pods."""
    verdict: str
    """How Rackwise's choice compares: tighter, same, wider or unplaced."""
    reason: str
    """Why it is unplaced."""


class _Map:
    def __init__(self, places: dict[str, _Place], levels: dict[_Place, tuple[int, str]]) -> None:
        self._places = places
        self._levels = levels

    def spread(self, nodes: Iterable[str]) -> dict[tuple[int, str], int]:
        """By (tier, level). A node counts as a domain of its own at each level that it lacks."""
        nodes = set(nodes)
        domains: defaultdict[tuple[int, str], set[_Place]] = defaultdict(set)
        covered: defaultdict[tuple[int, str], int] = defaultdict(int)
        for node in nodes:
            place = self._places.get(node, ())
            for depth in range(2, len(place) + 1):
                if level := self._levels.get(place[:depth]):
                    domains[level].add(place[:depth])
                    covered[level] += 1
        trees = {self._places[node][0] for node in nodes if node in self._places}
        levels = {level for place, level in self._levels.items() if place[0] in trees}
        counts = {level: len(domains[level]) + len(nodes) - covered[level] for level in levels}
        return dict(sorted(counts.items(), reverse=True)) | {(0, "node"): len(nodes)}


async def compare(client: AsyncClient) -> list[Comparison]:
    """For each observed workload with two pods or more, all of them bound."""
    domains = _Map(
        {status.node.name: _place(status.domain) async for status in client.nodes()},
        {
            _place(domain.ref): (domain.tier, domain.level or f"tier {domain.tier}")
            async for domain in client.domains()
            if domain.ref.path and domain.tier
        },
    )
    workloads, pods = {}, defaultdict(list)
    for found in (await client.dump()).objects:
        if found.HasField("workload") and found.workload.mode != Mode.MODE_QUEUED:
            workloads[f"{found.workload.namespace}/{found.workload.name}"] = found.workload
        elif found.pod.workload and not found.pod.terminating:
            pods[f"{found.pod.namespace}/{found.pod.workload}"].append(found.pod)
    comparisons = []
    for name, workload in sorted(workloads.items()):
        if len(pods[name]) > 1 and all(pod.node for pod in pods[name]):
            try:
                comparisons.append(await _compare(client, domains, name, workload, pods[name]))
            except NotFound:
                continue
    return comparisons


async def _compare(
    client: AsyncClient, domains: _Map, name: str, workload: Workload, pods: list[Pod]
) -> Comparison:
    actual = domains.spread(pod.node for pod in pods)
    for pod in pods:
        pod.ClearField("node")
    # The pods that run are the ones to place, whatever the spec would have in all.
    for field in ("running", "pod_sets", "pod_set_minimums", "paused"):
        workload.ClearField(field)
    workload.min_count = len(pods)
    plan = await client.plan(name, supposed=[workload, *pods])
    if plan.outcome != Outcome.OUTCOME_PLACED:
        reason = f"{plan.reason.code}: {plan.reason.message}"
        return Comparison(name, len(pods), _named(actual), {}, "unplaced", reason)
    planned = domains.spread(node for each in plan.assignments for node in each.nodes)
    # The highest level at which they differ decides.
    gains = (count - planned.get(level, count) for level, count in actual.items())
    gain = next(filter(None, gains), 0)
    verdict = "tighter" if gain > 0 else "wider" if gain < 0 else "same"
    return Comparison(name, len(pods), _named(actual), _named(planned), verdict, "")


def _place(domain: DomainRef) -> _Place:
    return (domain.tree, *domain.path)


def _named(counts: dict[tuple[int, str], int]) -> dict[str, int]:
    return {level: count for (_, level), count in counts.items()}
