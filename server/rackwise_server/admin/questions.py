"""The routes that search: why, what if, and where. None changes anything."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef, Victim

from ..model.objects import Strategy
from ..service.executors import Lane
from ..service.moves import level_named
from ..service.reader import Reader
from ..state.allocation import Allocation
from ..state.snapshot import Snapshot
from ..wire.fields import invalid
from . import models
from .answers import ExplainReply, MovesReply, PlanReply, WhatIfReply, WhatIfRequest
from .lists import WorkloadName
from .pasted import TEXT_BODY, as_changes, nothing_to_do, workloads_in
from .routing import TheService, Under, answer, refuse_unknown_parameters

router = APIRouter(
    prefix="/v1", tags=["questions"], dependencies=[Depends(refuse_unknown_parameters)]
)


@router.get("/explain", response_model=ExplainReply)
async def explain(service: TheService, workload: WorkloadName) -> Response:
    """Why a workload is where it is, with the numbers."""

    def ask(reader: Reader) -> ExplainReply:
        reply = reader.explain(pb.ExplainRequest(workload=workload))
        gangs = (reader.snapshot.gangs[name] for name in reply.awaited)
        awaited = {
            g.name: _nodes(a for a in reader.snapshot.located(g) if a.leaving) for g in gangs
        }
        nodes = awaited or _victim_nodes(reader.snapshot, reply.plan.victims)
        return ExplainReply.model_validate(ExplainReply.fields_of(reply) | {"victim_nodes": nodes})

    return await answer(service, ask, Lane.EXPLANATIONS)


def _nodes(allocations: Iterable[Allocation]) -> list[str]:
    return sorted({allocation.node for allocation in allocations})


def _victim_nodes(snapshot: Snapshot, victims: Iterable[Victim]) -> dict[str, list[str]]:
    found = {}
    for victim in victims:
        pods, ranks = set(victim.pods), {each.pod_set: set(each.ranks) for each in victim.ranks}
        found[victim.workload] = _nodes(
            a
            for a in snapshot.located(snapshot.gangs[victim.workload])
            if victim.whole
            or (a.pod and a.pod.name in pods)
            or not ranks.get(a.pod_set, set()).isdisjoint(a.ranks)
        )
    return found


@router.get("/moves", response_model=MovesReply)
async def moves(
    service: TheService,
    under: Under,
    workload: Annotated[str, Query(description="Make room for this waiting workload.")] = "",
    level: Annotated[str, Query(description="Empty any one domain of this level.")] = "",
    movable_only: bool = False,
) -> Response:
    """The least work to restart elsewhere, for one of: a workload, a domain's `path`, a level."""
    if sum(map(bool, (workload, under.path, level))) != 1:
        raise invalid("workload", "give just one of workload, path and level")
    request = pb.PlanMovesRequest(movable_only=movable_only)
    if workload:
        request.workload = workload
    elif level:
        request.any.CopyFrom(level_named(level))
    else:
        request.empty.CopyFrom(under)

    def ask(reader: Reader) -> MovesReply:
        reply = reader.moves(request)
        nodes = _victim_nodes(reader.snapshot, reply.plan.victims)
        return MovesReply.model_validate(MovesReply.fields_of(reply) | {"victim_nodes": nodes})

    return await answer(service, ask, Lane.WHAT_IFS)


@router.post("/what-if", response_model=WhatIfReply)
async def what_if(service: TheService, body: WhatIfRequest) -> Response:
    """Who would be displaced, who would start and who would be left waiting."""

    def ask(reader: Reader) -> WhatIfReply:
        with as_changes(body.manifests) as (changes, notes):
            domains = [DomainRef(tree=ref.tree, path=ref.path) for ref in body.drain_domains]
            request = pb.WhatIfRequest(
                drain_nodes=body.drain_nodes, drain_domains=domains, changes=changes
            )
            reply = reader.what_if(request)
        gangs = (reader.snapshot.gangs[plan.workload] for plan in reply.displaced)
        more = {
            "notes": notes,
            "submitted": workloads_in(changes),
            "displaced_from": {gang.name: _nodes(reader.snapshot.located(gang)) for gang in gangs},
        }
        return WhatIfReply.model_validate(WhatIfReply.fields_of(reply) | more)

    return await answer(service, ask, Lane.WHAT_IFS)


@router.post("/plan", response_model=PlanReply, openapi_extra=TEXT_BODY)
async def plan(
    service: TheService,
    request: Request,
    strategy: Annotated[
        models.Strategy | None, Query(description="Overrides the workloads' own.")
    ] = None,
) -> Response:
    """Where the workloads in some manifests would run, and who would have to leave.

    Other objects among them, such as nodes and queues, are supposed to exist.
    """
    text = await request.body()

    def ask(reader: Reader) -> PlanReply:
        with as_changes(text) as (changes, notes):
            if not changes:
                raise nothing_to_do(notes, "the body is empty")
            reply = reader.dry_run(changes, Strategy[(strategy or "unspecified").upper()])
        return PlanReply.model_validate(PlanReply.fields_of(reply) | {"notes": notes})

    return await answer(service, ask, Lane.WHAT_IFS)
