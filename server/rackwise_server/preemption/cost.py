"""The harm of evicting a set of victims. Less is better, comparing `Harm`'s fields in order."""

from collections.abc import Sequence
from math import lcm
from operator import mul
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ..model import decisions
from ..model.values import PODS, Floats, Ints, Mask, add_into
from ..placement.demand import Demand
from .candidates import CandidateTable
from .policy import Preemptor

_COST_SCALE = 1000
"""`eviction_cost` counts in thousandths."""
_OWN_QUEUE = 2**33
"""Priorities have 32 bits, so this puts the preemptor's queue above any priority in another."""
ROUNDING = 1e-9
"""The relative error allowed when a bound, which is a float, is compared with an exact size."""


class Harm(NamedTuple):
    """What a set of victims costs."""

    band: int
    """The highest victim's band: its priority, with the preemptor's queue above all others."""
    size: int
    """The sum, over victims and resources asked for, of `eviction_cost` * evicted / asked."""
    whole: int
    """How much of the size is gangs that go whole."""
    ties: list[int]
    """Each victim's place in the tie order, the latest first."""


class VictimCost:
    """The band, size and place in the tie order of each candidate, for one preemptor."""

    def __init__(
        self, preemptor: Preemptor, demand: Demand, table: CandidateTable, eligible: Mask
    ) -> None:
        self._table = table
        asked: dict[str, int] = {}
        for batch in demand.batches:
            add_into(asked, batch.pod_set.requests, len(batch.ranks))
        self.asked = asked = asked or {PODS: 1}
        common = lcm(*asked.values())
        self._factors = {resource: common // amount for resource, amount in asked.items()}
        self.unit = common * _COST_SCALE
        """Sizes are scaled to integers. Evicting all that is asked of one resource has this."""
        self._sizes: dict[int, int] = {}
        self._weights = {key: self._factors.get(key[1], 0) for key in table.keys}

        rows, by_flavor = table.rows, {resource: list[Ints]() for resource in asked}
        for key in sorted(table.keys):
            if key[1] in by_flavor:
                by_flavor[key[1]].append(table.charges.row(key))
        none = np.zeros(len(table.charges.numbers))
        held = np.array([r[0] if len(r) == 1 else sum(r, none) for r in by_flavor.values()], float)
        by_charges = (held / np.array(list(asked.values()), float)[:, None]).sum(axis=0)
        self._costs: Ints = np.rint(rows["cost"] * _COST_SCALE).astype(np.int64)
        self.approximate: Floats = by_charges[rows["charges"]] * self._costs / _COST_SCALE
        """Each size over `unit`, as a float, for bounds."""

        own = rows["queue"] == table.queues.get(preemptor.gang.queue_key, -1)
        self.bands: Ints = own * _OWN_QUEUE + rows["priority"]
        distances, priorities = _queue_order(preemptor, table)
        chosen = np.flatnonzero(eligible)
        keys = [  # The last is the strongest. Full ties keep the table's order, which is by name.
            -rows["started"][chosen],
            -(held > 0).sum(axis=0)[rows["charges"][chosen]],
            rows["pod_priority"][chosen],
            priorities[rows["queue"][chosen]],
            distances[rows["queue"][chosen]],
            self.bands[chosen],
        ]
        keys = [key for key in keys if len(key) and key[key.argmin()] < key[key.argmax()]]
        self.order: Ints = chosen[np.lexsort(keys)] if keys else chosen
        """The tie order: the eligible candidates, starting with the one to evict soonest."""
        self.ties: Ints = np.zeros(len(eligible), np.int64)
        """Each candidate's place in `order`."""
        self.ties[self.order] = np.arange(len(chosen))

    def size(self, number: int) -> int:
        kind = self._table.rows["charges"].item(number)
        if (size := self._sizes.get(kind)) is None:
            charges = self._table.candidates[number].charges
            size = sum(map(mul, charges.values(), map(self._weights.__getitem__, charges)))
            self._sizes[kind] = size
        return size * int(self._costs.item(number))

    def size_of(self, resource: str, amount: int) -> int:
        return amount * self._factors.get(resource, 0) * _COST_SCALE

    def packed(self, numbers: Sequence[int]) -> tuple[list[int], int]:
        """For candidates in tie order, integers whose sums compare as harm does within one band.

        From the high bits down each holds the size, the size that goes whole, and a bit for the
        candidate; so a sum also tells its members. The second value is the size's lowest bit.
        """
        sizes, whole = [self.size(number) for number in numbers], self._table.rows["whole"]
        width, count = sum(sizes).bit_length(), len(numbers)
        return [
            (size << width | (size if whole[number] else 0)) << count | 1 << index
            for index, (number, size) in enumerate(zip(numbers, sizes))
        ], width + count

    def harm(self, numbers: Sequence[int]) -> Harm:
        sizes, whole = [self.size(number) for number in numbers], self._table.rows["whole"]
        return Harm(
            int(self.bands[list(numbers)].max(initial=-(2**40))),
            sum(sizes),
            sum(size for number, size in zip(numbers, sizes) if whole[number]),
            sorted(self.ties[list(numbers)].tolist(), reverse=True),
        )


def reported(band: int, size: float) -> decisions.Harm:
    """A band, and a size over `VictimCost.unit`, as a plan states them."""
    own = band > _OWN_QUEUE // 2
    return decisions.Harm(own, band - own * _OWN_QUEUE, size)


def lowest(harms: Sequence[decisions.Harm]) -> decisions.Harm:
    """A bound on them all: the lowest band of any, with the least size of any."""
    return replace(min(harms), size=min(harm.size for harm in harms))


def _queue_order(preemptor: Preemptor, table: CandidateTable) -> tuple[Ints, Ints]:
    """By queue number: how far above the preemptor's queue the two meet, and its priority."""
    distances, priorities = np.zeros((2, len(table.queues)), np.int64)
    for name, number in table.queues.items():
        if preemptor.queue and (queue := preemptor.running_usage.queues.get(name)):
            distances[number] = len(preemptor.queue.branch(queue))
            priorities[number] = queue.spec.priority
    return distances, priorities
