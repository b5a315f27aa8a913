"""Quota, order, flavors and partial admission."""

import pytest

from rackwise_server.model.objects import (
    Flavor,
    Kind,
    LocalQueue,
    Mode,
    Namespace,
    Policy,
    Quota,
    ResourceGroup,
)
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import Requirement
from rackwise_server.model.values import FrozenMap
from tests.scheduling.support import (
    arrive,
    delete,
    edit,
    evicted,
    finishes,
    running,
    seats,
    settle,
    started,
    why,
)
from tests.simulation.objects import GPU, job, node, queue
from tests.simulation.world import World


def divided(name, share=None, parent="root", **fields):
    return queue(name, share, parent, divided=True, **fields)


ROOT = divided("root", parent="")


@pytest.mark.parametrize(
    ("queues", "most"),
    [
        pytest.param([queue("q", 4)], 4, id="alone, its share"),
        pytest.param([queue("q", 4, "c"), queue("o", 6, "c")], 10, id="a sibling lends"),
        pytest.param([queue("q", 4, "c"), queue("c", 3)], 7, id="a parent adds its own"),
        pytest.param(
            [queue("q", 4, "c", borrowing_limit=1), queue("o", 6, "c")], 5, id="a borrowing limit"
        ),
        pytest.param(
            [queue("q", 4, "c"), queue("o", 6, "c", lending_limit=2)], 6, id="a lending limit"
        ),
        pytest.param(
            [queue("q", 1, "m"), queue("m", 1, "c", borrowing_limit=3), queue("c", 9)],
            5,
            id="a parent's borrowing limit",
        ),
        pytest.param([ROOT, divided("q", 4)], 16, id="divided: all the hardware"),
        pytest.param([ROOT, divided("q", 4, ceiling=6)], 6, id="divided: a ceiling"),
        pytest.param(
            [ROOT, divided("m", ceiling=7), divided("q", 4, "m")], 7, id="divided: a parent's"
        ),
        pytest.param(
            [ROOT, divided("q", 4), divided("o", guarantee=5)], 11, id="divided: an idle guarantee"
        ),
    ],
)
def test_how_much_a_queue_may_use(queues, most):
    world = World(node("n1", 16), *queues, job("w", 1, 20, least=1, queue="q"))
    assert len(seats(world, "w")) == most


TEAM_ONLY = (Requirement("team", "In", ("ml",)),)


@pytest.mark.parametrize(
    ("objects", "code", "mend"),
    [
        pytest.param([], Code.UNKNOWN_QUEUE, queue("q", 8), id="no such queue"),
        pytest.param([queue("q", 8, closed=True)], Code.QUEUE_CLOSED, queue("q", 8), id="closed"),
        pytest.param(
            [queue("q", 8, "c"), queue("c", closed=True)],
            Code.QUEUE_CLOSED,
            queue("c"),
            id="a closed parent",
        ),
        pytest.param(
            [queue("q", 8), LocalQueue("ns/local", "q", closed=True)],
            Code.QUEUE_CLOSED,
            LocalQueue("ns/local", "q"),
            id="a closed local queue",
        ),
        pytest.param(
            [queue("q", 8, namespace_selector=TEAM_ONLY)],
            Code.NAMESPACE_NOT_ALLOWED,
            Namespace("ns", FrozenMap(team="ml")),
            id="another namespace",
        ),
        pytest.param([queue("q", 7)], Code.EXCEEDS_QUOTA, queue("q", 8), id="too little quota"),
    ],
)
def test_a_workload_waits_for_its_queue_to_take_it(objects, code, mend):
    world = World(node("n1"), LocalQueue("ns/local", "q"), *objects)
    world.apply(job("ns/w", local_queue="ns/local"))
    assert why(world, "ns/w").code is code
    world.apply(mend)
    assert running(world) == ["ns/w"]


@pytest.mark.parametrize("mode", [Mode.OBSERVED, Mode.CALLER], ids=lambda mode: mode.name)
def test_the_cycle_admits_only_queued_workloads(mode):
    world = World(node("n1"), job("w", mode=mode))
    assert (world.decisions, world.cycle.attempts) == ([], 0)


def test_within_a_queue_priority_goes_first_and_then_age():
    old, new = job("old", 1, created=1), job("new", 1, created=2)
    world = World(node("n1"), new, job("urgent", 1, created=3, priority=1), old)
    assert started(world) == ["urgent", "old", "new"]


@pytest.mark.parametrize("strict", [False, True], ids=["best effort", "strict"])
def test_only_a_strict_queue_waits_behind_its_head(strict):
    world = World(node("n1"), queue("q", 8, strict_fifo=strict))
    arrive(world, job("a", 4, queue="q"), job("head", 8, queue="q"), job("small", 4, queue="q"))
    if strict:
        assert why(world, "small").code is Code.BEHIND_IN_QUEUE
        delete(world, Kind.WORKLOAD, "head")
    assert running(world) == ["a", "small"]


def test_a_paused_workload_does_not_block_a_strict_queue():
    world = World(node("n1"), queue("q", 8, strict_fifo=True))
    arrive(world, job("paused", queue="q", paused=True), job("next", queue="q"))
    assert running(world) == ["next"]


def test_in_classical_order_a_queue_within_its_share_goes_before_a_borrower():
    world = World(node("n1"), queue("owner", 8, "c"), queue("guest", 0, "c"))
    world.apply(job("guest", queue="guest", priority=9, created=1), job("owner", queue="owner"))
    assert (started(world), evicted(world)) == (["owner"], [])


def test_a_queue_of_higher_priority_is_served_first():
    world = World(node("n1"), ROOT, divided("a", 8), divided("b", 8, priority=1))
    world.apply(job("a", queue="a", created=1), job("b", queue="b", created=2))
    assert started(world) == ["b"]


@pytest.mark.parametrize(
    ("weight", "split"),
    [
        pytest.param(1.0, (6, 6), id="equal weights"),
        pytest.param(2.0, (8, 4), id="twice the weight"),
        pytest.param(0.0, (0, 12), id="a weight of 0 comes last"),
    ],
)
@pytest.mark.parametrize("together", [True, False], ids=["by order", "by eviction"])
def test_fair_sharing_divides_by_weight(weight, split, together):
    queues = queue("c", 12), queue("a", 0, "c", weight=weight), queue("b", 0, "c")
    world = World(Policy(fair_sharing=True), node("n1", 12), *queues)
    first, second = ([job(f"{q}{i}", 2, queue=q) for i in range(6)] for q in "ab")
    for batch in [first + second] if together else [first, second]:
        world.apply(*batch)
    settle(world)
    assert tuple(2 * sum(name[0] == q for name in running(world)) for q in "ab") == split
    assert len(evicted(world)) == (0 if together else split[1] // 2)


def test_fair_sharing_goes_by_the_dominant_resource():
    def pool(name, share, parent=""):
        return queue(name, None, parent, quotas={("", r): Quota(share) for r in (GPU, "cpu")})

    queues = pool("c", 10), pool("a", 0, "c"), pool("b", 0, "c")
    world = World(Policy(fair_sharing=True), node("n1", {GPU: 10, "cpu": 10}), *queues)
    world.apply(job("a1", {GPU: 1, "cpu": 7}, queue="a"), job("b1", 5, queue="b"))
    world.apply(job("a2", 1, queue="a", created=1), job("b2", 1, queue="b", created=2))
    assert started(world)[2:] == ["b2", "a2"]


FLAVORS = [Flavor(name, FrozenMap(host=name)) for name in ("first", "second")]


def flavored(name, first, second, **fields):
    quotas = {("first", GPU): Quota(first), ("second", GPU): Quota(second)}
    return queue(name, None, "c", quotas=quotas, **fields)


@pytest.mark.parametrize(
    ("shares", "busy", "search", "flavor", "victims"),
    [
        pytest.param((8, 8), False, {}, "first", [], id="the first that fits"),
        pytest.param((0, 8), False, {}, "first", [], id="even by borrowing"),
        pytest.param((0, 8), False, {"avoid_borrowing": True}, "second", [], id="unless told"),
        pytest.param((8, 8), True, {}, "second", [], id="the next rather than evict"),
        pytest.param(
            (8, 8), True, {"stop_at_preemption": True}, "first", ["x"], id="or stop and evict"
        ),
        pytest.param((8, 0), True, {"avoid_borrowing": True}, "second", [], id="borrow, not evict"),
        pytest.param(
            (8, 0),
            True,
            {"avoid_borrowing": True, "preempt_before_borrowing": True},
            "first",
            ["x"],
            id="or evict, not borrow",
        ),
    ],
)
def test_the_search_for_a_flavor(shares, busy, search, flavor, victims):
    queues = flavored("q", *shares, **search), flavored("lender", 8, 8)
    world = World(*FLAVORS, node("first"), node("second"), *queues)
    arrive(world, *[job("x", queue="q", on="first")] * busy, job("w", queue="q", priority=5))
    settle(world)
    assert (seats(world, "w"), evicted(world)) == ([flavor], victims)


def test_each_resource_group_has_a_flavor_of_its_own():
    quotas = {("first", GPU): Quota(0), ("second", GPU): Quota(8), ("any", "cpu"): Quota(8)}
    groups = ResourceGroup((GPU,), ("first", "second")), ResourceGroup(("cpu",), ("any",))
    nodes = (node(name, {GPU: 8, "cpu": 8}) for name in ("first", "second"))
    world = World(
        *FLAVORS, Flavor("any"), *nodes, queue("q", quotas=quotas, resource_groups=groups)
    )
    world.apply(job("w", {GPU: 1, "cpu": 1}, queue="q"))
    [assignment] = world.standing("w").admission.assignments
    assert assignment.flavors == {GPU: "second", "cpu": "any"}


@pytest.mark.parametrize(("elastic", "pods"), [(False, 3), (True, 4)], ids=["rigid", "elastic"])
def test_a_gang_is_admitted_in_part_and_grows_only_if_elastic(elastic, pods):
    world = World(node("n1"), job("x", 2))
    arrive(world, job("w", 2, 4, least=2, priority=5, elastic=elastic))
    assert (len(seats(world, "w")), evicted(world)) == (3, [])
    finishes(world, "x")
    assert len(seats(world, "w")) == pods


def test_a_gang_below_its_minimum_gets_nothing():
    world = World(node("n1"), job("x", 6))
    arrive(world, job("w", 2, 4, least=2))
    assert running(world) == ["x"]


@pytest.mark.parametrize(("greedy", "pods"), [(False, 2), (True, 4)], ids=["modest", "greedy"])
def test_it_evicts_only_for_its_minimum_unless_it_asks_for_more(greedy, pods):
    world = World(node("n1"), *(job(f"x{i}", 2) for i in range(4)))
    arrive(world, job("w", 2, 4, least=2, priority=5, preempts_above_minimum=greedy))
    settle(world)
    assert len(seats(world, "w")) == len(evicted(world)) == pods


def test_a_gang_that_has_yet_to_start_goes_before_one_that_only_grows():
    world = World(node("n1"), job("x", 4))
    arrive(world, job("w", 4, 2, least=1, elastic=True, priority=9), job("new", 4))
    finishes(world, "x")
    assert running(world) == ["new", "w"]


def test_lowering_a_quota_evicts_nobody_and_admits_nobody_more():
    world = World(node("n1"), queue("q", 8), job("x", 4, queue="q"))
    edit(world, Kind.QUEUE, "q", quotas=queue("q", 2).quotas)
    arrive(world, job("w", 1, queue="q"))
    assert (running(world), why(world, "w").code) == (["x"], Code.QUOTA_SHORT)
