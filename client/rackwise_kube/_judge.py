"""What Rackwise would have evicted in another scheduler's place, on the state just before.

It must make room for the same pods, with no room that the other could not use. A gain counts only
if its victims are of the kind that the other took too, since that one may have rules that the
bridge cannot see. Wherever that is in doubt, the preemption is left unjudged, with the reason.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from rackwise import (
    Event,
    Kind,
    Mode,
    Object,
    ObservedPreemption,
    Outcome,
    Plan,
    Pod,
    Victim,
    Workload,
)
from rackwise.manifests._resource_names import CLAIMED_DEVICES, DEVICE_CLASS
from rackwise.v1.objects_pb2 import DisruptionBudget
from rackwise_kube._catalog import Key
from rackwise_kube._members import LONE_PREFIX
from rackwise_kube._past import Past
from rackwise_kube._signs import KUEUE

_VICTIMS_NAMED = 10


class CannotJudgeError(Exception):
    """The comparison would not be like for like."""


@dataclass
class Preemption:
    """All that one scheduler evicted for one workload, in one go."""

    scheduler: str
    preemptor: str
    """Empty if it is not known."""
    is_by_gang: bool
    """Whether the scheduler makes room for a whole gang at once, and not pod by pod."""
    pods: set[str] = field(default_factory=set)
    """The victims, if it evicts pods."""
    workloads: set[str] = field(default_factory=set)
    """The victims, if it evicts workloads."""
    nodes: set[str] = field(default_factory=set)
    """Of `pods`."""


class Case:
    def __init__(self, preemption: Preemption, past: Past) -> None:
        self._it, self._past = preemption, past
        self._edits: dict[Key, Object] = {}
        self._wanted = 0
        by_workload = defaultdict(list)
        for name in preemption.pods:
            if pod := past.pod(name):
                by_workload[_workload_of(pod)].append(name)
        self._actual = [
            *(Victim(workload=name, pods=pods) for name, pods in by_workload.items()),
            *(Victim(workload=name, whole=True) for name in preemption.workloads),
        ]
        self.actual = self._evicted(self._actual)

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        return self._past.pods()

    @cached_property
    def _pods_of(self) -> dict[str, dict[str, Pod]]:
        """By workload. A pod that is in none stands for itself."""
        by_workload: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
        for name, pod in self._pods.items():
            by_workload[_workload_of(pod)][name] = pod
        return by_workload

    def _is_waiting(self, other: Preemption) -> bool:
        """Whether the other's preemptor had yet to take the room that was made for it."""
        if other.scheduler == KUEUE:
            found = self._past.workload(other.preemptor)
            return found is not None and not found.HasField("running")
        return any(not pod.node for pod in self._pods_of.get(other.preemptor, {}).values())

    def suppose(
        self,
        earlier: Iterable[Preemption],
        promises: Mapping[str, str],
        nominated: Collection[str],
        budgets: Callable[[Pod], Iterable[DisruptionBudget]],
    ) -> list[Event]:
        """The changes to plan on.

        `promises` gives the nodes to which pods had been nominated before, and `nominated` the pods
        that have been by now.
        """
        it = self._it
        if not it.preemptor:
            raise CannotJudgeError("nothing says which one workload the room was for")
        if not self.actual.gpus:
            raise CannotJudgeError("no whole GPU was evicted")
        unsettled = [other for other in earlier if self._is_waiting(other)]
        if unsettled and it.is_by_gang:
            raise CannotJudgeError(
                f"{unsettled[0].preemptor} had yet to take the room and quota of its own victims"
            )
        waiting = self._suppose_preemptor(nominated)
        promised = {node for other in unsettled for node in other.nodes}
        for name, pod in self._pods.items():
            if pod.terminating and _whole_gpus(pod.requests):
                promised.add(pod.node)
            elif not pod.node and name in promises and name not in waiting:
                promised.add(promises[name])
        if shared := promised & it.nodes:
            raise CannotJudgeError(f"room on node {min(shared)} was already being freed")
        for node in promised:
            if found := self._past.get(key := Key(Kind.KIND_NODE, node)):
                self._edits[key] = Object(node=found.node)
                self._edits[key].node.cordoned = True
        if not it.is_by_gang:
            self._suppose_lone_victims(budgets)
        return self._past.as_events(self._edits)

    def _suppose_preemptor(self, nominated: Collection[str]) -> Collection[str]:
        """Has it wait for all that it lacked. Returns its waiting pods."""
        it, key = self._it, Key(Kind.KIND_WORKLOAD, self._it.preemptor)
        if (found := self._past.earliest(key)) is None:
            raise CannotJudgeError(f"{it.preemptor} is no workload that Rackwise can read")
        self._edits[key] = Object(workload=found.workload)
        workload = self._edits[key].workload
        workload.ClearField("running")
        if it.scheduler == KUEUE:
            self._wanted = sum(pods.count for pods in workload.pod_sets)
            return ()
        later = {n: pod for n, pod in self._past.later_pods() if _workload_of(pod) == it.preemptor}
        if any(pod.node for pod in later.values()):
            raise CannotJudgeError("some of its pods were bound before they were seen to wait")
        self._edits |= {Key(Kind.KIND_POD, name): Object(pod=pod) for name, pod in later.items()}
        pods = {n: p for n, p in (self._pods_of[it.preemptor] | later).items() if not p.terminating}
        waiting = {name for name, pod in pods.items() if not pod.node}
        placed = sum(name in nominated or self._past.is_bound_now(name) for name in waiting)
        if placed < len(waiting) and not it.is_by_gang:
            raise CannotJudgeError(
                f"room was made for only {placed} of {len(waiting)} waiting pods"
            )
        workload.ClearField("pod_sets")
        workload.ClearField("pod_set_minimums")
        workload.min_count, self._wanted = len(pods), len(waiting)
        return waiting

    def _suppose_lone_victims(self, budgets: Callable[[Pod], Iterable[DisruptionBudget]]) -> None:
        """A pod in no workload is never Rackwise's victim, but may be the other's."""
        priority = self._priority(self._it.preemptor)
        for name, pod in self._pods.items():
            may_go = pod.node and not (pod.workload or pod.terminating) and pod.priority < priority
            if may_go and (name in self._it.pods or _whole_gpus(pod.requests)):
                alone = Workload(
                    name=LONE_PREFIX + pod.name,
                    namespace=pod.namespace,
                    mode=Mode.MODE_OBSERVED,
                    priority=pod.priority,
                    budgets=budgets(pod),
                )
                self._edits[Key(Kind.KIND_WORKLOAD, _workload_of(pod))] = Object(workload=alone)
                self._edits[Key(Kind.KIND_POD, name)] = joined = Object(pod=pod)
                joined.pod.workload = alone.name

    def weigh(self, plan: Plan, sharing: Collection[str]) -> ObservedPreemption.Evicted:
        """What the plan evicts. `sharing` are nodes with parts of GPUs that no request shows."""
        if plan.outcome == Outcome.OUTCOME_PENDING:
            why = f"{plan.reason.code}: {plan.reason.message}"
            raise CannotJudgeError(f"Rackwise would have left it waiting ({why})")
        if any(victim.already_leaving for victim in plan.victims):
            raise CannotJudgeError("Rackwise would have used room that was already being freed")
        if not plan.victims:
            raise CannotJudgeError(
                "Rackwise sees room with no eviction, so the other scheduler may follow a rule "
                "that is not mirrored"
            )
        if (placed := sum(sum(each.counts) for each in plan.assignments)) < self._wanted:
            raise CannotJudgeError(f"Rackwise would have started {placed} of {self._wanted} pods")
        nodes = {node for each in plan.assignments for node in each.nodes} | self._it.nodes
        divided = (
            p.node for p in self._pods.values() if p.node in nodes and _has_parts(p.requests)
        )
        if node := min({*divided, *nodes.intersection(sharing)}, default=""):
            raise CannotJudgeError(f"pods share GPUs on node {node}, and parts are not counted")
        planned = self._evicted(plan.victims)
        if planned.gpus < self.actual.gpus:
            self._check_likeness([victim.workload for victim in plan.victims])
        return planned

    def _check_likeness(self, ours: list[str]) -> None:
        theirs = [victim.workload for victim in self._actual]
        highest, queues = max(map(self._priority, theirs)), set(map(self._queue, theirs))
        newest = max(map(self._start, theirs))
        # KAI's minimum runtimes and Volcano's cooldowns are not mirrored.
        may_spare_the_young = self._it.is_by_gang and self._it.scheduler != KUEUE
        for name in ours:
            if self._priority(name) > highest:
                unlike = "has a higher priority than the other's victims"
            elif self._queue(name) not in queues:
                unlike = "is in a queue from which the other took nothing"
            elif may_spare_the_young and self._start(name) > newest:
                unlike = "had run for less time than the other's victims"
            else:
                continue
            raise CannotJudgeError(f"Rackwise would have evicted {name}, which {unlike}")

    def _evicted(self, victims: Collection[Victim]) -> ObservedPreemption.Evicted:
        return ObservedPreemption.Evicted(
            gpus=sum(map(self._gpus, victims)),
            victims=sorted(victim.workload for victim in victims)[:_VICTIMS_NAMED],
            victim_count=len(victims),
        )

    def _gpus(self, victim: Victim) -> int:
        workload = self._workload(victim.workload)
        charged = sum(_whole_gpus({c.resource: c.amount}) for c in workload.running.charges)
        if victim.whole and charged:
            return charged
        pods = self._members(victim.workload) if victim.whole else map(self._past.pod, victim.pods)
        bound = sum(_whole_gpus(pod.requests) for pod in pods if pod and pod.node)
        each = {pods.name: _whole_gpus(pods.requests) for pods in workload.pod_sets}
        return bound + sum(each.get(group.pod_set, 0) * len(group.ranks) for group in victim.ranks)

    def _members(self, name: str) -> Collection[Pod]:
        return self._pods_of.get(name, {}).values()

    def _workload(self, name: str) -> Workload:
        found = self._past.earliest(Key(Kind.KIND_WORKLOAD, name))
        return found.workload if found else Workload()

    def _priority(self, name: str) -> int:
        if (workload := self._workload(name)).HasField("priority"):
            return workload.priority
        if found := self._past.get(Key(Kind.KIND_PRIORITY_CLASS, workload.priority_class)):
            return found.priority_class.value
        return max((pod.priority for pod in self._members(name)), default=0)

    def _queue(self, name: str) -> str:
        workload = self._workload(name)
        local = workload.local_queue and f"{workload.namespace}/{workload.local_queue}"
        return workload.running.queue or workload.queue or local

    def _start(self, name: str) -> int:
        return max((pod.start_time.seconds for pod in self._members(name)), default=0)


def _workload_of(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.workload or LONE_PREFIX + pod.name}"


def _is_whole_gpu(resource: str) -> bool:
    return resource.endswith("/gpu") or resource.startswith(f"{DEVICE_CLASS}gpu.")


def _whole_gpus(requests: Mapping[str, int]) -> int:
    """Not a sum, since a claimed GPU is counted under each name that it has."""
    return max((amount for name, amount in requests.items() if _is_whole_gpu(name)), default=0)


def _has_parts(requests: Mapping[str, int]) -> bool:
    """Such as nvidia.com/gpumem, volcano.sh/vgpu-number or nvidia.com/mig-1g.5gb."""
    others = (n for n in requests if not (_is_whole_gpu(n) or n.startswith(CLAIMED_DEVICES)))
    return any("gpu" in name or "/mig-" in name for name in others)
