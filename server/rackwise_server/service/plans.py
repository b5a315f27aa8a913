"""A plan request, read and answered."""

from msgspec.structs import replace

from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb

from ..analysis.dry_run import plan_listed
from ..lifecycle.commit import digest, spec_as_stored
from ..lifecycle.transaction import Transaction
from ..model.decisions import Outcome, Plan
from ..model.objects import Mode, Strategy, Workload
from ..model.reasons import Code, RefusedError
from ..planner.plan import PlanOptions
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_plan
from ..wire.events import Events
from ..wire.read_workloads import workload
from .view import View

_QUICK_PODS = 4096


def gang_named(snapshot: Snapshot, field: str, name: str) -> Gang:
    if gang := snapshot.gangs.get(name := f.full_name(field, name)):
        return gang
    raise RefusedError(Code.NOT_FOUND, f"there is no workload {name}; check its namespace", field)


class PlanCall:
    """One call of `Plan` or `PlanPreemption`."""

    def __init__(self, request: pb.PlanRequest, *, victims: bool) -> None:
        self.request, self.victims = request, victims
        self.strategy = f.member("strategy", request.strategy, Strategy)
        most = limits.WORKLOADS_IN_A_PLAN
        self._names = f.each("names", lambda name: f.full_name("", name), request.names, most)
        self._inline = f.each("workloads", _inline, request.workloads, most)
        if not self._names and not self._inline:
            raise f.invalid("workloads", "there is nothing to plan; give workloads or names")
        if request.commit and (request.supposed or request.independent):
            raise f.invalid("commit", "supposed or independent plans cannot be committed at once")

    def is_inline(self, index: int) -> bool:
        return index >= len(self._names)

    def is_quick(self, snapshot: Snapshot) -> bool:
        """Whether it needs no search, so that handing it to a thread would cost more than it."""
        if self.victims or self.request.supposed or len(self._names) + len(self._inline) > 1:
            return False
        spec = (
            self._inline[0]
            if self._inline
            else gang_named(snapshot, "names[0]", self._names[0]).spec
        )
        if len(spec.pod_sets) != 1 or spec.name in snapshot.pods_by_workload or snapshot.unlocated:
            return False
        [only] = spec.pod_sets
        rigid = only.min_count is None and spec.min_count is None
        wishes = spec.topology.preferred or only.topology.preferred or only.group
        return rigid and not wishes and not only.slices and only.count <= _QUICK_PODS

    def specs(self, snapshot: Snapshot, now: float) -> list[Workload]:
        stored = [gang_named(snapshot, f"names[{i}]", n).spec for i, n in enumerate(self._names)]
        specs = stored + [spec_as_stored(snapshot, spec, now) for spec in self._inline]
        if len(specs) > 1:
            pods = sum(
                sum(s.count for s in spec.pod_sets)
                or len(snapshot.pods_by_workload.get(spec.name, ()))
                for spec in specs
            )
            f.limited("workloads", pods, limits.PODS_IN_A_PLAN, "pods in a plan request")
        return specs

    def options(self, txn: Transaction) -> PlanOptions:
        return replace(txn.plan_options, victims=self.victims, strategy=self.strategy)

    def plan(self, view: View, now: float) -> tuple[list[Workload], list[Plan]]:
        txn = Transaction(snapshot := view.snapshot, now, cache=view.candidates)
        if supposed := self.request.supposed:
            f.at_most("supposed", supposed, limits.EVENTS_IN_A_BATCH, "events in a batch")
            txn.apply(Events("").add_events(supposed).strictly("supposed", snapshot))
        specs, independent = self.specs(txn.snapshot, now), self.request.independent
        return specs, plan_listed(txn, specs, self.options(txn), independent=independent)

    def respond(self, view: View, now: float) -> pb.PlanResponse:
        response = pb.PlanResponse(header=view.header())
        for index, (spec, plan) in enumerate(zip(*self.plan(view, now))):
            self.answer(index, spec, plan, response)
        return response

    def answer(self, index: int, spec: Workload, plan: Plan, into: pb.PlanResponse) -> None:
        write_plan(plan, message := into.plans.add())
        if plan.outcome is Outcome.PENDING:
            return
        if self.is_inline(index):
            message.spec.CopyFrom(self.request.workloads[index - len(self._names)])
        else:
            message.spec_digest = digest(spec)


def _inline(message: objects_pb2.Workload) -> Workload:
    return workload(message, "", Mode.CALLER)
