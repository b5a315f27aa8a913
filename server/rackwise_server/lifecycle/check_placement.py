"""Checks that an untrusted plan's seats are ones that the gang may have, room aside."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..model.decisions import Assignment
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import PODS, Charges, Ints, Labels
from ..placement.demand import Demand, make_demand
from ..placement.layout import Group, lay_out, trees_for
from ..placement.place import Load, load_of
from ..planner.admission import admission_blocker
from ..planner.flavors import Choice, FlavorAssigner
from ..state.gang import Gang, run_lengths
from ..state.snapshot import Snapshot
from ..state.table import BOUND
from ..topology.tree import Tree


@dataclass(slots=True)
class CheckedPlacement:
    ask: Demand
    assignments: tuple[Assignment, ...]
    """Made anew from the gang's own spec."""
    charges: Charges
    load: Load


def check_seats(snapshot: Snapshot, gang: Gang, given: Sequence[Assignment]) -> CheckedPlacement:
    ask = make_demand(gang)
    if reason := admission_blocker(snapshot, ask):
        code = Code.ALREADY_DECIDED if reason.code is Code.NOTHING_TO_PLACE else reason.code
        raise ConflictError(code, f"{gang.name} cannot start: {reason.message}")
    placed, flavors = _by_part(ask, given)
    counts = [len(nodes) for nodes in placed]
    if not any(counts):
        raise _broken("it places no pod")
    if lack := ask.lacks(counts):
        raise _broken(lack)
    if any(sum(counts[part] for part in dial.parts) not in dial.totals for dial in ask.dials):
        raise _broken("it places part of a slice or a sub-group")
    choice = _choice(FlavorAssigner(snapshot, ask), ask, counts, flavors)
    slots = [np.array([_slot(snapshot, on[i]) for i in sorted(on)], np.int64) for on in placed]
    ways = trees_for(snapshot, ask, choice.sources)
    if isinstance(ways, Reason):
        raise ConflictError(ways.code, ways.message)
    faults = [
        next(
            filter(None, (_fault(snapshot, t, g, placed, slots) for t, g in layout)),
            None,
        )
        for layout in (lay_out(snapshot, ask, counts, choice.sources, trees) for trees in ways)
    ]
    if all(faults):
        raise _broken(faults[0] or "")
    assignments, runs = [], []
    for part, source, on, where in zip(ask.parts, choice.sources, placed, slots):
        if indexes := sorted(on):
            nodes, each = run_lengths([on[index] for index in indexes])
            prefix = indexes[-1] == len(indexes) - 1
            ranks = part.ranks[: len(indexes)] if prefix else tuple(part.ranks[i] for i in indexes)
            pods = tuple(part.pods[index] for index in indexes) if part.pods else ()
            name, requests = part.pod_set.name, part.pod_set.requests
            assignments.append(Assignment(name, requests, source.charged, nodes, each, ranks, pods))
            distinct, crowd = np.unique(where, return_counts=True)
            if int(crowd.max()) * max(requests.values(), default=0) > BOUND:
                raise ConflictError(Code.ROOM_TAKEN, "no node has room for so much")
            runs.append((distinct, crowd, requests))
    return CheckedPlacement(ask, tuple(assignments), choice.charges, load_of(runs))


def _broken(fault: str) -> ConflictError:
    return ConflictError(Code.CONSTRAINT_BROKEN, f"the plan does not suit the workload: {fault}")


def _by_part(
    ask: Demand, given: Sequence[Assignment]
) -> tuple[list[dict[int, str]], list[Labels | None]]:
    """For each part, the node of each pod that is placed, by its index there; and the flavors."""
    waiting: dict[object, tuple[int, int]] = {}
    for number, part in enumerate(ask.parts):
        keys = part.pods or [(part.pod_set.name, rank) for rank in part.ranks]
        waiting.update((key, (number, index)) for index, key in enumerate(keys))
    placed: list[dict[int, str]] = [{} for _ in ask.parts]
    flavors: list[Labels | None] = [None] * len(ask.parts)
    for a in given:
        for key, node in zip(a.pods or [(a.pod_set, rank) for rank in a.ranks], a.node_of_each()):
            if (found := waiting.pop(key, None)) is None:
                pod = key if isinstance(key, str) else f"pod {key[1]} of {key[0]}"
                raise ConflictError(Code.ALREADY_DECIDED, f"{pod} is not waiting for a node")
            number, index = found
            placed[number][index] = node
            if flavors[number] is not a.flavors and flavors[number] not in (None, a.flavors):
                raise _broken(f"{a.pod_set} is split between flavors")
            flavors[number] = a.flavors
    return placed, flavors


def _choice(
    menu: FlavorAssigner, ask: Demand, counts: list[int], flavors: list[Labels | None]
) -> Choice:
    if reason := menu.refusal(counts):
        raise ConflictError(reason.code, reason.message)
    picked = []
    for slot in menu.slots:
        names = {
            given.get(resource, "")
            for part in slot.parts
            if (given := flavors[part]) is not None
            for resource in slot.resources
            if resource == PODS or resource in ask.parts[part].pod_set.requests
        }
        if len(names) > 1 or not names <= set(slot.flavors):
            raise _broken(f"{', '.join(slot.resources)} must all be of one of {slot.flavors}")
        picked += [(slot, name) for name in names]
    if (choice := menu.choice(counts, picked)) is None:
        raise _broken("its flavors have no Topology with the levels that it asks for")
    return choice


def _slot(snapshot: Snapshot, name: str) -> int:
    if snapshot.node(name) is None:
        raise ConflictError(Code.NODE_LOST, f"node {name} does not exist")
    return snapshot.slots[name]


def _fault(
    snapshot: Snapshot, tree: Tree, root: Group, placed: list[dict[int, str]], slots: list[Ints]
) -> str | None:
    for shape in root.shapes:
        for part, _ in shape.parts:
            if len(refused := slots[part][~shape.mask[slots[part]]]):
                node = snapshot.fleet.nodes[refused[0]]
                return f"its pods may not go to node {node and node.name}"
            indexes = np.array(sorted(placed[part]))
            for layer, size in shape.slices:
                cells = tree.layers[layer].cells_at(tree.positions(slots[part]))
                for values in (indexes // size, cells):
                    if len(values) % size or np.ptp(values.reshape(-1, size), axis=1).any():
                        return f"a slice of {size} is split"
    for group in root.walk():
        if group.required is not None:
            own = np.concatenate([slots[part] for shape in group.shapes for part, _ in shape.parts])
            if np.ptp(tree.layers[group.required].cells_at(tree.positions(own))):
                return "pods that must share a domain do not"
    return None
