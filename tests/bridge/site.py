"""One test's cluster: a namespace and some nodes, a Rackwise service, and a bridge between them."""

import signal
import subprocess
import uuid

import httpx
from prometheus_client.parser import text_string_to_metric_families

from rackwise import Client, NotFound
from tests.bridge import objects
from tests.bridge.control_plane import path_of, sealed_environment
from tests.programs import free_port
from tests.servers import RACKWISE, eventually


class Bridge:
    def __init__(self, flags, log, command=(RACKWISE,), environment=()):
        self._health = f"127.0.0.1:{free_port()}"
        self._command = [*command, "bridge", f"--health={self._health}", *flags]
        self._environment = sealed_environment() | dict(environment)
        self._log = log
        self.process = None

    def start(self, wait=True):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )
        if wait:
            eventually(self.is_ready, 90)
        return self

    def is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the bridge stopped:\n{self.log()[-3000:]}")
        try:
            url = f"http://{self._health}/readyz"
            return httpx.get(url, trust_env=False, verify=False).is_success
        except httpx.TransportError:
            return False

    def metrics(self):
        """By name, without its prefix, and then the values of its labels."""
        text = httpx.get(f"http://{self._health}/metrics", trust_env=False, verify=False).text
        return {
            " ".join([s.name.removeprefix("rackwise_bridge_"), *s.labels.values()]): s.value
            for family in text_string_to_metric_families(text)
            for s in family.samples
        }

    def log(self):
        return self._log.read_text()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site:
    def __init__(self, kube, service, folder):
        self.kube, self.service, self.folder = kube, service, folder
        self.client = Client(service.address)
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.bridges = []
        self._audit_start = len(kube.audit())
        (self.namespace_object,) = kube.create(objects.manifest("v1", "Namespace", self.namespace))

    def stop(self):
        self.client.close()
        for bridge in self.bridges:
            bridge.kill()

    def close(self):
        """Leaves the control plane as it was found, for the next test."""
        self.stop()
        for bridge in self.bridges:
            print(bridge.log())
        self.kube.start()
        print(self.service.log(), self.bindings(), self.events("FailedScheduling"), sep="\n")
        for version, kind in (
            ("apps/v1", "Deployment"),
            ("apps/v1", "ReplicaSet"),
            ("apps/v1", "StatefulSet"),
            ("batch/v1", "Job"),
            ("policy/v1", "PodDisruptionBudget"),
            (objects.JOB_SET, "JobSet"),
            (objects.KUBEFLOW, "PyTorchJob"),
            (objects.RAY, "RayCluster"),
            (objects.LWS, "LeaderWorkerSet"),
            (objects.KUEUE, "Workload"),
            (objects.KUEUE, "LocalQueue"),
            (objects.VOLCANO, "PodGroup"),
        ):
            path = path_of(version, kind, self.namespace)
            self.kube.call("DELETE", path, gracePeriodSeconds=0, propagationPolicy="Background")
        eventually(self._delete_pods, 60)
        for kind in ("ClusterQueue", "ResourceFlavor"):
            self.kube.call("DELETE", path_of(objects.KUEUE, kind))
        for kind in ("ResourceSlice", "DeviceClass"):
            self.kube.call("DELETE", path_of(objects.DRA, kind))
        self.kube.call("DELETE", path_of("v1", "Node"))

    def _delete_pods(self):
        """Whether none was left. A controller may make more before it sees that its owner went."""
        path = path_of("v1", "Pod", self.namespace)
        return not self.kube.call("DELETE", path, gracePeriodSeconds=0)["items"]

    def bridge(self, mode, *flags, kubeconfig=None, wait=True):
        """Starts one, with the shipped account of that mode."""
        flags = [
            f"--kubeconfig={kubeconfig or self.kube.kubeconfig[mode]}",
            f"--server={self.service.address}",
            *(["--enforce"] if mode == "enforce" else []),
            *flags,
        ]
        self.bridges.append(Bridge(flags, self.folder / f"bridge-{len(self.bridges)}.log"))
        return self.bridges[-1].start(wait)

    def group(self, name, size, **options):
        return self.kube.create(*objects.group(self.namespace, name, size, **options))

    def job(self, name, size, *, job=(), metadata=(), **options):
        """Creates a Job. `job` goes in its spec, and `options` in its pods'."""
        made = objects.job(self.namespace, name, size, **options)
        made["spec"] |= dict(job)
        made["metadata"] |= dict(metadata)
        return self.kube.create(made)[0]

    def set_ready(self, status, *nodes):
        """`status` is "True", "False" or "Unknown"."""
        change = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        for name in nodes:
            self.kube.patch(objects.manifest("v1", "Node", name), change, "status")

    def pods(self, prefix=""):
        listed = self.kube.call("GET", path_of("v1", "Pod", self.namespace))["items"]
        return {
            pod["metadata"]["name"]: pod | {"apiVersion": "v1", "kind": "Pod"}
            for pod in listed
            if pod["metadata"]["name"].startswith(prefix)
        }

    def bindings(self, prefix=""):
        """Pod to node, for those that are bound."""
        nodes = {name: pod["spec"].get("nodeName") for name, pod in self.pods(prefix).items()}
        return {name: node for name, node in nodes.items() if node}

    def await_bound(self, prefix, count):
        return eventually(lambda: len(found := self.bindings(prefix)) == count and found)

    def running(self, prefix=""):
        """Pod to node, for those that run and are not terminating."""
        return {
            name: pod["spec"]["nodeName"]
            for name, pod in self.pods(prefix).items()
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        }

    def await_running(self, prefix, count, timeout=60):
        return eventually(lambda: len(found := self.running(prefix)) == count and found, timeout)

    def terminating(self, prefix=""):
        pods = self.pods(prefix).items()
        return {name for name, pod in pods if "deletionTimestamp" in pod["metadata"]}

    def run(self, prefix):
        """As a kubelet would. Budgets do not cover a pod that is still Pending."""
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        for pod in self.pods(prefix).values():
            self.kube.patch(pod, {"status": status}, "status")

    def condition(self, pod):
        conditions = self.pods()[pod]["status"].get("conditions", ())
        return next((c for c in conditions if c["type"] == "PodScheduled"), {})

    def await_reason(self, pod, words):
        eventually(lambda: words in self.condition(pod).get("message", ""))

    def events(self, reason):
        """Pod to its last message."""
        listed = self.kube.call("GET", path_of("v1", "Event", self.namespace))["items"]
        listed.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
        return {e["involvedObject"]["name"]: e["message"] for e in listed if e["reason"] == reason}

    def status(self, workload):
        """None if the service has no such workload."""
        try:
            return self.client.workload(f"{self.namespace}/{workload}").workload
        except NotFound:
            return None

    def gpus_used(self):
        used = {status.node.name: status.used.get(objects.GPU) for status in self.client.nodes()}
        return {node: gpus for node, gpus in used.items() if gpus}

    def explain(self, workload):
        """Its reason, as "CODE: message"; empty if the service has no such workload."""
        try:
            reason = self.client.explain(f"{self.namespace}/{workload}").reason
        except NotFound:
            return ""
        return f"{reason.code}: {reason.message}"

    def await_explained(self, workload, *words):
        try:
            eventually(lambda: all(word in self.explain(workload) for word in words), 40)
        except AssertionError:
            raise AssertionError(f"{words} are not all in {self.explain(workload)!r}") from None

    def tainted(self):
        nodes = self.kube.call("GET", path_of("v1", "Node"))["items"]
        return {
            node["metadata"]["name"]
            for node in nodes
            if any(taint["key"] == objects.HOLD_TAINT for taint in node["spec"].get("taints", ()))
        }

    def evictions(self):
        """The bridges' evictions, other than dry runs."""
        return [r for r in self.requests("eviction") if "dryRun" not in r["requestURI"]]

    def requests(self, subresource=None):
        """What the API server has answered this test's bridges."""
        return [
            entry
            for entry in self.kube.audit()[self._audit_start :]
            if "responseStatus" in entry
            and subresource in (None, entry.get("objectRef", {}).get("subresource"))
        ]


def racks_of(bindings):
    return {node.rstrip("0123456789") for node in bindings.values()}
