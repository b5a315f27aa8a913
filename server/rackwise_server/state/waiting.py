"""Who waits in the queues whose limits, or whose neighbours' limits, depend on that."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from immutables import Map

from ..model.values import add_into, memoized
from ..quota.tree import QueueTree
from .gang import Gang, QueuePosition

SHORT_LINE = 64


class WaitingLine:
    """The waiting gangs of one queue, and all that they ask for. It does not change."""

    def __init__(
        self, positions: Map[str, QueuePosition] | None = None, asked: Mapping[str, int] = {}
    ) -> None:
        self.positions: Map[str, QueuePosition] = positions or Map()
        self.asked = asked

    @memoized
    def first(self) -> QueuePosition | None:
        return min(self.positions.values(), default=None)

    def changed(self, gang: Gang, sign: int) -> WaitingLine:
        """With the gang added, or with a negative sign taken out."""
        asked, name = dict(self.asked), gang.name
        add_into(asked, asked_by(gang), sign)
        positions = (
            self.positions.set(name, gang.position()) if sign > 0 else self.positions.delete(name)
        )
        line = WaitingLine(positions, {resource: n for resource, n in asked.items() if n})
        # Spares a pass over a long line, unless it is the first that has left.
        if (first := vars(self).get("first")) and first[-1] != name:
            vars(line)["first"] = min(first, positions.get(name, first))
        return line


WaitingLines = Map[str, WaitingLine]


def is_in_line(gang: Gang) -> bool:
    """Whether it wants more room. A rigid gang that was admitted in part has made do with that."""
    spec = gang.spec
    if not gang.waiting or spec.paused:
        return False
    return spec.elastic or not spec.pod_sets or not gang.is_growing()


def asked_by(gang: Gang, most: int | None = None) -> dict[str, int]:
    """What its waiting pods request, or the first `most` of them."""
    members, left = gang.members(), gang.waiting if most is None else most
    runs = [(s.requests, max(0, s.count - members.get(s.name, 0))) for s in gang.spec.pod_sets]
    asked: dict[str, int] = {}
    for requests, count in runs or ((pod.requests, 1) for pod in gang.unplaced):
        add_into(asked, requests, min(count, left))
        left -= min(count, left)
    return asked


def least_asked_by(gang: Gang) -> dict[str, int]:
    """What it needs to start; or, if it has its minimum, to grow by a pod."""
    return asked_by(gang, max(1, gang.minimum() - sum(gang.members().values())))


def lines_for(queues: QueueTree, old: WaitingLines, gangs: Iterable[Gang]) -> WaitingLines:
    """A line for each queue that needs one. Those that it lacks are made from `gangs`."""
    names = [name for name, q in queues.items() if q.by_weight or q.spec.keeps_share_for_first]
    fresh = {name: WaitingLine() for name in names if name not in old}
    for gang in gangs if fresh else ():
        if gang.queue in fresh and is_in_line(gang):
            fresh[gang.queue] = fresh[gang.queue].changed(gang, 1)
    return Map({name: fresh.get(name) or old[name] for name in names})


def with_changes(
    lines: WaitingLines, changes: Iterable[tuple[Gang | None, Gang | None]]
) -> tuple[WaitingLines, bool]:
    """The lines after these gangs changed, and whether those that wait are worth another try.

    Any change may move the limits. But in a long line only a withdrawal counts, or else each
    arrival would have the whole backlog planned again; the rest shows at the next start or end.
    """
    wakes = False
    for before, after in changes:
        was, now = (
            g if g and g.queue in lines and is_in_line(g) else None for g in (before, after)
        )
        for gang, sign in ((was, -1), (now, 1)):
            if gang:
                lines = lines.set(gang.queue, lines[gang.queue].changed(gang, sign))
                wakes |= max(len(lines), len(lines[gang.queue].positions)) <= SHORT_LINE
        if was and not (after and after.charges != was.charges):
            wakes |= not now or now.waiting < was.waiting or now.spec is not was.spec
    return lines, wakes
