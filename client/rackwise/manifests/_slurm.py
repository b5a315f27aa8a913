"""Slurm's topology.conf, in its tree and block forms, as HyperNodes."""

import math
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from rackwise.manifests import _limits
from rackwise.manifests._errors import ManifestError, show, suggest
from rackwise.manifests._fields import as_integer, as_text
from rackwise.v1.objects_pb2 import HyperNode

_OPENING = re.compile(
    r"(?:[ \t\r\n]|#[^\r\n]*)*+(?:SwitchName|BlockName|BlockSizes)[ \t]*=", re.IGNORECASE
)
_KEYS = {
    "SwitchName": ("SwitchName", "Nodes", "Switches", "LinkSpeed"),
    "BlockName": ("BlockName", "Nodes"),
    "BlockSizes": ("BlockSizes",),
}
_SETTING = re.compile(r'\s*+(\w++)\s*+=\s*+(?:"([^"=]*+)"|([^\s"=]*+))(?=\s|$)')
_HOST = r"(?:[^\[\],\s]|\[[^\[\]]*+\])++"
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def is_topology_conf(text: str) -> bool:
    return _OPENING.match(text) is not None


def hyper_nodes(text: str) -> list[HyperNode]:
    hosts = _HostLists()
    domains: dict[str, HyperNode] = {}
    forms: set[str] = set()
    sizes: list[int] = []
    for number, line in _lines(text):
        try:
            settings = _settings(as_text(line))
            form, name = next(iter(settings.items()))
            forms.add(form)
            if "SwitchName" in forms and len(forms) > 1:
                raise ManifestError("mixes switches and blocks; put each form in its own file")
            if form == "BlockSizes":
                sizes = _block_sizes(name)
                continue
            _check_name_length(len(name), name)
            if not name or name in domains:
                raise ManifestError(f"{form} {show(name)} is empty or taken; give it its own name")
            if form == "SwitchName" and not (settings.get("Nodes") or settings.get("Switches")):
                raise ManifestError(f"{show(name)} connects nothing; add Nodes= or Switches=")
            domains[name] = HyperNode(
                name=name,
                tier=1,
                nodes=hosts.expand(settings.get("Nodes", "")),
                children=hosts.expand(settings.get("Switches", "")),
            )
        except ManifestError as error:
            error.field = f"line {number}"
            raise
    if "SwitchName" in forms:
        _set_heights(domains)
        return list(domains.values())
    return [*domains.values(), *_aggregates(list(domains), sizes)]


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that say something, each joined to those that continue it."""
    parts: list[str] = []
    for number, raw in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        line = raw.partition("#")[0].rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := "".join(parts).strip():
                yield number - len(parts) + 1, joined
            parts.clear()


def _settings(line: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    allowed = tuple(_KEYS)
    at = 0
    while at < len(line):
        setting = _SETTING.match(line, at)
        if setting is None:
            raise ManifestError(
                f"expected Key=value, found {show(line[at:].strip())}; write lists without spaces"
            )
        key = next((key for key in allowed if key.lower() == setting[1].lower()), None)
        if key is None:
            raise ManifestError(
                f"{show(setting[1])} is not a key here; {suggest(setting[1], allowed)}"
            )
        if key in settings:
            raise ManifestError(f"{key} appears twice; remove one, or start a new line")
        if not settings:
            allowed = _KEYS[key]
        settings[key] = setting[2] or setting[3] or ""
        at = setting.end()
    return settings


class _HostLists:
    """Expands lists such as `gpu[01-04,07],login`, up to one limit for them all."""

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
        _check_name_length(sum(map(len, literals)) + digits, host)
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


def _check_name_length(length: int, text: str) -> None:
    if length > _limits.NAME_CHARACTERS:
        raise ManifestError(
            f"{show(text)} makes a name over the limit of {_limits.NAME_CHARACTERS} characters; "
            "shorten it"
        )


def _set_heights(switches: dict[str, HyperNode]) -> None:
    for switch in switches.values():
        for child in switch.children:
            if child not in switches:
                raise ManifestError(
                    f"{show(child)} is not defined; add a SwitchName line for it",
                    object=f"Switch {switch.name}",
                    field="Switches",
                )
    order = TopologicalSorter({name: switch.children for name, switch in switches.items()})
    try:
        for name in order.static_order():
            below = (switches[child].tier for child in switches[name].children)
            switches[name].tier = 1 + max(below, default=0)
    except CycleError as error:
        loop = error.args[1]
        raise ManifestError(
            f"lies under itself, by way of {show(loop[-2])}; remove one link of the loop",
            object=f"Switch {loop[0]}",
            field="Switches",
        ) from None


def _block_sizes(text: str) -> list[int]:
    sizes = [as_integer(size, low=1) for size in text.split(",")]
    if any(larger <= smaller or larger % smaller for smaller, larger in pairwise(sizes)):
        raise ManifestError(
            f"BlockSizes {show(text)} do not nest; make each a larger multiple of the one before"
        )
    return sizes


def _aggregates(blocks: list[str], sizes: list[int]) -> Iterator[HyperNode]:
    """Joins neighbouring blocks into each larger size: pairs, fours and so on if none is given."""
    fan_outs = [larger // smaller for smaller, larger in pairwise(sizes)]
    # For each domain of the tier below: its name, its first block and its last.
    below = [(name, name, name) for name in blocks]
    for tier, fan_out in enumerate(fan_outs if sizes else [2] * len(blocks).bit_length(), 2):
        groups = [below[start : start + fan_out] for start in range(0, len(below), fan_out)]
        below = []
        for group in groups:
            if len(group) == 1:
                below += group
                continue
            first, last = group[0][1], group[-1][2]
            below.append((f"{first}-to-{last}", first, last))
            yield HyperNode(name=below[-1][0], tier=tier, children=[name for name, _, _ in group])
