"""Names the reservation or the booking but for which a gang would start."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from ..model.changes import Change, Delete
from ..model.decisions import Plan
from ..model.objects import Kind
from ..model.reasons import Code
from ..model.values import show_time
from ..state.snapshot import Snapshot
from .backfill import by_time, describe, reserved_nodes
from .unschedulable import Unschedulable


def blaming_time(
    failure: Unschedulable,
    snapshot: Snapshot,
    now: float,
    start_without: Callable[[Iterable[Change]], Plan | None],
) -> Unschedulable:
    """`snapshot` is the gang's view. `start_without` plans it as if some things were gone."""
    backfill = snapshot.backfill
    assert backfill

    def mend(start: float, margin: float) -> list[str]:
        gap = int((start - margin - now) // 60)
        return [f"with a time limit of {gap}m it would end before that"] if gap > 0 else []

    if plan := backfill.reservations and start_without(
        Delete(Kind.RESERVATION, reservation.name) for reservation in backfill.reservations
    ):
        nodes = [snapshot.node_ids[node] for a in plan.assignments for node in a.nodes]
        hit = (r for r in backfill.reservations if reserved_nodes(snapshot, r)[nodes].any())
        first = next(hit, backfill.reservations[0])
        why = f"it would fit, but would run into {describe(first)}"
        why = "; ".join([why, *mend(first.start_time, snapshot.policy.end_grace)])
        return replace(failure, code=Code.RESERVED, describe=lambda: why)

    def bookings() -> list[str]:
        crossed = by_time(b for b in snapshot.bookings.values() if b not in backfill.passed)
        if not (plan := crossed and start_without(replace(b.standing, hold=None) for b in crossed)):
            return []
        nodes = {node for a in plan.assignments for node in a.nodes}
        hit = (b for b in crossed if any(a.node in nodes for a in b.held.allocations))
        first = next(hit, backfill.quotas[0].booking if backfill.quotas else crossed[0])
        why = f"what is free is booked for {first.name} by {show_time(first.start_by)}"
        return [why, *mend(first.start_by, 0)]

    return failure.noting(bookings)
