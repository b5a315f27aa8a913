"""Not fitting, as a value."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..model.decisions import Outcome, Plan
from ..model.reasons import TRANSIENT, Code, Reason
from ..placement.place import Request
from ..quota.usage import Shortage
from ..state.gang import Gang


class Unschedulable(Struct, frozen=True):
    """Why a gang cannot start. The text costs more than the rest, so it is written on demand."""

    code: Code
    describe: Callable[[], str]
    request: Request | None = None
    """The choice of pods and flavors that came closest to starting."""
    shortages: Sequence[Shortage] = ()
    """The quota that the request lacks, the worst first."""
    incomplete: bool = False

    @classmethod
    def of(cls, reason: Reason) -> Unschedulable:
        return cls(reason.code, lambda: reason.message)

    @property
    def transient(self) -> bool:
        """Whether the end of running work could help. If not, only a change of objects can."""
        return self.code in TRANSIENT

    def noting(self, notes: Callable[[], Sequence[str]]) -> Unschedulable:
        return replace(self, describe=lambda: "; ".join([self.describe(), *notes()]))

    def reason(self) -> Reason:
        return Reason(self.code, self.describe())


def as_plan(gang: Gang, result: Plan | Unschedulable) -> Plan:
    """The result as the API gives it, with its text written."""
    if isinstance(result, Plan):
        return result
    reason, uid = result.reason(), gang.spec.uid
    return Plan(gang.name, uid, Outcome.PENDING, reason, incomplete=result.incomplete)
