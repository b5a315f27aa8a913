from datetime import datetime, timedelta
from pathlib import Path

import pytest

from rackwise import HyperNode, LocalQueue, Mode, Node, Pod, Policy, Workload
from tests.admin.clusters import GPU, gang, hardware, node, queue, running
from tests.admin.support import manifests, nodes_of, refusal
from tests.servers import eventually

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture
def busy(site):
    """`urgent` holds a1, where `low` is being evicted; `ours` runs and `later` waits."""
    site.apply(
        *hardware(),
        node("b2-2", "b", "b2", cordoned=True),
        queue("red", 32),
        queue("blue", 24),
        running("low", "a1-1", "a1-2", queue="red", gpus=4),
        running("big", "a2-1", "a2-2", "b1-1", "b1-2", queue="blue", namespace="lab"),
        LocalQueue(name="stray", queue="lost"),
        Node(name="bare"),
        gang("ours", 1, queue="red", priority=20, pod_set={"node_selector": {"rack": "b2"}}),
    )
    site.until("ours", "running")
    site.apply(gang("urgent", 2, within="rack", queue="red", priority=9))
    site.until("urgent", "holding")
    site.apply(gang("later", 3, within="rack", queue="red"))
    return site


def key_of(item):
    if "ref" in item:
        return "/".join(item["ref"]["path"])
    return item.get("name") or item.get("workload") or item["object"]["name"]


def test_filters(busy):
    cases = [
        ("topology", {}, ["", "a", "a/a1", "a/a2", "b", "b/b1", "b/b2"]),
        ("topology", {"depth": 1}, ["", "a", "b"]),
        ("topology", {"path": "b"}, ["b", "b/b1", "b/b2"]),
        ("topology", {"tree": "datacenter", "path": "b", "depth": 0}, ["b"]),
        ("nodes", {"path": ["b", "b1"]}, ["b1-1", "b1-2"]),
        ("nodes", {"name": ["b2-1", "a1-1", "lost"]}, ["a1-1", "b2-1"]),
        ("queues", {}, ["all", "blue", "red"]),
        ("queues", {"search": "LU"}, ["blue"]),
        ("workloads", {"namespace": "lab"}, ["lab/big"]),
        ("workloads", {"queue": "red", "state": "running"}, ["default/ours"]),
        ("workloads", {"state": ["pending", "holding"]}, ["default/later", "default/urgent"]),
        ("workloads", {"search": "/l"}, ["default/later", "default/low"]),
        ("holds", {}, ["default/urgent"]),
        ("holds", {"queue": "blue"}, []),
        ("decisions", {"page_size": 3}, ["default/urgent", "default/low", "default/ours"]),
        ("decisions", {"page_size": 1, "kind": "evicting"}, ["default/low"]),
        ("decisions", {"page_size": 1, "workload": "ours"}, ["default/ours"]),
        ("problems", {"code": "DANGLING"}, ["default/stray"]),
    ]
    revision = busy.grpc.status().header.revision
    for route, parameters, expected in cases:
        reply = busy.get(f"/v1/{route}", **parameters)
        items = reply["domains" if route == "topology" else route]
        assert [key_of(item) for item in items] == expected, (route, parameters)
        assert reply["header"]["revision"] == revision


@pytest.mark.parametrize("route", ["topology", "nodes", "queues", "workloads", "problems"])
def test_pages_add_up_to_the_list(busy, route):
    field = "domains" if route == "topology" else route
    whole, pages = busy.get(f"/v1/{route}")[field], [busy.get(f"/v1/{route}", page_size=1)]
    while token := pages[-1]["next_page_token"]:
        pages.append(busy.get(f"/v1/{route}", page_size=1, page_token=token))
    assert len(whole) > 1
    assert [list(map(key_of, page[field])) for page in pages] == [[key_of(i)] for i in whole]


def test_new_decisions_do_not_shift_a_page(busy):
    first = busy.get("/v1/decisions", page_size=1)
    busy.grpc.release("low")
    second = busy.get("/v1/decisions", page_size=2, page_token=first["next_page_token"])
    kinds = [each["kind"] for each in first["decisions"] + second["decisions"]]
    assert kinds == ["held", "evicting", "admitted"]
    assert second["decisions"][0]["eviction"]["preemptor"] == "default/urgent"


def test_the_numbers(busy):
    [block] = busy.get("/v1/topology", path="b", depth=0)["domains"]
    assert (block["level"], block["node_count"]) == ("block", 4)
    assert [block[column][GPU] for column in ("allocatable", "used", "free")] == [32, 24, 0]

    [held] = busy.get("/v1/nodes", name="a1-1")["nodes"]
    assert (held["used"][GPU], held["held"][GPU]) == (4, 8)
    assert held["workloads"] == ["default/low", "default/urgent"]
    assert held["domain"] == {"tree": "datacenter", "path": ["a", "a1"]}

    _, blue, red = busy.get("/v1/queues")["queues"]
    assert [blue["quotas"][0][column] for column in ("share", "used", "borrowed")] == [24, 32, 8]
    assert blue["dominant_share"] == pytest.approx(8 / 56)
    assert red["quotas"][0]["held"] == 16
    assert red["waiting_order"] == ["default/urgent", "default/later"]

    [hold] = busy.get("/v1/holds")["holds"]
    assert (nodes_of(hold), hold["victims"]) == (["a1-1", "a1-2"], ["default/low"])


def test_a_workload_has_its_story(busy):
    busy.grpc.release("low")
    workload = busy.until("urgent", "running")
    assert [line["kind"] for line in workload["story"]] == ["held", "admitted"]
    assert (workload["nodes"], workload["mode"]) == ({"a1-1": 1, "a1-2": 1}, "queued")
    assert busy.get("/v1/workloads", search="urgent")["workloads"] == [workload]


def test_common_ancestor(site):
    site.apply(*hardware())
    for other, path in (("a1-2", ["a", "a1"]), ("a2-1", ["a"]), ("b1-1", [])):
        reply = site.get("/v1/common-ancestor", node=["a1-1", other])
        assert reply["domain"]["ref"] == {"tree": "datacenter", "path": path}
    site.apply(HyperNode(name="leaf", tier=1, nodes=["a1-1", "b1-1"]))
    reply = site.get("/v1/common-ancestor", node=["a1-1", "b1-1"], tree="hypernodes")
    assert reply["domain"]["ref"]["path"] == ["leaf"]


@pytest.mark.parametrize("name", ["..", "a b?c#d&e=%2F+", "<b>\"'\\", "机架 🙂"])
def test_any_printable_name_can_be_asked_for(site, name):
    site.apply(hardware()[0], node(name, f"x/{name}", name), running(name, name, namespace=name))
    [found] = site.get("/v1/nodes", path=[f"x/{name}", name], name=name)["nodes"]
    [workload] = found["workloads"]
    assert site.get("/v1/workload", name=workload)["workload"]["nodes"] == {name: 1}
    assert site.rest.explain(workload)["state"] == "running"


def test_large_amounts_stay_exact_numbers(site):
    size = 2**60 + 1
    site.apply(Node(name="n", allocatable={"x": size}), Pod(name="p", node="n", requests={"x": 1}))
    assert site.get("/v1/topology")["domains"][0]["free"] == {"x": size - 1}


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("/v1/topology?tree=x", (404, "NOT_FOUND", "tree")),
        ("/v1/topology?path=x", (404, "NOT_FOUND", "path")),
        ("/v1/topology?depth=-1", (400, "INVALID", "depth")),
        ("/v1/topology?page_token=x", (400, "INVALID", "page_token")),
        ("/v1/decisions?page_token=x", (400, "INVALID", "page_token")),
        ("/v1/decisions?since=2026-03-01T03:00", (400, "INVALID", "since")),
        ("/v1/workloads?order=turn&page_token=x", (400, "INVALID", "page_token")),
        ("/v1/nodes?page_size=5001", (400, "INVALID", "page_size")),
        ("/v1/workloads?state=asleep", (400, "INVALID", "state[0]")),
        ("/v1/workloads?status=running", (400, "INVALID", "status")),
        ("/v1/workload?name=x", (404, "NOT_FOUND", "name")),
        ("/v1/workload", (400, "INVALID", "name")),
        ("/v1/common-ancestor?node=x", (404, "NOT_FOUND", "node")),
        ("/v1/forecasts?workload=x", (404, "NOT_FOUND", "workload")),
        ("/v1/nothing", (404, "NOT_FOUND", "")),
        ("/assets/%2e%2e/app.py", (404, "NOT_FOUND", "")),
        ("/assets/%00", (404, "NOT_FOUND", "")),
        ("/v1/plan", (405, "INVALID", "")),
    ],
)
def test_a_refusal_names_the_parameter(site, address, expected):
    assert refusal(site.http.get(address)) == expected


def test_a_dry_run_plans_in_turn_and_changes_nothing(site):
    before = site.apply(*hardware(1, 1, 2), running("old", "a1-1", "a1-2"), gang("waits", 1))
    text = manifests(gang("second", 2, priority=5), gang("first", 2, priority=9))
    reply = site.post("/v1/plan", content=text)
    outcomes = [(plan["workload"], plan["outcome"]) for plan in reply["plans"]]
    assert outcomes == [("default/first", "preempt"), ("default/second", "pending")]
    assert reply["plans"][0]["victims"][0]["workload"] == "default/old"
    assert site.grpc.status().header.revision == reply["header"]["revision"] == before.revision


def test_a_dry_run_takes_a_strategy(site):
    site.apply(*hardware())
    for strategy, nodes in (("best_fit", 1), ("spread", 2)):
        text = manifests(gang("job", 2, gpus=4))
        [plan] = site.post("/v1/plan", content=text, params={"strategy": strategy})["plans"]
        assert len(nodes_of(plan)) == nodes


@pytest.mark.parametrize("dialect", ["kueue", "volcano"])
def test_a_dry_run_supposes_the_other_objects(site, dialect):
    files = [(SAMPLES / f"{dialect}-{part}.yaml").read_text() for part in ("cluster", "job")]
    unknown = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}}"
    reply = site.post("/v1/plan", content="\n---\n".join([*files, unknown]))
    assert any(nodes_of(plan) for plan in reply["plans"])
    assert any("ConfigMap" in note for note in reply["notes"])
    assert site.get("/v1/nodes")["nodes"] == []


def test_a_path_is_only_text(site, tmp_path):
    (file := tmp_path / "job.yaml").write_text(manifests(gang("secret", 1)))
    for text in (str(file), str(tmp_path), "-", f"Include {file}\nSwitchName=s Nodes=n1", ""):
        response = site.http.post("/v1/plan", content=text)
        assert refusal(response) == (400, "INVALID", "manifests"), text
        assert "secret" not in response.text


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b"\xff",
        b"[" * 100_000,
        b'{"drain_nodes": ["\\ud800"]}',
        b'{"manifests": "\\ud800: 1"}',
        b'{"\\ud800": 1}',
    ],
    ids=range(8),
)
def test_a_body_that_cannot_be_read(site, body):
    json = {"Content-Type": "application/json"}
    assert refusal(site.http.post("/v1/what-if", content=body, headers=json))[:2] == (
        400,
        "INVALID",
    )


@pytest.mark.parametrize("fair_sharing", [False, True])
def test_the_turns_are_those_in_which_the_cycle_starts_them(site, fair_sharing):
    queues = [queue("rich", 32), queue("poor", 0), queue("urgent", 0, priority=5)]
    jobs = [gang(q.name, 1, queue=q.name, priority=-len(q.name)) for q in queues]
    site.apply(Policy(name="policy", fair_sharing=fair_sharing), *queues, *jobs)
    site.apply(gang("asleep", 1, queue="rich", paused=True, priority=99))
    turns = [each["name"] for each in site.get("/v1/workloads", order="turn")["workloads"]]
    site.apply(*hardware())
    eventually(lambda: site.get("/v1/workloads", state="running")["total"] == 3)
    latest = site.get("/v1/decisions", kind="admitted", page_size=3)["decisions"]
    assert turns == [*(each["workload"] for each in reversed(latest)), "default/asleep"]


def test_decisions_by_time_and_queue(busy):
    [held] = busy.get("/v1/decisions", page_size=1)["decisions"]
    instant, tick = datetime.fromisoformat(held["time"]), timedelta(milliseconds=1)
    window = {"since": (instant - tick).isoformat(), "until": (instant + tick).isoformat()}
    for queue_name, kinds in (("all", ["held", "evicting"]), ("blue", [])):
        reply = busy.get("/v1/decisions", queue=queue_name, **window)
        assert ([each["kind"] for each in reply["decisions"]], reply["total"]) == (
            kinds,
            len(kinds),
        )


def test_a_node_lists_its_bare_pods_and_search_finds_them(site):
    pods = [Pod(name="Agent", node="n", requests={GPU: 1}), Pod(name="p", node="n", workload="w")]
    site.apply(node("n", "a", "a1"), Workload(name="w"), *pods)
    [found] = site.get("/v1/nodes")["nodes"]
    assert found["bare_pods"] == [{"name": "default/Agent", "requests": {GPU: 1}}]
    [match] = site.get("/v1/search", text="agent")["matches"]
    assert (match["kind"], match["node"], match["workload"]) == ("pod", "n", "")


def test_only_the_nodes_that_a_victim_leaves_are_named(site):
    site.apply(*hardware(1, 1, 3), gang("wide", 3, elastic=True, pod_set={"min_count": 1}))
    site.until("wide", "running")
    site.apply(gang("urgent", 1, priority=9, mode=Mode.MODE_CALLER))
    why = site.rest.explain("urgent")
    assert why["victim_nodes"] == {"default/wide": nodes_of(why["plan"])}
