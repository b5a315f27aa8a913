"""Stand-ins for the operators of PyTorchJobs, RayClusters and LeaderWorkerSets, and their objects.

Each makes the pods that the real one would, with its labels, and deletes them on a suspension.
"""

import threading
import uuid
from contextlib import suppress

from tests.bridge import objects
from tests.bridge.control_plane import path_of
from tests.bridge.objects import KUBEFLOW, LWS, ONE_RACK, RAY, manifest

_TRAINING = "training.kubeflow.org/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_TOGETHER = ONE_RACK | {"kueue.x-k8s.io/podset-group-name": "all"}


def template(annotations=_TOGETHER, **spec):
    return {"metadata": {"annotations": annotations}, "spec": objects.pod_spec(**spec)}


def pytorch_job(namespace, name, size, run_policy=(), **options):
    roles = {
        "Master": {"template": template(**options)},
        "Worker": {"replicas": size - 1, "template": template(**options)},
    }
    spec = {"pytorchReplicaSpecs": roles, "runPolicy": dict(run_policy)}
    return manifest(KUBEFLOW, "PyTorchJob", name, namespace, spec=spec)


def ray_cluster(namespace, name, size, **options):
    workers = {"groupName": "gpus", "replicas": size - 1, "template": template(**options)}
    spec = {"headGroupSpec": {"template": template(**options)}, "workerGroupSpecs": [workers]}
    return manifest(RAY, "RayCluster", name, namespace, spec=spec)


def leader_worker_set(namespace, name, size, groups=1, **options):
    """Its workers are made only once their leader is ready."""
    roles = {"leaderTemplate": template(**options), "workerTemplate": template(**options)}
    spec = {"replicas": groups, "leaderWorkerTemplate": {"size": size, **roles}}
    return manifest(
        LWS, "LeaderWorkerSet", name, namespace, spec=spec | {"startupPolicy": "LeaderReady"}
    )


def pod_from(made, name, source, labels, owner=None):
    return objects.pod(
        made["metadata"]["namespace"],
        name,
        labels=labels,
        annotations=source["metadata"]["annotations"],
        owner=owner or made,
        **source["spec"],
    )


def wanted_pods(made, present=None):
    """The pods that its operator wants, given those that exist. Without them, all of its pods."""
    return list(_WANTED[made["kind"]](made, made["metadata"]["name"], made["spec"], present))


def _pytorch_pods(made, name, spec, _):
    for role, given in (
        () if spec["runPolicy"].get("suspend") else spec["pytorchReplicaSpecs"].items()
    ):
        for index in range(given.get("replicas", 1)):
            labels = {
                f"{_TRAINING}job-name": name,
                f"{_TRAINING}replica-type": role.lower(),
                f"{_TRAINING}replica-index": str(index),
            }
            yield pod_from(made, f"{name}-{role.lower()}-{index}", given["template"], labels)


def _ray_pods(made, name, spec, present):
    head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
    for group in () if spec.get("suspend") else (head, *spec["workerGroupSpecs"]):
        prefix, labels = f"{name}-{group['groupName']}-", {"ray.io/group": group["groupName"]}
        names = sorted(pod for pod in present or () if pod.startswith(prefix))
        names += [prefix + uuid.uuid4().hex[:5] for _ in range(group["replicas"])]
        for pod in names[: group["replicas"]]:
            yield pod_from(made, pod, group["template"], labels | {"ray.io/cluster": name})


def _leader_worker_pods(made, name, spec, present):
    group = spec["leaderWorkerTemplate"]
    for index in range(spec["replicas"]):
        labels = {f"{_LWS}name": name, f"{_LWS}group-index": str(index)}
        leader = f"{name}-{index}"
        yield pod_from(made, leader, group["leaderTemplate"], labels | {f"{_LWS}worker-index": "0"})
        if present is None or _is_ready(present.get(leader)):
            for rank in range(1, group["size"]):
                ranked = labels | {f"{_LWS}worker-index": str(rank)}
                owner = present and present[leader]
                yield pod_from(made, f"{leader}-{rank}", group["workerTemplate"], ranked, owner)


def _is_ready(pod):
    return (
        pod and pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
    )


_WANTED = {
    "PyTorchJob": _pytorch_pods,
    "RayCluster": _ray_pods,
    "LeaderWorkerSet": _leader_worker_pods,
}


class Operators:
    def __init__(self, site):
        self._site = site
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._thread.join()

    def _work(self):
        site = self._site
        while not self._stopped.wait(0.15):
            pods = site.pods()
            for version, kind in zip((KUBEFLOW, RAY, LWS), _WANTED):
                for made in site.kube.call("GET", path_of(version, kind, site.namespace))["items"]:
                    # A pod may have come or gone since it was listed.
                    with suppress(AssertionError):
                        self._reconcile(made, pods)

    def _reconcile(self, made, pods):
        site, name = self._site, made["metadata"]["name"]
        present = {pod: found for pod, found in pods.items() if pod.startswith(f"{name}-")}
        wanted = {pod["metadata"]["name"]: pod for pod in wanted_pods(made, present)}
        site.kube.create(*(pod for pod_name, pod in wanted.items() if pod_name not in present))
        for pod in present.keys() - wanted.keys():
            site.kube.call("DELETE", path_of("v1", "Pod", site.namespace, pod))
