"""What is free on each node and in each queue, and how many pods that has room for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.values import PODS, Charges, Ints, Mask, Resources
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage, Shortage
from .allocation import Allocation, Footprint
from .table import BOUND, Deltas, Rows, shifted

Load = Mapping[str, tuple[Ints, Ints]]
"""For each resource, the distinct nodes that some pods use, and how much they take of each."""


class Meters(Protocol):
    """Rows that count what one gang's rules care for, as if it were resources."""

    @property
    def names(self) -> Collection[str]: ...

    def taken_by(self, allocation: Allocation) -> Iterable[tuple[Resources, list[int]]]:
        """What each of its pods takes of those rows, and on which nodes: maybe not just its own."""


class Capacity(Struct, frozen=True, eq=False):
    """Free resources and quota. To try a change, make another: `without` and `reserving` do."""

    free: Rows
    """By node id. It is negative on a node that is overfull."""
    quotas: tuple[QuotaUsage, ...]
    """New work must fit each. The last is the projected use; any others are of other times."""
    node_ids: Mapping[str, int]
    size: int
    meters: Meters | None = None

    @property
    def quota(self) -> QuotaUsage:
        return self.quotas[-1]

    def row(self, resource: str) -> Ints:
        row = self.free.get(resource)
        return np.zeros(self.size, np.int64) if row is None else row

    def slots(self, needs: Mapping[str, int], mask: Mask) -> Ints:
        """How many more pods with these needs fit on each node; 0 outside the mask."""
        return pods_that_fit(map(self.row, needs), needs.values(), mask)

    def without(self, running: Collection[Footprint]) -> Capacity:
        """The capacity once these pods have gone."""
        return self._plus(running, -1)

    def reserving(self, planned: Collection[Footprint]) -> Capacity:
        """The capacity once these pods have come."""
        return self._plus(planned, 1)

    def _plus(self, footprints: Collection[Footprint], sign: int) -> Capacity:
        if not footprints:
            return self
        deltas = Deltas()
        for footprint in footprints:
            for a in footprint.allocations:
                deltas.add_pods(self.node_ids[a.node], a.requests, -sign * a.count)
                for amounts, nodes in self.meters.taken_by(a) if self.meters else ():
                    for node_id in nodes:
                        deltas.add(node_id, amounts, -sign * a.count)
        quotas = tuple(with_footprints(quota, footprints, sign) for quota in self.quotas)
        return replace(self, free=shifted(self.free, deltas, self.size), quotas=quotas)

    def taking(self, load: Load) -> Capacity:
        """The capacity with a placement's load on the nodes. Quota is left as it is."""
        free = dict(self.free)
        for resource, (nodes, taken) in load.items():
            row = free[resource] = self.row(resource).copy()
            row[nodes] -= taken
        return replace(self, free=free)

    def overfull(self, load: Load) -> set[int]:
        """The nodes that lack the room for their part of the load."""
        found: set[int] = set()
        for resource, (nodes, taken) in load.items():
            found.update(nodes[self.row(resource)[nodes] < taken].tolist())
        return found

    def shortages(self, queue: QueueNode | None, charges: Charges) -> list[Shortage]:
        return [short for quota in self.quotas for short in quota.shortages(queue, charges)]


def with_footprints(quota: QuotaUsage, footprints: Iterable[Footprint], sign: int) -> QuotaUsage:
    """The quota with the footprints' charges added, or with a negative sign taken off."""
    alike = Counter((footprint.queue, footprint.charges) for footprint in footprints)
    return quota.plus((queue, charges, sign * n) for (queue, charges), n in alike.items())


def needs_of(requests: Resources) -> dict[str, int]:
    """What one pod takes of a node: its requests, and one of the node's `pods`."""
    needs = {**requests, PODS: 1}
    if max(needs.values()) > BOUND:  # It fits nowhere either way, and sums must not wrap.
        return {resource: min(amount, BOUND + 1) for resource, amount in needs.items()}
    return needs


def pods_that_fit(free: Iterable[Ints], needs: Iterable[int], mask: Mask | None = None) -> Ints:
    """For each node, how many pods fit. `free` has a row for each of a pod's `needs`."""
    fit, scratch = None, None
    for row, amount in zip(free, needs):
        if amount and fit is None:  # Exact division: multiplying by a reciprocal miscounts.
            fit = row // amount if amount > 1 else row.copy()
        elif amount and fit is not None:
            if amount > 1:
                row = scratch = np.floor_divide(row, amount, scratch)
            np.minimum(fit, row, out=fit)
    assert fit is not None
    # Closed and overfull nodes are rare, and looking for one is quicker than mending none.
    if mask is not None and len(mask) and not mask[mask.argmin()]:
        fit *= mask
    if len(fit) and fit[fit.argmin()] < 0:
        np.maximum(fit, 0, out=fit)
    return fit


def load_of(runs: Iterable[tuple[Ints, Sequence[int] | Ints, Mapping[str, int]]]) -> Load:
    """Sums runs of node ids, the pods on each, and a pod's needs. No sum may pass int64."""
    parts: dict[str, list[tuple[Ints, Ints]]] = defaultdict(list)
    for nodes, counts, needs in runs:
        for resource, taken in zip(needs, np.array(list(needs.values()))[:, None] * counts):
            parts[resource].append((nodes, taken))
    return _summed(parts)


def joined_loads(first: Load, second: Load) -> Load:
    if not second:
        return first
    return _summed(
        {r: [load[r] for load in (first, second) if r in load] for r in {**first, **second}}
    )


def _summed(parts: Mapping[str, list[tuple[Ints, Ints]]]) -> Load:
    load = {resource: entries[0] for resource, entries in parts.items()}
    for resource, entries in parts.items():
        if len(entries) > 1:
            nodes, which = np.unique(np.concatenate([n for n, _ in entries]), return_inverse=True)
            load[resource] = nodes, np.zeros(len(nodes), np.int64)
            np.add.at(load[resource][1], which, np.concatenate([taken for _, taken in entries]))
    return load
