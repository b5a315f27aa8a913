"""A stand-in for every node's kubelet, and for the collector of pods whose node is gone.

It starts bound pods, rejects one that would overfill its node, and ends terminating ones: Failed
first, as a killed container leaves them, and then deleted. On a node that is not ready it does
nothing.
"""

import json
import ssl
import threading
import time
from contextlib import suppress

import httpx

from tests.bridge.objects import GPU

_READY = [{"type": "Ready", "status": "True"}]
_NOT_READY = [{"type": "Ready", "status": "False"}]
_COLLECTED = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}


class Kubelet:
    def __init__(self, kube):
        self.slow = set()
        """Pods whose names start with one of these stay terminating."""
        self.collect_after = 5.0
        """Seconds until a pod on a deleted node is failed and deleted. A cluster takes 40 to 60."""
        self.rejected = []
        """(pod, node), for each pod that did not fit the node that it was bound to."""
        self._kube = kube
        self._seen = {"pods": {}, "nodes": {}}
        self._started, self._orphaned_at, self._handled = set(), {}, {}
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._watch, args=["pods"], daemon=True),
            threading.Thread(target=self._watch, args=["nodes"], daemon=True),
            threading.Thread(target=self._work, daemon=True),
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads[-1].join()

    def finish(self, pod, phase="Succeeded"):
        """Ends a pod's container, with the exit code 0 or 1."""
        _set_status(self._kube.http, pod, _ended(pod, phase, int(phase == "Failed")))

    def _client(self):
        return httpx.Client(
            base_url=self._kube.url,
            verify=ssl.create_default_context(cafile=self._kube.ca),
            headers={"Authorization": f"Bearer {self._kube.admin_token}"},
            trust_env=False,
            timeout=60,
        )

    def _watch(self, plural):
        with self._client() as http:
            while not self._stopped.wait(0.05):
                with suppress(httpx.HTTPError):
                    self._list_and_watch(http, plural)

    def _list_and_watch(self, http, plural):
        listed = http.get(f"/api/v1/{plural}").raise_for_status().json()
        seen = self._seen[plural] = {item["metadata"]["uid"]: item for item in listed["items"]}
        version = listed["metadata"]["resourceVersion"]
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 20}
        with http.stream("GET", f"/api/v1/{plural}", params=query) as response:
            for event in map(json.loads, response.raise_for_status().iter_lines()):
                if event["type"] == "ERROR" or self._stopped.is_set():
                    return
                if event["type"] == "DELETED":
                    seen.pop(event["object"]["metadata"]["uid"], None)
                else:
                    seen[event["object"]["metadata"]["uid"]] = event["object"]

    def _work(self):
        with self._client() as http:
            while not self._stopped.wait(0.05):
                nodes = {n["metadata"]["name"]: n for n in list(self._seen["nodes"].values())}
                for uid, pod in list(self._seen["pods"].items()):
                    node = nodes.get(pod["spec"].get("nodeName"))
                    state = pod["metadata"]["resourceVersion"], node is None
                    if pod["spec"].get("nodeName") and self._handled.get(uid) != state:
                        with suppress(httpx.HTTPError):
                            if self._tend(http, pod, node):
                                self._handled[uid] = state

    def _tend(self, http, pod, node):
        """Whether nothing more is to be done until the pod changes or its node goes."""
        metadata, phase = pod["metadata"], pod["status"]["phase"]
        if node is None:
            since = self._orphaned_at.setdefault(metadata["uid"], time.monotonic())
            if time.monotonic() - since < self.collect_after:
                return False
            _remove(http, pod, {"phase": "Failed", "conditions": [_COLLECTED]})
        elif not _is_ready(node):
            return False
        elif "deletionTimestamp" in metadata:
            if metadata["name"].startswith(tuple(self.slow)):
                return False
            _remove(http, pod, _ended(pod, "Failed", 143))
        elif phase == "Pending" and self._fits(pod, node):
            self._started.add(metadata["uid"])
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            _set_status(http, pod, {"phase": "Running", "startTime": now, "conditions": _READY})
        elif phase == "Pending":
            self.rejected.append((metadata["name"], node["metadata"]["name"]))
            _set_status(http, pod, {"phase": "Failed", "reason": f"OutOf{GPU}"})
        return True

    def _fits(self, pod, node):
        taken = sum(
            _gpus(other)
            for uid, other in list(self._seen["pods"].items())
            if uid in self._started
            and uid != pod["metadata"]["uid"]
            and other["spec"].get("nodeName") == node["metadata"]["name"]
            and other["status"]["phase"] in ("Pending", "Running")
        )
        return taken + _gpus(pod) <= int(node["status"]["allocatable"].get(GPU, 0))


def _is_ready(node):
    conditions = node["status"].get("conditions", ())
    return any((c["type"], c["status"]) == ("Ready", "True") for c in conditions)


def _gpus(pod):
    requests = (c.get("resources", {}).get("requests", {}) for c in pod["spec"]["containers"])
    return sum(int(request.get(GPU, 0)) for request in requests)


def _ended(pod, phase, exit_code):
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    state = {"terminated": {"exitCode": exit_code, "finishedAt": now}}
    unstated = {"image": "", "imageID": "", "ready": False, "restartCount": 0}
    statuses = [{"name": c["name"], "state": state, **unstated} for c in pod["spec"]["containers"]]
    return {"phase": phase, "conditions": _NOT_READY, "containerStatuses": statuses}


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _set_status(http, pod, status):
    # The uid keeps it from a new pod of the same name.
    patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
    form = {"Content-Type": "application/strategic-merge-patch+json"}
    http.patch(f"{_path(pod)}/status", json=patch, headers=form).raise_for_status()


def _remove(http, pod, last_status):
    if pod["status"]["phase"] in ("Pending", "Running"):
        _set_status(http, pod, last_status)
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
    http.request("DELETE", _path(pod), json=options).raise_for_status()
