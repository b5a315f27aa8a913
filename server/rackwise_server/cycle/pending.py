"""The queued gangs that wait, and which of them are worth a try.

Gangs that ask for the very same form an equivalence class. When its first fails, the whole class
sleeps until something happens that could change the answer. None of this is stored: a new writer
starts with every class awake.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable
from enum import IntEnum

from msgspec import Struct, field
from sortedcontainers import SortedList

from ..constraints.node_filters import CONSTRAINTS
from ..model.objects import Mode, namespace_of
from ..model.reasons import Code, Reason
from ..placement.demand import pod_sets_of
from ..state.gang import Gang, QueuePosition
from ..state.snapshot import Snapshot


class Event(IntEnum):
    """What a sleeping class waits for. Each also wakes those that wait for a later one."""

    CONFIG_CHANGED = 0
    CAPACITY_FREED = 1
    USAGE_GREW = 2


class EquivalenceClass(Struct, eq=False):
    """Gangs of one queue that would get the same answer, so that only the first is tried."""

    queue: QueueState
    key: Hashable
    positions: SortedList[QueuePosition] = field(default_factory=SortedList)
    wakes_on: Event | None = None
    """None while it is awake."""


class QueueState(Struct, eq=False):
    """The waiting gangs of one queue."""

    name: str
    positions: SortedList[QueuePosition] = field(default_factory=SortedList)
    classes: dict[Hashable, EquivalenceClass] = {}
    awake: list[QueuePosition] = []
    """A heap with the first of each class that is awake, and some entries that are out of date."""


class PendingQueue:
    """Every queue's waiting gangs."""

    def __init__(self) -> None:
        self._queues: dict[str, QueueState] = {}
        self._active: dict[str, QueueState] = {}
        """The queues that may have a class awake."""
        self._entries: dict[str, tuple[EquivalenceClass, QueuePosition]] = {}
        self._sleeping: dict[Event, dict[EquivalenceClass, None]] = {event: {} for event in Event}
        self.labels: set[str] = set()
        """The node labels that some waiting gang selects by."""

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, gang: Gang, *, apart: bool = False) -> None:
        """Adds or updates the gang. With `apart` it gets a class of its own."""
        name, key, position = (
            gang.queue_key,
            gang if apart else equivalence_key(gang),
            gang.position(),
        )
        if entry := self._entries.get(gang.name):
            if (name, key, position) == (entry[0].queue.name, entry[0].key, entry[1]):
                return
            self.remove(gang.name)
        queue = self._queues.get(name) or self._queues.setdefault(name, QueueState(name))
        alike = queue.classes.get(key) or queue.classes.setdefault(
            key, EquivalenceClass(queue, key)
        )
        queue.positions.add(position)
        alike.positions.add(position)
        self._entries[gang.name], self._active[name] = (alike, position), queue
        for pod_set in pod_sets_of(gang):
            self.labels.update(*(each.wakes_on(pod_set.filters) for each in CONSTRAINTS))
        if alike.positions[0] is position:  # An older gang may have rights that a newer one lacks.
            self._wake_class(alike)

    def remove(self, name: str) -> None:
        if (entry := self._entries.pop(name, None)) is None:
            return
        (alike, position), queue = entry, entry[0].queue
        was_first = alike.positions[0] is position
        alike.positions.remove(position)
        queue.positions.remove(position)
        if not alike.positions:
            del queue.classes[alike.key]
            self._set_wakes_on(alike, None)
        elif was_first:  # The next has its own time to begin gathering.
            self._wake_class(alike)
        self._active[queue.name] = queue
        if not queue.positions:
            del self._queues[queue.name], self._active[queue.name]
        if not self._entries:
            self.labels.clear()

    def wake(self, event: Event) -> None:
        for later in Event:
            for alike in list(self._sleeping[later]) if later >= event else ():
                self._wake_class(alike)
        if event is Event.CONFIG_CHANGED:
            self._active.update(self._queues)

    def wake_gang(self, name: str) -> None:
        if entry := self._entries.get(name):
            self._wake_class(entry[0])

    def _wake_class(self, alike: EquivalenceClass) -> None:
        self._set_wakes_on(alike, None)
        queue = self._active[alike.queue.name] = alike.queue
        heapq.heappush(queue.awake, alike.positions[0])
        if len(queue.awake) > 2 * len(queue.classes) + 16:
            queue.awake = sorted(
                c.positions[0] for c in queue.classes.values() if c.wakes_on is None
            )

    def put_to_sleep(self, name: str, until: Event) -> None:
        self._set_wakes_on(self._entries[name][0], until)

    def _set_wakes_on(self, alike: EquivalenceClass, event: Event | None) -> None:
        if alike.wakes_on is not None:
            del self._sleeping[alike.wakes_on][alike]
        if event is not None:
            self._sleeping[event][alike] = None
        alike.wakes_on = event

    def first_in(self, queue: str) -> str | None:
        return found.positions[0][-1] if (found := self._queues.get(queue)) else None

    def heads(self, snapshot: Snapshot) -> list[Gang]:
        """For each queue, the gang to try next, if it has one."""
        heads = []
        for name, queue in list(self._active.items()):
            first = queue.positions[0] if is_strict(snapshot, name) else self._first_awake(queue)
            if first and self._entries[first[-1]][0].wakes_on is None:
                heads.append(snapshot.gangs[first[-1]])
            else:
                del self._active[name]
        return heads

    def _first_awake(self, queue: QueueState) -> QueuePosition | None:
        while queue.awake:
            alike, _ = self._entries.get((first := queue.awake[0])[-1], (None, None))
            awake = alike and alike.queue is queue and alike.wakes_on is None
            if alike and awake and alike.positions[0] == first:
                return first
            heapq.heappop(queue.awake)
        return None


def behind(first: str, queue: str) -> Reason:
    return Reason(Code.BEHIND_IN_QUEUE, f"{first} is ahead of it in queue {queue}, which is strict")


def is_strict(snapshot: Snapshot, queue: str) -> bool:
    return (found := snapshot.queues.get(queue)) is not None and found.spec.strict_fifo


def is_queued(gang: Gang) -> bool:
    """Whether the cycle should find room for more of its pods."""
    spec = gang.spec
    if spec.mode is not Mode.QUEUED or not gang.waiting or spec.paused:
        return False
    # A rigid gang that was admitted in part has made do with that.
    return spec.elastic or not spec.pod_sets or not gang.is_growing()


def equivalence_key(gang: Gang) -> Hashable:
    """All that a plan for the gang depends on, but for its age and its history."""
    spec = gang.spec
    if gang.allocations or gang.standing.hold or spec.sub_groups:
        return gang
    pods = Counter((gang.set_of(pod), pod.requests, pod.template) for pod in gang.unplaced)
    if any(template and template.slices for _, _, template in pods):
        return gang
    rights = gang.priority, gang.never_preempts, spec.preempts_above_minimum
    return (
        spec.scheduling_key(),
        namespace_of(gang.name),
        rights,
        spec.strategy,
        frozenset(pods.items()),
    )
