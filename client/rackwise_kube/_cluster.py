"""The cluster as last heard, and what it comes to for Rackwise.

The watches only store what they hear and mark what it bears on. Gangs and pods are turned into API
objects in `changes`, once for a whole burst, and whatever the order of arrival.
"""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

import structlog

from rackwise import Event, Kind, Node, Object, Pod, Workload
from rackwise.manifests._exclusive import restate
from rackwise.v1.objects_pb2 import DisruptionBudget
from rackwise_kube._api import Json
from rackwise_kube._bind_record import BindRecord
from rackwise_kube._catalog import Catalog, Key
from rackwise_kube._definitions import Definition, definition_of, read_definition
from rackwise_kube._described import DescribedObjects, read_described
from rackwise_kube._gangs import Gang
from rackwise_kube._jobs import Job, read_job
from rackwise_kube._members import GangKey, Member, read_member
from rackwise_kube._mirrored_budgets import MirroredBudgets
from rackwise_kube._names import name_gangs
from rackwise_kube._nodes import Nodes
from rackwise_kube._owners import Owner, Owners, read_owner
from rackwise_kube._pods import Pods
from rackwise_kube._resolver import Resolver
from rackwise_kube._resources import (
    BUDGETS,
    DEFINE_GANGS,
    DEVICE_KINDS,
    JOBS,
    NAMESPACES,
    NODES,
    PODS,
    STORAGE,
    VOLCANO_JOBS,
    Resource,
)
from rackwise_kube._restrictions import restrict_steered, restrict_to_flavors
from rackwise_kube._settings import Settings
from rackwise_kube._steering import ShunnedNodes
from rackwise_kube._time_limits import TimeLimits

log = structlog.get_logger()


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self.pods = Pods()
        self.owners = Owners()
        self.gangs: dict[str, Gang] = {}
        """By the name of their Workload."""
        self.forbidden: set[Resource] = set()
        """The kinds that the bridge may not read."""
        self.on_change: Callable[[], None] = lambda: None
        self.on_gang_change: Callable[[str], None] = lambda _name: None
        self.on_node: Callable[[str, Json | None], None] = lambda _name, _manifest: None
        self.on_prepared: Callable[[], None] = lambda: None
        self.is_preparing = False

        self._settings = settings
        self.catalog = Catalog(settings.objects, settings.enforce)
        self._resolver = Resolver(self.forbidden)
        self.nodes = Nodes(self.catalog, self._resolver.devices)
        self._budgets = MirroredBudgets()
        self._kinds = settings.kinds
        self._limits = TimeLimits(self._kinds)
        self._described = DescribedObjects(settings, self.owners, self.forbidden)
        self._definitions: dict[tuple[Resource, str], Definition] = {}
        self._jobs: dict[str, Job] = {}
        self._namesakes: dict[tuple[str, str], dict[GangKey, Gang]] = {}
        """All the gangs, by namespace and plain name."""
        self._gang_of_owner: dict[str, GangKey] = {}
        self._shunned = ShunnedNodes()
        self._changed_pods: set[str] = set()
        self._changed_gangs: set[GangKey] = set()

    def get(self, kind: Kind.ValueType, name: str) -> Object | None:
        return self.catalog.objects.get(Key(kind, name))

    def node(self, name: str) -> Node | None:
        return self.nodes.get(name)

    def is_lost(self, node: str) -> bool:
        return (found := self.node(node)) is None or found.not_ready

    def is_stranded(self, member: Member) -> bool:
        """Whether it is told to stop, with no kubelet to see to it. Its gang does not wait."""
        return member.ours and member.pod.terminating and self.is_lost(member.pod.node)

    def pods_under(self, owner: Owner) -> Iterator[Member]:
        for uid in self.owners.family(owner):
            yield from self.pods.made_by(uid)

    def gang_of(self, member: Member) -> Gang | None:
        return self.find(member.gang) if member.gang else None

    def gang_defined_by(self, resource: Resource, name: str) -> Gang | None:
        definition = self._definitions.get((resource, name))
        return self.find(definition.gang) if definition else None

    def gang_key_of(self, uid: str) -> GangKey | None:
        """Of the gang that the object with this uid defines."""
        return self._gang_of_owner.get(uid)

    def budgets_over(self, pod: Pod) -> Iterator[DisruptionBudget]:
        return self._budgets.over(pod.namespace, [pod])

    def gangs_under(self, owner: Owner) -> Iterator[Gang]:
        keys = {self._gang_of_owner.get(uid) for uid in self.owners.family(owner)}
        return (gang for key in keys if key and (gang := self.find(key)))

    def obstacle(self, member: Member) -> str:
        """What keeps a pod from every node; empty if nothing does."""
        return self._resolver.obstacle(member)

    def as_sent(self, member: Member) -> Pod:
        """With its volumes and devices, unless it is too new to have been sent."""
        found = self.get(Kind.KIND_POD, member.name)
        return found.pod if found and found.pod.uid == member.pod.uid else member.pod

    def take(self, resource: Resource, name: str, manifest: Json | None) -> None:
        """The reflectors' sink."""
        if resource in self._kinds.suspendable or resource == VOLCANO_JOBS:
            self._take_limits(resource, name, manifest)
        if resource == VOLCANO_JOBS:
            return
        if resource == PODS:
            self._take_pod(name, read_member(name, manifest, self._settings) if manifest else None)
        elif resource in STORAGE or resource in DEVICE_KINDS:
            self._resolver.take(resource, name, manifest)
            if resource in DEVICE_KINDS:
                self.catalog.expect_claims()
            self.on_change()
        elif resource in self._kinds.described:
            self._take_described(resource, name, manifest)
        elif resource in self._kinds.suspendable or resource in DEFINE_GANGS:
            self._take_workload(resource, name, manifest)
        elif resource == BUDGETS:
            if self._budgets.put(name, manifest):
                namespace = name.partition("/")[0]
                for gang in (g for g in self.gangs.values() if g.key.namespace == namespace):
                    self.touch(gang.key)
        elif resource == NODES:
            self._take_node(name, manifest)
        elif self.catalog.take(resource, name, manifest):
            self.on_change()
            if resource == NAMESPACES:
                self._resolver.take(resource, name, manifest)

    def set_access(self, resource: Resource, allowed: bool) -> None:
        if allowed == (resource in self.forbidden):
            self.forbidden ^= {resource}
            self._resolver.review_rights()
            self._join_again(self._described.claimants_of(resource))

    def set_may_steer(self, allowed: bool) -> None:
        if allowed != self._resolver.may_steer:
            self._resolver.may_steer = allowed
            self._mark(member for member in self.pods.unbound.values() if member.steered)

    def shun(self, refused: Iterable[Member]) -> None:
        """Keeps the successors of these pods off their nodes for a while."""
        for member in refused:
            self._shunned.add(member.lineage, member.pod.node)

    def assume_bound(self, member: Member, node: str, record: BindRecord) -> None:
        """Counts a bind at once. Until the watch shows it, the room would look free."""
        old = self.pods.get(member.name)
        if old and old.pod.uid == member.pod.uid and not old.pod.node:
            self._take_pod(old.name, (old.as_read or old).bound(node, record))

    def touch(self, key: GangKey) -> None:
        if gang := self.find(key):
            gang.changed = True
        self._changed_gangs.add(key)
        self.on_change()

    async def prepare(self) -> None:
        """Does the slow part of `refresh` in a thread. Call nothing that refreshes meanwhile."""
        self.is_preparing = True
        try:
            await self._resolver.devices.settle_in_thread()
        finally:
            self.is_preparing = False
        self.on_prepared()

    def everything(self) -> list[Object]:
        """All the objects. Changes are then counted from here."""
        self.changes()
        return list(self.catalog.objects.values())

    def changes(self) -> list[Event]:
        """What differs since this or `everything` was last called."""
        self.refresh()
        return self.catalog.changes()

    def refresh(self) -> None:
        """Brings the catalog up to what has been heard."""
        self._mark_stale()
        changed = [gang for key in self._changed_gangs if (gang := self.find(key))]
        self._changed_gangs.clear()
        placeholders = [name for gang in changed for name in gang.shape.placeholders]
        for gang in changed:
            self._reshape(gang)
        for name in placeholders:
            self.catalog.put(Key(Kind.KIND_POD, name), None)
        names = [name for key in {g.key[1:] for g in changed} for name in self._rename(key)]
        for name in self._changed_pods:
            member, departed = self.pods.get(name), self._resolver.devices.departed(name)
            found = self._pod_object(member) if member else departed and Object(pod=departed)
            self.catalog.put(Key(Kind.KIND_POD, name), found)
        self._changed_pods.clear()
        for name in names:
            self.on_gang_change(name)

    def _reshape(self, gang: Gang) -> None:
        old = gang.shape
        gang.reshape(self.obstacle, self.is_stranded, self.is_lost)
        self._changed_pods |= old.withheld.keys() ^ gang.shape.withheld.keys()
        marks = attrgetter("replicated_jobs", "admission", "exclusive")
        if marks(old) != marks(gang.shape):
            self._changed_pods |= gang.members.keys()

    def _rename(self, plain_name: tuple[str, ...]) -> set[str]:
        """Names the gangs of one plain name, and stores them. Returns their old and new names."""
        namespace, own_name = plain_name
        gangs = self._namesakes.pop((namespace, own_name))
        names = name_gangs(gangs.values())
        old_names = {gang.name for gang in gangs.values() if gang.name}
        for name in old_names - set(names.values()):
            del self.gangs[name]
            self.catalog.put(Key(Kind.KIND_WORKLOAD, name), None)
        for key, gang in gangs.items():
            if gang.name != names.get(key, ""):
                gang.name = names.get(key, "")
                self._changed_pods |= gang.members.keys()
            if gang.members or gang.definitions or gang.jobs:
                self._namesakes.setdefault((namespace, own_name), {})[key] = gang
            if gang.name:
                self._store(gang)
        return old_names | set(names.values())

    def _store(self, gang: Gang) -> None:
        self.gangs[gang.name] = gang
        workload: Workload | None = gang.shape.workload
        if workload is not None:
            workload.namespace, _, workload.name = gang.name.partition("/")
            workload.ClearField("budgets")
            workload.budgets.extend(
                self._budgets.over(workload.namespace, [m.pod for m in gang.staying])
            )
        found = None if workload is None else Object(workload=workload)
        for pods in found.workload.pod_sets if found else ():
            if references := gang.shape.references.get(pods.name):
                self._resolver.complete_pod_set(pods, references)
        self.catalog.put(Key(Kind.KIND_WORKLOAD, gang.name), found)
        for name, member in gang.shape.placeholders.items():
            self.catalog.put(Key(Kind.KIND_POD, name), self._pod_object(member))

    def _pod_object(self, member: Member) -> Object | None:
        gang = self.gang_of(member)
        withheld = member.name in gang.shape.withheld if gang else member.problem
        if member.succeeded or (withheld and not member.pod.node):
            return None
        found = Object(pod=member.pod)
        found.pod.protected |= member.strayed
        if gang:
            found.pod.workload = "" if self.is_stranded(member) else gang.name.partition("/")[2]
        self._resolver.complete_pod(found.pod, member.references)
        if member.references and not member.ours:
            self.pods.wanted_by_others.update(found.pod.requests)
        if gang is None:
            return found
        template, admission = found.pod.template, gang.shape.admission
        if pods := gang.shape.exclusive.get(member.pod.pod_set):
            restate(template, pods)
        if member.steered:
            restrict_steered(template, self._shunned.of(member.lineage))
        if admission:
            flavors = (self.get(Kind.KIND_FLAVOR, name) for name in admission.flavors_of(member))
            restrict_to_flavors(template, (each.flavor for each in flavors if each))
        if part := gang.shape.replicated_jobs.get(member.pod.pod_set):
            part.set_rank(found.pod, member)
        return found

    def _take_node(self, name: str, manifest: Json | None) -> None:
        was_lost = self.is_lost(name)
        self.on_node(name, manifest)
        if not self.nodes.take(name, manifest):
            return
        self.on_change()
        if was_lost != self.is_lost(name):
            ours = (member for member in self.pods.bound_to(name) if member.ours)
            self._mark(m for m in ours if m.pod.terminating or m.is_expendable)

    def _take_limits(self, resource: Resource, name: str, manifest: Json | None) -> None:
        if uid := self._limits.put(resource, name, manifest):
            owner = self.owners.get(uid)
            for each in self.owners.family(owner) if owner else [uid]:
                made = {member.gang for member in self.pods.made_by(each)}
                for key in filter(None, {*made, self._gang_of_owner.get(each)}):
                    self.touch(key)

    def _take_workload(self, resource: Resource, name: str, manifest: Json | None) -> None:
        definition = None
        if resource in DEFINE_GANGS:
            definition = read_definition(resource, manifest, self._kinds) if manifest else None
            job = None
            if resource == JOBS and self._settings.enforce:
                job = read_job(name, manifest, self._settings) if manifest else None
                # Once it has finished, a Job matters only as a part of a larger gang.
                is_over = definition is None and job and job.template.definer == JOBS
                # The pods of an MPIJob's launcher join the MPIJob's gang.
                is_part = job and job.template.memberships
                self._take_job(name, None if is_over or is_part else job)
            # A Job whose pods join another gang has none of its own.
            joins_another = job and definition and job.template.gang != definition.gang
            self._take_definition(resource, name, None if joins_another else definition)
        self._take_owner(resource, name, manifest, resource in DEFINE_GANGS and definition is None)

    def _take_described(self, resource: Resource, name: str, manifest: Json | None) -> None:
        found = read_described(resource, manifest, self._settings) if manifest else None
        claimants = self._described.put(resource, name, found)
        self._take_owner(resource, name, manifest, is_over=found is None)
        self._define(resource, name)
        self._join_again(claimants)

    def _define(self, resource: Resource, name: str) -> None:
        """Only a gang that can be suspended outlives its pods. Any other is known through them."""
        if resource in self._kinds.suspendable:
            found = self._described.get(resource, name)
            templates = self._described.templates(found) if found else []
            self._take_definition(resource, name, definition_of(templates))

    def _take_owner(
        self, resource: Resource, name: str, manifest: Json | None, is_over: bool
    ) -> None:
        if resource not in self._kinds.suspendable:
            return
        owner = read_owner(resource, manifest, self._kinds) if manifest else None
        if owner and owner.cause is None and is_over:
            owner = None
        # Kueue makes a Workload for a pod on its own too.
        if owner and owner.parent.kind == "Pod":
            self._mark(filter(None, [self.pods.get(f"{owner.namespace}/{owner.parent.name}")]))
        for uid in self.owners.put(resource, name, owner):
            made = list(self.pods.made_by(uid))
            for key in filter(None, {*(m.gang for m in made), self._gang_of_owner.get(uid)}):
                self.touch(key)
            # Whether Kueue has a Workload for a described object decides its gang.
            self._join_again(member.name for member in made if member.described)
            if (
                affected := self.owners.get(uid)
            ) and affected.kind.resource in self._kinds.described:
                self._define(affected.kind.resource, f"{affected.namespace}/{affected.name}")

    def _join_again(self, names: Iterable[str]) -> None:
        for name in names:
            if member := self.pods.get(name):
                self._take_pod(name, member.as_read or member)

    def _take_job(self, name: str, new: Job | None) -> None:
        if new == (old := self._jobs.get(name)):
            return
        if old and old.template.gang:
            del self._jobs[name], self._gang(old.template.gang).jobs[old.uid]
            self._gang_of_owner.pop(old.uid, None)
        if new and new.template.gang:
            self._jobs[name] = self._gang(new.template.gang).jobs[new.uid] = new
            self._gang_of_owner[new.uid] = new.template.gang

    def _take_definition(self, resource: Resource, name: str, new: Definition | None) -> None:
        key = (resource, name)
        if new == (old := self._definitions.get(key)):
            return
        if old:
            del self._definitions[key], self._gang(old.gang).definitions[key]
            if name not in self._jobs or self._jobs[name].uid != old.uid:
                self._gang_of_owner.pop(old.uid, None)
        if new:
            if new.problem:
                log.warning("cannot read an object", cause=new.problem)
            self._definitions[key] = self._gang(new.gang).definitions[key] = new
            self._gang_of_owner[new.uid] = new.gang

    def _take_pod(self, name: str, new: Member | None) -> None:
        old = self.pods.get(name)
        if old and new and old.assumed and old.pod.uid == new.pod.uid and not new.pod.node:
            new = new.bound(old.pod.node, old.bound_as)
        new = self._described.join(new) if new else None
        changed = new != old
        if old:
            self.pods.remove(old)
            self._described.count(old, present=False)
            if old.gang and changed:
                del self._gang(old.gang).members[name]
        if new:
            self.pods.add(new)
            self._described.count(new, present=True)
            if new.gang:
                self._gang(new.gang, touch=changed).members[name] = new
            if new.unreadable and not (old and old.unreadable):
                log.warning("cannot place a pod", cause=new.unreadable)
        if not changed:
            return
        self._resolver.replace(old, new)
        self._changed_pods.add(name)
        self.on_change()

    def _mark_stale(self) -> None:
        """Marks what depends on objects that have changed, and stores the nodes that have."""
        stale, affects_templates = self._resolver.settle()
        self.nodes.store(stale)
        if (only_claimable := self.nodes.only_claimable()) != self._resolver.only_claimable:
            self._resolver.only_claimable = only_claimable
            self._mark(member for member in self.pods.unbound.values() if member.ours)
        self._changed_pods |= stale.pods
        self._mark(filter(None, map(self.pods.unbound.get, stale.pods)))
        for gang in self.gangs.values() if affects_templates else ():
            if gang.shape.placeholders or (gang.shape.references and not gang.staying):
                self.touch(gang.key)
        if pardoned := self._shunned.expire():
            self._mark(m for m in self.pods.unbound.values() if m.lineage in pardoned)

    def _mark(self, members: Iterable[Member]) -> None:
        for member in members:
            self._changed_pods.add(member.name)
            if member.gang:
                self.touch(member.gang)

    def find(self, key: GangKey) -> Gang | None:
        return self._namesakes.get((key.namespace, key.name), {}).get(key)

    def _gang(self, key: GangKey, touch: bool = True) -> Gang:
        """The gang, made if need be, which is about to be changed."""
        gangs = self._namesakes.setdefault((key.namespace, key.name), {})
        if key not in gangs:
            gangs[key] = Gang(key, self._settings, self.owners, self._limits, self.forbidden)
        if touch:
            self.touch(key)
        return gangs[key]
