"""Manifests, and refusals that point back into them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rackwise import EventError, EventsRefused, InvalidRequest, Workload, manifests
from rackwise.manifests import Manifests, Origin
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._output import note
from rackwise_server.cli._words import counted
from rackwise_server.model.reasons import RefusedError

if TYPE_CHECKING:
    from rackwise_server.service.offline import Offline

_REFUSALS_SHOWN = 20
_ITEM_FIELD = re.compile(r"(\w+)\[(\d+)\]\.?(.*)")


def read(paths: Iterable[str]) -> Manifests:
    found = manifests.load(*paths)
    for line in found.notes:
        note(f"note: {line}")
    return found


def note_if_no_nodes(found: Manifests) -> None:
    if not any(item.HasField("node") for item in found.objects):
        note("note: the files hold no Node, and without --server they are the whole cluster")


def work_in(found: Manifests) -> list[tuple[Workload, Origin]]:
    """The workloads to plan or to queue. Those that only stand in for running pods are not."""
    listed = ((item.workload, origin) for item, origin in zip(found.objects, found.origins))
    return [(w, at) for w, at in listed if w.name and (w.namespace, w.name) not in found.stand_ins]


def note_if_sent_alone(found: Manifests) -> None:
    """Says what a service cannot fill in, for a new job that has left it to its cluster."""
    if found.needs_defaults and not any(item.HasField("node") for item in found.objects):
        note(
            f"note: {found.needs_defaults[0]}. A service keeps no LimitRange, ResourceQuota, "
            "default queue or default class, so only those in these files apply"
        )


def offline(found: Manifests) -> "Offline":
    """The cluster that the files describe. An answer that left an object out would mislead."""
    # Imported late, since it brings NumPy, which a command that only calls a server can do without.
    from rackwise_server.service.offline import Offline

    cluster = Offline(
        found.objects,
        standings=found.standings,
        cursor=found.cursor,
        time=found.time,
        recent_use=found.recent_use,
    )
    if cluster.errors:
        lines = _refusals(cluster.errors, found.origins)
        raise BadInputError(*lines, code=cluster.errors[0].reason.code)
    return cluster


@contextmanager
def applying(origins: Sequence[Origin]) -> Iterator[None]:
    """Says where each object that an `apply` refuses came from."""
    try:
        yield
    except EventsRefused as refused:
        count = len(refused.errors)
        summary = f"{counted(count, 'object')} refused, and {len(origins) - count:,} applied."
        raise BadInputError(*_refusals(refused.errors, origins), summary) from None


@contextmanager
def requesting(**origins: Sequence[Origin]) -> Iterator[None]:
    """The same for a request whose repeated fields, named here, hold objects from files."""
    try:
        yield
    except (InvalidRequest, RefusedError) as refused:
        if line := _located(refused.field, str(refused), origins):
            raise BadInputError(line) from None
        raise


def _located(field: str, message: str, origins: Mapping[str, Sequence[Origin]]) -> str:
    match = _ITEM_FIELD.fullmatch(field)
    if not match or int(match[2]) >= len(origins.get(match[1], ())):
        return ""
    origin = origins[match[1]][int(match[2])]
    name = origin.object.partition(" ")[2]
    return _line(origin, match[3], message.removeprefix(f"{field}: ").removeprefix(f"{name}: "))


def _refusals(errors: Sequence[EventError], origins: Sequence[Origin]) -> list[str]:
    lines = [_line(origins[e.index], e.field, e.reason.message) for e in errors[:_REFUSALS_SHOWN]]
    if len(errors) > len(lines):
        lines.append(f"and {len(errors) - len(lines):,} more")
    return lines


def _line(origin: Origin, field: str, message: str) -> str:
    return ": ".join(filter(None, (*origin, field, message)))
