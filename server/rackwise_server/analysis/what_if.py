"""Plays out a drain or other changes on a scratch copy. Victims are taken to leave at once.

First the gangs on lost nodes are repaired, shrunk or stopped. Then all who wait are planned in the
cycle's order, and last those who were evicted on the way look for room elsewhere.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, zip_longest

from ..cycle.order import waiting_by_queue
from ..lifecycle.commit import ranks_of
from ..lifecycle.holds import review_hold
from ..lifecycle.release import finish_eviction
from ..lifecycle.repair import can_shed, failed_nodes, plan_repair
from ..lifecycle.transaction import Transaction
from ..model.changes import Change, Delete
from ..model.decisions import Assignment, Outcome, Plan, Standing
from ..model.objects import Kind, Node, Object, Pod, ReportedSeats, Workload
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, counted
from ..planner.diagnose_room import DRAINED
from ..state.gang import Allocation, Gang, allocations_of, without_ranks
from ..state.snapshot import Snapshot
from .dry_run import plan_and_suppose, plan_waiting

MOST_PLANS = 500
"""In each of the three steps."""
_FEWEST_PLANS = 20
_QUEUE_WORK = 5_000_000
"""In nodes looked at. Choosing among the queues costs about as much as 20 for each."""


@dataclass(slots=True)
class Forecast:
    """A workload has at most one plan in each list, and that is its last."""

    displaced: list[Plan] = field(default_factory=list)
    started: list[Plan] = field(default_factory=list)
    waiting: list[Plan] = field(default_factory=list)
    truncated: bool = False


def what_if(
    snapshot: Snapshot, drained: Collection[str], changes: Sequence[Object | Delete], now: float
) -> Forecast:
    play = _Play(Transaction(snapshot, now))
    lost = {*drained, *(change.name for change in changes if _fails_node(change))}
    _pin_vague_seats(play.txn, lost)
    play.txn.apply(changes)
    nodes = (play.txn.snapshot.node(name) for name in sorted(drained))
    play.txn.apply([replace(n, cordoned=True, taints=(*n.taints, DRAINED)) for n in nodes if n])
    play.vacate(lost)
    play.run_queues([change.name for change in changes if isinstance(change, Workload)])
    forecast = Forecast(list(play.displaced.values()), truncated=play.truncated)
    for plan in play.others.values():
        if plan.reason.code is not Code.NOTHING_TO_PLACE:
            (forecast.waiting if plan.outcome is Outcome.PENDING else forecast.started).append(plan)
    return forecast


@dataclass(slots=True)
class _Play:
    txn: Transaction
    displaced: dict[str, Plan] = field(default_factory=dict)
    others: dict[str, Plan] = field(default_factory=dict)
    stopped: dict[str, str] = field(default_factory=dict)
    """Those that have lost pods and are yet to be planned again, and why."""
    truncated: bool = False

    def vacate(self, lost: set[str]) -> None:
        txn, before = self.txn, self.txn.snapshot
        on_them = {before.gangs[name] for node in lost for name in before.gangs_on.get(node, ())}
        hit = [gang for gang in on_them if failed_nodes(before, gang, lost) & lost]
        hit.sort(key=lambda gang: (-gang.priority, gang.name))
        self.truncated |= len(hit) > MOST_PLANS
        for gang in hit[:MOST_PLANS]:
            failed = failed_nodes(txn.snapshot, gang, lost)
            plan = plan_repair(txn.snapshot, gang, failed)
            if plan.outcome is not Outcome.PENDING:
                _reseat(txn, gang, failed, plan.assignments)
                self.displaced[gang.name] = plan
            elif can_shed(gang, failed):
                _reseat(txn, gang, failed, ())
                pods = sum(seat.count for seat in gang.seats if seat.node in failed)
                self.stopped[gang.name] = f"it goes on without {counted(pods, 'pod')}"
            else:
                _stop(txn, gang)
                self.stopped[gang.name] = "it must restart whole"

    def run_queues(self, asked_about: Sequence[str]) -> None:
        snapshot, done = self.txn.snapshot, 0
        cost = len(snapshot.fleet.names) + 20 * len(waiting_by_queue(snapshot)) + 1
        most = min(max(_QUEUE_WORK // cost, _FEWEST_PLANS), MOST_PLANS)
        for plan in islice(plan_waiting(self.txn), most):
            self._record(plan)
            done += 1
        gangs = self.txn.snapshot.gangs
        seen = self.others.keys() | self.displaced.keys() | self.stopped.keys()
        unreached = {name for name, gang in gangs.items() if gang.waiting and name not in seen}
        self.truncated |= done == most and bool(unreached)
        # However long the queues are, what was asked about gets its answer.
        for name in [name for name in dict.fromkeys(asked_about) if name in unreached][:MOST_PLANS]:
            self._record(plan_and_suppose(self.txn, self.txn.snapshot.gangs[name], victims=True))
        for name in list(self.stopped)[:MOST_PLANS]:
            self._record(plan_and_suppose(self.txn, self.txn.snapshot.gangs[name], victims=False))
        self.truncated |= bool(self.stopped)

    def _record(self, plan: Plan) -> None:
        name = plan.workload
        if why := self.stopped.pop(name, ""):
            self.others.pop(name, None)
            is_spent = plan.reason.code is Code.NOTHING_TO_PLACE
            message = why if is_spent else f"{why}: {plan.reason.message}"
            plan = replace(plan, reason=Reason(plan.reason.code, message))
        before = self.txn.base.gangs.get(name)
        (self.displaced if why and before and before.charges else self.others)[name] = plan
        self.stopped |= _let_victims_go(self.txn, plan)


def _fails_node(change: Change) -> bool:
    if isinstance(change, Delete):
        return change.kind is Kind.NODE
    return isinstance(change, Node) and not change.ready


def _reporting(gang: Gang, seats: Iterable[Allocation]) -> Workload:
    assert gang.report
    given = (
        ReportedSeats(s.pod_set, s.count, s.node, EMPTY if s.node else s.within) for s in seats
    )
    return replace(gang.spec, running=replace(gang.report, seats=tuple(given)))


def _pin_vague_seats(txn: Transaction, lost: set[str]) -> None:
    """Seats that are known only by their domain are lost with the nodes that they count against."""
    snapshot = txn.snapshot
    settled = ((gang, snapshot.seats(gang)) for gang in snapshot.among(snapshot.vague))
    txn.apply([_reporting(g, seats) for g, seats in settled if any(s.node in lost for s in seats)])


def _reseat(txn: Transaction, gang: Gang, failed: set[str], new: Sequence[Assignment]) -> None:
    """Moves the lost seats and their pods to the new ones, whoever it was that admitted them."""
    lost = [seat for seat in gang.seats if seat.node in failed and not seat.leaving]
    named: dict[str, str] = {}
    unnamed: dict[str, list[str]] = defaultdict(list)
    for assignment in new:
        for name, node in zip_longest(assignment.pods, assignment.node_of_each()):
            if name:
                named[name] = node
            else:
                unnamed[assignment.pod_set].append(node)

    def new_node(pod: Pod, pod_set: str) -> str:
        return named.get(pod.name) or (unnamed[pod_set].pop() if unnamed[pod_set] else "")

    changes: list[Change] = [replace(s.pod, node=new_node(s.pod, s.pod_set)) for s in lost if s.pod]
    if admission := gang.standing.admission:
        kept = without_ranks(admission.assignments, ranks_of(lost))
        admission = replace(admission, assignments=(*kept, *new))
        changes.append(replace(gang.standing, admission=admission))
    elif gang.report and gang.report.seats:
        seats = [seat for seat in gang.seats if seat.ranks and seat.node not in failed]
        changes.append(
            _reporting(gang, sorted(seats + allocations_of(new), key=lambda s: s.ranks[0]))
        )
    txn.apply(changes)


def _unbound(pods: Iterable[Pod]) -> list[Change]:
    return [
        Delete(Kind.POD, pod.name) if pod.terminating else replace(pod, node="")
        for pod in pods
        if pod.node
    ]


def _stop(txn: Transaction, gang: Gang) -> None:
    txn.apply([*_unbound(gang.pods), replace(gang.spec, running=None), Standing(gang.name)])


def _let_victims_go(txn: Transaction, plan: Plan) -> dict[str, str]:
    stopped = {}
    for victim in plan.victims:
        gang = txn.snapshot.gangs[victim.workload]
        if not gang.charges:
            _stop(txn, gang)
        else:
            txn.apply(_unbound([seat.pod for seat in gang.seats if seat.pod and seat.leaving]))
            if gang.standing.eviction:
                finish_eviction(txn, gang.name)
        if not victim.already_leaving:
            what = "it is" if victim.whole else "some of its pods are"
            stopped[gang.name] = f"{what} evicted for {plan.workload}"
    if plan.victims and (holder := txn.snapshot.gangs[plan.workload]).standing.hold:
        review_hold(txn, holder, recheck=False)
    return stopped
