"""The ways a gang can be charged: for each group of pod sets and of resources, one flavor."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..model.objects import Filters, Flavor, ResourceGroup
from ..model.reasons import Code, Reason
from ..model.selectors import untolerated
from ..model.values import (
    EMPTY,
    PODS,
    Charges,
    FlavorResource,
    FrozenMap,
    Labels,
    add_into,
    charges_of,
)
from ..placement.demand import Counts, Demand, PodBatch
from ..placement.layout import ANY_NODE, FlavorAssignment, has_levels
from ..placement.tree_view import Budget
from ..quota.tree import QueueNode
from ..quota.usage import QuotaUsage, metered
from ..state.snapshot import Snapshot

_MOST_STEPS = 2000


@dataclass(slots=True)
class FlavorGroup:
    """Some resources of some parts, which must all come from one flavor."""

    parts: list[int]
    resources: tuple[str, ...]
    flavors: list[str]


@dataclass(slots=True, eq=False)
class Choice:
    sources: Sequence[FlavorAssignment]
    charges: Charges


class FlavorAssigner:
    def __init__(self, snapshot: Snapshot, ask: Demand) -> None:
        self._snapshot, self._ask = snapshot, ask
        self.account = snapshot.account(ask.gang)
        self.slots: list[FlavorGroup] = []
        self.refusals: dict[int, Reason] = {}
        """For each part that no flavor will take, why."""
        self._made: dict[object, Choice | None] = {}
        self._units: dict[object, list[int]] = {}
        if self.account:
            for index, part in enumerate(ask.parts):
                self._units.setdefault(part.pod_set.group or (part.pod_set.name,), []).append(index)
            for parts in self._units.values():
                self._add_slots(self.account, parts)

    def _add_slots(self, account: QueueNode, unit: list[int]) -> None:
        parts = self._ask.parts
        covered = {resource for group in account.groups for resource in group.resources}
        for index in () if account.queue.divided else unit:
            if uncovered := [r for r in parts[index].pod_set.requests if r not in covered]:
                message = f"queue {account.name} has no quota for {uncovered[0]}; add some"
                self.refusals[index] = Reason(Code.EXCEEDS_QUOTA, message)
        for group in account.groups:
            users = [
                index
                for index in unit
                if any(r == PODS or r in parts[index].pod_set.requests for r in group.resources)
            ]
            if not users:
                continue
            faults = {
                name: self._fault(name, [parts[index] for index in users], len(account.groups) == 1)
                for name in self._kept_flavor(users, group.resources) or self._suited(group, users)
            }
            self.slots.append(
                FlavorGroup(users, group.resources, [n for n in faults if not faults[n]])
            )
            if all(faults.values()):
                why = "; ".join(f"{name} {f.message}" for name, f in list(faults.items())[:4] if f)
                message = f"no flavor of queue {account.name} suits it: {why}"
                unknown = all(f and f.code is Code.UNKNOWN_LEVEL for f in faults.values())
                reason = Reason(Code.UNKNOWN_LEVEL if unknown else Code.NO_FLAVOR, message)
                self.refusals.update(dict.fromkeys(users, reason))

    def _suited(self, group: ResourceGroup, users: list[int]) -> Sequence[str]:
        """Where some flavors have a Topology and some do not, only the kind that it asks for."""
        if len(group.flavors) == 1:
            return group.flavors
        aware = self._ask.gang.spec.topology.unconstrained or any(
            part.levels
            or part.pod_set.topology.unconstrained
            or part.pod_set.group_topology.unconstrained
            for part in map(self._ask.parts.__getitem__, users)
        )
        flavors = filter(None, map(self._snapshot.flavor, group.flavors))
        return [
            flavor.name for flavor in flavors if bool(flavor.topology) == aware
        ] or group.flavors

    def _kept_flavor(self, users: list[int], resources: tuple[str, ...]) -> list[str]:
        """A gang grows in the flavor that it runs in."""
        if seats := self._ask.gang.seats:
            names = {self._ask.parts[index].pod_set.name for index in users}
            for seat in seats:
                if seat.pod_set in names and not seat.leaving:
                    return [seat.flavors[r] for r in resources if r in seat.flavors][:1]
        return []

    def _fault(self, name: str, parts: list[PodBatch], sole_group: bool) -> Reason | None:
        if not name:
            return None
        if (flavor := self._snapshot.flavor(name)) is None:
            return Reason(Code.NO_FLAVOR, "does not exist")
        tree = self._snapshot.forest.trees.get(flavor.topology)
        if flavor.topology and tree is None:
            return Reason(
                Code.NO_FLAVOR, f"names the Topology {flavor.topology}, which does not exist"
            )
        for part in parts:
            tolerations = part.pod_set.filters.tolerations + flavor.tolerations
            if flavor.taints and (taint := untolerated(flavor.taints, tolerations)):
                return Reason(Code.NO_FLAVOR, f"is tainted with {taint.key}")
            if key := _ruled_out(flavor.node_labels, part.pod_set.filters):
                label = f"{key}={flavor.node_labels[key]}"
                why = part.pod_set.filters.affinity_note or "its node selector or affinity"
                return Reason(Code.NO_FLAVOR, f"has {label}, which is ruled out by {why}")
            if part.levels and tree is None and sole_group:
                return Reason(Code.UNKNOWN_LEVEL, f"has no Topology, so no level {part.levels[0]}")
            if tree and not has_levels(tree, part.levels):
                level = next(level for level in part.levels if not has_levels(tree, [level]))
                known = ", ".join(tree.level_names())
                return Reason(Code.UNKNOWN_LEVEL, f"has no level {level}, only {known}")
        return None

    def refusal(self, counts: Counts) -> Reason | None:
        return next((reason for part, reason in self.refusals.items() if counts[part]), None)

    def choices(
        self,
        counts: Counts,
        effort: Budget,
        allows: Callable[[Charges], bool] | None = None,
        least_borrowing: QuotaUsage | None = None,
    ) -> Iterator[Choice]:
        """In the queue's order. What `allows` refuses, it would refuse with more added."""
        if self.refusals and self.refusal(counts):
            return
        if (account := self.account) is None:
            if (choice := self._choice(counts, (), ())) and (allows is None or allows(EMPTY)):
                yield choice
            return
        slots = [slot for slot in self.slots if any(counts[part] for part in slot.parts)]
        stack: list[tuple[list[str], Charges]] = [([], EMPTY)]
        for _ in effort.capped(iter(stack.__len__, 0), _MOST_STEPS):
            picked, charges = stack.pop()
            if len(picked) == len(slots):
                choice = self._choice(counts, slots, picked)
                if choice and (allows is None or allows(choice.charges)):
                    yield choice
                continue
            slot = slots[len(picked)]
            if len(slot.flavors) == 1 and not any(len(s.flavors) > 1 for s in slots):
                stack.append(([s.flavors[0] for s in slots], EMPTY))
                continue
            options: list[tuple[int, int, list[str], Charges]] = []
            for flavor in slot.flavors:
                total, own = dict(charges), self._charges(slot, flavor, counts)
                add_into(total, own)
                if allows is None or allows(total):
                    level = 0
                    if least_borrowing:
                        level = least_borrowing.borrowing_level(account, {p: total[p] for p in own})
                    options.append((level, len(options), [*picked, flavor], total))
            stack += [(path, total) for _, _, path, total in sorted(options, reverse=True)]

    def _choice(
        self, counts: Counts, slots: Sequence[FlavorGroup], picked: Sequence[str]
    ) -> Choice | None:
        if (key := (*counts, *picked)) not in self._made:
            self._made[key] = self.choice(counts, list(zip(slots, picked)))
        return self._made[key]

    def _charges(self, slot: FlavorGroup, flavor: str, counts: Counts) -> dict[FlavorResource, int]:
        charges: dict[FlavorResource, int] = {}
        for index in slot.parts:
            each = {**self._ask.parts[index].pod_set.requests, PODS: 1}
            add_into(
                charges, {(flavor, r): each[r] for r in slot.resources if r in each}, counts[index]
            )
        return charges

    def choice(self, counts: Counts, picked: Sequence[tuple[FlavorGroup, str]]) -> Choice | None:
        """None if a part that names a level gets no tree from its flavors."""
        parts = self._ask.parts
        if self.account is None:
            return Choice([ANY_NODE] * len(parts), EMPTY)
        charged: list[dict[str, str]] = [{} for _ in parts]
        flavors: list[tuple[Flavor, ...]] = [() for _ in parts]
        for slot, name in picked:
            if name and (flavor := self._snapshot.flavor(name)):
                for index in slot.parts:
                    requests = parts[index].pod_set.requests
                    charged[index].update(
                        {r: name for r in slot.resources if r in requests or r == PODS}
                    )
                    flavors[index] += (flavor,)
        for unit in self._units.values():
            for index in unit:
                if counts[index] and not any(flavor.topology for flavor in flavors[index]):
                    lent = self._lent(parts[index], [f for mate in unit for f in flavors[mate]])
                    if flavors[index] and parts[index].levels and not lent:
                        return None
                    flavors[index] += lent
        sources = [FlavorAssignment(FrozenMap(names), own) for names, own in zip(charged, flavors)]
        seats = ((p.pod_set.requests, s.charged, n) for p, s, n in zip(parts, sources, counts))
        return Choice(sources, metered(self.account, charges_of(seats)))

    def _lent(self, part: PodBatch, of_group: list[Flavor]) -> tuple[Flavor, ...]:
        """A pod set whose own flavors have no tree takes its group's, or else its queue's."""
        if not of_group and part.levels and self.account:
            names = (name for group in self.account.groups for name in group.flavors)
            of_group = list(filter(None, map(self._snapshot.flavor, names)))
        return tuple([flavor for flavor in of_group if flavor.topology][:1])


def _ruled_out(labels: Labels, filters: Filters) -> str | None:
    """A key of the flavor's labels by which the pod refuses every node of the flavor."""
    for key, value in filters.node_selector.items():
        if labels.get(key, value) != value:
            return key
    refused = [
        next((r.key for r in term.labels if r.key in labels and not r.accepts(labels[r.key])), None)
        for term in filters.affinity
    ]
    return refused[0] if refused and all(refused) else None
