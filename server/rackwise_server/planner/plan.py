"""Flavor, quota, placement and preemption as one decision. It changes nothing.

In order of preference: all the pods with no eviction; as many as fit with no eviction; eviction.
Only a queue's flavor search, or the workload's `preempts_above_minimum`, puts an eviction first.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from ..model.changes import Change
from ..model.decisions import Harm, Outcome, Plan
from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..model.values import counted
from ..placement.budget import Budget, CallBudget
from ..placement.demand import Counts, Demand
from ..placement.partial_admission import (
    Steps,
    counts_at,
    every_minimum,
    grown,
    is_rigid,
    most_pods,
)
from ..placement.place import Request, place, placement_options
from ..placement.with_rules import demand_in
from ..preemption.budgets import exceeded
from ..preemption.candidates import Candidate
from ..preemption.cost import lowest
from ..preemption.policy import Preemptor
from ..preemption.preempt import Preemption, VictimOptions, preempt
from ..preemption.quota_mode import QuotaMode, quota_mode
from ..quota.tree import QueueNode
from ..state.advance import supposing
from ..state.backfill import Backfill
from ..state.capacity import Capacity, with_footprints
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .admission import admission_blocker
from .diagnose import diagnose
from .diagnose_time import blaming_time
from .flavors import FlavorAssigner
from .passing_limits import as_seen_by
from .unschedulable import Unschedulable, as_plan

_Rank = tuple[QuotaMode, int]
"""What a choice of flavors takes: a mode, and a borrowing level."""
_TOO_LATE_TO_EVICT = (
    "it could evict, but might then run into a booking or a reservation, as victims have the "
    "Policy's hold_timeout to leave"
)


class PlanOptions(VictimOptions, frozen=True):
    """What a plan depends on, besides the snapshot and the gang."""

    victims: bool = False
    """Whether it may evict."""
    strategy: Strategy = Strategy.UNSPECIFIED
    call: CallBudget | None = None
    """Of the call that the plan is made for. The service's own cycle has none."""


def plan_gang(snapshot: Snapshot, gang: Gang, options: PlanOptions) -> Plan:
    """As `find_plan`, but a gang that cannot start gets a pending plan with the reason's text."""
    return as_plan(gang, find_plan(snapshot, gang, options))


def find_plan(snapshot: Snapshot, gang: Gang, options: PlanOptions) -> Plan | Unschedulable:
    """Where the gang's waiting pods should go, or why they cannot. Equal inputs, equal plans."""
    if options.call:  # What a plan costs before any search.
        options.call.spend(100 + gang.waiting + len(snapshot.fleet.nodes) // 100)
    seen, unheld = as_seen_by(snapshot, gang, options.now)
    found = _plan_in(seen, unheld, options)
    if isinstance(found, Plan) and found.victims:
        later = as_seen_by(snapshot, gang, options.now, waits=True)[0]
        if _in_its_way(later) != _in_its_way(seen):
            found = _plan_in(seen := later, unheld, options)
            if isinstance(found, Unschedulable):
                found = found.noting(lambda: [_TOO_LATE_TO_EVICT])
    if isinstance(found, Unschedulable) and found.transient and seen.backfill:

        def start_without(changes: Iterable[Change]) -> Plan | None:
            without = as_seen_by(supposing(snapshot, changes), gang, options.now)
            plan = _plan_in(*without, replace(options, victims=False))
            return plan if isinstance(plan, Plan) else None

        return blaming_time(found, seen, options.now, start_without)
    return found


def _in_its_way(seen: Snapshot) -> tuple[int, int]:
    backfill = seen.backfill or Backfill()
    return len(seen.bookings) - len(backfill.passed), len(backfill.reservations)


def _plan_in(snapshot: Snapshot, gang: Gang, options: PlanOptions) -> Plan | Unschedulable:
    snapshot, demand = demand_in(snapshot, gang)
    if reason := admission_blocker(snapshot, demand):
        return Unschedulable.of(reason)
    if (rules := demand.rules) and options.victims:
        options = replace(options, protected={*options.protected, *rules.depended_on()})
    planner = Planner(snapshot, demand, options)
    if found := planner.decide():
        found = found.least_harmful()
        # The search spares what it must be with, and keeps to one domain, so it proves nothing.
        if rules and found.bound and any(kind.follows_others for kind in rules.kinds):
            lowest = min(found.bound.priority, *snapshot.running_priorities)
            found = replace(found, bound=Harm(False, lowest, 0.0))
        return plan_of(found, planner.budget)
    if not (failure := diagnose(snapshot, demand, options.call)).transient:
        return failure
    failure = replace(failure, incomplete=failure.incomplete or planner.budget.incomplete)
    notes = partial(_why_no_victims, failure, options.now)
    return failure.noting(notes) if options.victims else failure


def _why_no_victims(failure: Unschedulable, now: float) -> list[str]:
    """Names what spares the work that it might evict, where it wants room or quota."""
    notes = ["no work that it may evict would make room"]
    if not (request := failure.request):
        return notes
    snapshot, gang = request.snapshot, request.demand.gang
    if not (snapshot.refused or snapshot.guarded):
        return notes
    masks = [shape.mask for _, group in request.layout() for shape in group.shapes]

    def is_in_reach(other: Gang) -> bool:
        own, theirs = snapshot.queue_of(gang), snapshot.queue_of(other)
        reclaims = own and theirs and own is not theirs and own.root is theirs.root
        outranks = other.queue == gang.queue and other.priority <= gang.priority
        nodes = [snapshot.node_ids[node] for node in other.nodes]
        wanted = failure.shortages or any(mask[nodes].any() for mask in masks)
        return bool((reclaims or outranks) and wanted)

    for other in filter(is_in_reach, snapshot.among(snapshot.refused)):
        if other.standing.spared_until > now:
            notes.append(refusal_of(other.name, other.standing.refusal))
    guarded = filter(is_in_reach, snapshot.among(snapshot.guarded))
    for name, allowed in exceeded((other, other.allocations) for other in guarded).items():
        evictions = counted(allowed, "eviction") if allowed else "no eviction"
        notes.append(f"the disruption budget {name} allows {evictions}")
    return notes[:4]


def refusal_of(victim: str, cause: str) -> str:
    return f"the eviction of {victim} was refused" + (f": {cause}" if cause else "")


def plan_of(found: Preemption, budget: Budget) -> Plan:
    placement, victims = found.placement, found.victims
    demand, span = placement.request.demand, placement.span()
    placed, wanted = sum(placement.request.counts), sum(demand.full())
    pods = counted(placed, "pod") if placed == wanted else f"{placed} of {wanted} pods"
    message = f"{pods} can start" + (f" in {'/'.join(span.path)}" if span and span.path else "")
    if victims:
        message += f" once {counted(len(victims), 'workload')} made room"
    return Plan(
        demand.gang.name,
        demand.gang.spec.uid,
        Outcome.PREEMPT if victims else Outcome.PLACED,
        Reason(Code.NEEDS_VICTIMS if victims else Code.FITS, message),
        placement.assignments(),
        victims,
        span,
        budget.incomplete or found.rough or found.harm != found.bound,
        found.displaced_holds,
        placement.next_cursor,
        found.harm,
        found.bound,
    )


def _least_harmful(ways: list[tuple[Steps, Preemption]]) -> tuple[Steps, Preemption]:
    """The mildest of the ways to meet a gang's minimum, with a bound that holds for them all."""
    (steps, best), *others = sorted(ways, key=lambda way: (way[1].harm is not None, way[1].harm))
    best = best.least_harmful()
    bounds = [best.bound]
    for other_steps, other in others:
        if best.harm and other.bound and other.bound < best.harm:
            other = other.least_harmful()
        if best.harm and other.harm and other.harm < best.harm:
            steps, best = other_steps, other
        bounds.append(other.bound)
    if not best.harm:
        return steps, best
    rivals = [bound for bound in bounds if bound and bound < best.harm]
    return steps, replace(best, bound=lowest([best.harm, *rivals]))


def _preference(queue: QueueNode, rank: _Rank) -> tuple[int, ...]:
    """Sorts a queue's flavors, the preferred first."""
    mode, level = rank
    order = (level, mode) if queue.spec.preempt_before_borrowing else (mode, level)
    return mode is QuotaMode.NO_VICTIMS, *order


class Planner:
    """The search for one plan, over counts of pods, choices of flavors, and victims."""

    def __init__(self, snapshot: Snapshot, demand: Demand, options: PlanOptions) -> None:
        self._snapshot, self._demand, self._options = snapshot, demand, options
        strategy = options.strategy or demand.gang.spec.strategy or snapshot.policy.strategy
        self._flavors = FlavorAssigner(snapshot, demand, placement_options(snapshot, strategy))
        self._queue = self._flavors.queue
        self._no_room: set[Request] = set()
        self.budget = Budget(snapshot.policy.search_steps, options.call)

    def decide(self) -> Preemption | None:
        demand, victims, spec = (
            self._demand,
            self._options.victims,
            self._queue and self._queue.spec,
        )
        eager = victims and spec and (spec.stop_at_preemption or spec.preempt_before_borrowing)
        if not eager and (found := self.fit(demand.full())):
            return found
        rigid, starting = is_rigid(demand), victims and not demand.is_met()
        if starting and rigid:
            return self._fit_or_evict(demand.full())
        if starting and demand.gang.spec.preempts_above_minimum:
            return self._most_pods(self._fit_or_evict, self._snapshot.idle)
        if (eager or not rigid) and (found := self._most_pods(self.fit, self._snapshot.available)):
            return found
        if not victims:
            return None
        return self._evict_for_minimum() if starting else self._evict_own_pod()

    def fit(self, counts: Counts) -> Preemption | None:
        """Places the pods in the first flavors that have the quota and the room now."""
        queue, budget, available = self._queue, self.budget, self._snapshot.available
        thrifty = bool(queue and queue.spec.avoid_borrowing)
        requests = self._flavors.requests(
            counts, budget, lambda charges: not available.shortages(queue, charges), thrifty
        )
        for request in budget.ration(requests, budget.FREE_FLAVOR_PLACEMENTS, 100):
            if isinstance(request, Request) and (found := self._place_now(request)):
                return found
        return None

    def _place_now(self, request: Request) -> Preemption | None:
        if request not in self._no_room:
            if placement := place(request, self._snapshot.available, self.budget):
                return Preemption(placement)
            self._no_room.add(request)
        return None

    def _fit_or_evict(
        self, counts: Counts, among: Sequence[Candidate] | None = None
    ) -> Preemption | None:
        """Places the pods in the flavors that the queue prefers, with victims if need be."""
        snapshot, queue, budget = self._snapshot, self._queue, self.budget
        requests = self._flavors.requests(
            counts, budget, lambda charges: not snapshot.idle.shortages(queue, charges)
        )
        best: tuple[tuple[int, ...], Preemption] | None = None
        for request in budget.ration(requests, budget.FREE_FLAVOR_SEARCHES, 200):
            if isinstance(request, Reason):
                continue
            short = request in self._no_room or snapshot.available.shortages(queue, request.charges)
            found = (None if short else self._place_now(request)) or preempt(
                request, self._options, budget, lacks_room=request in self._no_room, among=among
            )
            if not found:
                continue
            if not queue or all(len(group.flavors) == 1 for group in self._flavors.groups):
                if not found.evicted or not queue or queue.spec.stop_at_preemption:
                    return found
                mode, level = QuotaMode.of(found.evicted, queue.name), 0
            else:
                mode, level = self._flavor_rank(request, found, queue)
            last_stop = QuotaMode.PREEMPTS if queue.spec.stop_at_preemption else QuotaMode.FITS
            if mode <= last_stop and not (level and queue.spec.avoid_borrowing):
                return found
            if best is None or _preference(queue, (mode, level)) < best[0]:
                best = _preference(queue, (mode, level)), found
        return best[1] if best else None

    def _flavor_rank(self, request: Request, found: Preemption, queue: QueueNode) -> _Rank:
        """The mode and borrowing level of the request's worst resource."""
        snapshot, options, charges = self._snapshot, self._options, request.charges
        quota, ranks = snapshot.projected.quota, []
        if by_quota := found.evicted and not queue.spec.divided and quota.shortages(queue, charges):
            preemptor = Preemptor.of(snapshot, self._demand.gang, charges)
            preemptor = replace(preemptor, protected=options.protected)
            table = options.cache.table_for(snapshot)
            ranks = [quota_mode(preemptor, key, table, options.now, self.budget) for key in charges]
        if not by_quota or found.lacked_room:
            level = with_footprints(quota, found.evicted, -1).borrowing_level(queue, charges)
            ranks.append((QuotaMode.of(found.evicted, queue.name), level))
        return max(ranks, key=partial(_preference, queue))

    def _most_pods(
        self, attempt: Callable[[Counts], Preemption | None], capacity: Capacity
    ) -> Preemption | None:
        """`capacity` has all the room that any attempt could find."""
        names = sorted({name for batch in self._demand.batches for name in batch.pod_set.requests})
        several = len(self._demand.batches) > 1
        supply = {name: sum(capacity.row(name).clip(0).tolist()) for name in names if several}
        return most_pods(self._demand, attempt, self.budget, supply)

    def _evict_for_minimum(self) -> Preemption | None:
        """Evicts for its minimum, and then takes as many pods as those victims make room for."""
        demand, budget = self._demand, self.budget
        minimums, cut_short = budget.apart(lambda: list(every_minimum(demand, budget)))
        ways: list[tuple[Steps, Preemption]] = []
        for steps in budget.ration(minimums, budget.FREE_MINIMUMS, 0):
            if found := self._fit_or_evict(counts_at(demand, steps)):
                ways.append((steps, found))
                if not found.evicted:
                    break
        budget.incomplete |= cut_short
        if not ways:
            return None
        steps, least = _least_harmful(ways)
        with_those = partial(self._fit_or_evict, among=least.evicted)
        if budget.incomplete:  # Its bound then holds only for counts that include this minimum.
            found = grown(demand, steps, least, with_those, budget)[1]
        else:
            found = self._most_pods(with_those, self._snapshot.idle) or least
        if not found.harm or not least.bound:
            return found
        # A bound among the chosen victims says nothing of others.
        return replace(found, bound=lowest([least.bound, found.harm]), improve=None)

    def _evict_own_pod(self) -> Preemption | None:
        """Places its highest-priority waiting pod, in place of a lower one of its own."""
        gang, batches = self._demand.gang, self._demand.batches
        priorities = {pod.name: pod.priority for pod in gang.unplaced}
        singles = [r.batches[0] for r in self._demand.count_ranges if r.totals[1] == 1]
        if not priorities or not singles:
            return None
        first = max(singles, key=lambda index: priorities[batches[index].pods[0]])
        priority = priorities[batches[first].pods[0]]
        if not any(a.pod and a.pod.priority < priority for a in gang.allocations):
            return None
        return self._fit_or_evict([int(index == first) for index in range(len(batches))])
