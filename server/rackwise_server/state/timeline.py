"""When running work ends by itself, and what is free by then.

Each allocation with a known end is a few rows of a table, so that "all that has ended by t" is one
pass over it. The rows are kept by shard of `Snapshot.running`, and only shards that changed are
read again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from math import inf
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.values import EMPTY, PODS, Charges, FlavorResource, Floats, Ints, memoized
from ..quota.tree import QueueNode, QueueTree
from .allocation import Footprint
from .capacity import Capacity
from .gang import Gang

_END, _EXPECTED, _SAFE_UNTIL, _IS_DEFAULT, _KIND, _NODE, _AMOUNT = range(7)
"""The table's columns. A kind is a resource; or a queue's charge, in a row that has no node."""
_NO_NODE = -1
_MOST = 2**44
"""No amount counts for more than this, so that sums of floats stay exact."""


def time_limit(queues: QueueTree, gang: Gang) -> float:
    if gang.spec.time_limit < inf or (queue := queues.get(gang.queue)) is None:
        return gang.spec.time_limit
    return queue.default_time_limit


def latest_end(queues: QueueTree, gang: Gang, now: float) -> float:
    """When it has ended if its limits hold, given that it starts now unless it runs already."""
    limit, end = time_limit(queues, gang), gang.spec.end_time
    start = gang.started if gang.charges else now
    return min(start + limit, end if end > start else inf)  # Its source did not keep to that end.


def evictable_from(gang: Gang) -> float:
    """From when it could be evicted for overrunning. A disruption budget spares it for good."""
    if gang.known_start is None:  # Its end was counted from its creation, so it may be early.
        return inf
    if gang.protected or gang.spec.budgets or any(pod.protected for pod in gang.pods):
        return inf
    return max(gang.standing.spared_until, gang.started + gang.spec.min_runtime)


class Trust(Struct, frozen=True):
    """Which ends to count on. Work that overruns counts only if it could be evicted for that."""

    now: float
    grace: float
    evicts: bool = False
    defaults_since: float = inf
    """If its only limit is its queue's default, only work that reached it this late or later."""
    estimates: bool = False


class _Shard(Struct, frozen=True):
    running: Mapping[str, Gang]
    rows: Floats


class Timeline:
    """The known ends in one snapshot. Pods whose nodes are only inferred free no room."""

    def __init__(self) -> None:
        self._queues: QueueTree = EMPTY
        self._specs: object = None
        self._shards: list[_Shard] = []
        self._kinds: dict[Hashable, int] = {}
        self._table: Floats = np.zeros((_AMOUNT + 1, 0))
        self.first_end = inf

    def updated(
        self,
        running: Iterable[Mapping[str, Gang]],
        queues: QueueTree,
        specs: object,
        node_ids: Mapping[str, int],
    ) -> Timeline:
        """`specs` are the Queues that the tree was built from: its passing limits change no end."""
        new, known = Timeline(), self._shards if specs is self._specs else []
        new._specs = specs
        new._queues, new._kinds = queues, dict(self._kinds) if known else {}
        for index, gangs in enumerate(running):
            if known and known[index].running is gangs:
                new._shards.append(known[index])
            else:
                cells = [cell for gang in gangs.values() for cell in new._cells(gang, node_ids)]
                new._shards.append(_Shard(gangs, np.array(cells).reshape(-1, _AMOUNT + 1).T))
        new._table = np.concatenate([shard.rows for shard in new._shards], axis=1)
        new.first_end = new._table[_END].min(initial=inf)
        return new

    def _cells(self, gang: Gang, node_ids: Mapping[str, int]) -> list[float]:
        times, cells, kinds = known_times(self._queues, gang), list[float](), self._kinds
        if times[_EXPECTED] == inf:
            return cells
        for a in gang.allocations:
            for name, n in (*a.requests.items(), (PODS, 1)) if a.node and not a.leaving else ():
                kind = kinds.setdefault(name, len(kinds))
                cells += *times, kind, node_ids[a.node], min(n * a.count, _MOST)
        for key, amount in gang.charges.items() if gang.queue else ():
            kind = kinds.setdefault((gang.queue, key), len(kinds))
            cells += *times, kind, _NO_NODE, min(amount, _MOST)
        return cells

    def next_overrun(self, trust: Trust) -> float:
        """When the next that is within its limit and its grace would pass them."""
        late = self._table[_END] + trust.grace
        return float(late.min(initial=inf, where=late > trust.now))

    def ends(self, trust: Trust) -> Ends:
        return Ends(self._table, self._kinds, self._queues, trust)


def known_times(queues: QueueTree, gang: Gang) -> tuple[float, float, float, bool]:
    """The first four columns of a running gang's rows."""
    spec, started, end = gang.spec, gang.started, latest_end(queues, gang, 0.0)
    is_default = spec.time_limit == inf and end < spec.end_time
    return end, min(end, started + spec.expected_duration), evictable_from(gang), is_default


def _ends(times: Any, trust: Trust) -> Any:
    """Each row's end, or infinity if it cannot be counted on. It may be given a single row."""
    counted = times[_END] + trust.grace > trust.now
    if trust.evicts:
        is_fair = (times[_IS_DEFAULT] == 0) | (times[_END] >= trust.defaults_since)
        counted |= is_fair & (times[_SAFE_UNTIL] <= trust.now)
    ends = np.where(counted, times[_END], inf)
    return (
        np.where(times[_EXPECTED] > trust.now, times[_EXPECTED], ends) if trust.estimates else ends
    )


def counted_end(times: tuple[float, float, float, bool], trust: Trust) -> float:
    """When a gang with these `known_times` ends, or infinity if that cannot be counted on."""
    is_plain = times[_END] > trust.now and not trust.estimates
    return times[_END] if is_plain else float(_ends(times, trust))


class _RunningTotals:
    """Amounts summed by cell, over the rows that have ended by a time.

    A search asks for many times, each near the last. So from the second on the rows are in order,
    and only those between the two times are added or taken off.
    """

    def __init__(self, ends: Floats, cells: Ints, amounts: Floats, size: int) -> None:
        self._ends, self._cells, self._amounts, self._size = ends, cells, amounts, size
        self._last: tuple[float, Ints] | None = None
        self._is_sorted = False

    def by(self, time: float) -> Ints:
        if not self._last:
            totals = self._sum((self._ends <= time).nonzero()[0])
        else:
            if not self._is_sorted:
                order, self._is_sorted = self._ends.argsort(), True
                self._ends, self._cells = self._ends[order], self._cells[order]
                self._amounts = self._amounts[order]
            was, now = self._ends.searchsorted([self._last[0], time], "right")
            change = self._sum(slice(min(was, now), max(was, now)))
            totals = self._last[1] + change if now > was else self._last[1] - change
        self._last = time, totals
        return totals

    def _sum(self, rows: Ints | slice) -> Ints:
        return np.bincount(self._cells[rows], self._amounts[rows], self._size).astype(np.int64)


class Ends:
    """The ends that can be counted on. One thread may use it."""

    def __init__(
        self, table: Floats, kinds: dict[Any, int], queues: QueueTree, trust: Trust
    ) -> None:
        self._table, self._kinds, self._queues, self.trust = table, kinds, queues, trust
        self._ends: Floats = _ends(table, trust)
        self._resources = {name: kind for name, kind in kinds.items() if isinstance(name, str)}
        self._on_nodes: dict[int, _RunningTotals] = {}
        self._charges: dict[float, Ints] = {}

    def of(self, gang: Gang) -> float:
        return counted_end(known_times(self._queues, gang), self.trust)

    def times(self) -> Floats:
        """Sorted, each once, and none in the past."""
        return np.unique(np.maximum(self._ends[self._ends < inf], self.trust.now))

    def nodes_by(self, capacity: Capacity, time: float, gangs: Iterable[Gang]) -> Capacity:
        """The capacity once all that ends by then has left the nodes. `gangs` are all that run."""
        if capacity.meters:  # What a pod takes of a rule's row is in no table.
            ended = (gang for gang in gangs if self.of(gang) <= time)
            return capacity.without([on_nodes(gang) for gang in ended])
        size, resources = capacity.size, self._resources
        if (totals := self._on_nodes.get(size)) is None:
            rows = (self._table[_NODE] != _NO_NODE).nonzero()[0]
            kinds, nodes, amounts = self._table[_KIND:].take(rows, axis=1)
            places = np.zeros(len(self._kinds), np.int64)
            places[list(resources.values())] = np.arange(len(resources)) * size
            cells = places[kinds.astype(np.int64)] + nodes.astype(np.int64)
            totals = _RunningTotals(self._ends[rows], cells, amounts, len(resources) * size)
            self._on_nodes[size] = totals
        each = zip(resources, totals.by(time).reshape(len(resources), size))
        return replace(
            capacity, free={**capacity.free, **{r: capacity.row(r) + n for r, n in each}}
        )

    @memoized
    def _in_queues(self) -> _RunningTotals:
        rows = (self._table[_NODE] == _NO_NODE).nonzero()[0]
        kinds, amounts = self._table[_KIND, rows].astype(np.int64), self._table[_AMOUNT, rows]
        return _RunningTotals(self._ends[rows], kinds, amounts, len(self._kinds))

    def charges_by(self, root: QueueNode, time: float) -> Iterator[tuple[str, Charges]]:
        """For the queues of a tree, the charges that have ended by then."""
        if (totals := self._charges.get(time)) is None:
            totals = self._charges[time] = self._in_queues.by(time)
        found: dict[str, dict[FlavorResource, int]] = {}
        kinds = list(self._kinds)
        for kind in totals.nonzero()[0].tolist():
            name, key = kinds[kind]
            if (queue := self._queues.get(name)) and queue.root.name == root.name:
                found.setdefault(name, {})[key] = int(totals[kind])
        return iter(found.items())


def on_nodes(gang: Gang) -> Footprint:
    """The room of its pods that stay, without their charges."""
    return Footprint(gang.queue, [a for a in gang.allocations if a.node and not a.leaving], EMPTY)
