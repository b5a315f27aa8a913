"""A `ListDecisions` request, read and answered."""

import re
import sys
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..model.decisions import Decision, DecisionKind
from ..wire import fields as f
from ..wire.decisions import write_decision
from .pages import fill_page, foreign_token
from .reader import Reader

_POSITION = re.compile(r"([0-9]{1,19})\.([0-9]{1,10})")


def list_decisions(reader: Reader, request: pb.ListDecisionsRequest) -> pb.ListDecisionsResponse:
    """The newest first. The token is a position, so later decisions shift no page."""
    snapshot, history = reader.snapshot, reader.view.history
    before = snapshot.revision + 1, 0
    if request.page.token:
        if not (match := _POSITION.fullmatch(request.page.token)):
            raise foreign_token()
        before = min(before, (int(match[1]), int(match[2])))
    since = f.moment("since", request.since) if request.HasField("since") else -inf
    until = f.moment("until", request.until) if request.HasField("until") else inf
    if until < since:
        raise f.invalid("until", "it is before `since`; swap the two")
    workload = request.workload and f.full_name("workload", request.workload)
    kinds = {f.member("kinds", kind, DecisionKind) for kind in request.kinds}
    top = snapshot.queues.get(request.queue)
    queues = {request.queue, *(leaf.name for leaf in (top.leaves() if top else ()))}

    def is_wanted(decision: Decision) -> bool:
        return (
            since <= decision.time <= until
            and workload in ("", decision.workload)
            and (not request.queue or decision.queue in queues)
            and (not kinds or decision.kind in kinds)
        )

    kept = history.before(before, sys.maxsize)
    wanted = ((f"{d.revision}.{d.index}", write_decision(d)) for d in kept if is_wanted(d))
    page, token = fill_page(request.page, wanted)
    return pb.ListDecisionsResponse(
        header=reader.view.header(),
        decisions=page,
        next_page_token=token,
        kept_since=f.timestamp(kept[-1].time) if history.horizon and kept else None,
    )
