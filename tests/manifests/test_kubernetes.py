import pytest

from rackwise import manifests
from rackwise.v1 import objects_pb2 as api
from tests.manifests.support import JOB_SET, converted, line, manifest, owned_by, pod, template

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cpu(amount, **container):
    return {"resources": {"requests": {"cpu": amount}}, **container}


SIDECAR = cpu(1, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param({"initContainers": [SIDECAR, cpu(8)]}, 9, id="sidecar then init"),
        pytest.param({"initContainers": [cpu(8), SIDECAR]}, 8, id="init then sidecar"),
        pytest.param({"initContainers": [cpu(1), SIDECAR]}, 3, id="sidecar beside main"),
        pytest.param({"overhead": {"cpu": 1}}, 3, id="overhead"),
        pytest.param(cpu(5), 5, id="pod-level request"),
        pytest.param({"resources": {"limits": {"cpu": 5}}}, 2, id="pod-level limit yields"),
        pytest.param(
            {"containers": [{"resources": {"limits": {"cpu": 4, "memory": 0}}}]}, 4, id="limit"
        ),
    ],
)
def test_a_pods_request_is_its_peak(spec, expected):
    found = converted(pod(spec={"containers": [cpu(2)], **spec}))
    assert dict(found.requests) == {"cpu": expected * 1000}


def test_a_total_past_64_bits_is_refused():
    with pytest.raises(manifests.ManifestError, match="total cpu does not fit"):
        manifests.convert(pod(spec={"containers": [cpu("5P"), cpu("5P")]}))


@pytest.mark.parametrize(
    ("status", "ready"),
    [
        (None, True),
        ("conditions: [{type: Ready, status: True}]", True),
        ("conditions: [{type: Ready, status: Unknown}]", False),
        ("conditions: [{type: DiskPressure, status: 'False'}]", False),
    ],
)
def test_node_readiness(status, ready):
    node = converted(manifest("v1", "Node", status=status, generation=4))
    assert (node.not_ready, node.generation) == (not ready, 0)


NO_KEY = "a pod affinity or anti-affinity with no topologyKey"


@pytest.mark.parametrize(
    ("spec", "unsupported"),
    [
        (f"affinity: {{podAffinity: {{{REQUIRED}: [{{}}]}}}}", [NO_KEY]),
        (f"affinity: {{podAntiAffinity: {{{REQUIRED}: [{{}}]}}}}", [NO_KEY]),
        ("affinity: {podAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{}]}}", []),
        ("topologySpreadConstraints: [{}]", ["a spread with no topologyKey"]),
        ("topologySpreadConstraints: [{whenUnsatisfiable: ScheduleAnyway}]", []),
        ("resourceClaims: [{name: gpu}]", ["resource claims"]),
    ],
)
def test_constraints_that_cannot_be_honoured_are_named(spec, unsupported):
    assert converted(pod(spec=spec)).template.unsupported == unsupported


def test_a_required_affinity_with_no_terms_matches_no_node():
    found = converted(pod(spec={"affinity": {"nodeAffinity": {REQUIRED: {}}}}))
    assert list(found.template.node_affinity) == [api.NodeSelectorTerm()]


def test_a_bound_pod_in_no_workload_keeps_only_what_counts():
    spec = {"nodeName": "n", "resourceClaims": [{}], "containers": [cpu(1, env=[{"value": "s3"}])]}
    found = converted(pod(spec=spec, labels={"a": "b"}, deletionTimestamp="1970-01-01T00:00:00Z"))
    assert found == api.Pod(
        name="x",
        namespace="default",
        requests={"cpu": 1000},
        node="n",
        terminating=True,
        labels={"a": "b"},
    )


IN_JOB = {"ownerReferences": owned_by("batch/v1", "Job", "job")}
INDEX = {"batch.kubernetes.io/job-completion-index": "3"}
IN_SET = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": "w"}
REPLICAS = "jobset.sigs.k8s.io/replicatedjob-replicas"


@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        (INDEX, ("job", "", 3)),
        (INDEX | IN_SET | {REPLICAS: "1"}, ("set", "w", 3)),
        (INDEX | IN_SET | {REPLICAS: "2"}, ("set", "w", None)),
        (
            IN_SET | {"kueue.x-k8s.io/workload": "wl", "kueue.x-k8s.io/podset": "p"},
            ("wl", "p", None),
        ),
        ({"scheduling.k8s.io/group-name": "pg", "volcano.sh/task-index": "x"}, ("pg", "", None)),
        ({"scheduling.k8s.io/group-name": "pg", "volcano.sh/job-name": "vj"}, ("vj", "", None)),
        (
            {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/pod-group-pod-index": "0"},
            ("g", "", 0),
        ),
    ],
)
def test_a_pod_finds_its_workload_pod_set_and_rank(marks, expected):
    found = converted(pod(annotations=marks, **IN_JOB))
    rank = found.rank if found.HasField("rank") else None
    assert (found.workload, found.pod_set, rank) == expected


@pytest.mark.parametrize(
    ("fields", "flag"),
    [
        ({"namespace": "kube-system"}, "protected"),
        ({"spec": {"priorityClassName": "system-node-critical"}}, "protected"),
        ({"labels": {"volcano.sh/preemptable": False}}, "protected"),
        ({"spec": {"preemptionPolicy": "Never"}}, "never_preempts"),
        ({"annotations": {"volcano.sh/group-eviction-policy": "minMember"}}, "evicts_whole"),
    ],
)
def test_eviction_flags(fields, flag):
    found = converted(pod(**fields))
    assert [f for f in ("protected", "never_preempts", "evicts_whole") if getattr(found, f)] == [
        flag
    ]


def test_a_finished_pod_has_only_a_ref():
    done = pod(status="phase: Failed", namespace="ml", uid="u")
    assert manifests.convert(done) is None
    assert manifests.ref(done) == api.ObjectRef(kind=api.KIND_POD, name="ml/x", uid="u")


@pytest.mark.parametrize(
    ("spec", "status", "count"),
    [
        ({}, None, 1),
        ({"parallelism": 8}, None, 8),
        ({"parallelism": 8, "completions": 3}, None, 3),
        ({"parallelism": 8, "completions": 10}, "succeeded: 6", 4),
        ({"parallelism": 0}, None, 0),
    ],
)
def test_a_job_runs_no_more_pods_than_it_has_left(spec, status, count):
    job = manifest("batch/v1", "Job", spec={**spec, "template": template()}, status=status)
    assert converted(job).pod_sets[0].count == count


def test_a_jobs_labels_and_annotations():
    job = converted(
        manifest(
            "batch/v1",
            "Job",
            spec={"parallelism": 4, "template": template(priorityClassName="pod", nodeName="n")},
            labels={"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/priority-class": "high"},
            annotations={
                "kueue.x-k8s.io/job-min-parallelism": "2",
                "rackwise/strategy": "least-free",
                "rackwise/eviction-cost": "2.5",
                "rackwise/min-runtime": "1h30m",
            },
        )
    )
    assert (job.local_queue, job.priority_class) == ("q", "workload/high")
    assert (job.strategy, job.eviction_cost) == (api.STRATEGY_LEAST_FREE, 2.5)
    assert (job.min_runtime.seconds, job.pod_sets[0].min_count) == (5400, 2)
    assert line(job.pod_sets[0].node_affinity[0]) == (
        'match_fields { key: "metadata.name" operator: "In" values: "n" }'
    )


def test_a_job_set_has_a_pod_set_for_each_replicated_job():
    def job_set(replicas):
        job = {"spec": {"parallelism": 7, "template": template(priorityClassName="high")}}
        jobs = [
            {"name": "a", "template": job},
            {"name": "b", "replicas": replicas, "template": job},
        ]
        return manifest(JOB_SET, "JobSet", spec={"replicatedJobs": jobs})

    found = converted(job_set(2))
    assert [(pods.name, pods.count) for pods in found.pod_sets] == [("a", 7), ("b", 14)]
    assert found.priority_class == "high"
    with pytest.raises(manifests.ManifestError, match=r"replicatedJobs\[1\].replicas"):
        manifests.convert(job_set(2**30))


@pytest.mark.parametrize(
    ("version", "kind", "condition"),
    [("batch/v1", "Job", "Complete"), (JOB_SET, "JobSet", "Failed")],
)
def test_finished_jobs_are_nothing(version, kind, condition):
    status = f"conditions: [{{type: {condition}, status: 'True'}}]"
    assert manifests.convert(manifest(version, kind, status=status)) is None
