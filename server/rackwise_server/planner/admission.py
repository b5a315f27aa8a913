"""What keeps a gang waiting before room or quota is looked at."""

from ..model.decisions import State
from ..model.objects import namespace_of
from ..model.reasons import Code, Reason
from ..model.selectors import selects
from ..placement.demand import Demand
from ..state.gang import Gang
from ..state.snapshot import Snapshot


def admission_blocker(snapshot: Snapshot, ask: Demand) -> Reason | None:
    gang = ask.gang
    if gang.spec.paused and (gang.waiting or gang.state is State.PENDING):
        return paused(gang)
    if not gang.waiting:
        if gang.charges or gang.is_leaving or gang.standing.finished:
            return Reason(Code.NOTHING_TO_PLACE, "it has no pod that is waiting for a node")
        return Reason(Code.NOTHING_TO_PLACE, "it has no pods; give it a pod set, or send its Pods")
    if ask.unsupported:
        return unsupported(ask)
    if (gang.queue or gang.spec.local_queue) and (reason := _queue_bar(snapshot, gang)):
        return reason
    if not ask.parts:
        return Reason(Code.TOO_FEW_PODS, "no sub-group has enough waiting pods to be whole")
    spec = gang.spec
    may_lack = spec.min_count is not None or not spec.pod_sets or gang.seats
    if may_lack and (lack := ask.lacks(ask.full())):
        return Reason(Code.TOO_FEW_PODS, lack)
    return None


def paused(gang: Gang) -> Reason:
    return Reason(Code.PAUSED, gang.spec.pause_reason or "it is paused")


def unsupported(ask: Demand) -> Reason | None:
    if not (names := list(dict.fromkeys(ask.unsupported))):
        return None
    mend = "remove it" if len(names) == 1 else "remove them"
    return Reason(Code.UNSUPPORTED_CONSTRAINT, f"Rackwise cannot honour {', '.join(names)}; {mend}")


def _queue_bar(snapshot: Snapshot, gang: Gang) -> Reason | None:
    if gang.spec.local_queue and not gang.spec.queue:
        local = snapshot.local_queue(gang.spec.local_queue)
        if local is None:
            message = f"LocalQueue {gang.spec.local_queue} does not exist; add it, or name another"
            return Reason(Code.UNKNOWN_QUEUE, message)
        if local.closed:
            return Reason(Code.QUEUE_CLOSED, f"LocalQueue {local.name} is closed")
    account = snapshot.account(gang)
    if account is None:
        message = f"queue {gang.queue} does not exist; add it, or name another"
        return Reason(Code.UNKNOWN_QUEUE, message)
    if account.fault:
        return Reason(Code.QUEUE_CLOSED, f"queue {gang.queue} is unusable: {account.fault.message}")
    if account.children:
        child = account.children[0].name
        message = f"queue {gang.queue} has children, so it takes no workloads; use one like {child}"
        return Reason(Code.QUEUE_CLOSED, message)
    for above in account.lineage:
        if above.queue.closed:
            return Reason(Code.QUEUE_CLOSED, f"queue {above.name} is closed")
    if selector := account.queue.namespace_selector:
        name = namespace_of(gang.name)
        labels = found.labels if (found := snapshot.namespace(name)) else {}
        if not selects(selector, {**labels, "kubernetes.io/metadata.name": name}):
            message = f"the namespace selector of queue {gang.queue} does not match {name}"
            return Reason(Code.NAMESPACE_NOT_ALLOWED, message)
    return None
