"""Plans on a scratch transaction, each plan seeing those before it as committed."""

from collections.abc import Sequence
from math import inf

from ..cycle.cycle import Cycle
from ..cycle.order import waiting_by_queue
from ..cycle.pending import behind, is_strict
from ..lifecycle.commit import apply_plan, end_hold
from ..lifecycle.transaction import Transaction
from ..model.decisions import Plan
from ..model.objects import Workload
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import show_time
from ..planner.plan import PlanOptions, find_plan
from ..planner.unschedulable import Unschedulable, as_plan
from ..state.gang import Gang
from ..state.snapshot import Snapshot


class DryRun(Cycle):
    """The cycle over workloads of every mode. Each gets one plan; some book, but none gathers."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.results: dict[str, Plan | Unschedulable] = {}
        """In the order of their first tries."""
        super().__init__(snapshot, sifts=False)

    def has_plan(self, name: str) -> bool:
        return isinstance(self.results.get(name), Plan)

    def enqueue(self, gang: Gang) -> None:
        answered = self.has_plan(gang.name) and not gang.is_preempting
        if gang.waiting and not gang.spec.paused and not answered:
            self.pending.add(gang, apart=True)
        else:
            self.pending.remove(gang.name)

    def repair_next(self, txn: Transaction) -> bool:
        return False

    def try_gang(self, txn: Transaction, gang: Gang) -> None:
        if self.has_plan(gang.name):
            self.sleep(txn, gang, Code.WAITING_FOR_VICTIMS)
            return
        result = self.results[gang.name] = self.start(txn, gang)
        if isinstance(result, Unschedulable):
            self.sleep(txn, gang, result.code)
            if gang.booked and not result.transient:
                end_hold(txn, gang, result.reason())
            if (time := txn.snapshot.gangs[gang.name].start_by) < inf:
                booked = f"room is booked for it by {show_time(time)}"
                self.results[gang.name] = result.noting(lambda: [booked])

    def plan_for(self, txn: Transaction, gang: Gang) -> Plan:
        """The gang's result; or, if the cycle never came to it, what holds it back."""
        if (result := self.results.get(gang.name)) is None:
            first = self.pending.first_in(gang.queue_key) if gang.name in self.pending else None
            if first and first != gang.name and is_strict(txn.snapshot, gang.queue):
                result = Unschedulable.of(behind(first, gang.queue))
            else:
                result = find_plan(txn.snapshot, gang, txn.plan_options)
        return as_plan(gang, result)


def plan_waiting(txn: Transaction) -> list[Plan]:
    """A plan for every workload with pods to place, in the order that the cycle takes them."""
    lines, cycle = waiting_by_queue(txn.snapshot), DryRun(txn.snapshot)
    while cycle.run(txn, 1):
        pass
    turns = {name: turn for turn, name in enumerate(cycle.results)}
    for line in lines.values():  # One that was not tried comes after the one before it.
        turn = -1
        for gang in line:
            turn = turns.setdefault(gang.name, turn)
    gangs = sorted((gang for line in lines.values() for gang in line), key=lambda g: turns[g.name])
    return [cycle.plan_for(txn, gang) for gang in gangs]


def plan_listed(
    txn: Transaction, specs: Sequence[Workload], options: PlanOptions, *, independent: bool = False
) -> list[Plan]:
    """A plan for each of these workloads, in the caller's order."""
    plans = []
    if txn.snapshot.lines and not independent and len(specs) > 1:
        # What the later ones ask for bears on the limits of the earlier.
        txn.apply([spec for spec in specs if spec.name not in txn.snapshot.gangs])
    for index, spec in enumerate(specs):
        stored = txn.snapshot.gangs.get(spec.name)
        gang = stored if stored and stored.spec is spec else txn.snapshot.gang_for(spec)
        result = find_plan(txn.snapshot, gang, options)
        try:
            if isinstance(result, Plan) and not independent and index < len(specs) - 1:
                apply_plan(txn, gang, result)
        except ConflictError as conflict:
            result = Unschedulable.of(Reason(conflict.code, conflict.message))
        plans.append(as_plan(gang, result))
    return plans
