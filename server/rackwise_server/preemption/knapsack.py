"""The cheapest victims that give some nodes enough slots, as a multiple-choice knapsack.

Each node makes offers: so many more slots for these victims. At most one offer is taken from each
node. A dynamic program visits the nodes in turn and keeps the least cost for each state, which is:

- the slots so far, up to the number wanted;
- the victims paid for that also lie on nodes to come, so that a gang on several is paid for once;
- when the policy is checked, a tag for how much was taken from each queue, since that decides what
  else the policy allows. States that it forbids are dropped.

Two sets with the same state have the same futures, so keeping the cheaper is exact; tags are
rounded, so with them it is nearly so. Only a beam of states is kept for each number of slots, and
if that drops any the plan is marked incomplete. Costs are those of `VictimCost.packed`.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from ..placement.budget import Budget
from .bounds import NodeCandidates
from .candidates import CandidateTable
from .cost import VictimCost
from .min_cover import Item, min_covers

_GRAIN = 64
"""A tag counts the size taken from a queue in units of 1/64 of `VictimCost.unit`."""
_TAG_BITS = 40
"""A tag packs one counter of this width for each queue, and for each gang that sheds pods."""


class PolicyCheck(Struct, frozen=True):
    """What the preemption policy says of a partial set of victims."""

    allows: Callable[[list[int]], bool]
    owed: Callable[[list[int]], int]
    """An estimate of the size that must still be evicted for quota. It only ranks states."""


class _Offer(Struct, frozen=True):
    """So many more slots on one node, for some victims."""

    slots: int
    cost: int
    """Of the victims that lie on this node alone."""
    tag: int
    shared: int
    """The bits of the victims that lie on other nodes too."""


Stage = tuple[int, Sequence[int], int]
"""Add so many free slots; choose among these nodes' offers; round down to a multiple of this."""


class Knapsack:
    """The offers of some nodes. In here a candidate goes by its index in tie order."""

    def __init__(
        self,
        nodes: NodeCandidates,
        count: int,
        table: CandidateTable,
        cost: VictimCost,
        budget: Budget,
    ) -> None:
        self.count, self.budget = count, budget
        self.candidates: list[int] = sorted(set(nodes.candidate.tolist()), key=cost.ties.item)
        self.bits = (1 << len(self.candidates)) - 1
        self.costs, self.shift = cost.packed(self.candidates)

        buckets: dict[object, int] = defaultdict(itertools.count(0, _TAG_BITS).__next__)
        self.tags: list[int] = []
        traits: dict[int, tuple[int, object, tuple[object, bool] | None]] = {}
        for index, number in enumerate(self.candidates):
            victim, size = table.candidates[number], self.costs[index] >> self.shift
            tag = min(1 + size * _GRAIN // cost.unit, 1 << 20) << buckets[victim.queue]
            self.tags.append(tag if victim.whole else tag + (1 << buckets[victim.gang]))
            overlap = (victim.gang, victim.whole) if victim.overlaps else None
            traits[number] = index, (size, self.tags[-1], overlap), overlap

        self.spans = [0] * len(self.candidates)
        """On how many of the nodes each candidate lies."""
        for number in nodes.candidate.tolist():
            self.spans[traits[number][0]] += 1
        self.items: list[list[Item]] = [[] for _ in nodes.positions]
        for node, number, amounts in zip(
            nodes.node.tolist(), nodes.candidate.tolist(), nodes.amounts.T.tolist()
        ):
            index, likeness, overlap = traits[number]
            kind = index if self.spans[index] > 1 else (likeness, *amounts)
            self.items[node].append(Item(index, amounts, self.costs[index], kind, overlap))
        self.need: list[int] = nodes.need[:, 0].tolist()
        self.free: list[list[int]] = nodes.free.T.tolist()
        self.slots_now: list[int] = nodes.slots_now.tolist()
        self.most: list[int] = nodes.slots_cleared.tolist()
        self._sums: dict[int, tuple[int, int]] = {0: (0, 0)}
        budget.spend(len(nodes.candidate))

    def members(self, cost: int) -> list[int]:
        """The candidates in a set, read from the low bits of its packed cost."""
        return [self.candidates[index] for index in _indexes(cost & self.bits)]

    def sum_of(self, bits: int) -> tuple[int, int]:
        """The total cost and tag of the candidates with these bits."""
        if bits not in self._sums:
            indexes = list(_indexes(bits))
            self._sums[bits] = (
                sum(self.costs[i] for i in indexes),
                sum(self.tags[i] for i in indexes),
            )
        return self._sums[bits]

    def _offers(self, node: int, wanted: int, tagged: bool) -> tuple[list[_Offer], int]:
        """Its offers, and the least that a slot costs with each victim split over its nodes."""
        items, rate = self.items[node], -1
        offers: dict[tuple[int, int, int], int] = {}
        gains = range(1, min(self.most[node] - self.slots_now[node], wanted) + 1)
        if len(items) == 1 and gains:  # The usual node has one candidate, and so no choice.
            [item], span = items, self.spans[items[0].number]
            terms = (
                (0, 0, 1 << item.number)
                if span > 1
                else (item.cost, self.tags[item.number] * tagged, 0)
            )
            return [_Offer(gains[-1], *terms)], item.cost // span // gains[-1]
        plain = not tagged and all(self.spans[item.number] == 1 for item in items)
        for more in gains:
            slots = self.slots_now[node] + more
            lacking = [slots * need - free for need, free in zip(self.need, self.free[node])]
            steps = Budget.OFFER_BRANCHES if self.budget.steps > 0 else 0
            best: dict[tuple[int, int], tuple[int, int]] = {}
            for cover in min_covers(lacking, items, self.budget, steps, cheapest_only=plain):
                cost = tag = shared = part = 0
                for item in cover:
                    part += item.cost // self.spans[item.number]
                    if self.spans[item.number] > 1:
                        shared |= 1 << item.number
                    else:
                        cost, tag = cost + item.cost, tag + self.tags[item.number] * tagged
                best[shared, tag] = min((part, cost), best.get((shared, tag), (part, cost)))
            ranked = sorted(best.items(), key=lambda entry: entry[1])
            self.budget.incomplete |= len(ranked) > Budget.OFFERS
            for (shared, tag), (part, cost) in ranked[: Budget.OFFERS]:
                offers[cost, tag, shared] = more  # Fewer slots for the same victims are no use.
                rate = part // more if rate < 0 else min(rate, part // more)
        found = [_Offer(more, *terms) for terms, more in offers.items()]
        return sorted(found, key=lambda offer: offer.slots), rate

    def solve(
        self, stages: Sequence[Stage], at_most: int | None, check: PolicyCheck | None
    ) -> list[list[int]]:
        """Sets of victims no larger than `at_most`, the best first. With no check there is one."""
        count, given = self.count, sum(stage[0] for stage in stages)
        sliced = any(stage[2] > 1 for stage in stages)
        order = [node for _, nodes, _ in stages for node in nodes]
        offered = {
            n: self._offers(n, count if sliced else count - given, bool(check)) for n in order
        }
        # What is still to come after each node: its slots, and the least that one of them costs.
        outlook, gain, rate = {}, 0, -1
        for node in reversed(order):
            outlook[node] = gain, max(rate, 0)
            offers, own_rate = offered[node]
            if offers:
                gain += offers[-1].slots
                rate = own_rate if rate < 0 else min(rate, own_rate)
        run = _Pass(self, check, None if at_most is None else (at_most + 1) << self.shift)
        done = 0
        for slots, nodes, multiple in stages:
            given -= slots
            run.regroup(slots, 1)
            for node in nodes:
                gain, rate = outlook[node]
                run.visit(node, offered[node][0], count - given, gain, rate, len(order) - done)
                done += 1
            run.regroup(0, multiple)
        return [self.members(cost) for cost in run.results()]


class _Pass:
    """The states of the dynamic program, as it goes over the nodes."""

    def __init__(self, knapsack: Knapsack, check: PolicyCheck | None, limit: int | None) -> None:
        self.knapsack, self.check, self.limit = knapsack, check, limit
        self.states: dict[tuple[int, int, int], int] = {(0, 0, 0): 0}
        """(slots, open victims, tag) to cost. A victim is open while it has nodes to come."""
        self.left = list(knapsack.spans)
        """For each candidate, how many of its nodes are still to come."""
        self.open = knapsack.bits
        self.verdicts: dict[int, bool] = {0: True}
        self.owing: dict[int, int] = {}

    def regroup(self, more: int, multiple: int) -> None:
        """Adds free slots to every state, and rounds down to whole slices."""
        states: dict[tuple[int, int, int], int] = {}
        for (slots, paid, tag), cost in self.states.items():
            key = min(self.knapsack.count, slots + more) // multiple * multiple, paid, tag
            states[key] = min(cost, states.get(key, cost))
        self.states = states

    def visit(
        self, node: int, offers: list[_Offer], goal: int, gain: int, rate: int, nodes_left: int
    ) -> None:
        """Extends each state by each of the node's offers, or by none.

        States must reach `goal` slots. Later nodes offer `gain` in all, each at `rate` or more.
        """
        knapsack, count = self.knapsack, self.knapsack.count
        for item in knapsack.items[node]:
            self.left[item.number] -= 1
            if not self.left[item.number]:
                self.open &= ~(1 << item.number)
        still, fewest, limit = self.open, goal - gain, self.limit
        states: dict[tuple[int, int, int], int] = {}
        priced: dict[int, list[tuple[int, int, int, int]]] = {}
        for (slots, paid, tag), cost in self.states.items():
            if slots >= fewest:
                known = states.get(key := (slots, paid & still, tag))
                if known is None or cost < known:
                    states[key] = cost
            if slots >= count:
                continue
            if (choices := priced.get(paid)) is None:
                choices = priced[paid] = self._priced(offers, paid)
            for more, price, left_open, more_tag in choices:
                if (reached := slots + more) < fewest:
                    continue
                total = cost + price
                if limit is None or total < limit:
                    key = reached if reached < count else count, left_open, tag + more_tag
                    if (known := states.get(key)) is None or total < known:
                        states[key] = total
        knapsack.budget.spend(1 + len(self.states) * (1 + len(offers)) // 3)
        rows = len({key[0] for key in states}) or 1
        affordable = knapsack.budget.steps // (nodes_left * rows * (1 + len(offers)))
        self._prune(states, goal, rate, max(Budget.NARROWEST_BEAM, min(Budget.BEAM, affordable)))

    def _priced(self, offers: list[_Offer], paid: int) -> list[tuple[int, int, int, int]]:
        """With these victims paid for: each offer's slots, cost, open victims and tag."""
        priced = []
        for offer in offers:
            cost, tag = self.knapsack.sum_of(fresh) if (fresh := offer.shared & ~paid) else (0, 0)
            left_open, tag = (paid | offer.shared) & self.open, offer.tag + tag
            priced.append((offer.slots, offer.cost + cost, left_open, tag if self.check else 0))
        return priced

    def _prune(
        self, states: dict[tuple[int, int, int], int], goal: int, rate: int, width: int
    ) -> None:
        """Keeps the states that could still beat the limit: `width` for each number of slots.

        A state costs at least `rate` for each slot that it lacks. But `rate` includes shares of
        open victims, which the state has paid for in full, so those shares are credited first.
        """
        knapsack, limit = self.knapsack, self.limit
        if limit is None and not self.check and len(states) <= width:
            self.states = states
            return
        credits = {0: 0}
        rows = defaultdict(list)
        for key, cost in states.items():
            slots, paid, tag = key
            if paid not in credits:
                credits[paid] = sum(
                    knapsack.costs[i] * self.left[i] // knapsack.spans[i] + 1
                    for i in _indexes(paid)
                )
            settled = cost - credits[paid]
            if limit is None or max(cost, settled + max(0, goal - slots) * rate) < limit:
                rows[slots].append((settled + self._owed(tag, cost), cost, key))
        self.states = {}
        for slots, row in rows.items():
            kept = 0
            for _, cost, key in sorted(row):
                if kept == width:
                    knapsack.budget.incomplete = True
                    break
                if self._permitted(cost):
                    self.states[key] = cost
                    kept += 1
                    if slots == knapsack.count and not self.check:
                        self.limit = cost + 1 if self.limit is None else min(self.limit, cost + 1)

    def _owed(self, tag: int, cost: int) -> int:
        if not self.check:
            return 0
        if tag not in self.owing:
            self.owing[tag] = self.check.owed(self.knapsack.members(cost)) << self.knapsack.shift
        return self.owing[tag]

    def _permitted(self, cost: int) -> bool:
        if self.check and cost not in self.verdicts:
            self.verdicts[cost] = self.check.allows(self.knapsack.members(cost))
        return not self.check or self.verdicts[cost]

    def results(self) -> list[int]:
        whole = [
            (tag, cost) for (n, _, tag), cost in self.states.items() if n == self.knapsack.count
        ]
        whole.sort(key=lambda state: state[1] + self._owed(*state))
        return [cost for _, cost in whole[: Budget.KNAPSACK_RESULTS if self.check else 1]]


def _indexes(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
