"""What a pod of ours may not do because of how it is started, beyond what its spec says."""

from collections.abc import Iterable, Sequence

from rackwise import Flavor, NodeSelectorTerm, PodRule, PodSet, Requirement

_MORE_THAN_THERE_ARE = 2**31 - 1


def restrict_steered(template: PodSet, shunned: Sequence[str]) -> None:
    """Keeps it to where its scheduler will bind it. `shunned` are nodes where that refused."""
    for rule in template.pod_rules:
        # Pinned to one node, it has one domain. Below `minDomains`, the fewest pods count as 0.
        is_spread = rule.kind == PodRule.KIND_SPREAD
        if is_spread and rule.min_domains > 1 and not rule.ignores_node_affinity:
            rule.min_domains = _MORE_THAN_THERE_ARE
    if not shunned:
        return
    title = "its scheduler's recent refusal"
    template.node_affinity_note = (
        f"the node affinity or {title}" if template.node_affinity else title
    )
    elsewhere = Requirement(key="metadata.name", operator="NotIn", values=shunned)
    if not template.node_affinity:
        template.node_affinity.append(NodeSelectorTerm(match_fields=[elsewhere]))
        return
    # An empty term matches no node, and must go on matching none.
    for term in filter(NodeSelectorTerm.ByteSize, template.node_affinity):
        term.match_fields.append(elsewhere)


def restrict_to_flavors(template: PodSet, flavors: Iterable[Flavor]) -> None:
    """A label that Kueue has already written into the pod stands, even if its flavor is edited."""
    for flavor in flavors:
        for key, value in flavor.node_labels.items():
            template.node_selector.setdefault(key, value)
