"""What the bridge writes to say what it does: Events, and the conditions of pods."""

import uuid
from datetime import UTC, datetime

import structlog

from rackwise_kube._api import STRATEGIC_PATCH, Api, ApiError, Json, pod_path
from rackwise_kube._members import Member
from rackwise_kube._owners import Owner

log = structlog.get_logger()

MESSAGE_CHARACTERS = 1000
# Autoscalers add nodes for an Unschedulable pod. More nodes would not help the others.
_SHORT_OF_NODES = ("NO_ROOM", "FRAGMENTED", "NEVER_FITS")


async def record(api: Api, member: Member, reason: str, message: str) -> None:
    pod = member.pod
    identity = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    await _record(api, {"apiVersion": "v1", "kind": "Pod", **identity}, reason, message)


async def record_on_owner(api: Api, owner: Owner, reason: str, message: str) -> None:
    identity = {"namespace": owner.namespace, "name": owner.name, "uid": owner.uid}
    subject = {"apiVersion": owner.api_version, "kind": owner.kind.resource.kind, **identity}
    await _record(api, subject, reason, message)


async def _record(api: Api, subject: Json, reason: str, message: str) -> None:
    """An Event that cannot be written is logged, and stops nothing."""
    now = _now()
    event = {
        "metadata": {"name": f"{subject['name'][:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": subject,
        "type": "Normal" if reason == "Resumed" else "Warning",
        "reason": reason,
        "message": message[:MESSAGE_CHARACTERS],
        "source": {"component": "rackwise"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.post(f"/api/v1/namespaces/{subject['namespace']}/events", event)
    except ApiError as error:
        log.warning("cannot write an event", object=subject["name"], cause=str(error))


def waiting_reason(member: Member, code: str) -> str:
    """The reason in the PodScheduled condition of a pod that waits for this cause."""
    # Once a steered pod is Unschedulable, that is its own scheduler's word.
    if member.steered:
        return "SchedulingGated"
    return "Unschedulable" if code in _SHORT_OF_NODES else "Waiting"


async def mark_waiting(api: Api, member: Member, reason: str, message: str) -> None:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": reason,
        "message": message,
        "lastTransitionTime": member.scheduled.get("lastTransitionTime") or _now(),
    }
    # With the version, this fails if it would undo the condition that a bind has just set.
    await _set_condition(api, member, condition, {"resourceVersion": member.version})


async def mark_disrupted(api: Api, member: Member, message: str) -> None:
    """As the Eviction API would, so that a Job's failure policy can tell why the pod died."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": message[:MESSAGE_CHARACTERS],
        "lastTransitionTime": _now(),
    }
    await _set_condition(api, member, condition, {"uid": member.pod.uid})


async def _set_condition(api: Api, member: Member, condition: Json, precondition: Json) -> None:
    patch = {"metadata": precondition, "status": {"conditions": [condition]}}
    await api.patch(pod_path(member.name, "status"), patch, STRATEGIC_PATCH)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
