"""Gathers one batch's changes to nodes and seats, and writes them into the next snapshot.

Use is kept by node name, whether or not the node exists. So a pod may come before its node, and a
node that is deleted and added again is as full as it was.
"""

from collections import defaultdict

from ..model.objects import Node, Pod
from ..model.values import PODS, Resources
from .gang import Gang
from .snapshot import Snapshot
from .table import Deltas

UNLIMITED_PODS = 2**24
"""The pod slots of a node that states none. Seats can be summed over any fleet without wrapping."""

_Counts = dict[tuple[str, Resources], int]


class Occupancy:
    def __init__(self, new: Snapshot) -> None:
        self._new = new
        self._nodes: dict[str, tuple[Node | None, Node | None]] = {}
        self._staying: _Counts = defaultdict(int)
        self._leaving: _Counts = defaultdict(int)
        self._held: _Counts = defaultdict(int)
        self._fresh: dict[str, int] = {}
        self._vacant: list[int] | None = None
        self._size = new.spare.size
        self.moves: list[tuple[int, Node | None, Node | None]] = []
        """The changes that may matter to a tree."""

    def change_node(self, name: str, before: Node | None, after: Node | None) -> None:
        if before or after:
            self._nodes[name] = before, after

    def add_pod(self, pod: Pod, sign: int) -> None:
        self._staying[pod.node, pod.requests] += sign

    def add_gang(self, gang: Gang | None, sign: int) -> set[str]:
        """Counts what its bound pods do not already, and returns the nodes that it is on."""
        nodes: set[str] = set()
        for seat in gang.seats if gang else ():
            if not seat.node:
                continue
            nodes.add(seat.node)
            if seat.leaving:
                self._leaving[seat.node, seat.requests] += sign * seat.count
                if seat.pod:
                    self._staying[seat.node, seat.requests] -= sign
            elif not seat.pod:
                self._staying[seat.node, seat.requests] += sign * seat.count
        for seat in gang.held if gang else ():
            nodes.add(seat.node)
            self._held[seat.node, seat.requests] += sign * seat.count
        return nodes

    def finish(self) -> bool:
        """Returns whether any pod gave up room."""
        new = self._new
        allocatable, spare, leaving, held = Deltas(), Deltas(), Deltas(), Deltas()
        changed = self._weigh_nodes(allocatable, spare) if self._nodes else {}
        emptier = {name for name, (_, after) in self._nodes.items() if after is None}
        freed = False
        for counts, deltas, sign in (
            (self._staying, spare, -1),
            (self._leaving, leaving, 1),
            (self._held, held, 1),
        ):
            for (node, requests), count in counts.items():
                if count:
                    deltas.add_pods(self._slot(node), requests, sign * count)
                    if count < 0:
                        emptier.add(node)
                        freed = True
        size = self._size
        if changed or size != new.spare.size:
            new.fleet = new.fleet.updated(changed, size)
        new.allocatable = new.allocatable.updated(allocatable, size)
        new.spare = new.spare.updated(spare, size)
        new.leaving = new.leaving.updated(leaving, size)
        new.held = new.held.updated(held, size)
        if self._fresh:
            new.slots = new.slots.update(self._fresh)
        self._vacate(emptier)
        return freed

    def _weigh_nodes(self, allocatable: Deltas, spare: Deltas) -> dict[int, Node | None]:
        hardware = dict(self._new.hardware)
        changed = {}
        for name, (before, after) in self._nodes.items():
            slot = self._slot(name)
            changed[slot] = after
            if not before or not after or before.labels != after.labels:
                self.moves.append((slot, before, after))
            was, now = _capacity(before), _capacity(after)
            growth = {
                resource: delta
                for resource in was | now
                if (delta := now.get(resource, 0) - was.get(resource, 0))
            }
            allocatable.add(slot, growth, 1)
            spare.add(slot, growth, 1)
            for resource, delta in growth.items():
                hardware[resource] = hardware.get(resource, 0) + delta
        self._new.hardware = {resource: n for resource, n in hardware.items() if n}
        return changed

    def _slot(self, node: str) -> int:
        slot = self._new.slots.get(node)
        if slot is None and (slot := self._fresh.get(node)) is None:
            if self._vacant is None:
                self._vacant = list(self._new.unused_node_ids)
            if not self._vacant:
                # Growing copies every column, so leave some slack; but planners scan it too.
                grown = self._size + self._size // 64 + 8
                self._vacant += range(grown - 1, self._size - 1, -1)
                self._size = grown
            slot = self._fresh[node] = self._vacant.pop()
        return slot

    def _vacate(self, names: set[str]) -> None:
        new = self._new
        for name in names:
            slot = new.slots[name]
            tables = (new.spare, new.leaving, new.held)
            if new.fleet.nodes[slot] is None and not any(t.at(PODS, slot) for t in tables):
                if self._vacant is None:
                    self._vacant = list(new.unused_node_ids)
                self._vacant.append(slot)
                new.slots = new.slots.delete(name)
        if self._vacant is not None:
            new.unused_node_ids = tuple(self._vacant)


def _capacity(node: Node | None) -> dict[str, int]:
    if node is None:
        return {}
    slots = min(node.allocatable.get(PODS, UNLIMITED_PODS), UNLIMITED_PODS)
    return {**node.allocatable, PODS: slots}
