"""The one reason that binds a gang that found no place."""

from collections.abc import Iterable

from ..model.objects import Strategy
from ..model.reasons import Code, Reason
from ..model.values import Charges, FlavorResource, show_amount
from ..placement.demand import Counts
from ..placement.place import Request, seat
from ..placement.tree_view import Budget
from ..quota.tree import QueueNode
from ..quota.usage import Shortage
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .diagnose_room import might_ever_fit, why_not
from .flavors import FlavorAssigner

_MOST_TRIED = 16

TRANSIENT = (Code.FRAGMENTED, Code.NO_ROOM, Code.QUOTA_SHORT)
"""The reasons that end when running work does, the most hopeful first."""


def why_waiting(
    requests: Iterable[tuple[Request | Reason, Charges]],
    menu: FlavorAssigner,
    counts: Counts,
    victims: bool,
    effort: Budget,
) -> Reason:
    reason, _, _ = most_hopeful(requests, menu, counts, effort)
    if effort.incomplete and reason.code not in TRANSIENT:
        message = (
            "no place was found, but not every choice of flavors and pods was tried; select a "
            "flavor by its node labels, or raise the Policy's search_steps"
        )
        return Reason(Code.NO_ROOM, message)
    if victims and reason.code in TRANSIENT:
        return Reason(reason.code, f"{reason.message}; no work that it may evict would make room")
    return reason


def refusal_of(victim: Gang) -> str:
    cause = victim.standing.refusal
    return f"the eviction of {victim.name} was refused" + (f": {cause}" if cause else "")


def with_refusals(reason: Reason, snapshot: Snapshot, gang: Gang, now: float) -> Reason:
    """Adds the refused evictions that may be what keeps the gang waiting."""
    refusals = [
        refusal_of(other)
        for other in snapshot.among(snapshot.refused)
        if other.standing.spared_until > now
        and (other.priority < gang.priority or other.queue != gang.queue)
    ]
    return Reason(reason.code, "; ".join([reason.message, *refusals[:3]]))


def could_ever(
    requests: Iterable[tuple[Request | Reason, Charges]], menu: FlavorAssigner, effort: Budget
) -> bool:
    """Whether some choice of flavors would do, were the cluster and the queues idle."""
    return any(
        not (menu.account and request.snapshot.ledger().emptied().shortages(menu.account, charges))
        and might_ever_fit(request)
        for request, charges in effort.ration(requests, _MOST_TRIED, 400)
        if isinstance(request, Request)
    )


def most_hopeful(
    requests: Iterable[tuple[Request | Reason, Charges]],
    menu: FlavorAssigner,
    counts: Counts,
    effort: Budget,
) -> tuple[Reason, Request | None, Charges]:
    """Of the choices of flavors, the one that is nearest to starting, and what stops it."""
    found: list[tuple[Reason, Request | None, Charges]] = []
    for request, charges in effort.ration(requests, _MOST_TRIED, 400):
        if isinstance(request, Reason):
            found.append((request, None, charges))
        else:
            found.append((_obstacle(request, charges, menu.account), request, charges))
        if len(found) >= _MOST_TRIED and any(reason.code in TRANSIENT for reason, _, _ in found):
            break
    if not found:
        no_tree = Reason(Code.UNKNOWN_LEVEL, "none of its flavors has a Topology with its levels")
        return menu.refusal(counts) or no_tree, None, {}
    order = (*TRANSIENT, Code.NEVER_FITS)
    return min(found, key=lambda f: order.index(f[0].code) if f[0].code in order else len(order))


def _obstacle(request: Request, charges: Charges, account: QueueNode | None) -> Reason:
    snapshot = request.snapshot
    effort = Budget(snapshot.policy.search_steps // 4, Strategy.BEST_FIT)
    short = shortages(snapshot, account, charges)
    miss = (
        None if short and seat(request.layout(), snapshot.room.free, effort) else why_not(request)
    )
    # What can never be had must not hide behind what is only taken, or the gang would gather room.
    never = snapshot.ledger().emptied().shortages(account, charges) if account and short else []
    # A divided tree's root is bounded by the hardware. That is a lack of room, not of quota.
    if miss and account and account.queue.divided:
        short = [s for s in short if s.pool in s.account.ceiling]
    if miss and (not (short or never) or miss.code is Code.NEVER_FITS):
        return miss
    assert account
    if never:
        pool, asked = never[0].pool, charges[never[0].pool]
        message = (
            f"it asks for {_amount(pool, asked)}, but queue {account.name} can never have more "
            f"than {show_amount(pool[1], max(0, asked - never[0].missing))}; raise the quota, "
            "or ask for less"
        )
        return Reason(Code.EXCEEDS_QUOTA, message)
    worst, asked = short[0], charges[short[0].pool]
    left = show_amount(worst.pool[1], max(0, asked - worst.missing))
    limit = "" if worst.account is account else f" under {worst.account.name}"
    message = (
        f"it needs {_amount(worst.pool, asked)}, but queue {account.name} has {left} left{limit}"
    )
    others = sorted(borrowers(snapshot, account, worst).items(), key=lambda entry: -entry[1])
    for name, amount in others[:3]:
        message += f"; {name} borrows {show_amount(worst.pool[1], amount)}"
    if held := snapshot.charged_held.get(worst.account.name, {}).get(worst.pool):
        message += f"; {show_amount(worst.pool[1], held)} is held for other gangs"
    return Reason(Code.QUOTA_SHORT, message)


def shortages(snapshot: Snapshot, account: QueueNode | None, charges: Charges) -> list[Shortage]:
    """The worst for each pool, and the worst of those first."""
    worst: dict[FlavorResource, Shortage] = {}
    for ledger in snapshot.ledgers():
        for found in ledger.shortages(account, charges) if account else ():
            if found.pool not in worst or found.missing > worst[found.pool].missing:
                worst[found.pool] = found
    return sorted(
        worst.values(), key=lambda s: (-s.missing / charges[s.pool], "/" not in s.pool[1])
    )


def borrowers(snapshot: Snapshot, account: QueueNode, shortage: Shortage) -> dict[str, int]:
    """The other queues under the binding limit that are above their share, and by how much."""
    ledger, pool = snapshot.ledger_now(), shortage.pool
    return {
        leaf.name: excess
        for leaf in shortage.account.leaves()
        if leaf is not account and (excess := ledger.used(leaf, pool) - leaf.share.get(pool, 0)) > 0
    }


def _amount(pool: FlavorResource, amount: int) -> str:
    return show_amount(pool[1], amount) + (f" of flavor {pool[0]}" if pool[0] else "")
