"""Whether a running workload, if it were stopped, would be admitted again just as it runs."""

from collections import Counter

from msgspec.structs import replace

from ..model.changes import Change
from ..model.decisions import Standing
from ..model.values import PODS, Charges
from ..placement.budget import Budget
from ..placement.demand import make_demand
from ..placement.place import Request, placement_options
from ..state.advance import supposing
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .admission import admission_blocker
from .flavors import FlavorAssigner
from .passing_limits import with_passing_limits


def restart_blocker(snapshot: Snapshot, gang: Gang) -> str:
    """Why it would not be; empty if it would. Room on nodes is not asked about."""
    stopped: list[Change] = [
        replace(gang.spec, running=None),
        Standing(gang.name, gang.spec.uid),
        *(replace(pod, node="") for pod in gang.pods if pod.node and not pod.terminating),
    ]
    snapshot = supposing(snapshot, stopped)
    snapshot, again = with_passing_limits(snapshot, snapshot.gangs[gang.name])
    if reason := admission_blocker(snapshot, demand := make_demand(again)):
        return reason.message
    runs = Counter(a.requests for a in gang.staying() for _ in range(a.count))
    asks = Counter(batch.pod_set.requests for batch in demand.batches for _ in batch.ranks)
    if runs != asks or (gang.standing.admission and gang.standing.admission.finished):
        return "it would ask for other pods than it runs now"
    flavors = FlavorAssigner(
        snapshot, demand, placement_options(snapshot, snapshot.policy.strategy)
    )
    if not flavors.queue:
        return ""

    def is_as_now(charges: Charges) -> bool:
        same = all(key in gang.charges for key in charges if key[1] != PODS)
        return same and not snapshot.projected.shortages(flavors.queue, charges)

    choices = flavors.requests(demand.full(), Budget(snapshot.policy.search_steps), is_as_now)
    if again.queue == gang.queue and any(isinstance(each, Request) for each in choices):
        return ""
    return "its queue no longer has the quota that it uses"
