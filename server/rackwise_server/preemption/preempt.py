"""The entry to preemption: finds who must leave for a request that cannot start now.

Room that is being given up anyway counts as free, and so does room that is held for a gang that
this one could evict. Only what is needed beyond that is taken from running work.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from math import inf

from msgspec import Struct, field
from msgspec.structs import replace

from ..model.decisions import Harm, Victim
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, counted
from ..placement.budget import Budget
from ..placement.place import Placement, Request, place
from ..state.allocation import ranks_of
from ..state.gang import Gang
from .candidates import Candidate, CandidateCache, CandidateTable
from .context import PreemptionContext
from .cost import VictimCost
from .holds import awaited, delayed_bookings, displaced_holds, gatherers_in_the_way, holds_in_reach
from .incumbent import VictimSet
from .policy import OwnPods, PreemptionPolicy, Preemptor, WaitForCompletion, outranks_anyone
from .reclaim import policies_for
from .search import VictimSearch


class VictimOptions(Struct, frozen=True):
    """What a victim search needs besides the snapshot."""

    now: float
    protected: Collection[str] = ()
    """Workloads that are no victims for this plan, and whose holds for an eviction stand."""
    cache: CandidateCache = field(default_factory=CandidateCache)


class Preemption(Struct, frozen=True):
    """A placement, and what must happen before its pods can start."""

    placement: Placement
    evicted: Sequence[Candidate] = ()
    victims: tuple[Victim, ...] = ()
    """Those that it evicts, then those that were leaving anyway."""
    displaced_holds: tuple[str, ...] = ()
    harm: Harm | None = None
    bound: Harm | None = None
    """No lawful set of victims for the same request does less harm."""
    lacked_room: bool = False
    """The victims are needed for room on the nodes, and not for quota alone."""
    rough: bool = False
    """The search for the placement itself was cut short."""
    improve: Callable[[], Preemption | None] | None = None

    def least_harmful(self) -> Preemption:
        """The same request after the exact search, which is worth it only for the one chosen."""
        return (self.improve and self.improve()) or self


def preempt(
    request: Request,
    options: VictimOptions,
    budget: Budget,
    *,
    lacks_room: bool,
    among: Sequence[Candidate] | None = None,
) -> Preemption | None:
    """Waits, takes holds or evicts, whichever is the mildest that lets the request start.

    `lacks_room` says that it is known not to fit in what is available. If `among` is given, only
    those may be evicted.
    """
    snapshot, gang, charges = request.snapshot, request.demand.gang, request.charges

    def ignoring(holds: list[Gang]) -> tuple[Preemptor, Placement | None, bool]:
        """The preemptor without these holds, its placement, and whether it could then start."""
        preemptor = replace(
            Preemptor.of(snapshot, gang, charges, holds), protected=options.protected
        )
        known_full = lacks_room and preemptor.capacity is snapshot.available
        placement = None if known_full else place(request, preemptor.capacity, budget)
        short = preemptor.capacity.shortages(preemptor.queue, charges)
        if placement:
            preemptor = replace(preemptor, contested={shortage.key for shortage in short})
        return preemptor, placement, bool(placement and not short)

    # Taking a hold has its holder evict anew, and pods above the minimum are not worth that.
    starting = snapshot.holders and not request.demand.is_met()
    ignored = holds_in_reach(snapshot, gang, charges, options.protected) if starting else []
    preemptor, placement, starts = ignoring(ignored)
    if placement and starts and (ignored or snapshot.leavers or snapshot.backfill):
        return _with_waits(preemptor, placement, [], (), ignored)
    if snapshot.bookings and not _policies(request, preemptor, options):
        return None
    # Room that is only gathering gives way to a plan with victims. Were it to stand, the plan
    # would evict for the gatherer's sake as well as its own.
    if gathering := [holder for holder in gatherers_in_the_way(snapshot) if holder not in ignored]:
        preemptor, placement, starts = ignoring(ignored := ignored + gathering)
        if starts:
            return None
    # A booking is a promise, so it stands. The work that it waits for is then no use as a victim.
    if firm := [holder for holder in gathering if holder.booked]:
        preemptor, placement, _ = ignoring(ignored := [h for h in ignored if h not in firm])
        booked = (snapshot.gangs_on[a.node] for holder in firm for a in holder.held.allocations)
        preemptor = replace(preemptor, protected=set(options.protected).union(*booked))
    search = VictimSearch(request, budget, lacks_room=placement is None)
    for policy, table in _policies(request, preemptor, options):
        table = (table if among is None else CandidateTable(snapshot, among)).metered(snapshot)
        if (eligible := policy.candidates(table, options.now)).any():
            cost = VictimCost(preemptor, request.demand, table, eligible)
            search.add(PreemptionContext(policy, table), cost, eligible)

    def answer(*, exactly: bool) -> Preemption | None:
        if exactly:
            search.solve()
        if not (best := search.best()):
            return None
        found = _with_waits(preemptor, best.placement, best.victims, (*_victims(best),), ignored)
        if not (found and best.victims):
            return found
        harm, bound = search.harm_and_bound()
        improve = None if exactly or harm == bound else partial(answer, exactly=True)
        found = replace(found, lacked_room=placement is None)
        return replace(found, harm=harm, bound=bound, rough=best.rough, improve=improve)

    if not (found := answer(exactly=False) or answer(exactly=True)):
        budget.incomplete |= not search.is_hopeless()
    return found


def _policies(
    request: Request, preemptor: Preemptor, options: VictimOptions
) -> list[tuple[PreemptionPolicy, CandidateTable]]:
    """Each policy with its candidates. A gang that has its minimum evicts only its own pods."""
    snapshot, demand = request.snapshot, request.demand
    if not demand.is_met():
        lowest = min(snapshot.running_priorities, default=inf)
        if not outranks_anyone(preemptor.queue, preemptor.gang.priority, lowest):
            return []
        return [(policy, options.cache.table_for(snapshot)) for policy in policies_for(preemptor)]
    [batch] = [batch for batch, count in zip(demand.batches, request.counts) if count]
    priority = next(pod.priority for pod in demand.gang.unplaced if pod.name == batch.pods[0])
    own = OwnPods(preemptor, batch.pod_set.name)
    return [(own, CandidateTable(snapshot, own.pods_below(priority)))]


def place_after_completions(request: Request, budget: Budget) -> Placement | None:
    """Where the gang would go once the least running work has ended by itself."""
    snapshot = request.snapshot
    if placement := place(request, snapshot.projected, budget):
        return placement
    running = sorted(snapshot.all_running(), key=lambda gang: gang.name)
    everything = (
        Candidate(g.queue, [a for a in snapshot.located(g) if not a.leaving], g.charges, g)
        for g in running
    )
    preemptor = Preemptor.of(snapshot, request.demand.gang, EMPTY)
    context = PreemptionContext(
        WaitForCompletion(preemptor), CandidateTable(snapshot, everything).metered(snapshot)
    )
    eligible = context.policy.candidates(context.table, inf)
    cost = VictimCost(preemptor, request.demand, context.table, eligible)
    cost.bands[:] = 0  # Work of any priority ends.
    search = VictimSearch(request, budget, lacks_room=True)
    search.add(context, cost, eligible)
    return found.placement if (found := search.best()) else None


def _victims(found: VictimSet) -> Iterator[Victim]:
    by_gang: dict[Gang, list[Candidate]] = defaultdict(list)
    for candidate in found.victims:
        by_gang[candidate.gang].append(candidate)
    wanted = {node for assignment in found.placement.assignments() for node in assignment.nodes}
    for gang, own in by_gang.items():
        gone = [allocation for candidate in own for allocation in candidate.allocations]
        nodes = sorted(wanted.intersection(allocation.node for allocation in gone))
        frees = f"room on {nodes[0]}" if nodes else "quota"
        frees += f" and {counted(len(nodes) - 1, 'other node')}" if len(nodes) > 1 else ""
        ground, whole = found.policy.reason(gang), own[0].whole
        part = "" if whole else f"it can spare {counted(len(own), 'pod')}; "
        message = f"{part}it frees {frees} for {found.policy.preemptor.gang.name}, and "
        reason = Reason(ground.code, message + ground.message)
        pods = tuple([allocation.pod.name for allocation in gone if allocation.pod])
        ranks = EMPTY if whole else ranks_of(a for a in gone if not a.pod)
        yield Victim(gang.name, gang.spec.uid, reason, whole, pods, ranks)


def _with_waits(
    preemptor: Preemptor,
    placement: Placement,
    evicted: list[Candidate],
    victims: tuple[Victim, ...],
    ignored: list[Gang],
) -> Preemption | None:
    """Adds the gangs that it must wait for, and the holds that it must take, if it may."""
    snapshot = placement.request.snapshot
    if not (ignored or snapshot.leavers or snapshot.backfill):
        return Preemption(placement, evicted, victims)
    load, named = placement.load(), {victim.workload for victim in victims}
    leaving = Reason(Code.ALREADY_LEAVING, "it is leaving anyway, and the room is needed")
    others = [
        Victim(gang.name, gang.spec.uid, leaving, not gang.charges, pods, already_leaving=True)
        for gang in awaited(snapshot, preemptor.gang, preemptor.charges, load, evicted)
        if gang.name not in named
        for pods in [tuple(a.pod.name for a in gang.allocations if a.pod and a.leaving)]
    ]
    displaced = displaced_holds(snapshot, preemptor, load, evicted, ignored) if ignored else ()
    taken = [snapshot.gangs[name] for name in displaced]
    delayed = delayed_bookings(snapshot, preemptor.gang, preemptor.charges, evicted, taken)
    if any(booking not in ignored for booking in delayed):
        return None
    displaced = tuple(sorted({*displaced, *(booking.name for booking in delayed)}))
    return Preemption(placement, evicted, (*victims, *others), displaced)
