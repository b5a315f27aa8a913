"""Which workloads may be moved, and where each then goes."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..model.decisions import Assignment, Eviction, Hold, Plan, Standing, Victim
from ..model.objects import Mode, Pod
from ..model.reasons import Code, Reason
from ..model.values import EMPTY, FrozenMap, device_count, listed
from ..state.advance import supposing
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from ..state.timeline import time_limit
from .backfill import with_backfill
from .plan import PlanOptions
from .repair import place_again
from .restart import restart_blocker

_MOVED = Reason(Code.MOVED, "")


class Movers(Struct, frozen=True):
    """Which workloads a plan may move."""

    now: float
    movable_only: bool = False
    commits: bool = False
    """Then only what Rackwise admitted, and has not just moved."""

    def refusal(self, snapshot: Snapshot, gang: Gang) -> str:
        """Why it may not be moved; empty if it may."""
        standing = gang.standing
        if (self.movable_only or self.commits) and not gang.spec.movable:
            return "is not movable"
        if self.commits and (gang.spec.mode is Mode.OBSERVED or not standing.admission):
            return "was not admitted by Rackwise"
        if gang.protected or any(pod.protected for pod in gang.pods):
            return "is protected"
        if standing.eviction or standing.hold or not gang.allocations:
            return "is not running steadily on known nodes"
        if self.now < max(standing.spared_until, gang.started + gang.spec.min_runtime):
            return "is spared for now"
        return "was just moved" if self.commits and self.now < settled_at(snapshot, gang) else ""


def settled_at(snapshot: Snapshot, gang: Gang) -> float:
    """When a workload that was moved may be moved again."""
    last = gang.standing.last_eviction
    was_moved = last and last.reason.code is Code.MOVED
    return gang.standing.requeued + snapshot.policy.refusal_backoff if was_moved else 0.0


class Stuck(Struct, frozen=True):
    """A mover that cannot go, and why."""

    gang: Gang
    why: str
    is_certain: bool = True
    """Not so where other movers were placed first, and another order might have done."""


def standing_of(gang: Gang) -> Standing:
    return replace(gang.standing, workload=gang.name, uid=gang.spec.uid)


def size_of(gang: Gang) -> tuple[int, int, int]:
    """Devices, then CPU, then pods."""
    each = [
        (device_count(a.requests), a.requests.get("cpu", 0), 1, a.count) for a in gang.staying()
    ]
    devices, cpu, pods = (sum(row[column] * row[-1] for row in each) for column in range(3))
    return devices, cpu, pods


def place_movers(
    snapshot: Snapshot, movers: Sequence[Gang], purpose: str, options: PlanOptions
) -> tuple[Victim, ...] | Stuck:
    """A new place for each, the largest pods first; or the first that has none."""

    def largest_pod(gang: Gang) -> tuple[object, ...]:
        pods = (a.requests for a in gang.staying())
        return max((device_count(pod), pod.get("cpu", 0)) for pod in pods), size_of(gang)

    for gang in movers:
        if why := restart_blocker(snapshot, gang):
            return Stuck(gang, f"{gang.name} could not start again: {why}")
    order = sorted(sorted(movers, key=lambda gang: gang.name), key=largest_pod, reverse=True)
    leaving = Eviction("", True, EMPTY, EMPTY, "", _MOVED, 0.0)
    going = {
        gang.name: replace(
            standing_of(gang),
            eviction=replace(leaving, pods=FrozenMap({p.name: p.uid for p in gang.pods if p.node})),
        )
        for gang in order
    }
    snapshot, moves = supposing(snapshot, going.values()), []
    for gang in order:
        nodes = {a.node for a in snapshot.located(gang)}
        restart = options.now + snapshot.policy.hold_timeout
        end = min(restart + time_limit(snapshot.queues, gang), gang.spec.end_time)
        seen = with_backfill(snapshot, snapshot.queue_of(gang), options.now, end, fills=False)
        if not isinstance(plan := place_again(seen, gang, nodes, options.call), Plan):
            is_certain = len(order) == 1 and not plan.incomplete
            return Stuck(gang, f"no room was found for {gang.name} elsewhere", is_certain)
        hold = Hold("", gang.queue, plan.assignments, (), 0.0, moving=True)
        placed = replace(going[gang.name], hold=hold)
        snapshot = supposing(snapshot, [placed, *_stand_ins(gang, plan.assignments)])
        moves.append(_move(gang, plan.assignments, purpose))
    return tuple(sorted(moves, key=lambda move: move.workload))


def _stand_ins(gang: Gang, assignments: Sequence[Assignment]) -> Iterator[Pod]:
    """Takes the new place out of what is free now. A hold alone may count on others' leaving,
    and a mover must have its place even if another refuses to go."""
    pods = ((a, node) for a in assignments for node, n in zip(a.nodes, a.counts) for _ in range(n))
    for number, (a, node) in enumerate(pods):
        yield Pod(f"{gang.name} moved {number}", a.requests, node=node, terminating=True)


def _move(gang: Gang, assignments: tuple[Assignment, ...], purpose: str) -> Victim:
    nodes = sorted({node for assignment in assignments for node in assignment.nodes})
    message = f"it moves to {listed(nodes)}, to make room {purpose}"
    message += "" if gang.spec.movable else "; it has not agreed to be moved"
    pods = tuple(pod.name for pod in gang.pods if pod.node)
    return Victim(
        gang.name, gang.spec.uid, Reason(Code.MOVED, message), True, pods, moves_to=assignments
    )
