"""A plan request, read and answered."""

from collections.abc import Iterable

from msgspec.structs import replace

from rackwise.v1 import objects_pb2
from rackwise.v1 import scheduler_pb2 as pb
from rackwise.v1.decisions_pb2 import DomainRef

from ..analysis.dry_run import plan_listed
from ..lifecycle.commit import digest, spec_as_stored
from ..lifecycle.transaction import Transaction
from ..model.decisions import Outcome, Plan
from ..model.objects import Mode, Strategy, Workload
from ..model.reasons import Code, RefusedError
from ..placement.budget import CallBudget
from ..planner.plan import PlanOptions
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..topology.tree import Tree
from ..wire import fields as f
from ..wire import limits
from ..wire.decisions import write_plan
from ..wire.events import Events
from ..wire.read_workloads import workload
from .quick import is_quick
from .view import View


def gang_named(snapshot: Snapshot, field: str, name: str) -> Gang:
    if gang := snapshot.gangs.get(name := f.full_name(field, name)):
        return gang
    raise RefusedError(Code.NOT_FOUND, f"there is no workload {name}; check its namespace", field)


def find_tree(snapshot: Snapshot, field: str, name: str) -> Tree:
    forest = snapshot.forest
    if name and name not in forest.trees:
        known = ", ".join(tree.name for tree in forest.shown())
        raise RefusedError(
            Code.NOT_FOUND, f"there is no tree {name[:80]}; use one of {known}", field
        )
    return forest.trees[name] if name else forest.default()


def find_domain(snapshot: Snapshot, field: str, ref: DomainRef) -> tuple[Tree, int]:
    tree = find_tree(snapshot, f"{field}.tree", ref.tree)
    if (index := tree.find(tuple(ref.path))) is None:
        message = f"{tree.name} has no domain {'/'.join(ref.path)[:200]}; give its whole path"
        raise RefusedError(Code.NOT_FOUND, message, f"{field}.path")
    return tree, index


def limit_pods(field: str, snapshot: Snapshot, specs: Iterable[Workload]) -> None:
    """Refuses a call that asks for more pods to be planned than the limit."""
    pods = sum(
        sum(s.count for s in spec.pod_sets) or len(snapshot.pods_by_workload.get(spec.name, ()))
        for spec in specs
        if not spec.running
    )
    f.limited(field, pods, limits.PODS_IN_A_PLAN, "pods in a plan request")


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
        """Whether its cost is known to be less than that of handing it to a thread."""
        if self.victims or self.request.supposed or len(self._names) + len(self._inline) > 1:
            return False
        [spec] = self._inline or [gang_named(snapshot, "names[0]", self._names[0]).spec]
        return self.strategy is not Strategy.HEADROOM and is_quick(snapshot, spec)

    def specs(self, snapshot: Snapshot, now: float) -> list[Workload]:
        stored = [gang_named(snapshot, f"names[{i}]", n).spec for i, n in enumerate(self._names)]
        specs = stored + [spec_as_stored(snapshot, spec, now) for spec in self._inline]
        limit_pods("workloads", snapshot, specs)
        return specs

    def options(self, txn: Transaction, budget: CallBudget) -> PlanOptions:
        return replace(txn.plan_options, victims=self.victims, strategy=self.strategy, call=budget)

    def plan(self, view: View, now: float, budget: CallBudget) -> tuple[list[Workload], list[Plan]]:
        txn = Transaction(snapshot := view.snapshot, now, cache=view.candidates)
        if supposed := self.request.supposed:
            f.at_most("supposed", supposed, limits.EVENTS_IN_A_BATCH, "events in a batch")
            txn.apply(Events("").add_events(supposed).strictly("supposed", snapshot))
        specs, independent = self.specs(txn.snapshot, now), self.request.independent
        return specs, plan_listed(txn, specs, self.options(txn, budget), independent=independent)

    def respond(self, view: View, now: float, budget: CallBudget) -> pb.PlanResponse:
        response = pb.PlanResponse(header=view.header())
        for index, (spec, plan) in enumerate(zip(*self.plan(view, now, budget))):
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
