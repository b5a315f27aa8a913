"""A workload joined with its pods and its standing: where it runs and what it is charged.

An admission, or a report from another scheduler, reserves room. A bound pod takes room where it
really is, and fills one of the reservations, so that nothing is counted twice.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from operator import attrgetter
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from ..model.decisions import Eviction, Standing, State
from ..model.objects import MAIN, Pod, PodSet, PriorityClass, Running, Workload
from ..model.values import EMPTY, HOSTNAME, FlavorResource, FrozenMap, Labels, charges_of, memoized
from .allocation import Allocation, Footprint, allocations_of, total_charges
from .traits import traits_of, traits_of_pod

_NEVER = attrgetter("never_preempts")

QueuePosition = tuple[bool, bool, int, bool, float, str]
"""Lower goes first. The last field is the workload's name."""


class Reservations:
    """An admission's room, pod by pod, and which pod each part of it was made for."""

    def __init__(self, reserved: Sequence[Allocation]) -> None:
        self.reserved = reserved

    @memoized
    def _indexes(self) -> dict[Hashable, int]:
        keys = (a.meant_for or (a.pod_set, a.node, a.ranks[0]) for a in self.reserved)
        return {key: index for index, key in enumerate(keys)}

    def index(self, pod: Pod, pod_set: str) -> int | None:
        return self._indexes.get(pod.name, self._indexes.get((pod_set, pod.node, pod.rank)))


class Gang(Struct, frozen=True, eq=False):
    """All that is known of one workload in one snapshot."""

    name: str
    spec: Workload
    standing: Standing
    queue: str
    """The one that it waits in or is charged to. Empty if it has none, or no such LocalQueue."""
    priority: int
    never_preempts: bool
    protected: bool
    """Also while its PriorityClass is missing, since its true priority may be any."""
    report: Running | None
    pods: Sequence[Pod]
    allocations: Sequence[Allocation] = ()
    charges: FrozenMap[FlavorResource, int] = EMPTY
    """For the pods that stay."""
    leaving_charges: FrozenMap[FlavorResource, int] = EMPTY
    held: Footprint = Footprint("", (), EMPTY)
    booked: FrozenMap[FlavorResource, int] = EMPTY
    """A booking's charges. They count only from its time on, so they are not in `held`."""
    unplaced: Sequence[Pod] = ()
    """Pods with no allocation yet, where pods make up the pod sets."""
    waiting: int = 0
    """How many pods are still to place."""
    nodes: Mapping[str, int] = EMPTY
    """How many of its allocations are on each node."""
    staying_pods: Mapping[str, int] = EMPTY
    """By pod set, how many pods have room and are not leaving."""
    bound: int = 0
    """How many of its allocations have a pod."""
    reservations: Reservations | None = None
    """Set if each bound pod is in the very reservation that was made for it."""

    @property
    def created(self) -> float:
        return self.spec.created or 0.0

    @property
    def waiting_since(self) -> float:
        return self.standing.requeued or self.created

    @property
    def known_start(self) -> float | None:
        """When it began to run, if anything says."""
        if admission := self.standing.admission:
            return admission.started
        if self.report:
            return self.report.started or None
        return min((pod.started for pod in self.pods if pod.node and pod.started), default=None)

    @property
    def started(self) -> float:
        return self.known_start or self.created

    @property
    def state(self) -> State:
        if self.standing.eviction or (self.leaving_charges and not self.charges):
            return State.EVICTING
        if self.standing.hold:
            return State.HOLDING
        if self.charges or self.report:
            return State.RUNNING
        return State.FINISHED if self.standing.finished else State.PENDING

    @property
    def queue_key(self) -> str:
        """Its queue, but a gang whose LocalQueue is missing is kept apart from those with none."""
        return self.queue or (self.spec.local_queue and "\0missing")

    @property
    def is_gathering(self) -> bool:
        return (hold := self.standing.hold) is not None and hold.gathering

    @property
    def start_by(self) -> float:
        """The time of its booking; infinite if it has none."""
        hold = self.standing.hold
        return inf if hold is None or hold.start_by is None else hold.start_by

    @property
    def is_preempting(self) -> bool:
        """Whether it has a hold on the room of victims that have yet to leave."""
        return (hold := self.standing.hold) is not None and not hold.gathering

    def is_growing(self) -> bool:
        """Whether it runs with its minimum, so that any pods still to place are extra."""
        return bool(self.charges) and sum(self.members().values()) >= self.minimum()

    def position(self) -> QueuePosition:
        """Preemptors, then gangs yet to start, then those that only grow; by priority, then age.

        One that gathers room is first within its priority only, or it would block a strict queue.
        """
        first = not self.is_preempting, self.is_growing(), -self.priority
        return *first, not self.standing.hold, self.created, self.name

    def staying(self) -> list[Allocation]:
        return [allocation for allocation in self.allocations if not allocation.leaving]

    def unused_minimum(self) -> dict[str, int]:
        """How much of its `min_resources` it is not charged yet."""
        left = {r: n - self.charges.get(("", r), 0) for r, n in self.spec.min_resources.items()}
        return {resource: amount for resource, amount in left.items() if amount > 0}

    def charged_flavors(self) -> Labels:
        return FrozenMap({resource: flavor for flavor, resource in self.charges if flavor})

    def set_of(self, pod: Pod) -> str:
        sets = self.spec.pod_sets
        return sets[0].name if len(sets) == 1 else pod.pod_set or MAIN

    def members(self) -> dict[str, int]:
        """For each pod set, how many of its pods count toward its minimum."""
        counts = dict(self.staying_pods)
        for name, ranks in (
            admission.finished.items() if (admission := self.standing.admission) else ()
        ):
            counts[name] = counts.get(name, 0) + len(ranks)
        return counts

    def lacks_pods(self) -> bool:
        """Whether it would be below its minimum even if all its waiting pods were placed."""
        return self.waiting + sum(self.members().values()) < self.minimum()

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
        return sum(self.members().values()) + len(self.unplaced)


class Context(Protocol):
    """What a workload's references are resolved against."""

    def priority_class(self, name: str) -> PriorityClass | None: ...
    def queue_behind(self, local_queue: str) -> str: ...
    def node_of_host(self, hostname: str) -> str: ...
    def likely_flavors(self, queue: str, node: str) -> Labels: ...


def make_gang(context: Context, spec: Workload, pods: Sequence[Pod], standing: Standing) -> Gang:
    """Joins a workload with its standing and its pods, which come sorted by name."""
    kind = context.priority_class(spec.priority_class) if spec.priority_class else None
    report = spec.running
    if report and (standing.admission or report.started == standing.void_report):
        report = None
    record = standing.admission or report
    gang = Gang(
        spec.name,
        spec,
        standing,
        (record and record.queue) or spec.queue or context.queue_behind(spec.local_queue),
        spec.priority if spec.priority is not None else kind.value if kind else 0,
        spec.never_preempts or bool(kind and kind.never_preempts) or any(map(_NEVER, pods)),
        spec.protected or bool(spec.priority is None and spec.priority_class and not kind),
        report,
        pods,
    )
    if pods or record:
        gang = _charged(context, _allocated(context, gang))
    if standing.hold:
        held = [replace(a, held=True) for a in allocations_of(standing.hold.assignments)]
        held = _with_traits(gang, held)
        now, later = total_charges(held), EMPTY
        if standing.hold.start_by is not None:
            now, later = later, now
        gang = replace(gang, held=Footprint(gang.queue, held, now), booked=later)
    return with_waiting(gang)


def _reported(context: Context, gang: Gang, report: Running) -> list[Allocation]:
    sets = {pod_set.name: pod_set for pod_set in gang.spec.pod_sets}
    next_rank, found = Counter[str](), []
    for given in report.seats:
        node = given.node or context.node_of_host(given.labels.get(HOSTNAME, ""))
        ranks = range(next_rank[given.pod_set], next_rank[given.pod_set] + given.count)
        next_rank[given.pod_set] += given.count
        requests = sets.get(given.pod_set, PodSet()).requests
        flavors = EMPTY if report.charges else context.likely_flavors(gang.queue, node)
        allocation = Allocation(given.pod_set, node, requests, flavors, len(ranks), ranks)
        found.append(allocation if node else replace(allocation, within=given.labels))
    return found


def bound_allocation(context: Context, gang: Gang, pod: Pod) -> Allocation:
    """The room of a bound pod that fills no reservation."""
    name, flavors = gang.set_of(pod), context.likely_flavors(gang.queue, pod.node)
    return Allocation(name, pod.node, pod.requests, flavors, 1, (), pod, "", EMPTY, pod.terminating)


def _allocated(context: Context, gang: Gang) -> Gang:
    """With its reservations, then its bound pods that fill none; each marked if it is leaving."""
    admission, eviction, report = gang.standing.admission, gang.standing.eviction, gang.report
    found = list(allocations_of(admission.assignments)) if admission else []
    if report:
        found = _reported(context, gang, report)
    bound = [pod for pod in gang.pods if pod.node]
    if bound or (eviction and eviction.ranks):
        found = [single for allocation in found for single in allocation.singly()]
    everyone = (report and report.leaving) or (
        eviction and eviction.whole and (admission or report)
    )
    if everyone:
        found = [replace(allocation, leaving=True) for allocation in found]
    found = _with_traits(gang, found) if gang.spec.pod_sets else found
    reservations = Reservations(list(found)) if admission and gang.pods else None
    others = _fill(gang, found, bound) if found and bound else bound
    if others or not all(
        _is_own(gang, a, r) for a, r in zip(found, reservations.reserved if reservations else ())
    ):
        reservations = None
    found = found if gang.spec.pod_sets else _with_traits(gang, found)
    extra = (bound_allocation(context, gang, pod) for pod in others)
    found += (replace(allocation, leaving=True) for allocation in extra) if everyone else extra
    if eviction:
        found = [replace(a, leaving=True) if _is_named(a, eviction) else a for a in found]
    return with_allocations(replace(gang, reservations=reservations), found)


def _with_traits(gang: Gang, reserved: list[Allocation]) -> list[Allocation]:
    """Each with the traits of its pod set; or, while it is vacant, of the pod that it is for."""
    if not reserved:
        return reserved
    if sets := gang.spec.pod_sets:
        known = {s.name: traits for s in sets if (traits := traits_of(gang.name, s, EMPTY))}
    else:
        waiting = (pod for pod in gang.pods if not pod.node)
        known = {pod.name: traits for pod in waiting if (traits := traits_of_pod(pod))}
    if not known:
        return reserved
    keys = (a.pod_set if sets else "" if a.pod else a.meant_for for a in reserved)
    return [replace(a, traits=known.get(key)) for a, key in zip(reserved, keys)]


def with_allocations(gang: Gang, allocations: Sequence[Allocation]) -> Gang:
    """With these allocations, and the counts that follow from them. Its charges are kept."""
    nodes, staying, bound = dict[str, int](), dict[str, int](), 0
    for a in allocations:
        bound += a.pod is not None
        if a.node:
            nodes[a.node] = nodes.get(a.node, 0) + 1
        if not a.leaving:
            staying[a.pod_set] = staying.get(a.pod_set, 0) + a.count
    return replace(gang, allocations=allocations, nodes=nodes, staying_pods=staying, bound=bound)


def _is_own(gang: Gang, taken: Allocation, reserved: Allocation) -> bool:
    if not (pod := taken.pod) or reserved.meant_for:
        return not pod or pod.name == reserved.meant_for
    return (gang.set_of(pod), pod.node, pod.rank) == (
        reserved.pod_set,
        reserved.node,
        reserved.ranks[0],
    )


def _is_named(a: Allocation, eviction: Eviction) -> bool:
    by_name = a.pod and eviction.pods.get(a.pod.name) == a.pod.uid
    return bool(by_name or (a.ranks and a.ranks[0] in eviction.ranks.get(a.pod_set, ())))


def filled(reserved: Allocation, pod: Pod) -> Allocation:
    """The reservation with the pod in it. Its devices are of no use on another node."""
    share = reserved.share if pod.node == reserved.node else None
    traits = None if reserved.meant_for else reserved.traits
    return replace(
        reserved, pod=pod, node=pod.node, requests=pod.requests, traits=traits, share=share
    )


def _fill(gang: Gang, reserved: list[Allocation], pods: list[Pod]) -> list[Pod]:
    """Puts each pod in the reservation that matches it best, and returns those left over."""
    known = {allocation.pod_set for allocation in reserved}
    present = {pod.name for pod in gang.pods}
    evicted = gang.standing.eviction.pods if gang.standing.eviction else EMPTY

    def stray(pod: Pod) -> bool:
        return gang.set_of(pod) not in known

    def stays(pod: Pod) -> bool:
        return not pod.terminating and pod.name not in evicted

    matches: list[tuple[Callable[[Allocation], Hashable], Callable[[Pod], Hashable]]] = [
        (lambda a: a.meant_for, lambda p: p.name),
        (lambda a: (a.pod_set, a.node, a.ranks[0]), lambda p: (gang.set_of(p), p.node, p.rank)),
        (lambda a: (a.pod_set, a.node), lambda p: (gang.set_of(p), p.node)),
        (lambda a: a.node, lambda p: stray(p) and p.node),
        # A pod on its way out must not draw a reservation away from the node that it was moved to.
        (lambda a: a.pod_set, lambda p: stays(p) and gang.set_of(p)),
        (lambda a: True, lambda p: stays(p) and stray(p)),
    ]
    # Where a pod and its replacement are both bound, the replacement gets the reservation.
    pods = sorted(pods, key=lambda pod: pod.terminating)
    unfilled: Sequence[int] = range(len(reserved))
    for of_allocation, of_pod in matches:
        if not pods or not unfilled:
            break
        vacant, left = defaultdict(list), []
        for index in reversed(unfilled):
            vacant[of_allocation(reserved[index])].append(index)
        for pod in pods:
            if suited := vacant.get(of_pod(pod)):
                at = suited.pop()
                reserved[at] = filled(reserved[at], pod)
            else:
                left.append(pod)
        pods = left
        unfilled = [
            i for i in unfilled if not (reserved[i].pod or reserved[i].meant_for in present)
        ]
    return pods


def _charged(context: Context, gang: Gang) -> Gang:
    """With its charges: as a report states or implies them, or else by its allocations."""
    report, allocations = gang.report, gang.allocations
    if report and (report.charges or not report.seats):
        flavors = context.likely_flavors(gang.queue, allocations[0].node if allocations else "")
        asked = charges_of((s.requests, flavors, s.count) for s in gang.spec.pod_sets)
        if charges := report.charges or asked:
            leaving = report.leaving or gang.standing.eviction
            return replace(gang, **{"leaving_charges" if leaving else "charges": charges})
    going = total_charges([allocation for allocation in allocations if allocation.leaving])
    return replace(gang, charges=total_charges(gang.staying()), leaving_charges=going)


def with_waiting(gang: Gang, unplaced: Sequence[Pod] | None = None) -> Gang:
    """With the pods that it has still to place. `unplaced` gives them if they are known."""
    eviction = gang.standing.eviction
    if gang.report or gang.standing.finished or (eviction and eviction.whole):
        return gang
    if not gang.spec.pod_sets:
        if unplaced is None:
            placed = {allocation.meant_for for allocation in gang.allocations}
            unplaced = [p for p in gang.pods if not (p.node or p.terminating or p.name in placed)]
        return replace(gang, unplaced=unplaced, waiting=len(unplaced))
    taken = gang.members()
    for a in gang.allocations if eviction else ():
        if a.leaving and a.ranks:  # Its rank is not free until it has gone.
            taken[a.pod_set] = taken.get(a.pod_set, 0) + a.count
    missing = [pod_set.count - taken.get(pod_set.name, 0) for pod_set in gang.spec.pod_sets]
    return replace(gang, waiting=sum([count for count in missing if count > 0]))
