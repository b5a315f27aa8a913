"""How a preemptor stands toward room that is held for others, or is being given up anyway."""

from collections.abc import Sequence
from math import inf

from msgspec.structs import replace

from ..model.values import Charges
from ..state.allocation import Footprint
from ..state.capacity import Load, with_footprints
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .candidates import Candidate, CandidateTable
from .policy import Preemptor
from .reclaim import policies_for, policies_that_justify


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
        # A reclaim must still be justified by the usage as it will really be.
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
    overfull, usage, found = capacity.overfull(load), capacity.quota, []

    def elsewhere(other: Gang) -> bool:
        leaving = (a.node for a in snapshot.located(other) if a.leaving)
        return overfull.isdisjoint(map(snapshot.node_ids.__getitem__, leaving))

    missing = sum(short.missing for short in usage.shortages(queue, charges))
    for other in sorted(snapshot.among(snapshot.leavers), key=elsewhere):
        after = with_footprints(usage, [Footprint(other.queue, (), other.leaving_charges)], -1)
        left = missing and sum(short.missing for short in after.shortages(queue, charges))
        if left < missing or not elsewhere(other):
            found.append(other)
            usage, missing = after, left
    return found
