"""Finds the pods that another scheduler has put in the way since a gang was admitted."""

from collections import defaultdict
from collections.abc import Iterable

from rackwise import Node, Pod, PodRule
from rackwise.manifests._selectors import selects
from rackwise_kube._cluster import Cluster


class ClosedDomains:
    """The domains that other schedulers' pods close with their anti-affinity, as of now."""

    def __init__(self, cluster: Cluster) -> None:
        self._rules: dict[str, dict[str, list[tuple[PodRule, Pod]]]]
        self._rules = defaultdict(lambda: defaultdict(list))
        for member in cluster.pods.repelling.values():
            node, pod = cluster.node(member.pod.node), cluster.as_sent(member)
            for rule in pod.template.pod_rules if node else ():
                key = rule.topology_key
                if node and rule.kind == PodRule.KIND_ANTI_AFFINITY and key in node.labels:
                    self._rules[key][node.labels[key]].append((rule, pod))

    def fault(self, pod: Pod, node: Node) -> str:
        for key, domains in self._rules.items():
            for rule, other in domains.get(node.labels[key], ()) if key in node.labels else ():
                in_scope = pod.namespace in (rule.namespaces or [other.namespace])
                if (rule.all_namespaces or in_scope) and selects(rule.selector, pod.labels):
                    name = f"{other.namespace}/{other.name}"
                    return f"node {node.name} is ruled out by the anti-affinity of pod {name}"
        return ""


def port_in_use(pod: Pod, tenants: Iterable[Pod]) -> str:
    """One of its host ports that another pod on the node has; empty if there is none."""
    others = (port for each in tenants if each.uid != pod.uid for port in each.template.host_ports)
    wanted = set(pod.template.host_ports)
    return min(wanted.intersection(others), default="") if wanted else ""
