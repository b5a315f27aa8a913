"""Turns what a gang's rules depend on into rows of capacity, in a scratch snapshot.

A pod that is in the gang's way then takes a resource like any other. So it counts in both futures,
a hold keeps it, and the victim search evicts it, with no code of their own for any rule.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ..model.pod_rules import PodRule
from ..model.values import HOSTNAME, FrozenMap, Ints, Resources
from ..state.allocation import Allocation
from ..state.neighbours import HELD, LEAVING, STAYING, Found, Own, PodTest
from ..state.snapshot import Draft, Snapshot
from ..state.traits import Traits

METER = "\0"
"""The name of every meter's row begins with it, as that of no resource can."""

Taken = Iterator[tuple[Resources, list[int]]]


class Reading(Struct, frozen=True):
    """One row: what each node has, and what is taken by pods staying, leaving and held."""

    name: str
    full: Ints
    taken: Mapping[int, Ints]


class Meter(Protocol):
    @property
    def also_reads(self) -> Iterable[str]:
        """The real resources that its rows are judged with."""

    def readings(self) -> Iterable[Reading]: ...

    def taken_by(self, allocation: Allocation) -> Taken:
        """What one of its pods would give back by going."""


class Matching(Struct, frozen=True, cache_hash=True):
    """The pods that all these rules are about."""

    rules: tuple[PodRule, ...]

    def __call__(self, traits: Traits) -> bool:
        return all(map(traits.is_matched_by, self.rules))


class Carrying(Struct, frozen=True, cache_hash=True):
    """The pods that repel others by this rule."""

    rule: PodRule

    def __call__(self, traits: Traits) -> bool:
        return self.rule in traits.repels


class Term(Struct, frozen=True):
    """Some pods, each of which counts on every node of its domain."""

    test: PodTest
    found: Found | None
    key: str = HOSTNAME
    own: Own | None = None


class PodMeter(Struct, frozen=True):
    """A row of which each node has `full`, and each pod of the terms takes `each`."""

    snapshot: Snapshot
    name: str
    terms: Sequence[Term]
    full: int = 0
    each: int = 1
    counts: tuple[int, ...] = (STAYING, LEAVING, HELD)
    returns: tuple[int, ...] = (STAYING, HELD)
    """The pods that give theirs back if a plan supposes them gone."""
    also_reads: tuple[str, ...] = ()

    def readings(self) -> Iterator[Reading]:
        taken: dict[int, Ints] = {}
        for term in self.terms:
            for state in self.counts if term.found else ():
                if (row := self.closed_by(term, state)) is not None:
                    taken[state] = taken[state] + row if state in taken else row
        fleet = self.snapshot.fleet
        full = fleet.derived(("full", self.full), lambda: np.full(len(fleet.nodes), self.full))
        yield Reading(self.name, full, taken)

    def closed_by(self, term: Term, state: int) -> Ints | None:
        """By node id, what the term's pods in this state take; None if there are none."""
        if not (found := term.found):
            return None
        domains = self.snapshot.fleet.domains(term.key)
        known = found.rows.get(key := (term.key, state, self.each))
        if known is None or known[0] is not domains:
            row = None
            if (counts := found.counts[state]).any():
                by_domain = np.zeros(int(domains.max()) + 1, np.int64)
                np.add.at(by_domain, domains[found.nodes], counts * self.each)
                by_domain[0] = 0
                row = by_domain[domains]
            known = found.rows[key] = domains, row
        closed: Ints | None = known[1]
        return closed

    def taken_by(self, allocation: Allocation) -> Taken:
        traits, state = allocation.presence()[0], HELD if allocation.held else STAYING
        for term in self.terms if traits and state in self.returns else ():
            assert traits
            node = self.snapshot.node_ids[allocation.node]
            if term.test(traits) and not (term.own and term.own.covers(traits, node)):
                domains = self.snapshot.fleet.domains(term.key)
                if term.key == HOSTNAME:
                    yield FrozenMap({self.name: self.each}), [node]
                elif domains[node]:
                    nodes = (domains == domains[node]).nonzero()[0].tolist()
                    yield FrozenMap({self.name: self.each}), nodes


class _Panel(Struct, frozen=True):
    meters: Sequence[Meter]
    names: list[str]

    def taken_by(self, allocation: Allocation) -> Taken:
        if allocation.traits or allocation.share or allocation.pod:
            for meter in self.meters:
                yield from meter.taken_by(allocation)


def with_meters(snapshot: Snapshot, meters: Sequence[Meter]) -> Snapshot:
    """A scratch copy of the snapshot, with the meters' rows in its tables."""
    if not (readings := [reading for meter in meters for reading in meter.readings()]):
        return snapshot
    draft = Draft(snapshot, snapshot.revision)
    if snapshot.unlocated:
        vars(draft)["inference"] = snapshot.inference
    for field, rows in {
        "allocatable": {r.name: r.full for r in readings},
        "unallocated": {
            r.name: r.full - r.taken[STAYING] if STAYING in r.taken else r.full for r in readings
        },
        "leaving": {r.name: r.taken[LEAVING] for r in readings if LEAVING in r.taken},
        "held": {r.name: r.taken[HELD] for r in readings if HELD in r.taken},
    }.items():
        if rows:
            table = getattr(snapshot, field)
            setattr(draft, field, replace(table, rows={**table.rows, **rows}))
    real = (name for meter in meters for name in meter.also_reads)
    draft.meters = _Panel(meters, [*(reading.name for reading in readings), *real])
    return draft.frozen()
