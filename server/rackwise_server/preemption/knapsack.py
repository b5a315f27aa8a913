"""The least harmful ways to seat so many pods on some nodes.

Each node has a menu: so many more seats for these victims. One choice from each menu is a
multiple-choice knapsack over seats. A state also remembers the units already paid for that lie on
nodes still to come, so that a gang on several nodes is paid for once.

When the law binds, states that take different amounts from each queue are kept apart too, and those
that the law forbids are dropped. Only a beam of states is kept for each number of seats.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..placement.tree_view import Budget
from .bounds import NodeCandidates
from .candidates import CandidateTable
from .cost import VictimCost
from .min_cover import Item, covers

_WIDEST = 48
_NARROWEST = 2
_MENU_STEPS = 120
_MOST_OFFERS = 10
_MOST_RESULTS = 8
_GRAIN = 64
"""Amounts taken from a queue are told apart to this part of what is asked."""
_TAG_BITS = 40


@dataclass(frozen=True, slots=True)
class PolicyCheck:
    """What the law says of a partial set of units."""

    permits: Callable[[list[int]], bool]
    owed: Callable[[list[int]], int]
    """About how much size must still go for quota."""


@dataclass(slots=True)
class _Offer:
    seats: int
    cost: int
    """Of the units that lie on this node alone."""
    tag: int
    shared: int
    """The bits of the others."""


Step = tuple[int, list[int], int]
"""Add so many seats; choose from these nodes' menus; round down to a multiple of this."""


class Knapsack:
    def __init__(
        self,
        seam: NodeCandidates,
        count: int,
        table: CandidateTable,
        scale: VictimCost,
        effort: Budget,
    ) -> None:
        self.count, self.effort = count, effort
        self.units: list[int] = sorted(set(seam.units.tolist()), key=scale.ties.item)
        self.bits = (1 << len(self.units)) - 1
        self.costs, self.shift = scale.costs(self.units)

        buckets: dict[object, int] = defaultdict(itertools.count(0, _TAG_BITS).__next__)
        self.tags: list[int] = []
        traits: dict[int, tuple[int, object, tuple[object, bool] | None]] = {}
        for index, number in enumerate(self.units):
            unit, size = table.units[number], self.costs[index] >> self.shift
            tag = min(1 + size * _GRAIN // scale.one, 1 << 20) << buckets[unit.gang.queue]
            self.tags.append(tag if unit.whole else tag + (1 << buckets[unit.gang]))
            overlap = (unit.gang, unit.whole) if unit.alternative else None
            traits[number] = index, (size, self.tags[-1], overlap), overlap

        self.spans = [0] * len(self.units)
        """On how many of the nodes each unit lies."""
        for number in seam.units.tolist():
            self.spans[traits[number][0]] += 1
        self.items: list[list[Item]] = [[] for _ in seam.positions]
        for node, number, amounts in zip(
            seam.nodes.tolist(), seam.units.tolist(), seam.amounts.T.tolist()
        ):
            index, likeness, overlap = traits[number]
            kind = index if self.spans[index] > 1 else (likeness, *amounts)
            self.items[node].append(Item(index, amounts, self.costs[index], kind, overlap))
        self.need: list[int] = seam.need[:, 0].tolist()
        self.free: list[list[int]] = seam.free.T.tolist()
        self.have: list[int] = seam.have.tolist()
        self.most: list[int] = seam.most.tolist()
        self._sums: dict[int, tuple[int, int]] = {0: (0, 0)}
        effort.spend(len(seam.units))

    def members(self, cost: int) -> list[int]:
        return [self.units[index] for index in _indexes(cost & self.bits)]

    def sum_of(self, bits: int) -> tuple[int, int]:
        if bits not in self._sums:
            indexes = list(_indexes(bits))
            self._sums[bits] = (
                sum(self.costs[i] for i in indexes),
                sum(self.tags[i] for i in indexes),
            )
        return self._sums[bits]

    def _menu(self, node: int, wanted: int, bound: bool) -> tuple[list[_Offer], int]:
        """Its offers, and the least that a seat costs with each unit charged in equal parts."""
        items, rate = self.items[node], -1
        offers: dict[tuple[int, int, int], int] = {}
        gains = range(1, min(self.most[node] - self.have[node], wanted) + 1)
        if len(items) == 1 and gains:  # The usual node has one tenant, and so no choice.
            [item], span = items, self.spans[items[0].unit]
            terms = (
                (0, 0, 1 << item.unit) if span > 1 else (item.cost, self.tags[item.unit] * bound, 0)
            )
            return [_Offer(gains[-1], *terms)], item.cost // span // gains[-1]
        plain = not bound and all(self.spans[item.unit] == 1 for item in items)
        for more in gains:
            seats = self.have[node] + more
            lacking = [seats * need - free for need, free in zip(self.need, self.free[node])]
            steps = _MENU_STEPS if self.effort.steps > 0 else 0
            best: dict[tuple[int, int], tuple[int, int]] = {}
            for cover in covers(lacking, items, self.effort, steps, cheapest_only=plain):
                cost = tag = shared = part = 0
                for item in cover:
                    part += item.cost // self.spans[item.unit]
                    if self.spans[item.unit] > 1:
                        shared |= 1 << item.unit
                    else:
                        cost, tag = cost + item.cost, tag + self.tags[item.unit] * bound
                best[shared, tag] = min((part, cost), best.get((shared, tag), (part, cost)))
            ranked = sorted(best.items(), key=lambda entry: entry[1])
            self.effort.incomplete |= len(ranked) > _MOST_OFFERS
            for (shared, tag), (part, cost) in ranked[:_MOST_OFFERS]:
                offers[cost, tag, shared] = more  # Fewer seats for the same units are no use.
                rate = part // more if rate < 0 else min(rate, part // more)
        menu = [_Offer(more, *terms) for terms, more in offers.items()]
        return sorted(menu, key=lambda offer: offer.seats), rate

    def solve(
        self, steps: Sequence[Step], at_most: int | None, binding: PolicyCheck | None
    ) -> list[list[int]]:
        """Sets of units no larger than `at_most`, the best first. With no binding there is one."""
        count, given = self.count, sum(step[0] for step in steps)
        sliced = any(step[2] > 1 for step in steps)
        order = [node for _, nodes, _ in steps for node in nodes]
        menus = {n: self._menu(n, count if sliced else count - given, bool(binding)) for n in order}
        # What is still to come after each node: its seats, and the least that one of them costs.
        outlook, gain, rate = {}, 0, -1
        for node in reversed(order):
            outlook[node] = gain, max(rate, 0)
            offers, own_rate = menus[node]
            if offers:
                gain += offers[-1].seats
                rate = own_rate if rate < 0 else min(rate, own_rate)
        run = _Run(self, binding, None if at_most is None else (at_most + 1) << self.shift)
        done = 0
        for seats, nodes, multiple in steps:
            given -= seats
            run.regroup(seats, 1)
            for node in nodes:
                gain, rate = outlook[node]
                run.visit(node, menus[node][0], count - given, gain, rate, len(order) - done)
                done += 1
            run.regroup(0, multiple)
        return [self.members(cost) for cost in run.results()]


class _Run:
    """One pass over the nodes."""

    def __init__(self, sack: Knapsack, binding: PolicyCheck | None, limit: int | None) -> None:
        self.sack, self.binding, self.limit = sack, binding, limit
        self.states: dict[tuple[int, int, int], int] = {(0, 0, 0): 0}
        """(seats, open units, tag) to cost."""
        self.left = list(sack.spans)
        self.open = sack.bits
        self.verdicts: dict[int, bool] = {0: True}
        self.owing: dict[int, int] = {}

    def regroup(self, more: int, multiple: int) -> None:
        states: dict[tuple[int, int, int], int] = {}
        for (seats, paid, tag), cost in self.states.items():
            key = min(self.sack.count, seats + more) // multiple * multiple, paid, tag
            states[key] = min(cost, states.get(key, cost))
        self.states = states

    def visit(
        self, node: int, offers: list[_Offer], goal: int, gain: int, rate: int, nodes_left: int
    ) -> None:
        """After this node, `gain` more seats are on offer, at `rate` or more, toward `goal`."""
        sack, count = self.sack, self.sack.count
        for item in sack.items[node]:
            self.left[item.unit] -= 1
            if not self.left[item.unit]:
                self.open &= ~(1 << item.unit)
        still, fewest, limit = self.open, goal - gain, self.limit
        states: dict[tuple[int, int, int], int] = {}
        priced: dict[int, list[tuple[int, int, int, int]]] = {}
        for (seats, paid, tag), cost in self.states.items():
            if seats >= fewest:
                known = states.get(key := (seats, paid & still, tag))
                if known is None or cost < known:
                    states[key] = cost
            if seats >= count:
                continue
            if (choices := priced.get(paid)) is None:
                choices = priced[paid] = self._priced(offers, paid)
            for more, price, left_open, more_tag in choices:
                if (reached := seats + more) < fewest:
                    continue
                total = cost + price
                if limit is None or total < limit:
                    key = reached if reached < count else count, left_open, tag + more_tag
                    if (known := states.get(key)) is None or total < known:
                        states[key] = total
        sack.effort.spend(1 + len(self.states) * (1 + len(offers)) // 3)
        rows = len({key[0] for key in states}) or 1
        affordable = sack.effort.steps // (nodes_left * rows * (1 + len(offers)))
        self._thin(states, goal, rate, max(_NARROWEST, min(_WIDEST, affordable)))

    def _priced(self, offers: list[_Offer], paid: int) -> list[tuple[int, int, int, int]]:
        """With these units paid for, each offer's seats, cost, open units and tag."""
        priced = []
        for offer in offers:
            cost, tag = self.sack.sum_of(fresh) if (fresh := offer.shared & ~paid) else (0, 0)
            left_open, tag = (paid | offer.shared) & self.open, offer.tag + tag
            priced.append((offer.seats, offer.cost + cost, left_open, tag if self.binding else 0))
        return priced

    def _thin(
        self, states: dict[tuple[int, int, int], int], goal: int, rate: int, width: int
    ) -> None:
        sack, limit = self.sack, self.limit
        if limit is None and not self.binding and len(states) <= width:
            self.states = states
            return
        credits = {0: 0}
        rows = defaultdict(list)
        for key, cost in states.items():
            seats, paid, tag = key
            if paid not in credits:
                # The part of a unit's cost that the nodes to come may yet earn back.
                credits[paid] = sum(
                    sack.costs[i] * self.left[i] // sack.spans[i] + 1 for i in _indexes(paid)
                )
            settled = cost - credits[paid]
            if limit is None or max(cost, settled + max(0, goal - seats) * rate) < limit:
                rows[seats].append((settled + self._owed(tag, cost), cost, key))
        self.states = {}
        for seats, row in rows.items():
            kept = 0
            for _, cost, key in sorted(row):
                if kept == width:
                    sack.effort.incomplete = True
                    break
                if self._permitted(cost):
                    self.states[key] = cost
                    kept += 1
                    if seats == sack.count and not self.binding:
                        self.limit = cost + 1 if self.limit is None else min(self.limit, cost + 1)

    def _owed(self, tag: int, cost: int) -> int:
        if not self.binding:
            return 0
        if tag not in self.owing:
            self.owing[tag] = self.binding.owed(self.sack.members(cost)) << self.sack.shift
        return self.owing[tag]

    def _permitted(self, cost: int) -> bool:
        if self.binding and cost not in self.verdicts:
            self.verdicts[cost] = self.binding.permits(self.sack.members(cost))
        return not self.binding or self.verdicts[cost]

    def results(self) -> list[int]:
        whole = [(tag, cost) for (n, _, tag), cost in self.states.items() if n == self.sack.count]
        whole.sort(key=lambda state: state[1] + self._owed(*state))
        return [cost for _, cost in whole[: _MOST_RESULTS if self.binding else 1]]


def _indexes(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
