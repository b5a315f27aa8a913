"""Which nodes a pod's persistent volumes allow, and what keeps it from any node."""

from collections.abc import Iterator
from typing import NamedTuple

from rackwise import NodeSelectorTerm, Requirement
from rackwise_kube._api import Json
from rackwise_kube._members import USE_THE_GATE, Member
from rackwise_kube._resources import CLAIMS, Resource
from rackwise_kube._selectors import both, read_requirements

# A volume may give its zones or regions as labels, in place of a node affinity.
_ZONE_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class _Claim(NamedTuple):
    volume: str
    """Empty until it is bound."""
    deleting: bool
    single_pod: bool


class Volumes:
    def __init__(self) -> None:
        self._claims: dict[str, _Claim] = {}
        self._affinities: dict[str, list[NodeSelectorTerm]] = {}
        self._users: dict[str, dict[str, Member]] = {}
        """By claim, the pods that mount it."""

    def put(self, resource: Resource, name: str, manifest: Json | None) -> bool:
        """Stores or removes a claim or a volume. Returns whether that may matter to a pod."""
        if resource == CLAIMS:
            old_claim = self._claims.pop(name, None)
            if manifest:
                self._claims[name] = _read_claim(manifest)
            return old_claim != self._claims.get(name)
        old_affinity = self._affinities.pop(name, None)
        if manifest:
            self._affinities[name] = _read_affinity(manifest)
        return old_affinity != self._affinities.get(name)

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

    def obstacle(self, member: Member) -> str:
        """Why the pod cannot be bound anywhere; empty if nothing stops it."""
        for name in member.claims:
            claim, title = self._claims.get(name), f"its PersistentVolumeClaim {name}"
            if claim is None:
                return f"{title} does not exist; create it"
            if claim.deleting:
                return f"{title} is being deleted"
            if not claim.volume:
                return (
                    f"{title} is not bound to a volume. If it waits for its first consumer, "
                    f"{USE_THE_GATE}"
                )
            if claim.volume not in self._affinities:
                return f"the volume {claim.volume} of {title} does not exist"
            users = self._users.get(name, {}).values() if claim.single_pod else ()
            if others := [other.name for other in users if _goes_first(other, member)]:
                return f"{title} is ReadWriteOncePod, and pod {min(others)} also mounts it"
        return ""

    def affinities(self, member: Member) -> Iterator[tuple[str, list[NodeSelectorTerm]]]:
        """For each volume that only some nodes can reach, what to call it and those nodes."""
        for name in member.claims:
            if (claim := self._claims.get(name)) and (terms := self._affinities.get(claim.volume)):
                yield f"the location of volume {claim.volume} (claim {name})", terms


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
        deleting="deletionTimestamp" in manifest["metadata"],
        single_pod="ReadWriteOncePod" in (spec.get("accessModes") or ()),
    )


def _read_affinity(manifest: Json) -> list[NodeSelectorTerm]:
    required = (manifest["spec"].get("nodeAffinity") or {}).get("required") or {}
    terms = [
        NodeSelectorTerm(
            match_expressions=read_requirements(term.get("matchExpressions")),
            match_fields=read_requirements(term.get("matchFields")),
        )
        for term in required.get("nodeSelectorTerms") or ()
    ]
    for label, value in (manifest["metadata"].get("labels") or {}).items():
        if label in _ZONE_LABELS:
            keys = sorted({label, _ZONE_LABELS[label]})
            in_zone = [[Requirement(key=k, operator="In", values=value.split("__"))] for k in keys]
            # As for kube-scheduler, a node that is in no zone at all will do.
            zoneless = [Requirement(key=key, operator="DoesNotExist") for key in _ZONE_LABELS]
            terms = both(
                terms, [NodeSelectorTerm(match_expressions=r) for r in (*in_zone, zoneless)]
            )
    return terms
