"""Shows a gang the room that bookings and reservations leave it, given when it would end.

A booking that starts only after the gang has ended takes nothing from it. Any other takes its room,
less what ends on its nodes before it starts; and its quota, less all that ends in its tree of
queues by then. A reservation that the gang would run into takes its nodes whole. Use rises only
when a booking starts, so the gang fits throughout if it fits now and at each of those times.
"""

from collections.abc import Collection, Iterable, Sequence
from math import inf
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..model.objects import Kind, Reservation
from ..model.selectors import Requirement
from ..model.values import EMPTY, Charges, Mask, listed, show_time
from ..quota.tree import QueueNode
from ..quota.usage import UsageByQueue, with_charges
from ..state.allocation import Footprint
from ..state.backfill import Backfill, BookedQuota
from ..state.gang import Gang
from ..state.snapshot import Draft, Snapshot
from ..state.table import Rows, Table
from ..state.timeline import Ends, Trust, latest_end


def reserved_nodes(snapshot: Snapshot, reservation: Reservation) -> Mask:
    fleet = snapshot.fleet

    def build() -> Mask:
        named = fleet.named(Requirement("metadata.name", "In", reservation.nodes))
        mask: Mask = np.logical_or.reduce([named, *map(fleet.selected, reservation.selectors)])
        return mask

    return fleet.derived((reservation.nodes, reservation.selectors, len(fleet.nodes)), build)


def is_entitled(reservation: Reservation, queue: QueueNode | None) -> bool:
    return queue is not None and any(above.name in reservation.queues for above in queue.path)


def runs_into(reservation: Reservation, start: float, end: Any, grace: float) -> Any:
    """Whether work that runs from `start` to `end` is there once it has begun. It takes arrays."""
    begins, is_known = reservation.start_time, end < inf
    is_near = start + reservation.lead_time > begins
    return (start >= begins) | (is_known & (end + grace > begins)) | ((end == inf) & is_near)


def reservations_against(
    snapshot: Snapshot, queue: QueueNode | None, start: float, end: float
) -> list[Reservation]:
    """Those that keep off their nodes a queue's work that runs from `start` to `end`."""
    found = [
        reservation
        for reservation in snapshot.objects[Kind.RESERVATION].values()
        if start < reservation.end_time and not is_entitled(reservation, queue)
        if runs_into(reservation, start, end, snapshot.policy.end_grace)
    ]
    return sorted(found, key=lambda reservation: (reservation.start_time, reservation.name))


def by_time(bookings: Iterable[Gang]) -> list[Gang]:
    return sorted(bookings, key=lambda booking: (booking.start_by, booking.name))


def root_of(snapshot: Snapshot, gang: Gang) -> str:
    """Its tree of queues. Work with no queue counts as one tree."""
    return queue.root.name if (queue := snapshot.queue_of(gang)) else ""


def ends_in(snapshot: Snapshot, now: float) -> Ends:
    """The ends that the bookings there are may count on."""
    return snapshot.timeline.ends(Trust(now, snapshot.policy.end_grace, True, True))


def change_by(
    snapshot: Snapshot, ends: Ends, root: QueueNode, time: float, bookings: Iterable[Gang]
) -> UsageByQueue:
    """How the use of a tree differs at that time from the projected use, with these bookings."""
    entries: list[tuple[str, Charges, int]]
    entries = [(queue, charges, -1) for queue, charges in ends.charges_by(root, time)]
    entries += [(b.queue, b.booked, 1) for b in bookings if runs_at(snapshot, b, time)]
    return with_charges(EMPTY, snapshot.queues, entries)


def bookings_in(snapshot: Snapshot, root: str) -> list[Gang]:
    return by_time(b for b in snapshot.bookings.values() if root_of(snapshot, b) == root)


def runs_at(snapshot: Snapshot, booking: Gang, time: float) -> bool:
    start = booking.start_by
    return start == time or start < time < latest_end(snapshot.queues, booking, start)


def with_backfill(
    snapshot: Snapshot,
    queue: QueueNode | None,
    now: float,
    end: float,
    *,
    fills: bool = True,
) -> Snapshot:
    """The snapshot for a queue's gang that would run from `now` to `end`.

    Unless it `fills`, a gang leaves every booking all its room.
    """
    closed = reservations_against(snapshot, queue, now, end)
    bookings = by_time(snapshot.bookings.values())
    crossed = [b for b in bookings if not fills or b.start_by < end or b.start_by <= now]
    root = queue and queue.root
    key = root and root.name, len(crossed), *(r.name for r in closed), fills
    if not (bookings or closed):
        return snapshot
    # Only an overrun makes the answer depend on the time itself.
    moment = now if crossed and _may_have_overrun(snapshot, now) else None
    if (view := snapshot.views.get((key, moment))) is None:
        own = [b for b in crossed if root and root_of(snapshot, b) == root.name]
        spare, quotas = list[Footprint](), list[BookedQuota]()
        if crossed and (fills or own):
            ends = ends_in(snapshot, now)
            spare += [_ending_on(snapshot, ends, booking) for booking in crossed] if fills else []
            for b in own:
                assert root
                quotas.append(BookedQuota(b, change_by(snapshot, ends, root, b.start_by, own)))
        draft = Draft(snapshot, snapshot.revision)
        draft.backfill = Backfill(bookings[len(crossed) :], spare, quotas, closed)
        if closed:
            draft.held = _with_closed(snapshot, closed)
        view = snapshot.views[key, moment] = draft.frozen()
    return view


def _may_have_overrun(snapshot: Snapshot, now: float) -> bool:
    return snapshot.timeline.first_end + snapshot.policy.end_grace <= now


def _ending_on(snapshot: Snapshot, ends: Ends, booking: Gang) -> Footprint:
    """The work on a booking's nodes that has ended by its time."""
    nodes, allocations = {a.node for a in booking.held.allocations}, []
    for name in {name for node in nodes for name in snapshot.gangs_on[node]}:
        if (other := snapshot.gangs[name]).charges and ends.of(other) <= booking.start_by:
            allocations += [a for a in other.allocations if a.node in nodes and not a.leaving]
    return Footprint("", allocations, EMPTY)


def closed_nodes(snapshot: Snapshot, reservations: Sequence[Reservation]) -> Mask:
    masks = [reserved_nodes(snapshot, reservation) for reservation in reservations]
    mask: Mask = np.logical_or.reduce([np.zeros(len(snapshot.fleet.nodes), np.bool_), *masks])
    return mask


def _with_closed(snapshot: Snapshot, reservations: Sequence[Reservation]) -> Table:
    """`held`, with all that the reserved nodes have on top. Then no eviction makes room there."""
    mask, held = closed_nodes(snapshot, reservations), snapshot.held
    rows: Rows = {r: held.rows.get(r, 0) + n * mask for r, n in snapshot.allocatable.rows.items()}
    return replace(held, rows={**held.rows, **rows})


def nodes_of(snapshot: Snapshot, holders: Collection[Gang]) -> Mask:
    mask = np.zeros(len(snapshot.fleet.nodes), np.bool_)
    mask[[snapshot.node_ids[a.node] for h in holders for a in h.held.allocations]] = True
    return mask


def describe(reservation: Reservation) -> str:
    purpose = f"for {listed(reservation.queues)}" if reservation.queues else "for maintenance"
    until = f" to {show_time(reservation.end_time)}" if reservation.end_time < inf else " on"
    return (
        f"reservation {reservation.name}, {purpose} from {show_time(reservation.start_time)}{until}"
    )
