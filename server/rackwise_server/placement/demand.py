"""What a gang still needs placed, in terms that do not yet depend on a tree or a flavor.

Like pods form a batch. Topology groups nest, and each binds the batches below it to one domain.
Count ranges say in what steps the batches may be cut down when not all the pods fit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import count as count_from
from itertools import groupby, pairwise

from msgspec import Struct
from msgspec.structs import replace

from ..constraints.pod_rules import GangRules
from ..model.objects import ANYWHERE, Level, Pod, PodSet, Slice, SubGroupPolicy, TopologyRequest
from ..model.pod_rules import RuleKind
from ..model.selectors import selects
from ..model.values import EMPTY, Labels
from ..state.allocation import Allocation, joined, ranks_of
from ..state.gang import Gang, with_allocations

Counts = Sequence[int]
"""How many pods of each batch to place."""


class PodBatch(Struct):
    """Waiting pods with the same requests, filters and topology."""

    pod_set: PodSet
    ranks: Sequence[int]
    pods: tuple[str, ...] = ()
    slices: tuple[Slice, ...] = ()
    levels: tuple[Level, ...] = ()
    """Every level that binds it, or that it wishes for."""


class TopologyGroup(Struct):
    """Pods that one topology request binds: batches, by index, and inner groups."""

    topology: TopologyRequest
    anchors: Sequence[str]
    """The nodes of the running pods that it also binds."""
    members: list[TopologyGroup | int] = []
    optional: bool = False
    """Its level is required of a first try, but not of a last."""

    def batches(self) -> Iterator[int]:
        for member in self.members:
            yield from member.batches() if isinstance(member, TopologyGroup) else (member,)


class CountRange(Struct):
    """How many pods some batches may get. They are filled in order."""

    batches: Sequence[int]
    totals: Sequence[int]
    """Over all the batches, from 0 up."""
    policy: SubGroupPolicy | None = None
    groups: int = 1
    """With a policy, each step makes one of its sub-groups whole, up to so many."""


class Demand(Struct):
    """All of a gang's pods that are to be placed. Only `make_demand` writes to it."""

    gang: Gang
    root: TopologyGroup
    batches: list[PodBatch] = []
    count_ranges: list[CountRange] = []
    whole_groups: dict[str, int] = {}
    unsupported: list[str] = []
    rules: GangRules | None = None
    """Set if any pod rule or shared device bears on it. See `with_rules.py`."""

    def full(self) -> list[int]:
        return [len(batch.ranks) for batch in self.batches]

    def is_met(self) -> bool:
        """Whether it runs with its minimum already."""
        return bool(self.gang.members()) and self.lacks([0] * len(self.batches)) is None

    def is_whole(self, counts: Counts) -> bool:
        """Whether these counts split no slice and no sub-group."""
        return all(sum(counts[i] for i in r.batches) in r.totals for r in self.count_ranges)

    def lacks(self, counts: Counts) -> str | None:
        """The minimum that these new pods would leave unmet, if there is one."""
        gang, members = self.gang, self.gang.members()
        for batch, count in zip(self.batches, counts):
            members[batch.pod_set.name] = members.get(batch.pod_set.name, 0) + count
        if (total := sum(members.values())) < (minimum := gang.minimum()):
            return f"it has {total} of the {minimum} pods that it needs to start"
        for name, minimum in gang.set_minimums().items():
            if (total := members.get(name, 0)) < minimum:
                return f"pod set {name} has {total} of the {minimum} pods that it needs"
        for policy in gang.spec.sub_groups:
            whole = self.whole_groups.get(policy.name, 0)
            for allowed in self.count_ranges:
                if allowed.policy is policy:
                    pods = sum(counts[index] for index in allowed.batches)
                    whole += min(pods // allowed.totals[1], allowed.groups)
            if whole < policy.min_count:
                needed = f"{policy.min_count} whole sub-groups of {policy.name}"
                return f"it has {whole} of the {needed} that it needs"
        return None


def make_demand(
    gang: Gang, failed: Collection[str] = (), labels_of: Callable[[Pod], Labels] | None = None
) -> Demand:
    """The demand of its waiting pods; or, given `failed` nodes, of just its pods on those.

    With `labels_of`, pods for which it gives different labels are in different batches.
    """
    placed, lost = placed_ranks(gang), None
    if failed:
        lost = {
            name: [r for r, n in sorted(on.items()) if n in failed] for name, on in placed.items()
        }
        replacements = [] if gang.spec.pod_sets else _replacements(gang, failed)
        kept = [allocation for allocation in gang.allocations if allocation.node not in failed]
        gang = with_allocations(replace(gang, unplaced=replacements), kept)
        for name, ranks in lost.items():
            for rank in ranks:
                del placed[name][rank]
    anchors = [a.node for a in gang.allocations if a.node and not a.leaving]
    demand = Demand(gang, TopologyGroup(gang.spec.topology, anchors))
    builder = _Builder(demand, placed)
    if gang.spec.pod_sets:
        builder.add_pod_sets(lost)
    else:
        builder.add_pods(labels_of or (lambda _: EMPTY))
    _note_levels(demand, demand.root, ())
    return demand


def _replacements(gang: Gang, failed: Collection[str]) -> list[Pod]:
    """A pod to place for each that is lost. A bound pod cannot move, so its successor has no name.

    Where the pod is already gone there is none, unless another pod of its set shows its filters.
    """
    siblings = {} if gang.spec.sub_groups else {gang.set_of(pod): pod for pod in gang.pods}
    pods = []
    for a, own in _occupants(gang):
        if a.node in failed and (pod := own or siblings.get(a.pod_set)):
            name = pod.name if pod.name == a.meant_for and not pod.node else ""
            rank = a.ranks[0] if a.ranks else pod.rank
            pods.append(replace(pod, name=name, node="", rank=rank, requests=a.requests))
    return pods


def _occupants(gang: Gang) -> Iterator[tuple[Allocation, Pod | None]]:
    """Each allocation that stays, with its pod, or else with the pod that last had its rank."""
    by_name = {pod.name: pod for pod in gang.pods}
    by_rank = {(gang.set_of(pod), pod.rank): pod for pod in gang.pods if pod.node}
    for a in gang.allocations:
        if not a.leaving:
            former = by_rank.get((a.pod_set, a.ranks[0])) if a.ranks else None
            yield a, a.pod or by_name.get(a.meant_for) or former


class _Builder:
    """Sorts a gang's waiting pods into the batches, groups and count ranges of its Demand."""

    def __init__(self, demand: Demand, placed: Mapping[str, dict[int, str]]) -> None:
        self.demand, self.gang = demand, demand.gang
        self.groups: dict[object, TopologyGroup] = {}
        self.placed = placed

    def add_pod_sets(self, only: Mapping[str, list[int]] | None) -> None:
        for pod_set in self.gang.spec.pod_sets:
            ranks: Sequence[int] = range(pod_set.count)
            if only is not None:
                ranks = only.get(pod_set.name, ())
            elif taken := self.placed.get(pod_set.name):
                ranks = [rank for rank in ranks if rank not in taken]
                ranks = ranks[: max(0, pod_set.count - len(taken))]
            if ranks:
                self.demand.unsupported += pod_set.unsupported
                self._add_run(self._group_for(pod_set), pod_set, ranks, {})

    def add_pods(self, labels_of: Callable[[Pod], Labels]) -> None:
        gang = self.gang
        runs: dict[object, dict[PodSet, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        taken = {name: set(ranks) for name, ranks in self.placed.items()}
        shapes: dict[object, PodSet] = {}
        ranked = _ranked(gang, gang.unplaced, taken)
        for pod, rank in sorted(ranked, key=lambda entry: (-entry[0].priority, entry[1])):
            labels = labels_of(pod)
            if (key := (id(pod.template), pod.requests, pod.pod_set, id(labels))) not in shapes:
                template, name = pod.template or PodSet(), gang.set_of(pod)
                shapes[key] = replace(template, name=name, requests=pod.requests, labels=labels)
                self.demand.unsupported += template.unsupported
            runs[sub_group_of(gang, pod)][shapes[key]][rank] = pod.name
        for pod_set, pods in runs.pop(None, {}).items():
            self._add_run(self._group_for(pod_set), pod_set, list(pods), pods)
        if gang.spec.sub_groups:
            self._add_sub_groups(runs)

    def _add_sub_groups(self, runs: Mapping[object, dict[PodSet, dict[int, str]]]) -> None:
        demand, running = self.demand, running_sub_groups(self.gang)
        alike: dict[tuple[SubGroupPolicy, PodSet], dict[int, str]] = defaultdict(dict)
        for (policy, _), nodes in running.items():
            whole = len(nodes) >= policy.size
            demand.whole_groups[policy.name] = demand.whole_groups.get(policy.name, 0) + whole
        for key, shapes in runs.items():
            assert isinstance(key, tuple)
            policy, anchors = key[0], running.get(key, [])
            if any(s.slices or s.group or s.topology != ANYWHERE for s in shapes):
                demand.unsupported.append("a pod's own topology request inside a sub-group")
            size, least = sum(map(len, shapes.values())), policy.size - len(anchors)
            if size < least:
                continue
            if len(shapes) == 1 and size == policy.size and not anchors:
                [(pod_set, pods)] = shapes.items()
                alike[policy, pod_set].update(pods)
                continue
            group = TopologyGroup(policy.topology, anchors)
            demand.root.members.append(group)
            batches = [
                self._add_batch(group, s, list(pods), pods, ()) for s, pods in shapes.items()
            ]
            totals = [0, *range(max(least, 1), size + 1)]
            demand.count_ranges.append(CountRange(batches, totals, policy if least > 0 else None))
        # Sub-groups that are all alike are slices, which are placed exactly and in bulk.
        for (policy, pod_set), pods in alike.items():
            slices = (Slice(policy.size, policy.topology),)
            batch = self._add_batch(demand.root, pod_set, list(pods), pods, slices)
            steps = range(0, len(pods) + 1, policy.size)
            demand.count_ranges.append(CountRange([batch], steps, policy, len(steps) - 1))

    def _group_for(self, pod_set: PodSet) -> TopologyGroup:
        parent = self.demand.root
        if pod_set.group:
            mates = [s for s in pod_sets_of(self.gang) if s.group == pod_set.group]
            for topology in dict.fromkeys(s.group_topology for s in mates):
                parent = self._nested(parent, pod_set.group, topology, [s.name for s in mates])
        if pod_set.topology.required or pod_set.topology.preferred:
            parent = self._nested(parent, (pod_set.name,), pod_set.topology, [pod_set.name])
        return parent

    def _nested(
        self, parent: TopologyGroup, key: object, topology: TopologyRequest, sets: list[str]
    ) -> TopologyGroup:
        if (group := self.groups.get((key, topology))) is None:
            anchors = [node for name in sets for node in self.placed.get(name, {}).values() if node]
            group = self.groups[key, topology] = TopologyGroup(topology, anchors)
            parent.members.append(group)
        return group

    def _add_run(
        self, group: TopologyGroup, pod_set: PodSet, ranks: Sequence[int], pods: Mapping[int, str]
    ) -> None:
        if pod_set.rules:
            pod_set = self._with_exclusive_slices(pod_set)
        if not pod_set.slices:
            batch = self._add_batch(group, pod_set, ranks, pods, ())
            self.demand.count_ranges.append(CountRange([batch], range(len(ranks) + 1)))
            return
        for member in self._add_slices(group, pod_set, sorted(ranks), pods, pod_set.slices):
            batches = list(member.batches()) if isinstance(member, TopologyGroup) else [member]
            size = sum(len(self.demand.batches[batch].ranks) for batch in batches)
            step = size if isinstance(member, TopologyGroup) else pod_set.slices[0].size
            self.demand.count_ranges.append(CountRange(batches, range(0, size + 1, step)))

    def _with_exclusive_slices(self, pod_set: PodSet) -> PodSet:
        """Each run of ranks that has a domain of its own is a slice."""
        own = (
            Slice(rule.size, TopologyRequest(Level(rule.topology_key, implied=True)))
            for rule in pod_set.rules
            if rule.kind is RuleKind.EXCLUSIVE and rule.size
        )
        slices = sorted((*own, *pod_set.slices), key=lambda layer: -layer.size)
        if any(outer.size % inner.size for outer, inner in pairwise(slices)):
            self.demand.unsupported.append("an exclusive topology that would split its slices")
            return pod_set
        return replace(pod_set, slices=tuple(slices))

    def _add_slices(
        self,
        group: TopologyGroup,
        pod_set: PodSet,
        ranks: Sequence[int],
        pods: Mapping[int, str],
        slices: tuple[Slice, ...],
    ) -> list[TopologyGroup | int]:
        """Whole slices make one batch. A short one gets a group, beside its running pods if any."""
        if not slices:
            return [self._add_batch(group, pod_set, ranks, pods, ())]
        size, placed = slices[0].size, self.placed.get(pod_set.name, {})
        whole: list[int] = []
        added: list[TopologyGroup | int] = []
        for index, members in groupby(ranks, lambda rank: rank // size):
            if len(run := list(members)) == size:
                whole += run
                continue
            mates = (placed.get(rank) for rank in range(index * size, (index + 1) * size))
            inner = TopologyGroup(slices[0].topology, list(filter(None, mates)) if placed else [])
            self._add_slices(inner, pod_set, run, pods, slices[1:])
            group.members.append(inner)
            added.append(inner)
        return [self._add_batch(group, pod_set, whole, pods, slices), *added] if whole else added

    def _add_batch(
        self,
        group: TopologyGroup,
        pod_set: PodSet,
        ranks: Sequence[int],
        pods: Mapping[int, str],
        slices: tuple[Slice, ...],
    ) -> int:
        names = tuple(pods[rank] for rank in ranks) if pods else ()
        group.members.append(len(self.demand.batches))
        self.demand.batches.append(PodBatch(pod_set, ranks, names, slices))
        return len(self.demand.batches) - 1


def pod_sets_of(gang: Gang) -> Sequence[PodSet]:
    """Its pod sets; where pods make those up, their templates."""
    if gang.spec.pod_sets:
        return gang.spec.pod_sets
    pods = (*gang.pods, *gang.unplaced)
    templates = {(gang.set_of(pod), pod.template): None for pod in pods if pod.template}
    return [replace(template, name=name) for name, template in templates]


def sub_group_of(gang: Gang, pod: Pod) -> tuple[SubGroupPolicy, tuple[str, ...]] | None:
    for policy in gang.spec.sub_groups:
        if selects(policy.selector, pod.labels) and all(k in pod.labels for k in policy.label_keys):
            return policy, tuple(pod.labels[key] for key in policy.label_keys)
    return None


def running_sub_groups(gang: Gang) -> dict[tuple[SubGroupPolicy, tuple[str, ...]], list[str]]:
    """The node of each placed pod, by sub-group."""
    nodes = defaultdict(list)
    for a, pod in _occupants(gang):
        if pod and (key := sub_group_of(gang, pod)):
            nodes[key].append(a.node)
    return nodes


def placed_ranks(gang: Gang) -> dict[str, dict[int, str]]:
    """For each pod set, the node of each rank that is not to be placed; "" if it has none."""
    placed: dict[str, dict[int, str]] = defaultdict(dict)
    if admission := gang.standing.admission:
        for name, ranks in admission.finished.items():
            placed[name] = dict.fromkeys(ranks, "")
    for a in ranked_allocations(gang) if gang.allocations else ():
        placed[a.pod_set].update(dict.fromkeys(a.ranks, "" if a.leaving else a.node))
    return placed


def ranked_allocations(gang: Gang) -> list[Allocation]:
    """Its allocations that have ranks, and then its other bound pods, each given a free rank."""
    found = [a for a in gang.allocations if a.ranks]
    unranked = {a.pod: a for a in gang.staying() if a.pod and not a.ranks}
    if unranked:
        finished = admission.finished if (admission := gang.standing.admission) else EMPTY
        taken = {name: set(ranks) for name, ranks in joined(finished, ranks_of(found)).items()}
        found += (replace(unranked[p], ranks=(n,)) for p, n in _ranked(gang, [*unranked], taken))
    return found


def _ranked(
    gang: Gang, pods: Sequence[Pod], taken: dict[str, set[int]]
) -> Iterator[tuple[Pod, int]]:
    """Gives each pod its own rank if that is free, and the others the lowest that are left."""
    others = []
    for pod in pods:
        ranks = taken.setdefault(gang.set_of(pod), set())
        if pod.rank is None or pod.rank in ranks:
            others.append(pod)
        else:
            ranks.add(pod.rank)
            yield pod, pod.rank
    numbers: dict[str, Iterator[int]] = defaultdict(count_from)
    for pod in others:
        name = gang.set_of(pod)
        yield pod, next(rank for rank in numbers[name] if rank not in taken[name])


def _note_levels(demand: Demand, group: TopologyGroup, above: tuple[Level, ...]) -> None:
    above += _levels(group.topology)
    for member in group.members:
        if isinstance(member, TopologyGroup):
            _note_levels(demand, member, above)
        else:
            batch = demand.batches[member]
            batch.levels = above
            for layer in batch.slices:
                batch.levels += _levels(layer.topology)


def _levels(topology: TopologyRequest) -> tuple[Level, ...]:
    required = () if not (level := topology.required) or level.implied else (level,)
    return (*required, topology.preferred) if topology.preferred else required
