"""Gathers one batch's changes to nodes and pods, and writes them into the next snapshot.

Use is kept by node name, whether or not the node exists. So a pod may come before its node, and a
node that is deleted and added again is as full as it was.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from ..model.objects import Node, Pod
from ..model.values import PODS, FrozenMap, Resources, add_into
from .allocation import Allocation
from .neighbours import HELD, LEAVING, STAYING
from .snapshot import Draft
from .table import Deltas
from .traits import DeviceShare, Traits, share_of_pod, traits_of_pod

UNLIMITED_PODS = 2**24
"""The `pods` of a node that states none. It can be summed over any fleet without wrapping."""

_Counts = dict[Resources, dict[str, int]]
"""For pods with these requests, by how many each node's count changes."""
_per_node: Callable[[], dict[str, int]] = partial(defaultdict, int)


class Occupancy:
    """The changes of one batch to what each node has and holds."""

    def __init__(self, new: Draft) -> None:
        self._new = new
        self._nodes: dict[str, tuple[Node | None, Node | None]] = {}
        self._staying: _Counts = defaultdict(_per_node)
        self._leaving: _Counts = defaultdict(_per_node)
        self._held: _Counts = defaultdict(_per_node)
        self._present: dict[tuple[Traits | DeviceShare, str], list[int]]
        self._present = defaultdict(lambda: [0, 0, 0])
        self._fresh: dict[str, int] = {}
        self._unused: list[int] | None = None
        self._size = new.unallocated.size
        self.moves: list[tuple[int, Node | None, Node | None]] = []
        """The changes that may matter to a tree."""

    def change_node(self, name: str, before: Node | None, after: Node | None) -> None:
        if before or after:
            self._nodes[name] = before, after

    def add_pod(self, pod: Pod, sign: int) -> None:
        self._staying[pod.requests][pod.node] += sign
        if pod.labels or pod.template:
            self._note((traits_of_pod(pod), share_of_pod(pod)), pod.node, STAYING, sign)

    def _note(
        self, presence: Iterable[Traits | DeviceShare | None], node: str, state: int, count: int
    ) -> None:
        for what in filter(None, presence):
            self._present[what, node][state] += count

    def add(self, allocations: Iterable[Allocation], held: Iterable[Allocation], sign: int) -> None:
        """Counts what a gang takes beyond its bound pods, which `add_pod` counts."""
        for a in allocations:
            if a.node and a.leaving:
                self._leaving[a.requests][a.node] += sign * a.count
                if a.pod:
                    self._staying[a.requests][a.node] -= sign
            elif a.node and not a.pod:
                self._staying[a.requests][a.node] += sign * a.count
            if a.node and (a.traits or a.share or (a.pod and a.leaving)):
                self._note(a.presence(), a.node, LEAVING if a.leaving else STAYING, sign * a.count)
                if a.pod:
                    self._note((traits_of_pod(a.pod), share_of_pod(a.pod)), a.node, STAYING, -sign)
        for a in held:
            self._note((a.traits, a.share), a.node, HELD, sign * a.count)
            self._held[a.requests][a.node] += sign * a.count

    def finish(self) -> bool:
        """Writes the tables and the fleet. Returns whether any pod gave up room."""
        new = self._new
        allocatable, unallocated, leaving, held = Deltas(), Deltas(), Deltas(), Deltas()
        changed = self._apply_nodes(allocatable, unallocated) if self._nodes else {}
        emptier = {name for name, (_, after) in self._nodes.items() if after is None}
        freed = False
        for counts, deltas, sign in (
            (self._staying, unallocated, -1),
            (self._leaving, leaving, 1),
            (self._held, held, 1),
        ):
            for requests, by_node in counts.items():
                if times := {self._node_id(node): sign * n for node, n in by_node.items() if n}:
                    deltas[requests, 1] = times
                if fewer := [node for node, count in by_node.items() if count < 0]:
                    emptier.update(fewer)
                    freed = True
        if self._present:
            freed |= self._move_neighbours()
        size = self._size
        if changed or size != new.unallocated.size:
            new.fleet = new.fleet.updated(changed, size)
        new.allocatable = new.allocatable.updated(allocatable, size)
        new.unallocated = new.unallocated.updated(unallocated, size)
        new.leaving = new.leaving.updated(leaving, size)
        new.held = new.held.updated(held, size)
        if self._fresh:
            new.node_ids = new.node_ids.update(self._fresh)
        if emptier or self._unused is not None:
            self._release_ids(emptier)
        return freed

    def _move_neighbours(self) -> bool:
        """Writes the index of neighbours. Returns whether any is less in the way than it was."""
        moved = {(what, self._node_id(n)): c for (what, n), c in self._present.items() if any(c)}
        if moved:
            self._new.neighbours = self._new.neighbours.updated(moved)
        return any(min(counts) < 0 for counts in moved.values())

    def _apply_nodes(self, allocatable: Deltas, unallocated: Deltas) -> dict[int, Node | None]:
        hardware = dict(self._new.hardware)
        changed = {}
        for name, (before, after) in self._nodes.items():
            node_id = self._node_id(name)
            changed[node_id] = after
            if not before or not after or before.labels != after.labels:
                self.moves.append((node_id, before, after))
            if not before or not after or before.allocatable != after.allocatable:
                allocatable.add(node_id, _growth(before, after), 1)
        for (growth, _), nodes in allocatable.items():
            unallocated[growth, 0] = nodes
            add_into(hardware, growth, len(nodes))
        self._new.hardware = {resource: n for resource, n in hardware.items() if n}
        return changed

    def _node_id(self, node: str) -> int:
        node_id = self._new.node_ids.get(node)
        if node_id is None and (node_id := self._fresh.get(node)) is None:
            if self._unused is None:
                self._unused = list(self._new.unused_node_ids)
            if not self._unused:
                # Growing copies every column, so leave some slack; but planners scan it too.
                grown = self._size + self._size // 64 + 8
                self._unused += range(grown - 1, self._size - 1, -1)
                self._size = grown
            node_id = self._fresh[node] = self._unused.pop()
        return node_id

    def _release_ids(self, names: set[str]) -> None:
        """Frees the ids of those of these nodes that are deleted and have no pod."""
        new = self._new
        tables = (new.unallocated, new.leaving, new.held)
        for name in names:
            node_id = new.node_ids[name]
            if new.fleet.nodes[node_id] is None and not any(t.at(PODS, node_id) for t in tables):
                if self._unused is None:
                    self._unused = list(new.unused_node_ids)
                self._unused.append(node_id)
                new.node_ids = new.node_ids.delete(name)
        if self._unused is not None:
            new.unused_node_ids = tuple(self._unused)


def _capacity(node: Node | None) -> dict[str, int]:
    if node is None:
        return {}
    pods = min(node.allocatable.get(PODS, UNLIMITED_PODS), UNLIMITED_PODS)
    return {**node.allocatable, PODS: pods}


def _growth(before: Node | None, after: Node | None) -> Resources:
    was, now = _capacity(before), _capacity(after)
    return FrozenMap({r: more for r in was | now if (more := now.get(r, 0) - was.get(r, 0))})
