"""Finds nodes for pods that are only known to be somewhere in a domain.

They are packed as tightly as they go, afresh for each snapshot, so the result depends on the
present alone. Once the pods themselves are streamed, they take over.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..model.values import PODS
from ..topology.fleet import Fleet
from .gang import Gang, Seat
from .table import BOUND, Rows


def settle(gangs: Sequence[Gang], fleet: Fleet, free: Rows) -> dict[str, list[Seat]]:
    left = {resource: row.copy() for resource, row in free.items()}
    settled: dict[str, list[Seat]] = {}
    for gang in gangs:
        seats = settled[gang.name] = []
        for seat in gang.seats:
            if seat.node:
                continue
            slots = fleet.by_name[(fleet.labelled(seat.within) & fleet.usable())[fleet.by_name]]
            if not len(slots):
                continue
            needs = {r: min(n, BOUND) for r, n in (*seat.requests.items(), (PODS, 1)) if r in left}
            fits = np.full(len(slots), seat.count)
            for resource, amount in needs.items():
                fits = np.minimum(fits, np.maximum(left[resource][slots], 0) // amount)
            counts = np.zeros(len(slots), np.int64)
            order = np.argsort(fits, kind="stable")
            counts[order] = np.diff(np.minimum(fits[order].cumsum(), seat.count), prepend=0)
            # What fits nowhere is there all the same.
            counts[order[-1]] += seat.count - counts.sum()
            for index in np.flatnonzero(counts).tolist():
                slot, count = slots[index], int(counts[index])
                node = fleet.nodes[slot]
                assert node
                seats.append(replace(seat, node=node.name, count=count, ranks=()))
                for resource, amount in needs.items():
                    left[resource][slot] = max(int(left[resource][slot]) - amount * count, -BOUND)
    return settled
