"""Small words for building clusters."""

import random

from rackwise import (
    Level,
    Mode,
    Node,
    PodSet,
    Preemption,
    Queue,
    Quota,
    ReportedSeats,
    Running,
    Topology,
    TopologyRequest,
    VictimRule,
    Workload,
)

GPU = "nvidia.com/gpu"
TOPOLOGY = Topology(name="datacenter", levels=["block", "rack"])
JOB = """\
apiVersion: batch/v1
kind: Job
metadata: {name: mine}
spec:
  paralelism: 4
  template:
    spec:
      priorityClassName: hihg
      containers: [{name: main, resources: {limits: {nvidia.com/gpu: 8}}}]
"""
"""It has two slips."""


def node(name, block, rack, gpus=8, **fields):
    labels = {"block": block, "rack": rack, **fields.pop("labels", {})}
    return Node(name=name, labels=labels, allocatable={GPU: gpus, "cpu": 96_000}, **fields)


def hardware(blocks=2, racks=2, nodes=2):
    """Blocks a, b…; racks a1, a2…; nodes a1-1, a1-2…"""
    return [
        TOPOLOGY,
        *(
            node(f"{block}{rack}-{index}", block, f"{block}{rack}")
            for block in "abcdefghijklmnopqrstuvwxyz"[:blocks]
            for rack in range(1, racks + 1)
            for index in range(1, nodes + 1)
        ),
    ]


def gang(name, count, gpus=8, within="", mode=Mode.MODE_QUEUED, pod_set=(), **fields):
    topology = TopologyRequest(required=Level(label=within)) if within else None
    pods = PodSet(count=count, requests={GPU: gpus}, **dict(pod_set))
    return Workload(name=name, pod_sets=[pods], topology=topology, mode=mode, **fields)


def running(name, *nodes, **fields):
    """Started by someone else, with one pod on each of the nodes."""
    seats = [ReportedSeats(pod_set="main", count=1, node=each) for each in nodes]
    return gang(name, len(nodes), mode=Mode.MODE_OBSERVED, running=Running(seats=seats), **fields)


def queue(name, share, parent="all", reclaims=False, **fields):
    rule = VictimRule.VICTIM_RULE_ANY if reclaims else None
    preemption = Preemption(within_queue=VictimRule.VICTIM_RULE_LOWER_PRIORITY, reclaim=rule)
    quotas = [Quota(resource=GPU, share=share)]
    return Queue(name=name, parent=parent, quotas=quotas, preemption=preemption, **fields)


def busy_cluster(blocks, racks, nodes):
    """Most racks run something, three teams share it, and a few nodes are unwell."""
    choose = random.Random(7)
    topology, *fleet = hardware(blocks, racks, nodes)
    teams = {"pretraining": 0.5, "research": 0.2, "serving": 0.3}
    objects = [topology, *fleet]
    objects += [
        queue(team, int(part * 8 * len(fleet)), reclaims=True) for team, part in teams.items()
    ]
    for first in range(0, len(fleet), nodes):
        rack, team = fleet[first : first + nodes], choose.choice(list(teams))
        taken = rack[: choose.choice([nodes, nodes, nodes, choose.randrange(nodes)])]
        if taken:
            names, gpus = [each.name for each in taken], choose.choice([8, 8, 8, 8, 6, 4, 2])
            name = f"job-{first // nodes}"
            objects.append(
                running(name, *names, gpus=gpus, queue=team, namespace=team, within="rack")
            )
        for each in rack[len(taken) :]:
            each.cordoned, each.not_ready = choose.random() < 0.03, choose.random() < 0.02
    return objects


def real_cluster():
    """1,024 nodes in 64 racks, 100 queues in 10 divisions, and 300 queued jobs that wait.

    The rack a1 has 64 jobs of one GPU on its first 8 nodes, and the rest of it is cordoned. The
    only free GPUs are 56, in the rack h8. Each team has a share of 90 GPUs and one job of 10 nodes.
    But `team-93` has 19 and `team-90` has 2, and `team-97` uses three times its share of cpu.
    """
    topology, *fleet = hardware(8, 8, 16)
    for each in fleet[8:16]:
        each.cordoned = True
    teams = [f"team-{index:02}" for index in range(100)]
    objects = [topology, *fleet]
    for index, team in enumerate(teams):
        objects.append(queue(team, 90, parent=f"division-{index // 10}"))
        objects[-1].quotas.add(resource="cpu", share=1_000_000)
    objects += [Queue(name=f"division-{index}", parent="all") for index in range(10)]
    objects += [
        running(f"small-{index:02}", fleet[index // 8].name, gpus=1, queue=teams[index])
        for index in range(64)
    ]
    busy = iter(each.name for each in fleet[16:-7])
    for index, team in enumerate(teams):
        count = {90: 2, 93: 19}.get(index, 10)
        name = "Distill" if index == 50 else f"train-{index:02}"
        nodes = [next(busy) for _ in range(count)]
        objects.append(running(name, *nodes, queue=team, namespace=team, priority=100))
        objects[-1].pod_sets[0].requests["cpu"] = 8_000
    objects[-3].pod_sets[0].requests["cpu"] = 90_000
    next(q for q in objects if q.name == "team-97").quotas[1].share = 300_000
    # The later its name, the higher its priority.
    objects += [
        gang(f"wait-{index:03}", 8, within="rack", queue=teams[index % 100], priority=index - 300)
        for index in range(300)
    ]
    return objects
