"""How each scheduler marks what it preempts, and whom it says that it is for.

| Scheduler      | The mark                                | The preemptor                     |
| kube-scheduler | A pod's condition DisruptionTarget      | The pod nominated to that node    |
| Volcano        | That, or Ready with the reason Evict    | The same                          |
| KAI            | DisruptionTarget, if it is set to write | The PodGroup in the message       |
| Kueue          | A Workload's condition Evicted          | The Workload's uid in the message |
"""

import re
from typing import NamedTuple

from rackwise_kube._api import Json
from rackwise_kube._kinds import lookup

KUEUE = "kueue"
_KUEUES_PREEMPTOR = re.compile(r"\(UID: ([\w-]+)")
_KAIS_PREEMPTOR = re.compile(r"was preempted by (?:higher priority )?workload (\S+/\S*[^\s.])")


class Sign(NamedTuple):
    scheduler: str
    preemptor: str
    """As the mark gives it, if it does."""


def sign_on_pod(pod: Json) -> Sign | None:
    conditions = _conditions(pod)
    target, ready = conditions.get("DisruptionTarget", {}), conditions.get("Ready", {})
    is_volcanos = ready.get("reason") == "Evict"
    # Volcano marks in the same way the pods that it only rebalances.
    if is_volcanos and ready.get("message", "").endswith("shuffle"):
        return None
    is_target = (target.get("status"), target.get("reason")) == ("True", "PreemptionByScheduler")
    if not (is_target or is_volcanos):
        return None
    named = _KAIS_PREEMPTOR.search(target.get("message", ""))
    return Sign(pod["spec"].get("schedulerName", ""), named[1] if named else "")


def sign_on_workload(workload: Json) -> Sign | None:
    evicted = _conditions(workload).get("Evicted", {})
    if (evicted.get("status"), evicted.get("reason")) != ("True", "Preempted"):
        return None
    named = _KUEUES_PREEMPTOR.search(str(evicted.get("message")))
    return Sign(KUEUE, named[1] if named else "")


def _conditions(manifest: Json) -> dict[str, Json]:
    listed = lookup(manifest, ("status", "conditions"))
    entries = listed if isinstance(listed, list) else ()
    return {str(each.get("type")): each for each in entries if isinstance(each, dict)}
