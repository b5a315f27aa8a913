from itertools import count
from math import inf

from rackwise_server.analysis import forecast
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.objects import Mode, Reservation
from rackwise_server.model.reasons import Code
from tests.scheduling.test_bookings import NODES, big, cluster, half_full
from tests.simulation.objects import job, queue
from tests.simulation.world import START


def of(world, *names):
    return forecast.forecast_starts(Transaction(world.snapshot, world.now), names)


def times(found):
    return found.start_by - START, found.expected_start - START


def test_each_starts_when_those_before_it_have_ended():
    world = cluster(job("x/a", time_limit=100, expected_duration=40), nodes=NODES[:1])
    world.apply(job("x/b", time_limit=200), job("x/c"), job("x/d"))
    b, c, d = of(world, "x/b", "x/c", "x/d")
    assert [times(each) for each in (b, c, d)] == [(100, 40), (300, 240), (inf, inf)]
    assert (b.waits_for[0], c.waits_for[0], d.reason.code) == ("x/a", "x/b", Code.END_UNKNOWN)
    assert "time_limit" in d.reason.message


def test_a_booked_gang_says_so_and_where():
    world = half_full()
    world.apply(big())
    [found] = of(world, "x/big")
    assert (times(found), found.booked, found.span.path) == ((100, 100), True, ("a",))


def test_an_estimate_or_another_scheduler_gives_only_an_expected_start():
    world = cluster(job("x/a", expected_duration=40), job("x/b"), nodes=NODES[:1])
    assert times(*of(world, "x/b")) == (inf, 40)
    world = cluster(job("x/a", time_limit=40), job("x/b", mode=Mode.OBSERVED), nodes=NODES[:1])
    [found] = of(world, "x/b")
    assert (times(found), "guess" in found.reason.message) == ((inf, 40), True)


def test_work_that_overruns_has_no_known_end():
    world = cluster(job("x/a", time_limit=10, protected=True), job("x/b"), nodes=NODES[:1])
    world.wait(700)
    [found] = of(world, "x/b")
    assert (found.reason.code, list(found.waits_for)) == (Code.END_UNKNOWN, ["x/a"])


def test_a_lasting_cause_is_given_in_place_of_a_time():
    world = cluster(queue("q", 4), job("x/huge", 9), job("x/over", queue="q"), job("x/runs"))
    world.apply(job("x/paused", paused=True))
    found = of(world, "x/huge", "x/over", "x/runs", "x/paused")
    assert [each.reason.code for each in found] == [
        "NEVER_FITS",
        "EXCEEDS_QUOTA",
        "RUNNING",
        "PAUSED",
    ]
    assert {times(each) for each in found} == {(inf, inf)}


def test_it_waits_out_a_reservation_and_renews_no_hold_on_the_way(monkeypatch):
    week = 7 * 86400
    monkeypatch.setattr(forecast, "MOST_STEPS", 40)
    world = cluster(job("x/open", on="a2"), job("x/stuck", on="a2"), nodes=NODES[:2])
    world.apply(Reservation("r", START, START + week, ("a1",)), job("x/job", on="a1"))
    [found] = of(world, "x/job")
    assert (times(found), found.reason.code) == ((week, week), Code.RESERVED)


def test_a_long_line_is_cut_short_and_says_so(monkeypatch):
    monkeypatch.setattr(forecast, "MOST_STEPS", 20)
    world = cluster(*(job(f"x/{i:02}", time_limit=10) for i in range(30)), nodes=NODES[:1])
    first, last = of(world, "x/01", "x/29")
    assert (times(first), last.reason.code) == ((10, 10), Code.TOO_FAR_AHEAD)


def test_a_deadline_ends_a_wait():
    world = cluster(job("x/a", time_limit=1000), nodes=NODES[:1])
    world.apply(job("x/b", end_time=START + 500), job("x/c"))
    b, c = of(world, "x/b", "x/c")
    assert (b.reason.code, times(b), times(c)) == (Code.DELETED, (inf, inf), (1000, 1000))


def test_it_answers_with_what_it_has_when_its_time_is_up():
    world = cluster(*(job(f"x/{i:02}", time_limit=10) for i in range(30)), nodes=NODES[:1])
    used = (step / 40 for step in count())
    txn = Transaction(world.snapshot, world.now)
    first, last = forecast.forecast_starts(txn, ["x/01", "x/29"], used.__next__)
    assert (times(first), last.reason.code) == ((10, 10), Code.TOO_FAR_AHEAD)
