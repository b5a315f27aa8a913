"""Who takes what, worked out naively from the objects and standings, with no server code."""

from collections import Counter, defaultdict
from math import inf
from typing import NamedTuple

from rackwise_server.model.decisions import UNDECIDED
from rackwise_server.model.objects import Kind, Queue

STAYING, LEAVING, HELD, GATHERED = "staying", "leaving", "held", "gathered"
NOW, LATER = (STAYING, LEAVING), (STAYING, HELD)


class Use(NamedTuple):
    """One pod's worth of room."""

    workload: str
    queue: str
    pod_set: str
    rank: int | None
    pod: str
    node: str
    requests: dict
    flavors: dict
    phase: str


def seats_in(assignments):
    for a in assignments:
        nodes = [node for node, count in zip(a.nodes, a.counts) for _ in range(count)]
        for index, node in enumerate(nodes):
            yield a.pod_set, a.ranks[index], a.pods[index] if a.pods else "", node, a.requests, a


class Recount:
    def __init__(self, snapshot):
        objects = snapshot.objects
        self.nodes, listed = objects[Kind.NODE], dict(objects[Kind.QUEUE])
        self.queues = {q.parent: Queue(q.parent) for q in listed.values() if q.parent} | listed
        self.classes = objects[Kind.PRIORITY_CLASS]
        self.workloads, self.flavors = objects[Kind.WORKLOAD], objects[Kind.FLAVOR]
        self.standings = snapshot.standings
        self.pods = defaultdict(list)
        owners = {n: w.name for w in self.workloads.values() for n in (w.name, *w.aliases)}
        for pod in objects[Kind.POD].values():
            self.pods[owners.get(pod.workload, "")].append(pod)
        self.uses = [
            Use("", "", "", None, pod.name, pod.node, pod.requests, {}, STAYING)
            for pod in self.pods[""]
            if pod.node
        ]
        for spec in self.workloads.values():
            self.uses += self._uses_of(spec)

    def queue_of(self, spec):
        admission = self.standings.get(spec.name, UNDECIDED).admission
        return admission.queue if admission else spec.queue

    def priority_of(self, spec):
        if spec.priority is None and spec.priority_class in self.classes:
            return self.classes[spec.priority_class].value
        return spec.priority or 0

    def end_of(self, name):
        """When a workload that runs should have ended."""
        spec = self.workloads[name]
        defaults = (queue.default_time_limit for queue in self.lineage(self.queue_of(spec)))
        limit = next((each for each in (spec.time_limit, *defaults) if each < inf), inf)
        run = self.standings.get(name, UNDECIDED).admission or spec.running
        start = run.started if run else spec.created
        return min(start + limit, spec.end_time if spec.end_time > start else inf)

    def _uses_of(self, spec):
        standing, queue = self.standings.get(spec.name, UNDECIDED), self.queue_of(spec)
        admission, hold, eviction = standing.admission, standing.hold, standing.eviction
        bound = {pod.name: pod for pod in self.pods[spec.name] if pod.node}
        whole = eviction and eviction.whole

        def ordered_out(pod):
            return eviction and eviction.pods.get(pod.name) == pod.uid

        seats = list(seats_in(admission.assignments if admission else ()))
        named, present = {seat[2] for seat in seats}, {pod.name for pod in self.pods[spec.name]}
        strays = [name for name in sorted(bound) if name not in named]
        strays = [n for n in strays if not bound[n].terminating and not ordered_out(bound[n])]
        for pod_set, rank, name, node, requests, a in seats:
            # A bound pod with no seat of its own fills one that is vacant, where the pod is.
            pod = bound.pop(strays.pop() if strays and name not in present else name, None)
            seat = pod_set, rank, name, pod.node if pod else node, requests
            goes = whole or (eviction and rank in eviction.ranks.get(pod_set, ()))
            goes = goes or (pod and ordered_out(pod))
            yield Use(spec.name, queue, *seat, a.flavors, LEAVING if goes else STAYING)
        for pod in bound.values():
            goes = pod.terminating or ordered_out(pod) or (whole and admission)
            seat = pod.pod_set or "main", None, pod.name, pod.node, pod.requests
            flavors = self._flavors_on(queue, pod.node)
            yield Use(spec.name, queue, *seat, flavors, LEAVING if goes else STAYING)
        if spec.running and spec.running.started != standing.void_report:
            requests = {pod_set.name: pod_set.requests for pod_set in spec.pod_sets}
            phase = LEAVING if whole or spec.running.leaving else STAYING
            for given in spec.running.seats:
                seat = given.pod_set, None, "", given.node, requests[given.pod_set]
                flavors = self._flavors_on(queue, given.node)
                yield from [Use(spec.name, queue, *seat, flavors, phase)] * given.count
        for *seat, a in seats_in(hold.assignments if hold else ()):
            yield Use(spec.name, queue, *seat, a.flavors, GATHERED if hold.gathering else HELD)

    def _flavors_on(self, queue, node):
        labels = self.nodes[node].labels.items() if node in self.nodes else {}.items()
        chosen = {}
        pools = list(self.queues[queue].quotas) if queue in self.queues else []
        for flavor, resource in reversed(pools):
            if flavor and self.flavors[flavor].node_labels.items() <= labels:
                chosen[resource] = flavor
        return {resource: flavor for flavor, resource in reversed(pools)} | chosen

    def of(self, workload, *phases):
        return [use for use in self.uses if use.workload == workload and use.phase in phases]

    def on_nodes(self, phases, extra=()):
        total = Counter()
        for use in [*(use for use in self.uses if use.phase in phases), *extra]:
            for resource, amount in use.requests.items():
                total[use.node, resource] += amount
        return total

    def is_booked(self, use):
        return use.phase == GATHERED and self.standings[use.workload].hold.start_by is not None

    def in_queues(self, phases, extra=()):
        """A booking takes no quota until it starts."""
        total, uses = Counter(), (use for use in self.uses if not self.is_booked(use))
        for use in [*(use for use in uses if use.phase in phases), *extra]:
            for resource, amount in use.requests.items():
                total[use.queue, (use.flavors.get(resource, ""), resource)] += amount
        return total

    def overfull_nodes(self, uses, phases, extra=()):
        """Of the nodes that these pods are on."""
        taken = self.on_nodes(phases, extra)
        pods = Counter(u.node for u in [*(u for u in self.uses if u.phase in phases), *extra])
        slots = {name: node.allocatable.get("pods", 999) for name, node in self.nodes.items()}
        return {use.node for use in uses if pods[use.node] > slots.get(use.node, 999)} | {
            use.node
            for use in uses
            for resource in use.requests
            if use.node in self.nodes
            and taken[use.node, resource] > self.nodes[use.node].allocatable.get(resource, 0)
        }

    def overfull_queues(self, uses, phases, extra=()):
        """Of the queues that these pods are charged to, and their ancestors."""
        used = self.in_queues(phases, extra)
        charged = {(u.queue, (u.flavors.get(r, ""), r)) for u in uses for r in u.requests}
        return {
            queue.name
            for name, pool in charged
            for queue in self.lineage(name)
            if self._load(queue, pool, used, [*self.lineage(name)]) > self._ceiling(queue, pool)
        }

    def lineage(self, name):
        while name in self.queues:
            yield self.queues[name]
            name = self.queues[name].parent

    def _children(self, queue):
        return [child for child in self.queues.values() if child.parent == queue.name]

    def _share(self, queue, pool):
        quota = queue.quotas.get(pool)
        own = max(quota.share or 0, quota.guarantee or 0) if quota else 0
        below = [] if queue.divided else self._children(queue)
        return own + sum(self._share(child, pool) for child in below)

    def _floor(self, queue, pool):
        if not (quota := queue.quotas.get(pool)):
            return 0
        lent = quota.lending_limit
        return max(quota.guarantee or 0, 0 if lent is None else self._share(queue, pool) - lent)

    def _load(self, queue, pool, used, own):
        """Floors can come to more than is left of the hardware. A queue's `own` never bar it."""
        return used[queue.name, pool] + sum(
            max(self._load(child, pool, used, own), 0 if child in own else self._floor(child, pool))
            for child in self._children(queue)
        )

    def _ceiling(self, queue, pool):
        limits, quota = [float("inf")], queue.quotas.get(pool)
        if quota and quota.ceiling is not None:
            limits.append(quota.ceiling)
        if quota and quota.borrowing_limit is not None:
            limits.append(self._share(queue, pool) + quota.borrowing_limit)
        if not queue.parent and queue.divided:
            limits.append(sum(node.allocatable.get(pool[1], 0) for node in self.nodes.values()))
        elif not queue.parent:
            limits.append(self._share(queue, pool))
        return min(limits)
