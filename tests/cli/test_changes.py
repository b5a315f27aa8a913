"""The commands that change a service, follow it or save it."""

import json
import signal

import pytest

from tests.cli.support import EXAMPLES, SAMPLES, WAITING, gang, listed, node, started
from tests.servers import eventually

case = pytest.param
FITS, PREEMPTS = EXAMPLES / "job-fits.yaml", EXAMPLES / "job-preempts.yaml"
RANKER, LAUNCH = "production/retrain-ranker", "production/launch-model"


def state(run, name):
    return run.workloads()[name]["state"].removeprefix("STATE_").lower()


@pytest.mark.parametrize(
    ("arguments", "mode"),
    [
        case(["apply"], "MODE_OBSERVED", id="apply"),
        case(["apply", "--mode", "caller"], "MODE_CALLER", id="caller"),
        case(["submit"], "MODE_QUEUED", id="submit"),
    ],
)
def test_mode(loaded, arguments, mode):
    assert loaded.json(*arguments, "-f", FITS)["applied"] == {"Workload": 1}
    stored = loaded.workloads()[RANKER]["spec"]["mode"]
    assert stored.replace("UNSPECIFIED", "OBSERVED") == mode


def test_deleting_a_submitted_job_frees_its_room(loaded):
    loaded("submit", "-f", FITS)
    eventually(lambda: state(loaded, RANKER) == "running")
    assert loaded.json("delete", "-f", FITS)["deleted"] == {"Workload": 1}
    assert RANKER not in loaded.workloads()
    assert "rack-b4" in loaded("plan", "-f", FITS).stdout


def test_a_submitted_job_starts_once_its_victims_are_released(loaded, server):
    with started("watch", "--server", server.address) as watch:
        assert "Watching" in watch.stderr.readline()
        loaded("submit", "-f", PREEMPTS)
        eventually(lambda: state(loaded, LAUNCH) == "holding")
        assert "research/sweep-lr" in loaded("explain", LAUNCH).stdout
        assert LAUNCH in loaded("explain", "research/ablation").stdout
        for victim in ("research/ablation", "research/sweep-lr"):
            assert loaded("release", victim).stdout == f"{victim}: released\n"

        seen = []
        while ["admitted", LAUNCH] not in seen:
            seen.append(watch.stdout.readline().split()[2:4])
            assert seen[-1], watch.stderr.read()
        watch.send_signal(signal.SIGINT)
        assert (watch.stderr.read(), watch.wait()) == ("", 0)
    assert [kind for kind, name in seen if name == LAUNCH] == ["held", "admitted"]
    assert [kind for kind, name in seen if name == "research/ablation"] == ["evicting", "evicted"]


def test_watch_goes_on_after_a_position(served, server):
    data = listed(node("a"), gang("one", gpus=1), gang("two", gpus=1))
    served("plan", "-f", "-", "--commit", input=data)
    flags = ("--server", server.address, "-o", "json", "--after")
    with started("watch", *flags, 0) as watch:
        first = json.loads(watch.stdout.readline())
    with started("watch", *flags, "{revision}.{index}".format(**first["position"])) as watch:
        second = json.loads(watch.stdout.readline())
    assert (first["workload"], second["workload"]) == ("default/one", "default/two")


def test_release_some_then_all(loaded):
    (standing,) = loaded.json("plan", "-f", FITS, "--commit")["standings"]
    assert f"did you mean {RANKER}?" in loaded("release", "retrain-ranker", status=2).stderr
    assert not loaded.json("release", RANKER, "--id", "another")["changed"]
    loaded("release", RANKER, "--rank", "main:0", "--rank", "main:3")
    assert len(loaded.workloads()[RANKER]["nodes"]) == 2
    whole = ("release", RANKER, "--id", standing["admission"]["id"])
    assert [loaded.json(*whole)["changed"] for _ in range(2)] == [True, False]


def test_refuse_an_eviction(loaded):
    assert "[held]" in loaded("plan", "-f", PREEMPTS, "--commit").stdout
    assert state(loaded, "research/ablation") == "evicting"
    loaded("release", "research/ablation", "--refuse-eviction")
    assert state(loaded, "research/ablation") == "running"


def test_repair(served):
    served("plan", "-f", "-", "--commit", input=listed(node("a"), node("b"), gang("w", 2)))
    repair = ("repair", "w", "--failed-node", "a")
    assert "default/w: pending" in served(*repair).stdout
    served("apply", "-f", "-", input=listed(node("spare")))
    assert served.json(*repair)["decisions"][0]["podSets"][0]["nodes"] == {"spare": 1}
    assert served.workloads()["default/w"]["nodes"] == {"a": 1, "b": 1}
    assert "[repaired]" in served(*repair, "--commit").stdout
    assert served.workloads()["default/w"]["nodes"] == {"spare": 1, "b": 1}


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_dump_replays_to_the_same_answers(rackwise, loaded, tmp_path, form):
    loaded("plan", "-f", FITS, "-f", PREEMPTS, "--commit")
    loaded("apply", "-f", SAMPLES / "kueue-cluster.yaml", "-f", SAMPLES / "volcano-cluster.yaml")
    odd = {"no": "null", "010": "", "a": "é\x1b: #"}
    loaded("apply", "-f", "-", input=listed(node("odd", **odd)))
    dump = tmp_path / "dump"
    dump.write_text(loaded("dump", "-o", form).stdout)

    for what in ("nodes", "topology", "queues", "workloads"):
        assert rackwise.json("get", what, "-f", dump) == loaded.json("get", what)
    for job in (SAMPLES / "kueue-job.yaml", SAMPLES / "volcano-job.yaml", WAITING):
        live = loaded.json("plan", "-f", job)["decisions"]
        replayed = rackwise.json("plan", "-f", dump, "-f", job)["decisions"]
        assert live
        assert [decision for decision in live if decision not in replayed] == []
