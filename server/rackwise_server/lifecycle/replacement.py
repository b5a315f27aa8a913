"""Gives each new pod of an admitted gang the allocation that a like pod has left, if any."""

from collections import defaultdict

from msgspec.structs import replace

from ..constraints.node_filters import eligible
from ..constraints.pod_rules import GangRules, has_rules
from ..model.decisions import Admission
from ..model.objects import NO_FILTERS, Pod, PodSet
from ..model.reasons import Code, Reason
from ..model.values import FrozenMap
from ..state.allocation import Allocation, ranks_of, without_ranks
from ..state.capacity import needs_of
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .transaction import Transaction
from .transitions import REASSIGN


def place_replacements(txn: Transaction, gang: Gang, admission: Admission) -> None:
    """Reassigns vacant allocations. One that no longer suits its new pod is given up instead."""
    if not (pairs := _replacements(gang)):
        return
    names = {(vacant.pod_set, vacant.ranks[0]): pod.name for vacant, pod in pairs}
    renamed = [
        replace(a, pods=tuple(names.get((a.pod_set, r), pod) for r, pod in zip(a.ranks, a.pods)))
        for a in admission.assignments
    ]
    unfit = ranks_of(vacant for vacant, pod in pairs if not _suits(txn.snapshot, gang, vacant, pod))
    message = f"new pods {'cannot have' if unfit else 'take'} the places that others left"
    admission = replace(admission, assignments=without_ranks(renamed, unfit))
    txn.decide(REASSIGN, gang, Reason(Code.POD_REPLACED, message), admission)


def _replacements(gang: Gang) -> list[tuple[Allocation, Pod]]:
    """Pairs each new pod with a vacant allocation of its shape, if it can that of its own rank."""
    present = {pod.name for pod in gang.pods}
    vacant: dict[object, dict[int | None, Allocation]] = defaultdict(dict)
    for a in gang.staying():
        if a.ranks and not a.pod and a.meant_for not in present:
            vacant[a.pod_set, a.requests][a.ranks[0]] = a
    pairs, others = [], []
    for pod in gang.unplaced:
        if pod.template and pod.template.unsupported:
            continue
        if own := vacant[gang.set_of(pod), pod.requests].pop(pod.rank, None):
            pairs.append((own, pod))
        else:
            others.append(pod)
    # A pod of a sub-group may go only where its own rank was.
    for pod in () if gang.spec.sub_groups else others:
        if left := vacant[gang.set_of(pod), pod.requests]:
            pairs.append((left.pop(next(iter(left))), pod))
    return pairs


def _suits(snapshot: Snapshot, gang: Gang, vacant: Allocation, pod: Pod) -> bool:
    if not ((node := snapshot.node(vacant.node)) and node.ready):
        return True  # A repair moves it.
    node_id = snapshot.node_ids[vacant.node]
    flavors = tuple(filter(None, map(snapshot.flavor, sorted(set(vacant.flavors.values())))))
    filters = pod.template.filters if pod.template else NO_FILTERS
    # While its last pod was bound elsewhere, its room may have gone to others.
    has_room = all(snapshot.current.row(r)[node_id] >= 0 for r in needs_of(vacant.requests))
    fits = has_room and bool(eligible(snapshot.fleet, filters, flavors)[node_id])
    return fits and not _is_repelled(snapshot, gang, pod, node_id)


def _is_repelled(snapshot: Snapshot, gang: Gang, pod: Pod, node_id: int) -> bool:
    """Whether other workloads' pods now close the node to it. Its own gang's are as they were."""
    template = pod.template or PodSet()
    if not (has_rules(template) or snapshot.neighbours.repelling):
        return False
    pods = replace(template, labels=FrozenMap(template.labels | pod.labels))
    rules = GangRules(snapshot, gang, [pods], gang.nodes)
    return not all(test.passing[node_id] for test in rules.filters(rules.kinds[0]))
