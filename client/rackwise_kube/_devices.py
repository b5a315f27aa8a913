"""Feeds the shared count of claimed devices from the watches.

Selectors may take seconds to evaluate, so edits are queued and then applied in a thread. Only the
mirror applies them and reads the result, so the two never overlap.

A claim is deallocated a moment after its pod has gone. If its devices left the node meanwhile, a
preemptor would lose its hold and evict again. So a terminating pod stands for them until then.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import structlog

from rackwise import Node, Pod, PodSet
from rackwise.manifests import ManifestError
from rackwise.manifests._dra import Devices, Uses
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest
from rackwise_kube._api import Json
from rackwise_kube._members import Member
from rackwise_kube._resources import DEVICE_KINDS, RESOURCE_CLAIMS, Resource

log = structlog.get_logger()


class Stale(NamedTuple):
    """What must be sent again."""

    nodes: set[str]
    pods: set[str]
    everything: bool


class _Departed(NamedTuple):
    node: str
    uses: Uses


class ClaimedDevices:
    def __init__(self) -> None:
        self._devices = Devices()
        self._edits: list[Callable[[], None]] = []
        self._stale = Stale(set(), set(), everything=False)
        self._consumers: dict[str, set[str]] = {}
        """By claim, the uids of the pods that it is reserved for."""
        self._departed: dict[str, _Departed] = {}
        """By the name of the pod that stands for each."""

    def take(self, resource: Resource, name: str, manifest: Json | None) -> None:
        self._edits.append(partial(self._put, resource, name, manifest))
        if resource != RESOURCE_CLAIMS:
            return
        reserved = ((manifest or {}).get("status") or {}).get("reservedFor") or ()
        before = self._consumers.pop(name, set())
        if now := {consumer["uid"] for consumer in reserved}:
            self._consumers[name] = now
        for uid in before - now:
            stand_in = _stand_in(name.partition("/")[0], uid)
            if stand_in in self._departed and not self._holds(uid, self._departed[stand_in].uses):
                del self._departed[stand_in]
                self._use(stand_in, (), bound=False)

    def replace(self, old: Member | None, new: Member | None) -> None:
        """Notes that a pod has come, changed or gone."""
        before, after = _uses(old), _uses(new)
        if (member := new or old) and (before or after):
            self._use(member.name, after, bound=bool(after and member.pod.node))
        is_same_pod = old and new and after and new.pod.uid == old.pod.uid
        if old and old.pod.node and not is_same_pod and self._holds(old.pod.uid, before):
            stand_in = _stand_in(old.pod.namespace, old.pod.uid)
            self._departed[stand_in] = _Departed(old.pod.node, before)
            self._use(stand_in, before, bound=True)

    async def settle_in_thread(self) -> None:
        if self._edits:
            edits, self._edits = self._edits, []
            await asyncio.to_thread(self._apply, edits)

    def settle(self) -> Stale:
        """Applies what is left, and says what has changed since the last call."""
        if self._edits:
            edits, self._edits = self._edits, []
            self._apply(edits)
        stale, self._stale = self._stale, Stale(set(), set(), everything=False)
        return stale

    def add_to_node(self, node: Node) -> None:
        self._devices.add_to_node(node)

    def add_to_pod(self, uses: Uses, pod: Pod) -> None:
        self._devices.add_to_pod(uses, pod.requests, pod.template, bound=bool(pod.node))

    def add_to_pod_set(self, uses: Uses, pods: PodSet) -> None:
        self._devices.add_to_pod(uses, pods.requests, pods)

    def departed(self, name: str) -> Pod | None:
        """The pod of this name that stands for one that has gone, if there is one."""
        if not (found := self._departed.get(name)):
            return None
        namespace, _, own_name = name.partition("/")
        pod = Pod(name=own_name, namespace=namespace, node=found.node, terminating=True)
        self.add_to_pod(found.uses, pod)
        return pod

    def _holds(self, uid: str, uses: Uses) -> bool:
        return any(uid in self._consumers.get(use.claim, ()) for use in uses)

    def _use(self, name: str, uses: Uses, *, bound: bool) -> None:
        def edit() -> None:
            self._devices.use(name, uses, bound=bound)
            self._stale.pods.add(name)

        self._edits.append(edit)

    def _put(self, resource: Resource, name: str, manifest: Json | None) -> None:
        namespace, _, own_name = name.rpartition("/")
        try:
            found = Manifest(Fields(manifest)) if manifest else None
            self._devices.put(DEVICE_KINDS[resource], namespace or "default", own_name, found)
        except ManifestError as error:
            error.object = f"{resource.kind} {name}"
            log.warning("cannot read an object; its last version stands", cause=str(error))

    def _apply(self, edits: Iterable[Callable[[], None]]) -> None:
        for edit in edits:
            edit()
        nodes, users, everything = self._devices.settle()
        old = self._stale
        self._stale = Stale(old.nodes | nodes, old.pods | users, old.everything or everything)


def _uses(member: Member | None) -> Uses:
    return member.references.uses if member and member.references and not member.succeeded else ()


def _stand_in(namespace: str, uid: str) -> str:
    return f"{namespace}/claims:{uid}"
