"""Why a workload is where it is, with the numbers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..cycle.order import queue_position
from ..cycle.pending import behind
from ..lifecycle.holds import still_leaving
from ..lifecycle.preemption_history import plan_with_history
from ..model.decisions import Decision, DecisionKind, Eviction, Outcome, Plan, State
from ..model.objects import Mode, Strategy
from ..model.reasons import Code, Reason
from ..model.values import FlavorResource, counted
from ..placement.demand import make_demand
from ..placement.partial_admission import grown
from ..planner.admission import admission_blocker, paused
from ..planner.diagnose import TRANSIENT, borrowers, most_hopeful, refusal_of, shortages
from ..planner.diagnose_room import hardest_shape, removed_by_filters
from ..planner.plan import Planner, plan_gang, without_hold
from ..state.gang import Gang
from ..state.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Short:
    queue: str
    pool: FlavorResource
    needed: int
    available: int
    borrowers: dict[str, int]


@dataclass(slots=True)
class Explanation:
    state: State
    reason: Reason
    shortages: list[Short] = field(default_factory=list)
    filters: list[tuple[str, int]] = field(default_factory=list)
    ahead: list[str] = field(default_factory=list)
    awaited: list[str] = field(default_factory=list)
    largest_fit: int = 0
    evicted_by: str = ""
    plan: Plan | None = None


def explain(
    snapshot: Snapshot,
    gang: Gang,
    line: Sequence[Gang],
    story: Sequence[Decision],
    now: float,
    *,
    trusted: bool,
    failure: Reason | None = None,
) -> Explanation:
    """`line` is its queue's waiting gangs, in order, and `story` its own recent decisions.

    `failure` is the error that planning it last raised, if it did.
    """
    found = Explanation(gang.state, _standing_reason(snapshot, gang))
    eviction = gang.standing.eviction or gang.standing.last_eviction or _last_eviction(story)
    found.evicted_by = eviction.preemptor if eviction else ""
    if hold := gang.standing.hold:
        found.awaited = still_leaving(snapshot, hold)
    if failure:
        found.reason = failure
        return found
    if found.state is State.RUNNING and gang.standing.spared_until > now:
        found.reason = Reason(Code.RUNNING, f"{found.reason.message}; {refusal_of(gang)}")
    if not gang.waiting:
        if found.state is State.PENDING:
            found.reason = _after(eviction, found.reason)
        return found
    if gang.spec.mode is Mode.QUEUED:
        plan, _ = plan_with_history(snapshot, gang, now)
    else:
        plan = plan_gang(snapshot, gang, now=now, victims=True)
    found.plan = plan
    ahead = line[: bisect_left(line, queue_position(gang), key=queue_position)]
    found.ahead = [other.name for other in ahead]
    _add_numbers(found, *without_hold(snapshot, gang), now)
    if found.state is State.PENDING:
        found.reason = _after(eviction, _pending_reason(snapshot, gang, plan, ahead, trusted))
    elif found.state is State.RUNNING:
        more = f"{found.reason.message}; {gang.waiting} more: {plan.reason.message}"
        found.reason = Reason(Code.RUNNING, more)
    elif hold and hold.gathering:
        found.reason = Reason(Code.GATHERING, f"{found.reason.message}: {plan.reason.message}")
    return found


def explain_gone(story: Sequence[Decision]) -> Explanation:
    """A victim is often deleted as soon as it has left, and that is when its owner asks."""
    eviction = _last_eviction([d for d in story if d.uid == story[-1].uid])
    reason = _after(eviction, Reason(Code.DELETED, "it no longer exists"))
    return Explanation(State.FINISHED, reason, evicted_by=eviction.preemptor if eviction else "")


def _last_eviction(story: Sequence[Decision]) -> Eviction | None:
    """Unless it was refused."""
    kinds = DecisionKind.EVICTING, DecisionKind.EVICTION_REFUSED
    last = next((decision for decision in reversed(story) if decision.kind in kinds), None)
    if last and last.kind is DecisionKind.EVICTING and isinstance(last.record, Eviction):
        return last.record
    return None


def _after(eviction: Eviction | None, reason: Reason) -> Reason:
    if eviction is None:
        return reason
    return Reason(reason.code, f"{reason.message}; it was evicted: {eviction.reason.message}")


def _standing_reason(snapshot: Snapshot, gang: Gang) -> Reason:
    standing = gang.standing
    if standing.eviction:
        return standing.eviction.reason
    if standing.hold and standing.hold.gathering:
        return Reason(Code.GATHERING, "room is kept for it as running work ends")
    if standing.hold:
        names = still_leaving(snapshot, standing.hold)
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        return Reason(
            Code.WAITING_FOR_VICTIMS, f"it waits for {', '.join(names[:3])}{more} to leave"
        )
    if gang.state is State.EVICTING:
        return Reason(Code.ALREADY_LEAVING, "its pods are being stopped, though not by Rackwise")
    if gang.state is State.RUNNING:
        pods, nodes = sum(seat.count for seat in gang.seats), {s.node for s in gang.seats if s.node}
        where = f" with {counted(pods, 'pod')} on {counted(len(nodes), 'node')}" if nodes else ""
        return Reason(Code.RUNNING, f"it runs{where}")
    if standing.finished:
        return Reason(Code.RELEASED, "it was released as done")
    if gang.spec.paused:
        return paused(gang)
    return Reason(Code.NOTHING_TO_PLACE, "it has no pods; give it a pod set, or send its Pods")


def _pending_reason(
    snapshot: Snapshot, gang: Gang, plan: Plan, ahead: Sequence[Gang], trusted: bool
) -> Reason:
    account, mode = snapshot.account(gang), gang.spec.mode
    if plan.outcome is Outcome.PENDING and plan.reason.code not in TRANSIENT:
        return plan.reason  # Its turn would not help it.
    rivals = [other for other in ahead if other.spec.mode is mode and not other.spec.paused]
    if rivals and account and account.queue.strict_fifo and mode is not Mode.CALLER:
        return behind(rivals[0].name, gang.queue)
    if plan.outcome is Outcome.PENDING:
        return plan.reason
    if not trusted and any(not victim.already_leaving for victim in plan.victims):
        message = "it needs victims, and nobody is evicted while a source is out of touch"
        return Reason(Code.SOURCE_STALE, message)
    who = {
        Mode.OBSERVED: "it is only observed, so another scheduler must start it",
        Mode.CALLER: "it waits for its control plane to commit a plan",
        Mode.QUEUED: "the cycle has yet to reach it",
    }[mode]
    return Reason(plan.reason.code, f"{plan.reason.message}; {who}")


def _add_numbers(found: Explanation, snapshot: Snapshot, gang: Gang, now: float) -> None:
    ask = make_demand(gang)
    if admission_blocker(snapshot, ask):
        return
    planner = Planner(snapshot, ask, Strategy.BEST_FIT, now)
    counts, account = planner.least(), planner.menu.account
    _, request, charges = most_hopeful(
        planner.requests(counts), planner.menu, counts, planner.effort
    )
    for short in shortages(snapshot, account, charges):
        assert account
        needed, others = charges[short.pool], borrowers(snapshot, account, short)
        available = max(0, needed - short.missing)
        found.shortages.append(Short(short.account.name, short.pool, needed, available, others))
    if request and snapshot.fleet.names:
        found.filters = removed_by_filters(request, hardest_shape(request), snapshot.fleet.by_name)
    idle = [0] * len(ask.dials)
    found.largest_fit, _ = grown(ask, idle, None, planner.fit, planner.effort)
