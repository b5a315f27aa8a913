"""Evictions stop, large gangs start, and those that wait cost nothing."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.objects import Filters, Kind, Namespace, PodSet, Policy, PriorityClass
from rackwise_server.model.reasons import Code
from rackwise_server.model.values import FrozenMap
from tests.scheduling.support import (
    arrive,
    delete,
    edit,
    evicted,
    explained,
    finishes,
    holding,
    holds_ended,
    nodes_of,
    running,
    settle,
    why,
)
from tests.simulation.objects import ONE_RACK, RACKS, amounts, job, node, pod, queue
from tests.simulation.world import START, World

MODELS = pytest.mark.parametrize("divided", [False, True], ids=["pooled", "divided"])
ORDERS = pytest.mark.parametrize("fair", [False, True], ids=["classical", "fair"])


def tree(divided, **shares):
    leaves = [queue(name, share, "root", divided=divided) for name, share in shares.items()]
    return [queue("root", divided=divided), *leaves]


@MODELS
@ORDERS
def test_a_victim_whose_queue_now_has_the_lowest_share_still_waits(divided, fair):
    world = World(Policy(fair_sharing=fair), node("n1"), *tree(divided, q1=3, q2=5))
    arrive(world, job("x", 4, queue="q1"), job("small", 1, queue="q2"), job("p", 4, queue="q2"))
    settle(world)
    assert (running(world), evicted(world)) == (["p", "small"], ["x"])


@MODELS
@ORDERS
def test_the_order_of_admission_agrees_with_the_choice_of_victims(divided, fair):
    world = World(Policy(fair_sharing=fair), node("n1", 300), *tree(divided, a=150, b=150, c=0))
    arrive(world, job("a1", 250, queue="a", priority=5), job("c1", 50, queue="c"))
    arrive(world, job("a2", 50, queue="a", priority=5))
    settle(world)
    assert (running(world), evicted(world)) in ((["a1", "c1"], []), (["a1", "a2"], ["c1"]))


@pytest.fixture
def ring():
    """By their parent's share each of two queues may reclaim from the other, and B just has."""
    world = World(
        Policy(ancestor_reclaim_level=1, gather_after=0),
        node("n1", 4),
        queue("team", 8, "root", divided=True),
        queue("root", divided=True),
        queue("qa", 1, "team", divided=True),
        queue("qb", 1, "team", divided=True),
    )
    arrive(world, job("a", 4, queue="qa"), job("b", 4, queue="qb"))
    settle(world)
    assert (running(world), evicted(world)) == (["b"], ["a"])
    return world


def test_two_gangs_with_grounds_against_each_other_come_to_rest(ring):
    ring.wait(86400)
    assert evicted(ring) == ["a"]
    assert "it made way for b" in why(ring, "a").message


def test_explain_gives_the_bar_and_the_eviction(ring):
    found = explained(ring, "a")
    assert "it made way for b" in found.reason.message
    assert found.evicted_by == "b"


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(lambda world: world.restart(), id="a restart"),
        pytest.param(lambda world: world.apply(Namespace("ns")), id="a namespace"),
        pytest.param(lambda world: world.apply(PriorityClass("high", 9)), id="a priority class"),
        pytest.param(lambda world: world.apply(queue("apart", 1)), id="another tree's queue"),
        pytest.param(
            lambda world: edit(world, Kind.QUEUE, "qa", generation=7), id="an edit of nothing"
        ),
        pytest.param(
            lambda world: [edit(world, Kind.WORKLOAD, "a", paused=p) for p in (True, False)],
            id="the victim is suspended and resumed",
        ),
    ],
)
def test_the_bar_against_a_ring_outlasts_what_changes_no_grounds(ring, event):
    event(ring)
    ring.wait(86400)
    assert evicted(ring) == ["a"]


def test_after_a_restart_a_requeued_gang_waits_from_its_eviction():
    world = World(Policy(gather_after=100), node("n1"), job("low"))
    world.wait(1000)
    world.apply(job("high", priority=5))
    settle(world)
    world.wait(50)
    world.restart()
    world.wait(49)
    assert not holding(world)
    world.wait(1)
    assert holding(world) == ["low"]


def test_arrivals_do_not_turn_a_ring_more_than_once_in_a_hold_timeout(ring):
    for number in range(20):
        arrive(ring, job(f"huge-{number}", 99))
    assert evicted(ring) == ["a"]
    ring.wait(600)
    settle(ring)
    assert (running(ring), evicted(ring)) == (["a"], ["a", "b"])


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda world: edit(world, Kind.WORKLOAD, "a", priority=1), id="its spec"),
        pytest.param(lambda world: world.apply(queue("qa", 4, "team", divided=True)), id="a share"),
    ],
)
def test_a_victim_may_evict_its_preemptor_at_once_when_the_grounds_are_changed(ring, change):
    change(ring)
    settle(ring)
    assert running(ring) == ["a"]


@pytest.mark.parametrize("strict", [False, True], ids=["best effort", "in another, strict queue"])
@pytest.mark.parametrize(("gather_after", "starts"), [(100, True), (0, False)], ids=["on", "off"])
def test_room_gathers_for_a_large_gang_behind_a_stream_of_small_jobs(strict, gather_after, starts):
    racks = [node(f"{rack}-{i}", 2, rack) for rack in ("r1", "r2") for i in range(2)]
    world = World(Policy(gather_after=gather_after), RACKS, *racks)
    mine, theirs = ("big", "small") if strict else ("", "")
    world.apply(*(replace(q, strict_fifo=q.name == "big") for q in tree(True, big=8, small=8)))
    arrive(world, *(job(f"s{i}", 1, queue=theirs) for i in range(10)))
    arrive(world, job("big", 2, 2, queue=mine, priority=9, never_preempts=True, topology=ONE_RACK))
    for number in range(10, 22):  # Every 30 seconds the oldest ends, and another arrives.
        world.wait(30)
        finishes(world, min(set(running(world)) - {"big"}, key=lambda name: int(name[1:])))
        world.apply(job(f"s{number}", 1, queue=theirs))
    assert ("big" in running(world), evicted(world)) == (starts, [])


@pytest.fixture
def gathering():
    """One of two nodes is kept for Big, and half of that node is free."""
    world = World(Policy(gather_after=100), node("n1"), node("n2"))
    world.apply(queue("q", 99), job("a", 4, on="n1", queue="q", protected=True))
    world.apply(job("b", 8, queue="q", protected=True))
    world.apply(job("big", 7, queue="q", priority=5))
    world.wait(99)
    assert not holding(world)
    world.wait(1)
    return world


def test_it_gathers_where_the_least_work_must_end(gathering):
    assert nodes_of(gathering.standing("big").hold) == ["n1"]
    arrive(gathering, job("small", 4, queue="q", priority=5))
    gathering.wait(3600)
    finishes(gathering, "a")
    assert running(gathering) == ["b", "big"]


def test_it_starts_elsewhere_if_that_comes_free_first(gathering):
    finishes(gathering, "b")
    assert (running(gathering), holding(gathering)) == (["a", "big"], [])


def test_it_gathers_elsewhere_when_its_node_is_lost(gathering):
    edit(gathering, Kind.NODE, "n1", cordoned=True)
    assert nodes_of(gathering.standing("big").hold) == ["n2"]


@pytest.mark.parametrize("strict", [False, True], ids=["best effort", "strict"])
def test_a_higher_priority_may_use_the_gathered_room(gathering, strict):
    edit(gathering, Kind.QUEUE, "q", strict_fifo=strict)
    arrive(gathering, job("urgent", 4, queue="q", priority=9))
    assert "urgent" in running(gathering)


def test_a_higher_priority_that_has_waited_as_long_gathers_instead(gathering):
    arrive(gathering, job("bigger", 8, queue="q", priority=9))
    gathering.wait(100)
    assert (holding(gathering), holds_ended(gathering)) == (["bigger"], [("big", Code.HOLD_TAKEN)])


def test_no_room_is_kept_for_a_gang_that_a_strict_queue_holds_back(gathering):
    edit(gathering, Kind.QUEUE, "q", strict_fifo=True)
    arrive(gathering, job("never", 9, queue="q", priority=9))
    assert holds_ended(gathering) == [("big", Code.BEHIND_IN_QUEUE)]


def test_the_next_of_a_kind_gathers_when_the_first_is_deleted():
    world = World(Policy(gather_after=100), node("n1"), job("a", 4))
    arrive(world, job("ns/first"), job("ns/second"))
    delete(world, Kind.WORKLOAD, "ns/first")
    world.wait(100)
    assert holding(world) == ["ns/second"]


def test_a_gang_that_can_never_fit_gathers_nothing():
    world = World(Policy(gather_after=100), node("n1"), job("huge", 8, 2))
    world.wait(3600)
    assert not world.decisions


def test_updates_that_change_nothing_relevant_cause_no_retries():
    world = World(node("n1"), node("n2"), *(job(f"huge-{i}", 9 + i, priority=5) for i in range(5)))
    world.wait(3600)  # Each gets one try at gathering room.
    attempts = world.cycle.attempts
    for beat in range(20):
        world.apply(replace(node("n1", heartbeat=str(beat)), generation=beat))
        world.apply(pod("daemon", "", 1, node="n2", uid=str(beat)))
        world.wait(600)
    assert world.cycle.attempts == attempts
    arrive(world, job("later"))
    assert (running(world), world.cycle.attempts) == (["later"], attempts + 1)


def test_many_gangs_that_ask_for_the_same_cost_one_attempt():
    world = World(node("n1"), job("first"))
    world.apply(*(job(f"ns/w{i:03}", created=START + i) for i in range(100)))
    assert world.cycle.attempts == 2
    finishes(world, "first")
    assert (running(world), world.cycle.attempts) == (["ns/w000"], 3)


def picky(**selector):
    return job("w", pod_sets=(PodSet(requests=amounts(8), filters=Filters(FrozenMap(selector))),))


@pytest.mark.parametrize(
    ("before", "change"),
    [
        pytest.param([job("w", 9)], node("n2", 9), id="a node is added"),
        pytest.param([job("w", 9)], node("n1", 9), id="a node grows"),
        pytest.param([picky(disk="ssd")], node("n1", disk="ssd"), id="a label that it selects"),
        pytest.param([job("w", queue="q")], queue("q", 8), id="its queue arrives"),
        pytest.param([queue("q", 4), job("w", queue="q")], queue("q", 8), id="its quota grows"),
        pytest.param([job("w", paused=True)], job("w"), id="it is resumed"),
        pytest.param(
            [pod("p", "", node="n1"), job("w")], pod("p", "", uid="new"), id="a pod gives up room"
        ),
    ],
)
def test_a_sleeping_gang_wakes_for_what_helps_it(before, change):
    world = World(node("n1"), *before)
    assert not running(world)
    world.apply(change)
    assert running(world) == ["w"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param({"protected": True}, {"protected": False}, id="it loses its protection"),
        pytest.param({"priority": 9}, {"priority": 0}, id="its priority falls"),
    ],
)
def test_a_sleeping_gang_wakes_when_running_work_becomes_a_victim(before, after):
    world = World(node("n1"), job("x", **before))
    arrive(world, job("p", priority=5))
    assert not evicted(world)
    edit(world, Kind.WORKLOAD, "x", **after)
    assert evicted(world) == ["x"]


def test_a_sleeping_gang_wakes_when_running_work_becomes_elastic():
    pods = pod("x-0", "x", 4, protected=True), pod("x-1", "x", 4)
    world = World(node("n1"), job("x", pods=0, least=1))
    world.apply(*(replace(each, node="n1") for each in pods))
    arrive(world, job("p", 4, priority=5))
    assert not evicted(world)
    edit(world, Kind.WORKLOAD, "x", elastic=True)
    assert [*world.standing("x").eviction.pods] == ["x-1"]


def test_a_failed_attempt_leaves_no_trace():
    world = World(node("n1"), node("n2"), job("x"), job("safe", protected=True))
    before, told = world.snapshot, len(world.decisions)
    arrive(world, job("p", 8, 2, priority=5))
    assert why(world, "p").code is Code.NO_ROOM
    assert world.snapshot.revision == before.revision + 1
    assert (world.snapshot.standings, len(world.decisions)) == (before.standings, told)
