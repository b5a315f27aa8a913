"""Who goes first between queues. `Gang.position` is the order within one."""

from __future__ import annotations

from collections import defaultdict
from operator import is_not
from typing import Any

from sortedcontainers import SortedList

from ..model.values import Charges, FlavorResource, add_into
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage
from ..state.gang import Gang
from ..state.snapshot import Snapshot


def waiting_by_queue(snapshot: Snapshot) -> dict[str, list[Gang]]:
    """For each queue, the gangs with pods to place, in order."""
    lines = defaultdict(list)
    for gang in sorted((g for g in snapshot.gangs.values() if g.waiting), key=Gang.position):
        lines[gang.queue_key].append(gang)
    return lines


class QueueOrder:
    """The heads of the queues, kept in order as they and the queues' usage change.

    Holders go first. Then comes a head that need not borrow, then the higher queue priority. Under
    fair sharing each tree first puts forward one head alone, by a tournament: each parent takes the
    child whose share would be lowest with that child's winner admitted.
    """

    def __init__(self) -> None:
        self._heads: dict[str, Gang] = {}
        self._changed: set[str] = set()
        self._rules: tuple[object, ...] = ()
        self._entries: dict[tuple[bool, str], tuple[Any, ...]] = {}
        """For holders and for others, what each queue has entered in its parent's round."""
        self._rounds: dict[tuple[bool, str | None], SortedList[Any]] = defaultdict(SortedList)

    def put(self, queue: str, head: Gang | None) -> None:
        if head is not self._heads.get(queue):
            self._changed.add(queue)
            if head:
                self._heads[queue] = head
            else:
                del self._heads[queue]

    def usage_changed(self, queue: QueueNode) -> None:
        if self._entries:
            self._changed.add(queue.name)

    def first(self, snapshot: Snapshot) -> Gang | None:
        rules = snapshot.queues, snapshot.hardware, snapshot.policy
        if len(self._heads) < 2 or not self._rules or any(map(is_not, rules, self._rules)):
            self._entries.clear()
            self._rounds.clear()
            self._rules, self._changed = rules, set(self._heads)
        if len(self._heads) < 2:
            return next(iter(self._heads.values()), None)
        for name in self._changed:
            for holders in (True, False):
                self._enter(snapshot, name, holders)
        self._changed.clear()
        head: Gang = (self._rounds[True, None] or self._rounds[False, None])[0][-1]
        return head

    def _enter(self, snapshot: Snapshot, name: str, holders: bool) -> None:
        """Plays the queue's head, or its lack of one, up through the rounds above it."""
        usage, queue, winner = (
            snapshot.projected.quota,
            snapshot.queues.get(name),
            self._heads.get(name),
        )
        if winner and bool(winner.standing.hold) is not holders:
            winner = None
        fair = queue and snapshot.policy.fair_sharing and not queue.children
        path = [each.name for each in queue.path] if queue and fair else [f"\0{name}"]
        for child, parent in zip(path, [*path[1:], None]):
            entrants = self._rounds[holders, parent]
            if old := self._entries.pop((holders, child), None):
                entrants.remove(old)
            if winner:
                own = snapshot.queue_of(winner)
                charges = _likely_charges(usage, winner) if own else {}
                standing: tuple[object, ...]
                if parent is None:
                    borrows = bool(own and usage.borrows_with(own, charges))
                    standing = borrows, -own.spec.priority if own else 0
                else:
                    after = usage.plus([(winner.queue, charges, 1)])
                    standing = after.dominant_share(snapshot.queues[child])
                entry = winner.is_growing(), standing, winner.position(), child, winner
                entrants.add(self._entries.setdefault((holders, child), entry))
            winner = entrants[0][-1] if entrants else None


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
