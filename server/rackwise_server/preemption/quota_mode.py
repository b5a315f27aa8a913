"""What it would take to get a flavor's quota, by which a queue's flavors are ranked.

This is Kueue's ranking. Each resource is judged alone, by the victims that are next in line for it
and not by the least harmful ones. So a gang takes the flavor that it would under Kueue, and the
search for least harm then applies within that flavor.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum

import numpy as np
from msgspec.structs import replace

from ..model.values import FlavorResource, Mask
from ..placement.budget import Budget
from ..quota.usage import QuotaUsage
from ..state.capacity import with_footprints
from .candidates import Candidate, CandidateTable
from .fair_order import in_fair_order
from .policy import PreemptionPolicy, Preemptor
from .reclaim import CohortReclaim, FairShare, ReclaimWithinNominal, policies_for


class QuotaMode(IntEnum):
    """The mildest first."""

    FITS = 0
    RECLAIMS = 1
    """Only borrowers are evicted."""
    PREEMPTS = 2
    """Work of its own queue is."""
    NO_VICTIMS = 3
    """Those next in line are not enough."""

    @classmethod
    def of(cls, victims: Iterable[Candidate], queue: str) -> "QuotaMode":
        modes = (cls.PREEMPTS if victim.queue == queue else cls.RECLAIMS for victim in victims)
        return max(modes, default=cls.FITS)


def quota_mode(
    whole: Preemptor, key: FlavorResource, table: CandidateTable, now: float, budget: Budget
) -> tuple[QuotaMode, int]:
    """The mode for one resource of a gang in a pooled tree, and its borrowing level afterwards."""
    preemptor = replace(whole, charges={key: whole.charges[key]}, contested={key})
    queue, usage, mode = preemptor.queue, preemptor.capacity.quota, QuotaMode.FITS
    assert queue
    if usage.shortages(queue, preemptor.charges):
        mode = QuotaMode.NO_VICTIMS
        for policy, line in _lines(preemptor, key, table, now, budget):
            if victims := _first_enough(policy, line, budget):
                mode, usage = QuotaMode.of(victims, queue.name), with_footprints(usage, victims, -1)
                break
    return mode, usage.borrowing_level(queue, preemptor.charges)


def _lines(
    preemptor: Preemptor, key: FlavorResource, table: CandidateTable, now: float, budget: Budget
) -> Iterator[tuple[PreemptionPolicy, Iterator[Candidate]]]:
    """Each policy in the order that it is tried, with its candidates in the order that they go."""
    rows, queue, policies = table.rows, preemptor.queue, policies_for(preemptor)
    assert queue
    own = rows["queue"] == table.queues.get(queue.name, -1)
    holds_it = (table.charged(key) > 0) & (rows["whole"] | ~rows["overlaps"])
    entitled: Mask = np.zeros(len(own), np.bool_)
    if policies and isinstance(cohort := policies[0], CohortReclaim):
        queues = preemptor.running_usage.queues
        by_queue = [name in queues and cohort.is_entitled(queues[name]) for name in table.queues]
        entitled = np.array(by_queue, np.bool_)[rows["queue"]] & holds_it
        entitled &= cohort.candidates(table, now)
        if not queue.spec.while_borrowing:
            if preemptor.capacity.quota.load(queue, key) >= queue.share.get(key, 0):
                policies = policies[:1]
            elif not entitled.any():
                policies = policies[::-1]
    budget.spend(50 + len(own) // 20)
    order = np.lexsort((-rows["started"], rows["priority"], ~entitled, own))
    for policy in policies:
        numbers = order[(policy.candidates(table, now) & holds_it)[order]].tolist()
        if isinstance(policy, FairShare):
            numbers = in_fair_order(table, policy, numbers, budget)
        yield policy, map(table.candidates.__getitem__, numbers)


def _first_enough(
    policy: PreemptionPolicy, line: Iterator[Candidate], budget: Budget
) -> list[Candidate]:
    """Takes victims from the line until the quota fits, and spares those that it does not need."""
    preemptor, queue = policy.preemptor, policy.preemptor.queue
    assert queue

    def fits(usage: QuotaUsage) -> bool:
        if isinstance(policy, ReclaimWithinNominal) and usage.borrows_with(
            queue, preemptor.charges
        ):
            return False
        return not usage.shortages(queue, preemptor.charges)

    usage, taken = preemptor.capacity.quota, []
    for victim in budget.ration(line, budget.FREE_MODE_VICTIMS, 10):
        in_order = isinstance(policy, FairShare) or not policy.is_foreign(victim)
        if in_order or policy.may_reclaim(victim, usage, usage):
            taken.append(victim)
            if fits(usage := with_footprints(usage, [victim], -1)):
                break
    else:
        return []
    needed = []
    for victim in reversed(taken):
        if fits(restored := with_footprints(usage, [victim], 1)):
            usage = restored
        else:
            needed.append(victim)
    return needed
