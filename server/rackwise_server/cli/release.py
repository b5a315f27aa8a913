"""`rackwise release`."""

import re
from collections.abc import Sequence

import click

from rackwise import WorkloadStatus
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._names import find_workload, full_name
from rackwise_server.cli._options import Server, output_option, server_options
from rackwise_server.cli._output import note, say, show_json

_RANK = re.compile(r"(.+):([0-9]{1,9})")


def _by_pod_set(
    _context: click.Context, _option: click.Parameter, given: Sequence[str]
) -> dict[str, list[int]]:
    ranks: dict[str, list[int]] = {}
    for text in given:
        if not (match := _RANK.fullmatch(text)):
            raise click.BadParameter(f"{text!r} is not a pod set and a rank, as in main:3.")
        ranks.setdefault(match[1], []).append(int(match[2]))
    return ranks


@click.command("release")
@click.argument("workload")
@click.option(
    "--rank",
    "ranks",
    multiple=True,
    metavar="POD_SET:N",
    callback=_by_pod_set,
    help="Only this pod is gone. May be repeated.",
)
@click.option("--pod", "pods", multiple=True, metavar="NAME", help="The same, by a Pod's name.")
@click.option("--requeue", is_flag=True, help="The workload wants them placed again.")
@click.option("--refuse-eviction", is_flag=True, help="Instead: its eviction cannot be done.")
@click.option("--id", "record", help="Only if its admission, eviction or hold has this id.")
@output_option
@server_options()
def command(
    workload: str,
    ranks: dict[str, list[int]],
    pods: Sequence[str],
    requeue: bool,
    refuse_eviction: bool,
    record: str | None,
    as_json: bool,
    server: Server,
) -> None:
    """Report that the pods of WORKLOAD (namespace/name) are gone, so that their room is free.

    They count as evicted if they were being evicted, and otherwise as done.
    """
    if refuse_eviction and (ranks or pods or requeue):
        raise click.UsageError("--refuse-eviction goes with none of --rank, --pod and --requeue.")
    if record == "":
        raise BadInputError("--id is empty; give an id, or leave the flag out")
    client = server.connect()
    name = full_name(workload)
    # With an id, a workload that has gone is a harmless repeat. Without, it may be a misspelling.
    status = WorkloadStatus() if record else find_workload(client, name).workload
    if refuse_eviction:
        record = record or status.standing.eviction.id
        changed = bool(record) and client.refuse_eviction(name, record)
        verdict = "eviction refused" if changed else "no eviction to refuse"
    else:
        namespace = name.partition("/")[0]
        changed = client.release(
            name,
            record,
            ranks=ranks or None,
            pods=[pod if "/" in pod else f"{namespace}/{pod}" for pod in pods] or None,
            requeue=requeue,
        )
        verdict = "released" if changed else "nothing to release"
        if not changed and status.nodes and not status.standing.HasField("admission"):
            note(f"note: Rackwise did not admit {name}; its room is free once its source says so")
    if as_json:
        show_json({"workload": name, "changed": changed})
    else:
        say(f"{name}: {verdict}")
