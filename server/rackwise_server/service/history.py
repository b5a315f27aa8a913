"""The recent decisions, for watchers and for each workload's story.

A watcher has only a position here, and no buffer of its own, so a slow one costs no memory.
"""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from ..model.decisions import Decision, Eviction, Hold
from ..model.reasons import Code, RefusedError

MOST_DECISIONS = 50_000
MOST_WEIGHT = 2_000_000
"""In nodes, pods and ranks named."""
_STORY_LENGTH = 20
_STORY_WEIGHT = 100_000

Position = tuple[int, int]
END_OF_REVISION = 2**31


def weight(decision: Decision) -> int:
    record = decision.record
    if isinstance(record, Eviction):
        return 1 + len(record.pods) + sum(map(len, record.ranks.values()))
    total = 1 + (
        len(record.victims) if isinstance(record, Hold) else sum(map(len, record.finished.values()))
    )
    for a in record.assignments:
        total += len(a.nodes) + len(a.pods) + (0 if isinstance(a.ranks, range) else len(a.ranks))
    return total


class History:
    """The writer's thread changes it; any may read it."""

    def __init__(self, horizon: int = 0) -> None:
        self.horizon = horizon
        """Decisions up to this revision have been dropped."""
        self._decisions: list[Decision] = []
        self._stories: dict[str, list[Decision]] = {}
        self._weight = 0
        self._lock = threading.Lock()

    def overdue(self) -> list[int]:
        """The oldest revisions, which should now be dropped. A tenth goes at a time."""
        count, total = len(self._decisions), self._weight
        if count <= MOST_DECISIONS and total <= MOST_WEIGHT:
            return []
        revisions: dict[int, None] = {}
        for decision in self._decisions:
            enough = count <= 0.9 * MOST_DECISIONS and total <= 0.9 * MOST_WEIGHT
            if enough or decision.revision == self._decisions[-1].revision:
                break
            revisions[decision.revision] = None
            count, total = count - 1, total - weight(decision)
        return list(revisions)

    def record(self, decisions: Iterable[Decision], horizon: int) -> None:
        with self._lock:
            for decision in decisions:
                self._decisions.append(decision)
                self._weight += weight(decision)
                story = self._stories.setdefault(decision.workload, [])
                story[:] = [*story[1 - _STORY_LENGTH :], decision]
            if horizon > self.horizon:
                self.horizon, count = horizon, self._index((horizon, END_OF_REVISION))
                for decision in self._decisions[:count]:
                    self._weight -= weight(decision)
                    story = self._stories.get(decision.workload, [])
                    story[:] = [kept for kept in story if kept.revision > horizon]
                    if not story:
                        self._stories.pop(decision.workload, None)
                del self._decisions[:count]

    def _index(self, position: Position) -> int:
        return bisect_right(self._decisions, position, key=lambda d: (d.revision, d.index))

    def after(self, position: Position, through: int, most: int) -> Sequence[Decision]:
        """Up to `most` decisions, of the revisions through this one."""
        with self._lock:
            if position < (self.horizon, END_OF_REVISION) and self.horizon:
                message = (
                    f"decisions up to revision {self.horizon} are no longer kept; list the "
                    "standings, and watch from their revision"
                )
                raise RefusedError(Code.POSITION_LOST, message, "after")
            first = self._index(position)
            return self._decisions[
                first : min(first + most, self._index((through, END_OF_REVISION)))
            ]

    def last_revision(self, through: int) -> int:
        """The last revision with a decision, of those through this one."""
        with self._lock:
            earlier = (d.revision for d in reversed(self._decisions) if d.revision <= through)
            return next(earlier, self.horizon)

    def before(self, position: Position, most: int) -> Sequence[Decision]:
        """The newest first."""
        with self._lock:
            end = self._index((position[0], position[1] - 1))
            return self._decisions[max(0, end - most) : end][::-1]

    def story(self, workload: str, through: int) -> list[Decision]:
        """Shorter for a large gang, whose whole story no reply could carry."""
        with self._lock:
            story = [d for d in self._stories.get(workload, ()) if d.revision <= through]
        while len(story) > 1 and sum(map(weight, story)) > _STORY_WEIGHT:
            del story[0]
        return story
