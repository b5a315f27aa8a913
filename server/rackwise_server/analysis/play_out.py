"""Plays a scratch copy forward with the real lifecycle and cycle, until it rests.

This module plays the control plane, and has every victim leave at once and wait again.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..lifecycle.repair import repair_or_evict
from ..lifecycle.transaction import Transaction
from ..model.decisions import Admission, DecisionKind, Eviction, Outcome, Plan, State
from ..model.reasons import Code, Reason
from ..model.values import counted
from ..planner.repair import failed_nodes
from ..state.gang import Gang
from .control_plane import stop_leaving_pods
from .dry_run import DryRun

MOST_PLANS = 500
"""For the gangs on lost nodes; in the cycle; and for those asked about that it did not reach."""
_FEWEST_PLANS = 20
_CYCLE_WORK = 5_000_000
"""In nodes looked at. Choosing among the queues costs about as much as 20 for each."""


class Fates(Struct):
    """What would become of the workloads. Each is in one list at most, with its last plan."""

    displaced: list[Plan] = []
    started: list[Plan] = []
    waiting: list[Plan] = []
    preemptors: dict[str, str] = {}
    """For each victim, whom it made way for."""
    truncated: bool = False


class PlayOut:
    """A dry run, and what has befallen the work that was running."""

    def __init__(self, txn: Transaction) -> None:
        self._txn, self._cycle, self._obeyed = txn, DryRun(txn.snapshot), 0
        self._repaired: dict[str, Plan] = {}
        self._stopped: dict[str, str] = {}
        """Those that have lost pods, and why."""
        self._preemptors: dict[str, str] = {}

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

    def run(self, asked_about: Sequence[str], *, explains: bool = True) -> Fates:
        """Unless it `explains`, it leaves out those that wait, whose reasons cost a search each."""
        txn, cycle, call = self._txn, self._cycle, self._txn.plan_options.call
        # The other half of the steps that are left is for the workloads that must be answered.
        reserve = call.steps // 2 if call else 0
        cost = len(txn.snapshot.fleet.names) + 20 * len(txn.snapshot.queues) + 1
        most = min(max(_CYCLE_WORK // cost, _FEWEST_PLANS), MOST_PLANS)
        while not (cut := cycle.attempts >= most or bool(call and call.steps < reserve)):
            if not cycle.run(txn, 1) | self._obey():
                break
        # However long the queues are, what was asked about and what was stopped get an answer.
        for name in [*dict.fromkeys([*asked_about, *self._stopped])][:MOST_PLANS] if cut else ():
            cycle.run(txn, 0)
            if name not in cycle.results and name in cycle.pending:
                cycle.try_gang(txn, txn.snapshot.gangs[name])
                self._obey()
        if not explains:
            cycle.results = {n: r for n, r in cycle.results.items() if isinstance(r, Plan)}
            return self._fates([], cut)
        waiting = sorted((g for g in txn.snapshot.gangs.values() if g.waiting), key=Gang.position)
        untried = [gang.name for gang in waiting if gang.name not in cycle.results]
        truncated = bool(cut and untried) or len(untried) > most
        asked = set(untried).intersection(asked_about[:MOST_PLANS])
        return self._fates([*sorted(asked), *([] if cut else untried[:most])], truncated)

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
                    self._preemptors[name] = record.preemptor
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

    def _fates(self, untried: Sequence[str], truncated: bool) -> Fates:
        txn, fates = self._txn, Fates(preemptors=self._preemptors, truncated=truncated)
        for name in dict.fromkeys(
            [*self._repaired, *self._cycle.results, *self._stopped, *untried]
        ):
            if name in self._repaired and name not in self._stopped:
                fates.displaced.append(self._repaired[name])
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
                fates.displaced.append(plan)
            elif plan.outcome is not Outcome.PENDING:
                fates.started.append(plan)
            elif not spent and not (before and before.state is State.EVICTING):
                fates.waiting.append(plan)
        return fates
