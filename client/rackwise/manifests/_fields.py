"""Typed access to parsed YAML or JSON, with errors that name the field.

YAML scalars arrive as they were typed, so it is the field that decides whether `no` or `10` is
text, a flag or a number. Absent and null are the same throughout.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.manifests._errors import ManifestError, show, suggest
from rackwise.manifests._limits import COPIED_CHARACTERS, DURATION_SECONDS, INT32
from rackwise.manifests._quantities import quota, resources

T = TypeVar("T")

_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,24}))(?:\.0*)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SECONDS = {
    "ns": Fraction(1, 10**9),
    "us": Fraction(1, 10**6),
    "ms": Fraction(1, 10**3),
    "s": Fraction(1),
    "m": Fraction(60),
    "h": Fraction(3600),
    "d": Fraction(86400),
}
_SPAN = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)(ns|us|ms|s|m|h|d)"
_LONGEST_SECONDS = 315_576_000_000  # All that a protobuf Duration holds.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NOTHING: Mapping[str, Any] = {}


class Fields:
    """A mapping, and its place in the manifest."""

    __slots__ = ("_index", "_key", "_parent", "raw")

    def __init__(
        self, raw: Any, parent: Fields | None = None, key: str = "", index: int | None = None
    ) -> None:
        self._parent = parent
        self._key = key
        self._index = index
        if type(raw) is not dict and not isinstance(raw, Mapping):
            raise self.error("", f"expected a mapping of fields, found {show(raw)}")
        self.raw: Mapping[str, Any] = raw

    def path(self, key: str = "") -> str:
        own = self._key if self._index is None else f"{self._key}[{self._index}]"
        return ".".join(filter(None, (self._parent.path(own) if self._parent else own, key)))

    def error(self, key: str, problem: str) -> ManifestError:
        return ManifestError(problem, field=self.path(key))

    def refuse_unknown(self, *known: str) -> None:
        for key in self.raw:
            if key not in known:
                raise self.error(str(key), f"is not a field here; {suggest(key, known)}")

    def has(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def child(self, key: str) -> Fields:
        value = self.raw.get(key)
        return Fields(_NOTHING if value is None else value, self, key)

    def children(self, key: str) -> list[Fields]:
        if self.raw.get(key) is None:
            return []
        return [Fields(item, self, key, index) for index, item in enumerate(self.sequence(key))]

    def sequence(self, key: str) -> list[Any] | tuple[Any, ...]:
        value = self.raw.get(key)
        if value is None:
            return ()
        if not isinstance(value, list | tuple):
            raise self.error(key, f"expected a list, found {show(value)}")
        return value

    def read(self, key: str, reader: Callable[[Any], T]) -> T | None:
        value = self.raw.get(key)
        return None if value is None else self._apply(reader, value, key)

    def each(self, key: str, reader: Callable[[Any], T]) -> list[T]:
        return [self._apply(reader, v, f"{key}[{i}]") for i, v in enumerate(self.sequence(key))]

    def entries(self, key: str, reader: Callable[[Any], T]) -> dict[str, T]:
        inner = self.child(key)
        return {
            inner._apply(as_text, name, ""): inner._apply(reader, value, name)
            for name, value in inner.raw.items()
        }

    def _apply(self, reader: Callable[[Any], T], value: Any, key: str) -> T:
        try:
            return reader(value)
        except ManifestError as error:
            error.field = self.path(f"{key}.{error.field}" if error.field else key)
            raise

    def text(self, key: str) -> str:
        value = self.raw.get(key)
        if type(value) is str and value.isascii():
            return value
        return "" if value is None else self._apply(as_text, value, key)

    def required(self, key: str) -> str:
        if value := self.text(key):
            return value
        raise self.error(key, "is missing; add it")

    def label(self, key: str) -> str:
        value = self.raw.get(key)
        return "" if value is None else self._apply(as_label, value, key)

    def labels(self, key: str) -> dict[str, str]:
        given = self.raw.get(key)
        if type(given) is dict and all(
            type(s) is str and s.isascii() for s in (*given, *given.values())
        ):
            return dict(given)
        return {} if given is None else self.entries(key, as_label)

    def amounts(self, key: str) -> dict[str, int]:
        amounts = self.read(key, resources) or {}
        for name in amounts:
            if not name.isascii():
                self._apply(as_text, name, key)
        return amounts

    def quotas(self, key: str) -> dict[str, int]:
        """As `amounts`, for limits: one that is too large for 64 bits becomes the largest."""
        inner = self.child(key)
        names = (inner._apply(as_text, name, "") for name in inner.raw)
        return {name: inner._apply(partial(quota, name), inner.raw[name], name) for name in names}

    def integer(self, key: str, low: int = -INT32 - 1, high: int = INT32) -> int | None:
        value = self.raw.get(key)
        if value is None or (type(value) is int and low <= value <= high):
            return value
        return self._apply(lambda given: as_integer(given, low, high), value, key)

    def count(self, key: str, default: int) -> int:
        value = self.integer(key, 0)
        return default if value is None else value

    def flag(self, key: str, default: bool = False) -> bool:
        value = self.read(key, as_flag)
        return default if value is None else value

    def choice(self, key: str, meanings: Mapping[str, T], default: T) -> T:
        word = self.text(key)
        if word and word not in meanings:
            raise self.error(key, f"{show(word)} is not known; {suggest(word, meanings)}")
        return meanings[word] if word else default


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise ManifestError(f"expected text, found {show(value)}")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            raise ManifestError(f"{show(value)} is not valid Unicode; retype it") from None
    return value


def as_short_text(value: object) -> str:
    """Text that is copied into each of many messages, and so must not be long."""
    text = as_text(value)
    if len(text) > COPIED_CHARACTERS:
        raise ManifestError(f"is over the limit of {COPIED_CHARACTERS} characters; shorten it")
    return text


def as_label(value: object) -> str:
    """Text, or a flag or whole number that was meant as text."""
    if type(value) is str and value.isascii():
        return value
    if isinstance(value, int) and value.bit_length() <= 128:
        return str(value).lower()
    return "" if value is None else as_text(value)


def as_integer(value: object, low: int = 0, high: int = INT32) -> int:
    number = value
    if isinstance(value, str | float) and (whole := _WHOLE.fullmatch(str(value).strip())):
        number = int(whole[1])
    if type(number) is not int or not low <= number <= high:
        raise ManifestError(f"expected a whole number from {low} to {high}, found {show(value)}")
    return number


def as_real(value: object) -> float:
    try:
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            number = float(value)
            if math.isfinite(number) and number >= 0:
                return number
    except (ValueError, OverflowError):
        pass
    raise ManifestError(f"expected a number, 0 or more, found {show(value)}")


def as_flag(value: object) -> bool:
    flag = _FLAGS.get(value.lower()) if isinstance(value, str) else value
    if not isinstance(flag, bool):
        raise ManifestError(f"expected true or false, found {show(value)}")
    return flag


def as_time(value: object) -> Timestamp:
    try:
        text = value.isoformat() if isinstance(value, date) else as_text(value)
        moment = datetime.fromisoformat(text if text[10::9] == "TZ" else _as_iso(text))
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ManifestError(
            f"expected a time such as 2026-01-31T12:00:00Z, found {show(value)}"
        ) from None
    nanos = moment.microsecond * 1000
    # datetime stops at microseconds, and a dump must read back exactly.
    if isinstance(value, str) and (fraction := re.search(r"\.([0-9]{7,9})", value)):
        nanos = int(fraction[1].ljust(9, "0"))
    return Timestamp(seconds=(moment - _EPOCH) // timedelta(seconds=1), nanos=nanos)


def _as_iso(text: str) -> str:
    """RFC 3339 allows lower case, and YAML allows single digits and a space before the zone."""
    joined = re.sub(r" +(?=[Z+-])", "", re.sub(r"UTC$", "Z", text.strip().upper()))
    return re.sub(r"(?<=[ T+-])([0-9])(?![0-9])", r"0\1", joined)


def as_duration(value: object) -> Duration:
    text = as_label(value)
    if text != "0" and not re.fullmatch(f"(?:{_SPAN}){{1,7}}", text):
        raise ManifestError(f"expected a duration such as 90s, 10m or 1h30m, found {show(value)}")
    seconds = sum(Fraction(number) * _SECONDS[unit] for number, unit in re.findall(_SPAN, text))
    if seconds > _LONGEST_SECONDS:
        raise ManifestError(f"{show(value)} is over 10,000 years; write a shorter duration")
    whole, nanos = divmod(int(seconds * 10**9), 10**9)
    return Duration(seconds=whole, nanos=nanos)


def as_period(value: object) -> Duration:
    """A duration for which 0 would be a slip."""
    duration = as_duration(value)
    if not 0 < duration.ToNanoseconds() <= DURATION_SECONDS * 10**9:
        raise ManifestError(f"{show(value)} is 0 or over 100 years; correct it, or leave it out")
    return duration


def as_enum(value: object, numbers: Mapping[str, int]) -> int:
    """An enum value by number, by full name (STRATEGY_BEST_FIT) or by short name (best-fit)."""
    prefix = next(iter(numbers)).removesuffix("UNSPECIFIED")
    short = {name.removeprefix(prefix).lower().replace("_", "-"): n for name, n in numbers.items()}
    word = as_label(value)
    for name, number in short.items():
        if word == str(number) or _letters(word) in (_letters(name), _letters(prefix + name)):
            return number
    raise ManifestError(f"{show(value)} is not known; {suggest(word, list(short)[1:])}")


def _letters(word: str) -> str:
    return word.lower().replace("-", "").replace("_", "")
