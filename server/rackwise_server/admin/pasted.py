"""Manifests that come in a request."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from rackwise import manifests
from rackwise.v1.objects_pb2 import Event

from ..model.reasons import RefusedError
from ..wire.fields import invalid

_MANIFESTS = "manifests"
_CHANGE_FIELD = re.compile(r"(?:changes|supposed)\[(\d+)\]\.?(.*)")
_EXAMPLE = """\
apiVersion: rackwise/v1
kind: Workload
metadata: {name: trial}
spec:
  podSets:
    - {count: 2, requests: {nvidia.com/gpu: 8}}
"""
TEXT_BODY = {
    "requestBody": {
        "required": True,
        "description": "The text of a file that `rackwise plan -f` reads: YAML or JSON.",
        "content": {"text/plain": {"schema": {"type": "string"}, "example": _EXAMPLE}},
    }
}


@contextmanager
def as_changes(text: str | bytes) -> Iterator[tuple[list[Event], list[str]]]:
    """The manifests as events, with notes. A refusal of one of them then names its manifest."""
    try:
        found = manifests.parse(text, _MANIFESTS) if text.strip() else manifests.Manifests()
    except manifests.ManifestError as error:
        raise invalid(_MANIFESTS, str(error).removeprefix(f"{_MANIFESTS}: ")) from None
    notes = [note.encode(errors="backslashreplace").decode() for note in found.notes]
    if found.standings:
        notes.append("a dump's standings are not read; replay it with `rackwise plan -f`")
    try:
        yield [Event(upsert=each) for each in found.objects], notes
    except RefusedError as error:
        if match := _CHANGE_FIELD.fullmatch(error.field):
            origin = found.origins[int(match[1])].object
            problem = error.message.removeprefix(f"{origin.partition(' ')[2]}: ")
            error.message = ": ".join(filter(None, (origin, match[2], problem)))
        if error.field.startswith(("changes", "supposed")):
            error.field = _MANIFESTS
        raise


def nothing_to_do(notes: list[str], default: str) -> RefusedError:
    problem = "; ".join(notes) or default
    return invalid(_MANIFESTS, f"{problem}; send a job's manifest as the body")


def workloads_in(changes: list[Event]) -> list[str]:
    specs = (change.upsert.workload for change in changes)
    return list(dict.fromkeys(f"{s.namespace or 'default'}/{s.name}" for s in specs if s.name))
