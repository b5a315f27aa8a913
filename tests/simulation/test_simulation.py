"""A few hundred seeds. For more: python -m tests.simulation --seeds 10000"""

from collections import Counter

import pytest

from rackwise_server.lifecycle import commit
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.reasons import Code
from rackwise_server.model.values import EMPTY
from rackwise_server.state import snapshot
from tests.simulation.invariants import Auditor, BrokenError
from tests.simulation.simulate import Simulation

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


class Onlooker(Auditor):
    """Judges by the evictions alone: a recount would see at once that the holds keep nothing."""

    def check_books(self, txn, before):
        pass

    def at_rest(self, world):
        pass


def test_it_fails_with_holds_turned_off(monkeypatch):
    def keeping_nothing(*args, make_gang=snapshot.make_gang):
        gang = make_gang(*args)
        gang.held, gang.held_charges = (), EMPTY
        return gang

    monkeypatch.setattr(snapshot, "make_gang", keeping_nothing)
    with pytest.raises(BrokenError, match=r"is evicted twice for|evictions never stop"):
        for seed in range(SEEDS):
            Simulation(seed, Onlooker()).run()


def test_it_fails_if_nobody_remembers_who_evicted_whom(monkeypatch):
    monkeypatch.setattr(commit, "with_preemptor", lambda *_: ())
    with pytest.raises(BrokenError, match=r"never (stop|rests)"):
        for seed in range(199, 1000):
            Simulation(seed).run()
