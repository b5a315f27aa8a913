"""Work that agrees to it is restarted elsewhere, so that scattered room comes together."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import Kind, Policy
from rackwise_server.model.reasons import Code
from tests.scheduling.support import (
    arrive,
    bind,
    delete,
    edit,
    evicted,
    exits,
    explained,
    holding,
    holds_ended,
    refuses,
    running,
    seats,
)
from tests.simulation.objects import job, node, pod, queue
from tests.simulation.world import World


def scattered(*more, moves=10, small=(), **fields):
    """Three GPUs are taken on n1 and two on n2, so that neither has eight."""
    world = World(Policy(moves_per_hour=moves), node("n1"), *more, job("three", 3, **fields))
    edit(world, Kind.NODE, "n1", cordoned=True)
    world.apply(node("n2"), *(small or [job("two", 2, **{"movable": True} | fields)]))
    edit(world, Kind.NODE, "n1", cordoned=False)
    assert (seats(world, "three"), set(seats(world, "two"))) == (["n1"], {"n2"})
    return world


def test_the_smallest_moves_and_both_places_are_held():
    world = scattered(movable=True)
    arrive(world, job("big"))
    assert evicted(world) == ["two"]
    assert world.standing("two").eviction.reason.code is Code.MOVED
    arrive(world, job("thief", 4, never_preempts=True))
    exits(world, "two")
    assert running(world) == ["big", "three", "two"]
    assert (seats(world, "big"), seats(world, "two")) == (["n2"], ["n1"])


def test_a_move_comes_before_a_preemption():
    world = scattered()
    arrive(world, job("big", priority=9))
    exits(world, "two")
    assert running(world) == ["big", "three", "two"]


def test_a_mover_may_outrank_the_gang_and_keeps_a_quota_that_others_wait_for():
    world = scattered(queue("theirs", 5), queue("mine", 8), queue="theirs", priority=9)
    arrive(world, job("next", 2, queue="theirs", priority=9), job("big", queue="mine"))
    exits(world, "two")
    assert running(world) == ["big", "three", "two"]


@pytest.mark.parametrize(
    "fields",
    [{"movable": False}, {"protected": True}, {"min_runtime": 500.0}],
    ids=lambda fields: next(iter(fields)),
)
def test_who_is_not_moved(fields):
    world = scattered(**fields)
    arrive(world, job("big"))
    assert evicted(world) == []
    assert "rackwise defrag --for big" in explained(world, "big").reason.message


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(queue("theirs", 5, closed=True), id="its queue is closed"),
        pytest.param(queue("theirs", 3), id="its quota is lowered"),
        pytest.param(Delete(Kind.QUEUE, "theirs"), id="its queue is deleted"),
        pytest.param(job("two", 2, queue="mine", movable=True), id="it has changed queue"),
        pytest.param(job("two", 2, queue="theirs", movable=True, paused=True), id="it is paused"),
        pytest.param(job("two", 2, 9, queue="theirs", movable=True), id="it has grown"),
        pytest.param(job("two", 1, queue="theirs", movable=True), id="it asks for less"),
    ],
)
def test_what_would_not_be_admitted_again_as_it_runs_is_not_moved(change):
    world = scattered(queue("theirs", 5), queue("mine", 10), queue="theirs")
    arrive(world, change, job("big", queue="mine"))
    assert evicted(world) == []


def test_a_gang_that_has_lost_a_pod_is_not_moved():
    pods = [pod(f"p{i}", "two", template=job("", 1).pod_sets[0]) for i in range(3)]
    world = scattered(small=[job("two", pods=0, least=3, movable=True), *pods])
    bind(world, "two")
    delete(world, Kind.POD, "p2")
    arrive(world, job("big"))
    assert evicted(world) == []


def test_the_gang_is_woken_when_a_move_becomes_possible():
    young = scattered(min_runtime=50.0)
    arrive(young, job("big"))
    young.wait(50)
    unwilling = scattered(movable=False)
    arrive(unwilling, job("big"))
    edit(unwilling, Kind.WORKLOAD, "two", movable=True)
    forbidden = scattered(moves=0)
    arrive(forbidden, job("big"))
    assert evicted(forbidden) == []
    forbidden.apply(Policy(moves_per_hour=1))
    assert evicted(young) == evicted(unwilling) == evicted(forbidden) == ["two"]


def test_nothing_moves_for_a_gang_that_lacks_quota():
    world = scattered(queue("small", 4))
    arrive(world, job("big", queue="small"))
    assert evicted(world) == []
    assert "defrag" not in explained(world, "big").reason.message


@pytest.mark.parametrize("restarts", [False, True])
def test_the_hours_allowance_is_kept(restarts):
    world = scattered(moves=1)
    arrive(world, job("big"))
    exits(world, "two")
    edit(world, Kind.NODE, "n1", cordoned=True)
    world.apply(node("n3"), job("one", 1, movable=True))
    edit(world, Kind.NODE, "n1", cordoned=False)
    if restarts:
        world.restart()
    arrive(world, job("second"))
    world.wait(3590)
    assert evicted(world) == ["two"]
    world.wait(10)
    assert evicted(world) == ["one", "two"]


@pytest.mark.parametrize(("pods", "moved"), [(1, ["two"]), (2, ["one", "two"])])
def test_most_of_the_allowance_is_kept_for_gangs_of_several_pods(pods, moved):
    world = scattered(moves=4)
    arrive(world, job("big"))
    exits(world, "two")
    edit(world, Kind.NODE, "n1", cordoned=True)
    world.apply(node("n3"), job("one", 1, movable=True))
    edit(world, Kind.NODE, "n1", cordoned=False)
    arrive(world, job("second", 8 // pods, pods))
    assert evicted(world) == moved


def test_a_refusal_ends_both_holds():
    world = scattered()
    arrive(world, job("big"))
    refuses(world, "two")
    assert running(world) == ["three", "two"]
    assert not any(standing.hold for standing in world.snapshot.standings.values())


def test_a_mover_that_ends_meanwhile_leaves_no_hold():
    world = scattered()
    arrive(world, job("big"))
    delete(world, Kind.WORKLOAD, "two")
    assert running(world) == ["big", "three"]
    assert not world.standing("two").hold


@pytest.fixture
def moving_pods():
    """The two pods of a mover have gone, and the gang has started."""
    pods = [pod(f"old-{i}", "two", template=job("", 1).pod_sets[0]) for i in range(2)]
    world = scattered(small=[job("two", pods=0, least=2, movable=True), *pods])
    bind(world, "two")
    arrive(world, job("big"))
    delete(world, Kind.POD, "old-0", "old-1")
    assert "big" in running(world)
    return world, [replace(p, name=f"new-{i}", uid=f"new-{i}") for i, p in enumerate(pods)]


def test_the_pods_that_replace_a_movers_get_its_place(moving_pods):
    world, (first, second) = moving_pods
    arrive(world, job("thief", 4), first)
    assert holding(world) == ["two"]
    assert "its new ones" in explained(world, "two").reason.message
    arrive(world, second)
    assert running(world) == ["big", "three", "two"]
    assert seats(world, "two") == ["n1", "n1"]


def test_the_place_of_a_mover_that_never_comes_back_is_given_up(moving_pods):
    world, _ = moving_pods
    arrive(world, job("next", 4))
    assert world.propose("next").plan.outcome is Outcome.PENDING
    world.wait(world.snapshot.policy.hold_timeout)
    assert holds_ended(world) == [("two", Code.HOLD_EXPIRED)]
    assert "next" in running(world)
