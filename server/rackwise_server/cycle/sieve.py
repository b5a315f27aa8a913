"""Finds the first waiting gang that might start, and puts to sleep those that surely cannot.

The first gang in order is held against its headroom. Headroom only shrinks with priority, so if it
fails, so does every gang behind it that needs as much. Those are ruled out together, and the next
that is left is tried. A deep backlog thus costs a few vector operations, and no plans.
"""

from collections.abc import Iterator
from math import inf
from operator import le

import numpy as np

from ..model.objects import Kind, VictimRule
from ..model.values import Floats, Mask
from ..planner.backfill import reservations_against, runs_into
from ..planner.moves import free_in_all
from ..preemption.policy import outranks_anyone
from ..state.endings import root_of
from ..state.snapshot import Snapshot
from .backlog import (
    AMOUNTS,
    COUNT,
    END,
    LIMIT,
    PRIORITY,
    SINCE,
    ClassTable,
    EquivalenceClass,
    Event,
    Minimum,
    Profile,
    Selection,
)
from .booking import books, largest_node, priority_to_book
from .headroom import NOBODY, Headroom, Room
from .moving import may_move


def first_hopeful(
    table: ClassTable, headroom: Headroom, slept: set[Event]
) -> EquivalenceClass | None:
    """The first class that is awake and might start or hold. `slept` gets the others' events."""
    left, profile = table.awake(), table.profile
    while len(left.rows):
        first = table.first(left)
        # Planning a lone newcomer costs about as much as a bound, and says more.
        if not profile.resources or (len(left.rows) == 1 and not first.tried):
            return first
        seen, shorter = _view_of(first, left, headroom)
        if _might_fit_now(profile, first.minimum, seen):
            return first
        if not (ruled_out := _hopeless(left, first, seen, headroom)):
            return first
        hopeless, event = ruled_out
        slept.add(event)
        if shorter is not None:
            hopeless &= ~shorter
        if hopeless.all():
            table.put_to_sleep(left.rows, event)
            break
        table.put_to_sleep(left.rows[hopeless], event)
        left = left.without(hopeless)
    return None


def _view_of(
    first: EquivalenceClass, left: Selection, headroom: Headroom
) -> tuple[Headroom, Mask | None]:
    """The headroom that bookings and reservations leave the first, and which may have more."""
    snapshot, now = headroom.snapshot, headroom.now
    if not (snapshot.bookings or snapshot.objects[Kind.RESERVATION]):
        return headroom, None
    queue = snapshot.queues.get(first.table.profile.queue)
    limits, stops = left.columns[LIMIT], left.columns[END]
    if queue and queue.default_time_limit < inf:
        limits = np.where(limits == inf, queue.default_time_limit, limits)
    ends = np.minimum(now + limits, np.where(stops > now, stops, inf))
    end = float(ends[left.rows == first.row][0])
    times = [booking.start_by for booking in snapshot.bookings.values()]
    others = ends <= max((time for time in times if time < end), default=-inf)
    for reservation in reservations_against(snapshot, queue, now, end):
        others |= ~runs_into(reservation, now, ends, snapshot.policy.end_grace)
    return headroom.ending_at(queue, end), others


def _hopeless(
    among: Selection, first: EquivalenceClass, seen: Headroom, headroom: Headroom
) -> tuple[Mask, Event] | None:
    """If the first can neither start, move others, book nor gather: which others cannot either."""
    snapshot, profile, is_first = headroom.snapshot, first.table.profile, among.rows == first.row
    queue, bounds = snapshot.queues.get(profile.queue), list[tuple[Mask, Headroom]]()
    may_book, exempt = _may_hold(snapshot, profile, among, headroom.now)
    if seen.snapshot.backfill and seen.snapshot.backfill.reservations and exempt[is_first]:
        bounds, exempt = [(exempt, seen.to_gather())], np.zeros_like(exempt)
    if may_move(snapshot) and not profile.growing:
        exempt |= _has_enough_in_all(profile, among, headroom)
    if exempt[is_first] or not (ruled_out := _rule_out(among, first, seen)):
        return None
    hopeless, event = (ruled_out[0] | is_first) & ~exempt, ruled_out[1]
    if may_book is not None and may_book[is_first]:
        priority = int(first.table.column(PRIORITY)[first.row])
        bounds.append((may_book, headroom.to_book(queue, priority)))
    elif may_book is not None:
        hopeless &= ~may_book
    for applies, bound in bounds:
        if not (ruled_out := _rule_out(among, first, bound)):
            return None
        hopeless &= ruled_out[0] | is_first | ~applies
        event = min(event, ruled_out[1])
    return hopeless, event


def _might_fit_now(profile: Profile, need: Minimum, headroom: Headroom) -> bool:
    """Whether it might start with no victim, which is much the quicker to tell."""
    is_small = all(map(le, need.pod, headroom.most_free(profile.resources)))
    return is_small and headroom.admits(profile, need, NOBODY)


def _may_hold(
    snapshot: Snapshot, profile: Profile, among: Selection, now: float
) -> tuple[Mask | None, Mask]:
    """Which of these would book room if they found any, if any would; and which would gather it."""
    overdue: Mask = among.columns[SINCE] + (snapshot.policy.gather_after or inf) <= now
    root, may_book = queue.root.name if (queue := snapshot.queues.get(profile.queue)) else "", None
    if books(snapshot) and not profile.growing:
        largest = np.array([largest_node(snapshot, resource) for resource in profile.resources])
        is_wide = among.columns[AMOUNTS + len(largest) :] > largest[:, None]
        has_turn = among.columns[PRIORITY] > priority_to_book(snapshot, root)
        may_book, overdue = (overdue | is_wide.any(axis=0)) & has_turn, overdue & has_turn
    for rival in snapshot.gathering.values():
        if not rival.booked and root_of(snapshot, rival) == root:
            overdue &= among.columns[PRIORITY] > rival.priority
    return may_book, overdue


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
    priority = int(table.column(PRIORITY)[first.row])
    reach = headroom.reach(profile, priority, least[width:])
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
    return hopeless, capacity_event(headroom.snapshot, profile.queue, priority, profile.growing)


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


def capacity_event(snapshot: Snapshot, queue_key: str, priority: int, growing: bool) -> Event:
    """What a gang that lacks room or quota must wait for."""
    # Once another queue borrows, all its work is open to a reclaim: the old as well as the new.
    queue = snapshot.queues.get(queue_key)
    reclaims = queue and len(queue.path) > 1 and queue.spec.reclaim is not VictimRule.NEVER
    # Nobody evicts while gathered room would do, so it may begin to when that is no longer so.
    if (reclaims and not growing) or snapshot.has_unbooked_gatherers():
        return Event.USAGE_GREW
    if not snapshot.bookings:
        return Event.CAPACITY_FREED
    if outranks_anyone(queue, priority, min(snapshot.running_priorities, default=inf)):
        return Event.USAGE_GREW
    # A booking gives way once its queue would borrow, whatever the rules of reclaim.
    others = (other for other in snapshot.bookings.values() if other.queue != queue_key)
    shares_tree = queue and any(root_of(snapshot, other) == queue.root.name for other in others)
    return Event.USAGE_GREW if shares_tree else Event.CAPACITY_FREED
