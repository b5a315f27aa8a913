"""Shows a gang the room that bookings and reservations leave it, given when it would end.

A booking that starts only after the gang has ended takes nothing from it. Any other takes its room,
less what ends on its nodes before it starts; and its quota, less all that ends in its tree of
queues by then. A reservation that the gang would run into takes its nodes whole. Use rises only
when a booking starts, so the gang fits throughout if it fits now and at each of those times.
"""

from bisect import bisect_left, bisect_right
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
from ..state.backfill import Backfill, BookedQuota
from ..state.capacity import Load
from ..state.endings import Ending, Endings, root_of
from ..state.gang import Gang
from ..state.snapshot import Draft, Snapshot
from ..state.table import Rows, Table
from ..state.timeline import Ends, latest_end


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


def change_by(
    snapshot: Snapshot, ends: Ends, root: QueueNode, time: float, bookings: Iterable[Gang]
) -> UsageByQueue:
    """How the use of a tree differs at that time from the projected use, with these bookings."""
    entries: list[tuple[str, Charges, int]]
    entries = [(queue, charges, -1) for queue, charges in ends.charges_by(root, time)]
    return with_charges(EMPTY, snapshot.queues, entries + _running(snapshot, bookings, time))


def bookings_in(snapshot: Snapshot, root: str) -> list[Gang]:
    return by_time(b for b in snapshot.bookings.values() if root_of(snapshot, b) == root)


def _running(
    snapshot: Snapshot, bookings: Iterable[Gang], time: float
) -> list[tuple[str, Charges, int]]:
    """The charges of the bookings that have started by then, and have not ended."""
    return [
        (b.queue, b.booked, 1)
        for b in bookings
        if b.start_by == time or b.start_by < time < latest_end(snapshot.queues, b, b.start_by)
    ]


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
    has_reservations = snapshot.objects[Kind.RESERVATION]
    closed = reservations_against(snapshot, queue, now, end) if has_reservations else []
    if not (snapshot.bookings or closed):
        return snapshot
    endings = snapshot.endings(now) if snapshot.bookings else Endings()
    root, memo = queue.root.name if queue else "", endings.memo
    if (times := memo.get("times")) is None:
        times = memo["times"] = [ending.booking.start_by for ending in endings.each]
    count = max(bisect_left(times, end), bisect_right(times, now)) if fills else len(times)
    key = root, count, fills, endings.until, *(reservation.name for reservation in closed)
    if (view := snapshot.views.get(key)) is None:
        crossed, passed = endings.each[:count], [e.booking for e in endings.each[count:]]
        if (known := memo.get((root, count))) is None:
            known = memo[root, count] = _lacks_and_starts(snapshot, crossed, root)
        lacks, started = known
        quotas = [BookedQuota(crossed[i].booking, use, crossed[i].charges) for i, use in started]
        draft = Draft(snapshot, snapshot.revision)
        spare = crossed if fills else ()
        draft.backfill = Backfill(passed, spare, lacks if fills else None, quotas, closed)
        if closed:
            draft.held = _with_closed(snapshot, closed)
        view = snapshot.views[key] = draft.frozen()
    return view


def _lacks_and_starts(
    snapshot: Snapshot, crossed: Sequence[Ending], root: str
) -> tuple[Load, list[tuple[int, UsageByQueue]]]:
    """What they take of the free room; and for those of the tree, the booked use as each starts."""
    own = {index: e.booking for index, e in enumerate(crossed) if root and e.root == root}
    started = [
        (index, with_charges(EMPTY, snapshot.queues, _running(snapshot, own.values(), b.start_by)))
        for index, b in own.items()
    ]
    lacks = {}
    for resource in {resource for ending in crossed for resource in ending.lacks}:
        nodes, amounts = zip(*(e.lacks[resource] for e in crossed if resource in e.lacks))
        lacks[resource] = np.concatenate(nodes), np.concatenate(amounts)  # No two share a node.
    return lacks, started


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
