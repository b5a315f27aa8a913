"""Everything that is known at one revision.

A snapshot is never changed once it is published, and shares all that it can with the one before.
Values that only some callers need are worked out on first use. Two threads may both do that, and
get the same result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from immutables import Map

from ..model.decisions import UNDECIDED, Standing
from ..model.objects import (
    POLICY_NAME,
    Flavor,
    Kind,
    LocalQueue,
    Namespace,
    Node,
    Object,
    Pod,
    Policy,
    PriorityClass,
    Workload,
)
from ..model.values import EMPTY, FrozenMap, Labels, immutable
from ..preemption.candidates import CandidateTable, Tenancies
from ..quota.tree import QueueNode, QueueTree, build_queue_tree
from ..quota.usage import QuotaUsage, UsageByQueue
from ..topology.fleet import Fleet
from ..topology.forest import Forest
from .gang import Allocation, Gang, make_gang
from .inferred_placement import settle
from .table import Deltas, Rows, Table, minus, shifted

_DEFAULT_POLICY = Policy()

Names = Map[str, None]


@immutable
class Room:
    """What is free on each node. Victims leave and holders arrive, so there are two answers."""

    now: Rows
    """With those who are leaving still there."""
    later: Rows
    """With them gone, and the holders in their place."""
    free: Rows
    """The lesser of the two: what can be had at once, and kept."""
    vague: Mapping[str, list[Allocation]]
    """Nodes for the seats that are only known by their domain."""


@immutable
class Epochs:
    """Counters that tell the cycle whether a waiting gang is worth another try."""

    reshaped: int = 0
    """An object other than a node, a workload or a pod changed."""
    freed: int = 0
    """Room or quota was given up."""
    charged: int = 0
    """A queue's use grew, so there may be a new victim."""


@dataclass(eq=False)
class Snapshot:
    revision: int = 0
    objects: Mapping[Kind, Map[str, Any]] = field(
        default_factory=lambda: dict.fromkeys(Kind, Map())
    )
    standings: Map[str, Standing] = field(default_factory=Map)
    cursor: int = 0
    epochs: Epochs = field(default_factory=Epochs)

    slots: Map[str, int] = field(default_factory=Map)
    unused_node_ids: tuple[int, ...] = ()
    fleet: Fleet = field(default_factory=Fleet)
    forest: Forest = field(default_factory=Forest.empty)
    hosts: Map[str, tuple[str, ...]] = field(default_factory=Map)
    """Hostname label to nodes, where the two differ."""
    hardware: Mapping[str, int] = EMPTY
    allocatable: Table = field(default_factory=Table)
    spare: Table = field(default_factory=Table)
    """Allocatable, less what stays."""
    leaving: Table = field(default_factory=Table)
    held: Table = field(default_factory=Table)

    accounts: QueueTree = field(default_factory=lambda: build_queue_tree({}))
    charged: UsageByQueue = EMPTY
    charged_leaving: UsageByQueue = EMPTY
    charged_held: UsageByQueue = EMPTY

    gangs: Map[str, Gang] = field(default_factory=Map)
    pods_by_workload: Map[str, Mapping[str, Pod]] = field(default_factory=Map)
    """By the name that they give for their workload."""
    aliases: Map[str, tuple[str, ...]] = field(default_factory=Map)
    gangs_on: Map[str, tuple[str, ...]] = field(default_factory=Map)
    """Node to the gangs that sit or hold there."""
    holders: Names = field(default_factory=Map)
    leavers: Names = field(default_factory=Map)
    unbound: Names = field(default_factory=Map)
    """Gangs with a deadline to bind."""
    refused: Names = field(default_factory=Map)
    """Gangs whose eviction was refused, with a cause."""
    preempted: Names = field(default_factory=Map)
    """Gangs with a preemption record that has no expiry yet."""
    vague: Names = field(default_factory=Map)

    _room: Room | None = None
    _tenancy: CandidateTable | None = None
    _tenancies: Tenancies = field(default_factory=Tenancies)

    def successor(self, revision: int) -> Snapshot:
        """A copy for the writer to change before it is published."""
        new = Snapshot.__new__(Snapshot)
        new.__dict__ = self.__dict__.copy()
        new.revision, new._room, new._tenancy = revision, None, None
        return new

    @property
    def policy(self) -> Policy:
        policy: Policy = self.objects[Kind.POLICY].get(POLICY_NAME, _DEFAULT_POLICY)
        return policy

    def get(self, kind: Kind, name: str) -> Object | None:
        return self.objects[kind].get(name)

    def node(self, name: str) -> Node | None:
        return self.objects[Kind.NODE].get(name)

    def flavor(self, name: str) -> Flavor | None:
        return self.objects[Kind.FLAVOR].get(name)

    def local_queue(self, name: str) -> LocalQueue | None:
        return self.objects[Kind.LOCAL_QUEUE].get(name)

    def namespace(self, name: str) -> Namespace | None:
        return self.objects[Kind.NAMESPACE].get(name)

    def priority_class(self, name: str) -> PriorityClass | None:
        return self.objects[Kind.PRIORITY_CLASS].get(name)

    def queue_behind(self, local_queue: str) -> str:
        found = self.local_queue(local_queue) if local_queue else None
        return found.queue if found else ""

    def node_of_host(self, hostname: str) -> str:
        return self.hosts.get(hostname, (hostname,))[0]

    def likely_flavors(self, queue: str, node: str) -> Labels:
        """For work that was not admitted here: in each group, the first flavor of the node."""
        account = self.accounts.get(queue)
        if account is None or all(group.flavors == ("",) for group in account.groups):
            return EMPTY
        labels = found.labels.items() if (found := self.node(node)) else EMPTY.items()
        flavors = {}
        for group in account.groups:
            matching = (
                name
                for name in group.flavors
                if (flavor := self.flavor(name)) and flavor.node_labels.items() <= labels
            )
            flavors.update(dict.fromkeys(group.resources, next(matching, group.flavors[0])))
        return FrozenMap(flavors)

    def account(self, gang: Gang) -> QueueNode | None:
        return self.accounts.get(gang.queue)

    def claimants(self, name: str) -> tuple[str, ...]:
        """The workloads that a pod may mean by this name; the first is the one."""
        return (name,) if name in self.objects[Kind.WORKLOAD] else self.aliases.get(name, ())

    def gang_for(self, spec: Workload) -> Gang:
        """The workload with the pods and the standing that it has here, be it stored or not."""
        pods = list(self.pods_by_workload.get(spec.name, EMPTY).values())
        for alias in spec.aliases:
            if alias != spec.name and self.claimants(alias)[:1] in ((), (spec.name,)):
                pods += self.pods_by_workload.get(alias, EMPTY).values()
        if pods:
            pods.sort(key=lambda pod: (len(pod.name), pod.name))  # So that pod-2 precedes pod-10.
        standing = self.standings.get(spec.name, UNDECIDED)
        return make_gang(self, spec, pods, standing if standing.uid == spec.uid else UNDECIDED)

    def among(self, names: Names) -> Iterator[Gang]:
        return (self.gangs[name] for name in sorted(names))

    def ledger(self) -> QuotaUsage:
        """Of what stays."""
        return QuotaUsage(self.hardware, self.charged)

    def ledger_now(self) -> QuotaUsage:
        return QuotaUsage(self.hardware, self.charged, self.charged_leaving)

    def ledger_later(self) -> QuotaUsage:
        return QuotaUsage(self.hardware, self.charged, self.charged_held)

    def ledgers(self) -> list[QuotaUsage]:
        """A workload that starts at once must fit each of these."""
        if self.charged_leaving and self.charged_held:
            return [self.ledger_now(), self.ledger_later()]
        return [self.ledger_now() if self.charged_leaving else self.ledger_later()]

    @property
    def room(self) -> Room:
        if self._room is None:
            self._room = self._measure_room()
        return self._room

    def _measure_room(self) -> Room:
        spare, leaving, held = self.spare.rows, self.leaving.rows, self.held.rows
        vague: Mapping[str, list[Allocation]] = EMPTY
        if self.vague:
            vague = settle(list(self.among(self.vague)), self.fleet, minus(spare, leaving))
            staying, going = Deltas(), Deltas()
            for seat in (seat for seats in vague.values() for seat in seats):
                deltas, sign = (going, 1) if seat.leaving else (staying, -1)
                deltas.add_pods(self.slots[seat.node], seat.requests, sign * seat.count)
            spare = shifted(spare, staying, self.spare.size)
            leaving = shifted(leaving, going, self.spare.size)
        now, later = minus(spare, leaving), minus(spare, held)
        if not leaving or not held:
            return Room(now, later, now if leaving else later, vague)
        free = {r: np.minimum(now.get(r, 0), later.get(r, 0)) for r in now.keys() | later.keys()}
        return Room(now, later, free, vague)

    def seats(self, gang: Gang) -> list[Allocation]:
        """The gang's seats, each with a node."""
        known = [seat for seat in gang.seats if seat.node]
        return known + self.room.vague.get(gang.name, []) if gang.name in self.vague else known

    @property
    def tenancy(self) -> CandidateTable:
        if self._tenancy is None:
            self._tenancy = self._tenancies.of(self)
        return self._tenancy
