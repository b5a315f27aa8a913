"""Builds the pod templates that an operator would, from pieces of a manifest."""

from collections.abc import Mapping, Sequence
from typing import Any

from rackwise.manifests._fields import Fields
from rackwise.manifests._manifest import Manifest

Json = Mapping[str, Any]


def template_of(metadata: Json, spec: Json, holder: Fields, key: str) -> Manifest:
    """Errors in it are reported under `key` of `holder`."""
    return Manifest(Fields({"metadata": metadata, "spec": spec}, holder, key))


def with_containers(template: Manifest, more: Sequence[Json]) -> Manifest:
    if not (more and (own := template.spec.sequence("containers"))):
        return template
    spec = {**template.spec.raw, "containers": [*own, *more]}
    return template_of(template.metadata.raw, spec, template.fields, "")


def merged(base: Any, patch: Any) -> Any:
    """As a strategic merge patch: mappings by key, lists of named things by name."""
    if isinstance(base, Mapping) and isinstance(patch, Mapping):
        return {**base, **{key: merged(base.get(key), value) for key, value in patch.items()}}
    if _are_named(base) and _are_named(patch):
        keyed = ({entry["name"]: entry for entry in side} for side in (base, patch))
        return list(merged(*keyed).values())
    return base if patch is None else patch


def _are_named(entries: object) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, Mapping) and isinstance(entry.get("name"), str) for entry in entries
    )
