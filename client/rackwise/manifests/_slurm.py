"""Slurm's topology.conf and topology.yaml."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rackwise.manifests import _limits
from rackwise.manifests._errors import ManifestError, show, suggest
from rackwise.manifests._fields import Fields, as_integer, as_label, as_text
from rackwise.manifests._slurm_network import Network, unsupported
from rackwise.v1.objects_pb2 import HyperNode

_OPENING = re.compile(
    r"(?:[ \t\r\n]|#[^\r\n]*)*+"
    r"(?:(?:SwitchName|BlockName|BlockSizes|RingName)[ \t]*=|Include[ \t]+[^\s:])",
    re.IGNORECASE,
)
_INCLUDE = re.compile(r'Include\s+"?([^"]+)"?', re.IGNORECASE)
_KEYS = {
    "SwitchName": ("SwitchName", "Nodes", "Switches", "LinkSpeed"),
    "BlockName": ("BlockName", "Nodes"),
    "BlockSizes": ("BlockSizes",),
    "RingName": ("RingName", "Nodes"),
}
_SETTING = re.compile(r'\s*+(\w++)\s*+=\s*+(?:"([^"=]*+)"|([^\s"=]*+))(?=\s|$)')
_FORMS = ("tree", "block", "flat", "ring", "torus3d")

Opener = Callable[[Path], str]


def is_topology_conf(text: str) -> bool:
    return _OPENING.match(text) is not None


def read_conf(text: str, file: str, opener: Opener | None) -> list[HyperNode]:
    """`opener` gives the text of an included file. Without one, no file may be included."""
    network = Network()
    _read_lines(network, text, file, opener)
    return network.hyper_nodes()


def included(text: str, file: str) -> list[Path]:
    """The files that it includes itself."""
    found = (_INCLUDE.fullmatch(line) for _, line in _lines(text))
    return [Path(file).parent / include[1] for include in found if include]


def _read_lines(
    network: Network, text: str, file: str, opener: Opener | None, depth: int = 0
) -> None:
    for number, line in _lines(text):
        with _placed(file, f"line {number}"):
            if not (include := _INCLUDE.fullmatch(as_text(line))):
                _add_line(network, _settings(line))
            elif opener is None:
                raise ManifestError("Include needs a file on disk; paste the lines in its place")
            elif depth == _limits.INCLUDE_DEPTH:
                raise ManifestError(
                    f"files include each other more than {depth} deep; check for a loop"
                )
            else:
                path = Path(file).parent / include[1]
                _read_lines(network, opener(path), str(path), opener, depth + 1)


@contextmanager
def _placed(file: str, field: str) -> Iterator[None]:
    try:
        yield
    except ManifestError as error:
        if not error.file:
            error.file, error.field = file, error.field or field
        raise


def _add_line(network: Network, settings: dict[str, str]) -> None:
    form, name = next(iter(settings.items()))
    if form == "SwitchName":
        network.add_switch(form, name, settings.get("Nodes", ""), settings.get("Switches", ""))
    elif form == "BlockName":
        network.add_block(form, name, settings.get("Nodes", ""))
    elif form == "BlockSizes":
        network.set_block_sizes([as_integer(size, low=1) for size in name.split(",")])
    else:
        raise unsupported("rings")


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


def is_topology_yaml(documents: list[Any]) -> bool:
    listed = next((found for found in documents if found is not None), None)
    first = listed[0] if listed and isinstance(listed, list) else None
    return isinstance(first, dict) and "topology" in first and "kind" not in first


def read_yaml(documents: list[Any], file: str, notes: list[str]) -> list[HyperNode]:
    """The default topology, or else the first. Rackwise has no partitions to pick another."""
    listed = (Fields({"": found}).children("") for found in documents)
    topologies = [topology for some in listed for topology in some]
    chosen = next((each for each in topologies if each.flag("cluster_default")), topologies[0])
    if len(topologies) > 1:
        notes.append(
            f"{file}: of {len(topologies)} topologies only {chosen.label('topology')} is read; "
            "give another `cluster_default: true` to plan with that"
        )
    chosen.refuse_unknown("topology", "cluster_default", "enable_one_node_select", *_FORMS)
    forms = [form for form in _FORMS if chosen.raw.get(form) not in (None, False, "false")]
    if len(forms) != 1:
        raise chosen.error("", f"needs just one of {', '.join(_FORMS)}")
    network = Network()
    with _placed(file, chosen.path(forms[0])):
        if forms[0] in ("ring", "torus3d"):
            raise unsupported("rings" if forms[0] == "ring" else "toruses")
        if forms[0] != "flat":
            _add_form(network, forms[0], chosen.child(forms[0]), file)
    return network.hyper_nodes()


def _add_form(network: Network, form: str, given: Fields, file: str) -> None:
    given.refuse_unknown(*(("switches",) if form == "tree" else ("blocks", "block_sizes")))
    for switch in given.children("switches"):
        switch.refuse_unknown("switch", "nodes", "children")
        with _placed(file, switch.path()):
            members = _names(switch, "nodes"), _names(switch, "children")
            network.add_switch("the switch", switch.label("switch"), *members)
    for block in given.children("blocks"):
        block.refuse_unknown("block", "nodes")
        with _placed(file, block.path()):
            network.add_block("the block", block.label("block"), _names(block, "nodes"))
    if sizes := given.each("block_sizes", lambda size: as_integer(size, low=1)):
        network.set_block_sizes(sizes)


def _names(holder: Fields, key: str) -> str:
    is_listed = isinstance(holder.raw.get(key), list)
    return ",".join(holder.each(key, as_label)) if is_listed else holder.label(key)
