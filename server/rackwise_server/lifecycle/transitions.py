"""The legal changes to a workload's standing. `Transaction.decide` makes them, and no others.

    pending ◄─► holding ─► admitted ◄─► evicting ─► pending or gone      pending ─► admitted

A standing has at most one admission, one hold and one eviction. A gang that grows or sheds pods
may have several of them at once.
"""

from msgspec import Struct

from ..model.decisions import DecisionKind, Standing


class Transition(Struct, frozen=True):
    """One kind of change, and how it is announced to watchers."""

    kind: DecisionKind
    needs: str = ""
    """The record that the standing must have."""
    opens: str = ""
    closes: str = ""
    takes_room: bool = False
    """If so, it is not for a workload that is finished or being evicted whole."""

    def is_legal_from(self, standing: Standing) -> bool:
        stopped = standing.finished or (standing.eviction and standing.eviction.whole)
        return not (self.takes_room and stopped) and bool(
            not self.needs or getattr(standing, self.needs)
        )


HOLD = Transition(DecisionKind.HELD, opens="hold", takes_room=True)
HOLD_FOR_MOVE = Transition(DecisionKind.HELD, needs="eviction", opens="hold")
END_HOLD = Transition(DecisionKind.HOLD_ENDED, needs="hold", closes="hold")
ADMIT = Transition(DecisionKind.ADMITTED, opens="admission", closes="hold", takes_room=True)
REASSIGN = Transition(DecisionKind.ADMITTED, needs="admission", opens="admission")
RELEASE = Transition(DecisionKind.RELEASED, needs="admission", closes="admission")
EVICT = Transition(DecisionKind.EVICTING, opens="eviction")
END_EVICTION = Transition(DecisionKind.EVICTED, needs="eviction", closes="eviction")
REFUSE_EVICTION = Transition(DecisionKind.EVICTION_REFUSED, needs="eviction", closes="eviction")
