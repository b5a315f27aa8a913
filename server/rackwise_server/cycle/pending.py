"""The queued gangs that wait, and which of them are worth a try.

Gangs that ask for the very same share a lot. When its first fails, the whole lot sleeps until
something happens that could change the answer. None of this is stored: a new writer starts with
every lot awake.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum

from sortedcontainers import SortedList

from ..model.objects import Mode, namespace_of
from ..model.reasons import Code, Reason
from ..preemption.candidates import queue_key
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .order import Place, is_growing, queue_position


class Trigger(IntEnum):
    """Each also wakes the lots that sleep on a later one."""

    RESHAPED = 0
    FREED = 1
    CHARGED = 2


@dataclass(eq=False, slots=True)
class EquivalenceClass:
    line: QueueState
    likeness: Hashable
    places: SortedList[Place] = field(default_factory=SortedList)
    asleep: Trigger | None = None
    reason: Reason | None = None


@dataclass(eq=False, slots=True)
class QueueState:
    """One queue."""

    name: str
    places: SortedList[Place] = field(default_factory=SortedList)
    first: Place | None = None
    """For other threads, which may not look into `places`."""
    lots: dict[Hashable, EquivalenceClass] = field(default_factory=dict)
    awake: list[Place] = field(default_factory=list)
    """A heap with the first of each lot that is awake, and some entries that are out of date."""


class PendingQueue:
    def __init__(self) -> None:
        self._lines: dict[str, QueueState] = {}
        self._stirring: dict[str, QueueState] = {}
        self._entries: dict[str, tuple[EquivalenceClass, Place]] = {}
        self._sleeping: dict[Trigger, dict[EquivalenceClass, None]] = {
            trigger: {} for trigger in Trigger
        }
        self.labels: set[str] = set()
        """The node labels that some waiting gang selects by."""

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def update(self, name: str, gang: Gang | None, *, apart: bool = False) -> None:
        """`apart`: its answer is its own, and says nothing of those that ask for the same."""
        entry, key = self._entries.get(name), None
        if gang and _waits(gang):
            key = queue_key(gang), gang if apart else _likeness(gang), queue_position(gang)
        if entry and key == (entry[0].line.name, entry[0].likeness, entry[1]):
            return
        if entry:
            self._remove(name, *entry)
        if gang and key:
            queue, likeness, place = key
            line = self._lines.get(queue) or self._lines.setdefault(queue, QueueState(queue))
            lot = line.lots.get(likeness) or line.lots.setdefault(
                likeness, EquivalenceClass(line, likeness)
            )
            line.places.add(place)
            lot.places.add(place)
            line.first = line.places[0]
            self._entries[name] = lot, place
            self.labels.update(_labels(gang))
            if lot.places[0] is place:  # An older gang may have rights that a newer one lacks.
                self.wake_lot(lot)
            self._stirring[queue] = line

    def _remove(self, name: str, lot: EquivalenceClass, place: Place) -> None:
        line = lot.line
        del self._entries[name]
        was_first = lot.places[0] is place
        lot.places.remove(place)
        line.places.remove(place)
        line.first = line.places[0] if line.places else None
        if not lot.places:
            del line.lots[lot.likeness]
            if lot.asleep is not None:
                del self._sleeping[lot.asleep][lot]
        elif was_first:  # The next has its own time to begin gathering.
            self.wake_lot(lot)
        if line.places:
            self._stirring[line.name] = line
        else:
            del self._lines[line.name]
            self._stirring.pop(line.name, None)
        if not self._entries:
            self.labels.clear()

    def wake(self, trigger: Trigger) -> None:
        for later in Trigger:
            for lot in list(self._sleeping[later]) if later >= trigger else ():
                self.wake_lot(lot)
        if trigger is Trigger.RESHAPED:
            self._stirring.update(self._lines)

    def wake_gang(self, name: str) -> None:
        if entry := self._entries.get(name):
            self.wake_lot(entry[0])

    def wake_lot(self, lot: EquivalenceClass) -> None:
        if lot.asleep is not None:
            del self._sleeping[lot.asleep][lot]
            lot.asleep = None
        line = self._stirring[lot.line.name] = lot.line
        heapq.heappush(line.awake, lot.places[0])
        if len(line.awake) > 2 * len(line.lots) + 16:
            line.awake = sorted(lot.places[0] for lot in line.lots.values() if lot.asleep is None)

    def put_to_sleep(self, name: str, until: Trigger, reason: Reason) -> None:
        lot, _ = self._entries[name]
        if lot.asleep is not None:
            del self._sleeping[lot.asleep][lot]
        lot.asleep, lot.reason = until, reason
        self._sleeping[until][lot] = None

    def heads(self, snapshot: Snapshot) -> list[Gang]:
        """For each queue, the gang to try next, if it has one."""
        heads = []
        for name, line in list(self._stirring.items()):
            place = line.first if is_strict(snapshot, name) else self._first_awake(line)
            if place and self._entries[place[-1]][0].asleep is None:
                heads.append(snapshot.gangs[place[-1]])
            else:
                del self._stirring[name]
        return heads

    def _first_awake(self, line: QueueState) -> Place | None:
        while line.awake:
            lot, _ = self._entries.get(line.awake[0][-1], (None, None))
            if lot and lot.line is line and lot.asleep is None and lot.places[0] == line.awake[0]:
                return line.awake[0]
            heapq.heappop(line.awake)
        return None

    def reason(self, snapshot: Snapshot, name: str) -> Reason | None:
        """May be called from any thread."""
        if (entry := self._entries.get(name)) is None:
            return None
        lot, place = entry
        if is_strict(snapshot, lot.line.name) and (first := lot.line.first) and first != place:
            return behind(first[-1], lot.line.name)
        return lot.reason


def behind(first: str, queue: str) -> Reason:
    return Reason(Code.BEHIND_IN_QUEUE, f"{first} is ahead of it in queue {queue}, which is strict")


def is_strict(snapshot: Snapshot, queue: str) -> bool:
    account = snapshot.accounts.get(queue)
    return bool(account and account.queue.strict_fifo)


def _waits(gang: Gang) -> bool:
    spec = gang.spec
    if spec.mode is not Mode.QUEUED or not gang.waiting or spec.paused:
        return False
    # A rigid gang that was admitted in part has made do with that.
    return spec.elastic or not spec.pod_sets or not is_growing(gang)


def _likeness(gang: Gang) -> Hashable:
    """All that an answer depends on, but for its age."""
    spec = gang.spec
    if gang.seats or gang.held or spec.sub_groups:
        return gang
    pods = Counter((gang.set_of(pod), pod.requests, pod.template) for pod in gang.unseated)
    ranked = any(template and template.slices for _, _, template in pods)
    return (
        spec.scheduling_key(),
        namespace_of(gang.name),
        gang.priority,
        gang.never_preempts,
        spec.preempts_above_minimum,
        spec.strategy,
        gang if ranked else frozenset(pods.items()),
    )


def _labels(gang: Gang) -> Iterable[str]:
    templates = {pod.template for pod in gang.unseated if pod.template}
    for pod_set in (*gang.spec.pod_sets, *templates):
        yield from pod_set.filters.node_selector
        yield from (need.key for term in pod_set.filters.affinity for need in term.labels)
