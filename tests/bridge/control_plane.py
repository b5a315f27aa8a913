"""A real kube-apiserver and etcd on loopback, with the shipped manifests applied.

On its own it has no kubelet and no controller, so a test can make each pod and end it at the moment
that it chooses. The `live` fixture adds them.
"""

import json
import os
import secrets
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.etcd_cluster import EtcdCluster
from tests.programs import free_port, require
from tests.servers import eventually

MANIFESTS = Path(__file__).resolve().parents[2] / "docker" / "kubernetes"
MODES = ("shadow", "enforce")
SCHEDULER = "kube-scheduler"
_PLURALS = {
    "Topology": "topologies",
    "PriorityClass": "priorityclasses",
    "DeviceClass": "deviceclasses",
    "StorageClass": "storageclasses",
    "RuntimeClass": "runtimeclasses",
    "WorkloadPriorityClass": "workloadpriorityclasses",
}


def sealed_environment():
    """Nothing in it can steer a program to another cluster, service or proxy."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KUBE", "RACKWISE_")) and not name.lower().endswith("_proxy")
    }


def path_of(api_version, kind, namespace=None, name=None):
    parts = ["apis" if "/" in api_version else "api", api_version]
    parts += ["namespaces", namespace] if namespace else []
    parts += [_PLURALS.get(kind, f"{kind.lower()}s"), *([name] if name else [])]
    return "/" + "/".join(parts)


def _collection(manifest):
    return path_of(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace"))


class ControlPlane:
    def __init__(self, folder: Path):
        self._kubectl, self._server = require("kubectl"), require("kube-apiserver")
        self._openssl = require("openssl")
        self.folder = folder
        self.etcd = EtcdCluster(folder / "etcd")
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.ca = folder / "certs" / "apiserver.crt"
        self.admin_token = secrets.token_hex(16)
        self._scheduler_token = secrets.token_hex(16)
        self._process = self.http = None

    def __enter__(self):
        try:
            self.etcd.heal()
            self._write_settings()
            self.start()
            self.kubeconfig = {"admin": self.write_kubeconfig("admin", {"token": self.admin_token})}
            scheduler = {"token": self._scheduler_token}
            self.kubeconfig[SCHEDULER] = self.write_kubeconfig(SCHEDULER, scheduler)
            self.tokens = {}
            self.kubectl("apply", "-f", MANIFESTS / "rackwise.yaml")
            for mode in MODES:
                self.kubectl("apply", "-f", MANIFESTS / f"{mode}.yaml")
                token = self.kubectl("-n", "rackwise", "create", "token", f"rackwise-{mode}")
                self.tokens[mode] = token.strip()
                self.kubeconfig[mode] = self.write_kubeconfig(mode, {"token": self.tokens[mode]})
            self.kubectl("apply", "-f", Path(__file__).with_name("first_rights.yaml"))
            token = self.kubectl("-n", "rackwise", "create", "token", "first-rights").strip()
            self.kubeconfig["first"] = self.write_kubeconfig("first", {"token": token})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self.etcd.stop()

    def _write_settings(self):
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", "sa.key"]
        subprocess.run([self._openssl, *key], cwd=self.folder, check=True)
        (self.folder / "tokens.csv").write_text(
            f"{self.admin_token},admin,1,system:masters\n"
            f"{self._scheduler_token},{SCHEDULER},2,system:masters\n"
        )
        rule = {"level": "Metadata", "userGroups": ["system:serviceaccounts:rackwise"]}
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        (self.folder / "audit.json").write_text(json.dumps(policy))

    def start(self):
        """Starts the API server, unless it runs, and waits until it is ready."""
        if self._process is None:
            command = [
                self._server,
                f"--etcd-servers=http://{self.etcd.members[0].endpoint}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--secure-port={self._port}",
                "--cert-dir=certs",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://rackwise.invalid",
                "--service-account-key-file=sa.key",
                "--service-account-signing-key-file=sa.key",
                "--service-cluster-ip-range=10.96.0.0/24",
                "--feature-gates=WatchList=false",
                "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
                "--audit-policy-file=audit.json",
                "--audit-log-path=audit.log",
            ]
            with (self.folder / "apiserver.log").open("ab") as log:
                self._process = subprocess.Popen(
                    command, cwd=self.folder, stdout=log, stderr=log, env=sealed_environment()
                )
        eventually(self._is_ready, 90)

    def _is_ready(self):
        if self._process.poll() is not None:
            raise RuntimeError((self.folder / "apiserver.log").read_text()[-2000:])
        try:
            self.http = self.http or httpx.Client(
                base_url=self.url,
                verify=ssl.create_default_context(cafile=self.ca),
                headers={"Authorization": f"Bearer {self.admin_token}"},
                trust_env=False,
                timeout=60,
            )
            return self.http.get("/readyz").is_success
        except (OSError, httpx.TransportError):
            return False

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        if self.http:
            self.http.close()
        self._process = self.http = None

    def write_kubeconfig(self, name, user):
        cluster = {"server": self.url, "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def kubectl(self, *arguments):
        own = [f"--kubeconfig={self.kubeconfig['admin']}", f"--cache-dir={self.folder / 'cache'}"]
        result = subprocess.run(
            [self._kubectl, *own, *arguments],
            capture_output=True,
            text=True,
            env=sealed_environment(),
            timeout=60,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def call(self, method, path, body=None, **query):
        form = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self.http.request(
            method, path, json=body, params=query, headers={"Content-Type": form}
        )
        assert response.is_success, response.text
        return response.json()

    def create(self, *manifests):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda m: self.call("POST", _collection(m), m), manifests))

    def define(self, *crds):
        """Creates CRDs, and waits until their kinds are served."""
        for crd in self.create(*crds):
            spec = crd["spec"]
            path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
            eventually(lambda path=path: self.http.get(path).is_success)

    def read(self, manifest):
        """The object as it is now."""
        return self.call("GET", f"{_collection(manifest)}/{manifest['metadata']['name']}")

    def patch(self, manifest, change, subresource=""):
        path = f"{_collection(manifest)}/{manifest['metadata']['name']}/{subresource}"
        return self.call("PATCH", path.rstrip("/"), change)

    def delete(self, *manifests):
        """At once, as when a pod's kubelet has seen it stop."""
        for manifest in manifests:
            path = f"{_collection(manifest)}/{manifest['metadata']['name']}"
            self.call("DELETE", path, gracePeriodSeconds=0, propagationPolicy="Background")

    def audit(self):
        """What the bridge's accounts have asked for, oldest first."""
        log = self.folder / "audit.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}")]
