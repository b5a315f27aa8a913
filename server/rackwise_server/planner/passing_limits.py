"""The limits on a queue that come and go with what waits in other queues.

They are worked out for one plan and stored nowhere. The planner, the commit check and `explain`
all get them as a snapshot with other shares and ceilings, and need know no more of them.
"""

from collections.abc import Iterator

from ..model.objects import Kind
from ..model.values import EMPTY, PODS, Charges, FlavorResource, add_into, listed
from ..placement.budget import Budget
from ..placement.demand import make_demand
from ..placement.place import Request
from ..quota.tree import QueueNode
from ..quota.weights import shares_of
from ..state.advance import without_hold
from ..state.gang import Gang
from ..state.snapshot import Draft, Snapshot
from ..state.timeline import latest_end
from ..state.waiting import SHORT_LINE, asked_by, is_in_line, least_asked_by
from .admission import admission_blocker
from .backfill import with_backfill
from .flavors import FlavorAssigner

_Shares = dict[str, dict[FlavorResource, int]]


def as_seen_by(
    snapshot: Snapshot, gang: Gang, now: float, *, waits: bool = False, fills: bool = True
) -> tuple[Snapshot, Gang]:
    """Both as a plan for the gang must take them: without its hold, and with its backfill.

    A gang that `waits` for others to leave may start, and so end, as late as its hold expires.
    """
    if snapshot.bookings:
        snapshot.endings(now)  # So that later snapshots have it too, and not only scratch copies.
    snapshot, gang = with_passing_limits(snapshot, gang)
    if not (snapshot.bookings or snapshot.objects[Kind.RESERVATION]):
        return snapshot, gang
    end = latest_end(snapshot.queues, gang, now + waits * snapshot.policy.hold_timeout)
    queue = snapshot.queue_of(gang)
    return with_backfill(snapshot, queue, now, end, fills=fills), gang


def with_passing_limits(snapshot: Snapshot, gang: Gang) -> tuple[Snapshot, Gang]:
    """Both without the gang's hold, and with the limits that its queue has for now."""
    snapshot, gang = without_hold(snapshot, gang)
    queue = snapshot.queue_of(gang) if snapshot.lines else None
    if queue is None or queue.children or len(queue.path) == 1:
        return snapshot, gang
    if queue.by_weight and not snapshot.policy.fair_sharing:
        limited = _by_weight(snapshot, gang, queue)
    else:
        limited = _beside_lenders(snapshot, gang, queue)
    if not limited:
        return snapshot, gang
    draft = Draft(snapshot, snapshot.revision)
    draft.queues = {**snapshot.queues, **{each.name: each for each in limited}}
    return draft.frozen(), gang


def _by_weight(snapshot: Snapshot, gang: Gang, queue: QueueNode) -> list[QueueNode]:
    """If the queues want more than there is: each with its share, and the gang's held to that."""
    demands, usage = _demands(snapshot, gang, queue.root), snapshot.usage()
    totals: dict[FlavorResource, int] = {}
    for demand in demands.values():
        add_into(totals, demand)
    contested = [key for key, total in totals.items() if total > snapshot.hardware.get(key[1], 0)]
    if len(demands) < 2 or not contested:
        return []
    shares = {name: dict.fromkeys(totals, 0) | demand for name, demand in demands.items()}
    for key in contested:
        wanted = {name: demand.get(key, 0) for name, demand in demands.items()}
        parts = shares_of(queue.root, key, snapshot.hardware.get(key[1], 0), wanted)
        for name, share in shares.items():
            share[key] = parts[name]
    own = shares.pop(queue.name, {})
    # It may always trade work of its own for other work. And where no rival could start within its
    # share, a gang may start above its own: otherwise two large gangs would wait for each other.
    rival = next(_rivals(snapshot, shares), None)
    extra = {} if rival or gang.is_growing() else least_asked_by(gang)
    ceiling = {k: max(own.get(k, 0), usage.used(queue, k) + extra.get(k[1], 0)) for k in contested}
    why = f"the cluster is shared by weight with {listed(sorted(shares))}"
    others = (snapshot.queues[name].limited(share, EMPTY) for name, share in shares.items())
    return [queue.limited(own, ceiling, why), *others]


def _demands(snapshot: Snapshot, gang: Gang, root: QueueNode) -> _Shares:
    """What each leaf uses and waits for, with this version of the gang in place of any stored."""
    demands = {}
    stored = snapshot.gangs.get(gang.name)
    for leaf in root.leaves():
        asked: dict[str, int] = {}
        if not any(above.spec.closed for above in leaf.path):
            asked.update(snapshot.lines[leaf.name].asked)
            for version, sign in ((stored, -1), (gang, 1)) if stored is not gang else ():
                if version and version.queue == leaf.name and is_in_line(version):
                    add_into(asked, asked_by(version), sign)
        for usage in (snapshot.charged, snapshot.charged_leaving):
            for (_, resource), amount in usage.get(leaf.name, EMPTY).items():
                asked[resource] = asked.get(resource, 0) + amount
        if demand := {("", r): n for r, n in asked.items() if n > 0 and r != PODS}:
            demands[leaf.name] = demand
    return demands


def _rivals(snapshot: Snapshot, shares: _Shares) -> Iterator[str]:
    """The queues with a waiting gang that fits their share. A long line is taken to have one."""
    usage = snapshot.usage()
    for name, share in shares.items():
        queue, waiting = snapshot.queues[name], snapshot.lines[name].positions
        left = {key[1]: amount - usage.used(queue, key) for key, amount in share.items()}
        if len(waiting) > SHORT_LINE or any(
            all(amount <= left.get(r, 0) for r, amount in least_asked_by(snapshot.gangs[n]).items())
            for n in waiting
        ):
            yield name


def _beside_lenders(snapshot: Snapshot, gang: Gang, queue: QueueNode) -> list[QueueNode]:
    """The gang's queue, unable to borrow what a lender's first waiting gang needs."""
    usage, asked = snapshot.projected.quota, asked_by(gang)
    keys = [key for key in queue.share if key[1] in asked]
    if not usage.borrows_with(queue, {key: asked[key[1]] for key in keys}):
        return []
    kept = {
        lender.name: (head, charges)
        for lender in map(snapshot.queues.__getitem__, snapshot.lines)
        if lender.spec.keeps_share_for_first and lender.root is queue.root and lender is not queue
        if (first := snapshot.lines[lender.name].first) and first[-1] != gang.name
        if (charges := _kept_for(snapshot, head := snapshot.gangs[first[-1]], lender))
    }
    reserved = usage.plus((name, charges, 1) for name, (_, charges) in kept.items())
    ceiling = {
        key: max(queue.share[key], usage.load(queue, key) + left)
        for key in (keys if kept else ())
        if (left := reserved.headroom(queue, key)) is not None
        and left != usage.headroom(queue, key)
    }
    heads = sorted(head.name for head, _ in kept.values())
    why = f"the queues that lend it keep their quota for {listed(heads)}"
    return [queue.limited(queue.share, ceiling, why)] if ceiling else []


def _kept_for(snapshot: Snapshot, gang: Gang, lender: QueueNode) -> Charges:
    """The idle part of the lender's share that its first gang needs, if the share would do."""
    demand, usage = make_demand(gang), snapshot.projected.quota
    if gang.standing.hold or admission_blocker(snapshot, demand):
        return EMPTY

    def fits_share(charges: Charges) -> bool:
        return all(amount <= lender.share.get(key, 0) for key, amount in charges.items())

    choices = FlavorAssigner(snapshot, demand).requests(demand.full(), Budget(0), fits_share)
    charges = next((choice.charges for choice in choices if isinstance(choice, Request)), EMPTY)
    idle = {key: lender.share[key] - usage.load(lender, key) for key in charges}
    return {key: min(amount, idle[key]) for key, amount in charges.items() if idle[key] > 0}
