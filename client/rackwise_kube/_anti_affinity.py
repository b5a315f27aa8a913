"""The domains that bound pods' required anti-affinity closes to a newcomer."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from rackwise import NodeSelectorTerm, Requirement
from rackwise_kube._api import Json
from rackwise_kube._members import Member
from rackwise_kube._selectors import selects

Labels = Callable[[str], Mapping[str, str]]
"""The labels of a node or a namespace, by its name."""


class AntiAffinity:
    def __init__(self, node_labels: Labels, namespace_labels: Labels) -> None:
        self._node_labels = node_labels
        self._namespace_labels = namespace_labels
        self._terms: dict[str, tuple[Json, dict[str, str]]] = {}
        """Each distinct term, with the pods that have it and their nodes."""
        self._changed: dict[str, Json] = {}

    def count(self, member: Member, bound: bool) -> None:
        """Notes that a pod came to its node or left."""
        for term in member.anti_affinity:
            key = json.dumps(term, sort_keys=True)
            _, pods = self._terms.setdefault(key, (term, {}))
            pods.pop(member.name, None)
            self._changed[key] = term
            if bound:
                pods[member.name] = member.pod.node
            elif not pods:
                del self._terms[key]

    def take_changes(self) -> list[Json]:
        """The terms whose pods have come, gone or been counted again since the last call."""
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def applies(self, term: Json, member: Member) -> bool:
        namespace = member.pod.namespace
        in_scope = namespace in (term.get("namespaces") or ()) or (
            "namespaceSelector" in term
            and selects(term["namespaceSelector"], self._namespace_labels(namespace))
        )
        return in_scope and selects(term.get("labelSelector"), member.labels)

    def affinities(self, member: Member) -> Iterator[tuple[str, list[NodeSelectorTerm]]]:
        """If some domains are closed to the pod, what to call the rule and the nodes it leaves."""
        closed: defaultdict[str, set[str]] = defaultdict(set)
        repelling = set()
        for term, pods in self._terms.values():
            if self.applies(term, member):
                for name, node in pods.items():
                    value = self._node_labels(node).get(term["topologyKey"])
                    if value is not None and name != member.name:
                        closed[term["topologyKey"]].add(value)
                        repelling.add(name)
        if closed:
            rules = [
                Requirement(key=key, operator="NotIn", values=sorted(values))
                for key, values in sorted(closed.items())
            ]
            others = " and others" if len(repelling) > 1 else ""
            title = f"the anti-affinity of pod {min(repelling)}{others}"
            yield title, [NodeSelectorTerm(match_expressions=rules)]
