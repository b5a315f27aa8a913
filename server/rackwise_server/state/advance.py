"""The one way from a snapshot to the next.

The work is in proportion to what changed, and the result depends on the objects and standings
alone, not on the order in which they came.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from math import inf
from operator import attrgetter, eq
from typing import Any

from immutables import Map
from msgspec import Struct
from msgspec.structs import replace

from ..model.changes import Change, Cursor, Delete
from ..model.decisions import Standing
from ..model.objects import Kind, Node, Object, Pod, Workload
from ..model.values import EMPTY, HOSTNAME, Charges
from ..quota.tree import build_queue_tree
from ..quota.usage import regrouped, with_charges
from .gang import Gang
from .occupancy import Occupancy
from .pod_events import Moves, with_pod
from .pod_mix import with_gang
from .snapshot import SHARDS, Draft, Epochs, Snapshot
from .waiting import lines_for, with_changes

_PODS_FOR_A_PATCH = 4
"""With fewer pods than this for each event, it is quicker to make the gang anew."""

_NOT_CONFIG = frozenset((Kind.NODE, Kind.WORKLOAD, Kind.POD))

_Edits = dict[Any, tuple[Any, Any]]
"""Name to the object before and after; None where there is none."""

_INDEXES: Mapping[str, Callable[[Gang], object]] = {
    "holders": lambda gang: gang.standing.hold,
    "movable": lambda gang: gang.spec.movable and gang.charges and gang.standing.admission,
    "gathering": lambda gang: gang.is_gathering,
    "bookings": lambda gang: gang.booked,
    "timed": lambda gang: (
        min(gang.spec.time_limit, gang.spec.end_time, gang.spec.expected_duration) < inf
        and gang.charges
    ),
    "leavers": lambda gang: gang.leaving_charges,
    "unbound": lambda gang: (a := gang.standing.admission) and a.bind_deadline is not None,
    "refused": lambda gang: gang.standing.refusal,
    "preempted": lambda gang: (
        (past := gang.standing.preempted_by)
        and past[-1].expires is None
        and not gang.standing.eviction
    ),
    "guarded": lambda gang: gang.spec.budgets and gang.charges,
    "expecting": lambda gang: gang.spec.min_resources and gang.charges and gang.unused_minimum(),
    "unlocated": lambda gang: gang.report and sum(gang.nodes.values()) < len(gang.allocations),
}
_USAGES: Mapping[str, Callable[[Gang], Charges]] = {
    "charged": attrgetter("charges"),
    "charged_leaving": attrgetter("leaving_charges"),
    "charged_held": attrgetter("held.charges"),
}


class Step(Struct, frozen=True):
    """The result of `advance`."""

    snapshot: Snapshot
    effective: list[Change]
    """The changes that made a difference."""
    touched: Mapping[str, Gang | None]
    """Each gang that was made again, as it was before."""
    owners: Collection[str] = ()
    """The workload names that changed pods give, whether or not there are such workloads."""


def advance(snapshot: Snapshot, changes: Iterable[Change], revision: int | None = None) -> Step:
    """Applies the changes. If none makes a difference, the step has the same snapshot."""
    builder = _Builder(snapshot, snapshot.revision + 1 if revision is None else revision)
    effective = [change for change in changes if builder.take(change)]
    if not effective:
        return Step(snapshot, effective, EMPTY)
    touched = builder.finish()
    return Step(builder.new.frozen(), effective, touched, builder.pod_events)


def supposing(snapshot: Snapshot, changes: Iterable[Change]) -> Snapshot:
    """A scratch snapshot with these changes, at the same revision."""
    return advance(snapshot, changes, snapshot.revision).snapshot


def without_hold(snapshot: Snapshot, gang: Gang) -> tuple[Snapshot, Gang]:
    """Both as they would be without the gang's hold, which must not stand in its own way."""
    if not gang.standing.hold:
        return snapshot, gang
    snapshot = supposing(snapshot, [replace(gang.standing, hold=None)])
    return snapshot, snapshot.gang_for(gang.spec)


class _Builder:
    """Takes changes one by one, and then updates each index once for them all."""

    def __init__(self, old: Snapshot, revision: int) -> None:
        self.old = old
        self.new = Draft(old, revision)
        self.edits: dict[Kind, _Edits] = {}
        self.dirty: set[str] = set()
        """The gangs to make anew."""
        self.pod_events: dict[str, dict[str, tuple[Pod | None, Pod | None]]] = {}

    def take(self, change: Change) -> bool:
        new = self.new
        if isinstance(change, Cursor):
            moved, new.cursor = new.cursor != change.position, change.position
            return moved
        if isinstance(change, Standing):
            return self._take_standing(change)
        edits = self.edits.get(change.kind)
        if edits is not None and change.name in edits:
            before, current = edits[change.name]
        else:
            before = current = self.old.objects[change.kind].get(change.name)
        after: Object | None = None
        if isinstance(change, Delete):
            if current is None or (change.uid and change.uid != current.uid):
                return False
        elif current is not None and _adds_nothing(change, current):
            return False
        else:
            after = change
        if edits is None:
            edits = self.edits[change.kind] = {}
        edits[change.name] = before, after
        return True

    def _take_standing(self, standing: Standing) -> bool:
        standings, name = self.new.standings, standing.workload
        if standing.is_blank():
            if name not in standings:
                return False
            self.new.standings = standings.delete(name)
        elif standings.get(name) == standing:
            return False
        else:
            self.new.standings = standings.set(name, standing)
        self.dirty.add(name)
        return True

    def finish(self) -> dict[str, Gang | None]:
        old, new, edits = self.old, self.new, self.edits
        if edits:
            new.objects = {
                **old.objects,
                **{k: _edited(old.objects[k], e) for k, e in edits.items()},
            }
        occupancy = Occupancy(new)
        if Kind.NODE in edits:
            self._nodes(edits[Kind.NODE], occupancy)
        if Kind.WORKLOAD in edits:
            self._workloads(edits[Kind.WORKLOAD])
        if Kind.POD in edits:
            self._pods(edits[Kind.POD], occupancy)
        if Kind.QUEUE in edits:
            new.queues = build_queue_tree(new.objects[Kind.QUEUE])
            new.has_default_limits = any(
                queue.default_time_limit < inf for queue in new.objects[Kind.QUEUE].values()
            )
        if config := not edits.keys() <= _NOT_CONFIG:
            self._references()
        touched = self._gangs(occupancy) if self.dirty or self.pod_events else {}
        freed, charged = self._charges(touched) if touched or Kind.QUEUE in edits else (0, 0)
        freed |= occupancy.finish()
        if Kind.QUEUE in edits:
            new.lines = lines_for(new.queues, old.lines, old.gangs.values())
        if new.lines and touched:
            changes = ((before, new.gangs.get(name)) for name, before in touched.items())
            new.lines, wakes = with_changes(new.lines, changes)
            freed |= wakes
        if occupancy.moves or Kind.TOPOLOGY in edits or Kind.HYPER_NODE in edits:
            topologies, hypernodes = new.objects[Kind.TOPOLOGY], new.objects[Kind.HYPER_NODE]
            new.forest = old.forest.updated(
                topologies, hypernodes, new.fleet, new.node_ids, occupancy.moves
            )
        was = old.epochs
        new.epochs = Epochs(
            was.config_changed + config, was.capacity_freed + freed, was.usage_grew + charged
        )
        return touched

    def _nodes(self, edits: dict[str, tuple[Node | None, Node | None]], into: Occupancy) -> None:
        new = self.new
        for name, (before, after) in edits.items():
            into.change_node(name, before, after)
            if before and after and before.labels == after.labels:
                continue
            # The flavors of work that was not admitted here follow from its nodes' labels.
            self.dirty.update(new.gangs_on.get(name, ()))
            for node, joins in ((before, False), (after, True)):
                if node and (host := node.labels.get(HOSTNAME, name)) != name:
                    self.dirty.update(new.gangs_on.get(new.node_of_host(host), ()))
                    new.hosts = _regrouped(new.hosts, host, name, joins)

    def _workloads(self, edits: dict[str, tuple[Workload | None, Workload | None]]) -> None:
        new = self.new
        for name, (before, after) in edits.items():
            self.dirty.add(name)
            self.dirty.update(new.aliases.get(name, ()))
            for spec, joins in ((before, False), (after, True)):
                for alias in spec.aliases if spec else ():
                    new.aliases = _regrouped(new.aliases, alias, name, joins)
                    self.dirty.update(new.aliases.get(alias, ()))

    def _pods(self, edits: dict[str, tuple[Pod | None, Pod | None]], into: Occupancy) -> None:
        new = self.new
        by_owner: dict[str, dict[str, Pod]] = {}
        for name, (before, after) in edits.items():
            for pod, sign in ((before, -1), (after, 1)):
                if pod is None:
                    continue
                if pod.node:
                    into.add_pod(pod, sign)
                if owner := pod.workload:
                    if (members := by_owner.get(owner)) is None:
                        members = by_owner[owner] = dict(new.pods_by_workload.get(owner, EMPTY))
                        self.pod_events[owner] = {}
                    self.pod_events[owner][name] = before, after
                    if sign > 0:
                        members[name] = pod
                    else:
                        del members[name]
        if by_owner:
            changed = {owner: (None, pods or None) for owner, pods in by_owner.items()}
            new.pods_by_workload = _edited(new.pods_by_workload, changed)

    def _references(self) -> None:
        """Marks the gangs that refer to something that changed."""
        old, new = self.old, self.new
        classes = self.edits.get(Kind.PRIORITY_CLASS, EMPTY)
        local_queues = self.edits.get(Kind.LOCAL_QUEUE, EMPTY)
        flavors, queues = self.edits.get(Kind.FLAVOR, EMPTY), set[str]()
        # The flavors of work that was not admitted here are guessed from those of its queue.
        for name in (
            {*old.charged, *old.charged_leaving} if flavors or Kind.QUEUE in self.edits else ()
        ):
            was, now = (q.groups if (q := s.queues.get(name)) else () for s in (old, new))
            if was != now or any(flavor in flavors for group in now for flavor in group.flavors):
                queues.add(name)
        if classes or local_queues or queues:
            self.dirty.update(
                gang.name
                for gang in old.gangs.values()
                if gang.spec.priority_class in classes
                or gang.spec.local_queue in local_queues
                or (gang.queue in queues and (gang.allocations or gang.report))
            )

    def _gangs(self, occupancy: Occupancy) -> dict[str, Gang | None]:
        """Brings each gang that changed up to date, and returns it as it was."""
        old, new = self.old, self.new
        edits: dict[str, tuple[Gang | None, Gang | None]] = {}
        moved: dict[str, Iterable[str]] = {}
        for name, (gang, moves) in self._patched().items():
            edits[name], moved[name] = (old.gangs[name], gang), {a.node for a, _ in moves}
            for allocation, sign in moves:
                occupancy.add([allocation], (), sign)
        for name in self.dirty:
            spec = new.objects[Kind.WORKLOAD].get(name)
            before, after = old.gangs.get(name), new.gang_for(spec) if spec else None
            if before or after:
                edits[name], moved[name] = (before, after), _nodes(before) ^ _nodes(after)
            for each, sign in ((before, -1), (after, 1)):
                if each:
                    occupancy.add(each.allocations, each.held.allocations, sign)
        occupants: dict[str, set[str]] = {}
        for name, nodes in moved.items():
            after = edits[name][1]
            held = {a.node for a in after.held.allocations} if after and nodes else ()
            for node in nodes:
                if (there := occupants.get(node)) is None:
                    there = occupants[node] = set(new.gangs_on.get(node, ()))
                (there.add if after and (node in after.nodes or node in held) else there.discard)(
                    name
                )
        if occupants:
            changed = {node: (None, tuple(sorted(on)) or None) for node, on in occupants.items()}
            new.gangs_on = _edited(new.gangs_on, changed)
        new.gangs = _edited(old.gangs, edits)
        for name, (before, after) in edits.items():
            self._index(name, before, after)
        return {name: before for name, (before, _) in edits.items()}

    def _patched(self) -> dict[str, tuple[Gang, Moves]]:
        """Applies pod events one by one where a gang has few. The other gangs become dirty."""
        patched: dict[str, tuple[Gang, Moves]] = {}
        for owner, events in self.pod_events.items():
            names = self.new.workloads_named(owner)
            gang = self.old.gangs.get(owner) if names == (owner,) else None
            if (
                gang
                and len(events) * _PODS_FOR_A_PATCH <= len(gang.pods)
                and owner not in self.dirty
            ):
                moves = Moves()
                for pods in events.values():
                    was, now = (pod if pod and pod.workload == owner else None for pod in pods)
                    if not (step := with_pod(self.new, gang, was, now)):
                        break
                    gang, moves = step[0], moves + step[1]
                else:
                    patched[owner] = gang, moves
                    continue
            self.dirty.update(names)
        return {name: result for name, result in patched.items() if name not in self.dirty}

    def _index(self, name: str, before: Gang | None, after: Gang | None) -> None:
        new = self.new
        new.pod_mix = with_gang(new.pod_mix, before, after)
        if not (_is_active(before) or _is_active(after)):
            return
        for index, belongs in _INDEXES.items():
            if after and belongs(after):
                setattr(new, index, getattr(new, index).set(name, after))
            elif (gangs := getattr(new, index)) and name in gangs:
                setattr(new, index, gangs.delete(name))
        for gang, sign in ((before, -1), (after, 1)):
            if gang and gang.charges:
                count = new.running_priorities.get(gang.priority, 0) + sign
                new.running_priorities = _edited(
                    new.running_priorities, {gang.priority: (0, count or None)}
                )
                shards, at = list(new.running), hash(name) % SHARDS
                shards[at] = shards[at].set(name, gang) if sign > 0 else shards[at].delete(name)
                new.running = tuple(shards)
                if new.last_endings.each:
                    new.last_endings = new.last_endings.noting(gang, sign)
        was, now = _awaited(before), _awaited(after)
        for victim in was ^ now:
            new.awaited_by = _regrouped(new.awaited_by, victim, name, victim in now)

    def _charges(self, touched: Mapping[str, Gang | None]) -> tuple[int, int]:
        """Brings the queues' usage up to date, and says whether any charge fell, and any rose."""
        new = self.new
        pairs = [(before, new.gangs.get(name)) for name, before in touched.items()]
        fell = rose = 0
        for total, charges_of in _USAGES.items():
            if Kind.QUEUE in self.edits:
                setattr(new, total, regrouped(getattr(new, total), self.old.queues, new.queues))
            entries: list[tuple[str, Charges, int]] = []
            for before, after in pairs:
                was = charges_of(before) if before else EMPTY
                now = charges_of(after) if after else EMPTY
                if was == now and (not was or self._is_alike(before, after)):
                    continue
                fell, rose = fell | bool(was), rose | bool(now)
                entries += [(before.queue, was, -1)] if before and was else ()
                entries += [(after.queue, now, 1)] if after and now else ()
            if entries:
                setattr(new, total, with_charges(getattr(new, total), new.queues, entries))
        return fell, rose

    def _is_alike(self, before: Gang | None, after: Gang | None) -> bool:
        """Whether the gang is charged to the same queue, and is as good a victim as it was."""
        assert before and after
        events = self.pod_events.get(after.name, EMPTY).values()
        pods: tuple[Iterable[Pod | None], ...] = before.pods, after.pods
        if after.name not in self.dirty:  # It was patched, so only these pods differ.
            pods = [was for was, _ in events], [now for _, now in events]
        traits = (
            (
                (g.queue, g.priority, g.protected, g.spec.min_runtime, g.spec.budgets),
                (g.spec.movable, g.spec.time_limit, g.spec.end_time, g.spec.expected_duration),
                g.report and g.report.started,
                g.spec.elastic and (g.minimum(), g.set_minimums()),
                [pod.name for pod in own if pod and pod.protected],
                [pod.name for pod in own if pod and pod.evicts_whole],
            )
            for g, own in zip((before, after), pods)
        )
        return bool(eq(*traits))


def _is_active(gang: Gang | None) -> bool:
    return bool(gang and (gang.standing.workload or gang.allocations or gang.report))


def _awaited(gang: Gang | None) -> set[str]:
    return {*gang.standing.hold.victims} if gang and gang.standing.hold else set()


def _nodes(gang: Gang | None) -> set[str]:
    return {*gang.nodes, *(a.node for a in gang.held.allocations)} if gang else set()


def _adds_nothing(change: Object, current: Object) -> bool:
    return change == current or (
        change.uid == current.uid and change.generation < current.generation
    )


def _edited(objects: Map[Any, Any], edits: _Edits) -> Map[Any, Any]:
    draft = objects.mutate()
    for name, (_, after) in edits.items():
        if after is None:
            draft.pop(name, None)
        else:
            draft[name] = after
    return draft.finish()


def _regrouped(
    groups: Map[str, tuple[str, ...]], key: str, member: str, joins: bool
) -> Map[str, tuple[str, ...]]:
    members = set(groups.get(key, ())) - {member} | ({member} if joins else set())
    return _edited(groups, {key: (None, tuple(sorted(members)) or None)})
