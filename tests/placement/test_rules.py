"""Levels, slices, shapes, filters, strategies and flavors, one named case at a time."""

import pytest
from msgspec.structs import replace

from rackwise_server.model.objects import (
    HyperNode,
    Level,
    Policy,
    ReportedSeats,
    ResourceGroup,
    Running,
    Strategy,
    SubGroupPolicy,
    Topology,
)
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import NodeTerm, Requirement, Taint, Toleration
from rackwise_server.model.values import FrozenMap
from tests.placement.support import (
    GANG,
    GPU,
    RACKS,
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
    slices,
    summary,
    within,
)

BLOCKS = racks({"b1/r1/a": 2, "b1/r1/b": 2, "b1/r2/c": 3, "b2/r3/d": 1, "b2/r4/e": 1})


@pytest.mark.parametrize(
    ("count", "topology", "expected"),
    [
        pytest.param(3, within("rack"), {"c": 3}, id="required: the tightest rack"),
        pytest.param(4, within("rack"), {"a": 2, "b": 2}, id="required: the only rack"),
        pytest.param(5, within("rack"), Code.FRAGMENTED, id="required: no rack"),
        pytest.param(2, within("host"), {"a": 2}, id="required: a tie goes to the first name"),
        pytest.param(4, within(None, "rack"), {"a": 2, "b": 2}, id="preferred: one rack"),
        pytest.param(7, within(None, "rack"), {"a": 2, "b": 2, "c": 3}, id="preferred: one block"),
        pytest.param(8, within("block", "rack"), Code.FRAGMENTED, id="preferred within required"),
        pytest.param(9, within(), dict(zip("abcde", (2, 2, 3, 1, 1))), id="unconstrained"),
        pytest.param(1, within("row"), Code.UNKNOWN_LEVEL, id="no such level"),
    ],
)
def test_levels(count, topology, expected):
    # With room for all on the empty cluster, a refusal is one of fragmentation.
    full = [node("b9/r9/z", 9), pod("other", "z", 9)]
    assert summary(plan(built(*BLOCKS, *full, gang(pods(count), topology=topology)))) == expected


NETWORK = [
    *(node(name) for name in "abcd"),
    HyperNode("leaf-1", 1, "leaf", ("a", "b")),
    HyperNode("leaf-2", 1, "leaf", ("c",)),
    HyperNode("spine", 3, "spine", children=("leaf-1", "leaf-2")),
]


@pytest.mark.parametrize(
    ("count", "topology", "expected"),
    [
        pytest.param(2, within(1), "ab", id="hard, by number"),
        pytest.param(3, within(1), None, id="hard, and too large"),
        pytest.param(3, within(Level(tier_name="spine")), "abc", id="hard, by name"),
        pytest.param(3, within(2), None, id="the number counts, not the depth"),
        pytest.param(4, within(3), None, id="a loose node is in no tier"),
        pytest.param(4, within(4), "abcd", id="but for the top, one above the highest"),
        pytest.param(2, within(None, 0), "ab", id="soft: the lowest span"),
        pytest.param(4, within(None, 0), "abcd", id="soft: no limit"),
        pytest.param(1, within(Level(tier_name="core")), None, id="an unknown name"),
    ],
)
def test_tiers(count, topology, expected):
    answer = plan(built(*NETWORK, gang(pods(count), topology=topology)))
    assert sorted(by_rank(answer.assignments).values()) == list(expected or "")


def test_slices_in_two_layers_keep_their_ranks_together():
    cluster = racks({"r1/a": 3, "r1/b": 3, "r2/c": 3, "r3/d": 5})
    answer = plan(built(*cluster, gang(pods(8, slices=slices((4, "rack"), (2, "host"))))))
    assert [name for _, name in sorted(by_rank(answer.assignments).items())] == list("aabbdddd")


def member(name, part, on="", gpu=1):
    return pod(name, on, gpu, GANG, {"part": part}, template=pods(1, gpu))


def parts(size, least=0):
    return (SubGroupPolicy("parts", (), ("part",), size, least, within("rack")),)


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        pytest.param(
            [
                *(member(f"p{i}", str(i // 3)) for i in range(9)),
                gang(min_count=3, sub_groups=parts(3)),
            ],
            {"a": 2, "b": 1, "c": 3},
            id="a sub-group is whole in one rack, or gets no pod",
        ),
        pytest.param(
            [member("p0", "x", "a"), member("p1", "x", gpu=2), gang(sub_groups=parts(2))],
            {"b": 1},
            id="a sub-group grows beside its running pod",
        ),
        pytest.param(
            [member("p0", "x"), member("p1", "x"), gang(min_count=1, sub_groups=parts(2, least=2))],
            Code.TOO_FEW_PODS,
            id="too few sub-groups",
        ),
        pytest.param(
            [
                *(member(f"p{i}", "x", gpu=gpu) for i, gpu in enumerate((9, 2, 2))),
                gang(min_count=2, sub_groups=parts(2)),
            ],
            {"a": 1, "b": 1},
            id="a sub-group leaves out whichever pod does not fit",
        ),
        pytest.param(
            [gang(pods(6, min_count=2), topology=within("rack"))],
            {"a": 2, "b": 2},
            id="a minimum count: as many as fit",
        ),
        pytest.param(
            [gang(pods(6, min_count=5), topology=within("rack"))],
            Code.NEVER_FITS,
            id="a minimum count: never fewer",
        ),
        pytest.param(
            [pod("p0", "d", workload=GANG), gang(pods(2), topology=within("block"))],
            {"e": 1},
            id="growth stays in the required domain",
        ),
        pytest.param(
            [pod("p0", "a", workload=GANG), gang(pods(4), topology=within(None, "rack"))],
            {"a": 1, "b": 2},
            id="growth would rather stay in the preferred domain",
        ),
        pytest.param(
            [gang(pods(1, 2, "leader"), pods(2, 1, "workers"), topology=within("rack"))],
            {"a": 1, "b": 2},
            id="two shapes under one domain",
        ),
    ],
)
def test_gangs(objects, expected):
    assert summary(plan(built(*BLOCKS, *objects))) == expected


def test_a_leader_keeps_its_own_selector_and_tolerations_beside_its_workers():
    def head(path):
        return node(path, 4, {"role": "head"}, taints=(Taint("head"),))

    together = {"group": "job", "group_topology": within("rack")}
    leader = pods(
        1, 0, "leader", on={"role": "head"}, tolerations=(Toleration("head"),), **together
    )
    cluster = [*racks({"r1/a": 4, "r2/b": 5, "r3/c": 1}), head("r2/head-2"), head("r3/head-3")]
    answer = plan(built(*cluster, gang(leader, pods(4, 1, "workers", **together))))
    assert (summary(answer, "leader"), summary(answer, "workers")) == ({"head-2": 1}, {"b": 4})


@pytest.mark.parametrize("strategy", list(Strategy))
@pytest.mark.parametrize("step", [1, -1])
def test_pod_sets_fit_where_no_order_of_them_would(strategy, step):
    # Each node must take one large pod and two small ones.
    sets = [pods(2, 3, "large"), pods(4, 2, "small")][::step]
    answer = plan(built(*racks({"r/a": 7, "r/b": 7}), gang(*sets, strategy=strategy)))
    assert summary(answer, "large") == {"a": 1, "b": 1}


def test_thousands_of_pods_fit_where_no_order_of_their_sets_would():
    sets = [pods(1200, 3, "large"), pods(2400, 2, "small")]
    answer = plan(built(*(node(f"n{i}", 7) for i in range(1200)), gang(*sets)))
    assert set(summary(answer).values()) == {3}


def test_a_search_that_is_too_large_says_so_and_does_not_claim_never():
    sets = [pods(1000, 5, "large"), pods(1000, 3, "small")]
    answer = plan(built(*(node(f"n{i}", 7) for i in range(1200)), gang(*sets)))
    assert (answer.reason.code, answer.incomplete) == (Code.FRAGMENTED, True)


def test_an_elastic_gang_of_many_pod_sets_fills_its_block():
    cluster = racks({f"r{i // 4}/n{i}": 1 for i in range(40)})
    sets = [pods(4, name=f"s{i}", topology=within("rack")) for i in range(40)]
    answer = plan(built(*cluster, gang(*sets, min_count=4, topology=within("block"))))
    assert len(summary(answer)) == 40


def test_an_elastic_gang_of_several_shapes_gets_the_most_pods():
    sets = [pods(2, 1, "hungry", cpu=4), pods(4, 2, "lean", cpu=1)]
    answer = plan(built(node("a", 8, cpu=4), gang(*sets, min_count=1)))
    assert (summary(answer, "hungry"), summary(answer, "lean")) == ({}, {"a": 4})


def test_an_elastic_gang_is_not_said_never_to_fit_for_one_hopeless_pod_set():
    sets = [pods(2, 1, "picky", on={"disk": "none"}), pods(2, 2, "easy")]
    snapshot = built(node("a", 4), pod("other", "a", 4), gang(*sets, min_count=2))
    assert summary(plan(snapshot)) is Code.NO_ROOM


def affinity(*requirement):
    return {"affinity": (NodeTerm((Requirement(*requirement),)),)}


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        pytest.param({}, "old new", id="not tainted, cordoned or unready"),
        pytest.param({"on": {"year": "2025"}}, "new", id="selector"),
        pytest.param(affinity("year", "NotIn", ("2025",)), "old", id="affinity: NotIn"),
        pytest.param(affinity("year", "Gt", ("2020",)), "new", id="affinity: Gt"),
        pytest.param(affinity("year", "DoesNotExist"), "", id="affinity: DoesNotExist"),
        pytest.param(
            {"affinity": (NodeTerm(), NodeTerm(names=(Requirement("name", "In", ("old",)),)))},
            "old",
            id="affinity: by name, beside a term that matches nothing",
        ),
        pytest.param(
            {"tolerations": (Toleration("spot", value="yes"),)}, "old new spot", id="Equal"
        ),
        pytest.param({"tolerations": (Toleration("spot", value="no"),)}, "old new", id="not Equal"),
        pytest.param(
            {"tolerations": (Toleration("", "Exists"),)}, "cordoned old new spot", id="any taint"
        ),
    ],
)
def test_filters(filters, expected):
    cluster = [
        node("old", 1, {"year": "2019"}),
        node("new", 1, {"year": "2025"}),
        node("spot", taints=(Taint("spot", "yes"),)),
        node("cordoned", cordoned=True),
        node("down", ready=False),
    ]
    answer = plan(built(*cluster, gang(pods(5, min_count=1, **filters))))
    assert set(by_rank(answer.assignments).values()) == set(expected.split())


@pytest.mark.parametrize(
    ("count", "tolerations", "expected"),
    [
        pytest.param(1, (), {"clean": 1}, id="avoided while the gang fits without it"),
        pytest.param(3, (), {"clean": 2, "shy": 1}, id="used when it does not"),
        pytest.param(1, (Toleration("old", "Exists"),), {"shy": 1}, id="no matter if tolerated"),
    ],
)
def test_prefer_no_schedule(count, tolerations, expected):
    cluster = [node("clean", 2), node("shy", 1, taints=(Taint("old", "", "PreferNoSchedule"),))]
    assert summary(plan(built(*cluster, gang(pods(count, tolerations=tolerations))))) == expected


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        pytest.param(Strategy.BEST_FIT, {"a": 10, "c": 2}, id="best fit"),
        pytest.param(Strategy.LEAST_FREE, {"a": 9, "c": 2, "d": 1}, id="least free"),
        pytest.param(Strategy.SPREAD, {"a": 5, "b": 4, "c": 2, "d": 1}, id="spread"),
        pytest.param(Strategy.BALANCED, {"a": 6, "b": 6}, id="balanced: 6 and 6"),
    ],
)
def test_strategies_by_the_workload_or_else_the_policy(strategy, expected):
    cluster = racks({"r/a": 10, "r/b": 10, "r/c": 2, "r/d": 1})
    spec = gang(pods(12), topology=within(preferred="rack"))
    overruled = [Policy(strategy=Strategy.SPREAD), replace(spec, strategy=strategy)]
    for objects in (overruled, [Policy(strategy=strategy), spec]):
        assert summary(plan(built(*cluster, *objects))) == expected


@pytest.mark.parametrize("strategy", [Strategy.LEAST_FREE, Strategy.SPREAD])
def test_a_preferred_level_comes_before_the_strategy(strategy):
    cluster = racks({"r1/a": 1, "r2/b": 2, "r3/c": 2, "r4/d": 1})
    spec = gang(pods(4), topology=within(preferred="rack"), strategy=strategy)
    assert summary(plan(built(*cluster, spec))) == {"b": 2, "c": 2}


POOLS = [
    RACKS,
    node("r1/fast-1", 2, {"speed": "fast"}),
    node("r2/slow-1", 3, {"speed": "slow"}),
    flavor("fast", speed="fast"),
    flavor("slow", speed="slow"),
    flavor("any"),
]


@pytest.mark.parametrize(
    ("order", "count", "expected"),
    [
        pytest.param(("fast", "slow"), 2, "fast", id="the first"),
        pytest.param(("slow", "fast"), 2, "slow", id="the first, though another is tighter"),
        pytest.param(("fast", "slow"), 3, "slow", id="the next, when the first has no room"),
    ],
)
def test_flavors_are_tried_in_their_queues_order(order, count, expected):
    [only] = plan(built(*POOLS, queue(*order), gang(pods(count), queue="q"))).assignments
    assert (only.flavors[GPU], only.nodes) == (expected, (f"{expected}-1",))


def test_a_node_in_two_flavors_has_its_room_once():
    snapshot = admitted(built(*POOLS, queue("fast", "any"), gang(pods(2), queue="q")))
    second = gang(pods(5, min_count=1), name="default/second", queue="q")
    assert summary(plan(after(snapshot, second), second.name)) == {"slow-1": 3}


def test_pod_sets_in_two_trees_share_the_nodes_out():
    cluster = [node(f"r/{name}", 7, {"row": "w"}) for name in "ab"]
    trees = [RACKS, Topology("rows", ("row",)), flavor("x"), flavor("y", "rows"), queue("x", "y")]
    sets = [
        pods(2, 3, "large", topology=within("rack")),
        pods(4, 2, "small", topology=within("row")),
    ]
    assert summary(plan(built(*cluster, *trees, gang(*sets, queue="q")))) == {"a": 3, "b": 3}


def test_a_group_shares_one_domain_though_its_flavors_name_two_trees():
    groups = (ResourceGroup((GPU,), ("x",)), ResourceGroup(("cpu",), ("y",)))
    trees = [RACKS, Topology("flat", ("rack",)), flavor("x"), flavor("y", "flat")]
    cluster = [node("r1/a", 0, cpu=1), node("r2/b", 1, cpu=9)]
    together = {"group": "job", "group_topology": within("rack")}
    spec = gang(pods(1, 0, "leader", cpu=1, **together), pods(1, **together), queue="q")
    snapshot = built(*trees, *cluster, replace(queue("x", "y"), resource_groups=groups), spec)
    assert summary(plan(snapshot)) == {"b": 2}


def somewhere(name, count, on=(), **labels):
    seats = (ReportedSeats("main", count, labels=FrozenMap(labels)),)
    return gang(pods(count, on=on), name=f"default/{name}", running=Running(seats=seats))


@pytest.mark.parametrize(
    ("running", "free"),
    [
        pytest.param([somewhere("x", 3, rack="r1")], {"b": 1, "c": 3}, id="packed in their domain"),
        pytest.param([somewhere("x", 9, rack="r1")], {"c": 3}, id="more than it holds"),
        pytest.param([somewhere("x", 2, rack="r7")], {"a": 2, "b": 2, "c": 3}, id="no such domain"),
        pytest.param(
            [somewhere("x", 3, block="b"), somewhere("y", 4, rack="r1")],
            {},
            id="a wide domain leaves a narrow one its room",
        ),
        pytest.param(
            [somewhere("x", 3, {"rack": "r2"}, block="b")],
            {"a": 2, "b": 2},
            id="only where their selector lets them",
        ),
        pytest.param(
            [somewhere("x", 2, rack="r1"), *(pod(n, "b", workload="default/x") for n in "pq")],
            {"a": 2, "c": 3},
            id="their Pods take over",
        ),
    ],
)
def test_seats_known_only_by_their_domain_take_room(running, free):
    cluster = racks({"r1/a": 2, "r1/b": 2, "r2/c": 3})
    answer = plan(built(*cluster, *running, gang(pods(9, min_count=1))))
    assert summary(answer) == (free or Code.NO_ROOM)
