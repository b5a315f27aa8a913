"""Whether the streaming sources are in touch. Times here are monotonic."""

from collections.abc import Mapping
from math import inf

from ..wire.records_pb2 import Source


class Presence:
    """Begins anew each time that this server becomes the writer."""

    def __init__(self, sources: Mapping[str, Source], now: float, grace: float) -> None:
        self._began, self._grace_ends = now, now + grace
        self._heard: dict[str, float] = {}
        self._awaited = set(sources)
        self.streams: dict[str, object] = {}
        """The stream that speaks for each source."""

    def hear(self, source: str, now: float) -> None:
        """May be called from any thread."""
        self._heard[source] = now
        self._awaited.discard(source)

    def _due(self, name: str, source: Source) -> float:
        return (
            self._heard.get(name, self._began) + source.max_silence if source.max_silence else inf
        )

    def stale(self, sources: Mapping[str, Source], now: float) -> tuple[str, ...]:
        return tuple(sorted(name for name, s in sources.items() if self._due(name, s) <= now))

    def in_grace(self, now: float) -> bool:
        return bool(self._awaited) and now < self._grace_ends

    def next_change(self, sources: Mapping[str, Source], now: float) -> float:
        times = [self._due(name, source) for name, source in sources.items()]
        times += [self._grace_ends] if self._awaited else []
        return min((time for time in times if time > now), default=inf)
