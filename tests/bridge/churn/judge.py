"""Judges a run from the API server's watches and audit log alone.

`Judge.findings` checks the whole history, and `unsettled` a cluster that has been left alone.
Each finding starts with the name of its check.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from tests.bridge.churn.cluster import Cluster

GANG_TIMEOUT = 12
"""The bridge's `--gang-timeout`."""
_DECISION_AGE = 15
"""How long a cause may precede its eviction: either program may be down in between."""
_ROLLBACK_DELAY = 25
"""How long a rollback may take once it is due, for the same reason."""
_LAG = 1.5
"""How far a watch may be behind, and a timestamp of whole seconds be off."""


class Moment(NamedTuple):
    """The cluster from `start` until the next change."""

    start: float
    end: float
    before: Cluster
    cluster: Cluster
    short_since: dict


class Judge:
    def __init__(self, changes, requests):
        """`requests` are the bridge's entries in the audit log."""
        self.tally = Counter()
        """What happened, to show that a run which passed had something to get wrong."""
        self._requests = [r for r in requests if r["responseStatus"]["code"] < 300]
        self._moments = list(_moments(changes))
        self._starts = [moment.start for moment in self._moments]
        self._raced = set()
        """The pods on nodes that two schedulers filled at once."""
        checks = (self._overfilled, self._split, self._failed, self._unlawful, self._resumed)
        first = {}
        for check in checks:
            for time, subject, text in check():
                first.setdefault((check, subject), (time - self._starts[0], text))
        self.findings = [f"{text} (at {time:.1f} s)" for time, text in sorted(first.values())]

    def _overfilled(self):
        bound_at = {}
        for moment in self._moments:
            cluster = moment.cluster
            for pod, old in _changed_pods(moment):
                if not pod.node or (old and old.node):
                    continue
                self.tally["binds"] += pod.ours
                bound_at[pod.node, pod.ours] = moment.start
                node, used = cluster.nodes.get(pod.node), cluster.used()[pod.node]
                if not node or used <= node.gpus:
                    continue
                # Nothing can order the binds of two schedulers; the kubelet rejects the later pod.
                if moment.start - bound_at.get((pod.node, not pod.ours), -_LAG) < _LAG:
                    self.tally["races with kube-scheduler"] += 1
                    self._raced |= {p.name for p in cluster.pods.values() if p.node == pod.node}
                else:
                    text = f"overfilled: {pod.name} took {pod.node} to {used} of {node.gpus} GPUs"
                    yield moment.start, pod.name, text

    def _split(self):
        # The bridge lists the nodes when it starts, and its timers then start again.
        restarts = [_time(r) for r in self._requests if _target(r) == ("list", "nodes", None)]
        stuck_since = {}
        for moment in self._moments:
            cluster = moment.cluster
            stuck = {}
            for name, gang in cluster.gangs.items():
                if gang.one_rack and len(racks := cluster.racks_of(gang.bound)) > 1:
                    yield moment.start, name, f"split: {name} is in the racks {sorted(racks)}"
                if gang.short and gang.waiting and name not in cluster.budgets:
                    stuck[name] = stuck_since.get(name, moment.start)
                    since = max([stuck[name], *(t for t in restarts if t < moment.end)])
                    if moment.end - since > GANG_TIMEOUT + _ROLLBACK_DELAY:
                        count = f"{len(gang.bound)} of {gang.minimum}"
                        yield since, name, f"split: {name} stayed at {count} pods while more waited"
            stuck_since = stuck

    def _failed(self):
        """A Job may fail only of pods that failed by themselves, lost their node or lost a race."""
        own_failures = defaultdict(set)
        for moment in self._moments:
            cluster = moment.cluster
            for pod in cluster.pods.values():
                crashed = pod.phase == "Failed" and not (pod.terminating or pod.rejected)
                orphaned = pod.live and pod.node and pod.node not in cluster.nodes
                if crashed or orphaned or (pod.rejected and pod.name in self._raced):
                    own_failures[pod.job].add(pod.name)
            for name, job in cluster.jobs.items():
                if job.failed and (own := len(own_failures[name])) <= job.backoff_limit:
                    limit = f"a backoffLimit of {job.backoff_limit}"
                    yield moment.start, name, f"failed: {name}, with {own} own failures and {limit}"
        rejected = {
            p.name for m in self._moments for p, _ in _changed_pods(m) if p.rejected and p.ours
        }
        self.tally["of our pods rejected by a kubelet"] = len(rejected)
        jobs = self._moments[-1].cluster.jobs.values()
        self.tally["completed Jobs"] = sum(job.complete for job in jobs)

    def _resumed(self):
        for moment in self._moments:
            for name, job in moment.cluster.jobs.items():
                if job.user_suspended and not job.suspended:
                    yield moment.start, name, f"resumed: {name}, which its user had suspended"

    def _unlawful(self):
        for time, verb, name in self._stops():
            recent = self._during(time - _DECISION_AGE, time)
            if verb == "suspended" and _over_budget(name, self._during(time - 2 * _LAG, time)):
                yield time, name, f"unlawful: {name} was suspended, though its budget forbade it"
            causes = (_cause(name, moment, min(moment.end, time)) for moment in reversed(recent))
            if cause := min(filter(None, causes), default=None):
                self.tally[f"{verb} for {cause}"] += 1
            else:
                yield time, name, f"unlawful: {name} was {verb} with no cause"

    def _stops(self):
        """Each time that the bridge stopped work, as (time, verb, gang)."""
        gang_of = {}
        for moment in self._moments:
            gang_of |= {pod.name: pod.job or pod.name for pod, _ in _changed_pods(moment)}
            for name, job in moment.cluster.jobs.items():
                old = moment.before.jobs.get(name)
                if old and job.suspended and not (old.suspended or job.user_suspended):
                    yield moment.start, "suspended", name
        for request in self._requests:
            stops = _target(request) in (("create", "pods", "eviction"), ("delete", "pods", None))
            if stops and "dryRun" not in request["requestURI"]:
                pod = request["objectRef"]["name"]
                yield _time(request), "evicted", gang_of.get(pod, pod)

    def _during(self, start, end):
        first = max(bisect_right(self._starts, start) - 1, 0)
        return self._moments[first : bisect_right(self._starts, end)]


def unsettled(cluster):
    """What is wrong with a cluster that has been left alone, if it stays as it is."""
    findings = [
        f"left over: the taint {key} on {name}"
        for name, node in cluster.nodes.items()
        for key in node.taints
    ]
    for name, job in cluster.jobs.items():
        if job.marks or (job.suspended and not job.user_suspended):
            findings.append(f"left over: the suspension of {name}")
    for name, gang in cluster.gangs.items():
        if len(gang.bound) >= gang.minimum:
            continue
        state = f"{len(gang.bound)} of {gang.minimum} pods bound and {len(gang.waiting)} waiting"

        def could_go(pod, gang=gang):
            return _outranks(gang, pod) and pod.job not in cluster.budgets

        if cluster.racks_for(gang):
            findings.append(f"idle: {name} fits, but has {state}")
        elif gang.bound and name not in cluster.budgets:
            findings.append(f"split: {name} has {state}")
        elif not gang.bound and cluster.racks_for(gang, could_go):
            findings.append(f"idle: {name} could preempt, but has {state}")
    return findings


def _cause(name, moment, now):
    """Why the gang could lawfully be stopped at that moment, if it could."""
    cluster = moment.cluster
    if not (victim := cluster.gangs.get(name)):
        return None
    for pod in cluster.pods.values():
        if (pod.job or pod.name) == name and pod.holds_room:
            if (node := cluster.nodes.get(pod.node)) is None:
                return "a deleted node"
            if node.unready_since is not None and now - node.unready_since > pod.toleration - _LAG:
                return "a failed node"
    if victim.waiting and now - moment.short_since.get(name, now) > GANG_TIMEOUT - _LAG:
        return "a rollback"
    waiting = [gang for gang in cluster.gangs.values() if gang.waiting]
    for gang in waiting:
        if gang.priority <= victim.priority or len(gang.bound) + len(gang.waiting) < gang.minimum:
            continue
        # Free room may be promised to another gang that waits, which the API server cannot show.
        rivals = any(other is not gang and other.priority >= gang.priority for other in waiting)
        racks = cluster.racks_for(gang, lambda p, g=gang: p.terminating or _outranks(g, p))
        if racks & cluster.racks_of(victim.bound):
            if rivals or not cluster.racks_for(gang):
                return "a preemption"
            if any(len(g.bound) + len(g.waiting) < g.minimum for g in cluster.gangs.values()):
                return "a preemption beside room that may be kept for pods to come"
    return None


def _outranks(gang, pod):
    return pod.ours and pod.priority < gang.priority


def _over_budget(name, moments):
    """Whether the Job had more running pods than its budget would let go, all the while."""

    def is_over(cluster):
        pods = cluster.gangs[name].bound if name in cluster.gangs else ()
        running = sum(pod.phase == "Running" and pod.node in cluster.nodes for pod in pods)
        return running > cluster.budgets.get(name, running)

    return all(is_over(moment.cluster) for moment in moments)


def _moments(changes):
    cluster, short_since = Cluster(), {}
    ends = [change.time for change in changes[1:]] + [changes[-1].time]
    for change, end in zip(changes, ends):
        before, cluster = cluster, cluster.after(*change)
        short = (name for name, gang in cluster.gangs.items() if gang.short)
        short_since = {name: short_since.get(name, change.time) for name in short}
        yield Moment(change.time, end, before, cluster, short_since)


def _changed_pods(moment):
    old, new = moment.before.pods, moment.cluster.pods
    return [(value, old.get(name)) for name, value in new.items() if value is not old.get(name)]


def _target(request):
    reference = request.get("objectRef", {})
    return request["verb"], reference.get("resource"), reference.get("subresource")


def _time(request):
    return datetime.fromisoformat(request["requestReceivedTimestamp"]).timestamp()
