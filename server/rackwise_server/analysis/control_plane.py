"""What a control plane would do, played on a scratch transaction."""

from msgspec.structs import replace

from ..lifecycle.release import finish_eviction
from ..lifecycle.transaction import Transaction
from ..model.changes import Change, Delete
from ..model.objects import Kind
from ..preemption.budgets import after_leaving


def stop_leaving_pods(txn: Transaction, name: str) -> None:
    """Stops the workload's leaving pods. Their controller makes them again, unbound."""
    if (gang := txn.snapshot.gangs.get(name)) is None:
        return
    pods = [a.pod for a in gang.allocations if a.pod and a.leaving]
    changes: list[Change] = [
        Delete(Kind.POD, pod.name) if pod.terminating else replace(pod, node="") for pod in pods
    ]
    # With no source it stays, even if it came with a commit and nothing is decided any more.
    running = None if gang.spec.running and gang.spec.running.leaving else gang.spec.running
    specs = after_leaving(txn.snapshot, gang)
    own = replace(specs.pop(name, gang.spec), source="", running=running)
    txn.apply([*changes, own, *specs.values()])
    if eviction := gang.standing.eviction:
        finish_eviction(txn, txn.snapshot.gangs[name], eviction)
