"""How much harm a set of victims is. Less is better, field by field.

1. The highest rank among them: work of the gang's own queue above borrowers, then priority.
2. Their size: over the resources that the gang asks for, the amount evicted over the amount asked,
   times each victim's eviction cost.
3. How much of that size is gangs that go whole.
4. The tie order of the dearest, then of the next, and so on.
"""

from collections.abc import Mapping, Sequence
from math import lcm
from operator import mul

import numpy as np

from ..model.values import PODS, Floats, Ints, Mask
from .candidates import CandidateTable, queue_key
from .policy import Preemptor

Harm = tuple[int, int, int, list[int]]

_COST_SCALE = 1000


class VictimCost:
    def __init__(
        self, claim: Preemptor, asked: Mapping[str, int], table: CandidateTable, units: Mask
    ) -> None:
        """Only the `units` are weighed."""
        self._table = table
        self.asked = asked = asked or {PODS: 1}
        common = lcm(*asked.values())
        self._factors = {resource: common // amount for resource, amount in asked.items()}
        self.one = common * _COST_SCALE
        """The exact size of a victim that holds as much of one resource as is asked."""
        self._sizes: dict[int, int] = {}
        self._weights = {pool: self._factors.get(pool[1], 0) for pool in table.pools}

        rows = table.rows
        pools = {resource: list[Ints]() for resource in asked}
        for pool in sorted(table.pools):
            if pool[1] in pools:
                pools[pool[1]].append(table.charges.row(pool))
        nothing = np.zeros(len(table.charges.numbers))
        held = np.array([r[0] if len(r) == 1 else sum(r, nothing) for r in pools.values()], float)
        by_charges = (held / np.array(list(asked.values()), float)[:, None]).sum(axis=0)
        self._costs: Ints = np.rint(rows["cost"] * _COST_SCALE).astype(np.int64)
        self.roughly: Floats = by_charges[rows["charges"]] * self._costs / _COST_SCALE
        """Sizes as floats, for bounds."""

        own = rows["queue"] == table.queues.get(queue_key(claim.gang), -1)
        self.ranks: Ints = own * 2**33 + rows["priority"]
        distances, priorities = _queue_order(claim, table)
        chosen = np.flatnonzero(units)
        keys = [
            -rows["started"][chosen],
            -(held > 0).sum(axis=0)[rows["charges"][chosen]],
            rows["pod_priority"][chosen],
            priorities[rows["queue"][chosen]],
            distances[rows["queue"][chosen]],
            self.ranks[chosen],
        ]
        keys = [key for key in keys if len(key) and key[key.argmin()] < key[key.argmax()]]
        self.order: Ints = chosen[np.lexsort(keys)] if keys else chosen
        """The units, the first to go first. The table's own order, by name, ends the ties."""
        self.ties: Ints = np.zeros(len(units), np.int64)
        self.ties[self.order] = np.arange(len(chosen))

    def size(self, unit: int) -> int:
        number = self._table.rows["charges"].item(unit)
        if (size := self._sizes.get(number)) is None:
            charges = self._table.units[unit].charges
            size = sum(map(mul, charges.values(), map(self._weights.__getitem__, charges)))
            self._sizes[number] = size
        return size * int(self._costs.item(unit))

    def size_of(self, resource: str, amount: int) -> int:
        return amount * self._factors.get(resource, 0) * _COST_SCALE

    def costs(self, units: Sequence[int]) -> tuple[list[int], int]:
        """For units in tie order, integers whose sums compare as harm does within one rank.

        From the high bits down each holds the size, the size that goes whole, and a bit for the
        unit; so a sum is also the set of its units. The second value is where the size begins.
        """
        sizes, whole = [self.size(unit) for unit in units], self._table.rows["whole"]
        width, count = sum(sizes).bit_length(), len(units)
        return [
            (size << width | (size if whole[unit] else 0)) << count | 1 << index
            for index, (unit, size) in enumerate(zip(units, sizes))
        ], width + count

    def harm(self, units: Sequence[int]) -> Harm:
        sizes, whole = [self.size(unit) for unit in units], self._table.rows["whole"]
        return (
            int(self.ranks[list(units)].max(initial=-(2**40))),
            sum(sizes),
            sum(size for unit, size in zip(units, sizes) if whole[unit]),
            sorted(self.ties[list(units)].tolist(), reverse=True),
        )


def _queue_order(claim: Preemptor, table: CandidateTable) -> tuple[Ints, Ints]:
    """By queue number: how far up the gang's lineage they meet, and the queue's priority."""
    distances, priorities = np.zeros((2, len(table.queues)), np.int64)
    for name, number in table.queues.items():
        if claim.account and (account := claim.accounts.get(name)):
            distances[number] = len(claim.account.branch(account))
            priorities[number] = account.queue.priority
    return distances, priorities
