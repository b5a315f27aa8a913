"""Runs locustfile.py on a server of its own, and reports the server's memory over time."""

import argparse
import csv
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
PATIENCE = 180
"""Seconds for a process to start, or to stop."""
REPORTED_SAMPLES = 10


class Sample(NamedTuple):
    seconds: float
    memory_mib: float
    store_mib: float
    server_cpu_seconds: float
    locust_cpu_seconds: float


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--seconds", type=int, default=60, help="how long the users run")
    parser.add_argument("--users", type=int, default=12, help="5 or more, for one of each kind")
    parser.add_argument("--pace", type=float, default=5, help="most turns a second for each user")
    parser.add_argument("--racks", type=int, default=128, help="racks of 16 nodes; 4 for each user")
    parser.add_argument("--out", type=Path, help="a folder for the log, CSV files and HTML report")
    options = parser.parse_args()
    if options.seconds < 1:
        parser.error("--seconds must be 1 or more")
    return options


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def python(*arguments: object, env: dict[str, str], **streams: Any) -> Iterator[psutil.Popen]:
    # The caller's own settings could point either process somewhere else.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RACKWISE_", "LOCUST_"))}
    direct = {"no_proxy": "127.0.0.1", "no_grpc_proxy": "127.0.0.1"}
    command = [sys.executable, "-m", *map(str, arguments)]
    process = psutil.Popen(command, env=inherited | direct | env, **streams)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
            if psutil.wait_procs([process], PATIENCE)[1]:
                process.kill()
                process.wait()


@contextmanager
def serving(folder: Path, log: Path) -> Iterator[tuple[psutil.Popen, dict[str, str]]]:
    """The server, and the variables that lead to it."""
    (grpc, admin), token = free_ports(2), secrets.token_hex(16)
    (folder / "tokens").write_text(f"write {token}\n")
    flags = [
        f"--grpc=127.0.0.1:{grpc}",
        f"--admin=127.0.0.1:{admin}",
        f"--store=sqlite:{folder / 'store.db'}",
        f"--token-file={folder / 'tokens'}",
        "--log-level=warning",
    ]
    with (
        log.open("wb") as file,
        python("rackwise_server.cli", "serve", *flags, env={}, stdout=file, stderr=file) as server,
    ):
        deadline = time.monotonic() + PATIENCE
        while not (listens(grpc) and listens(admin)):
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.05)
        target = {
            "RACKWISE_SERVER": f"127.0.0.1:{grpc}",
            "RACKWISE_ADMIN_URL": f"http://127.0.0.1:{admin}",
            "RACKWISE_TOKEN": token,
        }
        yield server, target


def sample(
    server: psutil.Popen, locust: psutil.Popen, folder: Path, seconds: int
) -> Iterator[Sample]:
    """Until either process ends, or Locust is long overdue."""
    began = time.monotonic()
    while server.poll() is None and locust.poll() is None:
        if (elapsed := time.monotonic() - began) > seconds + 2 * PATIENCE:
            return
        try:
            memory = server.memory_info().rss
            store = sum(file.stat().st_size for file in folder.glob("store.db*"))
            cpu = [sum(process.cpu_times()[:2]) for process in (server, locust)]
        except (psutil.NoSuchProcess, FileNotFoundError):
            continue
        yield Sample(*(round(x, 2) for x in (elapsed, memory / 2**20, store / 2**20, *cpu)))
        time.sleep(min(1.0, seconds / 20))


def report(samples: list[Sample]) -> None:
    print(f"\n{'Seconds':>8} {'Server MiB':>11} {'Store MiB':>10}")
    last = len(samples) - 1
    for index in sorted({last * step // REPORTED_SAMPLES for step in range(REPORTED_SAMPLES + 1)}):
        row = samples[index]
        print(f"{row.seconds:8.0f} {row.memory_mib:11.1f} {row.store_mib:10.1f}")
    tail, first, end = samples[-len(samples) // 5 :], samples[0], samples[-1]
    if len(tail) > 1:
        minutes, memory = [s.seconds / 60 for s in tail], [s.memory_mib for s in tail]
        slope = statistics.linear_regression(minutes, memory).slope
        print(f"Over the last fifth, the server's memory changed by {slope:+.2f} MiB a minute.")
        server = (end.server_cpu_seconds - first.server_cpu_seconds) / end.seconds
        locust = (end.locust_cpu_seconds - first.locust_cpu_seconds) / end.seconds
        print(f"The server used {server:.2f} of a core, and Locust {locust:.2f}.")


def main() -> None:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="rackwise-loadtest-") as name:
        folder = Path(name)
        out = options.out or folder
        out.mkdir(parents=True, exist_ok=True)
        flags = [
            f"--locustfile={LOCUSTFILE}",
            f"--run-time={options.seconds}s",
            f"--users={options.users}",
            f"--spawn-rate={options.users}",
            f"--pace={options.pace}",
            f"--racks={options.racks}",
            f"--stop-timeout={PATIENCE}",
            *([f"--csv={out / 'locust'}", f"--html={out / 'locust.html'}"] if options.out else []),
            *("--headless", "--only-summary", "--loglevel=WARNING"),
        ]
        log, samples = out / "server.log", []
        with (
            serving(folder, log) as (server, target),
            python("locust", *flags, env=target, stdin=subprocess.DEVNULL) as locust,
            (out / "memory.csv").open("w", newline="", buffering=1) as file,
        ):
            (rows := csv.writer(file)).writerow(Sample._fields)
            for taken in sample(server, locust, folder, options.seconds):
                rows.writerow(taken)
                samples.append(taken)
            survived, code = server.poll() is None, locust.poll()
        if samples:
            report(samples)
        logged = log.read_text()
    print(logged, end="", file=sys.stderr)
    if not survived:
        sys.exit("FAILED: the server ended during the run")
    if code != 0:
        sys.exit("FAILED: Locust " + ("did not stop" if code is None else "reported an error"))
    if '"level": "error"' in logged:
        sys.exit("FAILED: the server logged an error")
    print("Passed.")


if __name__ == "__main__":
    main()
