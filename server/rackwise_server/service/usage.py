"""`GetUsage`: the ledger's periods, summed over the time that is asked for."""

from collections import defaultdict
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.ledger import DAY, HOUR, Period, Span, start_of
from ..model.reasons import Code, RefusedError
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
    periods = [
        (span, period)
        for span, period in (*ledger.periods.items(), *ledger.open_hours(now))
        if since < span.start + span.length and span.start < until
    ]
    spans = [span for span, _ in periods]
    step = _step(request, spans)
    first, last = _covered(spans, since, min(until, now))
    if any(span.length == DAY for span in spans):
        first = start_of(first, DAY)

    steps = defaultdict(list)
    for span, period in periods:
        steps[first + (start_of(span.start - first, step) if step else 0)].append(period)
    response = pb.GetUsageResponse(
        header=reader.view.header(), since=f.timestamp(first), until=f.timestamp(min(last, now))
    )
    for start in sorted(steps):
        for (queue, namespace, resource), used, lost in sorted(Period.joined(steps[start]).rows()):
            if request.resource in ("", resource):
                row = response.usage.add(queue=queue, namespace=namespace, resource=resource)
                row.start_time.seconds = start
                row.used_hours, row.lost_hours = used / HOUR, lost / HOUR
        if len(response.usage) > limits.USAGE_ROWS:
            message = (
                f"that is over the limit of {limits.USAGE_ROWS} rows; ask for a shorter time, a "
                "longer step or one resource"
            )
            raise RefusedError(Code.LIMIT_EXCEEDED, message, "step")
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
