"""Allocations: the room that a workload's pods take, or that is reserved for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, repeat

from msgspec import Struct
from msgspec.structs import replace

from ..model.decisions import Assignment, Ranks
from ..model.objects import Pod
from ..model.values import EMPTY, FlavorResource, FrozenMap, Labels, Resources, charges_of
from .traits import DeviceShare, Traits, share_of_pod, traits_of_pod


class Allocation(Struct, frozen=True):
    """Room for one or more pods of one shape on one node."""

    pod_set: str
    node: str
    """Empty if it is only known to be among the nodes with the labels `within`."""
    requests: Resources
    flavors: Labels
    count: int
    ranks: Sequence[int] = ()
    """Empty for a bound pod that fills no reservation."""
    pod: Pod | None = None
    """The pod that is bound to it."""
    meant_for: str = ""
    """The pod that it was reserved for."""
    within: Labels = EMPTY
    leaving: bool = False
    held: bool = False
    traits: Traits | None = None
    share: DeviceShare | None = None
    """These two are of the pod that is expected. A bound pod's own come first."""

    def presence(self) -> tuple[Traits | None, DeviceShare | None]:
        """What each of its pods is to its neighbours."""
        if not (pod := self.pod):
            return self.traits, self.share
        share = share_of_pod(pod)
        return traits_of_pod(pod) or self.traits, share if pod.devices else self.share or share

    def singly(self) -> Iterable[Allocation]:
        """The same room, as one allocation for each pod."""
        if self.count == 1:
            return (self,)
        return (replace(self, count=1, ranks=(rank,)) for rank in self.ranks)


class Footprint(Struct, frozen=True, eq=False):
    """What some pods take, of the nodes and of their queue's quota."""

    queue: str
    allocations: Sequence[Allocation]
    charges: FrozenMap[FlavorResource, int]


def allocations_of(assignments: Sequence[Assignment]) -> Iterator[Allocation]:
    for a in assignments:
        if a.devices:
            for node, rank, pod, names in zip(
                a.node_of_each(), a.ranks, a.pods or repeat(""), a.devices
            ):
                share = DeviceShare(len(names), names, a.requests)
                yield Allocation(
                    a.pod_set, node, a.requests, a.flavors, 1, (rank,), None, pod, share=share
                )
            continue
        if a.pods:
            for node, rank, pod in zip(a.node_of_each(), a.ranks, a.pods):
                yield Allocation(a.pod_set, node, a.requests, a.flavors, 1, (rank,), None, pod)
            continue
        first = 0
        for node, count in zip(a.nodes, a.counts):
            ranks, first = a.ranks[first : first + count], first + count
            yield Allocation(a.pod_set, node, a.requests, a.flavors, count, ranks)


def total_charges(allocations: Sequence[Allocation]) -> FrozenMap[FlavorResource, int]:
    if not allocations:
        return EMPTY
    return charges_of([(a.requests, a.flavors, a.count) for a in allocations])


def ranks_of(allocations: Iterable[Allocation]) -> Ranks:
    ranks: dict[str, set[int]] = defaultdict(set)
    for allocation in allocations:
        ranks[allocation.pod_set].update(allocation.ranks)
    return FrozenMap({name: frozenset(some) for name, some in sorted(ranks.items()) if some})


def joined(a: Ranks, b: Ranks) -> Ranks:
    none = frozenset[int]()
    return FrozenMap({name: a.get(name, none) | b.get(name, none) for name in sorted(a | b)})


def without_ranks(assignments: Sequence[Assignment], gone: Ranks) -> tuple[Assignment, ...]:
    kept = []
    for a in assignments:
        ranks = gone.get(a.pod_set, frozenset())
        stay = [index for index, rank in enumerate(a.ranks) if rank not in ranks]
        if len(stay) == len(a.ranks):
            kept.append(a)
        elif stay:
            each = list(a.node_of_each())
            nodes, counts = run_lengths([each[index] for index in stay])
            pods = tuple(a.pods[index] for index in stay) if a.pods else ()
            left = tuple(a.ranks[index] for index in stay)
            devices = tuple(a.devices[index] for index in stay) if a.devices else ()
            kept.append(
                replace(a, nodes=nodes, counts=counts, ranks=left, pods=pods, devices=devices)
            )
    return tuple(kept)


def run_lengths(each: Sequence[str]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """From the node of each pod to an Assignment's `nodes` and `counts`."""
    runs = [(node, len(list(run))) for node, run in groupby(each)]
    return tuple(node for node, _ in runs), tuple(count for _, count in runs)
