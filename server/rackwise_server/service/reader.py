"""Every question about one view, in the API's messages. gRPC, REST and the terminal share it."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from math import inf
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import asdict, replace

from rackwise._features import FEATURES
from rackwise._version import __version__
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef
from rackwise.v1.decisions_pb2 import Standing as StandingMessage
from rackwise.v1.objects_pb2 import Event, ObjectRef
from rackwise.v1.objects_pb2 import Kind as KindMessage

from ..analysis.dry_run import plan_listed
from ..analysis.explain import Explanation, explain, explain_gone, waiting_reason
from ..analysis.problems import problems
from ..analysis.what_if import what_if
from ..cycle.order import waiting_by_queue
from ..cycle.pending import equivalence_key, is_queued, is_strict
from ..lifecycle.commit import digest
from ..lifecycle.transaction import Transaction
from ..model.decisions import Decision, Problem, State
from ..model.objects import Kind, Reservation, Strategy, Workload, namespace_of
from ..model.reasons import Code, Reason, RefusedError
from ..model.values import INT64_MAX
from ..placement.budget import CallBudget
from ..planner.plan import PlanOptions
from ..planner.repair import failed_nodes, plan_repair
from ..planner.unschedulable import as_plan
from ..state.gang import Gang
from ..state.recent_use import means_of
from ..state.snapshot import Snapshot
from ..topology.tree import TOP, Tree
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_decision, write_plan, write_reason, write_standing
from ..wire.events import Events
from ..wire.write_objects import write_object
from . import statuses
from .moves import moves_for
from .pages import page_by_name, page_by_offset
from .plans import find_domain, find_tree, gang_named, limit_pods
from .reservation_status import reservation_status
from .view import View

T = TypeVar("T")

_AHEAD_SHOWN = 10

_derived: WeakKeyDictionary[Snapshot, dict[object, Any]] = WeakKeyDictionary()


class Reader:
    def __init__(self, view: View, now: float, call: CallBudget | None = None) -> None:
        self.view, self.snapshot, self.now = view, view.snapshot, now
        self._options = PlanOptions(now, (), view.candidates, victims=True, call=call)
        self._reasons: dict[object, Reason | None] = {}

    def scratch(self, strategy: Strategy = Strategy.UNSPECIFIED) -> Transaction:
        """A transaction that is never stored."""
        txn = Transaction(self.snapshot, self.now)
        txn.plan_options = replace(self._options, strategy=strategy)
        return txn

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
            header=view.header(),
            version=__version__,
            is_writer=view.is_writer,
            writer=view.writer,
            features=sorted(FEATURES),
        )

    def get_workload(self, request: pb.GetWorkloadRequest) -> pb.GetWorkloadResponse:
        gang = gang_named(self.snapshot, "name", request.name)
        return pb.GetWorkloadResponse(
            header=self.view.header(),
            workload=self.workload_status(gang),
            story=map(write_decision, self.story(gang)),
        )

    def workload_status(self, gang: Gang) -> pb.WorkloadStatus:
        """Its status, with a reason that is worked out now, once for all that ask for the same."""
        if not (reason := self.view.failures.get(gang.name)) and (gang.waiting or gang.spec.paused):
            strict = is_strict(self.snapshot, gang.queue)
            alike = is_queued(gang) and not strict and not gang.standing.workload
            if (key := equivalence_key(gang) if alike else gang) not in self._reasons:
                line = self.cached(waiting_by_queue).get(gang.queue_key, []) if strict else []
                ahead, trusted = takewhile(lambda other: other is not gang, line), self.view.trusted
                self._reasons[key] = waiting_reason(
                    self.snapshot, gang, ahead, self._options, trusted=trusted
                )
            reason = self._reasons[key]
        return statuses.workload_status(self.snapshot, gang, reason)

    def _ahead(self, gang: Gang) -> list[Gang]:
        line = self.cached(waiting_by_queue)[gang.queue_key] if gang.waiting else []
        return line[: bisect_left(line, gang.position(), key=Gang.position)]

    def story(self, gang: Gang) -> list[Decision]:
        return statuses.story_of(gang, self.view.history, self.snapshot.revision)

    def tree(self, field: str, name: str) -> Tree:
        return find_tree(self.snapshot, field, name)

    def domain(self, field: str, ref: DomainRef) -> tuple[Tree, int]:
        return find_domain(self.snapshot, field, ref)

    def _node_ids(self, field: str, names: Sequence[str]) -> list[int]:
        for name in names:
            if self.snapshot.node(name) is None:
                raise RefusedError(Code.NOT_FOUND, f"there is no node {name[:80]}", field)
        return [self.snapshot.node_ids[name] for name in names]

    def get_common_ancestor(
        self, request: pb.GetCommonAncestorRequest
    ) -> pb.GetCommonAncestorResponse:
        if not request.nodes:
            raise f.invalid("nodes", "there are none; name at least one node")
        tree = self.tree("tree", request.tree)
        index = tree.common_ancestor(
            tree.positions(self._node_ids("nodes", request.nodes)).tolist()
        )
        [domain] = statuses.domains(self.snapshot, tree, [index])
        return pb.GetCommonAncestorResponse(header=self.view.header(), domain=domain)

    def list_domains(
        self, request: pb.ListDomainsRequest, *, depth: float = inf
    ) -> pb.ListDomainsResponse:
        roots = [(tree, TOP) for tree in self.snapshot.forest.shown()]
        if request.under.tree or request.under.path:
            roots = [self.domain("under", request.under)]
        tier = request.tier if request.HasField("tier") else None
        found = [
            (tree, index)
            for tree, root in roots
            for index in range(root, tree.after[root])
            if tier in (None, tree.domains[index].tier)
            and len(tree.domains[index].path) - len(request.under.path) <= depth
        ]
        page, token = page_by_offset(request.page, found)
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
            nodes = (snapshot.fleet.nodes[node_id] for node_id in tree.nodes_under(index).tolist())
            names = sorted(node.name for node in nodes if node)
        if request.names:
            names = sorted(set(request.names).intersection(names))

        def status(name: str) -> pb.NodeStatus | None:
            node = snapshot.node(name)
            return statuses.node_status(snapshot, tree, node) if node else None

        page, token = page_by_name(request.page, names, status)
        return pb.ListNodesResponse(header=self.view.header(), nodes=page, next_page_token=token)

    def queues(self, search: str = "") -> list[str]:
        """By name. The built-in queues would only puzzle someone who has never used them."""
        waiting, running = self.cached(waiting_by_queue), self.cached(_running_by_queue)
        return sorted(
            name
            for name, queue in self.snapshot.queues.items()
            if search.casefold() in name.casefold()
            if queue.listed
            or any(q.listed or running[q.name] or q.name in waiting for q in queue.leaves())
        )

    def queue_status(self, name: str) -> pb.QueueStatus:
        waiting, running = self.cached(waiting_by_queue), self.cached(_running_by_queue)
        queue = self.snapshot.queues[name]
        return statuses.queue_status(self.snapshot, queue, running, waiting, self.now)

    def list_queues(self, request: pb.ListQueuesRequest) -> pb.ListQueuesResponse:
        page, token = page_by_name(request.page, self.queues(), self.queue_status)
        return pb.ListQueuesResponse(header=self.view.header(), queues=page, next_page_token=token)

    def list_workloads(self, request: pb.ListWorkloadsRequest) -> pb.ListWorkloadsResponse:
        state = request.state and f.member("state", request.state, State)
        namespace, queue = request.namespace, request.queue

        def status(name: str) -> pb.WorkloadStatus | None:
            gang = self.snapshot.gangs[name]
            wanted = namespace in ("", namespace_of(name)) and queue in ("", gang.queue)
            return self.workload_status(gang) if wanted and state in (0, gang.state) else None

        page, token = page_by_name(request.page, self.cached(_workload_names), status)
        return pb.ListWorkloadsResponse(
            header=self.view.header(), workloads=page, next_page_token=token
        )

    def list_standings(self, request: pb.ListStandingsRequest) -> pb.ListStandingsResponse:
        def in_force(name: str) -> StandingMessage | None:
            standing = self.snapshot.gangs[name].standing
            return write_standing(standing) if standing.is_in_force() else None

        page, token = page_by_name(request.page, self.cached(_workload_names), in_force)
        return pb.ListStandingsResponse(
            header=self.view.header(), standings=page, next_page_token=token
        )

    def list_preemptions(self, request: pb.ListPreemptionsRequest) -> pb.ListPreemptionsResponse:
        seen = self.view.observations
        return pb.ListPreemptionsResponse(
            header=self.view.header(), preemptions=seen.newest_first(), totals=seen.totals
        )

    def list_holds(self, page: pb.Page, queue: str) -> pb.ListStandingsResponse:
        gangs = self.snapshot.gangs
        names = sorted(name for name in self.snapshot.holders if queue in ("", gangs[name].queue))
        found, token = page_by_name(page, names, lambda name: write_standing(gangs[name].standing))
        return pb.ListStandingsResponse(
            header=self.view.header(), standings=found, next_page_token=token
        )

    def problems(self, code: str = "") -> list[Problem]:
        faults = [Problem(None, self.view.store_id, fault) for fault in self.view.store_faults()]
        failed = [Problem(Kind.WORKLOAD, *entry) for entry in sorted(self.view.failures.items())]
        found = *faults, *failed, *self.cached(problems)
        return [problem for problem in found if code in ("", problem.reason.code)]

    def list_problems(
        self, request: pb.ListProblemsRequest, *, code: str = ""
    ) -> pb.ListProblemsResponse:
        page, token = page_by_offset(request.page, self.problems(code))
        return pb.ListProblemsResponse(
            header=self.view.header(), problems=map(_problem, page), next_page_token=token
        )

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
        recent_use = (
            pb.DumpResponse.RecentUse(queue=queue, flavor=flavor, resource=resource, mean=mean)
            for queue in sorted(snapshot.recent_use)
            for (flavor, resource), mean in sorted(means_of(snapshot, queue, self.now).items())
        )
        parts = {"objects": objects, "standings": standings, "recent_use": recent_use}
        for field, messages in parts.items():
            for message in messages:
                getattr(reply, field).append(message)
                if (size := size + message.ByteSize()) > 1 << 20:
                    yield reply
                    reply, size = fresh(), 0
        yield reply

    def explain(self, request: pb.ExplainRequest) -> pb.ExplainResponse:
        snapshot, name = self.snapshot, f.full_name("workload", request.workload)
        story = self.view.history.story(name, snapshot.revision)
        if story and name not in snapshot.gangs:
            found = explain_gone(story)
        else:
            gang = gang_named(snapshot, "workload", name)
            if failure := self.view.failures.get(name):
                found = Explanation(gang.state, failure)
            else:
                past = self._ahead(gang), self.story(gang)
                found = explain(snapshot, gang, *past, self._options, trusted=self.view.trusted)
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
                flavor=short.key[0],
                resource=short.key[1],
                needed=min(short.needed, INT64_MAX),
                available=min(short.available, INT64_MAX),
                borrowers={name: min(n, INT64_MAX) for name, n in short.borrowers.items()},
            )
        if found.plan:
            write_plan(found.plan, response.plan)
            response.plan.spec_digest = digest(snapshot.gangs[name].spec)
        return response

    def what_if(self, request: pb.WhatIfRequest) -> pb.WhatIfResponse:
        snapshot = self.snapshot
        f.at_most("changes", request.changes, limits.EVENTS_IN_A_BATCH, "events in a batch")
        node_ids = self._node_ids("drain_nodes", request.drain_nodes)
        f.at_most("drain_domains", request.drain_domains, limits.LIST_LENGTH)
        for index, ref in enumerate(request.drain_domains):
            if not ref.path:
                raise f.invalid(
                    f"drain_domains[{index}].path", "it is empty; name the domain to drain"
                )
            tree, domain = self.domain(f"drain_domains[{index}]", ref)
            node_ids += tree.nodes_under(domain).tolist()
        drained = {
            node.name for node_id in set(node_ids) if (node := snapshot.fleet.nodes[node_id])
        }
        changes = Events("").add_events(request.changes).strictly("changes", snapshot)
        limit_pods("changes", snapshot, (c for c in changes if isinstance(c, Workload)))
        effects = what_if(txn := self.scratch(), drained, changes)
        reservations = (change for change in changes if isinstance(change, Reservation))
        response = pb.WhatIfResponse(
            header=self.view.header(),
            truncated=effects.truncated,
            replaced=effects.replaced,
            delayed=effects.delayed,
            reservations=(reservation_status(txn.snapshot, r, self.now) for r in reservations),
            problems=map(_problem, effects.problems[: limits.LISTED_IN_A_REPLY]),
        )
        for field in ("displaced", "started", "waiting", "regardless"):
            for plan in getattr(effects, field):
                write_plan(plan, getattr(response, field).add())
        response.drained_pods.extend(pb.DrainedPod(**asdict(p)) for p in effects.drained_pods)
        return response

    def dry_run(self, events: Sequence[Event], strategy: Strategy) -> pb.PlanResponse:
        """Supposes the events, and plans the workloads among them that have pods to place."""
        f.at_most("changes", events, limits.EVENTS_IN_A_BATCH, "objects")
        changes = Events("").add_events(events).strictly("changes", self.snapshot)
        txn = self.scratch(strategy)
        txn.apply(changes)
        named = {txn.snapshot.gangs[c.name] for c in changes if isinstance(c, Workload)}
        gangs = sorted((gang for gang in named if gang.waiting), key=Gang.position)
        f.at_most("changes", gangs, limits.WORKLOADS_IN_A_PLAN, "workloads")
        limit_pods("changes", txn.snapshot, (gang.spec for gang in gangs))
        response = pb.PlanResponse(header=self.view.header())
        for plan in plan_listed(txn, [gang.spec for gang in gangs], txn.plan_options):
            write_plan(plan, response.plans.add())
        return response

    def moves(self, request: pb.PlanMovesRequest) -> pb.PlanMovesResponse:
        """Only plans them."""
        response = pb.PlanMovesResponse(header=self.view.header())
        write_plan(moves_for(self.snapshot, request, self._options), response.plan)
        return response

    def repair(self, request: pb.RepairRequest) -> pb.RepairResponse:
        """Only plans it."""
        gang = gang_named(self.snapshot, "workload", request.workload)
        response = pb.RepairResponse(header=self.view.header())
        failed = failed_nodes(self.snapshot, gang, request.failed_nodes)
        plan = plan_repair(self.snapshot, gang, failed, self.now, self._options.call)
        write_plan(as_plan(gang, plan), response.plan)
        return response


def _problem(problem: Problem) -> pb.Problem:
    ref = ObjectRef(kind=KindMessage.ValueType(problem.kind or 0), name=problem.name)
    return pb.Problem(object=ref, reason=write_reason(problem.reason))


def _workload_names(snapshot: Snapshot) -> list[str]:
    return sorted(snapshot.gangs)


def _running_by_queue(snapshot: Snapshot) -> Counter[str]:
    return Counter(gang.queue for gang in snapshot.gangs.values() if gang.charges)
