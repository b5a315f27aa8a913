"""Small manifests to build cases from."""

from pathlib import Path

import pytest
import yaml
from google.protobuf import text_format

from rackwise import manifests

SAMPLES = Path(__file__).parents[1] / "samples"
KUEUE = "kueue.x-k8s.io/v1beta2"
VOLCANO = "scheduling.volcano.sh/v1beta1"
VOLCANO_BATCH = "batch.volcano.sh/v1alpha1"
JOB_SET = "jobset.x-k8s.io/v1alpha2"
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**31 - 1,
    2**63,
    10**40,
    1.5,
    "",
    "x",
    "\ud800",
    [],
    [[]],
    {"x": 1},
]


def manifest(version, kind, name="x", *, spec=None, status=None, **metadata):
    """`spec` and `status` may be YAML."""
    spec, status = (yaml.safe_load(v) if isinstance(v, str) else v for v in (spec, status))
    metadata = {"name": name, **metadata}
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def pod(name="x", **fields):
    return manifest("v1", "Pod", name, **fields)


def template(annotations=None, **spec):
    containers = [{"resources": {"requests": {"cpu": 1}}}]
    return {"metadata": {"annotations": annotations}, "spec": {"containers": containers, **spec}}


def owned_by(version, kind, name, uid=""):
    return [{"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": True}]


def converted(source):
    found = manifests.convert(source)
    return getattr(found, found.WhichOneof("kind"))


def line(message):
    return text_format.MessageToString(message, as_one_line=True)


def refusal(data):
    with pytest.raises(manifests.ManifestError) as caught:
        manifests.parse(data, "in.yaml")
    return caught.value


def places(value, path=""):
    """Every (holder, key, path) within a manifest."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key, f"{path}/{key}"
            yield from places(value[key], f"{path}/{key}")
