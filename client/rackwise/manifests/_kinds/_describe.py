"""Turns an object of any kind in the table into the gangs that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from rackwise.manifests import _kai, _kueue, _kueue_topology, _pod_spec, _time_limits, _volcano
from rackwise.manifests._controller_labels import added_by
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._claims import Claim, Table
from rackwise.manifests._kinds._kind import Part, WorkloadKind, follow, text_at
from rackwise.manifests._kinds._pod_groups import group_of
from rackwise.manifests._manifest import JOB, Manifest, Type
from rackwise.manifests._refusals import pause, refuse, rules_of
from rackwise.v1.objects_pb2 import PodSet, Workload

_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
_QUEUE_NAME = "kueue.x-k8s.io/queue-name"
_KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
_GROUP_MINIMUM = "scheduling.volcano.sh/group-min-member"


class Form(Enum):
    GANG = auto()
    GROUPS = auto()
    """Several like gangs, numbered from 0."""
    REVISIONS = auto()
    """One gang, and during a rollout a second for the new pods."""
    PODS = auto()
    """Each pod on its own."""


@dataclass(slots=True)
class Description:
    kind: WorkloadKind
    workload: Workload
    """One gang, under the object's name, with a pod set for each template."""
    form: Form = Form.GANG
    groups: int = 1
    staged: bool = False
    pods_made: int = field(default=0, compare=False)
    """Of an object with independent pods, how many exist by its status."""
    templates: list[Manifest] = field(default_factory=list, compare=False)

    @property
    def pod_group(self) -> tuple[Type, str] | None:
        """The PodGroup that its pods will join, if all join one."""
        named = set(map(group_of, self.templates))
        return named.pop() if len(named) == 1 else None

    def unstated(self) -> Iterator[str]:
        """What it lacks that a cluster may have a default for."""
        workload = self.workload
        if not (workload.queue or workload.local_queue or self.pod_group):
            yield "queue"
        if not (workload.priority_class or workload.HasField("priority")):
            yield "priority class"
        if any(r not in pods.requests for pods in workload.pod_sets for r in ("cpu", "memory")):
            yield "request of both CPU and memory"

    def gang_name(self, claim: Claim) -> str:
        is_split = self.form in (Form.GROUPS, Form.REVISIONS) and claim.group
        return f"{self.workload.name}-{claim.group}" if is_split else self.workload.name

    def place(self, claim: Claim) -> tuple[str, int | None]:
        """A pod's pod set, and its rank there. With no label for the first, ranks run on."""
        pod_sets, rank = self.workload.pod_sets, claim.rank
        if claim.pod_set or not pod_sets:
            return claim.pod_set, rank
        for pods in pod_sets[:-1] if rank is not None else ():
            assert rank is not None
            if rank < pods.count:
                return pods.name, rank
            rank -= pods.count
        return pod_sets[-1].name, rank


def describe(kind: WorkloadKind, manifest: Manifest, table: Table) -> Description | None:
    """None once it has finished, and for a kind that counts only through the jobs that it makes."""
    if kind.read:
        workload = kind.read(manifest)
        return None if workload is None else Description(kind, _with_rules(workload, manifest))
    if kind.finished(manifest) or kind.only_makes_jobs:
        return None
    parts = list(kind.wraps(manifest, table.kinds) if kind.wraps else ())
    parts += kind.parts(manifest) if kind.parts else ()
    if not parts:
        return None
    parts = [part._replace(template=manifest.template(part.template.fields)) for part in parts]
    templates = [part.template for part in parts]
    workload = _with_rules(_workload(kind, manifest, parts), manifest)
    _time_limits.add_deadline(workload, kind.ends_by(manifest) if kind.ends_by else None)
    found = Description(kind, workload, staged=kind.staged(manifest), templates=templates)
    if kind.groups:
        found.form, found.groups = (
            Form.GROUPS,
            Fields.count(*follow(manifest.fields, kind.groups), 1),
        )
    elif kind.independent and not _asks_for_gang(workload, manifest, templates):
        found.form, found.staged = Form.PODS, False
        found.pods_made = manifest.status.count("replicas", 0)
        if "ReplicaFailure" in manifest.conditions():
            # Its other pods are being refused, so nobody is to be evicted for them.
            found.pods_made = parts[0].size
    elif kind.by_revision(manifest):
        found.form = Form.REVISIONS
    return found


def pause_if_suspended(found: Description, manifest: Manifest) -> None:
    """A job that a cluster holds suspended waits for its owner, unless a scheduler did that."""
    suspend, workload = found.kind.suspend, found.workload
    if not (suspend and manifest.metadata.has("resourceVersion")):
        return
    is_queued = workload.local_queue or manifest.annotations.has("rackwise/suspended")
    if not is_queued and Fields.flag(*follow(manifest.fields, suspend.path)):
        pause(workload, f"{found.kind.type.kind} {manifest.namespace}/{manifest.name} is suspended")


def _with_rules(workload: Workload, manifest: Manifest) -> Workload:
    """With what any kind may say: the rules that are refused, a cooldown and a limit."""
    _time_limits.add_kueue_label(workload, manifest)
    refuse(workload, rules_of(manifest))
    _volcano.add_cooldown(workload, max(map(_volcano.cooldown, (manifest, *manifest.templates))))
    return workload


def _workload(kind: WorkloadKind, manifest: Manifest, parts: list[Part]) -> Workload:
    pod_sets = [_pod_set(kind, manifest, part) for part in parts]
    if kind.type == JOB and (minimum := manifest.annotations.integer(_MIN_PARALLELISM, 1)):
        pod_sets[0].min_count = min(minimum, pod_sets[0].count)
    templates = [part.template for part in parts]
    workload = manifest.workload(pod_sets=pod_sets, **_kueue.queueing(manifest, templates))
    if kind.replaces_pods and (named := templates[-1].mark(_QUEUE_NAME)):
        # Kueue queues these kinds by their pods, which may have the label themselves.
        workload.local_queue = workload.local_queue or named
    if (name := text_at(manifest.fields, kind.priority_class)) and not (
        workload.priority_class.startswith(_kueue.CLASS_PREFIX)
    ):
        workload.priority_class = name
        workload.ClearField("priority")
    if not workload.local_queue:
        workload.queue = text_at(manifest.fields, kind.queue) or workload.queue
        _lower_minimum(workload, kind, manifest, parts)
        if kind.type == JOB:
            _volcano.add_minimum(workload, manifest)
    _kai.add_marks(workload, kind.type, manifest, templates)
    return workload


def _lower_minimum(
    workload: Workload, kind: WorkloadKind, manifest: Manifest, parts: list[Part]
) -> None:
    total = sum(part.size for part in parts)
    stated = [Fields.integer(*follow(manifest.fields, path), 0) for path in kind.minimum]
    if kind.independent:
        stated.append(manifest.annotations.integer(_GROUP_MINIMUM, 0))
    if minimum := next(filter(None, stated), 0):
        workload.min_count = min(minimum, total)
        workload.elastic |= kind.replaces_pods
        # Workers are of no use without their master or launcher.
        leaders = [pods for pods in workload.pod_sets if pods.count == 1]
        for pods in leaders if len(leaders) < workload.min_count else ():
            pods.min_count = 1
    elif _kai.schedules([part.template for part in parts]):
        for pods, part in zip(workload.pod_sets, parts):
            if part.minimum is not None:
                pods.min_count = min(part.minimum, part.size)


def _pod_set(kind: WorkloadKind, manifest: Manifest, part: Part) -> PodSet:
    implied, labels = part.implied or PodSet(), added_by(manifest.as_owner(), part.name)
    labels |= kind.pods.values(manifest.name, part.name) if kind.pods else {}
    pods = _pod_spec.pod_set(part.name, part.size, part.template, {**labels, **implied.labels})
    _kueue_topology.add_annotated_request(pods, part.template.annotations)
    pods.pod_rules.extend(implied.pod_rules)
    pods.unsupported.extend(implied.unsupported)
    return pods


def _asks_for_gang(workload: Workload, manifest: Manifest, templates: list[Manifest]) -> bool:
    return (
        (manifest.annotations.integer(_GROUP_MINIMUM, 0) or 0) > 1
        or workload.HasField("topology")
        or any(map(names_a_level, workload.pod_sets))
        or any(group_of(template) or template.mark(_KUEUE_GROUP) for template in templates)
    )


def names_a_level(pods: PodSet) -> bool:
    requests = (pods.topology, pods.group.topology)
    return bool(pods.slices) or any(
        request.HasField("required") or request.HasField("preferred") for request in requests
    )
