"""A `Forecast` request, read and answered.

A run forward is costly, and a page or a bridge asks again and again. So a costly answer for all
that wait is given again for a while. Its header and time say what it is of.
"""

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
from ..state.gang import Gang
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_reason
from ..wire.events import Events
from ..wire.read_workloads import workload
from .history import History
from .plans import gang_named, limit_pods
from .reader import Reader

_REUSED_FOR = 10
"""Times as long as it took, if that was more than `_COSTLY` seconds."""
_COSTLY = 0.2


class _Recent(Struct, frozen=True):
    response: pb.ForecastResponse
    until: float


_recent: WeakKeyDictionary[History, _Recent] = WeakKeyDictionary()
"""By the history, of which each service has one."""


def forecast(reader: Reader, request: pb.ForecastRequest) -> pb.ForecastResponse:
    if request.names or request.workloads or request.supposed:
        return _answer(reader, request)
    began, recent = monotonic(), _recent.get(reader.view.history)
    if recent and began < recent.until and recent.response.header.revision >= request.min_revision:
        return recent.response
    response = _answer(reader, request)
    if (took := monotonic() - began) > _COSTLY:
        _recent[reader.view.history] = _Recent(response, began + _REUSED_FOR * took)
    return response


def _answer(reader: Reader, request: pb.ForecastRequest) -> pb.ForecastResponse:
    txn, most = reader.scratch(), limits.WORKLOADS_IN_A_PLAN
    f.at_most("supposed", request.supposed, limits.EVENTS_IN_A_BATCH, "events in a batch")
    f.at_most("names", request.names, limits.LISTED_IN_A_REPLY, "names")
    txn.apply(Events("").add_events(request.supposed).strictly("supposed", reader.snapshot))
    names = [gang_named(txn.snapshot, f"names[{i}]", n).name for i, n in enumerate(request.names)]
    specs = f.each("workloads", lambda m: workload(m, "", Mode.QUEUED), request.workloads, most)
    limit_pods("workloads", txn.snapshot, specs)
    txn.apply([replace(spec_as_stored(txn.snapshot, s, txn.now), mode=Mode.QUEUED) for s in specs])
    if asked := [*names, *(spec.name for spec in specs)]:
        found = forecast_starts(txn, asked)
    else:
        waiting = sorted(filter(is_waiting, txn.snapshot.gangs.values()), key=Gang.position)
        found = forecast_starts(txn, [gang.name for gang in waiting])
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
