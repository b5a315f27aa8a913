"""For each booking, the running work that has ended by its time.

Every plan among bookings needs this, so it is carried from snapshot to snapshot, and brought up to
date from the gangs that changed. It is worked out anew when the time changes which ends count.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from math import inf
from operator import is_not
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.objects import Kind
from ..model.values import EMPTY, add_into
from ..quota.usage import UsageByQueue, with_charges
from .allocation import Allocation, Footprint
from .capacity import Load, needs_of
from .gang import Gang
from .timeline import Trust, counted_end, known_times, next_change

if TYPE_CHECKING:
    from .snapshot import Snapshot

_FEW_SHARDS = 16


class Ending(Struct, frozen=True, eq=False):
    """What ends before one booking starts."""

    booking: Gang
    root: str
    """Its tree of queues. Work with no queue counts as one tree."""
    nodes: frozenset[str]
    on_nodes: Mapping[str, Sequence[Allocation]]
    """By gang, what ends on those nodes."""
    lacks: Load
    """What the booking needs beyond that, and so of the room that is free now."""
    charges: UsageByQueue
    """All that ends in its tree, as negative amounts."""

    def footprint(self) -> Footprint:
        return Footprint("", [a for some in self.on_nodes.values() for a in some], EMPTY)


class Endings(Struct, frozen=True):
    """An `Ending` for each booking, in order of time."""

    each: Sequence[Ending] = ()
    basis: tuple[object, ...] = (None, None)
    bookings: object = None
    running: Sequence[Mapping[str, Gang]] = ()
    since: float = inf
    until: float = -inf
    """Between these two times, the same ends count."""
    memo: dict[object, Any] = {}
    """What follows from the bookings and their `lacks` alone."""

    def updated(self, snapshot: Snapshot, now: float) -> Endings:
        basis = snapshot.objects[Kind.QUEUE], snapshot.objects[Kind.POLICY]
        trust = Trust(now, snapshot.policy.end_grace, True, True)
        known, until = self.each, self.until
        if self.since <= now < until and not any(map(is_not, basis, self.basis)):
            if snapshot.running is self.running and snapshot.bookings is self.bookings:
                return self
            changed = list(
                compress(
                    zip(self.running, snapshot.running), map(is_not, self.running, snapshot.running)
                )
            )
            known = known if len(changed) <= _FEW_SHARDS else ()
            for gang, sign in _differences(changed) if known else ():
                times = known_times(snapshot.queues, gang)
                until = min(until, next_change(times, trust))
                known = _with_gang(snapshot, known, gang, counted_end(times, trust), sign)
        else:
            known = ()
        if snapshot.bookings is not self.bookings or not known:
            by_hold = {id(ending.booking.standing.hold): ending for ending in known}
            bookings = sorted(snapshot.bookings.values(), key=lambda b: (b.start_by, b.name))
            until = until if known else snapshot.timeline.next_change(trust)
            known = [
                replace(same, booking=b)
                if (same := by_hold.get(id(b.standing.hold))) and same.booking.queue == b.queue
                else _ending(snapshot, b, trust)
                for b in bookings
            ]
        is_same = snapshot.bookings is self.bookings and all(
            new.lacks is old.lacks for new, old in zip(known, self.each)
        )
        state = basis, snapshot.bookings, snapshot.running
        return Endings(known, *state, now, until, self.memo if is_same else {})


def root_of(snapshot: Snapshot, gang: Gang) -> str:
    """Its tree of queues. Work with no queue counts as one tree."""
    return queue.root.name if (queue := snapshot.queue_of(gang)) else ""


def _differences(shards: Iterable[tuple[Mapping[str, Gang], ...]]) -> list[tuple[Gang, int]]:
    """The gangs that have gone, with -1; and then those that have come, with 1."""
    found: list[tuple[Gang, int]] = []
    for old, new in shards:
        before, after = set(old.values()), set(new.values())
        found += [*((gang, -1) for gang in before - after), *((gang, 1) for gang in after - before)]
    return found


def _with_gang(
    snapshot: Snapshot, known: Sequence[Ending], gang: Gang, end: float, sign: int
) -> list[Ending]:
    found, root = list(known), root_of(snapshot, gang)
    for index, ending in enumerate(known):
        if end > ending.booking.start_by:
            continue
        if root and root == ending.root:
            entry = gang.queue, gang.charges, -sign
            ending = replace(ending, charges=with_charges(ending.charges, snapshot.queues, [entry]))
        if not ending.nodes.isdisjoint(gang.nodes):
            on_nodes = {name: some for name, some in ending.on_nodes.items() if name != gang.name}
            on_nodes |= {gang.name: _on(gang, ending.nodes)} if sign > 0 else {}
            lacks = _lacks(snapshot, ending.booking, on_nodes)
            ending = replace(ending, on_nodes=on_nodes, lacks=lacks)
        found[index] = ending
    return found


def _ending(snapshot: Snapshot, booking: Gang, trust: Trust) -> Ending:
    nodes, ends = frozenset(a.node for a in booking.held.allocations), snapshot.timeline.ends(trust)
    there = (snapshot.gangs[name] for node in nodes for name in snapshot.gangs_on[node])
    on_nodes = {
        g.name: _on(g, nodes) for g in there if g.charges and ends.of(g) <= booking.start_by
    }
    queue = snapshot.queue_of(booking)
    ended = ends.charges_by(queue.root, booking.start_by) if queue else ()
    charges = with_charges(EMPTY, snapshot.queues, ((name, some, -1) for name, some in ended))
    lacks = _lacks(snapshot, booking, on_nodes)
    return Ending(booking, root_of(snapshot, booking), nodes, on_nodes, lacks, charges)


def _on(gang: Gang, nodes: frozenset[str]) -> list[Allocation]:
    return [a for a in gang.allocations if a.node in nodes and not a.leaving]


def _lacks(snapshot: Snapshot, booking: Gang, ending: Mapping[str, Sequence[Allocation]]) -> Load:
    needs: dict[str, dict[str, int]] = {a.node: {} for a in booking.held.allocations}
    for allocations, sign in (
        (booking.held.allocations, 1),
        *((some, -1) for some in ending.values()),
    ):
        for a in allocations:
            add_into(needs[a.node], needs_of(a.requests), sign * a.count)
    # A booking that has just ended may be on a node that is gone.
    nodes = np.array([snapshot.node_ids.get(name, 0) for name in needs], np.int64)
    resources = {resource for amounts in needs.values() for resource, n in amounts.items() if n > 0}
    return {
        r: (nodes, np.array([max(0, each.get(r, 0)) for each in needs.values()])) for r in resources
    }
