"""When each waiting gang will start, in words that change only when the forecast really does.

One call answers for all gangs. It is made only while some pod waits, and may take a tenth of the
time at most.
"""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from rackwise import AsyncClient, Forecast, ForecastResponse, RackwiseError

log = structlog.get_logger()

_FRESH_SECONDS = 10.0
_SHORTEST_PAUSE_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0
_OLD_SERVICE_SECONDS = 600.0
_LAST_SECOND = datetime(9999, 12, 31, tzinfo=UTC).timestamp()
# For any other code, the gang's own reason says as much.
_UNKNOWN = {
    "END_UNKNOWN": "unknown, since it waits for work with no time limit",
    "TOO_FAR_AHEAD": "unknown, since too much is ahead of it",
}
_IMMINENT = ("FITS", "WAITING_FOR_VICTIMS")


class Outlook(NamedTuple):
    text: str = ""
    why: tuple[str, str] = ("", "")
    """The code and the words for what it waits for."""
    start_by: float = math.inf
    expected: float = math.inf

    @property
    def is_known(self) -> bool:
        return self.expected < math.inf

    @staticmethod
    def of(found: Forecast) -> "Outlook":
        code, why = found.reason.code, found.reason.message
        latest, expected = (
            _next_minute(getattr(found, name).ToSeconds()) if found.HasField(name) else math.inf
            for name in ("start_by", "expected_start")
        )
        if expected == math.inf:
            return Outlook(_UNKNOWN.get(code, ""))
        if code in _IMMINENT:
            return Outlook()
        if found.waits_for:
            # Only the last to end. The others change with each job that backfills.
            why = f"it waits for {found.waits_for[0]} to end"
        times = [f"expected at {_show(expected)}"] if expected < latest else []
        if latest < math.inf:
            times.append(
                f"starts by {_show(latest)}" + ("" if found.booked else " if nothing else arrives")
            )
        return Outlook(f"{', and '.join(times)}; {why}", (code, why), latest, expected)

    def stands_for(self, new: "Outlook", now: float) -> bool:
        """Whether it is still true, and within a tenth of the wait of the new one."""
        pairs = (self.start_by, new.start_by), (self.expected, new.expected)
        is_close = all(a == b or abs(a - b) <= (min(a, b) - now) / 10 for a, b in pairs)
        return self.is_known and self.why == new.why and new.start_by <= self.start_by and is_close

    def with_deadline(self, end: float) -> "Outlook":
        if not (self.is_known and _next_minute(int(end)) < self.expected):
            return self
        return self._replace(text=f"{self.text}. Its deadline, {_show(end)}, comes first")


class Forecasts:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._outlooks: dict[str, Outlook] = {}
        self._asked_at = self._not_before = -math.inf
        self._wanted, self._answered = asyncio.Event(), asyncio.Event()

    async def of(self, gang: str, changed_at: float) -> Outlook:
        """It waits a moment for a new answer, so that a pod is not written to twice."""
        now = time.monotonic()
        is_stale = self._asked_at < max(changed_at, now - _FRESH_SECONDS)
        if is_stale and now >= self._not_before and not self._wanted.is_set():
            self._answered.clear()
            self._wanted.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), _PATIENCE_SECONDS)
        return self._outlooks.get(gang, Outlook())

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._asked_at, pause = time.monotonic(), _SHORTEST_PAUSE_SECONDS
            try:
                self._take(await self._client.forecast())
            except RackwiseError as error:
                log.warning("waiting pods get no new forecast", cause=str(error))
                pause = _FRESH_SECONDS
                if error.reason == "UNIMPLEMENTED":
                    self._outlooks, pause = {}, _OLD_SERVICE_SECONDS
            now = time.monotonic()
            self._not_before = now + max(pause, 9 * (now - self._asked_at))
            self._wanted.clear()
            self._answered.set()

    def _take(self, reply: ForecastResponse) -> None:
        old, now, self._outlooks = self._outlooks, reply.time.ToSeconds(), {}
        for found in reply.forecasts:
            before, new = old.get(found.workload, Outlook()), Outlook.of(found)
            self._outlooks[found.workload] = before if before.stands_for(new, now) else new


def _next_minute(seconds: int) -> float:
    """The minute after, since `ToSeconds` has dropped a fraction."""
    return 60 * (seconds // 60 + 1)


def _show(seconds: float) -> str:
    return f"{datetime.fromtimestamp(min(seconds, _LAST_SECOND), UTC):%Y-%m-%d %H:%M} UTC"
