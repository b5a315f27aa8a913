"""Binds or steers pods to the nodes that they were admitted to.

The API server checks nothing on a bind, a bind cannot be undone, and other schedulers know
nothing of Rackwise's reservations. So every node is checked before the first bind of a gang, and
each again before its own. Steering cannot be undone either, and differs only in the last call.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

from rackwise import Admission, Assignment, Kind, Toleration
from rackwise_kube._api import STRATEGIC_PATCH, Api, ApiError, Json, in_parallel, pod_path
from rackwise_kube._bind_record import BindRecord
from rackwise_kube._cluster import Cluster
from rackwise_kube._conflicts import ClosedDomains, port_in_use
from rackwise_kube._gangs import Gang
from rackwise_kube._members import USE_THE_GATE, Member
from rackwise_kube._selectors import mismatch, untolerated
from rackwise_kube._steering import HOSTNAME, Steering, steering_patch

_AT_ONCE = 16
_PATCH_TRIES = 3


@dataclass(frozen=True, slots=True)
class Placement:
    """The room that an admission reserves for one pod."""

    assignment: Assignment
    rank: int
    node: str
    pod: str
    """May be empty, or name a pod that has gone."""


def placements_of(admission: Admission) -> Iterator[Placement]:
    """In rank order within each pod set, which is their order along the tree."""
    for assignment in admission.assignments:
        nodes = chain.from_iterable(map(repeat, assignment.nodes, assignment.counts))
        for index, node in enumerate(nodes):
            rank = assignment.ranks[index] if assignment.ranks else index
            yield Placement(
                assignment, rank, node, assignment.pods[index] if assignment.pods else ""
            )


@dataclass
class Outcome:
    bound: int = 0
    spoiled: dict[str, str] = field(default_factory=dict)
    """Pods whose nodes can no longer take them, and why."""
    failure: ApiError | None = None


class Binder:
    def __init__(self, api: Api, cluster: Cluster) -> None:
        self._api = api
        self._cluster = cluster
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._claims: defaultdict[str, dict[str, Member]] = defaultdict(dict)
        """By node, the pods that are about to be bound to it."""

    async def bind(
        self, gang: Gang, work: Sequence[tuple[Placement, Member]], still_wanted: Callable[[], bool]
    ) -> Outcome:
        """Binds in order, and stops at the first placement or bind that fails."""
        outcome, remaining = Outcome(), iter(work)
        record, closed = self._record(gang), ClosedDomains(self._cluster)

        async def take_turns() -> None:
            for placement, member in remaining:
                async with self._turns:
                    if outcome.spoiled or outcome.failure or not still_wanted():
                        return
                    if fault := self._fault(placement, member, closed):
                        outcome.spoiled[member.name] = fault
                        return
                    try:
                        commit = self._steer if member.steered else self._bind
                        node = await commit(placement, member, record)
                        self._cluster.assume_bound(member, node, record)
                        outcome.bound += 1
                    except ApiError as error:
                        outcome.failure = error

        for placement, member in work:
            self._claims[placement.node][member.name] = member
        try:
            for placement, member in work:
                self._check_node(placement, member)
                if fault := self._fault(placement, member, closed):
                    outcome.spoiled[member.name] = fault
                    # Its neighbours on the node may fit without it.
                    del self._claims[placement.node][member.name]
            if not outcome.spoiled:
                await in_parallel(
                    self._add_tolerations(placement, member)
                    for placement, member in work
                    if not member.steered
                )
            await asyncio.gather(*(take_turns() for _ in range(min(_AT_ONCE, len(work)))))
        except ApiError as error:
            outcome.failure = error
        finally:
            for placement, member in work:
                self._claims[placement.node].pop(member.name, None)
                if not self._claims[placement.node]:
                    del self._claims[placement.node]
        return outcome

    def _record(self, gang: Gang) -> BindRecord:
        shape = gang.shape
        record = BindRecord(gang.name, shape.size, shape.generation)
        named = shape.workload.priority_class if shape.workload else ""
        if found := self._cluster.get(Kind.KIND_PRIORITY_CLASS, named):
            return record._replace(priority_class=named, priority=found.priority_class.value)
        return record

    async def _add_tolerations(self, placement: Placement, member: Member) -> None:
        """Gives the pod its flavors' tolerations. Without them a NoExecute taint would kill it."""
        if not (added := self._missing_tolerations(placement, member)):
            return
        try:
            pod = await self._api.get(pod_path(member.name))
            spec = {"tolerations": [*pod["spec"].get("tolerations", ()), *added]}
            metadata = {
                "uid": member.pod.uid,
                "resourceVersion": pod["metadata"]["resourceVersion"],
            }
            patch = {"metadata": metadata, "spec": spec}
            await self._api.patch(pod_path(member.name), patch, STRATEGIC_PATCH)
        except ApiError as error:
            if not error.forbidden:
                raise
            node = self._cluster.node(placement.node)
            for taint in untolerated(node.taints if node else (), member.pod.template.tolerations):
                if taint.effect == "NoExecute":
                    message = (
                        f"the taint {taint.key} needs its flavor's toleration, and the bridge "
                        "lacks the right to patch pods; grant it, or give the pod that toleration"
                    )
                    raise ApiError(403, message) from None

    def _missing_tolerations(self, placement: Placement, member: Member) -> list[Json]:
        return [
            {key: getattr(each, key) for key in ("key", "operator", "value", "effect")}
            for each in self._flavor_tolerations(placement)
            if each not in member.pod.template.tolerations
        ]

    async def _steer(self, placement: Placement, member: Member, record: BindRecord) -> str:
        """Returns the node that the pod is now steered to."""
        node, path = self._cluster.node(placement.node), pod_path(member.name)
        if not (hostname := node.labels.get(HOSTNAME) if node else ""):
            raise ApiError(409, f"node {placement.node} has changed")
        added = self._missing_tolerations(placement, member)
        for _ in range(_PATCH_TRIES):
            pod = await self._api.get(path)
            if pod["metadata"]["uid"] != member.pod.uid or not (steering := Steering.of(pod)):
                break
            if steering.node:
                # By an earlier patch whose answer was lost.
                return steering.node
            patch = steering_patch(pod, placement.node, hostname, added, record.annotations())
            try:
                await self._api.patch(path, patch, STRATEGIC_PATCH)
                return placement.node
            except ApiError as error:
                if not error.outdated:
                    raise
        raise ApiError(409, f"pod {member.name} has changed")

    async def _bind(self, placement: Placement, member: Member, record: BindRecord) -> str:
        """Returns the node that the pod is now bound to."""
        pod, node = member.pod, placement.node
        identity = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": identity | {"annotations": record.annotations()},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        }
        try:
            await self._api.post(pod_path(member.name, "binding"), binding)
        except ApiError as error:
            if error.status != 409:
                raise
            # An earlier bind whose answer was lost gives this too.
            found = await self._api.get(pod_path(member.name))
            node = found["spec"].get("nodeName")
            if not node or found["metadata"]["uid"] != pod.uid:
                raise
        return node

    def _check_node(self, placement: Placement, member: Member) -> None:
        """Raises if the pod cannot be started this way on its node, which a new plan may choose."""
        if (node := self._cluster.node(placement.node)) is None:
            return
        if member.steered and HOSTNAME not in node.labels:
            raise ApiError(422, f"node {node.name} has no label {HOSTNAME} to steer by; add it")
        room = self._cluster.nodes.room_of(node)
        for resource in () if member.steered else member.pod.requests:
            if room.get(resource) and not node.allocatable.get(resource):
                cause = f"on node {node.name} only kube-scheduler allocates {resource}"
                raise ApiError(422, f"{cause}; {USE_THE_GATE}")

    def _fault(self, placement: Placement, member: Member, closed: ClosedDomains) -> str:
        cluster = self._cluster
        if (node := cluster.node(placement.node)) is None:
            return f"node {placement.node} is gone"
        pod, room = cluster.as_sent(member), cluster.nodes.room_of(node)
        if fault := (
            cluster.obstacle(member)
            or mismatch(pod.template, node, self._flavor_tolerations(placement))
            or closed.fault(pod, node)
        ):
            return fault
        members = self._claims[node.name] | {m.name: m for m in cluster.pods.bound_to(node.name)}
        tenants = list(map(cluster.as_sent, members.values()))
        if port := port_in_use(pod, tenants):
            return f"node {node.name} no longer has the port {port}"
        taken = Counter(pods=len(tenants))
        for tenant in tenants:
            taken.update(dict(tenant.requests))
        for resource in (*pod.requests, *({"pods"} & node.allocatable.keys())):
            if taken[resource] > room.get(resource, 0):
                return f"node {node.name} no longer has the {resource}"
        return ""

    def _flavor_tolerations(self, placement: Placement) -> Iterator[Toleration]:
        for name in sorted(set(placement.assignment.flavors.values())):
            if found := self._cluster.get(Kind.KIND_FLAVOR, name):
                yield from found.flavor.tolerations
