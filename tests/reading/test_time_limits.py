"""Limits, deadlines and estimates in files, and the times and durations of native manifests."""

from datetime import date

import pytest
import yaml

from rackwise import manifests
from rackwise_kube._definitions import _whole
from rackwise_kube._redact import redacted
from tests.manifests.support import JOB_SET, KUEUE, VOLCANO, manifest, owned_by, refusal
from tests.reading.support import (
    cluster_queue,
    configuration,
    job,
    pod_spec,
    read,
    template,
    volcano_job,
    volcano_queue,
    workload,
)

NINE, NINE_SECONDS = "2026-03-01T09:00:00Z", 1772355600
STARTED = {"startTime": NINE}
HOUR = {"activeDeadlineSeconds": 3600}
LABEL = "kueue.x-k8s.io/max-exec-time-seconds"
OWNED = owned_by("batch/v1", "Job", "new")
GROUPED = template(metadata={"annotations": {"scheduling.k8s.io/group-name": "g"}})


def noted(**marks):
    return {f"rackwise/{key.replace('_', '-')}": value for key, value in marks.items()}


def conditions(**times):
    each = [{"type": k, "status": "True", "lastTransitionTime": t} for k, t in times.items()]
    return {"conditions": each}


def job_set(*deadlines, **spec):
    jobs = [job(spec={"activeDeadlineSeconds": seconds})["spec"] for seconds in deadlines]
    parts = [{"name": f"j{i}", "template": {"spec": each}} for i, each in enumerate(jobs)]
    return manifest(JOB_SET, "JobSet", spec={"replicatedJobs": parts, **spec})


def kubeflow(kind, field, policy, **spec):
    whole = {f"{field}ReplicaSpecs": {"Worker": {"template": template()}}, "runPolicy": policy}
    return manifest("kubeflow.org/v1", kind, spec=whole | spec, status=STARTED)


def ray_job(**spec):
    cluster = {"rayClusterSpec": {"headGroupSpec": {"template": template()}}}
    return manifest("ray.io/v1", "RayJob", spec=cluster | HOUR | spec, status=STARTED)


def custom(key):
    spec = {"kind": "Sim", "podSets": [{"template": "spec.pod"}], "deadline": f"spec.{key}"}
    kind = manifest("rackwise/v1", "WorkloadKind", "sims.example.com", spec=spec)
    return [kind, manifest("example.com/v1", "Sim", spec={"pod": template(), key: 60})]


def estimated(estimate, **metadata):
    source = volcano_job("v", "default", 1)
    source["spec"]["runningEstimate"] = estimate
    source["metadata"] |= metadata
    return source


def record(most, status, **fields):
    spec = {"maximumExecutionTimeSeconds": most}
    return workload("w", spec=spec, status=yaml.safe_dump(status), **fields)


def in_group(*deadlines):
    specs = ({"activeDeadlineSeconds": seconds} for seconds in deadlines)
    jobs = [job(f"j{i}", pod=GROUPED, spec=spec) for i, spec in enumerate(specs)]
    return [manifest(VOLCANO, "PodGroup", "g"), *jobs]


def times(items):
    (found,) = (each.workload for each in read(*items).objects if each.HasField("workload"))
    stated = {
        "limit": found.HasField("time_limit") and found.time_limit.seconds,
        "end": found.HasField("end_time") and found.end_time.seconds - NINE_SECONDS,
        "guess": found.HasField("expected_duration") and found.expected_duration.seconds,
    }
    return {key: value for key, value in stated.items() if value is not False}


LIMIT, BOTH = {"limit": 3600}, {"limit": 3600, "end": 3600}
CASES = {
    "annotations": (
        [job(annotations=noted(time_limit="1h30m", end_time=NINE, expected_duration="20m"))],
        {"limit": 5400, "end": 0, "guess": 1200},
    ),
    "Kueue's label": ([job(labels={LABEL: "3600"})], LIMIT),
    "the shortest": (
        [job(spec=HOUR, labels={LABEL: 7200}, annotations=noted(time_limit="3h"))],
        LIMIT,
    ),
    "a new Job": ([job(spec=HOUR)], LIMIT),
    "a started Job": ([job(spec=HOUR, status=STARTED)], BOTH),
    "as the bridge reads it": ([_whole(job(spec=HOUR, status=STARTED))], BOTH),
    "a suspended Job": ([job(spec=HOUR | {"suspend": True}, status=STARTED)], LIMIT),
    "just resumed": ([_whole(job(spec=HOUR, status=STARTED | conditions(Suspended=NINE)))], LIMIT),
    "a deadline of 0": ([job(spec={"activeDeadlineSeconds": 0})], {"limit": 1}),
    "as good as never": ([job(spec={"activeDeadlineSeconds": 2**63 - 1}, status=STARTED)], {}),
    "a template's": ([job(pod=template(**HOUR))], {}),
    "a lone Pod's": ([manifest("v1", "Pod", spec=pod_spec(**HOUR))], LIMIT),
    "a JobSet": ([job_set(60, 3600)], LIMIT),
    "one of its Jobs has none": ([job_set(60, None)], {}),
    "it restarts": ([job_set(60, failurePolicy={"maxRestarts": 1})], {}),
    "in order": ([job_set(60, 60, startupPolicy={"startupPolicyOrder": "InOrder"})], {}),
    "PyTorchJob": ([kubeflow("PyTorchJob", "pytorch", HOUR)], BOTH),
    "suspended": ([kubeflow("TFJob", "tf", HOUR | {"suspend": True})], LIMIT),
    "MPIJob": ([kubeflow("MPIJob", "mpi", HOUR)], BOTH),
    "a late launcher": (
        [kubeflow("MPIJob", "mpi", HOUR, launcherCreationPolicy="WaitForWorkersReady")],
        {},
    ),
    "TrainJob": (
        [
            manifest(
                "trainer.kubeflow.org/v1alpha1",
                "TrainJob",
                spec=HOUR | {"runtimeRef": {"name": "r"}},
            )
        ],
        LIMIT,
    ),
    "RayJob": (
        [ray_job(shutdownAfterJobFinishes=True, ttlSecondsAfterFinished=60)],
        {"limit": 3660, "end": 3660},
    ),
    "its cluster stays": ([ray_job()], {}),
    "a user's kind": (custom("timeoutSeconds"), {"limit": 60}),
    "in an unknown unit": (custom("timeout"), {}),
    "Volcano's estimate": ([estimated("1h0m0s")], {"guess": 3600}),
    "as it is saved": ([redacted(estimated("1h0m0s"))], {"guess": 3600}),
    "an estimate of 0": ([estimated("0s")], {}),
    "ours comes first": (
        [estimated("1h", annotations=noted(expected_duration="2h"))],
        {"guess": 7200},
    ),
    "a Workload": ([record(4000, {"accumulatedPastExecutionTimeSeconds": 400})], LIMIT),
    "in v1beta1": ([record(4000, {"accumulatedPastExexcutionTimeSeconds": 400})], LIMIT),
    "used up": ([record(60, {"accumulatedPastExecutionTimeSeconds": 400})], {"limit": 1}),
    "with its Job": (
        [job(spec=HOUR, status=STARTED), record(9000, {}, ownerReferences=OWNED)],
        BOTH,
    ),
    "after its checks": (
        [
            job(labels={LABEL: "3000"}),
            record(
                3000,
                conditions(QuotaReserved="2026-03-01T08:50:00Z", Admitted=NINE),
                flavor="f",
                ownerReferences=OWNED,
            ),
        ],
        LIMIT,
    ),
    "a group's longest": (in_group(60, 3600), LIMIT),
    "one in it has none": (in_group(60, None), {}),
}


@pytest.mark.parametrize(("items", "expected"), CASES.values(), ids=CASES)
def test_a_workload_has_the_limits_that_end_all_its_pods(items, expected):
    assert times(items) == expected


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (job(annotations=noted(time_limit="90")), "metadata.annotations.rackwise/time-limit"),
        (job(annotations=noted(time_limit="0s")), "metadata.annotations.rackwise/time-limit"),
        (
            job(annotations=noted(expected_duration="99999d")),
            "metadata.annotations.rackwise/expected-duration",
        ),
        (job(annotations=noted(end_time="friday")), "metadata.annotations.rackwise/end-time"),
        (job(labels={LABEL: "1h"}), f"metadata.labels.{LABEL}"),
        (job(spec={"activeDeadlineSeconds": -1}), "spec.activeDeadlineSeconds"),
        (estimated("-1h"), "spec.runningEstimate"),
        (
            configuration("admissionFairSharing: {usageHalfLifeTime: 7}"),
            "admissionFairSharing.usageHalfLifeTime",
        ),
    ],
)
def test_a_bad_time_or_duration_is_refused_with_its_field(source, field):
    assert refusal(yaml.safe_dump(source)).field == field


def test_any_scheduler_s_queue_takes_a_default_limit():
    marks = {"annotations": noted(default_time_limit="2h")}
    kai = manifest("scheduling.run.ai/v2", "Queue", "k", **marks)
    cohort = manifest(KUEUE, "Cohort", **marks)
    found = read(cluster_queue(**marks)[0], cohort, volcano_queue("v", **marks), kai)
    queues = [each.queue for each in found.objects if each.HasField("queue")]
    assert [queue.default_time_limit.seconds for queue in queues] == [7200] * 4
    assert found.notes == []


def test_kueue_s_half_life_is_the_policy_s_unless_that_has_its_own():
    kueue = configuration(
        "admissionFairSharing: {usageHalfLifeTime: 168h, usageSamplingInterval: 5m}"
    )
    own = {"apiVersion": "rackwise/v1", "kind": "Policy", "spec": {"usageHalfLife": "1d"}}
    for items, days in ([kueue], 7), ([kueue, own], 1):
        found = read(*items)
        assert [each.policy.usage_half_life.seconds for each in found.objects] == [days * 86400]
        assert (found.notes, found.objects[0].policy.fair_sharing) == ([], False)


RESERVATION = """
apiVersion: rackwise/v1
kind: Reservation
metadata: {{name: firmware}}
spec: {{nodes: [n1], leadTime: 90m, startTime: {}}}
"""


@pytest.mark.parametrize(
    "typed",
    [
        NINE,
        "'2026-03-01T10:00:00+01:00'",
        "2026-03-01t09:00:00z",
        "2026-03-01 09:00",
        "2026-3-1 4:00:00.0 -5",
        "2026-03-01 09:00:00 UTC",
    ],
)
def test_a_time_may_be_written_in_any_usual_way(typed):
    (found,) = manifests.parse(RESERVATION.format(typed)).objects
    assert found.reservation.start_time.seconds == NINE_SECONDS


def test_a_date_from_another_yaml_parser_is_its_midnight():
    source = yaml.safe_load(RESERVATION.format("2026-03-01"))
    assert type(source["spec"]["startTime"]) is date
    assert manifests.convert(source).reservation.start_time.seconds == NINE_SECONDS - 9 * 3600
