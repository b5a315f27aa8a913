"""Faults that other schedulers have shipped."""

from itertools import permutations

import pytest
from msgspec.structs import replace

import rackwise as api
from rackwise import manifests
from rackwise_server.cycle.cycle import Cycle
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import (
    HyperNode,
    Kind,
    Level,
    Mode,
    Node,
    SubGroupPolicy,
    Topology,
    VictimRule,
)
from rackwise_server.model.reasons import Code
from rackwise_server.model.values import HOSTNAME, INT64_MAX
from rackwise_server.service.offline import Offline
from tests.forest.histories import seen
from tests.placement.support import (
    GANG,
    admitted,
    after,
    amounts,
    built,
    flavor,
    gang,
    node,
    plan,
    pod,
    pods,
    queue,
    racks,
    summary,
    within,
)


def test_a_host_with_the_name_of_its_block_gets_work():
    cluster = racks({"same/same/same": 2, "same/same/other": 1})
    assert summary(plan(built(*cluster, gang(pods(2), topology=within("host"))))) == {"same": 2}


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    cluster = racks({"block-1/rack-1/a": 1, "block-2/rack-1/b": 1})
    assert summary(plan(built(*cluster, gang(pods(2), topology=within("rack"))))) is Code.NEVER_FITS


@pytest.mark.parametrize("limit", [Level(tier=1), Level(tier_name="leaf")], ids=str)
@pytest.mark.parametrize("on", ["gang", "sub-group"])
def test_a_tier_binds_alike_by_name_and_by_number(limit, on):
    cluster = [o for n in "abc" for o in (node(n), HyperNode(f"leaf-{n}", 1, "leaf", (n,)))]
    policy = SubGroupPolicy("all", size=2, topology=within(limit))
    spec = gang(topology=within(limit)) if on == "gang" else gang(sub_groups=(policy,))
    snapshot = built(*cluster, pod("p", workload=GANG), pod("q", workload=GANG), spec)
    assert summary(plan(snapshot)) is Code.NEVER_FITS
    assert summary(plan(after(snapshot, node("b", 2)))) == {"b": 2}


def test_a_preferred_rack_is_chosen_for_the_whole_gang():
    cluster = racks({"r1/a": 1, "r1/b": 1, "r2/c": 1, "r3/d": 1})
    answer = plan(built(*cluster, gang(pods(2), topology=within(preferred="rack"))))
    assert summary(answer) == {"a": 1, "b": 1}


def test_one_gangs_failure_is_not_held_against_another_of_its_size():
    strict = gang(pods(2), name="default/a-strict", mode=Mode.QUEUED, topology=within("rack"))
    txn = Transaction(
        built(*racks({"r1/a": 1, "r2/b": 1}), strict, gang(pods(2), mode=Mode.QUEUED)), 10.0
    )
    Cycle(txn.snapshot).run(txn, 10)
    assert list(txn.snapshot.standings) == [GANG]


def test_whoever_holds_any_blocking_resource_is_a_victim():
    snapshot = built(
        Node("a", allocatable=amounts(8, cpu=8, pods=2)),
        *(gang(name=f"default/{name}") for name in ("gpus", "cpus")),
        pod("p", "a", 8, "default/gpus"),
        pod("q", "a", 0, "default/cpus", cpu=1),
        gang(pods(2, 4), priority=9),
    )
    victims = {victim.workload for victim in plan(snapshot, victims=True).victims}
    assert victims == {"default/gpus", "default/cpus"}


def test_pods_and_their_node_may_come_and_go_in_any_order():
    host, gone = node("a", 4), Delete(Kind.NODE, "a")
    own = [pod("p", "a", 1, GANG), pod("q", "a", 1, GANG), pod("p", "a", 2, GANG)]
    own += [Delete(Kind.POD, "default/p"), Delete(Kind.POD, "default/q")]
    for added, deleted in (pair for pair in permutations(range(7), 2) if pair[0] < pair[1]):
        events, snapshot = list(own), built(gang())
        events.insert(added, host)
        events.insert(deleted, gone)
        for event in events:
            snapshot = after(snapshot, event)
        assert seen(snapshot) == seen(built(gang()))


@pytest.mark.parametrize("filled_by", ["a pod", "an admission"])
def test_a_full_node_that_is_deleted_and_added_again_is_still_full(filled_by):
    first = gang(pods(1), name="default/first")
    snapshot = built(node("a"), first, gang(pods(1)))
    full = (
        after(snapshot, pod("p", "a")) if filled_by == "a pod" else admitted(snapshot, first.name)
    )
    again = after(after(full, Delete(Kind.NODE, "a")), node("a", uid="new"))
    assert summary(plan(again)) is Code.NO_ROOM


def test_usage_survives_a_new_topology():
    first = gang(pods(2), name="default/first", topology=within("rack"))
    full = admitted(built(node("r/a"), node("r/b"), Topology("t", ("rack",)), first), first.name)
    deeper = Topology("t", ("block", "rack", HOSTNAME), uid="new")
    snapshot = after(after(full, Delete(Kind.TOPOLOGY, "t")), deeper)
    assert summary(plan(after(snapshot, gang(pods(1), topology=within("rack"))))) is Code.NO_ROOM


def test_a_victim_with_a_pod_on_a_deleted_node_frees_all_its_quota_and_no_room_there():
    quota = replace(queue("any", share=2), within_queue=VictimRule.LOWER_PRIORITY)
    low = gang(pods(2), name="default/low", queue="q")
    snapshot = admitted(built(*racks({"r/a": 1, "r/b": 1}), flavor("any"), quota, low), low.name)
    snapshot = after(snapshot, Delete(Kind.NODE, "a"), node("r/c"))
    answer = plan(after(snapshot, gang(pods(2), queue="q", priority=9)), victims=True)
    assert (answer.outcome, summary(answer)) == (Outcome.PREEMPT, {"b": 1, "c": 1})
    assert [victim.workload for victim in answer.victims] == [low.name]


def offline(*pod_sets, memory=INT64_MAX, others=()):
    nodes = [api.Object(node=api.Node(name=name, allocatable={"memory": memory})) for name in "abc"]
    spec = api.Workload(name="gang", pod_sets=pod_sets)
    return Offline([*nodes, *others, api.Object(workload=spec)])


def pod_set(name, count, memory):
    return api.PodSet(name=name, count=count, requests={"memory": memory})


@pytest.mark.parametrize(
    "pod_sets",
    [
        pytest.param([pod_set(n, 1, 2**62 + 1) for n in "xy"], id="two halves of int64"),
        pytest.param([pod_set("x", 200_000, 2**60)], id="a huge count times a huge request"),
        pytest.param([pod_set("x", 2**31 - 1, 1)], id="a huge count"),
        pytest.param([pod_set("x", 1, -1)], id="a negative request"),
    ],
)
def test_a_total_that_cannot_be_held_is_refused(pod_sets):
    [error] = (cluster := offline(*pod_sets)).errors
    assert error.field.startswith("pod_sets[")
    assert not cluster.plan_waiting().plans


def test_cores_that_overflow_as_millicores_are_refused():
    with pytest.raises(ValueError, match="does not fit in 64 bits"):
        manifests.resources({"cpu": str(2**62)})


def test_huge_pods_bound_to_one_node_do_not_wrap_into_free_room():
    bound = [
        api.Object(pod=api.Pod(name=f"{name}{i}", node=name, requests={"memory": INT64_MAX}))
        for name in "abc"
        for i in range(3)
    ]
    [answer] = offline(pod_set("x", 1, 1), others=bound).plan_waiting().plans
    assert answer.reason.code == Code.NO_ROOM


@pytest.mark.parametrize(
    ("pod_sets", "placed"),
    [
        pytest.param([], [], id="no pods"),
        pytest.param([pod_set("x", 0, 1)], [], id="only a count of 0"),
        pytest.param([pod_set("x", 0, 1), pod_set("y", 2, 1)], [("y", 2)], id="a count of 0"),
        pytest.param([pod_set("x", 3, 0)], [("x", 3)], id="a request of 0"),
        pytest.param([pod_set("x", 250_000, 1)], [("x", 250_000)], id="huge nodes, tiny pods"),
        pytest.param([pod_set("x", 1, 2**60), pod_set("y", 2, 1)], [("x", 1), ("y", 2)], id="both"),
    ],
)
def test_nothing_and_very_much_have_defined_answers(pod_sets, placed):
    cluster = offline(*pod_sets)
    plans = cluster.plan_waiting().plans
    assert not cluster.errors
    assert [(a.pod_set, sum(a.counts)) for p in plans for a in p.assignments] == placed


def test_a_gang_with_no_pods_is_told_so():
    assert summary(plan(built(node("a"), gang()))) is Code.NOTHING_TO_PLACE
