"""Pod rules and parts of devices in the cycle: waking, holds, repair and reasons."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.objects import (
    Device,
    DeviceRequest,
    Filters,
    HyperNode,
    Kind,
    Level,
    Mode,
    PodSet,
    Quota,
    TopologyRequest,
    Volume,
)
from rackwise_server.model.pod_rules import PodRule, RuleKind
from rackwise_server.model.reasons import Code, ConflictError
from rackwise_server.model.selectors import NodeTerm, Requirement
from rackwise_server.model.values import HOSTNAME, FrozenMap
from tests.scheduling.support import (
    arrive,
    bind,
    delete,
    edit,
    evicted,
    exits,
    finishes,
    holding,
    running,
    seats,
    why,
)
from tests.simulation.objects import RACKS, amounts, job, node, pod, queue
from tests.simulation.world import World

AFFINITY, ANTI, SPREAD, EXCLUSIVE = RuleKind


class Unaudited:
    """The simulation's brute force knows no pod rules. `test_against_the_checker` judges those."""

    def after(self, txn):
        pass

    at_rest = after


def cluster(*objects, racks="aabb", gpus=8):
    nodes = [node(f"{rack}{number}", gpus, rack) for number, rack in enumerate(racks)]
    return World(*nodes, *objects, auditor=Unaudited())


def rule(kind, key, app, **fields):
    return PodRule(kind, key, (Requirement("app", "In", (app,)),), **fields)


def ruled(name, *rules, gpus=1, pods=1, app="", ports=(), filters=None, **fields):
    labels, filters = FrozenMap(app=app or name), filters or Filters()
    shape = PodSet("main", pods, amounts(gpus), filters=filters, labels=labels, rules=rules)
    return job(f"ml/{name}", pod_sets=(replace(shape, host_ports=ports),), **fields)


def bystander(name, on, *rules, app="", ports=()):
    template = PodSet(rules=rules, host_ports=ports)
    return pod(f"ml/{name}", "", node=on, labels=FrozenMap(app=app or name), template=template)


def test_a_gang_starts_when_the_pod_that_it_must_be_with_comes():
    world = cluster(ruled("w", rule(AFFINITY, "rack", "cache")))
    assert "its affinity by rack to pods of which none runs" in why(world, "ml/w").message
    world.apply(bystander("cache", "b2"))
    assert seats(world, "ml/w")[0].startswith("b")


@pytest.mark.parametrize(
    ("own", "theirs", "cause"),
    [
        ({"ports": ("TCP/80",)}, {"ports": ("TCP/80",)}, "the host port TCP/80 of ml/x"),
        ({"rules": [rule(ANTI, "rack", "x")]}, {}, "its anti-affinity by rack against ml/x"),
        ({}, {"rules": [rule(ANTI, "rack", "w")]}, "the anti-affinity by rack of ml/x"),
    ],
)
def test_the_pod_in_the_way_is_named_and_its_end_wakes_the_gang(own, theirs, cause):
    other = bystander("x", "a0", *theirs.pop("rules", ()), **theirs)
    world = cluster(other, ruled("w", *own.pop("rules", ()), **own), racks="a")
    assert cause in why(world, "ml/w").message
    delete(world, Kind.POD, "ml/x")
    assert running(world) == ["ml/w"]


@pytest.mark.parametrize("changed", ["the pod", "its node"])
def test_a_change_of_labels_that_ends_a_conflict_wakes_the_gang(changed):
    world = cluster(bystander("x", "a0", rule(ANTI, "rack", "w")), ruled("w"), racks="aa")
    assert not running(world)
    if changed == "the pod":
        edit(world, Kind.POD, "ml/x", template=None)
    else:
        edit(world, Kind.NODE, "a0", labels=FrozenMap(rack="z"))
    assert running(world) == ["ml/w"]


def test_a_volume_is_named():
    volume = Volume("volume disk", (NodeTerm((Requirement("rack", "In", ("z",)),)),))
    world = cluster(ruled("w", filters=Filters(volumes=(volume,))))
    assert "4 nodes are out of reach of volume disk" in why(world, "ml/w").message
    edit(world, Kind.NODE, "b3", labels=FrozenMap(rack="z"))
    assert seats(world, "ml/w") == ["b3"]


def test_a_reservation_and_a_hold_repel_as_pods_do():
    apart = rule(ANTI, "rack", "same")
    first = ruled("first", apart, app="same", priority=9)
    world = cluster(first, job("ml/low", 8, on="b2"), racks="aab")
    arrive(world, ruled("second", apart, app="same", gpus=4, priority=5))
    assert (holding(world), evicted(world)) == (["ml/second"], ["ml/low"])
    arrive(world, node("b3", rack="b"), ruled("third", app="same", priority=5))
    assert "ml/third" not in running(world)
    exits(world, "ml/low")
    assert seats(world, "ml/second") == ["b2"]


def test_it_evicts_a_pod_that_closes_the_domain_from_another_node_and_waits_for_it():
    low = ruled("low", filters=Filters(FrozenMap(host="a0")))
    high = ruled("high", rule(ANTI, "rack", "low"), filters=Filters(FrozenMap(host="a1")))
    world = cluster(low, racks="aa")
    arrive(world, replace(high, priority=5))
    assert (holding(world), evicted(world)) == (["ml/high"], ["ml/low"])
    exits(world, "ml/low")
    assert running(world) == ["ml/high"]


def test_it_does_not_evict_the_pod_that_it_must_be_with():
    world = cluster(ruled("cache", gpus=4), job("ml/other", 4, priority=1), racks="a")
    arrive(world, ruled("w", rule(AFFINITY, "rack", "cache"), gpus=4, priority=5))
    assert evicted(world) == ["ml/other"]


def test_a_caller_cannot_commit_across_a_rule():
    spread = rule(SPREAD, "rack", "w", max_skew=1)
    world = cluster(ruled("w", spread, pods=2, mode=Mode.CALLER))
    proposal = world.propose("ml/w")
    [assignment] = proposal.plan.assignments
    packed = replace(proposal.plan, assignments=(replace(assignment, nodes=("a0", "a1")),))
    with pytest.raises(ConflictError, match="its spread by rack would not hold"):
        world.commit(replace(proposal, plan=packed))
    assert world.commit(proposal).admission


@pytest.mark.parametrize(
    ("rules", "spare", "expected"),
    [
        ([rule(ANTI, "rack", "w")], "a1 c4", "a0 c4"),
        ([rule(SPREAD, "rack", "w", max_skew=1)], "a1 b3", "a0 b3"),
        ([rule(EXCLUSIVE, "rack", "w", size=1)], "a1 b3", "a0 b3"),
    ],
)
def test_a_repair_keeps_the_rules(rules, spare, expected):
    world = cluster(ruled("w", *rules, pods=2), racks="ab")
    world.apply(*(node(f"{name}", rack=name[0]) for name in spare.split()))
    edit(world, Kind.NODE, "b1", ready=False)
    assert (seats(world, "ml/w"), evicted(world)) == (expected.split(), [])


def test_a_repair_stays_with_the_rest_of_its_clique():
    world = cluster(ruled("w", rule(AFFINITY, "rack", "w"), pods=2, gpus=8), racks="aab")
    world.apply(node("a9", 16, "a"))
    delete(world, Kind.NODE, "a1")
    assert seats(world, "ml/w") == ["a0", "a9"]


def test_a_pod_that_replaces_another_is_not_put_beside_one_that_now_repels_it():
    member = pod("ml/w-0", "ml/w", labels=FrozenMap(app="w"))
    world = cluster(job("ml/w", pods=0, least=1), member, racks="ab")
    bind(world, "ml/w")
    delete(world, Kind.POD, "ml/w-0")
    world.apply(bystander("x", "a0", rule(ANTI, HOSTNAME, "w")), replace(member, name="ml/w-1"))
    assert seats(world, "ml/w") == ["b1"]


def test_a_launcher_need_not_be_in_its_workers_clique():
    [workers] = ruled("w", rule(AFFINITY, "clique", "w"), pods=2, gpus=8).pod_sets
    launcher = PodSet("launcher", 1, amounts({"cpu": 1}))
    nodes = [node(name, clique=name[0]) for name in ("x0", "y0", "y1")]
    gang = job("ml/w", pod_sets=(launcher, workers))
    world = cluster(RACKS, node("cpu", {"cpu": 1}), *nodes, gang, racks="")
    assert seats(world, "ml/w") == ["cpu", "y0", "y1"]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([ruled("w", PodRule(ANTI, "rack", ()))], "matches pods with no labels"),
        (
            [
                HyperNode("leaf", nodes=("a0", "a1")),
                ruled("w", rule(AFFINITY, "rack", "w"), topology=TopologyRequest(Level(tier=1))),
            ],
            "its pod rule by rack together with the levels of hypernodes",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(objects, cause):
    reason = why(cluster(*objects), "ml/w")
    assert reason.code is Code.UNSUPPORTED_CONSTRAINT and cause in reason.message


CARDS = tuple(Device(f"g{number}", FrozenMap(memory=10), "gpu") for number in range(2))
SHARED = replace(node("n", {"gpu": 2, "memory": 20}), devices=CARDS)


def part(name, memory, **fields):
    amount = FrozenMap(memory=memory)
    shape = PodSet(requests=amount, devices=DeviceRequest(amount))
    return job(f"ml/{name}", pod_sets=(shape,), **fields)


def cards_of(world, name):
    return world.standing(f"ml/{name}").admission.assignments[0].devices


def test_parts_are_packed_and_two_half_free_gpus_are_not_one():
    world = cluster(SHARED, racks="")
    arrive(world, part("a", 5), part("b", 5), part("c", 5))
    assert [cards_of(world, name) for name in "abc"] == [(("g0",),), (("g0",),), (("g1",),)]
    finishes(world, "ml/a")
    world.restart()
    arrive(world, job("ml/whole", 1), part("large", 8))
    assert running(world) == ["ml/b", "ml/c"]
    assert "devices that are shared" in why(world, "ml/whole").message
    finishes(world, "ml/b")
    assert running(world) == ["ml/c", "ml/whole"]


def test_a_whole_gpu_is_had_by_evicting_all_that_share_one():
    world = cluster(SHARED, racks="")
    arrive(world, part("a", 5), part("b", 5), part("c", 6, priority=9))
    arrive(world, job("ml/whole", 1, priority=5))
    assert evicted(world) == ["ml/a", "ml/b"]
    exits(world, "ml/a")
    assert holding(world) == ["ml/whole"]
    exits(world, "ml/b")
    assert "ml/whole" in running(world)


def test_a_part_of_a_device_that_is_not_known_takes_a_whole_one():
    template = PodSet(devices=DeviceRequest(FrozenMap(memory=1)))
    world = cluster(SHARED, pod("ml/x", "", {"memory": 1}, node="n", template=template), racks="")
    arrive(world, part("a", 6), part("b", 6))
    assert running(world) == ["ml/a"]


def test_parts_count_against_quota():
    world = cluster(SHARED, queue("q", quotas={("", "memory"): Quota(8)}), racks="")
    arrive(world, part("a", 5, queue="q"), part("b", 5, queue="q"))
    assert why(world, "ml/b").code is Code.QUOTA_SHORT
