"""The facts that make one snapshot from another. They are also what the journal stores."""

from .decisions import Standing
from .objects import Kind, Object
from .values import immutable


@immutable
class Delete:
    kind: Kind
    name: str
    uid: str = ""
    """If set, only the object with this uid is deleted."""


@immutable
class Cursor:
    """Where `spread` and sampling start in the zone-interleaved node order."""

    position: int


Change = Object | Delete | Standing | Cursor
"""An Object is an upsert. A blank Standing removes the workload's."""
