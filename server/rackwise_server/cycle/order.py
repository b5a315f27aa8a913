"""Who goes first: within a queue, and between queues."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..model.values import Charges, FlavorResource, add_into
from ..preemption.candidates import queue_key
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage
from ..state.gang import Gang
from ..state.snapshot import Snapshot

Place = tuple[bool, bool, int, bool, float, str]
"""Lower goes first."""


def queue_position(gang: Gang) -> Place:
    """Preemptors, then gangs yet to start, then those that only grow; by priority, then age.

    One that gathers room goes first within its priority alone, or it would block a strict queue.
    """
    held = gang.standing.hold is not None
    return not _preempts(gang), is_growing(gang), -gang.priority, not held, gang.created, gang.name


def _preempts(gang: Gang) -> bool:
    return (hold := gang.standing.hold) is not None and not hold.gathering


def is_growing(gang: Gang) -> bool:
    return bool(gang.charges) and sum(gang.members().values()) >= gang.minimum()


def waiting_by_queue(snapshot: Snapshot) -> dict[str, list[Gang]]:
    lines = defaultdict(list)
    for gang in sorted((g for g in snapshot.gangs.values() if g.waiting), key=queue_position):
        lines[queue_key(gang)].append(gang)
    return lines


def first_of(snapshot: Snapshot, heads: Sequence[Gang], known: dict[Gang, Charges]) -> Gang:
    """Of the heads of several queues. `known` caches their charges for this snapshot."""
    heads = [gang for gang in heads if gang.standing.hold] or heads
    if len(heads) == 1:
        return heads[0]
    ledger = snapshot.ledger_later()
    if snapshot.policy.fair_sharing:
        heads = _fairest(snapshot, ledger, heads, known)

    def key(gang: Gang) -> tuple[bool, bool, int, Place]:
        account, place = snapshot.account(gang), queue_position(gang)
        if account is None:
            return place[1], False, 0, place
        charges = _likely_charges(ledger, account, gang, known)
        return place[1], ledger.borrows_with(account, charges), -account.queue.priority, place

    return min(heads, key=key)


def _fairest(
    snapshot: Snapshot, ledger: QuotaUsage, heads: Sequence[Gang], known: dict[Gang, Charges]
) -> list[Gang]:
    """For each tree, the head whose ancestors would have the lowest shares, from the top down."""
    queued = {account: gang for gang in heads if (account := snapshot.account(gang))}
    wanted = {above for account in queued for above in account.lineage}

    def winner(account: QueueNode) -> Gang:
        if account in queued:
            return queued[account]
        entrants = []
        for child in filter(wanted.__contains__, account.children):
            gang = winner(child)
            own = snapshot.accounts[gang.queue]
            after = ledger.plus([(own, _likely_charges(ledger, own, gang, known), 1)])
            entrants.append((is_growing(gang), after.dominant_share(child), queue_position(gang)))
        return snapshot.gangs[min(entrants)[2][-1]]

    roots = dict.fromkeys(account.root for account in queued)
    return [*map(winner, roots), *(gang for gang in heads if not snapshot.account(gang))]


def _likely_charges(
    ledger: QuotaUsage, account: QueueNode, gang: Gang, known: dict[Gang, Charges]
) -> Charges:
    """Its waiting pods, in the first flavor of each group that it need not borrow."""
    if gang in known:
        return known[gang]
    asked: dict[str, int] = {}
    members = gang.members()
    for pod_set in gang.spec.pod_sets:
        add_into(asked, pod_set.requests, max(0, pod_set.count - members.get(pod_set.name, 0)))
    for pod in gang.unseated:
        add_into(asked, pod.requests)
    charges: dict[FlavorResource, int] = {}
    for group in account.groups:
        options = [{(f, r): asked[r] for r in group.resources if r in asked} for f in group.flavors]
        charges |= next((o for o in options if not ledger.borrows_with(account, o)), options[0])
    covered = {resource for _, resource in charges}
    charges |= {("", resource): n for resource, n in asked.items() if resource not in covered}
    known[gang] = charges
    return charges
