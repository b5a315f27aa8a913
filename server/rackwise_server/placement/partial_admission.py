"""Chooses how many pods to place of a gang that can run with fewer than all.

A choice has one step along each of the demand's count ranges. Whatever fits still fits with a pod
fewer, so each range can be searched by halving. With one range that is exact. With several, each
choice that just meets the minimums is grown one range at a time, and a bounded branching search
then looks for counts that beat the best. It skips those that ask for more than there is in all.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from operator import ge
from typing import Generic, TypeVar

from ..model.values import EMPTY, device_count
from .budget import Budget
from .demand import Counts, Demand

T = TypeVar("T")

Steps = Sequence[int]
"""For each count range, an index into its totals."""

_Axis = tuple[Sequence[int], Sequence[int]]
"""Some batches, and the numbers of pods that they may get together."""

_FEW_RANGES = 8


def counts_at(demand: Demand, steps: Steps) -> Counts:
    counts = [0] * len(demand.batches)
    for allowed, step in zip(demand.count_ranges, steps):
        _share_out(demand, counts, allowed.batches, allowed.totals[step])
    return counts


def is_rigid(demand: Demand) -> bool:
    """Whether it needs all its pods."""
    axes, full, gang = _axes(demand), demand.full(), demand.gang
    if len(axes) > Budget.MINIMUMS:
        return gang.minimum() >= sum(full) + sum(gang.members().values())
    fewer = (_with_total(demand, full, batches, totals[-2]) for batches, totals in axes)
    return not any(_is_valid(demand, counts) for counts in fewer)


def minimums(demand: Demand, tops: Steps | None = None) -> Iterator[list[int]]:
    """Steps up to `tops` that meet every minimum, and would not with any one of them lower."""
    limits = _tops(demand) if tops is None else tops
    # The last ranges are lowered last, and so keep their pods: let those be the small pods.
    order = sorted(range(len(limits)), key=lambda index: _pod_size(demand, index), reverse=True)

    def lowered(steps: list[int], indexes: Sequence[int]) -> list[int]:
        for index in indexes:

            def meets(step: int, index: int = index) -> bool:
                return _enough(demand, _with_step(steps, index, step))

            steps[index] = bisect_left(range(steps[index]), True, key=meets)
        return steps

    def candidates() -> Iterator[list[int]]:
        first = lowered(list(limits), order)
        yield first
        # The others: keep more of one range, and lower the rest as far as that allows.
        for more in range(1, max(limits) + 1):
            for index in order[: Budget.MINIMUMS]:
                if first[index] + more <= limits[index]:
                    rest = [other for other in order if other != index]
                    for kept in dict.fromkeys((first[index] + more, limits[index])):
                        yield lowered(_with_step(limits, index, kept), [*rest, index])

    if not _enough(demand, limits):
        return
    seen = []
    for steps in islice(candidates(), Budget.MINIMUMS if len(limits) > 1 else 1):
        if steps not in seen:
            seen.append(steps)
            yield steps


def every_minimum(demand: Demand, budget: Budget) -> Iterator[Steps]:
    """The ways to meet the minimums, the likeliest first. It marks the budget if it omits any."""
    tops, likely = _tops(demand), list(islice(minimums(demand), budget.FREE_MINIMUMS))
    yield from likely
    if not likely or len(tops) == 1 == len(_axes(demand)):
        return
    if len(tops) > budget.COUNT_AXES:
        budget.incomplete = True
        return
    budget.incomplete |= len(_axes(demand)) > len(tops)

    def least(steps: Steps, index: int) -> int:
        options = range(steps[index])
        return bisect_left(
            options, True, key=lambda n: _enough(demand, _with_step(steps, index, n))
        )

    lows = [least(tops, index) for index in range(len(tops))]

    def extended(steps: list[int], index: int) -> Iterator[Steps]:
        """Lowers the ranges from `index` on, which are at their tops."""
        if index == len(tops):
            yield steps
            return
        for step in range(least(steps, index), tops[index] + 1):
            yield from extended(_with_step(steps, index, step), index + 1)
            if _enough(demand, [*steps[:index], step, *lows[index + 1 :]]):
                return

    others = (steps for steps in extended(tops, 0) if steps not in likely)
    yield from budget.ration(budget.capped(others, budget.MINIMUMS), 0, 200)


def grown(
    demand: Demand, start: Steps, found: T, attempt: Callable[[Counts], T | None], budget: Budget
) -> tuple[int, T]:
    """Raises each range in turn from a start that works. Returns the pods and the last result."""
    steps, tops = list(start), _tops(demand)
    order = sorted(range(len(steps)), key=lambda index: _pod_size(demand, index))
    # Of many ranges, the first so many that can all go to the top are found by halving too.
    low, high = 0, len(order) if len(order) > _FEW_RANGES else 0
    while low < high:
        middle, trial = (low + high + 1) // 2, list(steps)
        for index in order[:middle]:
            trial[index] = tops[index]
        if (result := attempt(counts_at(demand, trial))) is None:
            high = middle - 1
        else:
            low, steps, found = middle, trial, result
    for index in order:
        if len(order) > _FEW_RANGES and not budget.spend(0):
            break
        probe = high = tops[index]
        while steps[index] < high:
            if (result := attempt(counts_at(demand, _with_step(steps, index, probe)))) is None:
                high = probe - 1
            else:
                steps[index], found = probe, result
            probe = (steps[index] + high + 1) // 2
    return sum(counts_at(demand, steps)), found


def most_pods(
    demand: Demand,
    attempt: Callable[[Counts], T | None],
    budget: Budget,
    supply: Mapping[str, int] = EMPTY,
) -> T | None:
    """The result for the most pods at which `attempt` gives one, which is never above `supply`."""
    return _Search(demand, attempt, budget, supply).run()


def fewest_pods(demand: Demand, works: Callable[[Counts], bool], budget: Budget) -> Counts:
    """The fewest pods that it could start with. Given a choice, it takes counts that work."""
    steps = next(minimums(demand), None)
    first = demand.full() if steps is None else counts_at(demand, steps)
    axes = _axes(demand)
    if len(axes) == 1 or is_rigid(demand) or works(first):
        return first
    if (counts := most_pods(demand, lambda n: n if works(n) else None, budget)) is None:
        return first
    for batches, totals in axes:
        lower = [_with_total(demand, counts, batches, total) for total in totals]
        counts = next(fewer for fewer in lower if _is_valid(demand, fewer))
    return counts


class _Search(Generic[T]):
    """Grows the minimums greedily, and then branches over the counts that could do better."""

    def __init__(
        self,
        demand: Demand,
        attempt: Callable[[Counts], T | None],
        budget: Budget,
        supply: Mapping[str, int],
    ) -> None:
        self._demand, self._attempt, self._budget = demand, attempt, budget
        self._failed: list[Counts] = []
        self._best: tuple[int, T | None] = 0, None
        self._branches, self._attempts = budget.COUNT_BRANCHES, budget.COUNT_ATTEMPTS
        self._supply = [
            (
                total,
                sorted((b.pod_set.requests.get(name, 0), i) for i, b in enumerate(demand.batches)),
            )
            for name, total in supply.items()
        ]
        """For each resource, its total, and what a pod of each batch takes, the least first."""

    def run(self) -> T | None:
        self._grow()
        # The longest axis comes last, where it is halved and not walked.
        axes, full = sorted(_axes(self._demand), key=lambda axis: len(axis[1])), self._demand.full()
        if len(axes) > Budget.COUNT_AXES:
            self._budget.incomplete |= self._best[0] < sum(full)
        elif len(axes) > 1:
            low = [0] * len(full)
            for batches, totals in axes:
                enough = (n for n in totals if not self._lacks(full, batches, n))
                _share_out(self._demand, low, batches, next(enough, 0))
            self._branch(low, full, axes)
        return self._best[1]

    def _tried(self, counts: Counts) -> T | None:
        if (found := self._attempt(counts)) is None:
            self._failed.append(counts)
        return found

    def _grow(self) -> None:
        demand, tops = self._demand, _tops(self._demand)
        # No range can go further beside the others than it can alone.
        for index, top in enumerate(tops) if len(tops) > 1 else ():

            def fails(step: int, index: int = index) -> bool:
                alone = _with_step([0] * len(tops), index, step)
                return self._tried(counts_at(demand, alone)) is None

            if fails(top):
                tops[index] = bisect_left(range(1, top), True, key=fails)
        starts = (
            (steps, found)
            for steps in minimums(demand, tops)
            if (found := self._tried(counts_at(demand, steps))) is not None
        )
        for start in islice(starts, Budget.MINIMUMS_GROWN):
            if (result := grown(demand, *start, self._tried, self._budget))[0] > self._best[0]:
                self._best = result
            if len(tops) > _FEW_RANGES and not self._budget.spend(0):
                break

    def _lacks(self, counts: Counts, batches: Sequence[int], total: int) -> bool:
        return self._demand.lacks(_with_total(self._demand, counts, batches, total)) is not None

    def _most_between(self, low: Counts, high: Counts) -> int:
        """A bound on the pods between these counts, from each resource alone."""
        most = sum(high)
        for total, sizes in self._supply:
            left, pods = total - sum(size * low[index] for size, index in sizes), sum(low)
            if left < 0:
                return 0
            for size, index in sizes:
                more = high[index] - low[index]
                more = min(more, left // size) if size else more
                left, pods = left - more * size, pods + more
            most = min(most, pods)
        return most

    def _branch(self, low: Counts, high: Counts, axes: Sequence[_Axis]) -> None:
        """Tries each total on the first axis. On these axes `low` has its least, and `high` all."""
        demand, (batches, totals) = self._demand, axes[0]
        others = sum(high) - sum(high[index] for index in batches)

        def is_better(total: int) -> bool:
            return others + total > self._best[0] and not self._lacks(high, batches, total)

        for total in totals[bisect_left(totals, True, key=is_better) :]:
            counts, upper = (_with_total(demand, n, batches, total) for n in (low, high))
            self._branches -= 1
            if self._branches < 0 or not self._attempts or not self._budget.spend(5):
                self._budget.incomplete = True
                return
            if not self._most_between(counts, counts) and any(counts):
                return
            if self._most_between(counts, upper) <= self._best[0]:
                continue
            if any(all(map(ge, counts, failed)) for failed in self._failed):
                return
            if axes[1:]:
                self._branch(counts, upper, axes[1:])
            elif _is_valid(demand, counts):
                self._attempts -= 1
                self._budget.spend(50)
                if (found := self._tried(counts)) is not None:
                    self._best = sum(counts), found


def _axes(demand: Demand) -> list[_Axis]:
    """The count ranges; but each batch of a sub-group that can go short is an axis of its own."""
    axes: list[_Axis] = []
    for allowed in demand.count_ranges:
        if len(allowed.batches) == 1 or len(allowed.totals) == 2:
            axes.append((allowed.batches, allowed.totals))
        else:
            axes += [([i], range(len(demand.batches[i].ranks) + 1)) for i in allowed.batches]
    return axes


def _share_out(demand: Demand, counts: list[int], batches: Sequence[int], total: int) -> Counts:
    for index in batches:
        counts[index] = min(total, len(demand.batches[index].ranks))
        total -= counts[index]
    return counts


def _with_total(demand: Demand, counts: Counts, batches: Sequence[int], total: int) -> Counts:
    return _share_out(demand, list(counts), batches, total)


def _with_step(steps: Steps, index: int, step: int) -> list[int]:
    return [*steps[:index], step, *steps[index + 1 :]]


def _is_valid(demand: Demand, counts: Counts) -> bool:
    return demand.is_whole(counts) and any(counts) and demand.lacks(counts) is None


def _tops(demand: Demand) -> list[int]:
    return [len(allowed.totals) - 1 for allowed in demand.count_ranges]


def _enough(demand: Demand, steps: Steps) -> bool:
    return any(steps) and demand.lacks(counts_at(demand, steps)) is None


def _pod_size(demand: Demand, index: int) -> tuple[int, int, int]:
    requests = demand.batches[demand.count_ranges[index].batches[0]].pod_set.requests
    return device_count(requests), requests.get("cpu", 0), index
