"""A caller with a read token may ask for much, and must not keep the others waiting."""

import asyncio
import threading

import grpc
import pytest

from rackwise import Level, PodSet, Topology, TopologyRequest, Workload
from rackwise.v1 import scheduler_pb2 as pb
from rackwise_server.model.objects import Policy
from rackwise_server.placement.budget import AbandonedError, CallBudget
from rackwise_server.service.offline import Offline
from rackwise_server.service.plans import PlanCall
from rackwise_server.service.reader import Reader
from rackwise_server.service.service import Service
from rackwise_server.store import open_journal
from rackwise_server.wire import limits
from tests.servers import Server, eventually
from tests.service.support import PATIENCE, connect, gang, node, refusal, upserts, wrapped

READ, WRITE = "read-0123456789abcdef", "write-0123456789abcdef"
AS_READER = [("authorization", f"Bearer {READ}")]
RACK = TopologyRequest(required=Level(label="rack"))
CLUSTER = [
    Topology(name="t", levels=["rack"]),
    *(node(f"n{i}", labels={"rack": f"r{i // 100}", "zone": "a", "size": "8"}) for i in range(400)),
    *(
        gang(f"low-{i}", gpus=4, running={"seats": [{"node": f"n{i // 2}", "count": 1}]})
        for i in range(800)
    ),
]
HUGE = [gang(f"w{i}", pods=50 + i % 50, priority=9, topology=RACK) for i in range(500)]


def placing(**fields):
    spec = Workload(name="w", pod_sets=[PodSet(**{"count": 1, **fields})])
    return PlanCall(pb.PlanRequest(workloads=[spec]), victims=False)


@pytest.fixture(scope="module")
def view():
    view = Offline(map(wrapped, CLUSTER)).reader.view
    placing(node_selector={"zone": "a", "size": "8"}).respond(view, 0, CallBudget(1000))
    return view


def requiring(*requirements, terms=1):
    return {"node_affinity": [{"match_expressions": requirements}] * terms}


ZONE = {"key": "zone", "operator": "In", "values": ["a"]}
LARGER = {"key": "size", "operator": "Gt", "values": ["1"]}


@pytest.mark.parametrize(
    ("fields", "quick"),
    [
        pytest.param({}, True, id="plain"),
        pytest.param({"node_selector": {"zone": "a"}}, True, id="a label in use"),
        pytest.param(requiring(ZONE), True, id="one requirement"),
        pytest.param({"node_selector": {"unseen": "a"}}, False, id="a label not in use"),
        pytest.param(requiring(*[ZONE] * 40), False, id="many requirements"),
        pytest.param(requiring(ZONE, terms=40), False, id="many terms"),
        pytest.param(requiring(ZONE | {"values": ["a"] * 40}), False, id="many values"),
        pytest.param(requiring(LARGER), False, id="a comparison"),
        pytest.param({"tolerations": [{"key": "k"}] * 40}, False, id="many tolerations"),
        pytest.param({"count": 5000}, False, id="many pods"),
    ],
)
def test_only_a_plan_of_known_small_cost_runs_on_the_event_loop(view, fields, quick):
    assert placing(**fields).is_quick(view.snapshot) is quick


def test_keys_that_no_node_has_neither_build_nor_push_out_a_column(view):
    absent = [{"key": f"k{i}", "operator": "DoesNotExist"} for i in range(1024)]
    [plan] = placing(**requiring(*absent, terms=4)).respond(view, 0, CallBudget(1000)).plans
    assert plan.reason.code == "FITS"
    assert view.snapshot.fleet.has_column(("label", "zone"))
    assert not view.snapshot.fleet.has_column(("label", "k1023"))


def what_if(view, budget, specs=HUGE):
    return Reader(view, 0, budget).what_if(pb.WhatIfRequest(changes=upserts(*specs)))


def plan_many(view, budget, specs=HUGE):
    call = PlanCall(pb.PlanRequest(workloads=specs, independent=True), victims=True)
    return call.respond(view, 0, budget)


def test_the_plans_of_a_call_share_one_budget(view):
    first, *_, last = plan_many(view, CallBudget(5000), HUGE[:1] * 40).plans
    assert not first.incomplete
    assert last.incomplete and len(last.victims) == len(first.victims)


def test_a_what_if_that_is_out_of_steps_says_so_and_still_answers_what_was_asked():
    waiting = Offline(map(wrapped, [*CLUSTER, *HUGE[1:12]])).reader.view
    assert not what_if(waiting, CallBudget(Policy().search_steps), HUGE[:1]).truncated
    cut = what_if(waiting, CallBudget(10), HUGE[:1])
    assert cut.truncated and "default/w0" in [plan.workload for plan in cut.started]


@pytest.mark.parametrize("ask", [what_if, plan_many])
def test_a_search_stops_once_its_caller_has_gone(view, ask):
    begun, outcomes = threading.Event(), []

    def job(budget):
        begun.set()
        try:
            outcomes.append(ask(view, budget))
        except AbandonedError as error:
            outcomes.append(error)

    async def call_and_leave():
        service = Service(open_journal("memory"))
        call = asyncio.create_task(service.work(job))
        await asyncio.to_thread(begun.wait)
        call.cancel()
        await asyncio.to_thread(eventually, lambda: not service.is_working, PATIENCE)
        service.close()

    asyncio.run(call_and_leave())
    assert [type(outcome) for outcome in outcomes] == [AbandonedError]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("readers")
    (tokens := folder / "tokens").write_text(f"read {READ}\nwrite {WRITE}\n")
    with Server(folder, "--token-file", tokens) as server, server.client(token=WRITE) as client:
        client.apply(*CLUSTER, timeout=PATIENCE)
        yield server


def test_a_what_if_has_the_limit_of_a_plan_on_its_pods(server):
    changes = upserts(*(gang(f"w{i}", pods=limits.PODS_IN_A_GANG) for i in range(5)))
    with connect(server.address) as stub:
        refused = refusal(stub.WhatIf, pb.WhatIfRequest(changes=changes), metadata=AS_READER)
    assert refused[1:] == ("LIMIT_EXCEEDED", "changes")


def test_readers_keep_no_scheduler_waiting(server):
    with connect(server.address) as stub, server.client(token=WRITE, timeout=PATIENCE) as client:
        asks = [
            (stub.WhatIf, pb.WhatIfRequest(changes=upserts(*HUGE))),
            (stub.PlanPreemption, pb.PlanRequest(workloads=HUGE * 2, independent=True)),
        ]
        calls = [ask.future(request, metadata=AS_READER) for ask, request in asks * 3]
        for spec in HUGE[:3]:
            assert client.plan(spec, preempt=True).victims
            assert client.explain("low-0").reason.code == "RUNNING"
        assert not any(call.done() for call in calls)
        for call in calls:
            call.cancel()
        small = stub.WhatIf.future(pb.WhatIfRequest(), metadata=AS_READER, timeout=PATIENCE)
        assert small.code() is grpc.StatusCode.OK
    assert "Traceback" not in server.log()
