"""Turns Kubernetes, Kueue, Volcano, Slurm and Rackwise files into API objects.

`convert` and `ref` take one object on its own, as a watch delivers it. `load` and `parse` take
whole files, and also settle which of several objects stands for a workload.
"""

from rackwise.manifests._context import Origin
from rackwise.manifests._convert import convert, ref
from rackwise.manifests._errors import ManifestError
from rackwise.manifests._load import Manifests, load, parse
from rackwise.manifests._quantities import quantity, resources

__all__ = [
    "ManifestError",
    "Manifests",
    "Origin",
    "convert",
    "load",
    "parse",
    "quantity",
    "ref",
    "resources",
]
