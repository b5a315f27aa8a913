"""Seeded full clusters that are small enough to try every set of victims, and gangs for them."""

from msgspec.structs import replace

from rackwise_server.model.objects import (
    ANYWHERE,
    DisruptionBudget,
    Level,
    Node,
    Pod,
    PodSet,
    Policy,
    Quota,
    Slice,
    Topology,
    TopologyRequest,
    VictimRule,
    Workload,
)
from rackwise_server.model.values import FrozenMap
from tests.simulation.objects import queue

GANG = "ns/new"
PARENTS = {"own": "near", "sibling": "near", "cousin": "far", "other": "far"}


def within(label):
    return TopologyRequest(required=Level(label=label))


def anywhere_or_within(rng):
    return rng.choice([ANYWHERE, within("rack"), within("block")])


def requests(rng, gpus):
    return FrozenMap(cpu=gpus * rng.choice([1, 2, 3]), gpu=gpus)


def full_cluster(rng, queues=("",), *, elastic=False, guarded=False):
    names = [f"n{index}" for index in range(6)]
    left = {name: {"cpu": 12, "gpu": 4} for name in names}
    objects = [Topology("t", ("block", "rack"))]
    for index, name in enumerate(names):
        labels = FrozenMap(block=f"b{index // 4}", rack=f"r{index // 2}")
        size = left[name] | ({"cpu": 3} if guarded and not index else {})  # Soon overfull.
        objects.append(Node(name, labels, FrozenMap(size)))
    budgets = (DisruptionBudget("ns/guard", rng.randint(1, 3)),) if guarded else ()
    for number in range(5 if elastic else 8):
        name, each, pods = f"ns/w{number}", requests(rng, rng.choice([1, 2, 2, 4])), []
        for rank in range(rng.choice([1, 2, 3])):
            if roomy := [n for n in names if all(left[n][r] >= v for r, v in each.items())]:
                pods.append(Pod(f"{name}-{rank}", each, node := rng.choice(roomy), name))
                left[node] = {r: v - each[r] for r, v in left[node].items()}
        objects += pods
        objects.append(
            Workload(
                name,
                queue=rng.choice(queues),
                priority=rng.choice([0, 0, 1, 2, 9]),
                eviction_cost=rng.choice([1, 1, 1, 2.5]),
                elastic=elastic,
                min_count=rng.randint(1, max(1, len(pods))),
                budgets=rng.choice([(), budgets]),
            )
        )
    return objects


def no_queues(rng):
    return full_cluster(rng)


def elastic_victims(rng):
    return full_cluster(rng, elastic=True)


def budgets_and_an_overfull_node(rng):
    return full_cluster(rng, elastic=rng.random() < 0.5, guarded=True)


def cohorts(rng):
    queues = [queue("root"), queue("near", parent="root"), queue("far", parent="root")]
    for name, parent in PARENTS.items():
        gpus = rng.randint(6, 14) if name == "own" else rng.randint(1, 6)
        quotas = {
            ("", "gpu"): Quota(gpus, lending_limit=rng.choice([None, None, gpus // 2])),
            ("", "cpu"): Quota(gpus * rng.choice([2, 3, 4])),
        }
        rules = {"reclaim": rng.choice([VictimRule.ANY, VictimRule.LOWER_PRIORITY])}
        rules["while_borrowing"] = rng.random() < 0.3
        queues.append(queue(name, parent=parent, quotas=quotas, **rules))
    return [*queues, *full_cluster(rng, [*PARENTS], elastic=rng.random() < 0.3)]


def fair_sharing(rng):
    return [Policy(fair_sharing=True), *cohorts(rng)]


def divided_queues(rng):
    queues = [queue("root", divided=True)]
    queues += [queue(name, rng.randint(4, 12), "root", divided=True) for name in ("near", "far")]
    for name, parent in PARENTS.items():
        share = rng.randint(8, 16) if name == "own" else rng.choice([None, 1, 2, 4])
        queues.append(queue(name, share, parent, divided=True, guarantee=rng.choice([None, 2])))
    policy = Policy(ancestor_reclaim_level=rng.randint(0, 1))
    return [policy, *queues, *full_cluster(rng, [*PARENTS], elastic=rng.random() < 0.3)]


def one_shape(rng):
    pods = PodSet(count=rng.randint(1, 4), requests=requests(rng, rng.choice([2, 3, 4])))
    return Workload(GANG, (pods,), priority=5, topology=anywhere_or_within(rng))


def sliced(rng):
    pods = PodSet(
        count=4, requests=requests(rng, rng.choice([2, 4])), slices=(Slice(2, within("rack")),)
    )
    return Workload(GANG, (pods,), priority=5, topology=rng.choice([ANYWHERE, within("block")]))


def several_shapes(rng):
    sets = [
        PodSet(f"s{gpus}", rng.randint(1, 2), requests(rng, gpus), topology=anywhere_or_within(rng))
        for gpus in rng.sample([1, 2, 3, 4], rng.choice([2, 2, 3]))
    ]
    if sets[0].count == 2 and sets[0].topology == ANYWHERE:
        sets[0] = replace(sets[0], slices=(Slice(2, within("rack")),))
    return Workload(GANG, (*sets,), priority=5, topology=rng.choice([ANYWHERE, within("block")]))


def elastic_sets(rng):
    sets = [
        PodSet(f"s{gpus}", count, requests(rng, gpus), min_count=rng.choice([0, 0, 1]))
        for gpus in rng.sample([1, 2, 3, 4], rng.choice([2, 3]))
        for count in [rng.randint(2, 4)]
    ]
    least = rng.randint(3, sum(each.count for each in sets) - 1)
    return Workload(GANG, (*sets,), priority=5, topology=anywhere_or_within(rng), min_count=least)
