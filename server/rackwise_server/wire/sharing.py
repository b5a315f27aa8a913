"""Lets equal values be one object. A million pods have few distinct requests."""

import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Recent(dict[object, object]):
    """Values seen lately. It forgets them all when it is full, so callers cannot make it grow."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._weight = capacity, 0

    def keep(self, key: object, value: object, weight: int) -> None:
        self._weight += weight + 1
        if self._weight > self._capacity:
            self.clear()
            self._weight = weight + 1
        self[key] = value

    def share(self, value: T, weight: int = 0) -> T:
        if (known := self.get(value)) is not None:
            return known  # type: ignore[return-value]
        self.keep(value, value, weight)
        return value


values = Recent(1 << 16)
"""A unit of weight is an entry of a list or map, or a kilobyte."""

# Python 3.12 alone never frees an interned string, and the names of pods come without end.
intern: Callable[[str], str] = (
    Recent(1 << 18).share if sys.version_info[:2] == (3, 12) else sys.intern
)
