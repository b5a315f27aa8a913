"""Amounts by resource and node id. A change copies only the rows that it touches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..model.values import EMPTY, PODS, Ints, Resources
from ..topology.fleet import resized

BOUND = 2**61
"""Cells saturate here, so that a sum of a few cannot wrap. The true value is kept aside."""
_FEW_CELLS = 48

Rows = Mapping[str, Ints]
"""A resource with no row is 0 everywhere."""


class Deltas(dict[tuple[Resources, int], dict[int, int]]):
    """Amounts to add: for some resources and a number of `pods`, how many times on each node."""

    def add(self, node_id: int, amounts: Resources, times: int, pods: int = 0) -> None:
        if (nodes := self.get(key := (amounts, pods))) is None:
            nodes = self[key] = {}
        nodes[node_id] = nodes.get(node_id, 0) + times

    def add_pods(self, node_id: int, requests: Resources, count: int) -> None:
        self.add(node_id, requests, count, 1)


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
        kinds: list[_Kind]
        fresh: dict[str, Ints]
        kinds, fresh, cells = [], {}, 0
        for (amounts, pods), nodes in deltas.items():
            kinds.append((each := {**amounts, PODS: 1} if pods else amounts, nodes))
            cells += len(each) * len(nodes)
            for resource in each:
                if resource not in fresh:
                    row = rows.get(resource)
                    fresh[resource] = np.zeros(size, np.int64) if row is None else row.copy()
        saturated = dict(self.saturated)
        if saturated or cells <= _FEW_CELLS or not _add_in_bulk(fresh, kinds):
            _add_exactly(fresh, kinds, saturated)
        for resource, row in fresh.items():
            if row.item(next(iter(kinds[0][1]))) or np.count_nonzero(row):
                rows[resource] = _sealed(row)
            else:
                rows.pop(resource, None)
        return Table(rows, size, saturated)


_Kind = tuple[Mapping[str, int], dict[int, int]]
_Kinds = Sequence[_Kind]


def _add_exactly(rows: Rows, kinds: _Kinds, saturated: dict[tuple[str, int], int]) -> None:
    for amounts, nodes in kinds:
        for resource, amount in amounts.items():
            cells = rows[resource].data
            for node_id, times in nodes.items():
                value = cells[node_id]
                if saturated:
                    value = saturated.pop((resource, node_id), value)
                value += amount * times
                if not -BOUND <= value <= BOUND:
                    saturated[resource, node_id] = value
                    value = BOUND if value > 0 else -BOUND
                cells[node_id] = value


def _add_in_bulk(rows: Rows, kinds: _Kinds) -> bool:
    """Does as `_add_exactly`; or returns False and changes nothing, if a cell might saturate."""
    each = np.array([[amounts.get(r, 0) for r in rows] for amounts, _ in kinds], np.int64).T
    times = np.array([n for _, nodes in kinds for n in nodes.values()], np.int64)
    ids, columns = np.unique([i for _, nodes in kinds for i in nodes], return_inverse=True)
    block = np.array([row[ids] for row in rows.values()])
    if int(abs(block).max()) + int(abs(each).max()) * int(abs(times).sum()) > BOUND:
        return False
    add_at(block, columns, each.repeat([len(nodes) for _, nodes in kinds], axis=1) * times)
    for row, values in zip(rows.values(), block):
        row[ids] = values
    return True


def add_at(rows: Ints, columns: Ints, amounts: Ints) -> None:
    """Adds each column of amounts to its column of the rows; flat, which NumPy does far faster."""
    cells = np.arange(len(rows))[:, None] * rows.shape[1] + columns
    np.add.at(rows.reshape(-1), cells.ravel(), amounts.ravel())


def _sealed(row: Ints) -> Ints:
    row.setflags(write=False)
    return row


def shifted(rows: Rows, deltas: Deltas, size: int) -> Rows:
    """A scratch copy of the rows with the deltas added."""
    return Table(rows, size).updated(deltas, size).rows if deltas else rows


def minus(rows: Rows, taken: Rows) -> Rows:
    if not taken:
        return rows
    return {**rows, **{resource: rows.get(resource, 0) - row for resource, row in taken.items()}}
