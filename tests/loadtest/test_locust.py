"""A few seconds of the load test, and proof that its checks can fail. Nothing here is timed."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rackwise
from tests.servers import Server, eventually

LOADTEST = Path(__file__).resolve().parents[2] / "loadtest"
SMALL = ["--users=6", "--racks=24"]


def start(*arguments, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("RACKWISE_", "LOCUST_"))}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=env | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def locust(seconds, server=None):
    target = {"RACKWISE_SERVER": server.address, "RACKWISE_ADMIN_URL": server.url} if server else {}
    bounds = ["--headless", "--spawn-rate=6", f"--run-time={seconds}", "--stop-timeout=120"]
    return start("-m", "locust", "-f", LOADTEST / "locustfile.py", *SMALL, *bounds, **target)


def ended(process):
    with process:
        output, _ = process.communicate()
    return process.returncode, output


def test_a_short_run_passes_and_reports(tmp_path):
    code, output = ended(start(LOADTEST / "run.py", "--seconds=3", *SMALL, "--out", tmp_path))
    assert code == 0, output
    assert "No node is overbooked" in output
    for row in ("sync", "commit", "plan with victims", "submit until admitted", "/v1/queues"):
        assert row in output.partition("percentiles")[2]
    with (tmp_path / "memory.csv").open() as file:
        assert max(float(row["memory_mib"]) for row in csv.DictReader(file)) > 10


def test_there_is_no_default_target():
    code, output = ended(locust(1))
    assert code == 1
    assert "set RACKWISE_SERVER and RACKWISE_ADMIN_URL" in output


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as running:
        yield running


def test_an_overbooked_node_fails_the_run_and_the_used_server_is_then_refused(server):
    process = locust(120, server)
    try:
        with server.client() as client:
            name = eventually(lambda: next(client.nodes(), None), timeout=120).node.name
            eventually(lambda: client.standings().standings, timeout=120)
            client.apply(rackwise.Pod(name="too-large", node=name, requests={"cpu": 10**9}))
    finally:
        process.terminate()
        code, output = ended(process)
    assert code == 1
    assert f"{name} is overbooked" in output

    with server.client() as client:
        revision = client.status().header.revision
        code, output = ended(locust(1, server))
        assert (code, client.status().header.revision) == (1, revision)
    assert "is in use" in output
