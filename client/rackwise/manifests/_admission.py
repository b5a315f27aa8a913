"""What the API server does to a pod as it is created: LimitRanges and its RuntimeClass."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._quantities import exact
from rackwise.manifests._selectors import tolerations
from rackwise.v1.objects_pb2 import Toleration

LIMIT_RANGE = Type("", "LimitRange")
RUNTIME_CLASS = Type("node.k8s.io", "RuntimeClass")

Amounts = dict[str, int]


class Limit(NamedTuple):
    """One entry of a LimitRange."""

    name: str
    type: str
    least: Amounts
    most: Amounts
    default_limits: Amounts
    default_requests: Amounts
    ratios: dict[str, Fraction]


class Asked(NamedTuple):
    requests: Amounts
    limits: Amounts


def _limits(manifest: Manifest) -> tuple[str, list[Limit]]:
    found = []
    for entry in manifest.spec.children("limits"):
        kind, least, most = entry.text("type"), entry.amounts("min"), entry.amounts("max")
        limits = most | entry.amounts("default") if kind == "Container" else {}
        requests = least | limits | entry.amounts("defaultRequest") if kind == "Container" else {}
        ratios = entry.entries("maxLimitRequestRatio", exact)
        found.append(Limit(manifest.name, kind, least, most, limits, requests, ratios))
    return manifest.namespace, found


def limits_for(pod: Manifest) -> list[Limit]:
    """Those of its namespace. A pod that exists has been through them already."""
    ranges = pod.context.grouped(LIMIT_RANGE, _limits, pod.namespace)
    return [] if not ranges or pod.is_stored else [limit for some in ranges for limit in some]


def asked(container: Fields, ranges: list[Limit]) -> Asked:
    """Its own limit stands in for a missing request before any default does."""
    stated = container.child("resources")
    limits = stated.amounts("limits")
    requests = limits | stated.amounts("requests")
    for each in ranges:
        requests, limits = each.default_requests | requests, each.default_limits | limits
    return Asked(requests, limits)


def violations(
    limit: Limit, requests: Mapping[str, int], limits: Mapping[str, int]
) -> Iterator[str]:
    """How a container, or a whole pod, breaks the entry."""
    for name, least in limit.least.items():
        if requests.get(name, 0) < least:
            yield f"asks for less {name} than the minimum"
    for name, most in limit.most.items():
        if limits.get(name, most + 1) > most or requests.get(name, 0) > most:
            yield f"is not limited to the maximum of {name}"
    for name, ratio in limit.ratios.items():
        if not 0 < limits.get(name, 0) <= ratio * requests.get(name, 0):
            yield f"passes the ratio of limit to request for {name}"
    for name, default in limit.default_limits.items():
        if requests.get(name, 0) > limits.get(name, default):
            yield f"requests more {name} than its limit, which it may have by default"


class Runtime(NamedTuple):
    overhead: Amounts
    node_selector: dict[str, str]
    tolerations: list[Toleration]


def _runtime(manifest: Manifest) -> Runtime:
    scheduling = manifest.fields.child("scheduling")
    overhead = manifest.fields.child("overhead").amounts("podFixed")
    return Runtime(overhead, scheduling.labels("nodeSelector"), tolerations(scheduling))


def runtime_of(pod: Manifest) -> Runtime | None:
    """Its RuntimeClass, if that is in the files and has yet to be applied."""
    if not pod.spec.has("runtimeClassName") or pod.is_stored:
        return None
    classes = pod.context.read(RUNTIME_CLASS, _runtime)
    return classes.get(("default", pod.spec.text("runtimeClassName")))
