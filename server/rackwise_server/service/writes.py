"""The calls that change state. Each runs on the writer's thread, within a batch."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from math import inf

from rackwise.v1 import scheduler_pb2 as pb

from ..model.changes import Delete
from ..model.decisions import Outcome, Plan, Proposal, Standing
from ..model.objects import Kind, Object
from ..model.reasons import Code, ConflictError, RefusedError
from ..scheduler.commit import commit
from ..scheduler.in_turn import plan_listed
from ..scheduler.release import Action, Release, release
from ..scheduler.repair import repair
from ..scheduler.transaction import APPLIED, Transaction
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import read_proposal, read_ranks, write_plan, write_standing
from ..wire.events import Events, count_objects
from ..wire.records_pb2 import Source
from .batch import Batch
from .plans import Question, gang_named
from .sources import spent


def apply(batch: Batch, request: pb.ApplyRequest) -> pb.ApplyResponse:
    f.at_most("events", request.events, limits.EVENTS_IN_A_BATCH, "events in a batch")

    def act() -> pb.ApplyResponse:
        batch.ingest(events := Events(APPLIED, keep_records=True).add_events(request.events))
        return pb.ApplyResponse(header=batch.header(), errors=events.errors)

    return batch.once(request.request_id, request, pb.ApplyResponse, act)


def _bind_within(request: pb.CommitRequest | pb.PlanRequest) -> float | None:
    given = request.HasField("bind_within")
    return f.seconds("bind_within", request.bind_within) if given else None


def _commit(txn: Transaction, proposal: Proposal, bind_within: float | None) -> Standing:
    stored = txn.snapshot.objects[Kind.WORKLOAD]
    if proposal.spec and proposal.spec.name not in stored:
        count_objects(Kind.WORKLOAD, len(stored) + 1)
    return commit(txn, proposal, bind_within)


def commit_plan(batch: Batch, request: pb.CommitRequest) -> pb.CommitResponse:
    def act() -> pb.CommitResponse:
        proposal = f.within("plan", read_proposal, request.plan)
        standing = _commit(batch.txn, proposal, _bind_within(request))
        return pb.CommitResponse(header=batch.header(), standing=write_standing(standing))

    return batch.once(request.request_id, request, pb.CommitResponse, act)


def plan_and_commit(
    batch: Batch, question: Question, earlier: Sequence[Plan] | None
) -> pb.PlanResponse:
    """`earlier` plans were made off this thread. One that no longer holds is made again here."""
    request, txn = question.request, batch.txn

    def act() -> pb.PlanResponse:
        response, within, fresh = pb.PlanResponse(), _bind_within(request), earlier is None
        for index, spec in enumerate(question.specs(txn.snapshot, txn.now)):
            given = spec if question.is_inline(index) else None
            while True:
                if fresh or earlier is None:
                    [plan] = plan_listed(txn, [spec], question.victims, question.strategy)
                else:
                    plan = earlier[index]
                try:
                    if plan.outcome is not Outcome.PENDING:
                        standing = _commit(txn, Proposal(plan, given), within)
                        response.standings.append(write_standing(standing))
                    break
                except ConflictError:
                    if fresh:
                        raise
                    fresh = True
            question.answer(index, spec, plan, response)
        response.header.CopyFrom(batch.header())
        return response

    return batch.once(request.request_id, request, pb.PlanResponse, act)


def release_pods(batch: Batch, request: pb.ReleaseRequest) -> pb.ReleaseResponse:
    name, action = (
        f.full_name("workload", request.workload),
        f.member("action", request.action, Action),
    )
    ranks, namespace = read_ranks(request.ranks), name.partition("/")[0]
    pods = frozenset(pod if "/" in pod else f"{namespace}/{pod}" for pod in request.pods)
    if not request.id:
        raise f.invalid("id", "it is empty; give the id of the admission, hold or eviction")
    if action is not Action.REFUSE_EVICTION and request.all == bool(ranks or pods):
        raise f.invalid("all", "either set it, or list ranks or pods")

    def act() -> pb.ReleaseResponse:
        changed = release(batch.txn, Release(name, request.id, action, ranks, pods))
        return pb.ReleaseResponse(header=batch.header(), changed=changed)

    return batch.once(request.request_id, request, pb.ReleaseResponse, act)


def repair_gang(batch: Batch, request: pb.RepairRequest) -> pb.RepairResponse:
    def act() -> pb.RepairResponse:
        gang = gang_named(batch.txn.snapshot, "workload", request.workload)
        plan = repair(batch.txn, gang, frozenset(request.failed_nodes))
        response = pb.RepairResponse(header=batch.header())
        write_plan(plan, response.plan)
        if plan.outcome is Outcome.PLACED:
            response.standing.CopyFrom(write_standing(batch.txn.snapshot.standings[gang.name]))
        return response

    return batch.once(request.request_id, request, pb.RepairResponse, act)


class Feed:
    """One stream of a source."""

    def __init__(self, opening: pb.SyncRequest.Open) -> None:
        self.source = f.name("open.source", opening.source)
        self._max_silence = f.seconds("open.max_silence", opening.max_silence)
        self.is_open = True

    def open(self, batch: Batch) -> pb.SyncResponse:
        known = batch.source(self.source)
        if known is None:
            _make_room_for_a_source(batch)
        record = Source(sequence=known.sequence if known else 0, max_silence=self._max_silence)
        if record != known:
            batch.sources[self.source] = record
        # Under a standing promise, reopening is no sign of life: a client does that by itself.
        if not (known and known.max_silence and self._max_silence):
            batch.presence.hear(self.source, time.monotonic())
        elif self.source in batch.view.stale_sources:
            batch.presence.hear(self.source, -inf)  # Nor is promising less.
        batch.presence.streams[self.source] = self
        return pb.SyncResponse(header=batch.header(), sequence=record.sequence)

    def _is_next(self, batch: Batch, sequence: int) -> bool:
        speaker, known = batch.presence.streams.get(self.source), batch.source(self.source)
        if speaker is None or known is None:
            raise RefusedError(Code.NOT_WRITER, "the writer has changed; open the stream again")
        if speaker is not self:
            raise fenced(self.source)
        if not 0 < sequence <= known.sequence + 1:
            message = f"batch {sequence} came after {known.sequence}; send {known.sequence + 1}"
            raise RefusedError(Code.SEQUENCE_GAP, message, "sequence")
        if sequence > known.sequence:
            batch.sources[self.source] = Source(sequence=sequence, max_silence=self._max_silence)
        return sequence > known.sequence

    def send(self, batch: Batch, given: pb.SyncRequest.Batch) -> pb.SyncResponse:
        events = Events(self.source, keep_records=True)
        if self._is_next(batch, given.sequence):
            batch.ingest(events.add_events(given.events))
        return pb.SyncResponse(header=batch.header(), sequence=given.sequence, errors=events.errors)

    def replace(
        self,
        batch: Batch,
        sequence: int,
        kinds: Collection[Kind],
        acted_through: int,
        events: Events,
    ) -> pb.SyncResponse:
        if not self._is_next(batch, sequence):
            return pb.SyncResponse(header=batch.header(), sequence=sequence)
        snapshot, deletes, kept = batch.txn.snapshot, [], []
        for kind in kinds:
            listed = {change.name for change in events.changes if change.kind is kind}
            listed |= {name for of_kind, name in events.refused if of_kind == kind}
            value: Object
            for name, value in snapshot.objects[kind].items():
                if value.source == self.source and name not in listed:
                    standing = snapshot.standings.get(name) if kind is Kind.WORKLOAD else None
                    if standing and standing.revision > acted_through:
                        kept.append(name)
                    else:
                        deletes.append(Delete(kind, name))
        batch.ingest(events, deletes)
        header, errors, kept = batch.header(), events.errors, sorted(kept)
        del kept[limits.LISTED_IN_A_REPLY :]
        return pb.SyncResponse(header=header, sequence=sequence, errors=errors, kept=kept)


def _make_room_for_a_source(batch: Batch) -> None:
    sources, streams = batch.all_sources(), batch.presence.streams
    if len(sources) < limits.SOURCES:
        return
    in_use = {name for name, feed in streams.items() if isinstance(feed, Feed) and feed.is_open}
    unused = spent(batch.txn.snapshot, sources) - in_use
    if (count := len(sources) - len(unused) + 1) > limits.SOURCES:
        error = f.over_limit("open.source", count, limits.SOURCES, "sources")
        error.message += "; to retire one, open it with no promise and replace it with nothing"
        raise error
    for name in unused:
        batch.sources[name] = None
        batch.presence.forget(name)


def fenced(source: str) -> RefusedError:
    return RefusedError(
        Code.FENCED, f"a newer stream speaks for the source {source}; stop this one"
    )
