"""Trees from labels and from HyperNodes, and what snapshots share."""

from collections import Counter

import pytest
from msgspec.structs import replace

from rackwise_server.analysis.problems import problems
from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import HYPERNODES, HyperNode, Kind, Policy, Strategy, Topology
from rackwise_server.model.reasons import Code
from rackwise_server.model.selectors import Requirement, Taint
from rackwise_server.model.values import HOSTNAME
from rackwise_server.state.advance import advance
from tests.forest.histories import names_at, seen
from tests.placement.support import (
    RACKS,
    admitted,
    after,
    built,
    gang,
    node,
    plan,
    pod,
    pods,
    racks,
    summary,
    within,
)

CLUSTER = racks({"b1/r1/n1": 4, "b1/r1/n2": 4, "b1/r2/n3": 4, "b2/r1/n4": 4})
N1 = CLUSTER[1]
UNEVEN = [
    *(node(name) for name in ("n1", "n2", "n3", "n4", "n5", "loose")),
    HyperNode("leaf-1", 1, nodes=("n1", "n2")),
    HyperNode("leaf-2", 1, nodes=("n3",)),
    HyperNode("spine", 3, nodes=("n4",), children=("leaf-1", "leaf-2")),
    HyperNode("island", 1, nodes=("n5",)),
]


def domains(snapshot, name=HYPERNODES):
    tree = snapshot.forest.trees[name]
    return {
        "/".join(domain.path): " ".join(sorted(names_at(snapshot, tree.nodes_under(index))))
        for index, domain in enumerate(tree.domains)
        if index
    }


def test_each_topology_is_a_tree_over_the_nodes_that_have_its_labels():
    snapshot = built(*CLUSTER, node("bare"), Topology("flat", ("rack",)))
    assert domains(snapshot, "racks") == {
        "b1": "n1 n2 n3",
        "b1/r1": "n1 n2",
        "b1/r2": "n3",
        "b2": "n4",
        "b2/r1": "n4",
    }
    assert domains(snapshot, "flat") == {"r1": "n1 n2 n4", "r2": "n3"}
    assert {p.name: p.reason.code for p in problems(snapshot)} == dict.fromkeys(
        ["racks", "flat"], Code.MISSING_LABEL
    )


IN_R1 = (Requirement("rack", "In", ("r1",)),)


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        pytest.param({"nodes": ("n1", "absent")}, "n1", id="exact"),
        pytest.param({"patterns": ("[23]",)}, "n2 n3", id="a pattern is searched for anywhere"),
        pytest.param({"patterns": ("^[23]",)}, "", id="unless it is anchored"),
        pytest.param({"selectors": (IN_R1,)}, "n1 n2 n4", id="labels"),
        pytest.param({"selectors": ((),)}, "", id="an empty selector matches nothing"),
        pytest.param({"nodes": ("n1",), "patterns": ("3$",)}, "n1 n3", id="their union"),
    ],
)
def test_members_join_whether_they_come_before_or_after(members, expected):
    leaf = HyperNode("leaf", **members)
    for first, then in ((CLUSTER, [leaf]), ([leaf], CLUSTER)):
        assert domains(after(built(*first), *then)) == {"leaf": expected}


def test_a_relabelled_node_moves_in_both_kinds_of_tree():
    snapshot = after(built(*CLUSTER, HyperNode("leaf", selectors=(IN_R1,))), node("b1/r2/n1"))
    assert domains(snapshot) == {"leaf": "n2 n4"}
    assert domains(snapshot, "racks")["b1/r2"] == "n1 n3"


def test_the_domains_of_a_tier_in_an_uneven_forest():
    tree = built(*UNEVEN).forest.trees[HYPERNODES]
    paths = [tree.domains[index].path for index in tree.domains_of_tier(1)]
    assert paths == [("island",), ("spine", "leaf-1"), ("spine", "leaf-2")]


@pytest.mark.parametrize(
    ("names", "path"),
    [
        pytest.param("n1", ("spine", "leaf-1"), id="one node"),
        pytest.param("n2 n1", ("spine", "leaf-1"), id="one leaf"),
        pytest.param("n1 n3", ("spine",), id="two leaves"),
        pytest.param("n3 n4", ("spine",), id="two depths"),
        pytest.param("n1 n5", (), id="two roots"),
        pytest.param("n1 loose", (), id="a loose node"),
    ],
)
def test_the_lowest_common_ancestor(names, path):
    snapshot = built(*UNEVEN)
    tree = snapshot.forest.trees[HYPERNODES]
    positions = tree.positions([snapshot.node_ids[name] for name in names.split()])
    assert tree.domains[tree.common_ancestor(positions)].path == path


def test_the_children_of_a_deleted_hypernode_become_roots_and_its_nodes_loose():
    snapshot = after(built(*UNEVEN), Delete(Kind.HYPER_NODE, "spine"))
    assert domains(snapshot) == {"island": "n5", "leaf-1": "n1 n2", "leaf-2": "n3"}


@pytest.mark.parametrize(
    ("faulty", "reported"),
    [
        pytest.param(
            [HyperNode("x", 1, children=("y",)), HyperNode("y", 2, children=("x",))],
            ("x", Code.CYCLE),
            id="cycle",
        ),
        pytest.param([HyperNode("x", 1, children=("x",))], ("x", Code.CYCLE), id="its own member"),
        pytest.param(
            [HyperNode("x", 1, children=("y",)), HyperNode("y", 1)],
            ("x", Code.TIER_INVERSION),
            id="tier inversion",
        ),
        pytest.param(
            [HyperNode("x", 3, children=("leaf-1",))],
            ("leaf-1", Code.TWO_PARENTS),
            id="two parents",
        ),
        pytest.param(
            [HyperNode("x", 1, nodes=("n1",))], ("n1", Code.TWO_PARENTS), id="a node in two leaves"
        ),
        pytest.param([HyperNode("x", 1, nodes=("n9",))], ("x", Code.DANGLING), id="absent member"),
    ],
)
def test_a_fault_is_reported_and_harms_no_other_tree(faulty, reported):
    sound = built(*UNEVEN, gang(pods(2), topology=within(1)))
    snapshot = after(sound, *faulty)
    assert [(p.name, p.reason.code) for p in problems(snapshot)] == [reported]
    assert domains(sound).items() <= domains(snapshot).items()
    assert summary(plan(snapshot)) == {"n1": 1, "n2": 1}


def test_the_losing_claim_revives_when_the_winner_lets_go():
    snapshot = built(node("n1"), HyperNode("a", nodes=("n1",)), HyperNode("b", nodes=("n1",)))
    assert domains(snapshot) == {"a": "n1", "b": ""}
    assert domains(after(snapshot, HyperNode("a"))) == {"a": "", "b": "n1"}


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(replace(N1, uid="u", generation=2), id="a heartbeat"),
        pytest.param(replace(N1, uid="u", generation=1, ready=False), id="a lower generation"),
        pytest.param(replace(RACKS), id="the same Topology"),
        pytest.param(Delete(Kind.NODE, "absent"), id="a delete of nothing"),
        pytest.param(Delete(Kind.NODE, "n1", "other"), id="a delete of another uid"),
    ],
)
def test_an_event_that_changes_nothing_makes_no_revision(event):
    snapshot = built(*CLUSTER, replace(N1, uid="u", generation=2))
    step = advance(snapshot, [event])
    assert step.snapshot is snapshot
    assert not step.effective


@pytest.mark.parametrize(
    "event",
    [
        pytest.param(node("b1/r1/n1", 8), id="capacity"),
        pytest.param(pod("p", "n1"), id="usage"),
        pytest.param(pod("p", "not-yet-known"), id="usage of a node still to come"),
        pytest.param(replace(N1, ready=False), id="readiness"),
        pytest.param(replace(N1, cordoned=True, taints=(Taint("t"),)), id="a cordon and a taint"),
        pytest.param(node("b1/r1/n1", 4, {"team": "a"}), id="a label that no tree reads"),
        pytest.param(replace(RACKS, generation=2), id="a Topology with the same levels"),
    ],
)
def test_only_a_change_of_structure_rebuilds_a_tree(event):
    old = built(*CLUSTER, HyperNode("leaf", selectors=(IN_R1,)))
    new = after(old, event)
    assert new.revision == old.revision + 1
    assert all(new.forest.trees[name] is tree for name, tree in old.forest.trees.items())


def test_a_move_in_one_tree_leaves_the_others_shared():
    old = built(*CLUSTER, Topology("blocks", ("block", HOSTNAME)))
    new = after(old, node("b1/r2/n1"))
    assert new.forest.trees["racks"].generation > old.forest.trees["racks"].generation
    assert new.forest.trees["blocks"] is old.forest.trees["blocks"]


def test_a_plan_in_flight_sees_no_later_event():
    objects = [*CLUSTER, gang(pods(8, on={"block": "b1"}), topology=within("rack"))]
    snapshot = built(*objects)
    later = after(snapshot, Delete(Kind.NODE, "n1"), pod("p", "n2", 4), node("b1/r0/n0", 8))
    later = after(later, node("b1/r0/takes-the-slot-of-n1", 0), Topology("racks", ("rack",)))
    assert summary(plan(later)) == {"n0": 8}
    assert summary(plan(snapshot)) == {"n1": 4, "n2": 4}
    assert seen(snapshot) == seen(built(*objects))


def test_the_node_order_takes_the_zones_in_turn():
    snapshot = built(*(node(n, 1, {"zone": n[0]}) for n in ["b2", "a3", "c1", "a1", "b1", "a2"]))
    order = names_at(snapshot, snapshot.fleet.interleaved("zone"))
    assert order == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_spread_with_a_sample_keeps_zones_even_and_uses_every_one_of_5000_nodes():
    zone_of = {f"n{index}": f"z{index // 1000}" for index in range(5000)}
    policy = Policy(strategy=Strategy.SPREAD, sample_percent=5, zone_label="zone")
    snapshot = built(policy, *(node(name, 8, {"zone": zone}) for name, zone in zone_of.items()))
    used, zones = set(), Counter(dict.fromkeys(zone_of.values(), 0))
    for index in range(5000):
        name = f"default/w{index}"
        snapshot = admitted(after(snapshot, gang(pods(1), name=name)), name)
        [seat] = snapshot.gangs[name].allocations
        used.add(seat.node)
        zones[zone_of[seat.node]] += 1
        assert max(zones.values()) - min(zones.values()) <= 1
    assert used == set(zone_of)
