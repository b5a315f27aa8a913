"""Random clusters, queue trees and workloads. They are crowded, so that much is evicted."""

from itertools import cycle

from msgspec.structs import replace

from rackwise_server.model.objects import (
    ANYWHERE,
    Filters,
    Flavor,
    Kind,
    Mode,
    PodSet,
    Policy,
    Quota,
    Strategy,
    VictimRule,
)
from rackwise_server.model.selectors import Taint, Toleration
from rackwise_server.model.values import FrozenMap
from tests.simulation.objects import GPU, NEAR, ONE_RACK, RACKS, amounts, job, node, pod, queue

POOLS = ("a", "b")
MANY_POOLS = ("a", "b", "c", "d", "e")
LONGEST_TIMER = 200


def sometimes(rng, chance, value, otherwise=None):
    return value if rng.random() < chance else otherwise


def cluster(rng, large):
    """The objects, and the names of the queues that take workloads."""
    pools = MANY_POOLS[: rng.randint(3, 5)] if large else POOLS
    nodes = [
        node(f"n{i}", {GPU: rng.choice((2, 4, 4)), "cpu": 8}, f"r{i // (2 + large)}", pool=pool)
        for i, pool in zip(range(rng.randint(6, 10) if large else rng.randint(2, 4)), cycle(pools))
    ]
    if large:
        nodes = [replace(n, taints=sometimes(rng, 0.15, (Taint("spot"),), ())) for n in nodes]
    policy = Policy(
        fair_sharing=rng.random() < 0.4,
        ancestor_reclaim_level=rng.randint(0, 2),
        hold_timeout=rng.choice((90, LONGEST_TIMER)),
        gather_after=rng.choice((0, 60, LONGEST_TIMER)),
        refusal_backoff=50,
    )
    gpus = sum(each.allocatable[GPU] for each in nodes)
    queues = rng.choices((_pooled, _divided, lambda *_: []), (6, 3, 1))[0](rng, gpus, pools)
    flavors = [Flavor(name, FrozenMap(pool=name), topology=RACKS.name) for name in pools]
    leaves = [each.name for each in queues if each.name.startswith("q")]
    return [RACKS, policy, *nodes, *flavors, *queues], leaves or [""]


def _tree(rng):
    """Each queue's parent."""
    inner = rng.choice(((), (), ("m1",), ("m1", "m2")))
    leaves = {f"q{i}": rng.choice((*inner, *inner, "root")) for i in range(rng.randint(2, 4))}
    return {"root": "", **dict.fromkeys(inner, "root"), **leaves}


def _manners(rng):
    return {
        "strict_fifo": rng.random() < 0.25,
        "weight": rng.choice((1.0, 1.0, 1.0, 2.0, 0.5, 0.0)),
        "priority": sometimes(rng, 0.2, 1, 0),
        "unreclaimable": rng.random() < 0.05,
    }


def _pooled(rng, gpus, pools):
    tree, flavors = _tree(rng), sometimes(rng, 0.35 if pools == POOLS else 0.7, pools, ("",))
    each = 2 * gpus // (sum(name.startswith("q") for name in tree) * len(flavors))
    rules = [VictimRule.NEVER, *2 * [VictimRule.LOWER_PRIORITY]]
    rules += [VictimRule.LOWER_OR_NEWER_EQUAL_PRIORITY]
    queues = []
    for name, parent in tree.items():
        is_leaf, quotas = name.startswith("q"), {}
        for flavor in rng.sample(flavors, len(flavors)) if is_leaf or rng.random() < 0.3 else ():
            share = rng.randint(0, max(2, each) if is_leaf else 2)
            quotas[flavor, GPU] = Quota(
                share,
                lending_limit=sometimes(rng, 0.15 * bool(parent), rng.randint(0, share)),
                borrowing_limit=sometimes(rng, 0.15 * bool(parent), rng.randint(0, 4)),
            )
            quotas[flavor, "cpu"] = Quota(rng.choice((4, 16, 32)))
        queues.append(
            queue(
                name,
                parent=parent,
                quotas=quotas,
                within_queue=rng.choice(rules),
                reclaim=rng.choice([*rules[:2], *3 * [VictimRule.ANY]]),
                while_borrowing=rng.random() < 0.3,
                while_borrowing_max_priority=sometimes(rng, 0.3, 1),
                avoid_borrowing=rng.random() < 0.2,
                stop_at_preemption=rng.random() < 0.2,
                preempt_before_borrowing=rng.random() < 0.2,
                **_manners(rng),
            )
        )
    return queues


def _divided(rng, gpus, pools):
    queues = [queue("root", divided=True)]
    for name, parent in list(_tree(rng).items())[1:]:
        share = sometimes(rng, 0.8, rng.randint(0, gpus * 2 // 3))
        limits = sometimes(rng, 0.2, {"guarantee": rng.randint(1, 2)}, {})
        limits |= sometimes(rng, 0.2, {"ceiling": rng.randint(2, gpus)}, {})
        queues.append(queue(name, share, parent, divided=True, **limits, **_manners(rng)))
    return queues


def with_passing_limits(found):
    """A divided queue shares by weight, and a strict pooled one keeps its share for its first."""
    if found.kind is not Kind.QUEUE:
        return found
    if not found.divided:
        return replace(found, keeps_share_for_first=found.strict_fifo)
    quotas = {key: replace(quota, share=None) for key, quota in found.quotas.items()}
    return replace(found, quotas=FrozenMap(quotas), shares_by_weight=True)


def with_moves(rng, objects):
    """So many moves are allowed that the limit is not what stops them."""
    changes = {"moves_per_hour": 10**6, "strategy": rng.choice(list(Strategy))}
    return [replace(each, **changes) if each.kind is Kind.POLICY else each for each in objects]


def workload(rng, name, queues, large):
    """A workload, and then its Pods if it is made of them."""
    count = rng.choice((1, 1, 2, 2, 3, 4))
    requests = {
        GPU: rng.choice((1, 1, 2, 2, 4)[: 6 - count]),
        **sometimes(rng, 0.3, {"cpu": 2}, {}),
    }
    least = sometimes(rng, 0.45, rng.randint(1, count))
    shape = PodSet(
        count=count,
        requests=amounts(requests),
        filters=sometimes(rng, 0.1, Filters(FrozenMap(pool=rng.choice(POOLS))), Filters()),
        unsupported=sometimes(rng, 0.01, ("podAffinity",), ()),
    )
    fields = {
        "queue": rng.choice(queues),
        "priority": rng.randint(0, 3),
        "mode": sometimes(rng, 0.1, Mode.CALLER, Mode.QUEUED),
        "topology": rng.choice((ANYWHERE, ANYWHERE, ANYWHERE, ONE_RACK, NEAR)),
        "elastic": least is not None and rng.random() < 0.75,
        "protected": rng.random() < 0.04,
        "never_preempts": rng.random() < 0.05,
        "preempts_above_minimum": rng.random() < 0.15,
        "eviction_cost": sometimes(rng, 0.15, 3.0, 1.0),
        "min_runtime": sometimes(rng, 0.1, 40.0, 0.0),
    }
    if large:
        tolerations = sometimes(rng, 0.5, (Toleration("spot", "Exists"),), ())
        shape = replace(shape, filters=replace(shape.filters, tolerations=tolerations))
        fields["repair_after"] = sometimes(rng, 0.3, 20.0, 0.0)
    if rng.random() < 0.65:
        leader = sometimes(rng, 0.15, (PodSet("leader", 1, amounts(1), min_count=1),), ())
        return [job(name, least=least, pod_sets=(shape, *leader), **fields)]
    pods = [
        pod(f"{name}-{i}", name, requests, template=shape, priority=sometimes(rng, 0.3, 1, 0))
        for i in range(count)
    ]
    return [job(name, pods=0, least=least or count, **fields), *pods]
