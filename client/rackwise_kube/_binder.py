"""Binds pods to their seats.

The API server checks nothing on a bind, a bind cannot be undone, and other schedulers know
nothing of Rackwise's reservations. So every seat is checked before the first bind of a gang, and
each again before its own.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat

from rackwise import Admission, Assignment, Kind, Taint, Toleration
from rackwise_kube._api import Api, ApiError, pod_path
from rackwise_kube._cluster import Cluster
from rackwise_kube._members import Member

_AT_ONCE = 16


@dataclass(frozen=True, slots=True)
class Seat:
    assignment: Assignment
    rank: int
    node: str
    pod: str
    """May be empty, or name a pod that has gone."""


def seats_of(admission: Admission) -> Iterator[Seat]:
    """In rank order within each pod set, which is their order along the tree."""
    for assignment in admission.assignments:
        nodes = chain.from_iterable(map(repeat, assignment.nodes, assignment.counts))
        for index, node in enumerate(nodes):
            rank = assignment.ranks[index] if assignment.ranks else index
            yield Seat(assignment, rank, node, assignment.pods[index] if assignment.pods else "")


@dataclass
class Outcome:
    bound: int = 0
    spoiled: dict[str, str] = field(default_factory=dict)
    """Pods whose seats can no longer take them, and why."""
    failure: ApiError | None = None


class Binder:
    def __init__(self, api: Api, cluster: Cluster) -> None:
        self._api = api
        self._cluster = cluster
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._claims: defaultdict[str, dict[str, Member]] = defaultdict(dict)
        """By node, the pods that are about to be bound to it."""

    async def bind(
        self, work: Sequence[tuple[Seat, Member]], still_wanted: Callable[[], bool]
    ) -> Outcome:
        """Binds in order, and stops at the first seat or bind that fails."""
        outcome, remaining = Outcome(), iter(work)

        async def take_turns() -> None:
            for seat, member in remaining:
                async with self._turns:
                    if outcome.spoiled or outcome.failure or not still_wanted():
                        return
                    if fault := self._fault(seat, member):
                        outcome.spoiled[member.name] = fault
                        return
                    try:
                        await self._bind(member, seat.node)
                        outcome.bound += 1
                    except ApiError as error:
                        outcome.failure = error

        for seat, member in work:
            self._claims[seat.node][member.name] = member
        try:
            for seat, member in work:
                if fault := self._fault(seat, member):
                    outcome.spoiled[member.name] = fault
                    # Its neighbours on the node may fit without it.
                    del self._claims[seat.node][member.name]
            await asyncio.gather(*(take_turns() for _ in range(min(_AT_ONCE, len(work)))))
        finally:
            for seat, member in work:
                self._claims[seat.node].pop(member.name, None)
                if not self._claims[seat.node]:
                    del self._claims[seat.node]
        return outcome

    async def _bind(self, member: Member, node: str) -> None:
        pod = member.pod
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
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
        self._cluster.assume_bound(member.name, pod.uid, node)

    def _fault(self, seat: Seat, member: Member) -> str:
        found = self._cluster.get(Kind.KIND_NODE, seat.node)
        if found is None:
            return f"node {seat.node} is gone"
        node = found.node
        if node.not_ready or node.cordoned:
            return f"node {node.name} is {'not ready' if node.not_ready else 'cordoned'}"
        for key, value in member.pod.template.node_selector.items():
            if node.labels.get(key) != value:
                return f"node {node.name} does not have the label {key}={value}"
        for taint in node.taints:
            if not _tolerated(taint, self._tolerations(seat, member)):
                return f"node {node.name} has the taint {taint.key}"
        tenants = self._claims[node.name] | {m.name: m for m in self._cluster.bound_to(node.name)}
        taken = Counter(pods=len(tenants))
        for tenant in tenants.values():
            taken.update(dict(tenant.pod.requests))
        for resource in (*member.pod.requests, *({"pods"} & node.allocatable.keys())):
            if taken[resource] > node.allocatable.get(resource, 0):
                return f"node {node.name} no longer has the {resource}"
        return ""

    def _tolerations(self, seat: Seat, member: Member) -> Iterator[Toleration]:
        yield from member.pod.template.tolerations
        for name in set(seat.assignment.flavors.values()):
            if found := self._cluster.get(Kind.KIND_FLAVOR, name):
                yield from found.flavor.tolerations


def _tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    # Comparing numbers, for Gt and Lt, is left to the planner.
    return taint.effect == "PreferNoSchedule" or any(
        toleration.key in ("", taint.key)
        and toleration.effect in ("", taint.effect)
        and (toleration.operator not in ("", "Equal") or toleration.value == taint.value)
        for toleration in tolerations
    )
