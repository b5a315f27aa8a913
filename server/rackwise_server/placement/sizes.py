"""How many pods to place of a gang that can run with fewer than all.

A setting has one position for each dial. Whatever fits still fits with a pod fewer, so each dial
can be searched by halving. With one dial that is exact. With several, each of the smallest
settings is grown a dial at a time, which may stop short of the most pods.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from .ask import Ask, Counts

T = TypeVar("T")

_MOST_STARTS = 48
_MOST_GROWN = 6


def counts_at(ask: Ask, setting: Sequence[int]) -> Counts:
    counts = [0] * len(ask.parts)
    for dial, position in zip(ask.dials, setting):
        left = dial.totals[position]
        for part in dial.parts:
            counts[part] = min(left, len(ask.parts[part].ranks))
            left -= counts[part]
    return counts


def is_rigid(ask: Ask) -> bool:
    """Whether it is all or nothing."""
    tops = _tops(ask)
    return len(tops) <= _MOST_STARTS and not any(
        _enough(ask, [*tops[:index], top - 1, *tops[index + 1 :]]) for index, top in enumerate(tops)
    )


def smallest(ask: Ask, tops: Sequence[int] | None = None) -> Iterator[list[int]]:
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
    ask: Ask, setting: Sequence[int], found: T, attempt: Callable[[Counts], T | None]
) -> tuple[int, T]:
    """From a setting that works, the most pods that turning up each dial in turn reaches."""
    setting = list(setting)
    for dial in sorted(range(len(setting)), key=lambda dial: _pod_size(ask, dial)):
        high = len(ask.dials[dial].totals) - 1
        probe = high
        while setting[dial] < high:
            result = attempt(counts_at(ask, [*setting[:dial], probe, *setting[dial + 1 :]]))
            if result is None:
                high = probe - 1
            else:
                setting[dial], found = probe, result
            probe = (setting[dial] + high + 1) // 2
    return sum(counts_at(ask, setting)), found


def most(ask: Ask, attempt: Callable[[Counts], T | None]) -> T | None:
    """The result for the most pods at which `attempt` gives one."""
    tops = _tops(ask)
    if len(tops) > 1:
        # A dial that can do little even alone must not be counted on.
        idle = [0] * len(tops)
        for dial, top in enumerate(tops):

            def fails(position: int, dial: int = dial) -> bool:
                alone = [*idle[:dial], position, *idle[dial + 1 :]]
                return attempt(counts_at(ask, alone)) is None

            if fails(top):
                tops[dial] = bisect_left(range(1, top), True, key=fails)
    starts = (
        (setting, found)
        for setting in smallest(ask, tops)
        if (found := attempt(counts_at(ask, setting))) is not None
    )
    results = [grown(ask, *start, attempt) for start in islice(starts, _MOST_GROWN)]
    return max(results, key=lambda result: result[0])[1] if results else None


def _tops(ask: Ask) -> list[int]:
    return [len(dial.totals) - 1 for dial in ask.dials]


def _enough(ask: Ask, setting: Sequence[int]) -> bool:
    return any(setting) and ask.lacks(counts_at(ask, setting)) is None


def _pod_size(ask: Ask, dial: int) -> tuple[int, int, int]:
    requests = ask.parts[ask.dials[dial].parts[0]].pod_set.requests
    devices = sum(amount for resource, amount in requests.items() if "/" in resource)
    return devices, requests.get("cpu", 0), dial
