"""The best set of victims so far under one policy, and what is known about better ones.

Searches only propose. A set is kept once the policy allows it, it frees the quota, and `place`
finds nodes for the whole gang, so no fault of a search or a solver can make a plan unlawful.
"""

from collections.abc import Sequence
from functools import partial
from math import inf

from msgspec import Struct

from ..model.values import Mask
from ..placement.budget import Budget
from ..placement.place import Placement, Request, place
from .candidates import Candidate
from .context import PreemptionContext
from .cost import Harm, VictimCost
from .policy import PreemptionPolicy
from .quota_victims import add_quota_victims
from .targets import targets_of


class VictimSet(Struct, frozen=True):
    """Victims that the policy allows, and where the gang goes once they have left."""

    policy: PreemptionPolicy
    numbers: list[int]
    victims: list[Candidate]
    placement: Placement
    harm: Harm
    rough: bool
    """The search for the placement was cut short."""


class Incumbent:
    """The state that the quick search and the exact one share."""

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
        self.context, self.cost, self.budget, self.lacks_room = context, cost, budget, lacks_room
        self._request, self.layout = request, request.layout()
        self.targets = targets_of(self.layout, cost.asked)
        self.resources = list({r: None for target in self.targets for r in target.shape.needs})
        self.best: VictimSet | None = None
        self.open_bands: list[int] = []
        """The bands that have not been shown to be too low, ascending."""
        self._least_sizes: dict[int, float] = {}

    def loosen(self, bands: list[int]) -> None:
        """Drops the optional groups. They guide the quick search, but would falsify a bound."""
        rules = self._request.demand.rules
        if rules and any(tie.optional for tie in rules.ties):
            self.layout = self._request.layout(loose=True)
            self.targets = targets_of(self.layout, self.cost.asked)
            self.open_bands, self._least_sizes = bands, {}

    def raise_bound(self, band: int, size: float) -> None:
        """Notes that no lawful set up to the band is smaller. In units of `VictimCost.unit`."""
        self._least_sizes[band] = max(size, self._least_sizes.get(band, 0.0))
        if size == inf:
            self.open_bands = [other for other in self.open_bands if other > band]

    def least_size(self, band: int) -> float:
        """A lower bound on the size of any lawful set that needs no higher band."""
        if not (bands := [other for other in self.open_bands if other <= band]):
            return inf
        return max([0.0, *(size for at, size in self._least_sizes.items() if at >= bands[-1])])

    def place(self, chosen: Sequence[int]) -> Placement | None:
        self.budget.spend(100 + self.context.capacity.size // 100)
        capacity = self.context.capacity_without(chosen, self.resources)
        return place(self._request, capacity, self.budget)

    def consider(self, given: list[int], eligible: Mask, *, minimal: bool = False) -> bool:
        """Adds victims for quota, and keeps the set if it is the best so far.

        Returns whether the set as given was allowed and freed enough quota. `minimal` says that
        the pods would not fit with any one victim spared.
        """
        context, cost = self.context, self.cost
        if not context.allows(distinct := context.distinct(given)):
            return False
        if (chosen := add_quota_victims(context, cost, distinct, eligible, self.budget)) is None:
            return False
        minimal = minimal and chosen == given
        if not (minimal and self.best and cost.harm(chosen) >= self.best.harm):
            self.keep(sorted(chosen, key=lambda number: -cost.ties[number]), minimal=minimal)
        return chosen == given

    def keep(self, chosen: list[int], *, minimal: bool) -> None:
        """Places the gang, spares all that it can in this order, and keeps the best set."""
        context, budget = self.context, self.budget
        placement, rough = budget.apart(lambda: self.place(chosen))
        budget.incomplete |= rough
        if not placement:
            return
        chosen = context.reprieve(chosen, placement.load())
        # Another placement may do without a victim that this one needs.
        for number in () if minimal and not budget.incomplete else list(chosen):
            fewer = [other for other in chosen if other != number]
            if number not in chosen or not self.lacks_room or not budget.spend(0):
                continue
            if context.still_valid(fewer):
                moved, cut_short = budget.apart(partial(self.place, fewer))
                if moved:
                    placement, rough = moved, cut_short
                    chosen = context.reprieve(fewer, moved.load())
        harm = self.cost.harm(chosen)
        if (not self.best or harm < self.best.harm) and context.allows(chosen):
            victims = context.table.pick(sorted(chosen))
            self.best = VictimSet(context.policy, chosen, victims, placement, harm, rough)
