"""Who goes first between queues. `Gang.position` is the order within one."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial

from ..model.values import Charges, FlavorResource, add_into
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage
from ..state.gang import Gang, QueuePosition
from ..state.snapshot import Snapshot


def waiting_by_queue(snapshot: Snapshot) -> dict[str, list[Gang]]:
    """For each queue, the gangs with pods to place, in order."""
    lines = defaultdict(list)
    for gang in sorted((g for g in snapshot.gangs.values() if g.waiting), key=Gang.position):
        lines[gang.queue_key].append(gang)
    return lines


def first_of(snapshot: Snapshot, heads: Sequence[Gang]) -> Gang:
    """Of the heads of several queues: a holder, then one that need not borrow, then by priority.

    Under fair sharing each tree first puts forward its fairest head alone.
    """
    heads = [gang for gang in heads if gang.standing.hold] or heads
    if len(heads) == 1:
        return heads[0]
    usage = snapshot.projected.quota
    charges_of = cache(partial(_likely_charges, usage))
    queued = {queue: gang for gang in heads if (queue := snapshot.queue_of(gang))}
    wanted = {above for queue in queued for above in queue.path}

    def fairest(parent: QueueNode) -> Gang:
        """The head whose ancestors would have the lowest shares, from the top down."""
        if parent in queued:
            return queued[parent]
        entrants = []
        for child in filter(wanted.__contains__, parent.children):
            gang = fairest(child)
            share = usage.plus([(gang.queue, charges_of(gang), 1)]).dominant_share(child)
            entrants.append((gang.is_growing(), share, gang.position()))
        return snapshot.gangs[min(entrants)[2][-1]]

    def key(gang: Gang) -> tuple[bool, bool, int, QueuePosition]:
        queue = snapshot.queue_of(gang)
        borrows = bool(queue and usage.borrows_with(queue, charges_of(gang)))
        return gang.is_growing(), borrows, -queue.spec.priority if queue else 0, gang.position()

    if snapshot.policy.fair_sharing:
        roots = dict.fromkeys(queue.root for queue in queued)
        heads = [*map(fairest, roots), *(gang for gang in heads if not snapshot.queue_of(gang))]
    return min(heads, key=key)


def _likely_charges(usage: QuotaUsage, gang: Gang) -> Charges:
    """The charges of its waiting pods, in the first flavor of each group that need not borrow."""
    asked: dict[str, int] = {}
    members, queue = gang.members(), usage.queues[gang.queue]
    for pod_set in gang.spec.pod_sets:
        add_into(asked, pod_set.requests, max(0, pod_set.count - members.get(pod_set.name, 0)))
    for pod in gang.unplaced:
        add_into(asked, pod.requests)
    charges: dict[FlavorResource, int] = {}
    for group in queue.groups:
        options = [{(f, r): asked[r] for r in group.resources if r in asked} for f in group.flavors]
        charges |= next((o for o in options if not usage.borrows_with(queue, o)), options[0])
    covered = {resource for _, resource in charges}
    return charges | {("", resource): n for resource, n in asked.items() if resource not in covered}
