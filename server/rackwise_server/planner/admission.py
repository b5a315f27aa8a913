"""What keeps a gang waiting before room or quota is looked at."""

from ..model.decisions import State
from ..model.objects import namespace_of
from ..model.reasons import Code, Reason
from ..model.selectors import selects
from ..model.values import add_into, show_amount
from ..placement.demand import Demand
from ..quota.tree import QueueNode
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.waiting import asked_by, least_asked_by

NO_PODS = Reason(Code.NOTHING_TO_PLACE, "it has no pods; give it a pod set, or send its Pods")


def admission_blocker(snapshot: Snapshot, demand: Demand) -> Reason | None:
    gang, spec = demand.gang, demand.gang.spec
    if spec.paused and (gang.waiting or gang.state is State.PENDING):
        return paused(gang)
    if not gang.waiting:
        if gang.charges or gang.leaving_charges or gang.standing.finished:
            return Reason(Code.NOTHING_TO_PLACE, "it has no pod that is waiting for a node")
        return NO_PODS
    if demand.unsupported:
        return unsupported(demand)
    if (gang.queue or spec.local_queue) and (reason := _queue_blocker(snapshot, gang)):
        return reason
    if not demand.batches:
        return Reason(Code.TOO_FEW_PODS, "no sub-group has enough waiting pods to be whole")
    may_lack = spec.min_count is not None or not spec.pod_sets or gang.allocations
    if may_lack and (lack := demand.lacks(demand.full())):
        return Reason(Code.TOO_FEW_PODS, lack)
    if (spec.min_resources or snapshot.expecting) and not gang.charges:
        return _minimum_blocker(snapshot, gang)
    return None


def paused(gang: Gang) -> Reason:
    return Reason(Code.PAUSED, gang.spec.pause_reason or "it is paused")


def unsupported(demand: Demand) -> Reason:
    names = list(dict.fromkeys(demand.unsupported))
    mend = "remove it" if len(names) == 1 else "remove them"
    return Reason(Code.UNSUPPORTED_CONSTRAINT, f"Rackwise cannot honour {', '.join(names)}; {mend}")


def _queue_blocker(snapshot: Snapshot, gang: Gang) -> Reason | None:
    if gang.spec.local_queue and not gang.spec.queue:
        if (local := snapshot.local_queue(gang.spec.local_queue)) is None:
            message = f"LocalQueue {gang.spec.local_queue} does not exist; add it, or name another"
            return Reason(Code.UNKNOWN_QUEUE, message)
        if local.closed:
            return Reason(Code.QUEUE_CLOSED, f"LocalQueue {local.name} is closed")
    if (queue := snapshot.queue_of(gang)) is None:
        message = f"queue {gang.queue} does not exist; add it, or name another"
        return Reason(Code.UNKNOWN_QUEUE, message)
    if queue.fault:
        return Reason(Code.QUEUE_CLOSED, f"queue {gang.queue} is unusable: {queue.fault.message}")
    if queue.children:
        child = queue.children[0].name
        message = f"queue {gang.queue} has children, so it takes no workloads; use one like {child}"
        return Reason(Code.QUEUE_CLOSED, message)
    for above in queue.path:
        if above.spec.closed:
            why = above.spec.closed_reason and f": {above.spec.closed_reason}"
            return Reason(Code.QUEUE_CLOSED, f"queue {above.name} is closed{why}")
    if queue.spec.needs_every_flavor and (missing := _missing_part(snapshot, queue)):
        message = f"queue {gang.queue} is inactive: {missing} does not exist; add it"
        return Reason(Code.QUEUE_CLOSED, message)
    if selector := queue.spec.namespace_selector:
        name = namespace_of(gang.name)
        labels = found.labels if (found := snapshot.namespace(name)) else {}
        if not selects(selector, {**labels, "kubernetes.io/metadata.name": name}):
            message = f"the namespace selector of queue {gang.queue} does not match {name}"
            return Reason(Code.NAMESPACE_NOT_ALLOWED, message)
    return None


def _missing_part(snapshot: Snapshot, queue: QueueNode) -> str:
    for name in (name for group in queue.groups for name in group.flavors if name):
        if (flavor := snapshot.flavor(name)) is None:
            return f"its flavor {name}"
        if flavor.topology and flavor.topology not in snapshot.forest.trees:
            return f"the Topology {flavor.topology} of its flavor {name}"
    return ""


def _minimum_blocker(snapshot: Snapshot, gang: Gang) -> Reason | None:
    """Tests the ceilings against pods that are yet to be made, its own and those of others.

    Nobody is evicted for such pods, so the test is left to the planner wherever there are none.
    """
    if not (queue := snapshot.queue_of(gang)) or not queue.spec.divided:
        return None
    usage, at_once, existing = snapshot.usage(), least_asked_by(gang), asked_by(gang)
    for above in queue.path:
        kept: dict[str, int] = {}
        for other in snapshot.expecting.values():
            if (theirs := snapshot.queue_of(other)) and above in theirs.path:
                add_into(kept, other.unused_minimum())
        for resource, amount in sorted({**at_once, **gang.spec.min_resources}.items()):
            whole = snapshot.hardware.get(resource, 0) if above is queue.root else None
            limit = above.ceiling.get(("", resource), whole)
            if limit is None or (amount <= existing.get(resource, 0) and resource not in kept):
                continue
            needs = f"it needs {show_amount(resource, amount)} in all"
            where = "the cluster" if limit == whole else f"queue {above.name}"
            if amount > limit:
                message = f"{needs}, but {where} can never give more than"
                return Reason(Code.EXCEEDS_QUOTA, f"{message} {show_amount(resource, limit)}")
            # Another queue's work may be reclaimed, so against the cluster only its own counts.
            used = usage.used(queue if limit == whole else above, ("", resource))
            if (left := limit - used - kept.get(resource, 0)) < amount:
                message = f"{needs}, but {where} has {show_amount(resource, max(0, left))} left"
                if resource in kept:
                    spare = show_amount(resource, kept[resource])
                    message += f"; {spare} is kept for the pods that running gangs will make"
                return Reason(Code.QUOTA_SHORT, message)
    return None
