"""Replacing failed nodes in a running gang: planned, committed, and by the cycle."""

from random import Random

import pytest
from msgspec.structs import replace

from rackwise_server.cycle.cycle import Cycle
from rackwise_server.lifecycle.release import Release, release
from rackwise_server.lifecycle.repair import repair
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import DecisionKind, Outcome, State
from rackwise_server.model.objects import Kind, Mode, Node, ReportedSeats, Running, SubGroupPolicy
from rackwise_server.model.reasons import Code, RefusedError
from rackwise_server.model.values import FrozenMap
from rackwise_server.planner.repair import failed_nodes, plan_repair
from rackwise_server.planner.unschedulable import as_plan
from tests.placement import cases
from tests.placement.brute_force import Puzzle
from tests.placement.support import (
    GANG,
    admitted,
    after,
    built,
    by_rank,
    flavor,
    gang,
    node,
    plan,
    pod,
    pods,
    queue,
    racks,
    seeds,
    slices,
    summary,
    within,
)

FOUR = racks({"rack-1/a": 1, "rack-1/b": 1, "rack-2/c": 1, "rack-2/d": 1})
PAIRS = (SubGroupPolicy("pairs", (), ("pair",), 2, 0, within("rack")),)


def seats(snapshot):
    return by_rank(snapshot.gangs[GANG].standing.admission.assignments)


def nodes_by_rank(snapshot):
    return "".join(name for _, name in sorted(seats(snapshot).items()))


def repaired(snapshot, *named):
    txn = Transaction(snapshot, 20.0)
    gang = snapshot.gangs[GANG]
    return as_plan(gang, repair(txn, gang, failed_nodes(snapshot, gang, named))), txn.snapshot


def member(rank, on="", name="p"):
    return pod(f"{name}{rank}", on, 1, GANG, {"pair": str(rank // 2)}, rank=rank, template=pods(1))


IN_PAIRS = {
    "slices": [gang(pods(4, slices=slices((2, "rack"))))],
    "groups": [
        gang(
            *(
                pods(1, name=f"s{i}", group=f"g{i // 2}", group_topology=within("rack"))
                for i in range(4)
            )
        )
    ],
    "pod sets": [gang(*(pods(2, name=name, topology=within("rack")) for name in "xy"))],
    "sub-groups of Pods": [gang(sub_groups=PAIRS), *map(member, range(4))],
}


@pytest.mark.parametrize("objects", IN_PAIRS.values(), ids=IN_PAIRS)
@pytest.mark.parametrize(
    ("failed", "spares", "expected"),
    [
        pytest.param("a", "rack-10/w rack-1/x", "xbcd", id="one node"),
        pytest.param("ad", "rack-10/w rack-1/x rack-2/y", "xbcy", id="one of each pair"),
        pytest.param("ab", "rack-1/w rack-3/x rack-3/y", "xycd", id="a whole pair moves as one"),
        pytest.param("a", "rack-10/x", None, id="rack-10 is not rack-1"),
        pytest.param("a", "other/rack-1/x", None, id="nor is another block's rack-1"),
        pytest.param("ad", "rack-1/x rack-1/y", None, id="all or nothing"),
    ],
)
def test_lost_pods_rejoin_their_mates_and_no_other_moves(objects, failed, spares, expected):
    running = admitted(built(*FOUR, *objects))
    assert nodes_by_rank(running) == "abcd"
    answer, snapshot = repaired(after(running, *map(node, spares.split())), *failed)
    assert nodes_by_rank(snapshot) == (expected or "abcd")
    assert answer.reason.code is (Code.REPAIRED if expected else Code.NO_ROOM)
    assert snapshot.gangs[GANG].standing.admission.id == running.gangs[GANG].standing.admission.id


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        pytest.param(Delete(Kind.NODE, "a"), {"x": 1}, id="deleted"),
        pytest.param(node("rack-1/a", ready=False), {"x": 1}, id="not ready"),
        pytest.param(node("rack-1/a", cordoned=True), Code.NOTHING_TO_PLACE, id="a cordon is none"),
    ],
)
def test_what_a_failure_is(event, expected):
    running = admitted(built(*FOUR, gang(pods(4))))
    assert summary(repaired(after(running, event, node("rack-1/x")))[0]) == expected


def test_with_no_rule_the_new_seat_is_still_near():
    running = admitted(built(*FOUR[:3], gang(pods(2))))
    answer, _ = repaired(after(running, node("rack-0/far"), node("rack-1/near", 2)), "a")
    assert summary(answer) == {"near": 1}


def test_it_keeps_its_flavor_and_needs_no_more_quota():
    pool = [flavor("rest"), flavor("fast", speed="fast"), queue("fast", "rest", share=2)]
    fast = [node(f"r/{name}", 1, {"speed": "fast"}) for name in "abz"]
    running = admitted(built(FOUR[0], *pool, *fast, node("r/c"), gang(pods(2), queue="q")))
    _, snapshot = repaired(running, "a")
    assert nodes_by_rank(snapshot) == "zb"
    assert snapshot.gangs[GANG].charges == running.gangs[GANG].charges


def test_a_gang_that_others_started_can_be_planned_for_but_not_committed():
    reported = (
        ReportedSeats("main", 1, "a"),
        ReportedSeats("main", 1, labels=FrozenMap(rack="rack-1")),
    )
    spec = gang(pods(2), topology=within("rack"), running=Running(seats=reported))
    snapshot = built(*FOUR, node("rack-1/x", 2), spec)
    assert summary(plan_repair(snapshot, snapshot.gangs[GANG], ["a"], 0.0)) == {"x": 1}
    with pytest.raises(RefusedError, match="can only be planned"):
        repaired(snapshot, "a")


def test_a_seat_whose_pod_is_gone_is_not_moved_blindly():
    running = admitted(built(*FOUR, *IN_PAIRS["sub-groups of Pods"]))
    snapshot = after(running, Delete(Kind.POD, "default/p0"), node("rack-10/x"))
    assert summary(repaired(snapshot, "a")[0]) is Code.TOO_FEW_PODS


def test_a_new_seat_can_fail_before_its_pod_comes():
    running = admitted(built(*FOUR, *IN_PAIRS["sub-groups of Pods"]))
    spares = map(node, ["rack-0/w", "rack-1/x", "rack-1/y"])
    snapshot = after(running, *(member(i, name) for i, name in enumerate("abcd")), *spares)
    _, snapshot = repaired(after(snapshot, Delete(Kind.NODE, "a")))
    _, snapshot = repaired(after(snapshot, Delete(Kind.NODE, "x")))
    assert nodes_by_rank(snapshot) == "ybcd"


@pytest.mark.parametrize("family", [cases.one_shape, cases.several_shapes, cases.growing])
def test_a_repair_is_found_exactly_when_brute_force_finds_one(family):
    outcomes = set()
    for seed in seeds(150):
        rng = Random(f"repair {seed}")
        objects = [replace(o, node="") if getattr(o, "workload", "") else o for o in family(rng)]
        puzzle, snapshot = Puzzle(objects), built(*objects)
        if len(before := by_rank(plan(snapshot).assignments)) < len(puzzle.waiting):
            continue
        used = sorted(set(before.values()))
        failed = rng.sample(used, rng.randint(1, min(2, len(used))))
        answer, snapshot = repaired(admitted(snapshot), *failed)
        healthy = {key: name for key, name in before.items() if name not in failed}
        puzzle = Puzzle([o for o in objects if not (isinstance(o, Node) and o.name in failed)])
        puzzle.start(healthy)
        possible = any(puzzle.seatings(len(puzzle.waiting)))
        assert (answer.outcome is Outcome.PLACED) == possible, f"seed {seed}: {answer.reason}"
        moved = by_rank(answer.assignments)
        assert not possible or puzzle.is_legal(moved), f"seed {seed}"
        assert seats(snapshot) == (healthy | moved if possible else before), f"seed {seed}"
        outcomes.add(possible)
    assert outcomes == {True, False}


class Queued:
    """A cluster on which the cycle runs after each batch of events."""

    def __init__(self, *objects):
        self.snapshot = built()
        self.cycle = Cycle(self.snapshot)
        self.send(*(replace(o, mode=Mode.QUEUED) if o.name == GANG else o for o in objects))

    def send(self, *changes, released=None):
        txn = Transaction(self.snapshot, 10.0)
        txn.apply(changes)
        if released:
            release(txn, Release(GANG, released.id))
        assert not self.cycle.run(txn, 20)
        self.snapshot, self.gang = txn.snapshot, txn.snapshot.gangs[GANG]
        return [(decision.kind, decision.reason.code) for decision in txn.decisions]


def down(*names):
    return [Delete(Kind.NODE, name) for name in names]


@pytest.mark.parametrize("objects", IN_PAIRS.values(), ids=IN_PAIRS)
def test_the_cycle_repairs_several_nodes_at_once(objects):
    cluster = Queued(*FOUR, *objects)
    cluster.send(node("rack-1/x"), node("rack-2/y"))
    assert cluster.send(*down("a", "d")) == [(DecisionKind.ADMITTED, Code.REPAIRED)]
    assert nodes_by_rank(cluster.snapshot) == "xbcy"


def test_the_cycle_requeues_what_it_cannot_repair():
    cluster = Queued(*FOUR[:3], gang(pods(2), topology=within("rack")))
    cluster.send(node("rack-10/x"), node("rack-10/y"))
    assert cluster.send(*down("a")) == [(DecisionKind.EVICTING, Code.NODE_LOST)]
    assert cluster.gang.standing.eviction.reason.message == (
        "node a has failed, and no repair is possible: 0 of 1 pods fit in rack-1, where its "
        "running pods are: one node is short of example.com/gpu"
    )
    cluster.send(released=cluster.gang.standing.eviction)
    assert nodes_by_rank(cluster.snapshot) == "xy"


def test_an_elastic_gang_sheds_what_cannot_be_replaced_and_grows_back():
    cluster = Queued(*FOUR, gang(pods(4, min_count=2), elastic=True))
    cluster.send(*down("a"))
    assert cluster.gang.standing.eviction.ranks == {"main": {0}}
    cluster.send(released=cluster.gang.standing.eviction)
    assert nodes_by_rank(cluster.snapshot) == "bcd"
    cluster.send(node("rack-1/x"))
    assert nodes_by_rank(cluster.snapshot) == "xbcd"


@pytest.mark.parametrize("kind", ["slices", "sub-groups of Pods"])
def test_only_the_stranded_pod_is_evicted_and_its_successor_takes_the_new_seat(kind):
    cluster = Queued(*FOUR, *IN_PAIRS[kind])
    cluster.send(*(member(rank, name) for rank, name in enumerate("abcd")), node("rack-1/x"))
    cluster.send(node("rack-1/a", ready=False))
    eviction = cluster.gang.standing.eviction
    assert (eviction.whole, list(eviction.pods)) == (False, ["default/p0"])
    cluster.send(Delete(Kind.POD, "default/p0"), member(0, name="next"))
    assert (cluster.gang.state, cluster.gang.waiting) == (State.RUNNING, 0)
    cluster.send(member(0, "x", "next"))
    assert sorted(seat.node for seat in cluster.gang.allocations if seat.pod) == list("bcdx")
    assert len(cluster.gang.allocations) == 4


def test_a_node_that_the_call_names_is_not_said_to_be_unready():
    running = admitted(built(*FOUR, gang(pods(4))))
    answer, _ = repaired(after(running, node("rack-1/b", ready=False)), "a", "b")
    assert "one node is named as failed, one node is not ready" in answer.reason.message
