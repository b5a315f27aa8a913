"""A preemptor keeps its nodes and quota until its last victim is gone."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.objects import Kind, Mode, Policy
from rackwise_server.model.reasons import Code
from tests.scheduling.support import (
    arrive,
    bind,
    delete,
    edit,
    evicted,
    exits,
    finishes,
    holding,
    holds_ended,
    nodes_of,
    refuses,
    running,
    seats,
    why,
)
from tests.simulation.objects import job, node, pod, queue
from tests.simulation.world import World


@pytest.fixture
def world():
    """P has evicted X and Y from the one node."""
    world = World(node("n1"), job("x", 4), job("y", 4))
    arrive(world, job("p", 8, priority=5))
    assert evicted(world) == ["x", "y"]
    return world


@pytest.mark.parametrize("fair", [False, True], ids=["classical", "fair"])
@pytest.mark.parametrize("strict", [False, True], ids=["best effort", "strict"])
@pytest.mark.parametrize("theirs", ["mine", "theirs"], ids=["by priority", "by reclaim"])
@pytest.mark.parametrize("gpus", [8, 64], ids=["short of room", "short of quota alone"])
@pytest.mark.parametrize("restart", [False, True], ids=["one cycle", "with a restart"])
def test_the_victim_that_exits_first_does_not_get_its_room_back(
    fair, strict, theirs, gpus, restart
):
    world = World(
        Policy(fair_sharing=fair),
        node("n1", gpus),
        queue("mine", 8, "all", strict_fifo=strict),
        queue("theirs", 0, "all", strict_fifo=strict),
    )
    arrive(world, job("x", 4, queue=theirs), job("y", 4, queue=theirs))
    arrive(world, job("p", 8, queue="mine", priority=5))
    exits(world, "x")
    if restart:
        world.restart()
    world.wait(60)
    assert (running(world), holding(world)) == ([], ["p"])
    assert why(world, "p").code is Code.WAITING_FOR_VICTIMS
    exits(world, "y")
    world.wait(3600)
    assert (running(world), evicted(world)) == (["p"], ["x", "y"])


def test_a_holder_goes_before_an_older_workload_of_its_priority():
    world = World(node("n1"), job("x", 4), job("y", 4))
    arrive(world, job("meek", 8, priority=5, never_preempts=True), job("p", 8, priority=5))
    exits(world, "x", "y")
    assert running(world) == ["p"]


def test_a_hold_takes_only_its_own_room_and_does_not_block_its_holder():
    world = World(node("n1"), node("n2"), job("x", on="n1"))
    arrive(world, job("p", priority=5, on="n1"), job("other", 8))
    assert running(world) == ["other"]
    exits(world, "x")
    assert running(world) == ["other", "p"]


def test_the_room_of_one_victim_is_promised_once():
    world = World(node("n1"), job("x", 8))
    arrive(world, *(job(name, 4, priority=5) for name in ("p1", "p2", "p3")))
    assert (holding(world), evicted(world)) == (["p1", "p2"], ["x"])
    exits(world, "x")
    assert running(world) == ["p1", "p2"]


@pytest.mark.parametrize(
    ("change", "is_lost"),
    [
        pytest.param({"priority": 0}, True, id="another priority"),
        pytest.param({"pod_sets": job("p", 16).pod_sets}, True, id="other pods"),
        pytest.param({"paused": True}, True, id="paused"),
        pytest.param({"mode": Mode.OBSERVED}, True, id="another mode"),
        pytest.param({"generation": 2, "eviction_cost": 2.0}, False, id="the same wish"),
    ],
)
def test_a_changed_spec_loses_the_hold_but_the_evictions_stand(world, change, is_lost):
    exits(world, "x")
    edit(world, Kind.WORKLOAD, "p", **change)
    assert holds_ended(world) == [("p", Code.SPEC_CHANGED)] * is_lost
    assert running(world) == ["x"] * is_lost
    assert world.standing("y").eviction


def test_a_deleted_preemptor_leaves_no_hold(world):
    delete(world, Kind.WORKLOAD, "p")
    exits(world, "x", "y")
    assert running(world) == ["x", "y"]
    assert "p" not in world.snapshot.standings


def test_a_refusal_replaces_only_the_victim_that_refused():
    world = World(node("n1", 12), job("x", 4), job("y", 4), job("z", 4, priority=1))
    arrive(world, job("p", 8, priority=5))
    exits(world, "x")
    refuses(world, "y")
    assert (running(world), evicted(world)) == (["y"], ["x", "y", "z"])
    exits(world, "z")
    assert running(world) == ["p", "y"]


def test_a_victim_that_refused_is_spared_for_a_time():
    world = World(Policy(refusal_backoff=100), node("n1"), job("x"))
    arrive(world, job("p", priority=5))
    refuses(world, "x")
    world.restart()
    world.wait(99)
    assert (running(world), holding(world), evicted(world)) == (["x"], [], ["x"])
    world.wait(1)
    assert evicted(world) == ["x", "x"]


def test_a_refusal_also_replans_a_hold_that_counted_on_the_room_without_waiting_for_it():
    # Either hold alone fits beside Y on n1, but not both.
    world = World(node("n1"), node("n2", 4), node("n3", 4), job("x2", 4, on="n2"))
    arrive(world, job("x3", 4, on="n3"), job("y", 8, on="n1"))
    edit(world, Kind.NODE, "n1", allocatable=node("n1", 12).allocatable)
    arrive(world, job("passing", 12, priority=9, on="n1"))
    delete(world, Kind.WORKLOAD, "passing")
    for name, other in (("p1", "n2"), ("p2", "n3")):
        [here], [there] = job(name, 4, on="n1").pod_sets, job(name, 4, on=other).pod_sets
        arrive(world, job(name, priority=5, pod_sets=(here, replace(there, name="far"))))
    assert world.standing("p2").hold.victims == ("x3",)
    refuses(world, "y")
    assert holds_ended(world)[-1] == ("p2", Code.EVICTION_REFUSED)
    assert holding(world) == ["p1"]


@pytest.mark.parametrize(
    "lose",
    [
        pytest.param(lambda world: delete(world, Kind.NODE, "n2"), id="deleted"),
        pytest.param(lambda world: edit(world, Kind.NODE, "n2", ready=False), id="not ready"),
        pytest.param(lambda world: edit(world, Kind.NODE, "n2", cordoned=True), id="cordoned"),
    ],
)
def test_a_lost_node_is_replaced_and_the_rest_of_the_room_is_kept(lose):
    world = World(*(node(name) for name in ("n1", "n2", "n3")))
    arrive(world, job("x", on="n1"), job("y", on="n2"), job("z", on="n3", priority=1))
    arrive(world, job("p", 8, 2, priority=5))
    exits(world, "x")
    lose(world)
    assert nodes_of(world.standing("p").hold) == ["n1", "n3"]
    exits(world, "z")
    assert (running(world), evicted(world)) == (["p"], ["x", "y", "z"])


def test_a_time_out_evicts_nobody_else_for_the_same_need():
    world = World(node("n1"), node("n2"), job("x", on="n1"), job("z", on="n2", priority=1))
    arrive(world, job("p", priority=5))
    world.wait(3 * 600)
    assert holds_ended(world) == [("p", Code.HOLD_EXPIRED)] * 3
    assert (holding(world), evicted(world)) == (["p"], ["x"])


def test_after_a_time_out_it_takes_room_that_has_come_free():
    world = World(node("n1"), node("n2"), job("x", on="n1"), job("z", on="n2", priority=9))
    arrive(world, job("p", priority=5))
    finishes(world, "z")
    world.wait(600)
    assert seats(world, "p") == ["n2"]


def test_the_hold_of_a_caller_ends_at_its_time_out():
    world = World(node("n1"), job("x"), job("p", priority=5, mode=Mode.CALLER, created=2000))
    edit(world, Kind.WORKLOAD, "p", priority=6)
    world.commit(world.propose("p"))
    world.wait(600)
    assert (holding(world), holds_ended(world)) == ([], [("p", Code.HOLD_EXPIRED)])


def test_while_a_source_is_out_of_touch_nothing_lapses_and_nobody_is_evicted(world):
    world.apply(node("n2"), job("z", on="n2", priority=1))
    world.trusted = False
    arrive(world, job("q", priority=3))
    world.wait(3600)
    assert (holds_ended(world), evicted(world)) == ([], ["x", "y"])
    assert why(world, "q").code is Code.SOURCE_STALE
    world.trusted = True
    world.apply()
    assert evicted(world) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("fields", "holder"),
    [
        pytest.param({"priority": 9}, "q", id="a higher priority takes it"),
        pytest.param({"priority": 5}, "p", id="an equal does not"),
        pytest.param({"priority": 9, "never_preempts": True}, "p", id="nor one that never evicts"),
    ],
)
def test_only_one_that_could_evict_the_holder_takes_its_hold(world, fields, holder):
    arrive(world, job("q", 8, **fields))
    assert holding(world) == [holder]
    exits(world, "x", "y")
    assert (running(world), evicted(world)) == ([holder], ["x", "y"])


def test_a_hold_is_not_taken_when_there_is_room_beside_it():
    world = World(node("n1"), job("x"))
    arrive(world, job("p", 4, priority=5), job("q", 4, priority=9))
    assert (holding(world), holds_ended(world)) == (["p", "q"], [])


def test_room_that_a_queue_only_gathers_does_not_open_its_holds_to_a_reclaim():
    world = World(Policy(gather_after=100), node("n1"), node("n2"), job("fixed", on="n2"))
    arrive(world, queue("a", 8, "c"), queue("b", 16, "c"), job("x", queue="a"))
    arrive(world, job("p", queue="a", priority=5), job("patient", queue="a"))
    world.wait(100)
    arrive(world, job("q", queue="b", on="n1"))
    assert (holding(world), holds_ended(world)) == (["p", "patient"], [])


def test_a_hold_gives_way_if_a_reclaim_is_lawful_only_without_it():
    world = World(node("n1"), node("n2"), queue("a", 8, "c"), queue("b", 0, "c"), queue("c", 99))
    arrive(world, job("x", queue="b", on="n1"), job("y", queue="b", on="n2"))
    arrive(world, job("p", 4, queue="a", on="n1"), job("q", 8, queue="a", on="n2", priority=5))
    assert (holds_ended(world), evicted(world)) == ([("p", Code.HOLD_TAKEN)], ["x", "y"])


def test_a_victim_that_runs_again_and_is_evicted_again_does_not_delay_the_first_holder(world):
    exits(world, "x")
    world.apply(node("n2", 4))
    arrive(world, job("q", 4, priority=3, on="n2"))
    assert evicted(world) == ["x", "x", "y"]
    exits(world, "y")
    assert running(world) == ["p"]


@pytest.mark.parametrize("called", ["x", "alias"], ids=["by its name", "by an alias"])
def test_the_pods_of_a_deleted_victim_are_waited_for_and_nobody_else_is_evicted(called):
    world = World(node("n1"), job("x", pods=0, aliases=("alias",)), pod("x-0", called, 8))
    bind(world, "x")
    world.apply(node("n2"), job("z", priority=1))
    arrive(world, job("p", priority=5))
    edit(world, Kind.POD, "x-0", terminating=True)
    delete(world, Kind.WORKLOAD, "x")
    world.wait(2 * 600)
    assert (holding(world), evicted(world)) == (["p"], ["x"])
    delete(world, Kind.POD, "x-0")
    assert running(world) == ["p", "z"]


def test_a_holder_is_rechecked_against_real_room(world):
    world.apply(pod("stranger", "", 1, node="n1"))
    exits(world, "x", "y")
    assert holds_ended(world) == [("p", Code.ROOM_TAKEN)]
    assert running(world) == ["x"]
