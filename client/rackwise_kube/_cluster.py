"""The cluster as last heard, and the API objects that Rackwise should hold for it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog

from rackwise import Event, Kind, Object, deletion, manifests
from rackwise_kube._api import Json
from rackwise_kube._gangs import Definition, Gang, read_definition
from rackwise_kube._members import Member, read_member
from rackwise_kube._resources import BUDGETS, DEFINE_GANGS, PODS, Resource
from rackwise_kube._settings import Settings, SettingsError

log = structlog.get_logger()

_ONLY_FROM_THE_CLUSTER = (Kind.KIND_NODE, Kind.KIND_POD, Kind.KIND_WORKLOAD)


class Key(NamedTuple):
    kind: Kind.ValueType
    name: str

    @staticmethod
    def of(found: Object) -> "Key":
        field = found.WhichOneof("kind") or ""
        message = getattr(found, field)
        prefix = f"{message.namespace or 'default'}/" if hasattr(message, "namespace") else ""
        return Key(Kind.Value(f"KIND_{field.upper()}"), prefix + message.name)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.members: dict[str, Member] = {}
        self.gangs: dict[str, Gang] = {}
        self.budgets: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        """By namespace, then by name."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_gang_change: Callable[[str], None] = lambda _name: None

        self._settings = settings
        self._from_files = _by_key(settings.objects)
        self._objects = dict(self._from_files)
        self._claims: dict[Key, dict[Resource, Object]] = {}
        self._keys: dict[tuple[Resource, str], Key] = {}
        self._definitions: dict[tuple[Resource, str], Definition] = {}
        self._bound: dict[str, dict[str, Member]] = {}
        self._changed: set[Key] = set()
        self._changed_gangs: set[str] = set()

    def get(self, kind: Kind.ValueType, name: str) -> Object | None:
        return self._objects.get(Key(kind, name))

    def bound_to(self, node: str) -> Iterable[Member]:
        return self._bound.get(node, {}).values()

    def take(self, resource: Resource, name: str, manifest: Json | None) -> None:
        """The reflectors' sink."""
        if resource == PODS:
            self._take_pod(name, read_member(name, manifest, self._settings) if manifest else None)
        elif resource in DEFINE_GANGS:
            self._take_definition(resource, name, manifest)
        elif resource == BUDGETS:
            namespace, _, own_name = name.partition("/")
            self.budgets[namespace].pop(own_name, None)
            if manifest:
                self.budgets[namespace][own_name] = manifest["spec"]
        else:
            self._take_object(resource, name, manifest)

    def assume_bound(self, name: str, uid: str, node: str) -> None:
        """Counts a bind at once. Until the watch shows it, the room would look free."""
        member = self.members.get(name)
        if member and member.pod.uid == uid and not member.pod.node:
            member.pod.node, member.assumed = node, True
            self._add(member)

    def everything(self) -> list[Object]:
        """All the objects. Changes are then counted from here."""
        self.changes()
        return list(self._objects.values())

    def changes(self) -> list[Event]:
        """What differs since this or `everything` was last called."""
        for name in self._changed_gangs:
            workload = self.gangs[name].shape.workload if name in self.gangs else None
            found = None if workload is None else Object(workload=workload)
            self._put(Key(Kind.KIND_WORKLOAD, name), found)
        self._changed_gangs.clear()
        # A large change goes in several batches. None may show room that is not there, or a gang
        # before its pods.
        keys = sorted(
            self._changed, key=lambda k: (k not in self._objects, k.kind == Kind.KIND_WORKLOAD, k)
        )
        self._changed.clear()
        return [
            Event(upsert=self._objects[key]) if key in self._objects else deletion(*key)
            for key in keys
        ]

    def _put(self, key: Key, found: Object | None) -> None:
        if found == self._objects.get(key):
            return
        if found is None:
            del self._objects[key]
        else:
            self._objects[key] = found
        self._changed.add(key)
        self.on_change()

    def _take_object(self, resource: Resource, name: str, manifest: Json | None) -> None:
        try:
            found = manifests.convert(manifest) if manifest else None
        except manifests.ManifestError as error:
            log.warning("cannot read an object; its last version stands", cause=str(error))
            return
        key = self._keys.pop((resource, name), None) if found is None else Key.of(found)
        if key is None:
            return
        # A ClusterQueue and a Volcano Queue may have one name, and so may an object from a file.
        claims = self._claims.pop(key, {})
        claims.pop(resource, None)
        if found is not None:
            self._keys[resource, name], claims[resource] = key, found
        if len(claims) > 1:
            log.warning("two objects have one name", name=name, used=str(min(claims)))
        if claims:
            self._claims[key] = claims
        self._put(key, claims[min(claims)] if claims else self._from_files.get(key))

    def _take_definition(self, resource: Resource, name: str, manifest: Json | None) -> None:
        key = (resource, name)
        old, new = self._definitions.get(key), None
        if manifest:
            new = read_definition(resource, manifest)
        if new == old:
            return
        if old:
            del self._definitions[key], self.gangs[old.gang].definitions[key]
            self._touch(old.gang)
        if new:
            if new.problem:
                log.warning("cannot read an object", cause=new.problem)
            self._definitions[key] = self._gang(new.gang).definitions[key] = new
            self._touch(new.gang)

    def _take_pod(self, name: str, new: Member | None) -> None:
        old = self.members.get(name)
        if old and new and old.assumed and old.pod.uid == new.pod.uid and not new.pod.node:
            new.pod.node, new.assumed = old.pod.node, True
        if old and (new is None or new.succeeded or new.pod.node != old.pod.node):
            neighbours = self._bound.get(old.pod.node, {})
            if neighbours.pop(name, None) and not neighbours:
                del self._bound[old.pod.node]
        if old and old.gang and (new is None or new.gang != old.gang):
            del self.gangs[old.gang].members[name]
            self._touch(old.gang)
        if new:
            self._add(new, changed=new != old)
        elif old:
            del self.members[name]
            self._put(Key(Kind.KIND_POD, name), None)

    def _add(self, member: Member, changed: bool = True) -> None:
        self.members[member.name] = member
        if member.pod.node and not member.succeeded:
            self._bound.setdefault(member.pod.node, {})[member.name] = member
        if member.gang:
            self._gang(member.gang).members[member.name] = member
        if not changed:
            return
        if member.problem:
            log.warning("cannot read a pod", cause=member.problem)
        unplaceable = not member.pod.node and (member.gated or member.problem)
        found = None if member.succeeded or unplaceable else Object(pod=member.pod)
        self._put(Key(Kind.KIND_POD, member.name), found)
        if member.gang:
            self._touch(member.gang)

    def _gang(self, name: str) -> Gang:
        if name not in self.gangs:
            self.gangs[name] = Gang(name, self._settings.enforce)
        return self.gangs[name]

    def _touch(self, name: str) -> None:
        gang = self.gangs[name]
        gang.touch()
        if not (gang.members or gang.definitions):
            del self.gangs[name]
        self._changed_gangs.add(name)
        self.on_change()
        self.on_gang_change(name)


def _by_key(objects: Iterable[Object]) -> dict[Key, Object]:
    by_key = {Key.of(found): found for found in objects}
    for kind, name in by_key:
        if kind in _ONLY_FROM_THE_CLUSTER:
            raise SettingsError(
                f"the files hold the {Kind.Name(kind).removeprefix('KIND_').lower()} {name}, but "
                "nodes, pods and workloads come from the cluster; leave it out"
            )
    return by_key
