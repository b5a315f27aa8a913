"""What each method of a client does, written once for Client and AsyncClient (see _io)."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Protocol

from rackwise import _calls
from rackwise._errors import EventsRefused, NotFound, RackwiseError
from rackwise._io import Io, Iteration, Operation
from rackwise._requests import (
    Change,
    KindLike,
    Seconds,
    as_duration,
    as_event,
    as_names,
    deletion,
    split,
)
from rackwise.v1 import scheduler_pb2 as api
from rackwise.v1.decisions_pb2 import Decision, DomainRef, Plan, Position, Ranks, Standing
from rackwise.v1.objects_pb2 import STRATEGY_UNSPECIFIED, Level, Strategy, Workload


class Caller(Protocol):
    @property
    def _io(self) -> Io: ...


def apply(self: Caller, *objects: Change, timeout: float | None = None) -> Operation[api.Header]:
    """Store objects, or apply Events, in order. Large input goes in several requests.

    Raises EventsRefused, once the rest are applied, with indexes into `objects`.
    """
    deadline = self._io.router.deadline(timeout)
    refused: list[api.EventError] = []
    done = 0
    for events in split([as_event(item) for item in objects]):
        request = api.ApplyRequest(events=events)
        try:
            reply: api.ApplyResponse = yield from _calls.write(self._io, "Apply", request, deadline)
        except RackwiseError as failure:
            if done:
                failure.add_note(
                    f"The first {done} of {len(objects)} were taken, but for {len(refused)} "
                    "refused. It is safe to apply them all again."
                )
            raise
        for error in reply.errors:
            error.index += done
            refused.append(error)
        done += len(events)
    if refused:
        raise EventsRefused(refused)
    return reply.header


def delete(
    self: Caller, kind: KindLike, name: str, uid: str = "", *, timeout: float | None = None
) -> Operation[api.Header]:
    """Delete an object, if it is there; with `uid`, only if it still has that uid."""
    return apply(self, deletion(kind, name, uid), timeout=timeout)


def plan(
    self: Caller,
    workload: Workload | str,
    *,
    preempt: bool = False,
    commit: bool = False,
    strategy: Strategy.ValueType = STRATEGY_UNSPECIFIED,
    supposed: Iterable[Change] = (),
    bind_within: Seconds | None = None,
    timeout: float | None = None,
) -> Operation[Plan]:
    """Where can a workload start? Give its spec, or the "namespace/name" of a stored one.

    "Does not fit" is a plan whose outcome is pending. `preempt` allows victims, `commit` takes
    the plan in the same step, and `supposed` plans as if those changes had happened.
    """
    reply = yield from plan_many(
        self,
        (workload,),
        preempt=preempt,
        commit=commit,
        strategy=strategy,
        supposed=supposed,
        bind_within=bind_within,
        timeout=timeout,
    )
    return reply.plans[0]


def plan_many(
    self: Caller,
    workloads: Iterable[Workload | str],
    *,
    preempt: bool = False,
    commit: bool = False,
    independent: bool = False,
    strategy: Strategy.ValueType = STRATEGY_UNSPECIFIED,
    supposed: Iterable[Change] = (),
    bind_within: Seconds | None = None,
    timeout: float | None = None,
) -> Operation[api.PlanResponse]:
    """Plan workloads in order, each seeing the plans before it unless `independent` is set.

    Names must come before specs. The other arguments are those of `plan`.
    """
    if isinstance(workloads, str | Workload):
        raise TypeError("plan_many takes several workloads; give a list, or call plan")
    request = api.PlanRequest(commit=commit, independent=independent, strategy=strategy)
    for item in workloads:
        if isinstance(item, Workload):
            request.workloads.append(item)
        elif not isinstance(item, str):
            raise TypeError(f"cannot plan a {type(item).__name__}; give a Workload or its name")
        elif request.workloads:
            raise ValueError(
                f"the name {item!r} follows a Workload, but stored workloads are planned first; "
                "put the names first"
            )
        else:
            request.names.append(item)
    if supposed:
        request.supposed.extend(map(as_event, supposed))
    if (duration := as_duration("bind_within", bind_within)) is not None:
        request.bind_within.CopyFrom(duration)
    call = _calls.write if commit else _calls.read
    method = "PlanPreemption" if preempt else "PlanPlacement"
    return call(self._io, method, request, self._io.router.deadline(timeout))


def commit(
    self: Caller, plan: Plan, *, bind_within: Seconds | None = None, timeout: float | None = None
) -> Operation[Standing]:
    """Take a plan whole, or raise Conflict. A plan with victims gives a hold, not an admission.

    With `bind_within`, the admission ends unless its minimum of Pods is bound that soon.
    """
    request = api.CommitRequest(plan=plan, bind_within=as_duration("bind_within", bind_within))
    deadline = self._io.router.deadline(timeout)
    reply: api.CommitResponse = yield from _calls.write(self._io, "Commit", request, deadline)
    return reply.standing


def release(
    self: Caller,
    workload: Standing | str,
    id: str | None = None,
    *,
    ranks: Mapping[str, Iterable[int]] | Iterable[Ranks] | None = None,
    pods: Iterable[str] | None = None,
    requeue: bool = False,
    timeout: float | None = None,
) -> Operation[bool]:
    """Report pods as gone. Returns False if there was nothing left to release.

    `id` names an admission, eviction or hold; by default, the first of these that the workload
    has. All its pods are meant unless `ranks` (by pod set) or `pods` is given, even empty.
    With `requeue`, the workload wants them placed again.
    """
    deadline = self._io.router.deadline(timeout)
    if isinstance(ranks, Mapping):
        ranks = [Ranks(pod_set=pod_set, ranks=numbers) for pod_set, numbers in ranks.items()]
    request = api.ReleaseRequest(
        workload=workload if isinstance(workload, str) else workload.workload,
        action=api.ReleaseRequest.ACTION_REQUEUE if requeue else api.ReleaseRequest.ACTION_GONE,
        all=ranks is None and pods is None,
        ranks=ranks,
        pods=None if pods is None else as_names("pods", pods),
    )
    if not (request.all or request.ranks or request.pods):
        return False
    if id is None:
        if isinstance(workload, str):
            workload = yield from _standing_of(self._io, workload, deadline)
        id = workload.admission.id or workload.eviction.id or workload.hold.id
        if not id:
            return False
    request.id = id
    reply: api.ReleaseResponse = yield from _calls.write(self._io, "Release", request, deadline)
    return reply.changed


def _standing_of(io: Io, name: str, deadline: float) -> Operation[Standing]:
    request = api.GetWorkloadRequest(name=name)
    try:
        # A follower might not have heard yet of an admission that another client made.
        reply: api.GetWorkloadResponse = yield from _calls.read(
            io, "GetWorkload", request, deadline, from_writer=True
        )
    except NotFound:
        return Standing()
    return reply.workload.standing


def refuse_eviction(
    self: Caller,
    workload: str,
    id: str,
    *,
    message: str = "",
    retry_after: float | None = None,
    timeout: float | None = None,
) -> Operation[bool]:
    """Say that an eviction cannot be carried out. Returns False if it had already ended.

    `message` says why, and `explain` repeats it. The workload is spared for `retry_after` seconds,
    or else for the Policy's `refusal_backoff`.
    """
    action = api.ReleaseRequest.ACTION_REFUSE_EVICTION
    request = api.ReleaseRequest(workload=workload, id=id, action=action, all=True, message=message)
    if retry_after is not None:
        request.retry_after.FromNanoseconds(round(retry_after * 1e9))
    deadline = self._io.router.deadline(timeout)
    reply: api.ReleaseResponse = yield from _calls.write(self._io, "Release", request, deadline)
    return reply.changed


def repair(
    self: Caller,
    workload: str,
    failed_nodes: Iterable[str] = (),
    *,
    commit: bool = False,
    timeout: float | None = None,
) -> Operation[api.RepairResponse]:
    """Move a running gang's pods off `failed_nodes`, and off nodes that are gone or not ready."""
    nodes = as_names("failed_nodes", failed_nodes)
    request = api.RepairRequest(workload=workload, failed_nodes=nodes, commit=commit)
    call = _calls.write if commit else _calls.read
    return call(self._io, "Repair", request, self._io.router.deadline(timeout))


def plan_moves(
    self: Caller,
    goal: str | DomainRef | Level,
    *,
    movable_only: bool = False,
    commit: bool = False,
    timeout: float | None = None,
) -> Operation[api.PlanMovesResponse]:
    """The least work to restart elsewhere, so that the workload starts or a domain is empty.

    `goal` is a stored workload's name, a domain, or a level of which any one domain will do.
    """
    request = api.PlanMovesRequest(movable_only=movable_only, commit=commit)
    if isinstance(goal, str):
        request.workload = goal
    elif isinstance(goal, Level):
        request.any.CopyFrom(goal)
    else:
        request.empty.CopyFrom(goal)
    call = _calls.write if commit else _calls.read
    return call(self._io, "PlanMoves", request, self._io.router.deadline(timeout))


def explain(
    self: Caller, workload: str, *, timeout: float | None = None
) -> Operation[api.ExplainResponse]:
    """Why is a stored workload in the state that it is in?"""
    request = api.ExplainRequest(workload=workload)
    return _calls.read(self._io, "Explain", request, self._io.router.deadline(timeout))


def what_if(
    self: Caller,
    *changes: Change,
    drain_nodes: Iterable[str] = (),
    drain_domains: Iterable[DomainRef] = (),
    timeout: float | None = None,
) -> Operation[api.WhatIfResponse]:
    """Who would be displaced, start or be left waiting after these changes? Stores nothing."""
    request = api.WhatIfRequest(
        changes=[as_event(change) for change in changes],
        drain_nodes=as_names("drain_nodes", drain_nodes),
        drain_domains=drain_domains,
    )
    return _calls.read(self._io, "WhatIf", request, self._io.router.deadline(timeout))


def status(self: Caller, *, timeout: float | None = None) -> Operation[api.GetStatusResponse]:
    """One replica's version, revision and view of who the writer is."""
    deadline = self._io.router.deadline(timeout)
    return _calls.read(self._io, "GetStatus", api.GetStatusRequest(), deadline)


def workload(
    self: Caller, name: str, *, timeout: float | None = None
) -> Operation[api.GetWorkloadResponse]:
    """A stored workload's status (`.workload`) and its recent decisions (`.story`)."""
    request = api.GetWorkloadRequest(name=name)
    return _calls.read(self._io, "GetWorkload", request, self._io.router.deadline(timeout))


def common_ancestor(
    self: Caller, nodes: Iterable[str], *, tree: str = "", timeout: float | None = None
) -> Operation[api.Domain]:
    """The lowest domain that holds all of `nodes`. Its path is empty if they share none."""
    request = api.GetCommonAncestorRequest(nodes=as_names("nodes", nodes), tree=tree)
    reply: api.GetCommonAncestorResponse = yield from _calls.read(
        self._io, "GetCommonAncestor", request, self._io.router.deadline(timeout)
    )
    return reply.domain


def domains(
    self: Caller,
    *,
    under: DomainRef | None = None,
    tier: int | None = None,
    timeout: float | None = None,
) -> Iteration[api.Domain]:
    """Domains, each before those below it. `timeout` is for each page."""
    request = api.ListDomainsRequest(under=under, tier=tier)
    return _calls.pages(self._io, "ListDomains", request, attrgetter("domains"), timeout)


def nodes(
    self: Caller,
    *,
    under: DomainRef | None = None,
    names: Iterable[str] = (),
    timeout: float | None = None,
) -> Iteration[api.NodeStatus]:
    """Nodes, by name; with any `names`, only those. `timeout` is for each page."""
    request = api.ListNodesRequest(under=under, names=as_names("names", names))
    return _calls.pages(self._io, "ListNodes", request, attrgetter("nodes"), timeout)


def queues(self: Caller, *, timeout: float | None = None) -> Iteration[api.QueueStatus]:
    """Queues, by name. `timeout` is for each page."""
    request = api.ListQueuesRequest()
    return _calls.pages(self._io, "ListQueues", request, attrgetter("queues"), timeout)


def workloads(
    self: Caller,
    *,
    namespace: str = "",
    queue: str = "",
    state: api.State.ValueType = api.STATE_UNSPECIFIED,
    timeout: float | None = None,
) -> Iteration[api.WorkloadStatus]:
    """Stored workloads that match every filter given. `timeout` is for each page."""
    request = api.ListWorkloadsRequest(namespace=namespace, queue=queue, state=state)
    return _calls.pages(self._io, "ListWorkloads", request, attrgetter("workloads"), timeout)


def problems(self: Caller, *, timeout: float | None = None) -> Iteration[api.Problem]:
    """What is wrong with the objects taken together. `timeout` is for each page."""
    request = api.ListProblemsRequest()
    return _calls.pages(self._io, "ListProblems", request, attrgetter("problems"), timeout)


def standings(
    self: Caller, *, timeout: float | None = None
) -> Operation[api.ListStandingsResponse]:
    """All open decisions (`.standings`). Watch after its `.header` to miss none that follow."""
    deadline = self._io.router.deadline(timeout)
    request = api.ListStandingsRequest()
    page = yield from _calls.next_page(self._io, "ListStandings", request, None, deadline)
    whole = api.ListStandingsResponse(header=page.header, standings=page.standings)
    while page.next_page_token:
        page = yield from _calls.next_page(self._io, "ListStandings", request, page, deadline)
        whole.standings.extend(page.standings)
    return whole


def dump(self: Caller, *, timeout: float | None = None) -> Operation[api.DumpResponse]:
    """One whole snapshot: every object and every standing."""
    return _calls.dump(self._io, self._io.router.deadline(timeout))


def watch(
    self: Caller, after: api.Header | Position | int | None = None, *, timeout: float | None = None
) -> Iteration[Decision]:
    """Decisions in order, each once and without end, resuming on any replica after a break.

    `after` is a reply's header, a decision's position or a revision; by default, the moment when
    iteration begins. `timeout` is how long to go on trying while no replica answers.
    Raises WatchExpired when decisions were missed.
    """
    return _calls.watch(self._io, after, timeout)
