"""Kubernetes quantities, in exact arithmetic."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from rackwise.manifests import _limits
from rackwise.manifests._errors import ManifestError, show

_SCALES = {
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 10**3),
    "": Fraction(1),
    **{unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
_FORM = re.compile(
    r"(?P<digits>[+-]?(?:\d+(?:\.\d*)?|\.\d+))(?:[eE](?P<exponent>[+-]?\d+)|(?P<unit>[A-Za-z]*))",
    re.ASCII,
)


def quantity(resource: str, text: str | int | float) -> int:
    """Read a quantity such as "500m" or "1.5Ti" as an amount of `resource`.

    The amount is in thousandths for "cpu" and whole units otherwise, rounded up.
    """
    return _amount(resource, text if type(text) is str else _spelling(text))


def quota(resource: str, text: str | int | float) -> int:
    """As `quantity`, but one too large for 64 bits is how people say "no limit"."""
    is_endless = exact(text) * (1000 if resource == "cpu" else 1) > _limits.INT64
    return _limits.INT64 if is_endless else quantity(resource, text)


def resources(mapping: Mapping[str, Any]) -> dict[str, int]:
    """Read a resource list such as {"cpu": "500m", "nvidia.com/gpu": 8} as amounts."""
    if type(mapping) is not dict and not isinstance(mapping, Mapping):
        raise ManifestError(f"expected resources and their quantities, found {show(mapping)}")
    amounts = {}
    for name, text in mapping.items():
        if not isinstance(name, str):
            raise ManifestError(f"expected a resource's name, found {show(name)}")
        try:
            amounts[name] = quantity(name, text)
        except ManifestError as error:
            error.field = name
            raise
    return amounts


def exact(value: object) -> Fraction:
    """The number that a quantity stands for."""
    text = _spelling(value).strip()
    if len(text) > _limits.QUANTITY_CHARACTERS:
        raise ManifestError(
            f"{show(text)} is over the limit of {_limits.QUANTITY_CHARACTERS} characters for a "
            "quantity; shorten it"
        )
    form = _FORM.fullmatch(text)
    if form is None or (form["unit"] or "") not in _SCALES:
        raise ManifestError(
            f"{show(text)} is not a quantity; write a number with an optional suffix "
            "(m, k, M, G, T, Ki, Mi, Gi, Ti), such as 500m or 64Gi"
        )
    exponent = int(form["exponent"] or 0)
    if abs(exponent) > _limits.QUANTITY_EXPONENT:
        raise ManifestError(
            f"the exponent of {show(text)} is over the limit of {_limits.QUANTITY_EXPONENT}; "
            "write a smaller one"
        )
    number = Fraction(form["digits"]) * _SCALES[form["unit"] or ""] * Fraction(10) ** exponent
    if number < 0:
        raise ManifestError(f"{show(text)} is negative; write 0 or more")
    return number


def _spelling(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, float) or (type(value) is int and value.bit_length() <= 128):
        return repr(value)
    raise ManifestError(f"expected a quantity such as 8, 500m or 64Gi, found {show(value)}")


@lru_cache(maxsize=4096)
def _amount(resource: str, text: str) -> int:
    number = exact(text) * (1000 if resource == "cpu" else 1)
    if number.denominator != 1 and _is_indivisible(resource):
        raise ManifestError(f"{show(text)} is a fraction of {resource}; write a whole number")
    amount = math.ceil(number)
    if amount > _limits.INT64:
        raise ManifestError(f"{show(text)} of {resource} does not fit in 64 bits; write less")
    return amount


def _is_indivisible(resource: str) -> bool:
    return resource == "pods" or ("/" in resource and "kubernetes.io/" not in resource)
