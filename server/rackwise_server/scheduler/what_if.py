"""Plays out a drain or other changes on a scratch copy. Victims are taken to leave at once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from ..model.changes import Change, Delete
from ..model.decisions import Outcome, Plan, Standing
from ..model.objects import Kind, Node, Object, Pod
from ..model.reasons import Code, Reason
from ..state.gang import Gang, seats_of
from ..state.snapshot import Snapshot
from .holds import review_hold
from .in_turn import plan_and_suppose, plan_waiting
from .planner import pending
from .release import finish_eviction
from .repair import failed_nodes, plan_repair
from .transaction import Transaction

MOST_PLANS = 500


@dataclass(slots=True)
class Forecast:
    displaced: list[Plan] = field(default_factory=list)
    started: list[Plan] = field(default_factory=list)
    waiting: list[Plan] = field(default_factory=list)
    truncated: bool = False


def what_if(
    snapshot: Snapshot, drained: Collection[str], changes: Sequence[Object | Delete], now: float
) -> Forecast:
    txn, forecast = Transaction(snapshot, now), Forecast()
    txn.apply(changes)
    nodes = {*drained, *(c.name for c in changes if _fails_node(c))}
    txn.apply([replace(node, cordoned=True) for n in drained if (node := txn.snapshot.node(n))])
    on_them = {name for node in nodes for name in txn.snapshot.gangs_on.get(node, ())}
    hit = sorted(map(txn.snapshot.gangs.__getitem__, on_them), key=lambda g: (-g.priority, g.name))
    hit = [gang for gang in hit if failed_nodes(txn.snapshot, gang, nodes) & nodes]
    forecast.truncated = len(hit) > MOST_PLANS
    stopped: dict[str, str] = {}
    for gang in hit[:MOST_PLANS]:
        plan = plan_repair(txn.snapshot, gang, nodes)
        if plan.outcome is Outcome.PENDING:
            _stop(txn, gang)
            stopped[gang.name] = "it must restart whole"
        else:
            txn.apply(_placeholders(plan))
            forecast.displaced.append(plan)

    plans = plan_waiting(txn)
    for plan in islice(plans, MOST_PLANS):
        if plan.workload in stopped:
            forecast.displaced.append(_because(plan, stopped.pop(plan.workload)))
        elif plan.reason.code is not Code.NOTHING_TO_PLACE:
            (forecast.waiting if plan.outcome is Outcome.PENDING else forecast.started).append(plan)
        stopped |= _let_victims_go(txn, plan)
    forecast.truncated |= next(plans, None) is not None or len(stopped) > MOST_PLANS
    for name, why in islice(stopped.items(), MOST_PLANS):
        if name in txn.snapshot.gangs:
            gang = txn.snapshot.gangs[name]
            plan = plan_and_suppose(txn, gang, victims=False)
            if plan.reason.code is Code.NOTHING_TO_PLACE:
                plan = pending(gang, Reason(plan.reason.code, "nothing of it is left to place"))
            forecast.displaced.append(_because(plan, why))
    return forecast


def _fails_node(change: Change) -> bool:
    if isinstance(change, Delete):
        return change.kind is Kind.NODE
    return isinstance(change, Node) and not change.ready


def _because(plan: Plan, why: str) -> Plan:
    return replace(plan, reason=Reason(plan.reason.code, f"{why}: {plan.reason.message}"))


def _placeholders(plan: Plan) -> Iterable[Pod]:
    """Pods that take the new seats' room. The quota stays charged to the old seats."""
    singles = (single for seat in seats_of(plan.assignments) for single in seat.singly())
    return [Pod(f"{plan.workload}\0{i}", s.requests, s.node) for i, s in enumerate(singles)]


def _unbound(pods: Iterable[Pod]) -> list[Change]:
    return [
        Delete(Kind.POD, pod.name) if pod.terminating else replace(pod, node="")
        for pod in pods
        if pod.node
    ]


def _stop(txn: Transaction, gang: Gang) -> None:
    txn.apply([*_unbound(gang.pods), replace(gang.spec, running=None), Standing(gang.name)])


def _let_victims_go(txn: Transaction, plan: Plan) -> dict[str, str]:
    stopped = {}
    for victim in plan.victims:
        gang = txn.snapshot.gangs[victim.workload]
        if not gang.charges:
            _stop(txn, gang)
        else:
            txn.apply(_unbound([seat.pod for seat in gang.seats if seat.pod and seat.leaving]))
            if gang.standing.eviction:
                finish_eviction(txn, gang.name)
        if not victim.already_leaving:
            stopped[gang.name] = f"it is evicted for {plan.workload}"
    if plan.victims:
        _start(txn, plan.workload)
    return stopped


def _start(txn: Transaction, name: str) -> None:
    if (gang := txn.snapshot.gangs[name]).standing.hold:
        review_hold(txn, gang, recheck=False)
