"""The table's kinds, read from files."""

import copy
import json
import re
from pathlib import Path

import pytest
import yaml

from rackwise import manifests
from tests.manifests.support import ODD_VALUES, manifest, owned_by, places, pod, refusal, template

KUBEFLOW, RAY, TRAINER = "kubeflow.org/v1", "ray.io/v1", "trainer.kubeflow.org/v1alpha1"
MIB = 2**20
ONE_RACK = {"kueue.x-k8s.io/podset-required-topology": "rack"}
DOCS = (Path(__file__).parents[2] / "docs" / "kinds.md").read_text()
SIM_JOB_KIND = yaml.safe_load(re.search(r"```yaml\n(.*?)```", DOCS, re.DOTALL)[1])


def read(*made):
    return manifests.parse(json.dumps(made))


def workloads(*made):
    return {o.workload.name: o.workload for o in read(*made).objects if o.HasField("workload")}


def sizes(*made):
    """By workload, each pod set's count and each pod's cores."""
    return {
        name: {pods.name: (pods.count, pods.requests["cpu"] / 1000) for pods in each.pod_sets}
        for name, each in workloads(*made).items()
    }


def pytorch(name="x", spec=(), **fields):
    roles = {"Master": {"template": template()}, "Worker": {"replicas": 3, "template": template()}}
    spec = {"pytorchReplicaSpecs": roles, **dict(spec)}
    return manifest(KUBEFLOW, "PyTorchJob", name, spec=spec, **fields)


def ray(**group):
    workers = {"groupName": "gpus", "replicas": 2, "template": template(), **group}
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [workers]}


def runtime(policy, *jobs):
    def job(name, step):
        main = {"name": "node", "resources": {"requests": {"cpu": 1}}}
        marks = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": step}}
        made = {"metadata": marks, "spec": {"template": {"spec": {"containers": [main]}}}}
        return {"name": name, "template": made}

    job_set = {"spec": {"replicatedJobs": [job(*each) for each in jobs]}}
    spec = {"mlPolicy": policy, "template": job_set}
    return manifest(TRAINER, "ClusterTrainingRuntime", "base", spec=spec)


def train_job(**spec):
    trainer = {"numNodes": 4, "resourcesPerNode": {"requests": {"cpu": 8}}}
    spec = {"runtimeRef": {"name": "base"}, "trainer": trainer, **spec}
    return manifest(TRAINER, "TrainJob", spec=spec)


def replicated(kind, replicas=2, annotations=None, **fields):
    spec = {"replicas": replicas, "template": template(annotations)}
    return manifest("apps/v1", kind, spec=spec, **fields)


def spark(**spec):
    spec = {"driver": {}, "executor": {"instances": 2, "cores": 4}} | spec
    return manifest("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec=spec)


def leader_worker_set(**group):
    spec = {
        "replicas": 2,
        "leaderWorkerTemplate": {"size": 3, "workerTemplate": template(), **group},
    }
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec=spec)


def app_wrapper(*components):
    return manifest("workload.codeflare.dev/v1beta2", "AppWrapper", spec={"components": components})


TORCH = runtime({"torch": {}}, ("fetch", "dataset-initializer"), ("node", "trainer"))
SIM_JOB = manifest(
    "example.com/v1",
    "SimJob",
    spec={
        "mesher": template(),
        "solvers": [{"name": "heat", "replicas": 3, "template": template()}],
    },
)
CASES = {
    "PyTorchJob": ([pytorch()], {"x": {"master": (1, 1), "worker": (3, 1)}}),
    "a finished one": ([pytorch(status="conditions: [{type: Failed, status: 'True'}]")], {}),
    "hosts of a Ray replica": (
        [manifest(RAY, "RayCluster", spec=ray(numOfHosts=4))],
        {"x": {"head": (1, 1), "gpus": (8, 1)}},
    ),
    "Ray's autoscaler and lowest count": (
        [manifest(RAY, "RayCluster", spec=ray(minReplicas=3) | {"enableInTreeAutoscaling": True})],
        {"x": {"head": (1, 1.5), "gpus": (3, 1)}},
    ),
    "RayJob": (
        [manifest(RAY, "RayJob", spec={"rayClusterSpec": ray()})],
        {"x": {"head": (1, 1), "gpus": (2, 1), "submitter": (1, 0.5)}},
    ),
    "a RayJob on another's cluster": (
        [manifest(RAY, "RayJob", spec={"clusterSelector": {"ray.io/cluster": "y"}})],
        {"x": {"submitter": (1, 0.5)}},
    ),
    "a RayService and its cluster": (
        [
            manifest(RAY, "RayService", spec={"rayClusterConfig": ray()}),
            manifest(
                RAY,
                "RayCluster",
                "x-1",
                spec=ray(),
                ownerReferences=owned_by(RAY, "RayService", "x"),
            ),
        ],
        {"x-1": {"head": (1, 1), "gpus": (2, 1)}},
    ),
    "TrainJob": ([train_job(), TORCH], {"x": {"fetch": (1, 1), "node": (4, 8)}}),
    "an MPI launcher that is a node": (
        [
            train_job(),
            runtime({"mpi": {"runLauncherAsNode": True}}, ("launcher", "trainer"), ("node", "")),
        ],
        {"x": {"launcher": (1, 8), "node": (3, 8)}},
    ),
    "SparkApplication": ([spark()], {"x": {"driver": (1, 1), "executor": (2, 4)}}),
    "Spark's dynamic allocation": (
        [spark(dynamicAllocation={"enabled": True, "minExecutors": 5})],
        {"x": {"driver": (1, 1), "executor": (5, 4)}},
    ),
    "LeaderWorkerSet": (
        [leader_worker_set(leaderTemplate=template())],
        {name: {"leader": (1, 1), "worker": (2, 1)} for name in ("x-0", "x-1")},
    ),
    "AppWrapper": (
        [
            app_wrapper(
                {"template": leader_worker_set()},
                {"template": manifest("v1", "Service")},
                {
                    "template": SIM_JOB,
                    "podSets": [{"path": "template.spec.solvers[0].template", "replicas": 2}],
                },
            )
        ],
        {"x": {"x-0": (6, 1), "x-1": (2, 1)}},
    ),
    "independent pods": (
        [replicated("Deployment")],
        {"x-0": {"main": (1, 1)}, "x-1": {"main": (1, 1)}},
    ),
    "only those that do not exist": (
        [
            replicated("StatefulSet"),
            pod(
                "x-0",
                spec=template(nodeName="n")["spec"],
                ownerReferences=owned_by("apps/v1", "StatefulSet", "x"),
            ),
        ],
        {"x-1": {"main": (1, 1)}, "x-pods": {}},
    ),
    "those that its status counts": ([replicated("Deployment", status="replicas: 2")], {}),
    "a topology makes a gang": ([replicated("Deployment", 2, ONE_RACK)], {"x": {"main": (2, 1)}}),
    "CronJob": ([manifest("batch/v1", "CronJob", spec={"jobTemplate": {}})], {}),
    "a user's kind": ([SIM_JOB, SIM_JOB_KIND], {"x": {"mesher": (1, 1), "heat": (3, 1)}}),
    "one name": (
        [pytorch(), manifest("batch/v1", "Job", spec={"template": template()})],
        {"x": {"main": (1, 1)}, "pytorchjob:x": {"master": (1, 1), "worker": (3, 1)}},
    ),
}


@pytest.mark.parametrize(("made", "expected"), CASES.values(), ids=CASES)
def test_pod_sets(made, expected):
    assert sizes(*made) == sizes(*made[::-1]) == expected


@pytest.mark.parametrize("made", [made for made, _ in CASES.values()], ids=CASES)
def test_any_odd_value_is_read_or_refused_by_name(made):
    made = copy.deepcopy(json.loads(json.dumps(made)))
    for index, (holder, key, path) in enumerate(list(places(made))):
        kept = holder[key]
        for holder[key] in ODD_VALUES[index % 3 :: 3]:
            try:
                read(*made)
            except manifests.ManifestError as error:
                assert error.file, path
        holder[key] = kept


@pytest.mark.parametrize(
    ("spec", "mebibytes"),
    [
        ({}, 1024 + 384),
        ({"executor": {"memory": "10g"}}, 10240 + 1024),
        ({"executor": {"memory": "10g"}, "type": "Python"}, 10240 + 4096),
        ({"executor": {"memory": "10g", "memoryOverhead": "100"}}, 10240 + 100),
        ({"sparkConf": {"spark.executor.memory": "8g"}, "memoryOverheadFactor": "0.5"}, 12288),
    ],
)
def test_an_executor_asks_for_its_heap_and_sparks_overhead(spec, mebibytes):
    assert workloads(spark(**spec))["x"].pod_sets[1].requests["memory"] == mebibytes * MIB


def test_a_train_job_takes_its_patches_and_waits_for_a_missing_runtime():
    patched = {"spec": {"template": {"spec": {"nodeSelector": {"gpu": "h100"}}}}}
    job_set = {"spec": {"replicatedJobs": [{"name": "node", "template": patched}]}}
    job = train_job(runtimePatches=[{"trainingRuntimeSpec": {"template": job_set}}])
    assert [p.node_selector for p in workloads(job, TORCH)["x"].pod_sets] == [{}, {"gpu": "h100"}]
    (alone,) = workloads(job)["x"].pod_sets
    assert alone.unsupported == ["ClusterTrainingRuntime base, which is not in the files"]


def test_a_kubeflow_minimum_holds_only_outside_kueue():
    elastic = {"elasticPolicy": {"minReplicas": 2}}
    alone = workloads(pytorch(spec=elastic))["x"]
    assert (alone.min_count, alone.pod_sets[0].min_count) == (2, 1)
    queued = workloads(pytorch(spec=elastic, labels={"kueue.x-k8s.io/queue-name": "q"}))["x"]
    assert not queued.HasField("min_count")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"podSets": []}, "spec.podSets: is missing"),
        ({"suspend": "spec[0]"}, "spec.suspend: expected keys joined by dots"),
        ({"suspended": "spec.x"}, "did you mean suspend"),
    ],
)
def test_a_faulty_workload_kind_is_refused(change, words):
    faulty = SIM_JOB_KIND | {"spec": SIM_JOB_KIND["spec"] | change}
    assert words in str(refusal(json.dumps(faulty)))


def test_an_object_may_not_make_workloads_without_bound():
    assert "ask for 10,000 at most" in str(refusal(json.dumps(replicated("Deployment", 10_001))))


@pytest.mark.parametrize(
    ("metadata", "is_paused"),
    [
        pytest.param({}, False, id="typed by hand"),
        pytest.param({"resourceVersion": "7"}, True, id="held by its owner"),
        pytest.param(
            {"resourceVersion": "7", "labels": {"kueue.x-k8s.io/queue-name": "q"}},
            False,
            id="queued",
        ),
    ],
)
def test_suspension(metadata, is_paused):
    made = pytorch(spec={"runPolicy": {"suspend": True}}, **metadata)
    assert workloads(made)["x"].paused == is_paused


def test_nothing_waits_for_pods_that_the_cluster_refuses_to_make():
    refused = "conditions: [{type: ReplicaFailure, status: 'True'}]"
    assert workloads(replicated("Deployment", status=refused)) == {}


def test_what_a_cluster_might_fill_in_or_a_pod_group_might_change_is_named():
    marks = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    found = read(spark(executor=marks))
    assert found.needs_defaults == ["SparkApplication default/x states no queue or priority class"]
    assert "without a PodGroup that only some of its templates name" in found.notes[0]
