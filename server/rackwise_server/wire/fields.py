"""Reads single fields of untrusted messages. A refusal names the field's whole path."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from math import isfinite
from typing import TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from ..model.reasons import Code, RefusedError
from ..model.values import EMPTY, LAST_SECOND, PODS, FrozenMap, Labels, Resources
from . import limits, sharing
from .sharing import intern

M = TypeVar("M")
T = TypeVar("T")

_stored = ContextVar("stored", default=False)
_LONGEST = 100 * 365 * 86400


@contextmanager
def as_stored() -> Iterator[None]:
    """Lifts the limits and ranges. What some release once accepted, every release must read."""
    token = _stored.set(True)
    try:
        yield
    finally:
        _stored.reset(token)


def invalid(field: str, message: str) -> RefusedError:
    return RefusedError(Code.INVALID, message, field)


def over_limit(field: str, size: int, limit: int, what: str) -> RefusedError:
    return RefusedError(Code.LIMIT_EXCEEDED, f"{size} {what} is past the limit of {limit}", field)


def at_most(field: str, items: Sized, limit: int, what: str = "entries") -> None:
    if len(items) > limit:
        limited(field, len(items), limit, what)


def limited(field: str, size: int, limit: int, what: str) -> int:
    if size > limit and not _stored.get():
        raise over_limit(field, size, limit, what)
    return size


shared = sharing.values.share


def within(field: str, read: Callable[[M], T], message: M) -> T:
    try:
        return read(message)
    except RefusedError as error:
        error.field = f"{field}.{error.field}" if error.field else field
        raise


def each(
    field: str, read: Callable[[M], T], messages: Sequence[M], limit: int = limits.LIST_LENGTH
) -> tuple[T, ...]:
    if not messages:
        return ()
    at_most(field, messages, limit)
    values: list[T] = []
    try:
        # By index, since iterating a repeated field ends by raising an IndexError, which is slow.
        for index in range(len(messages)):
            values.append(read(messages[index]))
    except RefusedError as error:
        error.field = f"{field}[{len(values)}]" + (error.field and f".{error.field}")
        raise
    return tuple(values)


def text(field: str, value: str) -> str:
    if len(value) > limits.TEXT_LENGTH:
        at_most(field, value, limits.TEXT_LENGTH, "characters")
    return intern(value)


def name(field: str, value: str) -> str:
    if not value and not _stored.get():
        raise invalid(field, "it is empty; give a name")
    return reference(field, value)


def reference(field: str, value: str) -> str:
    """A name that may be left out."""
    # What is printable differs from one version of Python to the next.
    if not value.isprintable() and not _stored.get():
        raise invalid(field, f"{value[:60]!r} has a control character; remove it")
    return value and text(field, value)


def names(field: str, values: Sequence[str], limit: int = limits.LIST_LENGTH) -> tuple[str, ...]:
    return each(field, lambda value: name("", value), values, limit)


def namespaced(namespace: str, field: str, value: str) -> str:
    if "/" in namespace or "/" in value:
        field, part = ("namespace", namespace) if "/" in namespace else (field, value)
        raise invalid(field, f"{part[:60]!r} has a slash; give namespace and name apart")
    whole = f"{namespace or 'default'}/{value}"
    if not (value and len(whole) <= limits.TEXT_LENGTH and whole.isprintable()):
        reference("namespace", namespace)
        name(field, value)
    return intern(whole)


def full_name(field: str, value: str) -> str:
    """ "namespace/name", from that or from a name in the default namespace."""
    namespace, _, own = value.rpartition("/")
    return namespaced(namespace, field, own)


def labels(field: str, given: Mapping[str, str]) -> Labels:
    if not given:
        return EMPTY
    at_most(field, given, limits.LABELS, "labels")
    keys = sorted(given)
    values = [given[key] for key in keys]
    text(field, max(keys + values, key=len))
    return FrozenMap(zip(map(intern, keys), map(intern, values)))


def resources(field: str, given: Mapping[str, int]) -> Resources:
    keys = [*given]
    if len(keys) > limits.RESOURCES_IN_AN_OBJECT:
        limited(field, len(keys), limits.RESOURCES_IN_AN_OBJECT, "resources")
    if (known := sharing.values.get(key := (field, *keys, *map(given.get, keys)))) is not None:
        return known  # type: ignore[return-value]
    amounts = {resource: given[resource] for resource in sorted(keys)}
    for resource, amount in amounts.items():
        name(field, resource)
        not_negative(f"{field}[{resource}]", amount)
    kept = amounts.items()
    if field == "requests":
        kept = {r: n for r, n in kept if n and r != PODS}.items()
    result = shared(FrozenMap([(intern(r), n) for r, n in kept]), len(amounts))
    sharing.values.keep(key, result, len(amounts))
    return result


def not_negative(field: str, value: int) -> int:
    if value < 0:
        raise invalid(field, f"{value} is negative; give 0 or more")
    return value


def between(field: str, value: T, low: float, high: float) -> T:
    assert isinstance(value, int | float)
    if not (isfinite(value) and low <= value <= high) and not _stored.get():
        raise invalid(field, f"{value} is out of range; give {low:g} to {high:.10g}")
    return value


def one_of(field: str, value: str, options: Iterable[str]) -> str:
    if value not in options:
        raise invalid(field, f"{value[:60]!r} is unknown; use one of {', '.join(options)}")
    return intern(value)


def member(field: str, value: int, enum: Callable[[int], T]) -> T:
    try:
        return enum(value)
    except ValueError:
        raise invalid(field, f"{value} is not one of its values; set it to one") from None


def moment(field: str, stamp: Timestamp) -> float:
    return between(field, stamp.seconds + stamp.nanos / 1e9, -62135596800, LAST_SECOND)


def seconds(field: str, duration: Duration) -> float:
    return between(field, duration.seconds + duration.nanos / 1e9, 0, _LONGEST)


def period(field: str, duration: Duration) -> float:
    """A duration for which 0 would be a slip."""
    if (length := seconds(field, duration)) <= 0 and not _stored.get():
        raise invalid(field, "it is 0; give a longer time, or leave it unset")
    return length


def timestamp(time: float) -> Timestamp:
    whole, nanos = _split(min(time, LAST_SECOND))
    return Timestamp(seconds=whole, nanos=nanos)


def set_time(into: Timestamp, time: float) -> None:
    """Fills a field in place, which is cheaper than making a message and copying it."""
    into.seconds, into.nanos = _split(min(time, LAST_SECOND))


def duration(length: float) -> Duration:
    whole, nanos = _split(length)
    return Duration(seconds=whole, nanos=nanos)


@lru_cache(maxsize=256)  # The decisions of one revision share their time.
def _split(time: float) -> tuple[int, int]:
    whole = int(time // 1)
    return whole, min(round((time - whole) * 1e9), 999_999_999)
