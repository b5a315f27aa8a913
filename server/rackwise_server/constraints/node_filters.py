"""Which nodes a pod may use, room aside."""

from collections.abc import Iterator

import numpy as np

from ..model.objects import Filters, Flavor
from ..model.selectors import SOFT_EFFECT, Taint, Toleration, untolerated
from ..model.values import Mask
from ..topology.fleet import Fleet

CORDONED = "cordoned"
NOT_READY = "not ready"


def filters_in_turn(
    fleet: Fleet, filters: Filters, flavors: tuple[Flavor, ...]
) -> Iterator[tuple[str, Mask]]:
    """Each filter by slot, and what the nodes that fail it are."""
    for flavor in flavors:
        if flavor.node_labels:
            yield f"outside flavor {flavor.name}", fleet.labelled(flavor.node_labels)
    for key, value in filters.node_selector.items():
        yield f"without the label {key}={value}", fleet.label(key).among([value])
    if filters.affinity:
        matched = np.zeros(len(fleet.nodes), np.bool_)
        for term in filters.affinity:
            if term.labels or term.names:
                mask = fleet.selected(term.labels)
                for requirement in term.names:
                    mask &= fleet.named(requirement)
                matched |= mask
        yield f"ruled out by {filters.affinity_note or 'the node affinity'}", matched
    yield NOT_READY, ~fleet.health().among([NOT_READY])
    yield CORDONED, ~fleet.health().among([CORDONED])
    tolerations = _tolerations(filters, flavors)
    repelling: dict[str, list[object]] = {}
    for taints in list(fleet.taints().values):
        if taint := untolerated(filter(_is_lasting, taints or ()), tolerations):
            repelling.setdefault(taint.key, []).append(taints)
    for key in sorted(repelling):
        yield f"tainted with {key}", ~fleet.taints().among(repelling[key])
    passing = fleet.taints().where(lambda taints: not untolerated(taints or (), tolerations))
    yield _AILING, passing


_AILING = "tainted as unwell"


def _is_lasting(taint: Taint) -> bool:
    """Kubernetes sets and lifts its own taints with a node's health."""
    return not taint.key.startswith("node.kubernetes.io/")


def eligible(
    fleet: Fleet, filters: Filters, flavors: tuple[Flavor, ...], *, any_health: bool = False
) -> Mask:
    def build() -> Mask:
        mask = fleet.present().copy()
        for name, passing in filters_in_turn(fleet, filters, flavors):
            if not (any_health and name in (NOT_READY, CORDONED, _AILING)):
                mask &= passing
        mask.setflags(write=False)
        return mask

    return fleet.derived(("eligible", filters, flavors, any_health), build)


def welcoming(fleet: Fleet, filters: Filters, flavors: tuple[Flavor, ...]) -> Mask:
    """The nodes with no untolerated taint, not even one that only prefers."""
    tolerations = _tolerations(filters, flavors)
    return fleet.taints().where(
        lambda taints: not untolerated(taints or (), tolerations, soft=True)
    )


def has_soft_taints(fleet: Fleet) -> bool:
    def build() -> bool:
        soft = fleet.taints().where(lambda ts: any(t.effect == SOFT_EFFECT for t in ts or ()))
        return bool(soft.any())

    return fleet.derived("soft taints", build)


def _tolerations(filters: Filters, flavors: tuple[Flavor, ...]) -> tuple[Toleration, ...]:
    return sum((flavor.tolerations for flavor in flavors), filters.tolerations)
