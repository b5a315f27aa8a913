"""Placement by trying every node for every pod. It shares no code with the planner."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import product

from rackwise_server.model.objects import Flavor, HyperNode, Node, Pod, Topology, Workload
from rackwise_server.model.values import HOSTNAME


@dataclass(frozen=True)
class Member:
    """What matters of one pod. Equal members are interchangeable."""

    pod_set: str
    requests: tuple
    filters: object
    ties: tuple
    """Each is a name and a level: the pods that have it must share a domain of that level."""
    together: object
    """The waiting pods with the same value, unless None, are all placed or none is."""
    sub_group: object
    unit: str
    """The pods of a unit take the same flavor."""


class Puzzle:
    """`objects` hold one Workload. A seating maps (pod set, rank) to a node's name."""

    def __init__(self, objects):
        def named(kind):
            return {o.name: o for o in objects if isinstance(o, kind)}

        self.nodes, self.flavors = named(Node), named(Flavor)
        self.topologies = named(Topology)
        self.parent = {m: h for h in named(HyperNode).values() for m in (*h.nodes, *h.children)}
        self.highest_tier = max((h.tier for h in named(HyperNode).values()), default=0)
        [self.spec] = named(Workload).values()
        self.free = {n.name: Counter({"pods": 99, **n.allocatable}) for n in self.nodes.values()}
        self.members, self.running = {}, {}
        for pod_set in self.spec.pod_sets:
            for rank in range(pod_set.count):
                self.members[pod_set.name, rank] = self._member(pod_set, pod_set.name, rank, {})
        for pod in named(Pod).values():
            if pod.node in self.free:
                self.free[pod.node].subtract({**pod.requests, "pods": 1})
            if pod.workload and pod.node:
                self.running[pod.pod_set, pod.rank] = pod.node
            if pod.template:
                member = self._member(pod.template, pod.pod_set, pod.rank, pod.labels)
                self.members[pod.pod_set, pod.rank] = member
        self.waiting = [key for key in self.members if key not in self.running]

    def start(self, seating):
        """Counts these waiting pods as running."""
        for key, name in seating.items():
            self.free[name].subtract(dict(self.members[key].requests))
            self.running[key] = name
            self.waiting.remove(key)

    def _member(self, pod_set, name, rank, labels):
        ties = [("gang", self.spec.topology), (("set", name), pod_set.topology)]
        ties += [(("group", pod_set.group), pod_set.group_topology)]
        ties += [((name, s.size, rank // s.size), s.topology) for s in pod_set.slices]
        together = (name, rank // pod_set.slices[0].size) if pod_set.slices else None
        sub_group = labels.get("part")
        if sub_group:
            ties.append((sub_group, self.spec.sub_groups[0].topology))
        required = tuple((tie, request.required) for tie, request in ties if request.required)
        requests = (*pod_set.requests.items(), ("pods", 1))
        unit = pod_set.group or name
        return Member(name, requests, pod_set.filters, required, together, sub_group, unit)

    def domain(self, name, level):
        """None if the node is in no domain of the level."""
        if not level.label:
            if level.tier > self.highest_tier:
                return "top"
            found, above = None, self.parent.get(name)
            while above and above.tier <= level.tier:
                found, above = above.name, self.parent.get(above.name)
            return found
        keys = next(t.levels for t in self.topologies.values() if level.label in t.levels)
        labels = self.nodes[name].labels
        if not all(key in labels for key in keys):
            return None
        return tuple(labels[key] for key in keys[: keys.index(level.label) + 1])

    def _takes(self, name, member, flavor):
        node, wanted = self.nodes[name], dict(member.filters.node_selector)
        if flavor:
            wanted |= flavor.node_labels
            keys = self.topologies[flavor.topology].levels
            named = [level.label for _, level in member.ties]
            if not all(k in node.labels for k in keys) or not {*named} <= {*keys, HOSTNAME}:
                return False
        tolerated = {toleration.key for toleration in member.filters.tolerations}
        return (
            node.ready
            and not node.cordoned
            and wanted.items() <= node.labels.items()
            and all(t.key in tolerated or t.effect == "PreferNoSchedule" for t in node.taints)
        )

    def _flavorings(self):
        units = sorted({member.unit for member in self.members.values()})
        for picked in product(self.flavors.values() or [None], repeat=len(units)):
            yield dict(zip(units, picked))

    def _may_join(self, seating, key, name, flavors):
        member = self.members[key]
        if not self._takes(name, member, flavors[member.unit]):
            return False
        there = [self.members[other] for other, on in seating.items() if on == name] + [member]
        for resource, _ in member.requests:
            if sum(dict(m.requests).get(resource, 0) for m in there) > self.free[name][resource]:
                return False
        for tie in member.ties:
            if (domain := self.domain(name, tie[1])) is None:
                return False
            for other, on in (*seating.items(), *self.running.items()):
                if tie in self.members[other].ties and self.domain(on, tie[1]) != domain:
                    return False
        return True

    def _is_enough(self, seating):
        spec, present = self.spec, [self.members[key] for key in (*seating, *self.running)]
        fates = defaultdict(set)
        for key in self.waiting:
            fates[self.members[key].together].add(key in seating)
        if not seating or any(len(fate) > 1 for name, fate in fates.items() if name):
            return False
        minimums = dict(spec.pod_set_minimums)
        for s in spec.pod_sets:
            unstated = s.count if spec.min_count is None else 0
            minimums[s.name] = unstated if s.min_count is None else s.min_count
        counts = Counter(member.pod_set for member in present)
        least = (
            len(self.members) if spec.min_count is None and not spec.pod_sets else spec.min_count
        )
        if len(present) < (least or 0) or any(counts[n] < m for n, m in minimums.items()):
            return False
        for policy in spec.sub_groups:
            sizes = Counter(member.sub_group for member in present if member.sub_group)
            whole = {name for name, size in sizes.items() if size >= policy.size}
            joined = {self.members[key].sub_group for key in seating} - {None}
            if len(whole) < policy.min_count or not joined <= whole:
                return False
        return True

    def is_legal(self, seating):
        def holds(flavors):
            entries = list(seating.items())
            return all(
                key in self.waiting and self._may_join(dict(entries[:index]), key, name, flavors)
                for index, (key, name) in enumerate(entries)
            )

        return self._is_enough(seating) and any(map(holds, self._flavorings()))

    def seatings(self, count):
        """Every legal seating of so many pods, but for swaps of interchangeable ones."""
        names = [*self.nodes, None]

        def extend(seating, index, first, flavors):
            if len(seating) == count:
                yield from [seating] if self._is_enough(seating) else ()
            elif len(seating) + len(self.waiting) - index >= count:
                key = self.waiting[index]
                twin = index and self.members[key] == self.members[self.waiting[index - 1]]
                for at in range(first if twin else 0, len(names)):
                    if names[at] is None:
                        yield from extend(seating, index + 1, at, flavors)
                    elif self._may_join(seating, key, names[at], flavors):
                        yield from extend({**seating, key: names[at]}, index + 1, at, flavors)

        for flavors in self._flavorings():
            yield from extend({}, 0, 0, flavors)

    def most_pods(self):
        counts = range(len(self.waiting), 0, -1)
        return next((count for count in counts if any(self.seatings(count))), 0)

    def domains_used(self, seating, levels):
        """At each level, with the running pods. A node in no domain counts as one."""
        nodes = {*seating.values(), *self.running.values()}
        return [len({self.domain(name, level) or name for name in nodes}) for level in levels]
