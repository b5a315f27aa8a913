"""One gang's pod rules, compiled against the pods that are there.

- A pod in the way, by either side's anti-affinity, takes a meter on every node of its domain.
- An affinity to pods that stay is a mask. One to the gang's own pods ties them into one domain.
- What the gang's pods forbid each other on one node is a meter too. Anything wider is a `Clash`
  or a `Spread`, which `placement/pod_by_pod.py` honours.

Only pods that stay attract others. In a spread, a pod that is held or is a victim counts where that
is against the newcomer, and not where it would help. So sparing a victim can never break one.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from ..model.objects import Filters, PodSet
from ..model.pod_rules import PodRule, RuleKind
from ..model.selectors import selects
from ..model.values import EMPTY, HOSTNAME, Ints, Mask, listed
from ..state.capacity import Capacity, Load
from ..state.gang import Gang
from ..state.neighbours import HELD, LEAVING, STAYING, Own, PodTest
from ..state.snapshot import Snapshot
from ..state.traits import PORT, Traits, is_port, rules_of, traits_of
from .constraint import NodeFilter
from .devices import Devices
from .meters import METER, Carrying, Matching, Meter, PodMeter, Term, with_meters
from .node_filters import NodeLabels, Taints

_ANY_NUMBER = 2**24
"""More pods than any node takes."""


class PodKind(Struct, eq=False):
    """Waiting pods that no rule can tell apart, and what the rules ask of each."""

    pod_set: PodSet
    traits: Traits
    rules: tuple[PodRule, ...]
    needs: dict[str, int] = {}
    """Of the meters."""
    in_the_way: list[tuple[PodRule, Term]] = []
    affinity: tuple[PodRule, ...] = ()
    attracting: str = ""
    """The row that counts the pods that its affinity matches."""
    follows_others: bool = False
    """Whether it goes where those are, rather than with pods of its gang."""


class Clash(Struct, frozen=True, eq=False):
    """A rule by which some of the gang's pods repel others of its pods."""

    rule: PodRule
    carriers: frozenset[PodKind]
    matched: frozenset[PodKind]


class Spread(Struct, frozen=True, eq=False):
    """A spread rule of some of the gang's pods."""

    rule: PodRule
    carriers: list[PodKind]
    matched: frozenset[PodKind]
    counted: Mask
    """The nodes whose domains and pods count."""
    most: str
    least: str
    """The rows that count the matching pods that may be there, and those that surely are."""


class Tie(Struct, eq=False):
    """Kinds of pod that go into one domain of each key."""

    kinds: set[PodKind]
    keys: dict[str, None]
    optional: bool = False
    """They should, but the rules would also let them follow other pods into several."""


def has_rules(pods: PodSet) -> bool:
    return bool(pods.rules or pods.host_ports or pods.devices)


def describe(rule: PodRule) -> str:
    if is_port(rule):
        return f"host port {rule.selector[0].key.removeprefix(PORT)}"
    name = {RuleKind.EXCLUSIVE: "exclusive topology"}.get(rule.kind, rule.kind.name.lower())
    return f"{name.replace('_', '-')} by {rule.topology_key}"


class GangRules:
    """`pod_sets` has one for each batch. The gang's pods on the `failed` nodes count as gone."""

    def __init__(
        self, snapshot: Snapshot, gang: Gang, pod_sets: Sequence[PodSet], failed: Collection[str]
    ) -> None:
        self.snapshot, self.gang, self.failed = snapshot, gang, failed
        self._owners = frozenset((gang.name, *gang.spec.aliases))
        lost = {snapshot.node_ids[node] for node in failed if node in snapshot.node_ids}
        self._lost = Own(self._owners, lost) if lost else None
        alike: dict[object, PodKind] = {}
        for pods in pod_sets:
            if (key := _identity(pods)) not in alike:
                traits = traits_of(gang.name, pods, EMPTY) or Traits(gang.name, EMPTY, ())
                alike[key] = PodKind(pods, traits, rules_of(pods, gang.name))
        self.of_batch = [alike[_identity(pods)] for pods in pod_sets]
        self.kinds = list(alike.values())
        self._attracted: dict[PodKind, tuple[Ints, Mask | None]] = {}
        self.meters: list[Meter] = []
        self.clashes: list[Clash] = []
        self.spreads: list[Spread] = []
        self.ties: list[Tie] = []
        self.unsupported = [
            f"a pod rule ({describe(rule)}) whose selector matches pods with no labels"
            for kind in self.kinds
            for rule in kind.rules
            if selects(rule.selector, EMPTY)
        ]
        self.one_to_a_node: list[PodRule] = []
        for rule in dict.fromkeys(rule for kind in self.kinds for rule in kind.traits.repels):
            self._add_clash(rule)
        for kind in self.kinds:
            self._add_neighbours(kind)
            self._add_affinity(kind)
            self._add_spreads(kind)
        self.devices = self._devices(pod_sets)
        self.snapshot = with_meters(snapshot, self.meters)

    def is_empty(self) -> bool:
        return not (self.meters or any(has_rules(kind.pod_set) for kind in self.kinds))

    def _add_meter(self, terms: Sequence[Term], **settings: Any) -> str:
        name = f"{METER}rule {len(self.meters)}"
        self.meters.append(PodMeter(self.snapshot, name, terms, **settings))
        return name

    def _term(self, test: PodTest, key: str = HOSTNAME, *, others_only: bool = False) -> Term:
        has_pods = self.gang.allocations or self.gang.standing.hold
        own = Own(self._owners) if others_only and has_pods else self._lost
        return Term(test, self.snapshot.neighbours.find(test, own), key, own)

    def _matched(self, *rules: PodRule) -> frozenset[PodKind]:
        return frozenset(kind for kind in self.kinds if Matching(rules)(kind.traits))

    def _add_clash(self, rule: PodRule) -> None:
        carriers = frozenset(kind for kind in self.kinds if rule in kind.traits.repels)
        matched = self._matched(rule)
        if rule.kind is RuleKind.EXCLUSIVE and not rule.size:
            self._tie(carriers, [rule.topology_key])
        by_node = rule.kind is RuleKind.ANTI_AFFINITY and rule.topology_key == HOSTNAME
        if by_node and (both := carriers & matched):
            self.one_to_a_node.append(rule)
            name = self._add_meter((), full=1)
            for kind in both:
                kind.needs[name] = 1
        # An exclusive rule may also clash with the gang's running pods.
        if rule.kind is RuleKind.EXCLUSIVE or (matched and not (by_node and carriers == matched)):
            self.clashes.append(Clash(rule, carriers, matched))

    def _add_neighbours(self, kind: PodKind) -> None:
        """The pods that it repels, and those that repel it."""
        theirs = self.snapshot.neighbours.rules_against(self.gang.name.partition("/")[0])
        tests: list[tuple[PodRule, PodTest]] = [(r, Matching((r,))) for r in kind.traits.repels]
        tests += [
            (rule, Carrying(rule))
            for rule in sorted(filter(kind.traits.is_matched_by, theirs), key=repr)
        ]
        for rule, test in tests:
            is_own = rule.kind is RuleKind.EXCLUSIVE and rule in kind.traits.repels
            if (term := self._term(test, rule.topology_key, others_only=is_own)).found:
                kind.in_the_way.append((rule, term))
        if kind.in_the_way:
            terms = [term for _, term in kind.in_the_way]
            kind.needs[self._add_meter(terms, full=_ANY_NUMBER, each=_ANY_NUMBER)] = 1

    def _add_affinity(self, kind: PodKind) -> None:
        kind.affinity = tuple(rule for rule in kind.rules if rule.kind is RuleKind.AFFINITY)
        if not kind.affinity:
            return
        term, matched = self._term(Matching(kind.affinity)), self._matched(*kind.affinity)
        staying_only = {"counts": (STAYING,), "returns": (STAYING,)}
        kind.attracting = self._add_meter([term], full=_ANY_NUMBER, **staying_only)
        keys = [rule.topology_key for rule in kind.affinity]
        staying = term.found.nodes[term.found.counts[STAYING] > 0] if term.found else []
        exist = any(self.snapshot.fleet.domains(key)[staying].any() for key in keys)
        kind.follows_others = not matched or (exist and kind in matched)
        if matched:
            self._tie({kind, *matched}, keys, optional=kind.follows_others)

    def _tie(self, kinds: Collection[PodKind], keys: list[str], *, optional: bool = False) -> None:
        tie = Tie(set(kinds), dict.fromkeys(keys), optional)
        for other in [other for other in self.ties if other.kinds & tie.kinds]:
            self.ties.remove(other)
            tie = Tie(
                tie.kinds | other.kinds, other.keys | tie.keys, tie.optional and other.optional
            )
        self.ties.append(tie)

    def _add_spreads(self, kind: PodKind) -> None:
        rules, fleet = [r for r in kind.rules if r.kind is RuleKind.SPREAD], self.snapshot.fleet
        for rule in rules:
            counted = fleet.present()
            for other in rules:
                counted = counted & fleet.has_label(other.topology_key)
            for test in _spread_filters(self.snapshot, rule, kind.pod_set.filters):
                counted = counted & test.passing
            for spread in self.spreads:
                if spread.rule == rule and np.array_equal(spread.counted, counted):
                    spread.carriers.append(kind)
                    break
            else:
                term = self._term(Matching((rule,)))
                most = self._add_meter([term], counts=(STAYING, HELD), returns=(HELD,))
                least = self._add_meter([term], counts=(STAYING,), returns=(STAYING,))
                self.spreads.append(Spread(rule, [kind], self._matched(rule), counted, most, least))

    def _devices(self, pod_sets: Sequence[PodSet]) -> Devices | None:
        shares = any(pods.devices for pods in pod_sets)
        if not (shares or self.snapshot.neighbours.shares):
            return None
        devices = Devices(self.snapshot)
        if not (shares or any(devices.affects(pods.requests) for pods in pod_sets)):
            return None
        self.meters.append(devices)
        return devices

    def labelled(self, kind: PodKind) -> Iterator[NodeFilter]:
        """A node needs the label of every rule but an anti-affinity."""
        for rule in kind.rules:
            if rule.kind is not RuleKind.ANTI_AFFINITY and rule.topology_key != HOSTNAME:
                passing = self.snapshot.fleet.has_label(rule.topology_key)
                yield NodeFilter(f"without the label of its {describe(rule)}", passing)

    def attracted(self, kind: PodKind, capacity: Capacity) -> Mask | None:
        """The nodes where pods that stay meet its affinity; None if there is no such pod at all."""
        row = capacity.row(kind.attracting)
        if not (known := self._attracted.get(kind)) or known[0] is not row:
            known = self._attracted[kind] = row, self._near(kind, row < _ANY_NUMBER)
        return known[1]

    def _near(self, kind: PodKind, there: Mask) -> Mask | None:
        if not there.any():
            return None
        fleet = self.snapshot.fleet
        mask, exist = fleet.present(), False
        for rule in kind.affinity:
            domains = fleet.domains(rule.topology_key)
            holds_one = np.zeros(int(domains.max(initial=0)) + 1, np.bool_)
            holds_one[domains[there]], holds_one[0] = True, False
            mask, exist = mask & holds_one[domains], exist or bool(holds_one.any())
        return mask if exist else None

    def drawn_to(self, kind: PodKind, capacity: Capacity) -> Mask | None:
        """The nodes that its affinity to other pods leaves it; None if it leaves them all."""
        if not kind.follows_others:
            return None
        if (mask := self.attracted(kind, capacity)) is None and not self._starts_one(kind):
            return np.zeros(capacity.size, np.bool_)
        return mask

    def depended_on(self) -> set[str]:
        """The workloads that its affinity needs, where none of its own pods could stand in."""
        needy = (kind for kind in self.kinds if kind.follows_others and not self._starts_one(kind))
        owners = {
            o for kind in needy for o in self.snapshot.neighbours.owners(Matching(kind.affinity))
        }
        return {name for owner in owners for name in self.snapshot.workloads_named(owner)}

    def kept_away(self, capacity: Capacity) -> Load:
        """Where its affinity holds only since every match is gone: a load that spares none."""
        load = {}
        for kind in self.kinds:
            if kind.follows_others and self.attracted(kind, capacity) is None:
                were = self.snapshot.projected.row(kind.attracting) < _ANY_NUMBER
                nodes = (were & self.snapshot.fleet.present()).nonzero()[0]
                load[kind.attracting] = nodes, np.full(len(nodes), _ANY_NUMBER)
        return load

    def _starts_one(self, kind: PodKind) -> bool:
        return Matching(kind.affinity)(kind.traits)

    def unmet_affinity(self, placed: Mapping[PodKind, Ints], capacity: Capacity) -> PodRule | None:
        """An affinity that would not hold for pods on these nodes, in whatever order they came."""
        fleet, waiting, first = self.snapshot.fleet, list[PodKind](), list[PodKind]()
        for kind in placed:
            mask = self.attracted(kind, capacity) if kind.affinity else None
            if kind.affinity and (mask is None or not mask[placed[kind]].all()):
                waiting.append(kind)
                first += [kind] if mask is None and self._starts_one(kind) else []

        def is_beside(kind: PodKind, nodes: Ints) -> bool:
            columns = (fleet.domains(rule.topology_key) for rule in kind.affinity)
            return all(
                {*each[placed[kind]].tolist()} <= {*each[nodes].tolist()} for each in columns
            )

        def is_met(kind: PodKind) -> bool:
            mates = self._matched(*kind.affinity).intersection(placed).difference(waiting)
            if mates:
                return is_beside(kind, np.concatenate([placed[mate] for mate in mates]))
            return kind in first and is_beside(kind, placed[kind][:1])

        while met := next(filter(is_met, waiting), None):
            waiting.remove(met)
        return waiting[0].affinity[0] if waiting else None

    def filters(self, kind: PodKind) -> Iterator[NodeFilter]:
        """The nodes that other pods close to the kind now, with those pods named."""
        snapshot = self.snapshot
        yield from self.labelled(kind)
        for rule, term in kind.in_the_way:
            meter, closed = PodMeter(snapshot, "", [term]), np.zeros(len(snapshot.fleet.nodes))
            for state in (STAYING, LEAVING, HELD):
                closed += 0 if (row := meter.closed_by(term, state)) is None else row
            who = listed(sorted(set(snapshot.neighbours.owners(term.test, term.own))))
            theirs = is_port(rule) or isinstance(term.test, Carrying)
            why = (
                f"the {describe(rule)} of {who}"
                if theirs
                else f"its {describe(rule)} against {who}"
            )
            yield NodeFilter(f"ruled out by {why}", closed == 0)

    def attraction(self, kind: PodKind) -> Iterator[NodeFilter]:
        """Likewise, the nodes that are too far from the pods that it must be with."""
        if (mask := self.drawn_to(kind, self.snapshot.projected)) is not None:
            who = listed(sorted(set(self.snapshot.neighbours.owners(Matching(kind.affinity)))))
            near = f"to {who}" if who else "to pods of which none runs"
            yield NodeFilter(f"ruled out by its {describe(kind.affinity[0])} {near}", mask)

    def coupling(self) -> list[PodRule]:
        """The rules that only a search pod by pod can honour."""
        return [*(clash.rule for clash in self.clashes), *(spread.rule for spread in self.spreads)]

    def among_its_own(self) -> list[str]:
        """The rules by which its own pods bear on each other, for a message."""
        tied = [
            r
            for tie in self.ties
            for kind in self.kinds
            if kind in tie.kinds
            for r in kind.affinity
        ]
        return list(dict.fromkeys(map(describe, (*self.coupling(), *self.one_to_a_node, *tied))))


def _identity(pods: PodSet) -> object:
    return pods.labels, pods.rules, pods.host_ports, pods.devices, pods.rules and pods.filters


def _spread_filters(snapshot: Snapshot, rule: PodRule, filters: Filters) -> Iterator[NodeFilter]:
    if not rule.ignores_node_affinity:
        yield from NodeLabels().compile(snapshot.fleet, filters, ())
    if rule.honors_taints:
        yield from Taints().compile(snapshot.fleet, filters, ())
