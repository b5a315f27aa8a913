"""Checks that an untrusted plan's room, quota and victims are still to be had."""

from collections.abc import Iterable

from msgspec import Struct

from ..constraints.pod_rules import describe
from ..model.decisions import Outcome, Plan, Victim
from ..model.objects import Reservation
from ..model.reasons import Code, ConflictError
from ..model.values import show_amount
from ..placement.budget import Budget
from ..placement.with_rules import broken_rule
from ..planner import backfill
from ..preemption.candidates import Candidate, CandidateTable, candidates_of
from ..preemption.context import PreemptionContext
from ..preemption.holds import awaited, delayed_bookings, may_take_hold
from ..preemption.policy import OwnPods, PreemptionPolicy, Preemptor
from ..preemption.reclaim import policies_that_justify
from ..state.allocation import Allocation
from ..state.capacity import Capacity, Load
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .check_placement import CheckedPlacement


class Prerequisites(Struct, frozen=True):
    """What must happen before the gang can start."""

    evictions: list[tuple[Victim, list[Candidate]]]
    awaited: list[Gang]
    displaced: list[Gang]


def check_room(checked: CheckedPlacement, plan: Plan, now: float) -> Prerequisites:
    snapshot = checked.request.snapshot
    demand, charges = checked.request.demand, checked.request.charges
    if snapshot.backfill and plan.outcome is Outcome.PLACED and not plan.displaced_holds:
        require_room(checked, snapshot.available)
        return Prerequisites([], [], [])
    named = filter(None, map(snapshot.gangs.get, dict.fromkeys(plan.displaced_holds)))
    holders = [holder for holder in named if holder.standing.hold]
    preemptor = Preemptor.of(snapshot, demand.gang, charges, holders)
    evictions = [
        (victim, found)
        for victim in {victim.workload: victim for victim in plan.victims}.values()
        if (found := _candidates(checked, preemptor, victim))
    ]
    victims = [candidate for _, found in evictions for candidate in found]
    for holder in holders:
        if not (victims and holder.is_gathering and not holder.booked) and (
            demand.is_met() or not may_take_hold(snapshot, demand.gang, charges, holder)
        ):
            raise ConflictError(Code.ROOM_TAKEN, f"it may not take the hold of {holder.name}")
    load = require_room(checked, preemptor.capacity.without(victims))
    for booking in delayed_bookings(snapshot, demand.gang, charges, victims, holders):
        raise ConflictError(Code.QUOTA_TAKEN, f"the quota is booked for {booking.name}; plan again")
    if victims:
        _check_victims(checked, preemptor, victims, load, now)
    if plan.outcome is Outcome.PLACED and (victims or snapshot.available is not preemptor.capacity):
        require_room(checked, snapshot.current)
    leaving = awaited(snapshot, demand.gang, charges, load, victims)
    return Prerequisites(evictions, leaving, holders)


def require_room(checked: CheckedPlacement, capacity: Capacity) -> Load:
    """Raises unless the pods fit there and keep their rules. Returns their load."""
    snapshot, request = checked.request.snapshot, checked.request
    if overfull := capacity.overfull(load := checked.load_in(capacity)):
        name = min(map(snapshot.fleet.name_of, overfull))
        raise ConflictError(Code.ROOM_TAKEN, f"node {name} no longer has the room; plan again")
    for short in capacity.shortages(snapshot.queue_of(request.demand.gang), request.charges):
        missing = show_amount(short.key[1], short.missing)
        message = f"queue {short.queue.name} is now short of {missing}; plan again"
        raise ConflictError(Code.QUOTA_TAKEN, message)
    budget = Budget(snapshot.policy.search_steps)
    if request.demand.rules and (
        rule := broken_rule(request.demand, checked.nodes, capacity, budget)
    ):
        raise ConflictError(Code.ROOM_TAKEN, f"its {describe(rule)} would not hold; plan again")
    return load


def require_unreserved(
    snapshot: Snapshot, reservations: Iterable[Reservation], checked: CheckedPlacement
) -> None:
    for reservation in reservations:
        nodes = [snapshot.node_ids[node] for a in checked.assignments for node in a.nodes]
        if backfill.reserved_nodes(snapshot, reservation)[nodes].any():
            message = f"it would run into {backfill.describe(reservation)}; plan again"
            raise ConflictError(Code.RESERVED, message)


def _candidates(checked: CheckedPlacement, preemptor: Preemptor, victim: Victim) -> list[Candidate]:
    """What the victim stands for now. Nothing, if it has left or begun to: the room is checked."""
    snapshot = checked.request.snapshot
    gang = snapshot.gangs.get(victim.workload)
    if victim.already_leaving or not gang or gang.spec.uid != victim.uid or not gang.charges:
        return []
    if gang.name == preemptor.gang.name:
        pods = [pod for assignment in checked.assignments for pod in assignment.pods]
        arriving = [pod.priority for pod in gang.unplaced if [pod.name] == pods]
        own = OwnPods(preemptor, checked.assignments[0].pod_set)
        offered = own.pods_below(arriving[0]) if arriving else []
    else:
        offered = candidates_of(snapshot, gang)
    if victim.whole:
        found, expected = [candidate for candidate in offered if candidate.whole], 1
    else:
        names = set(victim.pods)

        def is_named(one: Allocation) -> bool:
            ranks = victim.ranks.get(one.pod_set, frozenset())
            return one.pod.name in names if one.pod else not ranks.isdisjoint(one.ranks)

        found = [c for c in offered if not c.whole and is_named(c.allocations[0])]
        expected = sum(is_named(one) for a in gang.staying() for one in a.singly())
    if len(found) != expected:
        raise _changed(f"{gang.name} may no longer be evicted in that way")
    return found


def _check_victims(
    checked: CheckedPlacement,
    preemptor: Preemptor,
    victims: list[Candidate],
    load: Load,
    now: float,
) -> None:
    """Some policy must justify them all, and under it none may be spared."""
    snapshot, numbers = checked.request.snapshot, range(len(victims))
    table = CandidateTable(snapshot, victims).metered(snapshot)
    own = [victim.gang.name == preemptor.gang.name for victim in victims]
    policies: Iterable[PreemptionPolicy] = ()
    if checked.request.demand.is_met():
        policy = OwnPods(preemptor, checked.assignments[0].pod_set)
        policies = [policy] if all(own) and policy.justifies(table, now) else []
    elif not any(own):
        policies = policies_that_justify(preemptor, table, now)
    fault = "it may no longer evict those victims"
    for each in policies:
        needed = PreemptionContext(each, table).reprieve(numbers, load)
        if not (spare := set(numbers) - set(needed)):
            return
        fault = f"{victims[min(spare)].gang.name} no longer needs to be evicted"
    raise _changed(fault)


def _changed(fault: str) -> ConflictError:
    return ConflictError(Code.VICTIM_CHANGED, f"{fault}; plan again")
