"""Finds the one cause that keeps a gang waiting, over all its choices of flavors."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from ..model.reasons import TRANSIENT, Code, Reason
from ..model.values import FlavorResource, show_amount
from ..placement.budget import Budget, CallBudget
from ..placement.demand import Counts, Demand, make_demand
from ..placement.partial_admission import fewest_pods
from ..placement.place import Request
from ..quota.usage import Shortage
from ..state.gang import Gang
from ..state.snapshot import Snapshot
from .admission import admission_blocker
from .diagnose_room import diagnose_room, might_fit
from .flavors import FlavorAssigner
from .unschedulable import Unschedulable

_CLOSEST_FIRST = (*TRANSIENT, Code.NEVER_FITS)
_NO_TREE = Reason(Code.UNKNOWN_LEVEL, "none of its flavors has a Topology with its levels")
_CUT_SHORT = Reason(
    Code.NO_ROOM,
    "no place was found, but not every choice of flavors and pods was tried; select a flavor by "
    "its node labels, or raise the Policy's search_steps",
)


def diagnose(snapshot: Snapshot, demand: Demand, call: CallBudget | None = None) -> Unschedulable:
    """What stops the fewest pods that it could start with, in the flavors that come closest.

    It gives a lasting cause only if it has seen every choice, since nothing would wake the gang.
    """
    flavors, budget = FlavorAssigner(snapshot, demand), Budget(snapshot.policy.search_steps, call)
    counts, found = fewest_pods(demand, partial(_fits_idle, flavors, budget, call), budget), []
    for choice in _choices(flavors, budget, counts):
        found.append(
            Unschedulable.of(choice) if isinstance(choice, Reason) else _obstacle(choice, call)
        )
        if len(found) >= budget.FREE_FLAVOR_SEARCHES and any(each.transient for each in found):
            break
    closest = next((each for code in _CLOSEST_FIRST for each in found if each.code is code), None)
    closest = closest or [*found, Unschedulable.of(flavors.refusal(counts) or _NO_TREE)][0]
    if budget.incomplete and not closest.transient:
        closest = Unschedulable.of(_CUT_SHORT)
    return replace(closest, incomplete=budget.incomplete)


def never_starts(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether it could not start even if all other work ended."""
    if reason := admission_blocker(snapshot, demand := make_demand(gang)):
        return reason.code not in TRANSIENT
    budget = Budget(snapshot.policy.search_steps)
    fits = partial(_fits_idle, FlavorAssigner(snapshot, demand), budget, None)
    return not (fits(fewest_pods(demand, fits, budget)) or budget.incomplete)


def _choices(flavors: FlavorAssigner, budget: Budget, counts: Counts) -> Iterator[Request | Reason]:
    return budget.ration(flavors.requests(counts, budget), budget.FREE_FLAVOR_SEARCHES, 400)


def _fits_idle(
    flavors: FlavorAssigner, budget: Budget, call: CallBudget | None, counts: Counts
) -> bool:
    return any(
        not _lasting_shortages(request) and might_fit(request, call, idle=True)
        for request in _choices(flavors, budget, counts)
        if isinstance(request, Request)
    )


def _obstacle(request: Request, call: CallBudget | None) -> Unschedulable:
    """Whether room or quota is to blame for one choice of flavors."""
    snapshot, charges = request.snapshot, request.charges
    queue, worst = snapshot.queue_of(request.demand.gang), dict[FlavorResource, Shortage]()
    for found in snapshot.available.shortages(queue, charges):
        if found.key not in worst or found.missing > worst[found.key].missing:
            worst[found.key] = found
    short = sorted(worst.values(), key=lambda s: (-s.missing / charges[s.key], "/" not in s.key[1]))
    room = None if short and might_fit(request, call) else diagnose_room(request, call)
    # What can never be had must not hide behind what is only taken, or the gang would gather room.
    never = _lasting_shortages(request) if short else []
    # A divided tree's root is bounded by the hardware. That is a lack of room, not of quota.
    divided = room and queue and queue.spec.divided
    binding = [s for s in short if s.key in s.queue.ceiling] if divided else short
    if room and (not (binding or never) or room.code is Code.NEVER_FITS):
        return replace(room, shortages=short)
    if never:
        return Unschedulable(
            Code.EXCEEDS_QUOTA, lambda: _exceeds(request, never[0]), request, short
        )
    return Unschedulable(Code.QUOTA_SHORT, lambda: _lacks(request, binding[0]), request, short)


def _lasting_shortages(request: Request) -> list[Shortage]:
    """The limits that it would pass even with no other work, running or waiting."""
    queue = request.snapshot.queue_of(request.demand.gang)
    return request.snapshot.idle.shortages(queue and (queue.lasting or queue), request.charges)


def _exceeds(request: Request, short: Shortage) -> str:
    asked = request.charges[short.key]
    return (
        f"it asks for {_amount(short.key, asked)}, but queue {request.demand.gang.queue} can never "
        f"have more than {show_amount(short.key[1], max(0, asked - short.missing))}; raise the "
        "quota, or ask for less"
    )


def _lacks(request: Request, short: Shortage) -> str:
    queue, (_, resource), asked = request.demand.gang.queue, short.key, request.charges[short.key]
    left = show_amount(resource, max(0, asked - short.missing))
    limit = "" if short.queue.name == queue else f" under {short.queue.name}"
    message = f"it needs {_amount(short.key, asked)}, but queue {queue} has {left} left{limit}"
    if short.queue.limited_because:
        message += f", since {short.queue.limited_because}"
    for name, amount in sorted(borrowers(request, short).items(), key=lambda item: -item[1])[:3]:
        message += f"; {name} borrows {show_amount(resource, amount)}"
    if held := request.snapshot.charged_held.get(short.queue.name, {}).get(short.key):
        message += f"; {show_amount(resource, held)} is held for other gangs"
    return message


def borrowers(request: Request, short: Shortage) -> dict[str, int]:
    """The other queues under the binding limit that are above their share, and by how much."""
    usage, own = request.snapshot.current.quota, request.demand.gang.queue
    leaves = (usage.queues[leaf.name] for leaf in short.queue.leaves())
    excess = ((q.name, usage.used(q, short.key) - q.share.get(short.key, 0)) for q in leaves)
    return {name: amount for name, amount in excess if amount > 0 and name != own}


def _amount(key: FlavorResource, amount: int) -> str:
    return show_amount(key[1], amount) + (f" of flavor {key[0]}" if key[0] else "")
