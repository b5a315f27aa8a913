"""Small replays whose figures can be worked out by hand, and larger ones that are recounted."""

import random
from collections import Counter
from html.parser import HTMLParser

import pytest

from rackwise_server.model.objects import Strategy
from rackwise_server.replay.cluster import Cluster, Rules, grid
from rackwise_server.replay.engine import replay
from rackwise_server.replay.trace import Job, Trace
from tests.replay.support import EXAMPLES, refusal, results, simulate

HEAD = "submit,duration,gpus,queue,priority,pods\n"
EVICTS = "0,7200,8,,0,\n3570,600,8,,9,"
TWO_QUEUES = "0,3600,8,a,,\n0,3600,8,a,,\n870,60,8,b,,"
SPLIT_RACKS = "0,100,8,,,\n0,10,8,,,\n0,100,8,,,\n0,10,8,,,\n20,50,16,,,"
FRAGMENTS = "0,100,1,,,\n0,100,1,,,\n10,50,8,,,"


@pytest.mark.parametrize(
    ("jobs", "flags", "expected"),
    [
        pytest.param(
            "0,100,4,,,\n200,100,8,,,",
            "--nodes=1",
            {"utilisation": 0.25, "makespan_seconds": 300, "longest": 0, "racks_per_gang": None},
            id="utilisation ends at the last submission",
        ),
        pytest.param("0,0,8,,,\n0,0,8,,,", "--nodes=1", {"finished": 2}, id="jobs of no length"),
        pytest.param(
            EVICTS,
            "--nodes=1",
            {"evictions": 1, "gpu_hours_lost": 8, "makespan_seconds": 11400, "longest": 600},
            id="a victim starts over",
        ),
        pytest.param(
            EVICTS,
            "--nodes=1 --checkpoint-every=45m",
            {"evictions": 1, "gpu_hours_lost": 2, "makespan_seconds": 8700},
            id="a victim resumes from its checkpoint",
        ),
        pytest.param(
            EVICTS,
            "--nodes=1 --eviction-delay=2h",
            {"evictions": 0, "gpu_hours_lost": 0, "makespan_seconds": 7800},
            id="a victim finishes before it has to leave",
        ),
        pytest.param(
            EVICTS, "--nodes=1 --priority-column=", {"evictions": 0}, id="priorities left out"
        ),
        pytest.param(
            "0,7200,8,,low,\n3570,600,8,,High,",
            "--nodes=1 --priority=low=-1 --priority=high=5",
            {"gpu_hours_lost": 8},
            id="priorities as words",
        ),
        pytest.param(TWO_QUEUES, "--nodes=2", {"evictions": 0, "longest": 2730}, id="borrowing"),
        pytest.param(
            TWO_QUEUES, "--nodes=2 --reclaim", {"gpu_hours_lost": 2, "longest": 60}, id="reclaim"
        ),
        pytest.param(
            SPLIT_RACKS,
            "--nodes=4 --nodes-per-rack=2",
            {"racks_per_gang": 2, "longest": 0},
            id="a gang that prefers one rack takes two",
        ),
        pytest.param(
            SPLIT_RACKS,
            "--nodes=4 --nodes-per-rack=2 --locality=required",
            {"racks_per_gang": 1, "longest": 80},
            id="a gang that requires one rack waits",
        ),
        pytest.param(
            "0,3600,13,,,\n0,3600,3,,,3",
            "--nodes=2",
            {"gpu_hours": 16, "utilisation": 1, "gangs_by_racks": {"1": 2}},
            id="GPUs that do not divide evenly",
        ),
        pytest.param(FRAGMENTS, "--nodes=2", {"longest": 0}, id="best fit keeps a node whole"),
        pytest.param(
            FRAGMENTS, "--nodes=2 --strategy=spread", {"longest": 90}, id="spread does not"
        ),
    ],
)
def test_figures(jobs, flags, expected):
    [result] = results(HEAD + jobs, *flags.split())
    result["longest"] = result["wait"]["max"]
    assert {key: result[key] for key in expected} == expected


def test_timeline_holds_all_the_work_and_all_the_waiting():
    [result] = results(HEAD + "0,100,8,,,\n0,100,2,,,", "--nodes=1")
    assert result["timeline"] == {
        "step_seconds": 1,
        "busy_gpus": [8] * 100 + [2] * 100,
        "waiting_gpus": [2] * 100 + [0] * 100,
    }
    assert {size: w["mean"] for size, w in result["wait_by_gpus"].items()} == {"2": 100, "5-8": 0}


def test_a_move_ends_a_large_jobs_wait():
    flags = "--nodes=2", "--strategy=spread", "--movable-up-to=1", "--eviction-delay=5s"
    found = results(HEAD + FRAGMENTS, *flags, "--policy", EXAMPLES / "moves.yaml")
    assert [(r["jobs_moved"], r["wait"]["max"]) for r in found] == [(0, 90), (1, 5)]
    assert "movesPerHour" in refusal(HEAD + FRAGMENTS, *flags)


def test_the_cycle_wakes_for_its_own_timer(tmp_path):
    """Small jobs overlap, so only gathering lets the large one start before they stop."""
    policy = tmp_path / "gather.yaml"
    policy.write_text("apiVersion: rackwise/v1\nkind: Policy\nspec: {gatherAfter: 100s}")
    jobs = "".join(f"{second},90,4,,,\n" for second in range(0, 1000, 60)) + "1,10,8,,,"
    found = results(HEAD + jobs, "--nodes=1", "--policy", policy)
    assert {r["name"]: r["wait_by_gpus"]["5-8"]["max"] for r in found} == {
        "base": 1049,
        "gather": 149,
    }


@pytest.mark.parametrize("others", ["", "0,9000,1,,,"], ids=["alone", "among others"])
def test_a_job_that_can_never_run_is_reported(others, tmp_path):
    done = simulate(f"{HEAD}0,5,64,,,\n{others}", "--nodes=2", "--html", tmp_path / "page.html")
    assert done.exit_code == 0
    for told in (done.stderr, (tmp_path / "page.html").read_text()):
        assert "one job could never run, and no wait counts them. Line 2: " in told


def test_a_cluster_from_manifests():
    jobs = "0,3600,128,research,,\n0,3600,64,research,,\n870,60,128,production,,"
    [result] = results(HEAD + jobs, "-f", EXAMPLES / "cluster.yaml", "--level=example.com/block")
    assert (result["nodes"], result["gpus"], result["finished"]) == (31, 248, 3)
    assert result["wait_by_queue"]["production"]["max"] == 30
    assert result["evictions"] == 1
    assert max(result["gangs_by_racks"]) <= "2"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        pytest.param([], "give --nodes, or manifests", id="no cluster"),
        pytest.param(["-f", "CLUSTER", "--gpus-per-node=4"], "give that too", id="idle flag"),
        pytest.param(["-f", "CLUSTER"], "line 2: the files have no queue 'a'", id="unknown queue"),
        pytest.param(["-f", "CLUSTER", "--gpu-resource=x"], "nvidia.com/gpu", id="unknown GPU"),
        pytest.param(["--nodes=1", "--level=row"], "one of: block, rack", id="unknown level"),
        pytest.param(["--nodes=1", "--html=TMP/no/page"], "no folder", id="no folder"),
        pytest.param(["--nodes=1", "--html=TMP/jobs.csv"], "overwrite", id="page over the trace"),
        pytest.param(["--nodes=1", "--policy=TMP/no.yaml"], "no.yaml", id="no policy file"),
        pytest.param(["--nodes=1", "--priority=high"], "high=100", id="word with no number"),
        pytest.param(["--nodes=1", "--speedup=nan"], "--speedup", id="not a number"),
        pytest.param(["--nodes=1", "--eviction-delay=soon"], "1h30m", id="not a time"),
    ],
)
def test_bad_flags(flags, expected, tmp_path):
    (trace := tmp_path / "jobs.csv").write_text(HEAD + TWO_QUEUES)
    cluster = str(EXAMPLES / "cluster.yaml")
    flags = [flag.replace("CLUSTER", cluster).replace("TMP", str(tmp_path)) for flag in flags]
    assert expected in refusal(trace, *flags)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = Counter(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def test_the_table_and_the_page_compare_strategies(tmp_path):
    trace = (EXAMPLES / "trace.csv").read_text().replace("vision", "<script>\x1b")
    flags = ["--nodes=12", "--strategy=best-fit", "--strategy=spread"]
    done = simulate(trace, *flags, "--html", tmp_path / "page.html")
    assert done.stdout.split()[:3] == ["Overall", "best-fit", "spread"]
    assert "\x1b" not in done.stdout
    assert "Replaying 80 jobs: spread" in done.stderr
    page = Page((tmp_path / "page.html").read_text())
    assert (page.tags["svg"], page.tags["polyline"], page.tags["script"]) == (6, 4, 0)
    assert page.links == ["data:,"]
    [utilisation] = [line for line in done.stdout.splitlines() if line.startswith("Utilisation")]
    assert " ".join(utilisation.split()) in " ".join(page.texts)


@pytest.mark.parametrize("strategy", list(Strategy)[1:], ids=lambda strategy: strategy.name)
def test_random_traces_do_all_their_work_within_the_cluster(strategy):
    choose = random.Random(int(strategy))
    jobs = [
        Job(
            line=index,
            submit=index * 200.0,
            duration=choose.uniform(0, 4000),
            gpus=choose.choice([1, 2, 4, 8, 12, 32]),
            queue=choose.choice("abc"),
            priority=choose.choice([0, 0, 5]),
        )
        for index in range(50)
    ]
    rules = Rules(reclaim=True, checkpoint_every=600)
    cluster = Cluster(grid(rules.gpu_resource, 8, 8, 2, 2), Trace("", jobs, []), rules, strategy)
    results = replay(cluster, jobs)
    runs = [(run, result.job.gpus) for result in results for run in result.runs]
    assert len(runs) > len(jobs), "nobody was evicted"
    for result in results:
        assert result.finished
        assert result.runs[0].start >= result.job.submit
        kept = sum(run.end - run.start - (run.lost or 0) for run in result.runs)
        assert kept == pytest.approx(result.job.duration)
    for moment in {run.start for run, _ in runs}:
        assert sum(gpus for s, gpus in runs if s.start <= moment < s.end) <= 64
