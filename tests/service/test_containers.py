"""What can be checked of the containers with no Docker engine."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from rackwise_server.cli import serve
from tests.programs import require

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
    assert len(flags) == 3
    assert all(serve.command.make_context("serve", given).params["insecure"] for given in flags)


def test_each_stage_and_each_file_that_is_copied_exists(services):
    dockerfile = (ROOT / "docker" / "Dockerfile").read_text()
    targets = {service["build"]["target"] for service in services if "build" in service}
    assert targets < set(re.findall(r"^FROM \S+ AS (\S+)", dockerfile, re.MULTILINE))
    allowed = (ROOT / ".dockerignore").read_text().split()
    for line in re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE):
        for name in line.split():
            assert (ROOT / name).exists() and f"!{name}" in allowed
