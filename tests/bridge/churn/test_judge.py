"""Each of the judge's checks fails on a small history that breaks it, and passes on its twin."""

from datetime import UTC, datetime

import pytest

from tests.bridge import objects
from tests.bridge.churn.cluster import USER_SUSPENDED, Cluster
from tests.bridge.churn.judge import Judge, unsettled
from tests.bridge.churn.recorder import Change

case = pytest.param


def node(name, ready="True", **spec):
    made = objects.node(name, rack=name[0]) | {"spec": spec}
    made["status"]["conditions"] = [{"type": "Ready", "status": ready}]
    return made


def job(name, size, *, labels=(), annotations=(), condition=None, **spec):
    made = objects.job("ml", name, size)
    made["metadata"] |= {"labels": dict(labels), "annotations": dict(annotations)}
    made["spec"] |= spec
    return made | {"status": {"conditions": [{"type": condition, "status": "True"}]}}


def pod(name, on=None, phase=None, *, terminating=False, **spec):
    """The pod `low-0` is of the Job `low`, and one with no dash is of none."""
    labels = {"batch.kubernetes.io/job-name": name.partition("-")[0]} if "-" in name else {}
    made = objects.pod("ml", name, labels=labels, nodeName=on, **spec)
    made["spec"]["tolerations"] = [{"tolerationSeconds": 30}]
    made["metadata"] |= {"deletionTimestamp": "now"} if terminating else {}
    return made | {"status": {"phase": phase or ("Running" if on else "Pending")}}


def budget(name, allowed):
    return objects.job_budget("ml", name, name) | {"status": {"disruptionsAllowed": allowed}}


def eviction(name, query=""):
    reference = {"resource": "pods", "subresource": "eviction", "name": name}
    return {"verb": "create", "objectRef": reference, "requestURI": f"/eviction{query}"}


def gone(manifest):
    return manifest | {"deleted": True}


# `low` fills the rack a. The rack b has one node, which is free.
START = [
    *map(node, ("a0", "a1", "b0")),
    job("low", 2),
    pod("low-0", "a0"),
    pod("low-1", "a1"),
]
HIGH = [job("high", 2), pod("high-0", priority=9), pod("high-1", priority=9)]
SUSPENDED = job("low", 2, suspend=True)
FOREIGN = {"schedulerName": "default-scheduler"}
REJECTED = [
    pod("new-0", "b0") | {"status": {"phase": "Failed", "reason": "OutOfgpu"}},
    job("new", 1, backoffLimit=0, condition="Failed"),
]
SHORT = [gone(pod("low-1")), pod("low-2")]


def findings(history):
    """`history` maps a second to the objects and the bridge's requests of that second."""
    changes, requests = [], []
    for second, entries in ({0: START} | history).items():
        for entry in entries:
            if "verb" in entry:
                stamp = datetime.fromtimestamp(second, UTC).isoformat()
                answered = {"responseStatus": {"code": 201}, "requestReceivedTimestamp": stamp}
                requests.append(entry | answered)
            else:
                changes.append(Change(second, "deleted" in entry, entry))
    changes.append(Change(max(history) + 1, False, node("b0")))
    return Judge(changes, requests).findings


@pytest.mark.parametrize(
    ("wrong", "right", "words"),
    [
        case({5: [pod("lone", "a0")]}, {5: [pod("lone", "b0")]}, "overfilled: lone", id="full"),
        case(
            {5: [pod("low-0", "a0", terminating=True), pod("lone", "a0")]},
            {5: [pod("low-0", "a0", "Succeeded"), pod("lone", "a0")]},
            "overfilled: lone",
            id="a terminating pod holds its room",
        ),
        case(
            {5: [pod("web", "b0", **FOREIGN)], 9: [pod("lone", "b0")]},
            {5: [pod("web", "b0", **FOREIGN), pod("lone", "b0")]},
            "overfilled: lone",
            id="kube-scheduler's pod, unless the binds crossed",
        ),
        case(
            {5: [gone(pod("low-1")), pod("low-2", "b0")]},
            {5: [gone(pod("low-1")), pod("low-2", "a1")]},
            "split: low is in the racks",
            id="two racks",
        ),
        case(
            {5: SHORT, 60: [pod("low-2", "a1")]},
            {5: SHORT, 20: [pod("low-2", "a1")]},
            "split: low stayed at 1 of 2",
            id="half bound",
        ),
        case(
            {
                5: [pod("low-0", "a0", "Failed", terminating=True)],
                6: [job("low", 2, backoffLimit=0, condition="Failed")],
            },
            {
                5: [pod("low-0", "a0", "Failed")],
                6: [job("low", 2, backoffLimit=0, condition="Failed")],
            },
            "failed: low",
            id="failed by an eviction",
        ),
        case(
            {5: [job("new", 1), pod("new-0", "b0")], 6: REJECTED},
            {5: [job("new", 1), pod("web", "b0", **FOREIGN), pod("new-0", "b0")], 6: REJECTED},
            "failed: new",
            id="rejected by the kubelet, unless the binds crossed",
        ),
        case({5: [eviction("low-0")]}, {5: [eviction("low-0", "?dryRun=All")]}, "unlawful: low"),
        case({5: [SUSPENDED]}, {5: HIGH, 6: [SUSPENDED]}, "unlawful: low", id="no preemptor"),
        case(
            {5: [job("high", 2), pod("high-0"), pod("high-1")], 6: [SUSPENDED]},
            {5: HIGH, 6: [eviction("low-0")]},
            "unlawful: low",
            id="an equal priority",
        ),
        case(
            {5: [*HIGH, node("b1")], 30: [SUSPENDED]},
            {5: [*HIGH, node("b1", unschedulable=True)], 30: [SUSPENDED]},
            "unlawful: low",
            id="the preemptor fits already",
        ),
        case(
            {5: [node("a1", unschedulable=True), *HIGH], 6: [SUSPENDED]},
            {5: [node("b0", unschedulable=True), *HIGH], 6: [SUSPENDED]},
            "unlawful: low",
            id="the preemptor would still not fit",
        ),
        case(
            {5: [node("a0", "Unknown")], 7: [SUSPENDED]},
            {5: [node("a0", "Unknown")], 35: [SUSPENDED]},
            "unlawful: low",
            id="a blip",
        ),
        case(
            {5: [gone(node("b0"))], 6: [SUSPENDED]},
            {5: [gone(node("a0"))], 6: [SUSPENDED]},
            "unlawful: low",
            id="another's node",
        ),
        case({5: SHORT, 7: [SUSPENDED]}, {5: SHORT, 18: [SUSPENDED]}, "unlawful: low", id="early"),
        case(
            {5: [budget("low", 1), *HIGH], 10: [SUSPENDED]},
            {5: [budget("low", 2), *HIGH], 10: [SUSPENDED]},
            "unlawful: low was suspended, though its budget",
            id="a budget",
        ),
        case(
            {5: [job("low", 2, labels={USER_SUSPENDED: "yes"})]},
            {5: [job("low", 2, labels={USER_SUSPENDED: "yes"}, suspend=True)]},
            "resumed: low",
            id="a user's suspension",
        ),
    ],
)
def test_a_history(wrong, right, words):
    (finding,) = findings(wrong)
    assert finding.startswith(words)
    assert findings(right) == []


@pytest.mark.parametrize(
    ("wrong", "right", "words"),
    [
        case([pod("lone")], [pod("lone"), node("b0", "False")], "idle: lone fits"),
        case(HIGH, [*HIGH, budget("low", 0)], "idle: high could preempt"),
        case(
            [*SHORT, pod("web", "a1", **FOREIGN)],
            [*SHORT, pod("web", "a1", **FOREIGN), budget("low", 0)],
            "split: low has 1 of 2",
        ),
        case([node("b0", taints=[{"key": "hold"}])], [node("b0")], "left over: the taint hold"),
        case(
            [SUSPENDED],
            [job("low", 2, labels={USER_SUSPENDED: "yes"}, suspend=True)],
            "left over: the suspension of low",
        ),
        case(
            [job("low", 2, annotations={"rackwise/suspended": "why"})],
            [job("low", 2, annotations={"team": "ml"})],
            "left over: the suspension of low",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_end(wrong, right, words):
    def check(manifests):
        cluster = Cluster.of(START)
        for manifest in manifests:
            cluster = cluster.after(0, "deleted" in manifest, manifest)
        return unsettled(cluster)

    (finding,) = check(wrong)
    assert finding.startswith(words)
    assert check(right) == []
