"""What is in a reservation's way, and which domain has the least."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from ..model.objects import Kind, Reservation
from ..model.values import Ints
from ..planner.backfill import closed_nodes, is_entitled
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
    others = [
        other
        for other in snapshot.objects[Kind.RESERVATION].values()
        if other.name != reservation.name
        if other.start_time < reservation.end_time and reservation.start_time < other.end_time
    ]
    taken, usable = closed_nodes(snapshot, others), snapshot.fleet.usable()

    def cost(nodes: Ints) -> tuple[int, int, float]:
        obstacles = in_the_way(snapshot, reservation, nodes, now)
        last = obstacles[0].end if obstacles else 0.0
        return -int(usable[nodes].sum()), sum(obstacle.nodes for obstacle in obstacles), last

    free = (nodes for nodes in choices if len(nodes) and not taken[nodes].any())
    return min(free, key=cost, default=None)
