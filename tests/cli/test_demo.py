import re
import signal
import socket
from collections import Counter

import pytest

from tests.cli.support import EXAMPLES, Rackwise, listed, node, started
from tests.servers import eventually


def listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_it_shows_three_answers_and_ends(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKWISE_STORE", "sqlite:not-for-the-demo.db")
    with started("demo", cwd=tmp_path) as demo:
        output, errors = demo.communicate()
    assert (demo.returncode, errors) == (0, "")
    assert re.findall(r"^\w+/[\w-]+: (\w+)", output, re.M) == ["placed", "preempt", "pending"]
    assert not listens(re.search(r"127.0.0.1:\d+", output)[0])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_it_stays_until_it_is_stopped(ending):
    with started("demo", "--stay", "--grpc", "127.0.0.1:0", "--admin", "127.0.0.1:0") as demo:
        grpc, admin = (
            re.search(r"127.0.0.1:\d+", next(line for line in demo.stdout if label in line))[0]
            for label in ("gRPC:", "Web page:")
        )
        served = Rackwise("--server", grpc)
        states = {"STATE_RUNNING": 7, "STATE_HOLDING": 2, "STATE_PENDING": 1}
        eventually(lambda: Counter(w["state"] for w in served.workloads().values()) == states)
        assert "in rack-b4" in served("plan", "-f", EXAMPLES / "job-fits.yaml").stdout
        assert listens(admin)
        demo.send_signal(ending)
        assert (demo.stderr.read(), demo.wait()) == ("", 0)
    assert not listens(grpc)


def test_a_service_that_already_has_the_port_is_left_alone(rackwise, served, server):
    result = rackwise(
        "demo", "--stay", "--grpc", server.address, "--admin", "127.0.0.1:0", status=1
    )
    assert f"cannot listen on {server.address}" in result.stderr
    assert served.workloads() == {}


def test_it_loads_a_service_any_number_of_times(served):
    for _ in range(2):
        served("demo")
        assert len(served.workloads()) == 10


def test_it_does_not_load_over_another_cluster(served):
    served("apply", "-f", "-", input=listed(node("real")))
    assert "another cluster" in served("demo", status=2).stderr
    assert served.workloads() == {}
