from math import inf

import pytest
from msgspec.structs import replace

from rackwise_server.analysis.problems import problems
from rackwise_server.analysis.reservations import in_the_way
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Kind, Mode, Reservation
from rackwise_server.model.reasons import Code, ConflictError
from tests.scheduling.test_bookings import NODES, big, booking, cluster, nodes_of, told
from tests.simulation.objects import job, queue
from tests.simulation.world import START


def reserved(start, end=inf, **fields):
    return Reservation("r", START + start, START + end, ("a1",), **fields)


@pytest.mark.parametrize(
    ("times", "lead", "starts"),
    [
        ({"time_limit": 940}, 9999, True),
        ({"time_limit": 941}, 0, False),
        ({"end_time": START + 900}, 9999, True),
        ({"expected_duration": 5}, 9999, False),
        ({}, 1001, False),
        ({}, 1000, True),
    ],
)
def test_only_work_that_ends_in_time_starts_before_it(times, lead, starts):
    world = cluster(reserved(1000, 2000, lead_time=lead), nodes=NODES[:1])
    world.apply(job("x/job", **times))
    assert bool(nodes_of(world, "x/job")) is starts


def test_work_that_is_kept_off_is_told_why_and_starts_at_its_end():
    world = cluster(reserved(1000, 2000), job("x/job", time_limit=5000), nodes=NODES[:1])
    reason = world.propose("x/job").plan.reason
    assert (reason.code, "a time limit of 15m" in reason.message) == (Code.RESERVED, True)
    world.wait(1999)
    assert booking(world, "x/job") == (2000, ["a1"])
    world.wait(1)
    assert nodes_of(world, "x/job") == ["a1"]


def test_its_queues_and_those_below_them_run_there_and_no_outsider_books_them_out():
    queues = queue("lab"), queue("team", 8, "lab"), queue("other", 8)
    world = cluster(*queues, reserved(0, 2000, queues=("lab",)), nodes=NODES[:1])
    world.apply(job("x/theirs", queue="other", priority=9))
    world.wait(1500)
    world.apply(job("x/ours", queue="team"))
    assert (nodes_of(world, "x/theirs"), nodes_of(world, "x/ours")) == ([], ["a1"])


def test_it_evicts_nobody_and_nobody_is_evicted_for_its_nodes():
    world = cluster(job("x/low"), nodes=NODES[:1])
    world.apply(reserved(0, 2000), job("x/high", priority=9))
    world.wait(1000)
    assert not told(world, DecisionKind.EVICTING)
    world.apply(Delete(Kind.RESERVATION, "r"))
    assert told(world, DecisionKind.EVICTING) == [("x/low", Code.PRIORITY)]


def test_a_plan_from_before_it_is_not_committed():
    world = cluster(job("x/job", mode=Mode.CALLER), nodes=NODES[:1])
    proposal = world.propose("x/job")
    world.apply(reserved(100))
    with pytest.raises(ConflictError, match="would run into reservation r"):
        world.commit(proposal)


def test_what_is_in_its_way_is_what_may_outlast_its_start():
    limits = {"x/short": 940, "x/long": 941, "x/open": inf, "x/overran": 10}
    world = cluster(*(job(name, 1, on="a1", time_limit=n) for name, n in limits.items()))
    world.apply(job("x/elsewhere", on="a2"))
    nodes = world.snapshot.fleet.by_name[:1]
    found = in_the_way(world.snapshot, reserved(1000), nodes, START + 100)
    ends = [(each.workload, each.end - START) for each in found]
    assert ends == [("x/open", inf), ("x/overran", inf), ("x/long", 941)]


def test_a_teams_reservation_ends_an_outsiders_booking_only_once_it_begins():
    objects = queue("team", 16), queue("other", 16)
    world = cluster(*objects, job("x/a", on="a1", queue="other", time_limit=900), nodes=NODES[:2])
    world.apply(reserved(500, 600, queues=("team",), lead_time=0), big(queue="other"))
    world.wait(499)
    assert booking(world, "x/big") == (900, ["a1", "a2"])
    world.wait(1)
    assert told(world, DecisionKind.HOLD_ENDED) == [("x/big", Code.RESERVED)]
    world.wait(100)
    assert booking(world, "x/big") == (900, ["a1", "a2"])


def test_a_reservation_that_cannot_work_is_a_problem():
    world = cluster(queue("t", 8), queue("u", 8), queue("t1", 1, "t"))
    made = {"t": ("t",), "below": ("t1",), "maintenance": ()}
    world.apply(*(replace(reserved(0, 99, queues=q), name=name) for name, q in made.items()))
    world.apply(replace(reserved(0), name="empty", nodes=("a9",)))
    assert [(p.name, p.reason.code) for p in problems(world.snapshot)] == [("empty", Code.DANGLING)]
    world.apply(replace(reserved(50, queues=("u",)), name="u"), reserved(200, queues=("teem",)))
    found = {p.name: p.reason.code for p in problems(world.snapshot)}
    assert (found["t"], found["u"], found["r"]) == (Code.RESERVED, Code.RESERVED, Code.DANGLING)
