"""Selectors, taints and tolerations: reading them, and matching labels where the reader must."""

from collections.abc import Mapping

from rackwise.manifests._context import Context
from rackwise.manifests._fields import Fields, as_label
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import LabelSelector, NodeSelectorTerm, Requirement, Taint, Toleration

NAMESPACE = Type("", "Namespace")
_NAME_LABEL = "kubernetes.io/metadata.name"


def label_selector(selector: Fields) -> LabelSelector:
    return LabelSelector(
        match_labels=selector.labels("matchLabels"),
        match_expressions=_requirements(selector, "matchExpressions"),
    )


def node_terms(selector: Fields) -> list[NodeSelectorTerm]:
    terms = [
        NodeSelectorTerm(
            match_expressions=_requirements(term, "matchExpressions"),
            match_fields=_requirements(term, "matchFields"),
        )
        for term in selector.children("nodeSelectorTerms")
    ]
    # With no terms Kubernetes matches no node, whereas an empty list here would match all.
    return terms or [NodeSelectorTerm()]


def named_nodes(names: list[str]) -> list[NodeSelectorTerm]:
    """A term for each."""
    named = (Requirement(key="metadata.name", operator="In", values=[name]) for name in names)
    return [NodeSelectorTerm(match_fields=[requirement]) for requirement in named]


def _requirements(holder: Fields, key: str) -> list[Requirement]:
    return [
        Requirement(
            key=requirement.required("key"),
            operator=requirement.required("operator"),
            values=requirement.each("values", as_label),
        )
        for requirement in holder.children(key)
    ]


def selects(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    return all(labels.get(key) == value for key, value in selector.match_labels.items()) and all(
        _accepts(rule, labels.get(rule.key)) for rule in selector.match_expressions
    )


def _accepts(rule: Requirement, value: str | None) -> bool:
    if rule.operator in ("In", "NotIn"):
        return (value is not None and value in rule.values) == (rule.operator == "In")
    return (value is not None) == (rule.operator == "Exists")


def namespace_labels(context: Context, name: str) -> dict[str, str]:
    return context.get(NAMESPACE, name, _labels_of) or {_NAME_LABEL: name}


def selected_namespaces(context: Context, selector: LabelSelector) -> list[str] | None:
    """None if it selects all, or if there is no telling since no Namespace is known."""
    listed = [r for r in selector.match_expressions if (r.key, r.operator) == (_NAME_LABEL, "In")]
    names = {name for requirement in listed for name in requirement.values}
    names.update(value for key, value in selector.match_labels.items() if key == _NAME_LABEL)
    keys = {*selector.match_labels, *(each.key for each in selector.match_expressions)}
    known = context.read(NAMESPACE, _labels_of)
    if not keys or not (known or (names and keys == {_NAME_LABEL})):
        return None
    names.update(name for _, name in known)
    return sorted(name for name in names if selects(selector, namespace_labels(context, name)))


def _labels_of(namespace: Manifest) -> dict[str, str]:
    return namespace.metadata.labels("labels") | {_NAME_LABEL: namespace.name}


def taints(holder: Fields, key: str) -> list[Taint]:
    return [
        Taint(key=taint.required("key"), value=taint.label("value"), effect=taint.text("effect"))
        for taint in holder.children(key)
    ]


def tolerations(holder: Fields) -> list[Toleration]:
    return [
        Toleration(
            key=toleration.text("key"),
            operator=toleration.text("operator"),
            value=toleration.label("value"),
            effect=toleration.text("effect"),
        )
        for toleration in holder.children("tolerations")
    ]
