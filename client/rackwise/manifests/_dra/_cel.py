"""Evaluates the CEL selectors of device classes and claims.

The library lacks Kubernetes' quantities and versions. Here a quantity is a double, and a version is
bytes that sort as versions do.
"""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from rackwise.manifests._errors import ManifestError, show
from rackwise.manifests._limits import SELECTOR_CHARACTERS
from rackwise.manifests._quantities import exact

_NUMBER = r"(0|[1-9][0-9]{0,18})"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)
_LITERAL = re.compile(r"""["']([a-zA-Z0-9.-]+)(?=["'])|\.\??([a-zA-Z0-9]+)""")
_READING = re.compile(
    r"""\bdevice\.(?:driver\b|(attributes|capacity)\[["']([\w.-]+)["']\]\.\??(\w+)\b(?!\s*[(/]))"""
)
_DIGITS = 20
_MOST_REMEMBERED = 10_000


class SelectorError(Exception):
    """Its text names the selector, for the reason of a workload that stays pending."""


def as_quantity(value: object) -> float:
    return float(exact(value))


def as_version(value: object) -> bytes:
    if not (isinstance(value, str) and (found := _VERSION.fullmatch(value))):
        raise ManifestError(f"expected a version such as 1.2.3, found {show(value)}")
    *numbers, before = found.groups()
    # A pre-release comes before its release, and in it a number comes before a word.
    words = (
        [f"#{w:0>{_DIGITS}}" if w.isdigit() else w for w in before.split(".")] if before else "~"
    )
    return " ".join((*(number.zfill(_DIGITS) for number in numbers), *words)).encode()


class Selector:
    """An expression, which is compiled once."""

    def __init__(self, expression: str) -> None:
        self._expression, self._failure = expression, ""
        if len(expression) > SELECTOR_CHARACTERS:
            self._failure = self._blame(f"is over the limit of {SELECTOR_CHARACTERS:,} characters")
            return
        try:
            self._compiled = _environment().compile(expression)
        except ImportError:
            self._failure = "device selectors without their library (pip install 'rackwise[kube]')"
        except RuntimeError as error:
            self._failure = self._blame(f"does not compile: {error}")
        # In Kubernetes, a domain that a device lacks is an empty map.
        self._domains: dict[str, Any] = {"".join(w): {} for w in _LITERAL.findall(expression)}
        self._reads = [path for path in _READING.findall(expression) if all(path)]
        is_plain = not re.search(r"\bdevice\b", _READING.sub("", expression))
        self._answers: dict[str, bool] | None = {} if is_plain else None
        """By the values that it reads, if it names each outright. Few devices differ in those."""

    def matches(self, device: Mapping[str, Any]) -> bool:
        """Raises SelectorError if it cannot tell."""
        if self._failure:
            raise SelectorError(self._failure)
        if self._answers is None or len(self._answers) > _MOST_REMEMBERED:
            return self._evaluate(device)
        values = [device[part].get(domain, {}).get(name) for part, domain, name in self._reads]
        if (key := f"{device['driver']} {values}") not in self._answers:
            self._answers[key] = self._evaluate(device)
        return self._answers[key]

    def _evaluate(self, device: Mapping[str, Any]) -> bool:
        whole = {key: self._domains | device[key] for key in ("attributes", "capacity")}
        try:
            answer = self._compiled.eval(data={"device": {**device, **whole}}).value()
        except RuntimeError as error:
            answer = str(error)
        if not isinstance(answer, bool):
            raise SelectorError(self._blame(f"gives no true or false: {answer}"))
        return answer

    def _blame(self, problem: str) -> str:
        expression, problem = (" ".join(text.split()) for text in (self._expression, problem))
        return f"the selector {expression[:200]!r}, which {problem[:150]}"


compiled = lru_cache(maxsize=1024)(Selector)


def _is_valid(reader: Callable[[str], object]) -> Callable[[str], bool]:
    def check(text: str) -> bool:
        try:
            reader(text)
        except ManifestError:
            return False
        return True

    return check


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    types = cel.Type
    flag, whole, text, amount, version = (
        types.BOOL,
        types.INT,
        types.STRING,
        types.DOUBLE,
        types.BYTES,
    )
    ordered, added = ([amount, amount], [version, version]), ([amount, amount], [amount, whole])
    table: dict[str, tuple[Any, tuple[list[Any], ...], Callable[..., object]]] = {
        "quantity": (amount, ([text],), lru_cache(maxsize=256)(as_quantity)),
        "semver": (version, ([text],), as_version),
        "isQuantity": (flag, ([text],), _is_valid(as_quantity)),
        "isSemver": (flag, ([text],), _is_valid(as_version)),
        ".compareTo": (whole, ordered, lambda a, b: (a > b) - (a < b)),
        ".isGreaterThan": (flag, ordered, operator.gt),
        ".isLessThan": (flag, ordered, operator.lt),
        ".add": (amount, added, operator.add),
        ".sub": (amount, added, operator.sub),
        ".sign": (whole, ([amount],), lambda a: (a > 0) - (a < 0)),
        ".isInteger": (flag, ([amount],), float.is_integer),
        ".asInteger": (whole, ([amount],), int),
        ".asApproximateFloat": (amount, ([amount],), float),
        ".major": (whole, ([version],), lambda v: int(v.split()[0])),
        ".minor": (whole, ([version],), lambda v: int(v.split()[1])),
        ".patch": (whole, ([version],), lambda v: int(v.split()[2])),
    }
    functions = [
        cel.FunctionDecl(
            name.lstrip("."),
            [
                cel.Overload(f"{name}{index}", gives, takes, name.startswith("."), function)
                for index, takes in enumerate(signatures)
            ],
        )
        for name, (gives, signatures, function) in table.items()
    ]
    return cel.NewEnv(
        variables={"device": types.Map(text, types.DYN)},
        functions=functions,
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
    )
