"""The routes that show what is."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from rackwise.v1 import decisions_pb2
from rackwise.v1 import scheduler_pb2 as pb

from ..service.decisions import list_decisions
from ..service.reader import Reader
from ..state.gang import Gang
from ..wire.decisions import write_reason
from . import models as m
from .routing import Paging, TheService, TreeName, Under, answer, refuse_unknown_parameters

router = APIRouter(prefix="/v1", tags=["state"], dependencies=[Depends(refuse_unknown_parameters)])

_Search = Annotated[str, Query(description="Only names that contain this.")]
WorkloadName = Annotated[str, Query(description="As namespace/name.")]


@router.get("/status", response_model=m.StatusReply)
async def status(service: TheService) -> Response:
    """This replica's version, revision and role."""
    request = pb.GetStatusRequest()
    return await answer(service, lambda r: m.StatusReply.model_validate(r.get_status(request)))


@router.get("/topology", response_model=m.TopologyReply)
async def topology(
    service: TheService,
    under: Under,
    page: Paging,
    depth: Annotated[
        int, Query(ge=0, le=100, description="How many levels to go down from the domain.")
    ] = 100,
) -> Response:
    """A domain and those below it, with capacity and use. By default, all of every tree."""
    request = pb.ListDomainsRequest(page=page, under=under)
    return await answer(
        service, lambda r: m.TopologyReply.model_validate(r.list_domains(request, depth=depth))
    )


@router.get("/common-ancestor", response_model=m.CommonAncestorReply)
async def common_ancestor(
    service: TheService,
    node: Annotated[list[str], Query(min_length=1, description="Repeat for each.")],
    tree: TreeName = "",
) -> Response:
    """The lowest domain that holds all of some nodes."""
    request = pb.GetCommonAncestorRequest(nodes=node, tree=tree)
    return await answer(
        service, lambda r: m.CommonAncestorReply.model_validate(r.get_common_ancestor(request))
    )


@router.get("/nodes", response_model=m.NodesReply)
async def nodes(
    service: TheService,
    under: Under,
    page: Paging,
    name: Annotated[list[str], Query(default_factory=list, description="Repeat for each.")],
) -> Response:
    """Nodes by name, with what is on them."""

    def ask(reader: Reader) -> m.NodesReply:
        reply = reader.list_nodes(pb.ListNodesRequest(page=page, under=under, names=name))
        found = [m.Node.fields_of(each.node) | m.Node.fields_of(each) for each in reply.nodes]
        return m.NodesReply.model_validate(m.NodesReply.fields_of(reply) | {"nodes": found})

    return await answer(service, ask)


@router.get("/queues", response_model=m.QueuesReply)
async def queues(service: TheService, page: Paging, search: _Search = "") -> Response:
    """Queues by name: quota, use, borrowing, share and the waiting order."""

    def ask(reader: Reader) -> m.QueuesReply:
        reply = reader.list_queues(pb.ListQueuesRequest(page=page), search=search)
        found = [m.Queue.fields_of(each.queue) | m.Queue.fields_of(each) for each in reply.queues]
        return m.QueuesReply.model_validate(m.QueuesReply.fields_of(reply) | {"queues": found})

    return await answer(service, ask)


@router.get("/workloads", response_model=m.WorkloadsReply)
async def workloads(
    service: TheService,
    page: Paging,
    state: Annotated[list[m.State], Query(default_factory=list, description="Repeat for each.")],
    namespace: str = "",
    queue: str = "",
    search: _Search = "",
) -> Response:
    """Workloads by name, each with its story."""

    def keep(gang: Gang) -> bool:
        return search in gang.name and (not state or gang.state.name.lower() in state)

    def ask(reader: Reader) -> m.WorkloadsReply:
        request = pb.ListWorkloadsRequest(page=page, namespace=namespace, queue=queue)
        reply = reader.list_workloads(request, keep=keep)
        found = {"workloads": [_workload(reader, each) for each in reply.workloads]}
        return m.WorkloadsReply.model_validate(m.WorkloadsReply.fields_of(reply) | found)

    return await answer(service, ask)


@router.get("/workload", response_model=m.WorkloadReply)
async def workload(service: TheService, name: WorkloadName) -> Response:
    """One workload, with its story."""

    def ask(reader: Reader) -> m.WorkloadReply:
        reply = reader.get_workload(pb.GetWorkloadRequest(name=name))
        found = _workload(reader, reply.workload)
        return m.WorkloadReply.model_validate({"header": reply.header, "workload": found})

    return await answer(service, ask)


def _workload(reader: Reader, status: pb.WorkloadStatus) -> dict[str, Any]:
    story = [
        {
            "position": {"revision": decision.revision, "index": decision.index},
            "time": decision.time,
            "kind": decision.kind.name.lower(),
            "reason": write_reason(decision.reason),
        }
        for decision in reader.story(reader.snapshot.gangs[status.name])
    ]
    return m.Workload.fields_of(status.spec) | m.Workload.fields_of(status) | {"story": story}


@router.get("/holds", response_model=m.HoldsReply)
async def holds(service: TheService, page: Paging, queue: str = "") -> Response:
    """Nodes and quota that are kept for workloads until they can start."""

    def ask(reader: Reader) -> m.HoldsReply:
        reply = reader.list_holds(page, queue)
        found = [m.Hold.fields_of(s.hold) | {"workload": s.workload} for s in reply.standings]
        return m.HoldsReply.model_validate(m.HoldsReply.fields_of(reply) | {"holds": found})

    return await answer(service, ask)


@router.get("/decisions", response_model=m.DecisionsReply)
async def decisions(
    service: TheService,
    page: Paging,
    kind: Annotated[
        list[m.DecisionKind], Query(default_factory=list, description="Repeat for each.")
    ],
    workload: WorkloadName = "",
) -> Response:
    """Recent admissions, holds and evictions, the newest first."""

    def ask(reader: Reader) -> m.DecisionsReply:
        kinds = [decisions_pb2.DecisionKind.Value(f"DECISION_KIND_{k.upper()}") for k in kind]
        request = pb.ListDecisionsRequest(page=page, workload=workload, kinds=kinds)
        return m.DecisionsReply.model_validate(list_decisions(reader, request))

    return await answer(service, ask)


@router.get("/problems", response_model=m.ProblemsReply)
async def problems(
    service: TheService,
    page: Paging,
    code: Annotated[str, Query(description="Such as `CYCLE` or `DANGLING`.")] = "",
) -> Response:
    """What is wrong with the objects taken together."""
    request = pb.ListProblemsRequest(page=page)
    return await answer(
        service, lambda r: m.ProblemsReply.model_validate(r.list_problems(request, code=code))
    )
