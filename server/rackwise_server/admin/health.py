"""Probes and metrics."""

import asyncio

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse

from ..model.reasons import Code, RefusedError
from ..service.access import Role
from .models import HealthReply
from .routing import TheService

probes = APIRouter(tags=["operations"], responses={503: {"model": HealthReply}})
router = APIRouter(tags=["operations"])


@probes.get("/healthz", response_model=HealthReply)
async def healthz(service: TheService, request: Request) -> Response:
    """Whether the process works. It needs no token."""
    return _health(service, request, "shutting_down" if service.writer.failure else "ok")


@probes.get("/readyz", response_model=HealthReply)
async def readyz(service: TheService, request: Request) -> Response:
    """Whether its answers are current, and its store takes writes. It needs no token."""
    faults = {fault.code for fault in await asyncio.to_thread(service.view.store_faults)}
    view, status = service.view, "ok"
    if service.closing or service.writer.failure:
        status = "shutting_down"
    elif Code.STORE_LOST in faults:
        status = "store_lost"
    elif Code.STORE_FULL in faults:
        status = "store_full"
    elif not view.is_writer and not view.writer:
        status = "no_writer"
    elif view.stale_sources:
        status = "source_stale"
    return _health(service, request, status)


def _health(service: TheService, request: Request, status: str) -> Response:
    try:
        request.app.state.access.require(request.headers.get("authorization"), Role.READ)
        header = service.view.header()
    except RefusedError:
        header = None
    body = HealthReply.model_validate({"status": status, "header": header}).model_dump_json()
    return Response(body, 200 if status == "ok" else 503, media_type="application/json")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: TheService) -> Response:
    """Prometheus metrics."""
    body = await service.read(service.metrics.scrape)
    return Response(body, media_type="text/plain; version=0.0.4; charset=utf-8")
