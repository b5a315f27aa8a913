"""The victim search against trying every set of victims, on small clusters."""

from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import combinations, product
from random import Random

import pytest
from msgspec.structs import replace

from rackwise_server.lifecycle.commit import apply_plan
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import Kind
from rackwise_server.model.values import FrozenMap
from rackwise_server.placement.budget import AbandonedError, Budget, CallBudget
from rackwise_server.placement.demand import make_demand
from rackwise_server.placement.place import place
from rackwise_server.planner.flavors import FlavorAssigner
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.preemption import program
from rackwise_server.preemption.candidates import CandidateTable, candidates_of
from rackwise_server.preemption.policy import Preemptor
from rackwise_server.preemption.reclaim import policies_for
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot
from tests.placement.support import seeds
from tests.preemption import clusters


def case(seed, cluster, make):
    rng = Random(seed)
    objects, spec = cluster(rng), make(rng)
    has_queues = any(each.kind is Kind.QUEUE for each in objects)
    return objects, replace(spec, queue="own" if has_queues else "")


def planned(objects, spec, call=None):
    snapshot = advance(Snapshot(), objects).snapshot
    gang = snapshot.gang_for(spec)
    plan = plan_gang(snapshot, gang, PlanOptions(0, victims=True, call=call))
    if plan.outcome is not Outcome.PENDING:
        apply_plan(Transaction(snapshot, 0), gang, plan)  # It raises if the plan is unlawful.
    return snapshot, gang, plan


def harm(spec, victims):
    asked = {r: sum(s.count * s.requests[r] for s in spec.pod_sets) for r in ("cpu", "gpu")}
    size = sum(
        Fraction(allocation.requests[r], n) * Fraction(victim.gang.spec.eviction_cost)
        for victim in victims
        for allocation in victim.allocations
        for r, n in asked.items()
    )
    return *max((v.queue == spec.queue, v.gang.priority) for v in victims), size


def every_choice(snapshot, queues):
    """Each gang stays, sheds some of its pods, or goes whole."""
    ways = []
    for gang in (gang for gang in snapshot.gangs.values() if gang.queue in queues):
        found = candidates_of(snapshot, gang)
        pods = [candidate for candidate in found if not candidate.whole]
        shed = [part for size in range(len(pods) + 1) for part in combinations(pods, size)]
        ways.append([*shed, *((candidate,) for candidate in found if candidate.whole)])
    return [[victim for part in parts for victim in part] for parts in product(*ways)]


def least_harm(snapshot, gang, counts=None, queues=("", *clusters.PARENTS)):
    """The harm of the best victims that the policy allows and that make room; None if none do."""
    demand, budget = make_demand(gang), Budget(10**9)
    [request] = FlavorAssigner(snapshot, demand).requests(counts or demand.full(), budget)
    preemptor = Preemptor.of(snapshot, gang, request.charges)
    if place(request, preemptor.capacity, budget):
        short = preemptor.capacity.shortages(preemptor.queue, request.charges)
        preemptor = replace(preemptor, contested={shortage.key for shortage in short})
    policies, choices = policies_for(preemptor), every_choice(snapshot, queues)

    @cache
    def is_open(policy, name):
        table = CandidateTable(snapshot, candidates_of(snapshot, snapshot.gangs[name]))
        return policy.candidates(table, 0).all()

    def works(victims):
        return any(
            all(is_open(policy, victim.gang.name) for victim in victims)
            and not policy.shortages(victims)
            and policy.allows(victims)
            for policy in policies
        ) and place(request, preemptor.capacity.without(victims), budget)

    ranked = sorted(filter(None, choices), key=lambda victims: harm(gang.spec, victims))
    return next((harm(gang.spec, victims) for victims in ranked if works(victims)), None)


def as_tuple(stated):
    return stated.own_queue, stated.priority, pytest.approx(stated.size)


def assert_is_no_higher(bound, best, seed):
    assert (bound.own_queue, bound.priority) <= best[:2], seed
    assert bound.size <= best[2] + 1e-9, seed


@pytest.mark.parametrize(
    ("cluster", "make"),
    [
        (clusters.no_queues, clusters.one_shape),
        (clusters.no_queues, clusters.sliced),
        (clusters.no_queues, clusters.several_shapes),
        (clusters.elastic_victims, clusters.one_shape),
        (clusters.elastic_victims, clusters.several_shapes),
        (clusters.budgets_and_an_overfull_node, clusters.several_shapes),
        (clusters.cohorts, clusters.one_shape),
        (clusters.cohorts, clusters.several_shapes),
        (clusters.divided_queues, clusters.several_shapes),
    ],
    ids=lambda function: function.__name__,
)
def test_the_least_harm_is_found_and_proven(cluster, make):
    preempted = 0
    for seed in seeds(25):
        snapshot, gang, plan = planned(*case(seed, cluster, make))
        assert not plan.incomplete, seed
        if plan.outcome is not Outcome.PLACED:
            assert least_harm(snapshot, gang) == (plan.harm and as_tuple(plan.harm)), seed
        assert plan.harm == plan.harm_lower_bound
        preempted += bool(plan.harm)
    assert preempted >= 3


def test_under_fair_sharing_no_plan_from_the_same_queues_beats_the_bound():
    proven = 0
    for seed in seeds(40):
        snapshot, gang, plan = planned(*case(seed, clusters.fair_sharing, clusters.several_shapes))
        queues = {snapshot.gangs[victim.workload].queue for victim in plan.victims}
        if queues and (best := least_harm(snapshot, gang, queues=queues)):
            assert_is_no_higher(plan.harm_lower_bound, best, seed)
            proven += not plan.incomplete
    assert proven >= 10


@pytest.mark.parametrize("cut", ["steps", "nodes", "terms"])
def test_a_search_that_is_cut_short_says_so_and_its_bound_holds(cut, monkeypatch):
    if cut != "steps":
        monkeypatch.setattr(Budget, f"SOLVER_{cut.upper()}", 1)
    unproven = 0
    for seed in seeds(20):
        objects, spec = case(seed, clusters.cohorts, clusters.several_shapes)
        if cut == "steps":
            objects.append(replace(Snapshot().policy, search_steps=1 + 200 * (seed % 20)))
        snapshot, gang, plan = planned(objects, spec)
        if plan.outcome is Outcome.PLACED or not (best := least_harm(snapshot, gang)):
            continue
        assert plan.incomplete or best == as_tuple(plan.harm), seed
        if plan.harm:
            assert_is_no_higher(plan.harm_lower_bound, best, seed)
            assert plan.incomplete or plan.harm == plan.harm_lower_bound
        unproven += plan.incomplete
    assert unproven


@pytest.mark.parametrize("costs", [(0, 0, 1), (1, 1, 1, 10**9)], ids=["free", "far apart"])
def test_extreme_costs_and_amounts_break_no_proof(costs):
    """So many large amounts have a least common multiple that no float holds."""
    odd = FrozenMap({f"r{index}": 2**44 + index for index in range(30)})
    room = dict.fromkeys(odd, 2**50)

    def extreme(each, rng):
        if each.kind is Kind.NODE:
            return replace(each, allocatable=FrozenMap(each.allocatable | room))
        return (
            replace(each, eviction_cost=rng.choice(costs)) if each.kind is Kind.WORKLOAD else each
        )

    preempted = 0
    for seed in seeds(12):
        (objects, spec), rng = case(seed, clusters.no_queues, clusters.several_shapes), Random(seed)
        sets = tuple(replace(s, requests=FrozenMap(s.requests | odd)) for s in spec.pod_sets)
        snapshot, gang, plan = planned(
            [extreme(o, rng) for o in objects], replace(spec, pod_sets=sets)
        )
        if plan.harm:
            assert (least_harm(snapshot, gang), plan.incomplete) == (as_tuple(plan.harm), False), (
                seed
            )
            preempted += 1
    assert preempted >= 3


def test_the_order_of_arrival_changes_no_plan():
    for seed in seeds(25):
        objects, spec = case(seed, clusters.cohorts, clusters.several_shapes)
        shuffled = Random(seed).sample(objects, len(objects))
        assert planned(objects, spec)[2] == planned(shuffled, spec)[2], seed


def valid_counts(gang):
    demand = make_demand(gang)
    every = product(*(range(count + 1) for count in demand.full()))
    return [counts for counts in every if not demand.lacks(counts)]


def test_an_elastic_gang_evicts_the_least_for_any_of_its_minimums():
    preempted = 0
    for seed in seeds(12):
        snapshot, gang, plan = planned(*case(seed, clusters.no_queues, clusters.elastic_sets))
        if plan.outcome is not Outcome.PLACED:
            fewest = [n for n in valid_counts(gang) if sum(n) == gang.spec.min_count]
            best = min(filter(None, (least_harm(snapshot, gang, n) for n in fewest)), default=None)
            assert best == (plan.harm and as_tuple(plan.harm)), seed
            assert not plan.incomplete, seed
            preempted += bool(best)
    assert preempted >= 3


@pytest.mark.parametrize("above_minimum", [False, True])
def test_an_elastic_gang_takes_the_most_pods_that_its_victims_allow(above_minimum):
    outcomes = Counter()
    for seed in seeds(15):
        objects, spec = case(seed, clusters.no_queues, clusters.elastic_sets)
        snapshot, gang, plan = planned(objects, replace(spec, preempts_above_minimum=above_minimum))
        names = [victim.workload for victim in plan.victims]
        if above_minimum:
            names = [name for name, other in snapshot.gangs.items() if other.priority < 5]
        gone = [each for name in names for each in candidates_of(snapshot, snapshot.gangs[name])]
        flavors, budget = FlavorAssigner(snapshot, make_demand(gang)), Budget(10**9)
        fitting = (
            sum(counts)
            for counts in sorted(valid_counts(gang), key=sum, reverse=True)
            for request in flavors.requests(counts, budget)
            if place(request, snapshot.available.without(gone), budget)
        )
        assert sum(sum(each.counts) for each in plan.assignments) == next(fitting, 0), seed
        outcomes[plan.outcome] += 1
    assert outcomes[Outcome.PREEMPT] >= 5


def test_the_solver_stops_when_its_caller_has_gone(monkeypatch):
    rng, puzzle = Random(0), program.Program()
    items = [puzzle.variable(cost=rng.randint(900, 1100)) for _ in range(60)]
    for _ in range(20):
        puzzle.at_least({item: rng.randint(1, 1000) for item in items}, 12_000)
    call, spent = CallBudget(10**9), []

    def leave_soon(steps):
        CallBudget.spend(call, steps)
        spent.append(steps)
        call.abandoned = len(spent) == 5

    monkeypatch.setattr(call, "spend", leave_soon)
    with pytest.raises(AbandonedError):
        puzzle.solve(None, 1, Budget(10**9, call))
    assert len(spent) == 5
