"""What keeps a gang waiting before room or quota is looked at."""

from ..model.decisions import State
from ..model.objects import namespace_of
from ..model.reasons import Code, Reason
from ..model.selectors import selects
from ..placement.demand import Demand
from ..state.gang import Gang
from ..state.snapshot import Snapshot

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
            return Reason(Code.QUEUE_CLOSED, f"queue {above.name} is closed")
    if selector := queue.spec.namespace_selector:
        name = namespace_of(gang.name)
        labels = found.labels if (found := snapshot.namespace(name)) else {}
        if not selects(selector, {**labels, "kubernetes.io/metadata.name": name}):
            message = f"the namespace selector of queue {gang.queue} does not match {name}"
            return Reason(Code.NAMESPACE_NOT_ALLOWED, message)
    return None
