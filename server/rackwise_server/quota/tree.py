"""The queue tree, with a share, a floor and a ceiling for each pool of each queue."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..model.decisions import Problem
from ..model.objects import Kind, Queue, ResourceGroup, VictimRule
from ..model.reasons import Code, Reason
from ..model.values import FlavorResource

MAX_DEPTH = 64

_BUILT_IN = {
    name: Queue(
        name,
        parent=parent,
        divided=True,
        within_queue=VictimRule.LOWER_PRIORITY,
        reclaim=VictimRule.ANY,
    )
    for name, parent in (("root", ""), ("default", "root"))
}


@dataclass(eq=False, slots=True)
class QueueNode:
    queue: Queue
    listed: bool = True
    lineage: tuple[QueueNode, ...] = ()
    """Itself, then each ancestor."""
    children: list[QueueNode] = field(default_factory=list)
    share: dict[FlavorResource, int] = field(default_factory=dict)
    """A pool that is absent differs from one of 0."""
    floor: dict[FlavorResource, int] = field(default_factory=dict)
    guarantee: dict[FlavorResource, int] = field(default_factory=dict)
    ceiling: dict[FlavorResource, int] = field(default_factory=dict)
    reserving: dict[FlavorResource, list[QueueNode]] = field(default_factory=dict)
    """The children with a floor in their subtree."""
    groups: tuple[ResourceGroup, ...] = ()
    fault: Reason | None = None
    """Why nothing can start under it."""

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def root(self) -> QueueNode:
        return self.lineage[-1]

    def branch(self, other: QueueNode) -> tuple[QueueNode, ...]:
        """Its lineage, short of the first account that it shares with the other."""
        return tuple(account for account in self.lineage if account not in other.lineage)

    def leaves(self) -> Iterator[QueueNode]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()


QueueTree = Mapping[str, QueueNode]


def build_queue_tree(queues: Mapping[str, Queue]) -> QueueTree:
    accounts = {name: QueueNode(queue) for name, queue in queues.items()}
    for queue in queues.values():
        if queue.parent and not queue.divided and queue.parent not in accounts:
            accounts[queue.parent] = QueueNode(Queue(queue.parent), listed=False)
    if "root" not in accounts or accounts["root"].queue.divided:
        for name, queue in _BUILT_IN.items():
            accounts.setdefault(name, QueueNode(queue, listed=False))
    accounts = dict(sorted(accounts.items()))
    for account in accounts.values():
        _trace(account, accounts)
    for account in accounts.values():
        if len(account.lineage) > 1:
            account.lineage[1].children.append(account)
    for account in sorted(accounts.values(), key=lambda a: -len(a.lineage)):
        _set_limits(account)
    return accounts


def _trace(account: QueueNode, accounts: QueueTree) -> None:
    lineage = [account]
    while (name := lineage[-1].queue.parent) and not account.fault:
        parent = accounts.get(name)
        if parent is None:
            account.fault = Reason(Code.DANGLING, f"its ancestor {name} does not exist; add it")
        elif parent in lineage:
            account.fault = Reason(Code.CYCLE, f"{name} is its own ancestor; change a parent")
        elif parent.queue.divided != account.queue.divided:
            message = f"its ancestor {name} has another quota model; use one throughout a tree"
            account.fault = Reason(Code.MIXED_QUOTA_MODELS, message)
        elif len(lineage) >= MAX_DEPTH:
            message = f"it is more than {MAX_DEPTH} queues deep; flatten the tree"
            account.fault = Reason(Code.LIMIT_EXCEEDED, message)
        else:
            lineage.append(parent)
    account.lineage = (account,) if account.fault else tuple(lineage)


def _set_limits(account: QueueNode) -> None:
    """Its children's limits are set already."""
    queue = account.queue
    for pool, quota in queue.quotas.items():
        if quota.share is not None or quota.guarantee is not None or not queue.divided:
            account.share[pool] = max(quota.share or 0, quota.guarantee or 0)
    for child in account.children:
        for pool in child.floor.keys() | child.reserving.keys():
            account.reserving.setdefault(pool, []).append(child)
        if not queue.divided:
            for pool, share in child.share.items():
                account.share[pool] = account.share.get(pool, 0) + share
    for pool, quota in queue.quotas.items():
        share = account.share.get(pool, 0)
        kept = 0 if quota.lending_limit is None else share - quota.lending_limit
        if floor := max(kept, quota.guarantee or 0):
            account.floor[pool] = floor
        if quota.guarantee:
            account.guarantee[pool] = quota.guarantee
        borrowing = None if quota.borrowing_limit is None else share + quota.borrowing_limit
        if ceilings := [limit for limit in (quota.ceiling, borrowing) if limit is not None]:
            account.ceiling[pool] = min(ceilings)
    if account is account.root and not queue.divided:
        for pool, share in account.share.items():
            account.ceiling[pool] = min(share, account.ceiling.get(pool, share))
    account.groups = queue.resource_groups or _implied_groups(queue)


def _implied_groups(queue: Queue) -> tuple[ResourceGroup, ...]:
    flavors = tuple(dict.fromkeys(flavor for flavor, _ in queue.quotas))
    resources = tuple(dict.fromkeys(resource for _, resource in queue.quotas))
    return (ResourceGroup(resources, flavors),) if resources else ()


def queue_problems(accounts: QueueTree) -> Iterator[Problem]:
    for account in accounts.values():
        if fault := account.fault:
            message = f"queue {account.name} starts nothing: {fault.message}"
            yield Problem(Kind.QUEUE, account.name, Reason(fault.code, message))
