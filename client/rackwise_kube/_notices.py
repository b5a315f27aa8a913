"""What the bridge writes for people to read: Events, and a waiting pod's condition."""

import uuid
from datetime import UTC, datetime

from rackwise_kube._api import Api, pod_path
from rackwise_kube._members import Member

_MESSAGE_CHARACTERS = 1000
# Autoscalers add nodes for an Unschedulable pod. More nodes would not help the others.
_SHORT_OF_NODES = ("NO_ROOM", "FRAGMENTED", "NEVER_FITS")


async def record(api: Api, member: Member, reason: str, message: str) -> None:
    pod, now = member.pod, _now()
    event = {
        "metadata": {"name": f"{pod.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
        "type": "Warning",
        "reason": reason,
        "message": message[:_MESSAGE_CHARACTERS],
        "source": {"component": "rackwise"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    await api.post(f"/api/v1/namespaces/{pod.namespace}/events", event)


async def mark_waiting(api: Api, member: Member, code: str, message: str) -> None:
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable" if code in _SHORT_OF_NODES else "Waiting",
        "message": message[:_MESSAGE_CHARACTERS],
        "lastTransitionTime": _now(),
    }
    # With the version, this fails if it would undo the condition that a bind has just set.
    patch = {"metadata": {"resourceVersion": member.version}, "status": {"conditions": [condition]}}
    await api.patch(pod_path(member.name, "status"), patch)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
