"""What an entry of the table of workload kinds can say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rackwise.manifests._controller_labels import VARIES
from rackwise.manifests._fields import Fields
from rackwise.manifests._limits import INT32
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._time_limits import Deadline
from rackwise.v1.objects_pb2 import PodSet, Workload


def follow(fields: Fields, path: str) -> tuple[Fields, str]:
    """The mapping that holds the last key of a path such as `spec.replicas`, and that key."""
    *above, key = path.split(".")
    for step in above:
        fields = fields.child(step)
    return fields, key


def text_at(fields: Fields, path: str) -> str:
    return Fields.label(*follow(fields, path)) if path else ""


class Part(NamedTuple):
    """The pods that an object makes from one template."""

    name: str
    size: int
    """How many, at once."""
    template: Manifest
    minimum: int | None = None
    """How few will do, under a scheduler that starts less than a whole job."""
    implied: PodSet | None = None
    """What the object asks of these pods beyond their template: rules, labels and refusals."""


@dataclass(frozen=True, kw_only=True)
class PodSets:
    """Finds parts by their paths, which start from the object or from each entry of `each`."""

    each: str = ""
    """A list or a mapping with one entry for each part. A mapping's keys name them."""
    name: str = "main"
    name_field: str = "name"
    """In an entry of a list."""
    template: str
    count: str = ""
    """Without this, or without the field, there is one pod."""

    def __call__(self, manifest: Manifest) -> Iterator[Part]:
        for name, entry in self._entries(manifest.fields):
            count = Fields.count(*follow(entry, self.count), 1) if self.count else 1
            yield Part(name, count, Manifest(Fields.child(*follow(entry, self.template))))

    def _entries(self, fields: Fields) -> list[tuple[str, Fields]]:
        if not self.each:
            return [(self.name, fields)]
        holder, key = follow(fields, self.each)
        if not holder.raw.get(key):
            raise holder.error(key, "is missing; add it")
        if isinstance(holder.raw[key], list):
            entries = holder.children(key)
            return [(Fields.required(*follow(e, self.name_field)), e) for e in entries]
        keyed = holder.child(key)
        return [(str(name).lower(), keyed.child(name)) for name in keyed.raw if keyed.has(name)]


def multiplied(entry: Fields, key: str, count: int, factor: int) -> int:
    if count * factor > INT32:
        raise entry.error(key, f"makes {count * factor:,} pods; ask for {INT32:,} at most")
    return count * factor


class Suspend(NamedTuple):
    """The field that stops all of an object's pods without failing it."""

    path: str = "spec.suspend"
    value: bool = True
    """While it is suspended."""
    needs: str = ""
    """A field that must be true, or else to suspend the object would fail it."""


@dataclass(frozen=True)
class Finished:
    conditions: tuple[str, ...] = ()
    phase: str = "status.phase"
    phases: tuple[str, ...] = ()

    def __call__(self, manifest: Manifest) -> bool:
        if self.phases and text_at(manifest.fields, self.phase) in self.phases:
            return True
        return bool(self.conditions and manifest.conditions().keys() & set(self.conditions))


@dataclass(frozen=True, kw_only=True)
class PodLabels:
    """How a pod says where it belongs. Its controller is the object, unless `name` says."""

    name: str = ""
    only_with: Mapping[str, str] = field(default_factory=dict)
    """Labels that it must also have for `name` to count, where several kinds use that one."""
    group: str = ""
    """Which of the object's gangs it is in."""
    pod_set: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    """Values of that label that are not the pod set's name."""
    rank: str = ""

    def values(self, name: str, part: str) -> dict[str, str]:
        """Those labels, on the pods of one part of the object of this name."""
        part = next((value for value, meant in self.renamed.items() if meant == part), part)
        known = {self.name: name, self.rank: VARIES, **dict.fromkeys(self.pod_set[:1], part)}
        return {key: value for key, value in known.items() if key}


def _never(_: Manifest) -> bool:
    return False


def always(_: Manifest) -> bool:
    return True


@dataclass(frozen=True, kw_only=True)
class WorkloadKind:
    type: Type
    plural: str

    parts: Callable[[Manifest], Iterable[Part]] | None = None
    wraps: Callable[[Manifest, Kinds], Iterable[Part]] | None = None
    """In place of `parts`, where the templates are those of other objects."""
    read: Callable[[Manifest], Workload | None] | None = None
    """In place of `parts`, for a kind with a scheduler's whole vocabulary of its own.

    A kind with none of these three counts only through the jobs that it makes.
    """
    groups: str = ""
    """The path of a count of like gangs, each with all the parts."""
    independent: bool = False
    """Its pods are placed one by one, unless they ask for a gang or a topology."""
    by_revision: Callable[[Manifest], bool] = _never
    """Whether a rollout needs a second gang for the new pods."""
    minimum: tuple[str, ...] = ()
    """Paths of the fewest pods that it can start with. Kueue starts all or none."""
    queue: str = ""
    priority_class: str = ""
    finished: Callable[[Manifest], bool] = _never

    pods: PodLabels | None = None
    """None if its pods are those of the objects that it makes, or a scheduler's marks find them."""
    staged: Callable[[Manifest], bool] = _never
    """Whether some of its pods are made only once others run."""
    suspend: Suspend | None = None
    deadline: str = ""
    """The path of a time limit that runs while it is not suspended."""
    ends_by: Callable[[Manifest], Deadline | None] | None = None
    """When its controller has stopped all its pods, if it says."""
    replaces_pods: bool = False
    """An evicted pod is made again, and is not held against it."""
    vital: str = ""
    """Once it runs it needs only this pod set, and replaces the pods of the others unharmed."""
    text_keys: tuple[str, ...] = ()
    """Of a user's kind, the fields with text that is read, which `rackwise save` must keep."""

    @property
    def only_makes_jobs(self) -> bool:
        return not (self.parts or self.wraps or self.read)

    @property
    def qualifier(self) -> str:
        """Goes before a name that a workload of another kind has too."""
        return self.type.kind.lower()


Kinds = Mapping[Type, WorkloadKind]
