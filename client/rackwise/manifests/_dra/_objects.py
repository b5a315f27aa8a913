"""Reads slices, classes, claims and their templates, each on its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from rackwise.manifests import _selectors
from rackwise.manifests._dra import _cel
from rackwise.manifests._fields import Fields, as_flag, as_integer, as_label
from rackwise.manifests._limits import INT64
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import NodeSelectorTerm

_GROUP = "resource.k8s.io"
SLICE = Type(_GROUP, "ResourceSlice")
CLASS = Type(_GROUP, "DeviceClass")
CLAIM = Type(_GROUP, "ResourceClaim")
TEMPLATE = Type(_GROUP, "ResourceClaimTemplate")
TAINT_RULE = Type(_GROUP, "DeviceTaintRule")
COMPUTE_DOMAIN = Type("resource.nvidia.com", "ComputeDomain")
NAMESPACED = (CLAIM, TEMPLATE, COMPUTE_DOMAIN)

TAINTED = "tainted devices"
_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
_BARRING = ("NoSchedule", "NoExecute")
_VALUES = {
    "string": as_label,
    "int": lambda value: as_integer(value, -INT64 - 1, INT64),
    "bool": as_flag,
    "version": _cel.as_version,
}
_quantity = lru_cache(maxsize=256)(_cel.as_quantity)

DeviceId = tuple[str, str, str]
"""A driver, a pool and a name."""


@dataclass(slots=True, eq=False)
class Device:
    id: DeviceId
    node: str
    """Empty if it belongs to no one node."""
    values: dict[str, Any]
    """What selectors see."""
    obstacle: str
    """Why devices like it cannot be counted, if they cannot."""
    verdicts: dict[str, bool] = field(default_factory=dict)
    """By expression."""


class Slice(NamedTuple):
    pool: tuple[str, str]
    generation: int
    devices: list[Device]


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...]
    extended_resource: str


class Choice(NamedTuple):
    """The devices of a class that pass some further selectors."""

    device_class: str
    selectors: tuple[str, ...] = ()


class Request(NamedTuple):
    choice: Choice
    devices: int
    tolerates_taints: bool = False


class Allocation(NamedTuple):
    devices: tuple[DeviceId, ...]
    nodes: list[NodeSelectorTerm]
    """Where it can be used. Empty if it does not say."""
    consumers: int


class Claim(NamedTuple):
    """A claim, or a template of claims."""

    requests: tuple[Request, ...]
    unsupported: tuple[str, ...] = ()
    allocation: Allocation | None = None


class Use(NamedTuple):
    """One of a pod's claims. Names are "namespace/name"."""

    claim: str
    """Empty while it has yet to be made."""
    template: str
    stands_for_requests: bool = False
    """kube-scheduler made it for the extended resources that the pod asks for."""


Uses = tuple[Use, ...]


def uses_of(pod: Manifest) -> Uses:
    """The claims of a Pod or of a pod template."""
    spec = pod.spec
    if not (spec.has("resourceClaims") or pod.status.has("extendedResourceClaimStatus")):
        return ()
    made = {
        each.text("name"): each.text("resourceClaimName")
        for each in pod.status.children("resourceClaimStatuses")
    }

    def qualified(name: str) -> str:
        return name and f"{pod.namespace}/{name}"

    # Until its status names a claim that was made for it, the claim's reservation tells.
    reserved = pod.context.grouped(
        CLAIM, _reservation, (pod.namespace, pod.metadata.text("name") or None)
    )
    named = {qualified(each.text("resourceClaimName")) for each in spec.children("resourceClaims")}
    unnamed = [name for name in reserved if name not in named and not made]
    uses = []
    for entry in spec.children("resourceClaims"):
        claim, name = entry.text("resourceClaimName"), entry.text("name")
        use = Use(
            qualified(claim or made.get(name, "")),
            qualified(entry.text("resourceClaimTemplateName")),
        )
        use = use._replace(claim=unnamed.pop()) if unnamed and not use.claim else use
        # A status with no claim says that none was needed.
        if (claim or made.get(name) != "") and not (claim and use in uses):
            uses.append(use)
    if claim := pod.status.child("extendedResourceClaimStatus").text("resourceClaimName"):
        uses.append(Use(qualified(claim), "", stands_for_requests=True))
    return tuple(uses)


def _reservation(claim: Manifest) -> tuple[tuple[str, str], str]:
    """The namespace and name of the one pod that a claim is reserved for, if any; and its name."""
    names = [each.text("name") for each in claim.status.children("reservedFor")]
    return (claim.namespace, names[0] if len(names) == 1 else ""), f"{claim.namespace}/{claim.name}"


def read_slice(manifest: Manifest) -> Slice:
    spec, pool = manifest.spec, manifest.spec.child("pool")
    key, node = (spec.required("driver"), pool.required("name")), spec.text("nodeName")
    devices = [_device(key, node, entry) for entry in spec.children("devices")]
    return Slice(key, pool.integer("generation", 0, INT64) or 0, devices)


def _device(pool: tuple[str, str], node: str, entry: Fields) -> Device:
    name, driver = entry.required("name"), pool[0]
    entry = entry.child("basic") if entry.has("basic") else entry  # As in v1beta1.
    node, is_shared = node or entry.text("nodeName"), entry.flag("allowMultipleAllocations")
    values = {
        "driver": driver,
        "allowMultipleAllocations": is_shared,
        "attributes": _by_domain(driver, entry.entries("attributes", _attribute)),
        "capacity": _by_domain(driver, entry.entries("capacity", _capacity)),
    }
    obstacles = (
        (TAINTED, any(taint.text("effect") in _BARRING for taint in entry.children("taints"))),
        ("devices that belong to no one node", not node),
        ("partitions that share counters (consumesCounters)", entry.sequence("consumesCounters")),
        ("devices with allowMultipleAllocations", is_shared),
    )
    return Device((*pool, name), node, values, next((why for why, has in obstacles if has), ""))


def _attribute(given: object) -> object:
    fields = Fields(given)
    for key in fields.raw:
        if key in _VALUES:
            return fields.read(key, _VALUES[key])
        if (one := str(key).removesuffix("s")) in _VALUES:
            return fields.each(key, _VALUES[one])
    raise fields.error("", f"has no value; give one of {', '.join(_VALUES)}")


def _capacity(given: object) -> float:
    return _quantity(Fields(given).label("value"))


def _by_domain(driver: str, values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A name with no domain is in its driver's."""
    domains: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        domain, _, name = key.rpartition("/")
        domains.setdefault(domain or driver, {})[name] = value
    return domains


def read_class(manifest: Manifest) -> DeviceClass:
    return DeviceClass(_expressions(manifest.spec), manifest.spec.text("extendedResourceName"))


def _expressions(holder: Fields) -> tuple[str, ...]:
    selectors = holder.children("selectors")
    return tuple(each.child("cel").required("expression").strip() for each in selectors)


def read_taint_rule(manifest: Manifest) -> DeviceId | None:
    """The devices that it bars, where an empty part stands for any."""
    spec, chosen = manifest.spec, manifest.spec.child("deviceSelector")
    if not (spec.has("deviceSelector") and spec.child("taint").text("effect") in _BARRING):
        return None
    return chosen.text("driver"), chosen.text("pool"), chosen.text("device")


def read_template(manifest: Manifest) -> Claim:
    return _claim(manifest.spec.child("spec").child("devices"))


def read_compute_domain(manifest: Manifest) -> tuple[str, Claim]:
    """The name of the template that NVIDIA's controller makes for it, and that template."""
    name = manifest.spec.child("channel").child("resourceClaimTemplate").text("name")
    return name, Claim((Request(Choice(_CHANNEL_CLASS), 1),))


def read_claim(manifest: Manifest) -> Claim:
    status = manifest.status
    if not status.has("allocation"):
        return _claim(manifest.spec.child("devices"))
    given = status.child("allocation")
    devices = (
        (result.required("driver"), result.required("pool"), result.required("device"))
        for result in given.child("devices").children("results")
        if not result.flag("adminAccess")
    )
    nodes = _selectors.node_terms(given.child("nodeSelector")) if given.has("nodeSelector") else []
    return Claim((), (), Allocation(tuple(devices), nodes, len(status.sequence("reservedFor"))))


def _claim(devices: Fields) -> Claim:
    requests = []
    unsupported = [
        str(key) for c in devices.children("constraints") for key in c.raw if key != "requests"
    ]
    for entry in devices.children("requests"):
        if entry.sequence("firstAvailable"):
            unsupported.append("firstAvailable")
            continue
        asked = entry.child("exactly") if entry.has("exactly") else entry  # As in v1beta1.
        unsupported += _left_out(asked)
        choice = Choice(asked.required("deviceClassName"), _expressions(asked))
        count = asked.integer("count", 0) or 1
        requests.append(Request(choice, count, bool(asked.sequence("tolerations"))))
    return Claim(tuple(requests), tuple(f"a resource claim with {form}" for form in unsupported))


def _left_out(asked: Fields) -> Iterator[str]:
    if asked.text("allocationMode") not in ("", "ExactCount"):
        yield f"allocationMode {asked.text('allocationMode')}"
    if asked.flag("adminAccess"):
        yield "adminAccess"
    if asked.child("capacity").child("requests").raw:
        yield "capacity requests"
