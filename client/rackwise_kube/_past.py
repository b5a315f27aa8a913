"""The objects as they were a moment ago, from a log of what each change replaced."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import islice

from rackwise import Event, Kind, Object, Pod, Workload, deletion
from rackwise_kube._catalog import Key


class Past:
    """The objects at one moment. It holds only until the present changes."""

    def __init__(
        self, present: Mapping[Key, Object], replaced: list[tuple[Key, Object | None]]
    ) -> None:
        self._present = present
        self._versions: defaultdict[Key, list[Object | None]] = defaultdict(list)
        for key, old in replaced:
            self._versions[key].append(old)

    def get(self, key: Key) -> Object | None:
        return self._versions[key][0] if key in self._versions else self._present.get(key)

    def workload(self, name: str) -> Workload | None:
        found = self.get(Key(Kind.KIND_WORKLOAD, name))
        return found.workload if found else None

    def pod(self, name: str) -> Pod | None:
        found = self.get(Key(Kind.KIND_POD, name))
        return found.pod if found else None

    def earliest(self, key: Key) -> Object | None:
        """As it was then, or else as it was when it came."""
        return next(filter(None, (*self._versions.get(key, ()), self._present.get(key))), None)

    def pods(self) -> dict[str, Pod]:
        objects = {**self._present, **{key: self.get(key) for key in self._versions}}.items()
        return {key.name: each.pod for key, each in objects if each and key.kind == Kind.KIND_POD}

    def is_bound_now(self, pod: str) -> bool:
        found = self._present.get(Key(Kind.KIND_POD, pod))
        return bool(found and found.pod.node)

    def later_pods(self) -> Iterator[tuple[str, Pod]]:
        """Those that have come since, each as it came."""
        for key, versions in self._versions.items():
            if key.kind == Kind.KIND_POD and not versions[0] and (found := self.earliest(key)):
                yield key.name, found.pod

    def as_events(self, edits: Mapping[Key, Object]) -> list[Event]:
        """The changes that turn the present into this moment with those edits."""
        events = []
        for key, then in ({key: self.get(key) for key in self._versions} | dict(edits)).items():
            now = self._present.get(key)
            if then is None and now is not None:
                events.append(deletion(*key))
            elif then is not None and then != now:
                events.append(event := Event(upsert=then))
                if now is not None:
                    # The service ignores a generation that is lower than its own.
                    kind = then.WhichOneof("kind") or ""
                    getattr(event.upsert, kind).generation = getattr(now, kind).generation
        return events


class ChangeLog:
    def __init__(self, present: Mapping[Key, Object]) -> None:
        self._present = present
        self._replaced: deque[tuple[Key, Object | None]] = deque()
        self._dropped = 0

    @property
    def position(self) -> int:
        return self._dropped + len(self._replaced)

    def add(self, key: Key, old: Object | None) -> None:
        self._replaced.append((key, old))

    def drop_before(self, position: int) -> None:
        while self._dropped < position:
            self._replaced.popleft()
            self._dropped += 1

    def at(self, position: int) -> Past:
        return Past(self._present, list(islice(self._replaced, position - self._dropped, None)))
