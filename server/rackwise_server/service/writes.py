"""The calls that change state. Each runs on the writer's thread, within a batch."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.dry_run import plan_listed
from ..lifecycle.commit import commit
from ..lifecycle.moves import apply_moves
from ..lifecycle.release import Action, Release, release
from ..lifecycle.repair import repair
from ..lifecycle.transaction import APPLIED, Transaction
from ..model.decisions import Outcome, Plan, Proposal, Standing
from ..model.objects import Kind, Mode
from ..model.reasons import Code, ConflictError, RefusedError
from ..placement.budget import CallBudget
from ..planner.repair import failed_nodes
from ..planner.unschedulable import as_plan
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import read_proposal, read_ranks, write_plan, write_standing
from ..wire.events import Events, count_objects
from .batch import Batch
from .moves import moves_for
from .plans import PlanCall, gang_named


def apply(batch: Batch, request: pb.ApplyRequest) -> pb.ApplyResponse:
    f.at_most("events", request.events, limits.EVENTS_IN_A_BATCH, "events in a batch")

    def act() -> pb.ApplyResponse:
        batch.ingest(events := Events(APPLIED, keep_records=True).add_events(request.events))
        return pb.ApplyResponse(header=batch.header(), errors=events.errors)

    return batch.once(request.request_id, request, pb.ApplyResponse, act)


def record_preemption(
    batch: Batch, request: pb.RecordPreemptionRequest
) -> pb.RecordPreemptionResponse:
    if record := batch.view.observations.plus(batch.observations).record_of(request.preemption):
        batch.observations += (record,)
    return pb.RecordPreemptionResponse(header=batch.header())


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
    batch: Batch, call: PlanCall, earlier: Sequence[Plan] | None
) -> pb.PlanResponse:
    """`earlier` plans were made off this thread. One that no longer holds is made again here."""
    request, txn = call.request, batch.txn
    budget = CallBudget(txn.snapshot.policy.search_steps)

    def act() -> pb.PlanResponse:
        response, within, fresh = pb.PlanResponse(), _bind_within(request), earlier is None
        for index, spec in enumerate(call.specs(txn.snapshot, txn.now)):
            given = spec if call.is_inline(index) else None
            while True:
                if fresh or earlier is None:
                    [plan] = plan_listed(txn, [spec], call.options(txn, budget))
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
            call.answer(index, spec, plan, response)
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

    message, retry_after = request.message[: limits.MESSAGE_LENGTH], None
    if request.HasField("retry_after"):
        retry_after = f.seconds("retry_after", request.retry_after)

    def act() -> pb.ReleaseResponse:
        asked = Release(name, request.id, action, ranks, pods, message, retry_after)
        changed = release(batch.txn, asked)
        return pb.ReleaseResponse(header=batch.header(), changed=changed)

    return batch.once(request.request_id, request, pb.ReleaseResponse, act)


def repair_gang(batch: Batch, request: pb.RepairRequest) -> pb.RepairResponse:
    def act() -> pb.RepairResponse:
        gang = gang_named(batch.txn.snapshot, "workload", request.workload)
        failed = failed_nodes(batch.txn.snapshot, gang, request.failed_nodes)
        plan = as_plan(gang, repair(batch.txn, gang, failed))
        response = pb.RepairResponse(header=batch.header())
        write_plan(plan, response.plan)
        if plan.outcome is Outcome.PLACED:
            response.standing.CopyFrom(write_standing(batch.txn.snapshot.standings[gang.name]))
        return response

    return batch.once(request.request_id, request, pb.RepairResponse, act)


def commit_moves(batch: Batch, request: pb.PlanMovesRequest) -> pb.PlanMovesResponse:
    def act() -> pb.PlanMovesResponse:
        txn, before = batch.txn, len(batch.txn.facts)
        options = replace(txn.plan_options, call=CallBudget(txn.snapshot.policy.search_steps))
        plan = moves_for(txn.snapshot, request, options)
        if (gang := txn.snapshot.gangs.get(plan.workload)) and gang.spec.mode is Mode.OBSERVED:
            message = f"{gang.name} is only observed, so no room can be held for it"
            raise RefusedError(Code.WRONG_MODE, message, "workload")
        if plan.victims:
            apply_moves(txn, plan)
        response = pb.PlanMovesResponse(header=batch.header(), committed=len(txn.facts) > before)
        write_plan(plan, response.plan)
        return response

    return batch.once(request.request_id, request, pb.PlanMovesResponse, act)
