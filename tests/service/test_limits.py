"""Each limit at its value and past it, on a server whose memory is capped."""

import pytest

from rackwise import Flavor, HyperNode, Kind, Node, Pod, Policy, Queue, Topology, Workload
from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.wire import limits
from tests.service.support import (
    RawSync,
    capped,
    connect,
    deletions,
    gang,
    node,
    refusal,
    upserts,
    wrapped,
)

PAST = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")


def some(count):
    return [f"x{index}" for index in range(count)]


def pods(**fields):
    return Workload(name="w", pod_sets=[{"count": 1, **fields}])


IN_AN_OBJECT = {
    "TEXT_LENGTH": ("name", lambda n: Node(name="x" * n)),
    "PATTERN_LENGTH": ("node_patterns[0]", lambda n: HyperNode(name="h", node_patterns=["x" * n])),
    "LABELS": ("labels", lambda n: Node(name="a", labels=dict.fromkeys(some(n), "v"))),
    "LIST_LENGTH": ("pod_sets[0].tolerations", lambda n: pods(tolerations=[{"key": "k"}] * n)),
    "MEMBERS": ("nodes", lambda n: HyperNode(name="h", nodes=["a"] * n)),
    "RESOURCES_IN_AN_OBJECT": (
        "allocatable",
        lambda n: Node(name="a", allocatable=dict.fromkeys(some(n), 1)),
    ),
    "QUOTAS_IN_A_QUEUE": (
        "quotas",
        lambda n: Queue(name="q", quotas=[{"flavor": x, "resource": "gpu"} for x in some(n)]),
    ),
    "RESOURCE_GROUPS": (
        "resource_groups",
        lambda n: Queue(
            name="q", resource_groups=[{"resources": [x], "flavors": ["f"]} for x in some(n)]
        ),
    ),
    "TOPOLOGY_LEVELS": ("levels", lambda n: Topology(name="t", levels=some(n))),
    "HIGHEST_TIER": ("tier", lambda n: HyperNode(name="h", tier=n)),
    "SLICE_LAYERS": ("pod_sets[0].slices", lambda n: pods(slices=[{"size": 1}] * n)),
    "POD_SETS": ("pod_sets", lambda n: Workload(name="w", pod_sets=[{"name": x} for x in some(n)])),
    "PODS_IN_A_GANG": ("pod_sets[0].count", lambda n: pods(count=n)),
    "SEARCH_STEPS": ("search_steps", lambda n: Policy(search_steps=n)),
    "EVICTION_COST": ("eviction_cost", lambda n: Workload(name="w", eviction_cost=n)),
}


@pytest.mark.parametrize("name", IN_AN_OBJECT)
def test_a_limit_on_an_object(stub, name):
    (field, make), limit = IN_AN_OBJECT[name], getattr(limits, name)
    [error] = stub.Apply(pb.ApplyRequest(events=upserts(make(limit), make(limit + 1)))).errors
    assert (error.index, error.field) == (1, field)
    assert str(int(limit)) in error.reason.message


def plan_of(*counts):
    specs = [gang(f"w{index}", pods=count) for index, count in enumerate(counts)]
    return pb.PlanRequest(workloads=specs)


IN_A_REQUEST = {
    "EVENTS_IN_A_BATCH": (
        "Apply",
        lambda n: pb.ApplyRequest(events=[{"delete": {"kind": "KIND_NODE", "name": "a"}}] * n),
    ),
    "WORKLOADS_IN_A_PLAN": ("PlanPlacement", lambda n: plan_of(*[1] * n)),
    "PODS_IN_A_PLAN": ("PlanPlacement", lambda n: plan_of(*[n // 5] * 4, n - n // 5 * 4)),
    "PAGE_SIZE": ("ListNodes", lambda n: pb.ListNodesRequest(page={"size": n})),
}


@pytest.mark.parametrize("name", IN_A_REQUEST)
def test_a_limit_on_a_request(stub, name):
    (method, make), limit = IN_A_REQUEST[name], getattr(limits, name)
    assert getattr(stub, method)(make(limit)).header.store_id
    with pytest.raises(Exception, match=f"(limit of|0 to) {limit}"):
        getattr(stub, method)(make(limit + 1))


def test_the_size_of_a_message(stub):
    request = pb.ListNodesRequest(names=["x" * (limits.MESSAGE_BYTES - 5)])
    assert request.ByteSize() == limits.MESSAGE_BYTES
    assert not stub.ListNodes(request).nodes
    request.names[0] += "x"
    with pytest.raises(Exception, match=f"larger than max.*{limits.MESSAGE_BYTES}"):
        stub.ListNodes(request)


def test_the_largest_gang_is_committed_read_and_watched(client):
    start = client.apply(*(node(f"n{i}", gpus=1000) for i in range(250)))
    standing = client.commit(client.plan(gang("w", pods=limits.PODS_IN_A_GANG, gpus=1)))
    assert sum(client.workload("w").workload.nodes.values()) == limits.PODS_IN_A_GANG
    assert next(client.watch(start)).admission == standing.admission


def test_a_plan_cannot_pass_the_size_of_a_gang_in_parts(stub):
    seats = [{"nodes": ["a"], "counts": [limits.PODS_IN_A_GANG]}] * 2
    plan = {"workload": "w", "outcome": "OUTCOME_PLACED", "assignments": seats}
    assert refusal(stub.Commit, pb.CommitRequest(plan=plan)) == (*PAST, "plan.assignments")


def test_the_kinds_of_resource(stub):
    nodes = [Node(name=x, allocatable={x: 1}) for x in some(limits.RESOURCE_KINDS + 1)]
    for batch in (nodes[:10], nodes[10:-1]):
        assert not stub.Apply(pb.ApplyRequest(events=upserts(*batch))).errors
    [error] = stub.Apply(pb.ApplyRequest(events=upserts(nodes[-1], nodes[0]))).errors
    assert (error.index, error.reason.code) == (0, "LIMIT_EXCEEDED")


@pytest.mark.parametrize("extra", [0, 1])
def test_only_so_many_refused_events_are_listed(stub, extra):
    events = [objects_pb2.Event()] * (limits.LISTED_IN_A_REPLY + extra)
    assert len(stub.Apply(pb.ApplyRequest(events=events)).errors) == limits.LISTED_IN_A_REPLY


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (Kind.KIND_TOPOLOGY, lambda name: Topology(name=name, levels=["rack"])),
        (Kind.KIND_FLAVOR, lambda name: Flavor(name=name)),
    ],
    ids=["topologies", "flavors"],
)
def test_the_number_of_objects(stub, kind, make):
    values = map(make, some(limits.OBJECTS[kind] + 1))
    [error] = stub.Apply(pb.ApplyRequest(events=upserts(*values))).errors
    assert (error.index, error.reason.code) == (limits.OBJECTS[kind], "LIMIT_EXCEEDED")


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """With the limits that take minutes or gigabytes to reach brought down."""
    counts = {"NODE": 3, "POD": 3, "WORKLOAD": 3, "QUEUE": 3, "SOURCES": 3}
    sizes = {"REPLACE_BYTES": 1000, "MESSAGE_BYTES": 100_000}
    folder = tmp_path_factory.mktemp("small")
    with capped(folder, store=f"sqlite:{folder}/db", **counts, **sizes) as server:
        yield server


@pytest.fixture
def few(small):
    with connect(small.address) as stub:
        yield stub
        for reply in list(stub.Dump(pb.DumpRequest())):
            stub.Apply(pb.ApplyRequest(events=deletions(reply.objects)))


@pytest.mark.parametrize("kind", [Node, Pod, Workload, Queue])
def test_a_full_cluster_takes_updates_and_swaps_but_no_more(few, kind):
    a, b, c, d = (kind(name=name) for name in "abcd")
    swap = [*deletions([wrapped(a)]), *upserts(d)]
    events = [*upserts(a, a, b, c, d, b), *swap, *upserts(a)]
    errors = few.Apply(pb.ApplyRequest(events=events)).errors
    assert [(e.index, e.reason.code) for e in errors] == [(i, "LIMIT_EXCEEDED") for i in (4, 8)]


def test_a_commit_cannot_bring_a_workload_too_many(few):
    few.Apply(pb.ApplyRequest(events=upserts(node("a"))))

    def commit(name):
        return few.PlanPlacement(pb.PlanRequest(workloads=[gang(name, gpus=1)], commit=True))

    assert all(commit(name).standings for name in "abc")
    assert refusal(commit, "d")[:2] == PAST


def test_a_commit_whose_reply_could_not_be_sent_is_not_made(few):
    few.Apply(pb.ApplyRequest(events=upserts(node("a"))))
    spec = gang("w", gpus=1)
    spec.pod_sets[0].tolerations.extend([objects_pb2.Toleration(key="k" * 92)] * 1024)
    spec.pod_sets[0].name = "p" * 500
    request = pb.PlanRequest(workloads=[spec], commit=True)
    request.workloads[0].aliases.extend(["a" * 500] * 2)
    assert request.ByteSize() < 100_000
    assert refusal(few.PlanPlacement, request)[:2] == PAST
    assert not few.ListStandings(pb.ListStandingsRequest()).standings


def test_the_size_of_a_replace(few):
    def of_size(size):
        padded = (node("a", labels={"k": "v" * n, "l": "v" * 500}) for n in range(512))
        shell = {"sequence": 1, "kinds": [Kind.KIND_NODE], "last": True}
        measure = pb.SyncRequest.Replace
        return next(n for n in padded if measure(objects=[wrapped(n)], **shell).ByteSize() == size)

    assert refusal(RawSync(few, "s").chunk, 1, of_size(1001), last=True) == (*PAST, "replace")
    assert refusal(RawSync(few, "s").chunk, 1, *map(node, "abcd"), last=True)[:2] == PAST
    stream = RawSync(few, "s")
    assert stream.chunk(1, of_size(1000), last=True).sequence == 1
    stream.close()


def test_only_a_source_that_is_spent_gives_up_its_place(small, few):
    owner = RawSync(few, "owner")
    owner.send(1, node("a"))
    owner.close()
    RawSync(few, "promiser", max_silence={"seconds": 3600}).close()
    for index in range(5):
        RawSync(few, f"passer-{index}").close()
    still_open = RawSync(few, "open")
    assert refusal(RawSync, few, "fourth") == (*PAST, "open.source")
    still_open.send(1, node("b"))
    retiring = RawSync(few, "owner")
    retiring.chunk(2, last=True)
    retiring.close()
    RawSync(few, "fourth").close()
    small.kill()
    small.start()
    few.GetStatus(pb.GetStatusRequest(), wait_for_ready=True)
    assert [RawSync(few, name).opened.sequence for name in ("open", "owner")] == [1, 0]
    RawSync(few, "promiser").close()
