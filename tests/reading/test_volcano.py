"""Volcano's weights, minimum resources, node groups, and its annotations on plain workloads."""

import pytest

from tests.reading.support import (
    GPU,
    QUEUED,
    classes,
    cluster_queue,
    decisions,
    flavors,
    job,
    nodes,
    pod_group,
    pods_placed,
    read,
    run,
    template,
    victims,
    volcano_job,
    volcano_queue,
    why,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.mark.parametrize(
    ("specs", "asked", "placed"),
    [
        pytest.param(["weight: 1", "weight: 3"], [12, 12], [3, 9], id="by weight"),
        pytest.param(["weight: 1", "weight: 3"], [12, 0], [12, 0], id="alone"),
        pytest.param(["{}", "{}", "{}"], [12, 12, 2], [5, 5, 2], id="a surplus is shared again"),
        pytest.param(["{}", f"capability: {{{GPU}: 2}}"], [12, 12], [10, 2], id="a capability"),
        pytest.param(
            ["weight: 5", f"guarantee: {{resource: {{{GPU}: 4}}}}"],
            [12, 12],
            [8, 4],
            id="a guarantee",
        ),
        pytest.param(
            ["{}", "weight: 3", f"deserved: {{{GPU}: 1}}"], [12, 12, 0], [12, 0, 0], id="deserved"
        ),
    ],
)
def test_shares_by_weight(specs, asked, placed):
    queues = [volcano_queue(name, spec) for name, spec in zip("abc", specs)]
    jobs = [volcano_job(name, name, count) for name, count in zip("abc", asked) if count]
    found = pods_placed(*nodes(1, gpus=12), *queues, *jobs)
    assert [found.get(name, 0) for name, _ in zip("abc", specs)] == placed


QUEUES = [volcano_queue("a"), volcano_queue("b")]


def test_a_queue_at_its_part_is_told_why():
    jobs = volcano_job("new", "a", 6, minimum=6), volcano_job("small", "b", 4, minimum=4)
    text = run("explain", "default/new", items=[*nodes(1), *QUEUES, *jobs]).stdout
    assert "shared by weight with b" in " ".join(text.split())


def test_two_gangs_above_their_parts_do_not_wait_for_each_other():
    jobs = (volcano_job(name, name, 8, minimum=8) for name in "ab")
    assert pods_placed(*nodes(1), *QUEUES, *jobs) == {"a": 8, "b": 0}


@pytest.mark.parametrize(("size", "evicted"), [(2, 2), (3, 0)])
def test_a_queue_reclaims_no_more_than_its_part(size, evicted):
    hog = pod_group("hog", "a", "n1", "n2", "n3", "n4")
    new = volcano_job("new", "b", size, minimum=size, gpus=8)
    assert len(victims(*nodes(4), *QUEUES, *hog, new)) == evicted


@pytest.mark.parametrize(
    ("spec", "minimum", "cause"),
    [
        pytest.param(f"capability: {{{GPU}: 6}}", 2, "", id="it fits beside the other"),
        pytest.param(f"capability: {{{GPU}: 6}}", 3, "3 nvidia.com/gpu is kept", id="a capability"),
        pytest.param("{}", 5, "the cluster has 4 nvidia.com/gpu left", id="the whole cluster"),
        pytest.param(f"capability: {{{GPU}: 6}}", 7, "can never give", id="above the capability"),
    ],
)
def test_minimum_resources(spec, minimum, cause):
    running = pod_group("driver", "a", "n1", gpus=1, minResources={GPU: 4, "count/pods": 9})
    new = pod_group("new", "a", "", gpus=1, minResources={GPU: minimum})
    found = decisions(*nodes(1), volcano_queue("a", spec), *running, *new)["new"]
    assert found["outcome"] == ("pending" if cause else "placed")
    assert cause in found["reason"]["message"]


def test_minimum_resources_that_are_just_its_pods_let_it_evict():
    low = pod_group("low", "a", "n1", minResources={GPU: 8})
    new = pod_group("new", "a", "", minResources={GPU: 8}, priorityClassName="high")
    assert victims(*nodes(1), *classes(high=9), *QUEUES, *low, *new) == ["low-0"]


@pytest.mark.parametrize(
    ("affinity", "used"),
    [
        (f"nodeGroupAffinity: {{{REQUIRED}: [x, y]}}", ["n1", "n2"]),
        (f"nodeGroupAntiAffinity: {{{REQUIRED}: [x]}}", ["n2", "n3"]),
        (
            f"nodeGroupAffinity: {{{REQUIRED}: [x, y]}}, "
            f"nodeGroupAntiAffinity: {{{REQUIRED}: [x]}}",
            ["n2"],
        ),
    ],
)
def test_node_groups_bind_a_queue_and_those_under_it(affinity, used):
    labels = ({"volcano.sh/nodegroup-name": group} for group in "xyz")
    cluster = [nodes(1, first=i, **own)[0] for i, own in enumerate(labels, 1)]
    queues = volcano_queue("org", f"affinity: {{{affinity}}}"), volcano_queue("a", "parent: org")
    found = decisions(*cluster, *queues, volcano_job("new", "a", 3, gpus=8))["new"]
    assert sorted(found["podSets"][0]["nodes"]) == used


def test_a_plain_job_of_volcanos_is_in_its_default_queue():
    queue = volcano_queue("default", f"capability: {{{GPU}: 4}}")
    assert "queue default" in why(*nodes(1), queue, job(pod=template(schedulerName="volcano")))


@pytest.mark.parametrize(
    ("marks", "required"),
    [({"highest-tier": "2"}, 2), ({"highest-tier": "2", "mode": "Soft"}, 0), ({"mode": "hard"}, 0)],
)
def test_topology_annotations(marks, required):
    notes = {f"volcano.sh/network-topology-{key}": value for key, value in marks.items()}
    topology = read(job(pod=template(metadata={"annotations": notes}))).objects[0].workload.topology
    assert topology.HasField("preferred")
    assert topology.required.tier == required


@pytest.mark.parametrize(("cooldown", "evicted"), [("876000h", []), ("1s", ["low-0"])])
def test_a_pod_is_no_victim_until_it_has_cooled_down(cooldown, evicted):
    group, pod = pod_group("low", "a", "n1")
    pod["metadata"]["labels"] = {"volcano.sh/cooldown-time": cooldown}
    pod["status"]["startTime"] = "2020-01-01T00:00:00Z"
    new = pod_group("new", "a", "", priorityClassName="high")
    assert victims(*nodes(1), *classes(high=9), *QUEUES, group, pod, *new) == evicted


@pytest.mark.parametrize("name", ["team", "default", "root"])
def test_a_cluster_queue_may_have_the_name_of_one_of_volcanos(name):
    kueues = *flavors("f"), *cluster_queue(name), job("k", labels={next(iter(QUEUED)): name})
    volcanos = volcano_queue("team", f"capability: {{{GPU}: 3}}"), volcano_job("v", "team", 8)
    found = pods_placed(*nodes(4), *kueues, *volcanos, volcano_job("d", "default", 9))
    assert found == {"k": 1, "v": 3, "d": 9}
    queues = {each.queue.name for each in read(*kueues, *volcanos).objects}
    assert {queue for queue in queues if "/" in queue} == {f"volcano/{name}"}
