"""Flavor, quota, placement and preemption as one decision. It changes nothing.

In order of preference: all the pods with no eviction; as many as fit with no eviction; eviction.
Only a queue's flavor search, or the workload's `preempts_above_minimum`, puts an eviction first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..model.decisions import Outcome, Plan
from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..model.values import Charges, counted
from ..placement import partial_admission as sizes
from ..placement.demand import Counts, Demand, make_demand
from ..placement.layout import trees_for
from ..placement.place import Placement, Request, effort_for, place
from ..placement.tree_view import Budget
from ..preemption.candidates import Candidate
from ..preemption.preempt import Preemption, preempt
from ..state.advance import advance
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .admission import admission_blocker
from .diagnose import TRANSIENT, could_ever, why_waiting, with_refusals
from .flavors import Choice, FlavorAssigner

_MOST_PLACED = 64
_MOST_PREEMPTED = 16
"""Choices of flavors that are tried."""
_MOST_MINIMUMS = 4


def plan_gang(
    snapshot: Snapshot,
    gang: Gang,
    *,
    now: float,
    victims: bool,
    strategy: Strategy = Strategy.UNSPECIFIED,
) -> Plan:
    """Where the gang's waiting pods should go, or why they cannot. Equal inputs, equal plans."""
    snapshot, gang = without_hold(snapshot, gang)
    ask = make_demand(gang)
    if reason := admission_blocker(snapshot, ask):
        return pending(gang, reason)
    planner = Planner(snapshot, ask, strategy, now)
    found = planner.decide(victims)
    if found is None:
        was_cut, planner.effort = planner.effort.incomplete, Budget(snapshot.policy.search_steps)
        least = planner.least()
        reason = why_waiting(planner.requests(least), planner.menu, least, victims, planner.effort)
        if victims and reason.code in TRANSIENT:
            reason = with_refusals(reason, snapshot, gang, now)
        return pending(
            gang, reason, reason.code in TRANSIENT and (was_cut or planner.effort.incomplete)
        )
    return plan_of(found, incomplete=planner.effort.incomplete)


def without_hold(snapshot: Snapshot, gang: Gang) -> tuple[Snapshot, Gang]:
    """So that a holder is not blocked by its own hold."""
    if not gang.standing.hold:
        return snapshot, gang
    snapshot = advance(snapshot, [replace(gang.standing, hold=None)], snapshot.revision).snapshot
    return snapshot, snapshot.gang_for(gang.spec)


def pending(gang: Gang, reason: Reason, incomplete: bool = False) -> Plan:
    return Plan(gang.name, gang.spec.uid, Outcome.PENDING, reason, incomplete=incomplete)


def plan_of(found: Placement | Preemption, *, incomplete: bool) -> Plan:
    placement = found if isinstance(found, Placement) else found.placement
    victims, displaced = (
        ((), ()) if isinstance(found, Placement) else (found.victims, found.displaced)
    )
    ask, span = placement.request.ask, placement.span()
    placed, wanted = sum(placement.request.counts), sum(ask.full())
    pods = counted(placed, "pod") if placed == wanted else f"{placed} of {wanted} pods"
    where = f" in {'/'.join(span.path)}" if span and span.path else ""
    if victims:
        others = counted(len(victims), "workload")
        reason = Reason(Code.NEEDS_VICTIMS, f"{pods} can start{where} once {others} made room")
    else:
        reason = Reason(Code.FITS, f"{pods} can start{where}")
    return Plan(
        ask.gang.name,
        ask.gang.spec.uid,
        Outcome.PREEMPT if victims else Outcome.PLACED,
        reason,
        placement.assignments(),
        victims,
        span,
        incomplete,
        displaced,
        placement.next_cursor,
    )


class Planner:
    def __init__(self, snapshot: Snapshot, ask: Demand, strategy: Strategy, now: float) -> None:
        self.snapshot, self.ask, self.now = snapshot, ask, now
        self.menu = FlavorAssigner(snapshot, ask)
        self._requests: dict[Choice, list[Request | Reason]] = {}
        strategy = strategy or ask.gang.spec.strategy or snapshot.policy.strategy
        self.effort = effort_for(snapshot, strategy or Strategy.BEST_FIT)

    def decide(self, victims: bool) -> Placement | Preemption | None:
        ask, account = self.ask, self.menu.account
        queue = account.queue if account else None
        eager = victims and queue and (queue.stop_at_preemption or queue.preempt_before_borrowing)
        if not eager and (placement := self.fit(ask.full())):
            return placement
        rigid, starting = sizes.is_rigid(ask), victims and not ask.is_met()
        if starting and (rigid or ask.gang.spec.preempts_above_minimum):
            return self.best(ask.full()) if rigid else sizes.most(ask, self.best, self.effort)
        if (eager or not rigid) and (placement := sizes.most(ask, self.fit, self.effort)):
            return placement
        if not victims:
            return None
        return self._evict_for_minimum() if starting else self._displace_own_pod()

    def least(self) -> Counts:
        """The fewest pods that it could start with."""
        ask, menu = self.ask, self.menu
        return sizes.fewest(
            ask, lambda n: could_ever(self.requests(n), menu, self.effort), self.effort
        )

    def requests(
        self, counts: Counts, choices: Iterator[Choice] | None = None
    ) -> Iterator[tuple[Request | Reason, Charges]]:
        for choice in self.menu.choices(counts, self.effort) if choices is None else choices:
            if (made := self._requests.get(choice)) is None:
                ways = trees_for(self.snapshot, self.ask, choice.sources)
                made = self._requests[choice] = [ways] if isinstance(ways, Reason) else []
                for trees in () if isinstance(ways, Reason) else ways:
                    made.append(Request(self.snapshot, self.ask, counts, choice.sources, trees))
            for request in made:
                yield request, choice.charges

    def _within_quota(self, charges: Charges) -> bool:
        account = self.menu.account
        return not account or not any(
            b.shortages(account, charges) for b in self.snapshot.ledgers()
        )

    def fit(self, counts: Counts) -> Placement | None:
        """In the first flavors that have the quota and the room."""
        account, free = self.menu.account, self.snapshot.room.free
        ledger = self.snapshot.ledger_later() if account and account.queue.avoid_borrowing else None
        choices = self.menu.choices(counts, self.effort, self._within_quota, ledger)
        for request, _ in self.effort.ration(self.requests(counts, choices), _MOST_PLACED, 100):
            if isinstance(request, Request) and (placement := place(request, free, self.effort)):
                return placement
        return None

    def best(self, counts: Counts, among: Sequence[Candidate] | None = None) -> Preemption | None:
        """In the flavors that the queue prefers, with victims if need be."""
        snapshot, account = self.snapshot, self.menu.account
        idle = snapshot.ledger().emptied()
        choices = self.menu.choices(
            counts, self.effort, lambda c: not account or not idle.shortages(account, c)
        )
        best: tuple[tuple[int, int], Preemption] | None = None
        for request, charges in self.effort.ration(
            self.requests(counts, choices), _MOST_PREEMPTED, 200
        ):
            if not isinstance(request, Request):
                continue
            hopeless = request.missed is snapshot.room.free or not self._within_quota(charges)
            fits = None if hopeless else place(request, snapshot.room.free, self.effort)
            found = Preemption(fits, [], (), ()) if fits else None
            if not (found := found or preempt(request, charges, self.effort, self.now, among)):
                continue
            if not account:
                return found
            queue, own = account.queue, [u for u in found.units if u.gang.queue == account.name]
            gone = [(snapshot.accounts[u.gang.queue], u.charges, -1) for u in found.units]
            several = any(len(slot.flavors) > 1 for slot in self.menu.slots)
            level = several and snapshot.ledger_later().plus(gone).borrowing_level(account, charges)
            harshness = bool(found.units) + bool(own)
            if (not harshness or queue.stop_at_preemption) and not (
                level and queue.avoid_borrowing
            ):
                return found
            rank = (level, harshness) if queue.preempt_before_borrowing else (harshness, level)
            if best is None or rank < best[0]:
                best = rank, found
        return best[1] if best else None

    def _evict_for_minimum(self) -> Preemption | None:
        """Then as many pods as those victims make room for."""
        for setting in self.effort.capped(sizes.smallest(self.ask), _MOST_MINIMUMS):
            if found := self.best(sizes.counts_at(self.ask, setting)):
                with_those = partial(self.best, among=found.units)
                return sizes.grown(self.ask, setting, found, with_those, self.effort)[1]
        return None

    def _displace_own_pod(self) -> Preemption | None:
        ask = self.ask
        priorities = {pod.name: pod.priority for pod in ask.gang.unseated}
        singles = [dial.parts[0] for dial in ask.dials if priorities and dial.totals[1] == 1]
        if not singles:
            return None
        first = max(singles, key=lambda part: priorities[ask.parts[part].pods[0]])
        priority = priorities[ask.parts[first].pods[0]]
        if not any(seat.pod and seat.pod.priority < priority for seat in ask.gang.seats):
            return None
        return self.best([int(part == first) for part in range(len(ask.parts))])
