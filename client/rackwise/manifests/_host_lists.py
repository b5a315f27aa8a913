"""Slurm's lists of names, such as `gpu[01-04,07],login`."""

import math
import re
from collections.abc import Iterator
from itertools import product

from rackwise.manifests import _limits
from rackwise.manifests._errors import ManifestError, show

_HOST = r"(?:[^\[\],\s]|\[[^\[\]]*+\])++"
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


class HostLists:
    """Expands lists, up to one limit for them all."""

    def __init__(self) -> None:
        self._left = _limits.HOSTS

    def expand(self, hosts: str) -> list[str]:
        if not re.fullmatch(f"(?:{_HOST}|[,\\s])*+", hosts):
            raise ManifestError(f"the brackets in {show(hosts)} do not pair up; close each [")
        names = [name for host in re.findall(_HOST, hosts) for name in self._expand_one(host)]
        return list(dict.fromkeys(names))

    def _expand_one(self, host: str) -> Iterator[str]:
        pieces = re.split(r"\[(.*?)\]", host)
        literals = pieces[::2]
        brackets = [[_range(part) for part in piece.split(",")] for piece in pieces[1::2]]
        digits = sum(max(max(w, len(str(span[-1]))) for span, w in spans) for spans in brackets)
        check_name_length(sum(map(len, literals)) + digits, host)
        self._left -= math.prod(sum(len(span) for span, _ in spans) for spans in brackets)
        if self._left < 0:
            raise ManifestError(
                f"{show(host)} takes the file past the limit of {_limits.HOSTS:,} names; "
                "check its ranges"
            )
        choices = [[literals[0]]]
        for spans, literal in zip(brackets, literals[1:]):
            choices.append([f"{n:0{width}}{literal}" for span, width in spans for n in span])
        return map("".join, product(*choices))


def _range(text: str) -> tuple[range, int]:
    """The numbers of `007-012`, and the width that they are padded to."""
    bounds = _RANGE.fullmatch(text.strip())
    if bounds is None or int(bounds[2] or bounds[1]) < int(bounds[1]):
        raise ManifestError(f"{show(text)} is not a range; write it as 7 or 01-16, lowest first")
    return range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1), len(bounds[1])


def check_name_length(length: int, text: str) -> None:
    if length > _limits.NAME_CHARACTERS:
        raise ManifestError(
            f"{show(text)} makes a name over the limit of {_limits.NAME_CHARACTERS} characters; "
            "shorten it"
        )
