"""Whom a waiting gang may evict.

A policy is one ground for evicting. It says which work is open to the gang, whether a set of
victims may go together, and what quota would still be short after that. Any part of an allowed
set is allowed too (but see `own_victims_help`), so a search may drop a set as soon as it is not.

The preemptor's side is judged with every hold in place. A victim's side is judged on running work
alone, so that a queue is never called a borrower for what it only waits for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from math import inf

import numpy as np
from msgspec import Struct

from ..model.objects import Policy, VictimRule
from ..model.reasons import Code, Reason
from ..model.values import Charges, FlavorResource, FrozenMap, Mask
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage, Shortage
from ..state.allocation import Allocation, total_charges
from ..state.capacity import Capacity, with_footprints
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .budgets import exceeded, under_way
from .candidates import Candidate, CandidateTable, pod_candidates, surplus

_ANY_PRIORITY = 2**40


def priority_bar(rule: VictimRule, priority: int) -> float:
    """The priority below which a rule may let a gang of this priority evict."""
    if rule is VictimRule.NEVER or rule is VictimRule.ANY:
        return inf if rule is VictimRule.ANY else -inf
    return priority + (rule is VictimRule.LOWER_OR_NEWER_EQUAL_PRIORITY)


def outranks_anyone(queue: QueueNode | None, priority: int, lowest: float) -> bool:
    """Whether a queue's rules could let a gang evict, given the lowest priority that runs."""
    rule = max(queue.spec.within_queue, queue.spec.reclaim) if queue else VictimRule.LOWER_PRIORITY
    return lowest < priority_bar(rule, priority)


class Preemptor(Struct, frozen=True):
    """A gang that wants victims, and the state that it is judged by."""

    gang: Gang
    queue: QueueNode | None
    charges: Charges
    contested: Collection[FlavorResource]
    """The quota that it lacks, or all that it asks for if it lacks room on the nodes."""
    settings: Policy
    capacity: Capacity
    """With the pods that are leaving gone, and the holds that stand in place."""
    running_usage: QuotaUsage
    protected: Container[str] = ()
    """Workloads that this gang may not evict, whatever the policy says."""
    disruptions: Sequence[tuple[Gang, Sequence[Allocation]]] = ()
    """The evictions that have been ordered, and that their budgets have yet to count."""
    running: Sequence[Mapping[str, Gang]] = ()

    @classmethod
    def of(
        cls, snapshot: Snapshot, gang: Gang, charges: Charges, ignored_holds: Sequence[Gang] = ()
    ) -> Preemptor:
        passed = snapshot.backfill.passed if snapshot.backfill else ()
        holders = {holder.name: holder for holder in (*ignored_holds, *passed)}
        capacity = snapshot.projected.without([holder.held for holder in holders.values()])
        queue, usage = snapshot.queue_of(gang), snapshot.usage()
        others = (), under_way(snapshot), snapshot.running
        return cls(gang, queue, charges, charges, snapshot.policy, capacity, usage, *others)

    def usage_once_admitted(self, victims: Sequence[Candidate] = ()) -> QuotaUsage:
        usage = with_footprints(self.capacity.quota, victims, -1)
        return usage.plus([(self.gang.queue, self.charges, 1)])


class VictimFilter(Struct, frozen=True):
    """Which work of one queue is open to the preemptor, and the reason that its victims get."""

    rule: VictimRule
    code: Code
    max_priority: int | None = None


class Excess(Struct, frozen=True):
    """How far a queue is over a line. A victim may go only while some of one amount is left."""

    queue: QueueNode
    amounts: FrozenMap[FlavorResource, int]
    floors: bool = True
    """Whether what its children's floors keep idle counts as used."""


class PreemptionPolicy:
    """Evicts by priority, within the preemptor's own queue. Subclasses add other queues."""

    own_victims_help = False
    """Victims in its own queue can justify others, so part of an allowed set may not be allowed."""
    needs_own_victims = False

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor = preemptor
        self.short = preemptor.capacity.shortages(preemptor.queue, preemptor.charges)
        """The quota that is short before anyone is evicted."""
        self._surplus: dict[Gang, tuple[int, dict[str, int]]] = {}

    def reclaim_filter(self, queue: QueueNode) -> VictimFilter | None:
        """Which work of another queue in its tree is open to it."""
        return None

    def may_reclaim(self, victim: Candidate, before: QuotaUsage, final: QuotaUsage) -> bool:
        """Whether another queue's victim may go, given the usage just `before`, and at the end."""
        return False

    def excesses(self, victim: Candidate, lowest: QuotaUsage) -> list[Excess]:
        """What `may_reclaim` implies, for a solver. The final usage is no lower than `lowest`."""
        return []

    def above_guarantee(self, queue: str) -> Charges:
        """The most that another queue may lose, of the resources that have such a limit."""
        return {}

    def victim_filter(self, queue_key: str) -> VictimFilter | None:
        own = self.preemptor.queue
        if queue_key == self.preemptor.gang.queue_key:
            rule = own.spec.within_queue if own else VictimRule.LOWER_PRIORITY
            return VictimFilter(rule, Code.PRIORITY)
        other = self.preemptor.running_usage.queues.get(queue_key)
        if not own or not other or other.root is not own.root or other.spec.unreclaimable:
            return None
        return self.reclaim_filter(other)

    def candidates(self, table: CandidateTable, now: float) -> Mask:
        """Those that it could evict, each taken alone."""
        gang, rows = self.preemptor.gang, table.rows
        below = np.full(len(table.queues), -_ANY_PRIORITY)
        newer = np.zeros(len(table.queues), np.bool_)
        for queue_key, number in table.queues.items():
            if (opened := self.victim_filter(queue_key)) and opened.rule is not VictimRule.NEVER:
                below[number] = _ANY_PRIORITY if opened.rule is VictimRule.ANY else gang.priority
                if opened.max_priority is not None:
                    below[number] = min(below[number], opened.max_priority + 1)
                newer[number] = opened.rule is VictimRule.LOWER_OR_NEWER_EQUAL_PRIORITY
        queues, priorities = rows["queue"], rows["priority"]
        mask: Mask = priorities < below[queues]
        if newer.any():
            mask |= newer[queues] & (priorities == gang.priority) & (rows["created"] > gang.created)
        foreign = queues != table.queues.get(gang.queue_key, -1)
        if (foreign & mask).any():
            mask &= ~foreign | self.holds_contested(table)
        mask &= (rows["safe_until"] <= now) & (rows["gang"] != table.gangs.get(gang.name, -1))
        return mask & ~table.named(self.preemptor.protected) if self.preemptor.protected else mask

    def holds_contested(self, table: CandidateTable) -> Mask:
        held: Mask = np.logical_or.reduce([table.charged(k) > 0 for k in self.preemptor.contested])
        return held

    def justifies(self, table: CandidateTable, now: float) -> bool:
        """Whether all of the table may go together, and the preemptor then has its quota."""
        victims, each_may_go = list(table.candidates), self.candidates(table, now).all()
        return bool(each_may_go) and self.allows(victims) and not self.shortages(victims)

    def is_foreign(self, victim: Candidate) -> bool:
        return victim.queue != self.preemptor.gang.queue

    def shortages(self, victims: Sequence[Candidate]) -> list[Shortage]:
        """The quota that is still short with these victims gone."""
        if not self.short:
            return []
        usage = with_footprints(self.preemptor.capacity.quota, victims, -1)
        return usage.shortages(self.preemptor.queue, self.preemptor.charges)

    def surplus(self, gang: Gang) -> tuple[int, dict[str, int]]:
        if gang not in self._surplus:
            self._surplus[gang] = surplus(gang)
        return self._surplus[gang]

    def allows(self, victims: Sequence[Candidate]) -> bool:
        """Whether these may go together: minimums and budgets hold, and reclaims have grounds."""
        if guarded := [(v.gang, v.allocations) for v in victims if v.gang.spec.budgets]:
            broken = exceeded([*guarded, *self.preemptor.disruptions])
            if any(budget.name in broken for gang, _ in guarded for budget in gang.spec.budgets):
                return False
        shed = Counter((v.gang, v.allocations[0].pod_set) for v in victims if not v.whole)
        totals: Counter[Gang] = Counter()
        for (gang, pod_set), count in shed.items():
            totals[gang] += count
            spare, by_set = self.surplus(gang)
            if totals[gang] > spare or count > by_set[pod_set]:
                return False
        foreign = [victim for victim in victims if self.is_foreign(victim)]
        return not foreign or self._has_order(foreign, victims)

    def _has_order(self, foreign: list[Candidate], victims: Sequence[Candidate]) -> bool:
        """Whether there is an order in which `may_reclaim` holds for each foreign victim.

        The order is found backwards, from all of them gone. Putting a victim back only adds to
        what its queue uses, so any victim that could have been the last to go is a safe choice.
        """
        usage = with_footprints(self.preemptor.running_usage, victims, -1)
        final = self.preemptor.usage_once_admitted(victims)
        kinds: dict[object, list[Candidate]] = {}
        for v in foreign:
            kinds.setdefault(v if v.whole and v.overlaps else (v.queue, v.charges), []).append(v)
        left = list(kinds.values())
        while left:
            stuck, restored = [], []
            for alike in left:
                before = usage.plus([(alike[0].queue, self.core_charges(alike[0]), 1)])
                if self.may_reclaim(alike[0], before, final):
                    restored += alike
                else:
                    stuck.append(alike)
            if not restored:
                return False
            left = stuck
            usage = with_footprints(usage, restored, 1) if left else usage
        return True

    def core_charges(self, victim: Candidate) -> Charges:
        """Its charges less those of its surplus pods, which count as having gone first."""
        if not (victim.whole and victim.overlaps):
            return victim.charges
        spare, by_set = self.surplus(victim.gang)
        left = dict(by_set)
        extra: list[Allocation] = []
        for pod in pod_candidates(victim.gang, victim.allocations, by_set):
            if len(extra) < spare and left[pod.allocations[0].pod_set] > 0:
                left[pod.allocations[0].pod_set] -= 1
                extra += pod.allocations
        gone = total_charges(extra)
        return {key: amount - gone.get(key, 0) for key, amount in victim.charges.items()}

    def reason(self, victim: Gang) -> Reason:
        gang, opened = self.preemptor.gang, self.victim_filter(victim.queue_key)
        assert opened
        mine, theirs = f"queue {gang.queue}", f"queue {victim.queue}"
        outranked = f"its priority is {victim.priority} against {gang.priority}"
        newer = ", and it is newer" if victim.priority == gang.priority else ""
        ground = {
            Code.PRIORITY: outranked + newer,
            Code.RECLAIM: f"{theirs} is above its share, and {mine} is taking its own back",
            Code.RECLAIM_WHILE_BORROWING: f"{theirs} is above its share, and {outranked}",
            Code.FAIR_SHARE: f"{theirs} has more than its fair share beside {mine}",
        }[opened.code]
        return Reason(opened.code, ground)


class OwnPods(PreemptionPolicy):
    """A waiting pod evicts a lower-priority pod of its own workload, if the minimums still hold."""

    def __init__(self, preemptor: Preemptor, arriving: str) -> None:
        super().__init__(preemptor)
        self._surplus[preemptor.gang] = surplus(preemptor.gang, arriving)

    def pods_below(self, priority: int) -> list[Candidate]:
        gang = self.preemptor.gang
        lower = [a for a in gang.staying() if a.pod and a.pod.priority < priority]
        return [] if gang.protected else list(pod_candidates(gang, lower, self.surplus(gang)[1]))

    def candidates(self, table: CandidateTable, now: float) -> Mask:
        mask: Mask = table.rows["safe_until"] <= now
        return mask

    def reason(self, victim: Gang) -> Reason:
        return Reason(Code.OWN_POD, "a pod of its own with a higher priority is waiting")


class Move(PreemptionPolicy):
    """Whole gangs of any priority or queue. They start again elsewhere, so they free no quota."""

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self.short = []

    def candidates(self, table: CandidateTable, now: float) -> Mask:
        others = table.rows["gang"] != table.gangs.get(self.preemptor.gang.name, -1)
        mask: Mask = others & table.rows["whole"] & (table.rows["safe_until"] <= now)
        return mask

    def is_foreign(self, victim: Candidate) -> bool:
        return False


class WaitForCompletion(PreemptionPolicy):
    """Allows anything and ignores quota, to find where the least running work must end."""

    def __init__(self, preemptor: Preemptor) -> None:
        super().__init__(preemptor)
        self.short = []

    def candidates(self, table: CandidateTable, now: float) -> Mask:
        mask: Mask = table.rows["gang"] != table.gangs.get(self.preemptor.gang.name, -1)
        return mask

    def allows(self, victims: Sequence[Candidate]) -> bool:
        return True
