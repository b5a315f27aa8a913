"""A cluster from files, answered by the service's own path but with no socket and no store."""

import time as clock
from collections import defaultdict
from collections.abc import Iterable

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.v1.decisions_pb2 import Standing
from rackwise.v1.objects_pb2 import Object
from rackwise.v1.scheduler_pb2 import DumpResponse, PlanResponse

from ..analysis.dry_run import plan_waiting
from ..lifecycle.transaction import Transaction
from ..model.changes import Cursor
from ..model.objects import Strategy
from ..model.values import FlavorResource
from ..quota.recent_use import RecentUse
from ..state.recent_use import resumed, with_records
from ..state.snapshot import Snapshot
from ..wire import fields
from ..wire.decisions import read_standing, write_plan
from ..wire.events import Events
from .reader import Reader
from .view import View


class Offline:
    def __init__(
        self,
        objects: Iterable[Object],
        *,
        standings: Iterable[Standing] = (),
        cursor: int = 0,
        time: Timestamp | None = None,
        recent_use: Iterable[DumpResponse.RecentUse] = (),
    ) -> None:
        now = clock.time() if time is None else fields.moment("time", time)
        txn, events = Transaction(Snapshot(), now), Events("").add_objects(objects)
        txn.apply(
            [*events.within_limits(txn.snapshot), *map(read_standing, standings), Cursor(cursor)]
        )
        self.errors = events.errors
        means: dict[str, dict[FlavorResource, float]] = defaultdict(dict)
        for each in recent_use:
            means[each.queue][each.flavor, each.resource] = each.mean
        past = with_records(txn.snapshot, {q: RecentUse(now, own) for q, own in means.items()})
        self.reader = Reader(View(resumed(past, now, 0.0)), now)

    def plan_waiting(self, strategy: int = 0) -> PlanResponse:
        """Every workload with pods to place, in order, each seeing the plans before it."""
        response = PlanResponse(header=self.reader.view.header())
        for plan in plan_waiting(
            self.reader.scratch(fields.member("strategy", strategy, Strategy))
        ):
            write_plan(plan, response.plans.add())
        return response
