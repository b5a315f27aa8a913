"""Why a workload is where it is, with the numbers."""

from collections.abc import Iterable, Sequence
from math import inf

from msgspec import Struct

from ..cycle.pending import behind, is_queued, is_strict
from ..lifecycle.commit import SOURCE_STALE
from ..lifecycle.holds import still_leaving, waiting_for_victims
from ..lifecycle.preemption_history import plan_with_history
from ..model.decisions import Decision, DecisionKind, Eviction, Outcome, Plan, State
from ..model.objects import Mode
from ..model.reasons import TRANSIENT, Code, Reason
from ..model.values import FlavorResource, counted, listed, show_time
from ..placement.partial_admission import grown
from ..placement.with_rules import demand_in
from ..planner.admission import NO_PODS, admission_blocker, paused
from ..planner.diagnose import borrowers, diagnose
from ..planner.diagnose_room import hardest_shape, removed_by_filters
from ..planner.moves import has_enough_in_all
from ..planner.passing_limits import as_seen_by
from ..planner.plan import Planner, PlanOptions, find_plan, refusal_of
from ..planner.repair import failed_nodes
from ..planner.unschedulable import as_plan
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end

_WHO_STARTS_IT = {
    Mode.OBSERVED: "it is only observed, so another scheduler must start it",
    Mode.CALLER: "it waits for its control plane to commit a plan",
    Mode.QUEUED: "the cycle has yet to reach it",
}


class QuotaShortage(Struct, frozen=True):
    """A queue's limit that the workload would pass, and who borrows under it."""

    queue: str
    key: FlavorResource
    needed: int
    available: int
    borrowers: dict[str, int]


class Explanation(Struct):
    """See ExplainResponse in the protos."""

    state: State
    reason: Reason
    shortages: list[QuotaShortage] = []
    filters: list[tuple[str, int]] = []
    ahead: list[str] = []
    awaited: list[str] = []
    largest_fit: int = 0
    evicted_by: str = ""
    plan: Plan | None = None
    could_defragment: bool = False
    """It lacks only room, and enough is free in all."""


def waiting_reason(
    snapshot: Snapshot, gang: Gang, ahead: Iterable[Gang], options: PlanOptions, *, trusted: bool
) -> Reason | None:
    """Why the cycle does not start the gang's waiting pods. Only a strict queue needs `ahead`."""
    if gang.spec.paused and gang.state is State.PENDING:
        return paused(gang)
    if not is_queued(gang):
        return None
    if gang.standing.hold and gang.is_preempting:
        return waiting_for_victims(snapshot, gang.standing.hold)
    if gang.booked:
        return standing_reason(snapshot, gang)
    return _behind(snapshot, gang, ahead) or _obstacle(_plan(snapshot, gang, options), trusted)


def explain(
    snapshot: Snapshot,
    gang: Gang,
    ahead: Sequence[Gang],
    story: Sequence[Decision],
    options: PlanOptions,
    *,
    trusted: bool,
) -> Explanation:
    """Explains a workload, given the gangs ahead of it in its queue and its recent decisions."""
    standing, found = gang.standing, Explanation(gang.state, standing_reason(snapshot, gang))
    eviction = standing.eviction or standing.last_eviction or _last_eviction(story)
    found.evicted_by = eviction.preemptor if eviction else ""
    found.awaited = still_leaving(snapshot, standing.hold) if standing.hold else []
    code, message = found.reason.code, found.reason.message
    if found.state is State.RUNNING and standing.spared_until > options.now:
        message += f"; {refusal_of(gang.name, standing.refusal)}"
    if gang.waiting:
        found.plan = plan = _plan(snapshot, gang, options)
        found.ahead = [other.name for other in ahead]
        _add_numbers(found, *as_seen_by(snapshot, gang, options.now), options)
        if found.state is State.PENDING:
            # Its turn would not help it past a lasting cause, so that comes first.
            lasting = plan.outcome is Outcome.PENDING and plan.reason.code not in TRANSIENT
            reason = (None if lasting else _behind(snapshot, gang, ahead)) or _obstacle(
                plan, trusted
            )
            code = (reason or plan.reason).code
            fits = f"{plan.reason.message}; {_WHO_STARTS_IT[gang.spec.mode]}"
            message = reason.message if reason else fits
        elif found.state is State.RUNNING:
            message += f"; {gang.waiting} more: {plan.reason.message}"
        elif gang.is_gathering:
            is_patient = plan.outcome is Outcome.PREEMPT and plan.harm
            message += (
                "; it evicts only if that takes longer than its patience"
                if is_patient
                else f": {plan.reason.message}"
            )
    if found.could_defragment and found.state is State.PENDING:
        message += f"; `rackwise defrag --for {gang.name}` shows what could move to make room"
    found.reason = Reason(
        code, message + (_evicted(eviction) if found.state is State.PENDING else "")
    )
    return found


def explain_gone(story: Sequence[Decision]) -> Explanation:
    """Explains a deleted workload. A victim is often deleted just when its owner asks about it."""
    eviction = _last_eviction([d for d in story if d.uid == story[-1].uid])
    reason = Reason(Code.DELETED, f"it no longer exists{_evicted(eviction)}")
    return Explanation(State.FINISHED, reason, evicted_by=eviction.preemptor if eviction else "")


def _plan(snapshot: Snapshot, gang: Gang, options: PlanOptions) -> Plan:
    if gang.spec.mode is Mode.QUEUED:
        return as_plan(gang, plan_with_history(snapshot, gang, options)[0])
    return as_plan(gang, find_plan(snapshot, gang, options))


def _behind(snapshot: Snapshot, gang: Gang, ahead: Iterable[Gang]) -> Reason | None:
    if gang.spec.mode is Mode.CALLER or not is_strict(snapshot, gang.queue):
        return None
    rivals = (g for g in ahead if g.spec.mode is gang.spec.mode and not g.spec.paused)
    return next((behind(rival.name, gang.queue) for rival in rivals), None)


def _obstacle(plan: Plan, trusted: bool) -> Reason | None:
    if plan.outcome is Outcome.PENDING:
        return plan.reason
    evicts = any(not victim.already_leaving for victim in plan.victims)
    return SOURCE_STALE if evicts and not trusted else None


def _last_eviction(story: Sequence[Decision]) -> Eviction | None:
    """The last eviction that was ordered, unless it was refused."""
    kinds = DecisionKind.EVICTING, DecisionKind.EVICTION_REFUSED
    last = next((decision for decision in reversed(story) if decision.kind in kinds), None)
    if last and last.kind is DecisionKind.EVICTING and isinstance(last.record, Eviction):
        return last.record
    return None


def _evicted(eviction: Eviction | None) -> str:
    return f"; it was evicted: {eviction.reason.message}" if eviction else ""


def standing_reason(snapshot: Snapshot, gang: Gang) -> Reason:
    standing = gang.standing
    if standing.eviction:
        return standing.eviction.reason
    if gang.booked:
        return Reason(Code.BOOKED, f"room is booked for it by {show_time(gang.start_by)}")
    if gang.is_gathering:
        return Reason(Code.GATHERING, "room is kept for it as running work ends")
    if standing.hold:
        return waiting_for_victims(snapshot, standing.hold)
    if gang.state is State.EVICTING:
        return Reason(Code.ALREADY_LEAVING, "its pods are being stopped, though not by Rackwise")
    if gang.state is State.RUNNING:
        pods = sum(a.count for a in gang.allocations)
        nodes = {a.node for a in gang.allocations if a.node}
        where = f" with {counted(pods, 'pod')} on {counted(len(nodes), 'node')}" if nodes else ""
        if failed := sorted(failed_nodes(snapshot, gang)):
            gone = f"{listed(failed)} {'is' if len(failed) == 1 else 'are'} deleted or not ready"
            return Reason(Code.RUNNING, f"it is damaged: it ran{where}, but {gone}")
        end = latest_end(snapshot.queues, gang, 0.0)
        limit = f"; its time is up at {show_time(end)}" if end < inf else ""
        return Reason(Code.RUNNING, f"it runs{where}{limit}")
    if standing.finished:
        return Reason(Code.RELEASED, "it was released as done")
    return paused(gang) if gang.spec.paused else NO_PODS


def _add_numbers(found: Explanation, snapshot: Snapshot, gang: Gang, options: PlanOptions) -> None:
    snapshot, demand = demand_in(snapshot, gang)
    if admission_blocker(snapshot, demand):
        return
    if request := (failure := diagnose(snapshot, demand, options.call)).request:
        lacks_room = failure.code in (Code.FRAGMENTED, Code.NO_ROOM) and not failure.shortages
        found.could_defragment = lacks_room and has_enough_in_all(request)
        for short in failure.shortages:
            needed, others = request.charges[short.key], borrowers(request, short)
            amounts = needed, max(0, needed - short.missing)
            found.shortages.append(QuotaShortage(short.queue.name, short.key, *amounts, others))
        if snapshot.fleet.names:
            found.filters = removed_by_filters(
                request, hardest_shape(request), snapshot.fleet.by_name
            )
    planner, none = Planner(snapshot, demand, options), [0] * len(demand.count_ranges)
    found.largest_fit, _ = grown(demand, none, None, planner.fit, planner.budget)
