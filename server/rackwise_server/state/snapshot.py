"""Everything that is known at one revision.

A snapshot cannot be changed, and shares all that it can with the one before. Values that only some
callers need are worked out on first use.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from immutables import Map
from msgspec import Struct
from msgspec.structs import replace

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
from ..model.values import EMPTY, FrozenMap, Labels, memoized
from ..quota.recent_use import RecentUse
from ..quota.tree import QueueNode, QueueTree, build_queue_tree
from ..quota.usage import QuotaUsage, UsageByQueue
from ..topology.fleet import Fleet
from ..topology.forest import Forest
from .allocation import Allocation
from .backfill import Backfill
from .capacity import Capacity, Meters
from .endings import Endings
from .gang import Gang, make_gang
from .inferred_placement import Inference, infer_nodes
from .neighbours import Neighbours
from .pod_events import pod_order
from .pod_mix import PodMix
from .table import Rows, Table, minus
from .timeline import Timeline
from .waiting import WaitingLines

_DEFAULT_POLICY = Policy()
SHARDS = 128

Gangs = Map[str, Gang]


class Epochs(Struct, frozen=True):
    """Counters that tell the cycle whether a waiting gang is worth another try."""

    config_changed: int = 0
    """An object other than a node, a workload or a pod changed."""
    capacity_freed: int = 0
    """Room or quota was given up."""
    usage_grew: int = 0
    """A queue's use grew, so there may be a new victim."""


class Snapshot:
    """The objects and standings, and the indexes that follow from them. `Snapshot()` is empty."""

    revision: int = 0
    objects: Mapping[Kind, Map[str, Any]] = dict.fromkeys(Kind, Map())
    standings: Map[str, Standing] = Map()
    cursor: int = 0
    epochs: Epochs = Epochs()

    node_ids: Map[str, int] = Map()
    unused_node_ids: tuple[int, ...] = ()
    fleet: Fleet = Fleet()
    forest: Forest = Forest.empty()
    hosts: Map[str, tuple[str, ...]] = Map()
    """Hostname label to nodes, where the two differ."""
    hardware: Mapping[str, int] = EMPTY
    allocatable: Table = Table()
    unallocated: Table = Table()
    """Allocatable, less what the pods that stay take."""
    leaving: Table = Table()
    held: Table = Table()
    neighbours: Neighbours = Neighbours()
    meters: Meters | None = None
    """Only in a scratch copy for one gang, whose tables then have rows for its rules."""
    backfill: Backfill | None = None
    """Only in a scratch copy for one gang, and only if there are bookings or reservations."""

    queues: QueueTree = build_queue_tree({})
    has_default_limits: bool = False
    charged: UsageByQueue = EMPTY
    charged_leaving: UsageByQueue = EMPTY
    charged_held: UsageByQueue = EMPTY
    recent_use: Map[str, RecentUse] = Map()
    """By queue. Empty unless the Policy has a `usage_half_life`."""

    gangs: Map[str, Gang] = Map()
    running: tuple[Map[str, Gang], ...] = (Map(),) * SHARDS
    """The gangs that are charged, in shards: two snapshots share each shard that is the same."""
    pods_by_workload: Map[str, Mapping[str, Pod]] = Map()
    """By the name that they give for their workload, which may be an alias."""
    aliases: Map[str, tuple[str, ...]] = Map()
    gangs_on: Map[str, tuple[str, ...]] = Map()
    """Node to the gangs that run or hold there."""
    running_priorities: Map[int, int] = Map()
    """How many gangs that are charged have each priority."""
    pod_mix: PodMix = Map()
    awaited_by: Map[str, tuple[str, ...]] = Map()
    """A victim's name to the holders that wait for it."""
    holders: Gangs = Map()
    gathering: Gangs = Map()
    """Bookings included."""
    bookings: Gangs = Map()
    timed: Gangs = Map()
    """Gangs that run with a limit or an estimate of their own."""
    movable: Gangs = Map()
    """Gangs that were admitted here, and agree to be moved."""
    leavers: Gangs = Map()
    unbound: Gangs = Map()
    """Gangs with a deadline to bind."""
    refused: Gangs = Map()
    """Gangs whose eviction was refused, with a cause."""
    preempted: Gangs = Map()
    """Gangs that have made way, with a record of it that has no expiry yet."""
    unlocated: Gangs = Map()
    """Gangs with pods that are only known by their domain."""
    guarded: Gangs = Map()
    """Gangs that run under a disruption budget."""
    expecting: Gangs = Map()
    """Gangs that run with less than their `min_resources`."""
    lines: WaitingLines = Map()
    _earlier_inference: Inference = Inference()
    _earlier_timeline: Timeline = Timeline()
    last_endings: Endings = Endings()
    """The last that were worked out, here or in an earlier snapshot."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise TypeError("a Snapshot cannot be changed; use advance()")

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

    def queue_of(self, gang: Gang) -> QueueNode | None:
        return self.queues.get(gang.queue)

    def queue_behind(self, local_queue: str) -> str:
        found = self.local_queue(local_queue) if local_queue else None
        return found.queue if found else ""

    def node_of_host(self, hostname: str) -> str:
        return self.hosts.get(hostname, (hostname,))[0]

    def likely_flavors(self, queue: str, node: str) -> Labels:
        """Guesses the flavors of work that was not admitted here: the first that has the node."""
        if (found := self.queues.get(queue)) is None:
            return EMPTY
        if found.sole_flavors is not None:
            return found.sole_flavors
        labels = on.labels.items() if (on := self.node(node)) else EMPTY.items()
        flavors = {}
        for group in found.groups:
            existing = filter(None, map(self.flavor, group.flavors))
            matching = (f.name for f in existing if f.node_labels.items() <= labels)
            flavors.update(dict.fromkeys(group.resources, next(matching, group.flavors[0])))
        return FrozenMap(flavors)

    def workloads_named(self, name: str) -> tuple[str, ...]:
        """The workloads that a pod may mean by this name. It belongs to the first."""
        return (name,) if name in self.objects[Kind.WORKLOAD] else self.aliases.get(name, ())

    def gang_for(self, spec: Workload) -> Gang:
        """The workload with the pods and the standing that it has here, be it stored or not."""
        pods = list(self.pods_by_workload.get(spec.name, EMPTY).values())
        for alias in spec.aliases:
            if alias != spec.name and self.workloads_named(alias)[:1] in ((), (spec.name,)):
                pods += self.pods_by_workload.get(alias, EMPTY).values()
        if pods:
            pods.sort(key=pod_order)
        standing = self.standings.get(spec.name, UNDECIDED)
        return make_gang(self, spec, pods, standing if standing.uid == spec.uid else UNDECIDED)

    @staticmethod
    def among(gangs: Gangs) -> list[Gang]:
        """The gangs of an index, by name."""
        return [gangs[name] for name in sorted(gangs)] if gangs else []

    def gatherers(self) -> list[Gang]:
        return self.among(self.gathering)

    def has_unbooked_gatherers(self) -> bool:
        """Whether some gang gathers room with no time to start by."""
        return len(self.gathering) > len(self.bookings)

    def all_running(self) -> Iterator[Gang]:
        return (gang for shard in self.running for gang in shard.values())

    def has_times(self) -> bool:
        """Whether anything has a known end or start. If not, the time decides no placement."""
        return bool(self.timed or self.objects[Kind.RESERVATION] or self.has_default_limits)

    def located(self, gang: Gang) -> list[Allocation]:
        """The gang's allocations, each with a node, if need be an inferred one."""
        known = [allocation for allocation in gang.allocations if allocation.node]
        return (
            known + self.inference.located.get(gang.name, [])
            if gang.name in self.unlocated
            else known
        )

    def usage(self, *others: UsageByQueue) -> QuotaUsage:
        """What the queues are charged for the pods that stay, and for these others."""
        return QuotaUsage(self.queues, self.hardware, (self.charged, *others))

    @memoized
    def current(self) -> Capacity:
        """What is free now, with the pods that are leaving still there."""
        return self._capacity(minus(*self._rows), self.usage(self.charged_leaving))

    @memoized
    def projected(self) -> Capacity:
        """What is free once the pods that are leaving have gone, and every hold is taken up."""
        return self._capacity(minus(self._rows[0], self.held.rows), self.usage(self.charged_held))

    @memoized
    def available(self) -> Capacity:
        """What can be had at once and kept: the lesser of `current` and `projected`."""
        if not (self._rows[1] or self.charged_leaving or self.backfill):
            return self.projected
        if self._only_bookings_bear() and not (self._rows[1] or self.charged_leaving):
            return self.promised
        if not (self.holders or self.backfill):
            return self.current
        now, later = self.current, self.promised
        free = {r: np.minimum(now.row(r), later.row(r)) for r in {*now.free, *later.free}}
        return self._capacity(free, now.quota, *later.quotas)

    @memoized
    def promised(self) -> Capacity:
        """As `projected`, but each booking takes only what the gang of `backfill` must leave it."""
        if not (backfill := self.backfill):
            return self.projected
        tighter = (booked for booked in backfill.quotas if booked.is_tighter())
        quotas = [self.usage(self.charged_held, b.started, b.ended) for b in tighter]
        if self._only_bookings_bear():  # The same answer, in one pass over the nodes.
            free = self._capacity(self._rows[0], *quotas, self.usage(self.charged_held))
            return free.taking(backfill.lacks or EMPTY)
        later = self.projected.without([booking.held for booking in backfill.passed])
        # What ends makes room for its booking alone: any other hold may be taken up before that.
        ended = later.without([ending.footprint() for ending in backfill.crossed])
        unbooked = later.without([ending.booking.held for ending in backfill.crossed])
        least = {r: np.minimum(row, unbooked.row(r)) for r, row in ended.free.items()}
        return replace(later, free=least, quotas=(*quotas, later.quota))

    def _only_bookings_bear(self) -> bool:
        if not (backfill := self.backfill) or backfill.lacks is None or backfill.reservations:
            return False
        return len(self.holders) == len(self.bookings) and not self.meters

    def endings(self, now: float) -> Endings:
        found = vars(self)["last_endings"] = self.last_endings.updated(self, now)
        return found

    @memoized
    def timeline(self) -> Timeline:
        return self._earlier_timeline.updated(
            self.running, self.queues, self.objects[Kind.QUEUE], self.node_ids
        )

    @memoized
    def views(self) -> dict[Hashable, Snapshot]:
        """The scratch copies with a `backfill` that have been made of it."""
        return {}

    @memoized
    def idle(self) -> Capacity:
        """What would be free with no work at all."""
        return self._capacity(self.allocatable.rows, QuotaUsage(self.queues, self.hardware))

    def _capacity(self, free: Rows, *quotas: QuotaUsage) -> Capacity:
        return Capacity(free, quotas, self.node_ids, self.unallocated.size, self.meters)

    @memoized
    def inference(self) -> Inference:
        """The nodes of the pods that are only known by their domain."""
        free = minus(self.unallocated.rows, self.leaving.rows)
        return infer_nodes(self._earlier_inference, self.unlocated, self.fleet, free)

    @memoized
    def _rows(self) -> tuple[Rows, Rows]:
        """`unallocated` and `leaving`, with the pods whose nodes are inferred counted too."""
        unallocated, leaving = self.unallocated.rows, self.leaving.rows
        if not self.unlocated:
            return unallocated, leaving
        more = {r: leaving.get(r, 0) + row for r, row in self.inference.leaving.rows.items()}
        return minus(unallocated, self.inference.staying.rows), {**leaving, **more}


_MEMOS = [name for name, value in vars(Snapshot).items() if isinstance(value, memoized)]


class Draft(Snapshot):
    """The next snapshot, while it is being written."""

    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def __init__(self, old: Snapshot, revision: int) -> None:
        fields = self.__dict__ = vars(old).copy()
        self.revision = revision
        if "inference" in fields:
            self._earlier_inference = old.inference
        if "timeline" in fields:
            self._earlier_timeline = old.timeline
        for name in _MEMOS:
            fields.pop(name, None)

    def frozen(self) -> Snapshot:
        self.__class__ = Snapshot  # type: ignore[assignment]
        return self
