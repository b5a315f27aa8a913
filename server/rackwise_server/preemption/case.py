"""One gang's claim under one law: what a set of units frees, and which of them could be spared."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..model.values import Ints, Mask
from ..placement.place import Load
from ..state.table import Rows
from ..state.tenancy import Tenancy, Unit
from .law import Law


class Case:
    def __init__(self, law: Law, table: Tenancy, free: Rows, size: int) -> None:
        self.law, self.table, self.free, self._size = law, table, free, size

    def units(self, numbers: Iterable[int]) -> list[Unit]:
        return list(self.table.units[list(numbers)])

    def mask(self, numbers: Iterable[int]) -> Mask:
        mask = np.zeros(len(self.table.units), np.bool_)
        mask[list(numbers)] = True
        return mask

    def distinct(self, numbers: Iterable[int]) -> list[int]:
        """Without the single pods of any gang that goes whole."""
        listed = list(dict.fromkeys(numbers))
        units = self.units(listed)
        whole = {unit.gang for unit in units if unit.whole}
        return [n for n, unit in zip(listed, units) if unit.whole or unit.gang not in whole]

    def permits(self, numbers: Iterable[int]) -> bool:
        return self.law.permits(self.units(self.distinct(numbers)))

    def settles_quota(self, numbers: Iterable[int]) -> bool:
        return not self.law.short or not self.law.shortages(self.units(numbers))

    def _entries(self, numbers: Iterable[int]) -> Ints:
        return np.flatnonzero(self.mask(numbers)[self.table.entries["unit"]])

    def free_after(self, numbers: Iterable[int], resources: Collection[str]) -> dict[str, Ints]:
        entries = self._entries(numbers)
        slots = self.table.entries["slot"][entries]
        rows = {}
        for resource, amounts in zip(resources, self.table.amounts(resources, entries)):
            row = self.free.get(resource)
            rows[resource] = row = np.zeros(self._size, np.int64) if row is None else row.copy()
            np.add.at(row, slots, amounts)
        return rows

    def needed(self, numbers: Sequence[int], load: Load) -> list[int]:
        """Those that this placement cannot do without. The first are the first to be spared."""
        entries = self._entries(numbers)
        owners, slots = self.table.entries["unit"][entries], self.table.entries["slot"][entries]
        free = self.free_after(numbers, load)
        slack = np.full((len(load), self._size), 2**62, np.int64)
        for row, (resource, (used, taken)) in zip(slack, load.items()):
            row[used] = free[resource][used] - taken
        amounts = self.table.amounts(load, entries)
        vital = set(owners[(amounts > slack[:, slots]).any(axis=0)].tolist())
        in_the_way = set(owners[(slack[:, slots] < 2**62).any(axis=0)].tolist())
        kept = dict.fromkeys(numbers)
        if self.lawful(near := [number for number in numbers if number in in_the_way]):
            kept = dict.fromkeys(near)
        order = np.argsort(owners, kind="stable")
        sorted_owners = owners[order]
        for number in [number for number in kept if number not in vital]:
            own = order[slice(*sorted_owners.searchsorted([number, number + 1]))]
            used, which = np.unique(slots[own], return_inverse=True)
            left = slack[:, used]
            np.subtract.at(left.T, which, amounts[:, own].T)
            if (left >= 0).all() and self.lawful(other for other in kept if other != number):
                slack[:, used] = left
                del kept[number]
        return list(kept)

    def lawful(self, numbers: Iterable[int]) -> bool:
        """Whether this part of a lawful set still is, and still settles the quota."""
        if not self.law.short and not self.law.own_work_counts:
            return True
        listed = list(numbers)
        return self.settles_quota(listed) and (not self.law.own_work_counts or self.permits(listed))
