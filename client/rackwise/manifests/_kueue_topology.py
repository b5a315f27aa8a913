"""Kueue's topology requests, as fields or as annotations, and its topology assignments."""

from itertools import pairwise

from rackwise.manifests import _limits
from rackwise.manifests._documents import documents
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._fields import Fields, as_integer, as_label, as_short_text
from rackwise.v1.objects_pb2 import PodSet, ReportedSeats

_LAYERS = "podsetSliceRequiredTopologyConstraints"
_LAYERS_ANNOTATION = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
_ANNOTATIONS = {
    "required": "kueue.x-k8s.io/podset-required-topology",
    "preferred": "kueue.x-k8s.io/podset-preferred-topology",
    "unconstrained": "kueue.x-k8s.io/podset-unconstrained-topology",
    "podSetGroupName": "kueue.x-k8s.io/podset-group-name",
    "podSetSliceRequiredTopology": "kueue.x-k8s.io/podset-slice-required-topology",
    "podSetSliceSize": "kueue.x-k8s.io/podset-slice-size",
}


def add_request(pods: PodSet, request: Fields) -> None:
    """Give a pod set what a `topologyRequest` asks for."""
    if group := request.text("podSetGroupName"):
        pods.group.name = group
    topology = pods.group.topology if group else pods.topology
    if required := request.text("required"):
        topology.required.label = required
    if preferred := request.text("preferred"):
        topology.preferred.label = preferred
    if request.flag("unconstrained"):
        topology.unconstrained = True

    layers = [
        (layer.required("topology"), layer.integer("size") or 0)
        for layer in request.children(_LAYERS)
    ]
    if not layers and (level := request.text("podSetSliceRequiredTopology")):
        layers = [(level, request.integer("podSetSliceSize") or 0)]
    sizes = [size for _, size in layers]
    if any(size <= 0 for size in sizes):
        pods.unsupported.append("slices without a size")
    elif any(outer % inner for outer, inner in pairwise(sizes)):
        pods.unsupported.append("slice sizes that do not divide the layer above")
    else:
        for level, size in layers:
            pods.slices.add(size=size).topology.required.label = level


def add_annotated_request(pods: PodSet, annotations: Fields) -> None:
    """Give a pod set what its pods' annotations ask for.

    Nothing validates annotations, and a bound pod must be counted whatever they say: one that
    cannot be read keeps a waiting workload pending rather than raising.
    """
    if annotations.raw.keys().isdisjoint((*_ANNOTATIONS.values(), _LAYERS_ANNOTATION)):
        return
    request: dict[str, object] = {
        field: annotations.label(key) or None for field, key in _ANNOTATIONS.items()
    }
    layers = annotations.label(_LAYERS_ANNOTATION)
    try:
        if layers:
            request[_LAYERS] = next(iter(documents(layers)), None)
        add_request(pods, Fields(request))
    except ManifestError as error:
        pods.unsupported.append(
            f"an unreadable {_ANNOTATIONS.get(error.field, _LAYERS_ANNOTATION)} annotation"
        )


def seats(pod_set: str, assignment: Fields) -> list[ReportedSeats]:
    """The domains of a `topologyAssignment`, listed (v1beta1) or packed (v1beta2)."""
    levels = assignment.each("levels", as_short_text)
    if len(levels) > _limits.ASSIGNMENT_LEVELS:
        raise assignment.error("levels", f"is over the limit of {_limits.ASSIGNMENT_LEVELS} levels")
    rows: list[tuple[tuple[str, ...], int]] = []
    for domain in assignment.children("domains"):
        _check_length(domain, "values", len(levels), "level")
        rows.append((tuple(domain.each("values", as_label)), domain.count("count", 0)))
    for packed in assignment.children("slices"):
        _check_length(packed, "valuesPerLevel", len(levels), "level")
        rows.extend(_unpack(packed))
    if rows and not levels:
        raise assignment.error("levels", "is missing; add it")
    return [
        ReportedSeats(pod_set=pod_set, count=count, labels=dict(zip(levels, values)))
        for values, count in rows
        if count
    ]


def _unpack(packed: Fields) -> list[tuple[tuple[str, ...], int]]:
    size = packed.count("domainCount", 1)
    per_level = packed.children("valuesPerLevel")
    varying = [level.child("individual") for level in per_level if level.has("individual")]
    # Checked first, so that no list is ever longer than one that the file spells out.
    if size > 1 and not varying:
        raise packed.error("domainCount", f"is {size}, but the values name one domain; write 1")
    for individual in varying:
        _check_length(individual, "roots", size, "domain")
    columns = [_column(level, size) for level in per_level]
    pod_counts = packed.child("podCounts")
    if pod_counts.has("individual"):
        _check_length(pod_counts, "individual", size, "domain")
        counts = pod_counts.each("individual", as_integer)
    else:
        counts = [pod_counts.count("universal", 0)] * size
    return list(zip(zip(*columns), counts))


def _column(level: Fields, size: int) -> list[str]:
    if not level.has("individual"):
        return [level.read("universal", as_short_text) or ""] * size
    individual = level.child("individual")
    prefix = individual.read("prefix", as_short_text) or ""
    suffix = individual.read("suffix", as_short_text) or ""
    return [prefix + root + suffix for root in individual.each("roots", as_label)]


def _check_length(holder: Fields, key: str, wanted: int, unit: str) -> None:
    if (found := len(holder.sequence(key))) != wanted:
        raise holder.error(key, f"has {found} entries; give {wanted}, one for each {unit}")
