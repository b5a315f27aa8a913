"""The annotation that a bind leaves on its pod, from which a later bridge can tell what it was."""

import re
from collections.abc import Mapping
from typing import NamedTuple

_KEY = "rackwise/bound-as"
_FORM = re.compile(
    r"(\S+) size=([0-9]{1,9}) generation=([0-9]{1,18})(?: priority=(\S+):(-?[0-9]{1,10}))?"
)


class BindRecord(NamedTuple):
    workload: str
    size: int
    """The gang's minimum, together with its pods that had ended."""
    generation: int
    """Of the object that defines the gang."""
    priority_class: str = ""
    """Empty unless the gang named one that existed."""
    priority: int = 0

    @staticmethod
    def read(annotations: Mapping[str, str]) -> "BindRecord | None":
        found = _FORM.fullmatch(annotations.get(_KEY, ""))
        if found is None or not -(2**31) <= (priority := int(found[5] or 0)) < 2**31:
            return None
        return BindRecord(found[1], int(found[2]), int(found[3]), found[4] or "", priority)

    def annotations(self) -> dict[str, str]:
        text = f"{self.workload} size={self.size} generation={self.generation}"
        if self.priority_class:
            text += f" priority={self.priority_class}:{self.priority}"
        return {_KEY: text}
