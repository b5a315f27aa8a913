"""`rackwise forecast`."""

from collections.abc import Sequence

import click

from rackwise import Client, ForecastResponse
from rackwise_server.cli import _files
from rackwise_server.cli._cluster import cluster_options, open_cluster
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._forecasts import start_in_full, start_in_short
from rackwise_server.cli._names import find_workload
from rackwise_server.cli._options import Server, output_option
from rackwise_server.cli._output import Outline, note, show, show_json, show_table
from rackwise_server.cli._times import show_moment


@click.command("forecast")
@click.argument("workloads", nargs=-1)
@click.option(
    "--job",
    "jobs",
    multiple=True,
    type=click.Path(readable=False),
    help="Manifests of a job, as if it were submitted now.",
)
@output_option
@cluster_options
def command(
    workloads: Sequence[str],
    jobs: Sequence[str],
    as_json: bool,
    files: Sequence[str],
    server: Server,
) -> None:
    """Say when WORKLOADS start, or all that wait, if nothing else arrives.

    Nothing is stored. A start is known only if the work in its way has a time limit. A longer
    --timeout looks further ahead.

    \b
      rackwise forecast
      rackwise forecast --job train.yaml
    """
    if "-" in jobs and "-" in files:
        raise click.UsageError("Standard input can serve -f or --job, not both.")
    cluster, given = open_cluster(files, server), _files.read(jobs)
    if isinstance(cluster, Client):
        cluster.status()  # So that no answer from before this revision will do.
    names = [find_workload(cluster, name, any_kind=True).workload.name for name in workloads]
    new = _files.work_in(given)
    if jobs and not new:
        raise BadInputError("the files of --job hold no workload")
    if jobs:
        _files.note_if_sent_alone(given)
    rest = [(o, at) for o, at in zip(given.objects, given.origins) if not o.HasField("workload")]
    with _files.requesting(workloads=[at for _, at in new], supposed=[at for _, at in rest]):
        answer = cluster.forecast(*names, *(w for w, _ in new), supposed=[o for o, _ in rest])
    if as_json:
        show_json(answer)
    elif names or new:
        _show_each(answer)
    else:
        _show_all(answer)


def _show_each(answer: ForecastResponse) -> None:
    for found in answer.forecasts:
        runs = found.reason.code == "RUNNING"
        start = "has started" if runs else start_in_full(found, answer.time)
        outline = Outline([(found.workload, "bold"), f": {start}"])
        outline.add(found.reason.message, (f"  [{found.reason.code}]", "dim"))
        if found.span.path:
            outline.add(f"in {'/'.join(found.span.path)}")
        show(outline)


def _show_all(answer: ForecastResponse) -> None:
    rows = [
        [
            found.workload,
            start_in_short(found, answer.time),
            show_moment(found.start_by) if found.HasField("start_by") else "",
            "yes" if found.booked else "",
            found.reason.message,
        ]
        for found in answer.forecasts
    ]
    if rows:
        show_table(["WORKLOAD", "START", "AT THE LATEST", "BOOKED", "WHY"], rows)
    if answer.truncated or not rows:
        note("More wait; ask for them by name." if rows else "Nothing waits.")
