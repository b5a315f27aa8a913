"""What a pod is to its neighbours: its labels, whom it repels, and its parts of devices."""

from msgspec import Struct
from msgspec.structs import replace

from ..model.objects import Pod, PodSet, namespace_of
from ..model.pod_rules import PodRule, RuleKind
from ..model.selectors import Requirement
from ..model.values import HOSTNAME, FrozenMap, Labels, Resources

PORT = "\0port "
"""A host port is a label with this prefix, and an anti-affinity to that label on its node."""


class Traits(Struct, frozen=True, cache_hash=True):
    """All that pod rules can tell of a pod."""

    owner: str
    """Its workload, or else itself."""
    labels: Labels
    repels: tuple[PodRule, ...]

    def is_matched_by(self, rule: PodRule) -> bool:
        return rule.matches(namespace_of(self.owner), self.labels)


class DeviceShare(Struct, frozen=True):
    """One pod's equal parts of `count` devices of its node."""

    count: int
    names: tuple[str, ...]
    """Empty if it is not known which."""
    requests: Resources


def is_port(rule: PodRule) -> bool:
    return bool(rule.selector) and rule.selector[0].key.startswith(PORT)


def rules_of(pods: PodSet, owner: str) -> tuple[PodRule, ...]:
    """Its rules with their namespaces filled in, and one for each host port."""
    own = (namespace_of(owner),)
    ports = ((Requirement(PORT + port, "Exists"),) for port in pods.host_ports)
    return (
        *(
            r if r.namespaces or r.all_namespaces else replace(r, namespaces=own)
            for r in pods.rules
        ),
        *(PodRule(RuleKind.ANTI_AFFINITY, HOSTNAME, port, all_namespaces=True) for port in ports),
    )


def traits_of(owner: str, pods: PodSet | None, labels: Labels) -> Traits | None:
    """Of a pod with this template and these labels of its own. None if no rule can see it."""
    if not (pods and (pods.labels or pods.rules or pods.host_ports)):
        return Traits(owner, labels, ()) if labels else None
    ports = {PORT + port: "" for port in pods.host_ports}
    repels = tuple(rule for rule in rules_of(pods, owner) if rule.repels)
    return Traits(owner, FrozenMap(pods.labels | labels | ports), repels)


def traits_of_pod(pod: Pod) -> Traits | None:
    return traits_of(pod.workload or pod.name, pod.template, pod.labels)


def share_of_pod(pod: Pod) -> DeviceShare | None:
    if not (asked := pod.template and pod.template.devices):
        return None
    return DeviceShare(len(pod.devices) or asked.count, pod.devices, pod.requests)
