"""Brings a gang up to date after one of its pods changed, without reading the others again.

It gives just what `make_gang` would, and only where that is plain: the gang has no reservations, or
each of its bound pods is in its own, or the pod takes the same room as before. Otherwise it gives
up, and the gang is made anew.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from ..model.objects import Pod
from ..model.values import FrozenMap, add_into
from .allocation import Allocation, total_charges
from .gang import Context, Gang, bound_allocation, filled, with_waiting
from .traits import traits_of_pod

K = TypeVar("K")

Moves = list[tuple[Allocation, int]]
"""Allocations that a gang gave up (-1) or took (1)."""


def pod_order(pod: Pod | None) -> tuple[int, str]:
    """By name, so that pod-2 comes before pod-10."""
    assert pod
    return len(pod.name), pod.name


def with_pod(
    context: Context, gang: Gang, old: Pod | None, new: Pod | None
) -> tuple[Gang, Moves] | None:
    """The gang with its pod `old` changed to `new`, where None stands for no pod."""
    pod, eviction, owned = old or new, gang.standing.eviction, gang.reservations
    if not pod or (eviction and not (eviction.whole and owned)) or not _same_rights(old, new):
        return None
    was, now = (each if each and each.node else None for each in (old, new))
    allocations, moves = gang.allocations, Moves()
    if was and now and _place(gang, was) == _place(gang, now):
        at = _index_of(gang, was)
        allocations = [*allocations[:at], replace(allocations[at], pod=now), *allocations[at + 1 :]]
    elif gang.report or (gang.standing.admission and not owned):
        return None
    elif was or now:
        if not (found := _moved(context, gang, was, now)):
            return None
        allocations, moves = found
    index = owned.index(pod, "") if owned else None
    reserved = owned and index is not None and owned.reserved[index].meant_for
    traits = traits_of_pod(new) if new and not new.node else None
    if gang.standing.hold and (traits or (old and not was and traits_of_pod(old))):
        return None
    if reserved and index is not None and (vacant := allocations[index]).traits != traits:
        allocations = [*allocations]
        allocations[index] = expecting = replace(vacant, traits=traits)
        moves += (vacant, -1), (expecting, 1)
    gang = replace(gang, pods=_swapped(gang.pods, pod, new), allocations=allocations)
    waits = new and not (new.node or new.terminating or reserved)
    unplaced = _swapped(gang.unplaced, pod, new if waits else None)
    return with_waiting(_counted(gang, moves) if moves else gang, unplaced), moves


def _same_rights(old: Pod | None, new: Pod | None) -> bool:
    return bool(old and old.never_preempts) == bool(new and new.never_preempts)


def _place(gang: Gang, pod: Pod) -> object:
    presence = pod.labels, pod.template, pod.devices, pod.workload
    return gang.set_of(pod), pod.node, pod.rank, pod.requests, pod.terminating, pod.uid, presence


def _index_of(gang: Gang, pod: Pod) -> int:
    """Where a bound pod's allocation is."""
    if not (gang.report or gang.standing.admission):
        return bisect_left(gang.allocations, pod_order(pod), key=lambda a: pod_order(a.pod))
    index = gang.reservations and gang.reservations.index(pod, gang.set_of(pod))
    if isinstance(index, int):
        return index
    return next(index for index, a in enumerate(gang.allocations) if a.pod is pod)


def _moved(
    context: Context, gang: Gang, was: Pod | None, now: Pod | None
) -> tuple[list[Allocation], Moves] | None:
    """The allocations once the bound pod `was` has gone, and `now` has come."""
    allocations, moves, owned = list(gang.allocations), Moves(), gang.reservations
    # Reservations are listed pod by pod only while some pod is bound.
    if owned and gang.bound <= bool(was):
        return None
    if was:
        moves.append((allocations.pop(at := _index_of(gang, was)), -1))
        if owned:
            allocations.insert(at, owned.reserved[at])
            moves.append((allocations[at], 1))
    if now and not owned:
        at = bisect_left(allocations, pod_order(now), key=lambda a: pod_order(a.pod))
        allocations.insert(at, bound_allocation(context, gang, now))
        moves.append((allocations[at], 1))
    elif now and owned:
        if (index := owned.index(now, gang.set_of(now))) is None or allocations[index].pod:
            return None
        vacant = allocations[index]
        allocations[index] = filled(vacant, now)
        moves += (vacant, -1), (allocations[index], 1)
    return allocations, moves


def _swapped(pods: Sequence[Pod], pod: Pod, new: Pod | None) -> list[Pod]:
    """The sorted pods without the one of this name, and with `new`."""
    changed, at = list(pods), bisect_left(pods, pod_order(pod), key=pod_order)
    present = at < len(pods) and pods[at].name == pod.name
    changed[at : at + present] = [new] if new else []
    return changed


def _counted(gang: Gang, moves: Moves) -> Gang:
    """The gang with its totals following the moves."""

    def plus(total: Mapping[K, int], changes: list[tuple[Mapping[K, int], int]]) -> Mapping[K, int]:
        net: dict[K, int] = {}
        for amounts, sign in changes:
            add_into(net, amounts, sign)
        if not any(net.values()):
            return total
        add_into(result := dict(total), net)
        for key in net:
            if not result[key]:
                del result[key]
        return result

    staying, leaving = ([m for m in moves if m[0].leaving is goes] for goes in (False, True))
    return replace(
        gang,
        charges=FrozenMap(plus(gang.charges, [(total_charges([a]), n) for a, n in staying])),
        leaving_charges=FrozenMap(
            plus(gang.leaving_charges, [(total_charges([a]), n) for a, n in leaving])
        ),
        nodes=plus(gang.nodes, [({a.node: 1}, n) for a, n in moves]),
        staying_pods=plus(gang.staying_pods, [({a.pod_set: 1}, n) for a, n in staying]),
        bound=gang.bound + sum(n for a, n in moves if a.pod),
    )
