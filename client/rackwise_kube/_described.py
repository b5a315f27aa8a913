"""The objects of the table's kinds, such as PyTorchJobs and Deployments, and their pods' gangs.

A pod's labels and controller name the objects that it may belong to, but only the object says
whether its pods are a gang. So a pod of ours waits until its object has been seen, and is joined
afresh whenever that object changes.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from rackwise import Pod, Workload, manifests
from rackwise.manifests._convert import title
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._claims import Claim
from rackwise.manifests._kinds._describe import Description, Form, describe
from rackwise.manifests._manifest import Manifest, Type
from rackwise_kube._api import Json
from rackwise_kube._kinds import Controller, lookup
from rackwise_kube._members import GangKey, Member, read_member, template_pod, whole_number
from rackwise_kube._owners import Owners
from rackwise_kube._references import References, references_by_pod_set
from rackwise_kube._resources import JOBS, KUEUE_WORKLOADS, Resource
from rackwise_kube._settings import Settings

_REVISION = "deployment.kubernetes.io/revision"


@dataclass(slots=True)
class Described:
    resource: Resource
    controller: Controller
    """Itself, as the maker of its pods."""
    has_parent: bool
    revision: int
    """Of a Deployment or one of its ReplicaSets."""
    description: Description | None = None
    """None if its pods are independent, or it cannot be read."""
    rolling: bool = False
    """Whether it has pods of an older revision, in a gang of their own."""
    problem: str = ""
    references: dict[str, References] = field(default_factory=dict)
    """By pod set."""
    templates: dict[str, Member] = field(default_factory=dict, compare=False)
    """By pod set, each read as a pod. Kept only in enforce mode."""

    @property
    def workload(self) -> Workload | None:
        return self.description.workload if self.description else None


def read_described(resource: Resource, manifest: Json, settings: Settings) -> Described | None:
    """None once it has finished."""
    kinds, metadata = settings.kinds, manifest["metadata"]
    kind, annotations = kinds.described[resource], metadata.get("annotations") or {}
    found = Described(
        resource,
        kinds.controller(kind.type, metadata["name"], metadata["uid"]),
        has_parent=bool(kinds.controller_of(metadata).uid),
        revision=whole_number(annotations.get(_REVISION)) or 0,
    )
    try:
        description = describe(kind, Manifest(Fields(manifest)), kinds.table)
        if description:
            found.references = references_by_pod_set(description.workload, description.templates)
    except manifests.ManifestError as error:
        error.object = title(manifest)
        return replace(found, problem=str(error))
    if description is None:
        return None
    if description.form == Form.PODS:
        return found
    found.description, workload = description, description.workload
    workload.paused |= "deletionTimestamp" in metadata
    if description.form == Form.REVISIONS:
        updated, made = (lookup(manifest, ("status", k)) for k in ("updatedReplicas", "replicas"))
        found.rolling = (updated or 0) != (made or 0)
    for pods, template in zip(workload.pod_sets, description.templates):
        if settings.enforce and (member := _template(manifest, template, settings)):
            member.pod.pod_set, member.pod.uid = pods.name, ""
            member.pod.template.unsupported[:] = pods.unsupported
            # Its controller adds labels, and the rules may take their values.
            member.pod.labels.update(pods.labels)
            member.pod.template.ClearField("pod_rules")
            member.pod.template.pod_rules.extend(pods.pod_rules)
            found.templates[pods.name] = member
    description.templates = []
    return found


def _template(manifest: Json, template: Manifest, settings: Settings) -> Member | None:
    name = "{namespace}/{name}".format(**manifest["metadata"])
    try:
        return read_member(name, template_pod(manifest, dict(template.fields.raw)), settings)
    except (AttributeError, LookupError, TypeError, ValueError):
        # No API server has checked a custom resource's template as it checks a pod.
        return None


class DescribedObjects:
    def __init__(self, settings: Settings, owners: Owners, forbidden: Collection[Resource]) -> None:
        self._kinds = settings.kinds
        self._owners = owners
        self._forbidden = forbidden
        self._objects: dict[tuple[Type, str], Described] = {}
        self._claimants: dict[tuple[Type, str], set[str]] = {}

    def put(self, resource: Resource, name: str, new: Described | None) -> list[str]:
        """Stores or removes one. Returns the pods to join again."""
        key = Type(resource.group, resource.kind), name
        if new == self._objects.get(key):
            return []
        if new is None:
            del self._objects[key]
        else:
            self._objects[key] = new
        return list(self._claimants.get(key, ()))

    def get(self, resource: Resource, name: str) -> Described | None:
        return self._objects.get((Type(resource.group, resource.kind), name))

    def claimants_of(self, resource: Resource) -> list[str]:
        found = Type(resource.group, resource.kind)
        return [pod for key, pods in self._claimants.items() if key[0] == found for pod in pods]

    def count(self, member: Member, present: bool) -> None:
        for claim in member.memberships:
            key = claim.type, f"{member.pod.namespace}/{claim.name}"
            pods = self._claimants.setdefault(key, set())
            (pods.add if present else pods.discard)(member.name)
            if not pods:
                del self._claimants[key]

    def join(self, member: Member) -> Member:
        """The pod, in the gang of the highest object that it claims. `member` is as it was read."""
        namespace, missing = member.pod.namespace, None
        for claim in member.memberships:
            if (resource := self._kinds.resource(claim.type)) in self._forbidden:
                lack = f"; or give the bridge the right to list and watch {resource}"
                return _amended(member, member.problem + lack) if member.problem else member
            found = self._objects.get((claim.type, f"{namespace}/{claim.name}"))
            if found is None or claim.uid not in ("", found.controller.uid):
                missing = missing or claim
            elif not (missing and found.has_parent):
                return self._join(member, found, claim)
        if missing and not _names_its_group(member):
            absent = f"{missing.type.kind} {namespace}/{missing.name}"
            return _amended(member, f"{absent} does not exist or has finished")
        return member

    def _join(self, member: Member, found: Described, claim: Claim) -> Member:
        if found.description is None:
            is_unknown = found.problem and not _names_its_group(member)
            return _amended(member, found.problem) if is_unknown else member
        joined = self.as_member_of(found, member, claim)
        if not member.pod.pod_set or not _names_its_group(member):
            joined.pod.pod_set, rank = found.description.place(claim)
            joined.pod.ClearField("rank")
            if rank is not None:
                joined.pod.rank = rank
        own = member.memberships[-1]
        maker = self._objects.get((own.type, f"{member.pod.namespace}/{own.name}"), found)
        joined.outdated = found.description.form == Form.REVISIONS and (
            maker.revision < found.revision
        )
        return joined

    def as_member_of(self, found: Described, member: Member, claim: Claim) -> Member:
        assert found.description
        pod = Pod()
        pod.CopyFrom(member.pod)
        # The object answers for pods that another pod, a ReplicaSet or a StatefulSet made for it.
        controller = member.controller if member.controller.resource else found.controller
        joined = replace(member, pod=pod, controller=controller, described=found, as_read=member)
        if _names_its_group(member):
            return joined
        joined.definer, joined.implied, joined.strayed = found.resource, None, False
        joined.problem = member.unreadable
        # Kueue's Workload holds the gang's quota, so the two must be one.
        top = self._owners.top(found.controller.uid)
        if top and top.kind.resource == KUEUE_WORKLOADS and found.description.form == Form.GANG:
            joined.gang = GangKey.of(KUEUE_WORKLOADS, pod.namespace, top.name)
        elif member.definer != KUEUE_WORKLOADS:
            name = found.description.gang_name(claim)
            joined.gang = GangKey.of(found.resource, pod.namespace, name)
        return joined

    def templates(self, found: Described) -> list[Member]:
        """Its templates, in the gang that their pods will join."""
        claim = Claim(Type(found.resource.group, found.resource.kind), found.controller.name)
        return [self.as_member_of(found, member, claim) for member in found.templates.values()]


def _names_its_group(member: Member) -> bool:
    """Whether a PodGroup or a pod group's label decides its gang, whatever made it."""
    return not (member.is_lone or member.definer in (JOBS, KUEUE_WORKLOADS))


def _amended(member: Member, problem: str) -> Member:
    """Held back, if it is ours to bind."""
    if not member.ours or member.pod.node:
        return member
    return replace(member, problem=problem, as_read=member)
