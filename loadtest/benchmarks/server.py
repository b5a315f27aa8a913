"""A real server on SQLite, and the processor time that it spends."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import rackwise as rw

from .measure import expect

_EVERY_KIND = [rw.Kind.Value(name) for name in rw.Kind.keys()[1:]]
_PATIENCE = 1200.0
_SETTLE_SECONDS = 180


class Server:
    def __init__(self, folder: Path) -> None:
        ports = ["--grpc", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        store = ["--store", f"sqlite:{folder / 'bench.db'}", "--grace", "0"]
        self._command = [str(Path(sys.executable).with_name("rackwise")), "serve", *ports, *store]
        self._log = folder / "log"
        self.start()

    def start(self) -> None:
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*self._command, "--log-format", "json"], stderr=log)
        while not (
            lines := [s for s in self._log.read_text().splitlines(True) if '"serving"' in s]
        ):
            expect(self.process.poll() is None, f"the server stopped: {self._log.read_text()}")
            time.sleep(0.01)
        self.address = json.loads(lines[0])["grpc"]
        self.client = rw.Client(self.address, timeout=_PATIENCE)

    def kill(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()

    def replace(self, objects: Iterable[Any]) -> None:
        with self.client.sync("bench") as stream:
            stream.replace(_EVERY_KIND, objects)

    def load(self, objects: Iterable[Any]) -> None:
        """Adds the objects, and waits until the cycle has done all that it will with them."""
        self.client.apply(*objects)
        self.settle()

    def cpu_ms(self) -> float:
        """The processor time of all its threads so far. Needs Linux."""
        # What clock_getcpuclockid(3) returns; Python has no call for it.
        return time.clock_gettime(~self.process.pid << 3 | 2) * 1000

    def settle(self, pause: float = 0.01) -> None:
        """Waits until it is idle: it used no processor for a moment, and no thread wants one."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while True:
            before = self.cpu_ms()
            time.sleep(pause)
            if not self._has_a_busy_thread() and self.cpu_ms() - before < 0.1:
                return
            expect(time.monotonic() < deadline, f"still busy after {_SETTLE_SECONDS} s")

    def _has_a_busy_thread(self) -> bool:
        for stat in Path(f"/proc/{self.process.pid}/task").glob("*/stat"):
            with suppress(OSError):
                if stat.read_text().rpartition(")")[2].split()[0] in "RD":
                    return True
        return False

    def cost_ms(self, work: Callable[[], object]) -> float:
        """Its processor time for `work`, and for whatever the cycle then does."""
        self.settle()
        before = self.cpu_ms()
        work()
        self.settle()
        return self.cpu_ms() - before

    def empty_call_ms(self, calls: int = 500) -> float:
        return self.cost_ms(lambda: [self.client.status() for _ in range(calls)]) / calls

    def memory(self, field: str) -> float:
        """In MiB. Needs Linux."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextmanager
def running_server() -> Iterator[Server]:
    with TemporaryDirectory() as folder:
        server = Server(Path(folder))
        try:
            yield server
        finally:
            server.kill()


class Watch:
    """The decisions from now on, which a thread reads until the client closes."""

    def __init__(self, client: rw.Client) -> None:
        self._decisions: SimpleQueue[rw.Decision] = SimpleQueue()
        Thread(target=self._read, args=[client.watch(client.status().header)], daemon=True).start()

    def _read(self, decisions: Iterator[rw.Decision]) -> None:
        with suppress(rw.RackwiseError):
            for decision in decisions:
                self._decisions.put(decision)

    def take(self, wait: float = 0) -> list[rw.Decision]:
        """Those that have come, once none has for `wait` seconds."""
        taken = []
        with suppress(Empty):
            while True:
                taken.append(self._decisions.get(timeout=wait))
        return taken


def named(decisions: Iterable[rw.Decision], kind: str) -> list[str]:
    """The workloads of the decisions of one kind, without their namespace."""
    number = rw.DecisionKind.Value(f"DECISION_KIND_{kind}")
    return [d.workload.partition("/")[2] for d in decisions if d.kind == number]
