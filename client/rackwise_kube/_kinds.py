"""The table of workload kinds, as the bridge uses it: what to watch, and what can be suspended."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rackwise.manifests._kinds._claims import Claim, Table
from rackwise.manifests._kinds._kind import Suspend, WorkloadKind
from rackwise.manifests._manifest import Owner, Type
from rackwise_kube._resources import JOB_SETS, JOBS, KUEUE_WORKLOADS, Resource, resource_of


class Suspendable(NamedTuple):
    """A kind that can be stopped without failing it."""

    resource: Resource
    field: Suspend
    deadline: str = ""
    can_wait: bool = True
    """Whether the bridge can keep its turn while it stays suspended."""

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(self.field.path.split("."))

    def is_suspended(self, manifest: Mapping[str, Any]) -> bool:
        return lookup(manifest, self.path) is self.field.value

    def has_deadline(self, manifest: Mapping[str, Any]) -> bool:
        return bool(self.deadline and lookup(manifest, self.deadline.split(".")))

    def obstacle(self, manifest: Mapping[str, Any]) -> str:
        """Why to suspend this one could fail it; empty if it could not."""
        if self.field.needs and lookup(manifest, self.field.needs.split(".")) is not True:
            return f"its controller allows that only with {self.field.needs}: true"
        if self.has_deadline(manifest) and not self.can_wait:
            return f"its {self.deadline} would run while it waited for room"
        return ""

    def suspend_patch(self, suspended: bool) -> dict[str, Any]:
        patch: dict[str, Any] = {self.path[-1]: suspended == self.field.value}
        for key in reversed(self.path[:-1]):
            patch = {key: patch}
        return patch


class Controller(NamedTuple):
    """An object's reference to the one that made it."""

    uid: str = ""
    kind: str = ""
    name: str = ""
    resource: Resource | None = None
    """Set for a kind that can be suspended, or that an eviction could fail."""
    replaces_pods: bool = False


def lookup(value: object, path: Iterable[str]) -> object:
    """None if it is absent. A custom resource may hold anything."""
    for key in path:
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


class Kinds:
    def __init__(self, custom: Iterable[WorkloadKind] = ()) -> None:
        self.table = Table(custom)
        by_resource = {resource_of(k.type, k.plural): k for k in self.table.kinds.values()}
        self.described = {resource: kind for resource, kind in by_resource.items() if kind.pods}
        """Those whose pods are joined to them through their labels or their controller."""
        self.suspendable = {
            resource: Suspendable(resource, kind.suspend, kind.deadline, _can_wait(resource, kind))
            for resource, kind in by_resource.items()
            if kind.suspend
        }
        # Kueue suspends the job of an inactive Workload, and queues it again once it is active.
        inactive = Suspend("spec.active", value=False)
        self.suspendable[KUEUE_WORKLOADS] = Suspendable(KUEUE_WORKLOADS, inactive)
        self._resources = {Type(r.group, r.kind): r for r in (*self.described, *self.suspendable)}

    def resource(self, found: Type) -> Resource:
        return self._resources[found]

    def controller(self, found: Type, name: str, uid: str) -> Controller:
        resource = self._resources.get(found)
        replaces = resource in self.described and self.described[resource].replaces_pods
        matters = resource in self.suspendable or not replaces
        return Controller(uid, found.kind, name, resource if matters else None, replaces)

    def controller_of(self, metadata: Mapping[str, Any]) -> Controller:
        return self.controller(*owner) if (owner := owner_of(metadata)) else Controller()

    def claims(self, metadata: Mapping[str, Any]) -> tuple[Claim, ...]:
        return self.table.claims(metadata.get("labels") or {}, owner_of(metadata))


def owner_of(metadata: Mapping[str, Any]) -> Owner | None:
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("controller"):
            found = Type(owner["apiVersion"].rpartition("/")[0], owner["kind"])
            return Owner(found, owner["name"], owner["uid"])
    return None


def _can_wait(resource: Resource, kind: WorkloadKind) -> bool:
    """Not a RayJob: the RayCluster that stands for it is deleted when it is suspended."""
    return bool(kind.pods or kind.wraps) or resource in (JOBS, JOB_SETS)
