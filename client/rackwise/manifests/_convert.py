"""One manifest on its own: which kinds are read, and what each becomes."""

import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import Message

from rackwise.manifests import _dra, _kai, _kubernetes, _kueue, _kueue_workload, _native, _volcano
from rackwise.manifests._admission import LIMIT_RANGE, RUNTIME_CLASS
from rackwise.manifests._budgets import BUDGET
from rackwise.manifests._context import ALONE, Context
from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._claims import Table
from rackwise.manifests._kinds._custom import WORKLOAD_KIND
from rackwise.manifests._kinds._describe import Form, describe
from rackwise.manifests._kinds._kind import WorkloadKind
from rackwise.manifests._kinds._pod_groups import GROUP_KINDS
from rackwise.manifests._kinds._table import KINDS
from rackwise.manifests._kinds._wrappers import CLUSTER_RUNTIME, RUNTIME
from rackwise.manifests._kueue_config import CONFIGURATION
from rackwise.manifests._manifest import KUEUE_WORKLOAD, POD, POD_GROUP, Manifest, Type
from rackwise.manifests._resource_quotas import RESOURCE_QUOTA
from rackwise.manifests._volumes import CLAIM, STORAGE_CLASS, VOLUME
from rackwise.v1.objects_pb2 import Kind, Object, ObjectRef, Workload


class Reader(NamedTuple):
    field: str
    """The field of `Object` that it fills."""
    read: Callable[[Manifest], Message | None]
    prefix: str = ""

    def convert(self, manifest: Manifest) -> Object | None:
        message: Any = self.read(manifest)
        return None if message is None else Object(**{self.field: message})


def _only_gang(kind: WorkloadKind, manifest: Manifest) -> Workload | None:
    found = describe(kind, manifest, Table())
    return found.workload if found and found.form in (Form.GANG, Form.REVISIONS) else None


_KUEUE = KUEUE_WORKLOAD.group
READERS = {
    Type("", "Node"): Reader("node", _kubernetes.node),
    Type("", "Namespace"): Reader("namespace", _kubernetes.namespace),
    POD: Reader("pod", _kubernetes.pod),
    _kubernetes.PRIORITY_CLASS: Reader("priority_class", _kubernetes.priority_class),
    Type(_KUEUE, "Topology"): Reader("topology", _kueue.topology),
    Type(_KUEUE, "ResourceFlavor"): Reader("flavor", _kueue.flavor),
    Type(_KUEUE, "ClusterQueue"): Reader("queue", _kueue.cluster_queue),
    Type(_KUEUE, "Cohort"): Reader("queue", _kueue.cohort, _kueue.COHORT_PREFIX),
    Type(_KUEUE, "LocalQueue"): Reader("local_queue", _kueue.local_queue),
    Type(_KUEUE, "WorkloadPriorityClass"): Reader(
        "priority_class", _kueue.priority_class, _kueue.CLASS_PREFIX
    ),
    KUEUE_WORKLOAD: Reader("workload", _kueue_workload.workload),
    Type("topology.volcano.sh", "HyperNode"): Reader("hyper_node", _volcano.hyper_node),
    _volcano.QUEUE: Reader("queue", _volcano.queue),
    _kai.TOPOLOGY: Reader("topology", _kueue.topology),
    _kai.QUEUE: Reader("queue", _kai.queue),
    **{found: Reader("workload", kind.read) for found, kind in GROUP_KINDS.items()},
    **{found: Reader("workload", partial(_only_gang, kind)) for found, kind in KINDS.items()},
}
SETTINGS = {
    *(CLUSTER_RUNTIME, RUNTIME, WORKLOAD_KIND),
    *(LIMIT_RANGE, RESOURCE_QUOTA, RUNTIME_CLASS, BUDGET, CLAIM, VOLUME, STORAGE_CLASS),
    *_dra.KINDS,
    *(CONFIGURATION, _kueue.ADMISSION_CHECK),
}
"""The kinds that become no object, and are read through the context of those that do."""
_NAMESPACED_FIELDS = ("local_queue", "workload", "pod")
_NAMESPACED_KINDS = {
    kind for (_, kind), reader in READERS.items() if reader.field in _NAMESPACED_FIELDS
} | {found.kind for found in (LIMIT_RANGE, RESOURCE_QUOTA, BUDGET, CLAIM, *_dra.NAMESPACED)}
_KINDS = {
    field.name: Kind.Value(f"KIND_{field.name.upper()}") for field in Object.DESCRIPTOR.fields
}


def convert(manifest: Mapping[str, Any]) -> Object | None:
    """The API object for one manifest; None if it has finished or is of a kind that is not read.

    It needs `apiVersion` and `kind`, which an API server leaves out of the items of a list.
    """
    return convert_in(ALONE, manifest)


def convert_in(context: Context, manifest: Mapping[str, Any]) -> Object | None:
    """As `convert`, with other objects to look at: Namespaces, volumes and so on."""
    try:
        fields = Fields(manifest)
        found = type_of(fields)
        if found.group == _native.GROUP and found != WORKLOAD_KIND:
            native = _native.read(fields)
            return native if isinstance(native, Object) else None
        reader = READERS.get(found)
        return reader.convert(Manifest(fields, context)) if reader else None
    except ManifestError as error:
        error.object = title(manifest)
        raise


def ref(manifest: Mapping[str, Any]) -> ObjectRef | None:
    """What to delete when a manifest finishes or goes; None for a kind that is not read."""
    try:
        fields = Fields(manifest)
        found = type_of(fields)
        if found.group == _native.GROUP:
            native = convert(manifest)
            return None if native is None else ref_of(native)
        reader = READERS.get(found)
        if reader is None:
            return None
        source = Manifest(fields)
        named = (found == POD_GROUP and _volcano.owning_job(source)) or source
        return _ref(reader.field, source.namespace, reader.prefix + named.name, named.uid)
    except ManifestError as error:
        error.object = title(manifest)
        raise


def ref_of(converted: Object) -> ObjectRef:
    field = converted.WhichOneof("kind") or ""
    message = getattr(converted, field)
    return _ref(field, getattr(message, "namespace", ""), message.name, message.uid)


def _ref(field: str, namespace: str, name: str, uid: str) -> ObjectRef:
    if field in _NAMESPACED_FIELDS:
        name = f"{namespace or 'default'}/{name}"
    return ObjectRef(kind=_KINDS[field], name=name, uid=uid)


def type_of(fields: Fields) -> Type:
    found = Type.of(fields)
    if not found.kind or not fields.has("apiVersion"):
        raise fields.error(
            "apiVersion" if found.kind else "kind",
            "is missing; every manifest needs an apiVersion and a kind",
        )
    if found not in READERS and found.group != _native.GROUP:
        _refuse_near_miss(found, fields)
    return found


def _refuse_near_miss(found: Type, fields: Fields) -> None:
    """A slip in the type of an object that is read must not make it vanish as another kind."""
    letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", found.kind))).lower()
    alike = [known for known in READERS if known.kind.lower() == letters]
    for known in alike:
        if known.group == found.group:
            raise fields.error("kind", f"{show(found.kind)} is not known; write {known.kind}")
    if alike and not found.group:
        groups = " or ".join(f"{known.group}/VERSION" for known in alike)
        raise fields.error("apiVersion", f"has no {alike[0].kind}; write {groups}")


def title(manifest: object) -> str:
    """The kind and namespace/name, or as much of them as a faulty manifest has."""
    kind = _peek(manifest, "kind")
    name = (
        _peek(manifest, "metadata", "name")
        or _peek(manifest, "metadata", "generateName").rstrip("-")
        or _peek(manifest, "spec", "name")
        or _peek(manifest, "spec", "workload")
    )
    if name and kind in _NAMESPACED_KINDS:
        namespace = _peek(manifest, "metadata", "namespace") or _peek(manifest, "spec", "namespace")
        name = f"{namespace or 'default'}/{name}"
    return f"{kind} {name}".strip()


def _peek(value: object, *path: str) -> str:
    for key in path:
        value = value.get(key) if type(value) is dict or isinstance(value, Mapping) else None
    return value if isinstance(value, str) else ""
