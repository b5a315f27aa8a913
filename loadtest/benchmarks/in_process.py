"""The rows that time the planner alone, as Kueue's benchmarks time its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

from msgspec.structs import replace

import rackwise as rw
from rackwise_server.lifecycle.commit import apply_plan, commit
from rackwise_server.lifecycle.reconcile import reconcile
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.decisions import Outcome, Plan, Proposal
from rackwise_server.model.objects import Kind, Object, Workload
from rackwise_server.model.values import FrozenMap
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot
from rackwise_server.wire.read_objects import read_object

from . import shapes
from .measure import expect, mean_ms

_FIELDS = {field.message_type: field.name for field in rw.Object.DESCRIPTOR.fields}


def model_of(message: Any) -> Any:
    return read_object(rw.Object(**{_FIELDS[message.DESCRIPTOR]: message}), "")


def snapshot_of(messages: Iterable[Any]) -> Snapshot:
    return advance(Snapshot(), map(model_of, messages)).snapshot


def snapshot_change(flavors: int) -> float:
    pools = [rw.Flavor(name=f"pool-{n}", topology="network") for n in range(flavors)]
    snapshot = snapshot_of([*shapes.cluster(2500), *map(shapes.small_pod, range(2500)), *pools])
    versions = [model_of(shapes.node(0, cpu=cpu)) for cpu in (97_000, 96_000)]

    def change(node: Object) -> tuple[int, int]:
        nonlocal snapshot
        snapshot = advance(snapshot, [node]).snapshot
        return snapshot.available.free["cpu"][snapshot.node_ids[node.name]], snapshot.revision

    def check(result: tuple[int, int]) -> None:
        free, revision = result
        expect(
            free == (95_000 if revision % 2 else 96_000), "the new capacity is not in the snapshot"
        )

    return mean_ms(lambda number: versions[number % 2], change, check, 20_000)


def timed_plans(
    snapshot: Snapshot,
    spec: Workload,
    check: Callable[[Snapshot, Plan], None],
    rounds: int,
    change: Callable[[Snapshot, int], Object],
    *,
    victims: bool = False,
    commits: bool = False,
) -> float:
    options = PlanOptions(0, victims=victims)  # One cache of candidates, as in the service.

    def changed(number: int) -> Snapshot:
        nonlocal snapshot
        before, snapshot = snapshot, advance(snapshot, [change(snapshot, number)]).snapshot
        expect(snapshot is not before, "the snapshot did not change")
        return snapshot

    def plan(fresh: Snapshot) -> Plan:
        found = plan_gang(fresh, fresh.gang_for(spec), options)
        if commits:
            txn = Transaction(fresh, 0, cache=options.cache)
            standing = commit(txn, Proposal(found, spec), None)
            reconcile(txn)
            expect(
                standing.hold and len(txn.decisions) > len(found.victims), "nothing was committed"
            )
        return found

    first = plan(snapshot)
    apply_plan(
        Transaction(snapshot, 0), snapshot.gang_for(spec), first
    )  # Raises unless it is lawful.
    return mean_ms(changed, plan, lambda found: check(snapshot, found), rounds)


def _resized(snapshot: Snapshot, number: int) -> Object:
    """A node gains a little, as much as no pod can use."""
    node = snapshot.node(f"node-{number % 1000}")
    assert node
    return replace(node, allocatable=FrozenMap(node.allocatable, cpu=node.allocatable["cpu"] + 1))


def check_in_one_rack(nodes: Sequence[str], counts: Sequence[int]) -> None:
    expect(sum(counts) == 64 and max(counts) <= 12, "64 pods are not seated within capacity")
    expect(len(nodes) == 6 and len(set(map(shapes.rack_of, nodes))) == 1, "not 6 nodes of a rack")


def place(nodes: int) -> float:
    def check(_: Snapshot, plan: Plan) -> None:
        check_in_one_rack(plan.assignments[0].nodes, plan.assignments[0].counts)

    gang = model_of(shapes.rack_gang())
    return timed_plans(snapshot_of(shapes.cluster(nodes)), gang, check, 5000, _resized)


def place_busy() -> float:
    """Two thirds of the nodes are full, and the plan is the first since a node was added."""

    def node(index: int) -> rw.Node:
        made = shapes.node(index)
        made.labels["pool"] = "ab"[index // shapes.NODES_IN_A_RACK % 2]
        return made

    def added(_: Snapshot, number: int) -> Object:
        return model_of(node(10_000 + number))  # type: ignore[no-any-return]

    def check(_: Snapshot, plan: Plan) -> None:
        nodes, counts = plan.assignments[0].nodes, plan.assignments[0].counts
        (rack, *others) = set(map(shapes.rack_of, nodes))
        expect(sum(counts) == 64 and max(counts) <= 12 and not others, "not 64 pods in a rack")
        expect(rack % 2 == 0, "the selector was not honoured")
        expect(
            all(int(name[5:]) % 3 == 0 or int(name[5:]) >= 10_000 for name in nodes), "a full node"
        )

    quotas = shapes.quotas({name: size * 20_000 for name, size in shapes.NODE_SIZE.items()})
    objects = [shapes.TOPOLOGY, rw.Queue(name="main", quotas=quotas), *map(node, range(10_000))]
    for index in (index for index in range(10_000) if index % 3):
        running = rw.Running(seats=[rw.ReportedSeats(node=f"node-{index}", count=10)])
        pods = rw.PodSet(count=10, requests={"cpu": 9000, "memory": 32 * shapes.GIB})
        objects.append(
            rw.Workload(name=f"job-{index}", queue="main", pod_sets=[pods], running=running)
        )
    gang = shapes.rack_gang()
    gang.queue, gang.pod_sets[0].node_selector["pool"] = "main", "a"
    return timed_plans(snapshot_of(objects), model_of(gang), check, 300, added)


def balanced(*, leader: bool) -> float:
    def check(_: Snapshot, plan: Plan) -> None:
        workers, *others = plan.assignments
        expect(Counter(workers.counts) == {12: 192}, "the workers are not in equal, full shares")
        expect(len(set(map(shapes.rack_of, workers.nodes))) == 12, "they are not in 12 racks")
        expect(len(others) == leader, "the leader is not seated")
        expect(plan.span and len(plan.span.path) == 1, "the gang is not in one block")

    gang = model_of(shapes.balanced_gang(leader=leader))
    return timed_plans(snapshot_of(shapes.cluster(2500)), gang, check, 1500, _resized)


def preempt(peer_victims: Sequence[str], *, commits: bool = False) -> float:
    """With the peer's victims given, ours must be no more harmful."""
    objects, message = shapes.full_cluster()
    message.mode = rw.Mode.MODE_CALLER
    snapshot, gang = snapshot_of(objects), model_of(message)
    asked = gang.pod_sets[0].requests

    @cache  # Working it out between rounds would leave the processor's caches cold.
    def harm(names: tuple[str, ...]) -> tuple[int, Fraction]:
        gangs = [snapshot.gangs[name] for name in names]
        charges = [(resource, n) for g in gangs for (_, resource), n in g.charges.items()]
        size = sum((Fraction(n, 200 * asked[r]) for r, n in charges if r in asked), Fraction())
        return max(g.priority for g in gangs), size

    theirs = peer_victims and harm(tuple(peer_victims))

    def check(_: Snapshot, plan: Plan) -> None:
        expect(plan.outcome is Outcome.PREEMPT, "it found no victims")
        ours = harm(tuple(victim.workload for victim in plan.victims))
        expect(not theirs or ours <= theirs, "it does more harm than the peer")

    def restarted(fresh: Snapshot, number: int) -> Object:
        """A running job changes, so that the table of possible victims is out of date too."""
        spec = fresh.objects[Kind.WORKLOAD][f"default/wl-{number % 50 + 1}"]
        return replace(spec, running=replace(spec.running, started=number + 1.0))  # type: ignore[no-any-return]

    return timed_plans(snapshot, gang, check, 300, restarted, victims=True, commits=commits)
