"""For the web page: forecasts, bookings and reservations."""

from collections.abc import Iterable
from datetime import UTC, datetime
from math import inf
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.explain import standing_reason
from ..analysis.forecast import is_waiting
from ..analysis.reservations import reserved_node_ids
from ..model import objects
from ..model.objects import Kind
from ..model.reasons import Code, RefusedError
from ..model.values import LAST_SECOND
from ..service.pages import page_by_offset
from ..service.reader import Reader
from ..service.reservation_status import reservation_status
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end
from ..wire import fields
from ..wire.decisions import write_reason
from .latest_forecast import LatestForecast
from .models import Model, Reservation
from .routing import Paging, TheService, answer
from .times import Forecast

router = APIRouter(prefix="/page", include_in_schema=False)


async def _latest_forecast(request: Request) -> pb.ForecastResponse | None:
    latest: LatestForecast = request.app.state.forecast
    return await latest.get()


_Latest = Annotated[pb.ForecastResponse | None, Depends(_latest_forecast)]


class _Forecasts(Model):
    forecasts: list[Forecast]
    time: datetime | None = None
    """When they were worked out. None until that is first done."""


@router.get("/forecasts")
async def forecasts(
    service: TheService, latest: _Latest, workload: Annotated[list[str], Query()]
) -> Response:
    def ask(_: Reader) -> _Forecasts:
        if not latest:
            return _Forecasts(forecasts=[])
        names = set(workload)
        found = [each for each in latest.forecasts if each.workload in names]
        return _Forecasts.model_validate(_Forecasts.fields_of(latest) | {"forecasts": found})

    return await answer(service, ask)


class _Entry(Model):
    name: str
    start: datetime
    end: datetime | None
    reservation: Reservation | None = None
    forecast: Forecast | None = None


class _Timeline(Model):
    entries: list[_Entry]
    total: int
    unknown: int
    truncated: bool
    time: datetime | None


@router.get("/timeline")
async def timeline(service: TheService, latest: _Latest, page: Paging) -> Response:
    """Reservations that have yet to end, then bookings, then other starts; each by its time."""

    def ask(reader: Reader) -> _Timeline:
        snapshot = reader.snapshot
        stored = snapshot.objects[Kind.RESERVATION].values()
        ahead = sorted((r for r in stored if r.end_time > reader.now), key=_by_start)
        waiting = _still_waiting(snapshot, latest.forecasts if latest else ())
        known = [each for each in waiting if each.HasField("expected_start")]
        known.sort(key=lambda each: (not each.booked, each.expected_start.seconds))
        rows: list[objects.Reservation | pb.Forecast] = [*ahead, *known]
        return _Timeline(
            entries=[_entry(reader, each) for each in page_by_offset(page, rows)[0]],
            total=len(rows),
            unknown=len(waiting) - len(known),
            truncated=bool(latest and latest.truncated),
            time=latest.time.ToDatetime(UTC) if latest else None,
        )

    return await answer(service, ask)


def _still_waiting(snapshot: Snapshot, forecasts: Iterable[pb.Forecast]) -> list[pb.Forecast]:
    """Brings older forecasts up to date: without what has started, and with the new bookings."""
    gangs = snapshot.gangs
    found = {
        f.workload: f for f in forecasts if f.workload in gangs and is_waiting(gangs[f.workload])
    }
    for gang in snapshot.among(snapshot.bookings):
        if not (gang.name in found and found[gang.name].booked):
            time, reason = fields.timestamp(gang.start_by), standing_reason(snapshot, gang)
            found[gang.name] = pb.Forecast(
                workload=gang.name,
                start_by=time,
                expected_start=time,
                booked=True,
                reason=write_reason(reason),
            )
    return list(found.values())


def _by_start(reservation: objects.Reservation) -> tuple[float, str]:
    return reservation.start_time, reservation.name


def _entry(reader: Reader, of: objects.Reservation | pb.Forecast) -> _Entry:
    snapshot = reader.snapshot
    if isinstance(of, pb.Forecast):
        start = fields.moment("", of.start_by if of.HasField("start_by") else of.expected_start)
        name, end = of.workload, latest_end(snapshot.queues, snapshot.gangs[of.workload], start)
        record: dict[str, object] = {"forecast": of}
    else:
        name, start, end = of.name, of.start_time, of.end_time
        record = {"reservation": reservation_status(snapshot, of, reader.now)}
    times = {"start": _datetime(start), "end": _datetime(end) if end < inf else None}
    return _Entry.model_validate({"name": name, **times, **record})


def _datetime(time: float) -> datetime:
    return datetime.fromtimestamp(min(time, LAST_SECOND), UTC)


class _Reserved(Model):
    reservation: Reservation
    nodes: list[str]
    obstructed: list[str]
    """Those of its nodes that have work in the way."""


@router.get("/reservation")
async def reservation(service: TheService, name: str) -> Response:
    def ask(reader: Reader) -> _Reserved:
        snapshot = reader.snapshot
        if (found := snapshot.objects[Kind.RESERVATION].get(name)) is None:
            raise RefusedError(Code.NOT_FOUND, f"there is no reservation {name[:80]}", "name")
        status = reservation_status(snapshot, found, reader.now)
        nodes = list(map(snapshot.fleet.name_of, reserved_node_ids(snapshot, found).tolist()))
        gangs = (snapshot.gangs[each.workload] for each in status.in_the_way)
        taken = {allocation.node for gang in gangs for allocation in snapshot.located(gang)}
        return _Reserved(
            reservation=Reservation.model_validate(status),
            nodes=nodes,
            obstructed=[node for node in nodes if node in taken],
        )

    return await answer(service, ask)
