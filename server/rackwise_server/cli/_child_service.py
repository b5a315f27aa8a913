"""`rackwise serve`, as a process that ends with the command that started it."""

import json
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rackwise_server.cli._failures import BadInputError, FailedError
from rackwise_server.cli._output import note

_STOP_SECONDS = 15


@dataclass(frozen=True)
class ChildService:
    process: subprocess.Popen[str]
    grpc: str
    admin_url: str


@contextmanager
def child_service(grpc: str, admin: str, settings: Mapping[str, str]) -> Iterator[ChildService]:
    """A service with a memory store. `settings` is its environment, and port 0 any free one."""
    flags = [f"--grpc={grpc}", f"--admin={admin}", "--store=memory"]
    logging = ["--log-format=json", "--log-level=info"]
    # -P keeps the working folder's modules from shadowing ours.
    command = [sys.executable, "-P", "-m", "rackwise_server.cli", "serve", *flags, *logging]
    # By default SIGTERM would end this process at once, and leave the child running.
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    process = subprocess.Popen(
        command, env=settings, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    try:
        log = process.stderr or ()
        serving = _until_serving(process, log)
        threading.Thread(target=_relay_trouble, args=(log,), daemon=True).start()
        yield ChildService(process, serving["grpc"], serving["admin"])
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        finally:
            process.kill()
            signal.signal(signal.SIGTERM, usual)


def _record(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        return {}


def _until_serving(process: subprocess.Popen[str], log: Iterable[str]) -> dict[str, Any]:
    """Only its own word will do: whatever answers on the port may be another service."""
    last = "it gave no reason"
    for line in log:
        record = _record(line)
        if record.get("event") == "serving":
            return record
        if record:
            _relay_trouble([line])
        elif line.strip():
            last = line.strip().removeprefix("Error: ")
    failure = BadInputError if process.wait() == 2 else FailedError
    raise failure(f"the service did not start: {last}")


def _relay_trouble(log: Iterable[str]) -> None:
    for line in log:
        if _record(line).get("level") != "info":
            note(line.rstrip())
