"""The requests and replies of explain, what-if and the dry-run plan."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..model.objects import Kind
from ..wire import limits
from .models import (
    Assignment,
    DomainRef,
    Model,
    Name,
    Problem,
    Ranks,
    Reason,
    Reply,
    Reservation,
    State,
)

VictimNodes = Annotated[
    dict[str, list[str]],
    Field(description="For each workload that loses pods, the nodes that it leaves."),
]


class Victim(Model):
    workload: str
    whole: bool
    """Otherwise only `pods` and `ranks` go."""
    pods: list[str]
    ranks: list[Ranks]
    reason: Reason
    already_leaving: bool
    moves_to: list[Assignment]
    """Where it restarts, if it is moved."""


class Harm(Model):
    """What evictions cost. Less is better, comparing the fields in order."""

    own_queue: bool
    """Some victim is in the gang's own queue. Otherwise all are borrowers."""
    priority: int
    """The highest among the victims; with `own_queue`, among those of that queue."""
    size: float
    """The amount evicted over the amount asked, summed over the resources asked for."""


class Plan(Model):
    workload: str
    outcome: Literal["placed", "preempt", "pending"]
    reason: Reason
    assignments: list[Assignment]
    """New pods only."""
    victims: list[Victim]
    displaced_holds: list[str]
    """Workloads that lose their hold to this one."""
    span: DomainRef | None
    """The lowest domain that holds the gang."""
    incomplete: bool
    """A search was cut short, or `harm` is above its lower bound: a better answer may exist."""
    harm: Harm | None
    """If it evicts anyone."""
    harm_lower_bound: Harm | None
    """No lawful plan for these pods in these flavors does less harm."""


class PlanReply(Reply):
    plans: list[Plan]
    """In turn: each sees those before it."""
    notes: list[str]
    """What was skipped in the manifests."""


class MovesReply(Reply):
    plan: Plan
    """Its victims are the moves. For a domain, `span` is the domain."""
    victim_nodes: VictimNodes


class Filter(Model):
    name: str
    removed: int
    """Nodes, of those that the filters before it left."""


class Shortage(Model):
    queue: str
    flavor: str
    resource: str
    needed: int
    available: int
    borrowers: dict[str, int]
    """How much each other queue uses above its share."""


class ExplainReply(Reply):
    state: State
    reason: Reason
    """The one that binds."""
    shortages: list[Shortage]
    filters: list[Filter]
    """For the pod set that is hardest to place."""
    ahead: list[str]
    """The first of the `ahead_count` workloads before it in its queue."""
    ahead_count: int
    awaited: list[str]
    """Victims that it still waits for."""
    largest_fit: int
    """The most pods of its shape that would fit now."""
    evicted_by: str
    plan: Plan | None
    """With victims allowed, if it has pods to place."""
    victim_nodes: VictimNodes


class WhatIfRequest(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")

    drain_nodes: list[Name] = Field([], max_length=limits.OBJECTS[Kind.NODE], fail_fast=True)
    drain_domains: list[DomainRef] = Field([], max_length=limits.LIST_LENGTH, fail_fast=True)
    manifests: str = ""
    """The text of a file: added nodes, changed queues, new jobs."""


class DrainedPod(Model):
    name: str
    node: str
    workload: str
    """Empty if it is in none, and then no new place is sought for it."""
    blocked_by: str
    """A disruption budget that allows fewer evictions than the drain needs."""


class WhatIfReply(Reply):
    """A workload is in one list of plans at most. In each, those in the manifests come first."""

    notes: list[str]
    """What was skipped or ignored in the manifests."""
    problems: list[Problem]
    """What is wrong with them, such as a priority class that does not exist."""
    submitted: list[str]
    """The workloads in them."""
    replaced: list[str]
    """Stored workloads whose place one of those takes, since it has the same name."""
    reservations: list[Reservation]
    """The reservations in the manifests, each with what is in its way."""
    displaced: list[Plan]
    """Running workloads that lose pods, each with where it would go; the stranded first."""
    started: list[Plan]
    waiting: list[Plan]
    delayed: list[str]
    """Those of `waiting` that would start, or keep a sooner booking, with no change or drain."""
    regardless: list[Plan]
    """Starts and evictions that would happen then too."""
    truncated: bool
    """There was too much to work through, and some workloads are not listed."""
    drained_pods: list[DrainedPod]
    """Every pod on a node that is drained or lost."""
    displaced_from: dict[str, list[str]]
    """For each of `displaced`, the nodes that it runs on now."""
