"""`rackwise delete`."""

from collections import Counter
from collections.abc import Sequence

import click

from rackwise import Event, Object, Reservation
from rackwise_server.cli import _files
from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._options import (
    Server,
    files_option,
    output_option,
    server_options,
    was_typed,
)
from rackwise_server.cli._output import say, show_json
from rackwise_server.cli._storing import census, kind_of
from rackwise_server.cli._words import some
from rackwise_server.model.reasons import Code
from rackwise_server.wire.read_objects import ref_of


@click.command("delete")
@click.argument("kind", required=False, metavar="[reservation]")
@click.argument("names", nargs=-1)
@files_option("The objects.")
@output_option
@server_options()
def command(
    kind: str | None, names: Sequence[str], files: Sequence[str], as_json: bool, server: Server
) -> None:
    """Delete the objects in files, as apply or submit stored them; or reservations by name.

    Deleting a workload ends its admission or hold. A file's object that is not there is no error.
    """
    if not (names or files) or (
        kind and (kind != "reservation" or not names or was_typed("files"))
    ):
        raise click.UsageError(
            "Give -f with the objects' files, or else `reservation` and its name."
        )
    found, client = _files.read(() if names else files), server.connect()
    objects = found.objects or [Object(reservation=Reservation(name=name)) for name in names]
    known = [status.reservation.name for status in client.reservations()] if names else []
    for name in (name for name in names if name not in known):
        mend = f"there are {some(known)}" if known else "there are none"
        raise BadInputError(f"there is no reservation {name!r}; {mend}", code=Code.NOT_FOUND)
    with _files.applying(found.origins):
        header = client.apply(*(Event(delete=ref_of(item)) for item in objects))
    if as_json:
        show_json({"header": header, "deleted": Counter(map(kind_of, objects))})
    else:
        say(f"Deleted {census(objects) or 'nothing'}. Revision {header.revision}.")
