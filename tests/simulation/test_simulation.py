"""A few hundred seeds. For more: python -m tests.simulation --seeds 10000"""

from collections import Counter

import pytest
from msgspec.structs import replace

from rackwise_server.constraints import node_filters
from rackwise_server.lifecycle import commit
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Filters, Kind, PodSet
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import Taint, Toleration
from rackwise_server.model.values import EMPTY
from rackwise_server.planner import plan
from rackwise_server.state import snapshot
from rackwise_server.state.allocation import Footprint
from tests.simulation.invariants import Auditor, BrokenError
from tests.simulation.objects import amounts, job, node
from tests.simulation.simulate import Simulation
from tests.simulation.world import World

SEEDS, BATCH = 300, 100
HOW_TO_SEE = "python -m tests.simulation --seeds 1 --story --first"


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_the_invariants_hold_and_evictions_stop(first):
    decisions = Counter()
    for seed in range(first, first + BATCH):
        try:
            decisions += Simulation(seed).run()
        except Exception as error:
            error.add_note(f"to see how it came about: {HOW_TO_SEE} {seed}")
            raise
    # A simulation in which little happens would prove little.
    evictions = {code for kind, code in decisions if kind is DecisionKind.EVICTING}
    assert evictions >= {Code.PRIORITY, Code.RECLAIM, Code.FAIR_SHARE, Code.NODE_LOST}
    endings = {code for kind, code in decisions if kind is DecisionKind.HOLD_ENDED}
    assert endings >= {Code.HOLD_TAKEN, Code.HOLD_EXPIRED, Code.EVICTION_REFUSED}
    assert decisions[DecisionKind.HELD, Code.GATHERING]


def test_they_hold_under_shares_by_weight_and_lenders_that_wait():
    decisions = sum((Simulation(seed, passing_limits=True).run() for seed in range(60)), Counter())
    assert decisions[DecisionKind.EVICTING, Code.RECLAIM]


def test_they_hold_and_moves_stop_where_most_work_is_movable():
    seeds = range(20, 50)
    decisions = sum((Simulation(seed, large=True, moves=True).run() for seed in seeds), Counter())
    assert decisions[DecisionKind.EVICTING, Code.MOVED] >= 5


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3121, id="a sibling is no victim just to make a fair share look lower"),
        pytest.param(9905, id="nor is one with no weight"),
        pytest.param(7711, id="a gang that exceeds its quota does not gather"),
        pytest.param(7963, id="guarantees come to more than the nodes that are left"),
    ],
)
def test_a_rare_history(seed):
    assert Simulation(seed).run()


def test_the_sieve_counts_a_tainted_node_that_only_some_of_a_gangs_pods_tolerate():
    tolerant = Filters(tolerations=(Toleration("spot", "Exists"),))
    sets = PodSet("a", 1, amounts(1), filters=tolerant), PodSet("b", 1, amounts(1))
    world = World(
        replace(node("n", 1), taints=(Taint("spot"),)), job("x/first", 1, pod_sets=sets[:1])
    )
    world.apply(job("x/either", pod_sets=sets, least=1))
    world.apply(Delete(Kind.WORKLOAD, "x/first"))
    assert world.snapshot.gangs["x/either"].nodes == {"n": 1}


def test_they_hold_in_larger_worlds():
    decisions = sum((Simulation(seed, large=True).run() for seed in range(40)), Counter())
    assert decisions[DecisionKind.EVICTING, Code.PRIORITY] >= 10


@pytest.mark.parametrize(
    ("module", "name", "broken"),
    [
        pytest.param(plan, "place", lambda *_: None, id="placement finds nothing"),
        pytest.param(plan, "preempt", lambda *_, **__: None, id="the victim search finds nothing"),
    ],
)
def test_brute_force_notices_a_planner_that_misses_fits(monkeypatch, module, name, broken):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(BrokenError, match="brute force"):
        for seed in range(SEEDS):
            Simulation(seed).run()


def test_the_recount_notices_masks_that_fool_both_planner_and_commit_check(monkeypatch):
    monkeypatch.setattr(node_filters, "CONSTRAINTS", node_filters.CONSTRAINTS[:-1])
    with pytest.raises(BrokenError, match="may not go to"):
        for seed in range(SEEDS):
            Simulation(seed, large=True).run()


class Onlooker(Auditor):
    """Judges by the evictions alone: a recount would see at once that the holds keep nothing."""

    def check_books(self, txn, before):
        pass

    def at_rest(self, world):
        pass


def test_it_fails_with_holds_turned_off(monkeypatch):
    def keeping_nothing(*args, make_gang=snapshot.make_gang):
        gang = make_gang(*args)
        return replace(gang, held=Footprint(gang.queue, (), EMPTY))

    monkeypatch.setattr(snapshot, "make_gang", keeping_nothing)
    with pytest.raises(BrokenError, match=r"is evicted twice for|evictions never stop"):
        for seed in range(SEEDS):
            Simulation(seed, Onlooker()).run()


def test_it_fails_if_nobody_remembers_who_evicted_whom(monkeypatch):
    monkeypatch.setattr(commit, "record_preemption", lambda *_: None)
    with pytest.raises(BrokenError, match=r"never (stop|rests)"):
        for seed in range(199, 1000):
            Simulation(seed).run()
