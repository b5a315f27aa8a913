"""A `ListDecisions` request, read and answered."""

import re
import sys
from collections.abc import Callable
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..model.decisions import Decision, DecisionKind
from ..state.snapshot import Snapshot
from ..wire import fields as f
from ..wire.decisions import write_decision
from .pages import fill_page, foreign_token
from .reader import Reader

_POSITION = re.compile(r"([0-9]{1,19})\.([0-9]{1,10})")


def list_decisions(reader: Reader, request: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
    """The newest first. The token is a position, so later decisions shift no page."""
    history, before = reader.view.history, (reader.snapshot.revision + 1, 0)
    if request.page.token:
        if not (match := _POSITION.fullmatch(request.page.token)):
            raise foreign_token()
        before = min(before, (int(match[1]), int(match[2])))
    kept = history.before(before, sys.maxsize)
    wanted = filter(_filter(reader.snapshot, request), kept)
    entries = ((f"{d.revision}.{d.index}", write_decision(d)) for d in wanted)
    page, token = fill_page(request.page, entries)
    return pb.ListDecisionsResponse(
        header=reader.view.header(),
        decisions=page,
        next_page_token=token,
        kept_since=f.timestamp(kept[-1].time) if history.horizon and kept else None,
    )


def count_decisions(reader: Reader, request: pb.ListDecisionsRequest) -> int:
    """How many there are on all pages."""
    kept = reader.view.history.before((reader.snapshot.revision + 1, 0), sys.maxsize)
    return sum(map(_filter(reader.snapshot, request), kept))


def _filter(snapshot: Snapshot, request: pb.ListDecisionsRequest) -> Callable[[Decision], bool]:
    since = f.moment("since", request.since) if request.HasField("since") else -inf
    until = f.moment("until", request.until) if request.HasField("until") else inf
    if until < since:
        raise f.invalid("until", "it is before `since`; swap the two")
    workload = request.workload and f.full_name("workload", request.workload)
    kinds = {f.member("kinds", kind, DecisionKind) for kind in request.kinds}
    queues = queues_under(snapshot, request.queue) if request.queue else None

    def is_wanted(decision: Decision) -> bool:
        return (
            since <= decision.time <= until
            and workload in ("", decision.workload)
            and (not queues or decision.queue in queues)
            and (not kinds or decision.kind in kinds)
        )

    return is_wanted


def queues_under(snapshot: Snapshot, name: str) -> set[str]:
    """The queue, which need not exist, and those below it that can have workloads."""
    top = snapshot.queues.get(name)
    return {name, *(leaf.name for leaf in (top.leaves() if top else ()))}
