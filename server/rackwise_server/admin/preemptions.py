"""The route that compares other schedulers' preemptions with what Rackwise would have done."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response

from rackwise.v1 import scheduler_pb2 as pb

from ..service.pages import page_by_offset
from ..service.reader import Reader
from . import models as m
from .routing import Paging, TheService, answer, refuse_unknown_parameters

router = APIRouter(prefix="/v1", tags=["state"], dependencies=[Depends(refuse_unknown_parameters)])


class Evicted(m.Model):
    gpus: int
    victims: list[str]
    """The first ten."""
    victim_count: int


class ObservedPreemption(m.Model):
    time: datetime
    scheduler: str
    preemptor: str
    """Empty if it is not known."""
    actual: Evicted
    planned: Evicted | None
    """What Rackwise would have evicted on the state just before, if it could judge."""
    reason: str
    """Why it could not."""


class PreemptionTotals(m.Model):
    """Of all that were recorded, kept or not."""

    since: datetime | None
    count: int
    fewer: int
    same: int
    more: int
    """How often Rackwise would have evicted fewer GPUs, as many, or more. The rest are unjudged."""
    actual_gpus: int
    planned_gpus: int
    """Both are over the judged ones only."""


class PreemptionsReply(m.PagedReply):
    preemptions: list[ObservedPreemption]
    """The newest first."""
    total: int
    """How many of those that are kept match the filters."""
    totals: PreemptionTotals


@router.get("/preemptions", response_model=PreemptionsReply)
async def preemptions(
    service: TheService,
    page: Paging,
    judged: Annotated[Literal["", "true", "false"], Query(description="Only those that are.")] = "",
    search: Annotated[str, Query(description="Part of a workload's name, in any case.")] = "",
) -> Response:
    """Other schedulers' preemptions, against what Rackwise would have evicted."""

    def is_wanted(each: pb.ObservedPreemption) -> bool:
        names = (each.preemptor, *each.actual.victims, *each.planned.victims)
        is_named = any(search.casefold() in name.casefold() for name in names)
        return is_named and judged in ("", "false" if each.reason else "true")

    def ask(reader: Reader) -> PreemptionsReply:
        reply = reader.list_preemptions(pb.ListPreemptionsRequest())
        wanted = list(filter(is_wanted, reply.preemptions))
        shown, token = page_by_offset(page, wanted)
        found = {"preemptions": shown, "total": len(wanted), "next_page_token": token}
        return PreemptionsReply.model_validate(PreemptionsReply.fields_of(reply) | found)

    return await answer(service, ask)
