"""Whether the streaming sources are in touch. Times here are monotonic."""

from collections.abc import Collection, Iterable, Mapping
from math import inf

from ..state.snapshot import Snapshot
from ..wire.records_pb2 import Source


def spent(snapshot: Snapshot, sources: Mapping[str, Source]) -> set[str]:
    """The sources that own no object and have made no promise."""
    names = {name for name, source in sources.items() if not source.max_silence}
    for objects in snapshot.objects.values():
        for value in objects.values():
            if not names:
                return names
            names.discard(value.source)
    return names


class Presence:
    """Begins anew each time that this server becomes the writer."""

    def __init__(
        self, awaited: Iterable[str], stale: Collection[str], now: float, grace: float
    ) -> None:
        """The sources that were `stale` under the last writer stay so until they are heard."""
        self._began, self._grace_ends = now, now + grace
        self._heard = dict.fromkeys(stale, -inf)
        self._awaited = set(awaited)
        self.streams: dict[str, object] = {}
        """The stream that speaks for each source."""

    def hear(self, source: str, now: float) -> None:
        """May be called from any thread."""
        self._heard[source] = now
        self._awaited.discard(source)

    def forget(self, source: str) -> None:
        self._heard.pop(source, None)
        self.streams.pop(source, None)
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
