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


def workloads_of(*items):
    return {o.workload.name: o.workload for o in read(*items).objects if o.HasField("workload")}


IN_GROUP = {"scheduling.k8s.io/group-name": "pg"}
GROUP = manifest(
    VOLCANO,
    "PodGroup",
    "pg",
    spec="{minMember: 2, queue: q, networkTopology: {highestTierAllowed: 1}}",
)


def job_in_group(name):
    return manifest("batch/v1", "Job", name, spec={"template": template(IN_GROUP)})


def test_jobs_that_name_a_pod_group_are_its_pod_sets():
    for order in permutations([GROUP, job_in_group("a"), job_in_group("b")]):
        (group,) = workloads_of(*order).values()
        assert (group.name, group.queue, group.topology.required.tier) == ("pg", "q", 1)
        assert [pods.name for pods in group.pod_sets] == ["a", "b"]


def test_once_they_have_pods_the_group_is_made_of_those():
    running = pod(spec="nodeName: n1", annotations=IN_GROUP)
    (group,) = workloads_of(GROUP, job_in_group("a"), running).values()
    assert (group.name, list(group.pod_sets)) == ("pg", [])


def test_a_job_whose_pod_group_is_absent_keeps_its_pods_and_gets_a_note():
    found = read(job_in_group("a"))
    assert found.objects[0].workload.aliases == ["pg"]
    assert found.notes[0].endswith("do not apply: default/pg")


def test_pods_join_the_workload_of_their_owner_whatever_its_kind():
    owner = ("kubeflow.org/v1", "PyTorchJob", "t", "u")
    mine = pod("mine", spec="nodeName: n1", ownerReferences=owned_by(*owner))
    older = pod("older", spec="nodeName: n1", ownerReferences=owned_by(*owner[:3], "old"))
    found = read(mine, older, workload(*owner))
    assert [o.pod.workload for o in found.objects[:2]] == ["wl", ""]


def test_a_workload_with_no_class_has_the_default_one():
    default = manifest("scheduling.k8s.io/v1", "PriorityClass", "usual") | {"globalDefault": True}
    own = manifest(VOLCANO, "PodGroup", "own", spec="priorityClassName: low")
    native = {"apiVersion": "rackwise/v1", "kind": "Workload", "metadata": {"name": "native"}}
    found = workloads_of(JOB, GROUP, pod("p"), own, native, default)
    classes = {name: each.priority_class for name, each in found.items()}
    assert classes == {"j": "usual", "pg": "usual", "p": "usual", "own": "low", "native": ""}


def test_a_job_whose_class_is_not_listed_has_the_priority_of_its_pods():
    job = manifest("batch/v1", "Job", "j", spec={"template": template(priorityClassName="high")})
    running = pod(
        spec="{nodeName: n1, priority: 9}", ownerReferences=owned_by("batch/v1", "Job", "j")
    )
    assert workloads_of(job, running)["j"].priority == 9


def test_a_job_and_a_lone_pod_may_name_a_volcano_queue():
    named = {"scheduling.volcano.sh/queue-name": "q"}
    job = manifest("batch/v1", "Job", "j", spec={"template": template(named)})
    assert [each.queue for each in workloads_of(job, pod(annotations=named)).values()] == ["q", "q"]


@pytest.mark.parametrize("source", [JOB, SET, VOLCANO_JOB, GROUP])
def test_a_workload_that_is_being_deleted_does_not_start(source):
    going = source | {"metadata": {"name": "x", "deletionTimestamp": "2026-01-01T00:00:00Z"}}
    assert workloads_of(going)["x"].paused


def test_the_succeeded_pods_of_a_volcano_job_are_not_placed_again():
    spec = {"tasks": [{"name": "w", "replicas": 4, **JOB_SPEC}]}
    status = "taskStatusCount: {w: {phase: {Running: 1, Succeeded: 3}}}"
    job = workloads_of(manifest(VOLCANO_BATCH, "Job", spec=spec, status=status))["x"]
    assert (job.min_count, job.pod_sets[0].count, job.pod_sets[0].min_count) == (1, 1, 1)


def test_convert_does_not_pause_what_is_being_deleted():
    """The bridge reads a pod's metadata as a Job's, and a group outlives a terminating pod."""
    going = JOB | {"metadata": {"name": "x", "deletionTimestamp": "2026-01-01T00:00:00Z"}}
    assert not manifests.convert(going).workload.paused


def test_the_pods_of_a_job_set_are_ranked_across_its_jobs():
    job = {"spec": JOB_SPEC | {"parallelism": 3}}
    spec = {"replicatedJobs": [{"name": "w", "replicas": 2, "template": job}]}

    def member(job_index, index):
        marks = {"jobset-name": "s", "replicatedjob-name": "w", "replicatedjob-replicas": "2"}
        labels = {
            f"jobset.sigs.k8s.io/{k}": v for k, v in (marks | {"job-index": job_index}).items()
        }
        labels["batch.kubernetes.io/job-completion-index"] = index
        return pod(f"p-{job_index}-{index}", labels=labels, spec=template()["spec"])

    pods = [member(0, 2), member(1, 0), member(1, 2), member(2, 0)]
    found = read(manifest(JOB_SET, "JobSet", "s", spec=spec), *pods).objects
    ranks = {o.pod.name: o.pod.rank for o in found if o.pod.HasField("rank")}
    assert ranks == {"p-0-2": 2, "p-1-0": 3, "p-1-2": 5}
