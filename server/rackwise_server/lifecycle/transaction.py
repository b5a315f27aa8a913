"""Changes that become one revision, or are dropped together."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from ..model.changes import Change
from ..model.decisions import Admission, Decision, DecisionKind, Eviction, Hold, Standing
from ..model.objects import Kind, Workload
from ..model.reasons import Reason
from ..planner.plan import PlanOptions
from ..preemption.candidates import CandidateCache
from ..state import recent_use
from ..state.advance import advance
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .transitions import Transition

APPLIED = "\0applied"
"""The source of what comes by `Apply`."""
COMMITTED = "\0committed"
"""The source of a workload that a commit brought with it. It goes when its decisions end."""

Record = Admission | Hold | Eviction
Savepoint = tuple[Snapshot, int, int, dict[str, Gang | None]]


class Transaction:
    """A scratch snapshot, with the facts and decisions that led to it from `base`."""

    def __init__(
        self,
        base: Snapshot,
        now: float,
        *,
        trusted: bool = True,
        cache: CandidateCache | None = None,
        errors: list[tuple[str, Exception]] | None = None,
    ) -> None:
        self.base = self.snapshot = base
        self.now = now
        self.trusted = trusted
        """Whether the sources are in touch. While not, nobody is evicted and nothing lapses."""
        self.plan_options = PlanOptions(now, (), cache or CandidateCache(), victims=True)
        self.errors = errors
        """Each workload whose planning raised an error. With None, errors are raised instead."""
        self.facts: list[Change] = []
        self.decisions: list[Decision] = []
        self.touched: set[str] = set()
        """The gangs that may differ from those of `base`."""
        self.unreconciled: dict[str, Gang | None] = {}
        """Each gang that has changed since the last `reconcile`, as it was then."""
        self.changed_owners: set[str] = set()
        """Likewise, the workload names that changed pods give."""
        self.reconciled: Snapshot | None = None
        self._told, self._untold = 0, set[str]()
        self._staged: dict[str, Standing] | None = None

    @property
    def revision(self) -> int:
        return self.base.revision + 1

    def savepoint(self) -> Savepoint:
        return self.snapshot, len(self.facts), len(self.decisions), dict(self.unreconciled)

    def roll_back(self, savepoint: Savepoint) -> None:
        """Undoes all that was done since the savepoint."""
        self.snapshot, facts, decisions, self.unreconciled = savepoint
        del self.facts[facts:], self.decisions[decisions:]
        self._told, self.reconciled = min(self._told, facts), None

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
        self.snapshot = recent_use.after_change(snapshot, step.snapshot, step.touched, now)
        self.facts += step.effective
        self._untold.update(step.touched)
        self.touched.update(step.touched)
        self.changed_owners.update(step.owners)
        for name, before in step.touched.items():
            self.unreconciled.setdefault(name, before)

    @contextmanager
    def one_update(self, *changes: Change) -> Iterator[None]:
        """Applies these changes, and all that is decided inside, at the end and as one."""
        staged = self._staged = dict[str, Standing]()
        try:
            yield
        finally:
            self._staged = None
        self.apply([*changes, *staged.values()])

    def news(self) -> tuple[list[Change], list[str]]:
        """The facts, and the gangs that changed, since this was last asked."""
        facts, names = self.facts[self._told :], sorted(self._untold)
        self._told, self._untold = len(self.facts), set()
        return facts, names

    def standing(self, gang: Gang) -> Standing:
        """The workload's standing as it is by now, which may be later than the gang's own."""
        found = (self._staged or {}).get(gang.name) or self.snapshot.standings.get(gang.name)
        return found if found and found.uid == gang.spec.uid else Standing(gang.name, gang.spec.uid)

    def amend(self, gang: Gang, **fields: Any) -> None:
        """Changes details of a standing that watchers need not hear of."""
        standing = replace(self.standing(gang), revision=self.revision, **fields)
        if self._staged is None:
            self.apply([standing])
        else:
            self._staged[gang.name] = standing

    def decide(
        self, transition: Transition, gang: Gang, reason: Reason, record: Record, **fields: Any
    ) -> None:
        """Opens or closes the record as the transition says, and announces it."""
        if not transition.is_legal_from(standing := self.standing(gang)):
            raise AssertionError(f"{transition} is not legal from {standing}")
        for field, value in ((transition.closes, None), (transition.opens, record)):
            if field:
                fields[field] = value
        self.amend(gang, **fields)
        self.announce(transition.kind, standing, reason, record)

    def announce(self, kind: DecisionKind, of: Standing, reason: Reason, record: Record) -> None:
        position = self.revision, len(self.decisions)
        if isinstance(record, Eviction):  # It names no queue, and its workload may be gone by now.
            gang = self.snapshot.gangs.get(of.workload) or self.base.gangs.get(of.workload)
            queue = gang.queue if gang else ""
        else:
            queue = record.queue
        self.decisions.append(
            Decision(*position, self.now, kind, of.workload, of.uid, reason, record, queue)
        )

    def new_id(self) -> str:
        """An id for the record that is announced next."""
        return f"{self.revision}.{len(self.decisions)}"


def dated(snapshot: Snapshot, spec: Workload, now: float) -> Workload:
    """The workload with a creation time: its own, else when it first arrived."""
    if spec.created is not None:
        return spec
    stored = snapshot.get(Kind.WORKLOAD, spec.name)
    same = isinstance(stored, Workload) and stored.uid == spec.uid and stored
    return replace(spec, created=same.created if same else now)
