"""The constraints that look at one node at a time: labels, health and taints."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..model.objects import Filters, Flavor
from ..model.selectors import SOFT_EFFECT, NodeTerm, Taint, Toleration, untolerated
from ..model.values import Labels, Mask
from ..topology.fleet import Fleet
from .constraint import Constraint, NodeFilter

Flavors = tuple[Flavor, ...]

DRAINED = Taint("node.kubernetes.io/rackwise-drained")
FAILED = Taint("node.kubernetes.io/rackwise-failed")
"""Marks for a node that a question only supposes to be out of use."""
_CORDON = Taint("node.kubernetes.io/unschedulable")
TOLERATION_HINT = (
    " (some providers add that toleration on admission to each pod that asks for the resource; "
    "write it in the manifest to plan as they would)"
)


class NodeLabels(Constraint):
    """The labels of the pod's flavors, its node selector and its required node affinity."""

    def compile(self, fleet: Fleet, filters: Filters, flavors: Flavors) -> Iterator[NodeFilter]:
        for flavor in flavors:
            if flavor.node_labels:
                yield NodeFilter(
                    f"outside flavor {flavor.name}", fleet.labelled(flavor.node_labels)
                )
        for key, value in filters.node_selector.items():
            yield NodeFilter(f"without the label {key}={value}", fleet.label(key).among([value]))
        if filters.affinity:
            rule = filters.affinity_note or "the node affinity"
            yield NodeFilter(f"ruled out by {rule}", _matching(fleet, filters.affinity))

    def wakes_on(self, filters: Filters) -> Iterable[str]:
        return *filters.node_selector, *(r.key for term in filters.affinity for r in term.labels)


def _matching(fleet: Fleet, terms: Iterable[NodeTerm]) -> Mask:
    matched = np.zeros(len(fleet.nodes), np.bool_)
    for term in terms:
        if term.labels or term.names:
            mask = fleet.selected(term.labels)
            for requirement in term.names:
                mask &= fleet.named(requirement)
            matched |= mask
    return matched


class Volumes(Constraint):
    """The node must reach each of the pod's volumes."""

    def compile(self, fleet: Fleet, filters: Filters, flavors: Flavors) -> Iterator[NodeFilter]:
        for volume in filters.volumes:
            yield NodeFilter(f"out of reach of {volume.name}", _matching(fleet, volume.affinity))

    def wakes_on(self, filters: Filters) -> Iterable[str]:
        return (r.key for volume in filters.volumes for t in volume.affinity for r in t.labels)


class NodeHealth(Constraint):
    """No new pod goes to a node that is not ready, or past a cordon that it does not tolerate."""

    def compile(self, fleet: Fleet, filters: Filters, flavors: Flavors) -> Iterator[NodeFilter]:
        for description, mark in (("drained", DRAINED), ("named as failed", FAILED)):
            if marked := [
                taints for taints in list(fleet.taints().values) if mark in (taints or ())
            ]:
                yield NodeFilter(description, ~fleet.taints().among(marked), transient=True)
        minds_cordon = untolerated([_CORDON], _tolerations(filters, flavors))
        for health in ("not ready", "cordoned") if minds_cordon else ("not ready",):
            yield NodeFilter(health, ~fleet.health().among([health]), transient=True)


class Taints(Constraint):
    """The pod or its flavors must tolerate every taint but those that only prefer."""

    def compile(self, fleet: Fleet, filters: Filters, flavors: Flavors) -> Iterator[NodeFilter]:
        column, tolerations = fleet.taints(), _tolerations(filters, flavors)
        repelling: dict[str, list[object]] = {}
        for taints in list(column.values):
            # Kubernetes sets and lifts the taints under this prefix with a node's condition.
            lasting = (t for t in taints or () if not t.key.startswith("node.kubernetes.io/"))
            if taint := untolerated(lasting, tolerations):
                repelling.setdefault(taint.key, []).append(taints)
        for key in sorted(repelling):
            yield NodeFilter(f"tainted with {key}", ~column.among(repelling[key]))
        passing = column.where(lambda taints: not untolerated(taints or (), tolerations))
        yield NodeFilter("tainted for a node condition", passing, transient=True)


CONSTRAINTS: tuple[Constraint, ...] = NodeLabels(), Volumes(), NodeHealth(), Taints()
"""In the order in which a diagnosis blames them."""


def node_filters(fleet: Fleet, filters: Filters, flavors: Flavors) -> Iterator[NodeFilter]:
    for constraint in CONSTRAINTS:
        yield from constraint.compile(fleet, filters, flavors)


def eligible(fleet: Fleet, filters: Filters, flavors: Flavors, *, any_health: bool = False) -> Mask:
    """The nodes that pass every filter; with `any_health`, every one that is not transient."""

    def build() -> Mask:
        mask = fleet.present().copy()
        for test in node_filters(fleet, filters, flavors):
            if not (any_health and test.transient):
                mask &= test.passing
        mask.setflags(write=False)
        return mask

    return fleet.derived(("eligible", filters, flavors, any_health), build)


def refused_label(labels: Labels, filters: Filters) -> str | None:
    """A key by which the pod refuses every node that has these labels, if there is one."""
    for key, value in filters.node_selector.items():
        if labels.get(key, value) != value:
            return key
    refused = [
        next((r.key for r in term.labels if r.key in labels and not r.accepts(labels[r.key])), None)
        for term in filters.affinity
    ]
    return refused[0] if refused and all(refused) else None


def tolerates_soft_taints(fleet: Fleet, filters: Filters, flavors: Flavors) -> Mask:
    """The nodes with no untolerated taint, not even one that only prefers."""
    tolerations = _tolerations(filters, flavors)
    return fleet.taints().where(lambda ts: not untolerated(ts or (), tolerations, soft=True))


def has_soft_taints(fleet: Fleet) -> bool:
    def build() -> bool:
        soft = fleet.taints().where(lambda ts: any(t.effect == SOFT_EFFECT for t in ts or ()))
        return bool(soft.any())

    return fleet.derived("soft taints", build)


def _tolerations(filters: Filters, flavors: Flavors) -> tuple[Toleration, ...]:
    return sum((flavor.tolerations for flavor in flavors), filters.tolerations)
