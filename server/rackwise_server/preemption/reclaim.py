"""The policies that evict work of other queues. docs/preemption.md states their rules in full."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from ..model.objects import VictimRule
from ..model.reasons import Code
from ..model.values import PODS, Charges, FlavorResource, FrozenMap, add_into
from ..quota.tree import QueueNode
from ..quota.usage import DominantShare, QuotaUsage, Shortage
from ..state.capacity import with_footprints
from ..state.table import BOUND
from .candidates import Candidate, CandidateTable
from .policy import Excess, PreemptionPolicy, Preemptor, VictimFilter, priority_bar


def policies_for(preemptor: Preemptor) -> list[PreemptionPolicy]:
    """Every policy that the gang may evict under. A set of victims needs one of them."""
    queue, charges = preemptor.queue, preemptor.charges
    if preemptor.gang.never_preempts:
        return []
    if queue is None:
        return [PreemptionPolicy(preemptor)]
    reclaims = queue.spec.reclaim is not VictimRule.NEVER
    if not reclaims and queue.spec.within_queue is VictimRule.NEVER:
        return []
    if reclaims and preemptor.settings.fair_sharing:
        return [FairShare(preemptor)]
    if queue.spec.divided:
        return [HierarchicalReclaim(preemptor)]
    cohort = CohortReclaim(preemptor)
    if not queue.spec.while_borrowing and cohort.must_borrow_from_root():
        return []
    fits_share = all(amount <= queue.share.get(key, 0) for key, amount in charges.items())
    if reclaims and fits_share and cohort.admitted.borrows(queue, charges):
        return [cohort, ReclaimWithinNominal(preemptor)]
    return [cohort]


def policies_that_justify(
    preemptor: Preemptor, victims: CandidateTable, now: float
) -> Iterator[PreemptionPolicy]:
    """The policies under which these victims may go, whether it lacked room or only quota."""
    cases = [preemptor]
    if short := preemptor.capacity.shortages(preemptor.queue, preemptor.charges):
        cases.append(replace(preemptor, contested={shortage.key for shortage in short}))
    policies = [policy for case in cases for policy in policies_for(case)]
    policies += [
        FairShare(p.preemptor, spares_own=True) for p in policies if isinstance(p, FairShare)
    ]
    return (policy for policy in policies if policy.justifies(victims, now))


class _Reclaim(PreemptionPolicy):
    """Evicts from queues that borrow contested quota, for as long as they do."""

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        assert preemptor.queue
        self.queue, self.admitted = preemptor.queue, preemptor.usage_once_admitted()

    def borrows(self, other: QueueNode, usage: QuotaUsage) -> bool:
        """Whether it, and each ancestor below the common one, borrows something contested."""
        branch = other.branch(self.queue)
        return bool(branch) and all(usage.borrows(q, self.preemptor.contested) for q in branch)

    def may_reclaim(self, victim: Candidate, before: QuotaUsage, final: QuotaUsage) -> bool:
        return self.borrows(before.queues[victim.queue], before)

    def excesses(self, victim: Candidate, lowest: QuotaUsage) -> list[Excess]:
        usage = self.preemptor.running_usage
        branch = usage.queues[victim.queue].branch(self.queue)
        return [_borrowed(usage, above, self.preemptor.contested) for above in branch]


class CohortReclaim(_Reclaim):
    """In a pooled tree: the gang's branch stays within its share, or it may evict as it borrows."""

    def reclaim_filter(self, queue: QueueNode) -> VictimFilter | None:
        spec = self.queue.spec
        if spec.reclaim is VictimRule.NEVER or not self.borrows(
            queue, self.preemptor.running_usage
        ):
            return None
        if self.is_entitled(queue):
            return VictimFilter(spec.reclaim, Code.RECLAIM)
        if spec.while_borrowing:
            limit = spec.while_borrowing_max_priority
            return VictimFilter(VictimRule.LOWER_PRIORITY, Code.RECLAIM_WHILE_BORROWING, limit)
        return None

    def is_entitled(self, other: QueueNode) -> bool:
        """Whether the request fits the share of a queue on its own side of the other."""
        charges = self.preemptor.charges
        return any(not self.admitted.borrows(own, charges) for own in self.queue.branch(other))

    def must_borrow_from_root(self) -> bool:
        """Whether it asks for more than its queue's share, and no inner ancestor covers that."""
        return any(
            self.preemptor.charges[short.key] > self.queue.share.get(short.key, 0)
            and all(self.admitted.borrows(above, [short.key]) for above in self.queue.path[1:-1])
            for short in self.short
        )


class ReclaimWithinNominal(_Reclaim):
    """Any borrower may go, if the gang also evicts enough of its own queue to end within share."""

    needs_own_victims = True

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self.short = self.shortages(())

    def reclaim_filter(self, queue: QueueNode) -> VictimFilter | None:
        borrows = self.borrows(queue, self.preemptor.running_usage)
        return VictimFilter(self.queue.spec.reclaim, Code.RECLAIM) if borrows else None

    def shortages(self, victims: Sequence[Candidate]) -> list[Shortage]:
        """The usual ones, and also whatever its queue would borrow."""
        queue, charges = self.queue, self.preemptor.charges
        usage = with_footprints(self.preemptor.capacity.quota, victims, -1)
        return usage.shortages(queue, charges) + [
            Shortage(queue, key, excess)
            for key, amount in charges.items()
            if (excess := usage.load(queue, key) + amount - queue.share.get(key, 0)) > 0
        ]


class HierarchicalReclaim(_Reclaim):
    """In a divided tree: the gang fits the share of its own queue, or of a near ancestor."""

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self._entitled = any(map(self._covers, (self.queue, *self._near(self.queue))))

    def _near(self, queue: QueueNode) -> tuple[QueueNode, ...]:
        return queue.path[1:-1][: self.preemptor.settings.ancestor_reclaim_level]

    def _covers(self, queue: QueueNode) -> bool:
        keys = _with_share(queue, self.preemptor.charges)
        return bool(keys) and all(self.admitted.used(queue, k) <= queue.share[k] for k in keys)

    def reclaim_filter(self, queue: QueueNode) -> VictimFilter | None:
        usage = self.preemptor.running_usage
        over = any(usage.used(queue, key) > share for key, share in queue.share.items())
        if self._entitled and (over or any(k not in queue.share for k in _in_use(usage, queue))):
            return VictimFilter(self.queue.spec.reclaim, Code.RECLAIM)
        return None

    def may_reclaim(self, victim: Candidate, before: QuotaUsage, final: QuotaUsage) -> bool:
        if _cuts_guarantee(victim, final):
            return False
        queue = before.queues[victim.queue]
        near = self._near(queue)
        shares = _with_share(queue, victim.charges) + _with_share(
            self.queue, self.preemptor.charges
        )
        if not shares and not set(near).isdisjoint(self._near(self.queue)):
            return False  # It would only reclaim back.
        return all(
            any(before.used(above, key) > above.share[key] for key in keys)
            for above in (queue, *(other for other in near if other not in self.queue.path))
            if (keys := _with_share(above, victim.charges))
        )

    def excesses(self, victim: Candidate, lowest: QuotaUsage) -> list[Excess]:
        usage = self.preemptor.running_usage
        queue = usage.queues[victim.queue]
        return [
            _borrowed(usage, above, keys, floors=False)
            for above in (queue, *(q for q in self._near(queue) if q not in self.queue.path))
            if (keys := _with_share(above, victim.charges))
        ]

    def above_guarantee(self, queue: str) -> Charges:
        return _above_guarantee(self.admitted, queue)


class FairShare(_Reclaim):
    """The gang is within its share, or its side ends with less than the victim's side had."""

    own_victims_help = True

    def __init__(self, preemptor: Preemptor, *, spares_own: bool = False) -> None:
        """With `spares_own`, work that it could evict from its own queue counts as gone.

        Evicting that only to lower its share would be in vain, as it would start again at once.
        """
        super().__init__(preemptor)
        self.within_share = not self.admitted.borrows(self.queue, preemptor.contested)
        self._spares_own = spares_own

    def reclaim_filter(self, queue: QueueNode) -> VictimFilter | None:
        if not self.preemptor.running_usage.borrows(queue, self.preemptor.contested):
            return None
        code = Code.RECLAIM if self.within_share else Code.FAIR_SHARE
        return VictimFilter(self.queue.spec.reclaim, code)

    def sides(self, other: QueueNode) -> tuple[QueueNode, QueueNode]:
        """The ancestors of its own queue and of the other, just below their common one."""
        return self.queue.branch(other)[-1], other.branch(self.queue)[-1]

    def may_reclaim(self, victim: Candidate, before: QuotaUsage, final: QuotaUsage) -> bool:
        queue = before.queues[victim.queue]
        if not (branch := queue.branch(self.queue)) or _cuts_guarantee(victim, final):
            return False
        if not all(before.borrows(above, _in_use(before, above)) for above in branch):
            return False
        if self.within_share:
            return True
        mine, theirs = self.sides(queue)
        share, after = self._share(mine, final), before.plus([(queue.name, victim.charges, -1)])
        return share < before.dominant_share(theirs) or share <= after.dominant_share(theirs)

    def _share(self, mine: QueueNode, final: QuotaUsage) -> DominantShare:
        if self._spares_own:
            least = self._own_least_use.items()
            spared = {key: max(0, final.used(self.queue, key) - n) for key, n in least}
            final = final.plus([(self.queue.name, spared, -1)])
        return final.dominant_share(mine)

    @cached_property
    def _own_least_use(self) -> Charges:
        """What its queue would use with it admitted, and all that it outranks there gone."""
        gang, outranked = self.preemptor.gang, dict[FlavorResource, int]()
        bar = priority_bar(self.queue.spec.within_queue, gang.priority)
        for other in (other for shard in self.preemptor.running for other in shard.values()):
            if other.queue == gang.queue and other.priority < bar and not other.protected:
                add_into(outranked, other.charges)
        return {key: self.admitted.used(self.queue, key) - n for key, n in outranked.items()}

    def excesses(self, victim: Candidate, lowest: QuotaUsage) -> list[Excess]:
        usage = self.preemptor.running_usage
        branch = usage.queues[victim.queue].branch(self.queue)
        found = [_borrowed(usage, above, _in_use(usage, above)) for above in branch]
        if branch and not self.within_share:
            share = self._share(self.sides(branch[0])[0], lowest)
            found.append(_above_share(usage, found[-1], share, victim.charges))
        return found

    def above_guarantee(self, queue: str) -> Charges:
        return _above_guarantee(self.admitted, queue)


def _above_share(
    usage: QuotaUsage, borrowed: Excess, share: DominantShare, charges: Charges
) -> Excess:
    """How much a side may lose before a victim with these charges finds it below the share."""
    side, amounts = borrowed.queue, {}
    for key, excess in borrowed.amounts.items():
        others = {k: n for k, n in borrowed.amounts.items() if k[1] != key[1]}
        # An equal share is not enough if the victim is sure to lower it.
        lowers = key in charges and not side.reserving and len(borrowed.amounts) == len(others) + 1
        alone = usage.plus([(side.name, others, -1)])
        is_below = partial(_falls_below, alone, side, key, share, lowers)
        if amount := bisect_left(range(min(excess, BOUND) + 1), True, key=is_below):
            amounts[key] = amount if amount <= min(excess, BOUND) else usage.load(side, key) + 1
    return Excess(side, FrozenMap(amounts))


def _falls_below(
    usage: QuotaUsage,
    side: QueueNode,
    key: FlavorResource,
    share: DominantShare,
    strict: bool,
    lost: int,
) -> bool:
    left = usage.plus([(side.name, {key: lost}, -1)]).dominant_share(side)
    return left <= share if strict else left < share


def _borrowed(
    usage: QuotaUsage, queue: QueueNode, keys: Iterable[FlavorResource], *, floors: bool = True
) -> Excess:
    use = usage.load if floors else usage.used
    over = ((key, use(queue, key) - queue.share.get(key, 0)) for key in sorted(keys))
    return Excess(queue, FrozenMap({key: amount for key, amount in over if amount > 0}), floors)


def _above_guarantee(usage: QuotaUsage, name: str) -> Charges:
    queue = usage.queues[name]
    return {key: max(0, usage.used(queue, key) - n) for key, n in sorted(queue.guarantee.items())}


def _with_share(queue: QueueNode, keys: Iterable[FlavorResource]) -> list[FlavorResource]:
    return [key for key in keys if key in queue.share]


def _in_use(usage: QuotaUsage, queue: QueueNode) -> set[FlavorResource]:
    """What the queue uses, apart from the count of pods and the resources that are unlimited."""
    used = usage.keys_used(queue) - {("", PODS)}
    if any(leaf.spec.unlimited_prefixes for leaf in queue.leaves()):
        return {key for key in used if key in queue.root.share}
    return used


def _cuts_guarantee(victim: Candidate, final: QuotaUsage) -> bool:
    queue = final.queues[victim.queue]
    return any(final.used(queue, k) < n for k, n in queue.guarantee.items() if k in victim.charges)
