"""The API objects that Rackwise should hold, and which of them it has yet to be sent."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import structlog

from rackwise import Event, Kind, Object, QuotaModel, deletion, manifests
from rackwise.manifests._resource_names import CLAIMED_DEVICES
from rackwise_kube._api import Json
from rackwise_kube._resources import Resource
from rackwise_kube._settings import SettingsError

log = structlog.get_logger()

_ONLY_FROM_THE_CLUSTER = (Kind.KIND_NODE, Kind.KIND_POD, Kind.KIND_WORKLOAD)


class Key(NamedTuple):
    kind: Kind.ValueType
    name: str

    @staticmethod
    def of(found: Object) -> "Key":
        field = found.WhichOneof("kind") or ""
        message = getattr(found, field)
        prefix = f"{message.namespace or 'default'}/" if hasattr(message, "namespace") else ""
        return Key(Kind.Value(f"KIND_{field.upper()}"), prefix + message.name)


class Catalog:
    def __init__(self, from_files: Iterable[Object], enforce: bool) -> None:
        self._enforce = enforce
        self._from_files = _by_key(from_files)
        self.objects = dict(self._from_files)
        self.on_put: Callable[[Key, Object | None], None] = lambda _key, _old: None
        """Told what each change replaces."""
        self._claims: dict[Key, dict[Resource, Object]] = {}
        self._keys: dict[tuple[Resource, str], Key] = {}
        self._changed: set[Key] = set()
        self._has_devices = False

    def changes(self) -> list[Event]:
        """What differs since this was last called."""
        # A large change goes in several batches. None may show room that is not there, or a gang
        # before its pods.
        keys = sorted(
            self._changed, key=lambda k: (k not in self.objects, k.kind == Kind.KIND_WORKLOAD, k)
        )
        self._changed.clear()
        return [
            Event(upsert=self.objects[key]) if key in self.objects else deletion(*key)
            for key in keys
        ]

    def expect_claims(self) -> None:
        """From now on, a ClusterQueue lets pass the claimed devices that it has no quota for."""
        if not self._has_devices:
            self._has_devices = True
            for key in [key for key in self.objects if key.kind == Kind.KIND_QUEUE]:
                self.put(key, self.objects[key])

    def put(self, key: Key, found: Object | None) -> bool:
        """Stores or removes an object. Returns whether that changed anything."""
        if found and self._has_devices and found.queue.model == QuotaModel.QUOTA_MODEL_POOLED:
            found = Object(queue=found.queue)
            found.queue.unlimited_prefixes.extend(CLAIMED_DEVICES)
        if found == self.objects.get(key):
            return False
        self.on_put(key, self.objects.get(key))
        if found is None:
            del self.objects[key]
        else:
            self.objects[key] = found
        self._changed.add(key)
        return True

    def take(self, resource: Resource, name: str, manifest: Json | None) -> bool:
        """As `put`, for a kind that becomes an API object on its own."""
        try:
            found = manifests.convert(manifest) if manifest else None
        except manifests.ManifestError as error:
            log.warning("cannot read an object; its last version stands", cause=str(error))
            return False
        if self._enforce and found is not None and found.HasField("queue"):
            # Kueue runs its admission checks, and a job that it manages has no pods until then.
            found.queue.ClearField("unsupported")
        key = self._keys.pop((resource, name), None) if found is None else Key.of(found)
        if key is None:
            return False
        # A ClusterQueue and a Volcano Queue may have one name, and so may an object from a file.
        claims = self._claims.pop(key, {})
        claims.pop(resource, None)
        if found is not None:
            self._keys[resource, name], claims[resource] = key, found
        if len(claims) > 1:
            log.warning("two objects have one name", name=name, used=str(min(claims)))
        if claims:
            self._claims[key] = claims
        return self.put(key, claims[min(claims)] if claims else self._from_files.get(key))


def _by_key(objects: Iterable[Object]) -> dict[Key, Object]:
    by_key = {Key.of(found): found for found in objects}
    for kind, name in by_key:
        if kind in _ONLY_FROM_THE_CLUSTER:
            raise SettingsError(
                f"the files hold the {Kind.Name(kind).removeprefix('KIND_').lower()} {name}, but "
                "nodes, pods and workloads come from the cluster; leave it out"
            )
    return by_key
