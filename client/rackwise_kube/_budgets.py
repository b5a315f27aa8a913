"""Foresees what PodDisruptionBudgets will say to several evictions.

Dry runs cannot: each of two passes a budget of one. The rules are the Eviction API's.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from rackwise_kube._api import Api, ApiError, Json
from rackwise_kube._cluster import Cluster
from rackwise_kube._members import Member


class Allowance:
    """What the budgets allow now, less what has been set aside from this object."""

    def __init__(self, api: Api, cluster: Cluster) -> None:
        self._api = api
        self._cluster = cluster
        self._budgets: dict[str, Json | None] = {}
        self._spent: Counter[str] = Counter()

    async def set_aside(self, pods: Iterable[Member]) -> str:
        """Sets aside enough for all these pods, or else nothing, and then says why."""
        needed: Counter[str] = Counter()
        for member in pods:
            if not member.running:
                continue
            namespace = member.pod.namespace
            names = [
                f"{namespace}/{name}"
                for name, spec in self._cluster.budgets[namespace].items()
                if _selects(spec.get("selector"), member.labels)
            ]
            if len(names) > 1:
                return f"pod {member.name} is under several budgets: {', '.join(sorted(names))}"
            for name in names:
                budget = await self._read(name)
                if budget and (member.ready or not _lets_unready_go(budget)):
                    needed[name] += 1
        for name, count in needed.items():
            allowed = _allowed(self._budgets[name] or {}) - self._spent[name]
            if count > allowed:
                return f"PodDisruptionBudget {name} allows {allowed} of the {count} evictions"
        self._spent += needed
        return ""

    async def _read(self, name: str) -> Json | None:
        """The watch says which budgets apply, but its counts lag the evictions just made."""
        if name not in self._budgets:
            namespace, _, own_name = name.partition("/")
            path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/{own_name}"
            try:
                self._budgets[name] = await self._api.get(path)
            except ApiError as error:
                if error.status != 404:
                    raise
                self._budgets[name] = None
        return self._budgets[name]


def _allowed(budget: Json) -> int:
    status = budget.get("status") or {}
    if status.get("observedGeneration", 0) < budget["metadata"].get("generation", 0):
        return 0
    return int(status.get("disruptionsAllowed", 0))


def _lets_unready_go(budget: Json) -> bool:
    if budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return True
    status = budget.get("status") or {}
    return bool(status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0)


def _selects(selector: Json | None, labels: Mapping[str, str]) -> bool:
    if selector is None:
        return False
    for rule in selector.get("matchExpressions") or ():
        values = rule.get("values")
        found = labels.get(rule["key"]) in values if values else rule["key"] in labels
        if found != (rule["operator"] in ("In", "Exists")):
            return False
    return (selector.get("matchLabels") or {}).items() <= labels.items()
