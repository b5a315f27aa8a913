import pickle

import pytest

import rackwise
from rackwise import Kind, Node, Plan, Ranks, Standing, Workload
from rackwise.v1 import scheduler_pb2 as api
from tests.client.scripted import DOWN, Failure, header

case = pytest.param
NODE = Node(name="n")
UPSERT = rackwise.Event(upsert=rackwise.Object(node=NODE))
GANG = Workload(name="w")
RACK = rackwise.DomainRef(tree="t", path=["r"])
ADMITTED = Standing(workload="a/w", admission={"id": "adm"}, eviction={"id": "evi"})
GONE = {"workload": "a/w", "action": "ACTION_GONE"}
ANSWERS = {
    method.name: [getattr(api, method.output_type.name)()]
    for method in api.DESCRIPTOR.services_by_name["Scheduler"].methods
} | {
    "PlanPlacement": [api.PlanResponse(plans=[Plan()])],
    "PlanPreemption": [api.PlanResponse(plans=[Plan()])],
    "GetWorkload": [api.GetWorkloadResponse(workload={"standing": ADMITTED})],
}

# fmt: off
REQUESTS = [
    case(lambda c: c.apply(NODE, UPSERT.upsert, UPSERT), "Apply", {"events": [UPSERT] * 3},
         id="apply takes an object in any wrapping"),
    case(lambda c: c.delete(rackwise.HyperNode, "h", "u"), "Apply",
         {"events": [{"delete": {"kind": Kind.KIND_HYPER_NODE, "name": "h", "uid": "u"}}]},
         id="delete"),
    case(lambda c: c.plan("a/w", supposed=[NODE]), "PlanPlacement",
         {"names": ["a/w"], "supposed": [UPSERT]}, id="plan by name"),
    case(lambda c: c.plan(GANG, preempt=True, commit=True, bind_within=1.5), "PlanPreemption",
         {"workloads": [GANG], "commit": True, "bind_within": {"seconds": 1, "nanos": 5 * 10**8}},
         id="preempt and commit"),
    case(lambda c: c.plan_many(["a/w", GANG], independent=True), "PlanPlacement",
         {"names": ["a/w"], "workloads": [GANG], "independent": True}, id="plan many"),
    case(lambda c: c.commit(Plan(uid="u")), "Commit", {"plan": {"uid": "u"}}, id="commit"),
    case(lambda c: c.release(ADMITTED), "Release", {**GONE, "id": "adm", "all": True},
         id="release a standing"),
    case(lambda c: c.release("a/w", ranks={"main": [3]}), "Release",
         {**GONE, "id": "adm", "ranks": [Ranks(pod_set="main", ranks=[3])]},
         id="release looks the id up"),
    case(lambda c: c.release("a/w", "evi", pods=["a/p"], requeue=True), "Release",
         {**GONE, "action": "ACTION_REQUEUE", "id": "evi", "pods": ["a/p"]}, id="requeue pods"),
    case(lambda c: c.refuse_eviction("a/w", "evi"), "Release",
         {**GONE, "action": "ACTION_REFUSE_EVICTION", "id": "evi", "all": True}, id="refuse"),
    case(lambda c: c.repair("a/w", ["n"], commit=True), "Repair",
         {"workload": "a/w", "failed_nodes": ["n"], "commit": True}, id="repair"),
    case(lambda c: c.explain("a/w"), "Explain", {"workload": "a/w"}, id="explain"),
    case(lambda c: c.what_if(NODE, drain_domains=[RACK]), "WhatIf",
         {"changes": [UPSERT], "drain_domains": [RACK]}, id="what if"),
    case(lambda c: c.common_ancestor(["a", "b"]), "GetCommonAncestor", {"nodes": ["a", "b"]},
         id="common ancestor"),
    case(lambda c: list(c.domains(under=RACK, tier=0)), "ListDomains", {"under": RACK, "tier": 0},
         id="tier 0 is a filter"),
    case(lambda c: list(c.nodes(under=RACK, names=["n"])), "ListNodes",
         {"under": RACK, "names": ["n"]}, id="nodes by name"),
    case(lambda c: list(c.workloads(queue="q")), "ListWorkloads", {"queue": "q"}, id="workloads"),
    case(lambda c: list(c.queues()), "ListQueues", {}, id="queues"),
    case(lambda c: list(c.problems()), "ListProblems", {}, id="problems"),
]
# fmt: on


@pytest.mark.parametrize(("call", "method", "expected"), REQUESTS)
def test_request(serve, connect, call, method, expected):
    replica = serve(**ANSWERS)
    call(connect(replica))
    (request,) = replica.requests[method]
    if method in ("Apply", "Commit", "Release") or expected.get("commit"):
        assert request.request_id
        request.ClearField("request_id")
    assert request == type(request)(**expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        case(lambda c: c.apply([NODE]), "unpack", id="a list to apply"),
        case(lambda c: c.apply(NODE, Node(name="x" * (64 << 20))), "item 1", id="too large"),
        case(lambda c: c.delete(0, "n"), "not a kind", id="no kind"),
        case(lambda c: c.plan_many([GANG, "a/w"]), "names first", id="order would change"),
        case(lambda c: c.plan(GANG, bind_within=0), "bind_within", id="no time to bind"),
        case(lambda c: c.repair("a/w", "node"), "several names", id="a name for a list"),
        case(lambda c: list(c.nodes(names="node")), "several names", id="a node for a list"),
        case(lambda c: c.status(timeout=-1), "timeout", id="negative timeout"),
    ],
)
def test_bad_argument_sends_nothing(serve, connect, call, words):
    replica = serve(**ANSWERS)
    with pytest.raises((TypeError, ValueError), match=words):
        call(connect(replica))
    assert not replica.requests


def test_a_dry_repair_sees_the_clients_writes(serve, connect):
    written = header(7)
    replica = serve(
        Apply=[api.ApplyResponse(header=written)], Repair=[api.RepairResponse(header=written)]
    )
    client = connect(replica)
    client.apply(NODE)
    client.repair("a/w", ["n"])
    assert replica.requests["Repair"][0].min_revision == 7


def test_release_of_nothing_releases_nothing(serve, connect):
    replica = serve(GetWorkload=[Failure("NOT_FOUND")])
    client = connect(replica)
    assert client.release(ADMITTED, pods=[]) is False
    assert client.release(ADMITTED, ranks={}) is False
    assert client.release("a/gone") is False
    assert list(replica.requests) == ["GetWorkload"]


@pytest.mark.parametrize(
    ("count", "padding"), [case(4500, 0, id="many"), case(9, 600_000, id="large")]
)
def test_apply_splits_and_reports_refusals_by_their_place_in_the_input(
    serve, connect, count, padding
):
    def refuse_cordoned(request):
        places = [i for i, event in enumerate(request.events) if event.upsert.node.cordoned]
        return api.ApplyResponse(errors=[{"index": i, "field": "cordoned"} for i in places])

    replica = serve(Apply=[refuse_cordoned])
    bad = [1, count - 2]
    nodes = [Node(name=f"n{i}", uid="u" * padding, cordoned=i in bad) for i in range(count)]
    with pytest.raises(rackwise.EventsRefused, match=rf"\[{count - 2}\] cordoned") as caught:
        connect(replica).apply(*nodes)
    assert [error.index for error in pickle.loads(pickle.dumps(caught.value)).errors] == bad
    requests = replica.requests["Apply"]
    assert len({request.request_id for request in requests}) == len(requests) > 2
    assert [event.upsert.node for request in requests for event in request.events] == nodes


def test_messages_may_pass_the_usual_four_megabytes(serve, connect):
    replica = serve(PlanPlacement=[lambda r: api.PlanResponse(plans=[{"spec": r.workloads[0]}])])
    gang = Workload(name="w" * (6 << 20))
    assert connect(replica).plan(gang).spec == gang


def test_pages_are_joined_across_a_break(serve, connect):
    first = api.ListNodesResponse(nodes=[{"node": {"name": "a"}}], next_page_token="t")
    replica = serve(ListNodes=[first, DOWN, api.ListNodesResponse(nodes=[{"node": NODE}])])
    assert [status.node.name for status in connect(replica).nodes()] == ["a", "n"]
    assert [request.page.token for request in replica.requests["ListNodes"]] == ["", "t", "t"]


def test_standings_have_the_first_header_and_come_from_one_store(serve, connect):
    first = api.ListStandingsResponse(header=header(4), standings=[ADMITTED], next_page_token="t")
    last = api.ListStandingsResponse(header=header(9), standings=[ADMITTED])
    other = api.ListStandingsResponse(header=header(1, "other"))
    client = connect(serve(ListStandings=[first, last, first, other]))
    assert client.standings() == api.ListStandingsResponse(
        header=header(4), standings=[ADMITTED] * 2
    )
    with pytest.raises(rackwise.StoreReset):
        client.standings()


def test_dump_starts_over_after_a_break(serve, connect):
    part = api.DumpResponse(header=header(3), objects=[UPSERT.upsert])
    whole = connect(serve(Dump=[[part, DOWN], [part, part]])).dump()
    assert whole == api.DumpResponse(header=header(3), objects=[UPSERT.upsert] * 2)


@pytest.mark.parametrize(
    ("code", "reason", "expected"),
    [
        ("ABORTED", "NO_ROOM", rackwise.Conflict),
        ("INVALID_ARGUMENT", "BAD_COUNT", rackwise.InvalidRequest),
        ("NOT_FOUND", "NO_WORKLOAD", rackwise.NotFound),
        ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED", rackwise.RackwiseError),
        ("PERMISSION_DENIED", "READ_ONLY", rackwise.RackwiseError),
    ],
)
def test_final_error_is_typed_and_not_retried(serve, connect, code, reason, expected):
    replica = serve(Commit=[Failure(code, reason, {"field": "plan"})])
    with pytest.raises(expected, match="scripted failure") as caught:
        connect(replica).commit(Plan())
    error = caught.value
    assert (error.code.name, error.reason, error.field) == (code, reason, "plan")
    assert len(replica.requests["Commit"]) == 1
