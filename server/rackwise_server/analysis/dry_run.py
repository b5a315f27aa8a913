"""Plans several workloads, each on what the ones before it left."""

from collections.abc import Iterator, Sequence

from ..cycle.order import first_of, waiting_by_queue
from ..cycle.pending import behind
from ..lifecycle.commit import apply_plan
from ..lifecycle.transaction import Transaction
from ..model.decisions import Outcome, Plan
from ..model.objects import Strategy, Workload
from ..model.reasons import ConflictError, Reason
from ..planner.plan import pending, plan_gang
from ..state.gang import Gang


def plan_and_suppose(
    txn: Transaction, gang: Gang, *, victims: bool, strategy: Strategy = Strategy.UNSPECIFIED
) -> Plan:
    """Plans the gang, and has the scratch transaction go on as if the plan were committed."""
    plan = plan_gang(txn.snapshot, gang, now=txn.now, victims=victims, strategy=strategy)
    if plan.outcome is not Outcome.PENDING:
        try:
            apply_plan(txn, gang, plan)
        except ConflictError as conflict:
            return pending(gang, Reason(conflict.code, conflict.message))
    return plan


def plan_listed(
    txn: Transaction,
    specs: Sequence[Workload],
    victims: bool,
    strategy: Strategy,
    *,
    independent: bool = False,
) -> list[Plan]:
    plans = []
    for index, spec in enumerate(specs):
        snapshot, stored = txn.snapshot, txn.snapshot.gangs.get(spec.name)
        gang = stored if stored and stored.spec is spec else snapshot.gang_for(spec)
        if independent or index == len(specs) - 1:
            plans.append(plan_gang(snapshot, gang, now=txn.now, victims=victims, strategy=strategy))
        else:
            plans.append(plan_and_suppose(txn, gang, victims=victims, strategy=strategy))
    return plans


def plan_waiting(txn: Transaction, strategy: Strategy = Strategy.UNSPECIFIED) -> Iterator[Plan]:
    """Every workload with pods to place, in the order that the cycle would take them."""
    lines = {
        q: [g.name for g in reversed(line)] for q, line in waiting_by_queue(txn.snapshot).items()
    }
    blocked: dict[str, str] = {}
    while lines:
        heads = {txn.snapshot.gangs[line[-1]]: queue for queue, line in lines.items()}
        gang = first_of(txn.snapshot, list(heads), {})
        queue, account = heads[gang], txn.snapshot.account(gang)
        lines[queue].pop()
        if not lines[queue]:
            del lines[queue]
        if queue in blocked:
            yield pending(gang, behind(blocked[queue], queue))
            continue
        plan = plan_and_suppose(txn, gang, victims=True, strategy=strategy)
        yield plan
        # Asked afterwards, since the caller may have let its victims go.
        waits = plan.outcome is Outcome.PENDING or txn.snapshot.gangs[gang.name].standing.hold
        if waits and account and account.queue.strict_fifo:
            blocked |= {} if gang.spec.paused else {queue: gang.name}
