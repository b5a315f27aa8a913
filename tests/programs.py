"""Real programs for tests to run, and ports to run them on."""

import fcntl
import os
import random
import shutil
import socket
import tempfile
from functools import cache
from pathlib import Path

import pytest

_CHECKOUT_TOOLS = Path(__file__).resolve().parent.parent / ".tools" / "bin"
_PACKAGES = {
    "etcd": "conda-forge's etcd or Debian's etcd-server",
    "etcdctl": "conda-forge's etcd or Debian's etcd-client",
    "kube-apiserver": "conda-forge's kubernetes-server",
    "kube-controller-manager": "conda-forge's kubernetes-server",
    "kube-scheduler": "conda-forge's kubernetes-server",
    "kubectl": "conda-forge's or Debian's kubernetes-client",
    "go": "conda-forge's go or Debian's golang-go",
    "helm": "conda-forge's kubernetes-helm",
    "prometheus": "conda-forge's or Debian's prometheus",
    "promtool": "Debian's promtool or prometheus, or Prometheus's own release",
    "openssl": "conda-forge's or Debian's openssl",
}
_LOWEST_PORT = 10_000
_ports_given = set()


def require(name: str) -> Path:
    """The path of a program. Without it the test is skipped, or in CI fails."""
    folders = [os.environ.get("RACKWISE_TEST_TOOLS"), str(_CHECKOUT_TOOLS), os.environ.get("PATH")]
    if found := shutil.which(name, path=os.pathsep.join(filter(None, folders))):
        return Path(found).absolute()
    package = _PACKAGES.get(name, f"conda-forge's {name}")
    return unavailable(f"{name} is not installed; run `make tools`, or install {package}")


def unavailable(message: str):
    """Skips the test, or in CI fails it."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port() -> int:
    """A loopback port that stays this process's own, even while nothing listens on it.

    It lies below the ports that the kernel gives to outgoing connections, and other test processes
    are kept off it by a lock on one byte of a shared file.
    """
    choose = random.SystemRandom()
    for _ in range(1000):
        port = choose.randrange(*_port_range())
        if port in _ports_given:
            continue
        try:
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            continue
        _ports_given.add(port)
        return port
    raise RuntimeError(f"no free port between {_port_range()}")


@cache
def _port_range():
    setting = Path("/proc/sys/net/ipv4/ip_local_port_range")
    ephemeral = int(setting.read_text().split()[0]) if setting.exists() else 32_768
    # Where nearly every port is ephemeral, there is nowhere safer to go.
    return _LOWEST_PORT, max(ephemeral, _LOWEST_PORT + 2000)


@cache
def _reservations():
    path = Path(tempfile.gettempdir()) / f"rackwise-test-ports-{os.getuid()}"
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
