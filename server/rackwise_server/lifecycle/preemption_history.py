"""Keeps evictions from going on for ever, by what each workload's standing remembers.

Rings. The rules of reclaim and fair sharing judge one eviction at a time, and in some trees each of
two queues has grounds against the other. So a workload may not evict one that it made way for,
directly or through others. The records then form no cycle: the workload at the top is never evicted
again, and one by one the rest settle too. A record stops counting when its grounds change. It also
expires once other work has come or gone, but not before `hold_timeout`, or a busy cluster would
turn the ring with every arrival.

Stolen room. Another scheduler may fill the room that victims free. A preemptor that has lost its
room that way `MOST_ATTEMPTS` times evicts nobody more until it has run, or its priority or queue
changes.
"""

from collections.abc import Sequence
from functools import cache
from math import inf

from msgspec.structs import replace

from ..model.decisions import Plan, PreemptionRecord
from ..model.objects import Kind, Object
from ..model.values import digest_of
from ..planner.plan import PlanOptions, find_plan
from ..planner.unschedulable import Unschedulable
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .transaction import Transaction

MOST_ATTEMPTS = 2


def plan_with_history(
    snapshot: Snapshot, gang: Gang, options: PlanOptions
) -> tuple[Plan | Unschedulable, list[float]]:
    """Plans with the victims that the gang's history allows.

    If history is what keeps it waiting, also returns the times at which that may end.
    """
    plan, standing = find_plan(snapshot, gang, options), gang.standing
    if not isinstance(plan, Plan) or not (standing.preempted_by or standing.preemption_attempts):
        return plan, []
    losers = {victim.workload for victim in plan.victims if not victim.already_leaving}
    losers.update(name for name in plan.displaced_holds if snapshot.gangs[name].is_preempting)
    stolen = standing.preemption_attempts >= MOST_ATTEMPTS
    until = {} if stolen else preemptors_of(snapshot, gang, options.now)
    protected = snapshot.gangs if stolen else until
    if not (barred := sorted(name for name in losers - {gang.name} if name in protected)):
        return plan, []
    if isinstance(plan := find_plan(snapshot, gang, replace(options, protected=protected)), Plan):
        return plan, []
    why = f"it made way for {barred[0]}, and to evict that in turn would never end"
    if stolen:
        why = (
            f"other pods took the room that its victims freed, {standing.preemption_attempts} "
            "times, so it evicts no more; keep other schedulers off its nodes, then submit it again"
        )
    return plan.noting(lambda: [why]), [*until.values(), inf]


def preemptors_of(snapshot: Snapshot, gang: Gang, now: float) -> dict[str, float]:
    """The workloads that it made way for, directly or through others, and when each bar ends."""
    found, todo, grounds = dict[str, float](), [gang], _Grounds(snapshot)
    while todo:
        for record in grounds.valid_records(todo.pop(), now):
            if record.preemptor != gang.name and record.preemptor not in found:
                found[record.preemptor] = inf if record.expires is None else record.expires
                todo.append(snapshot.gangs[record.preemptor])
    return found


def record_preemption(txn: Transaction, preemptor: Gang, victims: Sequence[Gang]) -> None:
    grounds = _Grounds(txn.snapshot)
    for victim in victims:
        if victim.name != preemptor.name:
            past = grounds.valid_records(victim, txn.now)
            new = PreemptionRecord(preemptor.name, grounds.between(victim, preemptor), txn.now)
            txn.amend(
                victim, preempted_by=(*(r for r in past if r.preemptor != new.preemptor), new)
            )


def start_expiry(txn: Transaction) -> None:
    """Gives the records an expiry, if a node has changed or other work has come or gone."""
    snapshot = txn.snapshot

    def is_party(gang: Gang) -> bool:
        records = (
            r for victim in snapshot.preempted.values() for r in victim.standing.preempted_by
        )
        own = gang.name in snapshot.preempted or gang.standing.eviction or gang.standing.hold
        return bool(own) or any(record.preemptor == gang.name for record in records)

    def is_input(before: Gang | None, after: Gang | None) -> bool:
        if not before or not after or (before.charges and not after.allocations):
            return True
        # A control plane may rewrite a victim's spec, as it suspends and resumes it.
        return before.spec is not after.spec and not is_party(after)

    if snapshot.objects[Kind.NODE] is not txn.base.objects[Kind.NODE] or any(
        is_input(before, snapshot.gangs.get(name)) for name, before in txn.unreconciled.items()
    ):
        timeout = snapshot.policy.hold_timeout
        with txn.one_update():
            for victim in snapshot.among(snapshot.preempted):
                past = (replace(r, expires=r.time + timeout) for r in victim.standing.preempted_by)
                txn.amend(victim, preempted_by=tuple(past))


class _Grounds:
    """Digests of all that gives one workload the right to evict another."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._of_queue = snapshot, cache(self._digest_queue)

    def _digest_queue(self, name: str) -> str:
        path = queue.path if (queue := self._snapshot.queues.get(name)) else ()
        objects: list[Object] = [self._snapshot.policy, *(above.spec for above in path)]
        settings = [replace(each, uid="", generation=0, source="") for each in objects]
        return digest_of([settings, [sorted(above.share.items()) for above in path]])

    def between(self, *gangs: Gang) -> str:
        return digest_of([(g.spec.uid, g.priority, self._of_queue(g.queue)) for g in gangs])

    def valid_records(self, victim: Gang, now: float) -> list[PreemptionRecord]:
        return [
            record
            for record in victim.standing.preempted_by
            if (record.expires is None or now < record.expires)
            and (preemptor := self._snapshot.gangs.get(record.preemptor))
            and record.grounds == self.between(victim, preemptor)
        ]
