"""What is in a reservation's way, which domain has the least, and what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf

from msgspec import Struct

from ..model.decisions import Problem
from ..model.objects import Kind, Reservation
from ..model.reasons import Code, Reason
from ..model.values import Ints
from ..planner.backfill import closed_nodes, describe, is_entitled, reserved_nodes
from ..state.snapshot import Snapshot
from ..state.timeline import latest_end


class Obstacle(Struct, frozen=True):
    """Work on reserved nodes that may not be there, and is not known to end in time."""

    workload: str
    end: float
    nodes: int


def in_the_way(
    snapshot: Snapshot, reservation: Reservation, nodes: Ints, now: float
) -> list[Obstacle]:
    """What is in its way on these nodes, the last to end first. Work that overruns has no end."""
    names = set(map(snapshot.fleet.name_of, nodes.tolist()))
    on_them = {*snapshot.unlocated}.union(*(snapshot.gangs_on.get(name, ()) for name in names))
    grace, found = snapshot.policy.end_grace, []
    for gang in map(snapshot.gangs.__getitem__, on_them if now < reservation.end_time else ()):
        there = {a.node for a in snapshot.located(gang) if a.node in names and not a.leaving}
        if there and not is_entitled(reservation, snapshot.queue_of(gang)):
            end = latest_end(snapshot.queues, gang, now)
            if end + grace <= now or end + grace > reservation.start_time:
                found.append(Obstacle(gang.name, end if end + grace > now else inf, len(there)))
    return sorted(found, key=lambda obstacle: (-obstacle.end, obstacle.workload))


def least_hindered(
    snapshot: Snapshot, reservation: Reservation, choices: Sequence[Ints], now: float
) -> Ints | None:
    """Of these sets of nodes, the best that no other reservation has at the time.

    Whole ones come first, then those with the fewest nodes in use for too long.
    """
    others = [r for r in snapshot.objects[Kind.RESERVATION].values() if _overlaps(r, reservation)]
    taken, usable = closed_nodes(snapshot, others), snapshot.fleet.usable()

    def cost(nodes: Ints) -> tuple[int, int, float]:
        obstacles = in_the_way(snapshot, reservation, nodes, now)
        last = obstacles[0].end if obstacles else 0.0
        return -int(usable[nodes].sum()), sum(obstacle.nodes for obstacle in obstacles), last

    free = (nodes for nodes in choices if len(nodes) and not taken[nodes].any())
    return min(free, key=cost, default=None)


def reserved_node_ids(snapshot: Snapshot, reservation: Reservation) -> Ints:
    """The ids of its nodes that exist, in order of name."""
    nodes = snapshot.fleet.by_name
    found: Ints = nodes[reserved_nodes(snapshot, reservation)[nodes]]
    return found


def rival_of(snapshot: Snapshot, reservation: Reservation) -> Reservation | None:
    """Another team's reservation of the same nodes and time, which would lock both out."""
    if not reservation.queues:
        return None
    own = reserved_nodes(snapshot, reservation)
    stored: Mapping[str, Reservation] = snapshot.objects[Kind.RESERVATION]
    for other in map(stored.__getitem__, sorted(stored)):
        if other.queues and _overlaps(other, reservation):
            named = map(snapshot.queues.get, (*other.queues, *reservation.queues))
            is_shared = any(is_entitled(other, q) and is_entitled(reservation, q) for q in named)
            if not is_shared and (own & reserved_nodes(snapshot, other)).any():
                return other
    return None


def reservation_problems(snapshot: Snapshot) -> Iterator[Problem]:
    for name, each in snapshot.objects[Kind.RESERVATION].items():
        if missing := [queue for queue in each.queues if queue not in snapshot.queues]:
            code, why = (
                Code.DANGLING,
                f"names the queue {missing[0]}, which does not exist; add it, or name another",
            )
        elif not len(reserved_node_ids(snapshot, each)):
            code, why = Code.DANGLING, "has no node; check its nodes and selectors"
        elif rival := rival_of(snapshot, each):
            code, why = (
                Code.RESERVED,
                f"overlaps {describe(rival)}, so neither can use those nodes; move one",
            )
        else:
            continue
        yield Problem(Kind.RESERVATION, name, Reason(code, f"reservation {name} {why}"))


def _overlaps(one: Reservation, other: Reservation) -> bool:
    times = one.start_time < other.end_time and other.start_time < one.end_time
    return times and one.name != other.name
