"""Work survives what a live cluster does: blips, outages, stolen room, missing objects and bugs."""

import pytest
from msgspec.structs import replace

from rackwise_server.analysis.problems import problems
from rackwise_server.cycle import cycle
from rackwise_server.lifecycle.release import Action
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind
from rackwise_server.model.objects import Filters, Kind, PodSet, Policy, PriorityClass
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import NodeTerm, Requirement
from tests.scheduling.support import (
    arrive,
    decided,
    delete,
    edit,
    evicted,
    exits,
    explained,
    holding,
    nodes_of,
    running,
    seats,
    why,
)
from tests.simulation.invariants import Auditor
from tests.simulation.objects import job, node, pod
from tests.simulation.world import World


class Unrecounted(Auditor):
    """For worlds that the recount cannot follow."""

    def check_books(self, txn, before):
        pass

    def at_rest(self, world):
        pass


def nodes(count):
    return [node(f"n{i}") for i in range(count)]


def set_ready(world, ready, *names):
    world.apply(*(replace(world.snapshot.node(name), ready=ready) for name in names))


@pytest.fixture
def full():
    """One gang fills six nodes, and tolerates one that is not ready for five minutes."""
    return World(*nodes(6), job("train", 8, 6, repair_after=300))


def test_a_blip_evicts_nobody_and_the_next_is_timed_afresh(full):
    for _ in range(3):
        set_ready(full, False, "n0")
        full.wait(299)
        set_ready(full, True, "n0")
    full.wait(3600)
    assert not evicted(full)


def test_a_node_that_stays_not_ready_fails_in_time(full):
    set_ready(full, False, "n0")
    full.wait(200)
    edit(full, Kind.NODE, "n0", cordoned=True)
    full.wait(99)
    assert not evicted(full)
    full.wait(1)
    assert evicted(full) == ["train"]


def test_a_restart_begins_the_wait_again(full):
    set_ready(full, False, "n0")
    full.wait(200)
    full.restart()
    full.wait(299)
    assert not evicted(full)
    full.wait(1)
    assert evicted(full) == ["train"]


def test_a_deleted_node_is_repaired_at_once_and_a_blip_beside_it_is_not():
    world = World(*nodes(6), job("train", 8, 3, repair_after=300))
    set_ready(world, False, "n1")
    delete(world, Kind.NODE, "n0")
    assert seats(world, "train") == ["n1", "n2", "n3"]


@pytest.mark.parametrize("down", [3, 6])
def test_repair_pauses_in_an_outage_and_says_so(full, down):
    set_ready(full, False, *(f"n{i}" for i in range(down)))
    full.wait(3600)

    def others():
        return [p.reason for p in problems(full.snapshot) if p.reason.code is not Code.NODE_LOST]

    [pause] = others()
    assert pause.code is Code.REPAIR_PAUSED
    assert f"{down} of 6 nodes" in pause.message
    set_ready(full, True, *(f"n{i}" for i in range(1, down)))
    full.wait(299)
    assert (evicted(full), others()) == ([], [])
    full.wait(1)
    assert evicted(full) == ["train"]


def test_a_blip_under_a_hold_finds_no_new_victim():
    world = World(*nodes(2), job("a", repair_after=300), job("b", repair_after=300))
    arrive(world, job("high", priority=5, repair_after=300))
    [victim], [held] = evicted(world), nodes_of(world.standing("high").hold)
    set_ready(world, False, held)
    exits(world, victim)
    set_ready(world, True, held)
    assert (evicted(world), seats(world, "high")) == ([victim], [held])


def steal(world, record):
    [held] = nodes_of(record)
    return pod(f"thief-{held}", "", 1, node=held)


def steal_under_the_hold(world):
    hold = world.standing("high").hold
    world.apply(steal(world, hold))
    exits(world, *hold.victims)


def steal_before_the_bind(world):
    exits(world, *world.standing("high").hold.victims)
    admission = world.standing("high").admission
    world.apply(steal(world, admission))
    world.release("high", admission, Action.REQUEUE)


@pytest.mark.parametrize("theft", [steal_under_the_hold, steal_before_the_bind])
def test_a_preemptor_whose_room_is_stolen_twice_evicts_no_more(theft):
    world = World(Policy(gather_after=0), *nodes(4), *(job(f"low-{i}") for i in range(4)))
    arrive(world, job("high", priority=5))
    theft(world)
    theft(world)
    world.restart()
    arrive(world, job("later", 99))
    world.wait(86400)
    assert (len(evicted(world)), holding(world)) == (2, [])
    assert "other pods took the room" in why(world, "high").message
    assert "other pods took the room" in explained(world, "high").reason.message
    edit(world, Kind.WORKLOAD, "high", priority=6)
    assert holding(world) == ["high"]


def test_a_preemptor_that_ran_may_preempt_again():
    world = World(Policy(gather_after=0), node("n0"), job("low"))
    world.apply(job("high", priority=5))
    for _ in range(4):
        exits(world, "low")
        world.wait(600)
        admission = world.standing("high").admission
        edit(world, Kind.WORKLOAD, "high", paused=True)
        world.release("high", admission, Action.REQUEUE)
        edit(world, Kind.WORKLOAD, "high", paused=False)
    assert evicted(world) == 5 * ["low"]


def test_running_work_is_no_victim_while_its_priority_class_is_missing():
    high = PriorityClass("high", 1000)
    world = World(node("n0"), high, job("train", priority_class="high"))
    arrive(world, job("low", priority=10))
    world.apply(Delete(Kind.PRIORITY_CLASS, "high"))
    assert not evicted(world)
    world.apply(replace(high, value=5))
    assert evicted(world) == ["train"]


def test_a_refusal_is_named_to_both_sides_and_lasts_as_long_as_it_says():
    world = World(node("n0"), job("low"))
    arrive(world, job("high", priority=5))
    eviction = world.standing("low").eviction
    world.release("low", eviction, Action.REFUSE_EVICTION, message="budget b", retry_after=7)
    for reason in (why(world, "high"), *(explained(world, n).reason for n in ("high", "low"))):
        assert "the eviction of low was refused: budget b" in reason.message
    world.wait(6)
    assert evicted(world) == ["low"]
    world.wait(1)
    assert evicted(world) == ["low", "low"]


def test_a_refusal_elsewhere_is_not_named():
    world = World(*nodes(2), job("low", on="n0"), job("safe", on="n1", protected=True))
    arrive(world, job("high", priority=5), job("other", on="n1", priority=5))
    world.release("low", world.standing("low").eviction, Action.REFUSE_EVICTION, message="budget")
    assert "budget" in why(world, "high").message
    assert "budget" not in why(world, "other").message


@pytest.mark.parametrize("pods", [0, 2], ids=["made of Pods", "with a pod set"])
def test_a_queued_gang_that_is_found_running_is_kept_and_repaired(pods):
    bound = [pod(f"p{i}", "train", 8, node=f"n{i}", rank=i) for i in range(2)]
    spec = job("train", 8, pods, least=2)
    world = World(*nodes(3), spec, *bound, auditor=Unrecounted())
    assert seats(world, "train") == ["n0", "n1"]
    delete(world, Kind.POD, "p0")
    arrive(world, job("next", 8, 2))
    assert running(world) == ["train"]
    delete(world, Kind.NODE, "n1")
    assert seats(world, "train") == ["n0", "n2"]


def test_a_victim_that_leaves_by_deletion_is_said_to_be_evicted():
    world = World(node("n0"), job("low"))
    arrive(world, job("high", priority=5))
    delete(world, Kind.WORKLOAD, "low")
    [ending] = decided(world, DecisionKind.EVICTED)
    assert ending.reason.message.startswith("it was evicted: it frees room on n0 for high")


@pytest.mark.parametrize("pods", [0, 1], ids=["with no pods yet", "with pods"])
def test_a_paused_workload_gives_its_own_reason(pods):
    world = World(node("n0"), job("w", pods=pods, paused=True, pause_reason="it has the gate g"))
    reason = explained(world, "w").reason
    assert (reason.code, reason.message) == (Code.PAUSED, "it has the gate g")


class TestAnErrorInPlanning:
    @pytest.fixture
    def world(self, monkeypatch):
        """Planning "ns/bad" raises for as long as it is in `world.broken`."""

        def plan(snapshot, gang, options, real=cycle.plan_with_history):
            if gang.name in world.broken:
                raise ZeroDivisionError
            return real(snapshot, gang, options)

        monkeypatch.setattr(cycle, "plan_with_history", plan)
        world = World(*nodes(2), auditor=Unrecounted())
        world.broken, world.errors = {"ns/bad"}, []
        world.apply(job("ns/bad"), job("ns/twin"))
        return world

    def test_it_stops_no_other_workload_and_is_named(self, world):
        assert running(world) == ["ns/twin"]
        assert why(world, "ns/bad").code is Code.PLANNING_FAILED
        assert "ZeroDivisionError" in world.cycle.failures["ns/bad"].message

    def test_it_is_retried_with_back_off_whatever_else_happens(self, world):
        for number in range(63):
            world.wait(1)
            world.apply(node(f"new-{number}", 1))
        assert len(world.errors) == 7  # At 0, 1, 3, 7, 15, 31 and 63 seconds.
        world.broken.clear()
        world.wait(64)
        assert (running(world), len(world.cycle.failures)) == (["ns/bad", "ns/twin"], 0)

    def test_a_workload_that_is_sent_again_starts_afresh(self, world):
        world.wait(3600)
        world.broken.clear()
        delete(world, Kind.WORKLOAD, "ns/bad")
        assert not world.cycle.failures
        world.apply(job("ns/bad"))
        assert running(world) == ["ns/bad", "ns/twin"]


def test_a_node_affinity_is_named_by_its_note():
    elsewhere = NodeTerm(labels=(Requirement("zone", "In", ("b",)),))
    filters = Filters(affinity=(elsewhere,), affinity_note="the zone of volume data")
    world = World(node("n0"), job("w", pod_sets=(PodSet(filters=filters),)))
    assert "one node is ruled out by the zone of volume data" in why(world, "w").message
