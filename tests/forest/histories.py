"""Seeded streams of events of every kind, and all that can be seen of a snapshot.

Run as a module, it prints a digest of what some streams lead to.
"""

import hashlib
from random import Random

from msgspec import Struct
from msgspec.structs import astuple, replace

from rackwise_server.analysis.problems import problems
from rackwise_server.lifecycle.commit import apply_plan
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.decisions import Outcome
from rackwise_server.model.objects import (
    HyperNode,
    LocalQueue,
    Namespace,
    Policy,
    PriorityClass,
    ReportedSeats,
    Running,
    Strategy,
    Topology,
    VictimRule,
)
from rackwise_server.model.selectors import Requirement, Taint
from rackwise_server.model.values import HOSTNAME, FrozenMap
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.planner.repair import failed_nodes, plan_repair
from rackwise_server.planner.unschedulable import as_plan
from rackwise_server.preemption.candidates import CandidateCache
from rackwise_server.state.snapshot import Snapshot
from tests.placement.support import after, flavor, gang, node, pod, pods, queue, within

NODES = ["n0", "n1", "n2", "n3", "n10", "n11", "x0"]
HOSTS = ["n0", "n1", "h0", "h1"]
SWITCHES = ["s0", "s1", "s2", "s3", "s4"]
WORKLOADS = [f"default/w{index}" for index in range(4)]
ALIASES = ["default/w0", "default/alias-a", "default/alias-b"]


def _some(rng, options, most=2):
    return tuple(rng.sample(options, rng.randint(0, most)))


def a_node(rng):
    name = rng.choice(NODES)
    path = rng.choice([name, *[f"b{rng.randrange(2)}/r{rng.randrange(2)}/{name}"] * 4])
    labels = {"pool": rng.choice("ab"), "zone": rng.choice(["z0", "z1", ""])}
    if rng.random() < 0.3:
        labels[HOSTNAME] = rng.choice(HOSTS)
    taints = (Taint(rng.choice("tu"), effect=rng.choice(["NoSchedule", "PreferNoSchedule"])),)
    quirk = rng.choice([{"ready": False}, {"cordoned": True}, {"taints": taints}, *[{}] * 7])
    return node(path, rng.randint(0, 4), labels, **quirk)


def a_hypernode(rng):
    selectors = [
        (),
        (Requirement("rack", "In", ("r0",)),),
        (Requirement("pool", "In", ("a",)), Requirement("block", "In", ("b0", "b1"))),
        (Requirement("block", "DoesNotExist"),),
    ]
    return HyperNode(
        rng.choice(SWITCHES),
        rng.choice([1, 1, 2, 4]),
        rng.choice(["", "leaf", "spine"]),
        _some(rng, NODES),
        _some(rng, ["^n1", "0$", "n[23]"], 1),
        _some(rng, selectors, 1),
        _some(rng, SWITCHES),
    )


def _a_workload(rng):
    sets = [pods(rng.randint(1, 3), min_count=rng.choice([None, 1])), pods(1, 2, "leader")]
    sets = sets[: rng.choice([0, 1, 1, 2])]
    where = [{"node": rng.choice(NODES)}, {"labels": FrozenMap(rack="r0")}]
    where.append({"labels": FrozenMap({HOSTNAME: rng.choice(HOSTS)})})
    seats = tuple(ReportedSeats("main", rng.randint(1, 2), **w) for w in _some(rng, where))
    report = Running(seats=seats, leaving=rng.random() < 0.2)
    return gang(
        *sets,
        name=rng.choice(WORKLOADS),
        aliases=_some(rng, ALIASES),
        priority=rng.choice([None, 0, 5]),
        priority_class=rng.choice(["", "high"]),
        topology=rng.choice([within(), within(), within("rack"), within(None, "rack"), within(2)]),
        running=report if sets and rng.random() < 0.4 else None,
        elastic=rng.random() < 0.3,
        **rng.choice([{}, {}, {"queue": "q"}, {"local_queue": "default/local"}]),
    )


def _a_pod(rng):
    return pod(
        f"p{rng.randrange(8)}",
        rng.choice(["", rng.choice(NODES)]),
        rng.randint(0, 2),
        rng.choice(["", *WORKLOADS, *ALIASES]),
        terminating=rng.random() < 0.15,
    )


def _a_setting(rng):
    levels = rng.choice([("block", "rack", HOSTNAME), ("rack",), ("pool", "rack"), (HOSTNAME,)])
    quota = queue(*rng.sample(["fa", "fb"], rng.randint(1, 2)), share=rng.randint(2, 9))
    return rng.choice(
        [
            Topology("racks", levels),
            Topology("racks", levels),
            Topology("other", levels),
            flavor("fa", pool=rng.choice("ab")),
            flavor("fb", rng.choice(["", "racks", "other"])),
            replace(quota, within_queue=VictimRule.LOWER_PRIORITY, parent=rng.choice(["", "all"])),
            LocalQueue("default/local", rng.choice(["q", "absent"])),
            Namespace("default", FrozenMap(team=rng.choice("ab"))),
            PriorityClass("high", rng.randint(1, 9)),
            Policy(strategy=rng.choice(list(Strategy)), zone_label="zone"),
        ]
    )


EVERY_KIND = [a_node, a_node, a_node, a_hypernode, _a_workload, _a_pod, _a_setting, _a_setting]


def history(rng, length, makers=EVERY_KIND):
    events = []
    for _ in range(length):
        made, uid = rng.choice(makers)(rng), rng.choice("aaab")
        if rng.random() < 0.15:
            events.append(Delete(made.kind, made.name, rng.choice(["", uid])))
        else:
            events.append(replace(made, uid=uid, generation=rng.randrange(3)))
    return events


def survivors(events):
    """The objects that these events leave."""
    kept = {}
    for event in events:
        old = kept.get(key := (event.kind, event.name))
        if isinstance(event, Delete):
            if old and event.uid in ("", old.uid):
                del kept[key]
        elif not old or old.uid != event.uid or old.generation <= event.generation:
            kept[key] = event
    return list(kept.values())


def interleaved(rng, events):
    """In another order, but with each object's own events still in theirs."""
    own = {}
    for event in events:
        own.setdefault((event.kind, event.name), []).append(event)
    return [own[event.kind, event.name].pop(0) for event in rng.sample(events, len(events))]


def batches(rng, events):
    while events:
        size = rng.choice([1, 1, 2, 5, 12])
        yield events[:size]
        events = events[size:]


def with_a_decision(rng, snapshot):
    """Commits some gang's plan, so that admissions, holds and evictions come into it."""
    txn, chosen = Transaction(snapshot, 10.0), snapshot.gangs.get(rng.choice(WORKLOADS))
    plan = chosen and plan_gang(snapshot, chosen, PlanOptions(10.0, victims=True))
    if plan and plan.outcome is not Outcome.PENDING:
        apply_plan(txn, chosen, plan)
    return txn.snapshot


def names_at(snapshot, slots):
    return [snapshot.fleet.nodes[slot].name for slot in slots]


_CACHE = CandidateCache()


def seen(snapshot):
    """All that a caller can tell of it. Slots and counters depend on the past, and are left out."""
    gangs = [snapshot.gangs[name] for name in sorted(snapshot.gangs)]
    rooms = (snapshot.current.free, snapshot.projected.free, snapshot.allocatable.rows)
    return {
        "objects": {kind: dict(named.items()) for kind, named in snapshot.objects.items()},
        "trees": [
            (
                tree.name,
                [(d, names_at(snapshot, tree.nodes_under(i))) for i, d in enumerate(tree.domains)],
                [(x.edges.tolist(), x.real is None or x.real.tolist()) for x in tree.layers],
            )
            for tree in snapshot.forest.trees.values()
        ],
        "order": names_at(snapshot, snapshot.fleet.interleaved("zone")),
        "room": {
            name: [{r: int(row[slot]) for r, row in rows.items() if row[slot]} for rows in rooms]
            for name, slot in snapshot.node_ids.items()
        },
        "hardware": dict(snapshot.hardware),
        "charged": [
            {(name, pool): n for name, own in tally.items() for pool, n in own.items() if n}
            for tally in (snapshot.charged, snapshot.charged_leaving, snapshot.charged_held)
        ],
        "gangs": [
            astuple(replace(one, held=astuple(one.held), reservations=None)) for one in gangs
        ],
        "sitters": dict(snapshot.gangs_on.items()),
        "candidates": [
            (c.gang.name, list(c.allocations)) for c in _CACHE.table_for(snapshot).candidates
        ],
        "problems": problems(snapshot),
        "plans": [plan_gang(snapshot, one, PlanOptions(10.0, victims=True)) for one in gangs],
        "repairs": [
            as_plan(one, plan_repair(snapshot, one, failed_nodes(snapshot, one), 0.0))
            for one in gangs
        ],
    }


def _ordered(value):
    if isinstance(value, Struct):
        return _ordered(astuple(value))
    if isinstance(value, dict | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return sorted(map(_ordered, items), key=repr)
    return [_ordered(item) for item in value] if isinstance(value, list | tuple) else value


def digests():
    for seed in range(25):
        rng, snapshot = Random(seed), Snapshot()
        for batch in batches(rng, history(rng, 80)):
            snapshot = with_a_decision(rng, after(snapshot, *batch))
        text = repr(_ordered([seen(snapshot), dict(snapshot.standings.items())]))
        yield hashlib.sha256(text.encode()).hexdigest()


if __name__ == "__main__":
    print(*digests())
