"""Parts of a GPU, as KAI, HAMi and Volcano write them."""

import json

import pytest

from tests.manifests.support import manifest
from tests.reading.support import (
    GPU,
    QUEUED,
    bound,
    classes,
    cluster_queue,
    decisions,
    flavors,
    job,
    nodes,
    pods_placed,
    read,
    run,
    template,
    victims,
    why,
)

MEMORY = "nvidia.com/gpu.memory"
KAI_NODE = nodes(1, 2, **{MEMORY: "16000"})
HAMI_CARDS = [{"id": f"G{i}", "count": 3, "devmem": 16000, "devcore": 100} for i in range(2)]


def registered(key, text, allocatable):
    status = {"allocatable": allocatable}
    return [manifest("v1", "Node", "n1", status=status, annotations={key: text})]


HAMI = "hami.io/node-nvidia-register"
HAMI_NODE = registered(HAMI, json.dumps(HAMI_CARDS), {GPU: 6})
OLD_HAMI_NODE = registered(HAMI, "G0,3,16000,100,T4,0,true:G1,3,16000,100,T4,0,false:", {GPU: 6})
VOLCANO_NODE = registered(
    "volcano.sh/node-vgpu-register",
    "G0,3,16000,T4,true,hami-core:G1,3,16000,T4,true,hami-core:",
    {"volcano.sh/vgpu-number": 6, "volcano.sh/vgpu-memory": 0},
)


def kai(**annotations):
    return template(0, {"annotations": {k.replace("_", "-"): v for k, v in annotations.items()}})


def limited(group, **limits):
    limits = {f"{group}/{key.replace('_', '-')}": amount for key, amount in limits.items()}
    return template(containers=[{"resources": {"limits": limits}}])


def hami(gpu=1, **limits):
    return limited("nvidia.com", gpu=gpu, **limits)


def volcano(vgpu_number=1, **limits):
    return limited("volcano.sh", vgpu_number=vgpu_number, **limits)


def running(name, pod, **metadata):
    metadata = (pod["metadata"] or {}) | metadata
    return bound(name, "n1", 0, ("apps/v1", "ReplicaSet", name), spec=pod["spec"], **metadata)


def seats(*items, pod, **fields):
    """The most such pods that start as one gang."""
    gangs = (pods_placed(*items, job(size=size, pod=pod, **fields)) for size in range(7, 0, -1))
    return next(filter(None, (found["new"] for found in gangs)), 0)


@pytest.mark.parametrize(
    ("cluster", "pod", "expected"),
    [
        (KAI_NODE, kai(gpu_fraction="0.6"), 2),
        (KAI_NODE, kai(gpu_fraction="0.5", gpu_fraction_num_devices="2"), 2),
        (KAI_NODE, kai(gpu_memory="5000"), 6),
        (nodes(1, 2), kai(gpu_fraction="0.5"), 4),
        (nodes(1, 2), kai(gpu_memory="5000"), 0),
        (HAMI_NODE, hami(gpumem=9000), 2),
        (HAMI_NODE, hami(gpumem=10), 6),
        (HAMI_NODE, hami(gpumem=10, gpucores=50), 4),
        (HAMI_NODE, hami(gpumem_percentage=50), 4),
        (HAMI_NODE, hami(), 2),
        (OLD_HAMI_NODE, hami(gpumem=10), 3),
        (VOLCANO_NODE, volcano(2, vgpu_memory=8000), 2),
        (VOLCANO_NODE, volcano(vgpu_memory=10, vgpu_cores=100), 2),
        (VOLCANO_NODE, volcano(), 2),
    ],
)
def test_parts_are_counted_on_each_gpu(cluster, pod, expected):
    assert seats(*cluster, pod=pod) == expected


def in_group(name, group):
    """With the pod by which KAI holds the GPU."""
    labels = {"runai-gpu-group": group}
    holder = bound(f"hold-{group}", "n1", 1, namespace="kai-resource-reservation", labels=labels)
    return [running(name, kai(gpu_memory="8000"), labels=labels), holder]


def test_kais_groups_say_which_pods_share_a_gpu():
    together, apart = ([*KAI_NODE, *in_group("p", "x"), *in_group("q", g)] for g in "xy")
    assert [seats(*each, pod=template(1)) for each in (together, apart)] == [1, 0]
    assert [seats(*each, pod=kai(gpu_fraction="0.6")) for each in (together, apart)] == [1, 0]
    assert [seats(*each, pod=kai(gpu_fraction="0.5")) for each in (together, apart)] == [2, 2]


def test_a_bound_pod_is_on_the_gpu_that_its_annotation_names_and_may_be_a_victim():
    notes = (
        {"hami.io/vgpu-devices-allocated": f"G{i},NVIDIA,{n},0:;"}
        for i, n in enumerate((9000, 4000))
    )
    cluster = [
        *HAMI_NODE,
        *(running(f"p{i}", hami(gpumem=1), annotations=n) for i, n in enumerate(notes)),
    ]
    found = decisions(*cluster, job(pod=hami(gpumem=12000)))["new"]
    assert found["podSets"][0]["devices"] == {"n1": [["G1"]]}
    urgent = hami(gpumem=13000)
    urgent["spec"]["priorityClassName"] = "high"
    assert victims(*cluster, *classes(high=9), job(pod=urgent)) == ["p1"]


def test_waiting_parts_by_memory_and_by_fraction_see_each_other():
    jobs = job("a", pod=kai(gpu_memory="9000")), job("b", pod=kai(gpu_fraction="0.5"))
    small = nodes(1, 1, first=2, spec={"unschedulable": True}, **{MEMORY: "10000"})
    for others in ([], small):
        assert sum(pods_placed(*nodes(1, 1, **{MEMORY: "16000"}), *others, *jobs).values()) == 1


def test_fractions_and_whole_gpus_share_a_kai_queues_limit():
    amounts = {key: {"quota": -1, "limit": -1} for key in ("cpu", "memory")}
    spec = {"resources": amounts | {"gpu": {"quota": 1.5, "limit": 1.5}}}
    queue, labels = (
        manifest("scheduling.run.ai/v2", "Queue", "q", spec=spec),
        {"kai.scheduler/queue": "q"},
    )
    cluster, half = [*nodes(1), queue], kai(gpu_fraction="0.5")
    assert seats(*cluster, pod=half, labels=labels) == 3
    assert (
        seats(*cluster, job("a-whole", pod=template(1), labels=labels), pod=half, labels=labels)
        == 1
    )


def test_each_of_hamis_parts_is_one_gpu_to_kueue():
    queues = *flavors("f"), *cluster_queue(quota=3)
    assert seats(*HAMI_NODE, *queues, pod=hami(gpumem_percentage=10), labels=QUEUED) == 3


@pytest.mark.parametrize(
    ("pod", "name"),
    [
        (kai(gpu_fraction="half"), "gpu-fraction"),
        (kai(gpu_fraction="1.5"), "up to 1"),
        (template(containers=hami(gpumem=1)["spec"]["containers"] * 2), "more than one"),
        (hami(gpumem=1) | {"metadata": {"annotations": {"nvidia.com/use-gputype": "A"}}}, "choice"),
    ],
)
def test_a_part_that_cannot_be_honoured_is_named(pod, name):
    assert name in why(*HAMI_NODE, job(pod=pod))


def test_the_plan_shows_the_gpus():
    result = run("plan", items=[*KAI_NODE, job(size=3, pod=kai(gpu_fraction="0.5"))])
    assert "n1  3 pods: 2 on gpu-0, 1 on gpu-1" in result.stdout


def test_files_with_no_parts_get_no_devices():
    assert not read(*KAI_NODE, job()).objects[0].node.devices
