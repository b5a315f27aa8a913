"""What the ledger and the queues' recent use come to, on a fake clock."""

import random
from itertools import pairwise

import pytest
from msgspec.structs import replace

from rackwise_server.analysis import ledger
from rackwise_server.analysis.ledger import DAY, HOUR
from rackwise_server.lifecycle.release import Action
from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, Mode, Policy, ReportedSeats, Running
from rackwise_server.quota.recent_use import RecentUse
from rackwise_server.state import recent_use
from tests.simulation.invariants import Auditor
from tests.simulation.objects import GPU, job, node, pod, queue
from tests.simulation.world import World
from tests.usage.support import Books, Metered

OURS = ("q", "ns", GPU)


class Keeper(Auditor):
    def __init__(self):
        super().__init__()
        self.kept = Books()

    def after(self, txn):
        super().after(txn)
        self.kept.after(txn)


def cluster(half_life=HOUR):
    objects = node("n"), queue("q", 8, "all"), Policy(usage_half_life=half_life)
    return World(*objects, auditor=Keeper())


def totals(world, figure=0):
    return world.auditor.kept.totals(world.now, figure)


def mean(world, name="q"):
    return recent_use.means_of(world.snapshot, name, world.now).get(("", GPU), 0)


def check_any_split_gives_the_same(seed):
    """One job runs for a time, or several like it run one after another, among other events."""
    rng = random.Random(seed)
    length, gpus, idle = rng.uniform(1, 2 * DAY), rng.randint(1, 8), rng.uniform(0, HOUR)
    half_life = rng.choice((60, HOUR, 7 * DAY))
    for cuts in 0, rng.randint(1, 12):
        world = cluster(half_life)
        times = [0, *sorted(rng.uniform(0, length) for _ in range(cuts)), length]
        for index, (start, end) in enumerate(pairwise(times)):
            world.apply(job(f"ns/j{index}", gpus, queue="q"))
            world.wait((end - start) / 2)
            rng.choice((world.restart, world.apply))()
            world.wait((end - start) / 2)
            world.apply(Delete(Kind.WORKLOAD, f"ns/j{index}"))
        world.wait(idle)
        expected = gpus * (1 - 0.5 ** (length / half_life)) * 0.5 ** (idle / half_life)
        assert totals(world) == pytest.approx({OURS: gpus * length})
        assert [mean(world), mean(world, "all")] == pytest.approx([expected] * 2, abs=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_usage_is_the_same_however_a_period_is_split(seed):
    check_any_split_gives_the_same(seed)


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_usage_is_that_of_a_simulation_s_history(first):
    for seed in range(first, first + 20):
        Metered(seed).run()


def sampled(self, amounts, now, half_life):
    """Right for short steps only, as a sampler is."""
    part = min(1, 0.693 * (now - self.time) / half_life)
    keys = {*self.means, *self.amounts}
    means = {k: self.means.get(k, 0) * (1 - part) + self.amounts.get(k, 0) * part for k in keys}
    return RecentUse(now, means, amounts)


def forgetful(self, time):
    """Only what was run since the last event."""
    return replace(self, used={r: n * (time - self.time) for r, n in self.amounts.items()})


@pytest.mark.parametrize(
    "check",
    [check_any_split_gives_the_same, lambda seed: Metered(seed).run()],
    ids=["split", "history"],
)
@pytest.mark.parametrize(
    "fault",
    [(RecentUse, "changed_to", sampled), (ledger.Account, "run_until", forgetful)],
    ids=["sampled", "forgetful"],
)
def test_both_checks_can_fail(monkeypatch, check, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises(AssertionError):
        for seed in range(20):
            check(seed)


def evicted_after(seconds, *victim):
    world = cluster()
    world.apply(*victim)
    for each in victim[1:]:
        world.apply(replace(each, node="n"))
    world.wait(seconds)
    world.apply(job("other/urgent", 8, queue="q", priority=9))
    world.wait(30)
    return world, world.standing("ns/victim").eviction


def test_a_victim_loses_all_that_it_had_run_once_it_has_left():
    world, eviction = evicted_after(2 * HOUR, job("ns/victim", 4, queue="q"))
    assert totals(world, 1) == {}
    world.release("ns/victim", eviction)
    assert totals(world, 1) == totals(world) == {OURS: 4 * (2 * HOUR + 30)}


def test_a_refused_eviction_and_an_end_lose_nothing():
    world, eviction = evicted_after(100, job("ns/victim", 4, queue="q"))
    world.release("ns/victim", eviction, Action.REFUSE_EVICTION)
    world.apply(Delete(Kind.WORKLOAD, "ns/victim"))
    assert (totals(world)[OURS], totals(world, 1)) == (4 * 130, {})


@pytest.mark.parametrize("is_released", [False, True])
def test_pods_that_leave_one_by_one_are_lost_once(is_released):
    pods = [pod(f"ns/p{index}", "ns/victim", 2) for index in range(2)]
    world, eviction = evicted_after(100, job("ns/victim", pods=0, least=2, queue="q"), *pods)
    if is_released:
        world.release("ns/victim", eviction)
    for each in pods:
        world.apply(Delete(Kind.POD, each.name))
    assert totals(world, 1) == {OURS: 4 * 130}


def test_another_scheduler_s_eviction_is_lost_too():
    world = cluster()
    report = Running(seats=(ReportedSeats("main", 1, "n"),), started=world.now)
    spec = job("ns/theirs", 8, queue="q", mode=Mode.OBSERVED, running=report)
    for running in report, replace(report, leaving=True), None:
        world.apply(replace(spec, running=running))
        world.wait(50)
    assert totals(world, 1) == {OURS: 8 * 100}


def spans(world):
    lengths = [span.length for span in world.auditor.kept.ledger.periods]
    return lengths.count(HOUR), lengths.count(DAY)


def run_for_days(days):
    world = cluster()
    world.apply(job("ns/j", 1, queue="q"))
    for _ in range(days):
        world.wait(DAY)
        world.apply()
    return world


def test_old_hours_become_days_and_old_days_go(monkeypatch):
    world = run_for_days(12)
    assert (spans(world), totals(world)) == ((192, 4), {OURS: 12 * DAY})
    monkeypatch.setattr(ledger, "MOST_DAYS", 2)
    world = run_for_days(12)
    assert (spans(world), len(world.auditor.kept.records)) == ((192, 2), 194 + 1 + 2)


def test_too_many_rows_cost_the_hours_first(monkeypatch):
    monkeypatch.setattr(ledger, "MOST_ROWS", 30)
    world = run_for_days(5)
    assert (spans(world), totals(world)) == ((24, 4), {OURS: 5 * DAY})
    assert spans(run_for_days(9)) == (24, 6)


def test_a_writer_that_starts_years_late_pushes_nothing_out():
    world = run_for_days(2)
    world.now += 3650 * DAY
    world.apply()
    assert totals(world) == {OURS: pytest.approx(10 * DAY, abs=HOUR)}


def test_recent_use_is_kept_only_while_it_counts():
    world = cluster()
    world.apply(job("ns/j", 8, queue="q"))
    world.wait(HOUR)
    world.apply(Policy(usage_half_life=DAY))
    assert mean(world) == 4
    world.wait(DAY)
    assert mean(world) == 6
    world.apply(Delete(Kind.WORKLOAD, "ns/j"), Delete(Kind.QUEUE, "q"))
    assert not world.snapshot.recent_use
    world.apply(queue("q", 8), job("ns/k", 8, queue="q"))
    world.apply(Policy())
    assert not world.auditor.kept.reloaded().recent_use
