"""Time limits in a replay, and the output of Slurm's sacct."""

import json

import pytest

from rackwise_server.replay.trace import Dialect, Job, Trace, read_trace
from tests.replay.support import EXAMPLES, refusal, results, simulate

HEAD = "JobID|Account|Submit|Elapsed|Timelimit|AllocTRES"
VISION = "billing=32,cpu=32,gres/gpu:a100=4,gres/gpu=4,gres/gpumem=80G,mem=200G,node=1"
SACCT = f"""{HEAD}
101|vision|2026-03-01T09:00:00|1-01:00:00|2-00:00:00|{VISION}
101.batch|vision|2026-03-01T09:00:05|1-01:00:00||{VISION}
102_7|speech|2026-03-01T09:10:00|00:30:00|UNLIMITED|gres/gpu:a100=2,gres/gpu:h100=4,node=3
103|speech|2026-03-01T09:20:00|00:05:00|01:00:00|billing=2,cpu=2,mem=8G,node=1
104|speech|2026-03-01T09:30:00|00:00:00|Partition_Limit|
"""


def fixed_width(text, *widths):
    def line(cells):
        cut = (c if len(c) <= n else c[: n - 1] + "+" for c, n in zip(cells, widths))
        return "".join(f"{cell:>{n}} " for cell, n in zip(cut, widths))

    header, *rows = (row.split("|") for row in text.splitlines())
    return "\n".join(map(line, [header, ["-" * n for n in widths], *rows]))


def raw(text):
    titled = text.replace("Elapsed|Timelimit", "ElapsedRaw|TimelimitRaw")
    titled = titled.replace("1-01:00:00", "90000").replace("2-00:00:00", "2880")
    return titled.replace("00:30:00", "1800").replace("|00:00:00", "|0")


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(SACCT, id="-P"),
        pytest.param(SACCT.replace("\n", "|\n"), id="-p"),
        pytest.param(SACCT.replace("|", ";").replace("\n", "\r\n"), id="--delimiter"),
        pytest.param("$ sacct\n" + fixed_width(SACCT, 8, 10, 19, 10, 15, 90), id="fixed widths"),
        pytest.param(raw(SACCT), id="raw fields"),
        pytest.param(
            SACCT.replace("AllocTRES", "ReqTRES") + "9|a|2026-03-02|00:00:00||gres/gpu=1",
            id="as asked for",
        ),
        pytest.param(SACCT.replace("\n", "|9\n").replace("|9", "|Priority", 1), id="priorities"),
    ],
)
def test_sacct_is_read_as_it_comes(text):
    jobs = read_trace(text.encode(), "sacct", Dialect()).jobs
    assert [
        (j.submit, j.duration, j.time_limit, j.gpus, j.pods, j.queue, j.priority) for j in jobs
    ] == [
        (0, 90000, 172800, 4, 1, "vision", 0),
        (600, 1800, float("inf"), 6, 3, "speech", 0),
    ]


def test_sacct_with_a_start_and_an_end_and_no_ids():
    text = "Submit|Start|End|AllocTRES\n0|60|3660|gres/gpu=2\n5|70|Unknown|gres/gpu=2\n"
    assert results(text, "--nodes=1")[0]["gpu_hours"] == 2
    assert "steps count as jobs" in simulate(text, "--nodes=1").stderr


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        (fixed_width(SACCT, 12, 10, 19, 10, 15, 10), "", "line 3: sacct cut AllocTRES short"),
        (
            fixed_width(SACCT.replace("101", "1000001"), 8, 10, 19, 10, 15, 90),
            "",
            "line 4: sacct cut JobID short",
        ),
        (SACCT.replace("gpu=4", "gpu=four"), "", "line 2, column 6 (AllocTRES)"),
        (SACCT + "105|speech", "", "line 7: the row ends"),
        (SACCT.replace("UNLIMITED", "soon"), "", "line 4, column 5 (Timelimit): 'soon'"),
        (SACCT, "--time-limit-column=Wall", "give --time-limit-column the one"),
        (SACCT, "--time-limit-factor=5-2", "write 1.5 or 2-5"),
        (SACCT, "--time-limit-factor=0", "above 0"),
        (SACCT, "--time-limit-factor=1 --time-limit-column=Timelimit", "not both"),
        (SACCT, "--time-limit-factor=2 --seed=1", "would change nothing"),
        (SACCT, "--jitter=1m --fill=50", "--jitter shapes a replay over time"),
    ],
)
def test_what_is_refused(text, flags, expected):
    assert expected in refusal(text, "--nodes=1", *flags.split())


@pytest.mark.parametrize(
    ("limit", "flags", "makespan", "timed_out"),
    [
        pytest.param("", "", 1010, 0, id="none"),
        pytest.param("1000", "", 1010, 0, id="met exactly"),
        pytest.param("10m", "", 610, 1, id="outrun"),
        pytest.param("10m", "--over-time-limit=30s", 640, 1, id="with time over"),
        pytest.param("10m", "--time-limit-factor=1", 1010, 0, id="a factor in its place"),
        pytest.param("", "--time-limit-factor=0.5", 505, 2, id="a factor below 1"),
    ],
)
def test_a_job_ends_at_its_limit(limit, flags, makespan, timed_out):
    text = f"submit,duration,gpus,time limit\n0,1000,8,{limit}\n1,10,8,\n"
    [result] = results(text, "--nodes=1", *flags.split())
    assert (result["makespan_seconds"], result["jobs_timed_out"]) == (makespan, timed_out)
    assert result["finished"] == 2


def native(folder, kind, **spec):
    manifest = {"apiVersion": "rackwise/v1", "kind": kind, "spec": spec}
    (path := folder / f"{kind}.json").write_text(json.dumps(manifest))
    return path


def test_a_queue_s_default_limit_ends_a_job_too(tmp_path):
    quotas = [{"resource": "nvidia.com/gpu", "share": 8}]
    queue = native(tmp_path, "Queue", name="q", quotas=quotas, defaultTimeLimit="1m")
    [result] = results("submit,duration,gpus,queue\n0,1000,8,q", "--nodes=1", "-f", queue)
    assert (result["makespan_seconds"], result["jobs_timed_out"]) == (60, 1)


def test_limits_and_jitter_are_drawn_from_their_ranges():
    trace = Trace("t", [Job(line, 100.0 * line, 10.0, 1) for line in range(500)], [])
    limits = [job.time_limit for job in trace.with_limits(2, 5, seed=1).jobs]
    assert (round(min(limits)), round(max(limits))) == (20, 50)
    shifts = [job.submit - 100 * job.line for job in trace.jittered(30, seed=1).jobs]
    assert (shifts[0], round(max(shifts) - min(shifts))) == (0, 60)


def test_a_seed_gives_one_draw():
    flags = "--nodes=4", "--first=60", "--jitter=5m", "--time-limit-factor=2-5"
    one, again, other = (results(EXAMPLES / "trace.csv", *flags, "--seed", n) for n in (1, 1, 2))
    assert one == again != other


GAP = "submit,duration,gpus,time_limit\n0,{},8,1000\n1,100,16,100\n2,500,8,500\n3,5000,8,5000\n"


def test_short_work_fills_the_gap_before_a_booking_unless_the_policy_has_none(tmp_path):
    policy = native(tmp_path, "Policy", maxBookings=0, gatherAfter="0s")
    booked, unbooked = results(GAP.format(1000), "--nodes=2", "--policy", policy)
    assert booked["wait_by_gpus"]["9-16"]["max"] == 999
    assert booked["wait_by_gpus"]["5-8"]["p50"] == 0
    assert unbooked["wait_by_gpus"]["9-16"]["max"] == 5501


def test_a_job_that_is_evicted_for_overrunning_has_ended():
    [result] = results(GAP.format(9000), "--nodes=2", "--over-time-limit=1d")
    assert (result["finished"], result["jobs_timed_out"], result["gpu_hours_lost"]) == (4, 1, 0)
    # Its limit, the Policy's end_grace and the time that it takes to leave.
    assert result["wait_by_gpus"]["9-16"]["max"] == 1000 + 60 + 30 - 1


def test_patience_spares_a_job_that_is_about_to_end(tmp_path):
    text = "submit,duration,gpus,priority\n0,1000,8,0\n900,100,8,9\n"
    policy = native(tmp_path, "Policy", evictionPatience="5m")
    found = results(text, "--nodes=1", "--time-limit-factor=1", "--policy", policy)
    assert [result["evictions"] for result in found] == [1, 0]
