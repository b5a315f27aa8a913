"""A first set of victims for a gang, found quickly. For one shape it is usually the least.

1. Bisect for the lowest priority band that is enough, since a higher band only adds candidates.
   Steps 2 to 4 are the test of one band.
2. Rank the domains that the gang could use by a lower bound on their victims' size (`bounds.py`).
   A domain is one cell of the tightest layer that the pods require.
3. Search each domain whose bound could beat the best so far (`domain_search.py`, `knapsack.py`),
   first ignoring the policy. If that answer is allowed and frees enough quota, it is the domain's
   best; if not, search again with the policy.
4. Hand each answer to the `Incumbent`, which adds victims for quota and places the whole gang.

Steps 2 and 3 look at the largest shape alone, so the least size that they find while ignoring the
policy is a lower bound for the gang. The victims for further shapes are added greedily. If there
are several shapes, the search was cut short or it found nothing, `sweep` also tries simply taking
victims in tie order until the gang fits.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from math import inf

import numpy as np
from msgspec.structs import replace

from ..model.values import Mask
from ..placement.budget import Budget
from ..placement.layout import Group
from ..placement.multi_tree import TreePlacements, load_in
from ..placement.single_shape import place_shape
from ..placement.tree_view import TreeView
from .bounds import DomainBounds
from .cost import ROUNDING, Harm
from .domain_search import DomainSearch
from .incumbent import Incumbent
from .knapsack import PolicyCheck


class QuickSearch:
    """Improves an incumbent, and its lower bound."""

    def __init__(self, incumbent: Incumbent) -> None:
        self._incumbent, self._targets = incumbent, incumbent.targets
        self._context, self._table = incumbent.context, incumbent.context.table
        self._cost, self._budget = incumbent.cost, incumbent.budget
        self._verdicts: dict[object, bool] = {}
        self._policy_steps = Budget.POLICY_STEPS

    def run(self, eligible: Mask) -> None:
        incumbent, context, bands = self._incumbent, self._context, self._cost.bands
        targets = self._targets if incumbent.lacks_room else []
        bounds = [target.bounds(context.capacity, self._table, eligible) for target in targets]

        def could_suffice(band: int) -> bool:
            """Whether evicting all up to the band frees enough. It is necessary, not sufficient."""
            opened = eligible & (bands <= band)
            return all(each.could_open(opened) for each in bounds) and (
                not context.policy.short or context.frees_quota(self.in_tie_order(opened))
            )

        def works(band: int) -> bool:
            opened = eligible & (bands <= band)
            if bounds:
                incumbent.raise_bound(band, self._search_domains(bounds[0], opened, band))
            else:
                incumbent.consider([], opened)
            if self._budget.incomplete or len(self._targets) > 1 or not self._best_in(band):
                self.sweep(self._allowed_prefixes(self.in_tie_order(opened)))
            return self._best_in(band) is not None

        levels = np.unique(bands[eligible]).tolist()
        low = bisect_left(levels, True, key=could_suffice)
        incumbent.open_bands = levels[low:]
        if low == len(levels):
            return
        # That band usually works. If not, and the highest does, bisect between the two.
        if works(levels[low]) or (low + 1 < len(levels) and works(levels[-1])):
            while (best := incumbent.best) and (
                high := bisect_left(levels, best.harm.band)
            ) > low + 1:
                if not works(levels[middle := (low + high) // 2]):
                    low = middle

    def _best_in(self, band: int) -> Harm | None:
        """The harm of the best set so far, if that set needs no higher band."""
        best = self._incumbent.best
        return best.harm if best and best.harm.band <= band else None

    def _search_domains(self, bounds: DomainBounds, eligible: Mask, band: int) -> float:
        """Returns a lower bound on the size of any set of these candidates that makes room."""
        cost, budget, one_shape = self._cost, self._budget, len(self._targets) == 1
        consider, least = self._incumbent.consider, inf
        nodes, domains = bounds.ranked(eligible, cost)
        # The bound on ties does not hold with slices. And where single pods can go, a set of equal
        # size may win on `Harm.whole`, which counts before ties.
        prune_ties = not bounds.slices and self._table.rows["whole"][nodes.candidate].all()

        def at_most() -> int | None:
            return harm.size if (harm := self._best_in(band)) else None

        for tries, domain in enumerate(domains):
            if harm := self._best_in(band):
                size = harm.size / cost.unit
                if domain.size > size * (1 + ROUNDING):
                    continue
                tied = prune_ties and domain.size >= size * (1 - ROUNDING)
                if tied and domain.tie > max(harm.ties, default=-1):
                    continue
            if tries >= budget.FREE_VICTIM_CELLS and not budget.spend(0):
                least = min(least, *(other.size for other in domains[tries:]))
                break
            search = DomainSearch(bounds, nodes, domain.cell, cost, budget)
            found, cut_short = budget.apart(
                partial(list[list[int]], search.solutions(at_most(), None))
            )
            if cut_short:
                least, budget.incomplete = min(least, domain.size), True
            for first in found:
                least = min(least, sum(map(cost.size, first)) / cost.unit)
                chosen = self._for_other_shapes(first, domain.cell, eligible)
                if chosen is not None and consider(chosen, eligible, minimal=one_shape):
                    break
                for other in self._with_policy(search, at_most()):
                    if (chosen := self._for_other_shapes(other, domain.cell, eligible)) is not None:
                        consider(chosen, eligible)
        return min(least, harm.size / cost.unit) if (harm := self._best_in(band)) else least

    def _with_policy(self, search: DomainSearch, at_most: int | None) -> list[list[int]]:
        """The domain's sets that the policy allows, while the steps for that last."""
        budget, before = self._budget, self._budget.steps
        if self._policy_steps <= 0:
            budget.incomplete = True
            return []
        with budget.limited_to(self._policy_steps):
            found = list(search.solutions(at_most, PolicyCheck(self._allows, self._quota_owed)))
        self._policy_steps -= before - budget.steps
        return found

    def _allows(self, numbers: list[int]) -> bool:
        """Asks the policy, once for all the sets that it cannot tell apart."""
        policy = self._context.policy
        kinds = Counter(
            (v.queue, v.charges) if is_plain else v
            for v in self._table.pick(numbers)
            for is_plain in [v.whole and not v.overlaps and not v.gang.spec.budgets]
            if not is_plain or policy.is_foreign(v) or policy.own_victims_help
        )
        if (key := frozenset(kinds.items())) not in self._verdicts:
            self._budget.spend(10)
            self._verdicts[key] = self._context.allows(numbers)
        return self._verdicts[key]

    def _quota_owed(self, numbers: list[int]) -> int:
        """The size of the quota that is still short with these victims gone."""
        policy, missing = self._context.policy, Counter[str]()
        for short in policy.shortages(self._table.pick(numbers)) if policy.short else ():
            missing[short.key[1]] = max(missing[short.key[1]], short.missing)
        self._budget.spend(5 * bool(policy.short))
        return sum(self._cost.size_of(resource, amount) for resource, amount in missing.items())

    def _for_other_shapes(self, chosen: list[int], cell: int, eligible: Mask) -> list[int] | None:
        """Adds victims for each further shape in turn, beside the shapes that are placed so far."""
        table, cost, budget = self._table, self._cost, self._budget
        pinned: dict[Group, int] = {}
        placed: TreePlacements = []
        for target, follower in zip(self._targets, self._targets[1:]):
            freed = self._context.capacity_without(chosen, self._incumbent.resources)
            view = TreeView.of(target.tree, freed.taking(load_in(placed)))
            inside = view.inside(target.layer, cell)
            if not (found := place_shape(Group([target.shape]), inside, Budget(0))):
                return None
            placed.append((target.tree, found))
            pinned |= {group: found[0].positions[0] for group, _ in target.within}
            mask = follower.shape.mask.copy()
            for group, layer in follower.within:
                if group in pinned:
                    low, high = view.below(layer, view.layers[layer].cell_at(pinned[group]), 0)
                    mask[view.node_ids[:low]] = mask[view.node_ids[high:]] = False
            gone, whole = table.mask(chosen), table.rows["whole"]
            left = (
                eligible & ~gone & ~table.of_gangs(gone & whole) & ~(whole & table.of_gangs(gone))
            )
            narrowed = replace(follower, shape=replace(follower.shape, mask=mask))
            bounds = narrowed.bounds(freed.taking(load_in(placed)), table, left)
            nodes, domains = bounds.ranked(left, cost)
            budget.spend(300 + len(left) // 50)
            options = [
                (cost.harm(more), more, domain.cell)
                for domain in budget.capped(domains, budget.FREE_VICTIM_CELLS)
                for more in DomainSearch(bounds, nodes, domain.cell, cost, budget).solutions(
                    None, None
                )
            ]
            if not options:
                return None
            _, more, cell = min(options)
            chosen = self._context.distinct(chosen + more)
        return chosen

    def in_tie_order(self, eligible: Mask) -> list[int]:
        """The candidates in tie order, less each pod whose whole gang is among them."""
        rows, order = self._table.rows, self._cost.order
        numbers: list[int] = order[(eligible & (rows["whole"] | ~rows["overlaps"]))[order]].tolist()
        return numbers

    def _allowed_prefixes(self, numbers: list[int]) -> Iterator[int]:
        """An allowed set: the most that may go from the front of each queue and elastic gang."""
        runs: dict[object, list[int]] = defaultdict(list)
        for number, victim in zip(numbers, self._table.pick(numbers)):
            runs[victim.queue if victim.whole else victim.gang].append(number)
        taken: list[int] = []
        for run in runs.values():

            def too_many(last: int, run: list[int] = run) -> bool:
                return not self._context.allows(chain(taken, run[: last + 1]))

            self._budget.spend(20 + (len(taken) + len(run)) // 4)
            all_fit = not too_many(len(run))
            count = len(run) if all_fit else bisect_left(range(len(run)), True, key=too_many)
            taken.extend(run[:count])
        return iter(sorted(taken, key=self._cost.ties.__getitem__))

    def sweep(self, numbers: Iterator[int]) -> None:
        """Takes victims in this order until the gang can start, and then spares all that it can."""
        chosen: list[int] = []

        def fits(count: int) -> bool:
            return self._context.frees_quota(chosen[:count]) and (
                not self._incumbent.lacks_room or bool(self._incumbent.place(chosen[:count]))
            )

        # Each test is a placement, so double the count until the gang fits, and then bisect.
        while more := list(islice(numbers, 1 + len(chosen))):
            too_few = len(chosen)
            chosen += more
            if fits(len(chosen)):
                count = bisect_left(range(len(chosen)), True, too_few, key=fits)
                self._incumbent.keep(chosen[:count][::-1], minimal=False)
                return
