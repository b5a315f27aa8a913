"""What each queue uses, and how much more that leaves it.

One test serves both quota models. A queue's load is its use plus what its descendants' floors
keep idle, and no load on the way to the root may pass its ceiling.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from ..model.values import EMPTY, PODS, Charges, FlavorResource, add_into
from .tree import QueueNode, QueueTree

UsageByQueue = Mapping[str, Charges]
"""What each queue's subtree uses. Work in a queue that does not exist is under its name too."""

DominantShare = tuple[bool, float]
"""Weighted. The flag puts a borrower with a weight of 0 above every other."""

_HUGE = 2**128
"""More than any limit."""


class Shortage(Struct, frozen=True):
    """By how much some charges would pass the limit of a queue."""

    queue: QueueNode
    key: FlavorResource
    missing: int


def with_charges(
    usage: UsageByQueue, queues: QueueTree, entries: Iterable[tuple[str, Charges, int]]
) -> UsageByQueue:
    """Adds each entry's charges, so many times, to its queue and that queue's ancestors."""
    touched: dict[str, dict[FlavorResource, int]] = {}
    for name, charges, times in entries:
        queue = queues.get(name)
        for above in [each.name for each in queue.path] if queue else [name] if name else ():
            if (total := touched.get(above)) is None:
                total = touched[above] = dict(usage.get(above, EMPTY))
            add_into(total, charges, times)
    if not touched:
        return usage
    result = {**usage, **touched}
    for name, total in touched.items():
        if not all(total.values()):
            result[name] = {key: amount for key, amount in total.items() if amount}
            if not result[name]:
                del result[name]
    return result


def regrouped(usage: UsageByQueue, old: QueueTree, new: QueueTree) -> UsageByQueue:
    """The same use, summed over another tree. Each queue's own is its total less its children's."""
    own = {name: dict(total) for name, total in usage.items()}
    for name, total in usage.items():
        if (queue := old.get(name)) and len(queue.path) > 1:
            add_into(own[queue.path[1].name], total, -1)
    return with_charges(EMPTY, new, ((name, charges, 1) for name, charges in own.items()))


class QuotaUsage(Struct, frozen=True, eq=False):
    """The use of every queue, as a sum of terms. A trial change adds a term, and copies none."""

    queues: QueueTree
    hardware: Mapping[str, int]
    """The cluster's allocatable, which bounds the root of a divided tree."""
    terms: tuple[UsageByQueue, ...] = ()

    def plus(self, entries: Iterable[tuple[str, Charges, int]]) -> QuotaUsage:
        """With each entry's charges added to its queue so many times, which may be negative."""
        # From the fourth on, trials go into the last term, so that a long run of them stays quick.
        kept, last = self.terms[:3], self.terms[3] if len(self.terms) > 3 else EMPTY
        return replace(self, terms=(*kept, with_charges(last, self.queues, entries)))

    def used(self, queue: QueueNode, key: FlavorResource) -> int:
        name, total = queue.name, 0
        for term in self.terms:
            if charges := term.get(name):
                total += charges.get(key, 0)
        return total

    def keys_used(self, queue: QueueNode) -> set[FlavorResource]:
        return {key for term in self.terms for key in term.get(queue.name, EMPTY)}

    def load(self, queue: QueueNode, key: FlavorResource) -> int:
        load = self.used(queue, key)
        for child in queue.reserving.get(key, ()):
            load += max(self.load(child, key), child.floor.get(key, 0)) - self.used(child, key)
        return load

    def borrows(self, queue: QueueNode, keys: Iterable[FlavorResource]) -> bool:
        return any(self.load(queue, key) > queue.share.get(key, 0) for key in keys)

    def borrows_with(self, queue: QueueNode, charges: Charges) -> bool:
        """Whether the charges would take the queue past a share. An unlimited resource has none."""
        return any(
            self.load(queue, key) + amount > queue.share.get(key, 0)
            for key, amount in charges.items()
            if key in queue.share or not queue.spec.divided
        )

    def ceiling(self, queue: QueueNode, key: FlavorResource) -> int | None:
        ceiling = queue.ceiling.get(key)
        if len(queue.path) > 1:
            return ceiling
        if not queue.spec.divided:
            return ceiling or 0
        if key[1] == PODS:
            return ceiling
        hardware = self.hardware.get(key[1], 0)
        return hardware if ceiling is None else min(ceiling, hardware)

    def headroom(self, queue: QueueNode, key: FlavorResource) -> int | None:
        """How much more the queue may use; None if there is no limit."""
        missing = [short.missing for short in self.shortages(queue, {key: _HUGE})]
        return _HUGE - max(missing) if missing else None

    def shortages(self, queue: QueueNode | None, charges: Charges) -> list[Shortage]:
        """Each limit on the way up that the charges would pass. With no queue there is none."""
        found = []
        wanted = charges
        for above in queue.path if queue else ():
            ceilings, floors, is_root = above.ceiling, above.floor, len(above.path) == 1
            if not (ceilings or floors or is_root):
                continue
            uses = [term[above.name] for term in self.terms if above.name in term]
            rest = dict(wanted) if floors else None
            for key, amount in wanted.items():
                load = self.load(above, key) if above.reserving else 0
                for use in () if above.reserving else uses:
                    load += use.get(key, 0)
                ceiling = ceilings.get(key)
                if is_root and (ceiling is None or above.spec.divided):
                    ceiling = self.ceiling(above, key)
                if ceiling is not None and load + amount > ceiling:
                    found.append(Shortage(above, key, load + amount - ceiling))
                if rest:  # Its unused floor is in the loads above it already, and is its to take.
                    rest[key] -= max(0, floors.get(key, 0) - load)
            wanted = rest or wanted
        return found

    def borrowing_level(self, queue: QueueNode, charges: Charges) -> int:
        """How far up the tree the charges reach: 0 if they fit the queue's own share."""
        if queue.spec.divided:
            charges = {key: n for key, n in charges.items() if key in queue.share}
        after = self.plus([(queue.name, charges, 1)])
        within = (i for i, above in enumerate(queue.path) if not after.borrows(above, charges))
        return next(within, len(queue.path) - 1)

    def dominant_share(self, queue: QueueNode) -> DominantShare:
        """The largest part that it borrows of what its parent can lend, over its weight."""
        if len(queue.path) == 1:
            return False, 0.0
        keys = queue.share or {key for key in self.keys_used(queue) if key[1] != PODS}
        borrowed: dict[str, int] = {}
        for key in keys:
            if (excess := self.load(queue, key) - queue.share.get(key, 0)) > 0:
                borrowed[key[1]] = borrowed.get(key[1], 0) + excess
        idle, ratio = QuotaUsage(self.queues, self.hardware), 0.0
        known = keys if queue.spec.divided else queue.root.share
        for resource, excess in borrowed.items():
            lendable = sum(idle.headroom(queue.path[1], k) or 0 for k in known if k[1] == resource)
            if lendable > 0:
                ratio = max(ratio, excess / lendable)
        weight = queue.spec.weight
        return (False, ratio / weight) if weight else (ratio > 0, ratio)


def metered(queue: QueueNode, charges: Charges) -> Charges:
    """The charges that count against the queue's quota."""
    return {key: amount for key, amount in charges.items() if queue.is_metered(key)}
