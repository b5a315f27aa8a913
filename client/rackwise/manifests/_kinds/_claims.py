"""Which objects a pod says that it belongs to, by its labels and its controller."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rackwise.manifests._kinds._kind import WorkloadKind
from rackwise.manifests._kinds._table import DEPLOYMENT, KINDS, REPLICA_SET
from rackwise.manifests._manifest import Owner, Type


class Claim(NamedTuple):
    type: Type
    name: str
    uid: str = ""
    """Empty where only a label names the object."""
    group: str = ""
    pod_set: str = ""
    rank: int | None = None


class Table:
    """The built-in kinds, and those that a user has described."""

    def __init__(self, custom: Iterable[WorkloadKind] = ()) -> None:
        self.kinds = KINDS | {kind.type: kind for kind in custom}
        self._by_label = [(k, k.pods) for k in self.kinds.values() if k.pods and k.pods.name]

    def claims(self, labels: Mapping[str, object], owner: Owner | None) -> tuple[Claim, ...]:
        """The highest object first. The first that exists is the one that the pod belongs to."""
        found = [
            _claim(kind, str(labels[marks.name]), "", labels)
            for kind, marks in self._by_label
            if labels.get(marks.name)
            and all(labels.get(k) == v for k, v in marks.only_with.items())
        ]
        if owner and (kind := self.kinds.get(owner.type)) and kind.pods:
            suffix = f"-{labels.get('pod-template-hash')}"
            if owner.type == REPLICA_SET and owner.name.endswith(suffix):
                found.append(_claim(KINDS[DEPLOYMENT], owner.name[: -len(suffix)], "", labels))
            found.append(_claim(kind, owner.name, owner.uid, labels))
        return tuple(found)


def _claim(kind: WorkloadKind, name: str, uid: str, labels: Mapping[str, object]) -> Claim:
    assert kind.pods
    marks = kind.pods
    group, rank, *pod_sets = (
        str(labels.get(key, "")) for key in (marks.group, marks.rank, *marks.pod_set)
    )
    pod_set = next(filter(None, pod_sets), "").lower()
    is_index = rank.isascii() and rank.isdigit() and len(rank) < 10
    pod_set = marks.renamed.get(pod_set, pod_set)
    return Claim(kind.type, name, uid, group, pod_set, int(rank) if is_index else None)
