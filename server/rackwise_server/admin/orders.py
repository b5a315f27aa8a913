"""The orders in which REST lists workloads and queues."""

from collections import deque
from collections.abc import Collection, Iterator
from math import inf
from typing import Literal

from ..analysis.problems import damaged
from ..cycle.order import QueueOrder, waiting_by_queue
from ..model.decisions import State
from ..quota.tree import QueueNode
from ..service.reader import Reader
from ..state.gang import Gang
from ..state.snapshot import Snapshot

WorkloadOrder = Literal["name", "turn", "recent"]
QueuesOrder = Literal["name", "tree", "over_share", "waiting"]


def by_turn(reader: Reader, gangs: Collection[Gang]) -> Iterator[Gang]:
    """As the cycle would try them if none started. Then, by name, those that it would not try.

    It is lazy, since under fair sharing each place in the order costs a round of the tournament.
    """
    tried = {gang for gang in gangs if gang.waiting and not gang.spec.paused}
    order, lines = QueueOrder(), dict[str, deque[Gang]]()
    for queue, line in reader.cached(waiting_by_queue).items():
        lines[queue] = deque(gang for gang in line if gang in tried)
        order.put(queue, lines[queue].popleft() if lines[queue] else None)
    while head := order.first(reader.snapshot, reader.now):
        yield head
        rest = lines[head.queue_key]
        order.put(head.queue_key, rest.popleft() if rest else None)
    yield from sorted((gang for gang in gangs if gang not in tried), key=lambda gang: gang.name)


def by_recency(reader: Reader, gangs: Collection[Gang]) -> list[Gang]:
    """The damaged, then those that are being evicted, then the rest; each the latest first."""
    hurt = set(reader.cached(damaged))
    return sorted(
        gangs, key=lambda g: (g not in hurt, g.state is not State.EVICTING, -g.started, g.name)
    )


def sort_queues(reader: Reader, names: list[str], order: QueuesOrder) -> list[str]:
    """`names` come sorted, which settles ties."""
    queues = reader.snapshot.queues
    if order == "tree":
        return sorted(names, key=lambda name: [above.name for above in queues[name].path[::-1]])
    if order == "over_share":
        return sorted(names, key=lambda n: _fullness(reader.snapshot, queues[n]), reverse=True)
    lines = reader.cached(waiting_by_queue)
    return sorted(names, key=lambda n: -sum(len(lines.get(q.name, ())) for q in queues[n].leaves()))


def _fullness(snapshot: Snapshot, queue: QueueNode) -> tuple[float, float]:
    """Its use over its share where that is highest; then its part of the cluster's hardware."""
    usage, found = snapshot.current.quota, [(0.0, 0.0)]
    for key, share in queue.share.items():
        if used := usage.used(queue, key):
            found.append((used / share if share else inf, used / (usage.hardware.get(key[1]) or 1)))
    return max(found)
