"""The queued gangs that wait, and which of them is worth a try next.

Gangs that ask for the very same form an equivalence class, of which only the first is tried. A
class that fails, or that the sieve rules out, sleeps until an event that could help it. None of
this is stored: a new writer starts with every class awake.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from heapq import heappop, heappush
from math import inf

from msgspec import Struct, field
from sortedcontainers import SortedList

from ..constraints.node_filters import CONSTRAINTS
from ..lifecycle.bookings import may_evict_overruns
from ..model.objects import Mode, namespace_of
from ..model.reasons import Code, Reason
from ..placement.demand import pod_sets_of
from ..preemption.candidates import CandidateCache
from ..quota.tree import QueueNode
from ..state.gang import Gang, QueuePosition
from ..state.snapshot import Snapshot
from .backlog import SINCE, WAKES_ON, ClassTable, EquivalenceClass, Event, Profile, minimum_of
from .headroom import Headroom
from .order import QueueOrder
from .sieve import first_hopeful

_ALSO_WAKES = {
    Event.CONFIG_CHANGED: tuple(Event),
    Event.NODES_CHANGED: tuple(event for event in Event if event >= Event.NODES_CHANGED),
    Event.CAPACITY_FREED: (Event.CAPACITY_FREED, Event.USAGE_GREW, Event.PODS_CHANGED),
    Event.USAGE_GREW: (Event.USAGE_GREW, Event.PODS_CHANGED),
    Event.PODS_CHANGED: (Event.PODS_CHANGED,),
}


class QueueState(Struct, eq=False):
    """The waiting gangs of one queue."""

    name: str
    positions: "SortedList[QueuePosition]" = field(default_factory=SortedList)
    classes: dict[Hashable, EquivalenceClass] = {}
    tables: dict[Profile, ClassTable] = {}
    awake: dict[ClassTable, None] = {}
    """The tables that may have a class awake."""
    headroom: Headroom | None = None
    """What its head was last held against."""


class PendingQueue:
    """Every queue's waiting gangs. Unless `sifts`, every class that is awake is tried."""

    def __init__(self, *, sifts: bool = True) -> None:
        self._sifts = sifts
        self.sifted = 0
        """How often it has looked for the first of a table."""
        self._queues: dict[str, QueueState] = {}
        self._entries: dict[str, tuple[EquivalenceClass, QueuePosition]] = {}
        self._stale: dict[str, None] = {}
        """The queues whose head must be found again."""
        self._order = QueueOrder()
        self._unchecked: dict[str, Gang] = {}
        """By queue, the heads that are not known to be viable."""
        self._headroom: Headroom | None = None
        self._sleepers: dict[Event, dict[str, dict[ClassTable, None]]]
        self._sleepers = {event: defaultdict(dict) for event in Event}
        """By event, and for a change of quota also by the root of the tree of queues."""
        self._oldest = inf
        """The longest wait that has yet to reach `gather_after` began no earlier than this."""
        self.labels: set[str] = set()
        """The node labels that some waiting gang selects by."""

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, gang: Gang, *, apart: bool = False) -> None:
        """Adds or updates the gang. With `apart` it gets a class of its own."""
        name, position = gang.queue_key, gang.position()
        key = gang if apart else equivalence_key(gang)
        if entry := self._entries.get(gang.name):
            if (name, key, position) == (entry[0].table.profile.queue, entry[0].key, entry[1]):
                entry[0].gangs[gang.name] = gang
                return
            self.remove(gang.name)
        queue = self._queues.get(name) or self._queues.setdefault(name, QueueState(name))
        if (alike := queue.classes.get(key)) is None:
            profile, minimum = minimum_of(gang)
            if (table := queue.tables.get(profile)) is None:
                table = queue.tables[profile] = ClassTable(profile)
            alike = queue.classes[key] = EquivalenceClass(key, table, minimum)
            for pod_set in () if gang.lacks_pods() else pod_sets_of(gang):
                self.labels.update(*(each.wakes_on(pod_set.filters) for each in CONSTRAINTS))
        queue.positions.add(position)
        heappush(alike.positions, position)
        alike.gangs[gang.name], self._entries[gang.name] = gang, (alike, position)
        self._stale[name] = None
        if alike.positions[0] is position:  # An older gang may have rights that a newer one lacks.
            self._lead(alike)

    def remove(self, name: str) -> None:
        if (entry := self._entries.pop(name, None)) is None:
            return
        (alike, position), table = entry, entry[0].table
        queue, was_first = self._queues[table.profile.queue], alike.positions[0] is position
        queue.positions.remove(position)
        del alike.gangs[name]
        self._stale[queue.name] = None
        if alike.gangs:
            while (
                self._entries.get(alike.positions[0][-1], (None, None))[1] is not alike.positions[0]
            ):
                heappop(alike.positions)
            if was_first:  # The next has its own time to begin gathering.
                self._lead(alike)
            return
        del queue.classes[alike.key]
        table.remove(alike)
        if not table.classes:
            del queue.tables[table.profile]
            queue.awake.pop(table, None)
            for tables in (t for by_root in self._sleepers.values() for t in by_root.values()):
                tables.pop(table, None)
        if not queue.positions:
            del self._queues[queue.name]
        if not self._entries:
            self.labels.clear()

    def mark_all_tried(self) -> None:
        """Marks every class as tried, so that each goes through the sieve before it is planned."""
        for alike, _ in self._entries.values():
            alike.tried = True

    def _lead(self, alike: EquivalenceClass) -> None:
        """Wakes a class that has a new first gang."""
        first = alike.gangs[alike.positions[0][-1]]
        alike.table.write(alike, first)
        self._oldest = min(self._oldest, first.waiting_since)
        self._stir(alike.table)

    def _stir(self, table: ClassTable) -> None:
        self._queues[table.profile.queue].awake[table] = self._stale[table.profile.queue] = None

    def wake(self, event: Event) -> None:
        """Wakes the classes that wait for this event, or for any that it implies."""
        for implied in _ALSO_WAKES[event]:
            for root in list(self._sleepers[implied]):
                self._wake(implied, root)
        if event is Event.CONFIG_CHANGED:
            self._stale |= dict.fromkeys(self._queues)

    def usage_changed(self, queues: Iterable[QueueNode]) -> None:
        """Wakes the classes that wait for quota in these queues' trees."""
        for queue in queues:
            self._wake(Event.QUOTA_CHANGED, queue.root.name)
            if queue.name in self._queues:  # Its share, and so its place in the order, has moved.
                self._stale[queue.name] = None
            self._order.usage_changed(queue)

    def _wake(self, event: Event, root: str) -> None:
        for table in self._sleepers[event].pop(root, ()):
            column = table.column(WAKES_ON)
            column[column == event] = Event.NOTHING
            self._stir(table)

    def wake_gang(self, name: str) -> None:
        if entry := self._entries.get(name):
            entry[0].table.column(WAKES_ON)[entry[0].row] = Event.NOTHING
            self._stir(entry[0].table)

    def wake_overdue(self, now: float, gather_after: float) -> None:
        """Wakes the classes that have come to wait long enough to gather room."""
        if now < self._oldest + gather_after:
            return
        oldest, self._oldest = self._oldest, inf
        for table in (table for queue in self._queues.values() for table in queue.tables.values()):
            since, wakes_on = table.column(SINCE), table.column(WAKES_ON)
            overdue = since + gather_after <= now
            self._oldest = min(self._oldest, since.min(initial=inf, where=~overdue))
            if (due := overdue & (since >= oldest) & (wakes_on > Event.NODES_CHANGED)).any():
                wakes_on[due] = Event.NOTHING
                self._stir(table)

    def next_overdue(self, gather_after: float) -> float:
        return float(self._oldest + gather_after)

    def put_to_sleep(self, snapshot: Snapshot, name: str, until: Event) -> None:
        alike = self._entries[name][0]
        alike.table.column(WAKES_ON)[alike.row], alike.tried = until, True
        self._stale[alike.table.profile.queue] = None
        self._note_sleepers(snapshot, alike.table, until)

    def _note_sleepers(self, snapshot: Snapshot, table: ClassTable, until: Event) -> None:
        root = (
            snapshot.queues[table.profile.queue].root.name if until is Event.QUOTA_CHANGED else ""
        )
        self._sleepers[until][root][table] = None

    def first_in(self, queue: str) -> str | None:
        return found.positions[0][-1] if (found := self._queues.get(queue)) else None

    def headroom(self, snapshot: Snapshot, now: float, candidates: CandidateCache) -> Headroom:
        if not (self._headroom and self._headroom.is_for(snapshot, now)):
            self._headroom = Headroom(snapshot, candidates, now)
        return self._headroom

    def next(self, snapshot: Snapshot, now: float, candidates: CandidateCache) -> Gang | None:
        """The gang to try: of each queue's first that might start, the first between queues."""
        while True:
            if self._stale:
                self.headroom(snapshot, now, candidates)
            for name in self._stale:
                queue = self._queues.get(name)
                self._order.put(name, head := self._head(queue, snapshot) if queue else None)
                if head and not (head.standing.hold or self._entries[head.name][0].viable):
                    self._unchecked[name] = head
                else:
                    self._unchecked.pop(name, None)
            self._stale.clear()
            if (gang := self._order.first(snapshot, now)) is None:
                return None
            if (seen := self._queues[gang.queue_key].headroom) and seen.snapshot is snapshot:
                return gang
            self._stale[gang.queue_key] = None  # Others may have taken its room since.

    def unchecked_rival(self, first: Gang) -> Gang | None:
        """A head that has just lost to `first`, and is not known to be viable."""
        return next((head for head in self._unchecked.values() if head is not first), None)

    def note_viable(self, gang: Gang) -> None:
        self._entries[gang.name][0].viable = True
        del self._unchecked[gang.queue_key]

    def _head(self, queue: QueueState, snapshot: Snapshot) -> Gang | None:
        queue.headroom = headroom = self._headroom
        assert headroom
        if is_strict(snapshot, queue.name):
            alike = self._entries[queue.positions[0][-1]][0]
            asleep = alike.table.column(WAKES_ON)[alike.row]
            return None if asleep else snapshot.gangs[queue.positions[0][-1]]
        firsts = []
        for table in list(queue.awake):
            slept: set[Event] = set()
            self.sifted += 1
            if self._sifts:
                first = first_hopeful(table, headroom, slept)
            else:
                first = table.first(awake) if len((awake := table.awake()).rows) else None
            if first:
                firsts.append(first.positions[0])
            else:
                del queue.awake[table]
            for event in slept:
                self._note_sleepers(snapshot, table, event)
        return snapshot.gangs[min(firsts)[-1]] if firsts else None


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
    if gang.allocations or gang.standing.hold or spec.sub_groups or gang.lacks_pods():
        return gang
    pods = Counter((gang.set_of(p), p.requests, p.template, p.labels) for p in gang.unplaced)
    if any(template and template.slices for _, _, template, _ in pods):
        return gang
    rights = (
        gang.priority,
        gang.never_preempts,
        spec.preempts_above_minimum,
        may_evict_overruns(gang),
    )
    return (
        spec.scheduling_key(),
        namespace_of(gang.name),
        rights,
        (spec.strategy, spec.time_limit, spec.end_time),
        frozenset(pods.items()),
    )
