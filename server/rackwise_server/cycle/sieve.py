"""Finds the first waiting gang that might start, and puts to sleep those that surely cannot.

The first gang in order is held against its headroom. Headroom only shrinks with priority, so if it
fails, so does every gang behind it that needs as much. Those are ruled out together, and the next
that is left is tried. A deep backlog thus costs a few vector operations, and no plans.
"""

from collections.abc import Iterator
from math import inf
from operator import le

import numpy as np

from ..model.objects import VictimRule
from ..model.values import Floats, Mask
from ..planner.moves import free_in_all
from ..state.snapshot import Snapshot
from .backlog import (
    AMOUNTS,
    COUNT,
    PRIORITY,
    SINCE,
    ClassTable,
    EquivalenceClass,
    Event,
    Minimum,
    Profile,
    Selection,
)
from .headroom import NOBODY, Headroom, Room
from .moving import may_move


def first_hopeful(
    table: ClassTable, headroom: Headroom, now: float, slept: set[Event]
) -> EquivalenceClass | None:
    """The first class that is awake and might start or gather. `slept` gets the others' events."""
    left, profile = table.awake(), table.profile
    while len(left.rows):
        first = table.first(left)
        # Planning a lone newcomer costs about as much as a bound, and says more.
        if not profile.resources or (len(left.rows) == 1 and not first.tried):
            return first
        if _might_fit_now(profile, first.minimum, headroom):
            return first
        is_first = left.rows == first.row
        exempt = _may_gather(headroom.snapshot, profile, left, now)
        if may_move(headroom.snapshot) and not profile.growing:
            exempt |= _has_enough_in_all(profile, left, headroom)
        if (exempt & is_first).any() or not (ruled_out := _rule_out(left, first, headroom)):
            return first
        hopeless, event = (ruled_out[0] | is_first) & ~exempt, ruled_out[1]
        slept.add(event)
        if hopeless.all():
            table.put_to_sleep(left.rows, event)
            break
        table.put_to_sleep(left.rows[hopeless], event)
        left = left.without(hopeless)
    return None


def _might_fit_now(profile: Profile, need: Minimum, headroom: Headroom) -> bool:
    """Whether it might start with no victim, which is much the quicker to tell."""
    return (
        all(map(le, need.pod, headroom.most_free(profile.resources)))
        and all(map(le, need.total, headroom.quota(profile, NOBODY)))
        and headroom.room(profile, NOBODY, need.pod).slots(need.pod) >= need.count
    )


def _may_gather(snapshot: Snapshot, profile: Profile, among: Selection, now: float) -> Mask:
    """Which of these have waited long enough to gather room, and outrank any gang that does."""
    overdue: Mask = among.columns[SINCE] + (snapshot.policy.gather_after or inf) <= now
    root = (queue := snapshot.queues.get(profile.queue)) and queue.root
    for rival in snapshot.gathering.values():
        if ((theirs := snapshot.queue_of(rival)) and theirs.root) is root:
            overdue &= among.columns[PRIORITY] > rival.priority
    return overdue


def _has_enough_in_all(profile: Profile, among: Selection, headroom: Headroom) -> Mask:
    """Which of these have the quota, and would have the room if what is free came together."""
    most = [free_in_all(headroom.snapshot, resource) for resource in profile.resources]
    most = list(map(min, most, headroom.quota(profile, NOBODY) or most))
    totals = among.columns[AMOUNTS + len(most) :]
    enough: Mask = np.logical_and.reduce(totals <= np.array(most)[:, None])
    return enough


def _rule_out(
    among: Selection, first: EquivalenceClass, headroom: Headroom
) -> tuple[Mask, Event] | None:
    """If the first cannot start: which others cannot either, and what could change that."""
    need, amounts = first.minimum, among.columns[AMOUNTS:]
    own = need.pod + need.total
    least = tuple(map(int, amounts.min(axis=1).tolist())) if len(among.rows) > 1 else own
    if found := _beyond_headroom(among, first, least, headroom):
        return found
    # A gang that asks for more has fewer grounds to reclaim, so the first may be hopeless alone.
    alone = least != own and first.table.profile.queue
    if alone and (found := _beyond_headroom(among.only(first.row), first, own, headroom)):
        return among.rows == first.row, found[1]
    return None


def _beyond_headroom(
    among: Selection, first: EquivalenceClass, least: tuple[int, ...], headroom: Headroom
) -> tuple[Mask, Event] | None:
    """As `_rule_out`, by the headroom of a gang with the first's priority and the `least` needs."""
    table, need, width = first.table, first.minimum, len(first.minimum.pod)
    profile, amounts = table.profile, among.columns[AMOUNTS:]
    reach = headroom.reach(profile, int(table.column(PRIORITY)[first.row]), least[width:])
    limits = headroom.quota(profile, reach)
    if not all(map(le, need.total, limits)):
        too_much: Mask = np.logical_or.reduce(amounts[width:] > np.array(limits)[:, None])
        return too_much, Event.QUOTA_CHANGED
    room = headroom.room(profile, reach, least[:width])
    if room.slots(need.pod) >= need.count:
        return None
    hopeless = np.zeros(len(among.rows), np.bool_)
    for pod in _probes(need, amounts[:width], least[:width], room):
        as_large = among.columns[COUNT] > room.slots(pod)
        for column, amount, smallest in zip(amounts, pod, least):
            if amount > smallest:
                as_large &= column >= amount
        hopeless |= as_large
    return hopeless, capacity_event(headroom.snapshot, profile.queue, profile.growing)


def _probes(
    need: Minimum, pods: Floats, least: tuple[int, ...], room: Room
) -> Iterator[tuple[int, ...]]:
    """Sizes of pod to count slots for. One resource is usually to blame, so most vary just one."""
    yield least
    if len(room.rows[0]):
        yield need.pod
        for index, (column, largest) in enumerate(zip(pods, pods.max(axis=1))):
            too_large = int(room.rows[index].max()) + 1
            # A resource of which the roomiest node has plenty is not the one to blame.
            if too_large <= largest * need.count:
                for size in {need.pod[index], int(column[len(column) // 2]), too_large}:
                    if least[index] < size <= largest:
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
