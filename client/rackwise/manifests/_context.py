"""The manifests that are read together, for the readers that need more than their own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rackwise.manifests._errors import ManifestError

if TYPE_CHECKING:
    from rackwise.manifests._manifest import Manifest, Type

T = TypeVar("T")


class Origin(NamedTuple):
    """Where an API object came from."""

    file: str
    object: str
    """Its manifest, as "Kind namespace/name"."""


@contextmanager
def blaming(origin: Origin) -> Iterator[None]:
    """Names the origin in an error that has none yet."""
    try:
        yield
    except ManifestError as error:
        if not error.file:
            error.file, error.object = origin
        raise


class Context:
    """Manifests by type, namespace and name. A kind with no namespace is under "default"."""

    def __init__(self) -> None:
        self._manifests: dict[Type, dict[tuple[str, str], tuple[Manifest, Origin]]]
        self._manifests = defaultdict(dict)
        self._read: dict[Type, dict[object, Any]] = defaultdict(dict)
        self._got: dict[tuple[Type, str, str], dict[object, Any]] = defaultdict(dict)

    def add(self, found: Type, name: str, manifest: Manifest, origin: Origin) -> None:
        self.remove(found, name, manifest.namespace)
        self._manifests[found][manifest.namespace, name] = manifest, origin

    def remove(self, found: Type, name: str, namespace: str = "default") -> None:
        """Forgets a manifest, and whatever was made of it."""
        self._manifests.get(found, {}).pop((namespace, name), None)
        self._read.pop(found, None)
        self._got.pop((found, namespace, name), None)

    def find(self, found: Type, name: str, namespace: str = "default") -> Manifest | None:
        entry = self._manifests.get(found, {}).get((namespace, name))
        return entry[0] if entry else None

    def get(
        self, found: Type, name: str, reader: Callable[[Manifest], T], namespace: str = "default"
    ) -> T | None:
        """What `reader` makes of one manifest. It is kept."""
        if not (entry := self._manifests.get(found, {}).get((namespace, name))):
            return None
        if reader not in (known := self._got[found, namespace, name]):
            with blaming(entry[1]):
                known[reader] = reader(entry[0])
        return known[reader]  # type: ignore[no-any-return]

    def read(self, found: Type, reader: Callable[[Manifest], T]) -> Mapping[tuple[str, str], T]:
        """What `reader` makes of each manifest of a type, by namespace and name. It is kept."""
        if found not in self._manifests:
            return {}
        if reader not in (known := self._read[found]):
            values = {}
            for key, (manifest, origin) in sorted(self._manifests[found].items()):
                with blaming(origin):
                    values[key] = reader(manifest)
            known[reader] = values
        return known[reader]  # type: ignore[no-any-return]

    def grouped(
        self, found: Type, reader: Callable[[Manifest], tuple[Hashable, T]], group: Hashable
    ) -> list[T]:
        """The same for one group, in order of name. `reader` gives a group and a value."""
        if found not in self._manifests:
            return []
        if (key := (reader, "grouped")) not in (known := self._read[found]):
            groups = defaultdict(list)
            for own, value in self.read(found, reader).values():
                groups[own].append(value)
            known[key] = groups
        return known[key].get(group, [])  # type: ignore[no-any-return]


ALONE = Context()
"""The context of a manifest that is read on its own."""
