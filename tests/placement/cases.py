"""Seeded small clusters, each with one gang. A function here gives the objects of one family."""

from collections import Counter

from msgspec.structs import replace

from rackwise_server.model.objects import HyperNode, Strategy, SubGroupPolicy, Topology
from rackwise_server.model.selectors import Taint, Toleration
from rackwise_server.model.values import HOSTNAME, FrozenMap
from tests.placement.support import (
    GANG,
    GPU,
    RACKS,
    amounts,
    flavor,
    gang,
    node,
    pod,
    pods,
    queue,
    slices,
    within,
)

STRATEGIES = [Strategy.BEST_FIT, Strategy.LEAST_FREE, Strategy.SPREAD, Strategy.BALANCED]
LABEL_LEVELS = ["block", "rack", "host"]


def nodes(rng, count, plain=False):
    made = []
    for index in rng.sample(range(12), count):
        path = f"b{rng.randrange(2)}/r{rng.randrange(3)}/n{index}"
        labels = {"disk": rng.choice(["ssd", "hdd"]), "row": f"w{rng.randrange(2)}"}
        one = node(path, rng.choice([1, 2, 2, 3, 4]), labels, cpu=rng.randint(2, 6))
        quirks = [
            {"cordoned": True},
            {"ready": False},
            {"taints": (Taint("spot"),)},
            {"taints": (Taint("old", effect="PreferNoSchedule"),)},
            {"labels": FrozenMap({HOSTNAME: one.name, **labels})},
            {"allocatable": FrozenMap({**one.allocatable, "pods": 1})},
        ]
        made.append(one if plain or rng.random() < 0.7 else replace(one, **rng.choice(quirks)))
    return made


def network(rng, members):
    """HyperNodes of uneven depth, with many roots, skipped tiers and loose nodes."""
    tiers = {"s0": 1, "s1": 1, "s2": 1, "m0": 2, "m1": 2, "top": 4}
    homes = {n.name: rng.choice([*tiers, "s0", "s1", "s2", None]) for n in members}
    above = {h: rng.choice([None, *(p for p in tiers if tiers[p] > tiers[h])]) for h in tiers}
    return [
        HyperNode(
            name,
            tier,
            nodes=tuple(n for n, home in homes.items() if home == name),
            children=tuple(child for child, parent in above.items() if parent == name),
        )
        for name, tier in tiers.items()
    ]


def cluster(rng):
    """Its objects, and its levels from the top down."""
    members = nodes(rng, rng.randint(2, 5))
    busy = [pod(f"other-{n.name}", n.name, cpu=1) for n in members if rng.random() < 0.2]
    if rng.random() < 0.4:
        return [*members, *busy, *network(rng, members)], [rng.choice([3, 4, 5]), 2, 1]
    return [*members, *busy, RACKS], LABEL_LEVELS


def request(rng, levels):
    return within(*(rng.choice([None, rng.choice(levels)]) for _ in range(2)))


def pod_set(rng, name, count, levels, sliced=0.3):
    made = pods(count, rng.choice([0, 1, 1, 1, 2]), name, cpu=rng.choice([1, 1, 2]))
    if rng.random() < 0.25:
        own = pods(1, on={"disk": "ssd"}, tolerations=(Toleration("spot", "Exists"),))
        made = replace(made, filters=own.filters)
    if levels and rng.random() < 0.5:
        made = replace(made, topology=request(rng, levels[:2]))
    if levels and rng.random() < sliced:
        sizes = rng.choice([[2], [2], [3], [4, 2]])
        layers = slices(*zip(sizes, levels[1:] if len(sizes) > 1 else [rng.choice(levels[1:])]))
        if rng.random() < 0.2:
            layers = (replace(layers[0], topology=within(preferred=levels[-1])), *layers[1:])
        made = replace(made, slices=layers)
    return made


def pod_sets(rng, levels, sliced=0.3):
    counts = rng.choice([[1, 3], [1, 4], [2, 2], [2, 3], [1, 1, 2], [1, 2, 2], [2, 4]])
    sets = [pod_set(rng, f"s{i}", count, levels, sliced) for i, count in enumerate(counts)]
    if levels and rng.random() < 0.4:
        shared = request(rng, levels[:2])
        sets[:2] = [replace(s, group="pair", group_topology=shared) for s in sets[:2]]
    return sets


def finished(rng, objects, levels, sets, **fields):
    topology = request(rng, levels[:2]) if levels and rng.random() < 0.6 else within()
    return [*objects, gang(*sets, topology=topology, strategy=rng.choice(STRATEGIES), **fields)]


def one_shape(rng):
    objects, levels = cluster(rng)
    only = pod_set(rng, "main", rng.randint(1, 6), levels, sliced=0.5)
    least = rng.choice([None, rng.randint(1, only.count)])
    return finished(rng, objects, levels, [replace(only, min_count=least)])


def several_shapes(rng):
    objects, levels = cluster(rng)
    return finished(rng, objects, levels, pod_sets(rng, levels))


def elastic(rng):
    objects, levels = cluster(rng)
    sets = pod_sets(rng, levels, sliced=0.15)
    sets = [replace(s, requests=amounts(rng.randint(0, 3), cpu=rng.randint(1, 4))) for s in sets]
    sets = [replace(s, min_count=rng.choice([None, rng.randint(0, s.count)])) for s in sets]
    least = rng.choice([None, rng.randint(1, sum(s.count for s in sets))])
    return finished(rng, objects, levels, sets, min_count=least)


def _pods_of(sets, templates):
    return [
        replace(
            pod(f"{s.name}-{rank}", workload=GANG, pod_set=s.name, rank=rank),
            requests=s.requests,
            template=s if templates else None,
        )
        for s in sets
        for rank in range(s.count)
    ]


def _some_bound(rng, objects, own):
    names = [o.name for o in objects if hasattr(o, "allocatable")][:2]
    return [replace(p, node=rng.choice(names)) if rng.random() < 0.25 else p for p in own]


def growing(rng):
    """Some of its pods run already. Half of these gangs are made of Pods."""
    objects, levels = cluster(rng)
    sets, of_pods = pod_sets(rng, levels), rng.random() < 0.5
    own = _some_bound(rng, objects, _pods_of(sets, of_pods))
    least = rng.choice([None, rng.randint(1, len(own))])
    return finished(rng, [*objects, *own], levels, () if of_pods else sets, min_count=least)


def sub_groups(rng):
    objects, levels = cluster(rng)
    own = [
        replace(p, labels=FrozenMap({"part": f"p{rng.randrange(2)}"})) if rng.random() < 0.85 else p
        for p in _some_bound(rng, objects, _pods_of(pod_sets(rng, None), True))
    ]
    size, whole = rng.randint(1, 3), rng.randint(0, 2)
    policy = SubGroupPolicy("parts", (), ("part",), size, whole, request(rng, levels))
    fields = {"sub_groups": (policy,), "min_count": rng.randint(1, len(own))}
    return finished(rng, [*objects, *own], levels, (), **fields)


def overlapping_flavors(rng):
    """Two pools that share nodes, with a different tree over each."""
    pools = [flavor("any", "racks"), flavor("fast", "rows", disk="ssd")]
    pools = rng.choice([pools, [pools[0], flavor("fast", "rows")]])
    objects = [*nodes(rng, rng.randint(3, 5)), RACKS, Topology("rows", ("row", HOSTNAME)), *pools]
    sets = [
        replace(s, group="", topology=within(rng.choice([None, "block", "rack", "row", "row"])))
        for s in pod_sets(rng, None)
    ]
    order = rng.sample(["any", "fast"], 2)
    return [*objects, queue(*order), gang(*sets, queue="q", strategy=rng.choice(STRATEGIES))]


def planted(rng):
    """Too large for brute force, but known to fit: the gang is what filled the nodes at random."""
    shapes = rng.sample(
        [(gpu, cpu) for gpu in range(5) for cpu in (4, 8, 12, 24, 32)], rng.randint(3, 6)
    )
    members = [
        node(f"r/n{i}", rng.choice([4, 8, 8]), cpu=64) for i in range(rng.choice([32, 64, 256]))
    ]
    counts, paired = Counter(), rng.choice([None, shapes[0]])
    for member in members:
        gpus, cpus = member.allocatable[GPU], 64
        for shape in rng.choices(shapes, k=8):
            size = 2 if shape == paired else 1
            if size * shape[0] <= gpus and size * shape[1] <= cpus:
                gpus, cpus = gpus - size * shape[0], cpus - size * shape[1]
                counts[shape] += size
    sets = [
        pods(
            count,
            gpu,
            f"s{gpu}-{cpu}",
            cpu,
            slices=slices((2, "host")) if (gpu, cpu) == paired else (),
        )
        for (gpu, cpu), count in counts.items()
    ]
    return [RACKS, *members, gang(*sets)]


def preferring(rng, shapes):
    """A gang that prefers a level of an even tree, perhaps beside running pods."""
    members = [
        replace(n, allocatable=amounts(min(n.allocatable[GPU], rng.randint(1, 3)), cpu=4))
        for n in nodes(rng, rng.randint(5, 7), plain=True)
    ]
    sets = [pods(rng.randint(2, 5), cpu=1, slices=rng.choice([(), (), slices((2, "rack"))]))]
    if shapes > 1:
        on = rng.choice([{}, {"disk": "ssd"}])
        sets.append(pods(1, rng.randint(0, 2), "leader", cpu=rng.randint(1, 3), on=on))
    running = [p for p in _pods_of(sets, False) if p.rank == 1 and rng.random() < 0.3]
    running = [replace(p, node=rng.choice(members).name) for p in running]
    topology = within(rng.choice([None, None, "block"]), rng.choice(["rack", "rack", "host"]))
    spec = gang(*sets, topology=topology, strategy=rng.choice(STRATEGIES[:3]))
    return [RACKS, *members, *running, spec]
