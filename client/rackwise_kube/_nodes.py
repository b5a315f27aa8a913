"""The cluster's nodes, as they were read and as they are sent, with the devices that pods claim."""

from collections import Counter

import structlog

from rackwise import Kind, Node, Object, manifests
from rackwise_kube._api import Json
from rackwise_kube._catalog import Catalog, Key
from rackwise_kube._devices import ClaimedDevices, Stale

log = structlog.get_logger()


class Nodes:
    def __init__(self, catalog: Catalog, devices: ClaimedDevices) -> None:
        self._catalog = catalog
        self._devices = devices
        self._read: dict[str, Node] = {}
        self._changed: set[str] = set()
        self._offered = Counter[str]()
        """How many nodes have each resource of their own, as from a device plugin."""
        self._claimable: set[str] = set()
        """The resources that a DeviceClass has added to some node."""

    def get(self, name: str) -> Node | None:
        return self._read.get(name)

    def room_of(self, node: Node) -> dict[str, int]:
        """What it can allocate now, with the devices that it had when it was last sent."""
        sent = self._catalog.objects.get(Key(Kind.KIND_NODE, node.name), Object()).node
        claimable = {r: n for r, n in sent.allocatable.items() if r in self._claimable}
        return claimable | _nonzero(node)

    def only_claimable(self) -> set[str]:
        """The resources that no node has but through a DeviceClass."""
        return {resource for resource in self._claimable if not self._offered[resource]}

    def take(self, name: str, manifest: Json | None) -> bool:
        """Stores or removes a node. Returns whether that changed anything."""
        try:
            found = manifests.convert(manifest) if manifest else None
        except manifests.ManifestError as error:
            log.warning("cannot read an object; its last version stands", cause=str(error))
            return False
        if (found and found.node) == self.get(name):
            return False
        if old := self._read.pop(name, None):
            self._offered.subtract(_nonzero(old).keys())
        if found:
            self._read[name] = found.node
            self._offered.update(_nonzero(found.node).keys())
        self._changed.add(name)
        return True

    def store(self, stale: Stale) -> None:
        """Puts in the catalog those that have changed, or whose devices have."""
        for name in self._changed | (self._read.keys() if stale.everything else stale.nodes):
            found = None
            if node := self.get(name):
                found = Object(node=node)
                self._devices.add_to_node(found.node)
                if found.node != node:
                    self._claimable |= _nonzero(found.node).keys() - _nonzero(node).keys()
            self._catalog.put(Key(Kind.KIND_NODE, name), found)
        self._changed.clear()


def _nonzero(node: Node) -> dict[str, int]:
    return {resource: amount for resource, amount in node.allocatable.items() if amount}
