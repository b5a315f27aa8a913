"""`rackwise check`."""

from collections.abc import Sequence

import click

from rackwise import Kind
from rackwise_server.cli._cluster import cluster_options, open_cluster
from rackwise_server.cli._options import Server, output_option
from rackwise_server.cli._output import note, say, show_json
from rackwise_server.cli._words import counted


@click.command("check")
@output_option
@cluster_options
def command(as_json: bool, files: Sequence[str], server: Server) -> None:
    """Find what is wrong with the objects taken together, and exit 1 if anything is.

    It reports cycles, two parents, dangling members, missing labels, work on lost nodes, and quota
    above the hardware. In files it also reports the rules and the kinds of job that are not read.
    """
    problems = list(open_cluster(files, server).problems())
    if as_json:
        show_json({"problems": problems})
    elif problems:
        for problem in problems:
            kind = Kind.Name(problem.object.kind).removeprefix("KIND_").title().replace("_", "")
            where = f"{kind if problem.object.kind else 'Store'} {problem.object.name}: "
            # A problem of the files says where it is itself.
            where = where if problem.HasField("object") else ""
            say(f"{where}{problem.reason.message} [{problem.reason.code}]")
        note(f"Found {counted(len(problems), 'problem')}.")
    else:
        say("Found no problems.")
    if problems:
        click.get_current_context().exit(1)
