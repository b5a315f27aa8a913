"""One gang's claim under one law: what a set of units frees, and which of them could be spared."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..model.values import Ints, Mask
from ..placement.place import Load
from ..state.table import Rows
from .candidates import Candidate, CandidateTable
from .policy import PreemptionPolicy


class PreemptionContext:
    def __init__(self, law: PreemptionPolicy, table: CandidateTable, free: Rows, size: int) -> None:
        self.law, self.table, self.free, self._size = law, table, free, size
        self._stacks: dict[tuple[str, ...], tuple[Ints, Ints]] = {}

    def units(self, numbers: Iterable[int]) -> list[Candidate]:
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
        return self.mask(numbers)[self.table.entries["unit"]].nonzero()[0]

    def _stacked(self, resources: Collection[str]) -> tuple[Ints, Ints]:
        """With a row for each resource: what is free by slot, and what each kind of pod takes."""
        if (key := tuple(resources)) not in self._stacks:
            nothing = np.zeros(self._size, np.int64)
            free = np.array([self.free.get(resource, nothing) for resource in key])
            self._stacks[key] = free, self.table.requested(key)
        return self._stacks[key]

    def free_after(self, numbers: Iterable[int], resources: Collection[str]) -> dict[str, Ints]:
        entries, (free, requested) = self._entries(numbers), self._stacked(resources)
        free = free.copy()
        _add_at(free, self.table.entries["slot"][entries], self.table.amounts(requested, entries))
        return dict(zip(resources, free))

    def needed(self, numbers: Sequence[int], load: Load) -> list[int]:
        """Those that this placement cannot do without. The first are the first to be spared."""
        entries, (free, requested) = self._entries(numbers), self._stacked(load)
        owners, amounts = (
            self.table.entries["unit"][entries],
            self.table.amounts(requested, entries),
        )
        # From here on, only the nodes that these units lie on have columns.
        nodes, slots = np.unique(self.table.entries["slot"][entries], return_inverse=True)
        taken = np.zeros((len(load), len(nodes) + 1), np.int64)
        column = np.full(self._size, len(nodes))
        column[nodes] = np.arange(len(nodes))
        for row, (used, amount) in zip(taken, load.values()):
            row[column[used]] = amount
        taken, slack = taken[:, :-1], free.take(nodes, axis=1)
        _add_at(slack, slots, amounts)
        slack = np.where(taken > 0, slack - taken, 2**62)
        vital = set(owners[(amounts > slack.take(slots, axis=1)).any(axis=0)].tolist())
        in_the_way = set(owners[taken.max(axis=0)[slots] > 0].tolist())
        kept = dict.fromkeys(numbers)
        if self.lawful(near := [number for number in numbers if number in in_the_way]):
            kept = dict.fromkeys(near)
        order = np.argsort(owners, kind="stable")
        sorted_owners = owners[order]
        doubtful = [number for number in kept if number not in vital]
        trials = [(number, self.lawful) for number in doubtful]
        if self.law.own_work_counts:
            # Another queue's work never goes just to make the rest lawful: they then are not.
            foreign = (n for n in doubtful if self.law.is_foreign(self.table.units[n]))
            trials += [(number, self.settles_quota) for number in foreign]
        for number, suffices in trials:
            if number not in kept:
                continue
            own = order[slice(*sorted_owners.searchsorted([number, number + 1]))]
            used, which = np.unique(slots[own], return_inverse=True)
            left = slack[:, used]
            np.subtract.at(left.T, which, amounts[:, own].T)
            if (left >= 0).all() and suffices(other for other in kept if other != number):
                slack[:, used] = left
                del kept[number]
        return list(kept)

    def lawful(self, numbers: Iterable[int]) -> bool:
        """Whether this part of a lawful set still is, and still settles the quota."""
        if not self.law.short and not self.law.own_work_counts:
            return True
        listed = list(numbers)
        return self.settles_quota(listed) and (not self.law.own_work_counts or self.permits(listed))


def _add_at(rows: Ints, columns: Ints, amounts: Ints) -> None:
    """Flat, since NumPy is many times slower at this in two dimensions."""
    cells = np.arange(len(rows))[:, None] * rows.shape[1] + columns
    np.add.at(rows.reshape(-1), cells.ravel(), amounts.ravel())
