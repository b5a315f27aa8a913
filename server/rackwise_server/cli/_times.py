"""Times and durations, as people type and read them. A time with no zone is local."""

import re
from datetime import datetime, time, timedelta
from math import ceil

import click
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise_server.replay.cells import Spelling

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_TWELVE_HOURS = re.compile(r"(?<![:0-9])(1[0-2]|0?[1-9])(:[0-5][0-9])? ?([ap])m$")
_DAY_AND_CLOCK = re.compile(r"([a-z]+)? *(?:([01]?[0-9]|2[0-3]):([0-5][0-9]))?")


class Length(click.ParamType[timedelta]):
    """A duration with its unit, since a bare 90 means minutes to Slurm and seconds to others."""

    name = "duration"

    def convert(
        self, value: str | timedelta, param: click.Parameter | None, ctx: click.Context | None
    ) -> timedelta:
        if isinstance(value, timedelta):
            return value
        if (length := _length(value.strip().lower())) is None:
            self.fail(f"{value!r} is not a duration; write 90m, 1h30m or 7d.", param, ctx)
        return length


class Moment(click.ParamType[datetime]):
    """A time. A duration, a weekday or a time of day is the nearest one ahead, or else behind.

    If it ends a period that the eager parameter `after` begins, the last two count from that.
    """

    name = "time"

    def __init__(self, *, ahead: bool, after: str = "") -> None:
        self._ahead, self._after = ahead, after

    def convert(
        self, value: str | datetime, param: click.Parameter | None, ctx: click.Context | None
    ) -> datetime:
        if isinstance(value, datetime):
            return value
        start, match = ctx and ctx.params.get(self._after), _DAY_AND_CLOCK.fullmatch(_tidy(value))
        try:
            if isinstance(start, datetime) and match and match[1] not in (*_DAYS, "now"):
                return read_moment(value, start, ahead=True)
            if self._after and self._ahead and _length(_tidy(value)) is not None:
                raise ValueError(f"{value!r} could count from now or from the start; use --for")
            return read_moment(value, datetime.now().astimezone(), ahead=self._ahead)
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def read_moment(text: str, now: datetime, *, ahead: bool) -> datetime:
    typed, sign = _tidy(text), 1 if ahead else -1
    try:
        if typed == "now":
            return now
        if (length := _length(typed)) is not None:
            return now + sign * length
        if not (typed and (match := _DAY_AND_CLOCK.fullmatch(typed))):
            return datetime.fromisoformat(text.strip()).astimezone()
        day, clock = match[1], time(int(match[2] or 0), int(match[3] or 0))
        for days in [_DAYS[day]] if day in _DAYS else range(0, 8 * sign, sign):
            moment = datetime.combine(now.astimezone().date() + timedelta(days), clock).astimezone()
            is_named = day in (None, name := _WEEKDAYS[moment.weekday()], name[:3])
            if day in _DAYS or (is_named and (moment > now if ahead else moment <= now)):
                return moment
    except (ValueError, OverflowError):
        pass
    example = "'tomorrow 09:00', friday" if ahead else "'yesterday 03:00', monday"
    raise ValueError(f"{text!r} is not a time; write 2h, {example} or 2026-03-01T09:00")


def _tidy(text: str) -> str:
    """In lower case, with single spaces and a 24-hour clock."""

    def clock(match: re.Match[str]) -> str:
        return f"{int(match[1]) % 12 + 12 * (match[3] == 'p')}{match[2] or ':00'}"

    return _TWELVE_HOURS.sub(clock, " ".join(text.lower().split()))


def _length(typed: str) -> timedelta | None:
    try:
        return timedelta(seconds=Spelling().duration(typed)) if typed[-1:].isalpha() else None
    except ValueError:
        return None


def show_moment(stamp: Timestamp) -> str:
    return stamp.ToDatetime().isoformat(timespec="seconds") + "Z"


def from_now(stamp: Timestamp, now: Timestamp) -> str:
    """Rounded up, to the two largest units: "in 2h30m"."""
    if (seconds := ceil((stamp.ToNanoseconds() - now.ToNanoseconds()) / 1e9 - 0.5)) < 60:
        return f"in {seconds}s" if seconds > 0 else "now"
    hours, minutes = divmod(ceil(seconds / 60), 60)
    parts = (
        zip(divmod(hours + (minutes > 0), 24), "dh") if hours >= 48 else zip((hours, minutes), "hm")
    )
    return "in " + "".join(f"{number}{unit}" for number, unit in parts if number)
