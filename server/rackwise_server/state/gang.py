"""A workload joined with its pods and its standing: where it sits and what it is charged.

A seat is room that the gang takes. A bound pod takes one where it really is, and fills one of
those that are reserved, so nothing is counted twice.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Protocol

from ..model.decisions import UNDECIDED, Assignment, Standing, State
from ..model.objects import MAIN, Pod, PodSet, PriorityClass, Running, Workload
from ..model.values import EMPTY, HOSTNAME, Charges, Labels, Resources, charges_of


@dataclass(slots=True)
class Allocation:
    """Room for one or more pods of one shape on one node. Not changed once its Gang is made."""

    pod_set: str
    node: str
    """Empty if it is only known to be among the nodes with the labels `within`."""
    requests: Resources
    flavors: Labels
    count: int
    ranks: Sequence[int] = ()
    """Empty for a bound pod that fills no reserved seat."""
    pod: Pod | None = None
    """The pod that is bound to it."""
    meant_for: str = ""
    within: Labels = EMPTY
    leaving: bool = False

    def singly(self) -> Iterator[Allocation]:
        if self.count == 1:
            yield self
            return
        for rank in self.ranks:
            yield Allocation(
                self.pod_set, self.node, self.requests, self.flavors, 1, (rank,),
                within=self.within, leaving=self.leaving,
            )  # fmt: skip


@dataclass(slots=True, eq=False)
class Gang:
    """Not changed once it is made."""

    name: str
    spec: Workload
    standing: Standing
    queue: str
    """The one that it waits in or is charged to. Empty if it has none, or no such LocalQueue."""
    priority: int
    never_preempts: bool
    protected: bool
    """Also while its PriorityClass is missing, since its true priority may be any."""
    report: Running | None = None
    pods: Sequence[Pod] = ()
    seats: Sequence[Allocation] = ()
    charges: Charges = EMPTY
    """For what stays."""
    leaving_charges: Charges = EMPTY
    held: Sequence[Allocation] = ()
    held_charges: Charges = EMPTY
    unseated: Sequence[Pod] = ()
    """Pods with no seat yet, where pods make up the pod sets."""
    waiting: int = 0
    """How many pods are still to place."""

    @property
    def created(self) -> float:
        return self.spec.created or 0.0

    @property
    def waiting_since(self) -> float:
        return max(self.created, self.standing.requeued)

    @property
    def started(self) -> float:
        if record := self.standing.admission or self.report:
            return record.started or self.created
        return min((pod.started for pod in self.pods if pod.node), default=0.0) or self.created

    @property
    def is_leaving(self) -> bool:
        return bool(self.leaving_charges)

    @property
    def state(self) -> State:
        if self.standing.eviction or (self.is_leaving and not self.charges):
            return State.EVICTING
        if self.standing.hold:
            return State.HOLDING
        if self.charges or self.report:
            return State.RUNNING
        return State.FINISHED if self.standing.finished else State.PENDING

    def set_of(self, pod: Pod) -> str:
        sets = self.spec.pod_sets
        return sets[0].name if len(sets) == 1 else pod.pod_set or MAIN

    def members(self) -> dict[str, int]:
        """For each pod set, how many of its pods count toward its minimum."""
        counts: dict[str, int] = {}
        if admission := self.standing.admission:
            counts = {name: len(ranks) for name, ranks in admission.finished.items()}
        for seat in self.seats:
            if not seat.leaving:
                counts[seat.pod_set] = counts.get(seat.pod_set, 0) + seat.count
        return counts

    def set_minimums(self) -> Mapping[str, int]:
        spec = self.spec
        if not spec.pod_sets:
            return spec.pod_set_minimums
        unstated = spec.min_count is None
        return {
            s.name: (s.count if unstated else 0) if s.min_count is None else s.min_count
            for s in spec.pod_sets
        }

    def minimum(self) -> int:
        if self.spec.min_count is not None:
            return self.spec.min_count
        if self.spec.pod_sets:
            return sum(self.set_minimums().values())
        return sum(self.members().values()) + len(self.unseated)


class Context(Protocol):
    """What a gang's references are resolved against."""

    def priority_class(self, name: str) -> PriorityClass | None: ...
    def queue_behind(self, local_queue: str) -> str: ...
    def node_of_host(self, hostname: str) -> str: ...
    def likely_flavors(self, queue: str, node: str) -> Labels: ...


def make_gang(
    context: Context, spec: Workload, pods: Sequence[Pod] = (), standing: Standing = UNDECIDED
) -> Gang:
    """`pods` come sorted by name."""
    kind = context.priority_class(spec.priority_class) if spec.priority_class else None
    lacks_class = bool(spec.priority is None and spec.priority_class and not kind)
    report = spec.running
    if report and (standing.admission or report.started == standing.void_report):
        report = None
    record = standing.admission or report
    gang = Gang(
        name=spec.name,
        spec=spec,
        standing=standing,
        queue=(record and record.queue) or spec.queue or context.queue_behind(spec.local_queue),
        priority=spec.priority if spec.priority is not None else kind.value if kind else 0,
        never_preempts=spec.never_preempts or bool(kind and kind.never_preempts),
        protected=spec.protected or lacks_class,
        report=report,
        pods=pods,
    )
    if pods or record:
        gang.never_preempts |= any(pod.never_preempts for pod in pods)
        gang.seats = _seats(context, gang)
        _charge(context, gang)
    if standing.hold:
        gang.held = allocations_of(standing.hold.assignments)
        gang.held_charges = total_charges(gang.held)
    _count_waiting(gang)
    return gang


def allocations_of(assignments: Sequence[Assignment]) -> list[Allocation]:
    seats = []
    for a in assignments:
        if a.pods:
            seats += [
                Allocation(a.pod_set, node, a.requests, a.flavors, 1, (rank,), meant_for=pod)
                for node, rank, pod in zip(a.node_of_each(), a.ranks, a.pods)
            ]
            continue
        first = 0
        for node, count in zip(a.nodes, a.counts):
            ranks = a.ranks[first : first + count]
            seats.append(Allocation(a.pod_set, node, a.requests, a.flavors, count, ranks))
            first += count
    return seats


def total_charges(seats: Sequence[Allocation]) -> Charges:
    return charges_of((seat.requests, seat.flavors, seat.count) for seat in seats)


def _reported_seats(context: Context, gang: Gang, report: Running) -> list[Allocation]:
    sets = {pod_set.name: pod_set for pod_set in gang.spec.pod_sets}
    next_rank: dict[str, int] = defaultdict(int)
    seats = []
    for given in report.seats:
        node = given.node or context.node_of_host(given.labels.get(HOSTNAME, ""))
        first = next_rank[given.pod_set]
        next_rank[given.pod_set] += given.count
        requests = sets.get(given.pod_set, PodSet()).requests
        flavors = EMPTY if report.charges else context.likely_flavors(gang.queue, node)
        ranks = range(first, first + given.count)
        within = EMPTY if node else given.labels
        seats.append(
            Allocation(given.pod_set, node, requests, flavors, len(ranks), ranks, within=within)
        )
    return seats


def _seats(context: Context, gang: Gang) -> list[Allocation]:
    admission, eviction, report = gang.standing.admission, gang.standing.eviction, gang.report
    reserved = allocations_of(admission.assignments) if admission else []
    if report:
        reserved = _reported_seats(context, gang, report)
    bound = [pod for pod in gang.pods if pod.node]
    if bound or (eviction and eviction.ranks):
        reserved = [single for seat in reserved for single in seat.singly()]
    seats = reserved
    for pod in _fill(gang, reserved, bound) if reserved else bound:
        flavors = context.likely_flavors(gang.queue, pod.node)
        name = gang.set_of(pod)
        seats.append(Allocation(name, pod.node, pod.requests, flavors, 1, (), pod))
        seats[-1].leaving = pod.terminating
    if (report and report.leaving) or (eviction and eviction.whole and (admission or report)):
        for seat in seats:
            seat.leaving = True
    elif eviction:
        for seat in seats:
            named = seat.pod and eviction.pods.get(seat.pod.name) == seat.pod.uid
            ranked = seat.ranks and seat.ranks[0] in eviction.ranks.get(seat.pod_set, ())
            seat.leaving |= bool(named or ranked)
    return seats


def _fill(gang: Gang, seats: list[Allocation], pods: list[Pod]) -> list[Pod]:
    """Puts each pod in the reserved seat that suits it best, and returns those left over."""
    known = {seat.pod_set for seat in seats}
    present = {pod.name for pod in gang.pods}
    evicted = gang.standing.eviction.pods if gang.standing.eviction else EMPTY

    def stray(pod: Pod) -> bool:
        return gang.set_of(pod) not in known

    def stays(pod: Pod) -> bool:
        return not pod.terminating and pod.name not in evicted

    matches: list[tuple[Callable[[Allocation], Hashable], Callable[[Pod], Hashable]]] = [
        (lambda s: s.meant_for, lambda p: p.name),
        (lambda s: (s.pod_set, s.node, s.ranks[0]), lambda p: (gang.set_of(p), p.node, p.rank)),
        (lambda s: (s.pod_set, s.node), lambda p: (gang.set_of(p), p.node)),
        (lambda s: s.node, lambda p: stray(p) and p.node),
        # A pod on its way out must not draw a seat away from the node that it was moved to.
        (lambda s: s.pod_set, lambda p: stays(p) and gang.set_of(p)),
        (lambda s: True, lambda p: stays(p) and stray(p)),
    ]
    # Where a pod and its replacement are both bound, the replacement gets the seat.
    pods = sorted(pods, key=lambda pod: pod.terminating)
    for of_seat, of_pod in matches:
        if not pods or not seats:
            break
        vacant = defaultdict(list)
        for seat in reversed(seats):
            vacant[of_seat(seat)].append(seat)
        left = []
        for pod in pods:
            if suited := vacant.get(of_pod(pod)):
                seat = suited.pop()
                seat.pod, seat.node, seat.requests = pod, pod.node, pod.requests
            else:
                left.append(pod)
        pods = left
        seats = [seat for seat in seats if not seat.pod and seat.meant_for not in present]
    return pods


def _charge(context: Context, gang: Gang) -> None:
    report, eviction = gang.report, gang.standing.eviction
    if report and (report.charges or not report.seats):
        flavors = context.likely_flavors(gang.queue, gang.seats[0].node if gang.seats else "")
        asked = charges_of((s.requests, flavors, s.count) for s in gang.spec.pod_sets)
        if charges := report.charges or asked:
            if report.leaving or eviction:
                gang.leaving_charges = charges
            else:
                gang.charges = charges
            return
    gang.charges = total_charges([seat for seat in gang.seats if not seat.leaving])
    gang.leaving_charges = total_charges([seat for seat in gang.seats if seat.leaving])


def _count_waiting(gang: Gang) -> None:
    eviction = gang.standing.eviction
    if gang.report or gang.standing.finished or (eviction and eviction.whole):
        return
    if not gang.spec.pod_sets:
        seated = {seat.meant_for for seat in gang.seats}
        gang.unseated = [
            pod for pod in gang.pods if not (pod.node or pod.terminating or pod.name in seated)
        ]
        gang.waiting = len(gang.unseated)
        return
    taken = gang.members()
    for seat in gang.seats:
        if seat.leaving and seat.ranks:  # Its rank is not free until it has gone.
            taken[seat.pod_set] = taken.get(seat.pod_set, 0) + seat.count
    for pod_set in gang.spec.pod_sets:
        gang.waiting += max(0, pod_set.count - taken.get(pod_set.name, 0))


def without_ranks(
    assignments: Sequence[Assignment], gone: Mapping[str, frozenset[int]]
) -> tuple[Assignment, ...]:
    """The assignments with these seats taken out."""
    kept = []
    for a in assignments:
        ranks = gone.get(a.pod_set, frozenset())
        stay = [index for index, rank in enumerate(a.ranks) if rank not in ranks]
        if len(stay) == len(a.ranks):
            kept.append(a)
        elif stay:
            each = list(a.node_of_each())
            nodes, counts = run_lengths([each[index] for index in stay])
            pods = tuple(a.pods[index] for index in stay) if a.pods else ()
            left = tuple(a.ranks[index] for index in stay)
            kept.append(replace(a, nodes=nodes, counts=counts, ranks=left, pods=pods))
    return tuple(kept)


def run_lengths(each: Sequence[str]) -> tuple[tuple[str, ...], tuple[int, ...]]:
    runs = [(node, len(list(run))) for node, run in groupby(each)]
    return tuple(node for node, _ in runs), tuple(count for _, count in runs)
