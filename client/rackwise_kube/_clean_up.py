"""Undoes what a bridge that was stopped for good has left: taints, suspensions and gates."""

from collections.abc import AsyncIterator

from rackwise_kube._api import Api, ApiError, Json
from rackwise_kube._kinds import Kinds
from rackwise_kube._owners import read_owner
from rackwise_kube._reflector import list_once
from rackwise_kube._resources import NODES, PODS, Resource
from rackwise_kube._settings import Settings
from rackwise_kube._steering import has_gate, lift_gate
from rackwise_kube._suspender import resume
from rackwise_kube._taints import NodeTaints, set_taint

_TRIES = 5


class CleanUpError(Exception):
    """Something may be left."""


async def clean_up(settings: Settings, *, lift_gates: bool = False) -> AsyncIterator[str]:
    """Yields a line for each thing that it undoes. A failure does not keep it from the rest."""
    failures = []
    async with Api(settings) as api:
        for resource in (NODES, *settings.kinds.suspendable, *([PODS] if lift_gates else [])):
            for tries_left in reversed(range(_TRIES)):
                try:
                    for manifest in await list_once(api, resource):
                        if done := await _undo(api, resource, manifest, settings.kinds):
                            yield done
                    break
                except ApiError as error:
                    if not (error.outdated and tries_left):
                        failures.append(str(error))
                        break
    if failures:
        raise CleanUpError(f"cannot clean up everything: {'; '.join(dict.fromkeys(failures))}")


async def _undo(api: Api, resource: Resource, manifest: Json, kinds: Kinds) -> str:
    name = manifest["metadata"]["name"]
    if resource == NODES:
        if (node := NodeTaints.of(manifest)).held:
            await set_taint(api, name, node, held=False)
            return f"untainted Node {name}"
    elif resource == PODS:
        if has_gate(manifest):
            name = f"{manifest['metadata']['namespace']}/{name}"
            await lift_gate(api, name)
            return f"lifted the gate of Pod {name}"
    elif (owner := read_owner(resource, manifest, kinds)).cause is not None:
        await resume(api, owner)
        return f"{'resumed' if owner.suspended_by_us else 'took the annotation off'} {owner}"
    return ""
