"""Every spelling of one small trace must give one outcome, and a doubtful one an error."""

import gzip

import pytest

from tests.replay.support import refusal, results, simulate

PLAIN = "submit,duration,gpus,queue\n0,5400,8,café\n60,90.5,8,b\n"
HEAD = "submit,duration,gpus\n"


def spelled(first, second, head="submit,duration", delimiter=","):
    rows = (f"{head},gpus,queue", f"{first},8,café", f"{second},8,b")
    return "\n".join(row.replace(",", delimiter).replace("~", ",") for row in rows)


@pytest.mark.parametrize(
    ("trace", "flags"),
    [
        pytest.param(PLAIN, [], id="plain"),
        pytest.param(PLAIN.encode("utf-8-sig"), [], id="BOM"),
        pytest.param(PLAIN.encode("utf-16"), [], id="UTF-16"),
        pytest.param(PLAIN.encode("utf-16-le"), [], id="UTF-16 with no BOM"),
        pytest.param(PLAIN.encode("cp1252"), [], id="Windows code page"),
        pytest.param(PLAIN.replace("é", "e\u0301"), [], id="decomposed accent"),
        pytest.param(PLAIN.replace("\n", "\r\n"), [], id="CRLF"),
        pytest.param(PLAIN.replace("\n", "\r"), [], id="CR"),
        pytest.param(PLAIN.replace(",", "\t"), [], id="tabs"),
        pytest.param(PLAIN.replace(",", "|"), [], id="pipes"),
        pytest.param(PLAIN.replace(",", " , "), [], id="padding"),
        pytest.param(PLAIN.replace("\n", ",,\n,,,\n\n"), [], id="empty cells and rows"),
        pytest.param(f"Jobs, by queue, March\n\n{PLAIN}# done\n", [], id="title and comment"),
        pytest.param("sep=;\n" + PLAIN.replace(",", ";"), [], id="Excel's sep line"),
        pytest.param(PLAIN + "submit,duration,gpus,queue\n", [], id="repeated header"),
        pytest.param("GPUs,Queue,Submit,Duration\n8,b,60,90.5\n8,café,0,5400", [], id="any order"),
        pytest.param(spelled("0,5.400", "60,90~5", delimiter=";"), [], id="decimal comma"),
        pytest.param(spelled('0,"5~400"', "60,90.5"), [], id="thousands"),
        pytest.param(spelled("0,5.4e3", "60.0,90.5"), [], id="exponent"),
        pytest.param(spelled("0,1h30m", "60,1m 30.5s"), [], id="units"),
        pytest.param(spelled("0,0-01:30:00", "60,00:01:30.5"), [], id="Slurm's elapsed time"),
        pytest.param(spelled("0,5400000", "60000,90500"), ["--time-unit=ms"], id="milliseconds"),
        pytest.param(spelled("2026/3/1 9:00,5400", "2026-03-01T09:01:00,90.5"), [], id="dates"),
        pytest.param(
            spelled("2026-03-01T10:00+01:00,5400", "2026-03-01 09:01 UTC,90.5"), [], id="zones"
        ),
        pytest.param(
            spelled("28/02/2026 23:59,5400", "01/03/2026 00:00,90.5"),
            ["--time-format=%d/%m/%Y %H:%M"],
            id="a given date format",
        ),
        pytest.param(
            spelled("46082,5400", "46082.000694444,90.5"), ["--time-format=serial"], id="serials"
        ),
        pytest.param(spelled("46082,5400", "46142,90.5"), ["--time-unit=s"], id="not serials"),
        pytest.param(spelled("0,5400", "60,150.5", "submit,end"), [], id="end"),
        pytest.param(spelled("0,10,5410", "60,900,990.5", "submit,start,end"), [], id="start"),
        pytest.param(
            spelled("0,5400", "60,90.5", "Created At,secs"),
            ["--submit-column=created_at", "--duration-column=secs"],
            id="named columns",
        ),
        pytest.param(spelled("0,5400", "120,90.5"), ["--speedup=2"], id="sped up"),
        pytest.param(PLAIN + "70,1,1,c\n", ["--first=2"], id="its first jobs"),
    ],
)
def test_spellings_of_one_trace(trace, flags):
    [result] = results(trace, "--nodes=1", *flags)
    assert result["makespan_seconds"] == 5490.5
    assert {q: w["max"] for q, w in result["wait_by_queue"].items()} == {"café": 0, "b": 5340}


@pytest.mark.parametrize(
    ("trace", "flags", "expected"),
    [
        pytest.param("", [], "holds no table", id="empty"),
        pytest.param(HEAD, [], "has no job to replay", id="only a header"),
        pytest.param(gzip.compress(PLAIN.encode(), mtime=0), [], "is not text", id="compressed"),
        pytest.param("submit,duration,n\n0,1,1", [], "give --gpus-column", id="missing column"),
        pytest.param(PLAIN, ["--pods-column=n"], "no column is named 'n'", id="named in vain"),
        pytest.param(PLAIN, ["--priority=a=1"], "named 'priority'", id="words for no column"),
        pytest.param("submit,gpus,duration,GPUs\n0,1,1,1", [], "two columns", id="repeated title"),
        pytest.param(HEAD + "\n0,1,x", [], "line 3, column 3 (gpus): 'x' is not", id="a word"),
        pytest.param(HEAD + "0,1,0.5", [], "not a whole number", id="part of a GPU"),
        pytest.param(HEAD + "0,1,1e99", [], "too large", id="huge"),
        pytest.param(HEAD + "0,-1,1", [], "column 2 (duration): '-1' is negative", id="negative"),
        pytest.param(HEAD + "0,inf,1", [], "not a length of time", id="endless"),
        pytest.param(HEAD + "0,1:30,1", [], "not a length of time", id="hours or minutes"),
        pytest.param(HEAD + "01/02/2026,1,1", [], "--time-format", id="day or month first"),
        pytest.param(HEAD + "1772355600000,1,1", [], "--time-unit ms", id="milliseconds"),
        pytest.param(HEAD + "0,1,1\n2026-03-01,1,1", [], "all times alike", id="mixed times"),
        pytest.param("submit;duration;gpus\n0;1,500;1", [], "1.5 or 1500", id="doubtful comma"),
        pytest.param(HEAD + "46082.3,1,1\n46082.4,1,1", [], "--time-format serial", id="serials"),
        pytest.param(HEAD + "0,1,1\n,1,1", [], "column 1 (submit): the cell is empty", id="totals"),
        pytest.param(HEAD + "0,1,500,1", [], "line 2: 4 cells", id="long row"),
        pytest.param(HEAD + "0,1", [], "line 2, column 3 (gpus): the row ends", id="short row"),
        pytest.param(HEAD + '0,1,"1\n2,2,2', [], "line 2: unexpected end", id="open quote"),
        pytest.param("submit,end,gpus\n5,4,1", [], "before the job's start", id="ends early"),
        pytest.param("submit,end,gpus,pods\n0,4,2,3", [], "from 1 to 2", id="pods with no GPU"),
        pytest.param("submit,end,gpus,priority\n0,1,1,LS", [], "'LS=100'", id="priority word"),
    ],
)
def test_bad_traces(trace, flags, expected):
    assert expected in refusal(trace, "--nodes=1", *flags)


def test_jobs_that_are_left_out_are_counted():
    done = simulate(HEAD + "0,5,1\n1,5,0\n2,,1\n3,Unknown,1\n", "--nodes=1")
    assert "left out one job with no GPUs, the first on line 3" in done.stderr
    assert "left out 2 jobs with no duration, the first on line 4" in done.stderr
    assert done.exit_code == 0


def test_queues_that_look_alike_get_a_note():
    done = simulate("submit,duration,gpus,queue\n0,5,1,ml\n1,5,1,cv\n2,5,1,ML.\n", "--nodes=1")
    assert "'ml' (line 2) and 'ML.' (line 4) count as two queues" in done.stderr


def test_jobs_run_on_tainted_gpu_nodes_and_in_a_queue_that_selects_namespaces(tmp_path):
    (cluster := tmp_path / "cluster.yaml").write_text("""
apiVersion: v1
kind: Node
metadata: {name: n1}
spec: {taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]}
status: {allocatable: {nvidia.com/gpu: 8}}
---
apiVersion: rackwise/v1
kind: Queue
metadata: {name: ml}
spec:
  quotas: [{resource: nvidia.com/gpu, share: 8}]
  namespaceSelector: {matchLabels: {team: ml}}
""")
    done = simulate("submit,duration,gpus,queue\n0,5,8,ml\n", "-f", cluster)
    assert (done.exit_code, "could never run" in done.stderr) == (0, False)
