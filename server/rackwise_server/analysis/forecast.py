"""When each waiting workload starts, if nothing else arrives; or why that is not known."""

from collections.abc import Callable, Hashable, Sequence
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from ..cycle.order import waiting_by_queue
from ..cycle.pending import behind, equivalence_key, is_strict
from ..lifecycle.transaction import Transaction
from ..model.decisions import DomainRef, State
from ..model.objects import Kind, Mode
from ..model.reasons import TRANSIENT, Code, Reason
from ..model.values import listed, show_time
from ..planner.admission import paused
from ..planner.backfill import describe, is_entitled
from ..planner.plan import find_plan
from ..planner.unschedulable import Unschedulable
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from .explain import standing_reason
from .play_forward import Play, Start

MOST_STEPS = 10_000
"""The work of so many plans, in one run forward."""
_MOST_DIAGNOSED = 200
_GIVE_LIMITS = "give that work a time_limit, or its queue a default_time_limit"


class Forecast(Struct, frozen=True):
    """See Forecast in the protos."""

    workload: str
    reason: Reason
    start_by: float = inf
    expected_start: float = inf
    booked: bool = False
    waits_for: Sequence[str] = ()
    span: DomainRef | None = None


def is_waiting(gang: Gang) -> bool:
    """Whether it has yet to start, or will have to again once it has left."""
    eviction = gang.standing.eviction
    return bool(gang.waiting and not gang.charges) or bool(eviction and eviction.whole)


def forecast_starts(
    txn: Transaction, names: Sequence[str], time_used: Callable[[], float] = float
) -> list[Forecast]:
    """A forecast for each of these stored workloads. It stops once `time_used` has reached 1."""
    present, now = txn.snapshot, txn.now
    wanted = [name for name in names if is_waiting(present.gangs[name])]
    _hand_to_the_cycle(txn)

    def play(until: float, *, estimates: bool) -> tuple[Play, bool]:
        copy = Transaction(txn.snapshot, now)
        copy.plan_options = txn.plan_options
        run = Play(copy, wanted, estimates=estimates)
        return run, run.run(MOST_STEPS, lambda: time_used() >= until)

    has_estimates = any(gang.spec.expected_duration < inf for gang in present.gangs.values())
    latest, is_whole = likely, _ = play(0.45 if has_estimates else 0.9, estimates=False)
    if has_estimates:
        likely, is_whole = play(0.9, estimates=True)
    unknown, found = _Unknown(likely.txn, is_whole, time_used), []
    for gang in map(present.gangs.__getitem__, names):
        if not is_waiting(gang):
            found.append(Forecast(gang.name, standing_reason(present, gang)))
        elif starts := [s for run in (latest, likely) if (s := run.starts.get(gang.name))]:
            bound = latest.starts.get(gang.name)
            found.append(_known(present, gang, now, bound, min(starts, key=lambda s: s.time)))
        elif gang.booked:
            times = (max(now, gang.start_by),) * 2
            found.append(Forecast(gang.name, standing_reason(present, gang), *times, booked=True))
        elif gang.name not in likely.txn.snapshot.gangs:
            why = f"it cannot start before its end_time, {show_time(gang.spec.end_time)}"
            found.append(Forecast(gang.name, Reason(Code.DELETED, why)))
        else:
            found.append(unknown.forecast(gang.name))
    return found


def _hand_to_the_cycle(txn: Transaction) -> None:
    """Has the cycle stand in for other schedulers, and takes all admitted pods to be bound."""
    others = (g for g in txn.snapshot.gangs.values() if g.spec.mode is not Mode.QUEUED)
    txn.apply([replace(g.spec, mode=Mode.QUEUED, source="") for g in others if is_waiting(g)])
    with txn.one_update():
        for gang in txn.snapshot.among(txn.snapshot.unbound):
            if admission := gang.standing.admission:
                txn.amend(gang, admission=replace(admission, bind_deadline=None))


def _known(
    snapshot: Snapshot, gang: Gang, now: float, bound: Start | None, start: Start
) -> Forecast:
    reservations = snapshot.objects[Kind.RESERVATION].values()
    against = (r for r in reservations if not is_entitled(r, snapshot.queue_of(gang)))
    over = sorted((r for r in against if r.end_time == start.time), key=lambda r: r.name)
    if start.evicted:
        code, why = Code.WAITING_FOR_VICTIMS, f"it starts once {listed(start.evicted)} made way"
    elif start.time <= now:
        code, why = Code.FITS, "it can start now"
    elif over:
        code, why = Code.RESERVED, f"it waits for the end of {describe(over[0])}"
    elif start.ended:
        code = Code.NO_ROOM if start.on_its_nodes or not gang.queue else Code.QUOTA_SHORT
        why = f"it waits for {listed(start.ended)} to end"
    else:
        code, why = Code.NO_ROOM, "it waits for its turn"
    is_ours = gang.spec.mode is Mode.QUEUED
    if not is_ours:
        why += "; that is a guess, since the cycle is not what starts it"
    is_booked = bool(gang.booked and bound and bound.time <= max(now, gang.start_by))
    tree = snapshot.forest.default()
    at = tree.positions([snapshot.node_ids[node] for node in start.nodes])
    span = tree.domains[tree.common_ancestor(at.tolist())].path if (at >= 0).all() else ()
    return Forecast(
        gang.name,
        Reason(Code.BOOKED if is_booked else code, why),
        bound.time if bound and is_ours else inf,
        start.time,
        is_booked,
        start.evicted or (() if over else start.ended),
        DomainRef(tree.name, span),
    )


class _Unknown:
    """Says why a workload had not started when a run forward came to its end."""

    def __init__(self, txn: Transaction, is_whole: bool, time_used: Callable[[], float]) -> None:
        self._txn, self._is_whole, self._time_used = txn, is_whole, time_used
        self._lines = waiting_by_queue(txn.snapshot)
        self._reasons: dict[Hashable, Reason | None] = {}

    def forecast(self, name: str) -> Forecast:
        snapshot = self._txn.snapshot
        gang = snapshot.gangs.get(name)
        reason = self._reason(gang) if gang and gang.state is not State.RUNNING else None
        if reason and reason.code not in (*TRANSIENT, Code.BEHIND_IN_QUEUE):
            return Forecast(name, reason)
        if not self._is_whole:
            why = f"it does not start by {show_time(self._txn.now)}, which is as far as it looked"
            return Forecast(name, Reason(Code.TOO_FAR_AHEAD, why))
        if reason and reason.code in (Code.RESERVED, Code.BEHIND_IN_QUEUE):
            return Forecast(name, reason)
        near = {a.node for a in gang.held.allocations} if gang else ()
        names = {other for node in near for other in snapshot.gangs_on[node]} - {name}
        waits_for = sorted(other for other in names if snapshot.gangs[other].charges)[:5]
        examples = (
            map(snapshot.gangs.__getitem__, waits_for) if waits_for else snapshot.all_running()
        )
        if (example := next(examples, None)) is None:
            why = (
                "it would not start even once all that runs has ended; `explain` says what it lacks"
            )
        else:
            has_limit = latest_end(snapshot.queues, example, 0.0) < inf
            mend = "that has overrun its limit" if has_limit else _GIVE_LIMITS
            such_as = f", such as {example.name}" if waits_for else ""
            why = f"it waits for work with no known end{such_as}; {mend}"
        return Forecast(name, Reason(Code.END_UNKNOWN, why), waits_for=waits_for)

    def _reason(self, gang: Gang) -> Reason | None:
        """None if it only lacks room or quota."""
        txn, line = self._txn, self._lines.get(gang.queue_key, [])
        if gang.spec.paused:
            return paused(gang)
        key = gang.queue_key, equivalence_key(gang)
        may_diagnose = len(self._reasons) < _MOST_DIAGNOSED and self._time_used() < 1
        if may_diagnose and key not in self._reasons:
            self._reasons[key] = self._lasting_cause(gang)
        first = next((other for other in line if not other.spec.paused), gang)
        if first is not gang and is_strict(txn.snapshot, gang.queue):
            return self._reasons.get(key) or behind(first.name, gang.queue)
        return self._reasons.get(key)

    def _lasting_cause(self, gang: Gang) -> Reason | None:
        snapshot = self._txn.snapshot
        found = find_plan(snapshot, gang, replace(self._txn.plan_options, victims=False))
        if isinstance(found, Unschedulable) and (
            found.code is Code.RESERVED or not found.transient
        ):
            return found.reason()
        return None
