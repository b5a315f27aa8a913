"""What the bridge expects of the Job controller, from a Job's manifest alone."""

from types import SimpleNamespace

import pytest

from rackwise_kube._failure_policy import FailurePolicy
from rackwise_kube._jobs import read_job
from rackwise_kube._kinds import Kinds
from tests.bridge import objects
from tests.bridge.jobs import FAIL_ON_ANY_EXIT, IGNORE_DISRUPTION, policy

FAIL_ON_42 = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
FAIL_ON_DISRUPTION = IGNORE_DISRUPTION | {"action": "FailJob"}
FAIL_INDEX = FAIL_ON_ANY_EXIT | {"action": "FailIndex"}
IGNORE_LOGS = {
    "action": "Ignore",
    "onExitCodes": FAIL_ON_ANY_EXIT["onExitCodes"] | {"containerName": "logs"},
}
WITH_SIDECAR = policy(IGNORE_LOGS, FAIL_ON_ANY_EXIT) | {
    "template": {"spec": {"containers": [{"name": "main"}, {"name": "logs"}]}}
}


def job(spec, status):
    made = objects.job("ml", "train", 4)
    made["metadata"] |= {"uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z"}
    return made | {"spec": made["spec"] | spec, "status": status}


@pytest.mark.parametrize(
    ("spec", "status", "pods", "words"),
    [
        pytest.param({}, {}, 6, "", id="up to the default limit"),
        pytest.param({}, {}, 7, "backoffLimit of 6", id="past it"),
        pytest.param({}, {"failed": 6}, 1, "backoffLimit of 6", id="none left"),
        pytest.param(
            {"backoffLimit": 1},
            {"uncountedTerminatedPods": {"failed": ["a"]}},
            1,
            "backoffLimit of 1",
            id="a failure that is yet to be counted",
        ),
        pytest.param(policy(IGNORE_DISRUPTION, FAIL_ON_ANY_EXIT), {}, 9, "", id="ignored first"),
        pytest.param(policy(FAIL_ON_ANY_EXIT, IGNORE_DISRUPTION), {}, 1, "FailJob", id="too late"),
        pytest.param(policy(FAIL_ON_42), {}, 1, "", id="a code that no kill gives"),
        pytest.param(policy(FAIL_ON_DISRUPTION), {}, 1, "FailJob", id="fails on disruption"),
        pytest.param(policy(FAIL_INDEX), {}, 1, "FailIndex", id="fails the index"),
        pytest.param({"activeDeadlineSeconds": 9}, {}, 1, "activeDeadline", id="it would run out"),
        pytest.param(WITH_SIDECAR, {}, 1, "FailJob", id="ignored only in another container"),
        pytest.param({"backoffLimitPerIndex": 0}, {}, 1, "PerIndex of 0", id="no retry per index"),
        pytest.param({"backoffLimitPerIndex": 1}, {}, 1, "", id="one retry per index"),
    ],
)
def test_an_eviction_that_would_fail_a_job_is_foreseen(spec, status, pods, words):
    harm = FailurePolicy.of(job(spec, status)).eviction_harm(pods)
    assert words in harm if words else harm == ""


@pytest.mark.parametrize(
    ("spec", "status", "indexes"),
    [
        pytest.param({}, {}, [0, 1, 2, 3], id="new"),
        pytest.param({}, {"succeeded": 1, "completedIndexes": "1"}, [0, 2, 3], id="one done"),
        pytest.param({}, {"failedIndexes": "0,2-3"}, [1], id="failed for good"),
        pytest.param(
            {"completions": 9},
            {"succeeded": 3, "completedIndexes": "0,2-3", "failedIndexes": "4"},
            [1, 5, 6, 7],
            id="more completions than run at once",
        ),
        pytest.param({"completions": None}, {"succeeded": 1}, [], id="a work queue that drains"),
    ],
)
def test_a_resumed_job_is_expected_to_make_only_the_pods_that_are_left(spec, status, indexes):
    settings = SimpleNamespace(enforce=True, scheduler_name="rackwise", kinds=Kinds())
    found = read_job("ml/train", job(spec, status), settings)
    assert [each.pod.rank for each in found.placeholders(found.remaining(0, live=0))] == indexes
