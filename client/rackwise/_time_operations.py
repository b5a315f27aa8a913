"""The client's methods that look ahead or back in time, written as those in _operations are."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise import _calls
from rackwise._io import Iteration, Operation
from rackwise._operations import Caller
from rackwise._requests import Change, Seconds, as_duration, as_event
from rackwise.v1 import scheduler_pb2 as api
from rackwise.v1.decisions_pb2 import Decision, DecisionKind, DomainRef
from rackwise.v1.objects_pb2 import Level, Reservation, Workload


def forecast(
    self: Caller,
    *workloads: Workload | str,
    supposed: Iterable[Change] = (),
    timeout: float | None = None,
) -> Operation[api.ForecastResponse]:
    """When will these start (`.forecasts`), or with none, all that wait? Stores nothing.

    Give the names of stored workloads, or specs that need not be stored. Names are answered first.
    """
    request = api.ForecastRequest(supposed=map(as_event, supposed))
    for item in workloads:
        if isinstance(item, Workload):
            request.workloads.append(item)
        elif isinstance(item, str):
            request.names.append(item)
        else:
            raise TypeError(f"cannot forecast a {type(item).__name__}; give a Workload or its name")
    return _calls.read(self._io, "Forecast", request, self._io.router.deadline(timeout))


def plan_reservation(
    self: Caller,
    reservation: Reservation,
    where: DomainRef | Level | None = None,
    *,
    timeout: float | None = None,
) -> Operation[api.ReservationStatus]:
    """What would be in a reservation's way? Apply the answer's `.reservation` to make it.

    `where` is a domain to reserve, or a level of which any one domain will do.
    """
    request = api.PlanReservationRequest(reservation=reservation)
    if isinstance(where, Level):
        request.any.CopyFrom(where)
    elif where is not None:
        request.domain.CopyFrom(where)
    reply: api.PlanReservationResponse = yield from _calls.read(
        self._io, "PlanReservation", request, self._io.router.deadline(timeout)
    )
    return reply.status


def reservations(self: Caller, *, timeout: float | None = None) -> Iteration[api.ReservationStatus]:
    """Reservations by name, each with what is in its way. `timeout` is for each page."""
    request = api.ListReservationsRequest()
    return _calls.pages(self._io, "ListReservations", request, attrgetter("reservations"), timeout)


def usage(
    self: Caller,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    step: Seconds | None = None,
    resource: str = "",
    timeout: float | None = None,
) -> Operation[api.GetUsageResponse]:
    """What each namespace used in each queue (`.usage`), in all or for each `step` of time."""
    request = api.GetUsageRequest(
        since=_stamp(since), until=_stamp(until), step=as_duration("step", step), resource=resource
    )
    return _calls.read(self._io, "GetUsage", request, self._io.router.deadline(timeout))


def decisions(
    self: Caller,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    workload: str = "",
    queue: str = "",
    kinds: Iterable[DecisionKind.ValueType] = (),
    timeout: float | None = None,
) -> Iteration[Decision]:
    """The kept decisions that match every filter, the newest first. `timeout` is for each page."""
    request = api.ListDecisionsRequest(
        since=_stamp(since), until=_stamp(until), workload=workload, queue=queue, kinds=kinds
    )
    return _calls.pages(self._io, "ListDecisions", request, attrgetter("decisions"), timeout)


def _stamp(time: datetime | None) -> Timestamp | None:
    """A time with no zone is local, as elsewhere in Python. Protobuf would take it as UTC."""
    if time is None:
        return None
    (stamp := Timestamp()).FromDatetime(time.astimezone())
    return stamp
