"""examples/control_plane.py, as a process, against a real server."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from rackwise import State
from tests.cli.support import EXAMPLES
from tests.servers import RACKWISE, Server, eventually

# Each pod notes where it runs, and then waits for a file with its job's name.
POD = "sh -c 'echo $RANK $NODE $$ >> {0}.pods; until [ -e {0}.end ]; do sleep 0.1; done'"


class Plane:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    def type(self, line):
        print(line, file=self.process.stdin, flush=True)

    def submit(self, name, priority):
        self.type(f"{name} {priority} 2 {POD.format(name)}")

    def output(self):
        return (self.folder / "output").read_text()

    def pods(self, name, count):
        """Rank, node and process id of each start, once there have been `count`."""
        notes = self.folder / f"{name}.pods"
        eventually(lambda: notes.exists() and len(notes.read_text().splitlines()) >= count)
        return [line.split() for line in notes.read_text().splitlines()]

    def end(self, name):
        (self.folder / f"{name}.end").touch()
        eventually(lambda: f"finished default/{name}" in self.output())

    def close(self):
        self.process.stdin.close()
        return self.process.wait(20)


@contextmanager
def control_plane(folder, server):
    command = [sys.executable, EXAMPLES / "control_plane.py", server.address]
    with (
        (folder / "output").open("w") as output,
        subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=output, text=True
        ) as process,
    ):
        try:
            yield Plane(folder, process)
        finally:
            process.terminate()


def alive(pods):
    def exists(pid):
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            return False
        return True

    return [exists(pid) for _, _, pid in pods]


def places(pods):
    return sorted((rank, node) for rank, node, _ in pods)


@pytest.mark.parametrize("store", ["sqlite", "memory"], ids=["store kept", "store lost"])
def test_work_runs_on_through_a_crash_of_the_server_and_is_then_preempted(tmp_path, store):
    url = f"sqlite:{tmp_path}/store.db" if store == "sqlite" else store
    with Server(tmp_path, store=url) as server, control_plane(tmp_path, server) as plane:
        plane.submit("middle", 5)
        middle = plane.pods("middle", 2)
        plane.submit("low", 1)
        low = plane.pods("low", 2)
        assert (places(middle), places(low)) == (
            [("0", "n0"), ("1", "n1")],
            [("0", "n2"), ("1", "n3")],
        )

        server.kill()
        server.start()
        with server.client() as client:
            eventually(lambda: len(list(client.workloads(state=State.STATE_RUNNING))) == 2)
        assert alive(middle + low) == [True] * 4

        plane.submit("urgent", 9)
        assert places(plane.pods("urgent", 2)) == places(low)
        assert alive(middle + low) == [True, True, False, False]
        plane.end("middle")
        assert places(plane.pods("low", 4)[2:]) == places(middle)
        plane.end("urgent")
        plane.end("low")
        assert plane.close() == 0
        assert ("lost track" in plane.output()) == (store == "memory")
        assert plane.output().count("started") == 4
        with server.client() as client:
            assert not list(client.workloads())
            assert not any(any(node.used.values()) for node in client.nodes())


def test_bad_jobs_harm_no_other_and_a_new_plane_clears_what_the_last_left(tmp_path):
    with Server(tmp_path) as server:
        with control_plane(tmp_path, server) as plane:
            plane.submit("good", 1)
            for line in ("short 1", "minus 1 -2 true", "good 1 1 true", "typo 1 1 ./missing"):
                plane.type(line)
            good = plane.pods("good", 2)
            eventually(lambda: "failed default/typo" in plane.output())
            assert re.findall(r"skipped '(\w+)", plane.output()) == ["short", "minus", "good"]
            assert alive(good) == [True, True]
        assert alive(good) == [False, False]
        with control_plane(tmp_path, server) as plane:
            assert plane.close() == 0
        with server.client() as client:
            assert not list(client.workloads())


def test_the_session_in_its_readme_prints_what_is_shown(tmp_path):
    text = (EXAMPLES / "README.md").read_text()
    command, shown = re.search(r"^\$ (.*control_plane.py)\n(.*?)```", text, re.M | re.S).groups()
    path = f"{Path(RACKWISE).parent}{os.pathsep}{os.environ['PATH']}"
    with Server(tmp_path) as server:
        printed = subprocess.check_output(
            f"{command} {server.address}",
            shell=True,
            cwd=EXAMPLES,
            env=os.environ | {"PATH": path},
            text=True,
            timeout=60,
        )
    assert sorted(printed.splitlines()[1:]) == sorted(shown.splitlines()[1:])
