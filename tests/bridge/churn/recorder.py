"""Records what the API server says of a run, through watches of its own."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.bridge.control_plane import path_of

_KINDS = {"Node": "v1", "Pod": "v1", "Job": "batch/v1", "PodDisruptionBudget": "policy/v1"}


class Change(NamedTuple):
    time: float
    deleted: bool
    manifest: dict


class Recorder:
    def __init__(self, kube, namespace):
        self._kube = kube
        self._paths = {
            kind: path_of(version, kind, None if kind == "Node" else namespace)
            for kind, version in _KINDS.items()
        }
        self._changes, self._latest = [], {}
        self._stopped = threading.Event()

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._paths))
        self._watches = []
        for path in self._paths.values():
            version = self._kube.call("GET", path)["metadata"]["resourceVersion"]
            self._watches.append(self._pool.submit(self._watch, path, version))
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._pool.shutdown()
        for watch in self._watches:
            watch.result()

    def manifests(self):
        """The objects as they were last seen, by kind and name."""
        return dict(self._latest)

    def changes(self):
        """Every change, in the order of the one etcd that holds all the kinds."""
        changes = sorted(
            self._changes, key=lambda c: int(c.manifest["metadata"]["resourceVersion"])
        )
        # One watch may lag another, but a change was made before any later one was seen.
        for i in reversed(range(len(changes) - 1)):
            changes[i] = changes[i]._replace(time=min(changes[i].time, changes[i + 1].time))
        return changes

    def _watch(self, path, version):
        while not self._stopped.is_set():
            query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": 3}
            with self._kube.http.stream("GET", path, params=query) as response:
                for event in map(json.loads, response.raise_for_status().iter_lines()):
                    assert event["type"] != "ERROR", f"the record has a gap: {event}"
                    manifest = event["object"]
                    manifest["metadata"].pop("managedFields", None)
                    self._record(Change(time.time(), event["type"] == "DELETED", manifest))
                    version = manifest["metadata"]["resourceVersion"]

    def _record(self, change):
        self._changes.append(change)
        key = change.manifest["kind"], change.manifest["metadata"]["name"]
        self._latest[key] = change.manifest
        if change.deleted:
            del self._latest[key]
