"""The one way that a plan becomes a decision: rechecked against the present, and applied whole."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ..model.changes import Cursor
from ..model.decisions import (
    Admission,
    Assignment,
    Eviction,
    Hold,
    Outcome,
    Plan,
    Proposal,
    Standing,
)
from ..model.objects import Mode, Workload
from ..model.reasons import Code, ConflictError, Reason, RefusedError
from ..model.values import EMPTY, FrozenMap, Labels, Resources, digest_of
from ..placement.demand import ranked_allocations
from ..planner.passing_limits import as_seen_by
from ..state.allocation import Allocation, joined, ranks_of, run_lengths
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .check_placement import check_placement
from .check_room import check_room, require_unreserved
from .preemption_history import record_preemption
from .transaction import COMMITTED, Transaction, dated
from .transitions import ADMIT, END_HOLD, EVICT, HOLD

SOURCE_STALE = Reason(
    Code.SOURCE_STALE, "it needs victims, and nobody is evicted while a source is out of touch"
)


def digest(spec: Workload) -> str:
    return digest_of(spec.scheduling_key())


def spec_as_stored(snapshot: Snapshot, spec: Workload, now: float) -> Workload:
    """A workload that came with a request, as it would be stored."""
    stored = snapshot.gangs.get(spec.name)
    if stored and spec.uid in ("", stored.spec.uid):
        was = stored.spec
        generation, running = max(spec.generation, was.generation), spec.running or was.running
        spec = replace(spec, uid=was.uid, generation=generation, source=was.source, running=running)
    return dated(snapshot, spec, now)


def commit(txn: Transaction, proposal: Proposal, bind_within: float | None = None) -> Standing:
    """Commits a caller's plan, or raises and changes nothing."""
    plan, stored = proposal.plan, txn.snapshot.gangs.get(proposal.plan.workload)
    if plan.outcome is Outcome.PENDING:
        raise RefusedError(Code.INVALID, "a pending plan has nothing to commit", "plan.outcome")
    if proposal.spec:
        spec = spec_as_stored(txn.snapshot, proposal.spec, txn.now)
        spec = replace(spec, source=spec.source or COMMITTED)
        if stored and stored.spec.uid != spec.uid and (stored.allocations or stored.standing.hold):
            other = f"another {spec.name}, with uid {stored.spec.uid!r},"
            raise ConflictError(Code.ALREADY_DECIDED, f"{other} is running; delete it first")
        gang = txn.snapshot.gang_for(spec)
    elif stored is None or stored.spec.uid != plan.uid:
        raise ConflictError(Code.DELETED, f"{plan.workload} has been deleted or replaced")
    elif proposal.spec_digest not in ("", digest(stored.spec)):
        raise ConflictError(Code.SPEC_CHANGED, f"{plan.workload} has changed; plan again")
    else:
        gang = stored
    if gang.spec.mode is Mode.OBSERVED:
        message = f"{gang.name} is only observed; set its mode to CALLER to admit it"
        raise RefusedError(Code.WRONG_MODE, message, "plan.workload")
    if gang.spec.mode is Mode.QUEUED:
        message = f"{gang.name} is queued, so the cycle admits it; set its mode to CALLER to commit"
        raise RefusedError(Code.WRONG_MODE, message, "plan.workload")
    apply_plan(txn, gang, plan, bind_within)
    return txn.standing(gang)


def apply_plan(txn: Transaction, gang: Gang, plan: Plan, bind_within: float | None = None) -> None:
    """Rechecks the plan and carries it out, in one state update. The gang need not be stored."""
    snapshot, gang = as_seen_by(txn.snapshot, gang, txn.now, waits=plan.outcome is Outcome.PREEMPT)
    checked = check_placement(snapshot, gang, plan.assignments)
    require_unreserved(
        snapshot, snapshot.backfill.reservations if snapshot.backfill else (), checked
    )
    needs = check_room(checked, plan, txn.now)
    if needs.evictions and not txn.trusted:
        raise ConflictError(SOURCE_STALE.code, SOURCE_STALE.message)
    victims = [candidates[0].gang for _, candidates in needs.evictions]
    cursor = [] if plan.next_cursor is None else [Cursor(plan.next_cursor)]
    with txn.one_update(gang.spec, *cursor):
        record_preemption(txn, gang, [*(h for h in needs.displaced if h.is_preempting), *victims])
        for holder in needs.displaced:
            end_hold(txn, holder, hold_taken_by(gang))
        for victim, candidates in needs.evictions:
            gone = None if candidates[0].whole else [c.allocations[0] for c in candidates]
            evict(txn, candidates[0].gang, gone, victim.reason, gang.name)
        if waits_for := tuple(sorted({other.name for other in (*victims, *needs.awaited)})):
            terms = waits_for, txn.now + snapshot.policy.hold_timeout, False, bind_within
            hold = Hold(txn.new_id(), gang.queue, checked.assignments, *terms)
            txn.decide(HOLD, gang, plan.reason, hold)
        else:
            admit(txn, gang, checked.assignments, plan.reason, bind_within)
    # A spec that came with the plan is no change since the plan.
    txn.unreconciled[gang.name] = txn.snapshot.gangs[gang.name]


def hold_taken_by(gang: Gang) -> Reason:
    return Reason(Code.HOLD_TAKEN, f"{gang.name} has more right to the room")


def end_hold(txn: Transaction, gang: Gang, reason: Reason) -> None:
    """Ends its hold, if it has one."""
    if hold := (standing := txn.standing(gang)).hold:
        stolen = reason.code in (Code.ROOM_TAKEN, Code.QUOTA_TAKEN) and not hold.gathering
        # Overruns need no other grounds to be evicted, so only this count ends a run of them.
        stolen |= any(_overran_for(txn.snapshot.gangs.get(name), gang) for name in hold.victims)
        attempts = standing.preemption_attempts + stolen
        txn.decide(END_HOLD, gang, reason, hold, preemption_attempts=attempts)


def _overran_for(victim: Gang | None, booked: Gang) -> bool:
    """Whether the victim was last evicted for overrunning into this gang's booking."""
    order = victim and (victim.standing.eviction or victim.standing.last_eviction)
    return bool(order and order.reason.code is Code.OVERRAN and order.preemptor == booked.name)


def admit(
    txn: Transaction,
    gang: Gang,
    assignments: Sequence[Assignment],
    reason: Reason,
    bind_within: float | None = None,
) -> None:
    """Adds the assignments to the workload's admission, or makes one of them."""
    if admission := txn.standing(gang).admission:
        admission = replace(admission, assignments=(*admission.assignments, *assignments))
    else:
        started = gang.started if gang.charges else txn.now
        deadline = None if bind_within is None else txn.now + bind_within
        admission = Admission(txn.new_id(), gang.queue, tuple(assignments), started, deadline)
    txn.decide(ADMIT, gang, reason, admission)


def adopt(txn: Transaction, gang: Gang) -> None:
    """Makes an admission of the room that the gang's pods already have."""
    alike: dict[tuple[str, Resources, Labels], list[Allocation]] = defaultdict(list)
    for one in (one for a in ranked_allocations(gang) if not a.leaving for one in a.singly()):
        alike[one.pod_set, one.requests, one.flavors or gang.charged_flavors()].append(one)
    assignments = []
    for shape, pods in alike.items():
        pods.sort(key=lambda one: one.ranks[0])
        names = () if gang.spec.pod_sets else tuple(one.pod.name for one in pods if one.pod)
        where, ranks = run_lengths([one.node for one in pods]), tuple(one.ranks[0] for one in pods)
        shares = [share.names for one in pods if (share := one.presence()[1]) and share.names]
        known = len(shares) == len(pods) and len(set(map(len, shares))) == 1
        assignments.append(Assignment(*shape, *where, ranks, names, tuple(shares) if known else ()))
    admit(txn, gang, assignments, Reason(Code.RUNNING, "its pods were found running"))


def evict(
    txn: Transaction,
    gang: Gang,
    some: Sequence[Allocation] | None,
    reason: Reason,
    preemptor: str = "",
) -> None:
    """Orders some of its pods to go, or with None all. An open order is folded in."""
    earlier = txn.standing(gang).eviction
    pods = {a.pod.name: a.pod.uid for a in (gang.allocations if some is None else some) if a.pod}
    ranks = EMPTY if some is None else joined(ranks_of(some), earlier.ranks if earlier else EMPTY)
    named = FrozenMap(sorted((pods | earlier.pods if earlier else pods).items()))
    whole = some is None or bool(earlier and earlier.whole)
    eviction = Eviction(txn.new_id(), whole, named, ranks, preemptor, reason, txn.now)
    txn.decide(EVICT, gang, reason, eviction)
    if whole:
        end_hold(txn, gang, reason)
