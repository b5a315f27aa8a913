"""Finds nodes for pods that are only known to be somewhere in a domain.

They are packed as tightly as they go, afresh for each snapshot, so the result depends on the
present alone. Once the pods themselves are streamed, they take over.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from ..model.values import FrozenMap, Ints, Labels, device_count
from ..topology.fleet import Fleet
from .allocation import Allocation
from .capacity import needs_of, pods_that_fit
from .gang import Gang
from .table import BOUND, Rows


def infer_nodes(gangs: Sequence[Gang], fleet: Fleet, free: Rows) -> dict[str, list[Allocation]]:
    """For each gang, its allocations that have no node, each shared out over nodes."""

    @cache
    def nodes_with(labels: Labels) -> Ints:
        return fleet.by_name[(fleet.labelled(labels) & fleet.usable())[fleet.by_name]]

    unlocated = []
    for gang in gangs:
        selectors = {s.name: s.filters.node_selector for s in gang.spec.pod_sets}
        for a in gang.allocations:
            if not a.node:
                nodes = nodes_with(FrozenMap({**selectors.get(a.pod_set, {}), **a.within}))
                unlocated.append((gang.name, a, nodes if len(nodes) else nodes_with(a.within)))
    # Those with the least choice go first, or the others would take their only room.
    unlocated.sort(
        key=lambda u: (len(u[2]), -device_count(u[1].requests), -u[1].requests.get("cpu", 0))
    )
    left = {resource: row.copy() for resource, row in free.items()}
    located: dict[str, list[Allocation]] = {gang.name: [] for gang in gangs}
    for name, allocation, nodes in unlocated:
        if len(nodes):
            located[name] += _packed(allocation, nodes, fleet, left)
    return located


def _packed(pods: Allocation, nodes: Ints, fleet: Fleet, left: Rows) -> Iterator[Allocation]:
    """Puts the pods on the fullest of these nodes first, and takes what they use out of `left`."""
    needs = {resource: n for resource, n in needs_of(pods.requests).items() if resource in left}
    fit = pods_that_fit((left[r][nodes] for r in needs), needs.values()) if needs else nodes * 0
    counts = np.zeros(len(nodes), np.int64)
    order = np.argsort(fit := np.minimum(fit, pods.count), kind="stable")
    counts[order] = np.diff(np.minimum(fit[order].cumsum(), pods.count), prepend=0)
    # What fits nowhere is there all the same.
    counts[order[-1]] += pods.count - counts.sum()
    first = 0
    for index in np.flatnonzero(counts).tolist():
        node_id, count = nodes[index], int(counts[index])
        ranks, first = pods.ranks[first : first + count], first + count
        yield replace(pods, node=fleet.name_of(node_id), count=count, ranks=ranks)
        for resource, amount in needs.items():
            left[resource][node_id] = max(int(left[resource][node_id]) - amount * count, -BOUND)
