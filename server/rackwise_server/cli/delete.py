"""`rackwise delete`."""

from collections import Counter
from collections.abc import Sequence

import click

from rackwise import Event
from rackwise_server.cli import _files
from rackwise_server.cli._options import Server, files_option, output_option, server_options
from rackwise_server.cli._output import say, show_json
from rackwise_server.cli._storing import census, kind_of
from rackwise_server.wire.read_objects import ref_of


@click.command("delete")
@files_option("The objects.", required=True)
@output_option
@server_options()
def command(files: Sequence[str], as_json: bool, server: Server) -> None:
    """Delete the objects in files, as apply or submit stored them.

    Deleting a workload ends its admission or hold. An object that is not there is no error.
    """
    found = _files.read(files)
    with _files.applying(found.origins):
        header = server.connect().apply(*(Event(delete=ref_of(item)) for item in found.objects))
    if as_json:
        show_json({"header": header, "deleted": Counter(map(kind_of, found.objects))})
    else:
        say(f"Deleted {census(found.objects) or 'nothing'}. Revision {header.revision}.")
