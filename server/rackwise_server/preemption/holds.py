"""Which holds of other gangs a preemptor may take, and which leaving gangs it must wait for."""

from collections.abc import Container, Sequence
from math import inf

from msgspec.structs import replace

from ..model.values import Charges
from ..quota.usage import QuotaUsage
from ..state.capacity import Load
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .candidates import Candidate, CandidateTable
from .policy import Preemptor, priority_bar
from .reclaim import policies_for, policies_that_justify


def holds_in_reach(
    snapshot: Snapshot, gang: Gang, charges: Charges, protected: Container[str]
) -> list[Gang]:
    """The holders whose hold the gang may take. Holders that are alike are judged only once."""
    queue, verdicts, found = snapshot.queue_of(gang), dict[object, bool](), []
    own = priority_bar(queue.spec.within_queue, gang.priority) if queue else gang.priority
    others = priority_bar(queue.spec.reclaim, gang.priority) if queue else -inf
    for holder in snapshot.holders.values():
        bar = own if holder.queue == gang.queue else others
        if holder.priority >= bar and holder.name not in snapshot.gathering:
            continue
        spared = (
            holder.name in protected or holder.protected or any(p.protected for p in holder.pods)
        )
        traits = (
            holder.queue_key,
            holder.priority,
            holder.created > gang.created,
            holder.held.charges,
        )
        if (key := holder if holder.is_gathering else (traits, spared)) not in verdicts:
            verdicts[key] = may_take_hold(snapshot, gang, charges, holder, spared)
        if verdicts[key]:
            found.append(holder)
    return sorted(found, key=lambda holder: holder.name)


def may_take_hold(
    snapshot: Snapshot, gang: Gang, charges: Charges, holder: Gang, protected: bool = False
) -> bool:
    """Whether the gang outranks a gathering holder, or could evict the holder were it running."""
    own, theirs, usage = (
        snapshot.queue_of(gang),
        snapshot.queue_of(holder),
        snapshot.projected.quota,
    )
    if holder.is_gathering:
        within_share = own and theirs and not usage.borrowing_level(own, charges)
        reclaims = within_share and theirs and usage.borrows(theirs, charges)
        if gang.priority > holder.priority or reclaims:
            return True
    if protected or holder.protected or any(pod.protected for pod in holder.pods):
        return False
    # What others only gather is not theirs yet, and makes nobody a borrower.
    others = [other for other in snapshot.gatherers() if other is not holder]
    preemptor = Preemptor.of(snapshot, gang, charges, others)
    preemptor = replace(preemptor, running_usage=preemptor.capacity.quota)
    victim = Candidate(holder.queue, (), holder.held.charges, holder)
    table = CandidateTable(snapshot, [victim])
    return any(
        policy.candidates(table, inf)[0] and policy.allows([victim])
        for policy in policies_for(preemptor)
        if not policy.needs_own_victims
    )


def displaced_holds(
    snapshot: Snapshot,
    preemptor: Preemptor,
    load: Load,
    victims: list[Candidate],
    ignored: list[Gang],
) -> tuple[str, ...]:
    """Of the holds that a plan ignored, those that cannot stand beside it."""
    after, displaced = preemptor.capacity.without(victims), []
    reclaims = any(victim.queue != preemptor.gang.queue for victim in victims)
    for holder in sorted(ignored, key=lambda holder: (-holder.priority, holder.created)):
        beside = after.reserving([holder.held])
        kept = replace(preemptor, capacity=preemptor.capacity.reserving([holder.held]))
        # A hold that stays counts as usage, and may take away the grounds for a reclaim.
        if (
            beside.overfull(load)
            or beside.shortages(preemptor.queue, preemptor.charges)
            or (
                reclaims
                and not any(policies_that_justify(kept, CandidateTable(snapshot, victims), inf))
            )
        ):
            displaced.append(holder.name)
        else:
            after, preemptor = beside, kept
    return tuple(sorted(displaced))


def awaited(
    snapshot: Snapshot, gang: Gang, charges: Charges, load: Load, victims: Sequence[Candidate]
) -> list[Gang]:
    """The gangs that are leaving already, and must be gone before the gang has room and quota."""
    if not snapshot.leavers:
        return []
    capacity, queue = snapshot.current.without(victims), snapshot.queue_of(gang)
    overfull, usage = capacity.overfull(load), capacity.quota

    def elsewhere(other: Gang) -> bool:
        leaving = (a.node for a in snapshot.located(other) if a.leaving)
        return overfull.isdisjoint(map(snapshot.node_ids.__getitem__, leaving))

    def without(other: Gang) -> tuple[QuotaUsage, int]:
        after = usage.plus([(other.queue, other.leaving_charges, -1)])
        return after, sum(short.missing for short in after.shortages(queue, charges))

    on_them = (snapshot.gangs_on.get(snapshot.fleet.name_of(node), ()) for node in overfull)
    near = filter(None, map(snapshot.leavers.get, sorted(set(snapshot.unlocated).union(*on_them))))
    found = [other for other in near if not elsewhere(other)]
    usage = usage.plus((other.queue, other.leaving_charges, -1) for other in found)
    missing = sum(short.missing for short in usage.shortages(queue, charges))
    for other in snapshot.among(snapshot.leavers) if missing else ():
        if missing and other not in found and (after := without(other))[1] < missing:
            found.append(other)
            usage, missing = after
    return found
