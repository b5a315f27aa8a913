"""`rackwise submit`."""

from collections.abc import Sequence

import click

from rackwise import Mode
from rackwise_server.cli import _files
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._options import Server, files_option, output_option, server_options
from rackwise_server.cli._output import note
from rackwise_server.cli._storing import store


@click.command("submit")
@files_option("The workloads.", required=True)
@output_option
@server_options()
def command(files: Sequence[str], as_json: bool, server: Server) -> None:
    """Queue the workloads in files, and store the other objects.

    The service admits each when its turn comes and there is room. Follow that with watch.
    """
    found = _files.read(files)
    workloads = [workload for workload, _ in _files.work_in(found)]
    if not workloads:
        raise BadInputError("the files hold no workload; to store other objects, use apply")
    store(found, Mode.MODE_QUEUED, server, as_json=as_json)
    if not as_json:
        last = workloads[-1]
        note(f"To see how it stands: rackwise explain {last.namespace or 'default'}/{last.name}")
