"""Who goes first between queues. `Gang.position` is the order within one."""

from __future__ import annotations

from collections import defaultdict
from operator import is_not
from typing import Any

from sortedcontainers import SortedList

from ..model.values import Charges, FlavorResource, add_into
from ..quota.recent_use import recent_share
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage, metered
from ..state.gang import Gang
from ..state.recent_use import means_of
from ..state.snapshot import Snapshot

_Entry = tuple[Any, ...]
_STEPS_IN_A_HALF_LIFE = 1000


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
    child whose share would be lowest with that child's winner admitted. With a `usage_half_life`
    there is a tournament too, in which the children that borrow go by their recent use.
    """

    def __init__(self) -> None:
        self._heads: dict[str, Gang] = {}
        self._changed: set[str] = set()
        self._rules: tuple[object, ...] = ()
        self._now = 0.0
        self._entries: dict[tuple[bool, str], _Entry] = {}
        """For holders and for others, what each queue has entered in its parent's round."""
        self._own_entries: dict[str, _Entry] = {}
        """Each queue's last entry in its first round. It holds until its head or use changes."""
        self._rounds: dict[tuple[bool, str | None], SortedList[Any]] = defaultdict(SortedList)

    def put(self, queue: str, head: Gang | None) -> None:
        if head is not self._heads.get(queue):
            self._changed.add(queue)
            if head:
                self._heads[queue] = head
            else:
                del self._heads[queue]

    def usage_changed(self, queue: QueueNode) -> None:
        self._own_entries.pop(queue.name, None)
        if self._entries:
            self._changed.add(queue.name)

    def first(self, snapshot: Snapshot, now: float) -> Gang | None:
        rules = snapshot.queues, snapshot.hardware, snapshot.policy
        now = _decayed_until(snapshot, now)
        has_decayed, self._now = now != self._now, now
        if stale := has_decayed or not self._rules or any(map(is_not, rules, self._rules)):
            self._own_entries.clear()
        if stale or len(self._heads) < 2:
            self._entries.clear()
            self._rounds.clear()
            self._rules, self._changed = rules, set(self._heads)
        if len(self._heads) < 2:
            return next(iter(self._heads.values()), None)
        for holders in (True, False) if snapshot.holders or self._rounds[True, None] else [False]:
            self._play(snapshot, holders)
        self._changed.clear()
        head: Gang = (self._rounds[True, None] or self._rounds[False, None])[0][-1]
        return head

    def _play(self, snapshot: Snapshot, holders: bool) -> None:
        """Enters the heads that changed, then plays each round above them once, deepest first."""
        parents: dict[str, tuple[QueueNode, ...]] = {}
        plays = snapshot.policy.fair_sharing or snapshot.policy.usage_half_life
        for name in self._changed:
            queue, head = snapshot.queues.get(name), self._heads.get(name)
            fair = queue and plays and not queue.children
            child, path = (name, queue.path[1:]) if queue and fair else (f"\0{name}", ())
            entry = self._own_entries.get(name)
            if not head or bool(head.standing.hold) is not holders:
                entry = None
            elif not entry or entry[-1] is not head:
                entry = _entry(snapshot, head, child, bool(path), self._now)
                self._own_entries[name] = entry
            self._enter(holders, child, path, entry)
            parents.update((above.name, above.path[1:]) for above in path)
        for name, path in sorted(parents.items(), key=lambda item: -len(item[1])):
            winner = entrants[0][-1] if (entrants := self._rounds[holders, name]) else None
            entry = winner and _entry(snapshot, winner, name, bool(path), self._now)
            self._enter(holders, name, path, entry)

    def _enter(
        self, holders: bool, child: str, ancestors: tuple[QueueNode, ...], entry: _Entry | None
    ) -> None:
        entrants = self._rounds[holders, ancestors[0].name if ancestors else None]
        if old := self._entries.pop((holders, child), None):
            entrants.remove(old)
        if entry:
            entrants.add(self._entries.setdefault((holders, child), entry))


def _decayed_until(snapshot: Snapshot, now: float) -> float:
    """The time as of which recent use counts. It moves in steps, since each has all play again."""
    if not (half_life := snapshot.policy.usage_half_life):
        return 0.0
    step = max(1.0, half_life / _STEPS_IN_A_HALF_LIFE)
    return now // step * step


def _entry(snapshot: Snapshot, head: Gang, child: str, has_parent: bool, now: float) -> _Entry:
    """What `child` enters in its parent's round, or in the last one between trees. Lower wins."""
    usage, own = snapshot.projected.quota, snapshot.queue_of(head)
    charges = _likely_charges(usage, head) if own else {}
    rank: tuple[object, ...]
    if not has_parent:
        rank = bool(own and usage.borrows_with(own, charges)), -own.spec.priority if own else 0
    elif own and snapshot.policy.usage_half_life:
        rank = _rank_with_history(snapshot, head, snapshot.queues[child], charges, now)
    else:
        rank = usage.plus([(head.queue, charges, 1)]).dominant_share(snapshot.queues[child])
    return head.is_growing(), rank, head.position(), child, head


def _rank_with_history(
    snapshot: Snapshot, head: Gang, child: QueueNode, charges: Charges, now: float
) -> tuple[object, ...]:
    """A head that fits the share of its own queue comes first, in the order that it had.

    Where one borrower may evict another, what gives it that right counts before the past does.
    Otherwise the past would start work that the present then evicts.
    """
    own = snapshot.queues[head.queue]
    usage, charges = snapshot.projected.quota, metered(own, charges)
    priority, share = -own.spec.priority, (False, 0.0)
    right: object = -head.priority if own.root.reclaims_while_borrowing else 0
    if snapshot.policy.fair_sharing:
        priority, share = 0, usage.plus([(own.name, charges, 1)]).dominant_share(child)
        right = share if own.root.reclaims else 0
    if own.share and not usage.borrows_with(own, charges):
        return False, priority, (), share
    if child.share and not usage.borrows_with(child, charges):
        return True, priority, (), share
    past = recent_share(usage, child, means_of(snapshot, child.name, now))
    return True, priority, (right, past), share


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
