"""Whether a waiting workload could start, by trying every flavor and node. No server code is used.

It says yes only where the rules leave no doubt: in free room, or by evicting lower priorities of
its own queue while nothing is held.
"""

from collections import Counter
from itertools import product

from rackwise_server.model.decisions import UNDECIDED
from rackwise_server.model.objects import VictimRule
from tests.simulation.recount import GATHERED, HELD, LEAVING, STAYING, Use


def could_start(books, spec, now, protected):
    if books.of(spec.name, STAYING, LEAVING):
        return False
    others = [use for use in books.uses if use.workload != spec.name]
    current = [use for use in others if use.phase in (STAYING, LEAVING)]
    projected = [use for use in others if use.phase != LEAVING]
    if any(_fits(books, spec, pods, current, projected) for pods in _minimums(books, spec)):
        return True
    if spec.never_preempts or any(use.phase in (HELD, GATHERED) for use in others):
        return False
    victims = {name for name in books.workloads if _is_victim(books, spec, name, now)} - protected
    left = [use for use in projected if use.workload not in victims]
    return len(left) < len(projected) and any(
        _fits(books, spec, pods, left, within_share=True) for pods in _minimums(books, spec)
    )


def _is_victim(books, spec, name, now):
    victim, standing = books.workloads[name], books.standings.get(name, UNDECIDED)
    queue, run = books.queues.get(spec.queue), standing.admission or victim.running
    return (
        books.queue_of(victim) == spec.queue
        and (not queue or queue.within_queue is not VictimRule.NEVER)
        and books.priority_of(victim) < books.priority_of(spec)
        and not (victim.protected or any(pod.protected for pod in books.pods[name]))
        and standing.spared_until <= now
        and (not victim.min_runtime or (run and run.started + victim.min_runtime <= now))
    )


def _minimums(books, spec):
    """Each way to meet its minimums exactly, as pod sets with their counts."""
    if not spec.pod_sets:
        waiting = [pod for pod in books.pods[spec.name] if not pod.node and not pod.terminating]
        if len(waiting) >= spec.min_count and not waiting[0].template.unsupported:
            yield [(waiting[0].template, spec.min_count)]
        return
    if any(pod_set.unsupported for pod_set in spec.pod_sets):
        return
    unstated = spec.min_count is None
    least = [s.count * unstated if s.min_count is None else s.min_count for s in spec.pod_sets]
    for counts in product(*(range(n, s.count + 1) for n, s in zip(least, spec.pod_sets))):
        if sum(counts) == max(spec.min_count or 0, sum(least)):
            yield [(pod_set, count) for pod_set, count in zip(spec.pod_sets, counts) if count]


def _fits(books, spec, pods, *futures, within_share=False):
    queue = books.queues.get(spec.queue)
    names = list(dict.fromkeys(flavor for flavor, _ in queue.quotas)) if queue else []
    racks = {node.labels["rack"] for node in books.nodes.values()}
    for flavors in product(names or [""], repeat=len(pods)):
        uses = [
            Use(spec.name, spec.queue, s.name, None, "", "", s.requests, charged, STAYING)
            for (s, count), flavor in zip(pods, flavors)
            for charged in count * [dict.fromkeys(s.requests, flavor)]
        ]
        if any(books.overfull_queues(uses, (), [*future, *uses]) for future in futures):
            continue
        if within_share and queue and not queue.divided:
            asked = books.in_queues((), uses).items()
            if any(amount > queue.quotas[key].share for (_, key), amount in asked):
                continue
        taken = Counter()
        for future in futures:
            taken |= books.on_nodes((), future)
        for rack in racks if spec.topology.required else [None]:
            each = [
                (pod_set.requests, _nodes_for(books, pod_set, flavor, rack))
                for (pod_set, count), flavor in zip(pods, flavors)
                for _ in range(count)
            ]
            if _pack(each, taken):
                return True
    return False


def _nodes_for(books, pod_set, flavor, rack):
    labels = [*pod_set.filters.node_selector.items(), *([("rack", rack)] if rack else ())]
    labels += books.flavors[flavor].node_labels.items() if flavor else ()
    return [
        node
        for node in books.nodes.values()
        if node.ready and not node.cordoned and set(labels) <= node.labels.items()
        if {t.key for t in node.taints} <= {t.key for t in pod_set.filters.tolerations}
    ]


def _pack(pods, taken):
    if not pods:
        return True
    (requests, nodes), *rest = pods
    return any(
        _pack(rest, taken + Counter({(node.name, r): n for r, n in requests.items()}))
        for node in nodes
        if all(taken[node.name, r] + n <= node.allocatable.get(r, 0) for r, n in requests.items())
    )
