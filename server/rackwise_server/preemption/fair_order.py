"""Under fair sharing, the order in which units go: always from the queue that has the most."""

from collections.abc import Iterator, Sequence

from ..placement.tree_view import Budget
from ..quota.tree import QueueNode
from .context import PreemptionContext
from .reclaim import FairShare


def in_fair_order(
    case: PreemptionContext, law: FairShare, numbers: Sequence[int], effort: Budget
) -> Iterator[int]:
    """`numbers` come in tie order.

    First come units whose side stays at or above the gang's without them. Then each queue may give
    one more, if its side is above the gang's with it.
    """
    walk = _Walk(case, law, numbers)
    passed_over: list[int] = []
    while (queue := walk.richest(law.account.root)) and effort.spend(20):
        waiting = walk.waiting[queue]
        if queue is law.account or law.within_share:
            yield walk.take(waiting.pop())
            continue
        mine, theirs = law.sides(queue)
        share = walk.ledger.dominant_share(mine)
        while waiting and effort.spend(10):
            number = waiting.pop()
            if share <= law.without(walk.ledger, case.units([number])).dominant_share(theirs):
                yield walk.take(number)
                break
            passed_over.append(number)
    walk.offer(passed_over)
    while (queue := walk.richest(law.account.root)) and effort.spend(20):
        mine, theirs = law.sides(queue)
        number = walk.waiting.pop(queue)[-1]
        if walk.ledger.dominant_share(mine) < walk.ledger.dominant_share(theirs):
            yield walk.take(number)


class _Walk:
    def __init__(self, case: PreemptionContext, law: FairShare, numbers: Sequence[int]) -> None:
        self._case, self._law = case, law
        self._place = {number: place for place, number in enumerate(numbers)}
        self.ledger = law.admitted
        self.waiting: dict[QueueNode, list[int]] = {}
        """For each queue, its units, the next to go last."""
        self.offer(numbers)

    def offer(self, numbers: Sequence[int]) -> None:
        self.waiting = {}
        for number in sorted(numbers, key=self._place.__getitem__, reverse=True):
            account = self._law.claim.accounts[self._case.table.units[number].gang.queue]
            self.waiting.setdefault(account, []).append(number)

    def take(self, number: int) -> int:
        self.ledger = self._law.without(self.ledger, self._case.units([number])).merged()
        return number

    def richest(self, account: QueueNode) -> QueueNode | None:
        """The queue reached by always going down to the child with the highest share."""
        if self.waiting.get(account):
            return account
        options = []
        for child in account.children:
            share = self.ledger.dominant_share(child)
            if (share[1] or child in self._law.account.lineage) and (queue := self.richest(child)):
                place = self._place[self.waiting[queue][-1]]
                options.append(((share, bool(child.children), -place), queue))
        return max(options, key=lambda option: option[0])[1] if options else None
