"""Places a gang one pod at a time, for the rules by which its own pods bear on each other.

Each pod takes a node that kube-scheduler's filters would pass, given the pods before it, so the
answer comes with an order in which it can be bound. At a dead end it goes back, and tries only
nodes that some rule could tell from those tried. With one shape and one rule there is nothing to go
back for, but the choice of a required domain: a pod that may be placed never blocks another that
could otherwise have been.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from msgspec import Struct

from ..constraints.pod_rules import Clash, GangRules, PodKind, Spread
from ..model.pod_rules import PodRule, RuleKind
from ..model.values import Ints, Mask
from ..state.capacity import Capacity, pods_that_fit
from .budget import Budget
from .demand import ranked_allocations

_NO_LIMIT = 2**60


class Span(Struct, frozen=True, eq=False):
    """Pods that must share one cell."""

    cells: Ints
    """For each of the search's nodes."""
    size: int = 0
    """Each run of so many pods of a shape; 0 for all the pods that have this span."""


class Pods(Struct, frozen=True, eq=False):
    """Interchangeable pods."""

    kind: PodKind
    ranks: Sequence[tuple[str, int]]
    """The pod set and the rank of each."""
    needs: Mapping[str, int]
    allowed: Mask
    spans: Sequence[Span] = ()


def team_of(rule: PodRule, pod_set: str, rank: int) -> Hashable:
    """Names the pods that share one domain under an exclusive rule. None for any other rule."""
    if rule.kind is not RuleKind.EXCLUSIVE:
        return None
    return (pod_set, rank // rule.size) if rule.size else ()


class _Clashes:
    """For one rule, the pods so far that carry it and that it matches, by domain."""

    def __init__(self, rules: GangRules, clash: Clash, nodes: Ints) -> None:
        self.clash, self.rule = clash, clash.rule
        everywhere = rules.snapshot.fleet.domains(self.rule.topology_key)
        self.domains = everywhere[nodes]
        self._carriers = np.zeros(int(everywhere.max(initial=0)) + 1, np.int64)
        self._matched = self._carriers.copy()
        self._teams: dict[Hashable, Counter[tuple[int, bool]]] = {}
        """For each, its pods by their domain and by whether the rule matches them."""
        exclusive = self.rule.kind is RuleKind.EXCLUSIVE
        for a in ranked_allocations(rules.gang) if exclusive and rules.gang.allocations else ():
            if a.node and not a.leaving and a.node not in rules.failed and (own := a.presence()[0]):
                domain = int(everywhere[rules.snapshot.node_ids[a.node]])
                carries, matched = self.rule in own.repels, own.is_matched_by(self.rule)
                for rank in a.ranks:
                    self._count(domain, (a.pod_set, rank), carries, matched, 1)

    def add(self, kind: PodKind, pod: tuple[str, int], node: int, sign: int) -> None:
        roles = kind in self.clash.carriers, kind in self.clash.matched
        self._count(int(self.domains[node]), pod, *roles, sign)

    def _count(
        self, domain: int, pod: tuple[str, int], carries: bool, matched: bool, sign: int
    ) -> None:
        if domain:
            self._carriers[domain] += sign * carries
            self._matched[domain] += sign * matched
            if carries and (team := team_of(self.rule, *pod)) is not None:
                self._teams.setdefault(team, Counter())[domain, matched] += sign

    def allows(self, kind: PodKind, pod: tuple[str, int]) -> Mask | bool:
        carries, matched = kind in self.clash.carriers, kind in self.clash.matched
        if not (carries or matched):
            return True
        against = self._matched * carries + self._carriers * matched
        mates = +self._teams.get(team_of(self.rule, *pod), Counter()) if carries else Counter()
        for (domain, is_matched), count in mates.items():
            against[domain] -= count * (is_matched + matched)
        passing: Mask = against[self.domains] == 0
        for domain, _ in mates:
            passing &= self.domains == domain
        return passing


class _Skew:
    """For one spread rule, the matching pods so far, by domain."""

    def __init__(self, rules: GangRules, spread: Spread, capacity: Capacity, nodes: Ints) -> None:
        self.spread, self.rule = spread, spread.rule
        everywhere = rules.snapshot.fleet.domains(self.rule.topology_key)
        self.domains, self.counted = everywhere[nodes], spread.counted[nodes]
        size, codes = int(everywhere.max(initial=0)) + 2, everywhere[spread.counted]

        def by_domain(row: str) -> Ints:
            return np.bincount(codes, -capacity.row(row)[spread.counted], size).astype(np.int64)

        exists = np.bincount(codes, minlength=size) > 0
        self.most = by_domain(spread.most)
        self._least = np.where(exists, by_domain(spread.least), _NO_LIMIT)
        self._too_few = np.count_nonzero(exists) < self.rule.min_domains

    def add(self, kind: PodKind, pod: tuple[str, int], node: int, sign: int) -> None:
        if kind in self.spread.matched and self.counted[node]:
            self.most[self.domains[node]] += sign
            self._least[self.domains[node]] += sign

    def allows(self, kind: PodKind, pod: tuple[str, int]) -> Mask | bool:
        if kind not in self.spread.carriers:
            return True
        # A domain is held against the emptiest of the others, whatever becomes of its own pods.
        fewest = np.zeros(len(self.most), np.int64)
        if not self._too_few:
            least, first = self._least, int(self._least.argmin())
            fewest[:] = least[first]
            fewest[first] = min(
                part.min(initial=_NO_LIMIT) for part in (least[:first], least[first + 1 :])
            )
        skew = self.most + (kind in self.spread.matched) - np.minimum(fewest, self.most)
        passing: Mask = (skew <= self.rule.max_skew)[self.domains]
        return passing


class PodByPod:
    """One search, among these node ids. Of two equal nodes it takes the earlier."""

    def __init__(
        self, rules: GangRules, capacity: Capacity, nodes: Ints, shapes: Sequence[Pods]
    ) -> None:
        self._shapes = shapes
        self._clashes = [_Clashes(rules, clash, nodes) for clash in rules.clashes]
        self._skews = [_Skew(rules, spread, capacity, nodes) for spread in rules.spreads]
        self._trackers: list[_Clashes | _Skew] = [*self._clashes, *self._skews]
        self._free = {r: capacity.row(r)[nodes] for pods in shapes for r in pods.needs}
        self._slots = {
            pods: pods_that_fit(
                map(self._free.__getitem__, pods.needs), pods.needs.values(), pods.allowed
            )
            for pods in shapes
        }
        self._order = [(pods, number) for pods in shapes for number in range(len(pods.ranks))]
        self._pins: dict[Hashable, list[int]] = {}
        """For each span that has begun, the cell of each of its pods."""
        self._steps = 10 + len(nodes) // 50
        self.blocked_by: PodRule | None = None
        """The rule that closed the last nodes at the first dead end, if one did."""

    def run(self, budget: Budget, *, goes_back: int) -> dict[Pods, list[int]] | None:
        """For each shape, the index of each pod's node. It moves only the first `goes_back`."""
        chosen: list[int] = []
        choices: list[Iterator[int]] = []
        hopeless: set[Hashable] = set()
        while len(chosen) < len(self._order):
            if len(choices) == len(chosen):
                known = bool(hopeless) and self._state(chosen) in hopeless
                choices.append(iter(()) if known else self._choices(*self._order[len(chosen)]))
            if (node := next(choices[-1], None)) is not None:
                if hopeless and not budget.spend(self._steps):
                    return None
                self._add(*self._order[len(chosen)], node, 1)
                chosen.append(node)
                continue
            hopeless.add(self._state(chosen))
            if not (depth := min(len(chosen), goes_back)):
                return None
            del choices[depth:]
            while len(chosen) >= depth:
                self._add(*self._order[len(chosen) - 1], chosen.pop(), -1)
        found: dict[Pods, list[int]] = {pods: [] for pods in self._shapes}
        for (pods, _), node in zip(self._order, chosen):
            found[pods].append(node)
        return found

    def _state(self, chosen: Sequence[int]) -> Hashable:
        """What the pods so far have taken, and the cells that the next is bound to."""
        taken = Counter((pods, node) for (pods, _), node in zip(self._order, chosen))
        pods, number = self._order[len(chosen)]
        begun = (self._pins.get(self._pin(pods, span, number)) for span in pods.spans)
        return frozenset(taken.items()), *(cells[0] if cells else None for cells in begun)

    def _pin(self, pods: Pods, span: Span, number: int) -> Hashable:
        return (span, pods, number // span.size) if span.size else span

    def _add(self, pods: Pods, number: int, node: int, sign: int) -> None:
        for tracker in self._trackers:
            tracker.add(pods.kind, pods.ranks[number], node, sign)
        for span in pods.spans:
            cells = self._pins.setdefault(self._pin(pods, span, number), [])
            if sign > 0:
                cells.append(int(span.cells[node]))
            else:
                cells.pop()
        for resource, amount in pods.needs.items():
            self._free[resource][node] -= sign * amount
        for other, slots in self._slots.items():
            if other.allowed[node] and not other.needs.keys().isdisjoint(pods.needs):
                slots[node] = max(0, min(self._free[r][node] // n for r, n in other.needs.items()))

    def _choices(self, pods: Pods, number: int) -> Iterator[int]:
        """Its nodes in order: the least crowded domains, the tightest cell, the fullest node."""
        slots, pod = self._slots[pods], pods.ranks[number]
        passing, keys = slots > 0, [slots]
        for span in pods.spans:
            if cells := self._pins.get(self._pin(pods, span, number)):
                passing &= span.cells == cells[0]
        for clashes in self._clashes:
            passing = self._narrowed(passing, clashes.allows(pods.kind, pod), clashes.rule)
        for span in reversed(pods.spans):
            if not self._pins.get(self._pin(pods, span, number)):
                room = np.bincount(span.cells, slots * passing)[span.cells]
                passing &= room >= (span.size or len(pods.ranks))
                keys.append(room.astype(np.int64))
        for skew in self._skews:
            passing = self._narrowed(passing, skew.allows(pods.kind, pod), skew.rule)
            keys.append(skew.most[skew.domains])
        best = open_nodes = passing.nonzero()[0]
        if not len(best):
            return
        for key in reversed(keys):
            best = best[key[best] == key[best].min()]
        yield (first := int(best[0]))
        seen = {self._likeness(first)}
        for node in open_nodes[np.lexsort([key[open_nodes] for key in keys])].tolist():
            if (likeness := self._likeness(node)) not in seen:
                seen.add(likeness)
                yield node

    def _narrowed(self, passing: Mask, allowed: Mask | bool, rule: PodRule) -> Mask:
        left: Mask = passing & allowed
        if not self.blocked_by and not left.any() and passing.any():
            self.blocked_by = rule
        return left

    def _likeness(self, node: int) -> Hashable:
        """Two nodes with the same likeness would do equally well for the next pod."""
        if len(self._shapes) > 1:
            return node
        domains = (tracker.domains[node] for tracker in self._trackers)
        counted = (skew.counted[node] for skew in self._skews)
        return *domains, *counted, *(span.cells[node] for span in self._shapes[0].spans)
