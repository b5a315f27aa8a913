"""Finds nodes for pods that are only known to be somewhere in a domain.

They are packed as tightly as they go, so the result depends on the present alone. Once the pods
themselves are streamed, they take over. Pods whose domains share no node cannot affect each other,
so they form separate regions, and only the regions that changed are packed again.
"""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.values import EMPTY, FrozenMap, Ints, Labels, device_count
from ..topology.fleet import Fleet
from .allocation import Allocation
from .capacity import needs_of, pods_that_fit
from .gang import Gang
from .table import BOUND, Deltas, Rows, Table

_Entry = tuple[Gang, Allocation, Ints]
"""Some pods of a gang, and the nodes that they may be on."""


class _Region(Struct, frozen=True):
    """Pods that compete for the same nodes, in the order in which they are packed."""

    entries: list[_Entry]
    packed: list[tuple[str, int, Allocation]] = []
    """Each with its gang's name and its node's id."""


class Inference(Struct, frozen=True):
    """Where the pods are taken to be, and what that was worked out from."""

    gangs: Mapping[str, Gang] = EMPTY
    fleet_version: int = -1
    free: Rows = EMPTY
    regions: dict[int, _Region] = {}
    """By their lowest node id."""
    region_of: Ints = np.zeros(0, np.int64)
    located: dict[str, list[Allocation]] = {}
    staying: Table = Table()
    leaving: Table = Table()


def infer_nodes(old: Inference, gangs: Mapping[str, Gang], fleet: Fleet, free: Rows) -> Inference:
    """Packs the gangs' unlocated pods into the free room. `old` is an earlier snapshot's."""
    if old.fleet_version != fleet.version:
        old = Inference()
    region_of, regions, dirty = old.region_of, dict(old.regions), set[int]()
    if gangs is not old.gangs:
        region_of, regions = _regions(gangs, fleet)
        dirty = {
            k for k in {*regions, *old.regions} if not _same(regions.get(k), old.regions.get(k))
        }
        regions |= {key: region for key, region in old.regions.items() if key not in dirty}
    for resource in {*free, *old.free} if old.regions else ():
        if (row := free.get(resource, 0)) is not (was := old.free.get(resource, 0)):
            dirty.update(region_of[np.flatnonzero(row != was)].tolist())
    staying, leaving, located = Deltas(), Deltas(), dict(old.located)
    left = {resource: row.copy() for resource, row in free.items()}
    for key in dirty.intersection(regions):
        entries = regions[key].entries
        regions[key] = _Region(
            entries, [p for entry in entries for p in _packed(*entry, fleet, left)]
        )
    for source, sign in ((old.regions, -1), (regions, 1)):
        for name, node_id, a in (p for key in dirty if key in source for p in source[key].packed):
            (leaving if a.leaving else staying).add_pods(node_id, a.requests, sign * a.count)
            others = [other for other in located.pop(name, ()) if other is not a]
            if own := [*others, a] if sign > 0 else others:
                located[name] = sorted(own, key=lambda each: (each.pod_set, each.ranks[0]))
    tables = (
        t.updated(d, len(fleet.nodes)) for t, d in ((old.staying, staying), (old.leaving, leaving))
    )
    return Inference(gangs, fleet.version, free, regions, region_of, located, *tables)


def _same(a: _Region | None, b: _Region | None) -> bool:
    """Whether the two hold the same pods of the same gangs."""
    return bool(a and b and [e[:2] for e in a.entries] == [e[:2] for e in b.entries])


def _regions(gangs: Mapping[str, Gang], fleet: Fleet) -> tuple[Ints, dict[int, _Region]]:
    region_of = np.full(len(fleet.nodes), -1)

    @cache
    def nodes_with(*selectors: Labels) -> Ints:
        """The usable nodes of the first selector that has any. Their regions become one."""
        for labels in selectors:
            nodes = fleet.by_name[(fleet.labelled(labels) & fleet.usable())[fleet.by_name]]
            if len(nodes):
                joined = [key for key in np.unique(region_of[nodes]).tolist() if key >= 0]
                if joined:
                    region_of[np.isin(region_of, joined)] = min(*joined, nodes.min())
                region_of[nodes] = min([*joined, nodes.min()])
                break
        return nodes

    entries: list[_Entry] = []
    for gang in map(gangs.__getitem__, sorted(gangs)):
        selectors = {s.name: s.filters.node_selector for s in gang.spec.pod_sets}
        for a in gang.allocations:
            if not a.node:
                both = (
                    FrozenMap({**own, **a.within})
                    if (own := selectors.get(a.pod_set))
                    else a.within
                )
                entries.append((gang, a, nodes_with(both, a.within)))
    # Those with the least choice go first, or the others would take their only room.
    entries.sort(
        key=lambda e: (len(e[2]), -device_count(e[1].requests), -e[1].requests.get("cpu", 0))
    )
    regions: dict[int, _Region] = {}
    for entry in entries:
        if len(entry[2]):
            regions.setdefault(region_of.item(entry[2][0]), _Region([])).entries.append(entry)
    return region_of, regions


def _packed(
    gang: Gang, pods: Allocation, nodes: Ints, fleet: Fleet, left: Rows
) -> Iterator[tuple[str, int, Allocation]]:
    """Puts the pods on the fullest of these nodes first, and takes what they use out of `left`."""
    needs = {resource: n for resource, n in needs_of(pods.requests).items() if resource in left}
    fit = pods_that_fit((left[r][nodes] for r in needs), needs.values()) if needs else nodes * 0
    order = sorted(
        range(len(nodes)), key=(room := np.minimum(fit, pods.count).tolist()).__getitem__
    )
    counts, rest = {}, pods.count
    for index in order:
        # What fits nowhere is there all the same.
        if rest and (count := rest if index == order[-1] else min(rest, room[index])):
            counts[index], rest = count, rest - count
    first = 0
    for index, count in sorted(counts.items()):
        node_id, ranks, first = nodes.item(index), pods.ranks[first : first + count], first + count
        yield (
            gang.name,
            node_id,
            replace(pods, node=fleet.name_of(node_id), count=count, ranks=ranks),
        )
        for resource, amount in needs.items():
            left[resource][node_id] = max(left[resource].item(node_id) - amount * count, -BOUND)
