"""Disruption budgets, pods whose controller is not in the files, and the pods that a drain hits."""

import json

import pytest

from tests.manifests.support import manifest
from tests.reading.support import (
    QUEUED,
    bound,
    classes,
    decisions,
    job,
    nodes,
    read,
    run,
    template,
    victims,
    why,
)

REPLICAS = "apps/v1", "ReplicaSet", "web"
WEB = {"app": "web"}


def urgent(size=1, name="new"):
    return job(name, size, template(priorityClassName="high"))


def full(count, owner=REPLICAS, **fields):
    pods = (bound(f"p{i}", f"n{i}", owner=owner, **fields) for i in range(1, count + 1))
    return [*nodes(count), *classes(high=9), *pods]


def budget(spec="", status=None):
    whole = f"{{selector: {{matchLabels: {{app: web}}}}, {spec}}}"
    return manifest("policy/v1", "PodDisruptionBudget", "keep", spec=whole, status=status)


@pytest.mark.parametrize(
    ("cluster", "evicted"),
    [
        pytest.param(full(2), 1, id="a ReplicaSet's"),
        pytest.param(full(2, ("apps/v1", "StatefulSet", "db")), 1, id="a StatefulSet's"),
        pytest.param(full(2, ("batch/v1", "Job", "fill")), 1, id="a Job's"),
        pytest.param(full(2, spec={"priority": 9}), 0, id="of as high a priority"),
        pytest.param(full(2, spec={"priorityClassName": "lost"}), 0, id="of an unknown priority"),
        pytest.param(full(2, labels=QUEUED), 0, id="in a queue"),
        pytest.param(full(2, namespace="kube-system"), 0, id="the system's"),
        pytest.param(full(2, ("apps/v1", "DaemonSet", "agent")), 0, id="a DaemonSet's"),
        pytest.param(full(2, ("v1", "Node", "n1")), 0, id="static"),
        pytest.param(full(2, None), 0, id="with no owner"),
    ],
)
def test_pods_with_no_workload_in_the_files(cluster, evicted):
    assert len(victims(*cluster, urgent())) == evicted


def test_a_stand_in_never_takes_the_name_of_the_job_that_a_service_may_have():
    *_, found = read(*full(1, ("batch/v1", "Job", "fill"))).objects
    assert (found.workload.name, found.workload.aliases) == ("fill-pods", ["fill"])


@pytest.mark.parametrize(
    ("rule", "most"),
    [
        pytest.param(budget("minAvailable: 1", "disruptionsAllowed: 1"), 1, id="by its status"),
        pytest.param(budget("minAvailable: 2"), 2, id="minAvailable"),
        pytest.param(budget("minAvailable: 60%"), 1, id="rounded up"),
        pytest.param(budget("maxUnavailable: 30%"), 2, id="maxUnavailable"),
    ],
)
def test_a_budget_limits_the_pods_of_several_workloads(rule, most):
    pods = [bound(f"p{i}", f"n{i}", owner=("batch/v1", "Job", f"j{i}"), labels=WEB) for i in "1234"]
    cluster = [*nodes(4), *classes(high=9), *pods, rule]
    assert len(victims(*cluster, urgent(most))) == most
    assert "the disruption budget default/keep allows" in why(*cluster, urgent(most + 1))


def test_a_budget_counts_the_victims_of_earlier_plans():
    found = decisions(
        *full(3, labels=WEB), budget("maxUnavailable: 1"), urgent(1, "a"), urgent(1, "b")
    )
    assert [each["outcome"] for each in found.values()] == ["preempt", "pending"]


def test_a_budget_spares_its_pods_at_the_cost_of_a_higher_priority():
    other = bound("other", "n2", owner=("apps/v1", "ReplicaSet", "api"), spec={"priority": 5})
    cluster = [*full(1, labels=WEB), *nodes(1, first=2), other, budget("maxUnavailable: 0")]
    assert victims(*cluster, urgent()) == ["other"]


@pytest.mark.parametrize(("policy", "evicted"), [("AlwaysAllow", ["p1"]), ("IfHealthyBudget", [])])
def test_a_pod_that_is_not_ready(policy, evicted):
    cluster = full(1, labels=WEB, status="conditions: [{type: Ready, status: 'False'}]")
    rule = budget(f"minAvailable: 1, unhealthyPodEvictionPolicy: {policy}")
    assert victims(*cluster, rule, urgent()) == evicted


def test_what_if_keeps_to_a_budget_across_plans():
    items = [*full(3, labels=WEB), budget("maxUnavailable: 1"), urgent(1, "a"), urgent(1, "b")]
    answer = json.loads(run("what-if", "-o", "json", items=items).stdout)
    assert [plan["workload"] for plan in answer["started"]] == ["default/a"]


def test_a_drain_lists_every_pod_that_it_hits():
    agent = bound("agent", "n1", 0, ("apps/v1", "DaemonSet", "agent"))
    items = [*full(2, labels=WEB), *nodes(1, first=3), agent, budget("maxUnavailable: 0")]
    answer = json.loads(run("what-if", "--drain-node", "n1", "-o", "json", items=items).stdout)
    assert answer["drainedPods"] == [
        {"name": "default/agent", "node": "n1", "workload": "", "blockedBy": ""},
        {
            "name": "default/p1",
            "node": "n1",
            "workload": "default/web-pods",
            "blockedBy": "default/keep",
        },
    ]
    assert answer["displaced"][0]["podSets"][0]["nodes"] == {"n3": 1}
    text = run("what-if", "--drain-node", "n1", items=items).stdout
    assert "default/agent on n1" in text
    assert "default/keep would stall the drain" in text
