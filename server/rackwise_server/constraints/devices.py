"""Parts of devices. Two half-free GPUs are not one free GPU, so each device is counted apart.

Every place in a node's list of devices has a row for each of its capacities, and one that counts
its sharers. A device with a sharer is open, and no longer one of the node's whole units.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.objects import Device, DeviceRequest
from ..model.values import FrozenMap, Ints, Mask, Resources
from ..state.allocation import Allocation
from ..state.capacity import Capacity, Load, pods_that_fit
from ..state.snapshot import Snapshot
from ..state.traits import DeviceShare
from ..topology.fleet import Fleet
from .meters import METER, Reading, Taken

_SHARERS = "sharers"
_MOST_SHARERS = 2**30
_UNKNOWN = f"{METER}shares of devices that are not known"


def _row(place: int, resource: str) -> str:
    return f"{METER}device {place} {resource}"


class _Inventory(Struct, frozen=True):
    """The fleet's devices. Arrays have a row for each place, and a column for each node."""

    capacity: Mapping[str, Ints]
    exists: Mask
    whole: Mapping[str, Mask]
    """For each resource that can be had whole, the nodes whose devices are its units."""

    @classmethod
    def of(cls, fleet: Fleet) -> _Inventory:
        column = fleet.column("devices", lambda node: node.devices or None)
        lists: list[tuple[Device, ...]] = [devices or () for devices in list(column.values)]
        places = range(max(map(len, lists)))

        def table(values: list[list[int]]) -> Ints:
            padded = [row + [0] * (len(places) - len(row)) for row in values]
            return np.array(padded, np.int64).reshape(len(lists), len(places)).T[:, column.codes]

        names = sorted({name for each in lists for device in each for name in device.capacity})
        units = [each[0].resource if each else "" for each in lists]
        return cls(
            {r: table([[d.capacity.get(r, 0) for d in each] for each in lists]) for r in names},
            table([[1] * len(each) for each in lists]) > 0,
            {r: (np.array(units) == r)[column.codes] for r in sorted({*units} - {""})},
        )


class Devices:
    """The meter of the devices, and the arithmetic on its rows."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._all = snapshot.fleet.derived("devices", lambda: _Inventory.of(snapshot.fleet))
        self._places = range(len(self._all.exists))
        self.also_reads = list(self._all.whole)

    def affects(self, resources: Collection[str]) -> bool:
        """Whether pods that take these whole must mind the devices that others share."""
        return not self._all.whole.keys().isdisjoint(resources)

    def readings(self) -> list[Reading]:
        memo = self._snapshot.neighbours.answers
        if (known := memo.get("devices")) is None or known[0] is not self._all:
            known = memo["devices"] = self._all, self._read()
        readings: list[Reading] = known[1]
        return readings

    def _read(self) -> list[Reading]:
        size = len(self._snapshot.fleet.nodes)
        full = {_UNKNOWN: np.full(size, _MOST_SHARERS)}
        for resource, rows in {
            **self._all.capacity,
            _SHARERS: self._all.exists * _MOST_SHARERS,
        }.items():
            full |= {_row(place, resource): row for place, row in enumerate(rows)}
        taken: dict[str, dict[int, Ints]] = defaultdict(dict)
        neighbours = self._snapshot.neighbours
        changes: Iterable[tuple[Any, Sequence[int]]] = neighbours.shares.items()
        if (earlier := neighbours.earlier.get("devices")) and earlier[0] is self._all:
            changes = (each for each in neighbours.since if isinstance(each[0][0], DeviceShare))
            for reading in earlier[1]:
                taken[reading.name] = {state: row.copy() for state, row in reading.taken.items()}
        for (share, node), counts in changes:
            for name, amount in self._amounts(share, node).items():
                for state, count in enumerate(counts):
                    if count:
                        if state not in taken[name]:
                            taken[name][state] = np.zeros(size, np.int64)
                        taken[name][state][node] += amount * count
        return [Reading(name, row, taken[name]) for name, row in full.items()]

    def _amounts(self, share: DeviceShare, node_id: int) -> Resources:
        """What the share takes of each row."""
        node = self._snapshot.fleet.nodes[node_id]
        places = [i for i, d in enumerate(node.devices if node else ()) if d.name in share.names]
        each = {r: n // share.count for r, n in share.requests.items() if r in self._all.capacity}
        amounts = {_row(i, r): n for i in places for r, n in (each | {_SHARERS: 1}).items()}
        unknown = share.count - len(places)
        return FrozenMap(amounts | {_UNKNOWN: unknown} if unknown else amounts)

    def taken_by(self, allocation: Allocation) -> Taken:
        if share := allocation.presence()[1]:
            node = self._snapshot.node_ids[allocation.node]
            yield self._amounts(share, node), [node]

    def _rows(self, capacity: Capacity, resource: str, nodes: Ints | slice) -> Ints:
        rows = [capacity.row(_row(place, resource))[nodes] for place in self._places]
        return np.array(rows, np.int64).reshape(len(rows), len(capacity.row(_UNKNOWN)[nodes]))

    def _state(self, capacity: Capacity, nodes: Ints | slice) -> tuple[Mask, Ints]:
        """Which devices are open, and how many units each node has lost to sharing."""
        is_open = self._all.exists[:, nodes] & (
            self._rows(capacity, _SHARERS, nodes) < _MOST_SHARERS
        )
        return is_open, is_open.sum(axis=0) + _MOST_SHARERS - capacity.row(_UNKNOWN)[nodes]

    def _openable(self, capacity: Capacity, nodes: Ints | slice, lost: Ints) -> Ints:
        """How many more devices each node could open; negative if it has too many open."""
        units = self._all.exists[:, nodes].sum(axis=0)
        for resource, has_it in self._all.whole.items():
            units = np.where(has_it[nodes], np.minimum(units, capacity.row(resource)[nodes]), units)
        spare: Ints = units - lost
        return spare

    def _parts(
        self, capacity: Capacity, asked: DeviceRequest, nodes: Ints | slice
    ) -> tuple[Ints, Mask]:
        """How many parts each device has room for, if it may be used; and which are open."""
        is_open, lost = self._state(capacity, nodes)
        rows = (self._rows(capacity, resource, nodes).ravel() for resource in asked.amounts)
        parts = pods_that_fit(rows, asked.amounts.values()).reshape(is_open.shape)
        # Of the closed devices, the roomiest are the ones to open.
        order = np.argsort(np.where(is_open, 1, -parts), axis=0, kind="stable")
        openable = self._openable(capacity, nodes, lost)
        # With too many open, one is open only until its sharers have left, and is promised whole.
        return parts * (
            (is_open & (openable >= 0)) | (np.argsort(order, axis=0) < openable)
        ), is_open

    def slots(self, capacity: Capacity, asked: DeviceRequest) -> Ints:
        """How many such pods each node's devices have room for.

        k pods of n distinct devices fit if, whichever j < n devices are left out, the others have
        room for k (n - j) parts. So it is enough to leave out the roomiest.
        """
        if len(self._places) < asked.count:
            return np.zeros(capacity.size, np.int64)
        left = np.sort(self._parts(capacity, asked, slice(None))[0], axis=0).cumsum(axis=0)
        fit: Ints = np.min([left[-1 - j] // (asked.count - j) for j in range(asked.count)], axis=0)
        return fit

    def is_in(self, capacity: Capacity) -> bool:
        """Whether the capacity has this meter's rows."""
        return _UNKNOWN in capacity.free

    def room(self, capacity: Capacity, resource: str) -> Ints:
        """What parts could take of each device, with a row for each place."""
        return self._parts(capacity, DeviceRequest(FrozenMap({resource: 1})), slice(None))[0]

    def largest(self, resource: str) -> int:
        """The most that any one device has."""
        return int(self._all.capacity[resource].max()) if resource in self._all.capacity else 0

    def less_shared(self, capacity: Capacity) -> Capacity:
        """The capacity without the whole units that are shared."""
        lost = self._state(capacity, slice(None))[1]
        rows = {r: capacity.row(r) - lost * has_it for r, has_it in self._all.whole.items()}
        return replace(capacity, free={**capacity.free, **rows})

    def choose(
        self, capacity: Capacity, pods: Mapping[int, tuple[DeviceRequest, Sequence[int]]]
    ) -> dict[int, tuple[tuple[str, ...], ...]] | None:
        """Devices for each batch's pods, given the node of each and with the whole units taken."""
        chosen = {}
        for batch, (asked, nodes) in sorted(
            pods.items(), key=lambda item: _larger_first(item[1][0])
        ):
            names = []
            for node_id in nodes:
                columns = self._parts(capacity, asked, np.array([node_id]))
                parts, is_open = columns[0][:, 0], columns[1][:, 0]
                if np.count_nonzero(parts) < asked.count:
                    return None
                node = self._snapshot.fleet.nodes[node_id]
                assert node
                # One part goes in the tightest open device. Several go in the roomiest, or the
                # last pods could be left with room on too few.
                left = self._rows(capacity, next(iter(asked.amounts)), np.array([node_id]))[:, 0]
                keys = (left, ~is_open) if asked.count == 1 else (~is_open, -parts)
                places = sorted(np.lexsort((*keys, parts == 0))[: asked.count].tolist())
                names.append(tuple(node.devices[place].name for place in places))
                capacity = capacity.taking(self._load([(asked, node_id, names[-1])]))
            chosen[batch] = tuple(names)
        return chosen

    def _load(self, parts: Sequence[tuple[DeviceRequest, int, tuple[str, ...]]]) -> Load:
        totals: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for asked, node, names in parts:
            requests = FrozenMap({r: n * asked.count for r, n in asked.amounts.items()})
            share = DeviceShare(asked.count, names, requests)
            for name, amount in self._amounts(share, node).items():
                totals[name][node] += amount
        return {name: (np.array([*on]), np.array([*on.values()])) for name, on in totals.items()}

    def load(
        self,
        capacity: Capacity,
        nodes: Ints,
        parts: Sequence[tuple[DeviceRequest, int, tuple[str, ...]]],
    ) -> Load:
        """What pods on these distinct nodes need besides their requests, given their parts.

        That is the parts themselves; a whole unit for each device that is then open; and that no
        other device is, so that a sharer who has to go is not spared.
        """
        own = self._load(parts)
        is_open, lost = self._state(capacity.taking(own), nodes)
        load = {name: entry for name, entry in own.items() if not name.endswith(_SHARERS)}
        load |= {r: (nodes, lost * has_it[nodes]) for r, has_it in self._all.whole.items()}
        closed = self._all.exists[:, nodes] & ~is_open
        load |= {_row(i, _SHARERS): (nodes, closed[i] * _MOST_SHARERS) for i in self._places}
        load = {name: (on[n > 0], n[n > 0]) for name, (on, n) in load.items() if n.any()}
        # Nor may there be more shares of unknown devices than now, or than devices that are closed.
        unknown = np.maximum(capacity.row(_UNKNOWN)[nodes], _MOST_SHARERS - closed.sum(axis=0))
        return load | {_UNKNOWN: (nodes, unknown)}


def _larger_first(asked: DeviceRequest) -> tuple[int, ...]:
    return -asked.count, *(-amount for amount in asked.amounts.values())
