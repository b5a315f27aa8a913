"""The headroom strategy's prices: what a node's use costs the other pods that ask for devices.

The mix is the pods of all workloads, running or waiting, by shape. One imaginary pod for each kind
of node, with all its devices and most of its CPU, keeps room for large pods not seen yet.

A node's worth to a shape is 0 if no such pod fits. Otherwise it is the sum of two amounts: the
devices that such pods would take if they filled it, and those that are free with room for one. A
shape's supply is that worth over the nodes that it may use. Putting pods on a node costs, over the
shapes, their count times the share of their supply that is lost. So a pod that could go anywhere
stays off the nodes that others cannot do without, and strands as little as it can.

Nodes in the same state are priced once. Shapes and states are ordered by their contents, so the
sums, and with them the plan, do not depend on the order of arrival.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..constraints.devices import Devices
from ..constraints.meters import with_meters
from ..constraints.node_filters import eligible
from ..model.objects import DeviceRequest
from ..model.values import Floats, Ints, Mask, memoized
from ..state.pod_mix import PodShape
from ..state.snapshot import Snapshot
from .budget import Budget

_Amounts = NDArray[np.float32]
"""They only set prices, so they need not be exact, and half the bytes take half the time."""
_NodeKind = tuple[str, int, int]
"""A device, how many of it the node has, and the node's CPU."""

_CPU = "cpu"
_IMAGINARY_CPU = 0.9
_SPARE_DEVICES = 8
"""Added to each supply, so that a shape with next to no room left does not outweigh all others."""


class _Size(Struct, frozen=True, order=True):
    """What one pod asks for, whatever nodes it may use."""

    requests: tuple[tuple[str, float], ...]
    device: str
    """The resource that its worth is counted in."""
    part: int = 0
    """What it takes of that on each device. 0: it takes them whole."""

    @classmethod
    def of(cls, requests: Mapping[str, int], devices: DeviceRequest | None) -> _Size:
        listed = tuple(sorted((name, float(n)) for name, n in requests.items() if n))
        if devices:
            return cls(listed, *min(devices.amounts.items()))
        whole = ((n, name) for name, n in requests.items() if n and "/" in name)
        return cls(listed, min(whole, default=(0, ""))[1])


class _Mix(Struct, frozen=True):
    """The shapes, and the classes of nodes that their filters can tell apart."""

    shapes: list[PodShape]
    sizes: list[_Size]
    size_of: Ints
    """For each shape, its index in `sizes`."""
    resources: list[str]
    class_of: Ints
    """By node id."""
    may_use: Mask
    """With a row for each shape, and a column for each class."""

    @classmethod
    def of(cls, snapshot: Snapshot, shapes: Collection[PodShape]) -> _Mix:
        fleet, own = snapshot.fleet, {s: _Size.of(s.requests, s.devices) for s in shapes}
        names = {each: repr(each) for each in {shape.filters for shape in shapes}}
        ordered = sorted(shapes, key=lambda shape: (own[shape], names[shape.filters]))
        filters = {each: row for row, each in enumerate(sorted(names, key=names.__getitem__))}
        masks = np.array([*(eligible(fleet, each, ()) for each in filters), fleet.present()])
        firsts, class_of = _distinct(masks)
        # The smallest classes, past a limit, count as one.
        largest = np.argsort(-np.bincount(class_of, fleet.present()), kind="stable")
        firsts = firsts[largest[: Budget.HEADROOM_CLASSES]]
        class_of = np.minimum(np.argsort(largest), len(firsts) - 1)[class_of]
        sizes = {size: row for row, size in enumerate(sorted(set(own.values())))}
        return cls(
            ordered,
            list(sizes),
            np.array([sizes[own[shape]] for shape in ordered], np.int64),
            sorted({_CPU, *(name for size in sizes for name, _ in size.requests)}),
            class_of,
            masks[:, firsts][[filters[shape.filters] for shape in ordered]],
        )


class _States(Struct, frozen=True):
    """What is free on some nodes, with a column for each."""

    free: dict[str, _Amounts]
    left: dict[str, _Amounts]
    """For each resource that is had in parts, what each device has left, the most first."""


class Headroom:
    """The prices for one plan, from the room that is available now."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def costs(
        self, requests: Mapping[str, int], devices: DeviceRequest | None, nodes: Ints, pods: Ints
    ) -> Floats:
        """For each of these node ids, the cost of so many such pods on it."""
        market, most = self._market, int(pods.max(initial=0)) + 1
        keys, which = _numbered(market.state_of[nodes] * most + pods)
        losses = market.losses(_Size.of(requests, devices), *np.divmod(keys, most))
        costs: Floats = losses[market.class_of[nodes], which]
        return costs

    @memoized
    def _market(self) -> _Market:
        return _Market(self._snapshot)


class _Market:
    """The distinct states of the nodes, and what each is worth to each size of pod."""

    def __init__(self, snapshot: Snapshot) -> None:
        counts = snapshot.pod_mix
        shapes = frozenset(counts)
        if len(shapes) > Budget.HEADROOM_SHAPES:
            commonest = sorted(shapes, key=lambda shape: (-counts[shape], repr(shape)))
            shapes = frozenset(commonest[: Budget.HEADROOM_SHAPES])
        mix = snapshot.fleet.derived(("mix", shapes), lambda: _Mix.of(snapshot, shapes))
        capacity, idle, left, self._units = snapshot.available, snapshot.idle, {}, list[str]()
        if parts := sorted({size.device for size in mix.sizes if size.part}):
            devices = Devices(snapshot)
            if not devices.is_in(capacity):
                capacity = with_meters(snapshot, [devices]).available
            left = {name: -np.sort(-devices.room(capacity, name), axis=0) for name in parts}
            capacity, self._units = devices.less_shared(capacity), devices.also_reads
        whole = sorted({*self._units, *(size.device for size in mix.sizes if not size.part)})
        free = {name: capacity.row(name) for name in sorted({*mix.resources, *whole})}
        kinds = [idle.row(name) for name in (_CPU, *whole)]
        firsts, self.state_of = _distinct([*free.values(), *kinds, *chain(*left.values())])
        self.class_of = mix.class_of
        self._states = _States(
            {name: np.maximum(row[firsts], 0).astype(np.float32) for name, row in free.items()},
            {name: each[:, firsts].astype(np.float32) for name, each in left.items()},
        )
        key = shapes, tuple(_node_kinds(whole, [row[firsts] for row in kinds]))
        self._sizes = snapshot.fleet.derived(key, lambda: _Sizes(snapshot, mix, key[1], free))
        self._worth = self._sizes.worth(self._states)
        self._prices = self._priced(mix, [counts[shape] for shape in mix.shapes])

    def _priced(self, mix: _Mix, counts: list[int]) -> Floats:
        """For each class of node and size of pod, the cost of one unit of worth."""
        classes, states = mix.may_use.shape[1], self._worth.shape[1]
        imaginary = np.arange(len(mix.sizes), len(self._worth))
        size_of = np.concatenate([mix.size_of, imaginary])
        may_use = np.concatenate([mix.may_use, np.ones((len(imaginary), classes), np.bool_)])
        nodes = np.bincount(self.class_of * states + self.state_of, minlength=classes * states)
        totals = np.einsum("ps,cs->pc", self._worth, nodes.reshape(classes, -1).astype(np.float32))
        supply = (totals[size_of] * may_use).sum(axis=1) + self._sizes.spare[size_of]
        prices = np.zeros(totals.shape)
        np.add.at(prices, size_of, may_use * ([*counts, *[1] * len(imaginary)] / supply)[:, None])
        return prices.T.copy()

    def losses(self, size: _Size, states: Ints, pods: Ints) -> Floats:
        """For each class of node, what so many pods of the size cost in each of these states."""
        lost = self._worth.take(states, axis=1)
        lost -= self._sizes.worth(self._after(size, states, pods.astype(np.float32)))
        costs: Floats = np.einsum("cp,ps->cs", self._prices, lost.astype(np.float64))
        return costs

    def _after(self, size: _Size, states: Ints, pods: _Amounts) -> _States:
        asked, before = dict(size.requests), self._states
        free = {name: row[states] - asked.get(name, 0) * pods for name, row in before.free.items()}
        left = {name: rows[:, states] for name, rows in before.left.items()}
        whole = sum(asked.get(name, 0) for name in self._units) * pods
        for rows in left.values():
            rows[np.arange(len(rows))[:, None] < whole] = 0
        if size.part and len(left.get(size.device, ())):
            rows = left[size.device]
            closed = sum(free[name] for name in self._units)
            parts, columns = pods * (asked[size.device] // size.part), np.arange(len(states))
            opened = np.zeros(rows.shape, np.bool_)
            for number in range(min(int(parts.max()), Budget.HEADROOM_PARTS)):
                # A part goes in the tightest device that has room, which is the last of them.
                device = np.maximum((rows >= size.part).sum(axis=0) - 1, 0)
                rows[device, columns] -= size.part * (number < parts)
                opened[device, columns] |= (number < parts) & (device < closed)
            free |= {
                name: free[name] - opened.sum(axis=0, dtype=np.float32) for name in self._units
            }
        return _States({name: np.maximum(row, 0) for name, row in free.items()}, left)


class _Sizes:
    """The mix's sizes of pod and the imaginary ones, with each distinct amount worked out once."""

    def __init__(
        self, snapshot: Snapshot, mix: _Mix, kinds: Iterable[_NodeKind], resources: Iterable[str]
    ) -> None:
        imaginary = ({_CPU: int(cpu * _IMAGINARY_CPU), name: n} for name, n, cpu in kinds)
        sizes = [*mix.sizes, *(_Size.of(requests, None) for requests in imaginary)]
        requests = [dict(size.requests) for size in sizes]
        self._needs = {
            name: np.unique(
                np.array([r.get(name, 0) for r in requests], np.float32), return_inverse=True
            )
            for name in resources
        }
        taken = [each[size.device] for each, size in zip(requests, sizes)]
        self._taken = np.array(taken, np.float32)[:, None]
        self._alike: dict[tuple[str, int], list[int]] = {}
        for row, size in enumerate(sizes):
            self._alike.setdefault((size.device, size.part), []).append(row)
        self.spare = np.full(len(sizes), 2.0 * _SPARE_DEVICES)
        """The worth of the spare devices, which counts them twice as any other."""
        for (name, part), rows in self._alike.items():
            self.spare[rows] *= max(part, Devices(snapshot).largest(name)) if part else 1

    def worth(self, states: _States) -> _Amounts:
        """With a row for each size, and a column for each state."""
        slots = np.full((len(self._taken), len(states.free[_CPU])), np.inf, np.float32)
        for name, (amounts, which) in self._needs.items():
            if amounts.any():
                fit = np.floor(states.free[name] / np.maximum(amounts, 1)[:, None])
                fit[amounts == 0] = np.inf
                np.minimum(slots, fit[which], out=slots)
        usable = np.empty_like(slots)
        for (name, part), rows in self._alike.items():
            if not part:
                usable[rows] = states.free[name]
                continue
            parts = np.floor(np.maximum(states.left[name], 0) / part)
            usable[rows] = (states.left[name] * (parts > 0)).sum(axis=0)
            slots[rows] = np.minimum(slots[rows], parts.sum(axis=0) * part // self._taken[rows])
        usable *= slots > 0
        usable += slots * self._taken
        return usable


def _node_kinds(devices: Sequence[str], rows: Sequence[Ints]) -> Iterator[_NodeKind]:
    """`rows` has the nodes' CPU, and then their count of each device."""
    for name, counts in zip(devices, rows[1:]):
        kinds = sorted(set(zip(counts.tolist(), rows[0].tolist()))) if "/" in name else []
        yield from islice(((name, n, cpu) for n, cpu in kinds if n > 0), Budget.HEADROOM_SHAPES)


def _numbered(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, and each key's index among them. Small ones need no sort."""
    if keys.max(initial=0) > 8 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return present.nonzero()[0], (present.cumsum() - 1)[keys]


def _distinct(rows: Sequence[Ints] | Mask) -> tuple[Ints, Ints]:
    """One column of each kind, and each column's kind. Kinds are told and ordered by a hash."""
    hashes = np.zeros(len(rows[0]), np.uint64)
    for row in rows:
        hashes += row.astype(np.uint64)
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(29)
    order = hashes.argsort()
    ranked, is_first = hashes[order], np.ones(len(order), np.bool_)
    np.not_equal(ranked[1:], ranked[:-1], out=is_first[1:])
    kinds = np.empty(len(order), np.int64)
    kinds[order] = is_first.cumsum() - 1
    return order[is_first], kinds
