"""Keeps work from starting where it has a hard rule that Rackwise cannot honour."""

from collections.abc import Iterable

from rackwise.manifests._field_table import OTHER_KIND, TABLE
from rackwise.manifests._manifest import Manifest, Type
from rackwise.v1.objects_pb2 import Workload

CANNOT_HONOUR = "Rackwise cannot honour "


def rules_of(manifest: Manifest) -> list[str]:
    """The refused rules of an object, apart from those of its pod templates."""
    return TABLE.get(Type.of(manifest.fields), OTHER_KIND).refusals(manifest.fields.raw)


def refuse(workload: Workload, rules: Iterable[str]) -> None:
    """Names the rules in its pod sets; or, if it has none, pauses it."""
    for rule in rules:
        for pods in workload.pod_sets:
            if rule not in pods.unsupported:
                pods.unsupported.append(rule)
        if not workload.pod_sets:
            pause(workload, CANNOT_HONOUR + rule)


def pause(workload: Workload, reason: str) -> None:
    """The first reason stands, and an empty one pauses nothing."""
    if reason and not workload.paused:
        workload.paused, workload.pause_reason = True, reason
