"""The parts of a pod's spec that mean something only together with other objects."""

from collections.abc import Iterable
from typing import NamedTuple

from rackwise import Workload
from rackwise.manifests._dra import Uses, uses_of
from rackwise.manifests._manifest import Manifest
from rackwise_kube._api import Json

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RULES = ("affinity", "topologySpreadConstraints")


class References(NamedTuple):
    pod: Json
    """A manifest with just the volumes and rules to read again when those objects change."""
    uses: Uses
    """Its resource claims."""

    @property
    def has_volumes(self) -> bool:
        return "volumes" in self.pod["spec"]

    @property
    def selects_namespaces(self) -> bool:
        return "affinity" in self.pod["spec"]

    @staticmethod
    def of(pod: Manifest) -> "References | None":
        """None for most pods and templates. It must have been read without an error."""
        spec: Json = {}
        if volumes := [
            dict(volume.raw)
            for volume in pod.spec.children("volumes")
            if volume.has("persistentVolumeClaim") or volume.has("ephemeral")
        ]:
            spec["volumes"] = volumes
        if pod.spec.has("affinity") and _selects_namespaces(pod):
            spec |= {key: pod.spec.raw.get(key) for key in _RULES}
        if not ((uses := uses_of(pod)) or spec):
            return None
        name, labels = pod.metadata.text("name"), dict(pod.labels.raw)
        metadata = {"name": name, "namespace": pod.namespace, "labels": labels}
        # A status says that the API server has merged `matchLabelKeys` into the selectors.
        status = {"phase": "Pending"} if pod.is_stored else {}
        return References({"metadata": metadata, "spec": spec, "status": status}, uses)


def references_by_pod_set(
    workload: Workload, templates: Iterable[Manifest]
) -> dict[str, References]:
    pairs = zip(workload.pod_sets, map(References.of, templates))
    return {pods.name: references for pods, references in pairs if references}


def _selects_namespaces(pod: Manifest) -> bool:
    return any(
        term.child("namespaceSelector").raw
        for kind in ("podAffinity", "podAntiAffinity")
        for term in pod.spec.child("affinity").child(kind).children(_REQUIRED)
    )
