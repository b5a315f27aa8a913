"""The cluster at one moment, read from the API server's objects. It uses none of Rackwise's code.

It knows what the churn makes: pods that ask only for GPUs, Jobs whose pods all run at once, and
budgets that each select one Job.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property

from tests.bridge.objects import GPU, ONE_RACK, RACK

USER_SUSPENDED = "example.com/suspended-by-user"
"""The label that the churn sets with `spec.suspend`. Any other suspension is the bridge's."""
_JOB_NAME = "batch.kubernetes.io/job-name"


@dataclass(frozen=True)
class Node:
    rack: str
    gpus: int
    cordoned: bool
    taints: tuple
    unready_since: float | None


@dataclass(frozen=True)
class Pod:
    name: str
    job: str | None
    ours: bool
    node: str | None
    gpus: int
    priority: int
    phase: str
    terminating: bool
    rejected: bool
    toleration: float
    """Seconds for which it stays on a node that is not ready."""

    @property
    def holds_room(self):
        return self.node and self.phase in ("Pending", "Running")

    @property
    def live(self):
        return self.phase in ("Pending", "Running") and not self.terminating


@dataclass(frozen=True)
class Job:
    size: int
    gpus: int
    one_rack: bool
    backoff_limit: int
    succeeded: int
    complete: bool
    failed: bool
    suspended: bool
    user_suspended: bool
    marks: tuple
    """Annotations that Rackwise has left on it."""


@dataclass(frozen=True)
class Gang:
    """A Job, or a lone pod, that Rackwise schedules."""

    name: str
    minimum: int
    gpus: int
    one_rack: bool
    priority: int
    bound: tuple
    waiting: tuple

    @property
    def short(self):
        """Whether it has pods on nodes, but too few."""
        return 0 < len(self.bound) < self.minimum


@dataclass(frozen=True)
class Cluster:
    nodes: dict = field(default_factory=dict)
    pods: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    budgets: dict = field(default_factory=dict)
    """From a Job's name to the disruptions that its budget allows."""

    @classmethod
    def of(cls, manifests):
        cluster = cls()
        for manifest in manifests:
            cluster = cluster.after(0, False, manifest)
        return cluster

    def after(self, time, deleted, manifest):
        name = manifest["metadata"]["name"]
        match manifest["kind"]:
            case "Node":
                table, value = "nodes", _node(manifest, self.nodes.get(name), time)
            case "Pod":
                table, value = "pods", _pod(manifest)
            case "Job":
                table, value = "jobs", _job(manifest)
            case "PodDisruptionBudget":
                name = manifest["spec"]["selector"]["matchLabels"][_JOB_NAME]
                table, value = "budgets", manifest.get("status", {}).get("disruptionsAllowed", 0)
        entries = getattr(self, table) | {name: value}
        if deleted:
            del entries[name]
        return replace(self, **{table: entries})

    @cached_property
    def gangs(self):
        members = defaultdict(list, {name: [] for name in self.jobs})
        for pod in self.pods.values():
            if pod.ours and (pod.job or pod.live):
                members[pod.job or pod.name].append(pod)
        gangs = {}
        for name, pods in members.items():
            bound = tuple(pod for pod in pods if pod.live and pod.node)
            waiting = tuple(pod for pod in pods if pod.live and not pod.node)
            priority = pods[0].priority if pods else 0
            if job := self.jobs.get(name):
                if not (job.complete or job.failed or job.user_suspended):
                    done = max(job.succeeded, sum(pod.phase == "Succeeded" for pod in pods))
                    shape = job.size - done, job.gpus, job.one_rack
                    gangs[name] = Gang(name, *shape, priority, bound, waiting)
            elif not pods[0].job:
                gangs[name] = Gang(name, 1, pods[0].gpus, False, priority, bound, waiting)
        return gangs

    def racks_of(self, pods):
        return {self.nodes[pod.node].rack for pod in pods if pod.node in self.nodes}

    def used(self, leaving=lambda pod: False):
        used = Counter()
        for pod in self.pods.values():
            if pod.holds_room and not leaving(pod):
                used[pod.node] += pod.gpus
        return used

    def racks_for(self, gang, leaving=lambda pod: False):
        """The racks in which the rest of the gang could go, were the `leaving` pods gone."""
        used, slots = self.used(leaving), Counter()
        for name, node in self.nodes.items():
            if node.unready_since is None and not node.cordoned:
                slots[node.rack] += max(node.gpus - used[name], 0) // gang.gpus
        missing = gang.minimum - len(gang.bound)
        if not gang.one_rack:
            return set(+slots) if slots.total() >= missing else set()
        allowed = self.racks_of(gang.bound) or slots
        return {rack for rack in allowed if slots[rack] >= missing}


def _node(manifest, before, time):
    status, spec = manifest["status"], manifest.get("spec", {})
    ready = any((c["type"], c["status"]) == ("Ready", "True") for c in status["conditions"])
    since = before.unready_since if before and before.unready_since is not None else time
    return Node(
        rack=manifest["metadata"]["labels"][RACK],
        gpus=int(status["allocatable"][GPU]),
        cordoned=spec.get("unschedulable", False),
        taints=tuple(taint["key"] for taint in spec.get("taints", ())),
        unready_since=None if ready else since,
    )


def _gpus(pod_spec):
    return int(pod_spec["containers"][0]["resources"]["limits"][GPU])


def _pod(manifest):
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest["status"]
    tolerations = (t.get("tolerationSeconds", math.inf) for t in spec.get("tolerations", ()))
    return Pod(
        name=metadata["name"],
        job=metadata.get("labels", {}).get(_JOB_NAME),
        ours=spec["schedulerName"] == "rackwise",
        node=spec.get("nodeName"),
        gpus=_gpus(spec),
        priority=spec.get("priority", 0),
        phase=status["phase"],
        terminating="deletionTimestamp" in metadata,
        rejected=status.get("reason", "").startswith("OutOf"),
        toleration=min(tolerations, default=math.inf),
    )


def _job(manifest):
    metadata, spec, status = manifest["metadata"], manifest["spec"], manifest.get("status", {})
    conditions = {c["type"] for c in status.get("conditions", ()) if c["status"] == "True"}
    template = spec["template"]
    return Job(
        size=spec["parallelism"],
        gpus=_gpus(template["spec"]),
        one_rack=ONE_RACK.items() <= template["metadata"].get("annotations", {}).items(),
        backoff_limit=spec.get("backoffLimit", 6),
        succeeded=status.get("succeeded", 0),
        complete=bool(conditions & {"Complete", "SuccessCriteriaMet"}),
        failed=bool(conditions & {"Failed", "FailureTarget"}),
        suspended=spec.get("suspend", False),
        user_suspended=USER_SUSPENDED in metadata.get("labels", {}),
        marks=tuple(key for key in metadata.get("annotations", {}) if key.startswith("rackwise/")),
    )
