"""How admissions end, shrink and pass from pod to pod."""

import pytest
from msgspec.structs import replace

from rackwise_server.lifecycle.release import Action
from rackwise_server.lifecycle.transaction import APPLIED
from rackwise_server.model.decisions import DecisionKind, State
from rackwise_server.model.objects import Filters, Kind, Mode, PodSet, ReportedSeats, Running
from rackwise_server.model.reasons import Code
from rackwise_server.model.values import FrozenMap
from tests.scheduling.support import (
    arrive,
    bind,
    decided,
    delete,
    edit,
    evicted,
    exits,
    finishes,
    holding,
    refuses,
    running,
    seats,
    started,
)
from tests.simulation.objects import job, node, pod, queue
from tests.simulation.world import World


def ranks(*some):
    return FrozenMap(main=frozenset(some))


def test_decisions_come_in_the_order_in_which_they_must_be_acted_on():
    world = World(node("n1"), job("x"))
    arrive(world, job("p", priority=5))
    exits(world, "x")
    assert [(d.kind.name, d.workload) for d in world.decisions] == [
        ("ADMITTED", "x"),
        ("EVICTING", "x"),
        ("HELD", "p"),
        ("EVICTED", "x"),
        ("RELEASED", "x"),
        ("ADMITTED", "p"),
    ]
    positions = [(d.revision, d.index) for d in world.decisions]
    assert positions == sorted(set(positions))


def test_a_second_release_changes_nothing_and_use_ends_at_zero():
    world = World(node("n1"), queue("q", 8), job("x", queue="q", mode=Mode.CALLER))
    admission = world.commit(world.propose("x")).admission
    arrive(world, job("p", queue="q", priority=5))
    exits(world, "x")
    assert not world.release("x", admission)
    assert running(world) == ["p"]
    finishes(world, "p")
    assert not world.snapshot.charged
    assert len(decided(world, DecisionKind.RELEASED)) == 2


def test_the_release_of_an_earlier_admission_leaves_the_present_one_alone():
    world = World(node("n1"), job("w"))
    first = world.standing("w").admission
    world.release("w", first, Action.REQUEUE)
    assert not world.release("w", first)
    assert (running(world), started(world)) == (["w"], ["w", "w"])


def test_a_workload_that_is_done_is_not_admitted_again():
    world = World(node("n1"), job("w", source="plane"))
    finishes(world, "w")
    world.restart()
    assert (world.snapshot.gangs["w"].state, started(world)) == (State.FINISHED, ["w"])


def test_a_workload_that_no_source_will_delete_goes_when_it_is_done():
    world = World(node("n1"), job("w", source=APPLIED))
    finishes(world, "w")
    assert not world.snapshot.gangs
    assert not world.snapshot.standings


def test_the_same_name_with_a_new_uid_is_a_new_workload():
    world = World(node("n1"), job("w"))
    world.apply(job("w", uid="second"))
    assert [(d.kind.name, d.uid) for d in world.decisions[1:]] == [
        ("RELEASED", "w"),
        ("ADMITTED", "second"),
    ]


@pytest.mark.parametrize(
    ("action", "pods", "others"),
    [
        pytest.param(Action.GONE, 1, ["next"], id="done: its room is free"),
        pytest.param(Action.REQUEUE, 2, [], id="requeued: it is placed again"),
    ],
)
def test_one_pod_is_released(action, pods, others):
    world = World(node("n1"), job("w", 4, 2))
    arrive(world, job("next", 4))
    world.release("w", world.standing("w").admission, action, ranks(0))
    assert (len(seats(world, "w")), running(world)) == (pods, [*others, "w"])


def test_a_victim_may_be_released_pod_by_pod():
    world = World(node("n1"), job("x", 4, 2))
    arrive(world, job("p", priority=5))
    eviction = world.standing("x").eviction
    world.release("x", eviction, ranks=ranks(1))
    assert holding(world) == ["p"]
    world.release("x", eviction, ranks=ranks(0))
    assert (running(world), world.snapshot.gangs["x"].state) == (["p"], State.PENDING)


def test_a_hold_can_be_given_up():
    world = World(node("n1"), job("x"))
    world.apply(job("p", priority=5, mode=Mode.CALLER))
    world.release("p", world.commit(world.propose("p")).hold)
    exits(world, "x")
    assert running(world) == ["x"]


def test_an_observed_victim_stops_counting_when_released_though_its_report_lingers():
    report = Running(seats=(ReportedSeats("main", 1, "n1"),), started=1)
    world = World(node("n1"), job("x", mode=Mode.OBSERVED, running=report), job("p", priority=5))
    exits(world, "x")
    edit(world, Kind.WORKLOAD, "x", generation=2)
    assert running(world) == ["p"]


@pytest.fixture
def world():
    """W is two bound Pods on n1."""
    world = World(node("n1"), job("w", pods=0), pod("w-0", "w", 4), pod("w-1", "w", 4))
    bind(world, "w")
    return world


def seated(world):
    pairs = (zip(a.pods, a.node_of_each()) for a in world.standing("w").admission.assignments)
    return {pod: node for pair in pairs for pod, node in pair}


def test_a_bound_pod_fills_its_seat_and_is_counted_once(world):
    edit(world, Kind.NODE, "n1", allocatable=node("n1", 12).allocatable)
    arrive(world, job("a", 4), job("b", 1))
    assert running(world) == ["a", "w"]


def test_a_victim_keeps_its_room_until_its_pods_are_absent(world):
    arrive(world, job("p", priority=5))
    exits(world, "w")
    delete(world, Kind.POD, "w-0")
    assert holding(world) == ["p"]
    delete(world, Kind.POD, "w-1")
    assert running(world) == ["p"]


@pytest.mark.parametrize("name", ["w-1", "w-2"], ids=["under the same name", "under a new one"])
def test_a_replacement_pod_gets_the_seat_that_was_kept(world, name):
    arrive(world, job("other", 4))
    delete(world, Kind.POD, "w-1")
    world.apply(pod(name, "w", 4, uid="new"))
    assert (seated(world), running(world)) == ({"w-0": "n1", name: "n1"}, ["w"])


ON_N2 = PodSet(filters=Filters(FrozenMap(host="n2")))


@pytest.mark.parametrize(
    ("template", "cordoned"),
    [
        pytest.param(ON_N2, False, id="it selects other nodes"),
        pytest.param(None, True, id="the node is being drained"),
    ],
)
def test_a_replacement_pod_does_not_get_a_seat_that_no_longer_suits(world, template, cordoned):
    world.apply(node("n2"), replace(node("n1"), cordoned=cordoned))
    delete(world, Kind.POD, "w-1")
    world.apply(pod("w-2", "w", 4, template=template))
    assert seated(world) == {"w-0": "n1", "w-2": "n2"}


def test_a_replacement_pod_does_not_get_a_seat_whose_room_has_gone_to_others():
    world = World(node("n1"), job("w", pods=0), pod("w-0", "w", 8))
    bind(world, "w")
    world.apply(node("n2"), replace(node("n1"), ready=False))
    refuses(world, "w")  # So it stays on n1, and the seat that it was given on n2 goes unused.
    world.apply(node("n1"), job("other", on="n2"))
    delete(world, Kind.POD, "w-0")
    world.apply(pod("w-1", "w", 8))
    assert (seated(world), running(world)) == ({"w-1": "n1"}, ["other", "w"])


@pytest.mark.parametrize(
    ("spare", "fields", "after"),
    [
        pytest.param(True, {}, ["n1", "n3"], id="moved to a spare node"),
        pytest.param(False, {"least": 1, "elastic": True}, ["n1"], id="shed"),
        pytest.param(False, {}, None, id="requeued whole"),
    ],
)
def test_the_pods_on_a_failed_node(spare, fields, after):
    world = World(node("n1"), node("n2"), job("w", 8, 2, **fields))
    world.apply(*[node("n3")] * spare, replace(node("n2"), ready=False))
    exits(world, *evicted(world))
    assert (world.standing("w").admission and seats(world, "w")) == after


@pytest.mark.parametrize(
    ("bound", "ending"),
    [
        pytest.param(0, [DecisionKind.RELEASED], id="none: it is released"),
        pytest.param(1, [DecisionKind.EVICTING], id="too few: they are evicted"),
        pytest.param(2, [], id="all: it runs on"),
    ],
)
def test_the_pods_must_be_bound_by_the_deadline(bound, ending):
    pods = [pod(f"w-{i}", "w", 4) for i in range(2)]
    world = World(node("n1"), job("w", pods=0, mode=Mode.CALLER), *pods)
    world.commit(world.propose("w"), bind_within=30)
    world.apply(*(replace(each, node="n1") for each in pods[:bound]))
    world.restart()
    world.wait(29)
    assert len(world.decisions) == 1
    world.wait(1)
    assert [(d.kind, d.reason.code) for d in world.decisions[1:]] == [
        (kind, Code.NOT_BOUND) for kind in ending
    ]


def test_the_time_to_bind_begins_when_the_victims_are_gone():
    world = World(node("n1"), job("x"))
    world.apply(job("p", priority=5, mode=Mode.CALLER))
    world.commit(world.propose("p"), bind_within=30)
    world.wait(100)
    exits(world, "x")
    assert world.standing("p").admission.bind_deadline == world.now + 30
