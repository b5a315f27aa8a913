"""The facts that make one snapshot from another. They are also what the journal stores."""

from msgspec import Struct

from .decisions import Standing
from .objects import Kind, Object


class Delete(Struct, frozen=True):
    kind: Kind
    name: str
    uid: str = ""
    """If set, only the object with this uid is deleted."""


class Cursor(Struct, frozen=True):
    """Where `spread` and sampling start in the zone-interleaved node order."""

    position: int


Change = Object | Delete | Standing | Cursor
"""An Object is an upsert. A blank Standing removes the workload's."""
