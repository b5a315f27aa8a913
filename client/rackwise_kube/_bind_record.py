"""The annotation that a bind leaves on its pod, from which a later bridge can tell what it was."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_KEY = "rackwise/bound-as"
_FORM = re.compile(r"(\S+) size=([0-9]{1,18}) generation=([0-9]{1,18})")


class BindRecord(NamedTuple):
    workload: str
    size: int
    """The gang's minimum, together with its pods that had ended."""
    generation: int
    """Of the object that defines the gang."""

    @staticmethod
    def read(annotations: Mapping[str, str]) -> "BindRecord | None":
        found = _FORM.fullmatch(annotations.get(_KEY, ""))
        return BindRecord(found[1], int(found[2]), int(found[3])) if found else None

    def annotations(self) -> dict[str, str]:
        return {_KEY: f"{self.workload} size={self.size} generation={self.generation}"}
