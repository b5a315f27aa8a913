"""Tells the service of disruption budgets, so that `plan` and `what-if` count them in shadow mode.

Enforce mode reads them afresh before each eviction instead: see `_budgets`.
"""

from collections.abc import Collection, Iterator

from rackwise.manifests._fields import Fields
from rackwise.manifests._selectors import label_selector, selects
from rackwise.v1.objects_pb2 import DisruptionBudget, LabelSelector, Pod
from rackwise_kube._api import Json


class MirroredBudgets:
    def __init__(self) -> None:
        self._by_namespace: dict[str, dict[str, tuple[LabelSelector, int]]] = {}

    def put(self, name: str, manifest: Json | None) -> bool:
        """Stores or removes one. Returns whether that changed anything."""
        namespace, _, own_name = name.partition("/")
        budgets = self._by_namespace.setdefault(namespace, {})
        old = budgets.pop(own_name, None)
        if manifest and (spec := Fields(manifest).child("spec")).has("selector"):
            allowed = Fields(manifest).child("status").count("disruptionsAllowed", 0)
            budgets[own_name] = label_selector(spec.child("selector")), allowed
        return old != budgets.get(own_name)

    def over(self, namespace: str, pods: Collection[Pod]) -> Iterator[DisruptionBudget]:
        for name, (selector, allowed) in sorted(self._by_namespace.get(namespace, {}).items()):
            if names := sorted(pod.name for pod in pods if selects(selector, pod.labels)):
                yield DisruptionBudget(name=name, allowed=allowed, pods=names)
