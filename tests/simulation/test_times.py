"""The invariants of time. For more seeds: python -m tests.simulation --times, and --punctual"""

from collections import Counter

import pytest
from msgspec.structs import replace

from rackwise_server.analysis import play_forward
from rackwise_server.cycle import booking, sieve
from rackwise_server.lifecycle import bookings
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Kind
from rackwise_server.model.reasons import Code, Reason
from rackwise_server.planner import backfill, passing_limits
from rackwise_server.planner import booking as search
from rackwise_server.state.snapshot import Snapshot
from rackwise_server.state.timeline import Trust
from tests.simulation.invariants import BrokenError
from tests.simulation.simulate import Simulation
from tests.simulation.times import Punctual, Timed
from tests.usage.support import TimedAndMetered

SEEDS = 40


def test_they_hold_with_overruns_failures_and_restarts():
    decisions = sum((Timed(seed).run() for seed in range(SEEDS)), Counter())
    assert decisions[DecisionKind.HELD, Code.BOOKED] >= 30
    assert decisions[DecisionKind.EVICTING, Code.OVERRAN] >= 10
    assert decisions[DecisionKind.HOLD_ENDED, Code.OVERRAN]


def test_bookings_are_kept_and_forecasts_are_the_real_starts_while_limits_hold():
    runs = [Punctual(seed) for seed in range(SEEDS)]
    decisions = sum((run.run() for run in runs), Counter())
    assert decisions[DecisionKind.HELD, Code.BOOKED] >= 30
    assert sum(run.compared for run in runs) >= 60


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(TimedAndMetered, 842, id="a gang that loses its room stops evicting overruns"),
        pytest.param(TimedAndMetered, 2127, id="also when a reclaim takes that room"),
        pytest.param(TimedAndMetered, 3874, id="two bookings do not break each other for ever"),
        pytest.param(TimedAndMetered, 4604, id="a lost node changes the fair shares"),
        pytest.param(TimedAndMetered, 9944, id="what ends for a booking opens no other hold"),
        pytest.param(TimedAndMetered, 7499, id="nor does it for a gang that would wait"),
        pytest.param(Punctual, 4168, id="a booking gives way once its queue would borrow"),
        pytest.param(Punctual, 968, id="a gatherer takes away the grounds for an own victim"),
        pytest.param(Punctual, 1305, id="a head beyond its quota does not lose its queue's turn"),
        pytest.param(Punctual, 1644, id="nor does one with an unsupported constraint"),
    ],
)
def test_rare_histories(kind, seed):
    assert kind(seed).run()


class WithOtherSettings(Simulation):
    def objects(self, drawn):
        settings = {"max_bookings": 0, "end_grace": 7, "eviction_patience": 500}
        return [replace(o, **settings) if o.kind is Kind.POLICY else o for o in drawn]


def differs_by_the_settings(seed):
    runs = Simulation(seed), WithOtherSettings(seed)
    return runs[0].run() != runs[1].run() or runs[0].story != runs[1].story


def test_with_no_limit_the_settings_of_time_change_no_decision(monkeypatch):
    assert not any(map(differs_by_the_settings, range(20)))
    monkeypatch.setattr(Snapshot, "has_times", lambda _: True)
    monkeypatch.setattr(search.Future, "times", lambda self: search.np.array([1e4]))
    monkeypatch.setattr(search.Future, "during", lambda self, *_: self.snapshot.idle)
    with pytest.raises(AssertionError):
        assert not any(map(differs_by_the_settings, range(20)))


def ending_at_once(queues, gang, now):
    return now + 1e-3


def moving_later(self, *, before=None, earliest=booking._Search.earliest, **how):
    found = earliest(self, **how)
    return replace(found, time=before + 1) if found and before == found.time else found


FAULTS = {
    "backfill runs into a booking": (passing_limits, "latest_end", ending_at_once, "broken|across"),
    "a booking slips": (booking._Search, "earliest", moving_later, "with no reason"),
    "bookings share nodes": (
        search,
        "nodes_of",
        lambda s, _: backfill.nodes_of(s, ()),
        "same node",
    ),
    "reservations are ignored": (backfill, "runs_into", lambda r, s, end, _: end < 0, "across"),
    "nothing wakes a gang to book": (sieve, "books", lambda _: False, "nothing woke|unlike"),
    "a booking is dropped": (booking, "_fault", lambda *_: Reason(Code.NO_ROOM, ""), "was broken"),
    "forecasts forget new ends": (
        play_forward.Play,
        "_end_of",
        lambda self, gang: gang.started + gang.spec.time_limit + 1,
        "unlike",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulation_notices(monkeypatch, fault):
    *broken, complaint = FAULTS[fault]
    monkeypatch.setattr(*broken)
    with pytest.raises(BrokenError, match=complaint):
        for seed in range(SEEDS):
            Punctual(seed).run()


def test_it_notices_an_eviction_within_the_grace(monkeypatch):
    monkeypatch.setattr(bookings, "_overrunning", lambda snapshot, *_: list(snapshot.all_running()))
    monkeypatch.setattr(bookings, "counted_end", lambda *_: 0.0)
    monkeypatch.setattr(bookings, "Trust", lambda now, _, *rest: Trust(now, 0, *rest))
    with pytest.raises(BrokenError, match=r"has not overrun"):
        for seed in range(SEEDS):
            Timed(seed).run()
