"""Checks that an untrusted plan puts the gang's pods where they may go, room aside."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from ..model.decisions import Assignment
from ..model.reasons import Code, ConflictError, Reason
from ..model.values import Ints, Labels
from ..placement.demand import Demand
from ..placement.place import Request
from ..placement.with_rules import DevicesByBatch, NodesByBatch, demand_in, load_of_rules
from ..planner.admission import admission_blocker
from ..planner.flavors import FlavorAssigner, resources_used
from ..state.allocation import run_lengths
from ..state.capacity import Capacity, Load, joined_loads, load_of, needs_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.table import BOUND


class CheckedPlacement(Struct, frozen=True):
    """A plan's pods, with their requests and charges taken afresh from the gang's own spec."""

    request: Request
    assignments: tuple[Assignment, ...]
    load: Load
    """Of its requests."""
    nodes: NodesByBatch
    devices: DevicesByBatch

    def load_in(self, capacity: Capacity) -> Load:
        """With what its rules and its parts of devices need, which depends on who is there."""
        if not (demand := self.request.demand).rules:
            return self.load
        return joined_loads(self.load, load_of_rules(demand, self.nodes, self.devices, capacity))


def check_placement(
    snapshot: Snapshot, gang: Gang, given: Sequence[Assignment]
) -> CheckedPlacement:
    """The request in the result has the snapshot that its room must be checked in."""
    snapshot, demand = demand_in(snapshot, gang)
    if reason := admission_blocker(snapshot, demand):
        code = Code.ALREADY_DECIDED if reason.code is Code.NOTHING_TO_PLACE else reason.code
        raise ConflictError(code, f"{gang.name} cannot start: {reason.message}")
    placed, flavors, named = _by_batch(demand, given)
    if not any(counts := [len(nodes) for nodes in placed]):
        raise _broken("it places no pod")
    if lack := demand.lacks(counts):
        raise _broken(lack)
    if not demand.is_whole(counts):
        raise _broken("it places part of a slice or a sub-group")
    requests = _requests(FlavorAssigner(snapshot, demand), counts, flavors)
    crowds = [Counter(on.values()) for on in placed]
    ids = {name: _id(snapshot, name) for crowd in crowds for name in crowd}
    node_ids = [np.array([ids[on[i]] for i in sorted(on)], np.int64) for on in placed]
    faults = [next(_faults(request, placed, node_ids), None) for request in requests]
    if all(faults):
        raise _broken(faults[0] or "")
    assignments, runs = [], []
    nodes_by_batch, devices, rules = {}, {}, demand.rules
    for number, (batch, assigned, on) in enumerate(
        zip(demand.batches, requests[0].assigned, placed)
    ):
        if indexes := sorted(on):
            nodes, each = run_lengths([on[index] for index in indexes])
            prefix = indexes[-1] == len(indexes) - 1
            ranks = batch.ranks[: len(on)] if prefix else tuple(batch.ranks[i] for i in indexes)
            pods = tuple(batch.pods[index] for index in indexes) if batch.pods else ()
            name, asked = batch.pod_set.name, batch.pod_set.requests
            needs, crowd, parts = needs_of(asked), crowds[number], tuple[tuple[str, ...], ...]()
            if rules:
                needs |= rules.of_batch[number].needs
                nodes_by_batch[number] = {index: ids[on[index]] for index in indexes}
            if wanted := batch.pod_set.devices:
                parts = devices[number] = tuple(named.get((number, i), ()) for i in indexes)
                for index, names in zip(indexes, parts):
                    _check_devices(snapshot, on[index], names, wanted.count)
            assignments.append(
                Assignment(name, asked, assigned.charged, nodes, each, ranks, pods, parts)
            )
            if max(crowd.values()) * max(asked.values(), default=0) > BOUND:
                raise ConflictError(Code.ROOM_TAKEN, "no node has room for so much")
            runs.append((np.array([ids[name] for name in crowd]), [*crowd.values()], needs))
    return CheckedPlacement(requests[0], tuple(assignments), load_of(runs), nodes_by_batch, devices)


def _check_devices(snapshot: Snapshot, name: str, given: tuple[str, ...], count: int) -> None:
    known = {device.name for device in node.devices} if (node := snapshot.node(name)) else set()
    if len(given) != count or len(known.intersection(given)) != count:
        raise _broken(f"each pod on node {name} needs {count} of the devices that it has, by name")


def _broken(fault: str) -> ConflictError:
    return ConflictError(Code.CONSTRAINT_BROKEN, f"the plan does not suit the workload: {fault}")


def _by_batch(
    demand: Demand, given: Sequence[Assignment]
) -> tuple[list[dict[int, str]], list[Labels | None], dict[tuple[int, int], tuple[str, ...]]]:
    """For each batch, each placed pod's node by its index there; the flavors; the pods' devices."""
    waiting: dict[object, tuple[int, int]] = {}
    for number, batch in enumerate(demand.batches):
        keys = batch.pods or [(batch.pod_set.name, rank) for rank in batch.ranks]
        waiting.update((key, (number, index)) for index, key in enumerate(keys))
    placed: list[dict[int, str]] = [{} for _ in demand.batches]
    flavors: list[Labels | None] = [None] * len(demand.batches)
    devices: dict[tuple[int, int], tuple[str, ...]] = {}
    for a in given:
        keys = a.pods or [(a.pod_set, rank) for rank in a.ranks]
        devices |= {waiting[key]: names for key, names in zip(keys, a.devices) if key in waiting}
        for key, node in zip(keys, a.node_of_each()):
            if (found := waiting.pop(key, None)) is None:
                pod = key if isinstance(key, str) else f"pod {key[1]} of {key[0]}"
                raise ConflictError(Code.ALREADY_DECIDED, f"{pod} is not waiting for a node")
            number, index = found
            placed[number][index] = node
            if flavors[number] is not a.flavors and flavors[number] not in (None, a.flavors):
                raise _broken(f"{a.pod_set} is split between flavors")
            flavors[number] = a.flavors
    return placed, flavors, devices


def _requests(
    assigner: FlavorAssigner, counts: list[int], flavors: list[Labels | None]
) -> list[Request]:
    """The requests in the plan's flavors, which differ only in their trees."""
    if reason := assigner.refusal(counts):
        raise ConflictError(reason.code, reason.message)
    picks = []
    for group in assigner.groups:
        names = {
            given.get(resource, "")
            for index in group.batches
            if (given := flavors[index]) is not None
            for resource in resources_used(assigner.demand.batches[index], group.resources)
        }
        if len(names) > 1 or not names <= set(group.flavors):
            raise _broken(f"{', '.join(group.resources)} must all be of one of {group.flavors}")
        picks += [(group, name) for name in names]
    if not (found := assigner.requests_in(counts, picks)):
        raise _broken("its flavors have no Topology with the levels that it asks for")
    if isinstance(found[0], Reason):
        raise ConflictError(found[0].code, found[0].message)
    return [request for request in found if isinstance(request, Request)]


def _id(snapshot: Snapshot, name: str) -> int:
    if snapshot.node(name) is None:
        raise ConflictError(Code.NODE_LOST, f"node {name} does not exist")
    return snapshot.node_ids[name]


def _faults(request: Request, placed: list[dict[int, str]], node_ids: list[Ints]) -> Iterator[str]:
    """The constraints and topology requests that the placement breaks."""
    for tree, root in request.layout(loose=True):
        for shape, (batch, _) in ((s, entry) for s in root.shapes for entry in s.batches):
            for refused in node_ids[batch][~shape.mask[node_ids[batch]]]:
                yield f"its pods may not go to node {request.snapshot.fleet.name_of(refused)}"
            for layer, size in shape.slices:
                cells = tree.layers[layer].cells_at(tree.positions(node_ids[batch]))
                for values in (np.array(sorted(placed[batch])) // size, cells):
                    if len(values) % size or np.ptp(values.reshape(-1, size), axis=1).any():
                        yield f"a slice of {size} is split"
        for group in root.walk():
            if group.required is not None:
                own = np.concatenate([node_ids[b] for s in group.shapes for b, _ in s.batches])
                if np.ptp(tree.layers[group.required].cells_at(tree.positions(own))):
                    yield "pods that must share a domain do not"
