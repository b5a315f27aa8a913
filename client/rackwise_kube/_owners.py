"""The objects above a pod that can be suspended, and which of them to suspend."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rackwise_kube._api import FIELD_MANAGER, Json
from rackwise_kube._kinds import Controller, Kinds, Suspendable, lookup
from rackwise_kube._kueue_admission import KueueAdmission
from rackwise_kube._resources import KUEUE_WORKLOADS, Resource

SUSPENDED = "rackwise/suspended"
"""The annotation on what Rackwise has suspended. Its value says why."""
SUSPENDED_PODS = "rackwise/suspended-pods"
"""Beside it: what its pods asked for, since admission may have added to their templates."""


@dataclass(slots=True)
class Owner:
    kind: Suspendable
    namespace: str
    name: str
    uid: str
    parent: Controller
    suspended: bool
    managers: tuple[str, ...]
    """Who set the field that suspends it, other than Rackwise."""
    cause: str | None
    """The annotation, which may be left from an earlier suspension."""
    pod_shapes: str
    admitted: bool
    """Whether it is a Workload for which Kueue has reserved quota."""
    admission: KueueAdmission | None
    """Set once its pods may start too."""
    obstacle: str
    """Why it must not be suspended, if it must not."""
    has_deadline: bool
    created: str
    api_version: str = field(compare=False)
    version: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.kind.resource.kind} {self.namespace}/{self.name}"

    @property
    def path(self) -> str:
        plural = self.kind.resource.plural
        return f"/apis/{self.api_version}/namespaces/{self.namespace}/{plural}/{self.name}"

    @property
    def suspended_by_us(self) -> bool:
        """Whoever sets the field after us takes it over, so their suspension is never undone."""
        return self.suspended and self.cause is not None and not self.managers

    def describe_suspension(self) -> str:
        if self.suspended_by_us:
            return f"Rackwise has suspended {self} until its pods are gone"
        return f"{self} is suspended" + (f" by {', '.join(self.managers)}" if self.managers else "")


def read_owner(resource: Resource, manifest: Json, kinds: Kinds) -> Owner:
    kind, metadata = kinds.suspendable[resource], manifest["metadata"]
    annotations = metadata.get("annotations") or {}
    field_path = tuple(f"f:{key}" for key in kind.path)
    managers = {
        entry.get("manager", "")
        for entry in metadata.get("managedFields") or ()
        if lookup(entry.get("fieldsV1"), field_path) is not None
    }
    return Owner(
        kind,
        metadata["namespace"],
        metadata["name"],
        metadata["uid"],
        kinds.controller_of(metadata),
        suspended=kind.is_suspended(manifest),
        managers=tuple(sorted(managers - {FIELD_MANAGER})),
        cause=annotations.get(SUSPENDED),
        pod_shapes=annotations.get(SUSPENDED_PODS, ""),
        admitted=lookup(manifest, ("status", "admission")) is not None,
        admission=KueueAdmission.of(manifest) if resource == KUEUE_WORKLOADS else None,
        obstacle=kind.obstacle(manifest),
        has_deadline=kind.has_deadline(manifest),
        created=metadata["creationTimestamp"],
        api_version=manifest["apiVersion"],
        version=metadata["resourceVersion"],
    )


class Owners:
    def __init__(self) -> None:
        self.annotated: dict[str, Owner] = {}
        """By uid, those that have our annotation."""
        self._by_name: dict[tuple[Resource, str], Owner] = {}
        self._by_uid: dict[str, Owner] = {}
        self._children: dict[str, dict[str, Owner]] = {}

    def get(self, uid: str) -> Owner | None:
        return self._by_uid.get(uid)

    def put(self, resource: Resource, name: str, new: Owner | None) -> set[str]:
        """Stores or removes one. Returns the uids of the owners whose pods that may affect."""
        old = self._by_name.pop((resource, name), None)
        affected = set(self.family(old)) if old and old != new else set()
        if old:
            del self._by_uid[old.uid]
            self.annotated.pop(old.uid, None)
            siblings = self._children.get(old.parent.uid, {})
            if siblings.pop(old.uid, None) and not siblings:
                del self._children[old.parent.uid]
        if new:
            self._by_name[resource, name] = self._by_uid[new.uid] = new
            if new.parent.uid:
                self._children.setdefault(new.parent.uid, {})[new.uid] = new
            if new.cause is not None:
                self.annotated[new.uid] = new
            if new != old:
                affected.update(self.family(new))
        return affected

    def top(self, uid: str) -> Owner | None:
        """What to suspend to stop the pods that `uid` makes. Anything lower would be resumed."""
        top, seen = None, set()
        while uid and uid not in seen:
            seen.add(uid)
            children = self._children.get(uid, {}).values()
            if queued := [o for o in children if o.kind.resource == KUEUE_WORKLOADS]:
                return min(queued, key=lambda workload: (not workload.admitted, workload.name))
            if (owner := self._by_uid.get(uid)) is None:
                break
            top, uid = owner, owner.parent.uid
        return top

    def family(self, owner: Owner) -> Iterator[str]:
        """The uids of the objects whose pods stop when it is suspended."""
        is_kueues = owner.kind.resource == KUEUE_WORKLOADS and owner.parent.uid
        todo, seen = [owner.parent.uid if is_kueues else owner.uid], set()
        while todo:
            if (uid := todo.pop()) not in seen:
                seen.add(uid)
                yield uid
                todo += self._children.get(uid, ())
