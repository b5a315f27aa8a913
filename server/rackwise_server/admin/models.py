"""What REST sends and takes. Fields have the names that they have in the protobuf messages."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..wire import limits

Amounts = Annotated[
    dict[str, int],
    Field(description="By resource: thousandths of a core for cpu, whole units for the rest."),
]
Name = Annotated[str, Field(max_length=2 * limits.TEXT_LENGTH + 1)]
State = Literal["pending", "holding", "running", "evicting", "finished"]
Strategy = Literal["best_fit", "least_free", "spread", "balanced", "headroom"]
MatchKind = Literal["workload", "queue", "domain", "node", "reservation", "pod"]
DecisionKind = Literal[
    "admitted", "released", "held", "hold_ended", "evicting", "evicted", "eviction_refused"
]


class Model(BaseModel):
    """Validates from a protobuf message too. Protobuf's own JSON would quote its integers."""

    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )

    @model_validator(mode="before")
    @classmethod
    def _from_message(cls, data: Any) -> Any:
        return cls.fields_of(data) if isinstance(data, Message) else data

    @classmethod
    def fields_of(cls, message: Message) -> dict[str, Any]:
        known = message.DESCRIPTOR.fields_by_name
        return {name: _value(message, known[name]) for name in cls.model_fields if name in known}


def _value(message: Message, field: Any) -> Any:
    if field.has_presence and not message.HasField(field.name):
        return None
    value = getattr(message, field.name)
    if field.is_repeated:
        is_map = field.message_type and field.message_type.GetOptions().map_entry
        return dict(sorted(value.items())) if is_map else list(value)
    if enum := field.enum_type:
        prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
        return enum.values_by_number[value].name.removeprefix(prefix).lower()
    return value.ToDatetime(UTC) if isinstance(value, Timestamp) else value


class Header(Model):
    """The state that a reply was made from."""

    store_id: str
    revision: int
    stale_sources: list[str]
    """Silent past their promise. While there are any, no eviction is issued."""


class Reply(Model):
    header: Header


class PagedReply(Reply):
    next_page_token: str
    """Empty on the last page."""


class CountedReply(PagedReply):
    total: int
    """How many there are on all pages."""


class Reason(Model):
    code: str
    """Stable, for programs."""
    message: str


class Fault(Reason):
    field: str
    """The parameter at fault, if one is."""


class ErrorReply(Model):
    error: Fault


class HealthReply(Model):
    status: Literal["ok", "source_stale", "no_writer", "shutting_down", "store_full", "store_lost"]
    header: Header | None
    """Null for a caller that lacks a token that the server asks for."""


class StatusReply(Reply):
    version: str
    is_writer: bool
    writer: str
    """The writer's gRPC address, if known."""
    features: list[str]
    """The fields of requests that it knows and the first release did not."""


class DomainRef(Model):
    tree: Name = ""
    """Empty in a request: the default tree."""
    path: list[Name] = Field(max_length=limits.HIGHEST_TIER + 1)
    """Names from the top down. Empty: the whole tree."""


class Domain(Model):
    ref: DomainRef
    tier: int
    level: str
    """Its label key or tier name."""
    node_count: int
    allocatable: Amounts
    used: Amounts
    free: Amounts
    """What new pods could take: nothing that is held, cordoned or not ready."""


class TopologyReply(PagedReply):
    domains: list[Domain]
    """Tree by tree, each domain before those below it."""


class CommonAncestorReply(Reply):
    domain: Domain
    """With an empty path if the nodes share no domain."""


class Taint(Model):
    key: str
    value: str
    effect: str


class BarePod(Model):
    name: str
    requests: Amounts


class Node(Model):
    name: str
    labels: dict[str, str]
    taints: list[Taint]
    not_ready: bool
    cordoned: bool
    allocatable: Amounts
    used: Amounts
    held: Amounts
    """Kept for workloads that wait for it."""
    workloads: list[str]
    bare_pods: list[BarePod]
    """Its pods that are in no workload."""
    domain: DomainRef
    """The lowest that holds it."""


class NodesReply(PagedReply):
    nodes: list[Node]


class Lender(Model):
    queue: str
    idle: int
    """The part of its share that it neither uses nor reserves."""


class Quota(Model):
    flavor: str
    """Empty: any node."""
    resource: str
    share: int | None
    """What the queue may use without borrowing."""
    floor: int
    """Reserved even while idle."""
    ceiling: int | None
    used: int
    borrowed: int
    """Above its share."""
    held: int
    recent_use: float
    """Its mean use, with the past decayed by the Policy's `usage_half_life`."""
    lenders: list[Lender]
    """If it borrows: the 5 of `lender_count` queues within its reach that have the most to lend."""
    lender_count: int


class Queue(Model):
    name: str
    parent: str
    depth: int
    """How many ancestors it has."""
    closed: bool
    strict_fifo: bool
    quotas: list[Quota]
    dominant_share: float
    """Its largest borrowed part of what its parent can lend, over its weight."""
    running: int
    waiting: int
    waiting_order: list[str]
    """The first 100 waiting workloads."""


class QueuesReply(CountedReply):
    queues: list[Queue]


class Assignment(Model):
    """In order, `counts[i]` pods go to `nodes[i]`."""

    pod_set: str
    flavors: dict[str, str]
    nodes: list[str]
    counts: list[int]
    ranks: list[int]
    """Of each of those pods. Empty: 0, 1, 2 and so on."""
    pods: list[str]
    """Their names, where Pods make up the pod sets."""


class Ranks(Model):
    pod_set: str
    ranks: list[int]


class Admission(Model):
    id: str
    queue: str
    assignments: list[Assignment]
    start_time: datetime | None
    bind_deadline: datetime | None


class Hold(Model):
    id: str
    queue: str
    assignments: list[Assignment]
    victims: list[str]
    gathering: bool
    """It evicts nobody: it waits for running work to end."""
    moving: bool
    """It is being moved here."""
    expire_time: datetime | None
    start_by: datetime | None
    """Set if it is a booking."""


class Eviction(Model):
    id: str
    whole: bool
    """Otherwise only `pods` and `ranks` go."""
    pods: dict[str, str]
    """Name to uid."""
    ranks: list[Ranks]
    preemptor: str
    reason: Reason
    issue_time: datetime | None


class Standing(Model):
    admission: Admission | None
    hold: Hold | None
    eviction: Eviction | None
    spared_until: datetime | None


class WorkloadHold(Hold):
    workload: str


class HoldsReply(PagedReply):
    holds: list[WorkloadHold]


class Position(Model):
    revision: int
    index: int


class StoryLine(Model):
    position: Position
    time: datetime | None
    kind: DecisionKind
    reason: Reason


class Decision(StoryLine):
    """One of its three records is set: the one that was made, changed or ended."""

    workload: str
    uid: str
    queue: str
    admission: Admission | None
    hold: Hold | None
    eviction: Eviction | None


class DecisionsReply(CountedReply):
    decisions: list[Decision]
    """The newest first."""
    kept_since: datetime | None
    """Set if older decisions have been dropped."""


class PodSet(Model):
    name: str
    count: int
    requests: Amounts


class Workload(Model):
    name: str
    """As namespace/name."""
    uid: str
    mode: Literal["observed", "caller", "queued"]
    create_time: datetime | None
    pod_sets: list[PodSet]
    """Empty where its Pods make them up."""
    state: State
    queue: str
    priority: int
    nodes: dict[str, int]
    """How many of its pods each has."""
    failed_nodes: list[str]
    """Those of its nodes that are deleted or not ready."""
    waiting: int
    """Pods still to place."""
    end_time: datetime | None
    """When it has ended at the latest, if it runs and has a limit."""
    standing: Standing | None
    reason: Reason | None
    """Why the cycle last left it waiting. Only the writer knows; /v1/explain works anywhere."""
    story: list[StoryLine]
    """Its recent decisions, oldest first."""


class WorkloadReply(Reply):
    workload: Workload


class WorkloadsReply(CountedReply):
    workloads: list[Workload]


class ObjectRef(Model):
    kind: str
    name: str


class Problem(Model):
    object: ObjectRef
    reason: Reason


class ProblemsReply(CountedReply):
    problems: list[Problem]


class Match(Model):
    kind: MatchKind
    name: str
    state: State | None = None
    """Of a workload."""
    domain: DomainRef | None = None
    """Of a domain."""
    node: str = ""
    """This and the next are those of a pod, if it has them."""
    workload: str = ""


class SearchReply(CountedReply):
    matches: list[Match]


class Obstacle(Model):
    workload: str
    end_time: datetime | None
    """Null if it has no limit, or is past it."""
    node_count: int
    """How many of the reserved nodes it is on."""


class Reservation(Model):
    name: str
    start_time: datetime | None
    end_time: datetime | None
    """Null: until it is deleted."""
    queues: list[str]
    """Whose work may run there. Empty: nobody's, as for maintenance."""
    node_count: int
    span: DomainRef | None
    """The lowest domain that holds its nodes."""
    in_the_way: list[Obstacle]
    """The first 1,000 of `in_the_way_count` workloads that may not end in time."""
    in_the_way_count: int

    @classmethod
    def fields_of(cls, message: Any) -> dict[str, Any]:
        return super().fields_of(message.reservation) | super().fields_of(message)
