"""What the bridge makes of the table's kinds, with no API server, and that files agree with it."""

import json
from itertools import count

import pytest

from rackwise import manifests
from rackwise_kube import Settings
from rackwise_kube._cluster import Cluster
from rackwise_kube._resources import MIRRORED
from tests.bridge import objects
from tests.bridge.objects import KUBEFLOW, KUEUE, ONE_RACK, RAY, manifest
from tests.bridge.operators import (
    leader_worker_set,
    pod_from,
    pytorch_job,
    ray_cluster,
    template,
    wanted_pods,
)

SIM_JOB = """
apiVersion: rackwise/v1
kind: WorkloadKind
metadata: {name: simjobs.example.com}
spec:
  kind: SimJob
  podSets: [{name: solver, template: spec.solver, count: spec.size}]
  suspend: spec.paused
"""
_serial = count(1)


def stored(made):
    """With what an API server adds."""
    added = {"uid": f"u{next(_serial)}", "resourceVersion": "1"}
    made["metadata"] |= added | {"creationTimestamp": "2026-01-01T00:00:00Z"}
    return made


class Bridge:
    def __init__(self, *made, forbidden=()):
        self.settings = Settings(
            kubeconfigs=[],
            context=None,
            source="kubernetes",
            objects=(),
            health=None,
            max_silence=30,
            enforce=True,
            scheduler_name="rackwise",
            evictions=True,
            evictions_per_minute=600,
            gang_timeout=300,
            workload_kinds=manifests.parse(SIM_JOB).workload_kinds,
        )
        kinds = self.settings.kinds
        watched = (*MIRRORED, *kinds.described, *kinds.suspendable)
        self._resources = {(each.group, each.kind): each for each in watched}
        self.cluster = Cluster(self.settings)
        for resource in watched:
            self.cluster.set_access(resource, resource.kind not in forbidden)
        self.take(*(each for each in made if each["kind"] not in forbidden))

    def take(self, *made, gone=False):
        for each in made:
            resource = self._resources[each["apiVersion"].rpartition("/")[0], each["kind"]]
            self.cluster.take(resource, f"ml/{each['metadata']['name']}", None if gone else each)
            self.cluster.changes()

    def gangs(self):
        return gangs(self.cluster.everything())

    def workload(self, name):
        return self.cluster.gangs[f"ml/{name}"].shape.workload


def gangs(found):
    """By name, each workload's minimum and the pod set of each pod that it needs room for."""
    result = {}
    for workload in (each.workload for each in found if each.HasField("workload")):
        pods = [each.pod for each in found if each.pod.workload == workload.name]
        sets = [s.name for s in workload.pod_sets for _ in range(s.count)]
        sets = sets or [pod.pod_set or "main" for pod in pods]
        result[workload.name] = workload.min_count or len(sets), sorted(sets)
    return result


def with_pods(made):
    return [stored(made), *map(stored, wanted_pods(made))]


def spark():
    role = {"schedulerName": "rackwise", "memory": "1g"}
    spec = {"driver": role, "executor": role | {"instances": 2}}
    made = stored(
        manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", "x", "ml", spec=spec)
    )
    labels = {"sparkoperator.k8s.io/app-name": "x", "spark-role": "driver"}
    return [made, stored(pod_from(made, "x-driver", template({}), labels))]


def mpi():
    roles = {"Launcher": {"template": template({})}, "Worker": {"template": template({})}}
    made = stored(manifest(KUBEFLOW, "MPIJob", "x", "ml", spec={"mpiReplicaSpecs": roles}))
    marks = {"job-name": "x", "operator-name": "mpi-operator"}
    launcher, worker = (
        {
            f"training.kubeflow.org/{key}": value
            for key, value in (marks | {"job-role": role}).items()
        }
        for role in ("launcher", "worker")
    )
    job = stored(objects.job("ml", "x-launcher", 1, {}))
    job["metadata"] |= objects.owned_by(made)
    job["spec"]["template"]["metadata"]["labels"] = launcher
    pods = (
        pod_from(made, "x-launcher-a", template({}), launcher, job),
        pod_from(made, "x-worker-0", template({}), worker),
    )
    return [made, job, *map(stored, pods)]


def stateful_set():
    made = stored(objects.replicated("StatefulSet", "ml", "x", 3, ONE_RACK))
    return [made, stored(pod_from(made, "x-0", template(), {"apps.kubernetes.io/pod-index": "0"}))]


def deployment(annotations=(), size=4):
    made = stored(objects.replicated("Deployment", "ml", "x", size))
    made["metadata"]["annotations"] = dict(annotations)
    replicas = stored(objects.replicated("ReplicaSet", "ml", "x-5d4f", size))
    replicas["metadata"] |= objects.owned_by(made)
    labels = {"pod-template-hash": "5d4f"}
    pods = (pod_from(replicas, f"x-5d4f-{i}", template({}), labels) for i in range(size))
    return [made, replicas, *map(stored, pods)]


def sim_job():
    spec = {"size": 2, "solver": template()}
    made = stored(manifest("example.com/v1", "SimJob", "x", "ml", spec=spec))
    return [made, *(stored(pod_from(made, f"x-{i}", template(), {})) for i in range(2))]


def ray_job(**spec):
    made = ray_cluster("ml", "x-k2j9", 2)
    job = stored(manifest(RAY, "RayJob", "x", "ml", spec={"rayClusterSpec": made["spec"], **spec}))
    made["metadata"] |= objects.owned_by(job)
    return [job, *with_pods(made)]


def under_kueue(made):
    spec = {"podSets": [{"name": name, "template": template()} for name in ("master", "worker")]}
    owned = objects.owned_by(made[0])
    return [*made, stored(manifest(KUEUE, "Workload", "x-1f", "ml", metadata=owned, spec=spec))]


def pod_group(version, spec, **marks):
    pods = (stored(objects.pod("ml", f"x-{i}", **marks)) for i in range(3))
    return [stored(manifest(version, "PodGroup", "x", "ml", spec=spec)), *pods]


ROADS = {
    "PyTorchJob": (with_pods(pytorch_job("ml", "x", 2)), {"x": (2, ["master", "worker"])}),
    "RayCluster": (with_pods(ray_cluster("ml", "x", 3)), {"x": (3, ["gpus", "gpus", "head"])}),
    "RayJob": (ray_job(), {"x-k2j9": (2, ["gpus", "head"])}),
    "MPIJob with its launcher's Job": (mpi(), {"x": (2, ["launcher", "worker"])}),
    "LeaderWorkerSet": (
        with_pods(leader_worker_set("ml", "x", 2, groups=2)),
        dict.fromkeys(("x-0", "x-1"), (2, ["leader", "worker"])),
    ),
    "a leader alone": (
        with_pods(leader_worker_set("ml", "x", 3))[:2],
        {"x-0": (3, ["leader", "worker", "worker"])},
    ),
    "a driver alone": (spark(), {"x": (3, ["driver", "executor", "executor"])}),
    "the first pod of a StatefulSet": (stateful_set(), {"x": (3, ["main"] * 3)}),
    "a Deployment that asks for a gang": (
        deployment({"scheduling.volcano.sh/group-min-member": "3"}),
        {"x": (3, ["main"] * 4)},
    ),
    "a user's kind": (sim_job(), {"x": (2, ["solver"] * 2)}),
    "under Kueue": (
        under_kueue(with_pods(pytorch_job("ml", "x", 2))),
        {"x-1f": (2, ["master", "worker"])},
    ),
    "scheduler-plugins' PodGroup": (
        pod_group(
            "scheduling.x-k8s.io/v1alpha1",
            {"minMember": 2},
            labels={"scheduling.x-k8s.io/pod-group": "x"},
        ),
        {"x": (2, ["main"] * 3)},
    ),
    "KAI's PodGroup": (
        pod_group(
            "scheduling.run.ai/v2alpha2", {"minMember": 2}, annotations={"pod-group-name": "x"}
        ),
        {"x": (2, ["main"] * 3)},
    ),
    "Kubernetes' PodGroup": (
        pod_group(
            "scheduling.k8s.io/v1alpha2",
            {"schedulingPolicy": {"gang": {"minCount": 2}}},
            schedulingGroup={"podGroupName": "x"},
        ),
        {"x": (2, ["main"] * 3)},
    ),
}


@pytest.mark.parametrize(("made", "expected"), ROADS.values(), ids=ROADS)
def test_files_and_the_bridge_find_the_same_gangs_in_any_order(made, expected):
    for ordered in (made, made[::-1]):
        assert Bridge(*ordered).gangs() == expected
        text = "\n---\n".join((*map(json.dumps, ordered), SIM_JOB))
        assert gangs(manifests.parse(text).objects) == expected


def test_a_deployments_pods_are_independent_but_wait_until_it_is_seen():
    *owners, pod = deployment(size=1)
    bridge = Bridge(pod)
    assert "Deployment ml/x does not exist" in bridge.workload("pod:x-5d4f-0").pause_reason
    bridge.take(*owners)
    assert bridge.gangs() == {"pod:x-5d4f-0": (1, ["main"])}
    assert not bridge.workload("pod:x-5d4f-0").paused


def test_without_the_right_to_read_a_kind_only_pods_with_a_topology_wait_and_are_told_why():
    plain = with_pods(pytorch_job("ml", "plain", 1, annotations={}))
    bridge = Bridge(*plain, *with_pods(pytorch_job("ml", "x", 2)), forbidden=["PyTorchJob"])
    assert not bridge.workload("pod:plain-master-0").paused
    reason = bridge.workload("pod:x-master-0").pause_reason
    assert "the right to list and watch pytorchjobs.kubeflow.org" in reason


def test_running_pods_whose_object_has_gone_are_no_victims():
    made, *pods = with_pods(pytorch_job("ml", "x", 2))
    for pod in pods:
        pod["spec"]["nodeName"] = "a0"
        record = {"rackwise/bound-as": "ml/x size=2 generation=1"}
        pod["metadata"]["annotations"] = pod["metadata"]["annotations"] | record
    bridge = Bridge(made, *pods)

    def protected():
        return [each.pod.protected for each in bridge.cluster.everything() if each.HasField("pod")]

    assert protected() == [False, False]
    bridge.take(made, gone=True)
    assert protected() == [True, True]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({}, "only with spec.shutdownAfterJobFinishes: true"),
        ({"shutdownAfterJobFinishes": True, "activeDeadlineSeconds": 60}, "would run while"),
        ({"shutdownAfterJobFinishes": True}, ""),
    ],
)
def test_a_ray_job_is_suspended_only_if_that_cannot_fail_it(spec, words):
    made = ray_job(**spec)
    top = Bridge(*made).cluster.owners.top(made[1]["metadata"]["uid"])
    assert str(top) == "RayJob ml/x"
    assert words in top.obstacle
    assert bool(words) == bool(top.obstacle)


def test_room_for_a_later_stage_is_given_up_once_ready_pods_have_waited_too_long(monkeypatch):
    made, driver = spark()
    bridge, clock = Bridge(), [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    bridge.take(made, driver)
    gang = bridge.cluster.gangs["ml/x"]

    def held_after(seconds):
        clock[0] += seconds
        bridge.cluster.touch(gang.key)
        bridge.cluster.changes()
        return len(gang.shape.placeholders)

    assert held_after(1000) == 2
    bridge.take(driver | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    assert [held_after(299), held_after(2)] == [2, 0]
