"""Everything that could be evicted, as columns, so that a search can sift it in bulk.

The rest of the package names a candidate by its number, which is its row in the table.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.selectors import selects
from ..model.values import PODS, FlavorResource, FrozenMap, Ints, Mask, Resources
from ..state.allocation import Allocation, Footprint, total_charges
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.table import BOUND
from .budgets import exceeded


class Candidate(Footprint, frozen=True, eq=False):
    """What one eviction takes: a whole gang, or one pod that its gang can do without."""

    gang: Gang
    whole: bool = True
    pod_priority: int = 0
    overlaps: bool = False
    """The gang is a candidate both whole and pod by pod, so the two must not be added up."""


def surplus(gang: Gang, arriving: str | None = None) -> tuple[int, dict[str, int]]:
    """How many pods the gang could lose, in all and by pod set, if one `arriving` joins it."""
    members, minimums = gang.members(), gang.set_minimums()
    if arriving is not None:
        members[arriving] = members.get(arriving, 0) + 1
    by_set = {name: count - minimums.get(name, 0) for name, count in members.items()}
    return sum(members.values()) - gang.minimum(), by_set


def pod_candidates(
    gang: Gang, among: Sequence[Allocation], spare: Mapping[str, int], overlaps: bool = False
) -> Iterator[Candidate]:
    """A candidate for each pod that may go alone. A pod in a slice or a sub-group may not."""
    if (gang.report and gang.report.charges) or any(pod.evicts_whole for pod in gang.pods):
        return
    sliced = {pod_set.name for pod_set in gang.spec.pod_sets if pod_set.slices}
    known: dict[tuple[Resources, object], FrozenMap[FlavorResource, int]] = {}
    for allocation in among:
        pod = allocation.pod
        if spare.get(allocation.pod_set, 0) <= 0 or allocation.pod_set in sliced:
            continue
        if pod and (pod.protected or (pod.template and pod.template.slices)):
            continue
        if any(not pod or selects(p.selector, pod.labels) for p in gang.spec.sub_groups):
            continue
        if not pod and (gang.report or not allocation.ranks):
            continue
        for one in allocation.singly():
            key, priority = (one.requests, one.flavors), pod.priority if pod else 0
            charges = known.get(key) or known.setdefault(key, total_charges([one]))
            yield Candidate(gang.queue, (one,), charges, gang, False, priority, overlaps)


def candidates_of(snapshot: Snapshot, gang: Gang) -> list[Candidate]:
    """Its surplus pods if it is elastic, and then the whole of it if no pod is protected.

    One that a disruption budget would refuse even on its own is left out.
    """
    if gang.protected or not gang.charges:
        return []
    staying = [allocation for allocation in snapshot.located(gang) if not allocation.leaving]
    pods = [allocation.pod for allocation in staying if allocation.pod]
    whole, found = not any(pod.protected for pod in pods), []
    if gang.spec.budgets and exceeded([(gang, staying)]):
        whole = False
    if gang.spec.elastic and (spare := surplus(gang))[0] > 0:
        found = list(pod_candidates(gang, staying, spare[1], whole))
    if whole:
        priority = max((pod.priority for pod in pods), default=0)
        found.append(
            Candidate(gang.queue, staying, gang.charges, gang, True, priority, bool(found))
        )
    if gang.spec.budgets:
        return [each for each in found if not exceeded([(gang, each.allocations)])]
    return found


class VectorInterner:
    """Numbers the distinct vectors of amounts, since most candidates share a few."""

    def __init__(self, copied: VectorInterner | None = None) -> None:
        self.numbers: dict[Any, int] = dict(copied.numbers) if copied else {}
        self._rows: dict[Any, Ints] = dict(copied._rows) if copied else {}

    def number(self, amounts: FrozenMap[Any, int]) -> int:
        return self.numbers.setdefault(amounts, len(self.numbers))

    def row(self, key: Any, usual: int = 0) -> Ints:
        """The amount of `key` in each vector, or `usual` where it has none."""
        row = self._rows.get(key)
        known = 0 if row is None else len(row)
        if row is None or known < len(self.numbers):
            fresh = [min(each.get(key, usual), BOUND) for each in list(self.numbers)[known:]]
            added = np.array(fresh, np.int64)
            row = self._rows[key] = added if row is None else np.concatenate([row, added])
        return row


_ROW = np.dtype(
    [
        *((name, np.int64) for name in ("gang", "queue", "priority", "pod_priority", "charges")),
        *((name, np.float64) for name in ("created", "started", "safe_until", "cost")),
        *((name, np.bool_) for name in ("whole", "overlaps")),
    ],
    align=True,
)
_ENTRY = np.dtype([(name, np.int64) for name in ("candidate", "node", "requests", "count")])
_MOST_METERED = 500_000
_Columns = dict[str, NDArray[Any]]


class CandidateTable:
    """A row for each candidate, and an entry for each candidate's like pods on each node.

    Gangs, queues, requests and charges appear in the columns by number. It does not change.
    """

    def __init__(self, snapshot: Snapshot, candidates: Iterable[Candidate]) -> None:
        self.candidates: NDArray[Any] = np.zeros(0, object)
        self._names: NDArray[Any] = np.zeros(0, object)
        self.rows, self.entries = _NO_ROWS, _NO_ENTRIES
        self.gangs: dict[str, int] = {}
        self.queues: dict[str, int] = {}
        self.requests, self.charges = VectorInterner(), VectorInterner()
        self.keys: frozenset[FlavorResource] = frozenset()
        self._append(snapshot, candidates)

    def metered(self, snapshot: Snapshot) -> CandidateTable:
        """A copy with entries for what the candidates take of the snapshot's meters."""
        if not (meters := snapshot.meters):
            return self
        new, entries = copy(self), list[tuple[int, int, int, int]]()
        new.requests = VectorInterner(self.requests)
        for number, candidate in enumerate(self.candidates.tolist()):
            for a in candidate.allocations:
                for amounts, nodes in meters.taken_by(a):
                    # Past the limit, a pod that closes a whole domain is taken to stay.
                    if len(nodes) == 1 or len(entries) + len(nodes) <= _MOST_METERED:
                        kind = new.requests.number(FrozenMap({**amounts, PODS: 0}))
                        entries += [(number, node, kind, a.count) for node in nodes]
        new.entries = _joined(self.entries, _columns(entries, _ENTRY))
        return new

    def refreshed(self, snapshot: Snapshot, names: Collection[str]) -> CandidateTable:
        """A copy with these gangs read again. The rows are, and stay, in order of name."""
        new = copy(self)
        new.queues, new.gangs = dict(self.queues), dict(self.gangs)
        new.requests, new.charges = VectorInterner(self.requests), VectorInterner(self.charges)
        stale = np.zeros(len(self.gangs), np.bool_)
        stale[[self.gangs[name] for name in names if name in self.gangs]] = True
        new._append(snapshot, _candidates_named(snapshot, names))
        known, kept = len(self.candidates), (~stale[self.rows["gang"]]).nonzero()[0]
        places = self._names[kept].searchsorted(new._names[known:])
        order = np.insert(kept, places, np.arange(known, len(new.candidates)))
        moved_to = np.full(len(new.candidates), -1)
        moved_to[order] = np.arange(len(order))
        new.candidates, new._names = new.candidates[order], new._names[order]
        new.rows = {name: column[order] for name, column in new.rows.items()}
        new.entries["candidate"] = owners = moved_to[new.entries["candidate"]]
        live = (owners >= 0).nonzero()[0]
        new.entries = {name: column[live] for name, column in new.entries.items()}
        return new

    def _append(self, snapshot: Snapshot, candidates: Iterable[Candidate]) -> None:
        added, rows, entries = list(candidates), [], []
        node_ids, kind, known = snapshot.node_ids, self.requests.number, len(self.charges.numbers)
        gang, of_gang, times = None, (0, 0, 0), (0.0, 0.0, 0.0, 0.0)
        for number, c in enumerate(added, len(self.candidates)):
            if c.gang is not gang:
                gang, started, spec = c.gang, c.gang.started, c.gang.spec
                mature = started + spec.min_runtime if spec.min_runtime else 0.0
                safe_until = max(gang.standing.spared_until, mature)
                times = gang.created, started, safe_until, spec.eviction_cost
                queue = self.queues.setdefault(gang.queue_key, len(self.queues))
                of_gang = self.gangs.setdefault(gang.name, len(self.gangs)), queue, gang.priority
            charges = self.charges.number(c.charges)
            rows.append((*of_gang, c.pod_priority, charges, *times, c.whole, c.overlaps))
            runs: dict[tuple[str, Resources], int] = {}
            for a in c.allocations:
                runs[a.node, a.requests] = runs.get((a.node, a.requests), 0) + a.count
            entries += [(number, node_ids[node], kind(each), n) for (node, each), n in runs.items()]
        self.keys = self.keys.union(*list(self.charges.numbers)[known:])
        self.candidates = np.concatenate([self.candidates, np.fromiter(added, object, len(added))])
        names = np.fromiter((candidate.gang.name for candidate in added), object, len(added))
        self._names = np.concatenate([self._names, names])
        self.rows = _joined(self.rows, _columns(rows, _ROW))
        self.entries = _joined(self.entries, _columns(entries, _ENTRY))

    def pick(self, numbers: Iterable[int]) -> list[Candidate]:
        return list(self.candidates[list(numbers)])

    def mask(self, numbers: Iterable[int]) -> Mask:
        mask = np.zeros(len(self.candidates), np.bool_)
        mask[list(numbers)] = True
        return mask

    def of_gangs(self, chosen: Mask) -> Mask:
        """Every candidate of the gangs that these candidates belong to."""
        return np.isin(self.rows["gang"], self.rows["gang"][chosen])

    def named(self, names: Container[str]) -> Mask:
        return np.array([name in names for name in self.gangs], np.bool_)[self.rows["gang"]]

    def requested(self, resources: Iterable[str]) -> Ints:
        """What each kind of pod takes, with a row for each resource."""
        return np.array([self.requests.row(name, int(name == PODS)) for name in resources])

    def amounts(self, requested: Ints, entries: Ints) -> Ints:
        """What each of these entries takes, given what `requested` returned."""
        kinds, counts = self.entries["requests"][entries], self.entries["count"][entries]
        amounts: Ints = requested.take(kinds, axis=1) * counts
        return amounts

    def charged(self, key: FlavorResource) -> Ints:
        """What each candidate is charged of one flavor's resource."""
        return self.charges.row(key).take(self.rows["charges"])


class CandidateCache:
    """The last table that its owner used, so that only gangs that changed since are read again.

    It changes no answer. Threads may share it, since each swaps in a whole table of its own.
    """

    def __init__(self) -> None:
        self._last: tuple[Snapshot, CandidateTable] | None = None

    def table_for(self, snapshot: Snapshot) -> CandidateTable:
        old, table = self._last or (None, None)
        if old and table and old is not snapshot:
            # Pods whose nodes are inferred move as the free room does.
            then, here = (s.inference.located if s.unlocated else {} for s in (old, snapshot))
            stale = {name for name in snapshot.unlocated if then.get(name) is not here.get(name)}
            for was, now in zip(old.running, snapshot.running):
                if was is not now:
                    stale.update(gang.name for gang in {*was.values()} ^ {*now.values()})
            dead = max(len(table.gangs), len(table.charges.numbers)) - len(table.candidates)
            if 2 * len(stale) + dead > len(table.candidates) + 1000:
                table = None  # It is quicker, or leaner, made anew.
            elif stale:
                table = table.refreshed(snapshot, stale)
        if table is None:
            names = [name for shard in snapshot.running for name in shard]
            table = CandidateTable(snapshot, _candidates_named(snapshot, names))
        self._last = snapshot, table
        return table


def _candidates_named(snapshot: Snapshot, names: Iterable[str]) -> Iterator[Candidate]:
    for gang in filter(None, map(snapshot.gangs.get, sorted(names))):
        yield from candidates_of(snapshot, gang)


def _columns(rows: list[Any], dtype: np.dtype[Any]) -> _Columns:
    table = np.array(rows, dtype)
    return {name: table[name] for name in dtype.names or ()}


_NO_ROWS, _NO_ENTRIES = _columns([], _ROW), _columns([], _ENTRY)


def _joined(a: _Columns, b: _Columns) -> _Columns:
    return {name: np.concatenate([column, b[name]]) for name, column in a.items()}
