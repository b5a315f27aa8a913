"""What Rackwise can do about a field, and the walk that finds the fields that it does not honour.

`_field_table` gives each field of each kind one of these treatments. A field that it lacks gets a
note and no error, since a later Kubernetes may have added it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

_UNSET: tuple[object, ...] = (None, False, 0, "", "0", "false", "False", [], {})
_MOST_COMPARED = 1000


class Quiet(Enum):
    HONOURED = auto()
    HARMLESS = auto()
    """It cannot change an answer."""


def _always(value: Any, holder: Mapping[str, Any]) -> bool:
    return True


@dataclass(frozen=True)
class Unhonoured:
    """It can change an answer. It counts if it is set, and `when` holds for it and its siblings."""

    name: str
    when: Callable[[Any, Mapping[str, Any]], object] = _always


class Ignored(Unhonoured):
    """A rule that is not hard, which gives a note and a problem."""


class Refused(Unhonoured):
    """A hard rule, which keeps the workload pending or the queue closed."""


class Misplaced(NamedTuple):
    home: str


class Finding(NamedTuple):
    path: str
    """Of the mapping that has the field."""
    key: str
    treatment: Unhonoured | None = None
    mend: str = ""
    """For a field that looks like a slip. With neither this nor a treatment, it is unknown."""


class Shape:
    """The fields of a mapping, or of each mapping in a list, and the treatment of each."""

    def __init__(
        self, honoured: str = "", /, harmless: str = "", **others: Treatment | Shape
    ) -> None:
        self.fields: dict[str, Treatment | Shape] = {
            **dict.fromkeys(honoured.split(), Quiet.HONOURED),
            **dict.fromkeys(harmless.split(), Quiet.HARMLESS),
            **others,
        }
        self._mends: dict[str, str] = {}

    def __or__(self, other: Shape) -> Shape:
        joined = type(self)()
        joined.fields = self.fields | other.fields
        return joined

    def findings(self, value: object, path: str = "") -> Iterator[Finding]:
        if isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.findings(item, f"{path}[{index}]")
        for key, inner in value.items() if isinstance(value, dict) else ():
            assert isinstance(value, dict)
            treatment = self.fields.get(key)
            if isinstance(treatment, Shape):
                yield from treatment.findings(inner, f"{path}.{key}" if path else key)
            elif isinstance(treatment, Unhonoured):
                if inner not in _UNSET and treatment.when(inner, value):
                    yield Finding(path, key, treatment)
            elif isinstance(treatment, Misplaced):
                yield Finding(path, key, mend=f"move it to {treatment.home}")
            elif treatment is None and ((mend := self._mend(str(key))) or self.owns(str(key))):
                yield Finding(path, str(key), mend=mend)

    def refusals(self, value: object) -> list[str]:
        """The names of the hard rules in it. It looks only where they could be, for speed."""
        if isinstance(value, list):
            found = [name for item in value for name in self.refusals(item)]
        elif isinstance(value, dict) and not self._refusing.keys().isdisjoint(value):
            found = []
            for key, treatment in self._refusing.items():
                if (inner := value.get(key)) is None:
                    continue
                if isinstance(treatment, Shape):
                    found += treatment.refusals(inner)
                elif inner not in _UNSET and treatment.when(inner, value):
                    found.append(treatment.name)
        else:
            return []
        return list(dict.fromkeys(found)) if found else found

    @cached_property
    def _refusing(self) -> dict[str, Refused | Shape]:
        return {
            key: each
            for key, each in self.fields.items()
            if isinstance(each, Refused) or (isinstance(each, Shape) and each._refusing)
        }

    def owns(self, key: str) -> bool:
        """Whether the key should be among its fields."""
        return True

    def _mend(self, key: str) -> str:
        if key not in self._mends and len(self._mends) < _MOST_COMPARED:
            self._mends[key] = self._meant(key[:100])
        return self._mends.get(key, "")

    def _meant(self, key: str, cutoff: float = 0.8) -> str:
        if key in _HOMES and self.owns(key):
            return f"move it to {_HOMES[key]}"
        known = {name.lower(): name for name in self.fields}
        close = get_close_matches(key.lower(), known, 1, cutoff)
        return f"did you mean {known[close[0]]}?" if close else ""


class Open(Shape):
    """A mapping whose other keys are anyone's, such as the names of resources."""

    def owns(self, key: str) -> bool:
        return False

    def _mend(self, key: str) -> str:
        return ""


class Marks(Shape):
    """Labels or annotations. Only those of a scheduler's own group should all be known."""

    def owns(self, key: str) -> bool:
        group = f".{key.partition('/')[0]}" if "/" in key else ""
        return group.endswith(SCHEDULER_GROUPS) and not group.startswith(".provreq.")

    def _meant(self, key: str, cutoff: float = 0.94) -> str:
        """The keys are alike for most of their length, so a slip must be closer."""
        return super()._meant(key, cutoff)


Treatment = Quiet | Unhonoured | Misplaced

SCHEDULER_GROUPS = (
    ".kueue.x-k8s.io",
    ".volcano.sh",
    ".jobset.sigs.k8s.io",
    ".scheduling.k8s.io",
    ".kai.scheduler",
    ".rackwise",
)
_HOMES = {
    **dict.fromkeys(("nodeSelector", "tolerations", "affinity"), "the pod's spec"),
    **dict.fromkeys(("requests", "limits"), "a container's resources"),
    **dict.fromkeys(("labels", "annotations"), "metadata"),
    **dict.fromkeys(("parallelism", "completions"), "the Job's spec"),
}
