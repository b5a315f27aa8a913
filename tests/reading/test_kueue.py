"""Kueue's defaults, its inactive queues, what it holds back, and its Configuration."""

import pytest
import yaml

from tests.manifests.support import KUEUE, manifest
from tests.reading.support import (
    GPU,
    QUEUED,
    cluster_queue,
    configuration,
    decisions,
    flavors,
    job,
    nodes,
    pods_placed,
    read,
    run,
    template,
    top_level,
    why,
    workload,
)

BASE = [*nodes(4), *flavors("f")]
INACTIVE = "conditions: [{type: Active, status: 'False', reason: %s}]"


@pytest.mark.parametrize(
    ("extra", "queue"),
    [
        pytest.param([job()], "default", id="a new job"),
        pytest.param([job(labels=QUEUED)], "q", id="one that names its queue"),
        pytest.param([job(resourceVersion="7")], "", id="one that came before the queue"),
        pytest.param([job(namespace="other")], "", id="another namespace"),
        pytest.param(
            [job(), configuration("managedJobsNamespaceSelector: {matchLabels: {a: b}}")],
            "",
            id="a namespace that Kueue does not manage",
        ),
    ],
)
def test_the_default_local_queue(extra, queue):
    assert read(*cluster_queue("default"), *extra).objects[-1].workload.local_queue == queue


def test_the_default_priority_class_is_only_for_queued_work():
    default = top_level(KUEUE, "WorkloadPriorityClass", "default", "value: 5")
    found = read(job("queued", labels=QUEUED), job("free"), default).objects
    assert [each.workload.priority_class for each in found[:2]] == ["workload/default", ""]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        (cluster_queue(deletionTimestamp="2026-01-01T00:00:00Z"), "being deleted"),
        (cluster_queue(flavors=("f", "gone")), "its flavor gone does not exist"),
        (
            [
                *cluster_queue(flavors="fg"),
                manifest(KUEUE, "ResourceFlavor", "g", spec="topologyName: t"),
            ],
            "the Topology t",
        ),
        (cluster_queue(status=INACTIVE % "AdmissionCheckNotFound"), "AdmissionCheckNotFound"),
        (cluster_queue(spec="admissionChecks: [dws]"), "the admission check dws"),
        (
            [
                *cluster_queue(
                    spec="admissionChecksStrategy: {admissionChecks: [{name: dws, onFlavors: [g]}]}"
                ),
                manifest(KUEUE, "AdmissionCheck", "dws", status=INACTIVE % "BadConfig"),
            ],
            "dws is missing or inactive",
        ),
    ],
)
def test_a_queue_that_admits_nothing_says_why(objects, cause):
    assert cause in why(*BASE, *objects, job(labels=QUEUED))


def test_the_files_may_supply_the_flavor_that_a_cluster_lacks():
    queue = cluster_queue(status=INACTIVE % "FlavorNotFound")
    assert pods_placed(*BASE, *queue, job(labels=QUEUED)) == {"new": 1}


def test_an_admission_check_bars_only_its_own_flavors():
    spec = "admissionChecksStrategy: {admissionChecks: [{name: dws, onFlavors: [f]}]}"
    found = decisions(
        *BASE, *flavors("g"), *cluster_queue(flavors="fg", spec=spec), job(labels=QUEUED)
    )
    assert found["new"]["podSets"][0]["flavors"] == {GPU: "g"}


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (workload("new", status="requeueState: {requeueAt: '2999-01-01T00:00:00Z'}"), "backs off"),
        (workload("new", status="admissionChecks: [{name: c, state: Retry}]"), "c says Retry"),
        (
            workload(
                "new", status="conditions: [{type: QuotaReserved, status: 'False', reason: OnHold}]"
            ),
            "OnHold",
        ),
        (
            job(labels=QUEUED, annotations={"kueue.x-k8s.io/admission-gated-by": "a/b"}),
            "gated by a/b",
        ),
        (
            job(labels=QUEUED | {"kueue.x-k8s.io/prebuilt-workload-name": "w"}),
            "prebuilt Workload w",
        ),
    ],
)
def test_work_that_kueue_holds_back(new, cause):
    assert cause in why(*BASE, *cluster_queue(), new)


def test_a_back_off_that_has_ended_holds_nothing_back():
    status = """
        requeueState: {requeueAt: "2020-01-01T00:00:00Z"}
        conditions: [{type: Requeued, status: "False"}]
    """
    assert pods_placed(*BASE, *cluster_queue(), workload("new", status=status)) == {"new": 1}


@pytest.mark.parametrize(
    ("reason", "settings", "first"),
    [
        ("PodsReadyTimeout", "{}", "next"),
        ("AdmissionCheck", "{}", "next"),
        ("Preempted", "{}", "evicted"),
        (
            "PodsReadyTimeout",
            "waitForPodsReady: {requeuingStrategy: {timestamp: Creation}}",
            "evicted",
        ),
    ],
)
def test_requeue_order(reason, settings, first):
    condition = f"type: Evicted, status: 'True', reason: {reason}, lastTransitionTime: '2026-01-03'"
    evicted = workload(
        "evicted", status=f"conditions: [{{{condition}}}]", creationTimestamp="2026-01-01"
    )
    later = workload("next", creationTimestamp="2026-01-02")
    found = pods_placed(*BASE, *cluster_queue(), configuration(settings), evicted, later)
    assert [name for name, pods in found.items() if pods] == [first]


def test_a_job_and_its_prebuilt_workload_are_one():
    new = job(labels=QUEUED | {"kueue.x-k8s.io/prebuilt-workload-name": "w"})
    assert pods_placed(*BASE, *cluster_queue(quota=16), new, workload("w")) == {"w": 1}


@pytest.mark.parametrize(("size", "placed"), [(4, 1), (5, 0)])
def test_a_slice_asks_only_for_its_growth_in_the_flavor_that_runs(size, placed):
    marks = {"kueue.x-k8s.io/workload-slice-replacement-for": "default/old"}
    slices = workload("old", 3, 2, flavor="g"), workload("new", size, 2, annotations=marks)
    cluster = *BASE, *flavors("g"), *cluster_queue(flavors="fg")
    assert pods_placed(*cluster, *slices) == {"new": placed}


def test_a_slice_that_has_been_replaced_is_charged_nothing():
    marks = {"kueue.x-k8s.io/workload-slice-replacement-for": "default/old"}
    slices = workload("old", 1, 2, flavor="f"), workload("now", 2, 2, flavor="f", annotations=marks)
    assert pods_placed(*BASE, *cluster_queue(), *slices, workload("new", 2, 2)) == {"new": 2}


def in_config_map(settings):
    data = {"controller_manager_config.yaml": yaml.safe_dump(settings)}
    return manifest("v1", "ConfigMap", "kueue-manager-config") | {"data": data}


@pytest.mark.parametrize(
    ("settings", "placed"),
    [
        (configuration("{}"), 0),
        (configuration("resources: {excludeResourcePrefixes: [cp]}"), 1),
        (configuration("resources: {quotaCheckStrategy: IgnoreUndeclared}"), 1),
        (in_config_map(configuration("resources: {excludeResourcePrefixes: [cpu]}")), 1),
    ],
)
def test_resources_that_need_no_quota(settings, placed):
    new = job(pod=template(overhead={"cpu": 1}), labels=QUEUED)
    assert pods_placed(*BASE, *cluster_queue(), settings, new) == {"new": placed}


def test_an_excluded_resource_is_not_charged_even_where_it_has_quota():
    settings = configuration("resources: {excludeResourcePrefixes: [nvidia.com]}")
    assert pods_placed(*BASE, *cluster_queue(), settings, job(size=3, labels=QUEUED)) == {"new": 3}


@pytest.mark.parametrize(
    ("version", "text", "is_on"),
    [
        ("v1beta2", "fairSharing: {}", True),
        ("v1beta2", "{}", False),
        ("v1beta1", "fairSharing: {enable: true}", True),
        ("v1beta1", "fairSharing: {}", False),
    ],
)
def test_fair_sharing_becomes_the_policy(version, text, is_on):
    settings = configuration(text) | {"apiVersion": f"config.kueue.x-k8s.io/{version}"}
    assert any(found.policy.fair_sharing for found in read(settings).objects) is is_on


def test_a_job_with_no_queue_waits_where_kueue_manages_all():
    settings = configuration("manageJobsWithoutQueueName: true")
    assert "manageJobsWithoutQueueName" in why(*BASE, settings, job())


def test_endless_quota_is_no_limit_and_no_problem():
    queues = [each for n in "qr" for each in cluster_queue(n, "1000000000Ti", spec="cohortName: c")]
    assert pods_placed(*BASE, *queues, job(size=4, labels=QUEUED)) == {"new": 4}
    for command in (["check"], ["get", "queues"]):
        assert run(*command, items=[*BASE, *queues]).exit_code == 0


@pytest.mark.parametrize(
    ("lender", "size", "borrows"),
    [
        pytest.param("queueingStrategy: StrictFIFO", 8, False, id="strict"),
        pytest.param("queueingStrategy: BestEffortFIFO", 8, True, id="not strict"),
        pytest.param("queueingStrategy: StrictFIFO", 9, True, id="its head is above its share"),
    ],
)
def test_a_lender_that_waits(lender, size, borrows):
    queues = (
        *cluster_queue(spec=f"{{cohortName: c, {lender}}}"),
        *cluster_queue("guest", 0, spec="cohortName: c"),
    )
    work = workload("lent", 4, 1, "guest", flavor="f"), workload("owner", size, 1)
    found = decisions(*BASE, *queues, *work, workload("new", 2, 1, "guest"))["new"]
    assert (found["outcome"] == "placed") is borrows
    assert borrows or "keep their quota for default/owner" in found["reason"]["message"]
