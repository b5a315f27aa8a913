"""What Kueue has admitted, which binds a gang under `--admission kueue`.

Kueue itself gives the pods their flavors' tolerations. It holds them behind a gate of its own until
it has written its topology assignment into their node selectors.
"""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from rackwise import Reason, Workload
from rackwise.manifests import ManifestError
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest
from rackwise_kube._api import Json
from rackwise_kube._members import Member

if TYPE_CHECKING:
    from rackwise_kube._owners import Owner

_POD_SET = "kueue.x-k8s.io/podset"


class KueueAdmission(NamedTuple):
    pods: int
    """Of all its pod sets together."""
    flavors: Mapping[str, frozenset[str]]
    """By pod set."""

    @staticmethod
    def of(workload: Json) -> "KueueAdmission | None":
        """None unless it is Admitted, and is not being evicted."""
        manifest = Manifest(Fields(workload))
        try:
            conditions = manifest.conditions()
            if "Admitted" not in conditions or "Evicted" in conditions:
                return None
            asked = {_name(e): e.count("count", 1) for e in manifest.spec.children("podSets")}
            entries = list(manifest.status.child("admission").children("podSetAssignments"))
            return KueueAdmission(
                sum(entry.count("count", asked.get(_name(entry), 1)) for entry in entries),
                {_name(entry): frozenset(entry.labels("flavors").values()) for entry in entries},
            )
        except ManifestError:
            return None

    def flavors_of(self, member: Member) -> frozenset[str]:
        if len(self.flavors) == 1:
            return next(iter(self.flavors.values()))
        return self.flavors.get(member.pod.labels.get(_POD_SET) or member.pod.pod_set, frozenset())


def held_by_kueue(queued: "Owner | None", members: Collection[Member]) -> dict[str, Reason]:
    """The unbound pods of a gang that its Kueue Workload does not admit, and why."""
    if queued is None:
        admitted = 0
        why = (
            "the bridge runs with --admission kueue, and Kueue has no Workload for it; give it the "
            "label kueue.x-k8s.io/queue-name"
        )
    elif queued.admission is None:
        admitted, why = 0, f"Kueue has yet to admit its {queued}"
    else:
        admitted = queued.admission.pods
        why = f"Kueue has admitted only {admitted} of the pods of its {queued}"
    present = [member for member in members if not member.pod.terminating]
    present.sort(key=lambda member: (not member.pod.node, member.created, member.name))
    reason = Reason(code="PAUSED", message=why)
    return {member.name: reason for member in present[admitted:] if not member.pod.node}


def leave_to_kueue(workload: Workload) -> None:
    """Takes it out of Rackwise's queues, and has it evict nobody."""
    workload.queue = workload.local_queue = ""
    workload.ClearField("flavors")
    workload.never_preempts = True


def _name(pod_set: Fields) -> str:
    return pod_set.text("name") or "main"
