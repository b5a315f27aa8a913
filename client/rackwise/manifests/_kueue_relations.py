"""What ties Kueue's objects to others: prebuilt Workloads, slices, and its Configuration."""

from rackwise.manifests._context import Context, Origin, blaming
from rackwise.manifests._kueue_config import configuration
from rackwise.manifests._manifest import KUEUE_WORKLOAD, POD, Owner
from rackwise.manifests._refusals import pause, refuse
from rackwise.manifests._relations import Entry
from rackwise.v1.objects_pb2 import Object, Policy, Workload

_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_REPLACES = "kueue.x-k8s.io/workload-slice-replacement-for"


def _mark(entry: Entry, key: str) -> str:
    manifest = entry.manifest
    if not manifest or not (key in manifest.annotations.raw or key in manifest.labels.raw):
        return ""
    with blaming(entry.origin):
        return manifest.mark(key)


def adopt_prebuilt(entries: list[Entry]) -> None:
    """Makes a job the owner of the Workload that it names, as Kueue will."""
    workloads = {entry.key: entry for entry in entries if entry.type == KUEUE_WORKLOAD}
    for entry in entries:
        if not (entry.key and (name := _mark(entry, _PREBUILT))):
            continue
        found, namespace, own_name = entry.key
        record = workloads.get((KUEUE_WORKLOAD, namespace, name))
        if record is None:
            if own := entry.implied if found == POD else entry.converted.workload:
                pause(own, f"its prebuilt Workload {name} is not in the files")
        elif found == POD:
            entry.converted.pod.workload, entry.implied = name, None
        elif not record.owner and record is not entry:
            record.owner = Owner(found, own_name, entry.uid)
            if own_name != name:
                record.converted.workload.aliases.append(own_name)


def settle_slices(entries: list[Entry]) -> list[Entry]:
    """A slice replaces the one that it names. While that one runs, it asks only for the growth."""
    slices = {f"{e.key[1]}/{e.key[2]}": e for e in entries if e.key and e.type == KUEUE_WORKLOAD}
    replaced = set()
    for entry in slices.values():
        before = slices.get(_mark(entry, _REPLACES))
        if before is None or before is entry:
            continue
        old, new = before.converted.workload, entry.converted.workload
        if old.HasField("running") and not (new.HasField("running") or old.running.leaving):
            _keep_growth(old, new)
        elif new.HasField("running") or not old.HasField("running"):
            new.aliases.extend({old.name, *old.aliases} - {*new.aliases})
            new.aliases.sort()
            replaced.add(before)
    return [entry for entry in entries if entry not in replaced]


def _keep_growth(old: Workload, new: Workload) -> None:
    running = {pods.name: pods.count for pods in old.pod_sets}
    for pods in new.pod_sets:
        pods.count = max(0, pods.count - running.get(pods.name, 0))
        pods.ClearField("min_count")
        if pods.slices or any(t.HasField("required") for t in (pods.topology, pods.group.topology)):
            refuse(new, ["a required topology in a slice that grows running work"])
    # The pods are still the old slice's, and the new ones must join them in their flavors.
    new.ClearField("aliases")
    new.flavors[:] = sorted({charge.flavor for charge in old.running.charges} - {""})


def configured_policy(entries: list[Entry], context: Context) -> list[Entry]:
    """Gives the Policy Kueue's fairness settings. Returns one to add, if the files have none."""
    settings = configuration(context)
    if not (settings.fair_sharing or settings.usage_half_life):
        return []
    own = next((entry for entry in entries if entry.converted.HasField("policy")), None)
    entry = own or Entry(Object(policy=Policy()), Origin("Kueue", "Configuration"))
    policy = entry.converted.policy
    policy.fair_sharing |= settings.fair_sharing
    if settings.usage_half_life and not policy.HasField("usage_half_life"):
        policy.usage_half_life.CopyFrom(settings.usage_half_life)
    return [] if own else [entry]
