"""The nodes as columns, so that a filter is a vector operation.

Each node name has an id, which is its index in every column, for as long as the node exists or any
pod is on it. Ids depend on the order of arrival, so no tie may be broken by them.

A Fleet owns two memos, of its label columns and of the masks made from them. Each entry is a pure
function of the nodes, so a hit, a miss or a race between threads changes no answer.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from ..model.objects import Node
from ..model.selectors import Requirement, Selector
from ..model.values import HOSTNAME, Ints, Mask

T = TypeVar("T")

_MOST_CACHED = 256


class Column(Struct, frozen=True):
    """One trait of every node, as small integers. Code 0 is None, as an unused id has too."""

    read: Callable[[Node], Hashable]
    codes: Ints
    values: dict[Any, int]
    """Never changed: other threads may be reading it, or patching the same column."""

    @classmethod
    def build(cls, read: Callable[[Node], Hashable], nodes: Sequence[Node | None]) -> Column:
        return cls(read, np.zeros(0, np.int64), {None: 0}).patched(nodes, range(len(nodes)))

    def patched(self, nodes: Sequence[Node | None], node_ids: Sequence[int]) -> Column:
        codes, values, read = resized(self.codes, len(nodes)), self.values, self.read
        traits = [read(node) if (node := nodes[node_id]) else None for node_id in node_ids]
        if fresh := [trait for trait in dict.fromkeys(traits) if trait not in values]:
            values = values | dict(zip(fresh, count(len(values))))
        codes[node_ids] = [values[trait] for trait in traits]
        return Column(read, codes, values)

    def where(self, accepts: Callable[[Any], bool]) -> Mask:
        return np.array([accepts(value) for value in self.values], np.bool_)[self.codes]

    def among(self, values: Iterable[Hashable]) -> Mask:
        table = np.zeros(int(self.codes.max(initial=0)) + 1, np.bool_)
        table[[c for v in values if (c := self.values.get(v, len(table))) < len(table)]] = True
        return table[self.codes]


def resized(column: Ints, size: int, fill: int = 0) -> Ints:
    """A writable copy with `size` entries."""
    if len(column) == size:
        return column.copy()
    return np.concatenate([column, np.full(size - len(column), fill, np.int64)])


class Fleet:
    """The nodes by id, and what is derived from all but their capacity."""

    __slots__ = ("_columns", "_derived", "by_name", "names", "nodes", "version")

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.names: list[str] = []
        """Of the nodes that exist, sorted."""
        self.by_name: Ints = np.zeros(0, np.int64)
        """The node id of each of `names`."""
        self.version = 0
        """Rises when a node is added, removed or changed in more than its capacity."""
        self._columns: dict[Hashable, Column] = {}
        self._derived: dict[Hashable, Any] = {}

    def updated(self, changed: Mapping[int, Node | None], size: int) -> Fleet:
        """The fleet with these node ids changed, and `size` node ids in all."""
        new = Fleet.__new__(Fleet)
        new.nodes = self.nodes + [None] * (size - len(self.nodes))
        new.names, new.by_name, new.version = self.names, self.by_name, self.version
        new._columns, new._derived = self._columns, self._derived
        altered, added, removed = [], {}, []
        for node_id, node in changed.items():
            old, new.nodes[node_id] = new.nodes[node_id], node
            if _traits(old) != _traits(node):
                altered.append(node_id)
                if old and (node is None or node.name != old.name):
                    removed.append(old.name)
                if node and (old is None or node.name != old.name):
                    added[node.name] = node_id
        if altered or size != len(self.nodes):
            new._derived, new.version = {}, self.version + 1
            new._columns = {
                key: column.patched(new.nodes, altered)
                for key, column in list(self._columns.items())
                if len(column.values) <= 2 * size + 64  # Sheds the values of nodes long gone.
            }
            new._resort(added, removed)
        return new

    def _resort(self, added: Mapping[str, int], removed: Sequence[str]) -> None:
        if removed:
            gone = set(removed)
            self.by_name = np.delete(self.by_name, [bisect_left(self.names, n) for n in removed])
            self.names = [name for name in self.names if name not in gone]
        if added:
            names = sorted(added)
            places = [bisect_left(self.names, name) for name in names]
            self.by_name = np.insert(self.by_name, places, [added[name] for name in names])
            self.names = sorted(self.names + names)

    def name_of(self, node_id: int) -> str:
        node = self.nodes[node_id]
        assert node
        return node.name

    def column(self, key: Hashable, read: Callable[[Node], Hashable]) -> Column:
        if (column := self._columns.get(key)) is None:
            if len(self._columns) >= _MOST_CACHED:
                self._columns.clear()
            column = self._columns[key] = Column.build(read, self.nodes)
        return column

    def has_column(self, key: Hashable) -> bool:
        """Whether `column` would answer without a walk of the nodes."""
        return key in self._columns

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """A value that is worked out once for each `version`."""
        value: T | None = self._derived.get(key)
        if value is None:
            if len(self._derived) >= _MOST_CACHED:
                self._derived.clear()
            value = self._derived[key] = build()
        return value

    def label(self, key: str) -> Column:
        if ("label", key) not in self._columns and key not in self._label_keys():
            # Not kept, or keys that no node has would push out the columns that are in use.
            return Column(lambda _: None, np.zeros(len(self.nodes), np.int64), {None: 0})
        return self.column(("label", key), lambda node: node.labels.get(key))

    def _label_keys(self) -> set[str]:
        labels = (node.labels for node in self.nodes if node)
        return self.derived("label keys", lambda: set(chain.from_iterable(labels)))

    def domains(self, key: str) -> Ints:
        """By node id, a number for its value of the label; 0 if it has none. Hosts all differ."""
        if key == HOSTNAME:
            return self.derived("hosts", lambda: np.arange(1, len(self.nodes) + 1))
        return self.label(key).codes

    def has_label(self, key: str) -> Mask:
        return self.derived(("has", key), lambda: self.domains(key) > 0)

    def taints(self) -> Column:
        return self.column("taints", lambda node: node.taints)

    def health(self) -> Column:
        """ "ready", "not ready" or "cordoned"."""
        return self.column("health", _health)

    def usable(self) -> Mask:
        return self.derived("usable", lambda: self.health().among(["ready"]))

    def unready(self) -> list[str]:
        """The names of the nodes that are not ready, sorted."""

        def build() -> list[str]:
            places = self.health().among(["not ready"])[self.by_name].nonzero()[0]
            return [self.names[place] for place in places.tolist()]

        return self.derived("unready", build)

    def is_in_outage(self) -> bool:
        """Whether over a third of the nodes, and at least three or else both, are not ready."""
        unready, total = len(self.unready()), len(self.names)
        return 3 * unready > total > 1 and unready >= min(3, total)

    def present(self) -> Mask:
        return self.derived("present", lambda: ~self.health().among([None]))

    def selected(self, selector: Selector) -> Mask:
        mask = self.present().copy()
        for requirement in selector:
            mask &= _meeting(self.label(requirement.key), requirement)
            if not mask.any():
                break
        return mask

    def labelled(self, labels: Mapping[str, str]) -> Mask:
        return self.selected(tuple(Requirement(k, "In", (v,)) for k, v in labels.items()))

    def named(self, requirement: Requirement) -> Mask:
        return _meeting(self.column("name", lambda node: node.name), requirement)

    def interleaved(self, zone_label: str) -> Ints:
        """Node ids in the order that takes one node from each zone in turn."""

        def build() -> Ints:
            column = self.label(zone_label)
            zones = _sort_order(column, key=lambda zone: zone or "")[self.by_name]
            grouped = np.argsort(zones, kind="stable")
            turn = np.arange(len(zones)) - np.searchsorted(zones[grouped], zones[grouped])
            return self.by_name[grouped[np.argsort(turn, kind="stable")]]

        return self.derived(("interleaved", zone_label), build)


def _sort_order(column: Column, key: Callable[[Any], Any]) -> Ints:
    """For each node id, the place of its value among the sorted values."""
    values = list(column.values)
    places = np.empty(len(values), np.int64)
    order = sorted(range(len(values)), key=lambda code: (key(values[code]), code))
    places[order] = np.arange(len(values))
    return places[column.codes]


def _traits(node: Node | None) -> object:
    return node and (node.name, node.labels, node.taints, node.ready, node.cordoned, node.devices)


def _health(node: Node) -> str:
    return "not ready" if not node.ready else "cordoned" if node.cordoned else "ready"


def _meeting(column: Column, requirement: Requirement) -> Mask:
    # A label such as the hostname has as many values as there are nodes, so avoid testing each.
    match requirement.operator:
        case "In":
            return column.among(requirement.values)
        case "NotIn":
            return ~column.among(requirement.values)
        case "Exists":
            return column.codes > 0
        case "DoesNotExist":
            return column.codes < 1
    return column.where(requirement.accepts)
