"""The tree that HyperNodes form: a pure function of the objects, kept up incrementally.

An edge whose parent's tier is not above its child's is dropped, which also ends every cycle. Of
several parents, the one of lowest tier and then first name wins; the others are remembered, and
take over when the winner lets go.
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
from ..model.values import Ints, listed
from .fleet import Fleet, resized
from .members import MemberIndex
from .tree import TOP, Domain, Tree


class Outline:
    """The HyperNodes as domains, before any node is put in them."""

    def __init__(self, hypernodes: Mapping[str, HyperNode]) -> None:
        self.hypernodes = hypernodes
        self.parents: dict[str, list[str]] = defaultdict(list)
        """Every valid parent, the winner first."""
        for parent in sorted(hypernodes.values(), key=lambda h: (h.tier, h.name)):
            for name in dict.fromkeys(parent.children):
                if name in hypernodes and hypernodes[name].tier < parent.tier:
                    self.parents[name].append(parent.name)
        children: dict[str | None, list[str]] = defaultdict(list)
        for name in sorted(hypernodes, reverse=True):
            children[self.parents[name][0] if name in self.parents else None].append(name)

        self.is_split = any(hypernodes[root].isolated for root in children[None])
        """Whether its roots are separate fabrics."""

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

    def winner(self, parents: Iterable[str]) -> str:
        return min(parents, key=lambda name: (self.hypernodes[name].tier, name))


class Network:
    """An Outline, and which of its HyperNodes select each node."""

    def __init__(self, outline: Outline, matches: Map[int, frozenset[str]], homes: Ints) -> None:
        self.outline = outline
        self._matches = matches
        self.homes = homes

    @classmethod
    def empty(cls) -> Network:
        return cls(Outline({}), Map(), np.zeros(0, np.int64))

    def updated(
        self,
        hypernodes: Mapping[str, HyperNode],
        fleet: Fleet,
        node_ids: Mapping[str, int],
        moved: Iterable[int],
    ) -> Network:
        """`moved` are the node ids whose node was added, removed or relabelled."""
        outline, homes = self.outline, resized(self.homes, len(fleet.nodes))
        fresh: dict[int, frozenset[str]] = {}
        moved = set(moved) if hypernodes or outline.hypernodes else set()
        if hypernodes is not outline.hypernodes:
            outline = Outline(hypernodes)
            fresh = self._rematched(outline, fleet, node_ids, moved)
            renumbered = [outline.index.get(d.path[-1], TOP) for d in self.outline.domains[1:]]
            homes = np.array([TOP, *renumbered], np.int64)[homes]
        for node_id in moved:
            node = fleet.nodes[node_id]
            fresh[node_id] = frozenset(outline.members.parents(node) if node else ())
        matches = self._matches.mutate()
        shared: dict[frozenset[str], frozenset[str]] = {}
        for node_id, parents in fresh.items():
            if parents:
                matches[node_id] = shared.setdefault(parents, parents)
                homes[node_id] = outline.index[outline.winner(parents)]
            else:
                matches.pop(node_id, None)
                homes[node_id] = TOP
        return Network(outline, matches.finish(), homes)

    def _rematched(
        self, outline: Outline, fleet: Fleet, node_ids: Mapping[str, int], skip: set[int]
    ) -> dict[int, frozenset[str]]:
        """The new parents of the nodes that a changed HyperNode selects, or did."""
        old, new = self.outline.hypernodes, outline.hypernodes
        changed = {name for name in {*old, *new} if old.get(name) is not new.get(name)}
        fresh = {
            node_id: parents - changed
            for node_id, parents in self._matches.items()
            if not changed.isdisjoint(parents)
        }
        index = MemberIndex(new[name] for name in changed if name in new)
        if index.only_exact():
            candidates = [node_ids[name] for name in index.exact if name in node_ids]
        else:
            candidates = fleet.by_name.tolist()
        for node_id in candidates:
            if (
                node_id not in skip
                and (node := fleet.nodes[node_id])
                and (won := index.parents(node))
            ):
                fresh[node_id] = fresh.get(node_id, self._matches.get(node_id, frozenset())) | won
        return fresh

    def tree(self, fleet: Fleet, generation: int) -> Tree:
        return Tree(HYPERNODES, generation, self.outline.domains, self.homes, fleet.by_name)

    def problems(self, fleet: Fleet) -> Iterator[Problem]:
        outline, known = self.outline, set(fleet.names)
        for hypernode in outline.hypernodes.values():
            for reason in _faulty_members(hypernode, outline.hypernodes, known):
                yield Problem(Kind.HYPER_NODE, hypernode.name, reason)
        contested = [(Kind.HYPER_NODE, n, set(p)) for n, p in outline.parents.items() if len(p) > 1]
        for node_id, matched in self._matches.items():
            if len(matched) > 1:
                contested.append((Kind.NODE, fleet.name_of(node_id), set(matched)))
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
        yield Reason(
            Code.DANGLING,
            f"{parent.name} lists members that do not exist: {listed(absent)}. "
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
