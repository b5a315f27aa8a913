"""Where the pods are that pod rules can see, and those that share devices.

Reservations and holds count as pods. The entries are in shards, and each shard remembers what it
has answered, so after a change a question costs only the shards that changed, and next to nothing
if it is not about the pods that did.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import filterfalse
from typing import Any, Protocol

import numpy as np
from immutables import Map
from msgspec import Struct

from ..model.pod_rules import PodRule
from ..model.values import Ints
from .traits import DeviceShare, Traits, is_port

STAYING, LEAVING, HELD = range(3)
_SHARDS = 64
_MOST_REMEMBERED = 256
_MOST_RECHECKED = 64

Entry = tuple[Traits | DeviceShare, int]
"""Something of a pod, and the id of its node."""
Counts = tuple[int, ...]
"""How many such pods are staying, leaving and held."""


class PodTest(Protocol):
    """A hashable question about a pod."""

    def __call__(self, traits: Traits) -> bool: ...


class Found(Struct, frozen=True):
    """The pods that pass a test. A node may appear several times."""

    nodes: Ints
    counts: Ints
    """With a row each for those that are staying, leaving and held."""
    rows: dict[Any, Any] = {}
    """What has been worked out from it."""


class Own(Struct, frozen=True):
    """Pods to leave out: those of these owners, on these nodes or with None on any."""

    owners: frozenset[str]
    nodes: Collection[int] | None = None

    def covers(self, traits: Traits, node: int) -> bool:
        return traits.owner in self.owners and (self.nodes is None or node in self.nodes)


class _Shard(Struct, frozen=True, eq=False):
    entries: Map[Any, Counts] = Map()
    answers: dict[PodTest, Found | None] = {}

    def scan(self, test: PodTest, own: Own | None = None) -> Found | None:
        rows = [
            (node, *counts)
            for (traits, node), counts in self.entries.items()
            if test(traits) and not (own and own.covers(traits, node))
        ]
        return Found((columns := np.array(rows).T)[0], columns[1:]) if rows else None


class Neighbours(Struct, frozen=True, eq=False):
    """The index. Its memos are pure functions of the entries, so threads may race on them."""

    shards: Mapping[int, _Shard] = {}
    shares: Map[Any, Counts] = Map()
    repelling: Map[str, Map[PodRule, int]] = Map()
    """The rules by which pods repel others, under each namespace that they name; "" is all."""
    answers: dict[Any, Any] = {}
    earlier: Mapping[Any, Any] = {}
    since: tuple[tuple[Any, list[int]], ...] = ()
    """The answers of an earlier index, and the entries that have changed since, by how much."""

    def updated(self, changes: Mapping[Entry, list[int]]) -> Neighbours:
        shares, repelling = self.shares, self.repelling
        edited: dict[int, Map[Any, Counts]] = {}
        carriers: dict[PodRule, int] = defaultdict(int)
        for entry, more in changes.items():
            if isinstance(what := entry[0], DeviceShare):
                shares = _plus(shares, entry, more)
                continue
            if (at := _shard_of(what.owner)) not in edited:
                edited[at] = self.shards[at].entries if at in self.shards else Map()
            edited[at] = _plus(edited[at], entry, more)
            for rule in filterfalse(is_port, what.repels):  # A newcomer has the same rule itself.
                carriers[rule] += sum(more)
        for rule, more_pods in carriers.items():
            for scope in ("",) if rule.all_namespaces else set(rule.namespaces):
                rules = repelling.get(scope, Map())
                rules = _or_gone(rules, rule, rules.get(rule, 0) + more_pods)
                repelling = _or_gone(repelling, scope, rules)
        shards = {**self.shards, **{at: _Shard(entries) for at, entries in edited.items()}}
        earlier, since = (self.answers, ()) if self.answers else (self.earlier, self.since)
        if len(since) + len(changes) > _MOST_RECHECKED:
            earlier, since = {}, ()
        elif earlier:
            since += tuple(changes.items())
        shards = {at: shard for at, shard in shards.items() if shard.entries}
        return Neighbours(shards, shares, repelling, {}, earlier, since)

    def rules_against(self, namespace: str) -> list[PodRule]:
        """The rules of other pods that might repel a pod of this namespace."""
        return [*self.repelling.get("", ()), *self.repelling.get(namespace, ())]

    def find(self, test: PodTest, own: Own | None = None) -> Found | None:
        if own:
            return self._gather(test, own)
        found: Found | None = self.answers.get(test, _UNKNOWN)
        if found is not _UNKNOWN:
            return found
        found = self.earlier.get(test, _UNKNOWN)
        moved = (what for (what, _), _ in self.since if isinstance(what, Traits))
        is_outdated = found is _UNKNOWN or any(map(test, moved))
        return _remember(self.answers, test, self._gather(test, None) if is_outdated else found)

    def _gather(self, test: PodTest, own: Own | None) -> Found | None:
        theirs, parts = set(map(_shard_of, own.owners)) if own else (), []
        for at, shard in self.shards.items():
            if at in theirs:
                part = shard.scan(test, own)
            elif (part := shard.answers.get(test, _UNKNOWN)) is _UNKNOWN:
                part = _remember(shard.answers, test, shard.scan(test))
            if part:
                parts.append(part)
        if not parts:
            return None
        nodes = np.concatenate([part.nodes for part in parts])
        return Found(nodes, np.concatenate([part.counts for part in parts], axis=1))

    def owners(self, test: PodTest, own: Own | None = None) -> Iterator[str]:
        """Who the pods are that pass the test. It reads every entry, so it is for messages."""
        for shard in self.shards.values():
            for traits, node in shard.entries:
                if test(traits) and not (own and own.covers(traits, node)):
                    yield traits.owner


_UNKNOWN: Any = object()


def _shard_of(owner: str) -> int:
    return hash(owner) % _SHARDS


def _remember(answers: dict[Any, Any], question: object, answer: Found | None) -> Found | None:
    if len(answers) >= _MOST_REMEMBERED:
        answers.clear()
    answers[question] = answer
    return answer


def _plus(entries: Map[Any, Counts], entry: Entry, more: list[int]) -> Map[Any, Counts]:
    counts = tuple(map(sum, zip(entries.get(entry, (0, 0, 0)), more)))
    return _or_gone(entries, entry, counts if any(counts) else None)


def _or_gone(entries: Map[Any, Any], key: object, value: object) -> Map[Any, Any]:
    if value:
        return entries.set(key, value)
    return entries.delete(key) if key in entries else entries
