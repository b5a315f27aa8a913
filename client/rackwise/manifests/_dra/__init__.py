"""Dynamic resource allocation: the devices that pods claim, as counted resources."""

from rackwise.manifests._dra._devices import KINDS, Changes, Devices
from rackwise.manifests._dra._objects import NAMESPACED, Uses, uses_of

__all__ = ["KINDS", "NAMESPACED", "Changes", "Devices", "Uses", "uses_of"]
