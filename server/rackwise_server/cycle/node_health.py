"""When a node that is not ready counts as failed.

Nodes often come back within seconds, so each workload may tolerate one for its `repair_after`. And
when many stop at once, the likelier cause is the control plane or its network, not the nodes, and
the pods on them may be running well. Then nothing is repaired, and afterwards each wait restarts.
"""

from collections.abc import Iterable
from math import inf

from ..model.objects import Kind
from ..state.gang import Gang
from ..state.snapshot import Snapshot


class NodeFailures:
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
        was, self._outage, self._unseen = self._outage, snapshot.fleet.is_in_outage(), []
        if was and not self._outage:
            self._since = dict.fromkeys(self._since, now)
            failing += self._since
        return failing

    def failure_times(self, snapshot: Snapshot, gang: Gang) -> dict[str, float]:
        """For each of the gang's nodes that is deleted or not ready, when it counts as failed."""
        times = {}
        suspects = {
            n for n in gang.nodes if n in self._since or n not in snapshot.objects[Kind.NODE]
        }
        for name in suspects and suspects.intersection(a.node for a in gang.staying()):
            if snapshot.node(name) is None:
                times[name] = -inf
            elif name in self._since and not self._outage:
                times[name] = self._since[name] + gang.spec.repair_after
        return times
