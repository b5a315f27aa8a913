"""When a node that is not ready counts as failed.

Nodes often come back within seconds, so each workload may tolerate one for its `repair_after`. And
when many stop at once, the likelier cause is the control plane or its network, not the nodes, and
the pods on them may be running well. Then nothing is repaired, and afterwards each wait restarts.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from ..model.decisions import Problem
from ..model.objects import Kind
from ..model.reasons import Code, Reason
from ..state.gang import Gang
from ..state.snapshot import Snapshot

_FEWEST_IN_AN_OUTAGE = 3


def is_outage(snapshot: Snapshot) -> bool:
    """Whether over a third of the nodes, and at least three or else both, are not ready."""
    unready, total = len(snapshot.fleet.unready()), len(snapshot.fleet.names)
    return 3 * unready > total > 1 and unready >= min(_FEWEST_IN_AN_OUTAGE, total)


def outage_problems(snapshot: Snapshot) -> list[Problem]:
    if not is_outage(snapshot):
        return []
    unready = snapshot.fleet.unready()
    message = (
        f"{len(unready)} of {len(snapshot.fleet.names)} nodes are not ready, so repair is paused "
        "and no pod on them is moved or evicted; bring them back, or delete those that are gone"
    )
    return [Problem(Kind.NODE, unready[0], Reason(Code.REPAIR_PAUSED, message))]


class NodeHealth:
    """Since when each node has been not ready. It is not stored: a restart lengthens the wait."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._since: dict[str, float] = {}
        self._unseen = snapshot.fleet.unready()
        self._outage = False

    def observe(self, snapshot: Snapshot, changed: Iterable[str], now: float) -> list[str]:
        """Takes in changes to these nodes. Returns the nodes whose workloads need a look."""
        if not (names := [*self._unseen, *changed]):
            return []
        failing = []
        for name in names:
            if (node := snapshot.node(name)) and not node.ready:
                self._since.setdefault(name, now)
            else:
                self._since.pop(name, None)
            if not (node and node.ready):
                failing.append(name)
        was, self._outage, self._unseen = self._outage, is_outage(snapshot), []
        if was and not self._outage:
            self._since = dict.fromkeys(self._since, now)
            failing += self._since
        return failing

    def failure_times(self, snapshot: Snapshot, gang: Gang) -> dict[str, float]:
        """For each of the gang's nodes that is deleted or not ready, when it counts as failed."""
        times = {}
        for name in {seat.node for seat in gang.seats if seat.node and not seat.leaving}:
            if snapshot.node(name) is None:
                times[name] = -inf
            elif name in self._since and not self._outage:
                times[name] = self._since[name] + gang.spec.repair_after
        return times
