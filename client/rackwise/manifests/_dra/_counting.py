"""Makes resources of sets of devices, so that counting them never promises a device twice.

A device's kind is the set of resources that it is a unit of: those of its classes, and of the
selectors that it passes. A request for one resource is charged to every resource that all such
devices are units of. So a claim for an H100 also takes one of the class's GPUs.

By Hall's theorem, the counts on a node are then exact if any two of its resources have no device in
common, or else one lies within the other and both are charged to a resource with just the devices
of the larger. A node does not offer a resource that would break this.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from hashlib import sha256

from rackwise.manifests._dra._objects import Choice
from rackwise.manifests._resource_names import CLAIMED_DEVICES, DEVICE_CLASS, SELECTED_DEVICES

Kind = frozenset[str]
_QUOTED = 160


def resource_of(choice: Choice) -> str:
    if not choice.selectors:
        return DEVICE_CLASS + choice.device_class
    text = " && ".join(choice.selectors)
    if len(shown := " ".join(text.split())) > _QUOTED or shown != text or not text.isprintable():
        shown = "".join(filter(str.isprintable, shown[:_QUOTED]))
        shown += f" #{sha256(text.encode()).hexdigest()[:12]}"
    return f"{SELECTED_DEVICES}{choice.device_class}[{shown}]"


class Counting:
    """For a cluster with devices of these kinds."""

    def __init__(self, kinds: Collection[Kind]) -> None:
        units = _units(kinds)
        # Selectors that tell no device from the rest of a class need no resource of their own.
        firsts: dict[frozenset[Kind], str] = {}
        for name in sorted(filter(_is_for_claims, units), key=_rank):
            firsts.setdefault(units[name], name)
        kept = {name for name in units if not name.startswith(SELECTED_DEVICES)} | {
            *firsts.values()
        }
        self._charges = {
            name: frozenset(other for other in kept if own <= units[other])
            if _is_for_claims(name)
            else frozenset([name])
            for name, own in units.items()
        }
        self._kept = kept
        aliases = {units[name]: name for name in sorted(kept) if not _is_for_claims(name)}
        self.synonyms = {name: aliases[own] for own, name in firsts.items() if own in aliases}
        self._offers: dict[frozenset[Kind], frozenset[str]] = {}

    def charges(self, resource: str) -> frozenset[str]:
        """What a request for it takes. Empty if no device is a unit of it."""
        return self._charges.get(resource, frozenset())

    def offered(self, kinds: frozenset[Kind]) -> frozenset[str]:
        """The resources of a node with devices of these kinds."""
        if kinds not in self._offers:
            units, offered = _units(kinds), list[str]()
            for name in sorted(
                self._kept & units.keys(),
                key=lambda r: (_is_for_claims(r), -len(units[r]), _rank(r)),
            ):
                if all(self._agree(name, other, units) for other in offered):
                    offered.append(name)
            self._offers[kinds] = frozenset(offered)
        return self._offers[kinds]

    def _agree(self, one: str, other: str, units: dict[str, frozenset[Kind]]) -> bool:
        if units[one].isdisjoint(units[other]):
            return True
        larger = units[one] | units[other]
        shared = self.charges(one) & self.charges(other)
        return larger in (units[one], units[other]) and any(units[r] == larger for r in shared)

    def withheld(self, kinds: frozenset[Kind]) -> Iterator[str]:
        """The resources that such a node has devices for, but does not offer."""
        offered = self.offered(kinds)
        return (name for name in _units(kinds) if not self.charges(name) <= offered)

    def count(self, devices: Iterable[Kind], on_node: frozenset[Kind]) -> Counter[str]:
        """What some of a node's devices come to."""
        offered = self.offered(on_node)
        return Counter(name for kind in devices for name in kind & offered)


def _units(kinds: Collection[Kind]) -> dict[str, frozenset[Kind]]:
    """For each resource, the kinds of device that are units of it."""
    names = {name for kind in kinds for name in kind}
    return {name: frozenset(kind for kind in kinds if name in kind) for name in names}


def _is_for_claims(resource: str) -> bool:
    """False for another name of a class, which pods may ask for as a device plugin's."""
    return resource.startswith(CLAIMED_DEVICES)


def _rank(resource: str) -> tuple[bool, str]:
    return resource.startswith(SELECTED_DEVICES), resource
