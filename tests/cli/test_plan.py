import json

import pytest
import yaml

from tests.cli.support import CLUSTER, EXAMPLES, SAMPLES, gang, listed, native, node, seats

case = pytest.param
SPINE_2 = {f"gpu{number:03}": 1 for number in range(9, 17)}


def kueue_nodes(domain, pods, but=None):
    items = yaml.safe_load((SAMPLES / "kueue-cluster.yaml").read_text())["items"]
    nodes = [item["metadata"] for item in items if item["kind"] == "Node"]
    inside = [found["name"] for found in nodes if domain in found["labels"].values()]
    return {name: pods for name in inside if name[-4:] != but}


@pytest.fixture(params=["offline", "applied", "supposed"])
def plan(request, rackwise):
    """Plans a job on a cluster, in each of the ways in which the cluster can be given."""

    def plan(cluster, job):
        if request.param == "offline":
            return rackwise.json("plan", "-f", cluster, "-f", job)["decisions"]
        served = request.getfixturevalue("served")
        if request.param == "supposed":
            return served.json("plan", "-f", cluster, "-f", job)["decisions"]
        served("apply", "-f", cluster)
        return served.json("plan", "-f", job)["decisions"]

    return plan


@pytest.mark.parametrize(
    ("cluster", "job", "expected"),
    [
        case("kueue-cluster", "kueue-job", lambda: kueue_nodes("rack-b2", 1), id="Job"),
        case(
            "kueue-cluster", "kueue-jobset", lambda: kueue_nodes("block-b", 2, "ngtr"), id="JobSet"
        ),
        case("volcano-cluster", "volcano-job", lambda: SPINE_2, id="Volcano Job"),
    ],
)
def test_a_sample_gets_its_answer(plan, cluster, job, expected):
    (decision,) = plan(SAMPLES / f"{cluster}.yaml", SAMPLES / f"{job}.yaml")
    assert (decision["outcome"], decision["victims"]) == ("placed", [])
    assert seats(decision) == expected()


@pytest.mark.parametrize("conf", ["topology.conf", "topology-block.conf"])
def test_slurms_topology_gives_the_same_answer(plan, tmp_path, conf):
    cluster = yaml.safe_load((SAMPLES / "volcano-cluster.yaml").read_text())
    cluster["items"] = [item for item in cluster["items"] if item["kind"] != "HyperNode"]
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    (tmp_path / conf).write_text((SAMPLES / conf).read_text())
    (decision,) = plan(tmp_path, SAMPLES / "volcano-job.yaml")
    assert seats(decision) == SPINE_2


def test_an_example_preempts(plan):
    (decision,) = plan(CLUSTER, EXAMPLES / "job-preempts.yaml")
    assert decision["outcome"] == "preempt"
    assert decision["span"]["path"] == ["block-a"]
    assert decision["podSets"][0]["flavors"] == {"nvidia.com/gpu": "h100"}
    victims = {victim["workload"]: victim for victim in decision["victims"]}
    assert set(victims) == {"research/ablation", "research/sweep-lr"}
    assert not any("pods" in victim for victim in victims.values())
    assert decision["harm"] == decision["harmLowerBound"]
    assert decision["harm"]["size"] > 0 and not decision["incomplete"]


def test_workloads_go_by_priority_then_age(plan, tmp_path):
    cluster, jobs = tmp_path / "cluster.json", tmp_path / "jobs.json"
    cluster.write_text(listed(node("a"), node("b"), native("PriorityClass", "high", value=9)))
    jobs.write_text(
        listed(
            gang("later", createTime="2020-01-02T00:00:00Z"),
            gang("sooner", createTime="2020-01-01T00:00:00Z"),
            gang("urgent", createTime="2020-01-03T00:00:00Z", priorityClass="high"),
        )
    )
    assert [(found["workload"], found["outcome"]) for found in plan(cluster, jobs)] == [
        ("default/urgent", "placed"),
        ("default/sooner", "placed"),
        ("default/later", "pending"),
    ]


@pytest.mark.parametrize(
    ("job", "lines"),
    [
        case(
            "job-fits",
            ["placed, 4 pods on 4 nodes in rack-b4", "└── block-b", "└── gpu-b4-4  1 pod"],
            id="placed",
        ),
        case("job-preempts", ["preempt, 8 pods", "research/ablation (whole): "], id="preempt"),
        case("job-does-not-fit", ["long-context: pending", "[FRAGMENTED]"], id="pending"),
    ],
)
def test_text_is_the_same_wherever_the_cluster_is(rackwise, served, job, lines):
    job = EXAMPLES / f"{job}.yaml"
    text = rackwise("plan", "-f", CLUSTER, "-f", job).stdout
    assert [line for line in lines if line not in text] == []
    assert served("plan", "-f", CLUSTER, "-f", job).stdout == text
    served("apply", "-f", CLUSTER)
    assert served("plan", "-f", job).stdout == text


def test_a_large_gang_is_summed_up(rackwise):
    nodes = [node(f"n{i}", rack=f"r{i // 20}") for i in range(600)]
    data = listed(native("Topology", "t", levels=["rack"]), *nodes, gang("wide", 600))
    lines = rackwise("plan", "-f", "-", input=data).stdout.splitlines()
    assert "600 pods on 600 nodes" in lines[0]
    assert "18 more domains  360 pods on 360 nodes" in lines[-1]
    assert len(lines) < 30


def test_pods_of_two_shapes_are_one_pod_set(rackwise):
    pods = [native("Pod", f"p{n}", workload="w", requests={"gpu": n}) for n in (1, 2)]
    data = listed(node("a"), native("Workload", "w"), *pods)
    (decision,) = rackwise.json("plan", "-f", "-", input=data)["decisions"]
    assert decision["podSets"] == [{"name": "main", "flavors": {}, "nodes": {"a": 2}}]


def test_a_victim_of_pods_lists_them(rackwise):
    pod = native("Pod", "p", workload="old", node="a", requests={"gpu": 8})
    data = listed(node("a"), native("Workload", "old"), pod, gang("new", priority=1))
    (decision,) = rackwise.json("plan", "-f", "-", input=data)["decisions"]
    assert [(v["workload"], v["pods"]) for v in decision["victims"]] == [
        ("default/old", ["default/p"])
    ]


@pytest.mark.parametrize(
    ("strategy", "nodes"), [case("best-fit", 1, id="packs"), case("spread", 2, id="spreads")]
)
def test_strategy(rackwise, strategy, nodes):
    data = listed(node("a"), node("b"), gang("w", count=2, gpus=1))
    answer = rackwise.json("plan", "-f", "-", env={"RACKWISE_STRATEGY": strategy}, input=data)
    assert len(seats(answer["decisions"][0])) == nodes


def test_a_batch_goes_on_after_a_bad_line(rackwise):
    good = listed(node("a"), gang("w")).encode()
    refused = listed(node("a", gpus=-1)).encode()
    lines = [good, b'{"items": [', b"\xff\xfe\xfd", b"", refused, listed(gang("w")).encode(), good]
    output = rackwise("plan", "--batch", "-", input=b"\n".join(lines)).stdout
    results = [json.loads(line) for line in output.splitlines()]
    assert [
        found["error"]["message"][:6] if "error" in found else found["decisions"][0]["outcome"]
        for found in results
    ] == ["placed", "line 2", "line 3", "line 5", "pending", "placed"]


def test_only_commit_stores_anything(served):
    files = ("-f", CLUSTER, "-f", EXAMPLES / "job-fits.yaml")
    served("plan", *files)
    assert served.json("get", "nodes") == {"nodes": []}
    assert "[admitted]" in served("plan", *files, "--commit").stdout
    workloads = served.workloads()
    assert set(workloads["production/retrain-ranker"]["nodes"]) == {f"gpu-b4-{n}" for n in "1234"}
    assert workloads["research/ablation"]["state"] == "STATE_RUNNING"
