"""Waiting gangs as columns, so that thousands can be ruled out or woken in one step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from enum import IntEnum
from functools import reduce
from math import inf

import numpy as np
from msgspec import Struct

from ..model.objects import NO_FILTERS, Filters, Level
from ..model.selectors import Toleration
from ..model.values import PODS, Floats, Ints, Mask, Resources
from ..state.gang import Gang, QueuePosition

_EXACT = 2**53
"""Larger amounts count as this, which a float holds exactly and which is still a lower bound."""
_FEW_ROWS = 16
_ANY_NODE = Filters(tolerations=(Toleration(operator="Exists"),))


class Event(IntEnum):
    """What a class that sleeps is waiting for."""

    NOTHING = 0
    """It is awake."""
    CONFIG_CHANGED = 1
    NODES_CHANGED = 2
    CAPACITY_FREED = 3
    USAGE_GREW = 4
    QUOTA_CHANGED = 5
    """The use of its own tree of queues, either way."""
    PODS_CHANGED = 6
    """Anything at all. A pod that comes, or a node that goes, can meet an affinity or a spread."""


class Profile(Struct, frozen=True):
    """What decides the room and quota that gangs could have, but for their priority."""

    queue: str
    resources: tuple[str, ...] = ()
    """Empty for gangs that no bound applies to."""
    filters: Filters = NO_FILTERS
    required: Level | None = None
    growing: bool = False
    never_preempts: bool = False


class Minimum(Struct, frozen=True):
    """A lower bound on what a gang needs to start, by the resources of its profile."""

    pod: tuple[int, ...] = ()
    count: int = 0
    """It needs at least this many pods that each take `pod` or more."""
    total: tuple[int, ...] = ()


def minimum_of(gang: Gang, *, with_hold: bool = False) -> tuple[Profile, Minimum]:
    """Each pod that it needs is counted as its pod set's, or else as the least of all its pods."""
    members, floors, growing = gang.members(), gang.set_minimums(), gang.is_growing()
    # A holder has room of its own, and a running gang's new pod may evict one of its old ones.
    short_set = any(members.get(name, 0) < floor for name, floor in floors.items())
    holds = gang.standing.hold and not with_hold
    if holds or gang.lacks_pods() or (growing and (gang.unplaced or short_set)):
        return Profile(gang.queue_key), Minimum()
    runs: list[tuple[int, Resources, Filters]] = [
        (max(0, floors[s.name] - members.get(s.name, 0)), s.requests, s.filters)
        for s in gang.spec.pod_sets
    ]
    kinds = Counter(
        (p.requests, p.template.filters if p.template else NO_FILTERS) for p in gang.unplaced
    )
    runs += [(0, *kind) for kind in kinds]
    resources = (*sorted({resource for _, requests, _ in runs for resource in requests}), PODS)
    pods = [tuple(min(_EXACT, of.get(r, int(r == PODS))) for r in resources) for _, of, _ in runs]
    counts, smallest = [run[0] for run in runs], reduce(lambda a, b: tuple(map(min, a, b)), pods)
    wanted = max(1, sum(counts), gang.minimum() - sum(members.values()))
    total = [(wanted - sum(counts)) * amount for amount in smallest]
    for count, pod in zip(counts, pods):
        total = [min(_EXACT, so_far + count * amount) for so_far, amount in zip(total, pod)]
    alike = all(filters == runs[0][2] for _, _, filters in runs)
    pod, count, filters = smallest, wanted, runs[0][2] if alike else _ANY_NODE
    if 2 * max(counts) >= wanted:  # Say, the workers beside a small leader.
        main = counts.index(max(counts))
        pod, count, filters = pods[main], counts[main], runs[main][2]
    sets = gang.spec.pod_sets
    required = gang.spec.topology.required or (
        sets[0].topology.required if len(sets) == 1 else None
    )
    profile = Profile(gang.queue_key, resources, filters, required, growing, gang.never_preempts)
    return profile, Minimum(pod, count, tuple(total))


class EquivalenceClass(Struct, eq=False):
    """Gangs of one queue that would get the same answer, so that only the first is tried."""

    key: Hashable
    table: ClassTable
    minimum: Minimum
    gangs: dict[str, Gang] = {}
    positions: list[QueuePosition] = []
    """A heap. Its first entry is always current, and later ones may be of gangs that have left."""
    row: int = -1
    tried: bool = False
    viable: bool = False
    """It is known that it could start if all other work ended."""


WAKES_ON, PRIORITY, CREATED, SINCE, LIMIT, END, COUNT, AMOUNTS = range(8)
"""The columns of a ClassTable. `pod` and then `total` begin at the last."""


class Selection(Struct, frozen=True):
    """Some rows of a ClassTable, with their part of each column."""

    rows: Ints
    columns: Floats

    def only(self, row: int) -> Selection:
        return self.without(self.rows != row)

    def without(self, unwanted: Mask) -> Selection:
        kept = (~unwanted).nonzero()[0]
        return Selection(self.rows[kept], self.columns.take(kept, axis=1))


class ClassTable:
    """The classes of one profile, a row for each."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.classes: list[EquivalenceClass] = []
        self._columns: Floats = np.zeros((AMOUNTS + 2 * len(profile.resources), 4))
        self._names = np.zeros(4, object)

    def column(self, index: int) -> Floats:
        column: Floats = self._columns[index, : len(self.classes)]
        return column

    def write(self, alike: EquivalenceClass, first: Gang) -> None:
        """Adds the class if it is new, and notes its first gang. It is then awake."""
        if alike.row < 0:
            alike.row = len(self.classes)
            self.classes.append(alike)
            if alike.row == len(self._names):
                self._columns = np.concatenate([self._columns, self._columns], axis=1)
                self._names = np.concatenate([self._names, self._names])
        least, since = alike.minimum, inf if self.profile.growing else first.waiting_since
        # A gang that runs has begun to use up its limit, so it counts as about to end.
        times = 0.0 if first.charges else first.spec.time_limit, first.spec.end_time
        values = Event.NOTHING, first.priority, first.created, since, *times, least.count
        self._columns[:, alike.row] = *values, *least.pod, *least.total
        self._names[alike.row] = first.name

    def remove(self, alike: EquivalenceClass) -> None:
        if (last := self.classes.pop()) is not alike:
            self._columns[:, alike.row] = self._columns[:, last.row]
            self._names[alike.row] = self._names[last.row]
            self.classes[alike.row], last.row = last, alike.row

    def put_to_sleep(self, rows: Ints, until: Event) -> None:
        """The rows must be distinct."""
        self.column(WAKES_ON)[rows if len(rows) < len(self.classes) else slice(None)] = until

    def awake(self) -> Selection:
        size = len(self.classes)
        everyone = Selection(np.arange(size), self._columns[:, :size])
        asleep = everyone.columns[WAKES_ON] > 0
        return everyone.without(asleep) if asleep.any() else everyone

    def first(self, among: Selection) -> EquivalenceClass:
        """The first of these classes in queue order."""
        rows = among.rows
        if len(rows) > _FEW_ROWS and self.profile.resources:
            priorities = among.columns[PRIORITY]
            highest = (priorities == priorities.max()).nonzero()[0]
            created = among.columns[CREATED][highest]
            rows = rows[highest[created == created.min()]]
            return self.classes[int(rows[self._names[rows].argmin()])]
        some: list[EquivalenceClass] = [self.classes[row] for row in rows.tolist()]
        return min(some, key=lambda c: c.positions[0])
