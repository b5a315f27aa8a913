"""For each booking, the running work that has ended by its time.

Every plan among bookings needs this, so it is carried from snapshot to snapshot, and brought up to
date from the gangs that changed. Work that overruns is not counted on, so it is worked out anew
whenever some may have begun to.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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
from .timeline import Trust, counted_end, known_times

if TYPE_CHECKING:
    from .snapshot import Snapshot

_MOST_CHANGES = 256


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
    changes: tuple[tuple[Gang, int], ...] = ()
    """To the running work, since it was last brought up to date."""
    since: float = inf
    until: float = -inf
    """Between these two times, the same ends count."""
    memo: dict[object, Any] = {}
    """What follows from the bookings and their `lacks` alone."""

    def noting(self, gang: Gang, sign: int) -> Endings:
        """With a gang that has begun to run, or with -1 has ceased to."""
        if len(self.changes) >= _MOST_CHANGES:
            return Endings()
        return replace(self, changes=(*self.changes, (gang, sign)))

    def updated(self, snapshot: Snapshot, now: float) -> Endings:
        basis = snapshot.objects[Kind.QUEUE], snapshot.objects[Kind.POLICY]
        holds = self.since <= now < self.until and not any(map(is_not, basis, self.basis))
        if holds and not self.changes and snapshot.bookings is self.bookings:
            return self
        trust = Trust(now, snapshot.policy.end_grace)
        known, memo = list(self.each if holds else ()), self.memo
        until = self.until if known else snapshot.timeline.next_overrun(trust)
        for gang, sign in self.changes if known else ():
            end = counted_end(known_times(snapshot.queues, gang), trust)
            until = min(until, end + trust.grace)
            if _count_in(snapshot, known, gang, end, sign):
                memo = {}
        if snapshot.bookings is not self.bookings or not known:
            by_hold = {(id(e.booking.standing.hold), e.booking.queue): e for e in known}
            known, memo = [], {}
            for b in sorted(snapshot.bookings.values(), key=lambda b: (b.start_by, b.name)):
                same = by_hold.get((id(b.standing.hold), b.queue))
                known.append(replace(same, booking=b) if same else _ending(snapshot, b, trust))
        return Endings(known, basis, snapshot.bookings, (), now, until, memo)


def root_of(snapshot: Snapshot, gang: Gang) -> str:
    """Its tree of queues. Work with no queue counts as one tree."""
    return queue.root.name if (queue := snapshot.queue_of(gang)) else ""


def _count_in(snapshot: Snapshot, known: list[Ending], gang: Gang, end: float, sign: int) -> bool:
    """Adds the gang to each that it ends before, or takes it off. Says if any `lacks` changed."""
    root, is_near = root_of(snapshot, gang), False
    for index in reversed(range(len(known))):
        if end > (ending := known[index]).booking.start_by:
            break
        if root and root == ending.root:
            entry = gang.queue, gang.charges, -sign
            ending = replace(ending, charges=with_charges(ending.charges, snapshot.queues, [entry]))
        if not ending.nodes.isdisjoint(gang.nodes):
            on_nodes = {name: some for name, some in ending.on_nodes.items() if name != gang.name}
            on_nodes |= {gang.name: _on(gang, ending.nodes)} if sign > 0 else {}
            lacks, is_near = _lacks(snapshot, ending.booking, on_nodes), True
            ending = replace(ending, on_nodes=on_nodes, lacks=lacks)
        known[index] = ending
    return is_near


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
