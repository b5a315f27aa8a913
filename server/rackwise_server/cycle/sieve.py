"""Finds the first waiting gang that might start, and puts to sleep those that surely cannot.

The first gang in order is held against its headroom. Headroom only shrinks with priority, so if it
fails, so does every gang behind it that needs as much. Those are ruled out together, and the next
that is left is tried. A deep backlog thus costs a few vector operations, and no plans.
"""

from collections.abc import Iterator
from math import inf

import numpy as np

from ..model.objects import VictimRule
from ..model.values import Floats, Ints, Mask
from ..state.snapshot import Snapshot
from .backlog import (
    AMOUNTS,
    COUNT,
    PRIORITY,
    SINCE,
    WAKES_ON,
    ClassTable,
    EquivalenceClass,
    Event,
    Minimum,
)
from .headroom import Headroom, Room

_FEW_ROWS = 4


def first_hopeful(
    table: ClassTable, headroom: Headroom, now: float, slept: set[Event]
) -> EquivalenceClass | None:
    """The first class that is awake and might start or gather. `slept` gets the others' events."""
    rows, snapshot = table.awake(), headroom.snapshot
    while len(rows):
        first = table.first(rows)
        # Planning a lone newcomer costs about as much as a bound, and says more.
        if not table.profile.resources or (len(rows) == 1 and not first.tried):
            return first
        if _may_gather(snapshot, table, first.row, now):
            return first
        if not (ruled_out := _rule_out(table, rows, first, headroom)):
            return first
        hopeless, event = ruled_out
        if len(rows) > _FEW_ROWS:
            hopeless &= ~_may_gather(snapshot, table, rows, now)
        table.column(WAKES_ON)[rows[hopeless]] = event
        slept.add(event)
        rows = rows[~hopeless]
    return None


def _may_gather(snapshot: Snapshot, table: ClassTable, rows: Ints | int, now: float) -> Mask:
    """Which of these have waited long enough to gather room, and outrank any gang that does."""
    overdue: Mask = table.column(SINCE)[rows] + (snapshot.policy.gather_after or inf) <= now
    root = (queue := snapshot.queues.get(table.profile.queue)) and queue.root
    for rival in snapshot.gathering.values():
        if ((theirs := snapshot.queue_of(rival)) and theirs.root) is root:
            overdue &= table.column(PRIORITY)[rows] > rival.priority
    return overdue


def _rule_out(
    table: ClassTable, rows: Ints, first: EquivalenceClass, headroom: Headroom
) -> tuple[Mask, Event] | None:
    """If the first cannot start: which of the rows cannot, and what could change that."""
    profile, need, width = table.profile, first.minimum, len(table.profile.resources)
    indexes = range(AMOUNTS, AMOUNTS + 2 * width) if len(rows) > _FEW_ROWS else ()
    columns = [table.column(index)[rows] for index in indexes]
    least = tuple(int(column.min()) for column in columns) or need.pod + need.total
    reach = headroom.reach(profile, int(table.column(PRIORITY)[first.row]), least[width:])
    hopeless: Mask = rows == first.row
    limits = headroom.quota(profile, reach)
    if any(total > limit for total, limit in zip(need.total, limits)):
        for column, limit in zip(columns[width:], limits):
            hopeless |= column > limit
        return hopeless, Event.QUOTA_CHANGED
    room = headroom.room(profile, reach, least[:width])
    if room.slots(need.pod) >= need.count:
        return None
    if columns:
        counts = table.column(COUNT)[rows]
        for pod in _probes(need, columns[:width], least[:width], room):
            as_large = counts > room.slots(pod)
            for column, amount, smallest in zip(columns, pod, least):
                as_large &= column >= amount if amount > smallest else True
            hopeless |= as_large
    return hopeless, capacity_event(headroom.snapshot, profile.queue, profile.growing)


def _probes(
    need: Minimum, pods: list[Floats], least: tuple[int, ...], room: Room
) -> Iterator[tuple[int, ...]]:
    """Sizes of pod to count slots for. One resource is usually to blame, so most vary just one."""
    yield least
    if len(room.rows[0]):
        yield need.pod
        for index, column in enumerate(pods):
            sizes = {
                need.pod[index],
                int(column[len(column) // 2]),
                int(np.max(room.rows[index])) + 1,
            }
            for size in sizes:
                if least[index] < size <= column.max():
                    yield *least[:index], size, *least[index + 1 :]


def capacity_event(snapshot: Snapshot, queue_key: str, growing: bool) -> Event:
    """What a gang that lacks room or quota must wait for."""
    # Once another queue borrows, all its work is open to a reclaim: the old as well as the new.
    queue = snapshot.queues.get(queue_key)
    reclaims = queue and len(queue.path) > 1 and queue.spec.reclaim is not VictimRule.NEVER
    # Nobody evicts while gathered room would do, so it may begin to when that is no longer so.
    return (
        Event.USAGE_GREW
        if (reclaims and not growing) or snapshot.gathering
        else Event.CAPACITY_FREED
    )
