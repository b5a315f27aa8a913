"""Jobs that ask for more than whole GPUs, and the experiment of `--fill`."""

import json

import pytest

from tests.replay.support import refusal, results, simulate

TIMED = "submit,duration,gpus,"


def two_models(tmp_path, each):
    """Flags for so many nodes of each model, with two GPUs, 8 cores and 4 GiB."""
    nodes = [
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"nvidia.com/gpu.product": model}},
            "status": {"allocatable": {"nvidia.com/gpu": 2, "cpu": 8, "memory": "4Gi"}},
        }
        for model in ("A100", "T4")
        for name in (f"{model.lower()}-{index}" for index in range(each))
    ]
    path = tmp_path / "nodes.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes}))
    return "-f", path


@pytest.fixture
def cluster(tmp_path):
    return two_models(tmp_path, 1)


@pytest.mark.parametrize(
    ("column", "cell", "jobs", "rounds", "gpu_hours"),
    [
        pytest.param("millicpus", "", 4, 1, 4, id="an empty cell asks for nothing"),
        pytest.param("millicpus", "5000", 4, 2, 4, id="CPU"),
        pytest.param("mebibytes", "3072", 4, 2, 4, id="memory"),
        pytest.param("models", "T4", 4, 2, 4, id="one model"),
        pytest.param("models", "T4|A100", 4, 1, 4, id="either model"),
        pytest.param("milligpus", "500", 8, 1, 4, id="halves"),
        pytest.param("milligpus", "600", 5, 2, 3, id="a part must fit one GPU"),
    ],
)
def test_a_column_binds(cluster, column, cell, jobs, rounds, gpu_hours):
    [result] = results(f"{TIMED}queue,{column}\n" + f"0,3600,1,team,{cell}\n" * jobs, *cluster)
    assert (result["makespan_seconds"], result["gpu_hours"]) == (3600 * rounds, gpu_hours)


def test_a_fill_needs_no_times_and_counts_what_is_allocated(cluster):
    """Each of the four GPUs takes one job of 600 thousandths."""
    [result] = results("gpus,milligpus\n1,600\n", *cluster, "--fill", 100, "--fill", 30)
    assert [(p["asked"], p["mean"]) for p in result["allocated"]] == [(30, 30), (100, 60)]


def test_in_a_fill_jobs_with_no_gpu_take_their_cpu(cluster):
    trace = "gpus,millicpus\n" + "0,8000\n" * 200 + "1,1000\n"
    [result] = results(trace, *cluster, "--fill", 100)
    assert result["allocated"][0]["mean"] == 0


def test_headroom_keeps_a_model_for_the_jobs_that_need_it(tmp_path):
    trace = "gpus,models\n" + "1,A100\n1,\n" * 20
    flags = *two_models(tmp_path, 10), "--fill", 100, "--strategy", "best-fit"
    both = results(trace, *flags, "--seeds", 3, "--strategy", "headroom")
    [best_fit], [headroom] = (result["allocated"] for result in both)
    assert len(headroom["by_seed"]) == 3
    assert best_fit["mean"] + 10 < headroom["mean"]
    assert f"{best_fit['by_seed'][0]:.2f}%" in simulate(trace, *flags).stdout


@pytest.mark.parametrize(
    ("trace", "flags", "words"),
    [
        (f"{TIMED}millicpus\n0,1,1,500", [], "asks for cpu, which no node has"),
        (f"{TIMED}models\n0,1,1,T4", [], "give --model-label"),
        (f"{TIMED}milligpus\n0,1,1,1500", [], "from 1 to 1,000"),
        (f"{TIMED}milligpus\n0,1,1,0.5", [], "from 1 to 1,000"),
        (f"{TIMED}queue\n0,1,1,a", ["--seeds", 2], "give that too"),
        ("gpus\n1", ["--fill", 100, "--html", "page.html"], "--fill has none"),
        ("gpus,millicpus\n0,100", ["--fill", 100], "no job to replay"),
    ],
)
def test_what_cannot_be_honoured_is_refused(trace, flags, words):
    assert words in " ".join(refusal(trace, "--nodes", 2, *flags).split())
