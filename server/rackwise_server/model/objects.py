"""The objects that sources own. proto/rackwise/v1/objects.proto explains each field.

Times are seconds since the epoch, and durations are seconds. An end that is not known is infinite.
"""

from enum import IntEnum
from math import inf
from typing import ClassVar

from msgspec import Struct

from .pod_rules import PodRule
from .selectors import NodeTerm, Selector, Taint, Toleration
from .values import EMPTY, FlavorResource, FrozenMap, Labels, Resources

HYPERNODES = "hypernodes"
"""The name of the tree that the HyperNodes form."""


class Kind(IntEnum):
    NODE = 1
    TOPOLOGY = 2
    HYPER_NODE = 3
    FLAVOR = 4
    QUEUE = 5
    LOCAL_QUEUE = 6
    NAMESPACE = 7
    PRIORITY_CLASS = 8
    POLICY = 9
    WORKLOAD = 10
    POD = 11
    RESERVATION = 12


class Strategy(IntEnum):
    UNSPECIFIED = 0
    BEST_FIT = 1
    LEAST_FREE = 2
    SPREAD = 3
    BALANCED = 4
    HEADROOM = 5


class Mode(IntEnum):
    OBSERVED = 1
    CALLER = 2
    QUEUED = 3


class VictimRule(IntEnum):
    NEVER = 1
    LOWER_PRIORITY = 2
    LOWER_OR_NEWER_EQUAL_PRIORITY = 3
    ANY = 4


class _Metadata(Struct, frozen=True, kw_only=True):
    uid: str = ""
    generation: int = 0
    source: str = ""
    """Who sent it last. A replace deletes only its own source's objects."""


class Object(_Metadata, frozen=True):
    kind: ClassVar[Kind]

    name: str
    """"namespace/name" for a namespaced kind."""


def namespace_of(name: str) -> str:
    return name.partition("/")[0]


class Device(Struct, frozen=True):
    name: str
    capacity: Resources
    resource: str = ""


class DeviceRequest(Struct, frozen=True):
    amounts: Resources
    count: int = 1


class Node(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.NODE

    labels: Labels = EMPTY
    allocatable: Resources = EMPTY
    taints: tuple[Taint, ...] = ()
    ready: bool = True
    cordoned: bool = False
    devices: tuple[Device, ...] = ()


class Topology(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.TOPOLOGY

    levels: tuple[str, ...] = ()


class HyperNode(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.HYPER_NODE

    tier: int = 1
    tier_name: str = ""
    nodes: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    selectors: tuple[Selector, ...] = ()
    children: tuple[str, ...] = ()
    isolated: bool = False


class Flavor(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.FLAVOR

    node_labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology: str = ""


class Quota(Struct, frozen=True):
    share: int | None = None
    guarantee: int | None = None
    ceiling: int | None = None
    lending_limit: int | None = None
    borrowing_limit: int | None = None


class ResourceGroup(Struct, frozen=True):
    resources: tuple[str, ...]
    flavors: tuple[str, ...]


class Queue(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.QUEUE

    parent: str = ""
    divided: bool = False
    """Its quota model: DIVIDED, or else POOLED."""
    quotas: FrozenMap[FlavorResource, Quota] = EMPTY
    resource_groups: tuple[ResourceGroup, ...] = ()
    within_queue: VictimRule = VictimRule.NEVER
    reclaim: VictimRule = VictimRule.NEVER
    while_borrowing: bool = False
    while_borrowing_max_priority: int | None = None
    avoid_borrowing: bool = False
    stop_at_preemption: bool = False
    preempt_before_borrowing: bool = False
    closed: bool = False
    namespace_selector: Selector = ()
    strict_fifo: bool = False
    weight: float = 1.0
    priority: int = 0
    unreclaimable: bool = False
    closed_reason: str = ""
    needs_every_flavor: bool = False
    unsupported: Labels = EMPTY
    unlimited_prefixes: tuple[str, ...] = ()
    node_selector: Selector = ()
    shares_by_weight: bool = False
    keeps_share_for_first: bool = False
    default_time_limit: float = inf


class LocalQueue(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.LOCAL_QUEUE

    queue: str = ""
    closed: bool = False


class Namespace(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.NAMESPACE

    labels: Labels = EMPTY


class PriorityClass(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.PRIORITY_CLASS

    value: int = 0
    never_preempts: bool = False


POLICY_NAME = "policy"
LEAD_TIME = 86400.0


class Policy(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.POLICY

    name: str = POLICY_NAME
    fair_sharing: bool = False
    ancestor_reclaim_level: int = 0
    strategy: Strategy = Strategy.UNSPECIFIED
    sample_percent: int = 0
    zone_label: str = "topology.kubernetes.io/zone"
    hold_timeout: float = 600.0
    gather_after: float = 1800.0
    refusal_backoff: float = 300.0
    search_steps: int = 200_000
    moves_per_hour: int = 0
    max_bookings: int = 8
    end_grace: float = 60.0
    eviction_patience: float = 0.0
    usage_half_life: float = 0.0


class Reservation(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.RESERVATION

    start_time: float = 0.0
    end_time: float = inf
    nodes: tuple[str, ...] = ()
    selectors: tuple[Selector, ...] = ()
    queues: tuple[str, ...] = ()
    lead_time: float = LEAD_TIME


class Level(Struct, frozen=True):
    """Exactly one of the first three fields is set."""

    label: str = ""
    tier: int | None = None
    tier_name: str = ""
    implied: bool = False
    """It stands for a pod rule, so no Topology need have its label."""

    def __str__(self) -> str:
        return self.label or self.tier_name or f"tier {self.tier}"


class TopologyRequest(Struct, frozen=True):
    required: Level | None = None
    preferred: Level | None = None
    unconstrained: bool = False


ANYWHERE = TopologyRequest()


class Slice(Struct, frozen=True):
    size: int
    topology: TopologyRequest


class Volume(Struct, frozen=True):
    name: str
    affinity: tuple[NodeTerm, ...]


class Filters(Struct, frozen=True):
    """Which nodes a pod will take."""

    node_selector: Labels = EMPTY
    affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity_note: str = ""
    volumes: tuple[Volume, ...] = ()


NO_FILTERS = Filters()
MAIN = "main"


class PodSet(Struct, frozen=True):
    name: str = MAIN
    count: int = 1
    requests: Resources = EMPTY
    min_count: int | None = None
    filters: Filters = NO_FILTERS
    topology: TopologyRequest = ANYWHERE
    slices: tuple[Slice, ...] = ()
    group: str = ""
    group_topology: TopologyRequest = ANYWHERE
    unsupported: tuple[str, ...] = ()
    labels: Labels = EMPTY
    rules: tuple[PodRule, ...] = ()
    host_ports: tuple[str, ...] = ()
    devices: DeviceRequest | None = None


class SubGroupPolicy(Struct, frozen=True):
    name: str
    selector: Selector = ()
    label_keys: tuple[str, ...] = ()
    size: int = 1
    min_count: int = 0
    topology: TopologyRequest = ANYWHERE


class ReportedSeats(Struct, frozen=True):
    pod_set: str
    count: int
    node: str = ""
    labels: Labels = EMPTY


class Running(Struct, frozen=True):
    queue: str = ""
    charges: FrozenMap[FlavorResource, int] = EMPTY
    seats: tuple[ReportedSeats, ...] = ()
    started: float = 0.0
    leaving: bool = False


class DisruptionBudget(Struct, frozen=True):
    name: str
    """As "namespace/name", and so are its pods."""
    allowed: int
    pods: frozenset[str] = frozenset()


class Workload(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.WORKLOAD

    pod_sets: tuple[PodSet, ...] = ()
    aliases: tuple[str, ...] = ()
    """As "namespace/name"."""
    created: float | None = None
    mode: Mode = Mode.OBSERVED
    priority: int | None = None
    priority_class: str = ""
    queue: str = ""
    local_queue: str = ""
    """As "namespace/name"."""
    paused: bool = False
    pause_reason: str = ""
    min_count: int | None = None
    pod_set_minimums: FrozenMap[str, int] = EMPTY
    topology: TopologyRequest = ANYWHERE
    sub_groups: tuple[SubGroupPolicy, ...] = ()
    strategy: Strategy = Strategy.UNSPECIFIED
    elastic: bool = False
    protected: bool = False
    never_preempts: bool = False
    preempts_above_minimum: bool = False
    eviction_cost: float = 1.0
    min_runtime: float = 0.0
    repair_after: float = 0.0
    running: Running | None = None
    flavors: tuple[str, ...] = ()
    min_resources: Resources = EMPTY
    budgets: tuple[DisruptionBudget, ...] = ()
    movable: bool = False
    time_limit: float = inf
    end_time: float = inf
    expected_duration: float = inf

    def scheduling_key(self) -> tuple[object, ...]:
        """What it asks for. A plan or a hold stands only while this stays the same."""
        return (
            self.pod_sets,
            self.priority,
            self.priority_class,
            self.queue,
            self.local_queue,
            self.paused,
            self.min_count,
            self.pod_set_minimums,
            self.topology,
            self.sub_groups,
            self.flavors,
            self.min_resources,
        )


class Pod(Object, frozen=True):
    kind: ClassVar[Kind] = Kind.POD

    requests: Resources = EMPTY
    node: str = ""
    workload: str = ""
    """As "namespace/name"."""
    pod_set: str = ""
    terminating: bool = False
    priority: int = 0
    started: float = 0.0
    rank: int | None = None
    labels: Labels = EMPTY
    template: PodSet | None = None
    protected: bool = False
    never_preempts: bool = False
    evicts_whole: bool = False
    devices: tuple[str, ...] = ()
