"""Completes pods and pod sets with what other objects say of them.

A pod is read once, on its own. Its volumes, its resource claims and the namespaces that its rules
select are looked up each time that it is sent, so the order of arrival does not matter.
"""

from collections.abc import Collection, Iterable, Mapping

from rackwise import Pod, PodSet
from rackwise.manifests import ManifestError, Origin, _pod_rules, _volumes
from rackwise.manifests._context import Context
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._resource_names import DEVICE_CLASS
from rackwise_kube._api import Json
from rackwise_kube._devices import ClaimedDevices, Stale
from rackwise_kube._members import USE_THE_GATE, Member
from rackwise_kube._references import References
from rackwise_kube._resources import (
    CLAIMS,
    DEVICE_KINDS,
    NAMESPACES,
    RESOURCE_CLAIMS,
    STORAGE,
    STORAGE_CLASSES,
    VOLUMES,
    Resource,
)
from rackwise_kube._volumes import Volumes

_UNREAD_NAMESPACES = "a namespaceSelector"


class Resolver:
    def __init__(self, forbidden: Collection[Resource]) -> None:
        self.devices = ClaimedDevices()
        self.may_steer = True
        self.only_claimable: set[str] = set()
        """The resources that nodes have only through a DeviceClass."""
        self._forbidden = forbidden
        self._context = Context()
        self._volumes = Volumes()
        self._referring: dict[str, Member] = {}
        """The pods that another object's change may affect."""
        self._changed: set[Resource] = set()
        self._rights_changed = False

    def take(self, resource: Resource, name: str, manifest: Json | None) -> None:
        """Stores or removes a Namespace, or an object of `STORAGE` or `DEVICE_KINDS`."""
        self._changed.add(resource)
        if resource in DEVICE_KINDS:
            self.devices.take(resource, name, manifest)
            return
        if resource != NAMESPACES:
            self._volumes.put(resource, name, manifest)
        found, (namespace, _, own_name) = Type(resource.group, resource.kind), name.rpartition("/")
        if manifest is None:
            self._context.remove(found, own_name, namespace or "default")
        else:
            kept = Fields(manifest | {"metadata": manifest["metadata"] | {"managedFields": None}})
            origin = Origin("the cluster", f"{resource.kind} {name}")
            self._context.add(found, own_name, Manifest(kept, self._context), origin)

    def review_rights(self) -> None:
        self._rights_changed = True

    def replace(self, old: Member | None, new: Member | None) -> None:
        """Notes that a pod has come, changed or gone."""
        self.devices.replace(old, new)
        if old:
            self._referring.pop(old.name, None)
        if new and (_claims_devices(new) or _looks_up(new)):
            self._referring[new.name] = new
        for member, present in ((old, False), (new, True)):
            if member and not member.succeeded and self._volumes.count(member, present):
                self._changed.add(CLAIMS)

    def settle(self) -> tuple[Stale, bool]:
        """What must be sent again, and whether pods that do not exist yet are affected too."""
        stale, changed, self._changed = self.devices.settle(), self._changed, set()
        rights, self._rights_changed = self._rights_changed, False
        storage = rights or not changed.isdisjoint(STORAGE)
        if storage or stale.everything or NAMESPACES in changed:
            for name, member in self._referring.items():
                if ((rights or stale.everything) and _claims_devices(member)) or _looks_up(
                    member, volumes=storage, namespaces=NAMESPACES in changed
                ):
                    stale.pods.add(name)
        return stale, rights or stale.everything or bool(changed - {RESOURCE_CLAIMS})

    def obstacle(self, member: Member) -> str:
        """What keeps a pod of ours from every node; empty if nothing does."""
        if member.steered and not self.may_steer:
            return "the bridge lacks the right to patch pods, and so cannot lift its gate"
        if member.claims and (unread := self._unread((CLAIMS, VOLUMES))):
            return f"it has a volume, and {unread}"
        if member.references and member.references.uses and (unread := self._unread(DEVICE_KINDS)):
            return f"it has a resource claim, and {unread}"
        if not member.steered and (claimed := self.only_claimable & member.pod.requests.keys()):
            return f"only kube-scheduler allocates its {min(claimed)}; {USE_THE_GATE}"
        return self._volumes.obstacle(member, STORAGE_CLASSES not in self._forbidden)

    def complete_pod(self, pod: Pod, references: References | None) -> None:
        if references or _names_a_class(pod.requests):
            self.devices.add_to_pod(references.uses if references else (), pod)
        if references:
            self._look_up(pod.template, references, may_move=bool(pod.workload or not pod.node))

    def complete_pod_set(self, pods: PodSet, references: References) -> None:
        self.devices.add_to_pod_set(references.uses, pods)
        self._look_up(pods, references, may_move=True)

    def _look_up(self, pods: PodSet, references: References, *, may_move: bool) -> None:
        manifest = Manifest(Fields(references.pod), self._context)
        try:
            if references.selects_namespaces:
                exclusive = [rule for rule in pods.pod_rules if rule.kind == rule.KIND_EXCLUSIVE]
                unsupported = [t for t in pods.unsupported if not t.startswith(_UNREAD_NAMESPACES)]
                pods.ClearField("pod_rules")
                pods.pod_rules.extend(exclusive)
                pods.unsupported[:] = unsupported
                add = _pod_rules.add_rules if may_move else _pod_rules.add_repelling_rules
                add(pods, manifest)
            if may_move:
                _volumes.add_volumes(pods, manifest)
        except ManifestError as error:
            pods.unsupported.append(f"an object that cannot be read ({error})"[:500])

    def _unread(self, resources: Iterable[Resource]) -> str:
        kinds = " and ".join(sorted(str(each) for each in resources if each in self._forbidden))
        return kinds and f"the bridge lacks the right to list and watch {kinds}"


def _claims_devices(member: Member) -> bool:
    return bool(member.references and member.references.uses) or _names_a_class(member.pod.requests)


def _looks_up(member: Member, *, volumes: bool = True, namespaces: bool = True) -> bool:
    """Whether it depends on such objects. Once it is bound, its volumes do not change."""
    if (found := member.references) is None:
        return False
    needs_volumes = found.has_volumes and not member.pod.node
    return (volumes and needs_volumes) or (namespaces and found.selects_namespaces)


def _names_a_class(requests: Mapping[str, int]) -> bool:
    return any(resource.startswith(DEVICE_CLASS) for resource in requests)
