"""What apply and submit share."""

from collections import Counter

from rackwise import Mode, Object
from rackwise.manifests import Manifests
from rackwise_server.cli import _files
from rackwise_server.cli._options import Server
from rackwise_server.cli._output import note, say, show_json


def kind_of(item: Object) -> str:
    """As a manifest spells it: "HyperNode"."""
    return type(getattr(item, item.WhichOneof("kind") or "")).__name__


def census(objects: list[Object]) -> str:
    kinds = Counter(map(kind_of, objects))
    return ", ".join(f"{count:,} {_plural(kind, count)}" for kind, count in kinds.items())


def _plural(kind: str, count: int) -> str:
    if count == 1:
        return kind
    return f"{kind[:-1]}ies" if kind[-1] == "y" else f"{kind}es" if kind[-1] == "s" else f"{kind}s"


def store(found: Manifests, mode: Mode.ValueType, server: Server, *, as_json: bool) -> None:
    """Applies the objects. With no `mode`, each workload keeps the one in its file."""
    if found.standings:
        note("note: a dump's standings are not applied; to move a service, use copy-store")
    _files.note_if_sent_alone(found)
    for workload, _ in _files.work_in(found) if mode else ():
        workload.mode = mode
    with _files.applying(found.origins):
        header = server.connect().apply(*found.objects)
    if as_json:
        show_json({"header": header, "applied": Counter(map(kind_of, found.objects))})
    else:
        say(f"Applied {census(found.objects) or 'nothing'}. Revision {header.revision}.")
