import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.programs import require, unavailable

RELEASE = "3feba70"
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The first release, from this clone's history, on this environment's libraries."""
    folder = tmp_path_factory.mktemp("old")
    export = [require("git"), "archive", RELEASE, "client", "server", "docker"]
    archive = subprocess.run(export, cwd=ROOT, capture_output=True)
    if archive.returncode:
        unavailable(f"this checkout lacks commit {RELEASE}; clone it with its whole history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    program = folder / "rackwise"
    path = shlex.quote(f"{folder}/client:{folder}/server")
    python = shlex.join([sys.executable, "-c", "from rackwise_server.cli import main; main()"])
    program.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {python} "$@"\n')
    program.chmod(0o755)
    return SimpleNamespace(program=str(program), manifests=folder / "docker" / "kubernetes")
