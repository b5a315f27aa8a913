"""The least harmful victims for all of a gang's shapes and its quota together, with a proof.

For one band it is a mixed-integer program: a variable for each candidate, whose cost is its size,
with the rows of `room_rows.py` and `policy_rows.py`. Every lawful set of victims meets the rows, so
the solver's bound is a bound on the harm, and a band with no solution is too low. A solution is
only a proposal. If the policy or the placement refuses it, it is ruled out and the solver runs
again, so rules that the rows leave out cost time and never truth.

The program is kept small. It leaves out the candidates and domains that alone cost as much as the
best answer so far, and counts like candidates that free only quota in one variable. If too many
nodes are left even so, it takes the cheapest, and the bounds of the others' domains limit its own.
"""

from bisect import bisect_left
from collections import defaultdict
from math import inf

import numpy as np

from ..model.values import Floats, Ints, Mask
from ..placement.layout import Group, Shape
from ..topology.tree import Tree
from .cost import ROUNDING, Harm
from .incumbent import Incumbent
from .policy_rows import PolicyRows
from .program import Program
from .room_rows import RoomRows


class ExactSearch:
    """Improves an incumbent and its lower bound, until they meet or the steps run out."""

    def __init__(self, incumbent: Incumbent, eligible: Mask, to_beat: Harm | None) -> None:
        """`to_beat` is the least harm so far under any policy."""
        self._incumbent, self._eligible, self._rival = incumbent, eligible, to_beat
        self._context, self._cost = incumbent.context, incumbent.cost
        self._budget = incumbent.budget

    def _to_beat(self) -> Harm | None:
        best = self._incumbent.best
        return min(filter(None, [self._rival, best.harm if best else None]), default=None)

    def run(self) -> None:
        """Looks for a set in a lower band, and then for a smaller one in the best set's band."""
        incumbent, tried = self._incumbent, list[int]()
        while True:
            harm = self._to_beat()
            low = bisect_left(incumbent.open_bands, max(tried, default=-inf) + 1)
            lower = [band for band in incumbent.open_bands[low:] if not harm or band < harm.band]
            if not lower:
                break
            # The quick search seldom misses a band, so the first try is to rule them all out.
            band = lower[len(lower) // 2 if self._rival != harm else -1]
            self._search(band, None)
            if self._to_beat() == harm:
                tried.append(band)
        if harm and not self._is_least(harm.band, harm.size):
            self._search(harm.band, harm.size)

    def _is_least(self, band: int, size: int) -> bool:
        return self._incumbent.least_size(band) >= size / self._cost.unit * (1 - ROUNDING)

    def _search(self, band: int, below: int | None) -> None:
        """Looks for the smallest set up to the band, if one is smaller than `below`."""
        incumbent, cost, budget = self._incumbent, self._cost, self._budget
        limit = inf if below is None else below / cost.unit
        eligible = (
            self._eligible & (cost.bands <= band) & (cost.approximate < limit * (1 - ROUNDING))
        )
        shapes = len(incumbent.targets) * incumbent.lacks_room
        if not budget.spend((1 + shapes) * (100 + len(eligible) // 20)) and shapes > 1:
            return
        usable, least, left_out = self._usable_nodes(eligible, limit)
        incumbent.raise_bound(band, min(limit, max(least, self._least_for_quota(eligible))))
        if incumbent.least_size(band) >= limit * (1 - ROUNDING) or not budget.spend(0):
            return
        if (made := self._program(usable, eligible)) is None:
            return
        program, kinds = made
        for _ in range(budget.SOLVER_ROUNDS):
            solution = program.solve(below, cost.unit, budget)
            incumbent.raise_bound(band, min(left_out, solution.bound))
            if (values := solution.values) is None:
                return
            chosen = [n for variable, alike in kinds.items() for n in alike[: values[variable]]]
            if self._context.allows(chosen) and self._context.frees_quota(chosen):
                before = incumbent.best
                incumbent.keep(sorted(chosen, key=lambda n: -cost.ties[n]), minimal=False)
                if incumbent.best is not before:
                    return
                # With a victim that has no variable it may yet do, so no later bound may pass it.
                left_out = min(left_out, solution.bound)
            program.exclude(list(kinds), values)

    def _least_for_quota(self, eligible: Mask) -> float:
        """A bound from the quota alone: each shortage at the best price that any candidate has."""
        least = 0.0
        for short in self._context.policy.short:
            freed = self._context.table.charged(short.key) * eligible
            prices = self._cost.approximate[freed > 0] / freed[freed > 0]
            least = max(least, short.missing * prices.min(initial=inf))
        return least

    def _usable_nodes(self, eligible: Mask, limit: float) -> tuple[dict[Shape, Ints], float, float]:
        """For each shape, the nodes that the program may use.

        Also a lower bound on any set's size, and one on those that use a node that was left out.
        """
        incumbent, context = self._incumbent, self._context
        if not incumbent.lacks_room:
            return {}, 0.0, inf
        sizes, rates = {}, {}
        for target in incumbent.targets:
            bounds = target.bounds(context.capacity, context.table, eligible)
            sizes[target.shape], rates[target.shape] = bounds.by_position(eligible, self._cost)
        for tree, root in incumbent.layout:
            _share_bounds(tree, root, sizes)
        least = max(float(each.min(initial=inf)) for each in sizes.values())
        usable, left_out = {}, inf
        for target in incumbent.targets:
            size, tree = sizes[target.shape], target.tree
            hopeful = np.flatnonzero(size < limit * (1 - ROUNDING))
            cells = tree.layers[target.layer].cells_at(hopeful)
            hopeful = hopeful[np.lexsort((rates[target.shape][hopeful], cells, size[hopeful]))]
            most = max(self._budget.SOLVER_NODES, 2 * target.shape.count)
            left_out = min(left_out, float(size[hopeful[most:]].min(initial=inf)))
            usable[target.shape] = tree.order[np.sort(hopeful[:most])]
        return usable, least, left_out

    def _program(
        self, usable: dict[Shape, Ints], eligible: Mask
    ) -> tuple[Program, dict[int, list[int]]] | None:
        """The program, with the candidates that each victim variable counts; None if too large."""
        if sum(map(len, usable.values())) > self._budget.SOLVER_VARIABLES:
            return None
        context, cost, program = self._context, self._cost, Program()
        policy, table = context.policy, context.table
        room = RoomRows(context, usable, eligible) if usable else None
        groups = [[number] for number in room.candidates] if room else []
        if policy.short or policy.own_victims_help:
            groups += self._alike(eligible & ~table.mask(room.candidates if room else ()))
        if len(groups) > self._budget.SOLVER_VARIABLES:
            return None
        kinds = {program.variable(len(alike), cost.size(alike[0])): alike for alike in groups}
        if room:
            variables = {alike[0]: variable for variable, alike in kinds.items()}
            room.add_to(program, self._incumbent.layout, variables)
        victims = {variable: table.candidates[alike[0]] for variable, alike in kinds.items()}
        PolicyRows(program, policy, victims).add()
        return program, kinds

    def _alike(self, chosen: Mask) -> list[list[int]]:
        """Groups the candidates that neither the quota nor the policy can tell apart."""
        cost, kinds = self._cost, defaultdict(list)
        numbers = cost.order[chosen[cost.order]].tolist()
        self._budget.spend(len(numbers) // 2)
        for number, c in zip(numbers, self._context.table.pick(numbers)):
            owner = None if c.whole else (c.gang, c.allocations[0].pod_set)
            is_plain = not c.gang.spec.budgets and not (c.whole and c.overlaps)
            kinds[(c.queue, c.charges, cost.size(number), owner) if is_plain else c].append(number)
        return list(kinds.values())


def _share_bounds(tree: Tree, group: Group, sizes: dict[Shape, Floats]) -> None:
    """Raises each shape's bounds, by position, to those of the shapes that share its domain."""
    for member in group.members:
        _share_bounds(tree, member, sizes)
    if group.members and group.required is not None and len(tree.order):
        edges = tree.layers[group.required].edges
        by_cell = np.max([np.minimum.reduceat(sizes[s], edges[:-1]) for s in group.shapes], axis=0)
        for shape in group.shapes:
            sizes[shape] = np.maximum(sizes[shape], by_cell.repeat(np.diff(edges)))
