"""get, explain, what-if and check, which answer alike from files and from a service."""

import pytest

from tests.cli.support import CLUSTER, EXAMPLES, WAITING, Rackwise, listed, native, node, seats
from tests.servers import Server


@pytest.fixture(params=["files", "service"], scope="module")
def ask(request, tmp_path_factory):
    if request.param == "files":
        yield Rackwise("-f", CLUSTER, "-f", WAITING)
        return
    with Server(tmp_path_factory.mktemp("server")) as server:
        served = Rackwise("--server", server.address)
        served("apply", "-f", CLUSTER, "-f", WAITING)
        yield served


ANSWERS = {
    "get topology": ("rack-a2 4 nodes, 12/32 nvidia.com/gpu used, 12 free", None),
    "get topology --depth 1": ("block-b 16 nodes", "rack-"),
    "get topology --under block-b": ("rack-b4", "rack-a1"),
    "get nodes": ("gpu-a2-4 cordoned block-a/rack-a2 0/8 0/192 0/2Ti -", None),
    "get nodes --under datacenter:block-a/rack-a1": ("production/chat-serving", "gpu-a2"),
    "get queues": ("research 5 2 h100 nvidia.com/gpu 136 96 40", None),
    "get workloads -n production": ("embeddings running production 1000 3/3", "research"),
    "get workloads --state pending": ("distill pending research 10 0/7", "running"),
    "get workloads --queue research": ("research/ablation", "production"),
    "explain research/distill": ("[FRAGMENTED]", None),
    "explain research/scaling-study": ("96 needed, 76 available", None),
    "explain production/wide-eval": ("would fit now: 4 of 5 pods", None),
    "explain research/ablation": ("its nodes: gpu-a4-1, gpu-a4-2, gpu-a4-3", "would fit"),
    "what-if --drain-domain rack-a1": ("chat-serving: placed, 4 pods on 4 nodes in rack-b4", None),
    "check": ("Found no problems.", None),
}


@pytest.mark.parametrize("question", ANSWERS)
def test_text(ask, question):
    present, absent = ANSWERS[question]
    text = " ".join(ask(*question.split()).stdout.split())
    assert present in text
    assert absent is None or absent not in text


def test_json(ask):
    assert len(ask.json("get", "nodes")["nodes"]) == 32
    assert ask.json("explain", "research/distill")["largestFit"] == 5
    assert ask.json("check") == {"problems": []}
    answer = ask.json("what-if", "--change", EXAMPLES / "job-fits.yaml")
    assert [set(seats(plan)) for plan in answer["started"]] == [{f"gpu-b4-{n}" for n in "1234"}]
    assert len(answer["waiting"]) == 3
    assert "production/retrain-ranker" not in ask.workloads()


def test_a_list_runs_over_pages(rackwise):
    data = listed(*(node(f"n{i}") for i in range(1201)))
    assert len(rackwise("get", "nodes", "-f", "-", input=data).stdout.splitlines()) == 1202


def test_a_name_that_two_domains_share_is_not_guessed(rackwise):
    nodes = [node(block, block=block, rack="r1") for block in "ab"]
    data = listed(native("Topology", "t", levels=["block", "rack"]), *nodes)
    result = rackwise("what-if", "--drain-domain", "r1", "-f", "-", input=data, status=2)
    assert "t:a/r1, t:b/r1" in result.stderr


def test_check_exits_1_on_a_problem(rackwise):
    data = listed(node("a"), native("HyperNode", "leaf", tier=1, nodes=["a", "gone"]))
    (line,) = rackwise("check", "-f", "-", input=data, status=1).stdout.splitlines()
    assert line.startswith("HyperNode leaf: ")
    assert line.endswith("[DANGLING]")


def test_queues_in_a_cycle_are_listed(rackwise):
    data = listed(native("Queue", "a", parent="b"), native("Queue", "b", parent="a"))
    lines = rackwise("get", "queues", "-f", "-", input=data).stdout.splitlines()
    assert {"a", "b"} <= {line.split()[0] for line in lines}
