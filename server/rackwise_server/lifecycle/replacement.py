"""Gives each new pod of an admitted gang the seat that a like pod has left, if there is one."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ..constraints.node_filters import eligible
from ..model.decisions import DecisionKind
from ..model.objects import NO_FILTERS, Pod
from ..model.reasons import Code, Reason
from ..model.values import PODS
from ..state.gang import Allocation, Gang, without_ranks
from ..state.snapshot import Snapshot
from .commit import ranks_of
from .transaction import Transaction


def seat_replacements(txn: Transaction, gang: Gang) -> None:
    """A seat that no longer suits is given up, so that its heir is placed like any other pod."""
    admission = gang.standing.admission
    assert admission
    if not (heirs := _heirs(gang)):
        return
    names = {(seat.pod_set, seat.ranks[0]): pod.name for seat, pod in heirs}
    renamed = [
        replace(a, pods=tuple(names.get((a.pod_set, r), pod) for r, pod in zip(a.ranks, a.pods)))
        for a in admission.assignments
    ]
    unfit = ranks_of(seat for seat, pod in heirs if not _suits(txn.snapshot, seat, pod))
    admission = replace(admission, assignments=without_ranks(renamed, unfit))
    what = "cannot have" if unfit else "apply_plan"
    reason = Reason(Code.POD_REPLACED, f"new pods {what} the seats that others left")
    gang = txn.amend(gang.name, admission=admission)
    txn.announce(DecisionKind.ADMITTED, gang, reason, admission)


def _heirs(gang: Gang) -> list[tuple[Allocation, Pod]]:
    present = {pod.name for pod in gang.pods}
    vacant: dict[object, dict[int | None, Allocation]] = defaultdict(dict)
    for seat in gang.seats:
        if seat.ranks and not seat.leaving and not seat.pod and seat.meant_for not in present:
            vacant[seat.pod_set, seat.requests][seat.ranks[0]] = seat
    heirs, others = [], []
    for pod in gang.unseated:
        if pod.template and pod.template.unsupported:
            continue
        if own := vacant[gang.set_of(pod), pod.requests].pop(pod.rank, None):
            heirs.append((own, pod))
        else:
            others.append(pod)
    # A pod of a sub-group may sit only where its own rank sat.
    for pod in () if gang.spec.sub_groups else others:
        if seats := vacant[gang.set_of(pod), pod.requests]:
            heirs.append((seats.pop(next(iter(seats))), pod))
    return heirs


def _suits(snapshot: Snapshot, seat: Allocation, pod: Pod) -> bool:
    if not ((node := snapshot.node(seat.node)) and node.ready):
        return True  # A repair moves it.
    slot, now = snapshot.slots[seat.node], snapshot.room.now
    flavors = tuple(filter(None, map(snapshot.flavor, sorted(set(seat.flavors.values())))))
    filters = pod.template.filters if pod.template else NO_FILTERS
    # While its last pod was bound elsewhere, its room may have gone to others.
    has_room = all(r not in now or now[r][slot] >= 0 for r in (*seat.requests, PODS))
    return has_room and bool(eligible(snapshot.fleet, filters, flavors)[slot])
