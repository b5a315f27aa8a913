"""Gangs that are patched pod by pod, and inferred nodes, match a build from scratch."""

from random import Random

import pytest
from msgspec.structs import astuple, replace

from rackwise_server.lifecycle.commit import evict
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.changes import Delete
from rackwise_server.model.objects import Kind, PodSet, ReportedSeats, Running
from rackwise_server.model.pod_rules import PodRule, RuleKind
from rackwise_server.model.reasons import Code, Reason
from rackwise_server.model.selectors import Requirement
from rackwise_server.model.values import FrozenMap
from rackwise_server.state import advance as advancing
from tests.placement.support import GANG, admitted, after, built, gang, pod, pods, racks, seeds

NODES = {f"r{i // 3}/n{i}": 4 for i in range(6)}
APART = PodRule(RuleKind.ANTI_AFFINITY, "rack", (Requirement("app", "Exists"),))
NAMES = [path.partition("/")[2] for path in NODES]


def state(snapshot):
    free = snapshot.available.free
    return {
        "gangs": {
            name: (astuple(replace(g, held=None, reservations=None)), snapshot.located(g))
            for name, g in snapshot.gangs.items()
        },
        "free": {
            (n, r): row[i]
            for n, i in snapshot.node_ids.items()
            for r, row in free.items()
            if row[i]
        },
        "neighbours": {
            (traits, snapshot.fleet.name_of(node)): counts
            for shard in snapshot.neighbours.shards.values()
            for (traits, node), counts in shard.entries.items()
        },
        "repelling": snapshot.neighbours.repelling,
        "on": dict(snapshot.gangs_on.items()),
        "priorities": dict(snapshot.running_priorities.items()),
    }


def from_scratch(snapshot):
    objects = [each for of_kind in snapshot.objects.values() for each in of_kind.values()]
    return built(*objects, *snapshot.standings.values())


def member(number):
    fields = {"labels": {"app": "a"} if number % 3 else {}, "uid": str(number)}
    return pod(f"p{number}", workload=GANG, rank=number, template=PodSet(), **fields)


def start(kind):
    spec = gang(pods(10, labels=FrozenMap(app="set"))) if kind == "pod sets" else gang()
    snapshot = built(*racks(NODES), spec, *map(member, range(10)))
    if kind == "reported":
        running = Running(seats=(ReportedSeats("main", 4, "n0"), ReportedSeats("main", 4, "n1")))
        return after(snapshot, replace(gang(pods(8)), running=running))
    return snapshot if kind == "unreserved" else admitted(snapshot)


@pytest.mark.parametrize("kind", ["unreserved", "pods", "pod sets", "reported", "evicted"])
def test_a_patched_gang_is_the_gang_made_anew(kind, monkeypatch):
    patches, with_pod = [], advancing.with_pod
    monkeypatch.setattr(
        advancing, "with_pod", lambda *a: patches.append(with_pod(*a)) or patches[-1]
    )
    for seed in seeds(25):
        rng, snapshot = Random(seed), start(kind)
        admission = snapshot.gangs[GANG].standing.admission
        planned = list(admission.assignments[0].node_of_each()) if admission else []
        for step in range(40):
            number = rng.randrange(10 if rng.random() < 0.95 else 12)
            old = snapshot.get(Kind.POD, member(number).name) or member(number)
            own = planned[number] if number < len(planned) and rng.random() < 0.95 else None
            bound = replace(old, node=own or rng.choice(NAMES))
            change = rng.choice(
                [
                    *3 * [bound],
                    member(number),
                    replace(old, started=step + 1.0),
                    replace(old, terminating=True),
                    replace(old, labels=FrozenMap(app=rng.choice("ab"))),
                    replace(old, labels=FrozenMap(), template=PodSet(rules=(APART,))),
                    replace(old, requests=FrozenMap(cpu=1)),
                    replace(old, workload="default/other", never_preempts=rng.random() < 0.2),
                    Delete(Kind.POD, old.name),
                ]
            )
            snapshot = after(snapshot, change)
            if kind == "evicted" and step == 20:
                txn = Transaction(snapshot, 0)
                evict(txn, snapshot.gangs[GANG], None, Reason(Code.PRIORITY, ""))
                snapshot = txn.snapshot
            assert state(snapshot) == state(from_scratch(snapshot)), (seed, step)
    assert sum(map(bool, patches)) > 25


def test_nodes_inferred_step_by_step_are_those_inferred_from_scratch():
    domains = [{"rack": "r0"}, {"rack": "r1"}, {"rack": "r1"}, {"block": "b"}, {"rack": "none"}]
    for seed in seeds(25):
        rng, snapshot = Random(seed), built(*racks(NODES))
        for step in range(30):
            name, count = f"default/w{rng.randrange(5)}", rng.randint(1, 3)
            seats = [ReportedSeats("main", count, "", FrozenMap(d)) for d in rng.sample(domains, 2)]
            running = Running(seats=tuple(seats[: rng.randint(1, 2)]), leaving=rng.random() < 0.2)
            node = snapshot.node(rng.choice(NAMES))
            change = rng.choice(
                [
                    gang(pods(6, rng.randint(1, 2)), name=name, running=running),
                    pod(f"p{rng.randrange(3)}", node.name, rng.randint(1, 3)),
                    Delete(Kind.WORKLOAD, name),
                    replace(node, cordoned=rng.random() < 0.2),
                ]
            )
            snapshot = after(snapshot, change)
            if rng.random() < 0.7:  # Some snapshots are never asked.
                assert state(snapshot) == state(from_scratch(snapshot)), (seed, step)
