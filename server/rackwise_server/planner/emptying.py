"""Finds the moves that leave a domain with no workload."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from ..constraints.node_filters import DRAINED
from ..model.decisions import DomainRef, Outcome, Plan, Victim
from ..model.objects import Kind
from ..model.reasons import Code, Reason
from ..model.values import counted, device_count
from ..placement.budget import Budget
from ..preemption.budgets import exceeded, under_way
from ..state.advance import supposing
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from .movers import Movers, Stuck, place_movers, size_of
from .plan import PlanOptions


def plan_emptying(
    snapshot: Snapshot, tree: Tree, domains: Collection[int], options: PlanOptions, movers: Movers
) -> Plan:
    """Moves every workload out of whichever of these domains has the least that can be moved."""
    budget, tenants = Budget(snapshot.policy.search_steps, options.call), {}
    for domain in domains:
        names = [snapshot.fleet.name_of(node) for node in tree.nodes_under(domain).tolist()]
        on_them = {*snapshot.unlocated}.union(*(snapshot.gangs_on.get(name, ()) for name in names))
        inside = set(names)
        tenants[domain] = (
            names,
            [
                gang
                for gang in map(snapshot.gangs.__getitem__, sorted(on_them))
                if any(
                    a.node in inside and not a.leaving
                    for a in (*snapshot.located(gang), *gang.held.allocations)
                )
            ],
        )
    ownerless = defaultdict(list)
    for pod in snapshot.objects[Kind.POD].values():
        if pod.node and not pod.terminating and not snapshot.workloads_named(pod.workload):
            ownerless[pod.node].append(pod)
    ranked = sorted(
        tenants, key=lambda d: [sum(c) for c in zip((0, 0, 0), *map(size_of, tenants[d][1]))]
    )
    first = None
    for domain in budget.capped(ranked, budget.DOMAINS_TO_EMPTY):
        nodes, gangs = tenants[domain]
        span = DomainRef(tree.name, tree.domains[domain].path)
        name = "/".join(span.path)
        staying = [pod for node in nodes for pod in ownerless[node]]
        left = f"; {counted(len(staying), 'pod')} of no workload would stay" if staying else ""
        stuck = [f"pod {p.name} is in no workload" for p in staying if device_count(p.requests)]
        moves = stuck[0] if stuck else _emptied(snapshot, name, nodes, gangs, options, movers)
        if isinstance(moves, Stuck):
            budget.incomplete |= not moves.is_certain
            moves = moves.why
        if isinstance(moves, str):
            reason = Reason(Code.NO_ROOM, f"no way was found to empty {name}: {moves}")
            first = first or Plan("", "", Outcome.PENDING, reason, span=span)
        elif moves:
            message = f"{name} is empty once {counted(len(moves), 'workload')} moved{left}"
            return Plan(
                "", "", Outcome.PREEMPT, Reason(Code.NEEDS_VICTIMS, message), (), moves, span
            )
        else:
            return Plan(
                "",
                "",
                Outcome.PLACED,
                Reason(Code.FITS, f"{name} has no workload{left}"),
                span=span,
            )
    assert first
    others = "; nor any other that was tried" if len(ranked) > 1 else ""
    reason = Reason(first.reason.code, first.reason.message + others)
    return replace(first, reason=reason, incomplete=budget.incomplete)


def _emptied(
    snapshot: Snapshot,
    name: str,
    nodes: Sequence[str],
    gangs: Sequence[Gang],
    options: PlanOptions,
    movers: Movers,
) -> tuple[Victim, ...] | Stuck | str:
    """The moves off these nodes, or why there are none."""
    for gang in gangs:
        if why := movers.refusal(snapshot, gang):
            return f"{gang.name} {why}"
    own = {budget.name for gang in gangs for budget in gang.spec.budgets}
    evictions = [*under_way(snapshot), *((gang, gang.staying()) for gang in gangs)]
    if spent := sorted(own.intersection(exceeded(evictions))):
        return f"the disruption budget {spent[0]} does not allow it"
    closed = (
        replace(n, taints=(*n.taints, DRAINED)) for n in filter(None, map(snapshot.node, nodes))
    )
    return place_movers(supposing(snapshot, closed), gangs, f"in {name}", options)
