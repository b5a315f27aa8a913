"""How large a gang would find room in one domain, level by level."""

from dataclasses import dataclass

import numpy as np

from ..model.values import PODS, Floats
from ..state.snapshot import Snapshot
from ..topology.tree import Layer, Tree

MOST_TREES = 8
MOST_RESOURCES = 8


@dataclass(frozen=True, slots=True)
class LargestGang:
    tree: str
    tier: int
    level: str
    resource: str
    amount: float
    nodes: float
    """With all of the resource free. Other resources do not count, for daemons take some."""


def resources_by_interest(snapshot: Snapshot) -> list[str]:
    """GPUs, other devices, cpu, memory, and then the rest."""

    def rank(name: str) -> tuple[bool, bool, bool, bool, str]:
        return "gpu" not in name.lower(), "/" not in name, name != "cpu", name != "memory", name

    return sorted(snapshot.allocatable.rows.keys() - {PODS}, key=rank)


def largest_gangs(snapshot: Snapshot) -> list[LargestGang]:
    found, resources = [], resources_by_interest(snapshot)
    # Devices come first, and a cluster may have many kinds; cpu and memory still deserve a place.
    resources.sort(key=lambda name: name not in ("cpu", "memory"))
    for tree in snapshot.forest.shown()[:MOST_TREES]:
        levels, usable = _levels(tree), snapshot.fleet.usable()[tree.order]
        for resource in resources[:MOST_RESOURCES]:
            size, row = snapshot.allocatable.rows[resource], snapshot.available.free.get(resource)
            free = np.maximum(0 if row is None else row[tree.order], 0) * usable
            whole = (free == size[tree.order]) & (free > 0)
            amounts, nodes = free.astype(np.float64), whole.astype(np.float64)
            for (tier, level), layer in zip(levels, tree.layers):
                most = _most(amounts, layer), _most(nodes, layer)
                found.append(LargestGang(tree.name, tier, level, resource, *most))
    return found


def _levels(tree: Tree) -> list[tuple[int, str]]:
    names = {domain.tier: domain.level for domain in reversed(tree.domains[1:])}
    between = [(tier, names[tier] or f"tier {tier}") for tier in tree.tiers]
    return [(0, "node"), *between, (tree.domains[0].tier, "cluster")]


def _most(values: Floats, layer: Layer) -> float:
    if not len(values):
        return 0.0
    sums = values if len(layer) == len(values) else np.add.reduceat(values, layer.edges[:-1])
    return float((sums if layer.real is None else sums[layer.real]).max(initial=0))
