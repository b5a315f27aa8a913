"""A `Forecast` request, read and answered.

A run forward is costly, and a page or a bridge asks again and again. So a costly answer for all
that wait is given again for a while. Its header and time say what it is of.
"""

from collections.abc import Callable
from math import inf
from time import monotonic
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..analysis.forecast import Forecast, forecast_starts, is_waiting
from ..lifecycle.commit import spec_as_stored
from ..model.objects import Mode
from ..model.reasons import Code
from ..state.gang import Gang
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_reason
from ..wire.events import Events
from ..wire.read_workloads import workload
from .history import History
from .plans import gang_named, limit_pods
from .reader import Reader

USUAL_SECONDS, MOST_SECONDS = 7.0, 40.0
_REUSED_FOR = 5
"""Times as long as it took, if that was more than `_COSTLY` seconds."""
_COSTLY = 0.2


class _Recent(Struct, frozen=True):
    response: pb.ForecastResponse
    until: float
    good_for: float
    """A call with more seconds than this would get further."""


_recent: WeakKeyDictionary[History, _Recent] = WeakKeyDictionary()
"""By the history, of which each service has one."""


def forecast(
    reader: Reader, request: pb.ForecastRequest, deadline: float | None = None
) -> pb.ForecastResponse:
    """It looks as far ahead as it can in good time for the `deadline`, of the monotonic clock."""
    began, recent = monotonic(), _recent.get(reader.view.history)
    seconds = USUAL_SECONDS if deadline is None else min(0.7 * (deadline - began), MOST_SECONDS)
    is_of_all = not (request.names or request.workloads or request.supposed)
    is_fresh = recent and began < recent.until and seconds <= recent.good_for
    if (
        is_of_all
        and recent
        and is_fresh
        and recent.response.header.revision >= request.min_revision
    ):
        return recent.response
    response = _answer(reader, request, lambda: (monotonic() - began) / max(seconds, 1e-3))
    if is_of_all and (took := monotonic() - began) > _COSTLY:
        is_cut = any(each.reason.code == Code.TOO_FAR_AHEAD for each in response.forecasts)
        until, good_for = began + _REUSED_FOR * took, 1.5 * seconds if is_cut else inf
        _recent[reader.view.history] = _Recent(response, until, good_for)
    return response


def _answer(
    reader: Reader, request: pb.ForecastRequest, time_used: Callable[[], float]
) -> pb.ForecastResponse:
    txn, most = reader.scratch(), limits.WORKLOADS_IN_A_PLAN
    f.at_most("supposed", request.supposed, limits.EVENTS_IN_A_BATCH, "events in a batch")
    f.at_most("names", request.names, limits.LISTED_IN_A_REPLY, "names")
    txn.apply(Events("").add_events(request.supposed).strictly("supposed", reader.snapshot))
    names = [gang_named(txn.snapshot, f"names[{i}]", n).name for i, n in enumerate(request.names)]
    specs = f.each("workloads", lambda m: workload(m, "", Mode.QUEUED), request.workloads, most)
    limit_pods("workloads", txn.snapshot, specs)
    txn.apply([replace(spec_as_stored(txn.snapshot, s, txn.now), mode=Mode.QUEUED) for s in specs])
    if asked := [*names, *(spec.name for spec in specs)]:
        found = forecast_starts(txn, asked, time_used)
    else:
        waiting = sorted(filter(is_waiting, txn.snapshot.gangs.values()), key=Gang.position)
        found = forecast_starts(txn, [gang.name for gang in waiting], time_used)
        found.sort(key=lambda each: each.expected_start)
    return pb.ForecastResponse(
        header=reader.view.header(),
        forecasts=map(_write, found if asked else found[: limits.LISTED_IN_A_REPLY]),
        time=f.timestamp(reader.now),
        truncated=not asked and len(found) > limits.LISTED_IN_A_REPLY,
    )


def _write(found: Forecast) -> pb.Forecast:
    return pb.Forecast(
        workload=found.workload,
        start_by=f.timestamp(found.start_by) if found.start_by < inf else None,
        expected_start=f.timestamp(found.expected_start) if found.expected_start < inf else None,
        booked=found.booked,
        waits_for=found.waits_for,
        reason=write_reason(found.reason),
        span=DomainRef(tree=found.span.tree, path=found.span.path) if found.span else None,
    )
