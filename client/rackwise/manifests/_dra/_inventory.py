"""The devices of each node, sorted into kinds by the selectors in use."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

from rackwise.manifests._dra import _cel
from rackwise.manifests._dra._counting import Counting, Kind, resource_of
from rackwise.manifests._dra._objects import TAINTED, Choice, Device, DeviceClass, DeviceId, Slice

T = TypeVar("T")


class Sorter:
    """Tells a device's kind. `aliases` gives a further name to the devices of some classes."""

    def __init__(
        self,
        classes: Mapping[str, DeviceClass],
        choices: Collection[Choice],
        aliases: Mapping[str, str],
        barred: Collection[DeviceId],
    ) -> None:
        self._barred = barred
        self._classes = [
            (
                found.selectors,
                resource_of(Choice(name)),
                [alias for alias in (found.extended_resource, aliases.get(name)) if alias],
                [(c.selectors, resource_of(c)) for c in choices if c.device_class == name],
            )
            for name, found in classes.items()
        ]

    def sort(self, device: Device) -> tuple[Kind, list[tuple[str, str]]]:
        """Also, the resources that it cannot be counted for, each with the reason."""
        kind: list[str] = []
        errors: list[tuple[str, str]] = []

        def passes(selectors: tuple[str, ...], resource: str) -> bool:
            try:
                return all(_passes(device, expression) for expression in selectors)
            except _cel.SelectorError as error:
                errors.append((resource, str(error)))
                return False

        for selectors, resource, aliases, choices in self._classes:
            if passes(selectors, resource):
                kind += resource, *aliases, *(name for more, name in choices if passes(more, name))
        return frozenset(kind), errors

    def obstacle(self, device: Device) -> str:
        is_barred = any(
            all(part in ("", own) for part, own in zip(rule, device.id)) for rule in self._barred
        )
        return TAINTED if is_barred else device.obstacle


def _passes(device: Device, expression: str) -> bool:
    if expression not in device.verdicts:
        device.verdicts[expression] = _cel.compiled(expression).matches(device.values)
    return device.verdicts[expression]


class _Shelf:
    """The devices of one node."""

    def __init__(self, devices: list[Device], sorter: Sorter) -> None:
        self.ids = [device.id for device in devices]
        self.counted: dict[DeviceId, Kind] = {}
        self.errors: set[tuple[str, str]] = set()
        self.left_out: set[tuple[str, str]] = set()
        shared: dict[Kind, Kind] = {}
        for device in devices:
            kind, errors = sorter.sort(device)
            self.errors.update(errors)
            if obstacle := sorter.obstacle(device):
                self.left_out.update((resource, obstacle) for resource in kind)
            elif kind:
                self.counted[device.id] = shared.setdefault(kind, kind)
        self.kinds = frozenset(shared)


class Inventory:
    """Takes slices as they come and go. `settle` then sorts the devices of the nodes affected."""

    def __init__(self) -> None:
        self._slices: dict[str, Slice] = {}
        self._pools: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._devices: dict[str, dict[tuple[str, str], list[Device]]] = defaultdict(dict)
        """By node and pool."""
        self._nodes_of: dict[tuple[str, str], set[str]] = {}
        self._changed_pools: set[tuple[str, str]] = set()
        self._shelves: dict[str, _Shelf] = {}
        self._sorter = Sorter({}, (), {}, ())
        self._mixes = Counter[frozenset[Kind]]()
        self._errors = Counter[tuple[str, str]]()
        self._left_out = Counter[tuple[str, str]]()
        self.node_of: dict[DeviceId, str] = {}
        self.counting = Counting(())

    def __bool__(self) -> bool:
        return bool(self._slices)

    def put(self, name: str, new: Slice | None) -> None:
        if old := self._slices.pop(name, None):
            self._pools[old.pool].remove(name)
            self._changed_pools.add(old.pool)
        if new:
            self._slices[name] = new
            self._pools[new.pool].add(name)
            self._changed_pools.add(new.pool)

    def settle(self, sorter: Sorter | None) -> tuple[set[str], bool]:
        """Returns the nodes whose devices may have changed, and whether any request may have."""
        before = self._outline()
        nodes = {node for pool in self._changed_pools for node in self._place(pool)}
        self._changed_pools = set()
        if sorter:
            self._sorter = sorter
            nodes |= self._devices.keys()
        for node in nodes:
            if old := self._shelves.pop(node, None):
                self._tally(old, -1)
                for device in old.ids:
                    del self.node_of[device]
        for node in nodes:
            if devices := [each for some in self._devices[node].values() for each in some]:
                shelf = self._shelves[node] = _Shelf(devices, self._sorter)
                self._tally(shelf, 1)
                self.node_of.update(dict.fromkeys(shelf.ids, node))
            else:
                del self._devices[node]
        if is_new := self._outline() != before:
            self.counting = Counting({kind for kinds in self._mixes for kind in kinds})
        return nodes - {""}, is_new

    def _outline(self) -> object:
        return set(self._mixes), set(self._errors), set(self._left_out)

    def _place(self, pool: tuple[str, str]) -> set[str]:
        """Takes the pool's newest generation. Returns the nodes that it was on, or is on now."""
        were = self._nodes_of.pop(pool, set())
        for node in were:
            del self._devices[node][pool]
        if not (slices := [self._slices[name] for name in sorted(self._pools[pool])]):
            del self._pools[pool]
            return were
        newest = max(each.generation for each in slices)
        devices = {d.id: d for each in slices if each.generation == newest for d in each.devices}
        for device in devices.values():
            self._devices[device.node].setdefault(pool, []).append(device)
        self._nodes_of[pool] = {device.node for device in devices.values()}
        return were | self._nodes_of[pool]

    def _tally(self, shelf: _Shelf, sign: int) -> None:
        def add(tally: Counter[T], keys: Collection[T]) -> None:
            for key in keys:
                tally[key] += sign
                if not tally[key]:
                    del tally[key]

        add(self._mixes, [shelf.kinds])
        add(self._errors, shelf.errors)
        add(self._left_out, shelf.left_out)

    def devices_on(self, node: str) -> Collection[DeviceId]:
        return shelf.ids if (shelf := self._shelves.get(node)) else ()

    def count(self, devices: Collection[DeviceId]) -> Counter[str]:
        """What these come to, apart from those that are not counted."""
        total = Counter[str]()
        for node in {self.node_of[device] for device in devices if device in self.node_of}:
            shelf = self._shelves[node]
            kinds = (shelf.counted[device] for device in devices if device in shelf.counted)
            total.update(self.counting.count(kinds, shelf.kinds))
        return total

    def errors(self, choice: Choice) -> list[str]:
        """Its selectors that fail on some device, as they would in kube-scheduler."""
        names = resource_of(choice), resource_of(Choice(choice.device_class))
        return sorted(error for name, error in self._errors if name in names)[:1]

    def left_out(self, choice: Choice) -> Iterator[str]:
        """The devices that it matches, and that are not counted for it."""
        resource = resource_of(choice)
        yield from sorted(why for name, why in self._left_out if name == resource)
        if any(resource in self.counting.withheld(kinds) for kinds in self._mixes):
            yield "devices that other selectors match in part"

    def offers(self, choice: Choice) -> bool:
        """Whether some node has a device that is counted for it."""
        needs = self.counting.charges(resource_of(choice))
        return bool(needs) and any(needs <= self.counting.offered(kinds) for kinds in self._mixes)
