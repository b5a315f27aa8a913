"""`rackwise watch`."""

import re
from contextlib import suppress

import click

from rackwise import Position, WatchExpired
from rackwise_server.cli._decisions import details, kind_word, when
from rackwise_server.cli._failures import FailedError
from rackwise_server.cli._options import Server, output_option, server_options
from rackwise_server.cli._output import note, say, show_json

_POSITION = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,9}))?")


def _position(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> Position | int | None:
    if text is None:
        return None
    if not (match := _POSITION.fullmatch(text)):
        raise click.BadParameter(f"{text!r} is neither a revision (12) nor a position (12.3).")
    return Position(revision=int(match[1]), index=int(match[2])) if match[2] else int(match[1])


@click.command("watch")
@click.option(
    "--after",
    metavar="REVISION[.INDEX]",
    callback=_position,
    help="Start after this revision, or this line's position.  [default: now]",
)
@output_option
@server_options()
def command(after: Position | int | None, as_json: bool, server: Server) -> None:
    """Print admissions, holds and evictions in order, a line each, until Ctrl-C.

    It resumes after a break, and gives up once no replica has answered for --timeout.
    """
    client = server.connect()
    now = client.status().header
    with suppress(KeyboardInterrupt):
        note(f"Watching. The service is at revision {now.revision}.")
        try:
            for decision in client.watch(now if after is None else after):
                if as_json:
                    show_json(decision, one_line=True)
                    continue
                place = f"{decision.position.revision}.{decision.position.index}"
                say(
                    f"{when(decision)}  {place:<8}  {kind_word(decision):<10}  "
                    f"{decision.workload}  {details(decision)}".rstrip()
                )
        except WatchExpired:
            raise FailedError(
                "the service does not have the decisions after that position; "
                "see the present with `rackwise get workloads`, and watch without --after"
            ) from None
