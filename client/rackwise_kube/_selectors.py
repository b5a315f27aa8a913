"""Label selectors, node selectors and tolerations, for the checks that the bridge makes itself."""

from collections.abc import Iterable, Mapping

from rackwise import Node, NodeSelectorTerm, PodSet, Requirement, Taint, Toleration
from rackwise_kube._api import Json


def read_requirements(rules: Iterable[Json] | None) -> list[Requirement]:
    return [
        Requirement(key=rule["key"], operator=rule["operator"], values=rule.get("values"))
        for rule in rules or ()
    ]


def selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """An empty selector selects everything, and an absent one nothing."""
    if selector is None or not (selector.get("matchLabels") or {}).items() <= labels.items():
        return False
    return all(_holds(rule, labels) for rule in read_requirements(selector.get("matchExpressions")))


def _holds(rule: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(rule.key)
    if rule.operator in ("Gt", "Lt"):
        try:
            excess = int(value or "") - int(rule.values[0])
        except (ValueError, IndexError):
            return False
        return excess > 0 if rule.operator == "Gt" else excess < 0
    found = value is not None and (rule.operator not in ("In", "NotIn") or value in rule.values)
    return found == (rule.operator in ("In", "Exists"))


def _matches(term: NodeSelectorTerm, node: Node) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(rule, node.labels) for rule in term.match_expressions)
        and all(_holds(rule, {"metadata.name": node.name}) for rule in term.match_fields)
    )


def untolerated(taints: Iterable[Taint], tolerations: Iterable[Toleration]) -> list[Taint]:
    """Comparing numbers, for Gt and Lt, is left to the planner."""
    tolerations = list(tolerations)
    return [
        taint
        for taint in taints
        if taint.effect != "PreferNoSchedule"
        and not any(
            toleration.key in ("", taint.key)
            and toleration.effect in ("", taint.effect)
            and (toleration.operator not in ("", "Equal") or toleration.value == taint.value)
            for toleration in tolerations
        )
    ]


def mismatch(template: PodSet, node: Node, more: Iterable[Toleration] = ()) -> str:
    """Why such a pod may not use the node, room aside; empty if it may."""
    if node.not_ready or node.cordoned:
        return f"node {node.name} is {'not ready' if node.not_ready else 'cordoned'}"
    for key, value in template.node_selector.items():
        if node.labels.get(key) != value:
            return f"node {node.name} does not have the label {key}={value}"
    if template.node_affinity and not any(_matches(term, node) for term in template.node_affinity):
        rule = template.node_affinity_note or "the node affinity"
        return f"node {node.name} is ruled out by {rule}"
    for volume in template.volumes:
        if not any(_matches(term, node) for term in volume.node_affinity):
            return f"node {node.name} is ruled out by {volume.name}"
    if node.taints and (taints := untolerated(node.taints, (*template.tolerations, *more))):
        return f"node {node.name} has the taint {taints[0].key}"
    return ""
