"""Checks that an untrusted plan's room, quota and victims are still to be had."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..model.decisions import Outcome, Plan, Victim
from ..model.reasons import Code, ConflictError
from ..model.values import show_amount
from ..preemption.candidates import Candidate, CandidateTable, units_of
from ..preemption.context import PreemptionContext
from ..preemption.policy import OwnPods, PreemptionPolicy, Preemptor
from ..preemption.preempt import (
    awaited,
    claim_of,
    crowded_slots,
    laws_that_allow,
    may_take_hold,
    plus_seats,
)
from ..quota.usage import QuotaUsage
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.table import Rows
from .check_placement import CheckedPlacement


@dataclass(slots=True)
class Prerequisites:
    """What must happen before the gang can start."""

    evictions: list[tuple[Victim, list[Candidate]]]
    awaited: list[Gang]
    displaced: list[Gang]


def check_room(
    snapshot: Snapshot, seats: CheckedPlacement, plan: Plan, now: float
) -> Prerequisites:
    gang = seats.ask.gang
    holders = [h for name in plan.displaced_holds if (h := snapshot.gangs.get(name)) and h.held]
    holders = list(dict.fromkeys(holders))
    claim = claim_of(snapshot, gang, seats.charges, holders)
    evictions = _evictions(snapshot, seats, claim, plan.victims)
    units = [unit for _, own in evictions for unit in own]
    for holder in holders:
        yields = units and holder.standing.hold and holder.standing.hold.gathering
        if not yields and (
            seats.ask.is_met() or not may_take_hold(snapshot, gang, seats.charges, holder)
        ):
            raise ConflictError(Code.ROOM_TAKEN, f"it may not take the hold of {holder.name}")
    free = plus_seats(snapshot, snapshot.room.later, [s for h in holders for s in h.held])
    gone = [seat for unit in units for seat in unit.seats]
    require_room(
        snapshot,
        seats,
        plus_seats(snapshot, free, gone),
        PreemptionPolicy(claim).without(claim.mine, units),
    )
    if units:
        _check_victims(snapshot, seats, claim, free, units, now)
    if plan.outcome is Outcome.PLACED:
        require_room(snapshot, seats, snapshot.room.now, snapshot.ledger_now())
    leaving = awaited(snapshot, claim, seats.load, units) if snapshot.leavers else []
    return Prerequisites(evictions, leaving, holders)


def require_room(
    snapshot: Snapshot, seats: CheckedPlacement, free: Rows, ledger: QuotaUsage
) -> None:
    if crowded := crowded_slots(free, seats.load):
        name = min(node.name for slot in crowded if (node := snapshot.fleet.nodes[slot]))
        raise ConflictError(Code.ROOM_TAKEN, f"node {name} no longer has the room; plan again")
    account = snapshot.account(seats.ask.gang)
    for short in ledger.shortages(account, seats.charges) if account else ():
        missing = show_amount(short.pool[1], short.missing)
        message = f"queue {short.account.name} is now short of {missing}; plan again"
        raise ConflictError(Code.QUOTA_TAKEN, message)


def _own_pods(seats: CheckedPlacement, claim: Preemptor) -> tuple[OwnPods, list[Candidate]]:
    gang, pods = claim.gang, [pod for a in seats.assignments for pod in a.pods]
    law = OwnPods(claim, seats.assignments[0].pod_set)
    priorities = [pod.priority for pod in gang.unseated if [pod.name] == pods]
    return law, law.units(priorities[0]) if priorities else []


def _evictions(
    snapshot: Snapshot, seats: CheckedPlacement, claim: Preemptor, victims: Sequence[Victim]
) -> list[tuple[Victim, list[Candidate]]]:
    """A victim that has left, or begun to, is no conflict: the room is checked all the same."""
    evictions = []
    for victim in {victim.workload: victim for victim in victims}.values():
        gang = snapshot.gangs.get(victim.workload)
        if victim.already_leaving or not gang or gang.spec.uid != victim.uid or not gang.charges:
            continue
        own = gang.name == claim.gang.name
        units = _own_pods(seats, claim)[1] if own else units_of(snapshot, gang)
        if victim.whole:
            units, expected = [unit for unit in units if unit.whole], 1
        else:
            pods = set(victim.pods)
            named = {
                (seat.pod_set, seat.pod.name if seat.pod else rank)
                for seat in gang.seats
                if not seat.leaving
                for rank in (seat.ranks or [-1])
                if (
                    seat.pod.name in pods
                    if seat.pod
                    else rank in victim.ranks.get(seat.pod_set, ())
                )
            }
            units = [
                unit
                for unit in units
                if not unit.whole
                for seat in unit.seats
                if (seat.pod_set, seat.pod.name if seat.pod else seat.ranks[0]) in named
            ]
            expected = len(named)
        if len(units) != expected:
            raise _changed(f"{gang.name} may no longer be evicted in that way")
        if units:
            evictions.append((victim, units))
    return evictions


def _check_victims(
    snapshot: Snapshot,
    seats: CheckedPlacement,
    claim: Preemptor,
    free: Rows,
    units: list[Candidate],
    now: float,
) -> None:
    table, numbers = CandidateTable.of(snapshot, units), range(len(units))
    own = [unit.gang.name == claim.gang.name for unit in units]
    laws: Iterable[PreemptionPolicy] = ()
    if seats.ask.is_met():
        if all(own) and (own_pods := _own_pods(seats, claim)[0]).allows(table, now):
            laws = [own_pods]
    elif not any(own):
        laws = laws_that_allow(snapshot, claim, units, now)
    fault = _changed("it may no longer evict those victims")
    for law in laws:
        needed = PreemptionContext(law, table, free, snapshot.spare.size).needed(
            numbers, seats.load
        )
        if len(needed) == len(units):
            return
        spare = units[min(set(numbers) - set(needed))]
        fault = _changed(f"{spare.gang.name} no longer needs to be evicted")
    raise fault


def _changed(fault: str) -> ConflictError:
    return ConflictError(Code.VICTIM_CHANGED, f"{fault}; plan again")
