"""Domains, nodes, queues and workloads as the API shows them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..model.decisions import Decision, State
from ..model.objects import Node
from ..model.reasons import Code
from ..model.values import EMPTY, INT64_MAX, PODS, Ints
from ..planner.admission import paused
from ..quota.tree import QueueNode
from ..state.gang import Gang
from ..state.occupancy import UNLIMITED_PODS
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from ..wire.decisions import write_reason, write_standing
from ..wire.write_objects import write_object
from .history import History
from .view import View

_WAITING_SHOWN = 100


def domains(snapshot: Snapshot, tree: Tree, indexes: Sequence[int]) -> list[pb.Domain]:
    starts, ends = tree.starts[list(indexes)], tree.ends[list(indexes)]
    low, high = int(starts.min(initial=0)), int(ends.max(initial=0))
    slots, room = tree.order[low:high], snapshot.room
    found = [
        pb.Domain(
            ref=DomainRef(tree=tree.name, path=domain.path),
            tier=domain.tier,
            level=domain.level,
            node_count=count,
        )
        for domain, count in zip(map(tree.domains.__getitem__, indexes), (ends - starts).tolist())
    ]

    def sums(row: Ints) -> list[int]:
        exact = row if int(row.max(initial=0)) * len(row) <= INT64_MAX else row.astype(object)
        totals = np.concatenate([np.zeros(1, exact.dtype), exact.cumsum()])
        return [min(n, INT64_MAX) for n in (totals[ends - low] - totals[starts - low]).tolist()]

    usable, none = snapshot.fleet.usable()[slots], np.zeros(snapshot.spare.size, np.int64)
    for resource, whole in snapshot.allocatable.rows.items():
        size = whole[slots]
        stated = size != UNLIMITED_PODS if resource == PODS else True
        used = size - room.now.get(resource, none)[slots]
        free = np.maximum(room.free.get(resource, none)[slots], 0) * usable
        for message, *amounts in zip(found, sums(size * stated), sums(used), sums(free * stated)):
            for field, amount in zip((message.allocatable, message.used, message.free), amounts):
                if amounts[0] or amount:
                    field[resource] = amount
    return found


def node_status(snapshot: Snapshot, tree: Tree, node: Node) -> pb.NodeStatus:
    slot = snapshot.slots[node.name]
    now, size = snapshot.room.now, snapshot.allocatable
    used = {
        r: size.at(r, slot) - (int(now[r][slot]) if r in now else 0)
        for r in now.keys() | size.rows.keys()
    }
    home = tree.domains[tree.common_ancestor(tree.positions([slot]).tolist())]
    return pb.NodeStatus(
        node=write_object(node).node,
        used={resource: amount for resource, amount in used.items() if amount},
        held={r: n for r in snapshot.held.rows if (n := snapshot.held.at(r, slot))},
        workloads=snapshot.gangs_on.get(node.name, ()),
        domain=DomainRef(tree=tree.name, path=home.path),
    )


def queue_status(
    snapshot: Snapshot, account: QueueNode, running: Counter[str], waiting: dict[str, list[Gang]]
) -> pb.QueueStatus:
    ledger, held = snapshot.ledger_now(), snapshot.charged_held.get(account.name, EMPTY)
    pools = {*account.share, *account.queue.quotas}
    pools |= {pool for pool in (*ledger.pools_used(account), *held) if pool[1] != PODS}

    def cut(amount: int | None) -> int | None:
        return None if amount is None else min(amount, INT64_MAX)

    quotas = []
    for pool in sorted(pools):
        used, share = ledger.used(account, pool), account.share.get(pool)
        limited = pool in account.ceiling or account is account.root
        quotas.append(
            pb.QuotaStatus(
                flavor=pool[0],
                resource=pool[1],
                share=cut(share),
                floor=cut(account.floor.get(pool, 0)) or 0,
                ceiling=cut(ledger.ceiling(account, pool)) if limited else None,
                used=cut(used) or 0,
                borrowed=0 if share is None else cut(max(0, used - share)) or 0,
                held=cut(held.get(pool, 0)) or 0,
            )
        )
    unweighted, share_of_parent = ledger.dominant_share(account)
    leaves = [leaf.name for leaf in account.leaves()]
    return pb.QueueStatus(
        queue=write_object(account.queue).queue,
        quotas=quotas,
        dominant_share=float(INT64_MAX) if unweighted else share_of_parent,
        running=sum(running[leaf] for leaf in leaves),
        waiting=sum(len(waiting.get(leaf, ())) for leaf in leaves),
        waiting_order=[gang.name for gang in waiting.get(account.name, ())[:_WAITING_SHOWN]],
    )


def story_of(gang: Gang, history: History, revision: int) -> list[Decision]:
    """Its recent decisions, without those of an earlier workload of the same name."""
    story = [d for d in history.story(gang.name, revision) if d.uid == gang.spec.uid]
    if gang.spec.uid:
        return story
    first = max((i + 1 for i, d in enumerate(story) if d.reason.code is Code.DELETED), default=0)
    return [decision for decision in story[first:] if decision.time >= gang.created]


def workload_status(view: View, gang: Gang) -> pb.WorkloadStatus:
    nodes: Counter[str] = Counter()
    for seat in gang.seats:
        nodes[seat.node] += seat.count
    del nodes[""]
    reason = view.waiting_reason(view.snapshot, gang.name) if gang.waiting else None
    if gang.spec.paused and gang.state is State.PENDING:
        reason = paused(gang)
    return pb.WorkloadStatus(
        name=gang.name,
        spec=write_object(gang.spec).workload,
        state=pb.State.ValueType(gang.state),
        queue=gang.queue,
        priority=gang.priority,
        nodes=nodes,
        waiting=gang.waiting,
        standing=write_standing(gang.standing) if gang.standing.is_in_force() else None,
        reason=write_reason(reason) if reason else None,
    )
