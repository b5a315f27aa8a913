"""Finds the least harmful victims for a request, and a lower bound on the harm of any others.

Under each policy, `quick_search.py` gives a first answer and a first bound. Where they meet, as
they mostly do for one shape, that is the proof. Where they do not, `exact_search.py` takes all the
shapes, the quota and the policy together. `cost.py` defines harm.
"""

from functools import partial

import numpy as np

from ..model import decisions
from ..model.values import Mask
from ..placement.budget import Budget
from ..placement.place import Request
from .context import PreemptionContext
from .cost import ROUNDING, VictimCost, reported
from .exact_search import ExactSearch
from .fair_order import in_fair_order
from .incumbent import Incumbent, VictimSet
from .quick_search import QuickSearch
from .reclaim import FairShare


class VictimSearch:
    """One request's search under all its policies. It leaves `Budget.incomplete` as it was."""

    def __init__(self, request: Request, budget: Budget, *, lacks_room: bool) -> None:
        """Without `lacks_room` the pods fit already, and only quota is short."""
        self._request, self._budget, self._lacks_room = request, budget, lacks_room
        self._searches: list[tuple[Incumbent, Mask]] = []
        self._unsure = False
        """Whether the walk that picks the queues under fair sharing was cut short."""

    def add(self, context: PreemptionContext, cost: VictimCost, eligible: Mask) -> None:
        """Runs the quick search under one more policy."""
        if best := self.best():
            eligible = eligible & (cost.bands <= best.harm.band)
        budget = self._budget
        incumbent = Incumbent(context, self._request, cost, budget, lacks_room=self._lacks_room)
        if isinstance(context.policy, FairShare):
            eligible = self._fair_queues(incumbent, context.policy, eligible)
        # For several shapes the solver makes better use of the steps.
        with budget.limited_to(budget.steps // (4 if len(incumbent.targets) > 1 else 1)):
            budget.apart(partial(QuickSearch(incumbent).run, eligible))
        if self._request.demand.rules:
            incumbent.loosen(np.unique(cost.bands[eligible]).tolist())
        self._searches.append((incumbent, eligible))

    def _fair_queues(self, incumbent: Incumbent, policy: FairShare, eligible: Mask) -> Mask:
        """Takes victims in the fair order, and returns the candidates of the queues that lose any.

        The searches then look for cheaper victims within those queues.
        """
        context, table, quick = incumbent.context, incumbent.context.table, QuickSearch(incumbent)
        holders = eligible & policy.holds_contested(table)
        order = in_fair_order(table, policy, quick.in_tie_order(holders), self._budget)
        context.policy = FairShare(policy.preemptor, spares_own=True)
        _, cut_short = self._budget.apart(partial(quick.sweep, order))
        if not (found := incumbent.best) or policy.allows(found.victims):
            context.policy = policy
        if found:
            queues, useful = table.rows["queue"], eligible if self._lacks_room else holders
            return useful & np.isin(queues, queues[found.numbers])
        if self._lacks_room:  # The order knows nothing of nodes, so it may miss the ones that help.
            return eligible
        self._unsure |= cut_short
        return np.zeros_like(eligible)

    def solve(self) -> None:
        """Runs the exact search under each policy that might still do better."""
        for incumbent, eligible in self._searches:
            best = self.best()
            self._budget.apart(ExactSearch(incumbent, eligible, best.harm if best else None).run)

    def best(self) -> VictimSet | None:
        found = (incumbent.best for incumbent, _ in self._searches if incumbent.best)
        return min(found, key=lambda each: each.harm[:3], default=None)

    def is_hopeless(self) -> bool:
        """Whether it has been shown that no lawful set exists."""
        return not self._unsure and not any(each.open_bands for each, _ in self._searches)

    def harm_and_bound(self) -> tuple[decisions.Harm, decisions.Harm]:
        """The best set's harm and the lower bound. They are equal if it is proven the least."""
        best, incumbents = self.best(), [incumbent for incumbent, _ in self._searches]
        assert best
        band, size = best.harm.band, best.harm.size / incumbents[0].cost.unit
        lowest = min([band, *(other for each in incumbents for other in each.open_bands[:1])])
        least = min(each.least_size(band) for each in incumbents)
        least = size if least >= size * (1 - ROUNDING) else least * (1 - ROUNDING)
        return reported(band, size), reported(lowest, least)
