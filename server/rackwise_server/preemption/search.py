"""Finds the least harmful victims for a gang under one policy. `cost.py` defines harm.

1. Bisect for the lowest priority band that is enough, since a higher band only adds candidates.
   Steps 2 to 4 are the test of one band.
2. Rank the domains that the gang could use by a lower bound on their victims' size (`bounds.py`).
   A domain is one cell of the tightest layer that the pods require.
3. Search each domain whose bound could beat the best so far (`domain_search.py`, `knapsack.py`),
   first ignoring the policy. If that answer is allowed and frees enough quota, it is the domain's
   best; if not, search again with the policy.
4. Add victims for quota (`quota_victims.py`), prove the set by placing the whole gang, and spare
   every victim that the placement does not need.

Steps 2 and 3 look at one pod shape, and find its least size when neither quota nor policy binds.
The victims for further shapes are added greedily, and those for quota afterwards, so there the
result may be above the optimum. If there are several shapes, the search was cut short or it found
nothing, `_sweep` also tries simply taking victims in tie order until the gang fits.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.values import PODS, Mask
from ..placement.budget import Budget
from ..placement.layout import Group, Shape
from ..placement.multi_tree import TreePlacements, load_in
from ..placement.place import Placement, Request, place
from ..placement.single_shape import place_shape
from ..placement.tree_view import TreeView
from ..state.capacity import Capacity
from ..topology.tree import Tree
from .bounds import DomainBounds
from .candidates import Candidate, CandidateTable
from .context import PreemptionContext
from .cost import Harm, VictimCost
from .domain_search import ROUNDING, DomainSearch
from .fair_order import in_fair_order
from .knapsack import PolicyCheck
from .policy import PreemptionPolicy
from .quota_victims import add_quota_victims
from .reclaim import FairShare


class VictimSet(Struct, frozen=True):
    """Victims that the policy allows, and where the gang goes once they have left."""

    policy: PreemptionPolicy
    numbers: list[int]
    victims: list[Candidate]
    placement: Placement
    harm: Harm


class _Target(Struct, frozen=True):
    """One shape, and the groups around it that require a layer, the outermost first."""

    tree: Tree
    shape: Shape
    within: list[tuple[Group, int]]

    def bounds(self, capacity: Capacity, table: CandidateTable, eligible: Mask) -> DomainBounds:
        return DomainBounds(self.tree, capacity, self.shape, self.layer, table, eligible)

    @property
    def layer(self) -> int:
        return min([len(self.tree.layers) - 1, *(layer for _, layer in self.within)])


class VictimSearch:
    """One search, with its best answer so far."""

    def __init__(
        self,
        context: PreemptionContext,
        request: Request,
        cost: VictimCost,
        budget: Budget,
        *,
        lacks_room: bool,
    ) -> None:
        """Without `lacks_room` the pods fit already, and only quota is short."""
        self._context, self._request, self._cost, self._budget = context, request, cost, budget
        self._table, self._lacks_room = context.table, lacks_room
        self._targets = sorted(
            (t for tree, root in request.layout() for t in _targets(tree, root, [])),
            key=lambda target: -_weight(target.shape, cost.asked),
        )
        self._resources = list({r: None for target in self._targets for r in target.shape.needs})
        self._verdicts: dict[object, bool] = {}
        self._best: VictimSet | None = None

    def run(self, eligible: Mask) -> VictimSet | None:
        """The least harmful set of these candidates that it finds, or None if it finds none."""
        if isinstance(policy := self._context.policy, FairShare):
            # Fair sharing dictates which queues lose work. The sweep finds those queues, and the
            # search then looks for cheaper victims within them.
            self._sweep(
                in_fair_order(self._table, policy, self._in_tie_order(eligible), self._budget)
            )
            if self._best:
                queues = self._table.rows["queue"]
                eligible = eligible & np.isin(queues, queues[self._best.numbers])
            elif not self._lacks_room:
                return None
        self._search_bands(eligible)
        return self._best

    def _search_bands(self, eligible: Mask) -> None:
        context, bands = self._context, self._cost.bands
        targets = self._targets if self._lacks_room else []
        bounds = [target.bounds(context.capacity, self._table, eligible) for target in targets]

        def could_suffice(band: int) -> bool:
            """Whether evicting all up to the band frees enough. It is necessary, not sufficient."""
            opened = eligible & (bands <= band)
            return all(each.could_open(opened) for each in bounds) and (
                not context.policy.short or context.frees_quota(self._in_tie_order(opened))
            )

        def works(band: int) -> bool:
            opened = eligible & (bands <= band)
            if bounds:
                self._search_domains(bounds[0], opened, band)
            else:
                self._consider([], opened)
            if self._budget.incomplete or len(self._targets) > 1 or not self._best_in(band):
                self._sweep(self._allowed_prefixes(self._in_tie_order(opened)))
            return self._best_in(band) is not None

        levels = np.unique(bands[eligible]).tolist()
        if (low := bisect_left(levels, True, key=could_suffice)) == len(levels):
            return
        # That band usually works. If not, and the highest does, bisect between the two.
        if works(levels[low]) or (low + 1 < len(levels) and works(levels[-1])):
            while self._best and (high := bisect_left(levels, self._best.harm.band)) > low + 1:
                if not works(levels[middle := (low + high) // 2]):
                    low = middle

    def _best_in(self, band: int) -> Harm | None:
        """The harm of the best set so far, if that set needs no higher band."""
        return self._best.harm if self._best and self._best.harm.band <= band else None

    def _search_domains(self, bounds: DomainBounds, eligible: Mask, band: int) -> None:
        cost, budget, one_shape = self._cost, self._budget, len(self._targets) == 1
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
                break
            search = DomainSearch(bounds, nodes, domain.cell, cost, budget)
            for first in search.solutions(at_most(), None):
                chosen = self._for_other_shapes(first, domain.cell, eligible)
                if chosen is not None and self._consider(chosen, eligible, minimal=one_shape):
                    break
                for other in search.solutions(
                    at_most(), PolicyCheck(self._allows, self._quota_owed)
                ):
                    if (chosen := self._for_other_shapes(other, domain.cell, eligible)) is not None:
                        self._consider(chosen, eligible)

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
            freed = self._context.capacity_without(chosen, self._resources)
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

    def _place(self, chosen: Sequence[int]) -> Placement | None:
        self._budget.spend(100 + self._context.capacity.size // 100)
        capacity = self._context.capacity_without(chosen, self._resources)
        return place(self._request, capacity, self._budget)

    def _consider(self, given: list[int], eligible: Mask, *, minimal: bool = False) -> bool:
        """Adds victims for quota, and keeps the set if it is the best so far.

        Returns whether the set as given was allowed and freed enough quota. `minimal` says that
        the pods would not fit with any one victim spared.
        """
        context, cost = self._context, self._cost
        if not context.allows(distinct := context.distinct(given)):
            return False
        if (chosen := add_quota_victims(context, cost, distinct, eligible, self._budget)) is None:
            return False
        minimal = minimal and chosen == given
        if not (minimal and self._best and cost.harm(chosen) >= self._best.harm):
            self._prove_and_keep(
                sorted(chosen, key=lambda number: -cost.ties[number]), minimal=minimal
            )
        return chosen == given

    def _prove_and_keep(self, chosen: list[int], *, minimal: bool) -> None:
        """Places the gang, spares all that it can in this order, and keeps the best set."""
        context = self._context
        if not (placement := self._place(chosen)):
            return
        chosen = context.reprieve(chosen, placement.load())
        # Another placement may do without a victim that this one needs.
        for number in () if minimal and not self._budget.incomplete else list(chosen):
            fewer = [other for other in chosen if other != number]
            if number not in chosen or not self._lacks_room or not self._budget.spend(0):
                continue
            if context.still_valid(fewer) and (moved := self._place(fewer)):
                placement, chosen = moved, context.reprieve(fewer, moved.load())
        harm = self._cost.harm(chosen)
        if (not self._best or harm < self._best.harm) and context.allows(chosen):
            victims = self._table.pick(sorted(chosen))
            self._best = VictimSet(context.policy, chosen, victims, placement, harm)

    def _in_tie_order(self, eligible: Mask) -> list[int]:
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

    def _sweep(self, numbers: Iterator[int]) -> None:
        """Takes victims in this order until the gang can start, and then spares all that it can."""
        chosen: list[int] = []

        def fits(count: int) -> bool:
            return self._context.frees_quota(chosen[:count]) and (
                not self._lacks_room or bool(self._place(chosen[:count]))
            )

        # Each test is a placement, so double the count until the gang fits, and then bisect.
        while more := list(islice(numbers, 1 + len(chosen))):
            too_few = len(chosen)
            chosen += more
            if fits(len(chosen)):
                count = bisect_left(range(len(chosen)), True, too_few, key=fits)
                self._prove_and_keep(chosen[:count][::-1], minimal=False)
                return


def _targets(tree: Tree, group: Group, within: list[tuple[Group, int]]) -> Iterator[_Target]:
    if group.required is not None:
        within = [*within, (group, group.required)]
    if not group.members:
        yield _Target(tree, group.shapes[0], within)
    for member in group.members:
        yield from _targets(tree, member, within)


def _weight(shape: Shape, asked: Mapping[str, int]) -> float:
    """How much of the gang the shape is. The heaviest is the one that is searched exactly."""
    return sum(
        shape.count * n / asked[r] for r, n in shape.needs.items() if r in asked and r != PODS
    )
