"""The small values that every layer shares."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, NoReturn, TypeVar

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


class memoized(Generic[V]):
    """A `cached_property` with no lock: threads that race both work out the same value."""

    def __init__(self, work_out: Callable[[Any], V]) -> None:
        self._work_out = work_out

    def __get__(self, instance: object, owner: object = None) -> V:
        value = vars(instance)[self._work_out.__name__] = self._work_out(instance)
        return value


class FrozenMap(dict[K, V]):
    """An immutable, hashable dict. Reads run at a dict's speed, which a wrapper's would not."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a FrozenMap cannot be changed")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


Labels = FrozenMap[str, str]

Resources = FrozenMap[str, int]
"""Thousandths of a core for cpu, whole units for the rest. Requests hold no zero and no `pods`."""

FlavorResource = tuple[str, str]
"""A flavor and a resource: the unit that quota is kept in. The flavor "" is any node."""

Charges = Mapping[FlavorResource, int]
"""What some pods count against their queue's quota."""

EMPTY: FrozenMap[Any, Any] = FrozenMap()
LAST_SECOND = 253402300799
"""The end of the year 9999, as for a protobuf Timestamp."""


def add_into(total: dict[K, int], amounts: Mapping[K, int], times: int = 1) -> None:
    for key, amount in amounts.items():
        total[key] = total.get(key, 0) + amount * times


def charges_of(pods: Iterable[tuple[Resources, Labels, int]]) -> FrozenMap[FlavorResource, int]:
    """What so many pods, of these requests and in these flavors, are charged."""
    counts: dict[tuple[Resources, Labels], int] = {}
    for kind, run in groupby(pods, itemgetter(0, 1)):
        counts[kind] = counts.get(kind, 0) + sum(map(itemgetter(2), run))
    charges: dict[FlavorResource, int] = {}
    for (requests, flavors), count in counts.items():
        if count:
            for resource, amount in (*requests.items(), (PODS, 1)):
                key = (flavors.get(resource, ""), resource)
                charges[key] = charges.get(key, 0) + amount * count
    return FrozenMap(charges)


def show_amount(resource: str, amount: int) -> str:
    """An amount as a person would write it, with its resource."""
    if resource == "cpu":
        return f"{amount / 1000:.10g} cpu"
    if resource == "memory" or resource.endswith("storage") or resource.startswith("hugepages-"):
        for power, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if abs(amount) >= 2**power:
                return f"{round(amount / 2**power, 2):.10g}{unit} {resource}"
    return f"{amount} {resource}"


def show_time(time: float) -> str:
    return f"{np.datetime64(int(min(max(time, 0), LAST_SECOND)), 's')}Z"


def device_count(requests: Resources) -> int:
    """How many devices a pod takes. Their resources have a vendor's prefix."""
    return sum(amount for resource, amount in requests.items() if "/" in resource)


def digest_of(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()


def counted(count: int, noun: str) -> str:
    return f"one {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
