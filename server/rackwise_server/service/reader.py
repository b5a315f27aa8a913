"""Every question about one view, in the API's messages. gRPC, REST and the terminal share it."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from google.protobuf.message import Message

from rackwise._version import __version__
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef
from rackwise.v1.objects_pb2 import Kind as KindMessage
from rackwise.v1.objects_pb2 import ObjectRef

from ..model.decisions import Decision, State
from ..model.objects import Kind, namespace_of
from ..model.reasons import Code, RefusedError
from ..model.values import INT64_MAX
from ..scheduler.commit import digest
from ..scheduler.explain import explain
from ..scheduler.order import waiting_by_queue
from ..scheduler.problems import problems
from ..scheduler.repair import plan_repair
from ..scheduler.what_if import what_if
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.tenancy import queue_key
from ..topology.tree import TOP, Tree
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_decision, write_plan, write_reason, write_standing
from ..wire.events import Events
from ..wire.write_objects import write_object
from . import statuses
from .plans import gang_named
from .view import View

T = TypeVar("T")
M = TypeVar("M", bound=Message)

_USUAL_PAGE = 500
_FULL_REPLY = limits.MESSAGE_BYTES // 8
_AHEAD_SHOWN = 10

_derived: WeakKeyDictionary[Snapshot, dict[object, Any]] = WeakKeyDictionary()


class Reader:
    def __init__(self, view: View, now: float) -> None:
        self.view, self.snapshot, self.now = view, view.snapshot, now

    def cached(self, work_out: Callable[[Snapshot], T]) -> T:
        """Worked out once for each snapshot."""
        known = _derived.setdefault(self.snapshot, {})
        if work_out not in known:
            known[work_out] = work_out(self.snapshot)
        value: T = known[work_out]
        return value

    def get_status(self, request: pb.GetStatusRequest) -> pb.GetStatusResponse:
        view = self.view
        return pb.GetStatusResponse(
            header=view.header(), version=__version__, is_writer=view.is_writer, writer=view.writer
        )

    def get_workload(self, request: pb.GetWorkloadRequest) -> pb.GetWorkloadResponse:
        gang = gang_named(self.snapshot, "name", request.name)
        return pb.GetWorkloadResponse(
            header=self.view.header(),
            workload=statuses.workload_status(self.view, gang),
            story=map(write_decision, self._story(gang)),
        )

    def _story(self, gang: Gang) -> list[Decision]:
        story = self.view.history.story(gang.name, self.snapshot.revision)
        return [decision for decision in story if decision.uid == gang.spec.uid]

    def tree(self, field: str, name: str) -> Tree:
        forest = self.snapshot.forest
        if name and name not in forest.trees:
            known = ", ".join(tree.name for tree in forest.shown())
            raise RefusedError(
                Code.NOT_FOUND, f"there is no tree {name[:80]}; use one of {known}", field
            )
        return forest.trees[name] if name else forest.default()

    def domain(self, field: str, ref: DomainRef) -> tuple[Tree, int]:
        tree = self.tree(f"{field}.tree", ref.tree)
        if (index := tree.find(tuple(ref.path))) is None:
            message = f"{tree.name} has no domain {'/'.join(ref.path)[:200]}; give its whole path"
            raise RefusedError(Code.NOT_FOUND, message, f"{field}.path")
        return tree, index

    def _slots(self, field: str, names: Sequence[str]) -> list[int]:
        for name in names:
            if self.snapshot.node(name) is None:
                raise RefusedError(Code.NOT_FOUND, f"there is no node {name[:80]}", field)
        return [self.snapshot.slots[name] for name in names]

    def get_common_ancestor(
        self, request: pb.GetCommonAncestorRequest
    ) -> pb.GetCommonAncestorResponse:
        if not request.nodes:
            raise f.invalid("nodes", "there are none; name at least one node")
        tree = self.tree("tree", request.tree)
        index = tree.common_ancestor(tree.positions(self._slots("nodes", request.nodes)).tolist())
        [domain] = statuses.domains(self.snapshot, tree, [index])
        return pb.GetCommonAncestorResponse(header=self.view.header(), domain=domain)

    def list_domains(self, request: pb.ListDomainsRequest) -> pb.ListDomainsResponse:
        roots = [(tree, TOP) for tree in self.snapshot.forest.shown()]
        if request.under.tree or request.under.path:
            roots = [self.domain("under", request.under)]
        tier = request.tier if request.HasField("tier") else None
        found = [
            (tree, index)
            for tree, root in roots
            for index in range(root, tree.after[root])
            if tier in (None, tree.domains[index].tier)
        ]
        page, token = _page_by_offset(request.page, found)
        response = pb.ListDomainsResponse(header=self.view.header(), next_page_token=token)
        for tree, _ in roots:
            indexes = [index for of, index in page if of is tree]
            response.domains.extend(
                statuses.domains(self.snapshot, tree, indexes) if indexes else ()
            )
        return response

    def list_nodes(self, request: pb.ListNodesRequest) -> pb.ListNodesResponse:
        snapshot, (tree, index) = self.snapshot, self.domain("under", request.under)
        names = snapshot.fleet.names
        if index != TOP:
            nodes = (snapshot.fleet.nodes[slot] for slot in tree.slots_under(index).tolist())
            names = sorted(node.name for node in nodes if node)
        if request.names:
            names = sorted(set(request.names).intersection(names))

        def status(name: str) -> pb.NodeStatus | None:
            node = snapshot.node(name)
            return statuses.node_status(snapshot, tree, node) if node else None

        page, token = _page_by_name(request.page, names, status)
        return pb.ListNodesResponse(header=self.view.header(), nodes=page, next_page_token=token)

    def list_queues(self, request: pb.ListQueuesRequest) -> pb.ListQueuesResponse:
        snapshot, waiting = self.snapshot, self.cached(waiting_by_queue)
        running = self.cached(_running_by_queue)

        def status(name: str) -> pb.QueueStatus | None:
            account = snapshot.accounts[name]
            # The built-in queues would only puzzle someone who has never used them.
            if account.listed or any(
                leaf.listed or running[leaf.name] or leaf.name in waiting
                for leaf in account.leaves()
            ):
                return statuses.queue_status(snapshot, account, running, waiting)
            return None

        page, token = _page_by_name(request.page, list(snapshot.accounts), status)
        return pb.ListQueuesResponse(header=self.view.header(), queues=page, next_page_token=token)

    def list_workloads(self, request: pb.ListWorkloadsRequest) -> pb.ListWorkloadsResponse:
        state = request.state and f.member("state", request.state, State)
        namespace, queue = request.namespace, request.queue

        def status(name: str) -> pb.WorkloadStatus | None:
            gang = self.snapshot.gangs[name]
            wanted = namespace in ("", namespace_of(name)) and queue in ("", gang.queue)
            return (
                statuses.workload_status(self.view, gang)
                if wanted and state in (0, gang.state)
                else None
            )

        page, token = _page_by_name(request.page, self.cached(_workload_names), status)
        return pb.ListWorkloadsResponse(
            header=self.view.header(), workloads=page, next_page_token=token
        )

    def list_standings(self, request: pb.ListStandingsRequest) -> pb.ListStandingsResponse:
        standings, names = self.snapshot.standings, self.cached(_workload_names)
        page, token = _page_by_name(
            request.page,
            names,
            lambda name: write_standing(standings[name]) if name in standings else None,
        )
        return pb.ListStandingsResponse(
            header=self.view.header(), standings=page, next_page_token=token
        )

    def list_problems(self, request: pb.ListProblemsRequest) -> pb.ListProblemsResponse:
        page, token = _page_by_offset(request.page, self.cached(problems))
        response = pb.ListProblemsResponse(header=self.view.header(), next_page_token=token)
        for problem in page:
            ref = ObjectRef(kind=KindMessage.ValueType(problem.kind), name=problem.name)
            response.problems.add(object=ref, reason=write_reason(problem.reason))
        return response

    def dump(self, request: pb.DumpRequest) -> Iterator[pb.DumpResponse]:
        snapshot, header = self.snapshot, self.view.header()

        def fresh() -> pb.DumpResponse:
            return pb.DumpResponse(
                header=header, cursor=snapshot.cursor, time=f.timestamp(self.now)
            )

        objects = (
            write_object(o[name])
            for kind in Kind
            for o in [snapshot.objects[kind]]
            for name in sorted(o)
        )
        standings = (
            write_standing(snapshot.standings[name]) for name in sorted(snapshot.standings)
        )
        reply, size = fresh(), 0
        for field, messages in (("objects", objects), ("standings", standings)):
            for message in messages:
                getattr(reply, field).append(message)
                if (size := size + message.ByteSize()) > 1 << 20:
                    yield reply
                    reply, size = fresh(), 0
        yield reply

    def explain(self, request: pb.ExplainRequest) -> pb.ExplainResponse:
        gang = gang_named(self.snapshot, "workload", request.workload)
        line = self.cached(waiting_by_queue).get(queue_key(gang), []) if gang.waiting else []
        found = explain(
            self.snapshot, gang, line, self._story(gang), self.now, trusted=self.view.trusted
        )
        response = pb.ExplainResponse(
            header=self.view.header(),
            state=pb.State.ValueType(found.state),
            reason=write_reason(found.reason),
            filters=[pb.ExplainResponse.Filter(name=name, removed=n) for name, n in found.filters],
            ahead=found.ahead[:_AHEAD_SHOWN],
            ahead_count=len(found.ahead),
            awaited=found.awaited,
            largest_fit=found.largest_fit,
            evicted_by=found.evicted_by,
        )
        for short in found.shortages:
            response.shortages.add(
                queue=short.queue,
                flavor=short.pool[0],
                resource=short.pool[1],
                needed=min(short.needed, INT64_MAX),
                available=min(short.available, INT64_MAX),
                borrowers={name: min(n, INT64_MAX) for name, n in short.borrowers.items()},
            )
        if found.plan:
            write_plan(found.plan, response.plan)
            response.plan.spec_digest = digest(gang.spec)
        return response

    def what_if(self, request: pb.WhatIfRequest) -> pb.WhatIfResponse:
        snapshot = self.snapshot
        f.at_most("changes", request.changes, limits.EVENTS_IN_A_BATCH, "events in a batch")
        slots = self._slots("drain_nodes", request.drain_nodes)
        f.at_most("drain_domains", request.drain_domains, limits.LIST_LENGTH)
        for index, ref in enumerate(request.drain_domains):
            if not ref.path:
                raise f.invalid(
                    f"drain_domains[{index}].path", "it is empty; name the domain to drain"
                )
            tree, domain = self.domain(f"drain_domains[{index}]", ref)
            slots += tree.slots_under(domain).tolist()
        drained = {node.name for slot in set(slots) if (node := snapshot.fleet.nodes[slot])}
        changes = Events("").add_events(request.changes).strictly("changes", snapshot)
        forecast = what_if(snapshot, drained, changes, self.now)
        response = pb.WhatIfResponse(header=self.view.header(), truncated=forecast.truncated)
        for field in ("displaced", "started", "waiting"):
            for plan in getattr(forecast, field):
                write_plan(plan, getattr(response, field).add())
        return response

    def repair(self, request: pb.RepairRequest) -> pb.RepairResponse:
        """Only plans it."""
        gang = gang_named(self.snapshot, "workload", request.workload)
        response = pb.RepairResponse(header=self.view.header())
        write_plan(plan_repair(self.snapshot, gang, frozenset(request.failed_nodes)), response.plan)
        return response


def _workload_names(snapshot: Snapshot) -> list[str]:
    return sorted(snapshot.gangs)


def _running_by_queue(snapshot: Snapshot) -> Counter[str]:
    return Counter(gang.queue for gang in snapshot.gangs.values() if gang.charges)


def page_size(page: pb.Page) -> int:
    return f.between("page.size", page.size, 0, limits.PAGE_SIZE) or _USUAL_PAGE


def _page_by_name(
    page: pb.Page, names: Sequence[str], status: Callable[[str], M | None]
) -> tuple[list[M], str]:
    """The token is the last name, so a page follows on even if the snapshot has changed."""
    found, size, most = [], 0, page_size(page)
    for name in islice(names, bisect_right(names, page.token), None):
        if (message := status(name)) is not None:
            found.append(message)
            size += message.ByteSize()
            if len(found) == most or size > _FULL_REPLY:
                return found, "" if name == names[-1] else name
    return found, ""


def _page_by_offset(page: pb.Page, items: Sequence[T]) -> tuple[Sequence[T], str]:
    if page.token and not (page.token.isdecimal() and len(page.token) < 12):
        raise f.invalid("page.token", "it is not from an earlier page of this list; leave it out")
    first = int(page.token or 0)
    end = first + page_size(page)
    return items[first:end], str(end) if end < len(items) else ""
