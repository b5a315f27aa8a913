"""The grounds for evicting work of other queues. docs/preemption.md states them in full."""

from collections.abc import Iterable, Sequence

from ..model.objects import VictimRule
from ..model.reasons import Code
from ..model.values import PODS, FlavorResource
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage, Shortage
from .candidates import Candidate
from .policy import PreemptionPolicy, Preemptor, VictimFilter


def policies_for(claim: Preemptor) -> list[PreemptionPolicy]:
    """Every ground that the gang has. A set of victims needs one of them."""
    account = claim.account
    if claim.gang.never_preempts:
        return []
    if account is None:
        return [PreemptionPolicy(claim)]
    reclaims = account.queue.reclaim is not VictimRule.NEVER
    if reclaims and claim.policy.fair_sharing:
        return [FairShare(claim)]
    if account.queue.divided:
        return [HierarchicalReclaim(claim)]
    first = CohortReclaim(claim)
    if not account.queue.while_borrowing and _must_borrow_widely(claim, first.short):
        return []
    fits_share = all(n <= account.share.get(pool, 0) for pool, n in claim.charges.items())
    if reclaims and fits_share and first.admitted.borrows(account, claim.charges):
        return [first, ReclaimWithinNominal(claim)]
    return [first]


def _must_borrow_widely(claim: Preemptor, short: Iterable[Shortage]) -> bool:
    """Whether it asks for more than its queue's share, and no inner parent covers that."""
    assert claim.account
    queue, *parents = claim.account.lineage
    admitted = claim.mine.plus([(queue, claim.charges, 1)])
    return any(
        claim.charges[s.pool] > queue.share.get(s.pool, 0)
        and all(admitted.borrows(parent, [s.pool]) for parent in parents[:-1])
        for s in short
    )


class _Reclaim(PreemptionPolicy):
    def __init__(self, claim: Preemptor) -> None:
        super().__init__(claim)
        assert claim.account
        self.account = claim.account
        self.admitted = claim.mine.plus([(claim.account, claim.charges, 1)])

    def borrows(self, victim: QueueNode, ledger: QuotaUsage) -> bool:
        """Whether it and each parent below the shared one are above their share in dispute."""
        branch = victim.branch(self.account)
        return bool(branch) and all(ledger.borrows(a, self.claim.disputed) for a in branch)

    def may_go(
        self, victim: QueueNode, before: QuotaUsage, unit: Candidate, final: QuotaUsage
    ) -> bool:
        return self.borrows(victim, before)


class CohortReclaim(_Reclaim):
    """The gang may end up borrowing. So it needs a branch within its share, or the priority."""

    def foreign_terms(self, victim: QueueNode) -> VictimFilter | None:
        queue, charges = self.account.queue, self.claim.charges
        if queue.reclaim is VictimRule.NEVER or not self.borrows(victim, self.claim.theirs):
            return None
        if any(not self.admitted.borrows(a, charges) for a in self.account.branch(victim)):
            return VictimFilter(queue.reclaim, Code.RECLAIM)
        if queue.while_borrowing:
            limit = queue.while_borrowing_max_priority
            return VictimFilter(VictimRule.LOWER_PRIORITY, Code.RECLAIM_WHILE_BORROWING, limit)
        return None


class ReclaimWithinNominal(_Reclaim):
    """Any borrower may go, if the gang also evicts enough of its own queue to end within share."""

    needs_own_victims = True

    def __init__(self, claim: Preemptor) -> None:
        super().__init__(claim)
        self.short += self._excess(claim.mine)

    def foreign_terms(self, victim: QueueNode) -> VictimFilter | None:
        borrows = self.borrows(victim, self.claim.theirs)
        return VictimFilter(self.account.queue.reclaim, Code.RECLAIM) if borrows else None

    def shortages(self, units: Sequence[Candidate]) -> list[Shortage]:
        ledger = self.without(self.claim.mine, units)
        return ledger.shortages(self.account, self.claim.charges) + self._excess(ledger)

    def _excess(self, ledger: QuotaUsage) -> list[Shortage]:
        account = self.account
        return [
            Shortage(account, pool, excess)
            for pool, amount in self.claim.charges.items()
            if (excess := ledger.load(account, pool) + amount - account.share.get(pool, 0)) > 0
        ]


class HierarchicalReclaim(_Reclaim):
    """In a divided tree: the gang fits its own or a near ancestor's share."""

    def __init__(self, claim: Preemptor) -> None:
        super().__init__(claim)
        self._entitled = any(map(self._covers, (self.account, *self._near(self.account))))

    def _near(self, account: QueueNode) -> tuple[QueueNode, ...]:
        return account.lineage[1:-1][: self.claim.policy.ancestor_reclaim_level]

    def _covers(self, account: QueueNode) -> bool:
        named = _named(account, self.claim.charges)
        return bool(named) and all(
            self.admitted.used(account, p) <= account.share[p] for p in named
        )

    def foreign_terms(self, victim: QueueNode) -> VictimFilter | None:
        ledger = self.claim.theirs
        over = any(ledger.used(victim, pool) > share for pool, share in victim.share.items())
        unshared = any(pool not in victim.share for pool in _real(ledger.pools_used(victim)))
        if self._entitled and (over or unshared):
            return VictimFilter(self.account.queue.reclaim, Code.RECLAIM)
        return None

    def may_go(
        self, victim: QueueNode, before: QuotaUsage, unit: Candidate, final: QuotaUsage
    ) -> bool:
        if _cuts_guarantee(victim, unit, final):
            return False
        near = self._near(victim)
        shareless = not _named(victim, unit.charges) and not _named(
            self.account, self.claim.charges
        )
        if shareless and not set(near).isdisjoint(self._near(self.account)):
            return False  # It would only reclaim back.
        return all(
            any(before.used(account, pool) > account.share[pool] for pool in named)
            for account in (victim, *(a for a in near if a not in self.account.lineage))
            if (named := _named(account, unit.charges))
        )


class FairShare(_Reclaim):
    """The gang is within its share, or its side ends with less than the victim's side had."""

    own_work_counts = True

    def __init__(self, claim: Preemptor) -> None:
        super().__init__(claim)
        self.within_share = not self.admitted.borrows(self.account, claim.disputed)

    def foreign_terms(self, victim: QueueNode) -> VictimFilter | None:
        if not self.claim.theirs.borrows(victim, self.claim.disputed):
            return None
        code = Code.RECLAIM if self.within_share else Code.FAIR_SHARE
        return VictimFilter(self.account.queue.reclaim, code)

    def sides(self, victim: QueueNode) -> tuple[QueueNode, QueueNode]:
        """The gang's and the victim's ancestors just below the one that they share."""
        return self.account.branch(victim)[-1], victim.branch(self.account)[-1]

    def may_go(
        self, victim: QueueNode, before: QuotaUsage, unit: Candidate, final: QuotaUsage
    ) -> bool:
        branch = victim.branch(self.account)
        if not branch or _cuts_guarantee(victim, unit, final):
            return False
        if not all(before.borrows(a, _real(before.pools_used(a))) for a in branch):
            return False
        if self.within_share:
            return True
        mine, theirs = self.sides(victim)
        share, after = final.dominant_share(mine), before.plus([(victim, unit.charges, -1)])
        return share < before.dominant_share(theirs) or share <= after.dominant_share(theirs)


def _named(account: QueueNode, pools: Iterable[FlavorResource]) -> list[FlavorResource]:
    return [pool for pool in pools if pool in account.share]


def _real(pools: Iterable[FlavorResource]) -> list[FlavorResource]:
    return [pool for pool in pools if pool != ("", PODS)]


def _cuts_guarantee(victim: QueueNode, unit: Candidate, final: QuotaUsage) -> bool:
    return any(final.used(victim, p) < n for p, n in victim.guarantee.items() if p in unit.charges)
