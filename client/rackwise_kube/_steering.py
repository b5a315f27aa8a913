"""Steers a gated pod to a node, where its own scheduler then binds it.

    gated ─► steered ─► bound
                └─► refused ─► replaced

One patch pins the pod to the node, lifts the gate and records both, so a pod is never half steered.
From then on it counts as bound there, since it can go nowhere else and cannot be gated again.
"""

import time
from collections.abc import Hashable
from typing import NamedTuple

from rackwise_kube._api import STRATEGIC_PATCH, Api, Json, pod_path
from rackwise_kube._taints import HOLD_TAINT

GATE = "rackwise/placement"
HOSTNAME = "kubernetes.io/hostname"
_STEERED_TO = "rackwise/steered-to"
_OWN_SELECTOR = "own-selector"
_HOLD_TOLERATION = {"key": HOLD_TAINT, "operator": "Exists", "effect": "NoSchedule"}
_LIFTED = {"schedulingGates": [{"$patch": "delete", "name": GATE}]}
_SHUN_SECONDS = 300.0


class Steering(NamedTuple):
    node: str
    """Empty while it has the gate."""
    spec: Json
    """The pod's, without what steering adds, so that it equals those of the rest of its gang."""

    @staticmethod
    def of(pod: Json) -> "Steering | None":
        """None for a pod that neither has the gate nor was steered."""
        spec = pod["spec"]
        if has_gate(pod):
            others = [gate for gate in spec["schedulingGates"] if gate["name"] != GATE]
            return Steering("", spec | {"schedulingGates": others})
        if not (record := (pod["metadata"].get("annotations") or {}).get(_STEERED_TO)):
            return None
        node, _, note = record.partition(" ")
        selector = dict(spec.get("nodeSelector") or {})
        if note != _OWN_SELECTOR:
            selector.pop(HOSTNAME, None)
        tolerations = [each for each in spec.get("tolerations") or () if each != _HOLD_TOLERATION]
        return Steering(node, spec | {"nodeSelector": selector, "tolerations": tolerations})


def has_gate(pod: Json) -> bool:
    return any(gate["name"] == GATE for gate in pod["spec"].get("schedulingGates") or ())


def steering_patch(
    pod: Json, node: str, hostname: str, tolerations: list[Json], annotations: dict[str, str]
) -> Json:
    """It applies only to this version of the pod. `tolerations` and `annotations` are added."""
    spec = pod["spec"]
    record = f"{node} {_OWN_SELECTOR}" if HOSTNAME in (spec.get("nodeSelector") or ()) else node
    return {
        "metadata": {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "annotations": annotations | {_STEERED_TO: record},
        },
        "spec": {
            "nodeSelector": {HOSTNAME: hostname},
            "tolerations": [*spec.get("tolerations", ()), *tolerations, _HOLD_TOLERATION],
            **_LIFTED,
        },
    }


async def lift_gate(api: Api, name: str) -> None:
    """Leaves the pod to its own scheduler, free to go anywhere."""
    await api.patch(pod_path(name), {"spec": _LIFTED}, STRATEGIC_PATCH)


class ShunnedNodes:
    """The nodes where a scheduler has lately refused some pods, which their successors avoid."""

    def __init__(self) -> None:
        self._until: dict[Hashable, float] = {}
        self._nodes: dict[Hashable, set[str]] = {}

    def add(self, pods: Hashable, node: str) -> None:
        self._nodes.setdefault(pods, set()).add(node)
        self._until[pods] = time.monotonic() + _SHUN_SECONDS

    def of(self, pods: Hashable) -> list[str]:
        return sorted(self._nodes.get(pods, ()))

    def expire(self) -> set[Hashable]:
        """Forgets the old refusals. Returns whose they were."""
        expired = {pods for pods, until in self._until.items() if until <= time.monotonic()}
        for pods in expired:
            del self._until[pods], self._nodes[pods]
        return expired
