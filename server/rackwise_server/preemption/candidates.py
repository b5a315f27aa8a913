"""Everything that could be evicted, as columns, so that a search can sift it in bulk.

The table is made when a plan first needs victims, and after that only the gangs that changed are
read again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..model.selectors import selects
from ..model.values import PODS, FlavorResource, FrozenMap, Ints, Resources
from ..state.gang import Allocation, Gang, total_charges
from ..state.table import BOUND

if TYPE_CHECKING:
    from ..state.snapshot import Snapshot


@dataclass(slots=True, eq=False)
class Candidate:
    """What one eviction takes: a whole gang, or one pod that it can do without."""

    gang: Gang
    seats: Sequence[Allocation]
    charges: FrozenMap[FlavorResource, int]
    whole: bool
    pod_priority: int
    alternative: bool = False
    """The gang has both kinds of unit, and they overlap."""


def surplus(gang: Gang, arriving: str | None = None) -> tuple[int, dict[str, int]]:
    """How many pods the gang could lose, in all and by pod set, if one `arriving` joins it."""
    members, minimums = gang.members(), gang.set_minimums()
    if arriving is not None:
        members[arriving] = members.get(arriving, 0) + 1
    by_set = {name: count - minimums.get(name, 0) for name, count in members.items()}
    return sum(members.values()) - gang.minimum(), by_set


def pod_units(
    gang: Gang, seats: Sequence[Allocation], by_set: Mapping[str, int]
) -> Iterator[Candidate]:
    """A unit for each pod that may go alone. A pod in a slice or a sub-group may not."""
    if (gang.report and gang.report.charges) or any(pod.evicts_whole for pod in gang.pods):
        return
    sliced = {pod_set.name for pod_set in gang.spec.pod_sets if pod_set.slices}
    charges: dict[tuple[Resources, object], FrozenMap[FlavorResource, int]] = {}
    for seat in seats:
        pod = seat.pod
        if by_set.get(seat.pod_set, 0) <= 0 or seat.pod_set in sliced:
            continue
        if pod and (pod.protected or (pod.template and pod.template.slices)):
            continue
        if any(not pod or selects(p.selector, pod.labels) for p in gang.spec.sub_groups):
            continue
        if not pod and (gang.report or not seat.ranks):
            continue
        for single in seat.singly():
            if (key := (single.requests, single.flavors)) not in charges:
                charges[key] = FrozenMap(total_charges([single]))
            yield Candidate(gang, (single,), charges[key], False, pod.priority if pod else 0)


def units_of(snapshot: Snapshot, gang: Gang) -> list[Candidate]:
    if gang.protected or not gang.charges:
        return []
    seats = [seat for seat in snapshot.seats(gang) if not seat.leaving]
    units: list[Candidate] = []
    if gang.spec.elastic:
        spare, by_set = surplus(gang)
        units += pod_units(gang, seats, by_set) if spare > 0 else ()
    pods = [seat.pod for seat in seats if seat.pod]
    if not any(pod.protected for pod in pods):
        priority = max((pod.priority for pod in pods), default=0)
        units.append(Candidate(gang, seats, FrozenMap(gang.charges), True, priority))
        for unit in units:
            unit.alternative = len(units) > 1
    return units


class VectorInterner:
    """Distinct vectors of amounts by number. A copy can be extended without harm to the first."""

    def __init__(self) -> None:
        self.numbers: dict[Any, int] = {}
        self._rows: dict[Any, Ints] = {}

    def copy(self) -> VectorInterner:
        new = VectorInterner()
        new.numbers, new._rows = dict(self.numbers), dict(self._rows)
        return new

    def number(self, amounts: FrozenMap[Any, int]) -> int:
        return self.numbers.setdefault(amounts, len(self.numbers))

    def row(self, key: Any) -> Ints:
        """The amount of `key` in each vector."""
        row = self._rows.get(key)
        known = 0 if row is None else len(row)
        if row is None or known < len(self.numbers):
            fresh = [min(amounts.get(key, 0), BOUND) for amounts in list(self.numbers)[known:]]
            added = np.array(fresh, np.int64)
            row = self._rows[key] = added if row is None else np.concatenate([row, added])
        return row


_UNIT = np.dtype(
    [
        ("gang", np.int64),
        ("queue", np.int64),
        ("priority", np.int64),
        ("pod_priority", np.int64),
        ("charges", np.int64),
        ("created", np.float64),
        ("started", np.float64),
        ("safe_until", np.float64),
        ("cost", np.float64),
        ("whole", np.bool_),
        ("alternative", np.bool_),
    ],
    align=True,
)
_ENTRY = np.dtype([(name, np.int64) for name in ("unit", "slot", "requests", "count")])


class CandidateTable:
    """A row for each unit, in the order of their gangs' names, and an entry for each node."""

    def __init__(self) -> None:
        self.units: NDArray[Any] = np.zeros(0, object)
        self._names: NDArray[Any] = np.zeros(0, object)
        self.rows: dict[str, NDArray[Any]] = _NO_ROWS
        self.entries: dict[str, Ints] = _NO_ENTRIES
        self.queues: dict[str, int] = {}
        self.requests = VectorInterner()
        self.charges = VectorInterner()
        self.pools: frozenset[FlavorResource] = frozenset()
        self._gangs: dict[str, int] = {}

    @classmethod
    def of(cls, snapshot: Snapshot, units: Iterable[Candidate] | None = None) -> CandidateTable:
        """Of these units, in their order, or else of all."""
        table = cls()
        if units is None:
            units = _units_named(snapshot, snapshot.gangs)
        table._append(snapshot, units)
        return table

    def refreshed(self, snapshot: Snapshot, names: Collection[str]) -> CandidateTable | None:
        """With these gangs read again; None if so much is dead that it is better made anew."""
        if max(len(self._gangs), len(self.charges.numbers)) > 2 * len(self.units) + 1000:
            return None
        new = CandidateTable()
        new.queues, new._gangs, new.pools = dict(self.queues), dict(self._gangs), self.pools
        new.requests, new.charges = self.requests.copy(), self.charges.copy()
        stale = np.zeros(len(self._gangs), np.bool_)
        stale[[self._gangs[name] for name in names if name in self._gangs]] = True
        kept = ~stale[self.rows["gang"]]
        new.units, new._names, new.rows = self.units, self._names, self.rows
        new.entries = self.entries
        new._append(snapshot, _units_named(snapshot, names))
        known, staying = len(self.units), kept.nonzero()[0]
        places = self._names[staying].searchsorted(new._names[known:])
        order = np.insert(staying, places, np.arange(known, len(new.units)))
        moved_to = np.full(len(new.units), -1)
        moved_to[order] = np.arange(len(order))
        new.units, new._names = new.units[order], new._names[order]
        new.rows = {name: column[order] for name, column in new.rows.items()}
        new.entries["unit"] = owners = moved_to[new.entries["unit"]]
        live = (owners >= 0).nonzero()[0]
        new.entries = {name: column[live] for name, column in new.entries.items()}
        return new

    def _append(self, snapshot: Snapshot, units: Iterable[Candidate]) -> None:
        added, rows, entries = [], [], []
        slots, shape, known = snapshot.slots, self.requests.number, len(self.charges.numbers)
        gang, common = None, (0.0, 0.0, 0.0, 0.0)
        for index, unit in enumerate(units, len(self.units)):
            if unit.gang is not gang:
                gang, started = unit.gang, unit.gang.started
                mature = started + gang.spec.min_runtime if gang.spec.min_runtime else 0.0
                safe_until = max(gang.standing.spared_until, mature)
                common = (gang.created, started, safe_until, gang.spec.eviction_cost)
            added.append(unit)
            rows.append(
                (
                    self._gangs.setdefault(gang.name, len(self._gangs)),
                    self.queues.setdefault(queue_key(gang), len(self.queues)),
                    gang.priority,
                    unit.pod_priority,
                    self.charges.number(unit.charges),
                    *common,
                    unit.whole,
                    unit.alternative,
                )
            )
            runs: dict[tuple[str, Resources], int] = {}
            for seat in unit.seats:
                runs[seat.node, seat.requests] = (
                    runs.get((seat.node, seat.requests), 0) + seat.count
                )
            entries += [(index, slots[node], shape(each), n) for (node, each), n in runs.items()]
        self.pools = self.pools.union(*list(self.charges.numbers)[known:])
        self.units = np.concatenate([self.units, np.fromiter(added, object, len(added))])
        names = np.fromiter((unit.gang.name for unit in added), object, len(added))
        self._names = np.concatenate([self._names, names])
        self.rows = _joined(self.rows, _columns(rows, _UNIT))
        self.entries = _joined(self.entries, _columns(entries, _ENTRY))

    def requested(self, resources: Iterable[str]) -> Ints:
        """What each kind of pod takes, with a row for each resource."""
        one = np.ones(len(self.requests.numbers), np.int64)
        return np.array([one if name == PODS else self.requests.row(name) for name in resources])

    def amounts(self, requested: Ints, entries: Ints) -> Ints:
        """The same for these entries."""
        kinds, counts = self.entries["requests"][entries], self.entries["count"][entries]
        amounts: Ints = requested.take(kinds, axis=1) * counts
        return amounts

    def charged(self, pool: FlavorResource) -> Ints:
        """For each unit."""
        return self.charges.row(pool).take(self.rows["charges"])

    def number_of(self, gang: Gang) -> int:
        return self._gangs.get(gang.name, -1)


class Tenancies:
    """The last table that was made, shared by a snapshot and all that follow from it.

    A snapshot could not hand it on: by the time a search has made one, the writer is further.
    """

    def __init__(self) -> None:
        self._last: tuple[CandidateTable, frozenset[Gang]] | None = None

    def of(self, snapshot: Snapshot) -> CandidateTable:
        table, gangs = None, frozenset(snapshot.gangs.values())
        if last := self._last:
            # Seats that are only known by their domain move with the room.
            stale = {gang.name for gang in last[1] ^ gangs}.union(snapshot.vague)
            if len(stale) <= len(gangs) // 2 + 64:
                table = last[0].refreshed(snapshot, stale) if stale else last[0]
        table = table or CandidateTable.of(snapshot)
        self._last = table, gangs
        return table


def _units_named(snapshot: Snapshot, names: Iterable[str]) -> Iterator[Candidate]:
    for gang in filter(None, map(snapshot.gangs.get, sorted(names))):
        yield from units_of(snapshot, gang)


def queue_key(gang: Gang) -> str:
    """Empty only for a gang that names no queue: one whose LocalQueue is missing is apart."""
    return gang.queue or (gang.spec.local_queue and "\0missing")


def _columns(rows: list[Any], dtype: np.dtype[Any]) -> dict[str, NDArray[Any]]:
    table = np.array(rows, dtype)
    return {name: table[name] for name in dtype.names or ()}


_NO_ROWS, _NO_ENTRIES = _columns([], _UNIT), _columns([], _ENTRY)


def _joined(a: dict[str, NDArray[Any]], b: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {name: np.concatenate([column, b[name]]) for name, column in a.items()}
