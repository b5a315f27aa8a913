"""The cases that need a running server."""

import pytest

import rackwise as api
from tests.servers import Server, eventually

RACKS = api.Topology(name="racks", levels=["rack"])


@pytest.fixture
def client(tmp_path):
    with Server(tmp_path) as server, server.client() as client:
        yield client


def node(rack, name, **fields):
    return api.Node(name=name, labels={"rack": rack}, allocatable={"gpu": 1}, **fields)


def gang(count, **fields):
    one_rack = api.TopologyRequest(required=api.Level(label="rack"))
    only = api.PodSet(count=count, requests={"gpu": 1})
    return api.Workload(name="gang", topology=one_rack, pod_sets=[only], **fields)


def nodes_by_rank(standing):
    seats = {}
    for a in standing.admission.assignments:
        each = [name for name, count in zip(a.nodes, a.counts) for _ in range(count)]
        seats.update(zip(a.ranks or range(len(each)), each))
    return "".join(seats[rank] for rank in sorted(seats))


def test_a_repair_is_refused_planned_and_committed_over_grpc(client):
    client.apply(RACKS, *(node("rack-1", name) for name in "abc"))
    client.commit(client.plan(gang(3)))
    client.apply(node("rack-10", "v"), node("rack-10", "w"), node("rack-1", "x"))
    client.delete(api.Node, "a")
    refused = client.repair("default/gang", ["c"], commit=True)
    assert (refused.plan.reason.code, refused.HasField("standing")) == ("NO_ROOM", False)

    client.apply(node("rack-1", "y"))
    [planned] = client.repair("default/gang", ["c"]).plan.assignments
    assert (planned.nodes, planned.ranks) == (["x", "y"], [0, 2])
    assert nodes_by_rank(client.standings().standings[0]) == "abc"
    assert nodes_by_rank(client.repair("default/gang", ["c"], commit=True).standing) == "xby"


def test_the_cycle_repairs_and_then_requeues(client):
    def standing():
        return next(iter(client.standings().standings), api.Standing())

    client.apply(RACKS, *(node("rack-1", name) for name in "abx"), gang(2, mode="MODE_QUEUED"))
    eventually(lambda: nodes_by_rank(standing()) == "ab")
    client.apply(node("rack-1", "a", not_ready=True))
    eventually(lambda: nodes_by_rank(standing()) == "xb")
    client.delete(api.Node, "b")
    eventually(lambda: standing().eviction.whole)
    assert standing().eviction.reason.code == "NODE_LOST"


def test_a_resync_that_omits_a_pod_frees_its_room(client):
    with client.sync("cluster") as stream:
        stream.send(RACKS, node("r", "a"), api.Pod(name="p", node="a", requests={"gpu": 1}))
        stream.flush()
        assert client.plan(gang(1)).reason.code == "NO_ROOM"
        stream.replace([api.Node, api.Pod], [node("r", "a")])
    assert client.plan(gang(1)).reason.code == "FITS"
