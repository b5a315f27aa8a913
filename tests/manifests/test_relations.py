import json
from itertools import permutations

import pytest

from rackwise import manifests
from rackwise.v1 import objects_pb2 as api
from tests.manifests.support import (
    JOB_SET,
    KUEUE,
    VOLCANO,
    VOLCANO_BATCH,
    manifest,
    owned_by,
    pod,
    template,
)

JOB_SPEC = {"template": template()}
SET_SPEC = {"replicatedJobs": [{"name": "w", "template": {"spec": JOB_SPEC}}]}
JOB = manifest(
    "batch/v1", "Job", "j", spec=JOB_SPEC, uid="u", annotations={"rackwise/strategy": "spread"}
)
SET = manifest(JOB_SET, "JobSet", "s", spec=SET_SPEC)
SETS_JOB = manifest(
    "batch/v1", "Job", "s-0", spec=JOB_SPEC, ownerReferences=owned_by(JOB_SET, "JobSet", "s")
)
VOLCANO_JOB = manifest(VOLCANO_BATCH, "Job", "v", spec={"tasks": [{"replicas": 1, **JOB_SPEC}]})
GROUPED = {
    "labels": {"kueue.x-k8s.io/pod-group-name": "g", "kueue.x-k8s.io/queue-name": "q"},
    "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"},
}


def workload(*owner):
    return manifest(KUEUE, "Workload", "wl", ownerReferences=owned_by(*owner))


def pod_group(*owner):
    return manifest(VOLCANO, "PodGroup", "pg", ownerReferences=owned_by(*owner))


def read(*items):
    return manifests.parse(json.dumps(items))


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        pytest.param(
            [JOB, workload("batch/v1", "Job", "j", "u")],
            {"Workload default/wl": ["wl", "j"]},
            id="a Job yields to its Workload",
        ),
        pytest.param(
            [JOB, workload("batch/v1", "Job", "j", "old")],
            {"Workload default/wl": ["wl", "j"], "Job default/j": ["j"]},
            id="but not to an earlier Job's",
        ),
        pytest.param(
            [SET, SETS_JOB], {"JobSet default/s": ["s"]}, id="a JobSet stands for its Jobs"
        ),
        pytest.param(
            [SET, SETS_JOB, workload(JOB_SET, "JobSet", "s")],
            {"Workload default/wl": ["wl", "s"]},
            id="and yields to its Workload",
        ),
        pytest.param(
            [VOLCANO_JOB, pod_group(VOLCANO_BATCH, "Job", "v")],
            {"Job default/v": ["v", "pg"]},
            id="a Volcano Job wins over its PodGroup",
        ),
        pytest.param(
            [JOB, pod_group("batch/v1", "Job", "j")],
            {"PodGroup default/pg": ["pg"]},
            id="a batch Job yields to its PodGroup",
        ),
        pytest.param(
            [pod("p"), pod("bound", spec="nodeName: n1")],
            {"Pod default/p": ["p"]},
            id="a lone waiting pod",
        ),
        pytest.param(
            [pod("j"), JOB],
            {"Pod default/j": ["j-pod"], "Job default/j": ["j"]},
            id="whose name is taken",
        ),
        pytest.param(
            [pod("p"), workload("v1", "Pod", "p")],
            {"Workload default/wl": ["wl", "p"]},
            id="or that has a Workload",
        ),
        pytest.param(
            [pod("a", **GROUPED), pod("b", **GROUPED)],
            {"Pod default/a": ["g"]},
            id="a Kueue pod group",
        ),
        pytest.param(
            [pod("a", **GROUPED), manifest(KUEUE, "Workload", "g")],
            {"Workload default/g": ["g"]},
            id="that has a Workload",
        ),
    ],
)
def test_one_object_stands_for_each_workload_in_any_order(items, expected):
    for order in permutations(items):
        found = read(*order)
        workloads = {
            origin.object: [o.workload.name, *o.workload.aliases]
            for origin, o in zip(found.origins, found.objects, strict=True)
            if o.HasField("workload")
        }
        assert (workloads, found.notes) == (expected, [])
        waiting = {o.pod.workload for o in found.objects if o.HasField("pod") and not o.pod.node}
        assert waiting <= {names[0] for names in workloads.values()}


def test_a_workload_keeps_its_jobs_annotations():
    (found,) = read(JOB, workload("batch/v1", "Job", "j")).objects
    assert found.workload.strategy == api.STRATEGY_SPREAD


def test_a_pod_group_waits_for_its_total_count():
    group = read(pod("a", spec="priority: 7", uid="u", **GROUPED)).objects[-1].workload
    assert (group.min_count, group.local_queue, group.priority, group.uid) == (3, "q", 7, "")
    assert not group.pod_sets


def test_waiting_pods_of_an_unlisted_workload_get_a_note():
    (note,) = read(pod(annotations={"scheduling.k8s.io/group-name": "pg"})).notes
    assert note.endswith("is not in the files: default/pg")


def test_the_later_of_two_copies_wins():
    found = read(manifest("v1", "Node"), manifest("v1", "Node", spec="unschedulable: true"))
    assert [o.node.cordoned for o in found.objects] == [True]
    assert found.notes == ["Node x in <input> replaces Node x in <input>"]


def test_a_later_finished_copy_ends_the_earlier():
    assert read(pod(), pod(status="phase: Succeeded")).objects == []
