"""What a gang still needs placed, in terms that do not yet depend on a tree or a flavor.

Parts are runs of like pods. Rules nest, and bind the parts below them to a domain. Dials say in
what steps the parts may be cut down when not all of them fit.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count as count_from
from itertools import groupby

from ..model.objects import ANYWHERE, Level, Pod, PodSet, Slice, SubGroupPolicy, TopologyRequest
from ..model.selectors import selects
from ..state.gang import Allocation, Gang

Counts = Sequence[int]
"""How many pods of each part to place."""


@dataclass(slots=True)
class PodBatch:
    pod_set: PodSet
    ranks: Sequence[int]
    pods: tuple[str, ...] = ()
    slices: tuple[Slice, ...] = ()
    levels: tuple[Level, ...] = ()
    """Every level that binds it, or that it wishes for."""


@dataclass(slots=True)
class TopologyGroup:
    topology: TopologyRequest
    anchors: Sequence[str]
    """The nodes of the running pods that it also binds."""
    members: list[TopologyGroup | int] = field(default_factory=list)

    def parts(self) -> Iterator[int]:
        for member in self.members:
            yield from member.parts() if isinstance(member, TopologyGroup) else (member,)


@dataclass(slots=True)
class CountRange:
    parts: Sequence[int]
    """Filled in this order."""
    totals: Sequence[int]
    """The numbers of pods that they may get together, from 0 up."""
    policy: SubGroupPolicy | None = None
    """Set if it makes sub-groups of this policy whole:"""
    groups: int = 1
    """one with each step, up to so many."""


@dataclass(slots=True)
class Demand:
    gang: Gang
    root: TopologyGroup
    parts: list[PodBatch] = field(default_factory=list)
    dials: list[CountRange] = field(default_factory=list)
    whole_groups: dict[str, int] = field(default_factory=dict)
    unsupported: list[str] = field(default_factory=list)

    def full(self) -> list[int]:
        return [len(part.ranks) for part in self.parts]

    def is_met(self) -> bool:
        """Whether it runs with its minimum already."""
        return bool(self.gang.members()) and self.lacks([0] * len(self.parts)) is None

    def lacks(self, counts: Counts) -> str | None:
        """The minimum that these new pods would leave unmet, if there is one."""
        gang, members = self.gang, self.gang.members()
        for part, count in zip(self.parts, counts):
            members[part.pod_set.name] = members.get(part.pod_set.name, 0) + count
        if (total := sum(members.values())) < (minimum := gang.minimum()):
            return f"it has {total} of the {minimum} pods that it needs to start"
        for name, minimum in gang.set_minimums().items():
            if (total := members.get(name, 0)) < minimum:
                return f"pod set {name} has {total} of the {minimum} pods that it needs"
        for policy in gang.spec.sub_groups:
            whole = self.whole_groups.get(policy.name, 0)
            for dial in self.dials:
                if dial.policy is policy:
                    pods = sum(counts[index] for index in dial.parts)
                    whole += min(pods // dial.totals[1], dial.groups)
            if whole < policy.min_count:
                needed = f"{policy.min_count} whole sub-groups of {policy.name}"
                return f"it has {whole} of the {needed} that it needs"
        return None


def make_demand(gang: Gang, failed: Collection[str] = ()) -> Demand:
    """For its waiting pods; or, given `failed` nodes, for just the pods that sit on those."""
    seated, lost = seated_ranks(gang), None
    if failed:
        lost = {
            name: [r for r, n in sorted(on.items()) if n in failed] for name, on in seated.items()
        }
        stand_ins = [] if gang.spec.pod_sets else _stand_ins(gang, failed)
        seats = [seat for seat in gang.seats if seat.node not in failed]
        gang = replace(gang, seats=seats, unseated=stand_ins)
        for name, ranks in lost.items():
            for rank in ranks:
                del seated[name][rank]
    anchors = [s.node for s in gang.seats if s.node and not s.leaving] if gang.seats else []
    ask = Demand(gang, TopologyGroup(gang.spec.topology, anchors))
    builder = _Builder(ask, seated)
    if gang.spec.pod_sets:
        builder.add_pod_sets(lost)
    else:
        builder.add_pods()
    _note_levels(ask, ask.root, ())
    return ask


def _stand_ins(gang: Gang, failed: Collection[str]) -> list[Pod]:
    """A bound pod cannot move, so its new seat is for whichever pod replaces it.

    A seat whose pod is gone gets none, unless another pod of its set shows what binds it.
    """
    siblings = {} if gang.spec.sub_groups else {gang.set_of(pod): pod for pod in gang.pods}
    pods = []
    for seat, own in _occupants(gang):
        if seat.node in failed and (pod := own or siblings.get(seat.pod_set)):
            name = pod.name if pod.name == seat.meant_for and not pod.node else ""
            rank = seat.ranks[0] if seat.ranks else pod.rank
            pods.append(replace(pod, name=name, node="", rank=rank, requests=seat.requests))
    return pods


def _occupants(gang: Gang) -> Iterator[tuple[Allocation, Pod | None]]:
    """Each seat that stays, with its pod, or else with the pod that last had its rank."""
    by_name = {pod.name: pod for pod in gang.pods}
    by_rank = {(gang.set_of(pod), pod.rank): pod for pod in gang.pods if pod.node}
    for seat in gang.seats:
        if not seat.leaving:
            former = by_rank.get((seat.pod_set, seat.ranks[0])) if seat.ranks else None
            yield seat, seat.pod or by_name.get(seat.meant_for) or former


class _Builder:
    def __init__(self, ask: Demand, seated: Mapping[str, dict[int, str]]) -> None:
        self.ask, self.gang = ask, ask.gang
        self.rules: dict[object, TopologyGroup] = {}
        self.seated = seated

    def add_pod_sets(self, only: Mapping[str, list[int]] | None) -> None:
        for pod_set in self.gang.spec.pod_sets:
            ranks: Sequence[int] = range(pod_set.count)
            if only is not None:
                ranks = only.get(pod_set.name, ())
            elif taken := self.seated.get(pod_set.name):
                ranks = [rank for rank in ranks if rank not in taken]
                ranks = ranks[: max(0, pod_set.count - len(taken))]
            if ranks:
                self.ask.unsupported += pod_set.unsupported
                self._add_lot(self._rule_for(pod_set), pod_set, ranks, {})

    def add_pods(self) -> None:
        gang = self.gang
        lots: dict[object, dict[PodSet, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
        taken = {name: set(ranks) for name, ranks in self.seated.items()}
        shapes: dict[object, PodSet] = {}
        ranked = _ranked(gang, gang.unseated, taken)
        for pod, rank in sorted(ranked, key=lambda entry: (-entry[0].priority, entry[1])):
            if (key := (id(pod.template), pod.requests, pod.pod_set)) not in shapes:
                template = pod.template or PodSet()
                shapes[key] = replace(template, name=gang.set_of(pod), requests=pod.requests)
                self.ask.unsupported += template.unsupported
            lots[sub_group_of(gang, pod)][shapes[key]][rank] = pod.name
        for pod_set, pods in lots.pop(None, {}).items():
            self._add_lot(self._rule_for(pod_set), pod_set, list(pods), pods)
        if gang.spec.sub_groups:
            self._add_sub_groups(lots)

    def _add_sub_groups(self, lots: Mapping[object, dict[PodSet, dict[int, str]]]) -> None:
        ask, running = self.ask, running_sub_groups(self.gang)
        alike: dict[tuple[SubGroupPolicy, PodSet], dict[int, str]] = defaultdict(dict)
        for (policy, _), nodes in running.items():
            whole = len(nodes) >= policy.size
            ask.whole_groups[policy.name] = ask.whole_groups.get(policy.name, 0) + whole
        for key, shapes in lots.items():
            assert isinstance(key, tuple)
            policy, anchors = key[0], running.get(key, [])
            if any(s.slices or s.group or s.topology != ANYWHERE for s in shapes):
                ask.unsupported.append("a pod's own topology request inside a sub-group")
            size, least = sum(map(len, shapes.values())), policy.size - len(anchors)
            if size < least:
                continue
            if len(shapes) == 1 and size == policy.size and not anchors:
                [(pod_set, pods)] = shapes.items()
                alike[policy, pod_set].update(pods)
                continue
            rule = TopologyGroup(policy.topology, anchors)
            ask.root.members.append(rule)
            parts = [self._add_part(rule, s, list(pods), pods, ()) for s, pods in shapes.items()]
            totals = [0, *range(max(least, 1), size + 1)]
            ask.dials.append(CountRange(parts, totals, policy if least > 0 else None))
        # Sub-groups that are all alike are slices, which are placed exactly and in bulk.
        for (policy, pod_set), pods in alike.items():
            slices = (Slice(policy.size, policy.topology),)
            part = self._add_part(ask.root, pod_set, list(pods), pods, slices)
            steps = range(0, len(pods) + 1, policy.size)
            ask.dials.append(CountRange([part], steps, policy, len(steps) - 1))

    def _rule_for(self, pod_set: PodSet) -> TopologyGroup:
        parent = self.ask.root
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
        if (rule := self.rules.get((key, topology))) is None:
            anchors = [node for name in sets for node in self.seated.get(name, {}).values() if node]
            rule = self.rules[key, topology] = TopologyGroup(topology, anchors)
            parent.members.append(rule)
        return rule

    def _add_lot(
        self, rule: TopologyGroup, pod_set: PodSet, ranks: Sequence[int], pods: Mapping[int, str]
    ) -> None:
        if not pod_set.slices:
            part = self._add_part(rule, pod_set, ranks, pods, ())
            self.ask.dials.append(CountRange([part], range(len(ranks) + 1)))
            return
        for member in self._add_slices(rule, pod_set, sorted(ranks), pods, pod_set.slices):
            parts = list(member.parts()) if isinstance(member, TopologyGroup) else [member]
            size = sum(len(self.ask.parts[part].ranks) for part in parts)
            step = size if isinstance(member, TopologyGroup) else pod_set.slices[0].size
            self.ask.dials.append(CountRange(parts, range(0, size + 1, step)))

    def _add_slices(
        self,
        rule: TopologyGroup,
        pod_set: PodSet,
        ranks: Sequence[int],
        pods: Mapping[int, str],
        slices: tuple[Slice, ...],
    ) -> list[TopologyGroup | int]:
        """Whole slices make one part. A short one gets a rule, beside its running pods if any."""
        if not slices:
            return [self._add_part(rule, pod_set, ranks, pods, ())]
        size, seated = slices[0].size, self.seated.get(pod_set.name, {})
        whole: list[int] = []
        added: list[TopologyGroup | int] = []
        for index, group in groupby(ranks, lambda rank: rank // size):
            if len(run := list(group)) == size:
                whole += run
                continue
            mates = (seated.get(rank) for rank in range(index * size, (index + 1) * size))
            inner = TopologyGroup(slices[0].topology, list(filter(None, mates)) if seated else [])
            self._add_slices(inner, pod_set, run, pods, slices[1:])
            rule.members.append(inner)
            added.append(inner)
        return [self._add_part(rule, pod_set, whole, pods, slices), *added] if whole else added

    def _add_part(
        self,
        rule: TopologyGroup,
        pod_set: PodSet,
        ranks: Sequence[int],
        pods: Mapping[int, str],
        slices: tuple[Slice, ...],
    ) -> int:
        names = tuple(pods[rank] for rank in ranks) if pods else ()
        rule.members.append(len(self.ask.parts))
        self.ask.parts.append(PodBatch(pod_set, ranks, names, slices))
        return len(self.ask.parts) - 1


def pod_sets_of(gang: Gang) -> Sequence[PodSet]:
    """Where pods make up the pod sets, their templates."""
    if gang.spec.pod_sets:
        return gang.spec.pod_sets
    pods = (*gang.pods, *gang.unseated)
    templates = {(gang.set_of(pod), pod.template): None for pod in pods if pod.template}
    return [replace(template, name=name) for name, template in templates]


def sub_group_of(gang: Gang, pod: Pod) -> tuple[SubGroupPolicy, tuple[str, ...]] | None:
    for policy in gang.spec.sub_groups:
        if selects(policy.selector, pod.labels) and all(k in pod.labels for k in policy.label_keys):
            return policy, tuple(pod.labels[key] for key in policy.label_keys)
    return None


def running_sub_groups(gang: Gang) -> dict[tuple[SubGroupPolicy, tuple[str, ...]], list[str]]:
    """The node of each seated pod, by sub-group."""
    nodes = defaultdict(list)
    for seat, pod in _occupants(gang):
        if pod and (key := sub_group_of(gang, pod)):
            nodes[key].append(seat.node)
    return nodes


def seated_ranks(gang: Gang) -> dict[str, dict[int, str]]:
    """For each pod set, the node of each rank that is not to be placed; "" if it has none."""
    seated: dict[str, dict[int, str]] = defaultdict(dict)
    if admission := gang.standing.admission:
        for name, ranks in admission.finished.items():
            seated[name] = dict.fromkeys(ranks, "")
    unranked = []
    for seat in gang.seats:
        if seat.ranks:
            seated[seat.pod_set].update(
                dict.fromkeys(seat.ranks, "" if seat.leaving else seat.node)
            )
        elif seat.pod and not seat.leaving:
            unranked.append(seat.pod)
    if unranked:
        for pod, rank in _ranked(gang, unranked, {n: set(ranks) for n, ranks in seated.items()}):
            seated[gang.set_of(pod)][rank] = pod.node
    return seated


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


def _note_levels(ask: Demand, rule: TopologyGroup, above: tuple[Level, ...]) -> None:
    above += _levels(rule.topology)
    for member in rule.members:
        if isinstance(member, TopologyGroup):
            _note_levels(ask, member, above)
        else:
            part = ask.parts[member]
            part.levels = above
            for layer in part.slices:
                part.levels += _levels(layer.topology)


def _levels(topology: TopologyRequest) -> tuple[Level, ...]:
    return tuple(filter(None, (topology.required, topology.preferred)))
