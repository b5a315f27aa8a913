"""What is wrong with the objects taken together."""

from collections import defaultdict
from collections.abc import Iterator

from ..model.decisions import Problem
from ..model.objects import Kind
from ..model.reasons import Code, Reason
from ..model.values import INT64_MAX, PODS, FlavorResource, add_into, counted, listed, show_amount
from ..planner.repair import failed_nodes
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .reservations import reservation_problems

_ENDLESS = INT64_MAX >> 8
"""A share so large is how a source says "no limit"."""


def problems(snapshot: Snapshot) -> list[Problem]:
    found = [
        *snapshot.forest.problems(snapshot.fleet),
        *_unusable_queues(snapshot),
        *_outage(snapshot),
        *_damaged(snapshot),
        *_dangling(snapshot),
        *_above_hardware(snapshot),
        *reservation_problems(snapshot),
    ]
    return sorted(found, key=lambda problem: (problem.kind, problem.name, problem.reason.message))


def _unusable_queues(snapshot: Snapshot) -> Iterator[Problem]:
    for name, queue in snapshot.queues.items():
        if fault := queue.fault:
            message = f"queue {name} starts nothing: {fault.message}"
            yield Problem(Kind.QUEUE, name, Reason(fault.code, message))


def _outage(snapshot: Snapshot) -> Iterator[Problem]:
    if (fleet := snapshot.fleet).is_in_outage():
        message = (
            f"{len(fleet.unready())} of {len(fleet.names)} nodes are not ready, so repair is "
            "paused and no pod on them is evicted; bring them back, or delete those that are gone"
        )
        yield Problem(Kind.NODE, fleet.unready()[0], Reason(Code.REPAIR_PAUSED, message))


def damaged(snapshot: Snapshot) -> list[Gang]:
    """The gangs with pods on nodes that are deleted or not ready."""
    nodes = snapshot.objects[Kind.NODE]
    failed = [*snapshot.fleet.unready(), *(name for name in snapshot.gangs_on if name not in nodes)]
    names = sorted({name for node in failed for name in snapshot.gangs_on.get(node, ())})
    return [gang for name in names if failed_nodes(snapshot, gang := snapshot.gangs[name])]


def _damaged(snapshot: Snapshot) -> Iterator[Problem]:
    for gang in damaged(snapshot):
        failed = failed_nodes(snapshot, gang)
        pods = sum(a.count for a in gang.staying() if a.node in failed)
        states = sorted({"not ready" if snapshot.node(node) else "deleted" for node in failed})
        message = (
            f"{gang.name} has {counted(pods, 'pod')} on {listed(sorted(failed))}, which "
            f"{'is' if len(failed) == 1 else 'are'} {' or '.join(states)}; repair or restart it"
        )
        yield Problem(Kind.WORKLOAD, gang.name, Reason(Code.NODE_LOST, message))


def _dangling(snapshot: Snapshot) -> Iterator[Problem]:
    objects = snapshot.objects
    references = [
        (Kind.FLAVOR, flavor.name, "Topology", flavor.topology)
        for flavor in objects[Kind.FLAVOR].values()
        if flavor.topology and flavor.topology not in snapshot.forest.trees
    ]
    references += [
        (Kind.LOCAL_QUEUE, local.name, "queue", local.queue)
        for local in objects[Kind.LOCAL_QUEUE].values()
        if local.queue not in snapshot.queues
    ]
    references += [
        (Kind.QUEUE, queue.name, "flavor", flavor)
        for queue in objects[Kind.QUEUE].values()
        for flavor in {flavor for flavor, _ in queue.quotas}
        if flavor and not snapshot.flavor(flavor)
    ]
    # Such a workload has priority 0, and is no victim.
    references += [
        (Kind.WORKLOAD, spec.name, "priority class", spec.priority_class)
        for spec in objects[Kind.WORKLOAD].values()
        if spec.priority_class
        and spec.priority is None
        and not snapshot.priority_class(spec.priority_class)
    ]
    for kind, name, what, target in references:
        message = f"{name} names the {what} {target}, which does not exist; add it, or name another"
        yield Problem(kind, name, Reason(Code.DANGLING, message))


def _above_hardware(snapshot: Snapshot) -> Iterator[Problem]:
    """Each tree of queues that is promised too much alone; failing that, all of them together."""
    promises: dict[FlavorResource, dict[str, int]] = defaultdict(dict)
    for queue in snapshot.queues.values():
        if queue is queue.root:
            below: dict[FlavorResource, int] = {}
            for child in queue.children:
                add_into(below, child.share)
            for key in {*queue.share, *below}:
                promises[key][queue.name] = max(queue.share.get(key, 0), below.get(key, 0))
    for (name, resource), shares in promises.items():
        flavor, row = snapshot.flavor(name), snapshot.allocatable.rows.get(resource)
        if resource == PODS or (name and not flavor):
            continue
        nodes = snapshot.fleet.labelled(flavor.node_labels if flavor else {})
        shares = {root: share for root, share in shares.items() if share < _ENDLESS}
        hardware = 0 if row is None else sum(row[nodes].tolist())
        over = [(root, root, share) for root, share in shares.items() if share > hardware]
        if not over and (total := sum(shares.values())) > hardware:
            largest = max(sorted(shares), key=shares.__getitem__)
            others = counted(sum(map(bool, shares.values())) - 1, "other root queue")
            over = [(largest, f"{largest} and {others}", total)]
        whose = f"the nodes of flavor {name} have" if name else "the cluster has"
        for root, under, share in over:
            message = (
                f"the shares under {under} come to {show_amount(resource, share)}, but "
                f"{whose} {show_amount(resource, hardware)}; lower them, or add nodes"
            )
            yield Problem(Kind.QUEUE, root, Reason(Code.QUOTA_ABOVE_HARDWARE, message))
