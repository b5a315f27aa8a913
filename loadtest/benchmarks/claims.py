"""How the time to read resource claims grows with the number of devices."""

import json
from collections.abc import Iterator
from typing import Any

from rackwise import manifests

from .measure import Pair, expect, median_ms

_DRIVER = "gpu.example.com"
_OWN = f"device.attributes['{_DRIVER}']"
_CLASS = f"deviceclass.resource.kubernetes.io/{_DRIVER}"

Json = dict[str, Any]


def _object(kind: str, name: str, spec: Json, status: Json | None = None) -> Json:
    version = "v1" if kind in ("Node", "Pod") else "resource.k8s.io/v1"
    metadata = {"name": name, "resourceVersion": "1"}
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def _selecting(expression: str) -> Json:
    return {"selectors": [{"cel": {"expression": expression}}]}


def _node(index: int) -> Iterator[Json]:
    """Eight GPUs, of which a running pod has claimed four."""
    name = f"n{index}"
    devices = [
        {
            "name": f"gpu-{place}",
            "attributes": {"type": {"string": "gpu"}, "uuid": {"string": f"{name}-{place}"}},
            "capacity": {"memory": {"value": "80Gi" if index % 2 else "40Gi"}},
        }
        for place in range(8)
    ]
    results = [{"driver": _DRIVER, "pool": name, "device": f"gpu-{place}"} for place in range(4)]
    claims = [{"name": "gpus", "resourceClaimName": name}]
    yield _object("Node", name, {}, {"allocatable": {"cpu": "96"}})
    yield _object(
        "ResourceSlice",
        name,
        {"driver": _DRIVER, "nodeName": name, "pool": {"name": name}, "devices": devices},
    )
    yield _object("ResourceClaim", name, {}, {"allocation": {"devices": {"results": results}}})
    yield _object("Pod", name, {"nodeName": name, "resourceClaims": claims})


def _read_ms(nodes: int) -> float:
    large = _selecting(f"device.capacity['{_DRIVER}'].memory.isGreaterThan(quantity('50Gi'))")
    request = {"name": "r", "exactly": {"deviceClassName": _DRIVER, **large}}
    items = [item for index in range(nodes) for item in _node(index)]
    items += (
        _object("DeviceClass", _DRIVER, _selecting(f"{_OWN}.type == 'gpu'")),
        _object("ResourceClaimTemplate", "large", {"spec": {"devices": {"requests": [request]}}}),
    )
    text = json.dumps(items)

    def check(found: manifests.Manifests) -> None:
        offered = sum(each.node.allocatable.get(_CLASS, 0) for each in found.objects)
        held = sum(each.pod.requests.get(_CLASS, 0) for each in found.objects)
        expect((offered, held) == (8 * nodes, 4 * nodes), "the devices were miscounted")

    return median_ms(lambda _: text, manifests.parse, check, 3)


def reading() -> list[Pair]:
    return [Pair("reading claims: 80,000 devices over 8,000", _read_ms(1000), _read_ms(10_000))]
