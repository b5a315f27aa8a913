"""`rackwise get usage`."""

import csv
import sys
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

import click

from rackwise import Client, GetUsageResponse, Usage
from rackwise_server.cli._options import Callback
from rackwise_server.cli._output import note, show_json, show_table
from rackwise_server.cli._times import Length, Moment, show_moment
from rackwise_server.cli._words import printable, some

FLAGS = ("since", "until", "step", "resource")

_ALL = "(all)"
_BYTES = ("memory", "ephemeral-storage", "hugepages-")


def options(callback: Callback) -> Callback:
    """Adds the `FLAGS`."""
    for option in (
        click.option("--resource", default="", help="Usage: only this one, such as cpu."),
        click.option("--step", type=Length(), help="Usage: rows for each period of this length."),
        click.option(
            "--until",
            type=Moment(ahead=False, after="since"),
            help="Decisions, usage: up to this time.",
        ),
        click.option(
            "--since",
            type=Moment(ahead=False),
            is_eager=True,
            help="Decisions, usage: from 7d, monday, 03:00...",
        ),
    ):
        callback = option(callback)
    return callback


def report(
    client: Client,
    form: str,
    queue: str,
    namespace: str,
    *,
    since: datetime | None,
    until: datetime | None,
    step: timedelta | None,
    resource: str,
) -> None:
    reply = client.usage(since=since, until=until, step=step, resource=resource)
    rows = [u for u in reply.usage if queue in ("", u.queue) and namespace in ("", u.namespace)]
    if resource and not reply.usage:
        known = sorted({row.resource for row in client.usage(since=since, until=until).usage})
        note(f"note: no {resource} was used" + (f", only {some(known)}" if known else ""))
    if form == "json":
        show_json({"since": reply.since, "until": reply.until, "usage": rows})
    elif form == "csv":
        _write_csv(rows)
    else:
        _show_text(reply, rows, in_steps=step is not None)


def _unit(resource: str) -> tuple[str, int]:
    """Its name, and the API's amounts in one."""
    if resource == "cpu":
        return "core-hours", 1000
    if resource.startswith(_BYTES):
        return "GiB-hours", 2**30
    return "GPU-hours" if resource.rpartition("/")[2] == "gpu" else "hours", 1


def _write_csv(rows: list[Usage]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["start", "queue", "namespace", "resource", "unit", "used", "lost"])
    for row in rows:
        unit, size = _unit(row.resource)
        names = map(_as_text, (row.queue, row.namespace, row.resource))
        figures = (f"{hours / size:.6f}" for hours in (row.used_hours, row.lost_hours))
        writer.writerow([show_moment(row.start_time), *names, unit, *figures])


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)


def _show_text(reply: GetUsageResponse, rows: list[Usage], *, in_steps: bool) -> None:
    """Only the devices, if any were used."""
    devices = [row for row in rows if row.resource != "cpu" and not row.resource.startswith(_BYTES)]
    period = f"from {show_moment(reply.since)} to {show_moment(reply.until)}"
    if not rows:
        note(f"Found no usage {period}.")
        return
    lines = []
    for row in _with_totals(devices or rows):
        unit, size = _unit(row.resource)
        figures = (f"{hours / size:,.2f}" for hours in (row.used_hours, row.lost_hours))
        start = [show_moment(row.start_time)] if in_steps else []
        lines.append([*start, row.queue, row.namespace, row.resource, *figures, unit])
    heads = ["QUEUE", "NAMESPACE", "RESOURCE", "USED", "LOST", "UNIT"]
    show_table(["START", *heads] if in_steps else heads, lines)
    note(f"This is {period}. Lost is what evicted work had run.")


def _with_totals(rows: list[Usage]) -> Iterator[Usage]:
    """By queue, its total if it has several namespaces, and then those, the largest first."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.start_time.seconds, row.queue, row.resource].append(row)
    for _, group in sorted(groups.items()):
        if len(group) > 1:
            total = Usage()
            total.CopyFrom(group[0])
            total.namespace, total.used_hours = _ALL, sum(row.used_hours for row in group)
            total.lost_hours = sum(row.lost_hours for row in group)
            yield total
        yield from sorted(group, key=lambda row: -row.used_hours)
