"""Short ways to write clusters and gangs, and to ask the planner about them."""

import os
from collections import Counter

from rackwise_server.lifecycle.commit import commit
from rackwise_server.lifecycle.transaction import Transaction
from rackwise_server.model.decisions import Outcome, Proposal
from rackwise_server.model.objects import (
    Filters,
    Flavor,
    Level,
    Mode,
    Node,
    Pod,
    PodSet,
    Queue,
    Quota,
    ResourceGroup,
    Slice,
    Topology,
    TopologyRequest,
    Workload,
)
from rackwise_server.model.values import HOSTNAME, FrozenMap
from rackwise_server.planner.plan import PlanOptions, plan_gang
from rackwise_server.state.advance import advance
from rackwise_server.state.snapshot import Snapshot

GPU = "example.com/gpu"
GANG = "default/gang"
RACKS = Topology("racks", ("block", "rack", HOSTNAME))


def seeds(count):
    """RACKWISE_TEST_DEPTH multiplies the number of cases, for a longer hunt."""
    return range(count * int(os.environ.get("RACKWISE_TEST_DEPTH", "1")))


def amounts(gpu=0, **others):
    return FrozenMap({name: n for name, n in {GPU: gpu, **others}.items() if n})


def node(path, gpu=1, labels=(), cpu=0, **fields):
    """`path` is "block/rack/name", "rack/name" (in block b) or a bare name (in no rack)."""
    *above, name = path.split("/")
    placed = dict(zip(("block", "rack"), ["b", *above][-2:])) if above else {}
    labels = FrozenMap({**placed, HOSTNAME: name, **dict(labels)})
    return Node(name, labels, amounts(gpu, cpu=cpu), **fields)


def racks(gpus):
    """The Topology, and a node for each path."""
    return [RACKS, *(node(path, gpu) for path, gpu in gpus.items())]


def level(name):
    if name is None or isinstance(name, Level):
        return name
    return (
        Level(tier=name) if isinstance(name, int) else Level(HOSTNAME if name == "host" else name)
    )


def within(required=None, preferred=None):
    return TopologyRequest(level(required), level(preferred))


def slices(*layers):
    return tuple(Slice(size, within(name)) for size, name in layers)


def pods(count, gpu=1, name="main", cpu=0, on=(), tolerations=(), affinity=(), **fields):
    filters = Filters(FrozenMap(on), affinity, tolerations)
    return PodSet(name, count, amounts(gpu, cpu=cpu), filters=filters, **fields)


def gang(*pod_sets, name=GANG, mode=Mode.CALLER, **fields):
    return Workload(name, pod_sets, created=1.0, mode=mode, **fields)


def pod(name, on="", gpu=1, workload="", labels=(), cpu=0, **fields):
    requests = amounts(gpu, cpu=cpu)
    return Pod(f"default/{name}", requests, on, workload, labels=FrozenMap(labels), **fields)


def flavor(name, topology="racks", **labels):
    return Flavor(name, FrozenMap(labels), topology=topology)


def queue(*flavors, share=10**6):
    """The queue "q", which tries these flavors in order."""
    quotas = {(name, resource): Quota(share) for name in flavors for resource in (GPU, "cpu")}
    groups = (ResourceGroup((GPU, "cpu"), flavors),)
    return Queue("q", quotas=FrozenMap(quotas), resource_groups=groups)


def after(snapshot, *changes):
    return advance(snapshot, changes).snapshot


def built(*objects):
    return after(Snapshot(), *objects)


def plan(snapshot, name=GANG, victims=False):
    """The plan for a stored gang. Unless it is pending, it must pass its own commit check."""
    answer = plan_gang(snapshot, snapshot.gangs[name], PlanOptions(10.0, victims=victims))
    if answer.outcome is not Outcome.PENDING:
        commit(Transaction(snapshot, 10.0), Proposal(answer))
    return answer


def admitted(snapshot, name=GANG):
    txn = Transaction(snapshot, 10.0)
    commit(
        txn, Proposal(plan_gang(snapshot, snapshot.gangs[name], PlanOptions(10.0, victims=False)))
    )
    return txn.snapshot


def summary(answer, pod_set=None):
    """The pods on each node, or the code of a pending plan."""
    if answer.outcome is Outcome.PENDING:
        return answer.reason.code
    chosen = (a for a in answer.assignments if pod_set in (None, a.pod_set))
    return dict(Counter(name for a in chosen for name in a.node_of_each()))


def by_rank(assignments):
    return {
        (a.pod_set, rank): name
        for a in assignments
        for rank, name in zip(a.ranks, a.node_of_each())
    }
