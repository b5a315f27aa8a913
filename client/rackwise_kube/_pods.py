"""The cluster's pods, by name, by node and by the object that made them."""

from collections.abc import Iterable

from rackwise_kube._members import Member


class Pods:
    def __init__(self) -> None:
        self.unbound: dict[str, Member] = {}
        """Of any scheduler."""
        self.wanted_by_others: set[str] = set()
        """The resources that other schedulers have been seen to place pods for."""
        self.repelling: dict[str, Member] = {}
        """Other schedulers' bound pods that have pod rules."""
        self._by_name: dict[str, Member] = {}
        self._by_node: dict[str, dict[str, Member]] = {}
        self._by_controller: dict[str, dict[str, Member]] = {}

    def get(self, name: str) -> Member | None:
        return self._by_name.get(name)

    def bound_to(self, node: str) -> Iterable[Member]:
        """Those that take room there."""
        return self._by_node.get(node, {}).values()

    def made_by(self, uid: str) -> Iterable[Member]:
        return self._by_controller.get(uid, {}).values()

    def add(self, member: Member) -> None:
        self._by_name[member.name] = member
        if member.controller.uid:
            self._by_controller.setdefault(member.controller.uid, {})[member.name] = member
        if not member.ours and (member.controller.uid or not member.pod.node):
            self.wanted_by_others.update(member.pod.requests)
        if not member.succeeded:
            node = member.pod.node
            (self._by_node.setdefault(node, {}) if node else self.unbound)[member.name] = member
            if node and not member.ours and member.pod.template.pod_rules:
                self.repelling[member.name] = member

    def remove(self, member: Member) -> None:
        del self._by_name[member.name]
        self.unbound.pop(member.name, None)
        self.repelling.pop(member.name, None)
        for index, key in (
            (self._by_node, member.pod.node),
            (self._by_controller, member.controller.uid),
        ):
            if index.get(key, {}).pop(member.name, None) and not index[key]:
                del index[key]
