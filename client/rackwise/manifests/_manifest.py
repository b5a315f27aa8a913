"""What Kubernetes objects of every kind have in common."""

from __future__ import annotations

from typing import Any, NamedTuple

from rackwise.manifests._context import ALONE, Context
from rackwise.manifests._fields import Fields, as_duration, as_enum, as_period, as_real, as_time
from rackwise.manifests._limits import INT64
from rackwise.v1.objects_pb2 import STRATEGY_UNSPECIFIED, Queue, Strategy, Workload


class Type(NamedTuple):
    """An API group and a kind. The version is left out: one reader serves them all."""

    group: str
    kind: str

    @staticmethod
    def of(fields: Fields) -> Type:
        version = fields.text("apiVersion")
        return Type(version.partition("/")[0] if "/" in version else "", fields.text("kind"))


POD = Type("", "Pod")
JOB = Type("batch", "Job")
JOB_SET = Type("jobset.x-k8s.io", "JobSet")
STATEFUL_SET = Type("apps", "StatefulSet")
KUEUE_WORKLOAD = Type("kueue.x-k8s.io", "Workload")
POD_GROUP = Type("scheduling.volcano.sh", "PodGroup")
VOLCANO_JOB = Type("batch.volcano.sh", "Job")


class Owner(NamedTuple):
    type: Type
    name: str
    uid: str


class Manifest:
    """An object, or a template of one."""

    __slots__ = (
        "_controllers",
        "_name",
        "_namespace",
        "annotations",
        "context",
        "fields",
        "labels",
        "metadata",
        "spec",
        "templates",
    )

    def __init__(self, fields: Fields, context: Context = ALONE) -> None:
        self.fields = fields
        self.context = context
        self.templates: list[Manifest] = []
        """Its pod templates, once it has been read."""
        self._name = self._namespace = ""
        self._controllers: list[Owner] | None = None
        self.metadata = fields.child("metadata")
        self.labels = self.metadata.child("labels")
        self.annotations = self.metadata.child("annotations")
        self.spec = fields.child("spec")

    def template(self, fields: Fields) -> Manifest:
        """One of its pod templates, which is read in its namespace and its context."""
        template = Manifest(fields, self.context)
        template._namespace = self.namespace
        self.templates.append(template)
        return template

    @property
    def status(self) -> Fields:
        return self.fields.child("status")

    @property
    def name(self) -> str:
        return (
            self._name
            or self.metadata.text("name")
            or self.metadata.text("generateName").rstrip("-")
            or self.metadata.required("name")
        )

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def namespace(self) -> str:
        return self._namespace or self.metadata.text("namespace") or "default"

    @property
    def uid(self) -> str:
        return self.metadata.text("uid")

    @property
    def is_stored(self) -> bool:
        """Whether it comes from a cluster, whose admission has then given it its defaults."""
        return bool(self.metadata.has("resourceVersion") or self.fields.raw.get("status"))

    def identity(self, prefix: str = "") -> dict[str, Any]:
        """The fields that every API object starts with."""
        generation = self.metadata.integer("generation", 0, INT64)
        return {"name": prefix + self.name, "uid": self.uid, "generation": generation}

    def mark(self, key: str) -> str:
        """An annotation, else the label of that name: controllers have used both."""
        if key not in self.annotations.raw and key not in self.labels.raw:
            return ""
        return self.annotations.label(key) or self.labels.label(key)

    def as_owner(self) -> Owner:
        """As the objects that it makes would name it."""
        return Owner(Type.of(self.fields), self.name, self.uid)

    def controller(self) -> Owner | None:
        if self._controllers is None:
            self._controllers = [
                Owner(Type.of(owner), owner.required("name"), owner.text("uid"))
                for owner in self.metadata.children("ownerReferences")
                if owner.flag("controller")
            ]
        return self._controllers[0] if self._controllers else None

    def conditions(self) -> dict[str, Fields]:
        """The conditions that are true, by type."""
        return {
            condition.text("type"): condition
            for condition in self.status.children("conditions")
            if condition.label("status").lower() == "true"
        }

    def queue(self, prefix: str = "", **fields: Any) -> Queue:
        """A Queue with this object's identity, its rackwise/ annotation, and `fields`."""
        limit = self.annotations.read("rackwise/default-time-limit", as_period)
        return Queue(**self.identity(prefix), default_time_limit=limit, **fields)

    def workload(self, **fields: Any) -> Workload:
        """A Workload with this object's identity, its rackwise/ annotations, and `fields`."""
        notes = self.annotations
        return Workload(
            **self.identity(),
            namespace=self.namespace,
            create_time=self.metadata.read("creationTimestamp", as_time),
            strategy=notes.read("rackwise/strategy", _as_strategy) or STRATEGY_UNSPECIFIED,
            eviction_cost=notes.read("rackwise/eviction-cost", as_real),
            min_runtime=notes.read("rackwise/min-runtime", as_duration),
            movable=notes.flag("rackwise/movable"),
            time_limit=notes.read("rackwise/time-limit", as_period),
            end_time=notes.read("rackwise/end-time", as_time),
            expected_duration=notes.read("rackwise/expected-duration", as_period),
            **fields,
        )


def _as_strategy(value: object) -> Strategy.ValueType:
    return Strategy.ValueType(as_enum(value, dict(Strategy.items())))
