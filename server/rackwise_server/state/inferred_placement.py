"""Finds nodes for pods that are only known to be somewhere in a domain.

They are packed as tightly as they go, afresh for each snapshot, so the result depends on the
present alone. Once the pods themselves are streamed, they take over.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..model.values import PODS, FrozenMap, Ints, Labels
from ..topology.fleet import Fleet
from .gang import Allocation, Gang
from .table import BOUND, Rows


def settle(gangs: Sequence[Gang], fleet: Fleet, free: Rows) -> dict[str, list[Allocation]]:
    @cache
    def slots_with(labels: Labels) -> Ints:
        return fleet.by_name[(fleet.labelled(labels) & fleet.usable())[fleet.by_name]]

    homeless = []
    for gang in gangs:
        selectors = {s.name: s.filters.node_selector for s in gang.spec.pod_sets}
        for seat in gang.seats:
            if not seat.node:
                slots = slots_with(FrozenMap({**selectors.get(seat.pod_set, {}), **seat.within}))
                homeless.append((gang.name, seat, slots if len(slots) else slots_with(seat.within)))
    # Those with the least choice go first, or the others would take their only room.
    homeless.sort(key=lambda entry: (len(entry[2]), _largest_first(entry[1])))
    left = {resource: row.copy() for resource, row in free.items()}
    settled: dict[str, list[Allocation]] = {gang.name: [] for gang in gangs}
    for name, seat, slots in homeless:
        if len(slots):
            settled[name] += _packed(seat, slots, fleet, left)
    return settled


def _largest_first(seat: Allocation) -> tuple[int, int]:
    devices = sum(amount for resource, amount in seat.requests.items() if "/" in resource)
    return -devices, -seat.requests.get("cpu", 0)


def _packed(seat: Allocation, slots: Ints, fleet: Fleet, left: Rows) -> Iterator[Allocation]:
    """Takes what they use out of `left`."""
    needs = {r: min(n, BOUND) for r, n in (*seat.requests.items(), (PODS, 1)) if r in left}
    fits = np.full(len(slots), seat.count)
    for resource, amount in needs.items():
        fits = np.minimum(fits, np.maximum(left[resource][slots], 0) // amount)
    counts = np.zeros(len(slots), np.int64)
    order = np.argsort(fits, kind="stable")
    counts[order] = np.diff(np.minimum(fits[order].cumsum(), seat.count), prepend=0)
    # What fits nowhere is there all the same.
    counts[order[-1]] += seat.count - counts.sum()
    first = 0
    for index in np.flatnonzero(counts).tolist():
        slot, count = slots[index], int(counts[index])
        node = fleet.nodes[slot]
        assert node
        yield replace(seat, node=node.name, count=count, ranks=seat.ranks[first : first + count])
        first += count
        for resource, amount in needs.items():
            left[resource][slot] = max(int(left[resource][slot]) - amount * count, -BOUND)
