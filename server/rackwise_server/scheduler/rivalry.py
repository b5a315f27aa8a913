"""Remembers who has evicted whom, so that no ring of gangs can evict each other for ever.

The rules of reclaim and of fair sharing judge one eviction at a time, and in some trees each of two
queues has grounds against the other. So a gang may not evict one that has beaten it, directly or
through others. With no new input the victories form no ring, the gang at the top is never evicted
again, and so in turn all come to rest.

A victory lapses once other work has come or gone, for then the grounds may really have changed;
but not before `hold_timeout`, or a busy cluster would turn the ring with every arrival.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from ..model.decisions import Plan
from ..state.advance import advance
from ..state.snapshot import Snapshot
from .transaction import Transaction


@dataclass(frozen=True, slots=True)
class _Victory:
    revision: int
    firm_until: float


class Rivalry:
    def __init__(self) -> None:
        self._beaten_by: dict[str, dict[str, _Victory]] = {}
        self._losers_to: dict[str, set[str]] = {}
        self._last_input = 0

    def record(self, txn: Transaction, winner: str, losers: Collection[str]) -> None:
        victory = _Victory(txn.revision, txn.now + txn.snapshot.policy.hold_timeout)
        for loser in losers:
            self._beaten_by.setdefault(loser, {})[winner] = victory
            self._losers_to.setdefault(winner, set()).add(loser)

    def note_input(self, revision: int) -> None:
        self._last_input = revision

    def forget(self, name: str) -> None:
        for winner in self._beaten_by.pop(name, ()):
            self._losers_to[winner].remove(name)
        for loser in self._losers_to.pop(name, ()):
            del self._beaten_by[loser][name]

    def above(self, name: str, now: float) -> dict[str, float]:
        """The gangs that it may not evict, and a time before which that cannot lapse."""
        found: dict[str, float] = {}
        todo = [name]
        while todo:
            for winner, victory in self._beaten_by.get(todo.pop(), {}).items():
                stands = now < victory.firm_until or victory.revision >= self._last_input
                if stands and winner != name and winner not in found:
                    found[winner] = victory.firm_until
                    todo.append(winner)
        return found


def losers(snapshot: Snapshot, plan: Plan) -> set[str]:
    """The others that it evicts, or whose hold for an eviction it takes."""
    names = {victim.workload for victim in plan.victims if not victim.already_leaving}
    for name in plan.displaced_holds:
        if (hold := snapshot.gangs[name].standing.hold) and not hold.gathering:
            names.add(name)
    return names - {plan.workload}


def sparing(snapshot: Snapshot, names: Collection[str]) -> Snapshot:
    """A scratch snapshot in which these gangs are no victims."""
    gangs = filter(None, map(snapshot.gangs.get, sorted(names)))
    specs = [replace(gang.spec, protected=True) for gang in gangs]
    return advance(snapshot, specs, snapshot.revision).snapshot
