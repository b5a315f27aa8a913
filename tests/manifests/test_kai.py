"""KAI's queues, PodGroups and marks, by the answers that they lead to."""

import json

import pytest

from rackwise import manifests
from rackwise_server.cli._cluster import FileCluster
from rackwise_server.cli._plans import plan_json
from rackwise_server.service.offline import Offline
from tests.manifests.support import manifest, pod

GPU = "nvidia.com/gpu"
TOPOLOGY = manifest(
    "kai.scheduler/v1alpha1", "Topology", "net", spec="levels: [{nodeLabel: x/rack, alias: rack}]"
)
ZONES = manifest(
    "kai.scheduler/v1alpha1", "Topology", "zones", spec="levels: [{nodeLabel: x/zone}]"
)
NODES = [
    manifest(
        "v1",
        "Node",
        name,
        labels={"x/rack": name[0], "x/zone": name[1]},
        status={"allocatable": {GPU: 1}},
    )
    for name in ("a0", "a1", "b0", "b1")
]


def queue(name="team", quota=-1, limit=-1):
    spec = {"resources": {"gpu": {"quota": quota, "limit": limit}}}
    return manifest("scheduling.run.ai/v2", "Queue", name, spec=spec)


def pod_spec(**spec):
    containers = [{"resources": {"limits": {GPU: 1}}}]
    return {"schedulerName": "kai-scheduler", "containers": containers, **spec}


def job(size, name="x", labels=(), marks=None, **annotations):
    spec = {"parallelism": size, "template": {"metadata": marks, "spec": pod_spec()}}
    labels = {"kai.scheduler/queue": "team", **dict(labels)}
    annotations = {f"kai.scheduler/{k.replace('_', '-')}": v for k, v in annotations.items()}
    return manifest("batch/v1", "Job", name, spec=spec, labels=labels, annotations=annotations)


def running(queue_name, priority_class):
    """Four pods that fill the cluster."""
    spec = {"queue": queue_name, "priorityClassName": priority_class}
    return [
        manifest("scheduling.run.ai/v2alpha2", "PodGroup", "old", spec=spec),
        *(
            pod(name, spec=pod_spec(nodeName=name), annotations={"pod-group-name": "old"})
            for name in ("a0", "a1", "b0", "b1")
        ),
    ]


def in_sub_groups(**levels):
    groups = [
        {"name": name, "minMember": 1, "topologyConstraint": {"requiredTopologyLevel": level}}
        for name, (level, _) in levels.items()
    ]
    spec = {"queue": "team", "subGroups": groups}
    yield manifest("scheduling.run.ai/v2alpha2", "PodGroup", spec=spec)
    for name, (_, size) in levels.items():
        labels = {"kai.scheduler/subgroup-name": name}
        yield job(size, name, marks={"labels": labels, "annotations": {"pod-group-name": "x"}})


BUILD = {"priorityClassName": "build"}
CASES = {
    "a Job's pods start one by one": ([queue(), job(6)], "placed", 4),
    "unless it has a minimum": ([queue(), job(6, batch_min_member="5")], "pending", 0),
    "a limit": ([queue(limit=3), job(6)], "placed", 3),
    "a level by its alias": ([queue(), job(3, topology_required_placement="rack")], "placed", 2),
    "preemptible work may borrow": ([queue(quota=1), job(2)], "placed", 2),
    "other work may not": ([queue(quota=1), job(2, labels=BUILD)], "pending", 0),
    "a higher class preempts": (
        [queue(), job(1, labels=BUILD), *running("team", "train")],
        "preempt",
        1,
    ),
    "a queue reclaims its quota": (
        [queue(quota=2), queue("other", 2), job(1), *running("other", "train")],
        "preempt",
        1,
    ),
    "but not from work of priority 100": (
        [queue(quota=2), queue("other", 2), job(1), *running("other", "build")],
        "pending",
        0,
    ),
    "part of a GPU": (
        [queue(), job(1, marks={"annotations": {"gpu-fraction": "0.5"}})],
        "pending",
        0,
    ),
    "a subgroup's topology": ([queue(), *in_sub_groups(near=("rack", 3))], "placed", 2),
    "subgroups in two trees": (
        [queue(), ZONES, *in_sub_groups(near=("rack", 2), zoned=("x/zone", 1))],
        "placed",
        3,
    ),
}


@pytest.mark.parametrize(("made", "outcome", "pods"), CASES.values(), ids=CASES)
def test_answers(made, outcome, pods):
    found = manifests.parse(json.dumps([*NODES, TOPOLOGY, *made]))
    (plan,) = map(plan_json, Offline(found.objects).plan_waiting(0).plans)
    placed = sum(sum(each["nodes"].values()) for each in plan.get("podSets", ()))
    assert (plan["outcome"], placed) == (outcome, pods), plan["reason"]


def test_unlimited_quotas_are_no_problem():
    found = manifests.parse(json.dumps([*NODES, queue(), queue("other")]))
    assert list(FileCluster(Offline(found.objects)).problems()) == []
