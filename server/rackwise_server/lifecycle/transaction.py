"""Changes that become one revision, or are dropped together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..model.changes import Change
from ..model.decisions import Admission, Decision, DecisionKind, Eviction, Hold, Standing
from ..model.objects import Kind, Workload
from ..model.reasons import Reason
from ..state.advance import advance
from ..state.gang import Gang
from ..state.snapshot import Snapshot

APPLIED = "\0applied"
"""The source of what comes by `Apply`."""
COMMITTED = "\0committed"
"""The source of a workload that a commit brought with it. It goes when its decisions end."""

Savepoint = tuple[Snapshot, int, int, dict[str, Gang | None]]


class Transaction:
    def __init__(
        self,
        base: Snapshot,
        now: float,
        *,
        trusted: bool = True,
        errors: list[tuple[str, Exception]] | None = None,
    ) -> None:
        self.errors = errors
        """Each workload whose planning raised an error. With None, errors are raised instead."""
        self.base = base
        self.snapshot = base
        self.now = now
        self.trusted = trusted
        """Whether the sources are in touch. While not, nobody is evicted and nothing lapses."""
        self.facts: list[Change] = []
        self.decisions: list[Decision] = []
        self.unreviewed: dict[str, Gang | None] = {}
        """Each gang that has changed since the last review, as it was then."""
        self._told = 0
        self._untold: dict[str, None] = {}

    @property
    def revision(self) -> int:
        return self.base.revision + 1

    def fork(self) -> Transaction:
        """A copy to go back to, should a step fail halfway."""
        copy = Transaction(self.base, self.now, trusted=self.trusted, errors=self.errors)
        copy.snapshot, copy.facts, copy.decisions = self.snapshot, [*self.facts], [*self.decisions]
        copy.unreviewed, copy._told, copy._untold = (
            dict(self.unreviewed),
            self._told,
            {**self._untold},
        )
        return copy

    def savepoint(self) -> Savepoint:
        return self.snapshot, len(self.facts), len(self.decisions), dict(self.unreviewed)

    def roll_back(self, savepoint: Savepoint) -> None:
        """Undoes all that was done since the savepoint."""
        self.snapshot, facts, decisions, self.unreviewed = savepoint
        del self.facts[facts:], self.decisions[decisions:]
        self._told = min(self._told, facts)

    def attempt(self, name: str, step: Callable[[], object]) -> Exception | None:
        """Runs a step that plans for a workload. If it raises, undoes it and returns the error."""
        start = self.savepoint()
        try:
            step()
        except Exception as error:
            if self.errors is None:
                raise
            self.roll_back(start)
            self.errors.append((name, error))
            return error
        return None

    def apply(self, changes: Iterable[Change]) -> None:
        snapshot, now = self.snapshot, self.now
        changes = (dated(snapshot, c, now) if isinstance(c, Workload) else c for c in changes)
        step = advance(snapshot, changes, self.revision)
        self.snapshot = step.snapshot
        self.facts += step.effective
        for name, before in step.touched.items():
            self._untold[name] = None
            self.unreviewed.setdefault(name, before)

    def news(self) -> tuple[list[Change], list[str]]:
        """The facts, and the gangs that changed, since this was last asked."""
        facts, names = self.facts[self._told :], sorted(self._untold)
        self._told, self._untold = len(self.facts), {}
        return facts, names

    def amend(self, name: str, **fields: Any) -> Gang:
        """Changes a workload's standing, and returns its gang as it then is."""
        gang = self.snapshot.gangs[name]
        standing = gang.standing if gang.standing.workload else Standing(name, gang.spec.uid)
        self.apply([replace(standing, revision=self.revision, **fields)])
        return self.snapshot.gangs[name]

    def announce(
        self,
        kind: DecisionKind,
        of: Gang | Standing,
        reason: Reason,
        record: Admission | Hold | Eviction,
    ) -> None:
        name, uid = (of.name, of.spec.uid) if isinstance(of, Gang) else (of.workload, of.uid)
        index = len(self.decisions)
        self.decisions.append(
            Decision(self.revision, index, self.now, kind, name, uid, reason, record)
        )

    def new_id(self) -> str:
        """For the record that is announced next."""
        return f"{self.revision}.{len(self.decisions)}"


def dated(snapshot: Snapshot, spec: Workload, now: float) -> Workload:
    """With a creation time: its own, else when it first arrived."""
    if spec.created is not None:
        return spec
    stored = snapshot.get(Kind.WORKLOAD, spec.name)
    same = isinstance(stored, Workload) and stored.uid == spec.uid and stored
    return replace(spec, created=same.created if same else now)
