"""The routes that look ahead or back in time: forecasts, reservations and usage."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.objects_pb2 import MODE_QUEUED

from ..model.objects import Kind
from ..service.executors import Lane
from ..service.forecasts import forecast as forecast_starts
from ..service.pages import page_by_offset
from ..service.reader import Reader
from ..service.reservations import list_reservations
from ..service.usage import get_usage
from ..wire import fields
from .models import CountedReply, DomainRef, Model, Reason, Reply, Reservation
from .pasted import TEXT_BODY, as_changes, nothing_to_do, workloads_in
from .routing import Paging, Since, TheService, Until, answer, refuse_unknown_parameters

router = APIRouter(prefix="/v1", tags=["time"], dependencies=[Depends(refuse_unknown_parameters)])

_LONGEST_STEP_HOURS = 24 * 366


class Forecast(Model):
    """When a workload starts, if nothing else arrives. With neither time, that is unknown."""

    workload: str
    start_by: datetime | None
    """If all work runs to its limit."""
    expected_start: datetime | None
    """If work runs for its `expected_duration`, where it gives one."""
    booked: bool
    """Later work of the same or lower priority cannot delay it."""
    waits_for: list[str]
    """Some of the workloads that must end first."""
    reason: Reason
    """What it waits for, or why that is unknown."""
    span: DomainRef | None
    """Where it would start."""


class ForecastsReply(CountedReply):
    forecasts: list[Forecast]
    """In the order asked; or the soonest first, and then the unknown."""
    time: datetime
    """When they were worked out."""
    truncated: bool
    """More wait than are listed. Ask for the others by name."""


class ForecastReply(Reply):
    forecasts: list[Forecast]
    time: datetime
    notes: list[str]
    """What was skipped or ignored in the manifests."""


class ReservationsReply(CountedReply):
    reservations: list[Reservation]


class Usage(Model):
    """What one namespace used of one resource in one queue, in one period."""

    start_time: datetime
    queue: str
    namespace: str
    resource: str
    used_hours: float
    """The amount times the hours: GPU-hours, or thousandths of core-hours."""
    lost_hours: float
    """Likewise all that the period's victims had run."""


class UsageReply(Reply):
    usage: list[Usage]
    since: datetime
    until: datetime
    """With `since`, the time that is covered, which is rounded to what is recorded."""


@router.get("/forecasts", response_model=ForecastsReply)
async def forecasts(
    service: TheService,
    page: Paging,
    workload: Annotated[list[str], Query(default_factory=list, description="Repeat for each.")],
) -> Response:
    """When workloads will start. By default, all that wait."""

    def ask(reader: Reader) -> ForecastsReply:
        reply = forecast_starts(reader, pb.ForecastRequest(names=workload))
        shown, token = page_by_offset(page, reply.forecasts)
        found = {"forecasts": shown, "total": len(reply.forecasts), "next_page_token": token}
        return ForecastsReply.model_validate(ForecastsReply.fields_of(reply) | found)

    return await answer(service, ask, Lane.FORECASTS)


@router.post("/forecast", response_model=ForecastReply, openapi_extra=TEXT_BODY)
async def forecast(service: TheService, request: Request) -> Response:
    """When the workloads in some manifests would start, if they were queued now.

    Other objects among them, such as nodes and reservations, are supposed to exist.
    """
    text = await request.body()

    def ask(reader: Reader) -> ForecastReply:
        with as_changes(text) as (changes, notes):
            if not (names := workloads_in(changes)):
                raise nothing_to_do(notes, "there is no workload in it")
            for change in changes:
                if change.upsert.HasField("workload") and not change.upsert.workload.HasField(
                    "running"
                ):
                    change.upsert.workload.mode = MODE_QUEUED
            reply = forecast_starts(reader, pb.ForecastRequest(names=names, supposed=changes))
        return ForecastReply.model_validate(ForecastReply.fields_of(reply) | {"notes": notes})

    return await answer(service, ask, Lane.FORECASTS)


@router.get("/reservations", response_model=ReservationsReply)
async def reservations(service: TheService, page: Paging) -> Response:
    """Reservations by name, each with what is in its way."""

    def ask(reader: Reader) -> ReservationsReply:
        reply = list_reservations(reader, pb.ListReservationsRequest(page=page))
        total = {"total": len(reader.snapshot.objects[Kind.RESERVATION])}
        return ReservationsReply.model_validate(ReservationsReply.fields_of(reply) | total)

    return await answer(service, ask)


@router.get("/usage", response_model=UsageReply)
async def usage(
    service: TheService,
    since: Since,
    until: Until,
    step_hours: Annotated[
        int, Query(ge=0, le=_LONGEST_STEP_HOURS, description="The length of a period. 0: one only.")
    ] = 0,
    resource: str = "",
) -> Response:
    """Who used how much, and lost how much to eviction. By default, over all that is kept."""
    step = fields.duration(3600 * step_hours) if step_hours else None
    request = pb.GetUsageRequest(since=since, until=until, step=step, resource=resource)
    return await answer(service, lambda r: UsageReply.model_validate(get_usage(r, request)))
