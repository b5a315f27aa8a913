"""ResourceQuotas, which keep pods from being made."""

from collections import Counter, defaultdict
from functools import partial
from typing import NamedTuple

from rackwise.manifests._admission import Amounts
from rackwise.manifests._context import Context
from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest, Type
from rackwise.manifests._quantities import quota
from rackwise.manifests._relations import Entry, Gang
from rackwise.manifests._remarks import Remarks
from rackwise.manifests._resource_names import DEVICE_CLASS

RESOURCE_QUOTA = Type("", "ResourceQuota")
_DEVICES = ".deviceclass.resource.k8s.io/devices"


def _still_to_make(gang: Gang) -> Counter[str]:
    """What the pods that it needs, and that do not exist yet, would request."""
    workload, asked = gang.workload, Counter[str]()
    left = sum(pods.count for pods in workload.pod_sets) - len(gang.pods)
    for pods in workload.pod_sets:
        count = max(0, min(pods.count, left))
        left -= count
        asked.update(
            {name: amount * count for name, amount in (*pods.requests.items(), ("pods", 1))}
        )
    for pod in (each.converted.pod for each in gang.unbound() if not _exists(each)):
        asked.update({**pod.requests, "pods": 1})
    return asked


class _Quota(NamedTuple):
    name: str
    hard: Amounts
    used: Amounts | None
    others: list[str]
    """What else it limits that pods count against."""


def _quota(manifest: Manifest) -> tuple[str, _Quota]:
    def by_resource(holder: Fields, key: str) -> Amounts:
        amounts = {}
        for name in map(str, holder.child(key).raw):
            if resource := _resource(name):
                amounts[resource] = holder.child(key).read(name, partial(quota, resource)) or 0
        return amounts

    spec, status = manifest.spec, manifest.status
    is_scoped = spec.sequence("scopes") or spec.child("scopeSelector").raw
    hard = {} if is_scoped else by_resource(spec, "hard")
    used = by_resource(status, "used") if status.has("used") else None
    others = [str(name) for name in spec.child("hard").raw if str(name).startswith("limits.")]
    return manifest.namespace, _Quota(manifest.name, hard, used, others)


def limited_resources(context: Context) -> set[str]:
    return {name for _, each in context.read(RESOURCE_QUOTA, _quota).values() for name in each.hard}


def _resource(key: str) -> str:
    """The resource that a key of a ResourceQuota limits the requests of, if there is one."""
    if key in ("pods", "count/pods"):
        return "pods"
    if key in ("cpu", "memory", "ephemeral-storage") or key.startswith("hugepages-"):
        return key
    if key.endswith(_DEVICES):
        return DEVICE_CLASS + key.removesuffix(_DEVICES)
    is_request = key.startswith("requests.") and key != "requests.storage"
    return key.removeprefix("requests.") if is_request else ""


class ResourceQuotas:
    """They count a pod from when it is made, whether or not it has a node."""

    def __init__(self, entries: list[Entry], context: Context) -> None:
        self._context = context
        self._existing: dict[str, Counter[str]] = defaultdict(Counter)
        self._added: dict[str, Counter[str]] = defaultdict(Counter)
        for entry in entries if context.read(RESOURCE_QUOTA, _quota) else ():
            if (pod := entry.converted.pod).name and _exists(entry):
                self._existing[pod.namespace].update({**pod.requests, "pods": 1})

    def admit(self, gang: Gang, remarks: Remarks) -> str:
        """Counts the gang's new pods, in the order of the files; or says which quota they pass."""
        namespace = gang.workload.namespace
        if not (quotas := self._context.grouped(RESOURCE_QUOTA, _quota, namespace)):
            return ""
        asked = _still_to_make(gang)
        for each in quotas:
            if each.others:
                remarks.ignore(f"a ResourceQuota on {each.others[0]}", gang.entry.origin)
            used = self._existing[namespace] if each.used is None else each.used
            for name, most in each.hard.items():
                taken = used.get(name, 0) + self._added[namespace][name]
                if asked[name] and taken + asked[name] > most:
                    return f"ResourceQuota {each.name} lacks the {name} to make all its pods"
        self._added[namespace] += asked
        return ""


def _exists(pod: Entry) -> bool:
    return bool(pod.converted.pod.node or (pod.manifest and pod.manifest.is_stored))
