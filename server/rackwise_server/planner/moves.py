"""Finds the least running work to restart elsewhere, so that a waiting gang can start.

The victim search runs with the workloads that may move as its candidates. Each mover is
then placed, the largest first, in room that is free now and that the gang does not take. If one
finds none, the set cannot do, and any that can lacks one of its members. So the search runs again
without each member in turn, and the least of all the sets found so far is tried next.
"""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from ..model.changes import Change
from ..model.decisions import Hold, Outcome, Plan
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, PODS, Mask, counted
from ..placement.budget import Budget
from ..placement.demand import Demand
from ..placement.partial_admission import counts_at, is_rigid, minimums
from ..placement.place import Request, placement_options
from ..placement.with_rules import demand_in
from ..preemption.candidates import Candidate
from ..preemption.context import PreemptionContext
from ..preemption.cost import VictimCost
from ..preemption.incumbent import VictimSet
from ..preemption.policy import Move, Preemptor
from ..preemption.preempt import Preemption
from ..preemption.search import VictimSearch
from ..state.advance import supposing
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .flavors import FlavorAssigner
from .movers import Movers, Stuck, place_movers, standing_of
from .passing_limits import as_seen_by, with_passing_limits
from .plan import PlanOptions, find_plan, plan_of
from .unschedulable import Unschedulable


def plan_moves(
    snapshot: Snapshot, gang: Gang, options: PlanOptions, movers: Movers
) -> Plan | Unschedulable:
    """A plan for the gang that evicts nobody for good: each victim has its new place."""
    failure = find_plan(snapshot, gang, replace(options, victims=False))
    if isinstance(failure, Plan) or failure.code not in (Code.FRAGMENTED, Code.NO_ROOM):
        return failure
    plain = with_passing_limits(snapshot, gang)[0]
    snapshot, gang = as_seen_by(snapshot, gang, options.now, waits=True, fills=False)
    snapshot, demand = demand_in(snapshot, gang)
    budget = Budget(snapshot.policy.search_steps, options.call)
    why = "no moves of movable work" if movers.movable_only or movers.commits else "no moves"
    why += " were found that would make room"
    for request in budget.capped(_requests(snapshot, demand, options, budget), budget.ORDERS):
        if not has_enough_in_all(request):
            why = "too little is free in all, so no moves would make room"
        elif plan := _MoveSearch(plain, request, options, movers, budget).run():
            return plan
    return replace(failure, incomplete=budget.incomplete).noting(lambda: [why])


def has_enough_in_all(request: Request) -> bool:
    """Whether the cluster has as much free as the pods take, wherever it lies."""
    snapshot, totals = request.snapshot, dict[str, int]()
    for batch, pods in zip(request.demand.batches, request.counts):
        for resource, amount in batch.pod_set.requests.items():
            totals[resource] = totals.get(resource, 0) + amount * pods
    return all(amount <= free_in_all(snapshot, resource) for resource, amount in totals.items())


def free_in_all(snapshot: Snapshot, resource: str) -> float:
    row = snapshot.available.row(resource)
    return float(row.sum(dtype=float, where=snapshot.fleet.usable() & (row > 0)))


def _requests(
    snapshot: Snapshot, demand: Demand, options: PlanOptions, budget: Budget
) -> Iterator[Request]:
    """For its minimum, in each choice of flavors that has the quota."""
    strategy = options.strategy or demand.gang.spec.strategy or snapshot.policy.strategy
    flavors = FlavorAssigner(snapshot, demand, placement_options(snapshot, strategy))
    least = (
        [demand.full()] if is_rigid(demand) else (counts_at(demand, s) for s in minimums(demand))
    )
    for counts in () if demand.is_met() else least:
        for request in flavors.requests(
            counts, budget, lambda charges: not snapshot.available.shortages(flavors.queue, charges)
        ):
            if isinstance(request, Request):
                yield request


class _MoveSearch:
    """The search for one request. `plain` is its snapshot without what holds for the gang alone."""

    def __init__(
        self,
        plain: Snapshot,
        request: Request,
        options: PlanOptions,
        movers: Movers,
        budget: Budget,
    ) -> None:
        self._plain, self._request, self._options, self._budget = plain, request, options, budget
        snapshot, gang = request.snapshot, request.demand.gang
        self._table = table = options.cache.table_for(snapshot).metered(snapshot)
        # Room that others are only giving up is not counted on, so that nothing else is waited for.
        preemptor = replace(Preemptor.of(snapshot, gang, EMPTY), capacity=snapshot.available)
        self._context = PreemptionContext(policy := Move(preemptor), table)
        self._eligible = policy.candidates(table, options.now)
        needed = request.demand.rules.depended_on() if request.demand.rules else ()
        has_room = _room_test(snapshot)
        for number in self._eligible.nonzero()[0].tolist():
            mover = table.candidates[number]
            barred = mover.gang.name in needed or movers.refusal(snapshot, mover.gang)
            self._eligible[number] = not barred and has_room(mover)
        self._cost = VictimCost(preemptor, request.demand, table, self._eligible)
        self._cost.bands[:] = 0

    def run(self) -> Plan | None:
        budget, order, seen = self._budget, count(), set[frozenset[int]]()
        found: list[tuple[object, int, frozenset[int], VictimSet]] = []
        untried: list[frozenset[int]] = [frozenset()]
        searches = budget.ration(count(), budget.FREE_MOVE_SEARCHES, 500)
        searches = budget.capped(searches, budget.MOVE_SEARCHES)
        least: object = None
        is_open = False
        while True:
            for barred, _ in zip([each for each in untried if each not in seen], searches):
                seen.add(barred)
                if best := self._least(self._eligible & ~self._table.mask(barred)):
                    heappush(found, (best.harm[1:3], next(order), barred, best))
            if not found:
                budget.incomplete |= is_open
                return None
            moved, _, barred, best = heappop(found)
            # Movers are placed one by one, which does not prove that a lesser set had no places.
            least = least or moved
            budget.incomplete |= is_open and moved != least
            if isinstance(result := self._with_new_places(best), Plan):
                return result
            untried = [barred | more for more in self._ways_out(best, result.gang)]
            is_open |= not result.is_certain

    def _least(self, eligible: Mask) -> VictimSet | None:
        if not eligible.any():
            return None
        search = VictimSearch(self._request, self._budget, lacks_room=True)
        search.add(self._context, self._cost, eligible)
        if not search.best() or len(set(search.harm_and_bound())) > 1:
            search.solve()
            self._budget.incomplete |= bool(search.best()) and len({*search.harm_and_bound()}) > 1
        return search.best()

    def _ways_out(self, failed: VictimSet, homeless: Gang) -> Iterator[frozenset[int]]:
        """Whom to bar next: the mover with no place, and then one of each other size."""
        sizes: dict[object, int] = {}
        for number in sorted(
            failed.numbers, key=lambda n: self._table.candidates[n].gang != homeless
        ):
            sizes.setdefault(self._table.candidates[number].charges, number)
        return (frozenset([number]) for number in sizes.values())

    def _with_new_places(self, found: VictimSet) -> Plan | Stuck:
        """The plan; or a mover that has no place to go."""
        plan = plan_of(Preemption(found.placement), self._budget)
        gang = self._request.demand.gang
        hold = Hold("", gang.queue, plan.assignments, (), 0.0)
        held: list[Change] = [gang.spec, replace(standing_of(gang), hold=hold)]
        movers = [victim.gang for victim in found.victims]
        moves = place_movers(
            supposing(self._plain, held), movers, f"for {gang.name}", self._options
        )
        if isinstance(moves, Stuck):
            return moves
        message = f"{plan.reason.message} once {counted(len(moves), 'workload')} moved"
        reason = Reason(Code.NEEDS_VICTIMS, message)
        return replace(plan, outcome=Outcome.PREEMPT, reason=reason, victims=moves)


def _room_test(snapshot: Snapshot) -> Callable[[Candidate], bool]:
    """A quick test that a candidate's pods could have room now, were it the only one to move."""
    slots: dict[object, int] = {}

    def has_room(mover: Candidate) -> bool:
        pods: dict[object, int] = {}
        for a in mover.allocations:
            if a.requests not in slots:
                needs = {**a.requests, PODS: 1}
                slots[a.requests] = int(
                    snapshot.available.slots(needs, snapshot.fleet.usable()).sum()
                )
            pods[a.requests] = pods.get(a.requests, 0) + a.count
        return all(wanted <= slots[requests] for requests, wanted in pods.items())

    return has_room
