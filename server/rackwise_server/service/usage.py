"""`GetUsage`: the ledger's periods, summed over the time that is asked for."""

from collections import defaultdict
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.ledger import DAY, HOUR, Span, start_of
from ..model.values import show_time
from ..wire import fields as f
from ..wire import limits
from .reader import Reader


def get_usage(reader: Reader, request: pb.GetUsageRequest) -> pb.GetUsageResponse:
    ledger, now = reader.view.ledger, reader.now
    since = f.moment("since", request.since) if request.HasField("since") else -inf
    until = f.moment("until", request.until) if request.HasField("until") else inf
    if since > now:
        raise f.invalid("since", "it is in the future; give an earlier time")
    if until <= since:
        raise f.invalid("until", "it is not after since; give a later time")
    closed = ((span, period.rows()) for span, period in ledger.periods.items())
    periods = [
        (span, rows)
        for span, rows in (*closed, *ledger.open_hours(now))
        if since < span.start + span.length and span.start < until
    ]
    spans = [span for span, _ in periods]
    step = _step(request, spans)
    first, last = _covered(spans, since, min(until, now))
    if any(span.length == DAY for span in spans):
        first = start_of(first, DAY)

    sums: dict[tuple[int, str, str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for span, rows in periods:
        start = first + (start_of(span.start - first, step) if step else 0)
        for key, used, lost in rows:
            if request.resource in ("", key[2]):
                total = sums[start, *key]
                total[:] = total[0] + used, total[1] + lost
        if len(sums) > limits.USAGE_ROWS:
            raise f.over_limit("step", len(sums), limits.USAGE_ROWS, "rows of usage")
    response = pb.GetUsageResponse(
        header=reader.view.header(), since=f.timestamp(first), until=f.timestamp(min(last, now))
    )
    for (start, queue, namespace, resource), (used, lost) in sorted(sums.items()):
        row = response.usage.add(queue=queue, namespace=namespace, resource=resource)
        row.start_time.seconds, row.used_hours, row.lost_hours = start, used / HOUR, lost / HOUR
    return response


def _covered(spans: list[Span], since: float, until: float) -> tuple[int, int]:
    """The time that was asked for, widened to whole hours and to the periods that it touches."""
    starts = (start_of(since if since > -inf else until, HOUR), *(span.start for span in spans))
    return min(starts), max([-start_of(-until, HOUR), *map(sum, spans)])


def _step(request: pb.GetUsageRequest, spans: list[Span]) -> int:
    """0 for none. It must not cut a period in two."""
    step = f.period("step", request.step) if request.HasField("step") else 0
    if step % HOUR:
        raise f.invalid("step", "use is kept by the hour; give a whole number of hours")
    if step % DAY and (days := [span.start for span in spans if span.length == DAY]):
        raise f.invalid(
            "step",
            f"use before {show_time(max(days) + DAY)} is kept by the day; give a whole number of "
            "days, or a later since",
        )
    return int(step)
