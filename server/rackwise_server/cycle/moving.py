"""Lets the cycle move work for a blocked gang, within the Policy's `moves_per_hour`."""

from bisect import bisect_right

from ..lifecycle.moves import apply_moves
from ..lifecycle.preemption_history import MOST_ATTEMPTS
from ..lifecycle.transaction import Transaction
from ..model.decisions import Plan
from ..model.reasons import Code
from ..planner.movers import Movers
from ..planner.moves import plan_moves
from ..planner.unschedulable import Unschedulable
from ..state.gang import Gang
from ..state.snapshot import Snapshot

_HOUR = 3600.0
_SHARE_OF_LONE_PODS = 0.25
"""They are many and soon find room anyway, so most of the allowance is kept for larger gangs."""


def may_move(snapshot: Snapshot) -> bool:
    return bool(snapshot.policy.moves_per_hour and snapshot.movable)


class MoveAllowance:
    """The times of the last hour's moves. A new one knows of those whose movers are still there."""

    def __init__(self, snapshot: Snapshot) -> None:
        evictions = (e for s in snapshot.standings.values() for e in (s.eviction, s.last_eviction))
        self._times = sorted(e.issued for e in evictions if e and e.reason.code is Code.MOVED)

    def next_rise(self) -> float | None:
        return self._times[0] + _HOUR if self._times else None

    def try_moves(
        self, txn: Transaction, gang: Gang, instead_of: Plan | Unschedulable
    ) -> Plan | None:
        """Moves work for the gang, if it would otherwise evict some or go on waiting for room."""
        del self._times[: bisect_right(self._times, txn.now - _HOUR)]
        allowed, used = txn.snapshot.policy.moves_per_hour, len(self._times)
        left = allowed - used
        if isinstance(instead_of, Plan):
            blocked = any(not victim.already_leaving for victim in instead_of.victims)
        else:
            blocked = instead_of.code in (Code.FRAGMENTED, Code.NO_ROOM)
            blocked &= gang.waiting > 1 or used < allowed * _SHARE_OF_LONE_PODS
        # A gang whose freed room keeps being taken disturbs nobody more.
        is_robbed = gang.standing.preemption_attempts >= MOST_ATTEMPTS
        if not blocked or left <= 0 or is_robbed:
            return None
        plan = plan_moves(txn.snapshot, gang, txn.plan_options, Movers(txn.now, commits=True))
        if not (isinstance(plan, Plan) and 0 < len(plan.victims) <= left and txn.trusted):
            return None
        apply_moves(txn, plan)
        self._times += [txn.now] * len(plan.victims)
        return plan
