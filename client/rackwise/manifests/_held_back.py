"""Pauses the work whose pods would not be made or not be scheduled, so that none is evicted for it.

Each cause here lies outside the workload, or passes, so only a reading of whole files can see it.
"""

from collections.abc import Iterator

from rackwise.manifests import _admission, _pod_spec, _volumes
from rackwise.manifests._context import Context, blaming
from rackwise.manifests._kueue_config import configuration
from rackwise.manifests._manifest import Manifest
from rackwise.manifests._refusals import pause, refuse
from rackwise.manifests._relations import Entry, Gang
from rackwise.manifests._remarks import Remarks
from rackwise.manifests._resource_quotas import ResourceQuotas

# A scheduler sets these and lifts them itself, when it admits the pod.
_OWN_GATES = (
    "rackwise/placement",
    "kueue.x-k8s.io/",
    "scheduling.volcano.sh/queue-allocation-gate",
)


def hold_back(
    entries: list[Entry], gangs: list[Gang], context: Context, remarks: Remarks
) -> list[Entry]:
    """Returns the entries, less each gated Pod whose gang can go on without it."""
    if not (waiting := [gang for gang in gangs if gang.waits()]):
        return entries
    quotas, withheld = ResourceQuotas(entries, context), set[Entry]()
    transformed = configuration(context).transformed
    for gang in waiting:
        pods = [each.manifest for each in gang.unbound() if each.manifest]
        with blaming(gang.entry.origin):
            withheld.update(_gate(gang))
            for pod in pods or gang.entry.templates:
                pause(gang.workload, next(_out_of_range(pod), ""))
                for doubt in _doubts(pod):
                    remarks.doubt(doubt, gang.entry.origin)
        if transformed and gang.workload.local_queue:
            sizes = [s.requests for s in gang.workload.pod_sets]
            sizes += [each.converted.pod.requests for each in gang.unbound()]
            named = transformed & {resource for size in sizes for resource in size}
            refuse(gang.workload, (f"Kueue's transformation of {r}" for r in sorted(named)))
        if not gang.workload.paused:
            pause(gang.workload, quotas.admit(gang, remarks))
    return [entry for entry in entries if entry not in withheld]


def _gates(pod: Manifest | None) -> list[str]:
    names = (gate.text("name") for gate in pod.spec.children("schedulingGates")) if pod else ()
    return [name for name in names if not name.startswith(_OWN_GATES)]


def _gate(gang: Gang) -> list[Entry]:
    """Pauses the gang if gates keep it from its minimum. Otherwise returns its gated Pods."""
    workload, unbound = gang.workload, gang.unbound()
    gated = [each for each in unbound if _gates(each.manifest)]
    is_optional = workload.HasField("min_count") and not workload.pod_sets
    if (
        is_optional
        and len(gated) < len(unbound)
        and len(gang.pods) - len(gated) >= workload.min_count
    ):
        return gated
    for pod in [each.manifest for each in gated] if unbound else gang.entry.templates:
        if gates := _gates(pod):
            pause(workload, f"its pods have the scheduling gate {', '.join(gates)}")
    return []


def _out_of_range(pod: Manifest) -> Iterator[str]:
    """Why a LimitRange would reject the pod."""
    ranges, spec = _admission.limits_for(pod), pod.spec
    for limit in ranges:
        if limit.type == "Container":
            containers = (*spec.children("initContainers"), *spec.children("containers"))
            sizes = [_admission.asked(container, ranges) for container in containers]
        elif limit.type == "Pod":
            limits = _pod_spec.peak(spec, lambda each: _admission.asked(each, ranges).limits)
            limits |= spec.child("resources").amounts("limits")
            sizes = [_admission.Asked(_pod_spec.requests(pod), limits)]
        else:
            continue
        for fault in (fault for size in sizes for fault in _admission.violations(limit, *size)):
            yield f"LimitRange {limit.name} rejects its pods: a {limit.type.lower()} {fault}"


def _doubts(pod: Manifest) -> Iterator[str]:
    name = "" if pod.is_stored or pod.spec.has("overhead") else pod.spec.text("runtimeClassName")
    if name and not _admission.runtime_of(pod):
        yield f"RuntimeClass {name} is not in the files, so no overhead or node selector is added"
    if _volumes.has_unknown_volume(pod):
        yield "its PersistentVolume is not in the files, so every node is taken to reach it"
