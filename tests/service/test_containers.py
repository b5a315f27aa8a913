"""What can be checked of the containers with no Docker engine."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rackwise_server.cli import serve
from tests.programs import require
from tests.servers import Server

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="module")
def services():
    command = [require("docker-compose"), "--profile", "*", "config", "--format", "json"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    return json.loads(output)["services"].values()


def test_ports_are_published_on_loopback_only(services):
    hosts = {port.get("host_ip") for service in services for port in service.get("ports", ())}
    assert hosts == {"127.0.0.1"}


def test_the_servers_flags_exist(services):
    commands = [service.get("command") or [""] for service in services]
    flags = [rest for first, *rest in commands if first == "serve"]
    assert len(flags) == 4
    assert all(serve.command.make_context("serve", given).params["insecure"] for given in flags)


def test_locust_runs_with_its_command(services, tmp_path):
    [locust] = [
        service for service in services if service.get("build", {}).get("target") == "locust"
    ]
    [target] = locust["depends_on"]
    assert locust["environment"]["RACKWISE_SERVER"] == f"{target}:7070"
    assert [s for s in services if target in s.get("depends_on", ())] == [locust], (
        "it must be empty"
    )
    command = [sys.executable, "-m", "locust", "--locustfile=loadtest/locustfile.py"]
    with Server(tmp_path) as server:
        where = {"RACKWISE_SERVER": server.address, "RACKWISE_ADMIN_URL": server.url}
        ran = subprocess.run(
            [*command, *locust["command"], "--run-time=2s"],
            cwd=ROOT,
            env=os.environ | where,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert ran.returncode == 0 and "No node is overbooked" in ran.stdout, ran.stderr


def test_each_stage_and_each_file_that_is_copied_exists(services):
    dockerfile = (ROOT / "docker" / "Dockerfile").read_text()
    targets = {service["build"]["target"] for service in services if "build" in service}
    assert targets < set(re.findall(r"^FROM \S+ AS (\S+)", dockerfile, re.MULTILINE))
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE):
        for name in line.split():
            assert (ROOT / name).exists() and f"!{name}" in allowed
