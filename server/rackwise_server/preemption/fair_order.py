"""The order in which victims go under fair sharing: always from the queue that has the most."""

from collections.abc import Iterator, Sequence

from ..placement.budget import Budget
from ..quota.tree import QueueNode
from ..state.capacity import with_footprints
from .candidates import CandidateTable
from .reclaim import FairShare


def in_fair_order(
    table: CandidateTable, policy: FairShare, numbers: Sequence[int], budget: Budget
) -> Iterator[int]:
    """Reorders candidates that come in tie order, and leaves out those that may not go.

    Dominant shares are compared between the two sides (`FairShare.sides`). First come victims
    whose side is still at or above the preemptor's after they go. Then each queue may lose one
    more, if its side is above the preemptor's before that one goes.
    """
    walk = _Walk(table, policy, numbers)
    passed_over: list[int] = []
    while (queue := walk.richest(policy.queue.root)) and budget.spend(20):
        waiting = walk.waiting[queue]
        if queue is policy.queue or policy.within_share:
            yield walk.take(waiting.pop())
            continue
        mine, theirs = policy.sides(queue)
        share = walk.usage.dominant_share(mine)
        while waiting and budget.spend(10):
            number = waiting.pop()
            if share <= with_footprints(walk.usage, table.pick([number]), -1).dominant_share(
                theirs
            ):
                yield walk.take(number)
                break
            passed_over.append(number)
    walk.restart_with(passed_over)
    while (queue := walk.richest(policy.queue.root)) and budget.spend(20):
        mine, theirs = policy.sides(queue)
        number = walk.waiting.pop(queue)[-1]
        if walk.usage.dominant_share(mine) < walk.usage.dominant_share(theirs):
            yield walk.take(number)


class _Walk:
    """The queues' usage as victims are taken, and the candidates that each queue has left."""

    def __init__(self, table: CandidateTable, policy: FairShare, numbers: Sequence[int]) -> None:
        self._table, self._policy, self.usage = table, policy, policy.admitted
        self._place = {number: place for place, number in enumerate(numbers)}
        self.restart_with(numbers)

    def restart_with(self, numbers: Sequence[int]) -> None:
        self.waiting: dict[QueueNode, list[int]] = {}
        """For each queue, its candidates, the next to go last."""
        for number in sorted(numbers, key=self._place.__getitem__, reverse=True):
            queue = self.usage.queues[self._table.candidates[number].queue]
            self.waiting.setdefault(queue, []).append(number)

    def take(self, number: int) -> int:
        self.usage = with_footprints(self.usage, self._table.pick([number]), -1)
        return number

    def richest(self, parent: QueueNode) -> QueueNode | None:
        """The queue reached by always going down to the child with the highest share."""
        if self.waiting.get(parent):
            return parent
        options = []
        for child in parent.children:
            share = self.usage.dominant_share(child)
            if (share[1] or child in self._policy.queue.path) and (queue := self.richest(child)):
                place = self._place[self.waiting[queue][-1]]
                options.append(((share, bool(child.children), -place), queue))
        return max(options, key=lambda option: option[0])[1] if options else None
