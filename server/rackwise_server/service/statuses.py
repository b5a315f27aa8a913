"""Domains, nodes, queues and workloads as the API shows them."""

from collections import Counter
from collections.abc import Sequence
from math import inf

import numpy as np

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..model.decisions import Decision
from ..model.objects import Node
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, INT64_MAX, PODS, Ints
from ..planner.repair import failed_nodes
from ..quota.tree import QueueNode
from ..state.gang import Gang
from ..state.occupancy import UNLIMITED_PODS
from ..state.recent_use import means_of
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from ..topology.tree import Tree
from ..wire.decisions import write_reason, write_standing
from ..wire.fields import timestamp
from ..wire.write_objects import write_object
from .history import History

_WAITING_SHOWN = 100


def domains(snapshot: Snapshot, tree: Tree, indexes: Sequence[int]) -> list[pb.Domain]:
    starts, ends = tree.starts[list(indexes)], tree.ends[list(indexes)]
    low, high = int(starts.min(initial=0)), int(ends.max(initial=0))
    node_ids = tree.order[low:high]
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

    usable = snapshot.fleet.usable()[node_ids]
    for resource, whole in snapshot.allocatable.rows.items():
        size = whole[node_ids]
        stated = size != UNLIMITED_PODS if resource == PODS else True
        used = size - snapshot.current.row(resource)[node_ids]
        free = np.maximum(snapshot.available.row(resource)[node_ids], 0) * usable
        for message, *amounts in zip(found, sums(size * stated), sums(used), sums(free * stated)):
            for field, amount in zip((message.allocatable, message.used, message.free), amounts):
                if amounts[0] or amount:
                    field[resource] = amount
    return found


def node_status(snapshot: Snapshot, tree: Tree, node: Node) -> pb.NodeStatus:
    node_id = snapshot.node_ids[node.name]
    now, size = snapshot.current.free, snapshot.allocatable
    used = {
        r: size.at(r, node_id) - (int(now[r][node_id]) if r in now else 0)
        for r in now.keys() | size.rows.keys()
    }
    home = tree.domains[tree.common_ancestor(tree.positions([node_id]).tolist())]
    return pb.NodeStatus(
        node=write_object(node).node,
        used={resource: amount for resource, amount in used.items() if amount},
        held={r: n for r in snapshot.held.rows if (n := snapshot.held.at(r, node_id))},
        workloads=snapshot.gangs_on.get(node.name, ()),
        domain=DomainRef(tree=tree.name, path=home.path),
    )


def queue_status(
    snapshot: Snapshot,
    queue: QueueNode,
    running: Counter[str],
    waiting: dict[str, list[Gang]],
    now: float,
) -> pb.QueueStatus:
    usage, held = snapshot.current.quota, snapshot.charged_held.get(queue.name, EMPTY)
    keys, means = {*queue.share, *queue.spec.quotas}, means_of(snapshot, queue.name, now)
    keys |= {key for key in (*usage.keys_used(queue), *held, *means) if key[1] != PODS}

    def cut(amount: int | None) -> int | None:
        return None if amount is None else min(amount, INT64_MAX)

    quotas = []
    for key in sorted(keys):
        used, share = usage.used(queue, key), queue.share.get(key)
        limited = key in queue.ceiling or queue is queue.root
        quotas.append(
            pb.QuotaStatus(
                flavor=key[0],
                resource=key[1],
                share=cut(share),
                floor=cut(queue.floor.get(key, 0)) or 0,
                ceiling=cut(usage.ceiling(queue, key)) if limited else None,
                used=cut(used) or 0,
                borrowed=0 if share is None else cut(max(0, used - share)) or 0,
                held=cut(held.get(key, 0)) or 0,
                recent_use=means.get(key, 0.0),
            )
        )
    unweighted, share_of_parent = usage.dominant_share(queue)
    leaves = [leaf.name for leaf in queue.leaves()]
    return pb.QueueStatus(
        queue=write_object(queue.spec).queue,
        quotas=quotas,
        dominant_share=float(INT64_MAX) if unweighted else share_of_parent,
        running=sum(running[leaf] for leaf in leaves),
        waiting=sum(len(waiting.get(leaf, ())) for leaf in leaves),
        waiting_order=[gang.name for gang in waiting.get(queue.name, ())[:_WAITING_SHOWN]],
    )


def story_of(gang: Gang, history: History, revision: int) -> list[Decision]:
    """Its recent decisions, without those of an earlier workload of the same name."""
    story = [d for d in history.story(gang.name, revision) if d.uid == gang.spec.uid]
    if gang.spec.uid:
        return story
    first = max((i + 1 for i, d in enumerate(story) if d.reason.code is Code.DELETED), default=0)
    return [decision for decision in story[first:] if decision.time >= gang.created]


def workload_status(snapshot: Snapshot, gang: Gang, reason: Reason | None) -> pb.WorkloadStatus:
    nodes: Counter[str] = Counter()
    for allocation in gang.allocations:
        nodes[allocation.node] += allocation.count
    del nodes[""]
    end = latest_end(snapshot.queues, gang, 0.0) if gang.charges else inf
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
        end_time=timestamp(end) if end < inf else None,
        failed_nodes=sorted(failed_nodes(snapshot, gang)),
    )
