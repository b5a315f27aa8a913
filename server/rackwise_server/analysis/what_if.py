"""What a drain or other changes would cause.

The cluster is played out twice, with the changes and without them. What happens both times, such as
a waiting job's preemption, is set apart, so that it is not blamed on the changes.
"""

from collections.abc import Collection, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..constraints.node_filters import DRAINED
from ..lifecycle.commit import adopt
from ..lifecycle.transaction import Transaction
from ..model.changes import Delete
from ..model.decisions import Outcome, Plan, Problem
from ..model.objects import Kind, Node, Object, Workload
from ..model.reasons import Code
from ..state.gang import Gang, with_allocations
from ..state.snapshot import Snapshot
from .drained import DrainedPod, drained_pods
from .play_out import MOST_PLANS, Fates, PlayOut
from .problems import problems


class Effects(Struct):
    """See WhatIfResponse in the protos."""

    displaced: list[Plan]
    started: list[Plan]
    waiting: list[Plan]
    truncated: bool
    regardless: list[Plan] = []
    delayed: list[str] = []
    replaced: list[str] = []
    problems: list[Problem] = []
    drained_pods: list[DrainedPod] = []


def what_if(
    txn: Transaction, drained: Collection[str], changes: Sequence[Object | Delete]
) -> Effects:
    """Leaves the transaction as the cluster would be afterwards."""
    lost, before = {*drained, *(c.name for c in changes if _fails_node(c))}, txn.snapshot
    asked = {change.name: change for change in changes if isinstance(change, Workload)}
    hit = _gangs_on(before, lost)
    for gang in hit[:MOST_PLANS]:
        if not (gang.standing.admission or gang.standing.finished):  # So that it can be repaired.
            with txn.one_update(replace(gang.spec, running=None)):
                adopt(txn, gang)
    txn.apply([*_pods_of_replaced(before, asked.values()), *changes])
    brought = _new_problems(before, txn.snapshot, asked) if changes else []
    nodes = filter(None, map(txn.snapshot.node, sorted(drained)))
    txn.apply([replace(node, cordoned=True, taints=(*node.taints, DRAINED)) for node in nodes])
    play = PlayOut(txn)
    for gang in hit[:MOST_PLANS]:
        play.vacate(gang.name, lost)
    fates = play.run(list(asked))

    usual, put_off = _without_changes(txn, fates) if drained or changes else (Fates(), set())
    effects = _caused(fates, usual, {*asked, *(gang.name for gang in hit)}, put_off)
    delayed = set(effects.delayed)
    effects.displaced.sort(key=lambda p: (p.workload not in asked, p.outcome != Outcome.PENDING))
    for plans in (effects.started, effects.waiting):
        plans.sort(key=lambda p: (p.workload not in asked, p.workload not in delayed))
    effects.truncated |= len(hit) > MOST_PLANS
    effects.replaced = [name for name in asked if name in before.gangs]
    effects.problems = brought
    effects.drained_pods = drained_pods(before, lost) if lost else []
    return effects


def _fails_node(change: Object | Delete) -> bool:
    return change.kind is Kind.NODE and not (isinstance(change, Node) and change.ready)


def _gangs_on(snapshot: Snapshot, nodes: Collection[str]) -> list[Gang]:
    """The gangs that run on any of the nodes, the highest priority first."""
    names = {*snapshot.unlocated, *(n for node in nodes for n in snapshot.gangs_on.get(node, ()))}
    gangs = (snapshot.gangs[name] for name in names)
    located = (with_allocations(gang, snapshot.located(gang)) for gang in gangs)
    hit = [gang for gang in located if any(a.node in nodes for a in gang.staying())]
    return sorted(hit, key=lambda gang: (-gang.priority, gang.name))


def _pods_of_replaced(snapshot: Snapshot, specs: Collection[Workload]) -> Iterator[Delete]:
    """Another uid makes it another workload, which must not inherit the pods of the stored one."""
    for spec in specs:
        if (stored := snapshot.gangs.get(spec.name)) and stored.spec.uid != spec.uid:
            yield from (Delete(Kind.POD, pod.name) for pod in stored.pods)


def _new_problems(before: Snapshot, after: Snapshot, asked: Collection[str]) -> list[Problem]:
    """Those that the changes bring or repeat. Work on a lost node is answered as displaced."""
    known = {p for p in problems(before) if not (p.kind is Kind.WORKLOAD and p.name in asked)}
    return [p for p in problems(after) if p not in known and p.reason.code is not Code.NODE_LOST]


def _without_changes(changed: Transaction, fates: Fates) -> tuple[Fates, set[str]]:
    """What would happen anyway, and whose bookings would then be for sooner than in `changed`.

    If that is cut short, it still tries all that `fates` starts.
    """
    before = changed.base
    if not any(gang.waiting for gang in before.gangs.values()):
        return Fates(), set()
    txn = Transaction(before, changed.now)
    txn.plan_options = changed.plan_options
    usual = PlayOut(txn).run([plan.workload for plan in fates.started], explains=False)
    kept, after = txn.snapshot.gangs, changed.snapshot.gangs
    booked = (gang.name for gang in before.among(before.bookings))
    return usual, {
        name for name in booked if name in after and after[name].start_by > kept[name].start_by
    }


def _caused(fates: Fates, usual: Fates, touched: Collection[str], put_off: set[str]) -> Effects:
    """Sets apart what `usual` has too, unless it befalls or serves a workload that is `touched`."""
    evicted = {plan.workload for plan in usual.displaced}
    starts = {p.workload for p in (*usual.started, *usual.displaced) if p.assignments}
    effects = Effects([], [], list(fates.waiting), fates.truncated)
    for plan in fates.displaced:
        name = plan.workload
        if name not in evicted or name in touched or fates.preemptors.get(name) in touched:
            effects.displaced.append(plan)
        elif (name in starts) == bool(plan.assignments):
            effects.regardless.append(plan)
        else:  # The changes decide only whether it finds room again.
            (effects.started if plan.assignments else effects.waiting).append(plan)
    for plan in fates.started:
        is_usual = plan.workload in starts and plan.workload not in touched
        (effects.regardless if is_usual else effects.started).append(plan)
    sooner = starts | put_off
    effects.delayed = [plan.workload for plan in effects.waiting if plan.workload in sooner]
    return effects
