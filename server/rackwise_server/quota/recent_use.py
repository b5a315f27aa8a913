"""A queue's mean use, with the past counting half as much for each half-life since.

Use is constant between changes, and over such a stretch the mean closes a fixed part of its gap
to that use. So it is known exactly at any time from one record, and nothing is sampled.
"""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from ..model.values import EMPTY, Charges, FlavorResource
from .tree import QueueNode
from .usage import QuotaUsage

Means = Mapping[FlavorResource, float]

_FORGOTTEN = 1e-12


class RecentUse(Struct, frozen=True):
    """The means of a queue's subtree at one time, and what it has used ever since."""

    time: float = 0.0
    means: Means = EMPTY
    amounts: Charges = EMPTY

    def at(self, now: float, half_life: float) -> Means:
        if now <= self.time or not half_life:
            return self.means
        kept, means = 0.5 ** ((now - self.time) / half_life), {}
        for key in self.means.keys() | self.amounts.keys():
            mean = self.means.get(key, 0.0) * kept + self.amounts.get(key, 0) * (1 - kept)
            if mean > _FORGOTTEN:
                means[key] = mean
        return means

    def changed_to(self, amounts: Charges, now: float, half_life: float) -> RecentUse:
        return RecentUse(max(now, self.time), self.at(now, half_life), amounts)


def recent_share(usage: QuotaUsage, queue: QueueNode, means: Means) -> tuple[bool, float, float]:
    """Where a queue that borrows stands among its siblings. Lower goes first.

    It is the largest part of any resource that it has borrowed of late, over its weight; and then
    the same for all that it has used. Use of its own share is thus not held against it, unless
    neither queue has borrowed. The flag puts a weight of 0 last.
    """
    used, shares = dict[str, float](), dict[str, int]()
    for key, mean in sorted(means.items()):
        if key in queue.share or not queue.share:
            used[key[1]] = used.get(key[1], 0.0) + mean
    for (_, resource), share in queue.share.items():
        shares[resource] = shares.get(resource, 0) + share
    borrowed = whole = 0.0
    for resource, mean in used.items():
        if total := _total(usage, queue.root, resource):
            borrowed = max(borrowed, (mean - shares.get(resource, 0)) / total)
            whole = max(whole, mean / total)
    weight = queue.spec.weight or 1.0
    return not queue.spec.weight, borrowed / weight, whole / weight


def _total(usage: QuotaUsage, root: QueueNode, resource: str) -> int:
    """What a tree can use of a resource: its quota, as far as the cluster has that."""
    hardware = usage.hardware.get(resource, 0)
    if root.spec.divided:
        return hardware
    quota = sum(share for key, share in root.share.items() if key[1] == resource)
    return min(quota, hardware or quota)
