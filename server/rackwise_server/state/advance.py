"""The one way from a snapshot to the next.

The work is in proportion to what changed, and the result depends on the objects and standings
alone, not on the order in which they came.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from immutables import Map
from msgspec import Struct
from msgspec.structs import replace

from ..model.changes import Change, Cursor, Delete
from ..model.decisions import Standing
from ..model.objects import Kind, Node, Object, Pod, Workload
from ..model.values import EMPTY, HOSTNAME, Charges
from ..quota.tree import build_queue_tree
from ..quota.usage import with_charges
from .gang import Gang
from .occupancy import Occupancy
from .snapshot import SHARDS, Draft, Epochs, Names, Snapshot

_Edits = dict[str, tuple[Any, Any]]
"""Name to the object before and after; None where there is none."""

_INDEXES: Mapping[str, Callable[[Gang], object]] = {
    "holders": lambda gang: gang.standing.hold,
    "leavers": lambda gang: gang.leaving_charges,
    "unbound": lambda gang: (a := gang.standing.admission) and a.bind_deadline is not None,
    "refused": lambda gang: gang.standing.refusal,
    "preempted": lambda gang: any(r.expires is None for r in gang.standing.preempted_by),
    "unlocated": lambda gang: (
        gang.report and any(not allocation.node for allocation in gang.allocations)
    ),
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


def advance(snapshot: Snapshot, changes: Iterable[Change], revision: int | None = None) -> Step:
    """Applies the changes. If none makes a difference, the step has the same snapshot."""
    builder = _Builder(snapshot, snapshot.revision + 1 if revision is None else revision)
    effective = [change for change in changes if builder.take(change)]
    if not effective:
        return Step(snapshot, effective, EMPTY)
    touched = builder.finish()
    return Step(builder.new.frozen(), effective, touched)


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
        self._references()
        touched = self._gangs(occupancy) if self.dirty else {}
        freed, charged = self._charges(touched) if touched or Kind.QUEUE in edits else (0, 0)
        freed |= occupancy.finish()
        if occupancy.moves or Kind.TOPOLOGY in edits or Kind.HYPER_NODE in edits:
            topologies, hypernodes = new.objects[Kind.TOPOLOGY], new.objects[Kind.HYPER_NODE]
            new.forest = old.forest.updated(
                topologies, hypernodes, new.fleet, new.node_ids, occupancy.moves
            )
        config = any(kind not in (Kind.NODE, Kind.WORKLOAD, Kind.POD) for kind in edits)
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
                    if sign > 0:
                        members[name] = pod
                    else:
                        del members[name]
        for owner in by_owner:
            self.dirty.update(new.workloads_named(owner))
        if by_owner:
            changed = {owner: (None, pods or None) for owner, pods in by_owner.items()}
            new.pods_by_workload = _edited(new.pods_by_workload, changed)

    def _references(self) -> None:
        """Marks the gangs that refer to something that changed."""
        classes = self.edits.get(Kind.PRIORITY_CLASS, EMPTY)
        local_queues = self.edits.get(Kind.LOCAL_QUEUE, EMPTY)
        flavors = Kind.FLAVOR in self.edits or any(
            (before and before.groups) != (after and after.groups)
            for name in self.edits.get(Kind.QUEUE, EMPTY)
            for before, after in [(self.old.queues.get(name), self.new.queues.get(name))]
        )
        if classes or local_queues or flavors:
            self.dirty.update(
                gang.name
                for gang in self.old.gangs.values()
                if gang.spec.priority_class in classes
                or gang.spec.local_queue in local_queues
                or (flavors and (gang.allocations or gang.report))
            )

    def _gangs(self, occupancy: Occupancy) -> dict[str, Gang | None]:
        """Makes each dirty gang again, and returns it as it was."""
        old, new = self.old, self.new
        edits: dict[str, tuple[Gang | None, Gang | None]] = {}
        occupants: dict[str, set[str]] = {}
        running = list(old.running)
        for name in self.dirty:
            spec = new.objects[Kind.WORKLOAD].get(name)
            before, after = old.gangs.get(name), new.gang_for(spec) if spec else None
            if not before and not after:
                continue
            edits[name] = before, after
            was, now = occupancy.add_gang(before, -1), occupancy.add_gang(after, 1)
            for node in was ^ now:
                if (there := occupants.get(node)) is None:
                    there = occupants[node] = set(new.gangs_on.get(node, ()))
                there ^= {name}
            for index, belongs in _INDEXES.items():
                if bool(before and belongs(before)) != (joins := bool(after and belongs(after))):
                    names: Names = getattr(new, index)
                    setattr(new, index, names.set(name, None) if joins else names.delete(name))
            if (before and before.charges) or (after and after.charges):
                shard = hash(name) % SHARDS
                runs = after if after and after.charges else None
                running[shard] = _edited(running[shard], {name: (before, runs)})
        new.gangs, new.running = _edited(old.gangs, edits), tuple(running)
        changed = {node: (None, tuple(sorted(there)) or None) for node, there in occupants.items()}
        new.gangs_on = _edited(new.gangs_on, changed)
        return {name: before for name, (before, _) in edits.items()}

    def _charges(self, touched: Mapping[str, Gang | None]) -> tuple[int, int]:
        """Brings the queues' usage up to date, and says whether any charge fell, and any rose."""
        new = self.new
        pairs = [(before, new.gangs.get(name)) for name, before in touched.items()]
        if Kind.QUEUE in self.edits:
            new.charged = new.charged_leaving = new.charged_held = EMPTY
            pairs = [(None, gang) for gang in new.gangs.values()]
        fell = rose = 0
        for total, charges_of in _USAGES.items():
            entries: list[tuple[str, Charges, int]] = []
            for before, after in pairs:
                was = charges_of(before) if before else EMPTY
                now = charges_of(after) if after else EMPTY
                if was == now and (not was or _alike(before, after)):
                    continue
                fell, rose = fell | bool(was), rose | bool(now)
                entries += [(before.queue, was, -1)] if before and was else ()
                entries += [(after.queue, now, 1)] if after and now else ()
            if entries:
                setattr(new, total, with_charges(getattr(new, total), new.queues, entries))
        return fell, rose


def _alike(before: Gang | None, after: Gang | None) -> bool:
    """Whether the gang is charged to the same queue, and is as good a victim as it was."""

    def traits(gang: Gang | None) -> object:
        return gang and (
            gang.queue,
            gang.priority,
            gang.protected,
            gang.spec.min_runtime,
            gang.spec.elastic and (gang.minimum(), gang.set_minimums()),
            sum(pod.protected for pod in gang.pods),
            any(pod.evicts_whole for pod in gang.pods),
        )

    return traits(before) == traits(after)


def _adds_nothing(change: Object, current: Object) -> bool:
    return change == current or (
        change.uid == current.uid and change.generation < current.generation
    )


def _edited(objects: Map[str, Any], edits: _Edits) -> Map[str, Any]:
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
