import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rackwise
from rackwise import DecisionKind, Outcome, Topology
from rackwise.v1 import scheduler_pb2 as pb
from tests.programs import require
from tests.service.support import PATIENCE, RawSync, capped, connect, gang, node, refusal, upserts


@pytest.mark.parametrize("in_one_step", [False, True], ids=["Commit", "plan with commit"])
def test_of_many_plans_for_one_room_exactly_one_commits(client, in_one_step):
    client.apply(node("a"), node("b"))
    together = threading.Barrier(8)

    def race(index):
        spec = gang(f"w{index}", pods=2)
        plan = client.plan(spec)
        assert plan.outcome == Outcome.OUTCOME_PLACED
        together.wait(PATIENCE)
        try:
            if in_one_step:
                return client.plan(spec, commit=True, preempt=True).reason.code
            return client.commit(plan) and "FITS"
        except rackwise.Conflict as conflict:
            return conflict.reason

    with ThreadPoolExecutor(8) as pool:
        outcomes = sorted(pool.map(race, range(8)))
    assert outcomes == ["FITS", *["NO_ROOM" if in_one_step else "ROOM_TAKEN"] * 7]
    assert len(client.standings().standings) == 1


def test_a_retry_gets_the_first_result_and_changes_nothing(client, stub):
    client.apply(node("a"))
    request = pb.CommitRequest(plan=client.plan(gang("w")), request_id="commit-once")
    first = stub.Commit(request)
    client.release(first.standing)
    assert stub.Commit(request) == first
    assert not client.standings().standings
    request.bind_within.seconds = 5
    assert refusal(stub.Commit, request) == ("INVALID_ARGUMENT", "INVALID", "request_id")


def test_a_late_retry_of_an_apply_does_not_undo_what_followed(client, stub):
    request = pb.ApplyRequest(events=upserts(node("a")), request_id="apply-once")
    first = stub.Apply(request)
    client.delete(rackwise.Node, "a")
    assert stub.Apply(request) == first
    assert not list(client.nodes())


def test_a_repeated_release_leaves_a_later_admission_alone(client):
    client.apply(node("a"), gang("w"))
    first = client.commit(client.plan("w"))
    assert [client.release(first), client.release(first)] == [True, False]
    second = client.commit(client.plan("w"))
    assert not client.release(first)
    assert list(client.standings().standings) == [second]


@pytest.mark.parametrize(
    ("method", "fields", "expected"),
    [
        ("PlanPlacement", {}, ("INVALID_ARGUMENT", "INVALID", "workloads")),
        ("PlanPlacement", {"names": ["nobody"]}, ("NOT_FOUND", "NOT_FOUND", "names[0]")),
        (
            "PlanPlacement",
            {"workloads": [gang("w")], "supposed": upserts(node("a")), "commit": True},
            ("INVALID_ARGUMENT", "INVALID", "commit"),
        ),
        (
            "PlanPreemption",
            {"workloads": [gang("w")], "supposed": upserts(node("a", -1))},
            ("INVALID_ARGUMENT", "INVALID", "supposed[0].allocatable[gpu]"),
        ),
        ("Commit", {}, ("INVALID_ARGUMENT", "INVALID", "plan.workload")),
        (
            "Release",
            {"workload": "w", "id": "1.0", "action": 1},
            ("INVALID_ARGUMENT", "INVALID", "all"),
        ),
        ("ListDomains", {"page": {"token": "x"}}, ("INVALID_ARGUMENT", "INVALID", "page.token")),
    ],
)
def test_an_error_has_a_code_a_reason_and_a_field(stub, method, fields, expected):
    kind = pb.DESCRIPTOR.services_by_name["Scheduler"].methods_by_name[method].input_type
    assert refusal(getattr(stub, method), getattr(pb, kind.name)(**fields)) == expected


def test_a_watch_resumes_within_a_revision_and_goes_on_live(client):
    start = client.apply(node("a", gpus=2000))
    client.plan_many([gang(f"w{i}", gpus=1) for i in range(600)], commit=True)
    watch = client.watch(start)
    seen = list(islice(watch, 600))
    assert [d.workload for d in seen] == [f"default/w{i}" for i in range(600)]
    assert {d.position.revision for d in seen} == {start.revision + 1}
    assert list(islice(client.watch(seen[549].position), 50)) == seen[550:]
    client.release("w7")
    live = next(watch)
    assert (live.kind, live.workload) == (DecisionKind.DECISION_KIND_RELEASED, "default/w7")


@pytest.mark.parametrize("fields", [{"store_id": "another"}, {"after_revision": 10**12}])
def test_a_position_in_another_store_is_lost(stub, fields):
    replies = stub.WatchDecisions(pb.WatchDecisionsRequest(**fields))
    assert refusal(next, replies)[:2] == ("OUT_OF_RANGE", "POSITION_LOST")


def test_a_watcher_too_far_behind_lists_again_also_after_a_restart(tmp_path):
    server = capped(tmp_path, store=f"sqlite:{tmp_path}/db", MOST_DECISIONS=20, MOST_RECEIPTS=20)
    with server, server.client(timeout=PATIENCE) as client:
        start = client.apply(node("a", gpus=100))
        for index in range(40):
            client.plan(gang(f"w{index}", gpus=1), commit=True)
        for restart in (False, True):
            if restart:
                server.kill()
                server.start()
            with pytest.raises(rackwise.WatchExpired):
                next(client.watch(start))
            assert next(client.watch(start.revision + 30)).workload == "default/w30"
        listed = client.standings()
        client.release("w0")
        assert len(listed.standings) == 40
        assert next(client.watch(listed.header)).workload == "default/w0"


def test_a_plan_waits_for_its_revision(client, stub):
    revision = client.status().header.revision
    request = pb.PlanRequest(workloads=[gang("w")], min_revision=revision + 1)
    waiting = stub.PlanPlacement.future(request, timeout=PATIENCE)
    assert refusal(stub.PlanPlacement, request, timeout=0.3)[0] == "DEADLINE_EXCEEDED"
    client.apply(node("a"))
    assert waiting.result().plans[0].outcome == Outcome.OUTCOME_PLACED


@pytest.mark.parametrize("restored", [False, True], ids=["another store", "a restored store"])
def test_a_revision_that_will_never_come_is_not_waited_for(client, stub, restored):
    header = client.status().header
    metadata = [("rackwise-store-id", header.store_id if restored else "another")]
    request = pb.ListNodesRequest(min_revision=header.revision + 100)
    assert stub.ListNodes(request, metadata=metadata, timeout=PATIENCE).header == header


@pytest.mark.parametrize(
    ("method", "field"),
    [
        ("ListNodes", "nodes"),
        ("ListDomains", "domains"),
        ("ListQueues", "queues"),
        ("ListWorkloads", "workloads"),
        ("ListStandings", "standings"),
        ("ListProblems", "problems"),
    ],
)
def test_pages_make_up_the_whole_list(client, stub, method, field):
    client.apply(Topology(name="racks", levels=["rack"]))
    for i in range(7):
        dangling = rackwise.HyperNode(name=f"h{i}", tier=2, children=[f"missing-{i}"])
        client.apply(
            node(f"n{i}", labels={"rack": f"r{i}"}), rackwise.Queue(name=f"q{i}"), dangling
        )
        client.plan(gang(f"w{i}"), commit=True)
    call, request = getattr(stub, method), getattr(pb, f"{method}Request")
    whole, pages, token = list(getattr(call(request()), field)), [], ""
    while not pages or token:
        reply = call(request(page={"size": 3, "token": token}))
        pages.append(getattr(reply, field))
        token = reply.next_page_token
    assert len(whole) >= 7 and max(map(len, pages)) == 3
    assert [item for page in pages for item in page] == whole


def test_a_page_follows_on_though_earlier_entries_went(client, stub):
    client.apply(*map(node, "abcd"))
    token = stub.ListNodes(pb.ListNodesRequest(page={"size": 2})).next_page_token
    client.delete(rackwise.Node, "a")
    rest = stub.ListNodes(pb.ListNodesRequest(page={"token": token})).nodes
    assert [status.node.name for status in rest] == ["c", "d"]


def test_grpcurl_finds_its_way_by_reflection(shared_server, client):
    def grpcurl(*arguments, data="{}"):
        flags = ["-plaintext", *([] if arguments == ("list",) else ["-d", data])]
        command = [require("grpcurl"), *flags, shared_server.address, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert {"rackwise.v1.Scheduler", "grpc.health.v1.Health"} < set(grpcurl("list").split())
    assert json.loads(grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    grpcurl("rackwise.v1.Scheduler/Apply", data='{"events": [{"upsert": {"node": {"name": "a"}}}]}')
    assert [status.node.name for status in client.nodes()] == ["a"]


def test_sigterm_ends_open_streams_and_loses_nothing(tmp_path):
    server = capped(tmp_path, store=f"sqlite:{tmp_path}/db")
    with server, connect(server.address) as stub, grpc.insecure_channel(server.address) as channel:
        stream = RawSync(stub, "inventory")
        stream.send(1, node("a"))
        stream.chunk(2, node("never"))
        waiting = stub.ListNodes.future(pb.ListNodesRequest(min_revision=99))
        watch = stub.WatchDecisions(pb.WatchDecisionsRequest())
        next(watch)
        check = health_pb2.HealthCheckRequest(service="rackwise.v1.Scheduler")
        health = health_pb2_grpc.HealthStub(channel).Watch(check)
        assert next(health).status == health_pb2.HealthCheckResponse.SERVING
        server.process.terminate()
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        health.cancel()
        for end in (lambda: next(stream.replies), lambda: next(watch), waiting.result):
            assert refusal(end)[:2] == ("UNAVAILABLE", "SHUTTING_DOWN")
        assert server.process.wait(PATIENCE) == 0
        assert {json.loads(line)["level"] for line in server.log().splitlines()} == {"info"}
        with server.start().client() as client:
            assert [status.node.name for status in client.nodes()] == ["a"]
