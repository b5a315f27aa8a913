"""What each queue uses, and what that leaves room for.

One test serves both quota models. A queue's load is its use plus what its descendants' floors
keep idle, and no load on the way to the root may pass its ceiling.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ..model.values import EMPTY, PODS, Charges, FlavorResource, add_into
from .tree import QueueNode

UsageByQueue = Mapping[str, Charges]
"""Account to what its subtree uses."""

Share = tuple[bool, float]
"""A weighted dominant share. Borrowing with a weight of 0 is above every other."""

_HUGE = 2**128
"""More than any limit."""


@dataclass(frozen=True, slots=True)
class Shortage:
    account: QueueNode
    """The one whose limit binds."""
    pool: FlavorResource
    missing: int


def with_charges(
    tally: UsageByQueue, entries: Iterable[tuple[QueueNode, Charges, int]]
) -> UsageByQueue:
    """The tally with each entry's charges added so many times."""
    touched: dict[str, dict[FlavorResource, int]] = {}
    for account, charges, times in entries:
        for above in account.lineage:
            if (total := touched.get(above.name)) is None:
                total = touched[above.name] = dict(tally.get(above.name, EMPTY))
            add_into(total, charges, times)
    if not touched:
        return tally
    result = {**tally, **touched}
    for name, total in touched.items():
        if not all(total.values()):
            result[name] = {pool: amount for pool, amount in total.items() if amount}
            if not result[name]:
                del result[name]
    return result


class QuotaUsage:
    """The sum of some tallies. To try a change, lay another over them."""

    __slots__ = ("_hardware", "_tallies")

    def __init__(self, hardware: Mapping[str, int], *tallies: UsageByQueue) -> None:
        self._hardware = hardware
        self._tallies = tallies

    def plus(self, entries: Iterable[tuple[QueueNode, Charges, int]]) -> QuotaUsage:
        return QuotaUsage(self._hardware, *self._tallies, with_charges({}, entries))

    def merged(self) -> QuotaUsage:
        """The same, with the last two tallies made one, so a long run of trials stays quick."""
        if len(self._tallies) < 4:
            return self
        *rest, below, above = self._tallies
        joined = dict(below)
        for name, charges in above.items():
            total = joined[name] = dict(below.get(name, EMPTY))
            add_into(total, charges)
        return QuotaUsage(self._hardware, *rest, joined)

    def emptied(self) -> QuotaUsage:
        return QuotaUsage(self._hardware)

    def used(self, account: QueueNode, pool: FlavorResource) -> int:
        name, total = account.queue.name, 0
        for tally in self._tallies:
            if charges := tally.get(name):
                total += charges.get(pool, 0)
        return total

    def pools_used(self, account: QueueNode) -> set[FlavorResource]:
        return {pool for tally in self._tallies for pool in tally.get(account.name, EMPTY)}

    def load(self, account: QueueNode, pool: FlavorResource) -> int:
        load = self.used(account, pool)
        for child in account.reserving.get(pool, ()):
            load += max(self.load(child, pool), child.floor.get(pool, 0)) - self.used(child, pool)
        return load

    def borrows(self, account: QueueNode, pools: Iterable[FlavorResource]) -> bool:
        return any(self.load(account, pool) > account.share.get(pool, 0) for pool in pools)

    def borrows_with(self, account: QueueNode, charges: Charges) -> bool:
        """Whether the charges would take it past its share, in a pool where it has one to pass."""
        return any(
            self.load(account, pool) + amount > account.share.get(pool, 0)
            for pool, amount in charges.items()
            if pool in account.share or not account.queue.divided
        )

    def ceiling(self, account: QueueNode, pool: FlavorResource) -> int | None:
        ceiling = account.ceiling.get(pool)
        if len(account.lineage) > 1:
            return ceiling
        if not account.queue.divided:
            return ceiling or 0
        if pool[1] == PODS:
            return ceiling
        hardware = self._hardware.get(pool[1], 0)
        return hardware if ceiling is None else min(ceiling, hardware)

    def headroom(self, account: QueueNode, pool: FlavorResource) -> int | None:
        """How much more the account may use; None if there is no limit."""
        return min(
            (_HUGE - s.missing for s in self.shortages(account, {pool: _HUGE})), default=None
        )

    def shortages(self, account: QueueNode, charges: Charges) -> list[Shortage]:
        """Each limit on the way up that the charges would pass."""
        found = []
        wanted = charges
        for above in account.lineage:
            ceilings, floors, is_root = above.ceiling, above.floor, len(above.lineage) == 1
            if not (ceilings or floors or is_root):
                continue
            uses = [tally[above.name] for tally in self._tallies if above.name in tally]
            rest = dict(wanted) if floors else None
            for pool, amount in wanted.items():
                load = self.load(above, pool) if above.reserving else 0
                for use in () if above.reserving else uses:
                    load += use.get(pool, 0)
                ceiling = ceilings.get(pool)
                if is_root and (ceiling is None or above.queue.divided):
                    ceiling = self.ceiling(above, pool)
                if ceiling is not None and load + amount > ceiling:
                    found.append(Shortage(above, pool, load + amount - ceiling))
                if rest:  # Its unused floor is in the loads above it already, and is its to take.
                    rest[pool] -= max(0, floors.get(pool, 0) - load)
            wanted = rest or wanted
        return found

    def borrowing_level(self, account: QueueNode, charges: Charges) -> int:
        """How far up the tree the charges reach: 0 if they fit the account's own share."""
        if account.queue.divided:
            charges = {pool: n for pool, n in charges.items() if pool in account.share}
        after = self.plus([(account, charges, 1)])
        for level, above in enumerate(account.lineage):
            if not after.borrows(above, charges):
                return level
        return len(account.lineage) - 1

    def dominant_share(self, account: QueueNode) -> Share:
        """The largest part that it borrows of what its parent can lend, over its weight."""
        if len(account.lineage) == 1:
            return False, 0.0
        pools = account.share or {p for p in self.pools_used(account) if p[1] != PODS}
        borrowed: dict[str, int] = {}
        for pool in pools:
            if (excess := self.load(account, pool) - account.share.get(pool, 0)) > 0:
                borrowed[pool[1]] = borrowed.get(pool[1], 0) + excess
        idle, ratio = self.emptied(), 0.0
        known = pools if account.queue.divided else account.root.share
        for resource, excess in borrowed.items():
            lendable = sum(
                idle.headroom(account.lineage[1], pool) or 0
                for pool in known
                if pool[1] == resource
            )
            if lendable > 0:
                ratio = max(ratio, excess / lendable)
        weight = account.queue.weight
        return (False, ratio / weight) if weight else (ratio > 0, ratio)


def metered(account: QueueNode, charges: Charges) -> Charges:
    """The charges without the implied pod slots, unless a queue on the way up counts those."""
    return {
        pool: amount
        for pool, amount in charges.items()
        if pool[1] != PODS or any(pool in above.queue.quotas for above in account.lineage)
    }
