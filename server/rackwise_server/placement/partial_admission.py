"""How many pods to place of a gang that can run with fewer than all.

A setting has one position for each dial. Whatever fits still fits with a pod fewer, so each dial
can be searched by halving. With one dial that is exact. With several, each of the smallest
settings is grown a dial at a time, and a bounded search then looks for counts that beat the best.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from operator import ge
from typing import Generic, TypeVar

from .demand import Counts, Demand
from .tree_view import Budget

T = TypeVar("T")

_Axis = tuple[Sequence[int], Sequence[int]]
"""Some parts, and the numbers of pods that they may get together."""

_MOST_STARTS = 48
_MOST_GROWN = 6
_FEW_DIALS = 8
_MOST_AXES = 32
_MOST_BRANCHES = 2000
_MOST_FURTHER_ATTEMPTS = 48


def counts_at(ask: Demand, setting: Sequence[int]) -> Counts:
    counts = [0] * len(ask.parts)
    for dial, position in zip(ask.dials, setting):
        left = dial.totals[position]
        for part in dial.parts:
            counts[part] = min(left, len(ask.parts[part].ranks))
            left -= counts[part]
    return counts


def is_rigid(ask: Demand) -> bool:
    """Whether it is all or nothing."""
    axes, full, gang = _axes(ask), ask.full(), ask.gang
    if len(axes) > _MOST_STARTS:
        return gang.minimum() >= sum(full) + sum(gang.members().values())
    return not any(_is_valid(ask, _turned(ask, full, parts, totals[-2])) for parts, totals in axes)


def smallest(ask: Demand, tops: Sequence[int] | None = None) -> Iterator[list[int]]:
    """Settings up to `tops` that meet every minimum, and would not with any dial a step lower."""
    limits = _tops(ask) if tops is None else tops
    # The last dials are drawn on first, so put the small pods there.
    order = sorted(range(len(limits)), key=lambda dial: _pod_size(ask, dial), reverse=True)

    def lowered(setting: list[int], dials: Sequence[int]) -> list[int]:
        setting = list(setting)
        for dial in dials:

            def meets(position: int, dial: int = dial) -> bool:
                return _enough(ask, [*setting[:dial], position, *setting[dial + 1 :]])

            setting[dial] = bisect_left(range(setting[dial]), True, key=meets)
        return setting

    def candidates() -> Iterator[list[int]]:
        first = lowered(list(limits), order)
        yield first
        # The others: keep more of one dial, and lower the rest as far as that allows.
        for step in range(1, max(limits) + 1):
            for dial in order[:_MOST_STARTS]:
                if first[dial] + step <= limits[dial]:
                    rest = [other for other in order if other != dial]
                    for kept in dict.fromkeys((first[dial] + step, limits[dial])):
                        start = [*limits[:dial], kept, *limits[dial + 1 :]]
                        yield lowered(start, [*rest, dial])

    if not _enough(ask, limits):
        return
    seen = []
    for setting in islice(candidates(), _MOST_STARTS if len(limits) > 1 else 1):
        if setting not in seen:
            seen.append(setting)
            yield setting


def grown(
    ask: Demand,
    setting: Sequence[int],
    found: T,
    attempt: Callable[[Counts], T | None],
    effort: Budget,
) -> tuple[int, T]:
    """From a setting that works, the most pods that turning up each dial in turn reaches."""
    setting, tops = list(setting), _tops(ask)
    order = sorted(range(len(setting)), key=lambda dial: _pod_size(ask, dial))
    # Of many dials, the first so many that can all go to the top are found by halving too.
    low, high = 0, len(order) if len(order) > _FEW_DIALS else 0
    while low < high:
        middle, trial = (low + high + 1) // 2, list(setting)
        for dial in order[:middle]:
            trial[dial] = tops[dial]
        if (result := attempt(counts_at(ask, trial))) is None:
            high = middle - 1
        else:
            low, setting, found = middle, trial, result
    for dial in order:
        if len(order) > _FEW_DIALS and not effort.spend(0):
            break
        probe = high = tops[dial]
        while setting[dial] < high:
            result = attempt(counts_at(ask, [*setting[:dial], probe, *setting[dial + 1 :]]))
            if result is None:
                high = probe - 1
            else:
                setting[dial], found = probe, result
            probe = (setting[dial] + high + 1) // 2
    return sum(counts_at(ask, setting)), found


def most(ask: Demand, attempt: Callable[[Counts], T | None], effort: Budget) -> T | None:
    """The result for the most pods at which `attempt` gives one."""
    return _Search(ask, attempt, effort).run()


def fewest(ask: Demand, works: Callable[[Counts], bool], effort: Budget) -> Counts:
    """The fewest pods that it could start with: if there is a choice, some of which this holds."""
    setting = next(smallest(ask), None)
    first = ask.full() if setting is None else counts_at(ask, setting)
    axes = _axes(ask)
    if len(axes) == 1 or is_rigid(ask) or works(first):
        return first
    if (counts := most(ask, lambda counts: counts if works(counts) else None, effort)) is None:
        return first
    for parts, totals in axes:
        lower = [_turned(ask, counts, parts, total) for total in totals]
        counts = next(fewer for fewer in lower if _is_valid(ask, fewer))
    return counts


class _Search(Generic[T]):
    def __init__(self, ask: Demand, attempt: Callable[[Counts], T | None], effort: Budget) -> None:
        self._ask, self._attempt, self._effort = ask, attempt, effort
        self._failed: list[Counts] = []
        self._best: tuple[int, T | None] = 0, None
        self._branches, self._attempts = _MOST_BRANCHES, _MOST_FURTHER_ATTEMPTS

    def run(self) -> T | None:
        self._grow()
        # The longest axis comes last, where it is halved and not walked.
        axes = sorted(_axes(self._ask), key=lambda axis: len(axis[1]))
        if len(axes) > _MOST_AXES:
            self._effort.incomplete |= self._best[0] < sum(self._ask.full())
        elif len(axes) > 1:
            self._branch([0] * len(self._ask.parts), self._ask.full(), axes)
        return self._best[1]

    def _tried(self, counts: Counts) -> T | None:
        if (found := self._attempt(counts)) is None:
            self._failed.append(counts)
        return found

    def _grow(self) -> None:
        ask, tops = self._ask, _tops(self._ask)
        idle = [0] * len(tops)
        # A dial that can do little even alone must not be counted on.
        for dial, top in enumerate(tops) if len(tops) > 1 else ():

            def fails(position: int, dial: int = dial) -> bool:
                alone = [*idle[:dial], position, *idle[dial + 1 :]]
                return self._tried(counts_at(ask, alone)) is None

            if fails(top):
                tops[dial] = bisect_left(range(1, top), True, key=fails)
        starts = (
            (setting, found)
            for setting in smallest(ask, tops)
            if (found := self._tried(counts_at(ask, setting))) is not None
        )
        for start in islice(starts, _MOST_GROWN):
            if (result := grown(ask, *start, self._tried, self._effort))[0] > self._best[0]:
                self._best = result
            if len(tops) > _FEW_DIALS and not self._effort.spend(0):
                break

    def _is_hopeless(self, counts: Counts) -> bool:
        return any(all(map(ge, counts, failed)) for failed in self._failed)

    def _is_better(self, counts: Counts) -> bool:
        return sum(counts) > self._best[0] and self._ask.lacks(counts) is None

    def _branch(self, low: Counts, high: Counts, axes: Sequence[_Axis]) -> None:
        """`low` has no pod on the axes that are left, and `high` has all of them."""
        ask, (parts, totals) = self._ask, axes[0]
        first = bisect_left(
            totals, True, key=lambda n: self._is_better(_turned(ask, high, parts, n))
        )
        for total in totals[first:]:
            if self._is_hopeless(counts := _turned(ask, low, parts, total)):
                return
            self._branches -= 1
            if self._branches < 0 or not self._attempts or not self._effort.spend(0):
                self._effort.incomplete = True
                return
            if axes[1:]:
                self._branch(counts, _turned(ask, high, parts, total), axes[1:])
            elif _is_valid(ask, counts):
                self._attempts -= 1
                if (found := self._tried(counts)) is not None:
                    self._best = sum(counts), found


def _axes(ask: Demand) -> list[_Axis]:
    """As the dials, but the parts of a sub-group that can go short are free of each other."""
    axes: list[_Axis] = []
    for dial in ask.dials:
        if len(dial.parts) == 1 or len(dial.totals) == 2:
            axes.append((dial.parts, dial.totals))
        else:
            axes += [([part], range(len(ask.parts[part].ranks) + 1)) for part in dial.parts]
    return axes


def _turned(ask: Demand, counts: Counts, parts: Sequence[int], total: int) -> Counts:
    turned = list(counts)
    for part in parts:
        turned[part] = min(total, len(ask.parts[part].ranks))
        total -= turned[part]
    return turned


def _is_valid(ask: Demand, counts: Counts) -> bool:
    whole = all(sum(counts[part] for part in dial.parts) in dial.totals for dial in ask.dials)
    return whole and any(counts) and ask.lacks(counts) is None


def _tops(ask: Demand) -> list[int]:
    return [len(dial.totals) - 1 for dial in ask.dials]


def _enough(ask: Demand, setting: Sequence[int]) -> bool:
    return any(setting) and ask.lacks(counts_at(ask, setting)) is None


def _pod_size(ask: Demand, dial: int) -> tuple[int, int, int]:
    requests = ask.parts[ask.dials[dial].parts[0]].pod_set.requests
    devices = sum(amount for resource, amount in requests.items() if "/" in resource)
    return devices, requests.get("cpu", 0), dial
