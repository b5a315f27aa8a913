"""For the web page: use by queue, as a chart needs it."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter, Response

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.ledger import HOUR
from ..service.reader import Reader
from ..service.usage import get_usage
from ..wire import fields
from .models import Model
from .routing import TheService, answer

router = APIRouter(prefix="/page", include_in_schema=False)

_PERIODS = {"1d": (24, 1), "7d": (7 * 24, 3), "30d": (30 * 24, 24)}
"""In hours: the length, and that of a column."""
_MOST_SERIES = 7


class _QueueUse(Model):
    queue: str
    used_hours: float = 0
    lost_hours: float = 0


class _Series(Model):
    queue: str | None
    """None for all the others together."""
    means: list[float]


class Chart(Model):
    resource: str
    times: list[datetime]
    series: list[_Series]
    queues: list[_QueueUse]
    """The largest user first."""


@router.get("/usage")
async def usage(
    service: TheService, period: Literal["1d", "7d", "30d"], resource: str = ""
) -> Response:
    """The mean use in each column of time, for the largest users; and every queue's total."""
    length, step = (hours * HOUR for hours in _PERIODS[period])

    def ask(reader: Reader) -> Chart:
        since = fields.timestamp((reader.now - length) // step * step + step)
        request = pb.GetUsageRequest(since=since, step=fields.duration(step), resource=resource)
        return chart(get_usage(reader, request), resource, step, reader.now)

    return await answer(service, ask)


def chart(reply: pb.GetUsageResponse, resource: str, step: int, now: float) -> Chart:
    totals: dict[str, _QueueUse] = {}
    for row in reply.usage:
        total = totals.get(row.queue) or totals.setdefault(row.queue, _QueueUse(queue=row.queue))
        total.used_hours += row.used_hours
        total.lost_hours += row.lost_hours
    queues = sorted(totals.values(), key=lambda each: (-each.used_hours, each.queue))
    named, starts = (
        [q.queue for q in queues[:_MOST_SERIES]],
        range(reply.since.seconds, int(now) + 1, step),
    )
    means: dict[str | None, list[float]] = defaultdict(lambda: [0.0] * len(starts))
    for row in reply.usage:
        # The last column is not over yet.
        hours = max(min(step, now - row.start_time.seconds), 1) / HOUR
        series = means[row.queue if row.queue in named else None]
        series[(row.start_time.seconds - starts.start) // step] += row.used_hours / hours
    return Chart(
        resource=resource,
        times=[datetime.fromtimestamp(start, UTC) for start in starts],
        series=[_Series(queue=name, means=means[name]) for name in (*named, None) if name in means],
        queues=queues,
    )
