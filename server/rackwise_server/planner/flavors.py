"""The ways to charge a gang to its queue: a flavor for each of its pod sets' resource groups."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct

from ..constraints.node_filters import TOLERATION_HINT, refused_label
from ..model.objects import Flavor, ResourceGroup
from ..model.reasons import Code, Reason
from ..model.selectors import untolerated
from ..model.values import EMPTY, PODS, Charges, FlavorResource, FrozenMap, add_into, charges_of
from ..placement.budget import Budget
from ..placement.demand import Counts, Demand, PodBatch
from ..placement.layout import (
    ANY_NODE,
    BEST_FIT,
    FlavorAssignment,
    PlacementOptions,
    has_levels,
    trees_for,
)
from ..placement.place import Request
from ..quota.tree import QueueNode
from ..quota.usage import metered
from ..state.snapshot import Snapshot


class FlavorGroup(Struct, frozen=True):
    """Some resources of some batches, which must all come from one of these flavors."""

    batches: list[int]
    resources: tuple[str, ...]
    flavors: list[str]


Picks = Sequence[tuple[FlavorGroup, str]]


class FlavorAssigner:
    """Turns a demand into requests, one for each choice of flavors that its pods can use."""

    def __init__(self, snapshot: Snapshot, demand: Demand, options: PlacementOptions = BEST_FIT):
        self.snapshot, self.demand, self._options = snapshot, demand, options
        self.queue = snapshot.queue_of(demand.gang)
        self.groups: list[FlavorGroup] = []
        self._refusals: dict[int, Reason] = {}
        """For each batch that no flavor will take, why."""
        self._made: dict[object, Sequence[Request | Reason]] = {}
        self._sharing: dict[object, list[int]] = {}
        """The batches of each pod set, or group of pod sets, since those share their flavors."""
        if self.queue:
            for index, batch in enumerate(demand.batches):
                key = batch.pod_set.group or (batch.pod_set.name,)
                self._sharing.setdefault(key, []).append(index)
            for indexes in self._sharing.values():
                self._add_groups(self.queue, indexes)

    def _add_groups(self, queue: QueueNode, indexes: list[int]) -> None:
        batches = self.demand.batches
        covered = {resource for group in queue.groups for resource in group.resources}
        for index in () if queue.spec.divided else indexes:
            asked = batches[index].pod_set.requests
            if uncovered := [r for r in asked if r not in covered and queue.is_metered(("", r))]:
                message = f"queue {queue.name} has no quota for {uncovered[0]}; add some"
                self._refusals[index] = Reason(Code.EXCEEDS_QUOTA, message)
        for group in queue.groups:
            if not (users := [i for i in indexes if resources_used(batches[i], group.resources)]):
                continue
            names = self._running_flavor(users, group) or self._by_topology(users, group)
            pods, alone = [batches[index] for index in users], len(queue.groups) == 1
            faults = {name: f for name in names if name and (f := self._fault(name, pods, alone))}
            usable = [name for name in names if name not in faults]
            self.groups.append(FlavorGroup(users, group.resources, usable))
            if not usable:
                why = "; ".join([f"{name} {fault.message}" for name, fault in faults.items()][:4])
                codes = {fault.code for fault in faults.values()}
                code = codes.pop() if len(codes) == 1 else Code.NO_FLAVOR
                reason = Reason(code, f"no flavor of queue {queue.name} suits it: {why}")
                self._refusals.update(dict.fromkeys(users, reason))

    def _by_topology(self, users: list[int], group: ResourceGroup) -> Sequence[str]:
        """Where some flavors have a Topology and some do not, only the kind that it asks for."""
        if len(group.flavors) == 1:
            return group.flavors
        aware = self.demand.gang.spec.topology.unconstrained or any(
            b.levels or b.pod_set.topology.unconstrained or b.pod_set.group_topology.unconstrained
            for b in map(self.demand.batches.__getitem__, users)
        )
        flavors = filter(None, map(self.snapshot.flavor, group.flavors))
        return [f.name for f in flavors if bool(f.topology) == aware] or group.flavors

    def _running_flavor(self, users: list[int], group: ResourceGroup) -> list[str]:
        """A gang grows in the flavor that it runs in."""
        names = {self.demand.batches[index].pod_set.name for index in users}
        for a in self.demand.gang.allocations:
            if a.pod_set in names and not a.leaving:
                return [a.flavors[r] for r in group.resources if r in a.flavors][:1]
        return []

    def _fault(self, name: str, batches: list[PodBatch], sole_group: bool) -> Reason | None:
        """Why these pods cannot use the flavor, if they cannot."""
        if (flavor := self.snapshot.flavor(name)) is None:
            return Reason(Code.NO_FLAVOR, "does not exist")
        if (allowed := self.demand.gang.spec.flavors) and name not in allowed:
            return Reason(Code.NO_FLAVOR, "is not one that it may take")
        if self.queue and (rule := self.queue.spec.unsupported.get(name)):
            return Reason(Code.UNSUPPORTED_CONSTRAINT, f"has {rule}, which Rackwise cannot honour")
        tree = self.snapshot.forest.trees.get(flavor.topology)
        if flavor.topology and tree is None:
            message = f"names the Topology {flavor.topology}, which does not exist"
            return Reason(Code.NO_FLAVOR, message)
        for batch in batches:
            filters, levels = batch.pod_set.filters, batch.levels
            if taint := untolerated(flavor.taints, filters.tolerations + flavor.tolerations):
                hint = TOLERATION_HINT if taint.key in batch.pod_set.requests else ""
                return Reason(Code.NO_FLAVOR, f"is tainted with {taint.key}{hint}")
            if key := refused_label(flavor.node_labels, filters):
                why = filters.affinity_note or "its node selector or affinity"
                message = f"has {key}={flavor.node_labels[key]}, which is ruled out by {why}"
                return Reason(Code.NO_FLAVOR, message)
            if levels and tree is None and sole_group:
                return Reason(Code.UNKNOWN_LEVEL, f"has no Topology, so no level {levels[0]}")
            if tree and (missing := [level for level in levels if not has_levels(tree, [level])]):
                known = ", ".join(tree.level_names())
                return Reason(Code.UNKNOWN_LEVEL, f"has no level {missing[0]}, only {known}")
        return None

    def refusal(self, counts: Counts) -> Reason | None:
        """Why no flavor will take some of these pods, if none will."""
        return next((reason for index, reason in self._refusals.items() if counts[index]), None)

    def requests(
        self,
        counts: Counts,
        budget: Budget,
        allows: Callable[[Charges], bool] = lambda charges: True,
        least_borrowing: bool = False,
    ) -> Iterator[Request | Reason]:
        """For each allowed choice in the queue's order, its requests, or why it has no tree."""
        if self._refusals and self.refusal(counts):
            return
        groups = [group for group in self.groups if any(counts[index] for index in group.batches)]
        sole = [group.flavors[0] for group in groups if len(group.flavors) == 1]
        choices: Iterable[list[str]] = [sole]
        if len(sole) < len(groups):
            choices = self._choices(groups, counts, budget, allows, least_borrowing)
        for picked in choices:
            if (made := self._made.get(key := (*counts, *picked))) is None:
                made = self._made[key] = self.requests_in(counts, list(zip(groups, picked)))
            for request in made:
                if isinstance(request, Reason) or allows(request.charges):
                    yield request

    def _choices(
        self,
        groups: list[FlavorGroup],
        counts: Counts,
        budget: Budget,
        allows: Callable[[Charges], bool],
        least_borrowing: bool,
    ) -> Iterator[list[str]]:
        """A flavor for each group, depth first. What `allows` refuses, it would with more added."""
        stack: list[tuple[list[str], Charges]] = [([], EMPTY)]
        for _ in budget.capped(iter(stack.__len__, 0), budget.FLAVOR_BRANCHES):
            picked, charges = stack.pop()
            if len(picked) == len(groups):
                yield picked
                continue
            group, options = groups[len(picked)], list[tuple[int, int, list[str], Charges]]()
            for flavor in group.flavors:
                total, own, level = dict(charges), self._charges(group, flavor, counts), 0
                add_into(total, own)
                if allows(total):
                    if least_borrowing and self.queue:
                        usage = self.snapshot.projected.quota
                        level = usage.borrowing_level(self.queue, {k: total[k] for k in own})
                    options.append((level, len(options), [*picked, flavor], total))
            stack += [(path, total) for _, _, path, total in sorted(options, reverse=True)]

    def _charges(self, group: FlavorGroup, flavor: str, counts: Counts) -> Charges:
        charges: dict[FlavorResource, int] = {}
        for index in group.batches:
            each = {**self.demand.batches[index].pod_set.requests, PODS: 1}
            own = {(flavor, r): each[r] for r in group.resources if r in each}
            add_into(charges, own, counts[index])
        return charges

    def requests_in(self, counts: Counts, picks: Picks) -> Sequence[Request | Reason]:
        """A request for each way to give the pods trees. Empty if a level gets no Topology."""
        snapshot, demand, batches = self.snapshot, self.demand, self.demand.batches
        assigned, charges = [ANY_NODE] * len(batches), EMPTY
        if self.queue:
            if not (assigned := self._assigned(counts, picks)):
                return ()
            pods = (
                (b.pod_set.requests, a.charged, n) for b, a, n in zip(batches, assigned, counts)
            )
            charges = FrozenMap(metered(self.queue, charges_of(pods)))
        if isinstance(ways := trees_for(snapshot, demand, assigned), Reason):
            return [ways]
        return [
            Request(snapshot, demand, counts, assigned, t, charges, self._options) for t in ways
        ]

    def _assigned(self, counts: Counts, picks: Picks) -> list[FlavorAssignment]:
        batches = self.demand.batches
        charged: list[dict[str, str]] = [{} for _ in batches]
        flavors: list[tuple[Flavor, ...]] = [() for _ in batches]
        for group, name in picks:
            if name and (flavor := self.snapshot.flavor(name)):
                for index in group.batches:
                    charged[index] |= dict.fromkeys(
                        resources_used(batches[index], group.resources), name
                    )
                    flavors[index] += (flavor,)
        for mates in self._sharing.values():
            for index in mates:
                if counts[index] and not any(flavor.topology for flavor in flavors[index]):
                    of_mates = [flavor for mate in mates for flavor in flavors[mate]]
                    inherited = self._inherited_topology(batches[index], of_mates)
                    if flavors[index] and batches[index].levels and not inherited:
                        return []
                    flavors[index] += inherited
        return [FlavorAssignment(FrozenMap(names), own) for names, own in zip(charged, flavors)]

    def _inherited_topology(self, batch: PodBatch, of_mates: list[Flavor]) -> tuple[Flavor, ...]:
        """A pod set whose own flavors have no Topology takes its group's, or else its queue's."""
        if not of_mates and batch.levels and self.queue:
            names = (name for group in self.queue.groups for name in group.flavors)
            of_mates = list(filter(None, map(self.snapshot.flavor, names)))
        return tuple([flavor for flavor in of_mates if flavor.topology][:1])


def resources_used(batch: PodBatch, resources: Sequence[str]) -> list[str]:
    return [r for r in resources if r == PODS or r in batch.pod_set.requests]
