"""Amounts by resource and node id. A change copies only the rows that it touches."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ..model.values import EMPTY, PODS, Ints, Resources
from ..topology.fleet import resized

BOUND = 2**61
"""Cells saturate here, so that a sum of a few cannot wrap. The true value is kept aside."""

Rows = Mapping[str, Ints]
"""A resource with no row is 0 everywhere."""


class Deltas(dict[str, dict[int, int]]):
    """Resource to node id to the amount to add."""

    def add(self, node_id: int, amounts: Mapping[str, int], times: int) -> None:
        for resource, amount in amounts.items():
            if (row := self.get(resource)) is None:
                row = self[resource] = {}
            row[node_id] = row.get(node_id, 0) + amount * times

    def add_pods(self, node_id: int, requests: Resources, count: int) -> None:
        self.add(node_id, requests, count)
        self.add(node_id, _ONE_POD, count)


_ONE_POD = {PODS: 1}


class Table(Struct, frozen=True):
    """A read-only row of `size` amounts for each resource."""

    rows: Rows = EMPTY
    size: int = 0
    saturated: Mapping[tuple[str, int], int] = EMPTY

    def at(self, resource: str, node_id: int) -> int:
        row = self.rows.get(resource)
        return 0 if row is None else int(row[node_id])

    def updated(self, deltas: Deltas, size: int) -> Table:
        if not deltas and size == self.size:
            return self
        if size == self.size:
            rows = dict(self.rows)
        else:
            rows = {resource: _sealed(resized(row, size)) for resource, row in self.rows.items()}
        saturated = dict(self.saturated)
        for resource, changes in deltas.items():
            if not any(changes.values()):
                continue
            row = rows[resource].copy() if resource in rows else np.zeros(size, np.int64)
            cells, nonzero = row.data, 0
            for node_id, delta in changes.items():
                value = cells[node_id]
                if saturated:
                    value = saturated.pop((resource, node_id), value)
                value += delta
                if not -BOUND <= value <= BOUND:
                    saturated[resource, node_id] = value
                    value = BOUND if value > 0 else -BOUND
                cells[node_id] = value
                nonzero |= value
            if nonzero or row.any():
                rows[resource] = _sealed(row)
            else:
                rows.pop(resource, None)
        return Table(rows, size, saturated)


def _sealed(row: Ints) -> Ints:
    row.setflags(write=False)
    return row


def shifted(rows: Rows, deltas: Deltas, size: int) -> Rows:
    """A scratch copy of the rows with the deltas added."""
    if not deltas:
        return rows
    return Table(rows, size).updated(deltas, size).rows


def minus(rows: Rows, taken: Rows) -> Rows:
    if not taken:
        return rows
    return {**rows, **{resource: rows.get(resource, 0) - row for resource, row in taken.items()}}
