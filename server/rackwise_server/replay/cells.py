"""Numbers, times and lengths of time as traces spell them. A bad one raises ValueError."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

UNITS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
SERIAL = "serial"
"""The time format of a spreadsheet's dates: days, as numbers."""
_LARGEST = 1e15
_LATEST = 1e11
"""Seconds. An epoch time above this is in a smaller unit."""

_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SPACED = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}(?!\d))")
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}
_CLOCK = re.compile(r"(?:(\d+)(?:-| days?,? ))?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_PART = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhd]) ?")
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T]+(\d\d?)(?=:))?")


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The one that the cells show, or that the delimiter implies. None: there is no telling."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    fitting = [mark for mark in ".," if all(_in_mark(c, mark) for c in marked if _is_number(c))]
    if len(fitting) == 1:
        return fitting[0]
    return "." if delimiter == "," or (delimiter != ";" and "," not in "".join(marked)) else None


def _is_number(text: str) -> bool:
    return bool(_in_mark(text, ".") or _in_mark(text, ","))


def _in_mark(text: str, mark: str) -> str:
    """As Python spells it, or empty if it is no number with that decimal mark."""
    whole, point, fraction = _SPACED.sub("", text).replace("−", "-").partition(mark)
    if _GROUPED[grouping := _OTHER_MARK[mark]].fullmatch(whole):
        whole = whole.replace(grouping, "")
    plain = f"{whole}.{fraction}" if point else whole
    return plain if grouping not in whole and _PLAIN.fullmatch(plain) else ""


@dataclass(slots=True)
class Spelling:
    """How one file writes its values."""

    mark: str | None = "."
    unit: float = 1.0
    """The seconds in a bare number."""
    time_format: str = ""
    _first_time: tuple[str, str] | None = None

    def number(self, text: str) -> float | None:
        readings = {float(plain) for m in self.mark or ".," if (plain := _in_mark(text, m))}
        if len(readings) > 1:
            low, high = sorted(readings)
            raise ValueError(
                f"could be {low:g} or {high:.0f}; write it with no thousands separator"
            )
        if readings and abs(min(readings)) > _LARGEST:
            raise ValueError(f"is too large; the most is {_LARGEST:g}")
        return readings.pop() if readings else None

    def whole(self, text: str, least: int, most: int) -> int:
        value = self.number(text)
        if value is None or not value.is_integer() or not least <= value <= most:
            raise ValueError(f"is not a whole number from {least:,} to {most:,}")
        return int(value)

    def duration(self, text: str) -> float:
        if (value := self.number(text)) is not None:
            seconds = value * self.unit
        elif clock := _CLOCK.fullmatch(text):
            seconds = sum(float(n or 0) * UNITS[unit] for n, unit in zip(clock.groups(), "dhms"))
        elif text and not _PART.sub("", text):
            seconds = sum(float(n) * UNITS[unit] for n, unit in _PART.findall(text))
        else:
            raise ValueError("is not a length of time; write 5400, 1h30m or 01:30:00")
        if not 0 <= seconds <= _LATEST:
            raise ValueError("is negative" if seconds < 0 else "is too long")
        return seconds

    def moment(self, text: str) -> float:
        if self.time_format in ("", SERIAL) and (value := self.number(text)) is not None:
            seconds = round(value * UNITS["d"], 3) if self.time_format else value * self.unit
            kind = "a number"
            if abs(seconds) > _LATEST:
                raise ValueError("is thousands of years away; give --time-unit ms if it is in that")
        else:
            date = self._date(text)
            kind = "a date with a time zone" if date.tzinfo else "a date with no time zone"
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        first, first_kind = self._first_time = self._first_time or (text, kind)
        if kind != first_kind:
            raise ValueError(f"is {kind}, but {first!r} is {first_kind}; write all times alike")
        return seconds

    def _date(self, text: str) -> datetime:
        try:
            if self.time_format:
                return datetime.strptime(text, self.time_format)
            padded = _YEAR_FIRST.sub(_padded, re.sub(r" ?(UTC|GMT)$", "Z", text))
            return datetime.fromisoformat(padded)
        except (ValueError, re.error):
            if self.time_format:
                raise ValueError(f"does not match --time-format {self.time_format!r}") from None
            raise ValueError(
                "is not a time; write seconds or 2026-03-01 14:30:00, or give its form, as in "
                "--time-format '%d/%m/%Y %H:%M'"
            ) from None


def _padded(match: re.Match[str]) -> str:
    year, month, day, hour = match.groups()
    return f"{year}-{month:0>2}-{day:0>2}" + (f"T{hour:0>2}" if hour else "")


def show_duration(seconds: float) -> str:
    for unit, least in (("d", 2), ("h", 2), ("m", 2)):
        if seconds >= least * UNITS[unit]:
            return f"{seconds / UNITS[unit]:.1f}{unit}"
    return f"{seconds:.0f}s"
