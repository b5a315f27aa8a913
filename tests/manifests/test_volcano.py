import pytest

from rackwise import manifests
from rackwise.v1 import objects_pb2 as api
from tests.manifests.support import (
    VOLCANO,
    VOLCANO_BATCH,
    converted,
    line,
    manifest,
    owned_by,
    template,
)


def job(*tasks, status=None, **spec):
    tasks = [{"template": template(), **task} for task in tasks]
    return manifest(VOLCANO_BATCH, "Job", spec={"tasks": tasks, **spec}, status=status)


def hyper_node(*members):
    spec = f"{{tier: 2, tierName: spine, members: [{', '.join(members)}]}}"
    return manifest("topology.volcano.sh/v1alpha1", "HyperNode", spec=spec)


def test_hyper_node_members():
    source = hyper_node(
        "{type: Node, selector: {exactMatch: {name: a}}}",
        "{type: Node, selector: {regexMatch: {pattern: '('}}}",
        "{type: Node, selector: {labelMatch: {}}}",
        "{type: HyperNode, selector: {exactMatch: {name: leaf}}}",
    )
    assert line(converted(source)) == (
        'name: "x" tier: 2 tier_name: "spine" nodes: "a" node_patterns: "(" node_selectors { } '
        'children: "leaf"'
    )


def test_a_queue_keeps_unset_apart_from_zero():
    spec = "{deserved: {cpu: 2}, guarantee: {resource: {cpu: 1}}, capability: {memory: 0}}"
    queue = converted(manifest(VOLCANO, "Queue", spec=spec, status="state: Closing"))
    assert list(queue.quotas) == [
        api.Quota(resource="cpu", share=2000, guarantee=1000),
        api.Quota(resource="memory", ceiling=0),
    ]
    assert (queue.parent, queue.closed, queue.unreclaimable) == ("root", True, False)
    assert converted(manifest(VOLCANO, "Queue", "root")).parent == ""


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("null", ""),
        ("{highestTierAllowed: 2}", "required { tier: 2 } preferred { tier: 0 }"),
        ("{mode: hard, highestTierName: s}", 'required { tier_name: "s" } preferred { tier: 0 }'),
        ("{mode: soft, highestTierAllowed: 2}", "preferred { tier: 0 }"),
    ],
)
def test_network_topology_means_the_same_on_a_gang_and_a_sub_group(rule, expected):
    spec = f"{{networkTopology: {rule}, subGroupPolicy: [{{networkTopology: {rule}}}]}}"
    group = converted(manifest(VOLCANO, "PodGroup", spec=spec))
    assert line(group.topology) == line(group.sub_groups[0].topology) == expected


@pytest.mark.parametrize(("members", "kept"), [(3, {"a": 1, "b": 2}), (2, {})])
def test_task_minimums_count_only_within_the_groups(members, kept):
    spec = {"minMember": members, "minTaskMember": {"a": 1, "b": 2}}
    group = converted(manifest(VOLCANO, "PodGroup", spec=spec))
    assert (group.min_count, dict(group.pod_set_minimums)) == (members, kept)
    assert (group.queue, group.elastic) == ("default", True)


def test_a_jobs_pod_group_goes_by_the_jobs_name():
    owners = owned_by(VOLCANO_BATCH, "Job", "train", "job-uid")
    source = manifest(VOLCANO, "PodGroup", "train-1", uid="u", generation=9, ownerReferences=owners)
    group = converted(source)
    assert (group.name, group.uid, group.generation) == ("train", "job-uid", 0)
    assert group.aliases == ["train-1"]
    assert manifests.ref(source) == api.ObjectRef(
        kind=api.KIND_WORKLOAD, name="default/train", uid="job-uid"
    )


@pytest.mark.parametrize(
    ("given", "minimum", "task_minimums"), [(None, 3, [1, 2]), (4, 4, [1, 2]), (2, 2, [None, None])]
)
def test_a_jobs_minimums(given, minimum, task_minimums):
    found = converted(job({"replicas": 1}, {"replicas": 4, "minAvailable": 2}, minAvailable=given))
    assert found.min_count == minimum
    assert [
        p.min_count if p.HasField("min_count") else None for p in found.pod_sets
    ] == task_minimums


@pytest.mark.parametrize(("replicas", "sizes", "problems"), [(6, [3], 0), (7, [], 1), (9, [], 1)])
def test_partitions_become_slices_if_they_add_up(replicas, sizes, problems):
    policy = {"totalPartitions": 2, "partitionSize": 3}
    (pods,) = converted(job({"replicas": replicas, "partitionPolicy": policy})).pod_sets
    assert ([layer.size for layer in pods.slices], len(pods.unsupported)) == (sizes, problems)


def test_a_job_takes_eviction_rules_from_its_templates():
    marks = {"volcano.sh/group-eviction-policy": "minMember", "volcano.sh/preemptable": "false"}
    found = converted(job({"replicas": 1, "template": template(marks, preemptionPolicy="Never")}))
    assert (found.elastic, found.protected, found.never_preempts) == (False, True, True)


def test_a_jobs_phase():
    assert converted(job({"replicas": 1}, status="state: {phase: Aborted}")).paused
    assert manifests.convert(job({"replicas": 1}, status="state: {phase: Completed}")) is None


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (job({"replicas": 2}, minAvailable=3), "spec.minAvailable"),
        (job({"replicas": 2, "minAvailable": 3}), "spec.tasks[0].minAvailable"),
        (job({"replicas": 2**30}, {"replicas": 2**30}), "spec.tasks"),
        (job({"template": {}}), "spec.tasks[0].template.spec.containers"),
        (job({}, networkTopology={"mode": "Hard"}), "spec.networkTopology.mode"),
        (
            job({}, networkTopology={"highestTierAllowed": 1, "highestTierName": "a"}),
            "spec.networkTopology.highestTierName",
        ),
        (hyper_node("{type: Node}"), "spec.members[0].selector"),
        (hyper_node("{type: HyperNode, selector: {labelMatch: {}}}"), "spec.members[0].selector"),
    ],
)
def test_contradictions_are_refused(source, field):
    with pytest.raises(manifests.ManifestError) as caught:
        manifests.convert(source)
    assert caught.value.field == field
