"""Whom a waiting gang may evict.

A Law is one ground for evicting. It says which queues' work is open to the gang, whether a set of
units may go together, and what quota would still be short after that. Any part of a permitted
set is permitted too (but see `own_work_counts`), so a search may drop a set as soon as it is not.

The gang's own side is weighed with every hold in place. A victim's side is weighed on running work
alone, so that a queue is never called a borrower for what it only waits for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..model.objects import Policy, VictimRule
from ..model.reasons import Code, Reason
from ..model.values import Charges, FlavorResource, Mask
from ..quota.tree import QueueNode, QueueTree
from ..quota.usage import QuotaUsage, Shortage
from ..state.gang import Allocation, Gang, total_charges
from .candidates import Candidate, CandidateTable, pod_units, queue_key, surplus


@dataclass(frozen=True, slots=True)
class Preemptor:
    """What the gang wants, and the books that it is judged by."""

    gang: Gang
    account: QueueNode | None
    charges: Charges
    disputed: Collection[FlavorResource]
    accounts: QueueTree
    policy: Policy
    mine: QuotaUsage
    theirs: QuotaUsage


@dataclass(frozen=True, slots=True)
class VictimFilter:
    """Which work of one queue is open to the gang."""

    rule: VictimRule
    code: Code
    max_priority: int | None = None


class PreemptionPolicy:
    """By priority, within the gang's own queue. Subclasses add grounds for other queues."""

    own_work_counts = False
    """Evicting its own queue's work makes its claim on others better, so parts may be unlawful."""
    needs_own_victims = False

    def __init__(self, claim: Preemptor) -> None:
        self.claim = claim
        self.short = claim.mine.shortages(claim.account, claim.charges) if claim.account else []
        self._surplus: dict[Gang, tuple[int, dict[str, int]]] = {}

    def foreign_terms(self, victim: QueueNode) -> VictimFilter | None:
        return None

    def may_go(
        self, victim: QueueNode, before: QuotaUsage, unit: Candidate, final: QuotaUsage
    ) -> bool:
        """Whether the unit may go when the books are `before`, and will end as `final`."""
        return False

    def terms(self, queue: str) -> VictimFilter | None:
        account = self.claim.account
        if queue == queue_key(self.claim.gang):
            rule = account.queue.within_queue if account else VictimRule.LOWER_PRIORITY
            return VictimFilter(rule, Code.PRIORITY)
        victim = self.claim.accounts.get(queue)
        if not account or not victim or victim.root is not account.root:
            return None
        return None if victim.queue.unreclaimable else self.foreign_terms(victim)

    def reaches_anyone(self) -> bool:
        account = self.claim.account
        return not account or {account.queue.within_queue, account.queue.reclaim} != {
            VictimRule.NEVER
        }

    def eligible(self, table: CandidateTable, now: float) -> Mask:
        gang, rows = self.claim.gang, table.rows
        below, newer = np.full(len(table.queues), -(2**40)), np.zeros(len(table.queues), np.bool_)
        for queue, number in table.queues.items():
            if (terms := self.terms(queue)) and terms.rule is not VictimRule.NEVER:
                below[number] = 2**40 if terms.rule is VictimRule.ANY else gang.priority
                if terms.max_priority is not None:
                    below[number] = min(below[number], terms.max_priority + 1)
                newer[number] = terms.rule is VictimRule.LOWER_OR_NEWER_EQUAL_PRIORITY
        queues, priorities = rows["queue"], rows["priority"]
        mask: Mask = priorities < below[queues]
        if newer.any():
            mask |= newer[queues] & (priorities == gang.priority) & (rows["created"] > gang.created)
        foreign = queues != table.queues.get(queue_key(gang), -1)
        if (foreign & mask).any():
            holds = np.logical_or.reduce([table.charged(pool) > 0 for pool in self.claim.disputed])
            mask &= ~foreign | holds
        mask &= (rows["safe_until"] <= now) & (rows["gang"] != table.number_of(gang))
        return mask

    def allows(self, table: CandidateTable, now: float) -> bool:
        """Whether all these units may go together, and the gang then has its quota."""
        units = list(table.units)
        return bool(self.eligible(table, now).all()) and (
            self.permits(units) and not self.shortages(units)
        )

    def is_foreign(self, unit: Candidate) -> bool:
        return unit.gang.queue != self.claim.gang.queue

    def without(self, ledger: QuotaUsage, units: Iterable[Candidate]) -> QuotaUsage:
        kinds = Counter((unit.gang.queue, unit.charges) for unit in units)
        accounts = self.claim.accounts
        return ledger.plus((accounts[q], c, -n) for (q, c), n in kinds.items() if q in accounts)

    def shortages(self, units: Sequence[Candidate]) -> list[Shortage]:
        claim = self.claim
        if not self.short or not claim.account:
            return []
        return self.without(claim.mine, units).shortages(claim.account, claim.charges)

    def surplus(self, gang: Gang) -> tuple[int, dict[str, int]]:
        if gang not in self._surplus:
            self._surplus[gang] = surplus(gang)
        return self._surplus[gang]

    def permits(self, units: Sequence[Candidate]) -> bool:
        shed = Counter((unit.gang, unit.seats[0].pod_set) for unit in units if not unit.whole)
        totals: Counter[Gang] = Counter()
        for (gang, pod_set), count in shed.items():
            totals[gang] += count
            spare, by_set = self.surplus(gang)
            if totals[gang] > spare or count > by_set[pod_set]:
                return False
        foreign = [unit for unit in units if self.is_foreign(unit)]
        return not foreign or self._has_order(foreign, units)

    def _has_order(self, foreign: list[Candidate], units: Sequence[Candidate]) -> bool:
        """Whether they can go one by one, each lawfully.

        The order is found backwards. Putting a unit back only adds to what its queue uses, so any
        unit that could have been the last to go is a safe choice.
        """
        claim = self.claim
        assert claim.account
        ledger = self.without(claim.theirs, units)
        final = self.without(claim.mine, units).plus([(claim.account, claim.charges, 1)])
        kinds: dict[object, list[Candidate]] = {}
        for unit in foreign:
            key = unit if unit.whole and unit.alternative else (unit.gang.queue, unit.charges)
            kinds.setdefault(key, []).append(unit)
        left = list(kinds.values())
        while left:
            stuck, restored = [], []
            for alike in left:
                unit, victim = alike[0], claim.accounts[alike[0].gang.queue]
                before = ledger.plus([(victim, self._core(unit), 1)])
                if self.may_go(victim, before, unit, final):
                    restored.append((victim, unit.charges, len(alike)))
                else:
                    stuck.append(alike)
            if not restored:
                return False
            left = stuck
            ledger = ledger.plus(restored) if left else ledger
        return True

    def _core(self, unit: Candidate) -> Charges:
        """A gang's surplus counts as gone before the rest of it."""
        if not (unit.whole and unit.alternative):
            return unit.charges
        spare, by_set = self.surplus(unit.gang)
        left = dict(by_set)
        extra: list[Allocation] = []
        for pod in pod_units(unit.gang, unit.seats, by_set):
            if len(extra) < spare and left[pod.seats[0].pod_set] > 0:
                left[pod.seats[0].pod_set] -= 1
                extra += pod.seats
        gone = total_charges(extra)
        return {pool: amount - gone.get(pool, 0) for pool, amount in unit.charges.items()}

    def reason(self, unit: Candidate) -> Reason:
        gang, victim = self.claim.gang, unit.gang
        terms = self.terms(queue_key(victim))
        assert terms
        mine, theirs = f"queue {gang.queue}", f"queue {victim.queue}"
        ground = {
            Code.PRIORITY: f"its priority is {victim.priority} against {gang.priority}"
            + (", and it is newer" if victim.priority == gang.priority else ""),
            Code.RECLAIM: f"{theirs} is above its share, and {mine} is taking its own back",
            Code.RECLAIM_WHILE_BORROWING: f"{theirs} is above its share, and its priority is "
            f"{victim.priority} against {gang.priority}",
            Code.FAIR_SHARE: f"{theirs} has more than its fair share beside {mine}",
        }[terms.code]
        return Reason(terms.code, ground)


class OwnPods(PreemptionPolicy):
    """A waiting pod displaces a lesser pod of its own workload, if the minimums still hold."""

    def __init__(self, claim: Preemptor, arriving: str) -> None:
        super().__init__(claim)
        self._surplus[claim.gang] = surplus(claim.gang, arriving)

    def units(self, priority: int) -> list[Candidate]:
        gang = self.claim.gang
        seats = [s for s in gang.seats if s.pod and not s.leaving and s.pod.priority < priority]
        return [] if gang.protected else list(pod_units(gang, seats, self.surplus(gang)[1]))

    def eligible(self, table: CandidateTable, now: float) -> Mask:
        mask: Mask = table.rows["safe_until"] <= now
        return mask

    def reason(self, unit: Candidate) -> Reason:
        return Reason(Code.OWN_POD, "a pod of its own with a higher priority is waiting")


class WaitForCompletion(PreemptionPolicy):
    """Evicts nobody: it finds the room that the least running work must end to free."""

    def __init__(self, claim: Preemptor) -> None:
        super().__init__(claim)
        self.short = []

    def eligible(self, table: CandidateTable, now: float) -> Mask:
        mask: Mask = table.rows["gang"] != table.number_of(self.claim.gang)
        return mask

    def permits(self, units: Sequence[Candidate]) -> bool:
        return True
