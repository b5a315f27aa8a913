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

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from math import inf

from ..model.decisions import Outcome, Plan, PreemptionRecord
from ..model.objects import Kind, Mode, Object
from ..model.reasons import Reason
from ..model.values import digest_of
from ..planner.plan import plan_gang
from ..state.advance import advance
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .transaction import Transaction

MOST_ATTEMPTS = 2


def plan_with_history(snapshot: Snapshot, gang: Gang, now: float) -> tuple[Plan, list[float]]:
    """Plans with the victims that the gang's history allows.

    If history is what keeps it pending, also returns the times at which that may end.
    """
    plan = plan_gang(snapshot, gang, now=now, victims=True)
    if not (beaten := losers(snapshot, plan)):
        return plan, []
    if (attempts := gang.standing.preemption_attempts) >= MOST_ATTEMPTS:
        above = dict.fromkeys(snapshot.gangs, inf)
        why = (
            f"other pods took the room that its victims freed, {attempts} times, so it evicts no "
            "more; keep other schedulers off its nodes, then submit it again"
        )
    else:
        above = preemptors_of(snapshot, gang, now)
        if not (barred := beaten & above.keys()):
            return plan, []
        why = f"it made way for {min(barred)}, and to evict that in turn would never end"
    plan = plan_gang(sparing(snapshot, above.keys() - {gang.name}), gang, now=now, victims=True)
    if plan.outcome is not Outcome.PENDING:
        return plan, []
    reason = Reason(plan.reason.code, f"{plan.reason.message}; {why}")
    return replace(plan, reason=reason), sorted(set(above.values()))


def preemptors_of(snapshot: Snapshot, gang: Gang, now: float) -> dict[str, float]:
    """The workloads that it made way for, directly or through others, and when each bar ends."""
    found: dict[str, float] = {}
    todo = [gang]
    while todo:
        for record in _current(snapshot, todo.pop(), now):
            if record.preemptor != gang.name and record.preemptor not in found:
                found[record.preemptor] = inf if record.expires is None else record.expires
                todo.append(snapshot.gangs[record.preemptor])
    return found


def with_preemptor(
    snapshot: Snapshot, victim: Gang, preemptor: Gang, now: float
) -> tuple[PreemptionRecord, ...]:
    """The victim's records once it has made way. Only the cycle's own workloads need any."""
    if victim.spec.mode is not Mode.QUEUED:
        return ()
    kept = (r for r in _current(snapshot, victim, now) if r.preemptor != preemptor.name)
    return (*kept, PreemptionRecord(preemptor.name, _grounds(snapshot, victim, preemptor), now))


def start_expiry(txn: Transaction, changed: Mapping[str, Gang | None]) -> None:
    """Gives the records an expiry, if a node changed or other work came or went."""
    snapshot = txn.snapshot
    victims = list(snapshot.among(snapshot.preempted))
    parties = {r.preemptor for victim in victims for r in victim.standing.preempted_by}
    parties.update(snapshot.preempted)

    def is_input(before: Gang | None, after: Gang | None) -> bool:
        if not before or not after:
            return True
        ended = before.charges and not after.seats
        # A control plane may rewrite a victim's spec, as it suspends and resumes it.
        return bool(ended or (before.spec is not after.spec and after.name not in parties))

    if snapshot.objects[Kind.NODE] is txn.base.objects[Kind.NODE] and not any(
        is_input(before, snapshot.gangs.get(name)) for name, before in changed.items()
    ):
        return
    for victim in victims:
        records = tuple(
            replace(record, expires=record.time + snapshot.policy.hold_timeout)
            for record in victim.standing.preempted_by
        )
        txn.amend(victim.name, preempted_by=records)


def _current(snapshot: Snapshot, victim: Gang, now: float) -> list[PreemptionRecord]:
    return [
        record
        for record in victim.standing.preempted_by
        if (record.expires is None or now < record.expires)
        and (preemptor := snapshot.gangs.get(record.preemptor))
        and record.grounds == _grounds(snapshot, victim, preemptor)
    ]


def _grounds(snapshot: Snapshot, *gangs: Gang) -> str:
    """A digest of all that gives one of these workloads the right to evict the other."""

    def settings(of: Object) -> Object:
        return replace(of, uid="", generation=0, source="")

    facts: list[object] = [settings(snapshot.policy)]
    for gang in gangs:
        facts += gang.spec.uid, gang.priority
        for queue in account.lineage if (account := snapshot.account(gang)) else ():
            facts += settings(queue.queue), sorted(queue.share.items())
    return digest_of(facts)


def losers(snapshot: Snapshot, plan: Plan) -> set[str]:
    """The others that it evicts, or whose hold for an eviction it takes."""
    names = {victim.workload for victim in plan.victims if not victim.already_leaving}
    for name in plan.displaced_holds:
        if (hold := snapshot.gangs[name].standing.hold) and not hold.gathering:
            names.add(name)
    return names - {plan.workload}


def sparing(snapshot: Snapshot, names: Collection[str]) -> Snapshot:
    """A scratch snapshot in which these gangs are no victims."""
    gangs = filter(None, map(snapshot.gangs.get, sorted(names)))
    specs = [replace(gang.spec, protected=True) for gang in gangs]
    return advance(snapshot, specs, snapshot.revision).snapshot
