"""`rackwise copy-store`."""

import click

from rackwise_server.cli._failures import BadInputError
from rackwise_server.cli._output import say
from rackwise_server.store import StoreError, copy_store, parse_url


@click.command("copy-store")
@click.argument("source")
@click.argument("target")
def command(source: str, target: str) -> None:
    """Copy the store at SOURCE, as of one moment, to TARGET, which must hold none.

    Each is sqlite:PATH or etcd://HOST:PORT,.../PREFIX. A server may be using SOURCE.

    \b
      rackwise copy-store sqlite:rackwise.db sqlite:backup.db
    """
    try:
        places = parse_url(source), parse_url(target)
    except StoreError as error:
        raise BadInputError(str(error)) from None
    if None in places:
        raise BadInputError("a memory store ends with its process; save it with `rackwise dump`")
    copy_store(source, target)
    say(f"Copied {source} to {target}.")
