"""The generated cases, each with Kueue's answer and a proven optimum, through `rackwise plan`."""

import gzip
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import RACKWISE

JUDGE = Path(__file__).parent / "judge"


def judged(cases, command=(RACKWISE, "plan", "--batch", "-")):
    done = subprocess.run(
        [sys.executable, JUDGE / "run.py", cases, "--json", "--command", shlex.join(command)],
        capture_output=True,
        check=False,
        cwd=JUDGE.parents[2],
    )
    report = json.loads(done.stdout)
    assert report["failures"] == []
    return report["overall"]


@pytest.mark.parametrize("kind", ["placement", "preemption", "reclaim"])
def test_legal_no_worse_than_the_peer_and_at_the_optimum(kind):
    overall = judged(JUDGE / "cases" / f"generated-{kind}.jsonl.gz")
    assert (overall["total"], overall["atOptimumShare"]) == (100, 1.0)


def test_several_shapes_in_deep_cohorts_are_at_the_optimum():
    """`make optimum` runs the other hard families."""
    overall = judged(JUDGE / "hard" / "combined.jsonl.gz")
    assert (overall["total"], overall["atOptimumShare"]) == (30, 1.0)


def test_flavors_and_fair_sharing_victims_are_the_peers():
    assert judged(JUDGE / "hard" / "queues.jsonl.gz")["total"] == 600


def test_gpus_that_are_given_as_claims_are_at_the_optimum_too(tmp_path):
    """Every tenth case. For all, give run.py the same command."""
    lines = gzip.decompress((JUDGE / "cases" / "generated-preemption.jsonl.gz").read_bytes())
    (cases := tmp_path / "cases.jsonl").write_bytes(b"\n".join(lines.splitlines()[::10]))
    overall = judged(cases, (sys.executable, "-m", "tests.conformance.with_claims"))
    assert (overall["total"], overall["atOptimumShare"]) == (10, 1.0)
