"""Counts the resource claims of whole files."""

from functools import partial

from rackwise.manifests import _dra
from rackwise.manifests._context import Context, blaming
from rackwise.manifests._kueue_config import configuration
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._refusals import refuse
from rackwise.manifests._relations import Entry, Gang, Requester, requesters
from rackwise.manifests._remarks import Remarks
from rackwise.manifests._resource_names import CLAIMED_DEVICES
from rackwise.manifests._resource_quotas import limited_resources
from rackwise.v1.objects_pb2 import QUOTA_MODEL_POOLED


def count_claims(
    entries: list[Entry], gangs: list[Gang], context: Context, remarks: Remarks
) -> None:
    """Adds the devices to the Nodes, and the claims to the Pods and the pod sets."""
    mapped = configuration(context).device_classes
    devices = _dra.Devices(mapped)

    def put(found: Type, manifest: Manifest) -> None:
        devices.put(found, manifest.namespace, manifest.name, manifest)

    known = sum(len(context.read(found, partial(put, found))) for found in _dra.KINDS)
    uses: list[tuple[Requester, _dra.Uses]] = []
    for each in requesters(entries, gangs, lambda pod: known or pod.spec.has("resourceClaims")):
        with blaming(each.entry.origin):
            uses.append((each, _dra.uses_of(each.manifest)))
    for index, (each, own) in enumerate(uses):
        # Two users make a claim a shared one, and more make no difference.
        for copy in range(1 if each.pod else min(each.waiting, 2)):
            devices.use(f"{index} {copy}", own, bound=bool(each.node))
    devices.settle()
    redundant = _redundant(devices, entries, context)
    for each, own in uses:
        devices.add_to_pod(own, each.requests, each.constraints, bound=bool(each.node))
        for resource in redundant:
            each.requests.pop(resource, None)
        if each.waiting and not each.constraints.unsupported:
            for left_out in (
                r for asked in devices.requests_of(own) for r in devices.left_out(asked)
            ):
                remarks.ignore(left_out, each.entry.origin)
    for found in (entry.converted for entry in entries if known):
        if found.HasField("node"):
            devices.add_to_node(found.node)
        elif found.HasField("queue") and found.queue.model == QUOTA_MODEL_POOLED:
            found.queue.unlimited_prefixes.extend(CLAIMED_DEVICES)
    for each, own in uses if mapped else ():
        if (workload := each.entry.converted.workload).local_queue:
            classes = {asked.choice.device_class for asked in devices.requests_of(own)}
            unmapped = sorted(classes - mapped.keys())
            refuse(
                workload,
                (
                    f"DeviceClass {name}, which is not in Kueue's deviceClassMappings"
                    for name in unmapped
                ),
            )


def _redundant(devices: _dra.Devices, entries: list[Entry], context: Context) -> list[str]:
    """The classes that another name counts just as well. Both would double the harm of a device."""
    if not (synonyms := devices.synonyms()):
        return []
    of_plugins = {
        r for e in entries for r, amount in e.converted.node.allocatable.items() if amount
    }
    limited = {quota.resource for entry in entries for quota in entry.converted.queue.quotas}
    limited |= limited_resources(context)
    return [
        name for name, other in synonyms.items() if other not in of_plugins and name not in limited
    ]
