"""Reads from a cluster every kind that the file reader reads, for `rackwise save`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from rackwise.manifests import _dra, _kueue_config
from rackwise.manifests._convert import READERS, SETTINGS
from rackwise.manifests._fields import Fields
from rackwise.manifests._kinds._claims import Table
from rackwise.manifests._kinds._custom import WORKLOAD_KIND
from rackwise.manifests._kinds._kind import WorkloadKind
from rackwise.manifests._kinds._wrappers import CLUSTER_RUNTIME, RUNTIME
from rackwise.manifests._manifest import KUEUE_WORKLOAD, Type
from rackwise.manifests._volumes import STORAGE_CLASS
from rackwise_kube._api import Api, ApiError, Json
from rackwise_kube._redact import redacted, without_clutter, without_driver_settings
from rackwise_kube._reflector import Reflector
from rackwise_kube._resources import JOBS, NODES, PODS, VOLUMES, Resource
from rackwise_kube._settings import Access

_ESSENTIAL = {Type(each.group, each.kind) for each in (NODES, PODS, JOBS)}
_HOLD_SECRETS = {*_ESSENTIAL, Type("", VOLUMES.kind), KUEUE_WORKLOAD, CLUSTER_RUNTIME, RUNTIME}
_KUEUE_SETTINGS = "kueue-manager-config"


class SaveError(Exception):
    """The cluster could not be read well enough for any answer to be right."""


@dataclass
class Saved:
    manifests: list[Json] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """The kinds that the account may not list."""


async def save(access: Access, custom: Sequence[WorkloadKind]) -> Saved:
    kinds = Table(custom).kinds
    wanted = {*READERS, *SETTINGS, *kinds} - {WORKLOAD_KIND, _kueue_config.CONFIGURATION}
    wanted -= {found for found, kind in kinds.items() if kind.only_makes_jobs}
    saved = Saved()
    try:
        async with Api(access) as api:
            served = await _discover(api, wanted)
            # Pods go first, so that none is saved without the object that made it.
            for found in sorted(served, key=lambda found: (found.kind != PODS.kind, found)):
                await _save_kind(api, served[found], kinds.get(found), saved)
            if KUEUE_WORKLOAD in served:
                await _save_kueue_settings(api, saved)
    except ApiError as error:
        raise SaveError(f"cannot read the cluster: {error}") from None
    return saved


async def _discover(api: Api, wanted: set[Type]) -> dict[Type, Resource]:
    paths = defaultdict(list, {"": ["/api/v1"]})
    for group in (await api.get("/apis"))["groups"]:
        paths[group["name"]] = [f"/apis/{each['groupVersion']}" for each in group["versions"]]
    served = {}
    for group in sorted({found.group for found in wanted}):
        for path in paths[group]:
            for entry in (await api.get(path))["resources"]:
                if (found := Type(group, entry["kind"])) in wanted and "/" not in entry["name"]:
                    served[found] = Resource(group, entry["name"], found.kind, custom=bool(group))
    return served


async def _save_kind(api: Api, resource: Resource, kind: WorkloadKind | None, saved: Saved) -> None:
    found = Type(resource.group, resource.kind)

    def keep(_resource: Resource, _name: str, manifest: Json | None) -> None:
        assert manifest is not None
        if kind or found in _HOLD_SECRETS:
            saved.manifests.append(redacted(manifest, kind.text_keys if kind else ()))
        elif found in (*_dra.KINDS, STORAGE_CLASS):
            saved.manifests.append(without_driver_settings(without_clutter(manifest)))
        else:
            saved.manifests.append(without_clutter(manifest))

    try:
        await Reflector(api, resource, keep, lambda *_: None).list()
    except ApiError as error:
        if not error.forbidden or found in _ESSENTIAL:
            raise
        saved.unread.append(str(resource))


async def _save_kueue_settings(api: Api, saved: Saved) -> None:
    """Only the one ConfigMap is asked for, and only Kueue's Configuration in it is kept."""
    try:
        listed = await api.get(
            "/api/v1/configmaps", fieldSelector=f"metadata.name={_KUEUE_SETTINGS}"
        )
    except ApiError as error:
        if not error.forbidden:
            raise
        saved.unread.append(f"the ConfigMap {_KUEUE_SETTINGS}")
        return
    for found in map(Fields, listed.get("items") or ()):
        if (inner := _kueue_config.unwrapped(found)) is not found:
            saved.manifests.append(dict(inner.raw))
