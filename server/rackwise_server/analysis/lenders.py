"""Whose idle share a queue borrows."""

from collections.abc import Iterator

from ..model.values import FlavorResource
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage


def lenders(usage: QuotaUsage, queue: QueueNode, key: FlavorResource) -> list[tuple[str, int]]:
    """Each queue with share to lend, and how much, the most first.

    Quota is pooled, so no loan has one lender. These are all under the lowest ancestor that is
    within its own share, since the borrowing reaches no further.
    """
    within = (above for above in queue.path[1:] if not usage.borrows(above, [key]))
    found = _idle(usage, next(within, queue.root), key)
    return sorted(((name, n) for name, n in found if n > 0), key=lambda pair: (-pair[1], pair[0]))


def _idle(usage: QuotaUsage, queue: QueueNode, key: FlavorResource) -> Iterator[tuple[str, int]]:
    share = queue.share.get(key, 0)
    if not queue.children:
        yield queue.name, share - max(usage.used(queue, key), queue.floor.get(key, 0))
        return
    yield queue.name, share - sum(child.share.get(key, 0) for child in queue.children)
    for child in queue.children:
        # What a parent's floor keeps idle stays under it.
        if not (floor := child.floor.get(key, 0)) or floor < child.share.get(key, 0):
            yield from _idle(usage, child, key)
