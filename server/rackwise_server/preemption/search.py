"""Finds the least harmful victims for a gang, domain first.

For the lowest rank of victim that could do, it takes the domains in the order of a lower bound on
their cost, and searches each that the bound cannot rule out. Every set found is topped up for
quota, checked against the law, and proved by really placing the gang. A plain sweep in priority
order backs the search up where that is not exact.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from ..model.values import Mask
from ..placement.layout import Group, Shape
from ..placement.multi_tree import less_seating
from ..placement.place import Placement, Request, place
from ..placement.single_shape import seat_shape
from ..placement.tree_view import Budget, Seating, TreeView
from ..state.table import Rows
from ..topology.tree import Tree
from .bounds import DomainBounds
from .context import PreemptionContext
from .cost import Harm, VictimCost
from .domain_search import ROUNDING, DomainSearch
from .fair_order import in_fair_order
from .knapsack import PolicyCheck
from .quota_victims import top_up
from .reclaim import FairShare

_FREE_CELLS = 2
"""Searched even when the steps have run out."""


@dataclass(slots=True)
class Found:
    case: PreemptionContext
    units: list[int]
    placement: Placement
    harm: Harm


@dataclass(slots=True)
class _Target:
    """One shape, and the required groups around it, the outermost first."""

    tree: Tree
    shape: Shape
    within: list[tuple[Group, int]]

    @property
    def layer(self) -> int:
        return min([len(self.tree.layers) - 1, *(layer for _, layer in self.within)])


class Search:
    def __init__(
        self,
        case: PreemptionContext,
        request: Request,
        scale: VictimCost,
        effort: Budget,
        *,
        crowded: bool,
    ) -> None:
        """`crowded`: the gang lacks room on the nodes, and not just quota."""
        self._case, self._request, self._scale, self._effort = case, request, scale, effort
        self._crowded = crowded
        self._targets = sorted(
            (t for tree, root in request.layout() for t in _targets(tree, root, [])),
            key=lambda target: -_weight(target.shape, scale.asked),
        )
        self._resources = list({r: None for t in self._targets for r, _ in t.shape.needs()})
        self._verdicts: dict[object, bool] = {}
        self.best: Found | None = None

    def run(self, eligible: Mask, better_than: Harm | None) -> Found | None:
        scale, law = self._scale, self._case.law
        if better_than:
            eligible = eligible & (scale.ranks <= better_than[0])
        if isinstance(law, FairShare):
            # The order of the shares decides which queues give; the search, what they give.
            self._sweep(in_fair_order(self._case, law, self._largest(eligible), self._effort))
            if self.best:
                queues = self._case.table.rows["queue"]
                eligible = eligible & np.isin(queues, queues[self.best.units])
            elif not self._crowded:
                return None
        self._by_rank(eligible)
        return self.best

    def _by_rank(self, eligible: Mask) -> None:
        """Whatever can be done at one rank can be at a higher, so the ranks are halved."""
        case, ranks = self._case, self._scale.ranks
        quarries = [self._quarry(t, case.free, eligible) for t in self._targets if self._crowded]

        def could_do(rank: int) -> bool:
            units = eligible & (ranks <= rank)
            return all(quarry.reaches(units).any() for quarry in quarries) and (
                not case.law.short or case.settles_quota(self._largest(units))
            )

        def works(rank: int) -> bool:
            units = eligible & (ranks <= rank)
            if quarries:
                self._dig(quarries[0], units, rank)
            else:
                self._consider([], units)
            inexact = self._effort.incomplete or len(self._targets) > 1
            if inexact or not self._within(rank):
                self._sweep(self._lawful(self._largest(units)))
            return self._within(rank) is not None

        levels = np.unique(ranks[eligible]).tolist()
        if (low := bisect_left(levels, True, key=could_do)) == len(levels):
            return
        if works(levels[low]) or (low + 1 < len(levels) and works(levels[-1])):
            while self.best and (high := bisect_left(levels, self.best.harm[0])) > low + 1:
                if not works(levels[middle := (low + high) // 2]):
                    low = middle

    def _within(self, rank: int) -> Harm | None:
        return self.best.harm if self.best and self.best.harm[0] <= rank else None

    def _quarry(self, target: _Target, free: Rows, units: Mask) -> DomainBounds:
        floor = TreeView.of(target.tree, free)
        return DomainBounds(target.tree, floor, target.shape, target.layer, self._case.table, units)

    def _dig(self, quarry: DomainBounds, units: Mask, rank: int) -> None:
        scale, effort, alone = self._scale, self._effort, len(self._targets) == 1
        seam, prospects = quarry.survey(units, scale)
        plain = not quarry.slices and not self._case.table.rows["alternative"][seam.units].any()

        def at_most() -> int | None:
            return harm[1] if (harm := self._within(rank)) else None

        for tries, prospect in enumerate(prospects):
            if harm := self._within(rank):
                size = harm[1] / scale.one
                if prospect.least > size * (1 + ROUNDING):
                    continue
                tied = plain and prospect.least >= size * (1 - ROUNDING)
                if tied and prospect.tie > max(harm[3], default=-1):
                    continue
            if tries >= _FREE_CELLS and not effort.spend(0):
                break
            clearing = DomainSearch(quarry, seam, prospect.cell, scale, effort)
            # First as if there were no law. If that set is lawful as it is, none can be better.
            for first in clearing.solutions(at_most(), None):
                chosen = self._with_followers(first, prospect.cell, units)
                if chosen is not None and self._consider(chosen, units, lean=alone):
                    break
                for other in clearing.solutions(at_most(), self._binding()):
                    if (chosen := self._with_followers(other, prospect.cell, units)) is not None:
                        self._consider(chosen, units)

    def _binding(self) -> PolicyCheck:
        case, scale = self._case, self._scale

        def permits(numbers: list[int]) -> bool:
            kinds = Counter(
                (u.gang.queue, u.charges) if u.whole and not u.alternative else u
                for u in case.units(numbers)
                if not u.whole
                or u.alternative
                or case.law.is_foreign(u)
                or case.law.own_work_counts
            )
            if (key := frozenset(kinds.items())) not in self._verdicts:
                self._effort.spend(10)
                self._verdicts[key] = case.permits(numbers)
            return self._verdicts[key]

        def owed(numbers: list[int]) -> int:
            missing: dict[str, int] = defaultdict(int)
            for shortage in case.law.shortages(case.units(numbers)) if case.law.short else ():
                missing[shortage.pool[1]] = max(missing[shortage.pool[1]], shortage.missing)
            self._effort.spend(5 * bool(case.law.short))
            return sum(scale.size_of(resource, amount) for resource, amount in missing.items())

        return PolicyCheck(permits, owed)

    def _with_followers(self, chosen: list[int], cell: int, units: Mask) -> list[int] | None:
        """Adds the victims that the other shapes need, each beside those before it."""
        case, effort = self._case, self._effort
        pinned: dict[Group, int] = {}
        seated: list[tuple[Tree, Seating]] = []
        for target, follower in zip(self._targets, self._targets[1:]):
            floor = TreeView.of(target.tree, self._free(chosen, seated))
            inside = floor.inside(target.layer, cell)
            if not (seating := seat_shape(Group([target.shape]), inside, Budget(0))):
                return None
            seated.append((target.tree, seating))
            for group, _ in target.within:
                pinned[group] = seating[0].positions[0]
            mask = follower.shape.mask.copy()
            for group, layer in follower.within:
                if group in pinned:
                    low, high = floor.below(layer, floor.layers[layer].cell_at(pinned[group]), 0)
                    mask[floor.slots[:low]] = mask[floor.slots[high:]] = False
            gangs, whole, gone = (
                case.table.rows["gang"],
                case.table.rows["whole"],
                case.mask(chosen),
            )
            left = units & ~gone & ~np.isin(gangs, gangs[gone & whole])
            left &= ~(whole & np.isin(gangs, gangs[gone]))
            narrowed = replace(follower, shape=replace(follower.shape, mask=mask))
            quarry = self._quarry(narrowed, self._free(chosen, seated), left)
            seam, prospects = quarry.survey(left, self._scale)
            effort.spend(300 + len(left) // 50)
            options = [
                (self._scale.harm(more), more, prospect.cell)
                for prospect in effort.capped(prospects, _FREE_CELLS)
                for clearing in [DomainSearch(quarry, seam, prospect.cell, self._scale, effort)]
                for more in clearing.solutions(None, None)
            ]
            if not options:
                return None
            _, more, cell = min(options)
            chosen = case.distinct(chosen + more)
        return chosen

    def _free(self, chosen: list[int], seated: Sequence[tuple[Tree, Seating]]) -> Rows:
        free: Rows = self._case.free_after(chosen, self._resources)
        for tree, seating in seated:
            free = less_seating(free, tree, seating)
        return free

    def _place(self, chosen: Sequence[int]) -> Placement | None:
        self._effort.spend(100 + len(self._request.snapshot.fleet.nodes) // 100)
        return place(self._request, self._case.free_after(chosen, self._resources), self._effort)

    def _consider(self, chosen: list[int], open_units: Mask, *, lean: bool = False) -> bool:
        """Keeps the set if it can be made the best so far. Returns whether it stood as given."""
        case, scale = self._case, self._scale
        given, chosen = chosen, case.distinct(chosen)
        if not case.permits(chosen):
            return False
        topped = top_up(case, scale, chosen, open_units, self._effort) if case.law.short else chosen
        if topped is None:
            return False
        stands = topped == given
        if not (lean and stands and self.best and scale.harm(topped) >= self.best.harm):
            self._keep(sorted(topped, key=lambda n: -scale.ties[n]), lean=lean and stands)
        return stands

    def _keep(self, chosen: list[int], *, lean: bool) -> None:
        """`chosen` is lawful and settles the quota. The first are the first to be spared."""
        case = self._case
        if not (placement := self._place(chosen)):
            return
        chosen = case.needed(chosen, placement.load())
        for number in () if lean and not self._effort.incomplete else list(chosen):
            fewer = [other for other in chosen if other != number]
            if number not in chosen or not self._crowded or not self._effort.spend(0):
                continue
            if case.lawful(fewer) and (moved := self._place(fewer)):
                placement, chosen = moved, case.needed(fewer, moved.load())
        harm = self._scale.harm(chosen)
        if (not self.best or harm < self.best.harm) and case.permits(chosen):
            self.best = Found(case, chosen, placement, harm)

    def _largest(self, units: Mask) -> list[int]:
        """In tie order, and with no pod whose whole gang is there too."""
        rows, order = self._case.table.rows, self._scale.order
        numbers: list[int] = order[(units & (rows["whole"] | ~rows["alternative"]))[order]].tolist()
        return numbers

    def _lawful(self, numbers: list[int]) -> Iterator[int]:
        """As many from the front of each queue as the law allows."""
        case = self._case
        lots: dict[object, list[int]] = defaultdict(list)
        for number, unit in zip(numbers, case.units(numbers)):
            lots[unit.gang.queue if unit.whole else unit.gang].append(number)
        taken: list[int] = []
        for lot in lots.values():

            def too_many(count: int, lot: list[int] = lot) -> bool:
                return not case.permits(chain(taken, lot[: count + 1]))

            self._effort.spend(20 + (len(taken) + len(lot)) // 4)
            whole_lot = not too_many(len(lot))
            count = len(lot) if whole_lot else bisect_left(range(len(lot)), True, key=too_many)
            taken.extend(lot[:count])
        return iter(sorted(taken, key=self._scale.ties.__getitem__))

    def _sweep(self, numbers: Iterable[int]) -> None:
        """Takes units in this order until the gang fits, then spares all that it can."""
        chosen: list[int] = []

        def fits(count: int) -> bool:
            units = chosen[:count]
            return self._case.settles_quota(units) and (
                not self._crowded or bool(self._place(units))
            )

        while more := list(islice(numbers, 1 + len(chosen))):
            short = len(chosen)
            chosen += more
            if fits(len(chosen)):
                count = bisect_left(range(len(chosen)), True, short, key=fits)
                self._keep(chosen[:count][::-1], lean=False)
                return


def _targets(tree: Tree, group: Group, within: list[tuple[Group, int]]) -> Iterator[_Target]:
    if group.required is not None:
        within = [*within, (group, group.required)]
    if not group.members:
        yield _Target(tree, group.shapes[0], within)
    for member in group.members:
        yield from _targets(tree, member, within)


def _weight(shape: Shape, asked: Mapping[str, int]) -> float:
    return sum(shape.count * n / asked[r] for r, n in shape.requests.items() if r in asked)
