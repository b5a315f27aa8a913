"""A plan is untrusted: a commit takes it whole, or says what conflicts and changes nothing."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome, Proposal, Victim
from rackwise_server.model.objects import Flavor, Kind, Mode, PodSet, Quota, Slice
from rackwise_server.model.reasons import Code, Reason, RefusedError
from rackwise_server.model.selectors import Taint
from rackwise_server.model.values import FrozenMap
from rackwise_server.planner.plan import PlanOptions, plan_gang
from tests.scheduling.support import edit, evicted, exits, finishes, holding, running, seats
from tests.simulation.objects import GPU, ONE_RACK, RACKS, amounts, job, node, pod, queue
from tests.simulation.world import World

POOL = Flavor("pool", topology=RACKS.name)
P = job("p", 8, 2, queue="q", priority=5, mode=Mode.CALLER, topology=ONE_RACK)
N1 = node("n1")


def quota(gpus, **fields):
    return queue("q", quotas={("pool", GPU): Quota(gpus)}, **fields)


@pytest.fixture
def world():
    """P fits rack r1 alone."""
    return World(RACKS, POOL, Flavor("other"), quota(40), N1, node("n2"), node("n3", 8, "r2"), P)


@pytest.fixture
def full(world):
    """P needs X gone, and not Y."""
    world.apply(job("x", on="n1", queue="q"), job("y", on="n3", queue="q"))
    return world


def refusal(world, proposal):
    before = world.snapshot
    with pytest.raises(RefusedError) as raised:
        world.commit(proposal)
    assert world.snapshot is before
    return raised.value.code


def altered(proposal, **fields):
    return replace(proposal, plan=replace(proposal.plan, **fields))


def reseated(proposal, **fields):
    [assignment] = proposal.plan.assignments
    return altered(proposal, assignments=(replace(assignment, **fields),))


@pytest.mark.parametrize(
    ("change", "code"),
    [
        pytest.param(Delete(Kind.WORKLOAD, "p"), Code.DELETED, id="deleted"),
        pytest.param(replace(P, uid="new"), Code.DELETED, id="replaced"),
        pytest.param(replace(P, priority=6), Code.SPEC_CHANGED, id="its spec changed"),
        pytest.param(replace(P, mode=Mode.OBSERVED), Code.WRONG_MODE, id="now observed"),
        pytest.param(replace(P, mode=Mode.QUEUED), Code.WRONG_MODE, id="now queued"),
        pytest.param(Delete(Kind.NODE, "n1"), Code.NODE_LOST, id="a node is gone"),
        pytest.param(replace(N1, ready=False), Code.CONSTRAINT_BROKEN, id="or not ready"),
        pytest.param(replace(N1, cordoned=True), Code.CONSTRAINT_BROKEN, id="or cordoned"),
        pytest.param(replace(N1, taints=(Taint("t"),)), Code.CONSTRAINT_BROKEN, id="or tainted"),
        pytest.param(node("n1", 8, "r2"), Code.CONSTRAINT_BROKEN, id="or in another rack"),
        pytest.param(node("n1", 7), Code.ROOM_TAKEN, id="or smaller"),
        pytest.param(pod("stranger", "", node="n1"), Code.ROOM_TAKEN, id="a pod came"),
        pytest.param(job("x", 1, on="n2"), Code.ROOM_TAKEN, id="another was admitted"),
        pytest.param(quota(15), Code.QUOTA_TAKEN, id="the quota fell"),
        pytest.param(quota(40, closed=True), Code.QUEUE_CLOSED, id="the queue closed"),
        pytest.param(Delete(Kind.QUEUE, "q"), Code.UNKNOWN_QUEUE, id="or is gone"),
        pytest.param(Delete(Kind.FLAVOR, "pool"), Code.NO_FLAVOR, id="the flavor is gone"),
    ],
)
def test_an_outdated_plan_conflicts(world, change, code):
    proposal = world.propose("p")
    world.apply(change)
    assert refusal(world, proposal) is code


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(node("n0"), id="a node is added"),
        pytest.param(Delete(Kind.NODE, "n3"), id="another is deleted"),
        pytest.param(node("n1", note="new"), id="its node is labelled"),
        pytest.param(node("n1", 9), id="its node grows"),
        pytest.param(pod("stranger", "", node="n3"), id="a pod is bound elsewhere"),
        pytest.param(job("z", 1, queue="q"), id="its queue gets more work"),
        pytest.param(quota(32), id="the quota falls, but is enough"),
        pytest.param(replace(P, generation=2), id="it is sent again"),
    ],
)
@pytest.mark.parametrize("state", ["world", "full"], ids=["with room", "with a victim"])
def test_an_unrelated_change_does_not_fail_a_plan(request, state, change):
    world = request.getfixturevalue(state)
    proposal = world.propose("p")
    world.apply(node("n4", 1, "r3"), change)
    world.commit(proposal)
    exits(world, *{"x"} & set(evicted(world)))
    assert seats(world, "p") == ["n1", "n2"]


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        pytest.param({"nodes": ("n1", "n3")}, Code.CONSTRAINT_BROKEN, id="across racks"),
        pytest.param({"nodes": ("n1", "n1")}, Code.ROOM_TAKEN, id="twice on one node"),
        pytest.param({"nodes": ("n1", "n9")}, Code.NODE_LOST, id="on no real node"),
        pytest.param({"counts": (1, 0), "ranks": (0,)}, Code.CONSTRAINT_BROKEN, id="half a gang"),
        pytest.param({"counts": (0, 0), "ranks": ()}, Code.CONSTRAINT_BROKEN, id="no pod"),
        pytest.param({"ranks": (0, 0)}, Code.ALREADY_DECIDED, id="one rank twice"),
        pytest.param({"ranks": (0, 2)}, Code.ALREADY_DECIDED, id="a rank that it lacks"),
        pytest.param({"pod_set": "other"}, Code.ALREADY_DECIDED, id="a pod set that it lacks"),
        pytest.param({"flavors": FrozenMap(gpu="other")}, Code.CONSTRAINT_BROKEN, id="a flavor"),
        pytest.param({"flavors": FrozenMap()}, Code.CONSTRAINT_BROKEN, id="no flavor"),
    ],
)
def test_altered_seats_conflict(world, fields, code):
    assert refusal(world, reseated(world.propose("p"), **fields)) is code


def test_a_plan_cannot_understate_what_its_pods_take(world):
    standing = world.commit(reseated(world.propose("p"), requests=amounts(1)))
    assert standing.admission.assignments[0].requests == {GPU: 8}


def test_a_slice_cannot_be_split():
    sliced = PodSet(count=2, requests=amounts(8), slices=(Slice(2, ONE_RACK),))
    world = World(RACKS, N1, node("n2"), node("n3", 8, "r2"))
    world.apply(job("p", mode=Mode.CALLER, pod_sets=(sliced,)))
    proposal = reseated(world.propose("p"), nodes=("n1", "n3"))
    assert refusal(world, proposal) is Code.CONSTRAINT_BROKEN


def test_a_plan_is_taken_once(world):
    world.commit(proposal := world.propose("p"))
    assert refusal(world, proposal) is Code.ALREADY_DECIDED


def test_a_pending_plan_has_nothing_to_commit(full):
    assert refusal(full, full.propose("p", victims=False)) is Code.INVALID


def victim(name, **fields):
    return Victim(name, name, Reason(Code.PRIORITY, ""), **fields)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        pytest.param({"victims": ()}, Code.ROOM_TAKEN, id="a victim is left out"),
        pytest.param({"victims": (victim("y"),)}, Code.ROOM_TAKEN, id="the wrong victim"),
        pytest.param({"victims": (victim("x"), victim("y"))}, Code.VICTIM_CHANGED, id="one more"),
        pytest.param(
            {"victims": (victim("x", already_leaving=True),)}, Code.ROOM_TAKEN, id="said to leave"
        ),
        pytest.param(
            {"victims": (victim("x", whole=False, ranks=FrozenMap(main=frozenset([0]))),)},
            Code.VICTIM_CHANGED,
            id="part of a rigid gang",
        ),
        pytest.param({"outcome": Outcome.PLACED}, Code.ROOM_TAKEN, id="said to fit at once"),
    ],
)
def test_altered_victims_conflict(full, fields, code):
    assert refusal(full, altered(full.propose("p"), **fields)) is code


@pytest.mark.parametrize(
    "change",
    [
        pytest.param({"priority": 5}, id="its priority rose"),
        pytest.param({"protected": True}, id="it is protected"),
        pytest.param({"min_runtime": 60}, id="it is too young"),
    ],
)
def test_a_victim_that_may_no_longer_be_evicted_conflicts(full, change):
    proposal = full.propose("p")
    edit(full, Kind.WORKLOAD, "x", **change)
    assert refusal(full, proposal) is Code.VICTIM_CHANGED


def test_a_victim_that_is_no_longer_needed_conflicts(full):
    proposal = full.propose("p")
    full.apply(node("n1", 16))
    assert refusal(full, proposal) is Code.VICTIM_CHANGED


def test_a_queue_that_no_longer_borrows_is_not_reclaimed_from():
    world = World(N1, queue("a", 8, "c"), queue("b", 0, "c"), job("x", queue="b"))
    world.apply(job("p", queue="a", mode=Mode.CALLER))
    proposal = world.propose("p")
    world.apply(queue("b", 8, "c"))
    assert refusal(world, proposal) is Code.VICTIM_CHANGED


def test_a_gang_is_not_shed_below_its_minimum():
    world = World(N1, job("x", 2, 4, least=3, elastic=True))
    world.apply(job("p", 4, priority=5, mode=Mode.CALLER))
    shed = victim("x", whole=False, ranks=FrozenMap(main=frozenset([0, 1])))
    assert refusal(world, altered(world.propose("p"), victims=(shed,))) is Code.VICTIM_CHANGED


def test_a_victim_that_has_finished_since_is_not_evicted(full):
    proposal = full.propose("p")
    finishes(full, "x")
    full.commit(proposal)
    assert (running(full), evicted(full)) == (["p", "y"], [])


def test_another_workload_of_a_victims_name_is_not_evicted(full):
    proposal = full.propose("p")
    edit(full, Kind.WORKLOAD, "x", uid="new")
    assert refusal(full, proposal) is Code.ROOM_TAKEN


def test_nobody_is_evicted_while_a_source_is_out_of_touch(full):
    full.trusted = False
    assert refusal(full, full.propose("p")) is Code.SOURCE_STALE


@pytest.mark.parametrize("claimed", [(), ("p",)], ids=["ignoring the hold", "claiming the hold"])
def test_of_two_plans_for_the_same_room_the_first_wins(full, claimed):
    full.apply(replace(P, name="rival", uid="rival"))
    first, second = full.propose("p"), full.propose("rival")
    full.commit(first)
    assert refusal(full, altered(second, displaced_holds=claimed)) is Code.ROOM_TAKEN
    assert (holding(full), evicted(full)) == (["p"], ["x"])


def test_a_workload_that_came_with_its_plan_goes_with_its_admission():
    world, spec = World(N1), job("w", mode=Mode.CALLER)
    plan = plan_gang(
        world.snapshot, world.snapshot.gang_for(spec), PlanOptions(world.now, victims=False)
    )
    world.commit(Proposal(plan, spec))
    assert running(world) == ["w"]
    finishes(world, "w")
    assert not world.snapshot.gangs
