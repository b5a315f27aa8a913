"""Kueue's Configuration, on its own or in its ConfigMap."""

from dataclasses import dataclass, field

from google.protobuf.duration_pb2 import Duration

from rackwise.manifests import _documents, _selectors
from rackwise.manifests._context import Context
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._fields import Fields, as_duration, as_text
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import LabelSelector, Requirement

CONFIGURATION = Type("config.kueue.x-k8s.io", "Configuration")
_FILE = "controller_manager_config.yaml"


def _usual_namespaces() -> LabelSelector:
    names = ["kube-system", "kueue-system"]
    rule = Requirement(key="kubernetes.io/metadata.name", operator="NotIn", values=names)
    return LabelSelector(match_expressions=[rule])


@dataclass(frozen=True)
class Configuration:
    """The defaults are Kueue's."""

    unlimited_prefixes: tuple[str, ...] = ()
    ignores_undeclared: bool = False
    transformed: frozenset[str] = frozenset()
    """The resources that are charged to quota as others."""
    device_classes: dict[str, str] = field(default_factory=dict)
    """The resource under which quota counts the devices of each class."""
    fair_sharing: bool = False
    usage_half_life: Duration | None = None
    manages_all_jobs: bool = False
    namespaces: LabelSelector = field(default_factory=_usual_namespaces)
    requeues_by_eviction: bool = True

    def manages(self, manifest: Manifest) -> bool:
        labels = _selectors.namespace_labels(manifest.context, manifest.namespace)
        return _selectors.selects(self.namespaces, labels)


_USUAL = Configuration()


def configuration(context: Context) -> Configuration:
    return next(iter(context.read(CONFIGURATION, _read).values()), _USUAL)


def _read(manifest: Manifest) -> Configuration:
    given = manifest.fields
    resources, fair = given.child("resources"), given.child("fairSharing")
    requeuing = given.child("waitForPodsReady").child("requeuingStrategy")
    strategies = {"BlockUndeclared": False, "IgnoreUndeclared": True}
    # Only v1beta1 has a switch. Since then, to have the section is to have it on.
    is_on = given.has("fairSharing") and not given.text("apiVersion").endswith("v1beta1")
    return Configuration(
        unlimited_prefixes=tuple(resources.each("excludeResourcePrefixes", as_text)),
        ignores_undeclared=resources.choice("quotaCheckStrategy", strategies, False),
        transformed=frozenset(t.required("input") for t in resources.children("transformations")),
        device_classes={
            name: mapping.required("name")
            for mapping in resources.children("deviceClassMappings")
            for name in mapping.each("deviceClassNames", as_text)
        },
        fair_sharing=fair.flag("enable", is_on),
        usage_half_life=given.child("admissionFairSharing").read("usageHalfLifeTime", as_duration),
        manages_all_jobs=given.flag("manageJobsWithoutQueueName"),
        namespaces=_selectors.label_selector(given.child("managedJobsNamespaceSelector"))
        if given.has("managedJobsNamespaceSelector")
        else _usual_namespaces(),
        requeues_by_eviction=requeuing.choice(
            "timestamp", {"Eviction": True, "Creation": False}, True
        ),
    )


def unwrapped(fields: Fields) -> Fields:
    """The Configuration inside, if this is Kueue's ConfigMap; otherwise the manifest itself."""
    data = fields.raw.get("data")
    if not isinstance(data, dict) or not isinstance(data.get(_FILE), str):
        return fields
    try:
        inner = next(iter(_documents.documents(data[_FILE])), None)
    except ManifestError:
        # Other controllers keep their settings under this name too.
        if CONFIGURATION.group not in data[_FILE]:
            return fields
        raise
    is_kueues = isinstance(inner, dict) and Type.of(Fields(inner)) == CONFIGURATION
    return Fields(inner) if is_kueues else fields
