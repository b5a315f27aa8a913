"""Runs `rackwise serve` as a real process on loopback."""

import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import rackwise
from tests.programs import free_port

RACKWISE = str(Path(sys.executable).with_name("rackwise"))


class Server:
    """`with Server(tmp_path) as server`. It keeps its ports, and its log, over a restart."""

    def __init__(self, folder, *flags, store="memory", program=RACKWISE):
        self.address, self.admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.admin}"
        self.log_path = Path(folder) / f"server-{self.address.split(':')[1]}.log"
        ports = ["--grpc", self.address, "--admin", self.admin]
        self.command = [program, "serve", *ports, "--store", store, *map(str, flags)]
        self.process = None

    def start(self, timeout=90):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        deadline = time.monotonic() + timeout
        while not all(map(_listens, (self.address, self.admin))):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"the server did not start:\n{self.log()}")
            time.sleep(0.02)
        return self

    def client(self, **options):
        return rackwise.Client(self.address, **options)

    def log(self):
        return self.log_path.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Returns the exit code after SIGTERM."""
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(20)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()


def _listens(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def eventually(check, timeout=20):
    """The first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return result
