"""What, in its persistent volumes, keeps a pod from every node."""

from typing import NamedTuple

from rackwise_kube._api import Json
from rackwise_kube._members import USE_THE_GATE, Member
from rackwise_kube._resources import CLAIMS, VOLUMES, Resource


class _Claim(NamedTuple):
    volume: str
    """Empty until it is bound."""
    storage_class: str
    """Empty if it has been given its volume, even if it is not bound to it yet."""
    deleting: bool
    single_pod: bool


class Volumes:
    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}
        self._volumes: set[str] = set()
        self._waiting_classes: set[str] = set()
        """Those that wait for a claim's first consumer."""
        self._users: dict[str, dict[str, Member]] = {}
        """By claim, the pods that mount it."""

    def put(self, resource: Resource, name: str, manifest: Json | None) -> None:
        """Stores or removes a claim, a volume or a StorageClass."""
        if resource == CLAIMS:
            self._claims.pop(name, None)
            if manifest:
                self._claims[name] = _read_claim(manifest)
        elif resource == VOLUMES:
            (self._volumes.add if manifest else self._volumes.discard)(name)
        elif manifest and manifest.get("volumeBindingMode") == "WaitForFirstConsumer":
            self._waiting_classes.add(name)
        else:
            self._waiting_classes.discard(name)

    def count(self, member: Member, present: bool) -> bool:
        """Notes that a pod came or left. Returns whether that may matter to another."""
        for name in member.claims:
            users = self._users.setdefault(name, {})
            users.pop(member.name, None)
            if present:
                users[member.name] = member
            elif not users:
                del self._users[name]
        return any(name in self._claims and self._claims[name].single_pod for name in member.claims)

    def obstacle(self, member: Member, knows_classes: bool) -> str:
        """Why the pod cannot be bound anywhere; empty if nothing stops it."""
        for name in member.claims:
            claim, title = self._claims.get(name), f"its PersistentVolumeClaim {name}"
            if claim is None:
                return f"{title} does not exist; create it"
            if claim.deleting:
                return f"{title} is being deleted"
            if claim.volume and claim.volume not in self._volumes:
                return f"the volume {claim.volume} of {title} does not exist"
            if not claim.volume and claim.storage_class not in self._waiting_classes:
                lack = ", and the bridge lacks the right to list and watch storageclasses"
                return f"{title} is not bound to a volume{'' if knows_classes else lack}"
            if not (claim.volume or member.steered):
                return f"{title} waits for kube-scheduler to have it provisioned; {USE_THE_GATE}"
            users = self._users.get(name, {}).values() if claim.single_pod else ()
            if others := [other.name for other in users if _goes_first(other, member)]:
                return f"{title} is ReadWriteOncePod, and pod {min(others)} also mounts it"
        return ""


def _goes_first(other: Member, member: Member) -> bool:
    """Of two pods that share a claim for one. Two of one gang keep each other out."""
    if other.name == member.name or member.pod.node:
        return False
    if other.pod.node or other.gang == member.gang:
        return True
    return other.ours and (other.created, other.name) < (member.created, member.name)


def _read_claim(manifest: Json) -> _Claim:
    spec, phase = manifest["spec"], (manifest.get("status") or {}).get("phase")
    completed = "pv.kubernetes.io/bind-completed" in (manifest["metadata"].get("annotations") or ())
    return _Claim(
        volume=spec.get("volumeName", "") if phase == "Bound" or completed else "",
        storage_class="" if spec.get("volumeName") else spec.get("storageClassName", ""),
        deleting="deletionTimestamp" in manifest["metadata"],
        single_pod="ReadWriteOncePod" in (spec.get("accessModes") or ()),
    )
