"""Foresees what PodDisruptionBudgets will say to several evictions.

Dry runs cannot: each of two passes a budget of one. The rules are the Eviction API's.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from rackwise_kube._api import Api, Json
from rackwise_kube._members import Member
from rackwise_kube._refusal import SHORTEST_RETRY_SECONDS, RefusedError, UnsettledError
from rackwise_kube._selectors import selects


class Allowance:
    """What the budgets allow now, less what has been set aside from this object."""

    def __init__(self, api: Api, just_stopped: Collection[Member]) -> None:
        """`just_stopped` went by a suspension, so their budgets may not have counted them yet."""
        self._api = api
        self._just_stopped = just_stopped
        self._budgets: dict[str, dict[str, Json]] = {}
        """By namespace, then by "namespace/name"."""
        self._spent: Counter[str] = Counter()

    async def set_aside(self, pods: Iterable[Member]) -> None:
        """Sets aside enough for all these pods, or else nothing, and then raises."""
        needed: Counter[str] = Counter()
        for member in pods:
            if not member.running:
                continue
            budgets = await self._covering(member)
            if len(budgets) > 1:
                names = ", ".join(sorted(budgets))
                raise RefusedError(f"pod {member.name} is under several budgets: {names}")
            needed.update(n for n, b in budgets.items() if member.ready or not _lets_unready_go(b))
        for name, count in needed.items():
            self._require(name, count)
        self._spent += needed

    def _require(self, name: str, count: int) -> None:
        namespace = name.partition("/")[0]
        budget = self._budgets[namespace][name]
        status = budget.get("status") or {}
        if status.get("observedGeneration", 0) < budget["metadata"].get("generation", 0):
            for condition in status.get("conditions") or ():
                if condition.get("reason") == "SyncFailed":
                    cause = condition.get("message")
                    raise RefusedError(f"PodDisruptionBudget {name} cannot be counted: {cause}")
            message = f"PodDisruptionBudget {name} has yet to be counted by its controller"
            raise RefusedError(message, SHORTEST_RETRY_SECONDS)
        allowed = status.get("disruptionsAllowed", 0) - self._spent[name]
        if count > allowed:
            message = f"PodDisruptionBudget {name} allows {allowed} of the {count} evictions"
            raise RefusedError(message)
        uncounted = sum(
            member.pod.namespace == namespace and _covers(budget, member)
            for member in self._just_stopped
        )
        if count > allowed - uncounted:
            raise UnsettledError(f"PodDisruptionBudget {name} may not have counted earlier victims")

    async def _covering(self, member: Member) -> dict[str, Json]:
        """Read afresh: a watch would lag behind the evictions just made."""
        namespace = member.pod.namespace
        if namespace not in self._budgets:
            path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
            listed = (await self._api.get(path)).get("items") or ()
            self._budgets[namespace] = {f"{namespace}/{b['metadata']['name']}": b for b in listed}
        return {
            n: budget for n, budget in self._budgets[namespace].items() if _covers(budget, member)
        }


def _covers(budget: Json, member: Member) -> bool:
    return selects(budget["spec"].get("selector"), member.pod.labels)


def _lets_unready_go(budget: Json) -> bool:
    if budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow":
        return True
    status = budget.get("status") or {}
    return bool(status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0)
