"""The tree that HyperNodes form: a pure function of the objects, kept up incrementally.

An edge whose parent's tier is not above its child's is dropped, which also ends every cycle. Of
several parents, the one of lowest tier and then first name wins; the others' claims stay on
record, and revive when the winner lets go.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np
from immutables import Map

from ..model.decisions import Problem
from ..model.objects import HYPERNODES, HyperNode, Kind
from ..model.reasons import Code, Reason
from ..model.values import Ints
from .fleet import Fleet, resized
from .members import MemberIndex
from .tree import TOP, Domain, Tree


class Outline:
    """The HyperNodes as domains, before any node is put in them."""

    def __init__(self, hypernodes: Mapping[str, HyperNode]) -> None:
        self.hypernodes = hypernodes
        self.parents: dict[str, list[str]] = defaultdict(list)
        """Every lawful claimant, the winner first."""
        for parent in sorted(hypernodes.values(), key=lambda h: (h.tier, h.name)):
            for name in dict.fromkeys(parent.children):
                if name in hypernodes and hypernodes[name].tier < parent.tier:
                    self.parents[name].append(parent.name)
        children: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(hypernodes, reverse=True):
            children[self.parents[name][0] if name in self.parents else None].append(name)

        top_tier = max((h.tier for h in hypernodes.values()), default=0) + 1
        self.domains = [Domain((), top_tier, "", TOP)]
        self.index: dict[str, int] = {}
        stack = [(name, TOP) for name in children[None]]
        while stack:
            name, above = stack.pop()
            hypernode, self.index[name] = hypernodes[name], len(self.domains)
            path = (*self.domains[above].path, name)
            self.domains.append(Domain(path, hypernode.tier, hypernode.tier_name, above))
            stack += [(child, self.index[name]) for child in children[name]]

    @cached_property
    def members(self) -> MemberIndex:
        return MemberIndex(self.hypernodes.values())

    def winner(self, claimants: Iterable[str]) -> str:
        return min(claimants, key=lambda name: (self.hypernodes[name].tier, name))


class Network:
    """An Outline, and which of its HyperNodes claim each node."""

    def __init__(self, outline: Outline, claims: Map[int, frozenset[str]], homes: Ints) -> None:
        self.outline = outline
        self._claims = claims
        self.homes = homes

    @classmethod
    def empty(cls) -> Network:
        return cls(Outline({}), Map(), np.zeros(0, np.int64))

    def updated(
        self,
        hypernodes: Mapping[str, HyperNode],
        fleet: Fleet,
        slots: Mapping[str, int],
        moved: Iterable[int],
    ) -> Network:
        """`moved` are the slots whose node was added, removed or relabelled."""
        outline, homes = self.outline, resized(self.homes, len(fleet.nodes))
        fresh: dict[int, frozenset[str]] = {}
        moved = set(moved) if hypernodes or outline.hypernodes else set()
        if hypernodes is not outline.hypernodes:
            outline = Outline(hypernodes)
            fresh = self._reclaimed(outline, fleet, slots, moved)
            renumbered = [outline.index.get(d.path[-1], TOP) for d in self.outline.domains[1:]]
            homes = np.array([TOP, *renumbered], np.int64)[homes]
        for slot in moved:
            node = fleet.nodes[slot]
            fresh[slot] = frozenset(outline.members.claimants(node) if node else ())
        claims = self._claims.mutate()
        shared: dict[frozenset[str], frozenset[str]] = {}
        for slot, claimants in fresh.items():
            if claimants:
                claims[slot] = shared.setdefault(claimants, claimants)
                homes[slot] = outline.index[outline.winner(claimants)]
            else:
                claims.pop(slot, None)
                homes[slot] = TOP
        return Network(outline, claims.finish(), homes)

    def _reclaimed(
        self, outline: Outline, fleet: Fleet, slots: Mapping[str, int], skip: set[int]
    ) -> dict[int, frozenset[str]]:
        """The new claims on the nodes that a changed HyperNode claims, or did."""
        old, new = self.outline.hypernodes, outline.hypernodes
        changed = {name for name in {*old, *new} if old.get(name) is not new.get(name)}
        fresh = {
            slot: claimants - changed
            for slot, claimants in self._claims.items()
            if not changed.isdisjoint(claimants)
        }
        index = MemberIndex(new[name] for name in changed if name in new)
        if index.only_exact():
            candidates = [slots[name] for name in index.exact if name in slots]
        else:
            candidates = fleet.by_name.tolist()
        for slot in candidates:
            if slot not in skip and (node := fleet.nodes[slot]) and (won := index.claimants(node)):
                fresh[slot] = fresh.get(slot, self._claims.get(slot, frozenset())) | won
        return fresh

    def tree(self, fleet: Fleet, generation: int) -> Tree:
        return Tree(HYPERNODES, generation, self.outline.domains, self.homes, fleet.by_name)

    def problems(self, fleet: Fleet) -> Iterator[Problem]:
        outline, known = self.outline, set(fleet.names)
        for hypernode in outline.hypernodes.values():
            for reason in _faulty_members(hypernode, outline.hypernodes, known):
                yield Problem(Kind.HYPER_NODE, hypernode.name, reason)
        contested = [(Kind.HYPER_NODE, n, set(p)) for n, p in outline.parents.items() if len(p) > 1]
        for slot, claimants in self._claims.items():
            if len(claimants) > 1 and (node := fleet.nodes[slot]):
                contested.append((Kind.NODE, node.name, set(claimants)))
        for kind, name, parents in contested:
            message = (
                f"{name} is a member of {', '.join(sorted(parents))}; it counts under "
                f"{outline.winner(parents)}. Remove it from the others"
            )
            yield Problem(kind, name, Reason(Code.TWO_PARENTS, message))


def _faulty_members(
    parent: HyperNode, hypernodes: Mapping[str, HyperNode], nodes: set[str]
) -> Iterator[Reason]:
    absent = [f"node {name}" for name in parent.nodes if name not in nodes]
    absent += [f"HyperNode {name}" for name in parent.children if name not in hypernodes]
    if absent:
        more = f" and {len(absent) - 3} more" if len(absent) > 3 else ""
        yield Reason(
            Code.DANGLING,
            f"{parent.name} lists members that do not exist: {', '.join(absent[:3])}{more}. "
            "Add them, or remove them from it",
        )
    for name in dict.fromkeys(parent.children):
        if (child := hypernodes.get(name)) and child.tier >= parent.tier:
            loops = _reaches(hypernodes, name, parent.name)
            yield Reason(
                Code.CYCLE if loops else Code.TIER_INVERSION,
                f"{parent.name} (tier {parent.tier}) lists {name} (tier {child.tier})"
                f"{', which leads back to it' if loops else ''}; the edge is ignored. "
                "A parent's tier must be above its members'",
            )


def _reaches(hypernodes: Mapping[str, HyperNode], start: str, goal: str) -> bool:
    seen, stack = set(), [start]
    while stack:
        name = stack.pop()
        if name == goal:
            return True
        if name not in seen and name in hypernodes:
            seen.add(name)
            stack += hypernodes[name].children
    return False
