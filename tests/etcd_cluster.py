"""Real etcd members on loopback, to be killed, restarted and paused.

with EtcdCluster(tmp_path, size=3) as etcd:
    url = etcd.url(lease=2)  # A new prefix each time.
    etcd.leader().kill()
    etcd.heal()
"""

import json
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import urlencode

from tests.programs import free_port, require


class Member:
    def __init__(self, name, folder):
        self.name = name
        self.endpoint = f"127.0.0.1:{free_port()}"
        self.peer_url = f"http://127.0.0.1:{free_port()}"
        self.log = folder / f"{name}.log"
        self.command = []
        self.paused = False
        self._process = None

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        """Start, or restart with the same data. Does not wait; `EtcdCluster.heal` does."""
        if not self.running:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    self.command, stdout=log, stderr=log, env=_environment()
                )

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self.paused = False

    def pause(self):
        self._process.send_signal(signal.SIGSTOP)
        self.paused = True

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
        self.paused = False


class EtcdCluster:
    def __init__(self, folder: Path, size=1, *, tls=False, flags=()):
        """With `tls`, clients must show a certificate. `flags` go to every member."""
        etcd, self._etcdctl = require("etcd"), require("etcdctl")
        folder.mkdir(parents=True, exist_ok=True)
        self.members = [Member(f"etcd-{index}", folder) for index in range(size)]
        self.tls = make_certificates(folder / "tls") if tls else {}
        self._scheme = "https" if tls else "http"
        if tls:
            flags = [
                *flags,
                "--client-cert-auth",
                f"--trusted-ca-file={self.tls['ca']}",
                f"--cert-file={self.tls['cert']}",
                f"--key-file={self.tls['key']}",
            ]
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        for member in self.members:
            member.command = [
                etcd,
                f"--name={member.name}",
                f"--data-dir={folder / member.name}",
                f"--listen-client-urls={self._scheme}://{member.endpoint}",
                f"--advertise-client-urls={self._scheme}://{member.endpoint}",
                f"--listen-peer-urls={member.peer_url}",
                f"--initial-advertise-peer-urls={member.peer_url}",
                f"--initial-cluster={peers}",
                "--pre-vote",
                *flags,
            ]

    def __enter__(self):
        try:
            self.heal()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def url(self, prefix=None, **options):
        """A store's URL, with the client's certificate if one is needed."""
        endpoints = ",".join(member.endpoint for member in self.members)
        query = urlencode({**self.tls, **options}, safe="/")
        return f"etcd://{endpoints}/{prefix or uuid.uuid4().hex}" + (f"?{query}" if query else "")

    def heal(self):
        """Bring back every member, and wait until each one serves."""
        for member in self.members:
            if member.paused:
                member.resume()
            member.start()
        deadline = time.monotonic() + 60
        while self._run("endpoint", "health").returncode:
            for member in self.members:
                assert member.running, f"{member.name} stopped:\n{member.log.read_text()[-2000:]}"
            assert time.monotonic() < deadline, "etcd did not become healthy"
            time.sleep(0.05)

    def stop(self):
        for member in self.members:
            member.kill()

    def leader(self) -> Member:
        """The member that leads etcd itself."""
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            for member, status in self.statuses().items():
                if status.get("leader") == status["header"]["member_id"]:
                    return member
            time.sleep(0.05)
        raise AssertionError("etcd has no leader")

    def statuses(self):
        members = {member.endpoint: member for member in self.members}
        return {
            members[reply["Endpoint"].partition("://")[2]]: reply["Status"]
            for reply in json.loads(self.etcdctl("endpoint", "status", "-w", "json"))
        }

    def etcdctl(self, *arguments) -> str:
        """Run etcdctl against the members that are up."""
        result = self._run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def _run(self, *arguments):
        up = [f"{self._scheme}://{m.endpoint}" for m in self.members if m.running and not m.paused]
        names = {"ca": "cacert", "cert": "cert", "key": "key"}
        tls = [f"--{names[option]}={path}" for option, path in self.tls.items()]
        return subprocess.run(
            [self._etcdctl, f"--endpoints={','.join(up)}", *tls, *arguments],
            capture_output=True,
            text=True,
            env=_environment(),
            timeout=60,
        )


def make_certificates(folder: Path, host="localhost"):
    """A new authority, and a certificate from it that suits a loopback server or a client."""
    openssl = require("openssl")
    folder.mkdir(parents=True)

    def issue(name, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = [openssl, "req", "-x509", "-days", "2", "-subj", f"/CN={name}", *key, *files]
        subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    issue("ca")
    issue(
        "rackwise",
        *("-CA", "ca.pem", "-CAkey", "ca.key"),
        *("-addext", "basicConstraints=critical,CA:FALSE"),
        *("-addext", f"subjectAltName=IP:127.0.0.1,DNS:{host}"),
        *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
    )
    return {
        "ca": folder / "ca.pem",
        "cert": folder / "rackwise.pem",
        "key": folder / "rackwise.key",
    }


def _environment():
    # A developer's own ETCD_ and ETCDCTL_ settings must not steer these at a real cluster.
    return {name: value for name, value in os.environ.items() if not name.startswith("ETCD")}
