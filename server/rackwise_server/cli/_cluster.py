"""A cluster to ask about: a server's, or the one that some files describe."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from rackwise import Client, DomainRef, Event, Level, Object, Reservation, Workload
from rackwise.manifests import Manifests
from rackwise.v1 import scheduler_pb2 as api
from rackwise_server.cli import _files
from rackwise_server.cli._options import Callback, Server, files_option, server_options, was_typed

if TYPE_CHECKING:
    from rackwise_server.service.offline import Offline


class FileCluster:
    """Answers a Client's reads, with no server. The core is imported late, since it is large."""

    def __init__(self, offline: "Offline", problems: Sequence[api.Problem] = ()) -> None:
        """`problems` are those that only the files show."""
        self._reader = offline.reader
        self._problems = problems

    def nodes(
        self, *, under: DomainRef | None = None, names: Iterable[str] = ()
    ) -> Iterator[api.NodeStatus]:
        request = api.ListNodesRequest(under=under, names=names)
        return _paged(self._reader.list_nodes, request, "nodes")

    def domains(self, *, under: DomainRef | None = None) -> Iterator[api.Domain]:
        return _paged(self._reader.list_domains, api.ListDomainsRequest(under=under), "domains")

    def queues(self) -> Iterator[api.QueueStatus]:
        return _paged(self._reader.list_queues, api.ListQueuesRequest(), "queues")

    def workloads(
        self,
        *,
        namespace: str = "",
        queue: str = "",
        state: api.State.ValueType = api.STATE_UNSPECIFIED,
    ) -> Iterator[api.WorkloadStatus]:
        request = api.ListWorkloadsRequest(namespace=namespace, queue=queue, state=state)
        return _paged(self._reader.list_workloads, request, "workloads")

    def problems(self) -> Iterator[api.Problem]:
        yield from _paged(self._reader.list_problems, api.ListProblemsRequest(), "problems")
        yield from self._problems

    def workload(self, name: str) -> api.GetWorkloadResponse:
        return self._reader.get_workload(api.GetWorkloadRequest(name=name))

    def explain(self, workload: str) -> api.ExplainResponse:
        return self._reader.explain(api.ExplainRequest(workload=workload))

    def what_if(
        self,
        *changes: Object,
        drain_nodes: Iterable[str] = (),
        drain_domains: Iterable[DomainRef] = (),
    ) -> api.WhatIfResponse:
        events = [Event(upsert=change) for change in changes]
        return self._reader.what_if(
            api.WhatIfRequest(changes=events, drain_nodes=drain_nodes, drain_domains=drain_domains)
        )

    def forecast(
        self, *workloads: Workload | str, supposed: Iterable[Object] = ()
    ) -> api.ForecastResponse:
        from rackwise_server.service.forecasts import forecast

        request = api.ForecastRequest(
            names=[each for each in workloads if isinstance(each, str)],
            workloads=[each for each in workloads if isinstance(each, Workload)],
            supposed=[Event(upsert=change) for change in supposed],
        )
        return forecast(self._reader, request)

    def reservations(self) -> Iterator[api.ReservationStatus]:
        from rackwise_server.service.reservations import list_reservations

        call = partial(list_reservations, self._reader)
        return _paged(call, api.ListReservationsRequest(), "reservations")

    def plan_reservation(
        self, reservation: Reservation, where: DomainRef | Level | None = None
    ) -> api.ReservationStatus:
        from rackwise_server.service.reservations import plan_reservation

        choice: dict[str, Any] = {"any" if isinstance(where, Level) else "domain": where}
        request = api.PlanReservationRequest(reservation=reservation, **choice)
        return plan_reservation(self._reader, request).status

    def plan_moves(
        self, goal: str | DomainRef | Level, *, movable_only: bool = False
    ) -> api.PlanMovesResponse:
        field = (
            "workload" if isinstance(goal, str) else "any" if isinstance(goal, Level) else "empty"
        )
        goals: dict[str, Any] = {field: goal}
        return self._reader.moves(api.PlanMovesRequest(movable_only=movable_only, **goals))


def _paged(call: Callable[[Any], Any], request: Any, items: str) -> Iterator[Any]:
    while True:
        reply = call(request)
        yield from getattr(reply, items)
        if not reply.next_page_token:
            return
        request.page.token = reply.next_page_token


Cluster = Client | FileCluster


def cluster_options(callback: Callback) -> Callback:
    """The flags for `open_cluster`."""
    return files_option("Ask about this cluster, not a server's.")(server_options()(callback))


def open_cluster(files: Sequence[str], server: Server) -> Cluster:
    if was_typed("files") and was_typed("server"):
        raise click.UsageError("-f describes a cluster and --server names one; give one of them.")
    if files and not was_typed("server"):
        return file_cluster(_files.read(files))
    return server.connect()


def file_cluster(found: Manifests) -> FileCluster:
    _files.note_if_no_nodes(found)
    return FileCluster(_files.offline(found), found.problems)
