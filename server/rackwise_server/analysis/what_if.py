"""Plays out a drain or other changes on a scratch copy, with the real lifecycle and cycle.

First the gangs on lost nodes are repaired, shrunk or evicted. Then the cycle runs. This module
plays the control plane, and has every victim leave at once and wait again.
"""

from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import DRAINED
from ..lifecycle.commit import adopt
from ..lifecycle.repair import repair_or_evict
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Admission, DecisionKind, Eviction, Outcome, Plan, State
from ..model.objects import Kind, Node, Object, Workload
from ..model.reasons import Code, Reason
from ..model.values import counted
from ..planner.repair import failed_nodes
from ..state.gang import Gang, with_allocations
from .control_plane import stop_leaving_pods
from .drained import DrainedPod, drained_pods
from .dry_run import DryRun

MOST_PLANS = 500
"""For the gangs on lost nodes; in the cycle; and for those asked about that it did not reach."""
_FEWEST_PLANS = 20
_CYCLE_WORK = 5_000_000
"""In nodes looked at. Choosing among the queues costs about as much as 20 for each."""


class Effects(Struct):
    """What would become of the workloads. Each is in one list at most, with its last plan."""

    displaced: list[Plan] = []
    started: list[Plan] = []
    waiting: list[Plan] = []
    truncated: bool = False
    drained_pods: list[DrainedPod] = []


def what_if(
    txn: Transaction, drained: Collection[str], changes: Sequence[Object | Delete]
) -> Effects:
    lost, before = {*drained, *(c.name for c in changes if _fails_node(c))}, txn.snapshot
    names = {*before.unlocated, *(name for node in lost for name in before.gangs_on.get(node, ()))}
    located = (with_allocations(g, before.located(g)) for g in map(before.gangs.__getitem__, names))
    hit = [gang for gang in located if any(a.node in lost for a in gang.staying())]
    hit.sort(key=lambda gang: (-gang.priority, gang.name))
    for gang in hit[:MOST_PLANS]:
        if not (gang.standing.admission or gang.standing.finished):  # So that it can be repaired.
            with txn.one_update(replace(gang.spec, running=None)):
                adopt(txn, gang)
    txn.apply(changes)
    nodes = filter(None, map(txn.snapshot.node, sorted(drained)))
    txn.apply([replace(node, cordoned=True, taints=(*node.taints, DRAINED)) for node in nodes])
    play = _Play(txn)
    for gang in hit[:MOST_PLANS]:
        play.vacate(gang.name, lost)
    effects = play.run([change.name for change in changes if isinstance(change, Workload)])
    effects.truncated |= len(hit) > MOST_PLANS
    effects.drained_pods = drained_pods(before, lost) if lost else []
    return effects


def _fails_node(change: Object | Delete) -> bool:
    return change.kind is Kind.NODE and not (isinstance(change, Node) and change.ready)


class _Play:
    """A dry run, and what has befallen the work that was running."""

    def __init__(self, txn: Transaction) -> None:
        self._txn, self._cycle, self._obeyed = txn, DryRun(txn.snapshot), 0
        self._repaired: dict[str, Plan] = {}
        self._stopped: dict[str, str] = {}
        """Those that have lost pods, and why."""

    def vacate(self, name: str, lost: set[str]) -> None:
        gang = self._txn.snapshot.gangs.get(name)
        failed = failed_nodes(self._txn.snapshot, gang, lost) if gang else ()
        if not (gang and gang.standing.admission and failed):
            return
        if isinstance(result := repair_or_evict(self._txn, gang, failed), Plan):
            self._repaired[name] = result
        elif (eviction := self._txn.standing(gang).eviction) and eviction.whole:
            self._stopped[name] = "it must restart whole"
        else:
            pods = sum(a.count for a in gang.allocations if a.node in failed)
            self._stopped[name] = f"it goes on without {counted(pods, 'pod')}"
        stop_leaving_pods(self._txn, name)

    def run(self, asked_about: Sequence[str]) -> Effects:
        txn, cycle = self._txn, self._cycle
        cost = len(txn.snapshot.fleet.names) + 20 * len(txn.snapshot.queues) + 1
        most = min(max(_CYCLE_WORK // cost, _FEWEST_PLANS), MOST_PLANS)
        while not (cut := cycle.attempts >= most or self._is_half_spent()):
            if not cycle.run(txn, 1) | self._obey():
                break
        # However long the queues are, what was asked about and what was stopped get an answer.
        for name in [*dict.fromkeys([*asked_about, *self._stopped])][:MOST_PLANS] if cut else ():
            cycle.run(txn, 0)
            if name not in cycle.results and name in cycle.pending:
                cycle.try_gang(txn, txn.snapshot.gangs[name])
                self._obey()
        waiting = sorted((g for g in txn.snapshot.gangs.values() if g.waiting), key=Gang.position)
        untried = [gang.name for gang in waiting if gang.name not in cycle.results]
        truncated = bool(cut and untried) or len(untried) > most
        return self._effects([] if cut else untried[:most], truncated)

    def _is_half_spent(self) -> bool:
        """The other half of the call's steps is kept for the workloads that must be answered."""
        call = self._txn.plan_options.call
        return call is not None and call.steps < call.total // 2

    def _obey(self) -> bool:
        """Has the victims of new decisions and plans leave. Returns whether there were any."""
        txn, results, victims = self._txn, self._cycle.results, []
        for decision in txn.decisions[self._obeyed :]:
            name, record, reason = decision.workload, decision.record, decision.reason
            if decision.kind is DecisionKind.EVICTING and isinstance(record, Eviction):
                victims.append(name)
                if record.preemptor:
                    what = "it is" if record.whole else "some of its pods are"
                    self._stopped[name] = f"{what} evicted for {record.preemptor}"
                    results.pop(name, None)
            elif decision.kind is DecisionKind.HELD:
                victims += getattr(record, "victims", ())
            elif reason.code is Code.FITS and not self._cycle.has_plan(name):
                assert isinstance(record, Admission)  # It had a hold, whose victims have gone.
                results[name] = Plan(name, decision.uid, Outcome.PLACED, reason, record.assignments)
        self._obeyed = len(txn.decisions)
        for name in dict.fromkeys(victims):
            stop_leaving_pods(self._txn, name)
        return bool(victims)

    def _effects(self, untried: Sequence[str], truncated: bool) -> Effects:
        txn, effects = self._txn, Effects(truncated=truncated)
        for name in dict.fromkeys(
            [*self._repaired, *self._cycle.results, *self._stopped, *untried]
        ):
            if name in self._repaired and name not in self._stopped:
                effects.displaced.append(self._repaired[name])
                continue
            plan, before = (
                self._cycle.plan_for(txn, txn.snapshot.gangs[name]),
                txn.base.gangs.get(name),
            )
            spent = plan.reason.code is Code.NOTHING_TO_PLACE
            if why := self._stopped.get(name):
                message = why if spent else f"{why}: {plan.reason.message}"
                plan = replace(plan, reason=Reason(plan.reason.code, message))
            if why and before and before.charges:
                effects.displaced.append(plan)
            elif plan.outcome is not Outcome.PENDING:
                effects.started.append(plan)
            elif not spent and not (before and before.state is State.EVICTING):
                effects.waiting.append(plan)
        return effects
