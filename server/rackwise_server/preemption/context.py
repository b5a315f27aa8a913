"""What a set of victims frees, and which of them a placement could do without."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from ..model.values import Ints
from ..state.capacity import Capacity, Load
from ..state.table import add_at
from .candidates import CandidateTable
from .policy import PreemptionPolicy


class PreemptionContext:
    """A preemptor's policy and a table of candidates. Its methods take the candidates' numbers."""

    def __init__(self, policy: PreemptionPolicy, table: CandidateTable) -> None:
        self.policy, self.table, self.capacity = policy, table, policy.preemptor.capacity
        self._stacks: dict[tuple[str, ...], tuple[Ints, Ints]] = {}

    def distinct(self, numbers: Iterable[int]) -> list[int]:
        """The numbers without repeats, and without the single pods of any gang that goes whole."""
        listed = list(dict.fromkeys(numbers))
        victims = self.table.pick(listed)
        whole = {victim.gang for victim in victims if victim.whole}
        return [n for n, victim in zip(listed, victims) if victim.whole or victim.gang not in whole]

    def allows(self, numbers: Iterable[int]) -> bool:
        return self.policy.allows(self.table.pick(self.distinct(numbers)))

    def frees_quota(self, numbers: Iterable[int]) -> bool:
        return not self.policy.short or not self.policy.shortages(self.table.pick(numbers))

    def still_valid(self, numbers: Iterable[int]) -> bool:
        """Whether this part of an allowed set is allowed too, and frees enough quota."""
        if not self.policy.own_victims_help:
            return self.frees_quota(numbers)
        return self.frees_quota(listed := list(numbers)) and self.allows(listed)

    def _freed(self, numbers: Iterable[int], resources: Collection[str]) -> tuple[Ints, Ints, Ints]:
        """Their entries; and, by resource, what each entry frees and what each node has free."""
        if (key := tuple(resources)) not in self._stacks:
            free = np.array([self.capacity.row(resource) for resource in key])
            self._stacks[key] = free, self.table.requested(key)
        free, requested = self._stacks[key]
        entries = self.table.mask(numbers)[self.table.entries["candidate"]].nonzero()[0]
        return entries, self.table.amounts(requested, entries), free

    def capacity_without(self, numbers: Iterable[int], resources: Collection[str]) -> Capacity:
        """As `Capacity.without`, but in bulk and for these resources alone. Quota is unchanged."""
        if meters := self.capacity.meters:
            resources = dict.fromkeys([*resources, *meters.names])
        entries, amounts, free = self._freed(numbers, resources)
        add_at(free := free.copy(), self.table.entries["node"][entries], amounts)
        return replace(self.capacity, free=dict(zip(resources, free)))

    def reprieve(self, numbers: Sequence[int], load: Load) -> list[int]:
        """Spares, in order, each victim that this placement can do without. Returns the rest."""
        entries, amounts, free = self._freed(numbers, load)
        owners = self.table.entries["candidate"][entries]
        # From here on, only the nodes that these victims are on have columns.
        nodes, columns = np.unique(self.table.entries["node"][entries], return_inverse=True)
        taken = np.zeros((len(load), len(nodes) + 1), np.int64)
        column_of = np.full(self.capacity.size, len(nodes))
        column_of[nodes] = np.arange(len(nodes))
        for row, (used, amount) in zip(taken, load.values()):
            row[column_of[used]] = amount
        taken, slack = taken[:, :-1], free.take(nodes, axis=1)
        add_at(slack, columns, amounts)
        # What is left over with all victims gone and the gang in place; no limit where it is not.
        slack = np.where(taken > 0, slack - taken, 2**62)
        vital = set(owners[(amounts > slack.take(columns, axis=1)).any(axis=0)].tolist())
        in_the_way = set(owners[taken.max(axis=0)[columns] > 0].tolist())
        kept = dict.fromkeys(numbers)
        if self.still_valid(near := [number for number in numbers if number in in_the_way]):
            kept = dict.fromkeys(near)
        order = np.argsort(owners, kind="stable")
        sorted_owners = owners[order]
        doubtful = [number for number in kept if number not in vital]
        trials = [(number, self.still_valid) for number in doubtful]
        if self.policy.own_victims_help:
            # Another queue's work must not be evicted only to make the set lawful. So spare it if
            # room and quota allow, and let the caller reject the set if the policy then does.
            foreign = (n for n in doubtful if self.policy.is_foreign(self.table.candidates[n]))
            trials += [(number, self.frees_quota) for number in foreign]
        for number, suffices in trials:
            if number not in kept:
                continue
            own = order[slice(*sorted_owners.searchsorted([number, number + 1]))]
            used, which = np.unique(columns[own], return_inverse=True)
            left = slack[:, used]
            np.subtract.at(left.T, which, amounts[:, own].T)
            if (left >= 0).all() and suffices(other for other in kept if other != number):
                slack[:, used] = left
                del kept[number]
        return list(kept)
