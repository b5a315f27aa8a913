"""Plans, and the records that the service owns. See proto/rackwise/v1/decisions.proto."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain, repeat

from msgspec import Struct

from .objects import Kind, Workload
from .reasons import Reason
from .values import EMPTY, FrozenMap, Labels, Resources

Ranks = FrozenMap[str, frozenset[int]]
"""Pod set to some of its ranks."""


class DomainRef(Struct, frozen=True):
    tree: str
    path: tuple[str, ...] = ()


class Assignment(Struct, frozen=True):
    """Nodes for pods of one shape: in order, `counts[i]` of them on `nodes[i]`."""

    pod_set: str
    requests: Resources
    flavors: Labels
    nodes: tuple[str, ...]
    counts: tuple[int, ...]
    ranks: Sequence[int]
    pods: tuple[str, ...] = ()
    devices: tuple[tuple[str, ...], ...] = ()
    """For each pod, the devices of which it has a part."""

    def node_of_each(self) -> Iterator[str]:
        return chain.from_iterable(map(repeat, self.nodes, self.counts))


class Victim(Struct, frozen=True):
    workload: str
    uid: str
    reason: Reason
    whole: bool = True
    pods: tuple[str, ...] = ()
    ranks: Ranks = EMPTY
    already_leaving: bool = False
    moves_to: tuple[Assignment, ...] = ()


class Outcome(IntEnum):
    PLACED = 1
    PREEMPT = 2
    PENDING = 3


class Harm(Struct, frozen=True, order=True):
    own_queue: bool
    priority: int
    size: float


class Plan(Struct, frozen=True):
    workload: str
    uid: str
    outcome: Outcome
    reason: Reason
    assignments: tuple[Assignment, ...] = ()
    victims: tuple[Victim, ...] = ()
    span: DomainRef | None = None
    incomplete: bool = False
    displaced_holds: tuple[str, ...] = ()
    next_cursor: int | None = None
    harm: Harm | None = None
    harm_lower_bound: Harm | None = None


class Proposal(Struct, frozen=True):
    """A plan as it comes back to be committed."""

    plan: Plan
    spec: Workload | None = None
    spec_digest: str = ""


class Admission(Struct, frozen=True):
    id: str
    queue: str
    assignments: tuple[Assignment, ...]
    started: float
    bind_deadline: float | None = None
    finished: Ranks = EMPTY


class Hold(Struct, frozen=True):
    id: str
    queue: str
    assignments: tuple[Assignment, ...]
    victims: tuple[str, ...]
    expires: float
    gathering: bool = False
    bind_within: float | None = None
    moving: bool = False
    start_by: float | None = None


class Eviction(Struct, frozen=True):
    id: str
    whole: bool
    pods: Labels
    """Name to uid."""
    ranks: Ranks
    preemptor: str
    reason: Reason
    issued: float


class PreemptionRecord(Struct, frozen=True):
    """That a workload made way for `preemptor`. See lifecycle/preemption_history.py."""

    preemptor: str
    grounds: str
    time: float
    expires: float | None = None


class Standing(Struct, frozen=True):
    workload: str
    uid: str = ""
    revision: int = 0
    admission: Admission | None = None
    hold: Hold | None = None
    eviction: Eviction | None = None
    spared_until: float = 0.0
    finished: bool = False
    void_report: float | None = None
    """The start time of a `running` report that counts for nothing any more."""
    refusal: str = ""
    requeued: float = 0.0
    last_eviction: Eviction | None = None
    preempted_by: tuple[PreemptionRecord, ...] = ()
    preemption_attempts: int = 0

    def has_records(self) -> bool:
        return bool(self.admission or self.hold or self.eviction)

    def is_in_force(self) -> bool:
        """Whether it holds more than history."""
        marks = self.spared_until or self.finished or self.void_report is not None
        return self.has_records() or bool(marks)

    def is_blank(self) -> bool:
        return self == Standing(self.workload, self.uid, self.revision)


UNDECIDED = Standing("")


class DecisionKind(IntEnum):
    ADMITTED = 1
    RELEASED = 2
    HELD = 3
    HOLD_ENDED = 4
    EVICTING = 5
    EVICTED = 6
    EVICTION_REFUSED = 7


class Decision(Struct, frozen=True):
    revision: int
    index: int
    time: float
    kind: DecisionKind
    workload: str
    uid: str
    reason: Reason
    record: Admission | Hold | Eviction
    queue: str = ""


class State(IntEnum):
    PENDING = 1
    HOLDING = 2
    RUNNING = 3
    EVICTING = 4
    FINISHED = 5


class Problem(Struct, frozen=True):
    kind: Kind | None
    """None for the store."""
    name: str
    reason: Reason
