"""The routes that show what is."""

from collections import defaultdict
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from rackwise.v1 import decisions_pb2
from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.lenders import lenders
from ..model.objects import Kind, Pod, namespace_of
from ..model.values import INT64_MAX
from ..service.decisions import count_decisions, list_decisions, queues_under
from ..service.pages import fill_page, first_of, page_by_name, page_by_offset
from ..service.reader import Reader
from ..state.snapshot import Snapshot
from ..wire import limits
from ..wire.decisions import write_reason
from . import models as m
from . import orders
from .routing import (
    Paging,
    Since,
    TheService,
    TreeName,
    Under,
    Until,
    answer,
    refuse_unknown_parameters,
)
from .search import describe, find

router = APIRouter(prefix="/v1", tags=["state"], dependencies=[Depends(refuse_unknown_parameters)])

_Search = Annotated[str, Query(description="Only names that contain this, in any case.")]
_Queue = Annotated[str, Query(description="This queue or one below it.")]
WorkloadName = Annotated[str, Query(description="As namespace/name.")]

_LENDERS_SHOWN = 5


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
        bare = reader.cached(_bare_pods)
        found = [
            m.Node.fields_of(each.node)
            | m.Node.fields_of(each)
            | {"bare_pods": [{"name": p.name, "requests": p.requests} for p in pods]}
            for each in reply.nodes
            for pods in [bare.get(each.node.name, ())]
        ]
        return m.NodesReply.model_validate(m.NodesReply.fields_of(reply) | {"nodes": found})

    return await answer(service, ask)


def _bare_pods(snapshot: Snapshot) -> dict[str, list[Pod]]:
    """By node, the pods that are in no workload."""
    found = defaultdict(list)
    for pod in snapshot.objects[Kind.POD].values():
        if pod.node and not snapshot.workloads_named(pod.workload):
            found[pod.node].append(pod)
    return {node: sorted(pods, key=lambda pod: pod.name) for node, pods in found.items()}


@router.get("/queues", response_model=m.QueuesReply)
async def queues(
    service: TheService,
    page: Paging,
    name: Annotated[list[str], Query(default_factory=list, description="Repeat for each.")],
    search: _Search = "",
    order: Annotated[
        orders.QueuesOrder,
        Query(description="`over_share` is by use over share, in the resource where it is most."),
    ] = "name",
) -> Response:
    """Queues: quota, use, borrowing and who lends, and the waiting order."""

    def ask(reader: Reader) -> m.QueuesReply:
        names = [each for each in reader.queues(search) if not name or each in name]
        if order == "name":
            found, token = page_by_name(page, names, reader.queue_status)
        else:
            some, token = page_by_offset(page, orders.sort_queues(reader, names, order))
            found = [reader.queue_status(each) for each in some]
        listed = [_queue(reader.snapshot, each) for each in found]
        return m.QueuesReply.model_validate(_counted(reader, token, len(names), queues=listed))

    return await answer(service, ask)


def _counted(reader: Reader, token: str, total: int, **lists: object) -> dict[str, Any]:
    return {"header": reader.view.header(), "next_page_token": token, "total": total, **lists}


def _queue(snapshot: Snapshot, status: pb.QueueStatus) -> dict[str, Any]:
    queue, quotas = snapshot.queues[status.queue.name], []
    for quota in status.quotas:
        key = quota.flavor, quota.resource
        found = lenders(snapshot.current.quota, queue, key) if quota.borrowed else []
        most = [{"queue": name, "idle": min(n, INT64_MAX)} for name, n in found[:_LENDERS_SHOWN]]
        quotas.append(m.Quota.fields_of(quota) | {"lenders": most, "lender_count": len(found)})
    own = {"quotas": quotas, "depth": len(queue.path) - 1}
    return m.Queue.fields_of(status.queue) | m.Queue.fields_of(status) | own


@router.get("/workloads", response_model=m.WorkloadsReply)
async def workloads(
    service: TheService,
    page: Paging,
    state: Annotated[list[m.State], Query(default_factory=list, description="Repeat for each.")],
    namespace: str = "",
    queue: _Queue = "",
    search: _Search = "",
    order: Annotated[
        orders.WorkloadOrder,
        Query(
            description="`turn` is the order in which the cycle tries those that wait. `recent` "
            "has the damaged and the evicting first, and then the last to start."
        ),
    ] = "name",
) -> Response:
    """Workloads, each with its story."""

    def ask(reader: Reader) -> m.WorkloadsReply:
        queues, text = queues_under(reader.snapshot, queue), search.casefold()
        gangs = {
            name: gang
            for name, gang in reader.snapshot.gangs.items()
            if text in name.casefold()
            and namespace in ("", namespace_of(name))
            and (not queue or gang.queue in queues)
            and (not state or gang.state.name.lower() in state)
        }
        if order == "name":
            found, token = page_by_name(
                page, sorted(gangs), lambda name: reader.workload_status(gangs[name])
            )
        else:
            arrange = orders.by_turn if order == "turn" else orders.by_recency
            rest = islice(enumerate(arrange(reader, gangs.values()), 1), first_of(page), None)
            found, token = fill_page(page, ((str(n), reader.workload_status(g)) for n, g in rest))
        listed = [_workload(reader, each) for each in found]
        return m.WorkloadsReply.model_validate(
            _counted(reader, token, len(gangs), workloads=listed)
        )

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
    since: Since,
    until: Until,
    workload: WorkloadName = "",
    queue: _Queue = "",
) -> Response:
    """Recent admissions, holds and evictions, the newest first."""
    kinds = [decisions_pb2.DecisionKind.Value(f"DECISION_KIND_{each.upper()}") for each in kind]
    request = pb.ListDecisionsRequest(
        page=page, since=since, until=until, workload=workload, queue=queue, kinds=kinds
    )

    def ask(reader: Reader) -> m.DecisionsReply:
        reply = m.DecisionsReply.fields_of(list_decisions(reader, request))
        return m.DecisionsReply.model_validate(reply | {"total": count_decisions(reader, request)})

    return await answer(service, ask)


@router.get("/problems", response_model=m.ProblemsReply)
async def problems(
    service: TheService,
    page: Paging,
    code: Annotated[str, Query(description="Such as `CYCLE` or `DANGLING`.")] = "",
) -> Response:
    """What is wrong with the objects taken together."""

    def ask(reader: Reader) -> m.ProblemsReply:
        reply = reader.list_problems(pb.ListProblemsRequest(page=page), code=code)
        total = {"total": len(reader.problems(code))}
        return m.ProblemsReply.model_validate(m.ProblemsReply.fields_of(reply) | total)

    return await answer(service, ask)


@router.get("/search", response_model=m.SearchReply)
async def search(
    service: TheService,
    page: Paging,
    text: Annotated[
        str, Query(max_length=limits.TEXT_LENGTH, description="Words of a name, in any case.")
    ],
) -> Response:
    """Workloads, queues, domains, nodes, reservations and pods. Whole names come first."""

    def ask(reader: Reader) -> m.SearchReply:
        found = find(reader, text)
        some, token = page_by_offset(page, found)
        matches = [describe(reader, *each) for each in some]
        return m.SearchReply.model_validate(_counted(reader, token, len(found), matches=matches))

    return await answer(service, ask)
