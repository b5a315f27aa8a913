"""Finds where other schedulers may take the room that one of our gangs needs."""

from collections.abc import Collection, Iterable

from rackwise import Assignment
from rackwise_kube._cluster import Cluster
from rackwise_kube._selectors import mismatch

_PLENTIFUL = {"cpu", "memory", "ephemeral-storage"}


def shares_devices(cluster: Cluster, assignments: Iterable[Assignment]) -> bool:
    """Whether another scheduler hands out the devices that these pods need."""
    devices = cluster.pods.wanted_by_others - _PLENTIFUL
    return any(not devices.isdisjoint(assignment.requests) for assignment in assignments)


def rivals(
    cluster: Cluster, assignments: Iterable[Assignment], nodes: Collection[str]
) -> dict[str, str]:
    """For each of the nodes that has one, a waiting pod that may use it and wants the same devices.

    For a gang that needs no devices, any resource in common will do.
    """
    if not nodes:
        return {}
    resources = {resource for assignment in assignments for resource in assignment.requests}
    resources = resources - _PLENTIFUL or resources
    waiting = (m for m in cluster.pods.unbound.values() if not (m.ours or m.gates))
    distinct = {
        member.pod.template.SerializeToString(deterministic=True): member
        for member in waiting
        if not resources.isdisjoint(cluster.as_sent(member).requests)
    }
    found = {}
    for node in filter(None, map(cluster.node, nodes if distinct else ())):
        for member in distinct.values():
            if not mismatch(member.pod.template, node):
                found[node.name] = member.name
                break
    return found
