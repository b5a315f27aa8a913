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
