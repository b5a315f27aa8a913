"""The generated cases, each with Kueue's answer and a proven optimum, through `rackwise plan`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.servers import RACKWISE

JUDGE = Path(__file__).parent / "judge"


@pytest.mark.parametrize(
    ("kind", "at_optimum"), [("placement", 1.0), ("preemption", 1.0), ("reclaim", 0.98)]
)
def test_legal_no_worse_than_the_peer_and_as_near_the_optimum_as_published(kind, at_optimum):
    """The figures are those of docs/preemption.md."""
    cases = JUDGE / "cases" / f"generated-{kind}.jsonl.gz"
    command = f"{shlex.quote(RACKWISE)} plan --batch -"
    done = subprocess.run(
        [sys.executable, JUDGE / "run.py", cases, "--json", "--command", command],
        capture_output=True,
        check=False,
    )
    report = json.loads(done.stdout)
    assert report["failures"] == []
    assert report["overall"]["total"] == 100
    assert report["overall"]["atOptimumShare"] >= at_optimum
    assert kind == "placement" or report["overall"]["gpusVsOptimum"] < 1.0005
