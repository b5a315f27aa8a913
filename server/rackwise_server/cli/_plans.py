"""Plans, as JSON and as a tree of where the pods went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from math import ceil
from typing import Any

from rackwise import Assignment, DomainRef, Harm, NotFound, Outcome, Plan, Ranks, Reason, Victim
from rackwise_server.cli._cluster import Cluster
from rackwise_server.cli._output import Outline, Span
from rackwise_server.cli._words import counted, enum_word, some
from rackwise_server.model.reasons import RefusedError

_COLOURS = {"placed": "green", "preempt": "yellow", "pending": "red"}
# A larger gang is summed up by domain.
_NODES_SHOWN = 32
_BRANCHES_SHOWN = 12
_VICTIMS_SHOWN = 20

Paths = Mapping[str, Sequence[str]]
"""Node to the domains above it, from the top down."""
_PodsByNode = Mapping[str, Counter[str]]
"""Node to the pods that each pod set has there."""


def outcome_of(plan: Plan) -> str:
    return enum_word(Outcome.Name(plan.outcome), "OUTCOME_")


def plan_json(plan: Plan) -> dict[str, Any]:
    pod_sets: dict[str, dict[str, Any]] = {}
    for assignment in plan.assignments:
        name = assignment.pod_set
        merged = pod_sets.setdefault(name, {"name": name, "flavors": {}, "nodes": Counter()})
        merged["flavors"].update(sorted(assignment.flavors.items()))
        for node, count in zip(assignment.nodes, assignment.counts):
            merged["nodes"][node] += count
        for node, devices in _devices_by_pod(assignment):
            merged.setdefault("devices", {}).setdefault(node, []).append(devices)
    harms = {"harm": _harm_json(plan.harm), "harmLowerBound": _harm_json(plan.harm_lower_bound)}
    return {
        "workload": plan.workload,
        "outcome": outcome_of(plan),
        "podSets": list(pod_sets.values()),
        "victims": [_victim_json(victim) for victim in plan.victims],
        "reason": plan.reason,
        "span": plan.span,
        "incomplete": plan.incomplete,
        "displacedHolds": list(plan.displaced_holds),
    } | (harms if plan.HasField("harm") else {})


def _devices_by_pod(assignment: Assignment) -> Iterator[tuple[str, list[str]]]:
    """Each pod's node and the devices that it has a part of, if its pods take parts."""
    if assignment.devices:
        each, names = len(assignment.devices) // sum(assignment.counts), iter(assignment.devices)
        for node, count in zip(assignment.nodes, assignment.counts):
            yield from ((node, list(islice(names, each))) for _ in range(count))


def _harm_json(harm: Harm) -> dict[str, Any]:
    return {"ownQueue": harm.own_queue, "priority": harm.priority, "size": harm.size}


def _victim_json(victim: Victim) -> dict[str, Any]:
    found = {
        "workload": victim.workload,
        "whole": victim.whole,
        "alreadyLeaving": victim.already_leaving,
        "reason": victim.reason,
    }
    parts = {"pods": list(victim.pods), "ranks": list(victim.ranks)}
    return found | {key: part for key, part in parts.items() if part}


def paths_of(plan: Plan, *clusters: Cluster) -> Paths:
    """Where the plan's nodes lie, each according to the first cluster that has it."""
    names = {node for assignment in plan.assignments for node in assignment.nodes}
    paths: dict[str, Sequence[str]] = {}
    for cluster in clusters:
        if missing := sorted(names - paths.keys()):
            # The tree itself may be one that the plan only supposed.
            with suppress(NotFound, RefusedError):
                found = cluster.nodes(under=DomainRef(tree=plan.span.tree), names=missing)
                paths |= {status.node.name: status.domain.path for status in found}
    return paths


def add_reason(outline: Outline, reason: Reason) -> None:
    """Its code goes on the line itself, and each of its clauses on a branch."""
    outline.spans = [*outline.spans, (f" [{reason.code}]", "dim")]
    for clause in reason.message.split("; "):
        outline.add(clause)


def plan_outline(plan: Plan, paths: Paths, remark: str = "") -> Outline:
    outcome = outcome_of(plan)
    head: list[Span] = [(plan.workload, "bold"), ": ", (outcome, f"bold {_COLOURS[outcome]}")]
    if plan.assignments:
        head.append(f", {pods_summary(plan.assignments)}")
        if plan.span.path:
            head.append(f" in {plan.span.path[-1]}")
        flavors = {flavor for part in plan.assignments for flavor in part.flavors.values()} - {""}
        if flavors:
            head.append((f" (flavor {some(sorted(flavors))})", "dim"))
    outline = Outline([*head, (f" {remark}", "bold")] if remark else head)
    if outcome == "pending":
        add_reason(outline, plan.reason)
    _add_seats(outline, plan.assignments, paths)
    if plan.victims:
        _add_victims(outline.add(("once these have left", "yellow")), plan.victims)
    if plan.HasField("harm"):
        outline.add(_harm_words(plan.harm, plan.harm_lower_bound))
    if plan.displaced_holds:
        outline.add(f"takes the room held for {some(plan.displaced_holds)}")
    if plan.incomplete:
        outline.add(("the search was cut short, so a better answer may exist", "dim"))
    return outline


def _harm_words(harm: Harm, bound: Harm) -> str:
    def rank(each: Harm) -> str:
        return f"{'' if each.own_queue else 'borrowers of '}priority {each.priority}"

    stated = f"harm: size {harm.size:.4g}, up to {rank(harm)}; "
    if harm == bound:
        return stated + "no lawful plan evicts less"
    if harm.size == bound.size:
        gap = "none of that rank is smaller"
    elif harm.size < 10 * bound.size:
        gap = f"at most {ceil(100 * (harm.size / bound.size - 1))}% above the least"
    else:
        gap = f"the least has a size of {bound.size:.4g} or more"
    lower = rank(bound) != rank(harm)
    return stated + gap + (f", but {rank(bound)} might be enough" if lower else "")


def pods_summary(assignments: Sequence[Assignment]) -> str:
    pods = sum(sum(assignment.counts) for assignment in assignments)
    nodes = {node for assignment in assignments for node in assignment.nodes}
    return f"{counted(pods, 'pod')} on {counted(len(nodes), 'node')}"


def _add_seats(outline: Outline, assignments: Iterable[Assignment], paths: Paths) -> None:
    by_node: defaultdict[str, Counter[str]] = defaultdict(Counter)
    devices: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for assignment in assignments:
        for node, count in zip(assignment.nodes, assignment.counts):
            by_node[node][assignment.pod_set] += count
        for node, names in _devices_by_pod(assignment):
            devices[node].update(names)
    is_mixed = len({pod_set for here in by_node.values() for pod_set in here}) > 1
    is_large = len(by_node) > _NODES_SHOWN
    _add_domain(outline, by_node, paths, devices, is_mixed=is_mixed, is_large=is_large)


def _add_domain(
    outline: Outline,
    by_node: _PodsByNode,
    paths: Paths,
    devices: Mapping[str, Counter[str]],
    *,
    is_mixed: bool,
    is_large: bool,
    depth: int = 0,
) -> None:
    def pods(nodes: _PodsByNode) -> str:
        total = sum(nodes.values(), Counter[str]())
        parts = some(f"{n:,} {name}" if len(total) > 1 else name for name, n in total.items())
        return counted(total.total(), "pod") + (f" ({parts})" if is_mixed else "")

    def spread(nodes: _PodsByNode) -> str:
        return f"{pods(nodes)} on {counted(len(nodes), 'node')}"

    domains: defaultdict[str, dict[str, Counter[str]]] = defaultdict(dict)
    own = {}
    for node, here in by_node.items():
        path = paths.get(node, ())
        if len(path) > depth and list(path[depth:]) != [node]:
            domains[path[depth]][node] = here
        else:
            own[node] = here

    names = list(domains)
    shown = names[:_BRANCHES_SHOWN] if is_large else names
    for name in shown:
        inside = domains[name]
        branch = outline.add((name, "cyan"), (f"  {spread(inside)}", "dim"))
        if len(by_node) <= _NODES_SHOWN * _BRANCHES_SHOWN or len(names) < _BRANCHES_SHOWN // 2:
            _add_domain(
                branch,
                inside,
                paths,
                devices,
                is_mixed=is_mixed,
                is_large=is_large,
                depth=depth + 1,
            )
    if rest := {node: here for name in names[len(shown) :] for node, here in domains[name].items()}:
        outline.add((f"{counted(len(names) - len(shown), 'more domain')}  {spread(rest)}", "dim"))
    if is_large and own:
        outline.add(some(own, 4))
    else:
        for node, here in own.items():
            parts = (f"{n} on {name}" for name, n in sorted(devices.get(node, {}).items()))
            shared = f": {some(parts, 8)}" if node in devices else ""
            outline.add(node, (f"  {pods({node: here})}{shared}", "dim"))


def _add_victims(outline: Outline, victims: Sequence[Victim]) -> None:
    for victim in victims[:_VICTIMS_SHOWN]:
        extent = leavers(victim.whole, victim.pods, victim.ranks)
        outline.add((victim.workload, "bold"), f" ({extent}): {victim.reason.message}")
    if len(victims) > _VICTIMS_SHOWN:
        outline.add((f"and {len(victims) - _VICTIMS_SHOWN:,} more; -o json lists all", "dim"))


def leavers(whole: bool, pods: Iterable[str], ranks: Iterable[Ranks]) -> str:
    if whole:
        return "whole"
    return some([*sorted(pods), *(f"{s.pod_set}:{rank}" for s in ranks for rank in s.ranks)])
