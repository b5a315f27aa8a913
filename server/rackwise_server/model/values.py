"""The small values that every layer shares."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import NDArray

K = TypeVar("K")
V = TypeVar("V")

PODS = "pods"
HOSTNAME = "kubernetes.io/hostname"
INT64_MAX = 2**63 - 1

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[V]) -> type[V]:
    """A frozen dataclass, as mypy enforces it. One frozen at run time is slow to make."""
    return dataclass(slots=True, unsafe_hash=True)(cls)


class FrozenMap(dict[K, V]):
    """A dict that can be a key. Reads run at the speed of a dict's, which a wrapper's would not."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __setitem__(self, key: K, value: V) -> NoReturn:
        raise TypeError("a FrozenMap cannot be changed")

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


Labels = FrozenMap[str, str]

Resources = FrozenMap[str, int]
"""Thousandths of a core for cpu, whole units for the rest. Requests hold no zero and no `pods`."""

FlavorResource = tuple[str, str]
"""A flavor and a resource: the unit that quota is kept in. The flavor "" is any node."""

Charges = Mapping[FlavorResource, int]

EMPTY: FrozenMap[Any, Any] = FrozenMap()


def add_into(total: dict[K, int], amounts: Mapping[K, int], times: int = 1) -> None:
    for key, amount in amounts.items():
        total[key] = total.get(key, 0) + amount * times


def charges_of(seats: Iterable[tuple[Resources, Labels, int]]) -> dict[FlavorResource, int]:
    """What so many pods, of these requests and in these flavors, are charged."""
    counts: dict[tuple[Resources, Labels], int] = {}
    for requests, flavors, count in seats:
        counts[requests, flavors] = counts.get((requests, flavors), 0) + count
    charges: dict[FlavorResource, int] = {}
    for (requests, flavors), count in counts.items():
        if count:
            for resource, amount in (*requests.items(), (PODS, 1)):
                pool = (flavors.get(resource, ""), resource)
                charges[pool] = charges.get(pool, 0) + amount * count
    return charges


def show_amount(resource: str, amount: int) -> str:
    """An amount as a person would write it, with its resource."""
    if resource == "cpu":
        return f"{amount / 1000:.10g} cpu"
    if resource == "memory" or resource.endswith("storage") or resource.startswith("hugepages-"):
        for power, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if abs(amount) >= 2**power:
                return f"{round(amount / 2**power, 2):.10g}{unit} {resource}"
    return f"{amount} {resource}"


def digest_of(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count} {noun}s"
