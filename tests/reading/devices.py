"""Short manifests of devices and claims."""

from tests.manifests.support import manifest
from tests.reading.support import bound

DRA = "resource.k8s.io/v1"
DRIVER = "gpu.example.com"
CLASS = f"deviceclass.resource.kubernetes.io/{DRIVER}"


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=DRIVER, expression=f"device.driver == '{DRIVER}'", **spec):
    return manifest(DRA, "DeviceClass", name, spec={"selectors": selectors(expression), **spec})


def gpus(node, *models, name="", generation=1, **fields):
    """A slice with a GPU of each model. An "h" has 80Gi, and any other 40Gi."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "model": {"string": model},
                "index": {"int": index},
                "driverVersion": {"version": "570.9.1"},
            },
            "capacity": {"memory": {"value": "80Gi" if model == "h" else "40Gi"}},
            **fields,
        }
        for index, model in enumerate(models)
    ]
    pool = {"name": node, "generation": generation}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return manifest(DRA, "ResourceSlice", name or node, spec=spec)


def asking(count=1, *expressions, **fields):
    exactly = {"deviceClassName": DRIVER, "count": count, "selectors": selectors(*expressions)}
    return {"devices": {"requests": [{"name": "r", "exactly": exactly | fields}]}}


def claim_template(name, spec, **metadata):
    return manifest(DRA, "ResourceClaimTemplate", name, spec={"spec": spec}, **metadata)


def allocated(name, node, *indexes, users=1):
    results = [{"driver": DRIVER, "pool": node, "device": f"gpu-{index}"} for index in indexes]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{}] * users}
    return manifest(DRA, "ResourceClaim", name, spec=asking(len(indexes)), status=status)


def from_template(name):
    return [{"name": "gpu", "resourceClaimTemplateName": name}]


def by_name(name):
    return [{"name": "gpu", "resourceClaimName": name}]


def holder(name, node, *indexes):
    """A ReplicaSet's bound pod, and the claim that was made for it."""
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
    spec, owner = {"resourceClaims": from_template("gone")}, ("apps/v1", "ReplicaSet", name)
    return [bound(name, node, 0, owner, spec=spec, status=status), allocated(name, node, *indexes)]
