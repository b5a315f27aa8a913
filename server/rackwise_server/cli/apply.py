"""`rackwise apply`."""

from collections.abc import Sequence

import click

from rackwise import Mode
from rackwise_server.cli import _files
from rackwise_server.cli._options import Server, files_option, output_option, server_options
from rackwise_server.cli._storing import store

_MODES = {"observed": Mode.MODE_OBSERVED, "caller": Mode.MODE_CALLER}


@click.command("apply")
@files_option("The objects.", required=True)
@click.option(
    "--mode",
    type=click.Choice(list(_MODES)),
    help="Who admits the workloads: someone else, or a commit of yours.  [default: observed]",
)
@output_option
@server_options()
def command(files: Sequence[str], mode: str | None, as_json: bool, server: Server) -> None:
    """Store the objects in files: nodes, topologies, queues, pods and workloads.

    The service counts and explains these workloads. For it to admit them, use submit.
    If an object is refused, the rest are still applied.
    """
    chosen = _MODES[mode] if mode else Mode.MODE_UNSPECIFIED
    store(_files.read(files), chosen, server, as_json=as_json)
