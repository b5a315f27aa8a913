"""What a pod really asks for, and whether it will be made at all."""

import pytest
import yaml

from tests.manifests.support import manifest
from tests.reading.support import (
    GPU,
    QUEUED,
    bound,
    classes,
    cluster_queue,
    decisions,
    flavors,
    job,
    job_set,
    nodes,
    pod_group,
    pods_placed,
    read,
    requests,
    template,
    top_level,
    victims,
    why,
)

GI = 2**30


def limit_range(entry, **metadata):
    return manifest("v1", "LimitRange", "range", spec=f"limits: [{{{entry}}}]", **metadata)


def asking(resources):
    return job(pod={"spec": {"containers": [{"resources": yaml.safe_load(resources)}]}})


@pytest.mark.parametrize(
    ("entry", "resources", "cores"),
    [
        pytest.param("defaultRequest: {cpu: 2}, default: {cpu: 3}", "{}", 2, id="defaultRequest"),
        pytest.param("default: {cpu: 3}", "{}", 3, id="else the default limit"),
        pytest.param("max: {cpu: 4}, min: {cpu: 1}", "{}", 4, id="else the maximum"),
        pytest.param("min: {cpu: 1}", "{}", 1, id="else the minimum"),
        pytest.param("defaultRequest: {cpu: 2}", "limits: {cpu: 5}", 5, id="its own limit first"),
        pytest.param("defaultRequest: {cpu: 2}", "requests: {cpu: 1}", 1, id="its own request"),
    ],
)
def test_a_limit_range_fills_in_a_request(entry, resources, cores):
    found = requests(limit_range(f"type: Container, {entry}"), asking(resources))
    assert found == {"cpu": 1000 * cores}


def test_a_limit_range_leaves_other_namespaces_and_existing_pods_alone():
    entry = "type: Container, default: {cpu: 3}"
    assert requests(limit_range(entry, namespace="other"), job()) == {GPU: 8}
    assert requests(limit_range(entry), bound("p", "n1")) == {GPU: 8}


@pytest.mark.parametrize(
    ("entry", "resources", "fault"),
    [
        ("type: Container, max: {cpu: 4}", "limits: {cpu: 5}", "maximum of cpu"),
        ("type: Container, min: {cpu: 2}", "limits: {cpu: 1}", "less cpu than the minimum"),
        ("type: Container, default: {cpu: 1}", "requests: {cpu: 2}", "more cpu than its limit"),
        ("type: Pod, max: {cpu: 4}", "requests: {cpu: 1}", "a pod is not limited"),
        (
            "type: Container, maxLimitRequestRatio: {cpu: 2}",
            "{requests: {cpu: 1}, limits: {cpu: 3}}",
            "ratio",
        ),
    ],
)
def test_a_job_whose_pods_a_limit_range_rejects_waits(entry, resources, fault):
    assert fault in why(*nodes(1), limit_range(entry), asking(resources))


def test_a_runtime_class_adds_overhead_and_picks_nodes():
    runtime = top_level(
        "node.k8s.io/v1",
        "RuntimeClass",
        "kata",
        "{overhead: {podFixed: {cpu: 250m}}, scheduling: {nodeSelector: {vm: 'yes'}, "
        "tolerations: [{key: vm, operator: Exists}]}}",
    )
    new = job(pod=template(runtimeClassName="kata"))
    cluster = [
        *nodes(1),
        *nodes(1, first=2, spec="taints: [{key: vm, effect: NoSchedule}]", vm="yes"),
    ]
    assert requests(runtime, new) == {GPU: 8, "cpu": 250}
    assert decisions(*cluster, new, runtime)["new"]["podSets"][0]["nodes"] == {"n2": 1}
    assert "RuntimeClass kata is not in the files" in read(new).notes[0]


@pytest.mark.parametrize(
    ("wanted", "held", "condition", "counted"),
    [
        pytest.param(1, 4, "PodResizeInProgress", 4, id="shrinking"),
        pytest.param(4, 1, "PodResizePending, reason: Deferred", 4, id="growing"),
        pytest.param(4, 1, "PodResizePending, reason: Infeasible", 1, id="unable to grow"),
    ],
)
def test_a_pod_that_is_resized_counts_at_the_larger_size(wanted, held, condition, counted):
    containers = [{"name": "c", "resources": {"requests": {"memory": wanted * GI}}}]
    status = f"""
        conditions: [{{status: "True", type: {condition}}}]
        containerStatuses: [{{name: c, resources: {{requests: {{memory: {held}Gi}}}}}}]
    """
    pod = bound("p", "n1", spec={"containers": containers}, status=status)
    assert requests(pod) == {"memory": counted * GI}


def test_a_pods_own_limit_is_its_request_only_where_no_container_asks():
    spec = """
        resources: {limits: {cpu: 8, memory: 8Gi, hugepages-2Mi: 4Gi}}
        containers: [{resources: {limits: {cpu: 1, hugepages-2Mi: 1Gi}}}]
    """
    expected = {"cpu": 1000, "memory": 8 * GI, "hugepages-2Mi": 4 * GI}
    assert (
        requests(manifest("v1", "Pod", spec=yaml.safe_load(spec) | {"nodeName": "n"})) == expected
    )


@pytest.mark.parametrize(
    ("spec", "evicts"),
    [
        ({"priorityClassName": "system-node-critical"}, True),
        ({"priorityClassName": "high"}, True),
        ({"priorityClassName": "high", "preemptionPolicy": "Never"}, False),
    ],
)
def test_a_templates_priority(spec, evicts):
    low = [job("low"), bound("low-0", "n1", owner=("batch/v1", "Job", "low"))]
    found = victims(*nodes(1), *classes(high=9), *low, job(pod=template(**spec)))
    assert found == (["low-0"] if evicts else [])


def test_only_a_pod_that_tolerates_a_cordon_passes_it():
    cluster = nodes(1, spec="unschedulable: true")
    tolerant = template(
        tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    )
    assert pods_placed(*cluster, job("a"), job("b", pod=tolerant)) == {"a": 0, "b": 1}


def test_the_hint_is_given_only_where_a_gpu_taint_is_all_that_bars_it():
    tainted = f"taints: [{{key: {GPU}, effect: NoSchedule}}]"
    assert "some providers add" in why(*nodes(1, spec=tainted), job())
    assert "some providers add" not in why(*nodes(1, gpus=4, spec=tainted), job())


@pytest.mark.parametrize(
    ("new", "left"),
    [
        pytest.param(job(size=4, status="{succeeded: 1, failedIndexes: '1-2'}"), 1, id="indexes"),
        pytest.param(job(size=4, status="{failed: 3}"), 4, id="failed pods are made again"),
        pytest.param(
            job(size=4, spec={"completions": None}, status="succeeded: 1"), 0, id="a work queue"
        ),
        pytest.param(
            job(status="conditions: [{type: FailureTarget, status: 'True'}]"), 0, id="failing"
        ),
        pytest.param(
            job(status="conditions: [{type: SuccessCriteriaMet, status: 'True'}]"),
            0,
            id="succeeding",
        ),
        pytest.param(
            job_set(3, 2, status="replicatedJobsStatus: [{name: w, succeeded: 2}]"), 2, id="Jobs"
        ),
        pytest.param(
            job_set(2, 2, status="replicatedJobsStatus: [{name: w, failed: 1}]"), 0, id="it fails"
        ),
        pytest.param(
            job_set(
                2,
                2,
                spec={"failurePolicy": {"maxRestarts": 1}},
                status="replicatedJobsStatus: [{name: w, failed: 1, succeeded: 1}]",
            ),
            4,
            id="it restarts whole",
        ),
    ],
)
def test_only_the_pods_that_are_still_to_run_are_placed(new, left):
    assert pods_placed(*nodes(6), new).get("new", 0) == left


def test_a_job_sets_own_jobs_say_how_far_each_has_come():
    labels = {"jobset.sigs.k8s.io/jobset-name": "new", "jobset.sigs.k8s.io/replicatedjob-name": "w"}
    owner = [
        {"apiVersion": "jobset.x-k8s.io/v1", "kind": "JobSet", "name": "new", "controller": True}
    ]
    part = job("new-w-0", 3, status="succeeded: 2", labels=labels, ownerReferences=owner)
    whole = job_set(2, 3, status="replicatedJobsStatus: [{name: w, active: 2}]")
    assert pods_placed(*nodes(6), whole, part) == {"new": 4}


def test_a_gate_holds_work_back_unless_it_is_the_schedulers_own():
    def gated(name):
        return job(pod=template(schedulingGates=[{"name": name}]))

    assert "scheduling gate example.com/data" in why(*nodes(1), gated("example.com/data"))
    assert pods_placed(*nodes(1), gated("kueue.x-k8s.io/topology")) == {"new": 1}


@pytest.mark.parametrize(("minimum", "placed"), [(2, 2), (3, 0)])
def test_a_group_starts_without_a_gated_pod_if_it_can(minimum, placed):
    group = pod_group("new", "default", "", "", "", minMember=minimum)
    group[-1]["spec"]["schedulingGates"] = [{"name": "example.com/data"}]
    assert pods_placed(*nodes(3), *group) == {"new": placed}


def test_a_resource_quota_counts_pods_as_they_are_made():
    quota = manifest("v1", "ResourceQuota", "cap", spec={"hard": {f"requests.{GPU}": 16}})
    found = decisions(*nodes(4), quota, bound("p", "n1"), job("first"), job("new"))
    assert found["first"]["outcome"] == "placed"
    assert "ResourceQuota cap lacks" in found["new"]["reason"]["message"]


def test_a_bound_volume_keeps_its_pods_in_its_zone():
    zone = "{matchExpressions: [{key: zone, operator: In, values: [b]}]}"
    volume = manifest(
        "v1",
        "PersistentVolume",
        "v",
        spec=f"nodeAffinity: {{required: {{nodeSelectorTerms: [{zone}]}}}}",
    )
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec="volumeName: v")
    new = job(pod=template(volumes=[{"persistentVolumeClaim": {"claimName": "data"}}]))
    cluster = [*nodes(1, zone="a"), *nodes(1, first=2, zone="b")]
    assert decisions(*cluster, volume, claim, new)["new"]["podSets"][0]["nodes"] == {"n2": 1}
    assert "PersistentVolume is not in the files" in read(claim, new).notes[0]


def test_each_generate_name_makes_a_workload_beside_any_that_has_the_name():
    unnamed = job(None, generateName="run-", labels=QUEUED)
    found = pods_placed(
        *nodes(3), *flavors("f"), *cluster_queue(quota=16), unnamed, unnamed, job("run")
    )
    assert found == {"run": 1, "run-2": 1, "run-3": 1}
