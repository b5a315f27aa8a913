"""The way into preemption: a request that does not fit in, and who must leave for it out.

Room that is being given up anyway is counted as free, and so is room that is held for a gang that
this one could evict. Only what is needed beyond that is taken from running work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from ..model.decisions import Victim
from ..model.reasons import Code, Reason
from ..model.values import Charges, FrozenMap, add_into, counted
from ..placement.demand import Demand
from ..placement.place import Load, Placement, Request, place
from ..placement.tree_view import Budget
from ..quota.usage import QuotaUsage
from ..state.gang import Allocation, Gang
from ..state.snapshot import Snapshot
from ..state.table import Deltas, Rows, shifted
from .candidates import Candidate, CandidateTable
from .context import PreemptionContext
from .cost import VictimCost
from .policy import OwnPods, PreemptionPolicy, Preemptor, WaitForCompletion
from .reclaim import policies_for
from .search import Found, Search


@dataclass(slots=True)
class Preemption:
    placement: Placement
    units: list[Candidate]
    victims: tuple[Victim, ...]
    """Those that it evicts, then those that were leaving anyway."""
    displaced: tuple[str, ...]


def claim_of(
    snapshot: Snapshot, gang: Gang, charges: Charges, dropped: Sequence[Gang]
) -> Preemptor:
    """With the holds of the `dropped` gone. All that it is charged is in dispute."""
    mine = less_holds(snapshot, snapshot.ledger_later(), dropped)
    account, accounts = snapshot.account(gang), snapshot.accounts
    return Preemptor(
        gang, account, charges, charges, accounts, snapshot.policy, mine, snapshot.ledger()
    )


def less_holds(
    snapshot: Snapshot, ledger: QuotaUsage, holders: Sequence[Gang], times: int = 1
) -> QuotaUsage:
    entries = [(a, gang.held_charges, -times) for gang in holders if (a := snapshot.account(gang))]
    return ledger.plus(entries) if entries else ledger


def plus_seats(snapshot: Snapshot, rows: Rows, seats: Sequence[Allocation], sign: int = 1) -> Rows:
    deltas = Deltas()
    for seat in seats:
        deltas.add_pods(snapshot.slots[seat.node], seat.requests, sign * seat.count)
    return shifted(rows, deltas, snapshot.spare.size)


def gatherers(snapshot: Snapshot) -> list[Gang]:
    return [g for g in snapshot.among(snapshot.holders) if (h := g.standing.hold) and h.gathering]


def may_take_hold(snapshot: Snapshot, gang: Gang, charges: Charges, holder: Gang) -> bool:
    """Whether the gang could evict the holder, were it running, or outranks its gathering."""
    account, theirs, later = (
        snapshot.account(gang),
        snapshot.account(holder),
        snapshot.ledger_later(),
    )
    if holder.standing.hold and holder.standing.hold.gathering:
        owed = account and theirs and not later.borrowing_level(account, charges)
        if gang.priority > holder.priority or (owed and theirs and later.borrows(theirs, charges)):
            return True
    if holder.protected or any(pod.protected for pod in holder.pods):
        return False
    unit = Candidate(holder, (), FrozenMap(holder.held_charges), True, 0)
    # What others only gather is not theirs yet, and makes nobody a borrower.
    claim = claim_of(snapshot, gang, charges, [h for h in gatherers(snapshot) if h is not holder])
    claim = replace(claim, theirs=claim.mine)
    table = CandidateTable.of(snapshot, [unit])
    return any(
        law.eligible(table, inf)[0] and law.permits([unit]) and not law.needs_own_victims
        for law in policies_for(claim)
    )


def preempt(
    request: Request,
    charges: Charges,
    effort: Budget,
    now: float,
    among: Sequence[Candidate] | None = None,
) -> Preemption | None:
    """`among`, if given, are the only units that may go."""
    snapshot, gang = request.snapshot, request.ask.gang
    holders = [holder for holder in snapshot.among(snapshot.holders) if holder.name != gang.name]
    # Taking a hold has its holder evict anew, and pods above the minimum are not worth that.
    open_holds = holders if holders and not request.ask.is_met() else []
    lesser = [holder for holder in open_holds if may_take_hold(snapshot, gang, charges, holder)]
    if found := _attempt(request, charges, lesser, effort, None):
        return found
    # Room that is only gathering gives way to a plan with victims. Were it to stand, the plan
    # would evict for the gatherer's sake as well as its own.
    gathering = [h for h in gatherers(snapshot) if h in holders and h not in lesser]
    if gathering and _attempt(request, charges, lesser + gathering, effort, None):
        return None
    return _attempt(request, charges, lesser + gathering, effort, now, among)


def _attempt(
    request: Request,
    charges: Charges,
    dropped: list[Gang],
    effort: Budget,
    now: float | None,
    among: Sequence[Candidate] | None = None,
) -> Preemption | None:
    """With no `now`, it evicts nobody."""
    snapshot, gang = request.snapshot, request.ask.gang
    if now is None and not dropped and not snapshot.leavers:
        return None
    free = plus_seats(snapshot, snapshot.room.later, [s for h in dropped for s in h.held])
    claim = claim_of(snapshot, gang, charges, dropped)
    short = claim.mine.shortages(claim.account, charges) if claim.account else []
    placement = place(request, free, effort)
    if now is None:
        return _finish(placement, [], (), claim, free, dropped) if placement and not short else None
    if placement:
        claim = replace(claim, disputed={shortage.pool for shortage in short})
    best: Found | None = None
    for law, every in _grounds(snapshot, request, claim):
        table = every if among is None else CandidateTable.of(snapshot, among)
        if (eligible := law.eligible(table, now)).any():
            case = PreemptionContext(law, table, free, snapshot.spare.size)
            scale = VictimCost(claim, _asked(request.ask), table, eligible)
            search = Search(case, request, scale, effort, crowded=placement is None)
            found = search.run(eligible, best.harm if best else None)
            if found and (not best or found.harm[:3] < best.harm[:3]):
                best = found
    if best is None:
        return None
    units = best.case.units(sorted(best.units))
    victims = _victims(snapshot, best.case.law, units, best.placement)
    return _finish(best.placement, units, victims, claim, free, dropped)


def _grounds(
    snapshot: Snapshot, request: Request, claim: Preemptor
) -> list[tuple[PreemptionPolicy, CandidateTable]]:
    """A gang that has its minimum evicts no other workload, and is asked for one pod at a time."""
    gang = claim.gang
    if not request.ask.is_met():
        return [(law, snapshot.tenancy) for law in policies_for(claim) if law.reaches_anyone()]
    [part] = [part for part, count in zip(request.ask.parts, request.counts) if count]
    priority = next(pod.priority for pod in gang.unseated if pod.name == part.pods[0])
    law = OwnPods(claim, part.pod_set.name)
    return [(law, CandidateTable.of(snapshot, law.units(priority)))]


def _asked(ask: Demand) -> dict[str, int]:
    asked: dict[str, int] = {}
    for part in ask.parts:
        add_into(asked, part.pod_set.requests, len(part.ranks))
    return asked


def gather(request: Request, effort: Budget) -> Placement | None:
    """Where the gang would go once the least running work has ended."""
    snapshot, gang = request.snapshot, request.ask.gang
    if placement := place(request, snapshot.room.later, effort):
        return placement
    units = [
        Candidate(other, [s for s in snapshot.seats(other) if not s.leaving], charges, True, 0)
        for other in map(snapshot.gangs.__getitem__, sorted(snapshot.gangs))
        if (charges := FrozenMap(other.charges))
    ]
    claim, table = claim_of(snapshot, gang, {}, ()), CandidateTable.of(snapshot, units)
    case = PreemptionContext(
        WaitForCompletion(claim), table, snapshot.room.later, snapshot.spare.size
    )
    eligible = case.law.eligible(table, inf)
    scale = VictimCost(claim, _asked(request.ask), table, eligible)
    scale.ranks[:] = 0
    found = Search(case, request, scale, effort, crowded=True).run(eligible, None)
    return found.placement if found else None


def _victims(
    snapshot: Snapshot, law: PreemptionPolicy, units: list[Candidate], placement: Placement
) -> tuple[Victim, ...]:
    by_gang: dict[Gang, list[Candidate]] = defaultdict(list)
    for unit in units:
        by_gang[unit.gang].append(unit)
    wanted, slots = placement.slots(), snapshot.slots
    victims = []
    for gang, own in by_gang.items():
        seats = [seat for unit in own for seat in unit.seats]
        nodes = sorted({seat.node for seat in seats if slots[seat.node] in wanted})
        frees = f"room on {nodes[0]}" if nodes else "quota"
        frees += f" and {counted(len(nodes) - 1, 'other node')}" if len(nodes) > 1 else ""
        ground, whole = law.reason(own[0]), own[0].whole
        part = "" if whole else f"it can spare {counted(len(own), 'pod')}; "
        message = f"{part}it frees {frees} for {law.claim.gang.name}, and {ground.message}"
        ranks: dict[str, set[int]] = defaultdict(set)
        for seat in () if whole else seats:
            ranks[seat.pod_set].update(() if seat.pod else seat.ranks)
        victims.append(
            Victim(
                gang.name,
                gang.spec.uid,
                Reason(ground.code, message),
                whole,
                tuple([seat.pod.name for seat in seats if seat.pod]),
                FrozenMap({name: frozenset(r) for name, r in sorted(ranks.items()) if r}),
            )
        )
    return tuple(victims)


def _finish(
    placement: Placement,
    units: list[Candidate],
    victims: tuple[Victim, ...],
    claim: Preemptor,
    free: Rows,
    dropped: list[Gang],
) -> Preemption:
    snapshot = placement.request.snapshot
    if not dropped and not snapshot.leavers:
        return Preemption(placement, units, victims, ())
    load, gone = placement.load(), [seat for unit in units for seat in unit.seats]
    free, ledger = (
        plus_seats(snapshot, free, gone),
        PreemptionPolicy(claim).without(claim.mine, units),
    )
    displaced = []
    for holder in sorted(dropped, key=lambda holder: (-holder.priority, holder.created)):
        rows = plus_seats(snapshot, free, holder.held, -1)
        account = snapshot.account(holder)
        books = ledger.plus([(account, holder.held_charges, 1)]) if account else ledger
        kept = replace(claim, mine=less_holds(snapshot, claim.mine, [holder], -1))
        # The victims must stay lawful by the books as they will really be.
        if (
            crowded_slots(rows, load)
            or _is_short(claim, books)
            or (
                any(unit.gang.queue != claim.gang.queue for unit in units)
                and not any(laws_that_allow(snapshot, kept, units, inf))
            )
        ):
            displaced.append(holder.name)
        else:
            free, ledger, claim = rows, books, kept
    named = {victim.workload for victim in victims}
    leaving = Reason(Code.ALREADY_LEAVING, "it is leaving anyway, and the room is needed")
    others = [
        Victim(gang.name, gang.spec.uid, leaving, not gang.charges, pods, already_leaving=True)
        for gang in awaited(snapshot, claim, load, units)
        if gang.name not in named
        for pods in [tuple(seat.pod.name for seat in gang.seats if seat.pod and seat.leaving)]
    ]
    return Preemption(placement, units, (*victims, *others), tuple(sorted(displaced)))


def laws_that_allow(
    snapshot: Snapshot, claim: Preemptor, units: Sequence[Candidate], now: float
) -> Iterator[PreemptionPolicy]:
    """The grounds on which these units of other gangs may go, and leave it the quota."""
    claims, table = [claim], CandidateTable.of(snapshot, units)
    if short := PreemptionPolicy(claim).short:
        claims.append(replace(claim, disputed={shortage.pool for shortage in short}))
    return (law for each in claims for law in policies_for(each) if law.allows(table, now))


def awaited(
    snapshot: Snapshot, claim: Preemptor, load: Load, units: Sequence[Candidate]
) -> list[Gang]:
    """The gangs that are leaving already, and that must be gone before the placement is real."""
    free = plus_seats(snapshot, snapshot.room.now, [seat for unit in units for seat in unit.seats])
    ledger, crowded = (
        PreemptionPolicy(claim).without(snapshot.ledger_now(), units),
        crowded_slots(free, load),
    )
    found = []
    leavers = sorted(
        (
            not any(s.leaving and snapshot.slots[s.node] in crowded for s in snapshot.seats(g)),
            g.name,
        )
        for g in snapshot.among(snapshot.leavers)
    )
    for elsewhere, name in leavers:
        gang = snapshot.gangs[name]
        account = snapshot.account(gang)
        after = ledger.plus([(account, gang.leaving_charges, -1)]).merged() if account else ledger
        if not elsewhere or _missing(claim, after) < _missing(claim, ledger):
            found.append(gang)
            ledger = after
    return found


def crowded_slots(free: Rows, load: Load) -> set[int]:
    crowded: set[int] = set()
    for resource, (slots, taken) in load.items():
        left = free[resource][slots] if resource in free else np.zeros(len(slots), np.int64)
        crowded.update(slots[left < taken].tolist())
    return crowded


def _missing(claim: Preemptor, ledger: QuotaUsage) -> int:
    shortages = ledger.shortages(claim.account, claim.charges) if claim.account else []
    return sum(shortage.missing for shortage in shortages)


def _is_short(claim: Preemptor, ledger: QuotaUsage) -> bool:
    return _missing(claim, ledger) > 0
