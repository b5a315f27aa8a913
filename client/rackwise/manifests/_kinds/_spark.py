"""The driver and the executors of a SparkApplication, sized as Spark sizes them."""

import re
from collections.abc import Iterator
from typing import Any

from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._fields import Fields, as_integer, as_label, as_real
from rackwise.manifests._kinds._kind import Part
from rackwise.manifests._kinds._templates import merged, template_of
from rackwise.manifests._manifest import Manifest

_MEMORY = re.compile(r"([0-9]{1,15})(b|[kmgtp]b?)?")
_LEAST_OVERHEAD_MIB = 384
_POD_FIELDS = [
    "affinity",
    "hostNetwork",
    "initContainers",
    "nodeSelector",
    "priorityClassName",
    "schedulerName",
    "tolerations",
]


def parts(manifest: Manifest) -> Iterator[Part]:
    spec = manifest.spec
    yield Part("driver", 1, _template(spec, "driver"))
    yield Part("executor", _executors(spec), _template(spec, "executor"))


def _executors(spec: Fields) -> int:
    conf, dynamic = spec.child("sparkConf"), spec.child("dynamicAllocation")
    asked = spec.child("executor").integer("instances", 0)
    asked = conf.read("spark.executor.instances", as_integer) if asked is None else asked
    if not (dynamic.flag("enabled") or conf.flag("spark.dynamicAllocation.enabled")):
        return 1 if asked is None else asked
    bounds = (
        dynamic.count(key, conf.count(f"spark.dynamicAllocation.{key}", 0))
        for key in ("initialExecutors", "minExecutors")
    )
    return max(asked or 0, *bounds)


def _template(spec: Fields, role: str) -> Manifest:
    own, conf = spec.child(role), spec.child("sparkConf")
    base = Manifest(own.child("template"))
    cores = (
        own.raw.get("coreRequest")
        or conf.raw.get(f"spark.kubernetes.{role}.request.cores")
        or own.raw.get("cores")
        or conf.raw.get(f"spark.{role}.cores")
    )
    requests: dict[str, Any] = {"cpu": cores or 1, "memory": f"{_memory(spec, role)}Mi"}
    if own.has("gpu"):
        requests[own.child("gpu").required("name")] = own.child("gpu").count("quantity", 0)
    # Spark takes the first container of a template for its own.
    first, *others = base.spec.sequence("containers") or [{}]
    main = merged(first, {"resources": {"requests": requests}})
    prefix = "spark.kubernetes.node.selector."
    selector = {k.removeprefix(prefix): v for k, v in conf.raw.items() if str(k).startswith(prefix)}
    shared = {"nodeSelector": selector | spec.labels("nodeSelector")}
    pod = merged(merged(base.spec.raw, shared), {key: own.raw.get(key) for key in _POD_FIELDS})
    pod["containers"] = [main, *others, *own.sequence("sidecars")]
    metadata = merged(
        base.metadata.raw, {key: own.labels(key) for key in ("labels", "annotations")}
    )
    return template_of(metadata, pod, spec, role)


def _memory(spec: Fields, role: str) -> int:
    """The heap, what Spark adds to it, and an executor's memory outside it, in MiB."""
    own, conf = spec.child(role), spec.child("sparkConf")

    def setting(key: str) -> int | None:
        return own.read(key, _mebibytes) or conf.read(f"spark.{role}.{key}", _mebibytes)

    heap, language = setting("memory") or 1024, spec.text("type")
    factors = (
        conf.read(f"spark.{role}.memoryOverheadFactor", as_real),
        spec.read("memoryOverheadFactor", as_real),
        conf.read("spark.kubernetes.memoryOverheadFactor", as_real),
        0.4 if language in ("Python", "R") else 0.1,
    )
    factor = min(next(each for each in factors if each is not None), 1e6)
    total = heap + (setting("memoryOverhead") or max(int(heap * factor), _LEAST_OVERHEAD_MIB))
    if role == "executor" and language == "Python":
        total += conf.read("spark.executor.pyspark.memory", _mebibytes) or 0
    if role == "executor" and conf.flag("spark.memory.offHeap.enabled"):
        total += conf.read("spark.memory.offHeap.size", lambda size: _mebibytes(size, "b")) or 0
    return total


def _mebibytes(value: object, bare: str = "m") -> int:
    """`bare` is the unit of a number with none."""
    if not (found := _MEMORY.fullmatch(as_label(value).strip().lower())):
        raise ManifestError(f"expected a size as Java writes it, such as 512m, found {show(value)}")
    return int(found[1]) << 10 * "bkmgtp".index((found[2] or bare)[0]) >> 20
