"""Bookings, backfill, overruns and patience. Each runs under the simulation's auditor."""

from math import inf

import pytest
from msgspec.structs import replace

from rackwise_server.lifecycle.clock import follow_clock_jump
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import DisruptionBudget, Kind, Mode, Policy
from rackwise_server.model.reasons import Code
from tests.simulation.objects import ONE_RACK, RACKS, job, node, pod, queue
from tests.simulation.times import TimeAuditor
from tests.simulation.world import START, World

NODES = [node(f"{rack}{i}", rack=rack) for rack in "ab" for i in (1, 2)]


def cluster(*objects, nodes=NODES, **policy):
    return World(RACKS, Policy(**policy), *nodes, *objects, auditor=TimeAuditor())


def half_full(a=100, b=500, **policy):
    """Each rack has one node free, and one in use for so long."""
    running = job("x/a", on="a1", time_limit=a), job("x/b", on="b1", time_limit=b)
    return cluster(*running, **policy)


def big(name="x/big", **fields):
    return job(name, pods=2, topology=ONE_RACK, **fields)


def nodes_of(world, name):
    return sorted(world.snapshot.gangs[name].nodes)


def booking(world, name):
    gang = world.snapshot.gangs[name]
    return gang.start_by - START, sorted(a.node for a in gang.held.allocations)


def end(world, name):
    world.apply(Delete(Kind.WORKLOAD, name))


def told(world, kind):
    return [(d.workload, d.reason.code) for d in world.decisions if d.kind is kind]


def test_a_gang_books_the_rack_that_frees_first_and_only_short_work_fills_it():
    world = half_full(a=500, b=100)
    world.apply(big())
    assert booking(world, "x/big") == (100, ["b1", "b2"])
    world.apply(job("x/long", on="b2", time_limit=101), job("x/open", on="b2"))
    world.apply(job("x/short", on="b2", time_limit=100))
    assert [nodes_of(world, f"x/{name}") for name in ("long", "open", "short")] == [[], [], ["b2"]]
    world.wait(100)
    end(world, "x/b")
    end(world, "x/short")
    assert nodes_of(world, "x/big") == ["b1", "b2"]


def test_an_estimate_frees_no_room_and_fills_none():
    world = cluster(job("x/a", on="a1", expected_duration=50), job("x/b", on="b1", time_limit=300))
    world.apply(big(), job("x/guess", on="b2", expected_duration=5))
    assert booking(world, "x/big") == (300, ["b1", "b2"])
    assert not nodes_of(world, "x/guess")


def test_a_deadline_and_a_queues_default_are_limits_too():
    team = queue("team", 32, default_time_limit=200)
    world = cluster(team, job("x/a", on="a1", queue="team"), job("x/b", on="b1"))
    world.apply(big(), job("x/due", 4, on="a2", end_time=START + 150))
    assert booking(world, "x/big") == (200, ["a1", "a2"])
    assert nodes_of(world, "x/due") == ["a2"]


def test_a_booking_takes_only_its_part_of_a_node():
    world = half_full()
    world.apply(job("x/b2", on="b2"), job("x/part", 6, 2, topology=ONE_RACK))
    world.apply(job("x/two", 2, on="a2"))
    world.apply(job("x/more", 1, on="a2"))
    assert booking(world, "x/part") == (100, ["a1", "a2"])
    assert (nodes_of(world, "x/two"), nodes_of(world, "x/more")) == (["a2"], [])


def test_a_booking_keeps_its_quota_too():
    world = cluster(queue("q", 16), job("x/a", queue="q", time_limit=100))
    world.apply(big(queue="q"), job("x/long", 1, queue="q", on="b2"))
    world.apply(job("x/short", 1, queue="q", on="b2", time_limit=60))
    assert booking(world, "x/big")[0] == 100
    assert (nodes_of(world, "x/long"), nodes_of(world, "x/short")) == ([], ["b2"])


def test_a_booking_moves_earlier_when_work_ends_early():
    world = half_full(a=300, b=500)
    world.apply(job("x/c", on="b2", time_limit=50), big())
    assert booking(world, "x/big") == (300, ["a1", "a2"])
    end(world, "x/b")
    assert booking(world, "x/big") == (50, ["b1", "b2"])


def test_a_gang_of_one_node_books_only_once_it_has_waited_long():
    world = cluster(job("x/a", 1, time_limit=900), nodes=NODES[:1], gather_after=60)
    world.apply(job("x/one"))
    assert booking(world, "x/one") == (inf, [])
    world.wait(60)
    assert booking(world, "x/one") == (900, ["a1"])


def test_the_bookings_are_capped_and_a_higher_priority_takes_one():
    world = half_full(max_bookings=1)
    world.apply(big("x/first"))
    world.apply(big("x/second"))
    assert list(world.snapshot.bookings) == ["x/first"]
    world.apply(big("x/urgent", priority=5, never_preempts=True))
    assert list(world.snapshot.bookings) == ["x/urgent"]
    assert told(world, DecisionKind.HOLD_ENDED) == [("x/first", Code.HOLD_TAKEN)]


def test_with_no_bookings_allowed_a_gang_gathers_as_without_limits():
    world = half_full(max_bookings=0, gather_after=30)
    world.apply(big())
    world.wait(30)
    assert told(world, DecisionKind.HELD) == [("x/big", Code.GATHERING)]


def test_a_stream_of_bookings_does_not_starve_a_gang_that_needs_every_node():
    world = half_full(a=100, b=150, gather_after=60)
    world.apply(big("x/0", time_limit=100), big("x/1", time_limit=100))
    world.wait(1)
    world.apply(job("x/whole", pods=4, time_limit=100))
    world.wait(49)
    for number in range(2, 12):
        world.apply(big(f"x/{number}", time_limit=100))
        world.wait(50)
        for name in [g.name for g in world.snapshot.all_running()]:
            if world.auditor.books.end_of(name) <= world.now:
                end(world, name)
    assert ("x/whole", Code.FITS) in told(world, DecisionKind.ADMITTED)


def test_a_limit_alone_stops_nothing():
    world = half_full()
    world.apply(job("x/small", 1))
    world.wait(5000)
    assert not told(world, DecisionKind.EVICTING)


def test_an_overrun_is_evicted_for_a_due_booking_after_its_grace_and_no_bystander_is():
    world = half_full(a=100, b=100)
    world.apply(big())
    [blocker] = {"x/a", "x/b"} & set(world.snapshot.gangs_on[booking(world, "x/big")[1][0]])
    world.wait(159)
    assert not told(world, DecisionKind.EVICTING)
    world.wait(1)
    assert told(world, DecisionKind.EVICTING) == [(blocker, Code.OVERRAN)]
    world.release(blocker, world.standing(blocker).eviction)
    assert len(nodes_of(world, "x/big")) == 2


@pytest.mark.parametrize(
    ("victim", "gang"),
    [
        ({"protected": True}, {}),
        ({"min_runtime": 9000}, {}),
        ({"budgets": (DisruptionBudget("x/pdb", 0),)}, {}),
        ({}, {"never_preempts": True}),
    ],
)
def test_an_overrun_that_may_not_be_evicted_has_the_booking_made_anew(victim, gang):
    world = cluster(
        job("x/a", on="a1", time_limit=100, **victim), job("x/b", on="b1", time_limit=500)
    )
    world.apply(big(**gang))
    world.wait(160)
    assert booking(world, "x/big") == (500, ["b1", "b2"])
    [ended] = [d.reason for d in world.decisions if d.kind is DecisionKind.HOLD_ENDED]
    assert (ended.code, "x/a overran" in ended.message) == (Code.OVERRAN, True)
    assert not told(world, DecisionKind.EVICTING)


def test_no_overrun_is_evicted_while_a_source_is_out_of_touch():
    world = half_full()
    world.apply(big())
    world.trusted = False
    world.wait(400)
    assert not told(world, DecisionKind.EVICTING)
    world.trusted = True
    world.apply()
    assert told(world, DecisionKind.EVICTING) == [("x/a", Code.OVERRAN)]


def test_a_new_default_limit_makes_no_victims_of_work_that_has_run_longer():
    world = cluster(queue("q", 32), *(job(f"x/{n}", on=n, queue="q") for n in ("a1", "b1")))
    world.wait(5000)
    world.apply(queue("q", 32, default_time_limit=100), big(queue="q"))
    world.wait(5000)
    assert not told(world, DecisionKind.EVICTING)


def test_a_booking_on_a_failed_node_is_made_anew_and_says_why():
    world = half_full()
    world.apply(big())
    world.apply(replace(NODES[1], ready=False))
    assert booking(world, "x/big") == (500, ["b1", "b2"])
    [ended] = [d.reason.message for d in world.decisions if d.kind is DecisionKind.HOLD_ENDED]
    assert "a2" in ended


def test_a_booking_survives_a_restart_and_follows_a_clock_jump():
    world = half_full()
    world.apply(big())
    world.restart()
    world.auditor = type(world.auditor).__base__()  # A jump moves a booking with no decision.
    world.auditor.check_books = lambda *_: None
    world.now += 3600
    world.transact(lambda txn: follow_clock_jump(txn, 3600))
    assert booking(world, "x/big") == (3700, ["a1", "a2"])
    world.wait(159)
    assert not told(world, DecisionKind.EVICTING)
    world.wait(1)
    assert told(world, DecisionKind.EVICTING) == [("x/a", Code.OVERRAN)]


@pytest.mark.parametrize(
    ("times", "code"),
    [({"time_limit": 200}, Code.BOOKED), ({"expected_duration": 200}, Code.GATHERING)],
)
def test_a_patient_gang_waits_for_work_that_is_about_to_end(times, code):
    world = cluster(job("x/a", **times), nodes=NODES[:1], eviction_patience=300)
    world.apply(job("x/urgent", priority=5))
    world.wait(200)
    end(world, "x/a")
    assert told(world, DecisionKind.HELD) == [("x/urgent", code)]
    assert nodes_of(world, "x/urgent") == ["a1"]


def test_patience_ends_when_its_time_is_up_and_is_not_spent_on_long_work():
    world = cluster(job("x/a", expected_duration=200), nodes=NODES[:1], eviction_patience=300)
    world.apply(job("x/urgent", priority=5))
    world.wait(299)
    assert not told(world, DecisionKind.EVICTING)
    world.wait(1)
    assert told(world, DecisionKind.EVICTING) == [("x/a", Code.PRIORITY)]
    world = cluster(job("x/a", time_limit=301), nodes=NODES[:1], eviction_patience=300)
    world.apply(job("x/urgent", priority=5))
    assert told(world, DecisionKind.EVICTING) == [("x/a", Code.PRIORITY)]


def test_a_backlog_that_is_too_long_for_the_gap_costs_no_plans():
    world = half_full()
    world.apply(job("x/b2", on="b2"), big())
    world.apply(*(job(f"x/w{i}", 1 + i % 8, time_limit=200 + i) for i in range(60)))
    world.apply(*(job(f"x/g{i}", pods=3, time_limit=200 + i) for i in range(20)))
    world.apply(job("x/short", 1, time_limit=50))
    before = world.cycle.attempts
    end(world, "x/short")
    assert world.cycle.attempts - before == 0


def test_waiting_does_not_count_as_running_for_work_that_was_started_elsewhere():
    observed = job("x/seen", pods=0, mode=Mode.OBSERVED, time_limit=7200, created=START - 10_000)
    for times in (START - 5, 0), (0, 0):
        pods = [pod(f"x/p{i}", "x/seen", 8, node=f"a{i}", started=times[i - 1]) for i in (1, 2)]
        world = World(RACKS, *NODES[:2], observed, *pods, big())
        world.wait(600)
        assert not told(world, DecisionKind.EVICTING)


def test_a_due_booking_waits_for_work_within_its_grace_and_spares_work_older_than_a_default():
    world = cluster(queue("q", 32), job("x/old", 4, on="a1", queue="q"), nodes=NODES[:2])
    world.wait(4000)
    world.apply(job("x/a", 4, on="a1", queue="q", time_limit=100))
    world.apply(job("x/big", 4, 3, topology=ONE_RACK, queue="q"))
    world.apply(queue("q", 32, default_time_limit=600))
    world.wait(159)
    assert not told(world, DecisionKind.EVICTING)
    world.wait(1)
    assert told(world, DecisionKind.EVICTING) == [("x/a", Code.OVERRAN)]


def test_an_overrun_is_spared_if_work_that_is_on_time_frees_enough():
    world = cluster(job("x/a", 4, on="a1", time_limit=100), nodes=NODES[:2])
    world.apply(job("x/late", 4, on="a1", time_limit=200), job("x/big", 4, 3, topology=ONE_RACK))
    world.apply(replace(world.snapshot.gangs["x/late"].spec, time_limit=1, generation=2))
    world.wait(130)
    end(world, "x/a")
    assert nodes_of(world, "x/big")
    assert not told(world, DecisionKind.EVICTING)


def test_only_as_many_overruns_go_as_its_quota_needs():
    late = [job(f"x/j{i}", 1, on=f"b{i % 2 + 1}", queue="q", time_limit=10) for i in range(12)]
    world = cluster(queue("q", 25), *late)
    world.wait(100)
    world.apply(big(queue="q"))
    evicted = told(world, DecisionKind.EVICTING)
    assert {code for _, code in evicted} == {Code.OVERRAN}
    assert len(evicted) == 3


def test_a_gang_that_once_overran_does_not_hold_up_its_twin():
    world = cluster(big("x/g0", time_limit=100), big("x/g1", time_limit=100), nodes=NODES[:2])
    world.wait(160)
    world.release("x/g0", world.standing("x/g0").eviction)
    world.wait(500)
    world.apply(big("x/g2", time_limit=100))
    assert told(world, DecisionKind.EVICTING) == [("x/g0", Code.OVERRAN), ("x/g1", Code.OVERRAN)]


def test_an_end_time_from_before_its_start_makes_no_overrun():
    world = cluster(job("x/a", on="a1", end_time=START - 5), nodes=NODES[:2])
    world.apply(big())
    world.wait(600)
    assert not told(world, DecisionKind.EVICTING)


def test_a_lower_priority_of_the_same_queue_does_not_take_gathered_room():
    queues = queue("root", divided=True), queue("q", None, "root", divided=True)
    world = cluster(*queues, job("x/a", 4, queue="q", priority=5), nodes=NODES[:1], gather_after=10)
    world.apply(job("x/first", queue="q", priority=5))
    world.wait(10)
    world.apply(job("x/small", 1, queue="q", priority=1))
    assert (list(world.snapshot.gathering), nodes_of(world, "x/small")) == (["x/first"], [])
