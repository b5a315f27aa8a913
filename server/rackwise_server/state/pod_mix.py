"""How many pods of each shape ask for devices, over all workloads, running or not."""

from __future__ import annotations

from collections.abc import Iterator

from immutables import Map
from msgspec import Struct

from ..model.objects import DeviceRequest, Filters, PodSet
from ..model.values import Resources, device_count
from .gang import Gang


class PodShape(Struct, frozen=True, cache_hash=True):
    requests: Resources
    filters: Filters
    devices: DeviceRequest | None


PodMix = Map[PodShape, int]


def with_gang(mix: PodMix, before: Gang | None, after: Gang | None) -> PodMix:
    """The mix once a gang has changed."""
    if before and after and before.spec is after.spec and before.spec.pod_sets:
        return mix
    for gang, sign in ((before, -1), (after, 1)):
        for shape, pods in _shapes_of(gang) if gang else ():
            count = mix.get(shape, 0) + sign * pods
            mix = mix.set(shape, count) if count else mix.delete(shape)
    return mix


def _shapes_of(gang: Gang) -> Iterator[tuple[PodShape, int]]:
    """Where Pods make up the gang, the last stands for all, to keep a Pod's events cheap."""
    parts = [(each.requests, each, each.count) for each in gang.spec.pod_sets]
    if not parts and gang.pods:
        last = gang.pods[-1]
        parts = [(last.requests, last.template or PodSet(), len(gang.pods))]
    for requests, pods, count in parts:
        if count and (pods.devices or device_count(requests)):
            yield PodShape(requests, pods.filters, pods.devices), count
